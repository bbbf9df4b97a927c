// Warns of a TLS Secret whose certificate is about to expire.
/** @import { Action, Event, Resource } from "kreflex-sdk" */
import { base64, log, parseDuration } from "kreflex-sdk";

/** @param {Event<Resource & { data?: Record<string, string> }, { days: number }>} event @returns {Action[]} */
export function trigger({ object: { metadata, data }, time, config }) {
  const expiry = notAfter(data?.["tls.crt"] ?? "");
  if (Number.isNaN(expiry)) {
    log.warn("tls.crt has no certificate in PEM");
    return [];
  }
  const days = (expiry - Date.parse(time)) / parseDuration("1d");
  if (days > config.days) return [];
  const when = `${days < 0 ? "expired" : "expires"} at ${new Date(expiry).toISOString().replace(".000", "")}`;
  const text = `The certificate in the Secret ${metadata.namespace}/${metadata.name} ${when}`;
  return [{ http: { endpoint: "slack", body: { text } } }];
}

/** Returns when the first certificate expires, or NaN. @param {string} encoded */
function notAfter(encoded) {
  const pem =
    base64.decode(encoded).match(/-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-/)?.[1] ?? "";
  try {
    const [certificate] = itemsOf(base64.decodeBytes(pem.replace(/\s/g, "")));
    const fields = itemsOf(itemsOf(certificate.content)[0].content);
    // After an optional version come the serial number, the algorithm, the issuer and the validity.
    const [, end] = itemsOf(fields[fields[0].tag === 0xa0 ? 4 : 3].content);
    let digits = String.fromCharCode(...end.content);
    if (digits.length === 13) digits = (digits < "50" ? "20" : "19") + digits;
    return Date.parse(digits.replace(/^(....)(..)(..)(..)(..)(..)Z$/, "$1-$2-$3T$4:$5:$6Z"));
  } catch {
    return NaN;
  }
}

/** Splits DER into its items. @param {Uint8Array} der */
function itemsOf(der) {
  const items = [];
  for (let at = 0; at + 1 < der.length;) {
    const start = at + 2 + (der[at + 1] > 0x80 ? der[at + 1] - 0x80 : 0);
    const length =
      der.subarray(at + 2, start).reduce((sum, byte) => sum * 256 + byte, 0) || der[at + 1];
    items.push({ tag: der[at], content: der.subarray(start, start + length) });
    at = start + length;
  }
  return items;
}
