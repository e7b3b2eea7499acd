// A view's rows, a page at a time.

import { address, Query } from "./api.js";
import { focus, h, redraw, step } from "./dom.js";
import { live } from "./live.js";
import { Search } from "./search.js";
import { heldCount } from "./state.js";
import { counted, field, isNumber, names, shown, text } from "./text.js";
import { Trace } from "./why.js";
import { answered, button, empty, table } from "./widgets.js";

/** @import { Page, Row, View } from "./api.js" */

export class Rows {
  /** @type {Query<Page>} */
  #query = new Query();
  /**
   * The cursor of each page after the first, up to the one that is shown.
   * @type {string[]}
   */
  #cursors = [];
  /** @type {Trace | undefined} */
  #trace;
  /**
   * The row at which the Tab key enters the table.
   * @type {string | undefined}
   */
  #tabStop;
  /** Once the paging buttons have been used they stay, since one of them may have the focus. */
  #hasTurned = false;
  #search;

  /** @param {View} view */
  constructor(view) {
    this.#search = new Search(view.key ?? ["key"], view.partition ?? 1, () => (this.#cursors = []));
  }

  /** @param {Row} row */
  #open(row) {
    if (this.#trace?.row.id !== row.id) this.#trace = new Trace(row, () => this.#close());
    this.#tabStop = row.id;
    redraw();
    focus(".rows [tabindex='0']");
    document.querySelector(".trace h3")?.scrollIntoView({ block: "nearest" });
  }

  #close() {
    this.#trace = undefined;
    redraw();
    focus(".rows [tabindex='0']");
  }

  /** @param {string[]} cursors */
  #turn(cursors) {
    this.#cursors = cursors;
    this.#hasTurned = true;
    redraw();
  }

  /** @param {View} view @param {Page} page */
  #table(view, { columns, rows }) {
    const classes = columns.map((column) => {
      const values = rows.map((row) => field(row.values, column));
      return values.some(isNumber) && values.every((value) => value === null || isNumber(value)) && "numeric";
    });
    const tabStop = rows.find((row) => row.id === this.#tabStop) ?? rows[0];
    const lines = rows.map((row, index) => {
      const isOpen = row.id === this.#trace?.row.id;
      const opener = h("button", {
        type: "button",
        tabindex: row === tabStop ? 0 : -1,
        "aria-label": `${view.traceable ? "Trace" : "Open"} row ${index + 1}`,
        "aria-expanded": String(isOpen),
      });
      /** @param {MouseEvent} event */
      const click = ({ target }) => {
        // A drag that selects text also ends in a click.
        if (target instanceof HTMLButtonElement || getSelection()?.isCollapsed !== false) this.#open(row);
      };
      /** @param {KeyboardEvent} event */
      const keydown = (event) => {
        const target = step(event, "vertical", index, rows.length);
        if (target === undefined) return;
        this.#tabStop = rows[target]?.id;
        redraw();
        focus(".rows [tabindex='0']");
      };
      return h(
        "tr",
        { key: row.id, class: isOpen && "open", on: { click, keydown } },
        h("td", { class: "opener" }, opener),
        columns.map((column, at) => h("td", { class: classes[at] }, shown(field(row.values, column)))),
      );
    });
    const headings = columns.map((column, at) => h("th", { scope: "col", class: classes[at] }, text(column)));
    return table("Rows", [h("td", { class: "opener" }), ...headings], lines);
  }

  /** @param {View} view @param {Page} page */
  #nothing(view, { next }) {
    if (next !== null) return empty("This page has no rows", "The next page may have some.");
    if (this.#cursors.length > 0) return empty("There are no more rows", "The previous page was the last.");
    if (this.#search.values.length > 0) {
      return empty(
        "No row has this key",
        "Nothing matches ",
        names(this.#search.values),
        ". Each value must match in full.",
      );
    }
    const cause =
      view.state === "incomplete"
        ? "It is incomplete, so a backfill may add some."
        : heldCount(view) > 0
          ? "Some of its input was not applied. The Held input tab says why."
          : "No input has given it a row yet.";
    return empty(`This ${view.kind} has no rows`, cause);
  }

  #pager() {
    const { data, isOutdated } = this.#query;
    const cursors = this.#cursors;
    const next = data?.next ?? null;
    const isPaged = next !== null || cursors.length > 0;
    const count = data && counted(data.rows.length, "row");
    return h(
      "div",
      { class: "pager" },
      h(
        "span",
        { class: "muted", role: "status" },
        isPaged && `Page ${cursors.length + 1}`,
        isPaged && count && ", ",
        count,
      ),
      (isPaged || this.#hasTurned) && [
        button("Previous", () => this.#turn(cursors.slice(0, -1)), cursors.length > 0),
        button("Next", () => this.#turn([...cursors, next ?? ""]), next !== null && !isOutdated),
      ],
    );
  }

  /** @param {View} view */
  draw(view) {
    const after = this.#cursors.slice(-1).map((cursor) => ["after", cursor]);
    this.#query.want(address("rows", [["view", view.name], ...this.#search.parameters(), ...after]), live.stamp);
    const rows = answered(this.#query, (page) =>
      page.rows.length === 0
        ? [this.#nothing(view, page)]
        : [
            this.#table(view, page),
            view.traceable && !this.#trace && h("p", { class: "footnote" }, "Click a row to see the items behind it."),
          ],
    );
    /** @param {KeyboardEvent} event */
    const keydown = (event) => {
      if (event.key === "Escape" && this.#trace) this.#close();
    };
    const latest = this.#query.data?.rows.find((row) => row.id === this.#trace?.row.id);
    return h(
      "div",
      { on: { keydown } },
      h("div", { class: "toolbar" }, this.#search.draw(), this.#pager()),
      h("div", { class: "split" }, h("div", { class: "rows" }, rows), this.#trace?.draw(view, latest)),
    );
  }
}
