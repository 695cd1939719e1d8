// Finds the lines of an editor's text that a refusal is about.

import { Problem } from "../lib/api.js";
import { locate } from "../lib/json.js";

/** @typedef {{line: number, offset: number, field: string, message: string}} Fault */

const SHOWN_FAULTS = 50;

/**
 * @param {unknown} error
 * @param {string} text The JSON that was sent.
 * @returns {Fault[]}
 */
export function faultsIn(error, text) {
  if (!(error instanceof Problem)) return [];
  const place = error.code === "invalid_json" && /line (\d+),? column (\d+)/i.exec(error.message);
  if (place) {
    const before = text.split("\n").slice(0, Number(place[1]) - 1);
    const offset = before.reduce((sum, line) => sum + line.length + 1, Number(place[2]) - 1);
    return [{ line: before.length + 1, offset, field: "", message: error.message }];
  }
  const errors = error.errors.slice(0, SHOWN_FAULTS);
  if (errors.length === 0) return [];
  const paths = errors.map(({ path }) => path);
  return locate(text, paths).map((offset, at) => ({
    line: text.slice(0, offset).split("\n").length,
    offset,
    field: paths[at],
    message: errors[at].message,
  }));
}
