// The hand-written views made exact: a record's updates go in one transaction with a marker, which must not exist yet.
//
// Concurrency: transactions run at once unless they share a row, and those that do take turns in the stream's order.
// DynamoDB cancels a transaction that meets another on a row, and bills it. An emulator does not, so sending them all
// at once would win time here that it loses on AWS. Most records change one of three status rows, so few run together.
import { setTimeout as sleep } from 'node:timers/promises';
import { DynamoDBClient, TransactWriteItemsCommand, TransactionCanceledException } from '@aws-sdk/client-dynamodb';
import { updates } from './deltas.mjs';
import { serve, table } from './runtime.mjs';

/** @import { Update } from './deltas.mjs' */
/** @import { Change } from './runtime.mjs' */

/** A transaction takes 100 actions, and one is the marker. */
const MOST_ROWS = 99;
const ATTEMPTS = 8;
/** A marker must outlive the day for which a stream keeps its record. */
const MARKER_SECONDS = 2 * 86_400;
/** The SDK retries no cancelled transaction. Conflicts come from the functions of other shards. */
const PASSING = new Set(['None', 'TransactionConflict', 'ThrottlingError', 'ProvisionedThroughputExceeded']);
const client = new DynamoDBClient({});

/**
 * @param {string} marker
 * @param {Update[]} rows
 */
async function commit(marker, rows) {
  const expires = { N: String(Math.floor(Date.now() / 1000) + MARKER_SECONDS) };
  const Put = { TableName: `${table}-state`, Item: { pk: { S: marker }, sk: { S: '#' }, expires }, ConditionExpression: 'attribute_not_exists(pk)' };
  const TransactItems = [{ Put }, ...rows.map((Update) => ({ Update }))];
  for (let attempt = 1; ; attempt++) {
    try {
      await client.send(new TransactWriteItemsCommand({ TransactItems, ReturnConsumedCapacity: 'TOTAL' }));
      return;
    } catch (error) {
      if (!(error instanceof TransactionCanceledException)) throw error;
      const reasons = (error.CancellationReasons ?? []).map(({ Code }) => Code ?? 'None');
      if (reasons[0] === 'ConditionalCheckFailed') return;
      if (attempt === ATTEMPTS || !reasons.every((reason) => PASSING.has(reason))) throw error;
      await sleep(Math.random() * 10 * 2 ** attempt);
    }
  }
}

serve(async (/** @type {{ Records: Change[] }} */ { Records }) => {
  /** @type {Map<string, Promise<void>>} The last transaction in line for each row. */
  const turns = new Map();
  /** @type {Set<string>} */
  const failed = new Set();
  for (const record of Records) {
    const left = updates(record);
    // An order with more rows than fit goes in parts, each with a marker of its own.
    for (let part = 0; left.length > 0; part++) {
      const rows = left.splice(0, MOST_ROWS);
      const done = Promise.all(rows.map(({ Key }) => turns.get(Key.pk.S)))
        .then(() => commit(`${record.eventID}#${part}`, rows))
        .catch((error) => {
          console.error(error);
          failed.add(record.dynamodb.SequenceNumber);
        });
      for (const { Key } of rows) turns.set(Key.pk.S, done);
    }
  }
  await Promise.all(turns.values());
  return { batchItemFailures: [...failed].map((itemIdentifier) => ({ itemIdentifier })) };
});
