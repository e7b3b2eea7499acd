// What the races share: the emulator's tables, a proxy before it, a Lambda Runtime API, and the summary (Linux only).
// A race's first argument is the port of an emulator on 127.0.0.1.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { CreateTableCommand, DynamoDBClient, paginateScan } from '@aws-sdk/client-dynamodb';
import { build } from 'esbuild';

/** @import { AddressInfo } from 'node:net' */
/** @import { CreateTableInput, TableDescription } from '@aws-sdk/client-dynamodb' */
/** @typedef {[program: string, ...args: string[]]} Argv */
/** @typedef {Record<string, number>} Figures */
/** @typedef {{ operation: string, request: Buffer, status: number, reply: Buffer[] }} Exchange */

const emulatorPort = process.argv[2];
if (!/^\d+$/.test(emulatorPort ?? '')) throw new Error('the first argument must be the port of a DynamoDB emulator');
export const ROUNDS = Number(process.env.ROUNDS ?? 5);
const DELAY_MS = Number(process.env.DELAY_MS ?? 10);

/** @param {string} address */
export const connect = (address) => new DynamoDBClient({
  endpoint: `http://${address}`, region: 'us-east-1', credentials: { accessKeyId: 'test', secretAccessKey: 'test' },
});
const db = connect(`127.0.0.1:${emulatorPort}`);

/** @param {http.IncomingMessage} message */
const body = async (message) => Buffer.concat(await message.toArray());
/** @param {http.RequestListener} handler */
const listen = async (handler) => {
  const server = http.createServer({ keepAliveTimeout: 600_000, requestTimeout: 0 }, handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return `127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`;
};

/** @type {Exchange[]} */
let traffic = [];
const agent = new http.Agent({ keepAlive: true, maxSockets: 64 });
/** Adds DELAY_MS to each request. It keeps requests and replies unparsed, so that counting costs no contender time. */
export const proxy = await listen(async (request, response) => {
  const operation = String(request.headers['x-amz-target']).replace(/.*\./, '');
  /** @type {Exchange} */
  const exchange = { operation, request: await body(request), status: 500, reply: [] };
  traffic.push(exchange);
  const options = { host: '127.0.0.1', port: emulatorPort, method: 'POST', headers: request.headers, agent };
  setTimeout(() => http
    .request(options, (answer) => {
      exchange.status = /** @type {number} */ (answer.statusCode);
      answer.on('data', (chunk) => exchange.reply.push(chunk)).pipe(response.writeHead(exchange.status, answer.headers));
    })
    .on('error', () => response.writeHead(500).end())
    .end(exchange.request), DELAY_MS);
});

/**
 * What passes through the proxy during some work.
 * @param {() => Promise<unknown>} work
 */
export async function trafficOf(work) {
  traffic = [];
  await work();
  return traffic.splice(0);
}

/**
 * @param {string} TableName
 * @param {Record<string, 'S' | 'N'>} keys The partition key, then the sort key.
 * @param {Partial<CreateTableInput>} [more]
 */
export async function createTable(TableName, keys, more) {
  const { TableDescription } = await db.send(new CreateTableCommand({
    TableName, BillingMode: 'PAY_PER_REQUEST',
    AttributeDefinitions: Object.entries(keys).map(([AttributeName, AttributeType]) => ({ AttributeName, AttributeType })),
    KeySchema: Object.keys(keys).map((AttributeName, place) => ({ AttributeName, KeyType: place ? 'RANGE' : 'HASH' })),
    ...more,
  }));
  return /** @type {TableDescription} */ (TableDescription);
}

/**
 * Creates a table for rows and its twin for state, and returns the name of the first.
 * @param {string} contender
 */
export async function createStore(contender) {
  const store = `${contender}-${Date.now()}`;
  for (const name of [store, `${store}-state`]) await createTable(name, { pk: 'S', sk: 'S' });
  return store;
}

/** @param {string} TableName */
export async function* scan(TableName) {
  for await (const page of paginateScan({ client: db }, { TableName, ConsistentRead: true })) yield* page.Items ?? [];
}

/**
 * Bundles files of peers/ as for a deploy, and returns the command that runs each.
 * @param {string[]} names
 * @returns {Promise<Record<string, Argv>>}
 */
export async function peers(...names) {
  await build({
    entryPoints: names.map((name) => `peers/${name}.mjs`), absWorkingDir: import.meta.dirname, outdir: 'out',
    bundle: true, minify: true, platform: 'node', mainFields: ['module', 'main'], outExtension: { '.js': '.cjs' }, logLevel: 'error',
    // tsconfig.json is for the linter, and must not change the bundles.
    tsconfigRaw: {},
  });
  return Object.fromEntries(names.map((name) => [name, [process.execPath, `${import.meta.dirname}/out/${name}.cjs`]]));
}

/**
 * Starts a function as Lambda would, with the proxy as its DynamoDB.
 * @param {Argv} argv
 * @param {string} store
 * @param {Record<string, string>} variables
 */
export async function start(argv, store, variables) {
  /** @type {(response: http.ServerResponse) => void} */
  let offer;
  /** @type {((text: string) => void) | undefined} */
  let reply;
  /** @type {Promise<http.ServerResponse>} */
  let waiting = new Promise((resolve) => { offer = resolve; });
  let invocations = 0;
  const api = await listen(async (request, response) => {
    if (request.url?.endsWith('/next')) return offer(response);
    const text = String(await body(request));
    response.writeHead(202).end();
    reply?.(text);
  });
  const child = spawn(argv[0], argv.slice(1), {
    stdio: ['ignore', 'ignore', 'inherit'],
    env: {
      AWS_LAMBDA_RUNTIME_API: api, AWS_LAMBDA_FUNCTION_NAME: 'race', AWS_LAMBDA_FUNCTION_VERSION: '1',
      AWS_LAMBDA_FUNCTION_MEMORY_SIZE: '1769', AWS_LAMBDA_LOG_STREAM_NAME: 'race', AWS_LAMBDA_LOG_GROUP_NAME: 'race',
      AWS_ENDPOINT_URL: `http://${proxy}`, AWS_REGION: 'us-east-1', AWS_ACCESS_KEY_ID: 'test', AWS_SECRET_ACCESS_KEY: 'test',
      AWS_EC2_METADATA_DISABLED: 'true', NODE_NO_WARNINGS: '1', ROWFOLD_STORE: `dynamodb://${store}`, ...variables,
    },
  });
  const stop = () => child.kill();
  // A race that fails must leave no function running.
  process.on('exit', stop);
  child.on('exit', (code, signal) => {
    process.off('exit', stop);
    if (!child.killed) throw new Error(`${argv.at(-1)} exited with ${code ?? signal}`);
  });
  /** @param {string} file */
  const proc = (file) => readFileSync(`/proc/${child.pid}/${file}`, 'utf8');
  return {
    stop,
    cpuMs: () => readdirSync(`/proc/${child.pid}/task`).reduce((ns, t) => ns + parseInt(proc(`task/${t}/schedstat`)), 0) / 1e6,
    peakMb: () => Number(/** @type {RegExpExecArray} */ (/VmHWM:\s+(\d+)/.exec(proc('status')))[1]) / 1024,
    /**
     * @param {string} event
     * @returns {Promise<string>}
     */
    async invoke(event) {
      const response = await waiting;
      waiting = new Promise((resolve) => { offer = resolve; });
      response.writeHead(200, {
        'lambda-runtime-aws-request-id': String(++invocations), 'lambda-runtime-deadline-ms': Date.now() + 60_000,
        'lambda-runtime-invoked-function-arn': 'arn:aws:lambda:us-east-1:000000000000:function:race',
      }).end(event);
      return new Promise((resolve) => { reply = resolve; });
    },
  };
}

/**
 * Delivers events one after another, as a shard does, and measures the function meanwhile.
 * @param {Awaited<ReturnType<typeof start>>} lambda
 * @param {string[]} events
 */
export async function deliver(lambda, events) {
  /** @type {string[]} */
  const replies = [];
  const [t0, cpu0] = [performance.now(), lambda.cpuMs()];
  const exchanges = await trafficOf(async () => {
    for (const event of events) replies.push(await lambda.invoke(event));
  });
  const figures = { wallMs: performance.now() - t0, cpuMs: lambda.cpuMs() - cpu0, peakMb: lambda.peakMb(), requests: exchanges.length };
  return { figures, replies, exchanges };
}

/** @type {Record<string, Figures[]>} */
const samples = {};
/**
 * @param {string} name
 * @param {string} workload
 * @param {Figures} figures
 */
export const record = (name, workload, figures) => ((samples[`${workload} / ${name}`] ??= []).push(figures));

/** @param {number[]} values At least one. */
const median = (values) => /** @type {number} */ (values.toSorted((a, b) => a - b)[values.length >> 1]);
/**
 * Figures are medians; a wrong row in any round is shown.
 * @param {Figures[]} runs
 * @param {string} key
 */
function summary(runs, key) {
  const values = runs.map((r) => /** @type {number} */ (r[key]));
  return key === 'wrongRows' ? Math.max(...values) : Math.round(median(values));
}

/**
 * Prints the summary of what was recorded, saves it under out/, and returns it by "workload / name".
 * @param {string} file
 */
export function report(file) {
  const results = Object.fromEntries(Object.keys(samples).sort().map((row) => {
    const runs = /** @type {[Figures, ...Figures[]]} */ (samples[row]);
    return [row, Object.fromEntries(Object.keys(runs[0]).map((key) => [key, summary(runs, key)]))];
  }));
  console.table(results);
  writeFileSync(`${import.meta.dirname}/out/${file}`, JSON.stringify(results));
  return results;
}
