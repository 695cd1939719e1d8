// What the token may do, and which prefixes there are to follow on this server.

import { read } from "./api.js";

/** The limits of a request. */
const MAX_PREFIXES = 256;
const MAX_NAME_BYTES = 512;
export const CANDIDATES = "@candidates";

/** @type {(prefix: string, name: string) => boolean} */
export const covers = (prefix, name) => prefix === "" || `${name}/`.startsWith(`${prefix}/`);

/** @type {(prefix: string) => boolean} */
const canBeStaged = (prefix) => !/^(acks|clusters|drains|services|@candidates)(\/|$)/.test(prefix);

/** The token that is signed in. */
export const me = { name: "", admin: false, read: /** @type {string[]} */ ([]), write: /** @type {string[]} */ ([]) };
/** @type {string[]} What the token may follow, of what the server holds. */
let followable = [];

/** @type {(name: string) => boolean} */
export const mayWrite = (name) => me.admin || me.write.some((grant) => covers(grant, name));

/**
 * Returns the prefixes that a grant opens without naming them: its acks, its drains and its candidates.
 * @param {string} grant
 * @returns {string[]}
 */
function implied(grant) {
  const prefixes = [`acks/${grant}`];
  if (covers("services", grant)) prefixes.push(grant.replace("services", "drains"));
  if (canBeStaged(grant)) prefixes.push(`${CANDIDATES}/${grant}`);
  return prefixes.filter((prefix) => grant !== "" && new Blob([prefix]).size <= MAX_NAME_BYTES);
}

/**
 * Reads the token's grants and the server's prefixes again, since either may have changed.
 * @param {boolean} withCandidates False for a relay that cannot get them.
 * @returns {Promise<string>} The server's cursor.
 */
export async function refreshGrants(withCandidates) {
  const [token, status] = await Promise.all([read("whoami"), read("status", { consistency: undefined })]);
  Object.assign(me, token);
  const grants = me.admin ? [""] : [...me.read, ...me.write];
  const wanted = [...grants, ...grants.flatMap(implied)];
  /** @type {string[]} */
  const prefixes = status.prefixes ?? [""];
  const held = [...prefixes, ...prefixes.filter(canBeStaged).map((prefix) => prefix && `${CANDIDATES}/${prefix}`)];
  const both = [
    ...wanted.filter((name) => held.some((prefix) => covers(prefix, name))),
    ...held.filter((name) => wanted.some((prefix) => covers(prefix, name))),
  ];
  followable = [...new Set(both)].filter((prefix) => withCandidates || !covers(CANDIDATES, prefix));
  return status.cursor;
}

/** Returns the prefixes for a request of everything. An empty list leaves that to the server. */
export const everything = () => (followable.includes("") || followable.length > MAX_PREFIXES ? [] : followable);

/**
 * Returns the prefixes under `root` that can be read.
 * @param {string} root
 * @returns {string[]}
 */
export function readablePart(root) {
  if (followable.some((prefix) => covers(prefix, root))) return [root];
  return followable.filter((prefix) => covers(root, prefix)).slice(0, MAX_PREFIXES);
}

/**
 * Reads the sections under `root` that the token may read.
 * @param {string} root
 * @param {import("./api.js").Query} query
 * @returns {Promise<{name: string, version: number, value: any}[]>}
 */
export async function readUnder(root, query = {}) {
  const prefix = readablePart(root);
  return prefix.length > 0 ? (await read("snapshot", { prefix, ...query })).sections : [];
}
