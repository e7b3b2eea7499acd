// Counts capacity units from what passed through the proxy, by one rule for every contender.
import assert from 'node:assert/strict';
import { PutItemCommand, TransactWriteItemsCommand } from '@aws-sdk/client-dynamodb';
import { connect, createStore, proxy, trafficOf } from './harness.mjs';

/** @import { Exchange } from './harness.mjs' */
/** @typedef {{ S?: string, N?: string, B?: string, L?: Value[], M?: Record<string, Value> }} Value */
/** @typedef {{ Item?: Record<string, Value> }} Action */

const WRITES = new Set(['PutItem', 'UpdateItem', 'DeleteItem', 'BatchWriteItem', 'TransactWriteItems']);
const READS = new Set(['GetItem', 'BatchGetItem', 'Query', 'Scan', 'TransactGetItems']);

/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);
/**
 * The bytes that DynamoDB counts for a value. No contender writes sets.
 * @param {Value} value
 * @returns {number}
 */
function valueSize({ S, N, B, L, M }) {
  if (S !== undefined) return Buffer.byteLength(S);
  if (B !== undefined) return Buffer.byteLength(B, 'base64');
  if (N !== undefined) return 1 + Math.ceil(N.replace(/\D/g, '').length / 2);
  if (L) return 3 + L.length + sum(L.map(valueSize));
  return M ? 3 + Object.keys(M).length + itemSize(M) : 1;
}
/** @param {Record<string, Value>} item */
const itemSize = (item) => sum(Object.entries(item).map(([name, value]) => Buffer.byteLength(name) + valueSize(value)));

/**
 * A failed condition or a cancelled transaction is billed, but its reply does not say how much. So it counts as if it
 * had succeeded: a unit for each started KB of a put, one for any other action, and double in a transaction.
 * @param {Action & { TransactItems?: Record<string, Action>[] }} request
 */
function refusedUnits(request) {
  /** @param {Action} action */
  const plain = ({ Item }) => (Item ? Math.ceil(itemSize(Item) / 1024) : 1);
  return request.TransactItems ? 2 * sum(request.TransactItems.flatMap((item) => Object.values(item).map(plain))) : plain(request);
}

/**
 * A request that succeeds counts as the emulator says. One that it cannot count is an error, and never free.
 * @param {Exchange[]} exchanges
 */
export function units(exchanges) {
  const total = { writeUnits: 0, readUnits: 0, refused: 0 };
  for (const { operation, request, status, reply } of exchanges) {
    if (operation.startsWith('Describe')) continue;
    const text = String(Buffer.concat(reply));
    if (WRITES.has(operation) && status === 400 && /ConditionalCheckFailed|TransactionCanceled|TransactionConflict/.test(text)) {
      total.writeUnits += refusedUnits(JSON.parse(String(request)));
      total.refused += 1;
      continue;
    }
    const consumed = status === 200 && (WRITES.has(operation) || READS.has(operation)) && JSON.parse(text).ConsumedCapacity;
    assert(consumed, `the units of ${operation} cannot be counted from its reply: ${status} ${text.slice(0, 300)}`);
    total[WRITES.has(operation) ? 'writeUnits' : 'readUnits'] += sum([consumed].flat().map((table) => table.CapacityUnits));
  }
  return total;
}

/** Fails unless writes of known cost come out as DynamoDB bills them. */
export async function checkUnits() {
  const [client, TableName] = [connect(proxy), await createStore('units')];
  const ReturnConsumedCapacity = /** @type {const} */ ('TOTAL');
  /** @param {string} pk */
  const twoKb = (pk) => ({
    TableName, Item: { pk: { S: pk }, sk: { S: '#' }, text: { S: 'x'.repeat(1500) } }, ConditionExpression: 'attribute_not_exists(pk)',
  });
  const Update = { TableName, Key: { pk: { S: 'c' }, sk: { S: '#' } }, UpdateExpression: 'ADD n :n', ExpressionAttributeValues: { ':n': { N: '1' } } };
  const put = () => client.send(new PutItemCommand({ ...twoKb('a'), ReturnConsumedCapacity }));
  const transact = () => client.send(new TransactWriteItemsCommand({ TransactItems: [{ Put: twoKb('b') }, { Update }], ReturnConsumedCapacity }));
  // Each is refused the second time.
  for (const [write, writeUnits, refused] of /** @type {const} */ ([[put, 2, 0], [put, 2, 1], [transact, 6, 0], [transact, 6, 1]])) {
    assert.deepEqual(units(await trafficOf(() => write().catch(() => {}))), { writeUnits, readUnits: 0, refused });
  }
}
