// A section's versions, what each changed, and going back to one.

import { named, read } from "../lib/api.js";
import { diff } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { badge, button, failure, time } from "../lib/parts.js";
import { value } from "./value.js";
import { load, replace } from "./version.js";

/** @typedef {import("./version.js").Version} Version */
/** @typedef {{version: number, time: string, author: string, note?: string, op: string}} Entry */

/** @type {(name: string, entry?: Entry) => Promise<string | null>} */
const textAt = async (name, entry) =>
  entry?.op === "put" ? (await load(name, { version: entry.version })).text : null;

/**
 * @param {Version} current
 * @param {Entry[]} entries From the one to show, backwards.
 * @param {boolean} isLatest
 * @param {HTMLElement} body
 */
async function explain(current, [entry, previous], isLatest, body) {
  const [text, before] = await Promise.all([textAt(current.name, entry), textAt(current.name, previous)]);
  const rollBack = () =>
    replace(current, text, { note: `roll back to version ${entry.version}` }).then(show, (error) =>
      body.append(failure(error)),
    );
  const preview = () =>
    fill(
      body,
      h("p", {}, "Rolling back makes this change to the present value:"),
      diff(current.text, text),
      h(
        "div",
        { class: "row" },
        button("Cancel", show, "small", "roll back"),
        button("Roll back", rollBack, "small primary"),
      ),
    );
  /** @type {() => void} */
  const show = () =>
    fill(
      body,
      previous || text === null
        ? diff(before, text)
        : [h("small", {}, "This is the oldest version that is kept."), value(text)],
      !isLatest &&
        !current.lease &&
        h("div", { class: "row" }, button(`Roll back to version ${entry.version}…`, preview, "small", "roll back")),
    );
  show();
}

/**
 * @param {Version} current
 * @param {Set<number>} open The versions that are unfolded, which outlasts a redraw.
 * @returns {Promise<HTMLElement>}
 */
export async function history(current, open) {
  /** @type {Entry[]} */
  const entries = (await read(named("history", current.name))).history;
  if (entries.length === 0)
    return h(
      "p",
      { class: "muted" },
      current.lease ? "A section under a lease has no history." : "No versions are kept.",
    );
  const rows = entries.map((entry, at) => {
    const body = h("div", { class: "stack" });
    const toggle = () => {
      if (!details.open) return open.delete(entry.version);
      open.add(entry.version);
      return explain(current, entries.slice(at), at === 0, body).catch((error) => fill(body, failure(error)));
    };
    const summary = h(
      "summary",
      { "data-key": `version ${entry.version}` },
      h("strong", {}, `Version ${entry.version}`),
      entry.op === "delete" ? badge("bad", "deleted") : entry.version === current.version && badge("accent", "current"),
      h("span", { class: "note" }, entry.note),
      h("small", {}, entry.author, " · ", time(entry.time)),
    );
    const details = h("details", { open: open.has(entry.version), toggle }, summary, body);
    return details;
  });
  return h("div", { class: "card history" }, rows);
}
