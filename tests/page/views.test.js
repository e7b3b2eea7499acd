// What the page shows of a view: its place in the graph, its rows, traces, chart, held input and cost.

import assert from "node:assert/strict";
import { scenario } from "./scenario.js";
import { cells, eventually, hasFocus, node, openTab, shows } from "./support.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page @param {string} name */
async function place(page, name) {
  const box = await node(page, name).boundingBox();
  assert.ok(box);
  return box;
}

scenario("the graph selects a view, and the address keeps the view and the tab", async (project) => {
  const page = await project.starter();
  await shows(node(page, "shop"), /table/);
  for (const name of ["daily_revenue", "product_sales", "revenue_by_tier"]) await shows(node(page, name), /live/);
  assert.equal(await page.locator(".edge").count(), 3);

  await node(page, "revenue_by_tier").click();
  await eventually(
    () => cells(page),
    [
      ["bronze", "4", "121"],
      ["gold", "6", "366.75"],
      ["silver", "9", "503.75"],
    ],
  );
  await openTab(page, "Held input");
  await eventually(async () => new URL(page.url()).hash, "#view=revenue_by_tier&tab=held");
  await page.reload();
  await shows(page.locator(".node[aria-current]"), /revenue_by_tier/);
  await shows(page.getByRole("tab", { selected: true }), /Held input/);
  await page.goBack();
  await shows(page.getByRole("tab", { selected: true }), /Rows/);
});

scenario("thirty views stand to the right of what they read, and none covers another", async (project) => {
  const sources = Array.from({ length: 30 }, (_, index) => (index < 20 ? "t" : `v${index - 6}`));
  const sql = sources.map(
    (source, index) => `CREATE VIEW v${index} AS SELECT k, sum(n) AS n FROM ${source} GROUP BY k;`,
  );
  const page = await project.dev(sql.join("\n"), [{ id: "a", k: "x", n: 1 }], "#view=v29");
  await eventually(() => page.locator(".node").count(), 31);
  const places = new Map([["t", await place(page, "t")]]);
  for (const [index, source] of sources.entries()) {
    const [own, input] = [await place(page, `v${index}`), places.get(source)];
    assert.ok(input && input.x + input.width < own.x, `v${index} is to the right of ${source}`);
    for (const [name, other] of places) {
      assert.ok(
        Math.abs(other.x - own.x) > own.width || Math.abs(other.y - own.y) > own.height,
        `v${index} is clear of ${name}`,
      );
    }
    places.set(`v${index}`, own);
  }
  assert.equal(await page.locator(".edge").count(), 30);
  // The lit edges are those from t through v17 and v23 to v29.
  assert.equal(await page.locator(".edge.lit").count(), 3);
});

scenario("rows come in pages, and a search takes the leading parts of the key", async (project) => {
  const items = Array.from({ length: 120 }, (_, n) => ({ id: `i${n}`, shelf: n < 117 ? "a" : "b & c+d", n }));
  const sql =
    "CREATE VIEW v WITH (partition = 'shelf') AS SELECT shelf, n, count(*) AS items FROM t GROUP BY shelf, n;";
  const page = await project.dev(sql, items);
  const [previous, next] = [page.getByRole("button", { name: "Previous" }), page.getByRole("button", { name: "Next" })];
  const numbers = async () => (await cells(page)).map((row) => Number(row[1]));
  /** @param {number} from @param {number} to */
  const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

  await eventually(numbers, range(0, 50));
  assert.ok(await previous.isDisabled());
  await next.click();
  await eventually(numbers, range(50, 100));
  await next.click();
  await eventually(numbers, range(100, 120));
  assert.ok(await next.isDisabled());
  await hasFocus(next);
  await previous.click();
  await eventually(numbers, range(50, 100));
  await shows(page.locator(".pager"), /Page 2, 50 rows/);

  const [shelf, n] = [page.getByLabel("shelf", { exact: true }), page.getByLabel("n", { exact: true })];
  await n.fill("118");
  await n.press("Enter");
  await shows(page.getByRole("alert"), /Also fill in shelf/);
  await shelf.fill("b & c+d");
  await shelf.press("Enter");
  await eventually(numbers, [118]);
  await n.fill("");
  await n.press("Enter");
  await eventually(numbers, [117, 118, 119]);
  await shelf.fill("z");
  await shelf.press("Enter");
  await shows(page.getByRole("tabpanel"), /No row has this key Nothing matches z/);
  await page.getByRole("button", { name: "Clear" }).click();
  await eventually(numbers, range(0, 50));
  assert.equal(await shelf.inputValue(), "");
});

scenario(
  "a key that the server refuses is explained, and can be corrected",
  async (project) => {
    const page = await project.starter("#view=daily_revenue");
    const day = page.getByLabel("day", { exact: true });
    await day.fill("Tuesday");
    await day.press("Enter");
    await shows(page.getByRole("alert"), /Tuesday/);
    assert.deepEqual(await cells(page), []);
    await day.fill("2026-03-03");
    await day.press("Enter");
    await eventually(() => cells(page), [["2026-03-03T00:00:00Z", "3", "57.5"]]);
    assert.equal(await page.getByRole("alert").count(), 0);
  },
  /status of 400/,
);

scenario("a row leads to its items, through a join and through another view", async (project) => {
  const page = await project.starter("#view=revenue_by_tier");
  const inputs = page.locator(".trace .answer > .inputs > li");
  await page.getByRole("cell", { name: "bronze" }).click();
  await shows(page.locator(".trace"), /Made from 4 inputs/);
  await shows(inputs.filter({ hasText: "ORDER#1005" }), /CUSTOMER#dev.*joined with.*PROFILE.*gives.*10\.25/);
  await page.getByRole("cell", { name: "gold" }).click();
  await eventually(() => inputs.count(), 6);
  await page.getByRole("button", { name: "Close" }).click();
  await eventually(() => page.locator(".trace").count(), 0);

  const sql = "CREATE VIEW by_count AS SELECT orders, count(*) AS tiers FROM revenue_by_tier GROUP BY orders;";
  project.save("views.sql", project.read("views.sql") + sql);
  await node(page, "by_count").click();
  await page.getByRole("cell", { name: "4", exact: true }).click();
  await page.getByText("A row of revenue_by_tier, from 4 inputs").click();
  await shows(page.locator(".trace"), /ORDER#1005/);
});

scenario("a bucketed view is charted, and a bucket's exact value can be read", async (project) => {
  const page = await project.starter("#view=daily_revenue&tab=chart");
  const bars = page.locator(".bar");
  await eventually(() => bars.count(), 10);
  await page.getByRole("radio", { name: "revenue" }).check();
  await shows(page.locator("figcaption"), /2026-03-11\S* revenue 47\.5/);
  const [first, second] = [await bars.nth(0).boundingBox(), await bars.nth(1).boundingBox()];
  assert.ok(first && second);
  assert.ok(Math.abs(first.height / second.height - 187 / 57.5) < 0.05, "bars are in proportion to their values");
  await page.mouse.move(second.x + 5, second.y + 5);
  await shows(page.locator("figcaption"), /2026-03-03\S* revenue 57\.5/);
  await node(page, "product_sales").click();
  await eventually(() => page.getByRole("tab").allInnerTexts(), ["Rows", "Held input", "Stages and cost"]);
});

scenario("a chart has lines for the largest groups, broken at empty buckets", async (project) => {
  const items = [1, 2, 3, 4, 5, 6, 7, 8].flatMap((n) =>
    [1, 2, 4].map((hour) => ({ id: `${n} ${hour}`, sensor: `s${n}`, at: `2026-03-01T0${hour}:30:00Z`, n: n * hour })),
  );
  const sql = "CREATE VIEW v AS SELECT sensor, date_trunc('hour', at) AS hour, sum(n) AS n FROM t GROUP BY 1, 2;";
  const page = await project.dev(sql, items, "#view=v&tab=chart");
  await shows(page.locator("figcaption ul"), /^s3 12 s4 16 s5 20 s6 24 s7 28 s8 32$/);
  await shows(page.getByRole("tabpanel"), /6 largest of 8 groups/);
  assert.match((await page.locator(".plot .line").first().getAttribute("d")) ?? "", /^M[\d. ]+L[\d. ]+M[\d. ]+$/);
  await page.getByLabel("sensor").fill("s1");
  await page.keyboard.press("Enter");
  await shows(page.locator("figcaption ul"), /^s1 4$/);
  await page.getByLabel("sensor").fill("s9");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("tabpanel"), /No group has this key/);
});

scenario("rejected and parked input is listed with its cause", async (project) => {
  const sql = `CREATE VIEW sums AS SELECT k, sum(n) AS n FROM t GROUP BY k;
    CREATE VIEW uppers AS SELECT upper(s) AS u, count(*) AS n FROM t GROUP BY s;`;
  const items = [
    { id: "fine", k: "x", n: 1, s: "a" },
    { id: "wordy", k: "x", n: "one", s: "a" },
    { id: "poison", k: "x", n: 1, s: 7 },
  ];
  const page = await project.dev(sql, items, "#view=sums&tab=held");
  await shows(node(page, "sums"), /1 rejected/);
  await shows(node(page, "uppers"), /1 parked/);
  await shows(page.getByRole("table", { name: "Held input", exact: true }), /rejected sums \S*wordy.*needs a number/);
  await shows(page.getByRole("table", { name: "Held input elsewhere" }), /parked uppers \S*poison.*upper/);
});

scenario("stages and cost are those that the server works out", async (project) => {
  const page = await project.starter("#view=revenue_by_tier&tab=cost");
  const answer = await fetch(new URL("api/explain?view=revenue_by_tier", page.url()));
  /** @type {{costs: Record<string, unknown>[], measured: {dollars_per_million: number}}} */
  const { costs, measured } = await answer.json();
  assert.ok(costs.length > 0 && measured.dollars_per_million > 0);
  await eventually(
    () => cells(page, "Write units"),
    costs.map((cost) => [cost.table, cost.insert, cost.edit, cost.delete].map(String)),
  );
  await shows(page.locator(".figures"), new RegExp(`\\$${measured.dollars_per_million.toFixed(2)}`));
  await shows(page.locator(".stages"), /revenue_by_tier\/1.*status <> 'CANCELLED'.*revenue_by_tier\/2.*Key tier/);
  await shows(page.locator(".growth"), /join/);
});

scenario("an empty view, an empty chart and an unknown view each say so", async (project) => {
  const sql = "CREATE VIEW v AS SELECT date_trunc('day', at) AS day, count(*) AS n FROM t WHERE n > 5 GROUP BY 1;";
  const page = await project.dev(sql, [{ id: "a", at: "2026-03-01T00:00:00Z", n: 1 }], "#view=other");
  await shows(page.getByRole("main"), /There is no such view Nothing is named other/);
  await node(page, "v").click();
  await shows(page.getByRole("tabpanel"), /This view has no rows/);
  await openTab(page, "Chart");
  await shows(page.getByRole("tabpanel"), /There is nothing to chart/);
  await openTab(page, "Held input");
  await shows(page.getByRole("tabpanel"), /No input is held/);
});
