// Calls a chat webhook when a container starts crash-looping, once per container and episode.
/** @import { Action, Event, Metadata, Resource } from "kreflex-sdk" */
/** @import { Container, Episode } from "./episode.js" */
import { query } from "kreflex-sdk";
import {
  episodeOf,
  hasEnded,
  isBackingOff,
  mayChange,
  ROUND_SECONDS,
  runsOf,
  secondsOf,
} from "./episode.js";

/**
 * @typedef {Resource & { status?: { initContainerStatuses?: Container[], containerStatuses?: Container[] } }} Pod
 * @typedef {{ cluster?: string, perWorkload?: boolean }} Config
 */

/** A week. Every crash renews a record, so this only has to outlast the host's downtime. */
const ttl = "604800s";

/** Keeps the everyday changes of healthy Pods out of the journal. @param {Event<Pod>} event */
export function filter({ type, object }) {
  return (
    type !== "Deleted" && !object.metadata.deletionTimestamp && containersOf(object).some(mayChange)
  );
}

/** @param {Event<Pod, Config>} event @returns {Action[]} */
export function trigger({ object, config, time }) {
  const { cluster, perWorkload, ...others } = config;
  const [unknown] = Object.keys(others);
  if (unknown) throw new Error(`the config has the unknown field \`${unknown}\``);

  const { metadata } = object;
  const workload = perWorkload ? workloadOf(metadata) : undefined;
  /** @type {Action[]} */
  const actions = [];
  for (const container of containersOf(object).filter(mayChange)) {
    const key = `${metadata.uid}/${container.name}`;
    const saved = /** @type {Episode | null} */ (query.state(key));
    const isOngoing = saved !== null && !hasEnded(saved, container);
    if (!isBackingOff(container)) {
      if (saved && !isOngoing) actions.push({ setState: { key, value: null } });
      continue;
    }

    let isNew = !isOngoing;
    const episode = episodeOf(container);
    if (workload) {
      // A workload's episode lasts for as long as any of its Pods keeps crashing.
      const key = `workloads/${workload}/${container.name}`;
      const last = /** @type {number | null} */ (query.state(key)) ?? 0;
      const crashedAt = episode.crashedAt ?? secondsOf(time) ?? 0;
      isNew &&= crashedAt - last > ROUND_SECONDS;
      if (crashedAt > last) actions.push({ setState: { key, value: crashedAt, ttl } });
    }
    if (isNew) {
      const text = (cluster ? `[${cluster}] ` : "") + describe(container, metadata, workload);
      // The host saves rule state after the other actions, so an alert that has failed is sent again.
      actions.push({ http: { endpoint: "chat", body: { text } } });
    }
    if (episode.restarts !== saved?.restarts || episode.crashedAt !== saved.crashedAt) {
      actions.push({ setState: { key, value: episode, ttl } });
    }
  }
  return actions;
}

/** Names are unique across both lists. Ephemeral containers never restart. @param {Pod} pod */
function containersOf({ status }) {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])];
}

/** @param {Metadata} pod @returns {string | undefined} Such as `Deployment shop/web`. */
function workloadOf({ namespace, labels, ownerReferences }) {
  const owner = ownerReferences?.find((owner) => owner.controller);
  // Whoever makes a Pod writes these, and they go into the message.
  if (!owner || !/^[-.\w]+$/.test(owner.kind + owner.name)) return undefined;
  const suffix = `-${labels?.["pod-template-hash"]}`;
  if (owner.kind === "ReplicaSet" && owner.name.endsWith(suffix)) {
    return `Deployment ${namespace}/${owner.name.slice(0, -suffix.length)}`;
  }
  return `${owner.kind} ${namespace}/${owner.name}`;
}

/**
 * The termination message is left out: the container writes it, and it may hold secrets or markup.
 * @param {Container} container @param {Metadata} pod @param {string | undefined} workload
 */
function describe(container, pod, workload) {
  const details = [`restarts: ${container.restartCount ?? 0}`];
  if (workload) details.unshift(`first Pod: ${pod.name}`);
  const [run] = runsOf(container);
  if (run) {
    const reason = /^[A-Za-z0-9]+$/.test(run.reason ?? "") ? ` ${run.reason}` : "";
    details.push(`last exit: ${run.exitCode ?? 0}${reason}`);
  }
  const subject = workload ?? `Pod ${pod.namespace}/${pod.name}`;
  return `Container ${container.name} of ${subject} is crash-looping (${details.join(", ")})`;
}
