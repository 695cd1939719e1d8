// Editing a value. The server judges it as it is typed, and a save replaces only the version that was seen.

import { UnknownOutcome, Writer, hasStatus, isRefused } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { compact, indented } from "../lib/json.js";
import { button, failure, notice } from "../lib/parts.js";
import { faultsIn } from "./faults.js";
import { compare, replace, textOf } from "./version.js";

/** @typedef {import("./version.js").Version} Version */

const TYPING_PAUSE_MS = 400;
/** A new section with such a name starts as text, as a file of that name would be. */
const TEXT_NAME = /\.(properties|ini|conf|cfg|xml|env|txt)$/i;

/**
 * Returns the line ending of a string value, if a text area can edit it. A text area turns every ending into LF.
 * @param {string | null} text
 * @returns {string | null}
 */
function lineEndingOf(text) {
  if (text === null) return null;
  if (!text.includes("\r")) return "\n";
  return /\r(?!\n)|(?<!\r)\n/.test(text) ? null : "\r\n";
}

export class Editor {
  /** @type {Version} What a save replaces. */
  #base;
  /** @type {Version} The section as it was last seen. */
  #latest;
  /** @type {(cursor?: string) => void} */
  #close;
  /** @type {string | null} The line ending while the value is edited as text, or `null` while it is edited as JSON. */
  #ending = null;
  /** Whether the text was other JSON before it was made a string, so that switching back must undo that. */
  #isConverted = false;
  #writer = new Writer();
  #timer = 0;
  #isSaving = false;
  /** @type {string | null} The value of a save that got no answer. */
  #unanswered = null;
  /** The JSON that the editor started with. */
  #untouched;
  #conflict = h("div", { class: "stack" });
  #marks = h("div", { class: "marks", "aria-hidden": "true" });
  #verdict = h("div", { class: "stack verdict", "aria-live": "polite" });
  #text = h("textarea", {
    "aria-label": "Value",
    "data-key": "value",
    spellcheck: "false",
    wrap: "off",
    input: () => this.#typed(),
  });
  #isText = h("input", { type: "checkbox", change: () => this.#switchMode() });
  #note = h("input", { "aria-label": "Note", placeholder: "Note for the history (optional)" });
  #save = h("button", { class: "primary", title: "Ctrl+Enter" }, "Save");
  #controls = h(
    "fieldset",
    { class: "row wrap" },
    h("label", { class: "row" }, this.#isText, "Text"),
    this.#note,
    button("Cancel", () => this.#cancel()),
    this.#save,
  );
  element;

  /**
   * @param {Version} base
   * @param {(cursor?: string) => void} close Gets the cursor of a save.
   */
  constructor(base, close) {
    this.#base = this.#latest = base;
    this.#close = close;
    this.#show(base.json ?? (TEXT_NAME.test(base.name) ? '""' : "{}"), true);
    this.#untouched = compact(this.#json);
    const submit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#write();
    };
    const keydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
      else if (event.key === "Escape") {
        // Otherwise the same key would close the dialog that asks.
        event.preventDefault();
        this.#cancel();
      }
    };
    const area = h("div", { class: "editor" }, this.#marks, this.#text);
    this.element = h("form", { class: "stack", submit, keydown }, this.#conflict, area, this.#verdict, this.#controls);
  }

  /** The value as it would be sent. */
  get #json() {
    return this.#ending === null ? this.#text.value : JSON.stringify(this.#text.value.replaceAll("\n", this.#ending));
  }

  get isChanged() {
    return compact(this.#json) !== this.#untouched;
  }

  focus() {
    this.#text.setSelectionRange(0, 0);
    this.#text.focus();
  }

  /**
   * Takes note of the section as it is now, and warns if somebody else has written it.
   * @param {Version} latest
   */
  compare(latest) {
    this.#latest = latest;
    if (this.#isSaving) return;
    if (latest.version === this.#base.version) return fill(this.#conflict);
    if (latest.json !== null && latest.json === this.#unanswered) return this.#confirmSave(latest);
    const accept = () => {
      this.#base = latest;
      fill(this.#conflict);
      this.#text.focus();
      this.#check();
    };
    const what = latest.version ? `Version ${latest.version} was written` : "The section was deleted";
    const text = `${what} while you were editing, so yours cannot be saved yet. Copy what you want to keep of this change, since your text would undo it.`;
    fill(
      this.#conflict,
      notice("warn", h("span", {}, text), button("Let my text replace it", accept, "small")),
      compare(this.#base.json, latest.json),
    );
  }

  /**
   * Ends the doubt about a save that got no answer, and has turned out to be `saved`.
   * @param {Version} saved
   */
  #confirmSave(saved) {
    this.#base = saved;
    this.#untouched = saved.json ?? "";
    this.#unanswered = null;
    fill(this.#conflict);
    fill(this.#verdict, notice("good", `Your earlier save was made, as version ${saved.version}.`));
    if (!this.isChanged) this.#close();
  }

  /**
   * @param {string} json
   * @param {boolean} prefersText
   */
  #show(json, prefersText) {
    const text = textOf(json);
    this.#ending = prefersText ? lineEndingOf(text) : null;
    this.#isText.checked = this.#ending !== null;
    this.#text.value = this.#ending === null ? indented(json) : (text ?? "");
    this.#fit();
  }

  /** Switches between editing a string as its text, and editing any value as JSON. */
  #switchMode() {
    const typed = this.#json.trim();
    const isString = /^"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[\da-f]{4})*"$/i.test(typed);
    if (this.#isConverted) this.#ending = null;
    else this.#show(isString ? typed : JSON.stringify(this.#text.value), this.#isText.checked);
    this.#isConverted = !isString;
    this.#typed();
  }

  #cancel() {
    if (this.#isSaving) return;
    if (!this.isChanged) return this.#close();
    const doubt = this.#unanswered !== null && notice("warn", "Your last save got no answer, and may still be made.");
    const body = [h("p", {}, "What you have typed will be lost."), doubt];
    ask({ title: `Discard your changes to ${this.#base.name}?`, body, verb: "Discard", act: () => this.#close() });
  }

  #fit() {
    this.#text.rows = Math.max(8, this.#text.value.split("\n").length + 1);
  }

  #typed() {
    this.#fit();
    fill(this.#marks);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#check(), TYPING_PAUSE_MS);
  }

  /** Has the server try the value out. The answer is dropped if anything has happened meanwhile. */
  async #check() {
    const json = this.#json;
    const timer = this.#timer;
    const error = await replace(new Writer(), this.#base, json, { dry_run: true }).then(
      () => null,
      (/** @type {unknown} */ error) => error,
    );
    if (timer !== this.#timer || this.#unanswered !== null || hasStatus(error, 412)) return;
    if (error === null) fill(this.#verdict);
    else
      this.#refused(isRefused(error) ? error : "The server does not answer, so the value has not been checked.", json);
  }

  async #write() {
    if (this.#isSaving) return;
    clearTimeout(this.#timer);
    this.#timer = 0;
    const json = this.#json;
    this.#setSaving(true);
    fill(this.#verdict);
    try {
      const { cursor } = await replace(this.#writer, this.#base, json, { note: this.#note.value || undefined });
      this.#close(cursor);
    } catch (error) {
      if (error instanceof UnknownOutcome) this.#unanswered = compact(json);
      this.#setSaving(false);
      this.#refused(hasStatus(error, 412) ? "Not saved: there is a newer version." : error, json);
      this.compare(this.#latest);
      if (!this.element.contains(document.activeElement)) this.#text.focus();
    }
  }

  /** @param {boolean} isSaving */
  #setSaving(isSaving) {
    this.#isSaving = this.#text.readOnly = this.#controls.disabled = isSaving;
    this.#save.textContent = isSaving ? "Saving…" : "Save";
  }

  /**
   * @param {unknown} error
   * @param {string} json
   */
  #refused(error, json) {
    const faults = faultsIn(error, json);
    const marks = [...new Set(faults.map(({ line }) => line))].map((line) => {
      const mark = h("div");
      mark.style.setProperty("--line-number", String(line - 1));
      return mark;
    });
    const goTo = (/** @type {number} */ offset) => () => {
      this.#text.setSelectionRange(offset, offset);
      this.#text.focus();
    };
    const listed = faults.map(({ line, offset, field, message }) =>
      notice(
        "bad",
        button(`Line ${line}`, goTo(offset), "small"),
        h("span", {}, field !== "" && [h("code", {}, field), ": "], message),
      ),
    );
    fill(this.#marks, marks);
    fill(this.#verdict, faults.length > 0 ? listed : failure(error));
  }
}
