// Puts the page together, and starts it.

import { detail } from "./detail.js";
import { h, mount, redraw } from "./dom.js";
import { graph } from "./graph.js";
import { live, startPolling, UI_INTERVAL_MS } from "./live.js";
import { notices } from "./notices.js";
import { route } from "./route.js";
import { names, printable, prose, text } from "./text.js";
import { badge, empty } from "./widgets.js";

/** @import { Overview } from "./api.js" */

/**
 * The view that is shown while the URL names none. It stays when others are added before it.
 * @type {string | undefined}
 */
let fallback;

/** @param {Overview} overview */
function selection({ views }) {
  if (!views.some(({ name }) => name === fallback)) fallback = views[0]?.name;
  const wanted = route().view ?? fallback;
  return views.find(({ name }) => name === wanted);
}

function masthead() {
  const { overview, failure } = live;
  const isDev = overview?.mode === "dev";
  const pace = isDev ? "Updates as you save" : `Read-only, updates every ${UI_INTERVAL_MS / 1000} s`;
  const trouble = failure ? "Not updating" : overview?.problem && "The last save failed";
  return h(
    "header",
    { class: "masthead" },
    h("h1", {}, "rowfold"),
    overview && [
      badge("plain", overview.mode),
      h("span", { class: "subject" }, text((isDev && overview.file) || overview.store)),
      h("span", { class: `state ${trouble ? "bad" : "good"}` }, trouble || pace),
    ],
  );
}

/** @param {Overview} overview */
function noViews({ mode, problem, file }) {
  if (mode === "ui") {
    return empty("This store has no views", prose("`rowfold replay` and `rowfold deploy` add those of a SQL file."));
  }
  const cure = problem ? "Correct the error above, and save " : prose("Write a `CREATE VIEW`, and save it in ");
  return empty("There are no views yet", cure, names([file ?? "the SQL file"]), ".");
}

/** @param {Overview} overview */
function content(overview) {
  const view = selection(overview);
  document.title = [overview.problem && "Error", view && printable(view.name), "rowfold"].filter(Boolean).join(" · ");
  if (overview.views.length === 0) return [noViews(overview)];
  const missing = () =>
    empty("There is no such view", "Nothing is named ", names([route().view ?? ""]), ". Pick a view above.");
  return [graph(overview, view), view ? detail(view) : missing()];
}

mount(() => {
  const { overview, failure } = live;
  const waiting = !failure && h("p", { class: "empty loading", role: "status" }, "Loading…");
  return [
    masthead(),
    h(
      "main",
      {},
      h("div", { key: "notices", class: "notices" }, notices(overview, failure)),
      overview ? content(overview) : waiting,
    ),
  ];
});
addEventListener("hashchange", redraw);
addEventListener("resize", redraw);
startPolling();
