// node driver.mjs READER TABLE [document] makes the calls on standard input with a compiled reader, and prints what
// each one gives. languages.py describes the JSON.

import process from "node:process";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";

const [path = "", table, flavour] = process.argv.slice(2);
const { openViews, Decimal, ReadError } = await import(pathToFileURL(path).href);
const client = new DynamoDBClient();
const views = openViews(flavour === "document" ? DynamoDBDocumentClient.from(client) : client, table);

/** @type {(name: string, value: unknown) => unknown} */
function revive(_, value) {
  if (typeof value !== "object" || value === null) return value;
  if ("$number" in value) return Number(value.$number);
  if ("$bigint" in value) return BigInt(String(value.$bigint));
  if ("$decimal" in value) return new Decimal(value.$decimal);
  if ("$bytes" in value) return Uint8Array.from(Buffer.from(String(value.$bytes), "hex"));
  return "$date" in value ? new Date(String(value.$date)) : value;
}

/** @type {(this: Record<string, unknown>, name: string) => unknown} */
const replace = function (name) {
  const value = this[name];
  if (typeof value === "number") return { $number: String(value) };
  if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString("hex") };
  return value instanceof Decimal ? { $decimal: String(value) } : (value ?? null);
};

/** @param {string} line */
async function call(line) {
  const { view, method, args } = JSON.parse(line, revive);
  const result = views[view][method](...args);
  if (method !== "iterate") return result;
  const rows = [];
  for await (const row of result) rows.push(row);
  return rows;
}

for await (const line of createInterface({ input: process.stdin })) {
  const answer = await call(line).then(
    (result) => ({ result }),
    (error) => (error instanceof ReadError ? { refusal: error.message } : { failure: error.stack }),
  );
  console.log(JSON.stringify(answer, replace));
}
client.destroy();
