// A section's versions, what each changed, and going back to one.

import { named, read } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { mayWrite } from "../lib/grants.js";
import { badge, button, failure, time } from "../lib/parts.js";
import { value } from "./value.js";
import { compare, load, replace } from "./version.js";

/** @typedef {import("./version.js").Version} Version */
/** @typedef {{version: number, time: string, author: string, note?: string, op: string}} Entry */

/** @type {(name: string) => Promise<Entry[]>} */
export const readHistory = async (name) => (await read(named("history", name))).history;

/** @type {(name: string, entry?: Entry) => Promise<string | null>} */
export const jsonAt = async (name, entry) =>
  entry?.op === "put" ? (await load(name, { version: entry.version })).json : null;

/**
 * Returns what one version changed.
 * @param {Version} current
 * @param {Entry[]} entries From the one to show, backwards.
 * @param {boolean} isLatest
 * @returns {Promise<import("../lib/dom.js").Child[]>}
 */
async function explain(current, [entry, previous], isLatest) {
  const [json, before] = await Promise.all([jsonAt(current.name, entry), jsonAt(current.name, previous)]);
  const rollBack = () =>
    ask({
      title: `Roll ${current.name} back to version ${entry.version}?`,
      body: [h("p", {}, "Rolling back makes this change to the present value:"), compare(current.json, json)],
      verb: "Roll back",
      act: (writer) => replace(writer, current, json, { note: `roll back to version ${entry.version}` }),
    });
  const canRollBack = !isLatest && !current.lease && mayWrite(current.name);
  return [
    previous || json === null
      ? compare(before, json)
      : [h("small", {}, "This is the oldest version that is kept."), value(json)],
    canRollBack && h("div", { class: "row" }, button(`Roll back to version ${entry.version}…`, rollBack, "small")),
  ];
}

/**
 * @param {Version} current
 * @param {Entry[]} entries
 * @param {Set<number>} open The versions that are unfolded, which outlasts a redraw.
 * @param {boolean} isHidden Whether the values are secrets that the user has not asked to see.
 * @returns {HTMLElement}
 */
export function history(current, entries, open, isHidden) {
  if (entries.length === 0)
    return h(
      "p",
      { class: "muted" },
      current.lease ? "A section under a lease has no history." : "No versions are kept.",
    );
  const rows = entries.map((entry, at) => {
    const body = h("div", { class: "stack" });
    const toggle = async () => {
      if (!details.open) return open.delete(entry.version);
      open.add(entry.version);
      if (isHidden) return fill(body, h("p", { class: "muted" }, "Show the secret to see this change."));
      fill(body, ...(await explain(current, entries.slice(at), at === 0).catch((error) => [failure(error)])));
    };
    const summary = h(
      "summary",
      { "data-key": `version ${entry.version}` },
      h("strong", {}, `Version ${entry.version}`),
      entry.op === "delete" ? badge("bad", "deleted") : entry.version === current.version && badge("accent", "current"),
      h("span", { class: "note" }, entry.note),
      h("small", {}, entry.author, " · ", time(entry.time)),
    );
    /** @type {HTMLDetailsElement} */
    const details = h("details", { open: open.has(entry.version), toggle }, summary, body);
    return details;
  });
  return h("div", { class: "card history" }, rows);
}
