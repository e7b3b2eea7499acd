// Keeps the selected view and tab in the URL's fragment.

import { redraw } from "./dom.js";

export function route() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return { view: parameters.get("view"), tab: parameters.get("tab") ?? "rows" };
}

/** @param {string} view @param {string} tab */
export function link(view, tab = route().tab) {
  return `#${new URLSearchParams({ view, tab })}`;
}

/** @param {string} view @param {string} tab */
export function go(view, tab) {
  location.hash = link(view, tab);
  redraw();
}
