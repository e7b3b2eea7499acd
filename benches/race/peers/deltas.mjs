// The views of views.sql by hand: take out what a record's old image gave to each row, and add what its new one gives.
import { unmarshall } from '@aws-sdk/util-dynamodb';
import { table } from './runtime.mjs';

/** @import { Change, Item } from './runtime.mjs' */
/** @typedef {{ status: string, placed_at: string, total: number, lines: { sku: string, qty: number, price: number }[] }} Order */
/** @typedef {{ column: string, group: string, amounts: Record<string, number> }} Delta */
/** @typedef {ReturnType<typeof update>} Update */

/**
 * Money is added up in cents, since floating point would leave crumbs in the rows.
 * @param {number} money
 */
const cents = (money) => Math.round(money * 100);

/**
 * @param {Item | undefined} image
 * @returns {Generator<[view: string, column: string, group: string, amounts: Record<string, number>]>}
 */
function* contributions(image) {
  if (image?.type?.S !== 'Order') return;
  const order = /** @type {Order} */ (unmarshall(image));
  yield ['by_status', 'status', order.status, { orders: 1 }];
  yield ['daily', 'day', `${order.placed_at.slice(0, 10)}T00:00:00Z`, { orders: 1, revenue: cents(order.total) }];
  if (order.status === 'CANCELLED') return;
  for (const { sku, qty, price } of order.lines) yield ['product_sales', 'sku', sku, { units: qty, revenue: qty * cents(price) }];
}

/**
 * @param {string} pk
 * @param {Delta} delta
 */
function update(pk, { column, group, amounts }) {
  const sums = Object.entries(amounts);
  return {
    TableName: table,
    Key: { pk: { S: pk }, sk: { S: '#' } },
    UpdateExpression: `SET #group = :group ADD ${sums.map(([name]) => `#${name} :${name}`).join(', ')}`,
    ExpressionAttributeNames: { '#group': column, ...Object.fromEntries(sums.map(([name]) => [`#${name}`, name])) },
    ExpressionAttributeValues: {
      ':group': { S: group },
      ...Object.fromEntries(sums.map(([name, amount]) => [`:${name}`, { N: String(name === 'revenue' ? amount / 100 : amount) }])),
    },
  };
}

/**
 * One update for each row that a record changes. An edit that no view sees has none.
 * @param {Change} record
 */
export function updates({ dynamodb: { OldImage, NewImage } }) {
  /** @type {Map<string, Delta>} */
  const deltas = new Map();
  for (const [sign, image] of /** @type {const} */ ([[-1, OldImage], [1, NewImage]])) {
    for (const [view, column, group, amounts] of contributions(image)) {
      const pk = `${view}#${group}`;
      const delta = deltas.get(pk) ?? { column, group, amounts: {} };
      for (const [name, amount] of Object.entries(amounts)) delta.amounts[name] = (delta.amounts[name] ?? 0) + sign * amount;
      deltas.set(pk, delta);
    }
  }
  return [...deltas].filter(([, { amounts }]) => Object.values(amounts).some(Boolean)).map(([pk, delta]) => update(pk, delta));
}
