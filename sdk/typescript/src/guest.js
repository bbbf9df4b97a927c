// Adapts an author's functions to the exports of plugin.wit. Only the build imports this.
import { seedRandom } from "./globals.js";
import { host, QueryError } from "./host.js";
import { parse, stringify } from "./json.js";

/**
 * @typedef {object} Imports The host interface, as the compiler binds it.
 * @property {(level: string, message: string) => void} log
 * @property {(request: string) => string} query
 *
 * @typedef {(event: unknown) => unknown} Handler
 * @typedef {(line: number) => string | undefined} Locate Maps a line of the bundle to the source.
 */

/** @param {Imports} imports @param {Locate} locate */
export function connect(imports, locate) {
  /** @type {import("./host.js").Host} */
  const real = {
    log: (level, message) => imports.log(level, message.toWellFormed()),
    query(request) {
      const text = stringify(request);
      try {
        return parse(imports.query(text));
      } catch (thrown) {
        const payload = /** @type {{ payload?: unknown }} */ (thrown).payload ?? thrown;
        throw typeof payload === "string" ? new QueryError(payload) : thrown;
      }
    },
  };

  /** @template R @param {(result: unknown) => R} finish @returns {(handler: Handler) => (event: string) => R} */
  const adapt = (finish) => (handler) => (event) => {
    if (host.current !== real) {
      host.current = real;
      seedRandom();
    }
    try {
      const result = handler(parse(event));
      if (result instanceof Promise) {
        throw new TypeError("filter and trigger must not be async; queries are synchronous");
      }
      return finish(result);
    } catch (thrown) {
      // The compiler makes a thrown string the error of the result.
      throw describe(thrown, locate).toWellFormed();
    }
  };

  return { filter: adapt(verdict), trigger: adapt(outcome) };
}

/** @param {unknown} result @returns {boolean} */
function verdict(result) {
  if (typeof result === "boolean") return result;
  throw new TypeError(`filter must return true or false, not ${typeof result}`);
}

/** @param {unknown} result @returns {string} */
function outcome(result) {
  if (result === undefined || result === null) return "";
  if (typeof result !== "object") {
    throw new TypeError(`trigger must return actions, an outcome or nothing, not ${typeof result}`);
  }
  // A generator would otherwise be written as {}, and its actions silently lost.
  const iterable = Symbol.iterator in result;
  return stringify(iterable ? { actions: [.../** @type {Iterable<unknown>} */ (result)] } : result);
}

/** @param {unknown} thrown @param {Locate} locate @returns {string} */
function describe(thrown, locate) {
  if (!(thrown instanceof Error)) {
    return typeof thrown === "object" ? stringify(thrown) : String(thrown);
  }
  const message = thrown instanceof QueryError ? thrown.message : String(thrown);
  for (const [, line] of (thrown.stack ?? "").matchAll(/\.js:(\d+):\d+/g)) {
    const position = locate(Number(line));
    if (position) return `${message} (${position})`;
  }
  return message;
}
