// Editing a value. The server judges it as it is typed, and a save replaces only the version that was seen.

import { Problem, hasStatus } from "../lib/api.js";
import { diff } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { locate } from "../lib/json.js";
import { button, failure, notice } from "../lib/parts.js";
import { replace } from "./version.js";

/** @typedef {import("./version.js").Version} Version */
/** @typedef {{line: number, offset: number, message: string}} Fault */

const TYPING_PAUSE_MS = 400;
const SHOWN_FAULTS = 50;

/**
 * @param {unknown} error
 * @param {string} text
 * @returns {Fault[]}
 */
function faultsIn(error, text) {
  if (!(error instanceof Problem)) return [];
  const place = error.code === "invalid_json" && /line (\d+),? column (\d+)/i.exec(error.message);
  if (place) {
    const before = text.split("\n").slice(0, Number(place[1]) - 1);
    const offset = before.reduce((sum, line) => sum + line.length + 1, Number(place[2]) - 1);
    return [{ line: before.length + 1, offset, message: error.message }];
  }
  const errors = error.errors.slice(0, SHOWN_FAULTS);
  const offsets =
    errors.length > 0
      ? locate(
          text,
          errors.map(({ path }) => path),
        )
      : [];
  return errors.map(({ message }, at) => ({
    line: text.slice(0, offsets[at]).split("\n").length,
    offset: offsets[at],
    message,
  }));
}

export class Editor {
  /** @type {Version} What a save replaces. */
  #base;
  /** @type {(cursor?: string) => void} */
  #close;
  #timer = 0;
  #isSaving = false;
  #conflict = h("div", { class: "stack" });
  #marks = h("div", { class: "marks", "aria-hidden": "true" });
  #verdict = h("div", { class: "stack verdict" });
  #text = h("textarea", {
    "aria-label": "Value",
    "data-key": "value",
    spellcheck: "false",
    wrap: "off",
    input: () => this.#typed(),
  });
  #note = h("input", { "aria-label": "Note", placeholder: "Note for the history (optional)" });
  element;

  /**
   * @param {Version} base
   * @param {(cursor?: string) => void} close Gets the cursor of a save.
   */
  constructor(base, close) {
    [this.#base, this.#close] = [base, close];
    this.#text.value = base.text ?? "{}";
    this.#fit();
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#send(false);
    };
    const keydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
      else if (event.key === "Escape") this.#cancel();
    };
    this.element = h(
      "form",
      { class: "stack", submit, keydown },
      this.#conflict,
      h("div", { class: "editor" }, this.#marks, this.#text),
      this.#verdict,
      h(
        "div",
        { class: "row" },
        this.#note,
        button("Cancel", () => this.#cancel()),
        h("button", { class: "primary", title: "Ctrl+Enter" }, "Save"),
      ),
    );
  }

  get isChanged() {
    return this.#text.value !== (this.#base.text ?? "{}");
  }

  focus() {
    this.#text.setSelectionRange(0, 0);
    this.#text.focus();
  }

  /** @param {Version} latest */
  compare(latest) {
    if (latest.version === this.#base.version) return fill(this.#conflict);
    const accept = () => {
      this.#base = latest;
      fill(this.#conflict);
      this.#text.focus();
      this.#send(true);
    };
    const what = latest.version ? `Version ${latest.version} was written` : "The section was deleted";
    const text = `${what} while you were editing, so yours cannot be saved yet. Copy what you want to keep of this change, since your text would undo it.`;
    fill(
      this.#conflict,
      notice("warn", h("span", {}, text), button("Let my text replace it", accept, "small")),
      diff(this.#base.text, latest.text),
    );
  }

  #cancel() {
    if (!this.isChanged || confirm("Discard your changes?")) this.#close();
  }

  #fit() {
    this.#text.rows = Math.max(8, this.#text.value.split("\n").length + 1);
  }

  #typed() {
    this.#fit();
    fill(this.#marks);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#send(true), TYPING_PAUSE_MS);
  }

  /** @param {boolean} isDryRun */
  async #send(isDryRun) {
    clearTimeout(this.#timer);
    if (this.#isSaving) return;
    const text = this.#text.value;
    this.#isSaving = this.#text.readOnly = !isDryRun;
    try {
      const { cursor } = await replace(this.#base, text, { dry_run: isDryRun, note: this.#note.value || undefined });
      if (!isDryRun) this.#close(cursor);
      else if (text === this.#text.value) fill(this.#verdict);
    } catch (error) {
      if (text === this.#text.value && !(isDryRun && hasStatus(error, 412))) this.#refused(error, text);
    } finally {
      if (!isDryRun) this.#isSaving = this.#text.readOnly = false;
    }
  }

  /**
   * @param {unknown} error
   * @param {string} text
   */
  #refused(error, text) {
    const faults = faultsIn(error, text);
    const marks = [...new Map(faults.map((fault) => [fault.line, fault])).values()].map(({ line, message }) => {
      const mark = h("div", {}, h("span", {}, message));
      mark.style.setProperty("--line-number", String(line - 1));
      return mark;
    });
    const goTo = (/** @type {number} */ offset) => () => {
      this.#text.setSelectionRange(offset, offset);
      this.#text.focus();
    };
    const listed = faults.map(({ line, offset, message }) =>
      notice("bad", button(`Line ${line}`, goTo(offset), "small"), h("span", {}, message)),
    );
    fill(this.#marks, marks);
    fill(
      this.#verdict,
      faults.length > 0 ? listed : failure(hasStatus(error, 412) ? "Not saved: there is a newer version." : error),
    );
  }
}
