// The open row, and the items behind it.

import { address, Query } from "./api.js";
import { h } from "./dom.js";
import { live } from "./live.js";
import { counted, grouped, json, pairs, text } from "./text.js";
import { answered, button, empty } from "./widgets.js";

/** @import { Input, Row, Source, View, Why } from "./api.js" */

/** The most characters that are shown of one of the open row's values. */
const VALUE_LIMIT = 2000;
/** A row of an earlier stage starts out unfolded if it has at most this many inputs. */
const MOST_UNFOLDED = 3;

/** @param {Source} source @returns {Element} */
function origin(source) {
  if ("table" in source) {
    const attributes = Object.entries(source.values).filter(([name]) => !Object.hasOwn(source.keys, name));
    return h(
      "div",
      { class: "item" },
      h("div", { class: "heading" }, h("span", { class: "tag" }, text(source.table)), pairs(source.keys)),
      pairs(Object.fromEntries(attributes)),
    );
  }
  return h(
    "details",
    { class: "earlier", open: source.count <= MOST_UNFOLDED },
    h("summary", {}, "A row of ", h("code", {}, text(source.stage)), `, from ${counted(source.count, "input")}`),
    source.row && pairs(source.row),
    inputs(source),
  );
}

/**
 * Names an input by its sources, so that it keeps its element as others come and go.
 * @param {Input} input
 * @returns {string}
 */
function identity({ from }) {
  /** @param {Source} source */
  const name = (source) => ("table" in source ? json(source.keys) : source.inputs.slice(0, 1).map(identity));
  return from.map(name).join(" ");
}

/** @param {Why} why */
function inputs({ count, inputs }) {
  const items = inputs.map((input) => {
    const gives = pairs(input.gives);
    return h(
      "li",
      { key: identity(input) },
      input.from.flatMap((source, index) => [index > 0 && h("p", { class: "joined" }, "joined with"), origin(source)]),
      gives && h("div", { class: "gives" }, h("span", {}, "gives"), gives),
    );
  });
  const omitted = count > inputs.length && `Only ${grouped(inputs.length)} of ${counted(count, "input")} are listed.`;
  return [h("ol", { class: "inputs" }, items), omitted && h("p", { class: "footnote" }, omitted)];
}

/** @param {Why} why */
function explained(why) {
  if (why.row === null && why.count === 0) {
    return [empty("This row is gone", "The view no longer has a row with this key.")];
  }
  return [
    why.row ? pairs(why.row, VALUE_LIMIT) : h("p", { class: "muted" }, "The view has no row with this key now."),
    h("h4", {}, why.count === 0 ? "No input is behind it" : `Made from ${counted(why.count, "input")}`),
    inputs(why),
  ];
}

export class Trace {
  /** @type {Query<Why>} */
  #query = new Query();
  #close;

  /** @param {Row} row @param {() => void} close */
  constructor(row, close) {
    this.row = row;
    this.#close = close;
  }

  /** @param {View} view @param {Row | undefined} latest The row as the table now has it, if it is on this page. */
  draw(view, latest) {
    this.row = latest ?? this.row;
    // A trace may scan a real store's ledger, so there it is read only when the reader asks.
    const isManual = view.traceable && live.overview?.mode === "ui";
    if (view.traceable)
      this.#query.want(
        address("why", [
          ["view", view.name],
          ["id", this.row.id],
        ]),
        live.devStamp,
      );
    const title = view.traceable ? "Behind this row" : "This row";
    const untraceable = "Only a view whose SQL is known can be traced to its items.";
    return h(
      "aside",
      { key: this.row.id, class: "trace", "aria-label": title },
      h(
        "header",
        {},
        h("h3", {}, title),
        isManual && button("Trace again", () => this.#query.reload(), !this.#query.isLoading),
        button("Close", this.#close),
      ),
      view.traceable
        ? answered(this.#query, explained)
        : h(
            "div",
            { class: "answer" },
            pairs(this.row.values, VALUE_LIMIT),
            h("p", { class: "footnote" }, untraceable),
          ),
      isManual && h("p", { class: "footnote" }, "A trace does not update by itself, since it may scan the store."),
    );
  }
}
