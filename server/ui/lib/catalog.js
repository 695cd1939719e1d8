// One watch of all that the token may read. It tells the pages what has changed, and can keep every section's name.

import { hasStatus, keepConnected, listen, read } from "./api.js";
import { paced } from "./dom.js";
import { addSource } from "./freshness.js";
import { everything, refreshGrants } from "./grants.js";
import { Names } from "./names.js";

/** @typedef {{op: string, name: string, version: number, reason?: string}} Change */
/** @typedef {{cursor: string, time: string, author: string, note?: string, changes: Change[], size?: number}} Commit */

/** How many commits are remembered, and how many changes of each. */
export const RECENT = { commits: 50, changes: 3 };
const REDRAW_MS = 100;

/**
 * Dispatches `change` for redraws, and `commit` with the names that a commit has changed. A `commit` with no names says
 * that the watch has started again, so anything may have changed.
 */
export class Catalog extends EventTarget {
  /** It is empty until a page has called `keepNames`, and `hasNames` has become true. */
  names = new Names();
  hasNames = false;
  /** It is empty until the server has answered. */
  cursor = "";
  /** @type {Commit[]} The commits since the watch started, newest first. */
  recent = [];
  #wantsNames = false;
  #withCandidates = true;
  /** Ends the watch, so that it starts again at once. */
  #restart = new AbortController();
  #report;
  #announce = paced(REDRAW_MS, () => this.dispatchEvent(new Event("change")));

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#report = addSource(signal, "connecting");
    const connect = async (/** @type {AbortSignal} */ signal) => {
      do {
        this.#restart = new AbortController();
        await this.#watch(AbortSignal.any([signal, this.#restart.signal])).catch((error) => {
          if (!this.#restart.signal.aborted) throw error;
        });
      } while (this.#restart.signal.aborted && !signal.aborted);
    };
    keepConnected(signal, connect, (error) => {
      this.#withCandidates = !hasStatus(error, 403);
      this.#report(document.hidden ? "connecting" : "disconnected", error);
    });
  }

  /** Has the catalog read and keep every name. Only the tree of sections needs that, and there may be a million. */
  keepNames() {
    if (this.#wantsNames) return;
    this.#wantsNames = true;
    this.#restart.abort();
  }

  /**
   * Calls `draw` now, and after changes until `signal`.
   * @param {AbortSignal} signal
   * @param {() => unknown} draw
   */
  follow(signal, draw) {
    this.addEventListener("change", draw, { signal });
    draw();
  }

  /**
   * Watches from the present. Resuming could replay hours of commits, or bring a snapshot with every value.
   * @param {AbortSignal} signal
   */
  async #watch(signal) {
    let cursor = await refreshGrants(this.#withCandidates);
    const prefix = everything();
    if (this.#wantsNames) {
      const snapshot = await read("snapshot", { prefix, values: false });
      const names = new Names();
      for (const { name, version } of snapshot.sections) names.set(name, version);
      names.shape += this.names.shape + 1;
      this.names = names;
      this.hasNames = true;
      cursor = snapshot.cursor;
    }
    this.cursor = cursor;
    this.recent = [];
    this.#announce();
    this.dispatchEvent(new CustomEvent("commit"));
    await listen("watch", { prefix, cursor, delta: true }, signal, (kind, data) => this.#hear(kind, data));
  }

  /**
   * @param {string} kind
   * @param {any} data
   */
  #hear(kind, data) {
    if (kind === "snapshot") return this.#restart.abort();
    if (kind === "commit") this.#apply(data);
    else if (kind !== "progress") return;
    this.#report(data.stale ? "stale" : "live");
    if (data.cursor === this.cursor) return;
    this.cursor = data.cursor;
    this.#announce();
  }

  /** @param {Commit} commit */
  #apply(commit) {
    const { changes } = commit;
    if (this.hasNames) for (const { op, name, version } of changes) this.names.set(name, op === "delete" ? 0 : version);
    const first = changes
      .slice(0, RECENT.changes)
      .map(({ op, name, version, reason }) => ({ op, name, version, reason }));
    this.recent = [{ ...commit, changes: first, size: changes.length }, ...this.recent.slice(0, RECENT.commits - 1)];
    this.dispatchEvent(new CustomEvent("commit", { detail: changes.map(({ name }) => name) }));
  }
}
