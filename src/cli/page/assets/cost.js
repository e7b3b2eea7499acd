// A view's stages, and what a change to its tables costs.

import { address, Query } from "./api.js";
import { h } from "./dom.js";
import { live } from "./live.js";
import { grouped, names, prose, text } from "./text.js";
import { answered, empty, table } from "./widgets.js";

/** @import { Explanation, Measured, Stage, View } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** @param {Stage} stage */
function described({ name, reads, does, where, key, stores }) {
  /** @param {string} term @param {Child[]} details */
  const entry = (term, details) => details.length > 0 && [h("dt", {}, term), h("dd", {}, ...details)];
  return h(
    "li",
    { key: name },
    h("h4", {}, text(name)),
    h("p", {}, prose(does)),
    h(
      "dl",
      {},
      entry("Reads", names(reads)),
      entry(
        "Where",
        where.map((condition) => h("div", {}, h("code", {}, text(condition, 1000)))),
      ),
      entry("Key", names(key)),
      entry(
        "Stores",
        stores.map((sentence) => h("div", {}, prose(sentence))),
      ),
    ),
  );
}

/** @param {Explanation["costs"]} costs */
function units(costs) {
  const headings = ["Insert", "Edit", "Delete"].map((name) => h("th", { scope: "col", class: "numeric" }, name));
  const rows = costs.map((cost) =>
    h(
      "tr",
      {},
      h("td", {}, text(cost.table)),
      [cost.insert, cost.edit, cost.delete].map((count) => h("td", { class: "numeric" }, grouped(count))),
    ),
  );
  return table("Write units", [h("th", { scope: "col" }, "Table"), ...headings], rows);
}

/** @param {Measured} measured */
function figures(measured) {
  /** @param {string} label @param {string} amount */
  const figure = (label, amount) => h("div", {}, h("dt", {}, label), h("dd", {}, amount));
  const dollars = Number(measured.dollars_per_million).toLocaleString("en-US", { style: "currency", currency: "USD" });
  return [
    h("h3", {}, "A million changes like yours"),
    h(
      "dl",
      { class: "figures" },
      figure("On DynamoDB", dollars),
      figure("Write units", grouped(measured.write_units_per_million)),
      figure("Read units", grouped(measured.read_units_per_million)),
    ),
  ];
}

/** @param {Explanation} explanation */
function explained({ stages, costs, growth, measured }) {
  return [
    h(
      "div",
      { class: "halves" },
      h("section", {}, h("h3", {}, "Stages"), h("ol", { class: "stages" }, stages.map(described))),
      h(
        "section",
        {},
        measured && figures(measured),
        costs.length > 0 && [h("h3", {}, "Write units for one change that comes alone"), units(costs)],
        growth.length > 0 && [
          h("h3", {}, "What makes it cost more"),
          h(
            "ul",
            { class: "growth" },
            growth.map((sentence) => h("li", {}, prose(sentence))),
          ),
        ],
      ),
    ),
  ];
}

export class Cost {
  /** @type {Query<Explanation>} */
  #query = new Query();

  /** @param {View} view */
  draw(view) {
    if (!view.traceable) return empty("Its stages are not known", "Only a view whose SQL is known can be explained.");
    this.#query.want(address("explain", [["view", view.name]]), live.devStamp);
    return answered(this.#query, explained);
  }
}
