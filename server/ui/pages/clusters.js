// A cluster's replicasets, with their masters, zones, buckets and alerts.

import { h } from "../lib/dom.js";
import {
  ROWS,
  andMore,
  badge,
  bar,
  count,
  counted,
  empty,
  figures,
  heading,
  notice,
  sectionLink,
  time,
} from "../lib/parts.js";
import { viewPage } from "./views.js";

/** @typedef {{address: string, zone?: string, role: string | null, declared: boolean, reporting: boolean, state: string}} Instance */
/** @typedef {{weight: number, master: string | null, master_source: string | null, term: number | string, buckets?: number[][], instances: Record<string, Instance>}} Replicaset */
/** @typedef {{code: string, message: string, replicaset?: string, instance?: string}} Alert */
/** @typedef {{name: string, bucket_count: number | null, replicasets: Record<string, Replicaset>, alerts: Alert[]}} Cluster */
/** @typedef {{at: Date, replicaset: string, from: string | null, to: string | null}} Failover */

const GRAVE = ["no_master", "multiple_masters", "master_down", "unknown_claim", "failover_blocked"];
/** @type {Record<string, () => HTMLElement>} */
const NOT_UP = { down: () => badge("bad", "down"), syncing: () => badge("warn", "syncing") };
const COLOURS = 6;
const SHOWN = { alerts: 8, failovers: 6, ranges: 2000 };
/** With no more cards than this, alerts go below them, so that nothing jumps in a failover. */
const FEW = 3;
/** As long as the animation of a new master. */
const FRESH_MS = 1500;

/** @type {(replicaset: Replicaset) => number} */
const held = (replicaset) => (replicaset.buckets ?? []).reduce((sum, [from, to]) => sum + to - from + 1, 0);

/**
 * @param {string} name
 * @param {Instance} instance
 * @param {boolean} isMaster
 * @param {boolean} isFresh
 * @returns {HTMLElement}
 */
function instanceRow(name, instance, isMaster, isFresh) {
  const [tone, role] = isMaster
    ? ["master", badge("accent", "master")]
    : instance.role === "master"
      ? ["deposed", badge("warn", "claims master")]
      : instance.state === "up"
        ? ["replica", badge("plain", "replica")]
        : ["silent", NOT_UP[instance.state]?.() ?? badge("plain", "not reporting")];
  const remarks = [
    instance.address,
    instance.zone,
    !instance.declared && "undeclared",
    isMaster && !instance.reporting && "not reporting",
  ];
  return h(
    "li",
    { class: `${tone}${isMaster && isFresh ? " fresh" : ""}` },
    h("span", { class: "node" }),
    h("div", {}, h("strong", {}, name), h("small", {}, remarks.filter(Boolean).join(" · "))),
    role,
  );
}

/**
 * @param {Cluster} cluster
 * @param {[string, Replicaset]} entry
 * @param {number} index
 * @param {boolean} isFresh
 * @returns {HTMLElement}
 */
function replicasetCard(cluster, [name, replicaset], index, isFresh) {
  const { master, master_source: source, term, weight } = replicaset;
  const share =
    cluster.bucket_count && replicaset.buckets
      ? ` (${Math.round((100 * held(replicaset)) / cluster.bucket_count)}%)`
      : "";
  const facts = [replicaset.buckets && counted(held(replicaset), "bucket") + share, `weight ${weight}`, `term ${term}`];
  const rows = Object.entries(replicaset.instances).map(([name, instance]) =>
    instanceRow(name, instance, name === master, isFresh),
  );
  return h(
    "section",
    { class: `card replicaset colour-${index % COLOURS}${master === null ? " masterless" : ""}` },
    h(
      "header",
      {},
      h("h2", {}, name),
      master === null ? badge("bad", "no master") : h("small", {}, `master ${source}`),
    ),
    h("ul", {}, rows),
    h("footer", {}, facts.filter(Boolean).join(" · ")),
  );
}

/**
 * @param {Cluster} cluster
 * @returns {HTMLElement}
 */
function summary(cluster) {
  const replicasets = Object.entries(cluster.replicasets);
  const instances = replicasets.flatMap(([, { instances }]) => Object.values(instances));
  const total = cluster.bucket_count ?? 0;
  const ranges = replicasets.flatMap(([name, { buckets }], index) =>
    (buckets ?? []).map(([from, to]) => ({
      from: (from - 1) / total,
      to: to / total,
      style: `colour-${index % COLOURS}`,
      title: `${name}: ${from} to ${to}`,
    })),
  );
  const facts = figures([
    ["Replicasets", replicasets.length],
    [
      "Instances reporting",
      `${count(instances.filter(({ reporting }) => reporting).length)} of ${count(instances.length)}`,
    ],
    ["Zones", new Set(instances.flatMap(({ zone }) => zone ?? [])).size],
    ["Buckets", total || "none"],
  ]);
  const widest = ranges.sort((a, b) => b.to - b.from - (a.to - a.from)).slice(0, SHOWN.ranges);
  return h("div", { class: "card summary" }, facts, total > 0 && ranges.length > 0 && bar(widest));
}

/** @type {(failover: Failover) => HTMLElement} */
const failoverRow = ({ at, replicaset, from, to }) =>
  h(
    "li",
    {},
    time(at.toISOString()),
    h("strong", {}, replicaset),
    h("span", {}, `${from ?? "no master"} → ${to ?? "no master"}`),
  );

export const clusters = viewPage({
  page: "clusters",
  field: "cluster",
  query: { buckets: true },
  list: ({ names }) =>
    names.children("clusters").map(({ segment }) => [segment, names.children(`clusters/${segment}/instances`).length]),
  none: () =>
    empty(
      "No clusters yet",
      "Put a topology at ",
      h("code", {}, "clusters/NAME/topology"),
      ", or have an instance report itself with ",
      h("code", {}, "waypost register --cluster"),
      ".",
    ),
  painter(sieve) {
    /** @type {Map<string, string | null>} */
    const masters = new Map();
    /** @type {Failover[]} */
    let failovers = [];
    return (/** @type {Cluster} */ cluster) => {
      const replicasets = Object.entries(cluster.replicasets);
      for (const [replicaset, { master: to }] of replicasets) {
        const from = masters.get(replicaset);
        if (from !== undefined && from !== to)
          failovers = [{ at: new Date(), replicaset, from, to }, ...failovers].slice(0, SHOWN.failovers);
        masters.set(replicaset, to);
      }
      const isFresh = (/** @type {string} */ name) =>
        failovers.some(({ at, replicaset }) => replicaset === name && Date.now() - at.getTime() < FRESH_MS);
      const isGrave = (/** @type {Alert} */ { code }) => GRAVE.includes(code);
      const alerts = cluster.alerts.toSorted((a, b) => Number(isGrave(b)) - Number(isGrave(a)));
      const topology = `clusters/${cluster.name}/topology`;
      const hasTopology = replicasets.some(([, { instances }]) =>
        Object.values(instances).some(({ declared }) => declared),
      );
      const alerting = new Set(alerts.map(({ replicaset }) => replicaset));
      const [filter, listed] = sieve.sift(
        [...replicasets.entries()],
        ([, [name]]) => name,
        ([, [name]]) => alerting.has(name),
      );
      const cards = listed
        .slice(0, ROWS)
        .map(([index, entry]) => replicasetCard(cluster, entry, index, isFresh(entry[0])));
      const drawing = [filter, h("div", { class: "replicasets" }, cards), andMore(listed.length)];
      const notices = [
        ...alerts
          .slice(0, SHOWN.alerts)
          .map((alert) =>
            notice(isGrave(alert) ? "bad" : "warn", h("code", {}, alert.code), h("span", {}, alert.message)),
          ),
        alerts.length > SHOWN.alerts &&
          h("p", { class: "muted" }, `and ${counted(alerts.length - SHOWN.alerts, "more alert")}`),
      ];
      return [
        heading(
          cluster.name,
          alerts.length > 0
            ? badge(isGrave(alerts[0]) ? "bad" : "warn", counted(alerts.length, "alert"))
            : badge("good", "no alerts"),
          h("div", { class: "actions" }, hasTopology && sectionLink(topology, "Topology")),
        ),
        summary(cluster),
        ...(replicasets.length > FEW ? [...notices, ...drawing] : [...drawing, ...notices]),
        failovers.length > 0 && [
          h("h2", {}, "Failovers seen on this page"),
          h("ul", { class: "card failovers" }, failovers.map(failoverRow)),
        ],
      ];
    };
  },
});
