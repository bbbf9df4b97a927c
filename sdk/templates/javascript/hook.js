// Gives objects the labels that they lack.
/** @import { Action, Event, KubeObject } from "kreflex-sdk" */
import { targetOf } from "kreflex-sdk";

/** @typedef {Event<KubeObject, { labels: Record<string, string> }>} LabelEvent */

/** @param {LabelEvent} event */
export function filter(event) {
  return missingLabels(event).length > 0;
}

/** @param {LabelEvent} event @returns {Action[]} */
export function trigger(event) {
  console.log(`labelling ${event.object.metadata.name}`);
  const labels = Object.fromEntries(missingLabels(event));
  return [{ patch: { target: targetOf(event.object), patch: { metadata: { labels } } } }];
}

/** @param {LabelEvent} event */
function missingLabels({ object, config }) {
  const present = object.metadata.labels ?? {};
  return Object.entries(config.labels).filter(([key]) => !Object.hasOwn(present, key));
}
