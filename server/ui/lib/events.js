// A table of events that keeps itself current.

import { read } from "./api.js";
import { h, redraw } from "./dom.js";
import { followRead } from "./follow.js";
import { badge, failure, link, table, time } from "./parts.js";

/** @typedef {{time: string, kind: string, name: string, author?: string, detail?: string}} Happening */
/** @typedef {{events: Happening[], more: boolean, complete: boolean, kept_since?: string}} EventList */

const SHOWN_ON_A_PAGE = 10;
/** @type {Record<string, import("./parts.js").Tone>} */
const TONES = {
  expired: "bad",
  unhealthy: "bad",
  drained: "warn",
  master_changed: "accent",
  healthy: "good",
  registered: "good",
};

/**
 * Returns a link to the page of whatever the event happened to.
 * @param {Happening} event
 * @param {number} index
 * @returns {import("./dom.js").Child}
 */
function subject({ kind, name }, index) {
  const [root, next] = name.split("/");
  const key = `event ${index}`;
  if (/^(token|member)_|^(restored|recovered)$/.test(kind)) return name;
  if (next && (root === "services" || root === "clusters")) return link(root, next, name, key);
  return link("sections", name, name, key);
}

/** @type {(events: Happening[]) => HTMLElement} */
export const eventTable = (events) =>
  table(["Time", "Event", "Name", "Author", "Detail"], [...events.entries()], ([index, event]) => [
    time(event.time),
    badge(TONES[event.kind] ?? "plain", event.kind.replaceAll("_", " ")),
    subject(event, index),
    event.author,
    event.detail,
  ]);

/**
 * Returns an element that shows the latest events under `prefix`, and is empty while there are none.
 * @param {import("./catalog.js").Catalog} catalog
 * @param {AbortSignal} signal
 * @param {string} prefix
 * @returns {HTMLElement}
 */
export function recentEvents(catalog, signal, prefix) {
  const element = h("div", { class: "stack events" });
  const load = async () => {
    /** @type {EventList} */
    const { events, more } = await read("events", { prefix, limit: SHOWN_ON_A_PAGE });
    const older = more && link("events", prefix, "Older events");
    redraw(element, events.length > 0 && [h("h2", {}, "Events"), eventTable(events), older]);
  };
  const roots = [prefix, prefix.replace(/^services\//, "drains/")];
  followRead(catalog, signal, { roots }, load, (error) => redraw(element, h("h2", {}, "Events"), failure(error)));
  return element;
}
