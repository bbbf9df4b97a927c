// JSON that keeps 64-bit integers exact. It needs JSON.rawJSON and the reviver's source text,
// which QuickJS has.

const INTEGER = /^-?\d+$/;

/** @param {string} text @returns {unknown} */
export function parse(text) {
  // A reviver is slow, and few documents need one.
  return hasSixteenDigits(text) ? JSON.parse(text, reviveInteger) : JSON.parse(text);
}

/** @param {unknown} value @returns {string} */
export function stringify(value) {
  return JSON.stringify(value, replaceUnsafe);
}

/**
 * A run of 16 digits covers one of every 16 positions. A regex takes twice as long in QuickJS.
 * @param {string} text
 */
export function hasSixteenDigits(text) {
  for (let at = 15; at < text.length; at += 16) {
    let code = text.charCodeAt(at);
    if (code < 48 || code > 57) continue;
    let start = at;
    let end = at + 1;
    while ((code = text.charCodeAt(start - 1)) >= 48 && code <= 57) start--;
    while ((code = text.charCodeAt(end)) >= 48 && code <= 57) end++;
    if (end - start >= 16) return true;
  }
  return false;
}

/** @param {string} _key @param {unknown} value @param {{ source?: string }} [context] */
function reviveInteger(_key, value, context) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return value;
  const source = context?.source ?? "";
  return INTEGER.test(source) ? BigInt(source) : value;
}

/** @param {string} key @param {unknown} value */
function replaceUnsafe(key, value) {
  switch (typeof value) {
    case "bigint":
      return /** @type {JSON & { rawJSON(text: string): unknown }} */ (JSON).rawJSON(`${value}`);
    case "string":
      // Slicing can cut an emoji in two, and half of one is not valid UTF-8.
      return value.toWellFormed();
    case "number":
      // JSON would write the value as null, which means "delete" in a patch or in setState.
      if (!Number.isFinite(value))
        throw new TypeError(`"${key}" is ${value}, which JSON cannot hold`);
  }
  return value;
}
