// The edits that are open. They outlast a look at another page and an outage, and each belongs to one token.

import { me } from "../lib/grants.js";

/** @typedef {import("./editor.js").Editor} Editor */

/** @type {Map<string, Map<string, Editor>>} By the token's name, and then by the section's. They are kept only in memory. */
const byToken = new Map();
const changes = new EventTarget();

addEventListener("beforeunload", (event) => {
  const editors = [...byToken.values()].flatMap((own) => [...own.values()]);
  if (editors.some((editor) => editor.isChanged)) event.preventDefault();
});

/** @returns {Map<string, Editor>} The drafts of the token that is signed in. */
export function drafts() {
  const own = byToken.get(me.name) ?? new Map();
  byToken.set(me.name, own);
  return own;
}

/** @returns {string[]} The names of the sections whose drafts have changes. */
export const changedDrafts = () => [...drafts()].filter(([, editor]) => editor.isChanged).map(([name]) => name);

export const discardDrafts = () => byToken.delete(me.name);

/**
 * Keeps the editor that `create` makes, until it calls the function that it is given, with the cursor of its save.
 * @param {string} name
 * @param {(close: (cursor?: string) => void) => Editor} create
 */
export function openDraft(name, create) {
  const own = drafts();
  const editor = create((cursor) => {
    if (own.get(name) === editor) own.delete(name);
    changes.dispatchEvent(new CustomEvent("closed", { detail: { name, cursor } }));
  });
  own.set(name, editor);
}

/**
 * Calls `closed` whenever an editor has closed, until `signal`.
 * @param {AbortSignal} signal
 * @param {(name: string, cursor?: string) => unknown} closed
 */
export function followDrafts(signal, closed) {
  const hear = (/** @type {Event} */ event) => {
    const { name, cursor } = /** @type {CustomEvent} */ (event).detail;
    closed(name, cursor);
  };
  changes.addEventListener("closed", hear, { signal });
}
