// Reports each change to a Pod whose label `state` has the configured value.
/** @import { Action, Event, KubeObject } from "kreflex-sdk" */

/** @param {Event<KubeObject, { state: string }>} event */
export function filter({ object, config }) {
  return object.metadata.labels?.state === config.state;
}

/** @param {Event<KubeObject>} event @returns {Action[]} */
export function trigger({ object }) {
  const { name, annotations } = object.metadata;
  return [{ http: { endpoint: "sink", body: { name, change: annotations?.change ?? null } } }];
}
