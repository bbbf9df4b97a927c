// Copies a Secret or ConfigMap into the namespaces that its annotations choose.
/** @import { Action, Event, KubeObject } from "kreflex-sdk" */
import { query, QueryError } from "kreflex-sdk";

const SELECTOR = "kreflex.dev/replicate-to";
const NAMES = "kreflex.dev/replicate-to-namespaces";
const ORIGIN = "kreflex.dev/replica-of";

/** @param {Event<KubeObject, { adopt?: boolean }>} event @returns {Action[]} */
export function trigger({ type, object, config }) {
  const { adopt = false, ...others } = config;
  const [unknown] = Object.keys(others);
  if (unknown) throw new Error(`the config has the unknown field \`${unknown}\``);

  if (type === "Deleted" || type === "Left") return [{ own: { objects: [] } }];
  if (object.type === "kubernetes.io/service-account-token") {
    return refuse("a service account's token is valid as a Secret only in its own namespace");
  }
  const { name, namespace: origin, annotations = {} } = object.metadata;
  const names = annotations[NAMES]?.split(",").map((name) => name.trim());
  const labelSelector = annotations[SELECTOR];
  // A namespace's labels are often its own users' to set, so they must not be enough to get a Secret.
  if (!names && object.kind === "Secret") {
    return refuse(`set the annotation ${NAMES} to the namespaces that may have this Secret`);
  }
  if (!names && labelSelector === undefined) {
    return refuse(`set the annotation ${SELECTOR} to a label selector for namespaces`);
  }

  let matching;
  try {
    matching = query.list({ apiVersion: "v1", kind: "Namespace", labelSelector });
  } catch (error) {
    if (!(error instanceof QueryError) || error.reason !== "invalid") throw error;
    return refuse(`correct the annotation ${SELECTOR}: ${error.message}`);
  }
  const namespaces = matching
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(({ metadata }) => metadata.name)
    .filter((namespace) => namespace !== origin && (names?.includes(namespace) ?? true));
  if (namespaces.length === 0) return [{ own: { objects: [] } }];

  // Labels and annotations are not copied: tools such as Helm and Argo CD claim objects by them.
  const { apiVersion, kind, data, binaryData } = object;
  const metadata = { name, annotations: { [ORIGIN]: `${origin}/${name}` } };
  const copy = { apiVersion, kind, metadata, type: object.type, data, binaryData };
  return [{ own: { objects: [copy], namespaces, adopt } }];
}

/**
 * With no `own` action the copies stay as they are, so a typing error deletes nothing.
 * @param {string} message @returns {Action[]}
 */
function refuse(message) {
  return [{ kubeEvent: { type: "Warning", reason: "NotReplicated", message } }];
}
