// How the page follows saves of the SQL, a store that changes, and a server that goes away.

import assert from "node:assert/strict";
import { scenario } from "./scenario.js";
import { cells, eventually, hasFocus, node, openTab, shows } from "./support.js";

/** @import { Page } from "playwright-core" */

/**
 * Stops the page's clock, so that a test decides when it polls, and notes each request as it is made.
 * @param {Page} page
 */
async function prepare(page) {
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
  await page.addInitScript(() => {
    const original = window.fetch;
    window.fetch = (url, options) => {
      sessionStorage.requests = `${sessionStorage.requests ?? ""} ${url}`;
      return original(url, options);
    };
  });
}

/** @param {Page} page @param {string} endpoint */
function requests(page, endpoint) {
  return page.evaluate((name) => String(sessionStorage.requests).split(`api/${name}`).length - 1, endpoint);
}

/**
 * Moves the stopped clock on until the page has asked for so many more overviews.
 * @param {Page} page
 * @param {number} count
 */
async function poll(page, count) {
  const wanted = (await requests(page, "overview")) + count;
  await eventually(async () => {
    await page.clock.runFor(100);
    return requests(page, "overview");
  }, wanted);
}

/** @param {Page} page @param {boolean} isHidden */
function setHidden(page, isHidden) {
  return page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, isHidden);
}

scenario("a save changes the rows and the trace, and the reader keeps their place", async (project) => {
  const items = Array.from({ length: 50 }, (_, n) => ({ id: `i${n}`, k: `k${n + 10}`, n }));
  const page = await project.dev("CREATE VIEW v AS SELECT k, sum(n) AS total FROM t GROUP BY k;", items);
  const [box, cell] = [page.getByLabel("k", { exact: true }), page.getByRole("cell", { name: "k40" })];
  await cell.click();
  await shows(page.locator(".trace"), /total ?30 .*i30/);
  await box.fill("half typed");
  await box.press("ArrowLeft");
  await page.evaluate(() => scrollTo(0, 600));

  project.edit("sum(n)", "sum(n * 100)");
  await shows(page.locator("tr.open"), /k40 3000/);
  await shows(page.locator(".trace"), /total ?3000 .*i30/);
  await hasFocus(box);
  await eventually(() => page.evaluate(() => scrollY), 600);
  await page.keyboard.type("!");
  assert.equal(await box.inputValue(), "half type!d");

  await cell.selectText();
  project.edit("FROM t", "FROM t WHERE n >= 20");
  await eventually(async () => (await cells(page)).length, 30);
  assert.equal(await page.evaluate(() => String(getSelection()).trim()), "k40");

  project.edit("CREATE VIEW v", "CREATE VIEW a AS SELECT k FROM t GROUP BY k; CREATE VIEW v");
  await shows(node(page, "a"), /live/);
  await shows(page.locator(".node[aria-current]"), /^v /);
  project.edit("n >= 20", "n >= 40");
  await shows(page.locator(".trace"), /This row is gone/);
});

scenario("an error shows its line with a caret, over the last good rows, until it is corrected", async (project) => {
  const page = await project.starter("#view=daily_revenue");
  await eventually(async () => (await cells(page)).length, 10);
  project.edit("sum(total)", "\tsum(totl)");
  const line =
    project
      .read("views.sql")
      .split("\n")
      .findIndex((text) => text.includes("totl")) + 1;
  await shows(page.getByRole("alert"), new RegExp(`views.sql has an error at line ${line}, .*did you mean total`));
  const [caret, word] = await page.locator(".caret").evaluate((mark) => {
    const range = document.createRange();
    range.selectNode(mark.nextSibling ?? mark);
    return [mark, range].map((part) => ({
      text: part instanceof Range ? String(part) : "",
      ...part.getBoundingClientRect().toJSON(),
    }));
  });
  assert.match(word.text, /^totl/);
  assert.ok(Math.abs(caret.left - word.left) < 1 && caret.top > word.top + 10, "the caret is under the word");
  assert.equal((await cells(page)).length, 10);

  project.edit("sum(totl)", "max(total)");
  await eventually(async () => (await cells(page))[0], ["2026-03-02T00:00:00Z", "2", "117"]);
  assert.equal(await page.getByRole("alert").count(), 0);
});

scenario("SQL that never worked has no views, and a misspelt attribute gets a hint", async (project) => {
  const items = [1, 2, 3].map((total) => ({ id: `i${total}`, k: "x", total }));
  const page = await project.dev("CREATE VIEW v AS SELEC k, sum(totl) AS n FROM t GROUP BY k;", items);
  await shows(page.getByRole("main"), /has an error at line 1.*There are no views yet/);
  project.edit("SELEC", "SELECT");
  const hints = page.getByRole("status", { name: "Hints" });
  await shows(hints, /v: .*totl.*total/);
  await eventually(() => cells(page), [["x", "NULL"]]);
  project.edit("totl", "total");
  await eventually(() => cells(page), [["x", "6"]]);
  assert.equal(await hints.count(), 0);
});

scenario("dev reads rows again only after a save, and a hidden tab does not poll", async (project) => {
  const page = await project.starter("#view=daily_revenue", { prepare });
  await eventually(async () => (await cells(page)).length, 10);
  await setHidden(page, true);
  await page.clock.runFor(20_000);
  assert.equal(await requests(page, "overview"), 1);
  await setHidden(page, false);
  assert.equal(await requests(page, "overview"), 2);
  await poll(page, 3);
  assert.equal(await requests(page, "rows"), 1);
});

scenario(
  "a server that is gone is reported over the last rows, and so is its successor",
  async (project) => {
    project.run("init", "--starter");
    const { url, stop } = await project.serve("dev", "items.jsonl");
    const page = await project.open(`${url}#view=revenue_by_tier`);
    await eventually(async () => (await cells(page)).length, 3);

    await page.context().setOffline(true);
    await shows(page.getByRole("alert"), /The server does not answer/);
    await node(page, "product_sales").click();
    await shows(page.getByRole("tabpanel"), /Try again/);
    await page.context().setOffline(false);
    await eventually(async () => (await cells(page)).length, 5);
    assert.equal(await page.getByRole("alert").count(), 0);

    await stop();
    await shows(page.getByRole("alert"), /The server does not answer/);
    assert.equal((await cells(page)).length, 5);
    await project.serve("dev", "items.jsonl", "--port", new URL(url).port);
    await shows(page.getByRole("alert"), /This address is no longer valid/);
  },
  /Failed to load resource/,
);

scenario("ui follows a store every five seconds, and traces only when asked", async (project) => {
  project.run("init", "--example");
  project.save("start.jsonl", project.read("feed.jsonl").split("\n").slice(0, 6).join("\n"));
  project.run("replay", "start.jsonl");
  const page = await project.open(`${(await project.serve("ui")).url}#view=customer_totals`, { prepare });
  await shows(page.getByRole("banner"), /ui sqlite:rowfold.db Read-only/);
  await page.getByRole("cell", { name: "alice" }).click();
  await shows(page.locator(".trace"), /CUSTOMER#alice/);
  assert.doesNotMatch(await page.getByRole("tabpanel").innerText(), /62\.29/);

  project.run("replay", "feed.jsonl");
  await page.clock.runFor(4900);
  assert.equal(await requests(page, "overview"), 1);
  await page.clock.runFor(200);
  await shows(page.locator("tr.open"), /alice 3 2 62\.29/);
  assert.equal(await requests(page, "why"), 1);
  await page.getByRole("button", { name: "Trace again" }).click();
  await shows(page.locator(".trace"), /62\.29 Made from 3 inputs/);

  await openTab(page, "Stages and cost");
  await shows(page.getByRole("table", { name: "Write units" }), /shop \d/);
  assert.equal(await page.locator(".figures").count(), 0);
});

scenario("ui says why a view is incomplete, and shows its lag and its backfill", async (project) => {
  project.run("init", "--example");
  project.run("replay", "feed.jsonl");
  project.save(
    "views.sql",
    `${project.read("views.sql")} CREATE VIEW added AS SELECT type, count(*) AS n FROM shop GROUP BY type;`,
  );
  project.run("init");
  const page = await project.open(`${(await project.serve("ui")).url}#view=added`);
  await shows(node(page, "added"), /incomplete/);
  await shows(page.locator(".detail"), /added after.*This view has no rows It is incomplete/);

  // Lag and an unfinished backfill need a DynamoDB table, so they are added to the server's answer.
  await page.route("**/api/overview", async (route) => {
    const json = await (await route.fetch()).json();
    for (const view of json.views)
      Object.assign(view, view.name === "added" ? { backfilled: 1200 } : { lag_seconds: 180 });
    await route.fulfill({ json });
  });
  await page.reload();
  await shows(node(page, "added"), /incomplete ?1,200 filled/);
  await shows(node(page, "daily_revenue"), /live ?3 min behind/);
  await page.unrouteAll({ behavior: "wait" });
});

scenario("ui says that a store has no views", async (project) => {
  project.save("views.sql", "CREATE VIEW v AS SELECT k FROM t GROUP BY k;");
  project.run("init");
  project.run("drop", "v", "--yes");
  const page = await project.open((await project.serve("ui")).url);
  await shows(page.getByRole("main"), /This store has no views/);
});
