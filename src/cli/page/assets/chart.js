// The chart of a bucketed view: which column and groups it shows, and the exact values of one bucket.

import { address, Query } from "./api.js";
import { contentWidth, h, redraw, step } from "./dom.js";
import { live } from "./live.js";
import { plot } from "./plot.js";
import { Search } from "./search.js";
import { counted, field, isNumber, json, names, plain, printable, shown, text } from "./text.js";
import { answered, empty } from "./widgets.js";

/** @import { Series, Values, View } from "./api.js" */
/**
 * @typedef {{id: string, label: string, rows: Map<number, Values>, points: Map<number, number>, size: number}} Group
 */

/** The style sheet has a colour for each. */
const MOST_GROUPS = 6;

/** @param {Series} series */
function numericColumns({ time, keys, rows }) {
  const found = new Set(rows.flatMap((row) => Object.keys(row).filter((name) => isNumber(field(row, name)))));
  return [...found].filter((name) => name !== time && !keys.includes(name));
}

/**
 * The groups that have a number in the column, the largest first. Each has its rows in the order of time.
 * @param {Series} series
 * @param {string} column
 */
function groupsOf({ time, keys, rows }, column) {
  /** @type {Map<string, Group>} */
  const groups = new Map();
  const timed = rows.map((row) => ({ row, at: Date.parse(plain(field(row, time))) }));
  for (const { row, at } of timed.filter(({ at }) => !Number.isNaN(at)).sort((a, b) => a.at - b.at)) {
    const value = field(row, column);
    if (!isNumber(value)) continue;
    const key = keys.map((name) => field(row, name));
    const id = json(key);
    const group = groups.get(id) ?? {
      id,
      label: key.map(plain).join(", "),
      rows: new Map(),
      points: new Map(),
      size: 0,
    };
    group.rows.set(at, row);
    group.points.set(at, Number(value));
    group.size += Math.abs(Number(value));
    groups.set(id, group);
  }
  return [...groups.values()].sort((a, b) => b.size - a.size || a.id.localeCompare(b.id));
}

export class Chart {
  /** @type {Query<Series>} */
  #query = new Query();
  /** @type {string | undefined} */
  #column;
  /**
   * The time of the bucket whose values are listed. It is the last one until the reader picks another.
   * @type {number | undefined}
   */
  #cursor;
  #search;

  /** @param {View} view */
  constructor(view) {
    const keys = view.series?.keys ?? [];
    this.#search = new Search(keys, keys.length, () => (this.#cursor = undefined));
  }

  /** @param {string[]} columns @param {string | undefined} chosen */
  #picker(columns, chosen) {
    const options = columns.map((name) => {
      const change = () => {
        this.#column = name;
        redraw();
      };
      const input = h("input", { type: "radio", name: "column", checked: name === chosen, on: { change } });
      return h("label", { key: name }, input, text(name));
    });
    return options.length > 0 && h("div", { class: "picker", role: "radiogroup", "aria-label": "Column" }, options);
  }

  /** @param {number | undefined} time */
  #point(time) {
    if (time === undefined || time === this.#cursor) return;
    this.#cursor = time;
    redraw();
  }

  /** @param {Series} series @param {string} column @param {Group[]} all */
  #figure(series, column, all) {
    // Groups are coloured in the order of their keys, so that they keep their colours as their sizes change.
    const groups = all.slice(0, MOST_GROUPS).sort((a, b) => a.id.localeCompare(b.id));
    const buckets = new Map(groups.flatMap((group) => [...group.rows]));
    const times = [...buckets.keys()].sort((a, b) => a - b);
    const cursor = times.find((time) => time === this.#cursor) ?? times.at(-1) ?? 0;
    const { picture, nearest } = plot(
      groups.map((group) => group.points),
      times,
      contentWidth(),
      cursor,
    );
    const bucket = plain(field(buckets.get(cursor) ?? {}, series.time));
    const readings = groups.map(({ id, label, rows }, index) => {
      const row = rows.get(cursor);
      const value = row ? shown(field(row, column)) : h("span", { class: "null" }, "none");
      return h(
        "li",
        { key: id, class: `group-${index}` },
        text(series.keys.length > 0 ? label : column, 60),
        " ",
        value,
      );
    });
    const notes = [
      all.length > groups.length &&
        `These are the ${groups.length} largest of ${counted(all.length, "group")}. Search for any other. `,
      !series.is_whole && `Only ${counted(series.rows.length, "row")} were read, so some buckets are missing. `,
      "Times on the axis are in UTC. Point at a bucket, or use the arrow keys, to read its values.",
    ];
    const slider = h(
      "div",
      {
        class: "plot",
        tabindex: 0,
        role: "slider",
        "aria-label": `Bucket in the chart of ${printable(column)}`,
        "aria-valuemin": 1,
        "aria-valuemax": times.length,
        "aria-valuenow": times.indexOf(cursor) + 1,
        "aria-valuetext": [printable(bucket), ...readings.map((reading) => reading.textContent)].join(", "),
        on: {
          pointermove: (event) => this.#point(nearest(event.offsetX)),
          keydown: (event) => this.#point(times[step(event, "horizontal", times.indexOf(cursor), times.length) ?? -1]),
        },
      },
      picture,
    );
    const caption = h("figcaption", {}, h("strong", {}, text(bucket)), h("ul", {}, readings));
    return [h("figure", {}, slider, caption), h("p", { class: "footnote" }, notes)];
  }

  /** @param {Series} series @param {string | undefined} column */
  #content(series, column) {
    const { values } = this.#search;
    if (series.rows.length === 0 && values.length > 0) {
      return [empty("No group has this key", "Nothing matches ", names(values), ". Each value must match in full.")];
    }
    if (series.rows.length === 0) return [empty("There is nothing to chart", "This view has no rows.")];
    const groups = column === undefined ? [] : groupsOf(series, column);
    if (column === undefined || groups.length === 0) {
      return [empty("There is nothing to chart", "No row has both a time and a number.")];
    }
    return this.#figure(series, column, groups);
  }

  /** @param {View} view */
  draw(view) {
    this.#query.want(address("series", [["view", view.name], ...this.#search.parameters()]), live.stamp);
    const columns = this.#query.data ? numericColumns(this.#query.data) : [];
    const column = columns.find((name) => name === this.#column) ?? columns[0];
    return h(
      "div",
      {},
      h("div", { class: "toolbar" }, this.#search.draw(), this.#picker(columns, column)),
      answered(this.#query, (series) => this.#content(series, column)),
    );
  }
}
