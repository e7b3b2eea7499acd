// Declares a test that has a project of its own, and that fails on any fault in the browser.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, Project } from "./support.js";

const browser = await launch();
after(() => browser.close());

/**
 * @param {string} name
 * @param {(project: Project) => Promise<void>} body
 * @param {RegExp} [expected] The console errors that the test brings about on purpose.
 */
export function scenario(name, body, expected) {
  test(name, async (context) => {
    const project = new Project(browser);
    context.after(() => project.close());
    await body(project);
    assert.deepEqual(
      project.faults.filter((fault) => !expected?.test(fault)),
      [],
    );
  });
}
