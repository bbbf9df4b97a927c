// Sums up a namespace's Warning Events in one Slack message.
/** @import { Action, Batch, Event } from "kreflex-sdk" */

/** @typedef {{ reason?: string, message?: string, involvedObject: Record<string, string> }} Warning */

const MAX_REASONS = 10;

/** Slack reads these three as markup, such as a mention. @param {string} text */
const escape = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** @param {Event<null, object, Batch<Warning>>} event @returns {Action[]} */
export function trigger({ data: { key: namespace, count, events } }) {
  /** @type {Map<string, { times: number, latest: Warning }>} */
  const reasons = new Map();
  for (const { object } of events) {
    const reason = object.reason ?? "(no reason)";
    reasons.set(reason, { times: (reasons.get(reason)?.times ?? 0) + 1, latest: object });
  }
  const lines = [...reasons]
    .sort(([, a], [, b]) => b.times - a.times)
    .slice(0, MAX_REASONS)
    .map(([reason, { times, latest }]) => {
      const { kind, name } = latest.involvedObject;
      const message = [...(latest.message ?? "").replace(/\s+/g, " ")].slice(0, 200).join("");
      return `• ${times} × ${reason}, last on ${kind} ${name}: ${message}`;
    });
  if (reasons.size > MAX_REASONS) lines.push(`• and ${reasons.size - MAX_REASONS} more`);
  const title = `*${count} ${count === 1 ? "warning" : "warnings"} in ${namespace}*`;
  return [{ http: { endpoint: "slack", body: { text: escape([title, ...lines].join("\n")) } } }];
}
