// The tree of names. Only the rows in sight are drawn.

import { fill, h } from "../lib/dom.js";
import { count, href } from "../lib/parts.js";

/** @typedef {{name: string, label: string, depth: number, below: number}} Row */

/** As in the style sheet. */
const ROW_PX = 28;
/** Browsers cap an element's height, so a longer list ends here. A search reaches the rest. */
const MOST_ROWS = 500_000;
const SHORT_CHARACTERS = 30;
const END_CHARACTERS = 12;

/** A label that is too long loses its middle, because generated names differ at their ends. */
function label(/** @type {string} */ text) {
  const characters = [...text];
  const end = characters.length > SHORT_CHARACTERS ? characters.splice(-END_CHARACTERS).join("") : "";
  return h("span", { class: "label" }, h("span", {}, characters.join("")), end);
}

export class Tree {
  /** @type {Set<string>} */
  #open = new Set();
  /** @type {Row[]} */
  #rows = [];
  #selected = "";
  /** The row that the keyboard is on. */
  #active = "";
  #catalog;
  #canvas = h("div", { role: "presentation" });
  element = h(
    "div",
    {
      class: "tree",
      role: "tree",
      tabindex: 0,
      "aria-label": "Sections",
      scroll: () => this.#draw(),
      keydown: (event) => this.#press(event),
    },
    this.#canvas,
  );

  /**
   * @param {import("../lib/catalog.js").Catalog} catalog
   * @param {AbortSignal} signal
   */
  constructor(catalog, signal) {
    this.#catalog = catalog;
    let shape = -1;
    catalog.follow(signal, () => {
      if (shape !== catalog.names.shape) this.#list();
      shape = catalog.names.shape;
    });
    addEventListener("resize", () => this.#draw(), { signal });
  }

  /** @param {string} name */
  select(name) {
    this.#selected = this.#active = name;
    for (const { index } of name.matchAll(/\//g)) this.#open.add(name.slice(0, index));
    this.#list();
    this.#moveTo(this.#rows.findIndex((row) => row.name === name));
  }

  #list() {
    const { names } = this.#catalog;
    this.#rows = [];
    const add = (/** @type {string} */ parent, /** @type {number} */ depth) => {
      for (const { segment, below } of names.children(parent)) {
        const name = parent ? `${parent}/${segment}` : segment;
        this.#rows.push({ name, label: segment, depth, below });
        if (below > 0 && this.#open.has(name)) add(name, depth + 1);
      }
    };
    add("", 0);
    this.#rows.splice(MOST_ROWS);
    this.#draw();
  }

  #draw() {
    this.#canvas.style.height = `${this.#rows.length * ROW_PX}px`;
    this.element.removeAttribute("aria-activedescendant");
    const first = Math.max(0, Math.floor(this.element.scrollTop / ROW_PX) - 5);
    const rows = this.#rows.slice(first, first + Math.ceil(innerHeight / ROW_PX) + 10).map((row, at) => {
      const id = `row-${first + at}`;
      if (row.name === this.#active) this.element.setAttribute("aria-activedescendant", id);
      const attributes = {
        id,
        role: "treeitem",
        title: row.name,
        class: row.name === this.#active && "active",
        "aria-level": row.depth + 1,
        "aria-selected": String(row.name === this.#selected),
        "aria-expanded": row.below > 0 && String(this.#open.has(row.name)),
        // A redraw between the press and the release would swallow a click.
        mousedown: (/** @type {MouseEvent} */ event) => {
          event.preventDefault();
          this.element.focus();
          if (event.button === 0) this.#choose(row);
        },
      };
      const element = h("div", attributes, label(row.label), row.below > 0 && h("small", {}, count(row.below)));
      Object.assign(element.style, { top: `${(first + at) * ROW_PX}px`, paddingLeft: `${8 + 14 * row.depth}px` });
      return element;
    });
    fill(this.#canvas, rows);
  }

  /** @param {Row} row */
  #choose({ name, below }) {
    this.#active = name;
    if (below > 0 && !this.#open.delete(name)) this.#open.add(name);
    if (this.#catalog.names.version(name) > 0) location.hash = href("sections", name);
    this.#list();
  }

  /** @param {number} index */
  #moveTo(index) {
    if (!this.#rows[index]) return;
    this.#active = this.#rows[index].name;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(index * ROW_PX, Math.max(scrollTop, (index + 1) * ROW_PX - clientHeight));
    this.#draw();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const at = this.#rows.findIndex(({ name }) => name === this.#active);
    const [row, last, page] = [this.#rows[at], this.#rows.length - 1, Math.floor(this.element.clientHeight / ROW_PX)];
    const isOpen = row?.below > 0 && this.#open.has(row.name);
    /** @type {Record<string, () => unknown>} */
    const actions = {
      ArrowDown: () => this.#moveTo(at + 1),
      ArrowUp: () => this.#moveTo(at - 1),
      PageDown: () => this.#moveTo(Math.min(last, at + page)),
      PageUp: () => this.#moveTo(Math.max(0, at - page)),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(last),
      ArrowRight: () => (row?.below > 0 && !isOpen ? this.#choose(row) : this.#moveTo(at + 1)),
      ArrowLeft: () =>
        isOpen
          ? this.#choose(row)
          : this.#moveTo(this.#rows.findLastIndex(({ depth }, index) => index < at && depth < row.depth)),
      Enter: () => (row ?? this.#rows[0]) && this.#choose(row ?? this.#rows[0]),
    };
    if (event.altKey || event.ctrlKey || event.metaKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
