// A service's endpoints, with their health, and draining.

import { write } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge, button, empty, failure, heading, sectionLink, table, tally } from "../lib/parts.js";
import { viewPage } from "./views.js";

/** @typedef {{id: string, address: string, zone?: string, priority: number, weight: number, tags: string[], tls: boolean, healthy: boolean, draining: boolean, detail?: string}} Endpoint */

/** @type {(endpoint: Endpoint) => number} */
const rank = ({ healthy, draining }) => (!healthy ? 0 : draining ? 1 : 2);

/**
 * @param {string} service
 * @param {Endpoint} endpoint
 * @param {() => void} toggle
 * @returns {import("../lib/dom.js").Child[]}
 */
const cells = (service, { id, address, zone, priority, weight, tags, tls, healthy, draining, detail }, toggle) => [
  sectionLink(`services/${service}/${id}`, id),
  [
    healthy ? badge("good", "healthy") : badge("bad", "unhealthy"),
    draining && badge("warn", "draining"),
    detail ? h("small", {}, detail) : null,
  ],
  [h("code", {}, address), tls && badge("plain", "TLS")],
  zone,
  priority,
  weight,
  tags.map((tag) => badge("plain", tag)),
  button(draining ? "Undrain" : "Drain", toggle, "small", `drain ${id}`),
];

export const services = viewPage({
  page: "services",
  field: "service",
  query: { all: true },
  list: ({ names }) => names.children("services").map(({ segment, below }) => [segment, below]),
  none: () =>
    empty("No services yet", "An endpoint appears here once it runs ", h("code", {}, "waypost register SERVICE"), "."),
  painter(sieve) {
    const trouble = h("div");
    return (/** @type {{name: string, endpoints: Endpoint[]}} */ { name, endpoints }) => {
      const [unhealthy, draining, inUse] = [0, 1, 2].map(
        (wanted) => endpoints.filter((endpoint) => rank(endpoint) === wanted).length,
      );
      const toggle =
        (/** @type {Endpoint} */ { id, draining }) =>
        () => {
          if (!draining && inUse === 1 && !confirm(`Only one endpoint of ${name} is in use. Drain ${id}?`)) return;
          write(`drains/${name}/${id}`, draining ? null : "{}").then(
            () => fill(trouble),
            (error) => fill(trouble, failure(error)),
          );
        };
      // Sorting by state would move a button from under the pointer, so only the unhealthy go first.
      const sorted = endpoints.toSorted((a, b) => Number(a.healthy) - Number(b.healthy));
      const [filter, listed] = sieve.sift(
        sorted,
        ({ id }) => id,
        (endpoint) => rank(endpoint) < 2,
      );
      return [
        heading(name, inUse > 0 ? badge("good", "serving") : badge("bad", "no endpoint in use")),
        tally([
          ["good", "In use", inUse],
          ["warn", "Draining", draining],
          ["bad", "Unhealthy", unhealthy],
        ]),
        trouble,
        filter,
        table(["Endpoint", "State", "Address", "Zone", "Priority", "Weight", "Tags", ""], listed, (endpoint) =>
          cells(name, endpoint, toggle(endpoint)),
        ),
      ];
    };
  },
});
