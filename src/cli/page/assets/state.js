// Words a view's state, its freshness, and the work and input that it has waiting.

import { h } from "./dom.js";
import { duration, grouped } from "./text.js";

/** @import { View } from "./api.js" */

/** @param {View} view */
export function tone({ state }) {
  return state === "live" ? "good" : state === "incomplete" ? "warn" : "bad";
}

/** @param {View} view */
export function heldCount({ halted, parked, rejected, late }) {
  return halted + parked + rejected + late;
}

/**
 * What there is to say besides the state, the most urgent first.
 * @param {View} view
 */
export function facts(view) {
  /** @param {"halted" | "parked" | "rejected" | "late" | "pending"} name @param {string} kind */
  const count = (name, kind) => view[name] > 0 && h("span", { class: kind }, `${grouped(view[name])} ${name}`);
  return [
    count("halted", "bad"),
    count("parked", "bad"),
    view.backfilled !== null && h("span", {}, `${grouped(view.backfilled)} filled`),
    count("rejected", "warn"),
    view.lag_seconds !== null && h("span", {}, `${duration(view.lag_seconds)} behind`),
    count("pending", ""),
    count("late", ""),
  ].filter((fact) => fact !== false);
}
