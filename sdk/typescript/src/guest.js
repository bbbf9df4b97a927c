// Adapts an author's functions to the exports of plugin.wit. Only the build and script.js import this.
import { seedRandom } from "./globals.js";
import { host, QueryError, show } from "./host.js";
import { parse, stringify } from "./json.js";

/**
 * @typedef {object} Imports The host interface, as the compiler binds it.
 * @property {(level: string, message: string) => void} log
 * @property {(request: string) => string} query
 *
 * @typedef {(event: unknown) => unknown} Handler
 * @typedef {(file: string, line: number, column: number) => string | undefined} Locate
 *   Returns the position in the author's source, or nothing for other code.
 */

/** What to use in place of the globals of Node and browsers. */
const INSTEAD = new Map([
  ["fetch", "return an `http` action, or call `query.http`"],
  ["setTimeout", "return `requeueAfter`"],
  ["setInterval", "return `requeueAfter`"],
  ["require", "use `import`"],
  ["module", "use `export`"],
  ["exports", "use `export`"],
  ["process", "pass values as `config`"],
  ["Buffer", "import `base64` from kreflex-sdk"],
  ["crypto", "import `sha256` from kreflex-sdk"],
]);

/** @param {Imports} imports @returns {import("./host.js").Host} */
export function attach(imports) {
  seedRandom();
  return {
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
}

/** @param {Imports} imports @param {Locate} locate */
export function connect(imports, locate) {
  let isAttached = false;

  /** @template R @param {(result: unknown) => R} finish @returns {(handler: Handler) => (event: string) => R} */
  const adapt = (finish) => (handler) => (event) => {
    if (!isAttached) {
      host.current = attach(imports);
      isAttached = true;
    }
    try {
      const result = handler(parse(event));
      if (result instanceof Promise) {
        throw new TypeError(
          "filter and trigger must not be async in a compiled plugin; queries are synchronous",
        );
      }
      return finish(result);
    } catch (thrown) {
      // The compiler makes a thrown string the error of the result.
      throw describe(thrown, locate);
    }
  };

  return { filter: adapt(verdict), trigger: adapt(outcome) };
}

/** @param {unknown} result @returns {boolean} */
export function verdict(result) {
  if (typeof result === "boolean") return result;
  throw new TypeError(`filter must return true or false, not ${typeof result}`);
}

/** @param {unknown} result @returns {string} */
export function outcome(result) {
  if (result === undefined || result === null) return "";
  if (typeof result !== "object") {
    throw new TypeError(`trigger must return actions, an outcome or nothing, not ${typeof result}`);
  }
  // A generator would otherwise be written as {}, and its actions silently lost.
  const iterable = Symbol.iterator in result;
  return stringify(iterable ? { actions: [.../** @type {Iterable<unknown>} */ (result)] } : result);
}

/** @param {unknown} thrown @param {Locate} locate @returns {string} */
export function describe(thrown, locate) {
  if (!(thrown instanceof Error)) return show(thrown).toWellFormed();
  let message = thrown instanceof QueryError ? thrown.message : String(thrown);
  const advice = thrown instanceof ReferenceError && INSTEAD.get(thrown.message.split(" ")[0]);
  if (advice) message += `; ${advice}`;
  // A frame is "at NAME (FILE:LINE:COLUMN)", or for a syntax error "at FILE:LINE:COLUMN".
  const frames = String(thrown.stack).matchAll(
    /^ *at (?:.*? \((.+):(\d+):(\d+)\)|(.+):(\d+):(\d+))$/gm,
  );
  for (const frame of frames) {
    const [file, line, column] = frame.slice(1).filter(Boolean);
    const position = locate(file, Number(line), Number(column));
    if (position) return `${message} (${position})`.toWellFormed();
  }
  return message.toWellFormed();
}
