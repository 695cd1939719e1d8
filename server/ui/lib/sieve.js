// Filters a list by name, and puts what is in trouble first.

import { h } from "./dom.js";

/** A list that is longer than this gets a filter. */
const FEW_ITEMS = 10;

export class Sieve {
  input;
  #changed;
  /** @type {HTMLElement | undefined} The list as it was last drawn. */
  #drawn;
  /** @type {Map<string, number>} Where each name was last drawn. */
  #places = new Map();

  /**
   * @param {() => unknown} changed Redraws the list.
   * @param {string} label
   */
  constructor(changed, label = "Filter by name") {
    this.#changed = changed;
    this.input = h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      "data-key": label,
      input: changed,
    });
  }

  /**
   * Returns the filter if it is needed, and the items that pass it, by rising rank. While the pointer is over the list,
   * its rows keep their order, unless that would leave one of the worst far down.
   * @template Item
   * @param {Item[]} items
   * @param {(item: Item) => string} nameOf
   * @param {(item: Item) => number} rankOf
   * @returns {[HTMLElement | false, Item[]]}
   */
  sift(items, nameOf, rankOf = () => 0) {
    const text = this.input.value.trim().toLowerCase();
    const passed = items.filter((item) => nameOf(item).toLowerCase().includes(text));
    passed.sort((a, b) => rankOf(a) - rankOf(b));
    const placeOf = (/** @type {Item} */ item) => this.#places.get(nameOf(item)) ?? this.#places.size;
    const isPointedAt = this.#drawn?.matches(":hover") && matchMedia("not (pointer: coarse)").matches;
    const wouldHide = passed.slice(0, FEW_ITEMS).some((item) => placeOf(item) >= FEW_ITEMS);
    if (isPointedAt && !wouldHide) passed.sort((a, b) => placeOf(a) - placeOf(b));
    this.#places = new Map(passed.map((item, place) => [nameOf(item), place]));
    return [(items.length > FEW_ITEMS || text !== "") && this.input, passed];
  }

  /**
   * Notes the element that shows the sifted items.
   * @param {HTMLElement} list
   * @returns {HTMLElement}
   */
  drawn(list) {
    this.#drawn = list;
    list.addEventListener("pointerleave", () => this.#changed());
    return list;
  }
}
