// One version of a section, how it is shown, and writing the next.

import { hasStatus, named, readText } from "../lib/api.js";
import { diff } from "../lib/diff.js";
import { compact, indented, pick } from "../lib/json.js";

/** @typedef {{name: string, version: number, json: string | null, lease?: string, term?: string}} Version An absent section has version 0 and no JSON. */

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
    const [json] = pick(answer, ["value"]);
    const rest = answer.replace(`"value":${json}`, '"value":0');
    const { version, lease } = JSON.parse(rest);
    return { name, version, json, lease, term: pick(rest, ["term"])[0] };
  } catch (error) {
    if (hasStatus(error, 404) && query.version === undefined) return { name, version: 0, json: null };
    throw error;
  }
}

/**
 * Returns the text of a string value, or `null` for any other value.
 * @param {string | null} json
 * @returns {string | null}
 */
export const textOf = (json) => (json?.startsWith('"') ? JSON.parse(json) : null);

/**
 * Compares two values: as their own lines if they are strings, and otherwise as indented JSON.
 * @param {string | null} before `null` is absent.
 * @param {string | null} after
 * @returns {HTMLElement}
 */
export function compare(before, after) {
  const areTexts = [before, after].every((json) => json === null || json.startsWith('"'));
  /** @type {(json: string | null) => string | null} */
  const lines = (json) => json && (areTexts ? (textOf(json) ?? "").replaceAll("\r", "␍") : indented(json));
  return diff(lines(before), lines(after));
}

/**
 * Replaces `base` and no other version. Its lease and its term stay.
 * @param {import("../lib/api.js").Writer} writer
 * @param {Version} base
 * @param {string | null} json
 * @param {import("../lib/api.js").Query} query
 * @returns {Promise<{cursor: string}>}
 */
export function replace(writer, { name, version, lease, term }, json, query = {}) {
  const body = json !== null && json.length > SPACED_LENGTH ? compact(json) : json;
  return writer.put(name, body, { if_version: version, lease: json === null ? undefined : lease, term, ...query });
}
