// The lines by which two texts differ.

import { h } from "./dom.js";
import { counted } from "./parts.js";

/** @typedef {[" " | "-" | "+", string]} Line */

const CONTEXT_LINES = 3;
const SHOWN_LINES = 2000;
/** Beyond this many pairs of lines, the changed middle is shown as replaced whole. */
const COMPARED_PAIRS = 4_000_000;

/** @type {(mark: Line[0], lines: string[]) => Line[]} */
const marked = (mark, lines) => lines.map((line) => [mark, line]);

/**
 * By the longest common subsequence.
 * @param {string[]} old
 * @param {string[]} now
 * @returns {Line[]}
 */
function align(old, now) {
  const width = now.length + 1;
  if (old.length * width > COMPARED_PAIRS) return [...marked("-", old), ...marked("+", now)];
  const common = new Uint32Array((old.length + 1) * width);
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = now.length - 1; j >= 0; j--) {
      const at = i * width + j;
      common[at] = old[i] === now[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  /** @type {Line[]} */
  const lines = [];
  let [i, j] = [0, 0];
  while (i < old.length && j < now.length) {
    if (old[i] === now[j]) {
      lines.push([" ", old[i++]]);
      j++;
    } else if (common[(i + 1) * width + j] >= common[i * width + j + 1]) lines.push(["-", old[i++]]);
    else lines.push(["+", now[j++]]);
  }
  return [...lines, ...marked("-", old.slice(i)), ...marked("+", now.slice(j))];
}

/**
 * @param {string | null} before `null` is absent.
 * @param {string | null} after
 * @returns {HTMLElement}
 */
export function diff(before, after) {
  const [old, now] = [before?.split("\n") ?? [], after?.split("\n") ?? []];
  const shorter = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const lines = [
    ...marked(" ", old.slice(0, head)),
    ...align(old.slice(head, old.length - tail), now.slice(head, now.length - tail)),
    ...marked(" ", old.slice(old.length - tail)),
  ];
  /** @type {HTMLElement[]} */
  const rows = [];
  let skipped = 0;
  const gap = () => skipped > 0 && rows.push(h("div", { class: "gap" }, `${counted(skipped, "line")} not shown`));
  lines.forEach(([mark, text], at) => {
    const near = lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1);
    if (rows.length >= SHOWN_LINES || near.every(([other]) => other === " ")) return void skipped++;
    gap();
    skipped = 0;
    rows.push(h(mark === "+" ? "ins" : mark === "-" ? "del" : "div", {}, `${mark} ${text}`));
  });
  if (rows.length === 0) return h("p", { class: "muted" }, "The value is the same.");
  gap();
  return h("div", { class: "code diff", tabindex: 0 }, rows);
}
