// What exists, and whether that is current: one watch of all that the token may read.

import { keepConnected, listen, read } from "./api.js";
import { paced } from "./dom.js";
import { Names } from "./names.js";
import { scope } from "./scope.js";

/** @typedef {{op: string, name: string, version: number, reason?: string}} Change */
/** @typedef {{cursor: string, time: string, author: string, note?: string, changes: Change[], size?: number}} Commit */

/** The commits that are remembered, and the changes of each. */
export const RECENT = { commits: 50, changes: 3 };
const REDRAW_MS = 100;

/** Dispatches `change`. */
export class Catalog extends EventTarget {
  names = new Names();
  /** Empty until the names have come. */
  cursor = "";
  /** @type {"connecting" | "live" | "stale" | "disconnected"} */
  state = "connecting";
  /** When it was last known to be current. */
  liveAt = new Date();
  /** Why it is disconnected, if the server said. */
  reason = "";
  /** @type {Commit[]} Newest first. */
  recent = [];
  #arriving = new Names();
  #announce = paced(REDRAW_MS, () => this.dispatchEvent(new Event("change")));

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    /** @type {string[] | undefined} */
    let prefix;
    const connect = async (/** @type {AbortSignal} */ signal) => {
      prefix ??= await scope();
      // A stream's own snapshot would bring every value too.
      if (!this.cursor) this.#hear("snapshot", { ...(await read("snapshot", { prefix, values: false })), page: 0 });
      await listen("watch", { prefix, cursor: this.cursor, delta: true }, signal, (kind, data) =>
        this.#hear(kind, data),
      );
    };
    keepConnected(signal, connect, (error) => {
      this.state = document.hidden ? "connecting" : "disconnected";
      this.reason = error instanceof Error && "status" in error ? error.message : "";
      this.#announce();
    });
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
   * @param {string} kind
   * @param {any} data
   */
  #hear(kind, data) {
    if (kind === "snapshot") {
      if (data.page === 0) this.#arriving = new Names();
      for (const { name, version } of data.sections) this.#arriving.set(name, version);
      if (data.more) return;
      this.#arriving.shape += this.names.shape + 1;
      [this.names, this.recent] = [this.#arriving, []];
    } else if (kind === "commit") {
      /** @type {Change[]} */
      const changes = data.changes;
      for (const { op, name, version } of changes) this.names.set(name, op === "delete" ? 0 : version);
      const first = changes
        .slice(0, RECENT.changes)
        .map(({ op, name, version, reason }) => ({ op, name, version, reason }));
      this.recent = [{ ...data, changes: first, size: changes.length }, ...this.recent.slice(0, RECENT.commits - 1)];
    } else if (kind !== "progress") return;
    // A snapshot does not say whether there is a quorum.
    const state = kind === "snapshot" ? this.state : data.stale ? "stale" : "live";
    if (state === "live") this.liveAt = new Date();
    if (state === this.state && data.cursor === this.cursor) return;
    [this.state, this.cursor] = [state, data.cursor];
    this.#announce();
  }
}
