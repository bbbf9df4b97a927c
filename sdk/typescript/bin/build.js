// Builds the plugin in the current directory: node build.js ENTRY OUTPUT
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import process from "node:process";
import { fileURLToPath, URL } from "node:url";
import { bundle } from "./bundle.js";

const WIT = fileURLToPath(new URL("../wit", import.meta.url));

/**
 * Runs a command of a package that is installed for the module `from`.
 * @param {string} from @param {string} name @param {string} command @param {string[]} args
 */
function run(from, name, command, args) {
  const manifest = createRequire(from)
    .resolve.paths(name)
    ?.map((directory) => join(directory, name, "package.json"))
    .find(existsSync);
  if (!manifest)
    throw new Error(`${command} is not installed; run: npm install --save-dev ${name}`);
  const script = join(dirname(manifest), JSON.parse(readFileSync(manifest, "utf8")).bin[command]);
  const done = spawnSync(process.execPath, [script, ...args], { encoding: "utf8" });
  if (done.status !== 0) throw done.error ?? new Error(`${done.stdout}${done.stderr}`.trim());
}

/** @param {string} entry @param {string} output */
async function build(entry, output) {
  if (existsSync("tsconfig.json")) run(resolve("package.json"), "typescript", "tsc", ["--noEmit"]);
  const { code, world } = await bundle(resolve(entry));
  const scratch = mkdtempSync(join(tmpdir(), "kreflex-"));
  try {
    const script = join(scratch, "bundle.js");
    writeFileSync(script, code);
    run(import.meta.url, "@bytecodealliance/jco", "jco", [
      ...["componentize", script, "--wit", WIT, "--world-name", world, "--out", resolve(output)],
      ...["--backend", "qjs", "--backend-qjs-disable-async"],
    ]);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

const [entry, output] = process.argv.slice(2);
try {
  if (!entry || !output) throw new Error("usage: node build.js ENTRY OUTPUT");
  await build(entry, output);
} catch (error) {
  process.stderr.write(`${error instanceof Error ? error.message : error}\n`);
  process.exitCode = 1;
}
