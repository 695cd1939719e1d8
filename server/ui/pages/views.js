// What the pages of clusters, services and rollouts share: a list of names beside one live view.

import { hasStatus, named } from "../lib/api.js";
import { fill, h, paced, redraw } from "../lib/dom.js";
import { recentEvents } from "../lib/events.js";
import { followRead, followView } from "../lib/follow.js";
import { ROWS, andMore, failure, href } from "../lib/parts.js";
import { roving } from "../lib/rows.js";
import { Sieve } from "../lib/sieve.js";
import { RANKS } from "./findings.js";

/** @typedef {import("../lib/catalog.js").Catalog} Catalog */
/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {import("./findings.js").Finding} Finding */
/** @typedef {(name: string, signal: AbortSignal) => void} Show Shows one name until the signal. `""` is none. */
/** @typedef {(root: HTMLElement, catalog: Catalog, signal: AbortSignal) => Show} Page */
/** @typedef {{name: string, catalog: Catalog, signal: AbortSignal, sieve: Sieve, repaint: () => void}} Visit */

/**
 * @typedef {object} Kind
 * @property {string} page Its route, here and in the API.
 * @property {string} field The view's place in an event.
 * @property {import("../lib/api.js").Query} query
 * @property {import("./findings.js").Source} source Lists the names, each with its state.
 * @property {(name: string) => string} eventPrefix
 * @property {() => HTMLElement} none
 * @property {(visit: Visit) => (view: any) => Child[]} painter It is made for each name. A view of `null` is absent.
 */

const REPAINT_MS = 100;

/**
 * @param {Kind} kind
 * @param {string} name
 * @param {HTMLElement} body
 * @param {Catalog} catalog
 * @param {AbortSignal} signal
 */
function showView(kind, name, body, catalog, signal) {
  const content = h("div", { class: "stack" }, h("p", { class: "muted" }, "Loading…"));
  fill(body, content, recentEvents(catalog, signal, kind.eventPrefix(name)));
  /** @type {unknown} */
  let latest;
  const draw = () => latest !== undefined && redraw(content, ...paint(latest));
  const repaint = paced(REPAINT_MS, draw);
  const paint = kind.painter({ name, catalog, signal, sieve: new Sieve(draw), repaint });
  const show = (/** @type {unknown} */ view) => {
    latest = view;
    repaint();
  };
  const refused = (/** @type {unknown} */ error) => {
    latest = undefined;
    if (hasStatus(error, 404)) show(null);
    else fill(content, failure(error));
  };
  followView({ path: named(kind.page, name), field: kind.field, query: kind.query }, signal, show, refused);
}

/**
 * @param {Kind} kind
 * @returns {Page}
 */
export const viewPage = (kind) => (root, catalog, pageSignal) => {
  const sieve = new Sieve(() => drawList(), `Filter ${kind.page}`);
  const list = h("div", { class: "listing" });
  sieve.drawn(list);
  sieve.input.addEventListener("keydown", (event) => {
    if (event.key === "Enter") list.querySelector("a")?.click();
    else if (event.key === "ArrowDown") list.querySelector("a")?.focus();
  });
  const body = h("div", { class: "body" });
  fill(root, h("aside", {}, h("div", { class: "tools" }, sieve.input), list), body);

  /** @type {Finding[] | undefined} */
  let all;
  let shown = "";
  function drawList() {
    const [, listed] = sieve.sift(
      all ?? [],
      ({ name }) => name,
      ({ tone }) => RANKS[tone],
    );
    const entry = (/** @type {Finding} */ { name, tone, brief, text }) =>
      h(
        "a",
        { href: href(kind.page, name), "data-key": name, title: text, "aria-current": name === shown && "page" },
        h("span", {}, name),
        h("small", { class: tone === "good" ? "" : `badge ${tone}` }, brief),
      );
    const links = h("nav", { class: "names", "aria-label": kind.page }, listed.slice(0, ROWS).map(entry));
    redraw(list, roving(links), andMore(listed.length));
    if (shown || !all || pageSignal.aborted) return;
    if (listed.length > 0) location.replace(href(kind.page, listed[0].name));
    else if (all.length === 0 && !body.firstChild) fill(body, kind.none());
  }
  const load = async () => {
    all = (await kind.source.load()).filter(({ page }) => page === kind.page);
    drawList();
  };
  followRead(catalog, pageSignal, kind.source, load, (error) => fill(list, failure(error)));

  return (name, signal) => {
    shown = name;
    fill(body);
    drawList();
    if (name) showView(kind, name, body, catalog, signal);
  };
};
