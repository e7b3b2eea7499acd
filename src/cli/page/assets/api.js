// Reads the server's JSON, and describes its shapes.

import { redraw } from "./dom.js";

/** @typedef {null | boolean | number | string | Exact | unknown[] | Values} Value */
/** @typedef {{[name: string]: Value}} Values */

/**
 * @typedef {object} Overview
 * @property {"dev" | "ui"} mode
 * @property {string} store
 * @property {string | null} file
 * @property {number | null} revision In `dev`, it changes whenever rows may have.
 * @property {Problem | null} problem
 * @property {{view: string | null, message: string}[]} warnings
 * @property {{name: string}[]} tables
 * @property {View[]} views
 */
/** @typedef {{message: string, line: number | null, column: number | null, source: string | null}} Problem */
/**
 * @typedef {object} View
 * @property {string} name
 * @property {"view" | "fold"} kind
 * @property {{name: string, kind: "table" | "view"}[]} reads
 * @property {"live" | "incomplete" | "needs repair"} state
 * @property {string | null} reason
 * @property {number | null} lag_seconds
 * @property {number | null} backfilled The items that an unfinished backfill has done.
 * @property {number} pending
 * @property {number} halted
 * @property {number} parked
 * @property {number} rejected
 * @property {number} late
 * @property {string[] | null} key The names of the key's parts, if they are known.
 * @property {number | null} partition A search needs at least this many values.
 * @property {{time: string, keys: string[]} | null} series
 * @property {boolean} traceable
 */

/** @typedef {{id: string, values: Values}} Row */
/** @typedef {{columns: string[], rows: Row[], next: string | null}} Page */
/** @typedef {{time: string, keys: string[], rows: Values[], is_whole: boolean}} Series */

/** @typedef {{row: Values | null, count: number, inputs: Input[]}} Why */
/** @typedef {{gives: Values, from: Source[]}} Input */
/** @typedef {{table: string, keys: Values, values: Values} | ({stage: string} & Why)} Source */

/** @typedef {{state: string, projection: string | null, key: string, error: string}} HeldInput */
/** @typedef {{count: number, inputs: HeldInput[]}} Held */

/** @typedef {{name: string, reads: string[], does: string, where: string[], key: string[], stores: string[]}} Stage */
/**
 * @typedef {object} Explanation
 * @property {Stage[]} stages
 * @property {{table: string, insert: Value, edit: Value, delete: Value}[]} costs
 * @property {string[]} growth
 * @property {Measured | null} measured
 */
/** @typedef {{read_units_per_million: Value, write_units_per_million: Value, dollars_per_million: Value}} Measured */

/** A number that a float would change, kept as the server wrote it. */
export class Exact {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }

  toString() {
    return this.digits;
  }
}

/** @param {string} _name @param {unknown} value @param {{source?: string}} [context] */
function keepDigits(_name, value, context) {
  if (typeof value !== "number" || context?.source === undefined) return value;
  return String(value) === context.source ? value : new Exact(context.source);
}

/** Whether this browser gives a reviver the source text, without which long numbers are rounded. */
export const hasExactNumbers = JSON.parse("1.0", keepDigits) instanceof Exact;

/** A request that failed. Its status is 0 if there was no answer. */
export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export function asFailure(error) {
  return error instanceof Failure ? error : new Failure(0, "The server does not answer.");
}

/** @param {string} endpoint @param {string[][]} parameters Pairs of a name and a value. */
export function address(endpoint, parameters = []) {
  const query = String(new URLSearchParams(parameters)).replaceAll("+", "%20");
  return `api/${endpoint}${query && "?"}${query}`;
}

/** @param {string} url @param {AbortSignal} signal @returns {Promise<unknown>} */
export async function get(url, signal) {
  const response = await fetch(url, { signal, cache: "no-store" });
  const body = await response.text();
  let answer;
  try {
    answer = JSON.parse(body, keepDigits);
  } catch {
    throw new Failure(response.status, body.trim() || `The server answered with status ${response.status}.`);
  }
  if (!response.ok) throw new Failure(response.status, String(answer?.error ?? body));
  return answer;
}

/**
 * The latest answer for one part of the page. That part says what it wants each time it is drawn, so nothing is
 * fetched for what is not shown.
 * @template Answer
 */
export class Query {
  /**
   * The last answer. It stays until the next one comes, so that the page does not flicker.
   * @type {Answer | undefined}
   */
  data;
  /** @type {Failure | undefined} */
  failure;
  /** Whether `data` answers an earlier address than the one that is wanted. */
  isOutdated = false;
  #url = "";
  #stamp = "";
  /** @type {AbortController | undefined} */
  #running;

  get isLoading() {
    return this.#running !== undefined;
  }

  /**
   * Fetches if the address is new, or if the stamp is new and no request is under way.
   * @param {string} url
   * @param {string} stamp
   */
  want(url, stamp) {
    if (url !== this.#url) {
      this.isOutdated = true;
      this.failure = undefined;
    } else if (stamp === this.#stamp || this.#running) {
      return;
    }
    [this.#url, this.#stamp] = [url, stamp];
    void this.#load();
  }

  /** Fetches the same address again. */
  reload() {
    void this.#load();
    redraw();
  }

  async #load() {
    this.#running?.abort();
    const { signal } = (this.#running = new AbortController());
    try {
      const answer = await get(this.#url, signal);
      if (signal.aborted) return;
      this.data = /** @type {Answer} */ (answer);
      this.failure = undefined;
    } catch (error) {
      if (signal.aborted) return;
      this.failure = asFailure(error);
      if (this.isOutdated) this.data = undefined;
    }
    this.isOutdated = false;
    this.#running = undefined;
    redraw();
  }
}
