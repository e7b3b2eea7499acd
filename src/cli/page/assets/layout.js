// Places the tables and views on a grid, so that everything stands to the right of what it reads.

/** @import { Overview, View } from "./api.js" */

/**
 * @typedef {object} Box
 * @property {string} id
 * @property {string} name
 * @property {View | null} view It is null for a table.
 * @property {Box[]} inputs
 * @property {number} column
 * @property {number} row
 */

/** A layer is never wrapped into columns shorter than this. */
const LEAST_ROWS = 3;

/** @param {Overview} overview */
function connect({ tables, views }) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /** @param {string} kind @param {string} name */
  const box = (kind, name) => {
    const id = `${kind} ${name}`;
    const found = boxes.get(id) ?? { id, name, view: null, inputs: [], column: 0, row: 0 };
    boxes.set(id, found);
    return found;
  };
  for (const table of tables) box("table", table.name);
  for (const view of views) box("view", view.name).view = view;
  for (const view of views) {
    box("view", view.name).inputs = [...new Set(view.reads.map(({ kind, name }) => box(kind, name)))];
  }
  return [...boxes.values()];
}

/**
 * Groups boxes by their longest path from a table.
 * @param {Box[]} boxes
 */
function layered(boxes) {
  /** @type {Box[][]} */
  const layers = [];
  const waiting = new Set(boxes);
  while (waiting.size > 0) {
    const ready = [...waiting].filter((box) => !box.inputs.some((input) => waiting.has(input)));
    const layer = ready.length > 0 ? ready : [...waiting];
    for (const box of layer) waiting.delete(box);
    layers.push(layer);
  }
  return layers;
}

/** @param {Box} box */
function meanInputRow({ inputs }) {
  return inputs.reduce((sum, input) => sum + input.row, 0) / (inputs.length || 1);
}

/**
 * A layer that is too tall is wrapped into several columns, as far as the width allows.
 * @param {Overview} overview @param {number} mostColumns
 */
export function layOut(overview, mostColumns) {
  const boxes = connect(overview);
  const layers = layered(boxes);
  const tallest = Math.max(...layers.map((layer) => layer.length));
  /** @param {number} height */
  const columnsAt = (height) => layers.reduce((sum, layer) => sum + Math.ceil(layer.length / height), 0);
  let rows = Math.min(LEAST_ROWS, tallest);
  while (rows < tallest && columnsAt(rows) > Math.max(mostColumns, layers.length + 1)) rows += 1;

  const read = new Set(boxes.flatMap((box) => box.inputs));
  let column = 0;
  for (const layer of layers) {
    // In a wrapped layer, the views that others read come last, which keeps their edges short.
    if (layer.length > rows) layer.sort((a, b) => Number(read.has(a)) - Number(read.has(b)));
    for (let start = 0; start < layer.length; start += rows, column += 1) {
      const stack = layer.slice(start, start + rows).sort((a, b) => meanInputRow(a) - meanInputRow(b));
      let free = 0;
      stack.forEach((box, index) => {
        const wish = box.inputs.length > 0 ? meanInputRow(box) : (Math.min(rows, 5) - stack.length) / 2;
        box.column = column;
        box.row = Math.min(Math.max(free, Math.floor(wish)), rows - stack.length + index);
        free = box.row + 1;
      });
    }
  }
  return { boxes: boxes.sort((a, b) => a.column - b.column || a.row - b.row), columns: column, rows };
}
