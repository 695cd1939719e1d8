// A filter for a list that is too long to draw.

import { h } from "./dom.js";
import { ROWS } from "./parts.js";

export class Sieve {
  #input;

  /** @param {() => unknown} changed */
  constructor(changed) {
    const label = "Filter by name";
    this.#input = h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      "data-key": label,
      input: changed,
    });
  }

  /**
   * Gives the filter, if it is needed, and what passes it. If that is still too much, the urgent items go first.
   * @template Item
   * @param {Item[]} items
   * @param {(item: Item) => string} nameOf
   * @param {(item: Item) => boolean} isUrgent
   * @returns {[HTMLElement | false, Item[]]}
   */
  sift(items, nameOf, isUrgent = () => false) {
    const text = this.#input.value.trim().toLowerCase();
    const passed = items.filter((item) => nameOf(item).toLowerCase().includes(text));
    if (passed.length > ROWS) passed.sort((a, b) => Number(isUrgent(b)) - Number(isUrgent(a)));
    return [(items.length > ROWS || text !== "") && this.#input, passed];
  }
}
