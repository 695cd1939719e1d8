// Judges each service, cluster, rollout and member from the summaries. The lists and the first page share these verdicts.

import { read } from "../lib/api.js";
import { CANDIDATES, covers, me, readUnder, readablePart } from "../lib/grants.js";
import { count, counted } from "../lib/parts.js";

/** @typedef {import("../lib/parts.js").Tone} Tone */
/** @typedef {{page: string, name: string, tone: Tone, brief: string, text: string}} Finding `brief` fits beside the name. */
/** @typedef {{roots?: string[], everyMs?: number, load: () => Promise<Finding[]>}} Source */
/** @typedef {{section: string, subscriber: string, version: number, reason: string, time: string}} Departure */

/** @type {Record<Tone, number>} The worst comes first. */
export const RANKS = { bad: 0, warn: 1, accent: 2, plain: 3, good: 3 };
const FULL_SHARE_OF_QUOTA = 0.85;
const TOKEN_WARNING_MS = 7 * 24 * 3600 * 1000;

/** @type {(page: string, name: string) => (tone: Tone, brief: string, text: string) => Finding} */
const about = (page, name) => (tone, brief, text) => ({ page, name, tone, brief, text });

/**
 * Reads a summary. A relay forwards that request, so the lines about what it does not hold are left out: they would go stale.
 * @param {string} root
 * @returns {Promise<any[]>}
 */
async function summary(root) {
  const prefixes = readablePart(root);
  /** @type {{name: string}[]} */
  const lines = prefixes.length > 0 ? (await read(root, { summary: true })).summary : [];
  return lines.filter(({ name }) => prefixes.some((prefix) => covers(prefix, `${root}/${name}`)));
}

/**
 * Reads the events under `root` that the token may read, newest first.
 * @param {string} root
 * @param {string} [since]
 * @returns {Promise<import("../lib/events.js").Happening[]>}
 */
async function readEvents(root, since) {
  const prefix = readablePart(root);
  return prefix.length > 0 ? (await read("events", { prefix, since, limit: 1000 })).events : [];
}

/** @type {(line: {name: string, healthy: number, unhealthy: number, draining: number}) => Finding} */
function ofService({ name, healthy, unhealthy, draining }) {
  const say = about("services", name);
  const total = healthy + unhealthy + draining;
  if (total === 0) return say("bad", "dead", "Its last endpoint has expired.");
  if (healthy === 0) return say("bad", "down", `No endpoint is in use: ${unhealthy} unhealthy, ${draining} draining.`);
  const share = `${count(healthy)} of ${count(total)}`;
  if (unhealthy > 0) return say("warn", share, `${count(unhealthy)} of ${counted(total, "endpoint")} unhealthy.`);
  return say("good", draining > 0 ? share : count(total), `${share} in use.`);
}

/** @type {Source} */
export const serviceFindings = {
  roots: ["services", "drains"],
  async load() {
    const [lines, drains] = await Promise.all([summary("services"), readUnder("drains", { values: false })]);
    const unlisted = new Set(drains.map(({ name }) => name.split("/")[1]));
    for (const { name } of lines) unlisted.delete(name);
    const stopped = [...unlisted].map((name) => about("services", name)("plain", "drained", "It has only drains."));
    return [...lines.map(ofService), ...stopped];
  },
};

/** @type {(line: {name: string, alerts: number, critical: number, without_master: number, instances: number, instances_up: number}) => Finding} */
function ofCluster({ name, alerts, critical, without_master: masterless, instances, instances_up: up }) {
  const say = about("clusters", name);
  const rest = `${count(up)} of ${counted(instances, "instance")} up, ${counted(alerts, "alert")}.`;
  if (up === 0) return say("bad", "none up", `No instance reports that it is up. ${counted(alerts, "alert")}.`);
  if (masterless > 0) return say("bad", "no master", `No master in ${counted(masterless, "replicaset")}. ${rest}`);
  if (alerts > 0) return say(critical > 0 ? "bad" : "warn", counted(alerts, "alert"), rest);
  return say("good", count(instances), rest);
}

/** @type {Source} */
export const clusterFindings = {
  roots: ["clusters"],
  async load() {
    const [lines, events] = await Promise.all([summary("clusters"), readEvents("clusters", "1d")]);
    // A cluster with no topology leaves the summary with its last report, and only the events remember it.
    const ofInstances = events.filter(({ name }) => name.split("/")[2] === "instances");
    const lastKinds = new Map(ofInstances.toReversed().map(({ name, kind }) => [name.split("/")[1], kind]));
    for (const { name } of lines) lastKinds.delete(name);
    const dead = [...lastKinds].filter(([, kind]) => kind === "expired");
    return [
      ...lines.map(ofCluster),
      ...dead.map(([name]) => about("clusters", name)("bad", "dead", "Its last instance has expired.")),
    ];
  },
};

/** @type {(name: string) => {section: string, subscriber: string}} */
const partsOfAck = (name) => ({
  section: name.slice("acks/".length, name.lastIndexOf("/")),
  subscriber: name.slice(name.lastIndexOf("/") + 1),
});

/**
 * Reads which subscribers have left while they refused a version. Only each one's last departure counts.
 * @param {string} root
 * @param {string} [since]
 * @returns {Promise<Departure[]>}
 */
export async function readDepartures(root, since) {
  const events = await readEvents(root, since);
  const latest = new Map(events.toReversed().map((event) => [event.name, event]));
  return [...latest.values()].flatMap(({ name, detail, time }) => {
    const [, version, reason] = /^it had refused version (\d+): (.*)/s.exec(detail ?? "") ?? [];
    return version ? [{ ...partsOfAck(name), version: Number(version), reason, time }] : [];
  });
}

/** @type {Source} */
export const rolloutFindings = {
  roots: ["acks", CANDIDATES],
  // A section may change while none of its subscribers answers.
  everyMs: 5000,
  async load() {
    const reads = /** @type {const} */ ([
      readUnder("acks"),
      readUnder(CANDIDATES, { values: false }),
      readDepartures("acks", "1d"),
    ]);
    const [stored, candidates, departures] = await Promise.all(reads);
    /** @type {Map<string, {subscriber: string, version: number, error?: string}[]>} */
    const bySection = new Map();
    for (const { name, value } of stored) {
      const { section, subscriber } = partsOfAck(name);
      if (!bySection.has(section)) bySection.set(section, []);
      bySection.get(section)?.push({ ...value, subscriber });
    }
    const staged = new Set(candidates.map(({ name }) => name.slice(CANDIDATES.length + 1)));
    const names = new Set([...bySection.keys(), ...staged, ...departures.map(({ section }) => section)]);
    const roots = new Set([...names].map((name) => name.split("/")[0]).filter((root) => root !== "services"));
    const sections = await Promise.all([...roots].map((root) => readUnder(root, { values: false })));
    const versions = new Map(sections.flat().map(({ name, version }) => [name, version]));
    return [...names].sort().flatMap((name) => {
      const acks = bySection.get(name) ?? [];
      const service = /^services\/([^/]+)$/.exec(name)?.[1];
      const say = service ? about("services", service) : about("rollouts", name);
      const refusers = acks.filter(({ error }) => error !== undefined);
      if (refusers.length > 0) {
        const text = `${counted(refusers.length, "subscriber")} cannot apply it. ${refusers[0].subscriber}: ${refusers[0].error}`;
        return say("warn", "refused", text);
      }
      if (service) return [];
      if (staged.has(name)) return say("accent", "staged", "A staged rollout is open.");
      const isCurrent = (/** @type {Departure} */ { section, subscriber, version }) =>
        section === name && version === versions.get(name) && acks.every((ack) => ack.subscriber !== subscriber);
      const left = departures.find(isCurrent);
      if (left) return say("warn", "refused", `${left.subscriber} refused version ${left.version}, and left.`);
      if (!versions.has(name)) return [];
      const behind = acks.filter(({ version }) => version !== versions.get(name)).length;
      if (behind > 0)
        return say("accent", "waiting", `It waits for ${count(behind)} of ${counted(acks.length, "subscriber")}.`);
      return acks.length > 0 ? say("good", count(acks.length), "") : [];
    });
  },
};

/** @type {Source} */
export const groupFindings = {
  everyMs: 3000,
  async load() {
    /** @type {{leader: string | null, members: import("./group.js").Member[]}} */
    const { leader, members } = await read("members", { status: true });
    const say = about("group", "");
    const findings = leader === null ? [say("bad", "", "The group has no leader, so nothing can change.")] : [];
    for (const { name, status } of members) {
      if (!status) findings.push(say("warn", "", `The member ${name} does not answer.`));
      for (const warning of status?.warnings ?? []) findings.push(say("warn", "", `${name}: ${warning}`));
    }
    const status = members.find(({ status }) => status)?.status;
    if (status && status.used_bytes > FULL_SHARE_OF_QUOTA * status.quota_bytes)
      findings.push(
        say(
          "warn",
          "",
          `The sections take ${Math.round((100 * status.used_bytes) / status.quota_bytes)}% of the quota.`,
        ),
      );
    return findings;
  },
};

/** @type {(expiresAt: string | undefined) => boolean} */
export const expiresSoon = (expiresAt) => {
  const leftMs = Date.parse(expiresAt ?? "") - Date.now();
  return leftMs > 0 && leftMs < TOKEN_WARNING_MS;
};

/** @type {Source} */
export const tokenFindings = {
  everyMs: 60_000,
  async load() {
    /** @type {{name: string, expires_at?: string}[]} */
    const tokens = me.admin ? (await read("tokens")).tokens : [];
    const expiring = tokens.filter((token) => expiresSoon(token.expires_at));
    return expiring.map(({ name }) => about("tokens", "")("warn", "", `The token ${name} expires within a week.`));
  },
};
