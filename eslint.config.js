import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["profiler-user/crates/analysis/src/**"], languageOptions: { globals: globals.node } },
  // Tests hand functions to the browser to run.
  { files: ["profiler-user/crates/analysis/src/**", "profiler-user/tests/it/page/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["profiler-user/crates/analysis/src/**"],
    rules: {
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Names come from traced processes, and must stay text.",
        })),
      ],
    },
  },
];
