import js from "@eslint/js";
import typescript from "typescript-eslint";

// What the engine and the SDK give a plugin beside the language itself.
const GLOBALS = [
  "atob",
  "btoa",
  "console",
  "DOMException",
  "structuredClone",
  "TextDecoder",
  "TextEncoder",
];

export default [
  js.configs.recommended,
  ...typescript.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(GLOBALS.map((name) => [name, "readonly"])) } },
];
