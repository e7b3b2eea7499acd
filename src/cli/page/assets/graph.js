// Draws the graph of tables and views, which is also how a view is selected.

import { contentWidth, h, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { link } from "./route.js";
import { facts, tone } from "./state.js";
import { printable, text } from "./text.js";

/** @import { Overview, View } from "./api.js" */
/** @import { Box } from "./layout.js" */

const HEIGHT = 48;
const ROW_GAP = 14;
const [LEAST_WIDTH, MOST_WIDTH] = [196, 260];
const [LEAST_GAP, MOST_GAP] = [44, 88];

/** @typedef {{width: number, gap: number}} Grid */

/** @param {Box} box @param {Grid} grid */
function corner({ column, row }, { width, gap }) {
  return { x: column * (width + gap), y: ROW_GAP + row * (HEIGHT + ROW_GAP) };
}

/**
 * An edge that passes other columns runs between their rows.
 * @param {Box} from
 * @param {Box} to
 * @param {Grid} grid
 */
function edge(from, to, grid) {
  const [start, end] = [corner(from, grid), corner(to, grid)];
  const [x1, y1, x2, y2] = [start.x + grid.width, start.y + HEIGHT / 2, end.x - 5, end.y + HEIGHT / 2];
  /** @param {number} ax @param {number} ay @param {number} bx @param {number} by */
  const bend = (ax, ay, bx, by) => `C${(ax + bx) / 2} ${ay} ${(ax + bx) / 2} ${by} ${bx} ${by}`;
  const arrow = `h4m-4 -3.5l4 3.5l-4 3.5`;
  if (to.column - from.column <= 1) return `M${x1} ${y1}${bend(x1, y1, x2, y2)}${arrow}`;
  const side = to.row > from.row ? -1 : 1;
  const lane = y2 + (side * (HEIGHT + ROW_GAP)) / 2 + (((from.row + from.column) % 3) - 1) * 3;
  const [enter, leave] = [x1 + grid.gap, end.x - grid.gap];
  return `M${x1} ${y1}${bend(x1, y1, enter, lane)}H${leave}${bend(leave, lane, x2, y2)}${arrow}`;
}

/**
 * A box and all that feeds it.
 * @param {Box | undefined} box
 */
function lineage(box) {
  const found = new Set(box ? [box] : []);
  for (const { inputs } of found) for (const input of inputs) found.add(input);
  return found;
}

/**
 * Moves the focus to the nearest view in an arrow key's direction.
 * @param {KeyboardEvent} event
 * @param {Box} from
 * @param {Box[]} boxes
 */
function move(event, from, boxes) {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (!direction || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const [dx = 0, dy = 0] = direction;
  const views = boxes.filter((box) => box.view);
  /** @param {Box} box */
  const distance = (box) => Math.abs(box.column - from.column) * boxes.length + Math.abs(box.row - from.row);
  const beside = views.filter((box) => (box.column - from.column) * dx > 0).sort((a, b) => distance(a) - distance(b));
  // Up and down go on into the next column, so that they reach every view.
  const index = dy ? views.indexOf(from) + dy : views.findIndex((box) => box === beside[0]);
  const target = document.querySelectorAll(".graph a")[index];
  if (target instanceof HTMLElement) target.focus();
}

/** @param {Box} box @param {Box[]} boxes @param {Grid} grid @param {{isSelected: boolean, isTabStop: boolean}} role */
function card(box, boxes, grid, { isSelected, isTabStop }) {
  const { x, y } = corner(box, grid);
  const { view } = box;
  const shared = { key: box.id, style: `left: ${x}px; top: ${y}px; width: ${grid.width}px; height: ${HEIGHT}px;` };
  const name = h("span", { class: "name", title: printable(box.name) }, text(box.name));
  if (!view) {
    const summary = h("span", { class: "facts" }, h("span", {}, "table"));
    return h("div", { ...shared, class: "node source" }, name, summary);
  }
  const others = facts(view);
  const state = h("span", { class: `state ${tone(view)}` }, view.state);
  return h(
    "a",
    {
      ...shared,
      class: view.backfilled === null ? "node" : "node filling",
      href: link(view.name),
      tabindex: isTabStop ? 0 : -1,
      "aria-current": isSelected && "true",
      "aria-description":
        box.inputs.length > 0 && `Reads ${box.inputs.map((input) => printable(input.name)).join(", ")}`,
      on: { keydown: (event) => move(event, box, boxes) },
    },
    name,
    h("span", { class: "facts", title: others.map((fact) => fact.textContent).join(", ") }, state, others),
  );
}

/**
 * The view that was last scrolled to.
 * @type {string | undefined}
 */
let revealed;

/**
 * Scrolls the graph, and not the page, if a newly selected view is out of sight.
 * @param {string | undefined} name
 */
function reveal(name) {
  if (name === revealed) return;
  revealed = name;
  requestAnimationFrame(() => {
    const [frame, node] = [document.querySelector(".graph"), document.querySelector(".graph [aria-current]")];
    if (!frame || !node) return;
    const [outer, inner] = [frame.getBoundingClientRect(), node.getBoundingClientRect()];
    /** @param {number} before @param {number} after */
    const shift = (before, after) => (before < 0 ? before - ROW_GAP : after > 0 ? after + ROW_GAP : 0);
    frame.scrollBy(
      shift(inner.left - outer.left, inner.right - outer.right),
      shift(inner.top - outer.top, inner.bottom - outer.bottom),
    );
  });
}

/** @param {Overview} overview @param {View | undefined} selected */
export function graph(overview, selected) {
  const room = contentWidth();
  const { boxes, columns, rows } = layOut(overview, Math.floor((room + LEAST_GAP) / (LEAST_WIDTH + LEAST_GAP)));
  const width = Math.floor(Math.max(LEAST_WIDTH, Math.min(MOST_WIDTH, (room + LEAST_GAP) / columns - LEAST_GAP)));
  const gap = Math.floor(Math.max(LEAST_GAP, Math.min(MOST_GAP, (room - width * columns) / (columns - 1 || 1))));
  const grid = { width, gap };
  const size = { width: columns * (width + gap) - gap, height: rows * (HEIGHT + ROW_GAP) + ROW_GAP };

  const current = boxes.find((box) => box.view === selected);
  reveal(selected?.name);
  const tabStop = current ?? boxes.find((box) => box.view);
  const lit = lineage(current);
  const edges = boxes
    .flatMap((to) => to.inputs.map((from) => ({ from, to, isLit: lit.has(to) || from === current })))
    .sort((a, b) => Number(a.isLit) - Number(b.isLit))
    .map(({ from, to, isLit }) => svg("path", { class: isLit ? "edge lit" : "edge", d: edge(from, to, grid) }));
  const cards = boxes.map((box) => card(box, boxes, grid, { isSelected: box === current, isTabStop: box === tabStop }));
  return h(
    "nav",
    { class: "graph", "aria-label": "Tables and views" },
    h(
      "div",
      { style: `width: ${size.width}px; height: ${size.height}px;` },
      svg("svg", { ...size, "aria-hidden": "true" }, edges),
      cards,
    ),
  );
}
