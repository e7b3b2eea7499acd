// Runs the real binary in a temporary folder, and opens its page in Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

/** @import { Browser, BrowserContextOptions, Locator, Page } from "playwright-core" */

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const BINARY = path.resolve(process.env.ROWFOLD_BINARY || path.join(ROOT, "target/debug/rowfold"));
const PATIENCE_MS = 30_000;

/** The binary gets none of the caller's settings or credentials. */
const ENVIRONMENT = {
  AWS_ACCESS_KEY_ID: "dummy",
  AWS_SECRET_ACCESS_KEY: "dummy",
  AWS_REGION: "us-east-1",
  AWS_EC2_METADATA_DISABLED: "true",
};

function findChromium() {
  const folders = (process.env.PATH ?? "").split(path.delimiter);
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) =>
    folders.map((folder) => path.join(folder, name)),
  );
  const found = process.env.CHROMIUM || candidates.find((file) => fs.existsSync(file));
  assert.ok(found, "Chromium is not on PATH. Install it, or set CHROMIUM to its executable.");
  return found;
}

export function launch() {
  return chromium.launch({
    executablePath: findChromium(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
}

/** A user's folder, with the servers and pages that were started for it. */
export class Project {
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "rowfold-page-"));
  /**
   * Console errors, which include breaches of the content security policy, and requests to other places.
   * @type {string[]}
   */
  faults = [];
  /** @type {(() => Promise<unknown>)[]} */
  #cleanups = [];
  #browser;

  /** @param {Browser} browser */
  constructor(browser) {
    this.#browser = browser;
  }

  get #options() {
    return { cwd: this.folder, env: { ...ENVIRONMENT, HOME: this.folder } };
  }

  /** @param {string[]} words */
  run(...words) {
    return execFileSync(BINARY, words, { ...this.#options, encoding: "utf8", stdio: "pipe" });
  }

  /**
   * Replaces a file in one step, so that `dev` never reads half of it.
   * @param {string} name
   * @param {string} text
   */
  save(name, text) {
    const file = path.join(this.folder, name);
    fs.writeFileSync(`${file}.new`, text);
    fs.renameSync(`${file}.new`, file);
  }

  /** @param {string} name */
  read(name) {
    return fs.readFileSync(path.join(this.folder, name), "utf8");
  }

  /**
   * Changes the first match in the SQL.
   * @param {string} old
   * @param {string} replacement
   */
  edit(old, replacement) {
    const sql = this.read("views.sql");
    assert.ok(sql.includes(old), `views.sql lacks ${old}`);
    this.save(
      "views.sql",
      sql.replace(old, () => replacement),
    );
  }

  /**
   * Starts `dev` or `ui`, and waits for its address.
   * @param {string[]} words
   */
  async serve(...words) {
    const child = spawn(BINARY, [...words, "--json"], { ...this.#options, stdio: ["ignore", "pipe", "pipe"] });
    const closed = once(child, "close");
    const stop = async () => {
      child.kill("SIGKILL");
      await closed;
    };
    this.#cleanups.push(stop);
    let errors = "";
    child.stderr.on("data", (chunk) => (errors += chunk));
    const first = once(createInterface(child.stdout), "line", { signal: AbortSignal.timeout(PATIENCE_MS) });
    const [line] = await Promise.race([first, closed.then(() => assert.fail(`The server ended: ${errors}`))]);
    return { url: String(JSON.parse(line).url), stop };
  }

  /** @param {string} url @param {BrowserContextOptions & {prepare?: (page: Page) => Promise<unknown>}} options */
  async open(url, { prepare, ...options } = {}) {
    const context = await this.#browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
    this.#cleanups.push(() => context.close());
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    const prefix = new URL(".", url).href;
    page.on("pageerror", (error) => this.faults.push(String(error)));
    page.on("console", (message) => {
      if (["error", "warning"].includes(message.type())) this.faults.push(message.text());
    });
    context.on("request", (request) => {
      if (!request.url().startsWith(prefix)) this.faults.push(`A request went to ${request.url()}`);
    });
    await prepare?.(page);
    await page.goto(url);
    return page;
  }

  /**
   * Serves the starter with `dev`.
   * @param {string} fragment
   * @param {Parameters<Project["open"]>[1]} [options]
   */
  async starter(fragment = "", options) {
    this.run("init", "--starter");
    return this.open((await this.serve("dev", "items.jsonl")).url + fragment, options);
  }

  /**
   * Serves SQL with `dev`, over items of a table `t` whose key is `id`.
   * @param {string} sql
   * @param {(object | string)[]} items Each is an object, or its JSON.
   */
  async dev(sql, items, fragment = "") {
    this.save("views.sql", sql);
    this.save("t.jsonl", items.map((item) => (typeof item === "string" ? item : JSON.stringify(item))).join("\n"));
    return this.open((await this.serve("dev", "t.jsonl", "--key", "t=id")).url + fragment);
  }

  async close() {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
    fs.rmSync(this.folder, { recursive: true });
  }
}

/**
 * Waits until a reading has the expected value, or matches it.
 * @param {() => Promise<unknown>} read
 * @param {unknown} expected
 */
export async function eventually(read, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  /** @param {unknown} value */
  const fits = (value) =>
    expected instanceof RegExp ? expected.test(String(value)) : isDeepStrictEqual(value, expected);
  let actual = await read();
  while (!fits(actual) && Date.now() < deadline) {
    await delay(25);
    actual = await read();
  }
  if (expected instanceof RegExp) assert.match(String(actual), expected);
  else assert.deepEqual(actual, expected);
}

/**
 * Waits until an element's visible text matches. White space counts as one blank.
 * @param {Locator} locator
 * @param {RegExp} pattern
 */
export function shows(locator, pattern) {
  return eventually(async () => (await locator.allInnerTexts()).join(" ").replace(/\s+/g, " "), pattern);
}

/**
 * The text of a table's cells, without the buttons that open rows.
 * @param {Page} page
 */
export function cells(page, label = "Rows") {
  return page
    .locator(`table[aria-label="${label}"] tbody tr`)
    .evaluateAll((rows) =>
      rows.map((row) => Array.from(row.querySelectorAll("td:not(.opener)"), (cell) => cell.textContent)),
    );
}

/**
 * A view's box in the graph.
 * @param {Page} page
 * @param {string} name
 */
export function node(page, name) {
  return page.locator(".node").filter({ has: page.getByText(name, { exact: true }) });
}

/** @param {Page} page @param {string} name */
export function openTab(page, name) {
  return page.getByRole("tab", { name }).click();
}

/**
 * Waits until an element has the focus.
 * @param {Locator} locator
 */
export function hasFocus(locator) {
  return eventually(() => locator.evaluate((element) => element === document.activeElement), true);
}
