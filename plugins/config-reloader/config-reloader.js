// Restarts a workload when a ConfigMap or a Secret that it uses changes.
/** @import { Action, Event, Resource } from "kreflex-sdk" */
import { query, sha256, targetOf } from "kreflex-sdk";

/**
 * @typedef {{ name?: string, secretName?: string }} Reference
 * @typedef {{ configMap?: Reference, secret?: Reference, projected?: { sources?: Volume[] } }} Volume
 * @typedef {object} Container
 * @property {{ configMapRef?: Reference, secretRef?: Reference }[]} [envFrom]
 * @property {{ valueFrom?: { configMapKeyRef?: Reference, secretKeyRef?: Reference } }[]} [env]
 * @typedef {{ volumes?: Volume[], containers?: Container[], initContainers?: Container[] }} PodSpec
 * @typedef {Record<string, string>} Strings
 */

/** The digest of an object that has never been seen. */
const ABSENT = "absent";

/** @param {Event<Resource & { spec: { template: { spec: PodSpec } } }>} event @returns {Action[]} */
export function trigger({ id, type, object }) {
  const { namespace, uid } = object.metadata;
  const key = `digests/${uid}`;
  if (type === "Deleted" || type === "Left") return [{ setState: { key, value: null } }];

  // Of the data that the Pods were started with, by a ConfigMap's name or by Secret/NAME.
  const before = new Map(Object.entries(/** @type {Strings | null} */ (query.state(key)) ?? {}));
  const now = new Map();
  const changes = [];
  for (const [kind, names] of Object.entries(namesUsedBy(object.spec.template.spec))) {
    const changed = [];
    for (const name of new Set(names.filter((name) => name !== undefined).sort())) {
      const entry = kind === "Secret" ? `Secret/${name}` : name;
      const last = before.get(entry);
      // New Pods might not start without the object, so while it is gone the running Pods stay.
      const digest =
        digestOf(query.get({ apiVersion: "v1", kind, namespace, name })) ?? last ?? ABSENT;
      now.set(entry, digest);
      // The edit that has added a reference has already started a rollout.
      if (last !== undefined && digest !== last) changed.push(name);
    }
    if (changed.length > 0) changes.push(`${kind} ${changed.join(", ")}`);
  }

  /** @type {Action[]} */
  const actions = [];
  if (changes.length > 0) {
    // The event's id is unique, is the same on a retry, and says nothing of the data.
    const template = { metadata: { annotations: { "kreflex.dev/restarted-by": id } } };
    const message = `Restarting for a change in ${changes.join(" and ")}`;
    actions.push({ patch: { target: targetOf(object), patch: { spec: { template } } } });
    actions.push({ kubeEvent: { reason: "ConfigChanged", message } });
  }
  if (
    now.size !== before.size ||
    [...now].some(([entry, digest]) => before.get(entry) !== digest)
  ) {
    actions.push({ setState: { key, value: Object.fromEntries(now) } });
  }
  return actions;
}

/** @param {PodSpec} pod @returns {Record<string, (string | undefined)[]>} By kind. */
function namesUsedBy(pod) {
  const volumes = (pod.volumes ?? []).flatMap((volume) => volume.projected?.sources ?? [volume]);
  const containers = [...(pod.containers ?? []), ...(pod.initContainers ?? [])];
  const sources = containers.flatMap((container) => container.envFrom ?? []);
  const values = containers
    .flatMap((container) => container.env ?? [])
    .map(({ valueFrom }) => valueFrom);
  return {
    ConfigMap: [
      ...volumes.map((volume) => volume.configMap?.name || undefined),
      ...sources.map((source) => source.configMapRef?.name || undefined),
      ...values.map((value) => value?.configMapKeyRef?.name || undefined),
    ],
    Secret: [
      ...volumes.map((volume) => volume.secret?.secretName || volume.secret?.name || undefined),
      ...sources.map((source) => source.secretRef?.name || undefined),
      ...values.map((value) => value?.secretKeyRef?.name || undefined),
    ],
  };
}

/**
 * The host has put a keyed digest in place of each of a Secret's values, so none is seen here.
 * A change to the text that is hashed would restart every workload that has a saved digest.
 * @param {{ data?: Strings, binaryData?: Strings } | null} found @returns {string | undefined}
 */
function digestOf(found) {
  if (!found) return undefined;
  const fields = [];
  for (const field of /** @type {const} */ (["data", "binaryData"])) {
    const values = found[field] ?? {};
    const pairs = Object.keys(values)
      .sort()
      .map((key) => `${JSON.stringify(key)}:${JSON.stringify(values[key])}`);
    if (pairs.length > 0) fields.push(`"${field}":{${pairs.join()}}`);
  }
  let text = `{${fields.join()}}`;
  for (const special of "<>&\u2028\u2029") {
    text = text.replaceAll(special, `\\u${special.charCodeAt(0).toString(16).padStart(4, "0")}`);
  }
  return sha256(text).slice(0, 16);
}
