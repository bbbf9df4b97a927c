/** @import * as Api from "../types/index.js" */
import { host, show } from "./host.js";

export { base64 } from "./encoding.js";
export { QueryError } from "./host.js";
export { formatSelector, matchesSelector } from "./selector.js";
export { sha256 } from "./sha256.js";
export { formatDuration, parseDuration, parseQuantity } from "./units.js";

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
  logs: (logs) => ask({ logs }),
};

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
