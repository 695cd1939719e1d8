// A cluster's replicasets, with their masters, zones, buckets and alerts.

import { h } from "../lib/dom.js";
import {
  ROWS,
  andMore,
  bar,
  button,
  count,
  counted,
  empty,
  figures,
  heading,
  link,
  notice,
  verdict,
} from "../lib/parts.js";
import { roving } from "../lib/rows.js";
import { clusterFindings } from "./findings.js";
import { hasLiveMaster, replicasetCard } from "./replicaset.js";
import { switchoverButton } from "./switchover.js";
import { viewPage } from "./views.js";

/** @typedef {{code: string, message: string, replicaset?: string, instance?: string}} Alert */
/** @typedef {{name: string, bucket_count: number | null, replicasets: Record<string, import("./replicaset.js").Replicaset>, alerts: Alert[]}} Cluster */

/** The alerts that leave callers nowhere to go, as in the summary's `critical`. */
const CRITICAL = [
  "no_master",
  "multiple_masters",
  "master_down",
  "unknown_claim",
  "failover_blocked",
  "buckets_unassigned",
];
const COLOURS = 6;
const SHOWN = { alerts: 5, ranges: 2000 };
/** With no more cards than this, alerts go below them, so that nothing jumps in a failover. */
const FEW_CARDS = 3;

/** @type {(alert: Alert) => boolean} */
const isCritical = ({ code }) => CRITICAL.includes(code);

/** @type {(cluster: Cluster) => import("./replicaset.js").Instance[]} */
const instancesOf = (cluster) =>
  Object.values(cluster.replicasets).flatMap(({ instances }) => Object.values(instances));

/**
 * @param {Cluster} cluster
 * @param {Map<string, string>} colours By replicaset.
 * @returns {HTMLElement}
 */
function summary(cluster, colours) {
  const instances = instancesOf(cluster);
  const total = cluster.bucket_count ?? 0;
  const ranges = [...colours].flatMap(([name, style]) =>
    (cluster.replicasets[name].buckets ?? []).map(([from, to]) => ({
      from: (from - 1) / total,
      to: to / total,
      style,
      title: `${name}: ${from} to ${to}`,
    })),
  );
  const facts = figures([
    ["Replicasets", colours.size],
    ["Instances up", `${count(instances.filter(({ state }) => state === "up").length)} of ${count(instances.length)}`],
    ["Zones", new Set(instances.flatMap(({ zone }) => zone ?? [])).size],
    ["Buckets", total || "none"],
  ]);
  const widest = ranges.sort((a, b) => b.to - b.from - (a.to - a.from)).slice(0, SHOWN.ranges);
  return h("div", { class: "card summary" }, facts, total > 0 && ranges.length > 0 && bar(widest));
}

/**
 * Returns the worst that can be said of the cluster.
 * @param {Cluster} cluster
 * @returns {HTMLElement}
 */
function stateOf(cluster) {
  const { alerts } = cluster;
  if (!instancesOf(cluster).some(({ state }) => state === "up"))
    return verdict("bad", "no instance reports that it is up");
  const isGrave = alerts.some(isCritical) || !Object.values(cluster.replicasets).every(hasLiveMaster);
  return alerts.length > 0
    ? verdict(isGrave ? "bad" : "warn", counted(alerts.length, "alert"))
    : verdict("good", "no alerts");
}

/**
 * @param {Cluster} cluster
 * @param {Alert} alert
 * @param {number} index
 * @returns {HTMLElement}
 */
function alertNotice(cluster, alert, index) {
  const { code, message, replicaset, instance } = alert;
  const reports =
    replicaset && instance && (cluster.replicasets[replicaset]?.instances[instance]?.state ?? "unknown") !== "unknown";
  const subject = reports
    ? link("sections", `clusters/${cluster.name}/instances/${instance}`, message, `alert ${index}`)
    : link("events", `clusters/${cluster.name}`, message, `alert ${index}`);
  return notice(isCritical(alert) ? "bad" : "warn", h("code", {}, code), h("span", {}, subject));
}

export const clusters = viewPage({
  page: "clusters",
  field: "cluster",
  query: { buckets: true },
  source: clusterFindings,
  eventPrefix: (name) => `clusters/${name}`,
  none: () =>
    empty(
      "No clusters yet",
      "A cluster appears here once it has a topology, or once an instance reports itself.",
      [
        "waypost register --cluster example --replicaset rs1 --id a \\",
        "  --address 127.0.0.1:3301 --role-cmd 'echo master'",
      ],
      "failover.md",
    ),
  painter({ name, sieve, repaint }) {
    let shownAlerts = SHOWN.alerts;
    const showAllAlerts = () => {
      shownAlerts = ROWS;
      repaint();
    };
    return (/** @type {Cluster | null} */ cluster) => {
      const names = Object.keys(cluster?.replicasets ?? {}).sort();
      if (!cluster || names.length === 0)
        return [heading(name, verdict("bad", "no topology, and no instance reports"))];
      const colours = new Map(names.map((name, index) => [name, `colour-${index % COLOURS}`]));
      /** @type {Map<string | undefined, number>} */
      const alerting = new Map();
      for (const { replicaset } of cluster.alerts) alerting.set(replicaset, (alerting.get(replicaset) ?? 0) + 1);
      const rank = (/** @type {string} */ id) =>
        !hasLiveMaster(cluster.replicasets[id]) ? 0 : alerting.has(id) ? 1 : 2;
      const [filter, listed] = sieve.sift(names, (id) => id, names.length > FEW_CARDS ? rank : undefined);
      const hasTopology = instancesOf(cluster).some(({ declared }) => declared);
      const cards = listed.slice(0, ROWS).map((id) =>
        replicasetCard(id, cluster.replicasets[id], {
          bucketCount: cluster.bucket_count,
          hasTopology,
          colour: colours.get(id) ?? "",
          alerts: alerting.get(id) ?? 0,
          action: switchoverButton(name, id, cluster.replicasets[id]),
        }),
      );
      const drawing = [filter, sieve.drawn(roving(h("div", { class: "replicasets" }, cards))), andMore(listed.length)];

      const alerts = cluster.alerts.toSorted((a, b) => Number(isCritical(b)) - Number(isCritical(a)));
      const notices = alerts.slice(0, shownAlerts).map((alert, index) => alertNotice(cluster, alert, index));
      const hidden = alerts.length - notices.length;
      const more =
        shownAlerts < ROWS
          ? button(`Show ${counted(hidden, "more alert")}`, showAllAlerts, "small", "more")
          : andMore(alerts.length);
      const alertList = [roving(h("div", { class: "stack alerts" }, notices)), hidden > 0 && h("div", {}, more)];
      return [
        heading(
          name,
          stateOf(cluster),
          h("div", { class: "actions" }, hasTopology && link("sections", `clusters/${name}/topology`, "Topology")),
        ),
        summary(cluster, colours),
        ...(names.length > FEW_CARDS ? [...alertList, ...drawing] : [...drawing, ...alertList]),
      ];
    };
  },
});
