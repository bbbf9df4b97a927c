// Joins an author's module, its imports and the SDK into one script for the compiler.
import { SourceMap } from "node:module";
import { basename, resolve } from "node:path";
import { fileURLToPath, URL } from "node:url";
import { rolldown } from "rolldown";

const HOST = "kreflex:plugin/host@1.0.0";
const WRAPPER = "\0kreflex-wrapper";
const SDK = fileURLToPath(new URL("../src/", import.meta.url));

/** @param {string} entry @returns {Promise<{ code: string, world: string }>} */
export async function bundle(entry) {
  const { exports } = await link(entry);
  const names = ["filter", "trigger"].filter((name) => exports.includes(name));
  if (names.length === 0) {
    throw new Error(`${basename(entry)} must export a function named filter or trigger`);
  }
  const wrapper = `
    import imports from "${HOST}";
    import { connect } from ${JSON.stringify(`${SDK}guest.js`)};
    import * as plugin from ${JSON.stringify(entry)};
    const adapt = connect(imports, (_file, line) => __kreflexPositions[line - 1]);
    ${names.map((name) => `export const ${name} = adapt.${name}(plugin.${name});`).join("\n")}`;
  const chunk = await link(WRAPPER, wrapper);
  return {
    // Added last, so that it moves no line.
    code: `${chunk.code}\nconst __kreflexPositions = ${JSON.stringify(positions(chunk))};\n`,
    world: names.length === 2 ? "plugin" : `${names[0]}-plugin`,
  };
}

/** @param {string} input @param {string} [wrapper] */
async function link(input, wrapper) {
  const build = await rolldown({
    input,
    external: [HOST],
    platform: "neutral",
    resolve: { mainFields: ["module", "main"] },
    plugins: [
      {
        name: "kreflex",
        resolveId: (id) => (id === WRAPPER ? id : null),
        load: (id) => (id === WRAPPER ? wrapper : null),
      },
    ],
    onLog(level, log, report) {
      // Left for run time, a missing module would be a far less clear error.
      report(log.code === "UNRESOLVED_IMPORT" ? "error" : level, log);
    },
  });
  try {
    const { output } = await build.generate({
      dir: ".",
      format: "esm",
      codeSplitting: false,
      sourcemap: "hidden",
    });
    return output[0];
  } finally {
    await build.close();
  }
}

/**
 * For each line of the bundle, the "file:line" that the author wrote, or "".
 * @param {import("rolldown").OutputChunk} chunk @returns {string[]}
 */
function positions(chunk) {
  const map = new SourceMap(JSON.parse(String(chunk.map)));
  return chunk.code.split("\n").map((text, line) => {
    const found = map.findEntry(line, text.length);
    if (!("originalSource" in found) || found.generatedLine !== line) return "";
    const file = resolve(found.originalSource);
    const foreign = file.startsWith(SDK) || found.originalSource.includes("node_modules");
    return foreign ? "" : `${basename(file)}:${found.originalLine + 1}`;
  });
}
