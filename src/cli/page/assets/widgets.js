// The small parts that several panels share: buttons, badges, tables, and the empty, loading and error states.

import { h } from "./dom.js";
import { live } from "./live.js";
import { prose } from "./text.js";

/** @import { Query } from "./api.js" */
/** @import { Child } from "./dom.js" */

/**
 * A disabled button stays focusable, so that the keyboard keeps its place.
 * @param {string} label
 * @param {() => void} act
 */
export function button(label, act, isEnabled = true) {
  const on = isEnabled ? { click: act } : {};
  return h("button", { key: label, type: "button", "aria-disabled": !isEnabled && "true", on }, label);
}

/** @param {"good" | "warn" | "bad" | "plain"} tone @param {string} label */
export function badge(tone, label) {
  return h("span", { class: `badge ${tone}` }, label);
}

/** @param {string} title @param {Child[]} detail */
export function empty(title, ...detail) {
  return h("div", { key: "empty", class: "empty" }, h("p", { class: "title" }, title), h("p", {}, ...detail));
}

/**
 * A table that scrolls sideways if it must.
 * @param {string} label
 * @param {Element[]} headings
 * @param {Element[]} rows
 */
export function table(label, headings, rows) {
  const content = [h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows)];
  return h("div", { key: label, class: "table" }, h("table", { "aria-label": label }, content));
}

/**
 * Draws a query's answer, its failure, or a sign that it is loading.
 * @template Answer
 * @param {Query<Answer>} query
 * @param {(answer: Answer) => Child[]} draw
 */
export function answered(query, draw) {
  const { data, failure } = query;
  // While the server is gone, the notice at the top says so, and the last answer stays.
  const isExplained = live.failure !== undefined && data !== undefined;
  const error =
    failure &&
    !isExplained &&
    h(
      "div",
      { key: "failure", class: "notice bad failure", role: "alert" },
      h("p", {}, prose(failure.message)),
      failure.status !== 400 && button("Try again", () => query.reload()),
    );
  const waiting = !failure && h("p", { key: "loading", class: "empty loading", role: "status" }, "Loading…");
  const content = data === undefined ? [waiting] : draw(data);
  return h("div", { key: "answer", class: "answer", "aria-busy": query.isOutdated && "true" }, error, ...content);
}
