// The `lint` script runs eslint from the repository's root, so that it reaches the page's own files too.

import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment"];

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["tests/page/*.js"], languageOptions: { globals: globals.node } },
  {
    files: ["src/cli/page/assets/*.js"],
    rules: {
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Items' text must stay text. Build nodes with `h`." })),
      ],
    },
  },
];
