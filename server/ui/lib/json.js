// JSON as text. A value is never parsed into numbers, so its digits and its key order survive.

import { h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},:]|[^\s"[\]{},:]+/g;
/** A longer value is shown without colours, which would take an element for each token. */
const COLOURED_LENGTH = 100_000;

/**
 * For an answer of the API. An integer that a double may not hold, such as a term, comes as a string.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const exact = /\d{16}/.test(text)
    ? text.replace(TOKEN, (token) => (/^\d{16,}$/.test(token) ? `"${token}"` : token))
    : text;
  return JSON.parse(exact);
}

/**
 * Calls `visit` with the path, start and end of each value in valid JSON, the inner ones first.
 * @param {string} text
 * @param {(path: (string | number)[], start: number, end: number) => void} visit
 */
function walk(text, visit) {
  /** @type {(string | number)[]} */
  const path = [];
  /** @type {number[]} */
  const starts = [];
  let isKey = false;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    const last = path.length - 1;
    if (token === "{" || token === "[") {
      path.push(token === "[" ? 0 : "");
      starts.push(index);
    } else if (token === "}" || token === "]") {
      path.pop();
      visit(path, starts.pop() ?? 0, index + 1);
    } else if (token === ",") {
      if (typeof path[last] === "number") path[last] += 1;
    } else if (isKey) path[last] = JSON.parse(token);
    else if (token !== ":") visit(path, index, index + token.length);
    isKey = token === "{" || (token === "," && typeof path[last] === "string");
  }
}

/**
 * Returns the text of each value whose path fits `pattern`. A `null` in the pattern stands for any key or index.
 * @param {string} text
 * @param {(string | null)[]} pattern
 * @returns {string[]}
 */
export function pick(text, pattern) {
  /** @type {string[]} */
  const found = [];
  walk(text, (path, start, end) => {
    const fits = path.length === pattern.length && pattern.every((key, at) => key === null || key === path[at]);
    if (fits) found.push(text.slice(start, end));
  });
  return found;
}

/**
 * Where each JSON Pointer leads in `text`. For a part that is missing, that is its nearest parent.
 * @param {string} text
 * @param {string[]} pointers
 * @returns {number[]}
 */
export function locate(text, pointers) {
  /** @type {Map<string, number>} */
  const starts = new Map();
  walk(text, (path, start) => {
    starts.set(path.map((key) => `/${String(key).replaceAll("~", "~0").replaceAll("/", "~1")}`).join(""), start);
  });
  return pointers.map((pointer) => {
    while (pointer && !starts.has(pointer)) pointer = pointer.slice(0, Math.max(0, pointer.lastIndexOf("/")));
    return starts.get(pointer) ?? 0;
  });
}

/**
 * @param {string} text
 * @returns {string}
 */
export function indented(text) {
  let [depth, previous] = [0, ""];
  return text.trim().replace(TOKEN, (token) => {
    const [wasOpened, closes] = [previous === "{" || previous === "[", token === "}" || token === "]"];
    depth += Number(wasOpened) - Number(closes);
    const space = previous === "," || wasOpened !== closes ? `\n${"  ".repeat(depth)}` : previous === ":" ? " " : "";
    previous = token;
    return space + token;
  });
}

/**
 * Text that is not JSON stays as it is, since without its white space it could become so.
 * @param {string} text
 * @returns {string}
 */
export function compact(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  return (text.match(TOKEN) ?? []).join("");
}

/**
 * @param {string} text Indented.
 * @returns {(HTMLElement | string)[]}
 */
export function coloured(text) {
  if (text.length > COLOURED_LENGTH) return [text];
  let at = 0;
  const pieces = [...text.matchAll(TOKEN)].flatMap(({ 0: token, index }) => {
    if ("[]{},:".includes(token)) return [];
    const before = text.slice(at, index);
    at = index + token.length;
    const kind = text[at] === ":" ? "key" : token.startsWith('"') ? "string" : "scalar";
    return [before, h("span", { class: kind }, token)];
  });
  return [...pieces, text.slice(at)];
}
