// The input that is halted, parked, rejected, discarded or late, with its cause.

import { address, Query } from "./api.js";
import { h } from "./dom.js";
import { live } from "./live.js";
import { counted, grouped, prose, text } from "./text.js";
import { answered, badge, empty, table } from "./widgets.js";

/** @import { Held, HeldInput, View } from "./api.js" */

/** @type {Map<string, {tone: "bad" | "warn" | "plain", meaning: string}>} */
const STATES = new Map([
  ["halted", { tone: "bad", meaning: "Its shard waits until the cause is removed." }],
  ["parked", { tone: "bad", meaning: "It is set aside. Remove the cause, and then run `rowfold redrive`." }],
  ["rejected", { tone: "warn", meaning: "The view leaves it out until the item or the SQL is corrected." }],
  ["discarded", { tone: "plain", meaning: "An operator gave it up, so it is left out of the rows." }],
  [
    "late",
    { tone: "plain", meaning: "It came later than the view's `lateness` allows, and was applied all the same." },
  ],
]);

/** @param {string} state */
function stateBadge(state) {
  return badge(STATES.get(state)?.tone ?? "plain", state);
}

/** @param {string} label @param {HeldInput[]} inputs */
function list(label, inputs) {
  const headings = ["State", "View", "Key", "Cause"].map((name) => h("th", { scope: "col" }, name));
  const rows = inputs.map(({ state, projection, key, error }) =>
    h(
      "tr",
      { key: `${projection} ${key}` },
      h("td", {}, stateBadge(state)),
      h("td", {}, projection === null ? h("span", { class: "null" }, "none") : text(projection)),
      h("td", { class: "wraps" }, h("code", {}, text(key, 400))),
      h("td", { class: "wraps" }, prose(error)),
    ),
  );
  return table(label, headings, rows);
}

/** @param {View} view @param {Held} held */
function listing(view, { count, inputs }) {
  if (count === 0)
    return [empty("No input is held", "Nothing in this store is halted, parked, rejected, discarded or late.")];
  /**
   * A hidden stage is named after its view, as in `orders/2`.
   * @param {HeldInput} input
   */
  const isOwn = ({ projection }) => projection === view.name || projection?.startsWith(`${view.name}/`);
  const [own, others] = [inputs.filter(isOwn), inputs.filter((input) => !isOwn(input))];
  const legend = [...STATES]
    .filter(([state]) => inputs.some((input) => input.state === state))
    .map(([state, { meaning }]) => h("li", {}, stateBadge(state), " ", prose(meaning)));
  return [
    count > inputs.length &&
      h(
        "p",
        { key: "cap", class: "muted" },
        `Only ${grouped(inputs.length)} of ${counted(count, "input")} are listed.`,
      ),
    own.length > 0
      ? list("Held input", own)
      : h("p", { key: "none", class: "muted" }, `No input of this ${view.kind} is listed.`),
    others.length > 0 && [h("h3", {}, "Elsewhere in the store"), list("Held input elsewhere", others)],
    h("ul", { class: "meanings" }, legend),
  ];
}

export class HeldInputs {
  /** @type {Query<Held>} */
  #query = new Query();

  /** @param {View} view */
  draw(view) {
    this.#query.want(address("held"), live.stamp);
    return answered(this.#query, (held) => listing(view, held));
  }
}
