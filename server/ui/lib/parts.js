// The small pieces that pages share.

import { token } from "./api.js";
import { h } from "./dom.js";
import { roving } from "./rows.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "accent" | "plain"} Tone */

/** A list draws this many rows, and says how many more there are. */
export const ROWS = 300;

/** @type {(page: string, name?: string) => string} */
export const href = (page, name) => `#/${page}${name ? `/${encodeURIComponent(name)}` : ""}`;

/** @type {(tone: Tone, text: string) => HTMLElement} */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @type {(tone: Tone, ...children: Child[]) => HTMLElement} */
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}`, role: "alert" }, ...children);

/** @type {(error: unknown) => HTMLElement} */
export const failure = (error) => notice("bad", error instanceof Error ? error.message : String(error));

/** A badge that judges a whole page. While the page is disconnected, the style sheet shows that it is old news. */
export const verdict = (/** @type {Tone} */ tone, /** @type {string} */ text) =>
  h("span", { class: `badge ${tone}` }, h("span", { class: "when-disconnected" }, "last seen: "), text);

/** @type {(page: string, text: string) => HTMLElement} */
export const manualLink = (page, text) => h("a", { href: `manual/${page}`, target: "_blank" }, text);

/**
 * Explains a page that has nothing to show, with commands that put something there.
 * @param {string} title
 * @param {string} hint
 * @param {string[]} commands
 * @param {string} guide The page of the manual.
 * @returns {HTMLElement}
 */
export function empty(title, hint, commands, guide) {
  const endpoints = `export WAYPOST_ENDPOINTS='${new URL(".", location.href).href.replace(/\/$/, "").replaceAll("'", "%27")}'`;
  return h(
    "div",
    { class: "empty stack" },
    h("h2", {}, title),
    h("p", {}, hint, token() !== null && " Put a token that may write in WAYPOST_TOKEN first."),
    h("pre", { class: "code value", tabindex: 0 }, [endpoints, ...commands].join("\n")),
    manualLink(guide, "Read the manual"),
  );
}

/**
 * @param {number} bytes
 * @returns {string}
 */
export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @type {(text: string, click: () => unknown, style?: string, key?: string) => HTMLButtonElement} */
export const button = (text, click, style = "", key = text) =>
  h("button", { type: "button", class: style, "data-key": key, click }, text);

/** @type {(page: string, name: string, text?: string, key?: string) => HTMLElement} */
export const link = (page, name, text = name, key = `${page} ${name}`) =>
  h("a", { href: href(page, name), "data-key": key }, text);

/** @type {(title: string, ...rest: Child[]) => HTMLElement} */
export const heading = (title, ...rest) => h("header", { class: "heading" }, h("h1", {}, title), ...rest);

/** @type {(value: number) => string} */
export const count = (value) => value.toLocaleString("en");

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(total: number) => Child} */
export const andMore = (total) => total > ROWS && h("p", { class: "muted more" }, `and ${count(total - ROWS)} more`);

/** @type {(pairs: [string, string | number][]) => HTMLElement} */
export const figures = (pairs) =>
  h(
    "dl",
    { class: "figures" },
    pairs.map(([label, value]) =>
      h("div", {}, h("dt", {}, label), h("dd", {}, typeof value === "number" ? count(value) : value)),
    ),
  );

/**
 * @param {string} iso
 * @returns {HTMLElement}
 */
export function time(iso) {
  const date = new Date(iso);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
  return h("time", { datetime: iso, title: iso }, text);
}

/**
 * @template Item
 * @param {string[]} columns
 * @param {Item[]} items
 * @param {(item: Item) => Child[]} cells
 * @returns {HTMLElement}
 */
export function table(columns, items, cells) {
  const head = h(
    "tr",
    {},
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  const rows = items.slice(0, ROWS).map((item) =>
    h(
      "tr",
      {},
      cells(item).map((cell, at) => h("td", { "data-label": columns[at] }, cell)),
    ),
  );
  return h(
    "div",
    { class: "card table" },
    h("table", {}, h("thead", {}, head), roving(h("tbody", {}, rows))),
    andMore(items.length),
  );
}

/**
 * A bar of shares, each from a start to an end between 0 and 1.
 * @param {{from: number, to: number, style: string, title: string}[]} shares
 * @returns {HTMLElement}
 */
export function bar(shares) {
  const pieces = shares.map(({ from, to, style, title }) => {
    const piece = h("span", { class: style, title });
    Object.assign(piece.style, { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
    return piece;
  });
  return h("div", { class: "bar", "aria-hidden": "true" }, pieces);
}

/**
 * A bar that is divided by counts.
 * @param {[Tone, string, number][]} parts
 * @returns {HTMLElement}
 */
export function tally(parts) {
  const total = parts.reduce((sum, [, , value]) => sum + value, 0) || 1;
  let at = 0;
  const shares = parts.map(([style, title, value]) => ({ from: at / total, to: (at += value) / total, style, title }));
  const labels = parts.map(([, label, value]) => /** @type {[string, number]} */ ([label, value]));
  return h("div", { class: "card summary" }, figures(labels), bar(shares.filter(({ from, to }) => to > from)));
}
