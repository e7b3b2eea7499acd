// Reads the example's rows with the plain AWS SDK, and prints them as JSON lines.

import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient, GetCommand, paginateQuery } from "@aws-sdk/lib-dynamodb";

/** @typedef {Record<string, unknown>} Row */

const USAGE = `usage: node read.mjs TABLE customer ID
       node read.mjs TABLE days FIRST LAST`;

const client = DynamoDBDocumentClient.from(new DynamoDBClient());

/**
 * A string as it stands in `pk` or `sk`: every character up to `%` is escaped.
 * @param {string} text
 */
function keyPart(text) {
  /** @param {string} character */
  const escape = (character) => "%" + character.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0");
  return Array.from(text, (character) => (character <= "%" ? escape(character) : character)).join("") || "%";
}

/**
 * The rows among some items, without their keys and bookkeeping. An item with no columns is not a row.
 * @param {Row[]} items
 * @returns {Row[]}
 */
function rowsOf(items) {
  /** @param {[string, unknown]} attribute */
  const isColumn = ([name]) => name !== "pk" && name !== "sk" && !name.startsWith("_rowfold");
  return items
    .map((item) => Object.entries(item).filter(isColumn))
    .filter((columns) => columns.length > 0)
    .map((columns) => Object.fromEntries(columns));
}

/**
 * One GetItem. A customer with no orders has no row.
 * @param {string} table
 * @param {string} customer
 */
async function customerTotals(table, customer) {
  const key = { pk: `customer_totals#${keyPart(customer)}`, sk: "#" };
  const { Item } = await client.send(new GetCommand({ TableName: table, Key: key }));
  return rowsOf(Item ? [Item] : []);
}

/**
 * One Query, for the days from `first` through `last`.
 * @param {string} table
 * @param {string} first
 * @param {string} last
 */
async function dailyRevenue(table, first, last) {
  const query = {
    TableName: table,
    KeyConditionExpression: "pk = :view AND sk BETWEEN :first AND :last",
    ExpressionAttributeValues: { ":view": "daily_revenue", ":first": keyPart(first), ":last": keyPart(last) },
  };
  const rows = [];
  for await (const page of paginateQuery({ client }, query)) {
    rows.push(...rowsOf(page.Items ?? []));
  }
  return rows;
}

/** @param {string[]} words */
function read([table, question, first, last]) {
  if (table && question === "customer" && first !== undefined) return customerTotals(table, first);
  if (table && question === "days" && first && last) return dailyRevenue(table, first, last);
  console.error(USAGE);
  return process.exit(2);
}

for (const row of await read(process.argv.slice(2))) {
  console.log(JSON.stringify(row));
}
