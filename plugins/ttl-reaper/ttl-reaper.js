// Deletes an object once the time that its annotations give has passed.
/** @import { Event, Metadata, Outcome, Resource } from "kreflex-sdk" */
import { formatDuration, parseDuration, targetOf } from "kreflex-sdk";

const TTL = "kreflex.dev/ttl";
const EXPIRES = "kreflex.dev/expires";
const MIN_REQUEUE_DELAY = parseDuration("1s");
// An event that waited in the queue overstates the time left. This limit bounds the error.
const MAX_REQUEUE_DELAY = parseDuration("1h");

/** @param {Event<Resource, object, { reason: string } | null>} event @returns {Outcome} */
export function trigger({ type, object, time, data }) {
  const { annotations = {}, deletionTimestamp } = object.metadata;
  if (deletionTimestamp || !(TTL in annotations || EXPIRES in annotations)) return {};
  const afterTtl = TTL in annotations ? endOfTtl(annotations[TTL], object.metadata) : Infinity;
  const expiry = EXPIRES in annotations ? parseTime(annotations[EXPIRES]) : Infinity;
  if (afterTtl === undefined) {
    return warn(
      "InvalidTTL",
      `the annotation ${TTL} must be a length of time such as 90m, 12h or 7d`,
    );
  }
  if (expiry === undefined) {
    return warn(
      "InvalidExpiry",
      `the annotation ${EXPIRES} must be a time such as 2026-01-31T18:00:00Z, or a date`,
    );
  }

  const left = Math.min(afterTtl, expiry) - Date.parse(time);
  // Only a requeue shows the object as it is now. Any other event may be a replay from before the
  // time was extended.
  if (type === "Resync" && data?.reason === "requeue" && left <= 0) {
    // By default a Job's Pods would be left behind.
    return { actions: [{ delete: { target: targetOf(object), propagation: "Background" } }] };
  }
  return {
    requeueAfter: formatDuration(Math.min(Math.max(left, MIN_REQUEUE_DELAY), MAX_REQUEUE_DELAY)),
  };
}

/** @param {string} text @param {Metadata} metadata @returns {number | undefined} */
function endOfTtl(text, { creationTimestamp }) {
  let ttl;
  try {
    ttl = parseDuration(text);
  } catch {
    return undefined;
  }
  if (!creationTimestamp) throw new Error("the object has no creationTimestamp");
  return Date.parse(creationTimestamp) + ttl;
}

/**
 * `Date.parse` alone would guess at other forms, and would move 30 February into March.
 * @param {string} text @returns {number | undefined}
 */
function parseTime(text) {
  const time = text.trim().toUpperCase();
  const day = /^(\d{4}-\d\d-\d\d)(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d))?$/.exec(time)?.[1];
  if (!day || Number.isNaN(Date.parse(time))) return undefined;
  return new Date(day).toISOString().startsWith(day) ? Date.parse(time) : undefined;
}

/** @param {string} reason @param {string} message @returns {Outcome} */
function warn(reason, message) {
  return { actions: [{ kubeEvent: { type: "Warning", reason, message } }] };
}
