/** Reads the rows of rowfold views from DynamoDB. */

import { GetItemCommand, QueryCommand } from "@aws-sdk/client-dynamodb";
import type { AttributeValue, DynamoDBClient } from "@aws-sdk/client-dynamodb";

/** A `DynamoDBClient` or a `DynamoDBDocumentClient`. */
export type Client = Pick<DynamoDBClient, "send">;

/** What a column can hold. A set is read as an array. */
export type Value = null | boolean | number | Decimal | string | Uint8Array | Value[] | { [name: string]: Value };
export type Numeric = number | bigint | Decimal;
/** A `Date`, or text such as `2026-01`, `2026-01-05` or `2026-01-05T09:30:00+01:00`. */
export type Time = Date | string;
export type Scalar = boolean | Numeric | string | Uint8Array;
/** The values of an item's key, in order. */
export type Several<Last = never> = Scalar | null | Last | readonly (Scalar | null | Last)[];

/** From one value up to another, which is left out. Either may be missing. */
export interface Range<T> {
  from?: T | undefined;
  to?: T | undefined;
}

export interface GetOptions {
  /** Makes a strongly consistent read, which costs twice as much. */
  consistent?: boolean | undefined;
}

export interface TopOptions extends GetOptions {
  /** Goes on after the page that gave this cursor. */
  cursor?: string | undefined;
}

export interface QueryOptions extends TopOptions {
  descending?: boolean | undefined;
  /** The most rows to read. The default is all of them. */
  limit?: number | undefined;
}

export interface Page<Row> {
  rows: Row[];
  /** It is set only if more rows follow. */
  cursor: string | undefined;
}

/** A read that cannot be made as it was asked for. */
export class ReadError extends Error {
  override name = "ReadError";
}

/** A number that has too many digits for a JavaScript number. */
export class Decimal {
  /** The plain decimal, such as `-12345678901234567890.5`. */
  readonly digits: string;

  constructor(digits: string) {
    this.digits = plainNumber(parseNumber(digits));
  }

  toString(): string {
    return this.digits;
  }

  toJSON(): string {
    return this.digits;
  }
}

export class View<Row, Key, Query> {
  protected readonly shape: Shape;
  private readonly client: Client;
  private readonly table: string;

  constructor(client: Client, table: string, shape: Shape) {
    this.client = client;
    this.table = table;
    this.shape = shape;
  }

  /** The row with this key, if there is one. */
  async get(key: Key, options: GetOptions = {}): Promise<Row | undefined> {
    const { pk, sort } = await locate(this.shape, key, "get");
    const Key = { pk: { S: pk }, sk: { S: await shorten(sort.join("#") || "#", 1024) } };
    const input = { TableName: this.table, Key, ConsistentRead: options.consistent ?? false };
    const { Item } = await this.client.send(new GetItemCommand(input));
    return Item && (decodeRow(this.shape, Item) as Row | undefined);
  }

  /** Rows of one partition, in the order of their keys. The last part that is given may be a range. */
  async query(where: Query, options: QueryOptions = {}): Promise<Page<Row>> {
    return this.page(await findSpan(this.shape, where), options);
  }

  /** The same rows as `query` gives, fetched as they are needed. */
  async *iterate(where: Query, options: QueryOptions = {}): AsyncGenerator<Row, void, undefined> {
    let left = checkLimit(options.limit);
    for await (const [, row] of this.read(await findSpan(this.shape, where), options, left)) {
      yield row;
      if (--left === 0) return;
    }
  }

  protected async page(span: Span, options: QueryOptions): Promise<Page<Row>> {
    const limit = checkLimit(options.limit);
    const rows: Row[] = [];
    let last = "";
    // One more row shows whether there is another page.
    for await (const [sk, row] of this.read(span, options, limit + 1)) {
      if (rows.length === limit) return { rows, cursor: await makeCursor(span, options, last) };
      rows.push(row);
      last = sk;
    }
    return { rows, cursor: undefined };
  }

  private async *read(span: Span, options: QueryOptions, wanted: number): AsyncGenerator<[string, Row]> {
    const { pk, low, high, holds } = span;
    const after = options.cursor === undefined ? undefined : await readCursor(span, options, options.cursor);
    let start: Item | undefined = after === undefined ? undefined : { pk: { S: pk }, sk: { S: after } };
    const condition = high ? " AND sk BETWEEN :low AND :high" : low ? " AND sk >= :low" : "";
    // Records that are not rows count towards DynamoDB's limit, so each request asks for twice as many.
    for (let limit = wanted; ; limit *= 2) {
      const command = new QueryCommand({
        TableName: this.table,
        KeyConditionExpression: `pk = :pk${condition}`,
        ExpressionAttributeValues: {
          ":pk": { S: pk },
          ...(low ? { ":low": { S: low } } : {}),
          ...(high ? { ":high": { S: high } } : {}),
        },
        ScanIndexForward: !options.descending,
        ConsistentRead: options.consistent ?? false,
        ...(limit < 2 ** 31 ? { Limit: limit } : {}),
        ...(start ? { ExclusiveStartKey: start } : {}),
      });
      const { Items = [], LastEvaluatedKey } = await this.client.send(command);
      for (const item of Items) {
        const [sk, row] = [item["sk"]?.S ?? "", decodeRow(this.shape, item)];
        if (row && (holds?.(sk) ?? true)) yield [sk, row as Row];
      }
      if (!LastEvaluatedKey) return;
      start = LastEvaluatedKey;
    }
  }
}

export class RankedView<Row, Key, Query> extends View<Row, Key, Query> {
  /** The first rows by the view's `ORDER BY`. */
  async top(limit: number, options: TopOptions = {}): Promise<Page<Row>> {
    return this.page({ pk: `${this.shape.name}:top` }, { ...options, limit });
  }
}

export class PartitionRankedView<Row, Key, Query, Partition> extends View<Row, Key, Query> {
  /** The first rows of one partition by the view's `ORDER BY`. */
  async top(limit: number, partition: Partition, options: TopOptions = {}): Promise<Page<Row>> {
    const { name } = this.shape;
    const { pk } = await locate(this.shape, partition, "top");
    return this.page({ pk: await shorten(`${name}:top${pk.slice(name.length)}`, 2048) }, { ...options, limit });
  }
}

function checkLimit(limit: number | undefined): number {
  if (limit === undefined || (Number.isInteger(limit) && limit > 0)) return limit ?? Infinity;
  throw new ReadError(`a limit is a whole number from 1, not ${describe(limit)}`);
}

// Keys

interface Shape {
  name: string;
  columns: string[];
  key: Part[];
  /** How many of the key's values make up `pk`. */
  partition: number;
}

interface Part {
  name: string;
  kind: "string" | "number" | "integer" | "boolean" | "binary" | "time" | "microseconds" | "any" | "several";
  nullable: boolean;
  buckets?: { width: bigint; origin: bigint } | { unit: string; zone: string };
}

/** The records of a partition from `low` to `high`, of which `holds` may leave some out. */
interface Span {
  pk: string;
  low?: string;
  high?: string | undefined;
  holds?: (sk: string) => boolean;
}

/** Only about this many bytes of an overlong `sk` are stored as they are. */
const LONGEST_BOUND = 880;

/** Checks the parts that a read gives, and encodes them. */
async function locate(shape: Shape, where: unknown, read: "get" | "query" | "top") {
  const names = shape.key.map(({ name }) => `\`${name}\``).join(", ");
  const refuse = (cause: string) => new ReadError(`${shape.name}: ${cause}; its key has ${names || "no parts"}`);
  if (!isRecord(where)) throw refuse(`a key is an object of named parts, not ${describe(where)}`);
  const given = new Map(Object.entries(where).filter(([, value]) => value !== undefined));
  const unknown = [...given.keys()].find((name) => !shape.key.some((part) => part.name === name));
  if (unknown !== undefined) throw refuse(`\`${unknown}\` is not a part of the key`);

  const encoded: string[] = [];
  let missing: Part | undefined;
  let ranged: { part: Part; range: Record<string, unknown> } | undefined;
  for (const part of shape.key) {
    if (!given.has(part.name)) {
      missing ??= part;
      continue;
    }
    if (missing) throw refuse(`\`${missing.name}\` is missing, and comes before \`${part.name}\``);
    const value = given.get(part.name);
    for (const one of part.kind === "several" && Array.isArray(value) ? value : [value]) {
      const inSk = encoded.length >= shape.partition;
      if (ranged) throw refuse(`nothing can follow the range of \`${ranged.part.name}\``);
      if (inSk && read === "top") throw refuse(`top takes only the partition, and \`${part.name}\` goes beyond it`);
      if (!isRecord(one)) encoded.push(about(shape, part, () => encodePart(part, one, inSk)));
      else if (!inSk) throw refuse(`\`${part.name}\` picks the partition, so it takes a value and not a range`);
      else if (read === "get") throw refuse(`get takes a value for \`${part.name}\`, and only a query takes a range`);
      else ranged = { part, range: one };
    }
  }
  if (missing && read === "get") throw refuse(`\`${missing.name}\` is missing, and get needs the whole key`);
  if (encoded.length < shape.partition) {
    throw refuse(missing ? `\`${missing.name}\` is missing, and picks the partition` : "too few values are given");
  }
  const pk = await shorten([shape.name, ...encoded.slice(0, shape.partition)].join("#"), 2048);
  const isWhole = !missing && !ranged && shape.key.every(({ kind }) => kind !== "several");
  return { pk, sort: encoded.slice(shape.partition), ranged, isWhole };
}

/** Says in an error which view and part it is about. */
function about<T>(shape: Shape, part: Part, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof ReadError ? new ReadError(`${shape.name}: \`${part.name}\`: ${error.message}`) : error;
  }
}

async function findSpan(shape: Shape, where: unknown): Promise<Span> {
  const { pk, sort, ranged, isWhole } = await locate(shape, where, "query");
  const leading = sort.join("#");
  if (isWhole && leading) {
    const sk = await shorten(leading, 1024);
    return { pk, low: sk, high: sk };
  }
  // `#` comes between parts, and whatever else can follow a part sorts after `$`.
  let span: Span = leading ? { pk, low: leading, high: `${leading}$` } : { pk };
  if (ranged) span = about(shape, ranged.part, () => narrow(span, sort, ranged.part, ranged.range));
  if ([span.low, span.high].some((bound = "") => utf8(bound).length > LONGEST_BOUND)) {
    throw new ReadError(`${shape.name}: a query cannot go by more than ${LONGEST_BOUND} bytes of a sort key; use get`);
  }
  return span;
}

/** Narrows the span of the leading parts to a range of the next. */
function narrow(span: Span, leading: string[], part: Part, range: Record<string, unknown>): Span {
  const { from, to, ...others } = range;
  const [other] = Object.keys(others);
  if (other !== undefined) throw new ReadError(`a range has \`from\` and \`to\`, and no \`${other}\``);
  if (from === null || to === null) throw new ReadError("a range cannot start or end at null; leave that end out");
  if (from === undefined && to === undefined) return span;
  const prefix = leading.map((text) => `${text}#`).join("");
  const empty = "the range is empty, since `to` is left out and is not after `from`";

  if (part.kind === "time") {
    const start = from === undefined ? undefined : bucketStart(part, parseTime(part, from));
    const end = to === undefined ? undefined : parseTime(part, to);
    if (start !== undefined && end !== undefined && start >= end) throw new ReadError(empty);
    // As text, times sort only to the second. So this reads whole seconds, and then compares the times.
    const holds = (sk: string) => {
      const time = parseTime(part, sk.split("#")[leading.length]);
      return (start === undefined || start <= time) && (end === undefined || time < end);
    };
    const high = end === undefined ? ":" : wholeSeconds(end) + (end % SECOND ? "~" : "");
    return { pk: span.pk, low: prefix + (start === undefined ? "0" : wholeSeconds(start)), high: prefix + high, holds };
  }

  const [start, end] = [from, to].map((bound) => (bound === undefined ? undefined : encodePart(part, bound, true)));
  const [least, beyond] = extent(start ?? end ?? "");
  if (end && extent(end)[0] !== least) throw new ReadError("the ends of a range must have the same type");
  if (end && hex(utf8(start ?? least)) >= hex(utf8(end))) throw new ReadError(empty);
  const last = end ?? beyond;
  const high = last === undefined ? span.high : prefix + last;
  return { pk: span.pk, low: prefix + (start ?? least), high, holds: (sk) => sk !== high };
}

/** What the encoded values of this one's type lie between. Strings come last. */
function extent(encoded: string): [string, string?] {
  if (encoded.startsWith("!")) return encoded.startsWith("!x") ? ["!x", "!y"] : ["!false", "!u"];
  return encoded.startsWith("$") ? ["$", "%"] : ["%"];
}

function encodePart(part: Part, value: unknown, inSk: boolean): string {
  const { kind } = part;
  const takes = (...kinds: Part["kind"][]) => [...kinds, "any", "several"].includes(kind);
  if (value === null) {
    if (part.nullable || kind === "several") return "!";
    throw new ReadError("it is never null");
  }
  if (kind === "time") return spellTime(part, bucketStart(part, parseTime(part, value)));
  if (kind === "microseconds") return encodeNumber(parseNumber(String(parseTime(part, value))), inSk);
  if (typeof value === "boolean" && takes("boolean")) return `!${value}`;
  if (value instanceof Uint8Array && takes("binary")) return `!x${hex(value)}`;
  if (typeof value === "string" && takes("string")) {
    if (/\p{Surrogate}/u.test(value)) throw new ReadError("the string has half of a surrogate pair");
    return value.replace(/[^&-\uffff]/g, (char) => `%${hex(utf8(char)).toUpperCase()}`) || "%";
  }
  const isNumeric = typeof value === "number" || typeof value === "bigint" || value instanceof Decimal;
  if (isNumeric && takes("number", "integer")) {
    const number = parseNumber(String(value));
    if (kind !== "integer" || number.digits.length <= number.magnitude) return encodeNumber(number, inSk);
  }
  const wanted = takes() ? "a string, number, boolean or binary value" : `a value of the type ${kind}`;
  throw new ReadError(`expected ${wanted}, found ${describe(value)}`);
}

async function shorten(key: string, limit: number): Promise<string> {
  if (utf8(key).length <= limit) return key;
  const { read } = new TextEncoder().encodeInto(key, new Uint8Array(900));
  return `${key.slice(0, read)}%%${await sha256(key)}`;
}

/** A cursor is the last row's `sk`, after a checksum that ties it to its query. */
async function makeCursor({ pk, low, high }: Span, { descending }: QueryOptions, sk: string): Promise<string> {
  const checksum = await sha256([pk, low ?? "", high ?? "", descending ? "down" : "up", sk].join("\n"));
  return checksum.slice(0, 8) + hex(utf8(sk));
}

async function readCursor(span: Span, options: QueryOptions, cursor: string): Promise<string> {
  const pairs = String(cursor).slice(8).match(/../g) ?? [];
  const bytes = Uint8Array.from(pairs, (pair) => parseInt(pair, 16));
  const sk = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  if (cursor === (await makeCursor(span, options, sk))) return sk;
  throw new ReadError("the cursor does not come from this query");
}

// Numbers

/** The number 0.`digits` times ten to the `magnitude`. Zero has no digits. */
interface Digits {
  sign: string;
  digits: string;
  magnitude: number;
}

function parseNumber(text: string): Digits {
  const match = /^([-+]?)(\d*)(?:\.(\d*))?(?:e([-+]?\d+))?$/i.exec(text);
  const [, sign, whole = "", fraction = "", exponent = "0"] = match ?? [];
  if (!whole && !fraction) throw new ReadError(`${describe(text)} is not a finite number`);
  const trimmed = (whole + fraction).replace(/^0+/, "");
  if (!trimmed) return { sign: "", digits: "", magnitude: 0 };
  const [digits, magnitude] = [trimmed.replace(/0+$/, ""), trimmed.length - fraction.length + Number(exponent)];
  if (digits.length > 38 || magnitude < -129 || magnitude > 126) {
    throw new ReadError(`${text} does not fit DynamoDB, whose numbers have 38 digits and lie from 1E-130 to 1E+126`);
  }
  return { sign: sign === "-" ? "-" : "", digits, magnitude };
}

function plainNumber({ sign, digits, magnitude }: Digits): string {
  if (magnitude >= digits.length) return sign + (digits.padEnd(magnitude, "0") || "0");
  if (magnitude <= 0) return `${sign}0.${"0".repeat(-magnitude)}${digits}`;
  return `${sign}${digits.slice(0, magnitude)}.${digits.slice(magnitude)}`;
}

function encodeNumber(number: Digits, inSk: boolean): string {
  const { sign, digits, magnitude } = number;
  if (!inSk) return `$${plainNumber(number)}`;
  if (!sign) return digits ? `$${500 + magnitude}.${digits}` : "$350";
  const complement = digits.replace(/\d/g, (digit) => String(9 - Number(digit)));
  return `$${String(200 - magnitude).padStart(3, "0")}.${complement}~`;
}

function decodeNumber(text: string): number | Decimal {
  const number = Number(text);
  if (String(number) === text) return number;
  const exact = new Decimal(text);
  return Math.abs(number) < 1e126 && plainNumber(parseNumber(String(number))) === exact.digits ? number : exact;
}

// Times, as microseconds since 1970. A local time is counted as if it were in UTC.

const SECOND = 1_000_000n;
const DAY = 86_400n * SECOND;
const TIME = /^(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(?:\.(\d+))?)?(Z|[-+]\d\d(?::?[0-5]\d)?)?)?)?)?$/;
const zoneFormats = new Map<string, Intl.DateTimeFormat>();

function parseTime({ buckets }: Part, value: unknown): bigint {
  const text = value instanceof Date ? value.toJSON() : value;
  const match = typeof text === "string" ? TIME.exec(text.toUpperCase()) : null;
  const [, year, month = "01", day = "01", minute = "00:00", second = "00", fraction = "", offset] = match ?? [];
  const seconds = `${year}-${month}-${day}T${minute}:${second}`;
  const date = new Date(`${seconds}Z`);
  // A `Date` takes 30 February for a day in March.
  if (!match || !date.toJSON()?.startsWith(seconds)) {
    throw new ReadError(`expected a Date or text like 2026-01-05 or 2026-01-05T09:30:00Z, found ${describe(value)}`);
  }
  const local = fromDate(date) + BigInt(fraction.padEnd(6, "0").slice(0, 6));
  if (offset) return local - parseOffset(offset);
  return buckets && "zone" in buckets ? fromLocal(local, buckets.zone) : local;
}

function parseOffset(text: string): bigint {
  const [hours = 0, minutes = 0, seconds = 0] = (text.match(/\d\d/g) ?? []).map(Number);
  return BigInt(hours * 3600 + minutes * 60 + seconds) * (/[-\u2212]/.test(text) ? -SECOND : SECOND);
}

function offsetAt(time: bigint, timeZone: string): bigint {
  const format = zoneFormats.get(timeZone) ?? new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" });
  zoneFormats.set(timeZone, format);
  return parseOffset(format.format(toDate(time)).split("GMT")[1] ?? "");
}

/** A local time that occurs twice is the first, and one that is skipped moves forward with the clocks. */
function fromLocal(local: bigint, zone: string): bigint {
  const [before, after] = [offsetAt(local - DAY, zone), offsetAt(local + DAY, zone)];
  return local - ([before, after].find((offset) => offsetAt(local - offset, zone) === offset) ?? before);
}

function bucketStart({ buckets }: Part, time: bigint): bigint {
  if (!buckets) return time;
  if ("width" in buckets) return floor(time - buckets.origin, buckets.width) + buckets.origin;
  const { unit, zone } = buckets;
  const offset = offsetAt(time, zone);
  const width = { second: SECOND, minute: 60n * SECOND, hour: 3600n * SECOND }[unit];
  if (width) {
    const local = floor(time + offset, width);
    return offsetAt(local - offset, zone) === offset ? local - offset : fromLocal(local, zone);
  }
  const day = toDate(floor(time + offset, DAY));
  const months = { month: 1, quarter: 3, year: 12 }[unit];
  if (months) day.setUTCMonth(day.getUTCMonth() - (day.getUTCMonth() % months), 1);
  if (unit === "week") day.setUTCDate(day.getUTCDate() - ((day.getUTCDay() + 6) % 7));
  return fromLocal(fromDate(day), zone);
}

/** A fixed bucket's start has as many places as any of them needs. Other times have no trailing zeros. */
function spellTime({ buckets }: Part, time: bigint): string {
  let fraction = String(time - floor(time, SECOND)).padStart(6, "0");
  if (buckets && "width" in buckets) {
    const needs = (unit: bigint) => buckets.width % unit || buckets.origin % unit;
    fraction = fraction.slice(0, needs(1000n) ? 6 : needs(SECOND) ? 3 : 0);
  } else {
    fraction = fraction.replace(/0+$/, "");
  }
  return `${wholeSeconds(time)}${fraction && "."}${fraction}Z`;
}

function wholeSeconds(time: bigint): string {
  const text = toDate(time).toISOString();
  if (!/^\d/.test(text)) throw new ReadError("the time is not between the years 0 and 9999");
  return text.slice(0, 19);
}

function floor(time: bigint, width: bigint): bigint {
  return time - (((time % width) + width) % width);
}

function toDate(time: bigint): Date {
  return new Date(Number(floor(time, 1000n) / 1000n));
}

function fromDate(date: Date): bigint {
  return BigInt(date.getTime()) * 1000n;
}

// Rows

type Item = Record<string, AttributeValue>;

const ESCAPED = "_rowfold_column_";

/** A record with no columns is not a row. */
function decodeRow(shape: Shape, item: Item): Record<string, Value> | undefined {
  if (Number(item["_rowfold_format"]?.N) > 1) {
    throw new ReadError(`${shape.name}: a newer rowfold wrote this row; run \`rowfold types\` again with that one`);
  }
  const stored = Object.entries(item).flatMap(([name, value]): [string, Value][] => {
    if (name.startsWith(ESCAPED)) return [[name.slice(ESCAPED.length), decode(value)]];
    return name === "pk" || name === "sk" || name.startsWith("_rowfold") ? [] : [[name, decode(value)]];
  });
  if (stored.length === 0) return undefined;
  // A column whose name starts like this only serves the view's ORDER BY.
  const shown = stored.filter(([name]) => !name.startsWith("_rowfold "));
  return Object.fromEntries([...shape.columns.map((name) => [name, null]), ...shown]);
}

function decode(value: AttributeValue | undefined): Value {
  // The AWS SDK can lose the value of an attribute that is named `__proto__`.
  if (!value) return null;
  if (value.N !== undefined) return decodeNumber(value.N);
  if (value.M) return Object.fromEntries(Object.entries(value.M).map(([name, member]) => [name, decode(member)]));
  const list = value.L?.map(decode) ?? value.SS ?? value.BS ?? value.NS?.map(decodeNumber);
  return list ?? value.S ?? value.BOOL ?? value.B ?? null;
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]" && !(value instanceof Decimal);
}

function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (value instanceof Date) return `the Date ${value.toJSON() ?? "that is invalid"}`;
  if (value instanceof Uint8Array) return "binary";
  return Array.isArray(value) ? "an array" : isRecord(value) ? "an object" : String(value);
}

function utf8(text: string) {
  return new TextEncoder().encode(text);
}

function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function sha256(text: string): Promise<string> {
  return hex(new Uint8Array(await crypto.subtle.digest("SHA-256", utf8(text))));
}
