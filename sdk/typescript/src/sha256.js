/** @import * as Api from "../types/index.js" */
import { toBytes } from "./encoding.js";
import { host } from "./host.js";

/** @type {typeof Api.sha256} */
export function sha256(data) {
  return (host.current.sha256 ?? compute)(toBytes(data));
}

/** @type {number[]} */
const primes = [];

/** The first 32 bits of the fractions of the roots of the first primes, as FIPS 180-4 defines the constants.
 * @param {(prime: number) => number} root @param {number} count */
function constants(root, count) {
  for (let number = 2; primes.length < 64; number++) {
    if (primes.every((prime) => number % prime !== 0)) primes.push(number);
  }
  return Int32Array.from(primes.slice(0, count), (prime) => (root(prime) % 1) * 2 ** 32);
}

/** @param {number} word @param {number} bits */
const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));

/** @param {Uint8Array} bytes @returns {string} */
function compute(bytes) {
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / 64) * 64);
  padded.set(bytes);
  padded[bytes.length] = 0x80;
  const view = new DataView(padded.buffer);
  view.setBigUint64(padded.length - 8, BigInt(bytes.length) * 8n);

  const [hash, rounds, words] = [
    constants(Math.sqrt, 8),
    constants(Math.cbrt, 64),
    new Int32Array(64),
  ];
  for (let block = 0; block < padded.length; block += 64) {
    let [a, b, c, d, e, f, g, h] = hash;
    for (let n = 0; n < 64; n++) {
      if (n < 16) {
        words[n] = view.getInt32(block + n * 4);
      } else {
        const early = words[n - 15];
        const late = words[n - 2];
        const mixed =
          (rotate(early, 7) ^ rotate(early, 18) ^ (early >>> 3)) +
          (rotate(late, 17) ^ rotate(late, 19) ^ (late >>> 10));
        words[n] = words[n - 16] + words[n - 7] + mixed;
      }
      const first =
        h +
        (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
        ((e & f) ^ (~e & g)) +
        rounds[n] +
        words[n];
      const second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      [h, g, f, e, d, c, b, a] = [g, f, e, (d + first) | 0, c, b, a, (first + second) | 0];
    }
    [a, b, c, d, e, f, g, h].forEach((word, n) => (hash[n] += word));
  }
  return Array.from(hash, (word) => (word >>> 0).toString(16).padStart(8, "0")).join("");
}
