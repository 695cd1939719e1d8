// The two ways in which a page keeps its data current: a view's stream, or a read that is repeated after changes.
//
// A browser has six connections to a server for all its tabs, so a page has at most one stream beside the catalog's.

import { isRefused, keepConnected, listen, sleep } from "./api.js";
import { addSource } from "./freshness.js";
import { covers } from "./grants.js";

/** A read that takes longer than this makes the page say that it is slow. */
const SLOW_MS = 4000;
/** The least and the longest pause between two reads. It grows with the time that a read takes, to spare the server. */
const PAUSE_MS = { least: 250, longest: 3000 };

/**
 * Calls `load` now, and again after each commit under one of the `roots`, until `signal`.
 * @param {import("./catalog.js").Catalog} catalog
 * @param {AbortSignal} signal
 * @param {{roots?: string[], everyMs?: number}} when `everyMs` is for data that changes without a commit.
 * @param {() => Promise<unknown>} load It reads and draws.
 * @param {(error: unknown) => unknown} refused Gets an error that trying again would not cure.
 */
export function followRead(catalog, signal, { roots = [], everyMs }, load, refused) {
  const report = addSource(signal);
  let isDue = false;
  let isLoading = false;
  let hasLoaded = false;
  async function request() {
    isDue = true;
    if (isLoading) return;
    isLoading = true;
    let hasFailed = false;
    while (isDue && !signal.aborted && !document.hidden) {
      isDue = false;
      const started = Date.now();
      const slow = setTimeout(() => hasFailed || report("slow"), SLOW_MS);
      const error = await load().then(
        () => null,
        (/** @type {unknown} */ error) => error,
      );
      clearTimeout(slow);
      hasFailed = error !== null && !isRefused(error);
      hasLoaded = !hasFailed;
      isDue ||= hasFailed;
      report(hasFailed ? "disconnected" : "live", error);
      if (isRefused(error) && !signal.aborted) refused(error);
      await sleep(Math.min(PAUSE_MS.longest, Math.max(hasFailed ? 1000 : PAUSE_MS.least, 4 * (Date.now() - started))));
    }
    isLoading = false;
  }
  const hear = (/** @type {Event} */ event) => {
    const names = /** @type {CustomEvent<string[] | null>} */ (event).detail;
    // After a gap in the watch, what the page shows is old until it has been read again.
    if (!names && hasLoaded) report("connecting");
    if (!names || names.some((name) => roots.some((root) => covers(root, name)))) request();
  };
  catalog.addEventListener("commit", hear, { signal });
  if (everyMs) {
    const timer = setInterval(request, everyMs);
    signal.addEventListener("abort", () => clearInterval(timer));
  }
  if (catalog.cursor) request();
}

/**
 * Applies the steps of a JSON Patch, as views send them.
 * @param {any} view
 * @param {{op: string, path: string, value?: unknown}[]} steps
 * @returns {any}
 */
function patched(view, steps) {
  const root = { view };
  for (const { op, path, value } of steps) {
    const keys = `view${path}`.split("/").map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
    const last = keys.pop() ?? "";
    const parent = keys.reduce((/** @type {any} */ part, key) => part[key], root);
    if (Array.isArray(parent))
      parent.splice(
        last === "-" ? parent.length : Number(last),
        op === "add" ? 0 : 1,
        ...(op === "remove" ? [] : [value]),
      );
    else if (op === "remove") delete parent[last];
    // An assignment would treat an instance that is called `__proto__` specially.
    else Object.defineProperty(parent, last, { value, writable: true, enumerable: true, configurable: true });
  }
  return root.view;
}

/**
 * Follows a stream of views until `signal`, and takes small changes as patches.
 * @param {{path: string, field: string, query: import("./api.js").Query}} subject
 * @param {AbortSignal} signal
 * @param {(view: any) => unknown} show
 * @param {(error: unknown) => unknown} refused
 */
export function followView({ path, field, query }, signal, show, refused) {
  const report = addSource(signal);
  /** @type {unknown} */
  let view;
  const hear = (/** @type {string} */ kind, /** @type {any} */ data) => {
    report("live");
    if (kind !== "view") return;
    view = data.patch ? patched(view, data.patch) : data[field];
    show(view);
  };
  keepConnected(
    signal,
    (signal) => listen(path, { ...query, delta: true }, signal, hear),
    (error) => {
      if (!isRefused(error)) return report(document.hidden ? "connecting" : "disconnected", error);
      report("live");
      refused(error);
    },
  );
}
