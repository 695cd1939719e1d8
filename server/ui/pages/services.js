// A service's endpoints, with their health and their drains.

import { h } from "../lib/dom.js";
import { badge, empty, heading, link, table, tally, verdict } from "../lib/parts.js";
import { drainButton, followDrains, undrainButton } from "./drains.js";
import { serviceFindings } from "./findings.js";
import { viewPage } from "./views.js";

/** @typedef {{id: string, address: string, zone?: string, priority: number, weight: number, tags: string[], tls: boolean, healthy: boolean, draining: boolean, detail?: string, drain_reason?: string}} Endpoint */
/** @typedef {import("./drains.js").Drain} Drain */
/** @typedef {import("../lib/dom.js").Child} Child */

const COLUMNS = ["Endpoint", "State", "Address", "Zone", "Priority", "Weight", "Tags", ""];

/** @type {(row: Endpoint | Drain) => number} */
const rank = (row) => (!("healthy" in row) || row.draining ? 1 : row.healthy ? 2 : 0);

/**
 * @param {string} service
 * @param {Endpoint} endpoint
 * @param {Drain | undefined} drain
 * @param {boolean} isLast
 * @returns {Child[]}
 */
function endpointCells(service, endpoint, drain, isLast) {
  const { id, address, zone, priority, weight, tags, tls, healthy, draining, detail, drain_reason: reason } = endpoint;
  return [
    link("sections", `services/${service}/${id}`, id),
    [
      healthy ? badge("good", "healthy") : badge("bad", "unhealthy"),
      draining && badge("warn", "draining"),
      ...[detail, reason].map((text) => (text ? h("small", {}, text) : null)),
    ],
    [h("code", {}, address), tls && badge("plain", "TLS")],
    zone,
    priority,
    weight,
    tags.map((tag) => badge("plain", tag)),
    draining ? drain && undrainButton(drain) : drainButton(service, endpoint, isLast),
  ];
}

/** @type {(drain: Drain) => Child[]} The row of a drain whose endpoint is not registered. */
const drainCells = (drain) => [
  link("sections", `drains/${drain.service}/${drain.id}`, drain.id),
  [badge("plain", "not registered"), badge("warn", "drained"), h("small", {}, drain.reason)],
  ...COLUMNS.slice(3).map(() => null),
  undrainButton(drain),
];

export const services = viewPage({
  page: "services",
  field: "service",
  query: { all: true },
  source: serviceFindings,
  eventPrefix: (name) => `services/${name}`,
  none: () =>
    empty(
      "No services yet",
      "An endpoint appears here while its sidecar runs.",
      ["waypost register example --id one --address 127.0.0.1:8080"],
      "sidecars.md",
    ),
  painter({ name, catalog, signal, sieve, repaint }) {
    /** @type {Drain[]} */
    let drains = [];
    followDrains(catalog, signal, `drains/${name}`, (latest) => {
      drains = latest;
      repaint();
    });
    return (/** @type {{endpoints: Endpoint[]} | null} */ view) => {
      const endpoints = view?.endpoints ?? [];
      const ids = new Set(endpoints.map(({ id }) => id));
      const rows = [...endpoints, ...drains.filter(({ id }) => !ids.has(id))];
      const [unhealthy, drained, inUse] = [0, 1, 2].map((wanted) => rows.filter((row) => rank(row) === wanted).length);
      const [filter, listed] = sieve.sift(rows, ({ id }) => id, rank);
      const cells = (/** @type {Endpoint | Drain} */ row) =>
        "healthy" in row
          ? endpointCells(
              name,
              row,
              drains.find(({ id }) => id === row.id),
              inUse === 1 && rank(row) === 2,
            )
          : drainCells(row);
      const serving = unhealthy > 0 ? verdict("warn", "degraded") : verdict("good", "serving");
      return [
        heading(name, inUse > 0 ? serving : verdict("bad", "no endpoint in use")),
        tally([
          ["good", "In use", inUse],
          ["warn", "Drained", drained],
          ["bad", "Unhealthy", unhealthy],
        ]),
        filter,
        rows.length > 0 && sieve.drawn(table(COLUMNS, listed, cells)),
      ];
    };
  },
});
