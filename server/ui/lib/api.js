// Requests and streams of the public API. An EventSource cannot send a token, so streams use fetch.

import { parse } from "./json.js";

/** @typedef {Record<string, string | string[] | number | boolean | undefined>} Query */

/** Streams ask for a heartbeat each second, so one that is silent this long is dead. */
const SILENCE_MS = 5000;
/** Longer than a member waits for a leader and then for a commit. */
const REQUEST_MS = 15_000;
/** How long a write that gets no answer is repeated. */
const RETRY_MS = 5000;
const TOKEN_KEY = "waypost-token";

/** Dispatches `unauthenticated` when the token is missing, or no longer works. */
export const session = new EventTarget();

/** @type {() => string | null} */
export const token = () => sessionStorage.getItem(TOKEN_KEY);

/** @type {(secret: string | null) => void} */
export const setToken = (secret) =>
  secret ? sessionStorage.setItem(TOKEN_KEY, secret) : sessionStorage.removeItem(TOKEN_KEY);

export class Problem extends Error {
  /** @param {{status: number, code?: string, detail: string, errors?: {path: string, message: string}[]}} body */
  constructor(body) {
    super(body.detail.replace(/^./, (letter) => letter.toUpperCase()));
    this.status = body.status;
    this.code = body.code;
    this.errors = body.errors ?? [];
  }
}

/** @type {(error: unknown, status: number) => boolean} */
export const hasStatus = (error, status) => error instanceof Problem && error.status === status;

/** Whether the server has turned a request down, so that repeating it is of no use. */
export const isRefused = (/** @type {unknown} */ error) =>
  error instanceof Problem && error.status < 500 && error.status !== 429;

/**
 * The slashes of a name are escaped too, so that the browser does not tidy `a/../b` into another name.
 * @type {(route: string, name: string) => string}
 */
export const named = (route, name) => `${route}/${encodeURIComponent(name)}`;

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit & {headers?: Record<string, string>}} init
 * @returns {Promise<Response>}
 */
async function open(path, query, init) {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value ?? []].flat().map((item) => `${key}=${encodeURIComponent(item)}`),
  );
  const secret = token();
  // Only a page of the same origin can send this header, which tells the server so behind a proxy.
  const headers = { ...init.headers, "waypost-dashboard": "1", ...(secret && { authorization: `Bearer ${secret}` }) };
  // With a cache, a browser makes the same request from two tabs take turns.
  const response = await fetch(`v1/${path}?${pairs.join("&")}`, { ...init, headers, cache: "no-store" }).catch(() => {
    throw new Error("The server did not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) session.dispatchEvent(new Event("unauthenticated"));
  const body = await response.json().catch(() => ({}));
  const detail =
    response.status === 413
      ? "a proxy in front of the server refused the value as too large"
      : `the server answered ${response.status}`;
  throw new Problem({ detail, ...body, status: response.status });
}

/**
 * A read is of the server's own copy, so the dashboard works with no quorum too.
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<string>}
 */
export async function readText(path, query = {}) {
  return (await open(path, { consistency: "local", ...query }, { signal: AbortSignal.timeout(4 * REQUEST_MS) })).text();
}

/** @type {(path: string, query?: Query) => Promise<any>} */
export const read = async (path, query) => parse(await readText(path, query));

/** The error of a write that may have been made, or may yet be. */
export class UnknownOutcome extends Error {
  message = "The server did not answer, so the change may or may not have been made. It is safe to try again.";
}

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Sends the writes of one form. A write that got no answer keeps its idempotency key, so a repeat applies only once. */
export class Writer {
  /** @type {{request: string, key: string} | undefined} */
  #unanswered;

  /**
   * @param {string} method
   * @param {string} path
   * @param {Query} query
   * @param {string} [body]
   * @returns {Promise<{cursor: string, version?: number}>}
   */
  async send(method, path, query, body) {
    const request = JSON.stringify([method, path, query, body]);
    let mayHaveApplied = this.#unanswered?.request === request;
    const key = (mayHaveApplied && this.#unanswered?.key) || crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.#unanswered = { request, key };
    const deadline = Date.now() + RETRY_MS;
    for (;;) {
      try {
        const init = { method, body, headers: { "idempotency-key": key }, signal: AbortSignal.timeout(REQUEST_MS) };
        const written = await (await open(path, query, init)).json();
        this.#unanswered = undefined;
        return written;
      } catch (error) {
        // A 503 of Waypost's own speaks only of this attempt, and one from a proxy says nothing.
        const isRefusal = error instanceof Problem && (error.status < 500 || error.status === 507);
        const wasNotMade = error instanceof Problem && error.code === "unavailable" && !mayHaveApplied;
        if (isRefusal || wasNotMade) {
          this.#unanswered = undefined;
          throw error;
        }
        mayHaveApplied = true;
        if (Date.now() > deadline) throw new UnknownOutcome();
        await sleep(500);
      }
    }
  }

  /**
   * Puts a section or, for `null`, deletes it.
   * @param {string} name
   * @param {string | null} value
   * @param {Query} query
   */
  put(name, value, query = {}) {
    return this.send(value === null ? "DELETE" : "PUT", named("sections", name), query, value ?? undefined);
  }
}

/**
 * Reads one stream until it ends, or throws.
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {(kind: string, data: any) => void} hear
 */
export async function listen(path, query, signal, hear) {
  const ending = new AbortController();
  const watchdog = () => setTimeout(() => ending.abort(), SILENCE_MS);
  let timer = watchdog();
  try {
    const init = { headers: { accept: "text/event-stream" }, signal: AbortSignal.any([signal, ending.signal]) };
    const { body } = await open(path, { consistency: "local", heartbeat: "1s", ...query }, init);
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let [line, kind, data] = ["", "", ""];
    for (let piece; (piece = (await reader?.read())?.value) !== undefined;) {
      clearTimeout(timer);
      for (const [at, part] of piece.split("\n").entries()) {
        if (at > 0) {
          if (line.startsWith("event: ")) kind = line.slice("event: ".length);
          else if (line.startsWith("data: ")) data = line.slice("data: ".length);
          else if (line === "" && kind === "bye") return;
          else if (line === "" && !signal.aborted) hear(kind, parse(data));
          line = "";
        }
        line += part;
      }
      timer = watchdog();
    }
  } finally {
    clearTimeout(timer);
    ending.abort();
  }
}

/**
 * Runs `connect` again whenever it ends, until `signal`. A browser has six connections to a server for
 * all its tabs, so a hidden tab lets go of its own.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<void>} connect
 * @param {(error: unknown) => void} lost
 */
export async function keepConnected(signal, connect, lost) {
  while (!signal.aborted) {
    const turn = new AbortController();
    const turned = new Promise((resolve) =>
      document.addEventListener("visibilitychange", resolve, { signal: turn.signal }),
    );
    turned.then(() => turn.abort());
    if (!document.hidden) {
      const error = await connect(AbortSignal.any([signal, turn.signal])).catch(
        (/** @type {unknown} */ error) => error,
      );
      if (!signal.aborted) lost(error);
    }
    await Promise.race([turned, sleep(300 + 1200 * Math.random())]);
    turn.abort();
  }
}
