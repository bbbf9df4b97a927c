// Connects the SDK to the real host in wasm, or to a test's host.

/**
 * @typedef {object} Host
 * @property {(level: import("../types/index.js").Level, message: string) => void} log
 * @property {(request: object) => unknown} query
 * @property {(data: Uint8Array) => string} [sha256] Only a script has this, which is much faster.
 */

export class QueryError extends Error {
  /** @param {string} message */
  constructor(message) {
    super(message);
    this.name = "QueryError";
    /** @type {"denied" | "invalid" | "unavailable"} */
    this.reason = "unavailable";
    if (message.startsWith("denied:")) this.reason = "denied";
    if (message.startsWith("invalid:")) this.reason = "invalid";
  }
}

/** @type {{ current: Host }} */
export const host = {
  current: {
    // A compiled plugin's top level runs while it is built, when there is no host.
    log() {},
    query() {
      throw new QueryError(
        "unavailable: there is no host here; query inside filter or trigger, or use withHost in a test",
      );
    },
  },
};

/** Returns any value as text for the log. @param {unknown} part @returns {string} */
export function show(part) {
  if (typeof part !== "object" || part instanceof Error) return String(part);
  try {
    return JSON.stringify(part, (_key, value) => (typeof value === "bigint" ? `${value}` : value));
  } catch {
    // A circular reference must not fail the event.
    return String(part);
  }
}
