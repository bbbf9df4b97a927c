import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { bundle } from "../bin/bundle.js";

async function bundleOf(source) {
  const directory = mkdtempSync(join(tmpdir(), "kreflex-"));
  try {
    writeFileSync(join(directory, "plugin.js"), source);
    return await bundle(join(directory, "plugin.js"));
  } finally {
    rmSync(directory, { recursive: true });
  }
}

test("the exports choose the world", async () => {
  const both = "const f = () => {}; export { f as filter, f as trigger };";
  assert.equal((await bundleOf(both)).world, "plugin");
  assert.equal((await bundleOf("export function trigger() {}")).world, "trigger-plugin");
  await assert.rejects(bundleOf("export default () => {};"), /named filter or trigger/);
});

test("an import that a plugin cannot have fails the build", async () => {
  const source = 'import fs from "node:fs"; export const filter = () => fs.existsSync("/");';
  await assert.rejects(bundleOf(source), /node:fs/);
});
