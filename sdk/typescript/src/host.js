// Connects the SDK to the real host in wasm, or to a test's host.

/**
 * @typedef {object} Host
 * @property {(level: import("../types/index.js").Level, message: string) => void} log
 * @property {(request: object) => unknown} query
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
    // A module's top level runs while the plugin is built, when there is no host.
    log() {},
    query() {
      throw new QueryError(
        "unavailable: there is no host here; query inside filter or trigger, or use withHost in a test",
      );
    },
  },
};
