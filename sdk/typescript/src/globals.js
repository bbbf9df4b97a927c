// Runs before the author's module, and supplies what QuickJS lacks.
import { fromBase64, toBinary } from "./encoding.js";
import { log } from "./index.js";

// Both go through the engine's own functions, which are far faster than a loop over the bytes.
class TextEncoder {
  encoding = "utf-8";

  encode(text = "") {
    return fromBase64(btoa(unescape(encodeURIComponent(`${text}`.toWellFormed()))));
  }
}

/** A well-formed character of several bytes, or else as much as U+FFFD stands for. */
const MULTIBYTE = String.raw`[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}|[\x80-\xff]`;

class TextDecoder {
  encoding = "utf-8";

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(label)) throw new RangeError("only UTF-8 can be decoded here");
    this.fatal = fatal;
    this.ignoreBOM = ignoreBOM;
  }

  /** @param {ArrayBuffer | ArrayBufferView} data */
  decode(data = new Uint8Array()) {
    const bytes = ArrayBuffer.isView(data)
      ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
      : new Uint8Array(data);
    const binary = toBinary(bytes);
    let text = fromUtf8(binary);
    if (text === undefined && this.fatal) throw new TypeError("the bytes are not UTF-8");
    text ??= binary.replace(new RegExp(MULTIBYTE, "g"), (part) => fromUtf8(part) ?? "\ufffd");
    return text.startsWith("\ufeff") && !this.ignoreBOM ? text.slice(1) : text;
  }
}

/** @param {string} binary @returns {string | undefined} */
function fromUtf8(binary) {
  try {
    return decodeURIComponent(escape(binary));
  } catch {
    return undefined;
  }
}

/** @param {unknown} value @param {Map<unknown, unknown>} copies @returns {unknown} */
function clone(value, copies) {
  if (typeof value === "function" || typeof value === "symbol") {
    throw new DOMException(`a ${typeof value} cannot be cloned`, "DataCloneError");
  }
  if (typeof value !== "object" || value === null) return value;
  if (copies.has(value)) return copies.get(value);
  /** @template T @param {T} copy */
  const remember = (copy) => (copies.set(value, copy), copy);
  if (value instanceof Date) return remember(new Date(value));
  if (value instanceof RegExp) return remember(new RegExp(value));
  if (value instanceof ArrayBuffer) return remember(value.slice(0));
  if (ArrayBuffer.isView(value)) {
    const bytes = value.buffer.slice(value.byteOffset, value.byteOffset + value.byteLength);
    return remember(Reflect.construct(value.constructor, [bytes]));
  }
  if (value instanceof Map) {
    const copy = remember(new Map());
    for (const [key, item] of value) copy.set(clone(key, copies), clone(item, copies));
    return copy;
  }
  if (value instanceof Set) {
    const copy = remember(new Set());
    for (const item of value) copy.add(clone(item, copies));
    return copy;
  }
  const copy = remember(
    Array.isArray(value)
      ? new Array(value.length)
      : value instanceof Error
        ? new Error(value.message)
        : {},
  );
  for (const [key, item] of Object.entries(value)) {
    // An assignment would take the key __proto__ for the prototype.
    const field = {
      value: clone(item, copies),
      writable: true,
      enumerable: true,
      configurable: true,
    };
    Object.defineProperty(copy, key, field);
  }
  return copy;
}

Object.assign(globalThis, {
  console: { ...log, log: log.info },
  structuredClone: (/** @type {unknown} */ value) => clone(value, new Map()),
  TextDecoder,
  TextEncoder,
});

// The engine's own generator is seeded while a plugin is compiled, so every instance would repeat
// one sequence. This is SplitMix64, and it is not for secrets either.
const BITS = 2n ** 64n - 1n;
let state = 0n;

Math.random = () => {
  let mixed = (state = (state + 0x9e3779b97f4a7c15n) & BITS);
  mixed = ((mixed ^ (mixed >> 30n)) * 0xbf58476d1ce4e5b9n) & BITS;
  mixed = ((mixed ^ (mixed >> 27n)) * 0x94d049bb133111ebn) & BITS;
  return Number((mixed ^ (mixed >> 31n)) >> 11n) / 2 ** 53;
};

export function seedRandom() {
  state = (BigInt(Date.now()) << 22n) ^ BigInt(Math.trunc(globalThis.performance.now() * 1e6));
}
