/** @import * as Api from "../types/index.js" */
import { host } from "./host.js";

export { QueryError } from "./host.js";

/** @template T @param {object} request @returns {T} */
function ask(request) {
  return /** @type {T} */ (host.current.query(request));
}

/** @type {typeof Api.query} */
export const query = {
  get: (get) => ask({ get }),
  list: (list) => ask({ list }),
  state: (key) => ask({ state: { key } }),
  http: (http) => ask({ http }),
};

/** @param {unknown} part @returns {string} */
function show(part) {
  if (typeof part !== "object" || part instanceof Error) return String(part);
  try {
    return JSON.stringify(part, (_key, value) => (typeof value === "bigint" ? `${value}` : value));
  } catch {
    // A circular reference must not fail the event.
    return String(part);
  }
}

/** @param {Api.Level} level @returns {(...parts: unknown[]) => void} */
function logAt(level) {
  return (...parts) => host.current.log(level, parts.map(show).join(" "));
}

/** @type {typeof Api.log} */
export const log = {
  debug: logAt("debug"),
  info: logAt("info"),
  warn: logAt("warn"),
  error: logAt("error"),
};

/** @type {typeof Api.targetOf} */
export function targetOf({ apiVersion, kind, metadata: { namespace, name, uid } }) {
  return { apiVersion, kind, ...(namespace && { namespace }), name, ...(uid && { uid }) };
}
