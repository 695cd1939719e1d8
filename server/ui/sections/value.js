// A value, to read.

import { fill, h } from "../lib/dom.js";
import { coloured } from "../lib/json.js";
import { button, count } from "../lib/parts.js";

/** A browser takes seconds to lay out the largest values, so more than this is shown only when asked. */
const SHOWN_LENGTH = 200_000;

/**
 * @param {string | null} text
 * @returns {HTMLElement}
 */
export function value(text) {
  if (text === null) return h("p", { class: "muted" }, "There is no section of this name.");
  const showAll = () => fill(code, text);
  const rest = text.length > SHOWN_LENGTH && [
    "\n",
    button(`Show all ${count(text.length)} characters`, showAll, "small"),
  ];
  /** @type {HTMLElement} */
  const code = h(
    "pre",
    { class: "code value", tabindex: 0, "data-key": "shown value" },
    coloured(text.slice(0, SHOWN_LENGTH)),
    rest,
  );
  return code;
}
