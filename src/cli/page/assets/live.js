// Polls the overview, and tells the rest of the page when to read again.

import { address, asFailure, get } from "./api.js";
import { redraw } from "./dom.js";

/** @import { Failure, Overview } from "./api.js" */

const DEV_INTERVAL_MS = 500;
/** A real store charges for every read. */
export const UI_INTERVAL_MS = 5000;
const TIMEOUT_MS = 60_000;

export const live = {
  /**
   * The last overview that arrived.
   * @type {Overview | undefined}
   */
  overview: undefined,
  /**
   * Why the last poll failed, if it did.
   * @type {Failure | undefined}
   */
  failure: undefined,
  /** It changes whenever rows may have. */
  stamp: "",
  /** The same in `dev`. In `ui` it stands still, for answers that are too costly to poll or that do not change. */
  devStamp: "",
};

let polls = 0;
let recoveries = 0;
let drawn = "";
let isPolling = false;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let timer;

async function readOverview() {
  try {
    const overview = /** @type {Overview} */ (await get(address("overview"), AbortSignal.timeout(TIMEOUT_MS)));
    if (live.failure) recoveries += 1;
    polls += 1;
    live.overview = overview;
    live.failure = undefined;
    live.stamp = `${recoveries} ${overview.revision ?? polls}`;
    if (overview.mode === "dev") live.devStamp = live.stamp;
  } catch (error) {
    live.failure = asFailure(error);
  }
}

async function poll() {
  clearTimeout(timer);
  if (isPolling || document.hidden) return;
  isPolling = true;
  await readOverview();
  isPolling = false;
  timer = setTimeout(poll, live.overview?.mode === "dev" ? DEV_INTERVAL_MS : UI_INTERVAL_MS);
  const state = JSON.stringify([live, live.failure?.message]);
  if (state !== drawn) redraw();
  drawn = state;
}

/** Polls for as long as the browser's tab is visible. */
export function startPolling() {
  document.addEventListener("visibilitychange", poll);
  void poll();
}
