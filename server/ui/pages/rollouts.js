// Who has applied a section, who has not, and why.

import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, empty, heading, sectionLink, table, tally } from "../lib/parts.js";
import { viewPage } from "./views.js";

/** @typedef {{name: string, version: number, done: boolean, applied: string[], behind: string[], missing: string[], failed: {subscriber: string, error: string}[]}} Rollout */
/** @typedef {[string, import("../lib/parts.js").Tone, string, string]} Row A subscriber, its state and the reason. */

/**
 * The view only names those who are behind. Their acks say where they are.
 * @param {Rollout} rollout
 * @returns {Promise<Row[]>}
 */
async function behind({ name, behind }) {
  /** @type {{name: string, value: {version: number, error?: string}}[]} */
  const sections = behind.length > 0 ? (await read("snapshot", { prefix: `acks/${name}` })).sections : [];
  const acks = new Map(sections.map((section) => [section.name, section.value]));
  return behind.map((subscriber) => {
    const ack = acks.get(`acks/${name}/${subscriber}`);
    const why =
      ack?.error === undefined ? `Still at version ${ack?.version}` : `Refused version ${ack.version}: ${ack.error}`;
    return [subscriber, "warn", "behind", ack ? why : ""];
  });
}

export const rollouts = viewPage({
  page: "rollouts",
  field: "rollout",
  query: {},
  list({ names }) {
    /** @type {Map<string, number>} */
    const subscribers = new Map();
    for (const ack of names.below("acks")) {
      const name = ack.slice("acks/".length, ack.lastIndexOf("/"));
      subscribers.set(name, (subscribers.get(name) ?? 0) + 1);
    }
    return [...subscribers].filter(([name]) => names.version(name) > 0);
  },
  none: () =>
    empty(
      "No rollouts yet",
      "A section appears here once a subscriber acknowledges it, as ",
      h("code", {}, "waypost render --ack"),
      " does.",
    ),
  painter: (sieve) => async (/** @type {Rollout} */ rollout) => {
    const { name, version, done, applied, missing, failed } = rollout;
    /** @type {Row[]} */
    const rows = [
      ...failed.map(({ subscriber, error }) => /** @type {Row} */ ([subscriber, "bad", "failed", error])),
      ...(await behind(rollout)),
      ...missing.map(
        (subscriber) =>
          /** @type {Row} */ ([subscriber, "plain", "missing", "Declared in the topology, and has sent no ack"]),
      ),
      ...applied.map((subscriber) => /** @type {Row} */ ([subscriber, "good", "applied", ""])),
    ];
    const [filter, listed] = sieve.sift(rows, ([subscriber]) => subscriber);
    const state = done ? badge("good", "done") : failed.length > 0 ? badge("bad", "failing") : badge("warn", "waiting");
    return [
      heading(name, state, h("div", { class: "actions" }, sectionLink(name, `Version ${version}`))),
      tally([
        ["good", "Applied", applied.length],
        ["warn", "Behind", rollout.behind.length],
        ["bad", "Failed", failed.length],
        ["plain", "Missing", missing.length],
      ]),
      filter,
      table(["Subscriber", "State", "Why"], listed, ([subscriber, tone, state, why]) => [
        h("strong", {}, subscriber),
        badge(tone, state),
        why,
      ]),
    ];
  },
});
