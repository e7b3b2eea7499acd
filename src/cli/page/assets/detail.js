// The selected view: its heading, its tabs, and the open tab's panel.

import { Chart } from "./chart.js";
import { Cost } from "./cost.js";
import { focus, h, step } from "./dom.js";
import { HeldInputs } from "./held.js";
import { go, route } from "./route.js";
import { Rows } from "./rows.js";
import { facts, heldCount, tone } from "./state.js";
import { grouped, names, prose, text } from "./text.js";
import { badge } from "./widgets.js";

/** @import { View } from "./api.js" */
/** @typedef {{id: string, label: string, panel: {draw(view: View): Element}}} Tab */

/**
 * Each view's tabs, which remember their search, page and open row.
 * @type {Map<string, {shape: string, tabs: Tab[]}>}
 */
const remembered = new Map();

/**
 * The tabs start afresh when the view's key changes, since searches and cursors depend on it.
 * @param {View} view
 */
function tabsOf(view) {
  const shape = JSON.stringify([view.key, view.partition, view.series]);
  const known = remembered.get(view.name);
  if (known?.shape === shape) return known.tabs;
  /** @type {Tab[]} */
  const tabs = [
    { id: "rows", label: "Rows", panel: new Rows(view) },
    ...(view.series ? [{ id: "chart", label: "Chart", panel: new Chart(view) }] : []),
    { id: "held", label: "Held input", panel: new HeldInputs() },
    { id: "cost", label: "Stages and cost", panel: new Cost() },
  ];
  remembered.set(view.name, { shape, tabs });
  return tabs;
}

/** @param {View} view @param {Tab[]} tabs @param {Tab | undefined} open */
function tabList(view, tabs, open) {
  const buttons = tabs.map((tab, index) => {
    /** @param {KeyboardEvent} event */
    const keydown = (event) => {
      const target = tabs[step(event, "horizontal", index, tabs.length) ?? -1];
      if (!target) return;
      go(view.name, target.id);
      focus(`#tab-${target.id}`);
    };
    return h(
      "button",
      {
        key: tab.id,
        id: `tab-${tab.id}`,
        type: "button",
        role: "tab",
        tabindex: tab === open ? 0 : -1,
        "aria-selected": String(tab === open),
        "aria-controls": "panel",
        on: { click: () => go(view.name, tab.id), keydown },
      },
      tab.label,
      tab.id === "held" && heldCount(view) > 0 && [" ", badge("warn", grouped(heldCount(view)))],
    );
  });
  return h("div", { role: "tablist", "aria-label": "About this view" }, buttons);
}

/** @param {View} view */
export function detail(view) {
  const tabs = tabsOf(view);
  const open = tabs.find((tab) => tab.id === route().tab) ?? tabs[0];
  const reads = view.reads.length > 0 && h("span", {}, "reads ", names(view.reads.map(({ name }) => name)));
  return h(
    "section",
    { key: "detail", class: "detail" },
    h(
      "header",
      {},
      h("h2", {}, text(view.name)),
      badge(tone(view), view.state),
      h("span", { class: "facts" }, h("span", {}, view.kind), reads, facts(view)),
    ),
    view.reason !== null && h("p", { class: `notice ${tone(view)}` }, prose(view.reason)),
    tabList(view, tabs, open),
    h(
      "div",
      { key: `${view.name} ${open?.id}`, id: "panel", role: "tabpanel", "aria-labelledby": `tab-${open?.id}` },
      open?.panel.draw(view),
    ),
  );
}
