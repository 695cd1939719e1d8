// The lines by which two texts differ.

import { h } from "./dom.js";
import { counted } from "./parts.js";

/** @typedef {[" " | "-" | "+", string]} Line */

const CONTEXT_LINES = 3;
const SHOWN_LINES = 2000;
/** One run of added or of deleted lines shows at most this many, so that the other kind gets its turn. */
const SHOWN_RUN = 500;
/** With more differing lines than this, the changed middle is shown as replaced whole. */
const MAX_EDITS = 3000;

/** @type {(mark: Line[0], lines: string[]) => Line[]} */
const marked = (mark, lines) => lines.map((line) => [mark, line]);

/**
 * Finds the fewest edits by Myers's algorithm, whose work grows with the edits and not with the texts.
 * @param {string[]} old
 * @param {string[]} now
 * @returns {Line[]}
 */
function align(old, now) {
  /** @type {Int32Array[]} `reach[edits][deleted]` is how far into `old` that many edits get, if so many are deletions. */
  const reach = [];
  /** @type {(edits: number, deleted: number) => boolean} Whether the last edit on the way there added a line. */
  const endsByAdding = (edits, deleted) =>
    deleted === 0 || (deleted < edits && reach[edits - 1][deleted - 1] < reach[edits - 1][deleted]);
  /** @type {(edits: number, deleted: number) => number} */
  const afterEdit = (edits, deleted) =>
    endsByAdding(edits, deleted) ? (reach[edits - 1]?.[deleted] ?? 0) : reach[edits - 1][deleted - 1] + 1;

  /** @type {(edits: number, deleted: number) => Line[]} */
  const walkBack = (edits, deleted) => {
    /** @type {Line[]} */
    const lines = [];
    for (; edits >= 0; edits--) {
      const start = afterEdit(edits, deleted);
      for (let at = reach[edits][deleted]; at > start; at--) lines.push([" ", old[at - 1]]);
      if (edits === 0) break;
      if (endsByAdding(edits, deleted)) lines.push(["+", now[start + edits - 2 * deleted - 1]]);
      else {
        lines.push(["-", old[start - 1]]);
        deleted--;
      }
    }
    return lines.reverse();
  };

  for (let edits = 0; edits <= MAX_EDITS; edits++) {
    reach.push(new Int32Array(edits + 1));
    for (let deleted = 0; deleted <= edits; deleted++) {
      const shift = edits - 2 * deleted;
      let at = afterEdit(edits, deleted);
      while (at < old.length && old[at] === now[at + shift]) at++;
      reach[edits][deleted] = at;
      if (at === old.length && at + shift === now.length) return walkBack(edits, deleted);
    }
  }
  return [...marked("-", old), ...marked("+", now)];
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
  let run = 0;
  const gap = () => skipped > 0 && rows.push(h("div", { class: "gap" }, `${counted(skipped, "line")} not shown`));
  lines.forEach(([mark, text], at) => {
    const near = lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1);
    run = mark === lines[at - 1]?.[0] ? run + 1 : 0;
    const isTooMuch = rows.length >= SHOWN_LINES || (mark !== " " && run >= SHOWN_RUN);
    if (isTooMuch || near.every(([other]) => other === " ")) return void skipped++;
    gap();
    skipped = 0;
    rows.push(h(mark === "+" ? "ins" : mark === "-" ? "del" : "div", {}, `${mark} ${text}`));
  });
  if (rows.length === 0) return h("p", { class: "muted" }, "The value is the same.");
  gap();
  return h("div", { class: "code diff", tabindex: 0 }, rows);
}
