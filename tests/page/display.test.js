// Values stay as they are, and the page works by keyboard, in the dark, and in a narrow window.

import assert from "node:assert/strict";
import { scenario } from "./scenario.js";
import { cells, eventually, hasFocus, node, openTab, shows } from "./support.js";

/** @import { Page } from "playwright-core" */

const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";

/** @param {Page} page */
function overflows(page) {
  return page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
}

/**
 * The lowest contrast that any text has with its background, as WCAG defines it, and the page's luminance.
 * @param {Page} page
 */
function measureColours(page) {
  return page.evaluate(() => {
    /** @param {string} colour */
    const luminance = (colour) => {
      const channels = (colour.match(/[\d.]+/g) ?? []).map((part) => Number(part) / 255);
      const [r = 0, g = 0, b = 0] = channels.map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
      return 0.2126 * r + 0.7152 * g + 0.0722 * b;
    };
    /** @param {Element} element @returns {number} */
    const background = (element) => {
      const colour = getComputedStyle(element).backgroundColor;
      return colour.startsWith("rgb(") || !element.parentElement
        ? luminance(colour)
        : background(element.parentElement);
    };
    const texts = [...document.querySelectorAll("body *")].filter((element) =>
      [...element.childNodes].some((child) => child instanceof Text && child.data.trim()),
    );
    const contrasts = texts.map((element) => {
      const pair = [luminance(getComputedStyle(element).color), background(element)];
      return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
    });
    return { contrast: Math.min(...contrasts), luminance: background(document.body) };
  });
}

scenario("markup, direction marks and huge values stay short, plain text", async (project) => {
  const sql = `CREATE VIEW v AS SELECT k AS "<b>k</b>", s AS "__proto__", n + 0 AS "constructor" FROM t;
    CREATE VIEW days AS SELECT k, date_trunc('day', at) AS day, count(*) AS "<i>n</i>" FROM t GROUP BY 1, 2;`;
  const at = "2026-03-01T00:00:00Z";
  const items = [
    { id: MARKUP, k: MARKUP, s: "abc\u202edef\u2069", n: 1, at },
    { id: "huge", k: "huge", s: "x".repeat(100_000), n: 2, at },
    { id: `${MARKUP}!`, k: "rejected", s: "", n: MARKUP, at },
  ];
  const page = await project.dev(sql, items, "#view=v");
  const assertPlain = async () => {
    assert.equal(await page.locator("body :is(img, script, b, i)").count(), 0);
    assert.equal(await overflows(page), false);
  };
  await eventually(
    async () => (await cells(page)).sort(),
    [
      [MARKUP, "abc\\u202edef\\u2069", "1"],
      ["huge", `${"x".repeat(120)}… 100,000 characters`, "2"],
    ],
  );
  assert.deepEqual(await page.locator("th").allTextContents(), ["<b>k</b>", "__proto__", "constructor"]);
  assert.equal(
    await page
      .locator("td bdi")
      .first()
      .evaluate((text) => getComputedStyle(text).unicodeBidi),
    "isolate",
  );
  await page.getByRole("cell", { name: "huge" }).click();
  await shows(page.locator(".trace"), /__proto__ ?x{2000}… 100,000 characters.*Made from 1 input/);
  await assertPlain();
  await page.getByRole("cell", { name: MARKUP }).click();
  await shows(page.locator(".item"), /<img src=x/);
  await assertPlain();
  await openTab(page, "Held input");
  await shows(page.getByRole("tabpanel"), /rejected v .*<img src=x/);
  await assertPlain();
  await node(page, "days").click();
  await openTab(page, "Chart");
  await shows(page.getByRole("tabpanel"), /<i>n<\/i>.*<img src=x/);
  project.edit("n + 0", MARKUP);
  await shows(page.getByRole("alert"), /<img src=x/);
  await assertPlain();
});

scenario("long numbers keep every digit in rows, searches, traces and charts", async (project) => {
  const [long, sum, key] = [
    "1234567890123456789012345678.0123456789",
    "1234567890123456789012345679.0123456789",
    "9007199254740993",
  ];
  const sql = "CREATE VIEW v AS SELECT k, date_trunc('day', at) AS day, sum(n) AS n FROM t GROUP BY 1, 2;";
  const at = "2026-03-01T00:00:00Z";
  const items = [
    [key, long],
    [key, "1"],
    ["9007199254740992", "5"],
  ].map(([k, n], id) => `{"id": "${id}", "k": ${k}, "at": "${at}", "n": ${n}}`);
  const page = await project.dev(sql, items);
  await page.getByLabel("k", { exact: true }).fill(key);
  await page.keyboard.press("Enter");
  await eventually(() => cells(page), [[key, at, sum]]);
  await page.getByRole("cell", { name: sum }).click();
  await shows(page.locator(".gives"), new RegExp(long));
  await openTab(page, "Chart");
  await shows(page.locator("figcaption"), new RegExp(`9007199254740992 5 ${key} ${sum}`));
});

scenario("everything can be reached by keyboard alone", async (project) => {
  const page = await project.starter("#view=product_sales");
  /** @param {string[]} keys */
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await shows(page.getByRole("tabpanel"), /kettle/);
  await press("Tab");
  await hasFocus(node(page, "product_sales"));
  await press("ArrowUp", "Enter");
  await eventually(async () => (await cells(page)).length, 10);
  await hasFocus(node(page, "daily_revenue"));
  assert.equal(await page.locator(":focus").evaluate((element) => getComputedStyle(element).outlineStyle), "solid");

  await press("Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter");
  await shows(page.locator(".trace"), /2026-03-03.*ORDER#1003/);
  await press("Tab");
  await hasFocus(page.getByRole("button", { name: "Close" }));
  await press("Escape");
  await hasFocus(page.getByRole("button", { name: "Trace row 2", exact: true }));
  assert.equal(await page.locator(".trace").count(), 0);

  await press("Shift+Tab", "Shift+Tab");
  await page.keyboard.type("2026-03-07\n");
  await eventually(() => cells(page), [["2026-03-07T00:00:00Z", "1", "9.5"]]);

  await press("Shift+Tab", "ArrowRight");
  await shows(page.locator("figcaption"), /orders/);
  await press("Tab", "ArrowRight", "Tab", "Home", "ArrowRight");
  await shows(page.locator("figcaption"), /2026-03-03\S* revenue 57\.5/);
  await press("Shift+Tab", "Shift+Tab", "End");
  await shows(page.getByRole("tabpanel"), /Write units/);
  await hasFocus(page.getByRole("tab", { name: "Stages and cost" }));
});

scenario("text is legible in light and dark, and fits a narrow window", async (project) => {
  const sql = "CREATE VIEW v AS SELECT k, sum(n) AS n, max(totl) AS most FROM t GROUP BY k;";
  const page = await project.dev(sql, [
    { id: "a", k: "x", n: 1, total: 1 },
    { id: "b", k: "x", n: "one", total: 1 },
  ]);
  await page.getByRole("cell", { name: "x" }).click();
  await shows(page.getByRole("main"), /hint.*1 rejected.*Made from/);
  project.edit("FROM", "FROM FROM (");
  await shows(page.getByRole("alert"), /has an error/);

  await page.emulateMedia({ colorScheme: "light" });
  const light = await measureColours(page);
  await page.emulateMedia({ colorScheme: "dark" });
  const dark = await measureColours(page);
  assert.ok(light.luminance > 0.9 && dark.luminance < 0.05, "the background follows the preference");
  assert.ok(light.contrast >= 4.5 && dark.contrast >= 4.5, `the contrasts are ${light.contrast} and ${dark.contrast}`);

  await page.setViewportSize({ width: 400, height: 800 });
  await eventually(() => overflows(page), false);
});
