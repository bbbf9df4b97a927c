/** @import * as Api from "../types/index.js" */

const HOUR = 3_600_000;
/** @type {[RegExp, number][]} In milliseconds. A capital M is left out, as it could mean minutes or months. */
const TIME_UNITS = [
  [/^(ns|nsec)$/, 1e-6],
  [/^(us|µs|usec)$/, 1e-3],
  [/^(ms|msec|millis)$/, 1],
  [/^(s|sec(ond)?s?)$/, 1000],
  [/^(m|min(ute)?s?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, HOUR],
  [/^(d|days?)$/, 24 * HOUR],
  [/^(w|weeks?)$/, 7 * 24 * HOUR],
  [/^months?$/, 30.44 * 24 * HOUR],
  [/^(y|years?)$/, 365.25 * 24 * HOUR],
];

/** @type {typeof Api.parseDuration} */
export function parseDuration(text) {
  const written = String(text).trim();
  if (written === "0") return 0;
  let [total, length] = [0, 0];
  for (const [whole, number, name] of written.matchAll(/(\d+(?:\.\d*)?|\.\d+) *([a-zµ]+) */gy)) {
    total += Number(number) * (TIME_UNITS.find(([names]) => names.test(name))?.[1] ?? NaN);
    length += whole.length;
  }
  if (!written || length < written.length || !Number.isFinite(total)) {
    throw new RangeError(
      `${JSON.stringify(written.slice(0, 100))} is not a duration such as 90s, 1h30m or 7d`,
    );
  }
  return total;
}

/** @type {typeof Api.formatDuration} */
export function formatDuration(milliseconds) {
  if (!(milliseconds >= 0 && milliseconds <= Number.MAX_SAFE_INTEGER)) {
    throw new RangeError(`${milliseconds} is not a length of time`);
  }
  const whole = Math.ceil(milliseconds);
  return whole % 1000 === 0 ? `${whole / 1000}s` : `${whole}ms`;
}

/** @type {typeof Api.parseQuantity} */
export function parseQuantity(quantity) {
  const found = /^([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d+))?$/.exec(
    String(quantity),
  );
  if (!found) {
    throw new RangeError(
      `${JSON.stringify(String(quantity).slice(0, 100))} is not a quantity such as 500m or 2Gi`,
    );
  }
  const [, number, binary, decimal, exponent] = found;
  if (binary) return Number(number) * 1024 ** ("KMGTPE".indexOf(binary) + 1);
  // Parsing the exponent with the number rounds once, so that 100m is exactly 0.1.
  return Number(`${number}e${decimal ? ("num kMGTPE".indexOf(decimal) - 3) * 3 : (exponent ?? 0)}`);
}
