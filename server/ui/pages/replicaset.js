// The card of one replicaset, with each instance's role, state and lag.

import { h } from "../lib/dom.js";
import { badge, counted } from "../lib/parts.js";

/** @typedef {{address: string, zone?: string, role: string | null, declared: boolean, state: string, detail?: string, lag?: number}} Instance */
/** @typedef {{weight: number, master: string | null, master_source: string | null, term: number | string, failover?: {mode: string}, buckets?: number[][], instances: Record<string, Instance>}} Replicaset */

/** @type {(replicaset: Replicaset) => number} */
const held = (replicaset) => (replicaset.buckets ?? []).reduce((sum, [from, to]) => sum + to - from + 1, 0);

/** @type {(replicaset: Replicaset) => boolean} */
export const hasLiveMaster = ({ master, instances }) => master !== null && instances[master].state === "up";

/**
 * Returns the style of an instance's row, and its badge. Only a master that is up looks like one.
 * @param {Instance} instance
 * @param {boolean} isMaster
 * @returns {[string, HTMLElement]}
 */
function standing({ state, role }, isMaster) {
  if (state === "down") return ["silent", badge("bad", "down")];
  if (state === "syncing") return ["silent", badge("warn", "syncing")];
  if (state !== "up") return ["silent", isMaster ? badge("bad", "silent master") : badge("warn", "not reporting")];
  if (isMaster) return ["master", badge("accent", "master")];
  return role === "master" ? ["deposed", badge("warn", "claims master")] : ["replica", badge("plain", "replica")];
}

/**
 * @param {string} name
 * @param {Instance} instance
 * @param {boolean} isMaster
 * @param {boolean} hasTopology
 * @returns {HTMLElement}
 */
function instanceRow(name, instance, isMaster, hasTopology) {
  const { address, zone, declared, lag, detail } = instance;
  const [style, state] = standing(instance, isMaster);
  const remarks = [address, zone, lag !== undefined && `lag ${lag} s`, hasTopology && !declared && "undeclared"].filter(
    Boolean,
  );
  return h(
    "li",
    { class: style },
    h("span", { class: "node" }),
    h(
      "div",
      {},
      h("strong", {}, name),
      h("small", {}, remarks.join(" · ")),
      detail ? h("small", { class: "problem" }, detail) : null,
    ),
    state,
  );
}

/**
 * @param {string} name
 * @param {Replicaset} replicaset
 * @param {{bucketCount: number | null, hasTopology: boolean, colour: string, alerts: number, action: HTMLElement | false}} extras
 * @returns {HTMLElement}
 */
export function replicasetCard(name, replicaset, { bucketCount, hasTopology, colour, alerts, action }) {
  const { master, master_source: source, term, weight, failover } = replicaset;
  const share = bucketCount ? ` (${Math.round((100 * held(replicaset)) / bucketCount)}%)` : "";
  const facts = [
    (bucketCount !== null || held(replicaset) > 0) && counted(held(replicaset), "bucket") + share,
    hasTopology && `weight ${weight}`,
    `term ${term}`,
    failover && `${failover.mode} failover`,
  ];
  const ids = Object.keys(replicaset.instances).sort();
  const rows = ids.map((id) => instanceRow(id, replicaset.instances[id], id === master, hasTopology));
  let state = h("small", {}, `master ${source}`);
  if (!hasLiveMaster(replicaset)) state = badge("bad", master === null ? "no master" : "master is silent");
  else if (alerts > 0) state = badge("warn", counted(alerts, "alert"));
  return h(
    "section",
    { class: `card replicaset ${colour}${hasLiveMaster(replicaset) ? "" : " masterless"}` },
    h("header", {}, h("h2", {}, name), state),
    h("ul", {}, rows),
    h("footer", { class: "row" }, h("span", {}, facts.filter(Boolean).join(" · ")), action),
  );
}
