// One section: its value or its editor, its history and its events.

import { Writer } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { fill, h, redraw } from "../lib/dom.js";
import { recentEvents } from "../lib/events.js";
import { followRead } from "../lib/follow.js";
import { CANDIDATES, covers, mayWrite } from "../lib/grants.js";
import { badge, button, failure, heading, link, notice } from "../lib/parts.js";
import { drafts, followDrafts, openDraft } from "./drafts.js";
import { Editor } from "./editor.js";
import { history, jsonAt, readHistory } from "./history.js";
import { value } from "./value.js";
import { load, replace, textOf } from "./version.js";

/** @typedef {import("./version.js").Version} Version */

/** @type {(name: string) => boolean} */
const isSecret = (name) => covers("secrets", name) || covers(`${CANDIDATES}/secrets`, name);

/** @param {Version} shown */
function askToDelete(shown) {
  const fence = `Its fence stays, so only "waypost put --term ${shown.term}" can bring it back.`;
  const fate = shown.lease
    ? "A running program holds it, and will probably put it back."
    : "Its history is kept for a week.";
  const body = [h("p", {}, shown.term ? fence : fate)];
  ask({ title: `Delete ${shown.name}?`, body, verb: "Delete it", act: (writer) => replace(writer, shown, null) });
}

/**
 * Returns a button that brings a deleted section back with its last value.
 * @param {Version} absent
 * @param {import("./history.js").Entry} last
 * @param {HTMLElement} trouble
 * @returns {HTMLElement}
 */
function restoreButton(absent, last, trouble) {
  const writer = new Writer();
  const restore = async () => {
    element.disabled = true;
    element.textContent = "Restoring…";
    try {
      await replace(writer, absent, await jsonAt(absent.name, last), { note: `restore version ${last.version}` });
    } catch (error) {
      fill(trouble, failure(error));
      element.disabled = false;
      element.textContent = label;
    }
  };
  const label = `Restore version ${last.version}`;
  const element = button(label, restore, "primary", "Edit");
  return element;
}

/**
 * @param {HTMLElement} root
 * @param {import("../lib/catalog.js").Catalog} catalog
 * @param {string} name
 * @param {AbortSignal} signal
 */
export function showSection(root, catalog, name, signal) {
  const top = h("div", {}, heading(name));
  const trouble = h("div");
  const staged = h("div");
  const content = h("div");
  const past = h("div", { class: "stack" });
  fill(root, top, trouble, staged, content, past, recentEvents(catalog, signal, name));
  /** @type {Set<number>} */
  const open = new Set();
  /** @type {Version | undefined} */
  let current;
  /** @type {import("./history.js").Entry[]} */
  let entries = [];
  let hasHistory = false;
  let isHidden = isSecret(name);

  /**
   * @param {Version} shown
   * @returns {import("../lib/dom.js").Child[]}
   */
  function actions(shown) {
    const edit = () => {
      openDraft(name, (close) => new Editor(shown, close));
      draw();
      drafts().get(name)?.focus();
    };
    const toggleSecret = () => {
      isHidden = !isHidden;
      draw();
      drawHistory();
    };
    const secret =
      isSecret(name) && button(isHidden ? "Show the secret" : "Hide the secret", toggleSecret, "", "secret");
    const rollout = shown.version > 0 && link("rollouts", name, "Rollout");
    if (!mayWrite(name)) return [rollout, secret, badge("plain", "read only")];
    if (shown.version > 0)
      return [rollout, secret, button("Delete", () => askToDelete(shown)), button("Edit", edit, "primary")];
    const last = entries.find(({ op }) => op === "put");
    return last
      ? [secret, button("Create anew", edit), restoreButton(shown, last, trouble)]
      : [button("Create", edit, "primary", "Edit")];
  }

  function draw() {
    if (current) drafts().get(name)?.compare(current);
    // A draft is shown even while the section cannot be read.
    const editor = drafts().get(name);
    if (editor && content.firstChild !== editor.element) fill(content, editor.element);
    if (!current) return void (editor || fill(content, h("p", { class: "muted" }, "Loading…")));
    const badges = [
      current.version > 0
        ? badge("plain", `version ${current.version}`)
        : entries.length > 0 && badge("bad", "deleted"),
      textOf(current.json) !== null && badge("plain", "text"),
      current.lease ? badge("accent", "leased") : null,
      current.term ? badge("accent", `term ${current.term}`) : null,
    ];
    redraw(top, heading(name, badges, h("div", { class: "actions" }, ...(editor ? [] : actions(current)))));
    if (editor) return;
    fill(content, isHidden && current.json !== null ? h("pre", { class: "code value" }, "***") : value(current.json));
  }

  function drawHistory() {
    if (current) redraw(past, h("h2", {}, "History"), history(current, entries, open, isHidden));
  }

  /** @param {string} [cursor] The cursor of a save, which the read must not be older than. */
  async function refresh(cursor) {
    const loaded = await load(name, { min_cursor: cursor });
    const isSame =
      hasHistory && loaded.version > 0 && loaded.version === current?.version && loaded.json === current.json;
    if (signal.aborted || isSame) return;
    if (!current || open.delete(current.version)) open.add(loaded.version);
    current = loaded;
    hasHistory = false;
    fill(trouble);
    draw();
    entries = await readHistory(name);
    hasHistory = true;
    if (loaded.version === 0) draw();
    drawHistory();
  }
  draw();
  followRead(
    catalog,
    signal,
    { roots: [name] },
    () => refresh(),
    (error) => fill(trouble, failure(error)),
  );

  let wasStaged = false;
  catalog.follow(signal, () => {
    const isStaged = catalog.names.version(`${CANDIDATES}/${name}`) > 0;
    const text = [
      "A new value is staged, and a write here would end that rollout. ",
      link("rollouts", name, "See the rollout", "staged"),
    ];
    if (isStaged !== wasStaged) fill(staged, isStaged && notice("accent", h("span", {}, text)));
    wasStaged = isStaged;
  });

  followDrafts(signal, async (edited, cursor) => {
    if (edited !== name) return;
    if (cursor) await refresh(cursor).catch(() => {});
    draw();
    top.querySelector("button:last-child")?.closest("button")?.focus();
  });
}
