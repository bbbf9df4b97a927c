// Cordons a Node that reports a problem, evicts its Pods, and waits for them to go.
/** @import { Event, Outcome, Resource } from "kreflex-sdk" */
import { query, targetOf } from "kreflex-sdk";

/**
 * @typedef {{ conditions: string[], maxCordoned: number, step?: string }} Config
 * @typedef {{ conditions?: { type: string, status: string }[], phase?: string }} Status
 * @typedef {Resource & { spec?: { unschedulable?: boolean }, status?: Status }} NodeOrPod
 */

/** @param {Pick<Event<NodeOrPod, Config>, "object" | "config">} event */
export function filter({ object, config }) {
  const conditions = object.status?.conditions ?? [];
  return conditions.some(
    ({ type, status }) => status === "True" && config.conditions.includes(type),
  );
}

/** @param {Event<NodeOrPod, Config>} event @returns {Outcome} */
export function trigger({ object, config }) {
  // The Node may have recovered while it waited for its turn.
  /** @type {NodeOrPod | null} */
  const node = query.get(targetOf(object));
  if (!node || !filter({ object: node, config })) return {};

  if (config.step === "cordon") {
    if (node.spec?.unschedulable) return {};
    /** @type {NodeOrPod[]} */
    const nodes = query.list({ apiVersion: "v1", kind: "Node" });
    if (nodes.filter(({ spec }) => spec?.unschedulable).length >= config.maxCordoned) {
      return {
        fail: `${config.maxCordoned} Nodes are cordoned already, so this one is left alone`,
      };
    }
    return {
      actions: [{ patch: { target: targetOf(node), patch: { spec: { unschedulable: true } } } }],
    };
  }
  if (!node.spec?.unschedulable) return {};

  const fieldSelector = `spec.nodeName=${node.metadata.name}`;
  const pods = query.list({ apiVersion: "v1", kind: "Pod", fieldSelector }).filter(isMovable);
  if (config.step === "evict") return { actions: [{ evict: { targets: pods.map(targetOf) } }] };
  // An error is retried, and keeps the next Node waiting.
  if (pods.length > 0) throw new Error(`waiting for ${pods.length} Pods to end`);
  return {};
}

/** Whether a controller would start the Pod on another Node. @param {NodeOrPod} pod */
function isMovable({ metadata, status }) {
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  const hasEnded = status?.phase === "Succeeded" || status?.phase === "Failed";
  return owner !== undefined && !["DaemonSet", "Node"].includes(owner.kind) && !hasEnded;
}
