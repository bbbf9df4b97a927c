/** @import * as Api from "../types/index.js" */

/** @param {string | Uint8Array} data @returns {Uint8Array} */
export function toBytes(data) {
  if (typeof data === "string") return new TextEncoder().encode(data);
  if (data instanceof Uint8Array) return data;
  throw new TypeError(
    `expected a string or a Uint8Array, not ${data === null ? "null" : typeof data}`,
  );
}

/** Returns a string with one character for each byte. @param {Uint8Array} bytes */
export function toBinary(bytes) {
  // Each byte is an argument, and a call takes only so many.
  const CHUNK = 8192;
  let binary = "";
  for (let at = 0; at < bytes.length; at += CHUNK) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(at, at + CHUNK));
  }
  return binary;
}

/** @param {string} text @returns {Uint8Array} */
export function fromBase64(text) {
  // QuickJS has the fast way, and Node.js only from version 25.
  const native = /** @type {{ fromBase64?(text: string): Uint8Array }} */ (Uint8Array);
  return native.fromBase64?.(text) ?? Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
}

/** @type {typeof Api.base64} */
export const base64 = {
  encode: (data) => btoa(toBinary(toBytes(data))),
  decode: (text) => new TextDecoder().decode(base64.decodeBytes(text)),
  decodeBytes(text) {
    if (typeof text === "string" && text.startsWith("redacted:")) {
      throw new TypeError(
        "the value is redacted; set `secretData` where the rule reads the Secret",
      );
    }
    if (typeof text !== "string") throw new TypeError(`expected base64, not ${typeof text}`);
    return fromBase64(text);
  },
};
