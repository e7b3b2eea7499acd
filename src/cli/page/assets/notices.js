// The notices at the top of the page: a lost server, an error in the SQL, and hints.

import { hasExactNumbers } from "./api.js";
import { h } from "./dom.js";
import { link } from "./route.js";
import { counted, printable, prose, text } from "./text.js";

/** @import { Failure, Overview, Problem } from "./api.js" */

/** The most characters of a line that are shown on each side of the caret. */
const REACH = 80;

/** @param {Failure} failure @param {Overview | undefined} overview */
function lost(failure, overview) {
  const command = overview ? `\`rowfold ${overview.mode}\`` : "rowfold";
  const [title, detail] =
    failure.status === 0
      ? ["The server does not answer", `If ${command} has stopped, start it and open the address that it prints.`]
      : failure.status === 403
        ? ["This address is no longer valid", `Open the address that ${command} printed when it last started.`]
        : ["The store cannot be read", failure.message];
  return h(
    "section",
    { key: "lost", class: "notice bad", role: "alert" },
    h("h2", {}, title),
    h("p", {}, prose(detail)),
    h("p", { class: "muted" }, overview && "What you see may be out of date. ", "This page keeps trying."),
  );
}

/**
 * The line at fault, with a caret under the column.
 * @param {Problem} problem
 */
function excerpt({ line, column, source }) {
  if (source === null) return null;
  const characters = Array.from(source);
  const at = (column ?? 1) - 1;
  const before = printable((at > REACH ? "…" : "") + characters.slice(Math.max(0, at - REACH), at).join(""));
  const after = printable(characters.slice(at).join(""), 2 * REACH);
  const caret = column !== null && h("span", { class: "caret", "aria-hidden": "true" }, "^");
  return h(
    "pre",
    { class: "excerpt" },
    h("span", { class: "line" }, String(line ?? "")),
    h("code", {}, before, caret, after),
  );
}

/** @param {Problem} problem @param {Overview} overview */
function broken(problem, { file, views }) {
  const place = [problem.line && `line ${problem.line}`, problem.column && `column ${problem.column}`];
  const where = place.filter(Boolean).join(", ");
  // A problem with no place may lie in the data, and not in the SQL.
  const title = where ? [text(file ?? "The SQL"), ` has an error at ${where}`] : "The views cannot be run";
  const message = where ? problem.message.replace(/^.*?line \d+, column \d+: /, "") : problem.message;
  return h(
    "section",
    { key: "problem", class: "notice bad", role: "alert" },
    h("h2", {}, title),
    h("p", {}, prose(message)),
    excerpt(problem),
    views.length > 0 && h("p", { class: "muted" }, "The views below are those of the last save that worked."),
  );
}

/** @param {Overview} overview */
function hints({ warnings, views }) {
  const items = warnings.map(({ view, message }) => {
    const isListed = view !== null && views.some(({ name }) => name === view);
    const name = view !== null && h(isListed ? "a" : "span", { href: isListed && link(view) }, text(view));
    return h("li", { key: `${view} ${message}` }, name, name && ": ", prose(message));
  });
  return h(
    "section",
    { key: "hints", class: "notice warn", role: "status", "aria-label": "Hints" },
    h("h2", {}, counted(warnings.length, "hint")),
    h("ul", {}, items),
  );
}

/** @param {Overview | undefined} overview @param {Failure | undefined} failure */
export function notices(overview, failure) {
  const rounding = "This browser rounds numbers of more than 15 digits. A newer one shows them exactly.";
  return [
    failure && lost(failure, overview),
    overview?.problem && broken(overview.problem, overview),
    overview && overview.warnings.length > 0 && hints(overview),
    !hasExactNumbers && h("p", { key: "rounding", class: "notice warn" }, rounding),
  ];
}
