// Draining an endpoint, and listing the drains, which outlast their endpoints.

import { hasStatus } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h, redraw } from "../lib/dom.js";
import { followRead } from "../lib/follow.js";
import { mayWrite, readUnder } from "../lib/grants.js";
import { button, failure, link, notice, table } from "../lib/parts.js";
import { Sieve } from "../lib/sieve.js";

/** @typedef {{service: string, id: string, reason: string, version: number}} Drain */

/** @param {unknown} error */
function explain(error) {
  throw hasStatus(error, 412)
    ? new Error("Somebody has just changed this drain, so nothing was done. Look again.")
    : error;
}

/**
 * Returns a button that asks for a reason, and then drains the endpoint.
 * @param {string} service
 * @param {{id: string, address: string}} endpoint
 * @param {boolean} isLast Whether no other endpoint is in use.
 * @returns {HTMLElement | false}
 */
export function drainButton(service, { id, address }, isLast) {
  const name = `drains/${service}/${id}`;
  const click = () => {
    const reason = h("input", { required: true, maxlength: 500 });
    ask({
      title: `Drain ${id} of ${service}?`,
      body: [
        h("p", {}, h("code", {}, address), " gets no more requests, even after a restart, until somebody undrains it."),
        isLast && notice("bad", "It is the only endpoint in use, so the service will have none."),
        h("label", {}, "Reason", reason),
      ],
      verb: "Drain it",
      act: (writer) => writer.put(name, JSON.stringify({ reason: reason.value }), { if_version: 0 }).catch(explain),
    });
  };
  return mayWrite(name) && button("Drain", click, "small", name);
}

/**
 * @param {Drain} drain
 * @returns {HTMLElement | false}
 */
export function undrainButton({ service, id, reason, version }) {
  const name = `drains/${service}/${id}`;
  const click = () =>
    ask({
      title: `Undrain ${id} of ${service}?`,
      body: [h("p", {}, reason ? `It was drained for this reason: ${reason}` : "It was drained with no reason given.")],
      verb: "Undrain it",
      act: (writer) => writer.put(name, null, { if_version: version }).catch(explain),
    });
  return mayWrite(name) && button("Undrain", click, "small", name);
}

/**
 * Calls `show` with the drains under `root`, and again after each change.
 * @param {import("../lib/catalog.js").Catalog} catalog
 * @param {AbortSignal} signal
 * @param {string} root
 * @param {(drains: Drain[], error?: unknown) => unknown} show
 */
export function followDrains(catalog, signal, root, show) {
  const toDrain = (
    /** @type {{name: string, version: number, value: {reason?: string}}} */ { name, version, value },
  ) => {
    const [, service, id] = name.split("/");
    return { service, id, version, reason: value.reason ?? "" };
  };
  const load = async () => show((await readUnder(root)).map(toDrain));
  followRead(catalog, signal, { roots: [root] }, load, (error) => show([], error));
}

/**
 * Returns an element that lists every drain, and is empty while there are none.
 * @param {import("../lib/catalog.js").Catalog} catalog
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
export function allDrains(catalog, signal) {
  const element = h("div", { class: "stack drains" });
  /** @type {Drain[]} */
  let all = [];
  const sieve = new Sieve(draw, "Filter drains");
  function draw() {
    const [filter, listed] = sieve.sift(all, ({ service, id }) => `${service}/${id}`);
    const rows = table(["Service", "Endpoint", "Reason", ""], listed, (drain) => [
      link("services", drain.service, drain.service, `${drain.service}/${drain.id}`),
      drain.id,
      drain.reason,
      undrainButton(drain),
    ]);
    redraw(element, all.length > 0 && [h("h2", {}, "Drains"), filter, rows]);
  }
  followDrains(catalog, signal, "drains", (drains, error) => {
    all = drains;
    if (error) redraw(element, failure(error));
    else draw();
  });
  return element;
}
