// The form that searches by key, with one box for each part.

import { focus, h, redraw } from "./dom.js";
import { names, text } from "./text.js";
import { button } from "./widgets.js";

export class Search {
  /**
   * The values of the search that was last submitted.
   * @type {string[]}
   */
  values = [];
  /** @type {string[]} */
  #typed = [];
  /**
   * The parts that must be filled in before the search can be sent.
   * @type {string[]}
   */
  #missing = [];
  #parts;
  #least;
  #onChange;

  /** @param {string[]} parts @param {number} least How many parts a search needs. @param {() => void} onChange */
  constructor(parts, least, onChange) {
    this.#parts = parts;
    this.#least = least;
    this.#onChange = onChange;
  }

  parameters() {
    return this.values.map((value) => ["key", value]);
  }

  #submit() {
    const given = this.#parts.findLastIndex((_, index) => this.#typed[index]) + 1;
    const needed = this.#parts.slice(0, given && Math.max(given, this.#least));
    this.#missing = needed.filter((_, index) => !this.#typed[index]);
    if (this.#missing.length === 0) {
      this.values = this.#typed.slice(0, given);
      this.#onChange();
    }
    redraw();
  }

  #clear() {
    this.#typed = [];
    this.#submit();
    focus(".search input");
  }

  /** @param {string} part @param {number} index */
  #box(part, index) {
    const input = h("input", {
      type: "text",
      value: this.#typed[index] ?? "",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      "aria-invalid": this.#missing.includes(part) && "true",
      on: {
        input: ({ target }) => {
          if (target instanceof HTMLInputElement) this.#typed[index] = target.value;
        },
      },
    });
    return h("label", { key: part }, text(part), input);
  }

  draw() {
    if (this.#parts.length === 0) return null;
    /** @param {Event} event */
    const submit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    return h(
      "form",
      { class: "search", role: "search", on: { submit } },
      this.#parts.map((part, index) => this.#box(part, index)),
      h("button", { type: "submit" }, "Search"),
      (this.values.length > 0 || this.#missing.length > 0) && button("Clear", () => this.#clear()),
      this.#missing.length > 0 && h("p", { class: "bad", role: "alert" }, "Also fill in ", names(this.#missing), "."),
    );
  }
}
