// One timeline of all events, or of those under a prefix.

import { read } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { eventTable } from "../lib/events.js";
import { followRead } from "../lib/follow.js";
import { badge, empty, failure, heading, link, time } from "../lib/parts.js";
import { Sieve } from "../lib/sieve.js";

/** @typedef {import("../lib/events.js").EventList} EventList */

const READ_EVENTS = 2000;
/** Events of tokens and members come with no commit, so the page also asks at this interval. */
const POLL_MS = 5000;

const none = () =>
  empty(
    "No events yet",
    "An event is recorded when an endpoint comes or goes, a master moves, or an admin changes the group.",
    ["waypost register example --id one --address 127.0.0.1:8080"],
    "monitoring.md#events",
  );

/** @type {import("./views.js").Page} */
export const events = (root, catalog) => (prefix, signal) => {
  const body = h("div", { class: "body events" }, h("p", { class: "muted" }, "Loading…"));
  fill(root, body);
  /** @type {EventList | undefined} */
  let list;
  const sieve = new Sieve(draw, "Filter by name, kind, author or detail");
  function draw() {
    if (!list) return;
    if (list.events.length === 0 && !prefix) return fill(body, none());
    const [filter, listed] = sieve.sift(list.events, ({ name, kind, author = "", detail = "" }) =>
      [name, kind.replaceAll("_", " "), author, detail].join(" "),
    );
    redraw(
      body,
      heading(
        "Events",
        prefix !== "" && [badge("plain", prefix), h("div", { class: "actions" }, link("events", "", "All events"))],
      ),
      filter,
      eventTable(listed),
      list.more &&
        h("small", {}, `Only the latest ${READ_EVENTS} events are searched. "waypost events" reaches further back.`),
      list.kept_since ? h("small", {}, "Events before ", time(list.kept_since), " may be missing.") : null,
    );
  }
  let shown = "";
  const load = async () => {
    list = await read("events", { prefix: prefix || undefined, limit: READ_EVENTS });
    // A redraw would lose a selection of text.
    const text = JSON.stringify(list?.events);
    if (text !== shown) draw();
    shown = text;
  };
  followRead(catalog, signal, { roots: ["services", "drains", "clusters"], everyMs: POLL_MS }, load, (error) =>
    fill(body, failure(error)),
  );
};
