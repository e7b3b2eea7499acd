// Races the views function against two hand-written Node handlers on the shop's feed (Linux only).
//   npm ci && node views.mjs EMULATOR_PORT path/to/rowfold-views
// The emulator listens on 127.0.0.1. A proxy counts requests and units, and adds DELAY_MS (10) to each request.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { gunzipSync } from 'node:zlib';
import { unmarshall } from '@aws-sdk/util-dynamodb';
import { ROUNDS, createStore, createTable, deliver, peers, record, report, scan, start } from './harness.mjs';
import { checkUnits, units } from './units.mjs';

/** @import { Order } from './peers/deltas.mjs' */
/** @import { Change, Item } from './peers/runtime.mjs' */
/** @typedef {Map<string, Record<string, number>>} Rows Each row's numbers, by its view and group. */

/** The default of `rowfold deploy`, and Lambda's own. */
const BATCH_SIZES = [1000, 100];
const TIMES_FASTER = 3;
/** Dollars for a million units, on demand in US East. */
const PRICE = { write: 0.625, read: 0.125 };
/** The column that each view groups by. */
const GROUPS = new Map([['by_status', 'status'], ['daily', 'day'], ['product_sales', 'sku']]);

const bootstrap = process.argv[3];
assert(bootstrap, 'the second argument must be the path of the views function');

// The function looks at its source when it starts. The table stays empty, since the feed is all of its history.
const StreamViewType = 'NEW_AND_OLD_IMAGES';
const source = await createTable(`shop-${Date.now()}`, { PK: 'S', SK: 'S' }, { StreamSpecification: { StreamEnabled: true, StreamViewType } });

/**
 * Plays changes on an empty table. Returns the records of its stream, which have old images, and its final items.
 * @param {Change[]} changes
 */
function play(changes) {
  /** @type {Map<string, Item>} */
  const items = new Map();
  const records = changes.map((change) => {
    const { Keys, NewImage } = change.dynamodb;
    const key = JSON.stringify([Keys.PK, Keys.SK]);
    const OldImage = items.get(key);
    if (NewImage) items.set(key, NewImage);
    else items.delete(key);
    return { ...change, eventSourceARN: source.LatestStreamArn, dynamodb: { ...change.dynamodb, OldImage, StreamViewType } };
  });
  return { records, items: [...items.values()] };
}

/**
 * Two events that insert copies of some orders and then delete them, so that Node has compiled its hot code and
 * every contender has its connections before the clock starts. They leave no row.
 * @param {Item[]} orders
 */
function warmUp(orders) {
  let sequence = 10n ** 20n;
  const { records } = play(['INSERT', 'REMOVE'].flatMap((eventName) => orders.map((order, n) => {
    const Keys = { PK: { S: 'WARM' }, SK: { S: `ORDER#${n}` } };
    const NewImage = eventName === 'INSERT' ? { ...order, ...Keys } : undefined;
    const SequenceNumber = String(++sequence);
    return {
      eventID: SequenceNumber, eventName, eventSource: 'aws:dynamodb', awsRegion: 'us-east-1',
      dynamodb: { ApproximateCreationDateTime: 1767225600, Keys, NewImage, SequenceNumber, SizeBytes: 200 },
    };
  })));
  return batches(records, orders.length);
}

/**
 * The short batch comes first, so that the last, which is delivered again, is a full one.
 * @param {Change[]} records
 * @param {number} size
 */
function batches(records, size) {
  const events = [];
  for (let end = records.length; end > 0; end -= size) events.unshift(JSON.stringify({ Records: records.slice(Math.max(0, end - size), end) }));
  return events;
}

/**
 * The views' answers from the final orders alone. It shares no code with any contender, so that it can judge them.
 * @param {Order[]} orders
 */
function expectedRows(orders) {
  /** @type {Rows} */
  const rows = new Map();
  /** @param {number[]} amounts */
  const money = (amounts) => Number(amounts.reduce((a, b) => a + b).toFixed(2));
  for (const status of new Set(orders.map((order) => order.status))) {
    rows.set(`by_status ${status}`, { orders: orders.filter((order) => order.status === status).length });
  }
  for (const day of new Set(orders.map((order) => order.placed_at.slice(0, 10)))) {
    const totals = orders.filter((order) => order.placed_at.startsWith(day)).map((order) => order.total);
    rows.set(`daily ${day}T00:00:00Z`, { orders: totals.length, revenue: money(totals) });
  }
  const lines = orders.filter((order) => order.status !== 'CANCELLED').flatMap((order) => order.lines);
  for (const sku of new Set(lines.map((line) => line.sku))) {
    const sold = lines.filter((line) => line.sku === sku);
    rows.set(`product_sales ${sku}`, { units: sold.reduce((n, line) => n + line.qty, 0), revenue: money(sold.map((line) => line.qty * line.price)) });
  }
  return rows;
}

/**
 * The rows that are missing, extra or different.
 * @param {string} name
 * @param {string} store
 * @param {Rows} expected
 */
async function wrongRows(name, store, expected) {
  /** @type {Rows} */
  const rows = new Map();
  for await (const item of scan(store)) {
    const { pk, ...row } = unmarshall(item);
    const view = pk.split('#')[0];
    const numbers = Object.entries(row).filter(([column, value]) => typeof value === 'number' && !column.startsWith('_rowfold'));
    // ADD cannot delete a row, so a peer's readers skip one that is all zeros. rowfold's skip only one with no columns.
    const isAbsent = name === 'rowfold' ? numbers.length === 0 : numbers.every(([, value]) => value === 0);
    if (!isAbsent) rows.set(`${view} ${row[GROUPS.get(view) ?? 'sk']}`, Object.fromEntries(numbers));
  }
  return [...new Set([...expected.keys(), ...rows.keys()])].filter((key) => !isDeepStrictEqual(rows.get(key), expected.get(key)));
}

const feed = String(gunzipSync(readFileSync(`${import.meta.dirname}/../../tests/corpus/shop/feed.jsonl.gz`)));
const { records, items } = play(feed.trim().split('\n').map((line) => JSON.parse(line)));
const orders = items.filter((item) => item.type?.S === 'Order');
const expected = expectedRows(orders.map((item) => /** @type {Order} */ (unmarshall(item))));
const warmUpEvents = warmUp(orders.slice(0, 200));
/** @type {Record<string, import('./harness.mjs').Argv>} */
const contenders = { ...(await peers('plain', 'exact')), rowfold: [bootstrap] };
const variables = { ROWFOLD_VIEWS: `${import.meta.dirname}/views.sql`, ROWFOLD_SOURCES: `shop=${source.TableName}`, ROWFOLD_LOG: 'warn' };
await checkUnits();

for (let round = 0; round < ROUNDS; round++) {
  for (const size of BATCH_SIZES) {
    const events = batches(records, size);
    for (const [name, argv] of Object.entries(contenders)) {
      const store = await createStore(name);
      const lambda = await start(argv, store, variables);
      /** @param {string[]} some */
      const run = async (some) => {
        const { figures, replies, exchanges } = await deliver(lambda, some);
        for (const reply of replies) assert(JSON.parse(reply).batchItemFailures?.length === 0, `${name} reported a failure: ${reply.slice(0, 300)}`);
        return { figures, exchanges };
      };
      await run(warmUpEvents);
      for (const [workload, some] of Object.entries({ feed: events, redelivered: events.slice(-1) })) {
        const { figures, exchanges } = await run(some);
        const wrong = await wrongRows(name, store, expected);
        const mayBeWrong = name === 'plain' && workload === 'redelivered';
        assert(mayBeWrong || wrong.length === 0, `${name} has ${wrong.length} wrong rows (${workload}, ${size}), such as ${wrong[0]}`);
        record(name, `${workload}, ${size}`, { ...figures, ...units(exchanges), wrongRows: wrong.length });
      }
      lambda.stop();
    }
  }
}

console.log(`${records.length} records make ${expected.size} rows, in batches of ${BATCH_SIZES.join(' and of ')}.`);
const results = report('views.json');
console.table(Object.fromEntries(BATCH_SIZES.flatMap((size) => {
  /** @param {string} name */
  const of = (name) => {
    const { wallMs = NaN, writeUnits = NaN, readUnits = NaN } = results[`feed, ${size} / ${name}`] ?? {};
    return { wallMs, writeUnits, price: writeUnits * PRICE.write + readUnits * PRICE.read };
  };
  const [plain, exact, rowfold] = [of('plain'), of('exact'), of('rowfold')];
  /** @param {number} ratio */
  const faster = (ratio) => ({ ratio: Number(ratio.toFixed(2)), target: `at least ${TIMES_FASTER}`, met: ratio >= TIMES_FASTER });
  /** @param {number} ratio */
  const noDearer = (ratio) => ({ ratio: Number(ratio.toFixed(2)), target: 'at most 1', met: ratio <= 1 });
  return Object.entries({
    'times faster than plain': faster(plain.wallMs / rowfold.wallMs),
    'times faster than exact': faster(exact.wallMs / rowfold.wallMs),
    "write units, over exact's": noDearer(rowfold.writeUnits / exact.writeUnits),
    "price of writes and reads, over exact's": noDearer(rowfold.price / exact.price),
  }).map(([what, verdict]) => [`batches of ${size}: ${what}`, verdict]);
})));
process.exit(0);
