// A value, to read.

import { fill, h } from "../lib/dom.js";
import { coloured, indented } from "../lib/json.js";
import { button, count } from "../lib/parts.js";
import { textOf } from "./version.js";

/** A browser takes seconds to lay out the largest values, so more than this is shown only when asked. */
const SHOWN_LENGTH = 200_000;

/**
 * @param {string | null} json
 * @returns {HTMLElement}
 */
export function value(json) {
  if (json === null) return h("p", { class: "muted" }, "There is no section of this name.");
  const plain = textOf(json);
  const text = plain ?? indented(json);
  const showAll = () => fill(code, text);
  const rest = text.length > SHOWN_LENGTH && [
    "\n",
    button(`Show all ${count(text.length)} characters`, showAll, "small"),
  ];
  /** @type {HTMLElement} */
  const code = h(
    "pre",
    { class: "code value", tabindex: 0, "data-key": "shown value" },
    plain?.slice(0, SHOWN_LENGTH) ?? coloured(text.slice(0, SHOWN_LENGTH)),
    rest,
  );
  return code;
}
