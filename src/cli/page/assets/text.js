// Shows users' names and values as text, and words counts and durations.

import { Exact } from "./api.js";
import { h } from "./dom.js";

/** @import { Value, Values } from "./api.js" */

/** Control characters other than tab and newline, and the marks that reorder the text around them. */
const INVISIBLE = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/**
 * Clips a string, and spells out its invisible characters.
 * @param {string} raw
 * @param {number} limit
 */
export function printable(raw, limit = 200) {
  const kept = raw.length > limit ? `${raw.slice(0, limit).replace(/[\ud800-\udbff]$/, "")}…` : raw;
  return kept.replace(INVISIBLE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * Text whose direction cannot affect its neighbours.
 * @param {string} raw
 * @param {number} [limit]
 */
export function text(raw, limit) {
  return h("bdi", {}, printable(raw, limit));
}

/**
 * A message in which backticks mark code.
 * @param {string} message
 */
export function prose(message) {
  const parts = printable(message, 2000).split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? h("code", {}, h("bdi", {}, part)) : part));
}

/** @param {Value} value @returns {value is number | Exact} */
export function isNumber(value) {
  return typeof value === "number" || value instanceof Exact;
}

/**
 * A column's value, also if its name is that of a built-in property.
 * @param {Values} values
 * @param {string} name
 */
export function field(values, name) {
  return Object.hasOwn(values, name) ? (values[name] ?? null) : null;
}

/**
 * JSON with exact numbers.
 * @param {Value} value
 * @returns {string}
 */
export function json(value) {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (value instanceof Exact) return value.digits;
  if (Array.isArray(value)) return `[${/** @type {Value[]} */ (value).map(json).join(", ")}]`;
  return `{${Object.entries(value)
    .map(([name, inner]) => `${json(name)}: ${json(inner)}`)
    .join(", ")}}`;
}

/**
 * A string as it is, and any other value as JSON.
 * @param {Value} value
 */
export function plain(value) {
  return typeof value === "string" ? value : json(value);
}

/**
 * Shows a value. Numbers are never clipped.
 * @param {Value} value
 * @param {number} limit
 */
export function shown(value, limit = 120) {
  if (value === null) return h("span", { class: "null" }, "NULL");
  if (value === "") return h("span", { class: "null" }, '""');
  if (isNumber(value)) return h("span", { class: "number" }, String(value));
  const whole = plain(value);
  const note = whole.length > limit && h("span", { class: "clipped" }, ` ${counted(whole.length, "character")}`);
  return h("span", {}, text(whole, limit), note);
}

/**
 * Names with their values, side by side.
 * @param {Values} values
 * @param {number} limit
 */
export function pairs(values, limit = 400) {
  const entries = Object.entries(values);
  const list = entries.map(([name, value]) => h("div", {}, h("dt", {}, text(name)), h("dd", {}, shown(value, limit))));
  return list.length > 0 && h("dl", { class: "pairs" }, list);
}

/**
 * Names as code, with commas between them.
 * @param {string[]} list
 */
export function names(list) {
  return list.flatMap((name, index) => [index > 0 && ", ", h("code", {}, text(name))]);
}

/** @param {Value} number */
export function grouped(number) {
  return Number(number).toLocaleString("en-US");
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}
