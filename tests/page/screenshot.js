// Makes docs/page.png from the starter. Run it with `npm run screenshot`.

import path from "node:path";
import { launch, Project, ROOT, shows } from "./support.js";

const browser = await launch();
const project = new Project(browser);
try {
  const page = await project.starter("#view=daily_revenue", {
    viewport: { width: 1120, height: 788 },
    deviceScaleFactor: 1.25,
  });
  await page.getByRole("cell", { name: "2026-03-03" }).click();
  await shows(page.locator(".trace"), /Made from/);
  await page.locator(":focus").blur();
  await page.screenshot({ path: path.join(ROOT, "docs/page.png") });
} finally {
  await project.close();
  await browser.close();
}
