// One version of a section, and writing the next.

import { hasStatus, named, readText, write } from "../lib/api.js";
import { compact, indented, member } from "../lib/json.js";

/** @typedef {{name: string, version: number, text: string | null, lease?: string, term?: string}} Version An absent section has version 0 and no text. */

/** A longer text is sent without its white space, which counts toward the limit of a body. */
const SPACED_LENGTH = 1_000_000;

/**
 * @param {string} name
 * @param {import("../lib/api.js").Query} query
 * @returns {Promise<Version>}
 */
export async function load(name, query = {}) {
  // A browser would tidy these out of the address, and ask for something else.
  if (/^\.\.?$/.test(name)) throw new Error(`"${name}" cannot be a name.`);
  try {
    const answer = await readText(named("sections", name), query);
    const value = member(answer, "value");
    const rest = answer.replace(`"value":${value}`, '"value":0');
    const { version, lease } = JSON.parse(rest);
    return { name, version, text: indented(value), lease, term: member(rest, "term") || undefined };
  } catch (error) {
    if (hasStatus(error, 404) && query.version === undefined) return { name, version: 0, text: null };
    throw error;
  }
}

/**
 * Replaces `base` and no other version. Its lease and its term stay.
 * @param {Version} base
 * @param {string | null} text
 * @param {import("../lib/api.js").Query} query
 * @returns {Promise<{cursor: string}>}
 */
export function replace({ name, version, lease, term }, text, query = {}) {
  const body = text !== null && text.length > SPACED_LENGTH ? compact(text) : text;
  return write(name, body, { if_version: version, lease: text === null ? undefined : lease, term, ...query });
}
