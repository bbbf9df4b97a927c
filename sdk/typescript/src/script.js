// Runs a script, which needs no build. Only the host imports this.
import { attach, describe, outcome, verdict } from "./guest.js";
import { host } from "./host.js";
import { parse } from "./json.js";

/**
 * @typedef {object} Engine What the host gives a script besides the plugin interface.
 * @property {(data: Uint8Array) => string} sha256
 * @property {(isError: boolean, output: string) => ["filter" | "trigger", string]} nextCall
 *
 * @typedef {Record<string, unknown>} Exports
 */

/**
 * Answers the host's calls for as long as the instance lives.
 * @param {import("./guest.js").Imports & Engine} imports
 * @param {{ name: string, line: number, column: number }} entry Where the script starts in its file.
 * @param {() => Promise<Exports>} load
 */
export async function serve(imports, entry, load) {
  /** @type {import("./guest.js").Locate} */
  function locate(file, line, column) {
    if (file === "kreflex-sdk" || file.startsWith("kreflex-sdk:")) return undefined;
    const start = file === entry.name ? entry : { line: 0, column: 0 };
    return `${file}:${start.line + line}:${start.column + column}`;
  }

  const real = { ...attach(imports), sha256: imports.sha256 };
  // The top level runs again for each instance, at no event of the author's choosing.
  host.current = { ...real, query: host.current.query };
  /** @type {Exports} */
  let plugin = {};
  let isError = false;
  /** @type {string} */
  let output;
  try {
    plugin = await load();
    output = ["filter", "trigger"].filter((name) => typeof plugin[name] === "function").join();
    if (!output)
      throw "it exports no handler; write `export function trigger(event) {…}` or the same for `filter`";
  } catch (thrown) {
    [isError, output] = [true, describe(thrown, locate)];
  }
  host.current = real;

  for (;;) {
    const [name, event] = imports.nextCall(isError, output);
    try {
      const handler = /** @type {import("./guest.js").Handler} */ (plugin[name]);
      let result = await handler(parse(event));
      if (isAsyncIterable(result)) {
        const actions = [];
        for await (const action of result) actions.push(action);
        result = actions;
      }
      [isError, output] = [false, name === "filter" ? `${verdict(result)}` : outcome(result)];
    } catch (thrown) {
      [isError, output] = [true, describe(thrown, locate)];
    }
  }
}

/** @param {unknown} value @returns {value is AsyncIterable<unknown>} */
function isAsyncIterable(value) {
  return typeof value === "object" && value !== null && Symbol.asyncIterator in value;
}
