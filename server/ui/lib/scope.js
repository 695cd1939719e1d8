// Which prefixes there are to follow: what the token may read, of what the server holds.

import { read } from "./api.js";

/** The limits of a request. */
const MOST = { prefixes: 256, bytes: 512 };

/** @type {(prefix: string, name: string) => boolean} */
const covers = (prefix, name) => prefix === "" || `${name}/`.startsWith(`${prefix}/`);

/** @returns {Promise<string[]>} None leaves it to the server. */
export async function scope() {
  const [token, status] = await Promise.all([read("whoami"), read("status", { consistency: undefined })]);
  /** @type {string[]} */
  const grants = token.admin ? [""] : [...token.read, ...token.write];
  /** @type {string[]} */
  const held = status.prefixes ?? [""];
  // Whoever may read a section may follow its acks, but only by asking for them.
  const acks = grants.filter((grant) => grant && new Blob([`acks/${grant}`]).size <= MOST.bytes);
  const wanted = [...grants, ...acks.map((grant) => `acks/${grant}`)];
  const both = new Set([
    ...wanted.filter((name) => held.some((prefix) => covers(prefix, name))),
    ...held.filter((name) => wanted.some((prefix) => covers(prefix, name))),
  ]);
  return both.has("") || both.size > MOST.prefixes ? [] : [...both];
}
