// Finds sections by name, including those that were deleted lately.

import { read } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { ROWS, andMore, href } from "../lib/parts.js";
import { roving } from "../lib/rows.js";
import { readHistory } from "./history.js";

/** How many of the latest commits are searched for deletions. An older deletion is found by its exact name. */
const SEARCHED_COMMITS = 2000;
const TYPING_PAUSE_MS = 200;

/**
 * Ranks how well `name` answers `text`: the exact name, then one that starts or ends with it, then any other.
 * @param {string} name
 * @param {string} text
 * @returns {number}
 */
function rank(name, text) {
  if (name === text) return 0;
  const [lower, wanted] = [name, text].map((it) => it.toLowerCase());
  const isSchema = lower.startsWith("schemas/") || lower.startsWith("acks/");
  if (lower === wanted) return 1;
  if (lower.startsWith(wanted) || (lower.endsWith(`/${wanted}`) && !isSchema)) return 2;
  return isSchema ? 4 : 3;
}

export class Search {
  element = h("div", { class: "listing results", hidden: true });
  #text = "";
  #selected = "";
  /** @type {Set<string>} Names that have been deleted. Some may exist again. */
  #deleted = new Set();
  #hasLog = false;
  #timer = 0;
  #catalog;

  /**
   * @param {import("../lib/catalog.js").Catalog} catalog
   * @param {AbortSignal} signal
   */
  constructor(catalog, signal) {
    this.#catalog = catalog;
    let shape = -1;
    catalog.follow(signal, () => {
      if (shape !== catalog.names.shape) this.#draw();
      shape = catalog.names.shape;
    });
  }

  /** @param {string} text */
  find(text) {
    this.#text = text.trim();
    this.element.hidden = this.#text === "";
    this.element.scrollTop = 0;
    this.#hasLog &&= this.#text !== "";
    this.#draw();
    clearTimeout(this.#timer);
    if (this.#text) this.#timer = setTimeout(() => this.#findDeleted(this.#text), TYPING_PAUSE_MS);
  }

  /** @param {string} name */
  select(name) {
    this.#selected = name;
    this.#draw();
  }

  /**
   * Returns the best match, once deleted sections have been looked for.
   * @returns {Promise<string | undefined>}
   */
  async best() {
    if (this.#text === "") return undefined;
    if (this.#catalog.names.version(this.#text) === 0) await this.#findDeleted(this.#text);
    return this.#matches()[0];
  }

  /** @param {string} text */
  async #findDeleted(text) {
    // The text may be no name, or one that the token may not read.
    const exact = readHistory(text).then((entries) => entries.length > 0 && this.#deleted.add(text));
    await Promise.allSettled([exact, !this.#hasLog && this.#readLog()]);
    this.#draw();
  }

  async #readLog() {
    /** @type {{commits: import("../lib/catalog.js").Commit[]}} */
    const { commits } = await read("log", { limit: SEARCHED_COMMITS });
    const changes = commits.flatMap(({ changes }) => changes);
    for (const { op, name } of changes)
      if (op === "delete" && !name.startsWith("@candidates/")) this.#deleted.add(name);
    this.#hasLog = true;
  }

  /** @returns {string[]} */
  #matches() {
    const { names } = this.#catalog;
    const words = this.#text.toLowerCase().split(/\s+/);
    const isMatch = (/** @type {string} */ name) =>
      names.version(name) === 0 && words.every((word) => name.toLowerCase().includes(word));
    /** @type {string[][]} */
    const byRank = [];
    for (const name of [...names.search(this.#text), ...[...this.#deleted].filter(isMatch)])
      (byRank[rank(name, this.#text)] ??= []).push(name);
    return byRank.flat();
  }

  #draw() {
    if (this.#text === "") return;
    const matches = this.#matches();
    const entry = (/** @type {string} */ name) =>
      h(
        "a",
        { href: href("sections", name), "data-key": name, "aria-current": name === this.#selected && "page" },
        h("span", {}, name),
        this.#catalog.names.version(name) === 0 && h("small", { class: "badge bad" }, "deleted"),
      );
    const links = h("nav", { class: "names", "aria-label": "Matches" }, matches.slice(0, ROWS).map(entry));
    redraw(
      this.element,
      roving(links),
      matches.length > 0 ? andMore(matches.length) : h("p", { class: "muted more" }, "No name matches."),
    );
  }
}
