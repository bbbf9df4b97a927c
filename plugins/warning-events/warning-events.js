// Exports Kubernetes Events as CloudEvents, in one shape whichever Events API wrote them.
/** @import { Action, Event, Resource } from "kreflex-sdk" */

/**
 * `series`, `eventTime` and `reportingComponent` come from events.k8s.io, and the rest from the older API.
 * @typedef {object} Fields
 * @property {{ kind?: string, namespace?: string, name?: string }} involvedObject
 * @property {string} [reason]
 * @property {string} [message]
 * @property {number} [count]
 * @property {{ count?: number, lastObservedTime?: string }} [series]
 * @property {string | null} [lastTimestamp]
 * @property {string | null} [eventTime]
 * @property {{ component?: string }} [source]
 * @property {string} [reportingComponent]
 */

/** @param {Event<Resource & Fields, { source?: string }>} event @returns {Action[]} */
export function trigger({ object, config, time }) {
  const { involvedObject: about, series } = object;
  const count = series?.count || object.count || 1;
  const reason = object.reason || "Unknown";
  const cloudEvent = {
    // The id is the same for one occurrence on any host, so a receiver can drop duplicates.
    id: `${object.metadata.uid}.${count}`,
    type: `dev.kreflex.warning.${reason}`,
    ...(config.source && { source: config.source }),
    subject: [about.kind, about.namespace, about.name].filter(Boolean).join("/") || "cluster",
    time: series?.lastObservedTime ?? object.lastTimestamp ?? object.eventTime ?? time,
  };
  const body = {
    reason,
    message: object.message ?? "",
    count,
    object: about,
    reporter: object.reportingComponent || object.source?.component || "",
  };
  return [{ http: { endpoint: "receiver", cloudEvent, body } }];
}
