// For admins: the tokens, what each holds, and whom this server has refused.

import { read } from "../lib/api.js";
import { fill, h, redraw } from "../lib/dom.js";
import { followRead } from "../lib/follow.js";
import { badge, count, empty, failure, heading, size, table, time } from "../lib/parts.js";
import { Sieve } from "../lib/sieve.js";
import { expiresSoon } from "./findings.js";

/** @typedef {{name: string, admin: boolean, read: string[], write: string[], expires_at?: string, limits?: {quota_bytes?: number, leases?: number, connections?: number}}} Token */
/** @typedef {{name: string, used_bytes: number, leases: number, connections: number}} Holding */
/** @typedef {{token: string | null, code: string, count: number, time: string, address: string, detail: string}} Refusal */
/** @typedef {{server: string, tokens: Holding[], refusals: Refusal[]}} Usage */

const POLL_MS = 3000;

/** @type {(token: Token) => boolean} */
const hasExpired = (token) => Date.parse(token.expires_at ?? "") <= Date.now();

/**
 * @param {Token} token
 * @param {Holding | undefined} holding
 * @returns {import("../lib/dom.js").Child[]}
 */
function tokenCells(token, holding) {
  /** @type {(used: number | undefined, limit: number | undefined, format: (value: number) => string) => string} */
  const against = (used, limit, format) => format(used ?? 0) + (limit === undefined ? "" : ` of ${format(limit)}`);
  const grants = (/** @type {"read" | "write"} */ right) =>
    token[right].length > 0 &&
    h("small", {}, `${right} ${token[right].map((prefix) => prefix || "everything").join(", ")}`);
  return [
    h("strong", {}, token.name),
    token.admin ? badge("accent", "admin") : [grants("read"), grants("write")],
    against(holding?.used_bytes, token.limits?.quota_bytes, size),
    against(holding?.leases, token.limits?.leases, count),
    against(holding?.connections, token.limits?.connections, count),
    [
      hasExpired(token) ? badge("bad", "expired") : expiresSoon(token.expires_at) && badge("warn", "soon"),
      token.expires_at ? time(token.expires_at) : "never",
    ],
  ];
}

const none = () =>
  empty(
    "No tokens yet",
    "Give each program a token of its own. Tokens take effect once the members have a root token.",
    ["waypost token create example --read example"],
    "security.md#tokens",
  );

/** @type {import("./views.js").Page} */
export const tokens = (root, catalog, signal) => {
  const body = h("div", { class: "body" }, h("p", { class: "muted" }, "Loading…"));
  fill(root, body);
  /** @type {[{tokens: Token[]}, Usage] | undefined} */
  let answers;
  const sieve = new Sieve(draw);
  function draw() {
    if (!answers) return;
    const [{ tokens }, { server, tokens: holdings, refusals }] = answers;
    const held = new Map(holdings.map((holding) => [holding.name, holding]));
    const refused = new Set(refusals.map(({ token }) => token));
    const rank = (/** @type {Token} */ token) => (refused.has(token.name) || expiresSoon(token.expires_at) ? 0 : 1);
    const [filter, listed] = sieve.sift(tokens, ({ name }) => name, rank);
    const columns = ["Token", "Grants", "Stored", "Leases", "Connections", "Expires"];
    const refusalTable = table(["Token", "Refusal", "Count", "Last", "From", "Detail"], refusals, (refusal) => [
      refusal.token ?? "none",
      badge("bad", refusal.code.replaceAll("_", " ")),
      count(refusal.count),
      time(refusal.time),
      h("code", {}, refusal.address),
      refusal.detail,
    ]);
    redraw(
      body,
      tokens.length > 0
        ? [
            heading("Tokens"),
            h("small", {}, `The connections are those to ${server}.`),
            filter,
            table(columns, listed, (token) => tokenCells(token, held.get(token.name))),
          ]
        : none(),
      refusals.length > 0 && [h("h2", {}, `Refused by ${server} since it started`), refusalTable],
    );
  }
  let shown = "";
  const load = async () => {
    answers = await Promise.all([read("tokens"), read("usage", { consistency: undefined })]);
    // A redraw would lose a selection of text.
    const text = JSON.stringify(answers);
    if (text !== shown) draw();
    shown = text;
  };
  followRead(catalog, signal, { everyMs: POLL_MS }, load, (error) => fill(body, failure(error)));
  return () => {};
};
