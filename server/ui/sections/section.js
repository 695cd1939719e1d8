// One section: its value or its editor, and its history.

import { fill, h, redraw } from "../lib/dom.js";
import { badge, button, failure, heading, href } from "../lib/parts.js";
import { Editor } from "./editor.js";
import { history } from "./history.js";
import { value } from "./value.js";
import { load, replace } from "./version.js";

/** @typedef {import("./version.js").Version} Version */

/** @type {Map<string, Editor>} An edit outlasts a look at another page. */
const editors = new Map();
/** Dispatches `closed` when an editor has, with the cursor of its save. */
const editing = new EventTarget();

addEventListener(
  "beforeunload",
  (event) => [...editors.values()].some((editor) => editor.isChanged) && event.preventDefault(),
);

export const forgetEdits = () => editors.clear();

/**
 * @param {HTMLElement} root
 * @param {import("../lib/catalog.js").Catalog} catalog
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function showSection(root, catalog, name, signal) {
  const [top, trouble, content, past] = [h("div"), h("div"), h("div"), h("div")];
  fill(root, top, trouble, content, h("h2", {}, "History"), past);
  /** @type {Set<number>} */
  const open = new Set();
  /** @type {Version | undefined} */
  let current;

  /** @param {Version} shown */
  function draw(shown) {
    const editor = editors.get(name);
    const edit = () => {
      const close = (/** @type {string | undefined} */ cursor) => {
        editors.delete(name);
        editing.dispatchEvent(new CustomEvent("closed", { detail: { name, cursor } }));
      };
      editors.set(name, new Editor(shown, close));
      draw(shown);
      editors.get(name)?.focus();
    };
    const fence = shown.term ? ` Its fence stays, so only "waypost put --term ${shown.term}" can bring it back.` : "";
    const remove = () =>
      confirm(`Delete ${name}?${fence}`) && replace(shown, null).catch((error) => fill(trouble, failure(error)));
    const actions = shown.version
      ? [
          h("a", { href: href("rollouts", name), "data-key": "rollout" }, "Rollout"),
          button("Delete", remove),
          button("Edit", edit, "primary"),
        ]
      : [button("Create", edit, "primary", "Edit")];
    const badges = [
      shown.version > 0 && badge("plain", `version ${shown.version}`),
      shown.lease ? badge("accent", "leased") : null,
      shown.term ? badge("accent", `term ${shown.term}`) : null,
    ];
    redraw(top, heading(name, badges, h("div", { class: "actions" }, !editor && actions)));
    editor?.compare(shown);
    if (!editor || content.firstChild !== editor.element) fill(content, editor?.element ?? value(shown.text));
  }

  /** @param {string} [cursor] */
  async function refresh(cursor) {
    const loaded = await load(name, { min_cursor: cursor });
    if (signal.aborted) return;
    if (!current || open.delete(current.version)) open.add(loaded.version);
    draw((current = loaded));
    fill(trouble);
    redraw(past, await history(loaded, open));
  }

  // One load at a time, and another after it if the section has moved on meanwhile.
  let [asked, isLoading] = [-1, false];
  async function keepUp() {
    if (isLoading || signal.aborted || !catalog.cursor || asked === catalog.names.version(name)) return;
    [asked, isLoading] = [catalog.names.version(name), true];
    try {
      await refresh(catalog.cursor);
      setTimeout(keepUp);
    } catch (error) {
      asked = -1;
      fill(trouble, failure(error));
    }
    isLoading = false;
  }
  catalog.follow(signal, keepUp);

  const closed = async (/** @type {Event} */ event) => {
    const { name: edited, cursor } = /** @type {CustomEvent} */ (event).detail;
    if (edited !== name) return;
    if (cursor) await refresh(cursor).catch(() => {});
    if (current) draw(current);
    top.querySelector("button:last-child")?.closest("button")?.focus();
  };
  editing.addEventListener("closed", closed, { signal });
}
