// Scales Deployments to zero at night, and back to what they had in the morning.
/** @import { Event, Outcome, Resource } from "kreflex-sdk" */
import { query, targetOf } from "kreflex-sdk";

const SAVED = "kreflex.dev/day-replicas";
const MAX_ACTIONS = 500;

/** @param {Event<null, { selector: string }>} event @returns {Outcome} */
export function trigger({ source, config }) {
  const isNight = source === "night";
  // One that has lost its label during the night must still wake up.
  const labelSelector = isNight ? config.selector : undefined;
  /** @type {(Resource & { spec: { replicas: number } })[]} */
  const deployments = query.list({ apiVersion: "apps/v1", kind: "Deployment", labelSelector });
  const actions = deployments.flatMap((deployment) => {
    const { annotations = {}, resourceVersion } = deployment.metadata;
    const { replicas } = deployment.spec;
    if (isNight ? replicas === 0 : !(SAVED in annotations)) return [];
    // Whoever has scaled it up during the night keeps their number.
    const saved = /^\d{1,9}$/.test(annotations[SAVED]) ? Number(annotations[SAVED]) : 1;
    const patch = {
      metadata: { resourceVersion, annotations: { [SAVED]: isNight ? `${replicas}` : null } },
      spec: { replicas: isNight ? 0 : replicas || saved },
    };
    return [{ patch: { target: targetOf(deployment), patch } }];
  });
  const hasMore = actions.length > MAX_ACTIONS;
  return { actions: actions.slice(0, MAX_ACTIONS), ...(hasMore && { requeueAfter: "1s" }) };
}
