// node strip-types.js INPUT.ts OUTPUT.js
import { readFileSync, writeFileSync } from "node:fs";
import process from "node:process";
import typescript from "typescript";

const [input, output] = process.argv.slice(2);
const compilerOptions = { target: "esnext", module: "preserve" };
writeFileSync(
  output,
  typescript.transpileModule(readFileSync(input, "utf8"), { compilerOptions }).outputText,
);
