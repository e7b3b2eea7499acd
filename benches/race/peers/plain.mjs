// The usual hand-written views: an UpdateItem with ADD for each row that a record changes.
// A record that is delivered again is added again.
//
// Concurrency: 50 updates at a time, which is the size of the SDK's pool of sockets. Additions give the same sum in
// any order, and DynamoDB queues plain writes to one row without refusing any, so nothing waits for anything else.
import { DynamoDBClient, UpdateItemCommand } from '@aws-sdk/client-dynamodb';
import { updates } from './deltas.mjs';
import { serve } from './runtime.mjs';

/** @import { Change } from './runtime.mjs' */

const AT_ONCE = 50;
const client = new DynamoDBClient({});

serve(async (/** @type {{ Records: Change[] }} */ { Records }) => {
  const queue = Records.flatMap((record) => updates(record).map((update) => ({ record, update }))).values();
  /** @type {Set<string>} */
  const failed = new Set();
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (const { record, update } of queue) {
      await client.send(new UpdateItemCommand({ ...update, ReturnConsumedCapacity: 'TOTAL' })).catch((error) => {
        console.error(error);
        failed.add(record.dynamodb.SequenceNumber);
      });
    }
  }));
  return { batchItemFailures: [...failed].map((itemIdentifier) => ({ itemIdentifier })) };
});
