// Asks a replicaset's sidecars for a switchover, as `waypost switchover` does, and follows it to its end.

import { hasStatus, named, read, sleep } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { mayWrite } from "../lib/grants.js";
import { button } from "../lib/parts.js";

/** @typedef {import("../lib/api.js").Writer} Writer */
/** @typedef {{master: string, serial: number, in_sync: Record<string, string>, change?: {switchover?: {to: string}}, aborted?: string}} Managed What the sidecars keep in a claim. */
/** @typedef {{name: string, version: number, term: number | string, value: {instance: string, sidecar?: Managed}}} Claim */

/** How long writes may wait for the next master to catch up. */
const CATCH_UP_MS = 5000;
/** How long the sidecars may take beyond that. */
const SIDECAR_TIMEOUT_MS = 15_000;
const POLL_MS = 200;

/** @type {(name: string) => Promise<Claim>} */
const readClaim = (name) => read(named("sections", name), { consistency: undefined });

/**
 * Changes what the sidecars keep in the claim, unless the claim has changed meanwhile.
 * @param {Writer} writer
 * @param {Claim} claim
 * @param {object} fields
 * @param {string} note
 */
function edit(writer, { name, version, term, value }, fields, note) {
  const patch = { sidecar: { ...fields, serial: (value.sidecar?.serial ?? 0) + 1 } };
  return writer.send("PATCH", named("sections", name), { if_version: version, term, note }, JSON.stringify(patch));
}

/**
 * @param {Writer} writer
 * @param {(step: string) => void} say
 * @param {string} name The claim's.
 * @param {string} from
 * @param {string} to
 */
async function switchOver(writer, say, name, from, to) {
  let claim = await readClaim(name);
  const managed = claim.value.sidecar;
  if (claim.value.instance === to && !managed?.change) return;
  if (managed?.master !== from || claim.value.instance !== from) throw new Error(`${from} is no longer the master.`);
  if (managed.change) throw new Error("Another change of master is under way.");
  if (!Object.hasOwn(managed.in_sync, to)) throw new Error(`${to} has not caught up with the master.`);
  const change = { switchover: { to, timeout_ms: CATCH_UP_MS } };
  await edit(writer, claim, { change, aborted: null }, "a switchover is requested").catch((error) => {
    throw hasStatus(error, 412)
      ? new Error("The replicaset has just changed, so nothing was asked. Try again.")
      : error;
  });

  say(`Asked ${from} to stop its writes, and ${to} to catch up…`);
  const deadline = Date.now() + CATCH_UP_MS + SIDECAR_TIMEOUT_MS;
  while ((claim = await readClaim(name)).value.sidecar?.change?.switchover?.to === to) {
    if (Date.now() > deadline) {
      await edit(writer, claim, { change: null }, "the switchover is withdrawn");
      throw new Error(
        `The sidecar of ${from} did not answer, so the switchover is withdrawn. ${from} may be read-only until that sidecar runs again.`,
      );
    }
    await sleep(POLL_MS);
  }
  if (claim.value.instance === to) return;
  const why = claim.value.sidecar?.aborted;
  throw new Error(
    why
      ? `The switchover was given up, and ${from} stays master: ${why}`
      : "A failover has interrupted the switchover.",
  );
}

/**
 * Returns the button for a switchover, if the replicaset can have one and the token may ask for it.
 * @param {string} cluster
 * @param {string} name
 * @param {import("./replicaset.js").Replicaset} replicaset
 * @returns {HTMLElement | false}
 */
export function switchoverButton(cluster, name, { failover, master, instances }) {
  const claim = `clusters/${cluster}/leaders/${name}`;
  const replicas = Object.entries(instances).filter(([, { state, role }]) => state === "up" && role === "replica");
  if (!failover || master === null || instances[master].state !== "up" || replicas.length === 0 || !mayWrite(claim))
    return false;
  const click = () => {
    const options = replicas
      .toSorted(([, a], [, b]) => (a.lag ?? 0) - (b.lag ?? 0))
      .map(([id, { zone, lag }]) =>
        h("option", { value: id }, [id, zone, lag !== undefined && `lag ${lag} s`].filter(Boolean).join(" · ")),
      );
    const target = h("select", {}, options);
    ask({
      title: `Switch the master of ${name} in ${cluster}?`,
      body: [
        h(
          "p",
          {},
          `${master} stops taking writes, for at most ${CATCH_UP_MS / 1000} s, until the new master has them all. No write is lost.`,
        ),
        h("label", {}, "New master", target),
      ],
      verb: "Switch over",
      act: (writer, say) => switchOver(writer, say, claim, master, target.value),
    });
  };
  return button("Switch master…", click, "small", claim);
}
