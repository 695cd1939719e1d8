// Who has applied a section, who has not, and why.

import { h } from "../lib/dom.js";
import { followRead } from "../lib/follow.js";
import { readUnder } from "../lib/grants.js";
import { badge, empty, heading, link, table, tally, time, verdict } from "../lib/parts.js";
import { RANKS, readDepartures, rolloutFindings } from "./findings.js";
import { stagedCard } from "./staged.js";
import { viewPage } from "./views.js";

/** @typedef {{subscriber: string, error: string}} Failure */
/** @typedef {{version: number, sections: number, stages: string[], stage: number, subscribers: string[], everyone: boolean, overtaken: boolean}} Staged */
/** @typedef {{name: string, version: number, done: boolean, applied: string[], behind: string[], missing: string[], failed: Failure[], staged: Staged | null, staged_applied: string[], staged_failed: Failure[]}} Rollout */
/** @typedef {{subscriber: string, tone: import("../lib/parts.js").Tone, state: string, why?: import("../lib/dom.js").Child}} Row */
/** @typedef {{version: number, error?: string}} Ack */

/**
 * @param {Rollout} rollout
 * @param {Map<string, Ack>} acks By name. The view names those who are behind, and only their acks say where they are.
 * @param {import("./findings.js").Departure[]} departures
 * @returns {Row[]}
 */
function rowsOf(rollout, acks, departures) {
  /** @type {Row[]} */
  const rows = [];
  const add = (
    /** @type {string} */ subscriber,
    /** @type {Row["tone"]} */ tone,
    state = "",
    /** @type {Row["why"]} */ why = "",
  ) => rows.push({ subscriber, tone, state, why });
  for (const { subscriber, error } of rollout.failed) add(subscriber, "bad", "failed", error);
  for (const { subscriber, error } of rollout.staged_failed) add(subscriber, "bad", "refuses the staged value", error);
  for (const subscriber of rollout.behind) {
    const ack = acks.get(`acks/${rollout.name}/${subscriber}`);
    const why =
      ack?.error === undefined ? `Still at version ${ack?.version}` : `Refused version ${ack.version}: ${ack.error}`;
    add(subscriber, "warn", "behind", ack ? why : "");
  }
  for (const subscriber of rollout.missing)
    add(subscriber, "warn", "missing", "Declared in the topology, and has sent no ack");
  for (const subscriber of rollout.staged_applied) add(subscriber, "accent", "has the staged value");
  for (const subscriber of rollout.applied) add(subscriber, "good", "applied");
  const present = new Set(rows.map(({ subscriber }) => subscriber));
  for (const { section, subscriber, version, reason, time: at } of departures) {
    const isCurrent = version === rollout.version || version === rollout.staged?.version;
    if (section === rollout.name && isCurrent && !present.has(subscriber))
      add(subscriber, "bad", "refused and left", [time(at), " ", reason]);
  }
  return rows;
}

/**
 * @param {Rollout} rollout
 * @param {Row[]} rows
 * @returns {HTMLElement}
 */
function stateOf(rollout, rows) {
  const failure = rows.find(({ tone }) => tone === "bad");
  if (failure)
    return verdict("bad", failure.state === "refused and left" ? "a subscriber refused it and left" : "failing");
  if (rollout.staged) return verdict("accent", "staged");
  if (rows.length === 0) return verdict("plain", "no subscribers");
  return rollout.done ? verdict("good", "done") : verdict("warn", "waiting");
}

export const rollouts = viewPage({
  page: "rollouts",
  field: "rollout",
  query: {},
  source: rolloutFindings,
  eventPrefix: (name) => `acks/${name}`,
  none: () =>
    empty(
      "No rollouts yet",
      "A section appears here once a subscriber acknowledges it.",
      [
        "waypost put example/motd --text hello",
        `echo '{{ section("example/motd") }}' > motd.j2`,
        "waypost render motd.j2:motd.txt --ack example",
      ],
      "rollouts.md",
    ),
  painter({ name, catalog, signal, sieve, repaint }) {
    const root = `acks/${name}`;
    /** @type {{acks: Map<string, Ack>, departures: import("./findings.js").Departure[]} | undefined} */
    let details;
    const load = async () => {
      const [sections, departures] = await Promise.all([readUnder(root), readDepartures(root)]);
      details = { acks: new Map(sections.map((section) => [section.name, section.value])), departures };
      repaint();
    };
    followRead(catalog, signal, { roots: [root] }, load, () => {});
    return (/** @type {Rollout | null} */ rollout) => {
      if (!rollout) return [heading(name, verdict("plain", "no such section"))];
      const rows = rowsOf(rollout, details?.acks ?? new Map(), details?.departures ?? []);
      const [filter, listed] = sieve.sift(
        rows,
        ({ subscriber }) => subscriber,
        ({ tone }) => RANKS[tone],
      );
      const having = (/** @type {string} */ wanted) => rows.filter(({ tone }) => tone === wanted).length;
      // A refuser that has left shows only in the details, so "done" waits for those.
      const state = (details || !rollout.done) && stateOf(rollout, rows);
      return [
        heading(name, state, h("div", { class: "actions" }, link("sections", name, `Version ${rollout.version}`))),
        rollout.staged && stagedCard(rollout, rollout.staged),
        tally([
          ["good", "Applied", having("good")],
          ...(rollout.staged
            ? [/** @type {["accent", string, number]} */ (["accent", "Staged", having("accent")])]
            : []),
          ["warn", "Behind or missing", having("warn")],
          ["bad", "Failed", having("bad")],
        ]),
        filter,
        rows.length > 0 &&
          table(["Subscriber", "State", "Why"], listed, ({ subscriber, tone, state, why }) => [
            h("strong", {}, subscriber),
            badge(tone, state),
            why,
          ]),
      ];
    };
  },
});
