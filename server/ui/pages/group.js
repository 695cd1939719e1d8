// The members, and a live log of commits.

import { keepConnected, listen, read } from "../lib/api.js";
import { RECENT } from "../lib/catalog.js";
import { fill, h, redraw } from "../lib/dom.js";
import { followRead } from "../lib/follow.js";
import { addSource } from "../lib/freshness.js";
import { badge, count, counted, figures, heading, link, notice, size, table, time, verdict } from "../lib/parts.js";

/** @typedef {import("../lib/catalog.js").Commit} Commit */
/** @typedef {{role: string, release: string, term: number, cursor: string, sections: number, watchers: number, used_bytes: number, quota_bytes: number, warnings?: string[]}} Status */
/** @typedef {{name: string, url: string, voter: boolean, status?: Status}} Member */

/** @type {(cursor: string) => number} */
const commitOf = (cursor) => Number(cursor.split("-")[1]);

/**
 * @param {Member} member
 * @param {number} newest
 * @returns {HTMLElement}
 */
function memberCard({ name, url, status }, newest) {
  const role = status
    ? badge(status.role === "leader" ? "accent" : status.role === "follower" ? "plain" : "warn", status.role)
    : badge("bad", "unreachable");
  const facts = status
    ? figures([
        ["Lag", counted(newest - commitOf(status.cursor), "commit")],
        ["Watchers", status.watchers],
        ["Release", status.release],
      ])
    : h("p", { class: "muted" }, "It does not answer this server.");
  return h(
    "section",
    { class: `card member ${status?.role ?? "unreachable"}` },
    h("header", {}, h("h2", {}, name), role),
    h("small", {}, url),
    facts,
    status?.warnings?.map((warning) => notice("warn", warning)),
  );
}

/**
 * @param {{leader: string | null, members: Member[]}} group
 * @returns {import("../lib/dom.js").Child[]}
 */
function overview({ leader, members }) {
  const statuses = members
    .flatMap(({ status }) => status ?? [])
    .sort((a, b) => commitOf(b.cursor) - commitOf(a.cursor));
  const [first] = statuses;
  const answering = verdict(
    statuses.length < members.length ? "warn" : "good",
    `${statuses.length} of ${counted(members.length, "member")} up`,
  );
  const facts =
    first &&
    figures([
      ["Leader", leader ?? "none"],
      ["Term", first.term],
      ["Sections", first.sections],
      ["Watchers", statuses.reduce((sum, { watchers }) => sum + watchers, 0)],
      ["Quota used", `${size(first.used_bytes)} of ${size(first.quota_bytes)}`],
    ]);
  return [
    heading("Group", answering, leader === null && verdict("bad", "no leader")),
    h("div", { class: "card summary" }, facts),
    h(
      "div",
      { class: "members" },
      members.map((member) => memberCard(member, first ? commitOf(first.cursor) : 0)),
    ),
  ];
}

/**
 * @param {Commit} commit
 * @returns {import("../lib/dom.js").Child[]}
 */
function commitCells({ cursor, time: at, author, note, changes, size: total = changes.length }) {
  const lines = changes.slice(0, RECENT.changes).map(({ op, name, reason }) => {
    return h(
      "div",
      {},
      op === "delete" ? badge("bad", reason?.replace("_", " ") ?? "delete") : badge("plain", "put"),
      link("sections", name, name, `${cursor} ${name}`),
    );
  });
  const more = total > lines.length && h("small", {}, `and ${count(total - lines.length)} more`);
  return [h("code", {}, commitOf(cursor)), time(at), author, [...lines, more], note];
}

/** @type {import("./views.js").Page} */
export const group = (root, catalog, signal) => {
  const [members, log] = [h("div", { class: "stack" }), h("div", { class: "log" })];
  const caveat = h(
    "small",
    {},
    "Leased sections, such as reports and acks, are listed only since this tab last connected.",
  );
  fill(root, h("div", { class: "body" }, members, h("h2", {}, "Commits"), caveat, log));

  /** @type {Commit[]} */
  let earlier = [];
  function drawLog() {
    const epoch = catalog.cursor.split("-")[0];
    const oldest = catalog.recent.length > 0 ? commitOf(catalog.recent[catalog.recent.length - 1].cursor) : Infinity;
    const commits = [
      ...catalog.recent,
      ...earlier.filter(({ cursor }) => cursor.startsWith(epoch) && commitOf(cursor) < oldest),
    ];
    redraw(log, table(["Commit", "Time", "Author", "Changes", "Note"], commits.slice(0, RECENT.commits), commitCells));
  }
  catalog.follow(signal, drawLog);

  const loadLog = async () => {
    earlier = (await read("log", { limit: RECENT.commits })).commits;
    drawLog();
  };
  followRead(catalog, signal, {}, loadLog, () => {});

  const report = addSource(signal);
  // Redrawing each second would lose a selection of text.
  let shown = "";
  const hear = (/** @type {string} */ kind, /** @type {any} */ data) => {
    report("live");
    if (kind !== "members" || shown === JSON.stringify(data)) return;
    shown = JSON.stringify(data);
    redraw(members, ...overview(data));
  };
  const lost = (/** @type {unknown} */ error) => {
    report(document.hidden ? "connecting" : "disconnected", error);
    shown = "";
    fill(members, heading("Group", badge("plain", "the members' states are unknown")));
  };
  keepConnected(signal, (signal) => listen("members", { heartbeat: undefined }, signal, hear), lost);
  return () => {};
};
