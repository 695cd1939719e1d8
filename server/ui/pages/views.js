// What the pages of clusters, services and rollouts share: a list of names beside one live view.

import { Problem, keepConnected, listen, named } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { ROWS, andMore, count, failure, href } from "../lib/parts.js";
import { Sieve } from "../lib/sieve.js";

/** @typedef {import("../lib/catalog.js").Catalog} Catalog */
/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {(name: string, signal: AbortSignal) => void} Show Shows one name until the signal. `""` is none. */
/** @typedef {(root: HTMLElement, catalog: Catalog, signal: AbortSignal) => Show} Page */

/**
 * @typedef {object} Kind
 * @property {string} page Its route, here and in the API.
 * @property {string} field The view's place in an event.
 * @property {import("../lib/api.js").Query} query
 * @property {(catalog: Catalog) => [string, number][]} list Each name, with a count of its parts.
 * @property {() => HTMLElement} none
 * @property {(sieve: Sieve) => (view: any) => Child[] | Promise<Child[]>} painter Made afresh for each name.
 */

/**
 * @param {Kind} kind
 * @param {string} name
 * @param {HTMLElement} body
 * @param {AbortSignal} signal
 */
function followView(kind, name, body, signal) {
  /** @type {Record<string, unknown>} */
  let latest = {};
  const paint = kind.painter(new Sieve(() => hear("view", latest)));
  /** @type {unknown} */
  let owed;
  let isPainting = false;
  /** Views that come while one is being painted are joined. */
  const hear = async (/** @type {string} */ event, /** @type {any} */ data) => {
    if (event === "view") owed = (latest = data)[kind.field];
    for (; owed && !isPainting && !signal.aborted; isPainting = false) {
      const view = owed;
      [owed, isPainting] = [undefined, true];
      const children = await Promise.resolve(paint(view)).catch((error) => [failure(error)]);
      if (!signal.aborted) redraw(body, ...children);
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
  };
  keepConnected(
    signal,
    (signal) => listen(named(kind.page, name), kind.query, signal, hear),
    (error) => error instanceof Problem && error.status < 500 && fill(body, failure(error)),
  );
}

/**
 * @param {Kind} kind
 * @returns {Page}
 */
export const viewPage = (kind) => (root, catalog, pageSignal) => {
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": `Filter ${kind.page}`,
    input: () => drawList(),
    keydown: (/** @type {KeyboardEvent} */ { key }) => key === "Enter" && links.querySelector("a")?.click(),
  });
  const links = h("nav", { class: "names", "aria-label": kind.page });
  const body = h("div", { class: "body" });
  fill(root, h("aside", {}, h("div", { class: "tools" }, filter), links), body);

  /** @type {[string, number][]} */
  let all = [];
  let [shown, shape] = ["", -1];
  function drawList() {
    const matching = all.filter(([name]) => name.toLowerCase().includes(filter.value.toLowerCase()));
    const link = (/** @type {[string, number]} */ [name, parts]) =>
      h(
        "a",
        { href: href(kind.page, name), "data-key": name, "aria-current": name === shown && "page" },
        h("span", {}, name),
        h("small", {}, count(parts)),
      );
    redraw(links, matching.slice(0, ROWS).map(link), andMore(matching.length));
  }
  catalog.follow(pageSignal, () => {
    if (shape === catalog.names.shape) return;
    [all, shape] = [kind.list(catalog), catalog.names.shape];
    drawList();
  });

  return (name, signal) => {
    shown = name;
    drawList();
    fill(body, name !== "" && h("p", { class: "muted" }, "Loading…"));
    if (name) return followView(kind, name, body, signal);
    catalog.follow(signal, () => {
      if (all.length > 0) location.replace(href(kind.page, all[0][0]));
      else if (catalog.cursor && !body.firstChild) fill(body, kind.none());
    });
  };
};
