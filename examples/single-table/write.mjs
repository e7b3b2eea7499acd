// Creates a table like `shop`, with a stream, and makes the writes that feed.jsonl records.

import { readFile } from "node:fs/promises";
import { DynamoDB, ResourceInUseException, waitUntilTableExists } from "@aws-sdk/client-dynamodb";

/** @typedef {Record<string, import("@aws-sdk/client-dynamodb").AttributeValue>} Item */

const [TableName] = process.argv.slice(2);
if (!TableName) {
  console.error("usage: node write.mjs NEW_TABLE");
  process.exit(2);
}

const client = new DynamoDB();
try {
  await client.createTable({
    TableName,
    BillingMode: "PAY_PER_REQUEST",
    AttributeDefinitions: [
      { AttributeName: "PK", AttributeType: "S" },
      { AttributeName: "SK", AttributeType: "S" },
    ],
    KeySchema: [
      { AttributeName: "PK", KeyType: "HASH" },
      { AttributeName: "SK", KeyType: "RANGE" },
    ],
    StreamSpecification: { StreamEnabled: true, StreamViewType: "NEW_IMAGE" },
  });
} catch (error) {
  if (!(error instanceof ResourceInUseException)) throw error;
  // It might hold real data under the same keys.
  console.error(`table ${TableName} exists already; name a new one`);
  process.exit(2);
}
await waitUntilTableExists({ client, minDelay: 1, maxWaitTime: 120 }, { TableName });

const feed = await readFile(new URL("feed.jsonl", import.meta.url), "utf8");
for (const line of feed.trim().split("\n")) {
  /** @type {{ Keys: Item, NewImage?: Item }} */
  const { Keys, NewImage } = JSON.parse(line).dynamodb;
  await (NewImage ? client.putItem({ TableName, Item: NewImage }) : client.deleteItem({ TableName, Key: Keys }));
}
