// Draws values over time: bars for one group, and lines for several.

import { svg } from "./dom.js";

/** @typedef {Map<number, number>} Points Values by their bucket's time, in milliseconds. */

const HEIGHT = 280;
const MARGIN = { top: 12, right: 8, bottom: 28, left: 56 };
const DAY_MS = 86_400_000;
const WIDEST_BAR = 56;
/** Two buckets are neighbours up to this many steps apart, since months and local days differ in length. */
const NEIGHBOURING = 1.5;

/**
 * Round values that span zero and the data.
 * @param {number[]} values
 */
function ticks(values) {
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = (most - least || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const step = values.every(Number.isInteger) ? Math.max(1, round) : round;
  const first = Math.floor(least / step);
  const count = Math.max(1, Math.ceil(most / step) - first);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
}

/** @param {number} value */
function tickLabel(value) {
  const size = Math.abs(value);
  const notation = size >= 1e15 || (size > 0 && size < 1e-3) ? "scientific" : "compact";
  return value.toLocaleString("en-US", { notation, maximumSignificantDigits: 3 });
}

/**
 * Words times in UTC, as briefly as tells them apart.
 * @param {number[]} times
 */
function timeLabeller(times) {
  /** @param {number} unit */
  const areWhole = (unit) => times.every((time) => time % unit === 0);
  const length = areWhole(DAY_MS) ? 10 : areWhole(60_000) ? 16 : areWhole(1000) ? 19 : 23;
  return (/** @type {number} */ time) => new Date(time).toISOString().slice(0, length).replace("T", " ");
}

/**
 * @param {Points[]} groups
 * @param {number[]} times Every group's times, in order.
 * @param {number} width
 * @param {number} cursor The time to mark.
 */
export function plot(groups, times, width, cursor) {
  const [first, last] = [times[0] ?? 0, times.at(-1) ?? 0];
  const step = times.length > 1 ? Math.min(...times.slice(1).map((time, index) => time - (times[index] ?? 0))) : 1;
  const [inner, floor] = [width - MARGIN.left - MARGIN.right, HEIGHT - MARGIN.bottom];
  const slot = (inner * step) / (last - first + step);
  /** @param {number} time */
  const x = (time) => MARGIN.left + ((time - first) / step + 0.5) * slot;
  const levels = ticks(groups.flatMap((points) => [...points.values()]));
  const [low, high] = [levels[0] ?? 0, levels.at(-1) ?? 1];
  /** @param {number} value */
  const y = (value) => floor - ((value - low) / (high - low)) * (floor - MARGIN.top);

  const grid = levels.flatMap((level) => [
    svg("path", { class: level === 0 ? "zero" : "grid", d: `M${MARGIN.left} ${y(level)}h${inner}` }),
    svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, tickLabel(level)),
  ]);

  const label = timeLabeller(times);
  const half = label(first).length * 3.5;
  let free = 0;
  const dates = times.map((time) => {
    if (x(time) - half < free || x(time) + half > width) return null;
    free = x(time) + half + 24;
    return svg("text", { x: x(time), y: HEIGHT - 8, "text-anchor": "middle" }, label(time));
  });

  const thickness = Math.max(1, Math.min(WIDEST_BAR, slot * 0.72));
  /** @param {Points} points */
  const bars = (points) =>
    [...points].map(([time, value]) => {
      const height = Math.max(1, Math.abs(y(value) - y(0)));
      return svg("rect", {
        class: "bar",
        x: x(time) - thickness / 2,
        y: y(Math.max(0, value)),
        width: thickness,
        height,
      });
    });
  /**
   * A line is broken at an empty bucket.
   * @param {Points} points
   */
  const line = (points) => {
    const sorted = [...points].sort(([a], [b]) => a - b);
    /** @param {number} index */
    const isJoined = (index) =>
      (sorted[index]?.[0] ?? Infinity) - (sorted[index - 1]?.[0] ?? -Infinity) <= step * NEIGHBOURING;
    const d = sorted.map(([time, value], index) => `${isJoined(index) ? "L" : "M"}${x(time)} ${y(value)}`).join("");
    const dots = sorted.filter(
      ([time], index) => slot > 16 || time === cursor || !(isJoined(index) || isJoined(index + 1)),
    );
    return [
      svg("path", { class: "line", d }),
      ...dots.map(([time, value]) => svg("circle", { cx: x(time), cy: y(value), r: 3 })),
    ];
  };
  const marks = groups.map((points, index) =>
    svg("g", { class: `group-${index}` }, groups.length === 1 ? bars(points) : line(points)),
  );

  const band = Math.max(2, Math.min(slot, WIDEST_BAR + 16));
  const marker = svg("rect", {
    class: "cursor",
    x: x(cursor) - band / 2,
    y: MARGIN.top,
    width: band,
    height: floor - MARGIN.top,
  });
  return {
    picture: svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, "aria-hidden": "true" }, marker, grid, dates, marks),
    /**
     * The time of the bucket that is nearest to a place in the picture.
     * @param {number} place
     */
    nearest: (place) =>
      times.reduce((best, time) => (Math.abs(x(time) - place) < Math.abs(x(best) - place) ? time : best)),
  };
}
