// How current the page is. Each stream and each repeated read reports here, and the worst report counts.

/** @typedef {"live" | "connecting" | "slow" | "stale" | "disconnected"} State */
/** @typedef {{state: State, reason: string, liveAt: Date | null}} Report */

/** @type {State[]} From the best to the worst. */
const STATES = ["live", "connecting", "slow", "stale", "disconnected"];
/** @type {Set<Report>} */
const reports = new Set();
const changes = new EventTarget();

/**
 * Adds a source of data until `signal`, and returns the function through which it reports.
 * @param {AbortSignal} signal
 * @param {State} state
 * @returns {(state: State, error?: unknown) => void}
 */
export function addSource(signal, state = "live") {
  /** @type {Report} */
  const report = { state, reason: "", liveAt: null };
  const announce = () => changes.dispatchEvent(new Event("change"));
  if (!signal.aborted) reports.add(report);
  signal.addEventListener("abort", () => reports.delete(report) && announce());
  return (state, error) => {
    if (state === "live") report.liveAt = new Date();
    if (state === report.state) return;
    report.state = state;
    report.reason = error instanceof Error && "status" in error ? error.message : "";
    announce();
  };
}

/** @returns {Report} */
export function freshness() {
  const worstFirst = [...reports].sort((a, b) => STATES.indexOf(b.state) - STATES.indexOf(a.state));
  return worstFirst[0] ?? { state: "connecting", reason: "", liveAt: null };
}

/**
 * Calls `draw` now, and after each change of the worst state until `signal`.
 * @param {AbortSignal} signal
 * @param {() => unknown} draw
 */
export function followFreshness(signal, draw) {
  let shown = freshness().state;
  const check = () => {
    if (shown === freshness().state) return;
    shown = freshness().state;
    draw();
  };
  changes.addEventListener("change", check, { signal });
  draw();
}
