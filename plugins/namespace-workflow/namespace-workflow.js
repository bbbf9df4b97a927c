// Starts an Argo Workflow for each new Namespace with a given prefix.
/** @import { Action, Event, Resource } from "kreflex-sdk" */

/**
 * @typedef {object} Config
 * @property {string} prefix
 * @property {string} template
 * @property {boolean} [clusterScope]
 * @property {string} [runIn]
 * @property {Record<string, unknown>} [parameters]
 */

// Argo puts a Workflow's name in labels, which are limited to 63 characters. The script adds a
// dash, and the host a suffix of 12 characters.
const NAME_ROOM = 63 - 12 - 1;

/** @param {Event<Resource, Config>} event @returns {Action[]} */
export function trigger({ type, object, config }) {
  const { prefix, template, clusterScope = false, runIn, parameters, ...others } = config;
  const [unknown] = Object.keys(others);
  if (unknown) throw new Error(`the config has the unknown field \`${unknown}\``);
  if (typeof prefix !== "string" || !template)
    throw new Error("the config needs `prefix` and `template`");

  const { name, deletionTimestamp } = object.metadata;
  // After downtime, a Namespace may already be terminating when it is first seen.
  const isNew = (type === "Added" || type === "Existing") && !deletionTimestamp;
  if (!isNew || !name.startsWith(prefix)) return [];

  // Argo's parameters are strings, but people write `replicas: 3`.
  const values = Object.entries({ ...parameters, namespace: name }).map(([name, value]) => ({
    name,
    value: typeof value === "object" ? JSON.stringify(value) : String(value),
  }));
  const workflow = {
    apiVersion: "argoproj.io/v1alpha1",
    kind: "Workflow",
    metadata: {
      // The host derives the generated name from the event, so a retry starts no second Workflow.
      generateName: `${name.slice(0, NAME_ROOM)}-`,
      namespace: runIn ?? name,
      labels: { "kreflex.dev/namespace": name },
    },
    spec: {
      workflowTemplateRef: { name: template, clusterScope },
      arguments: { parameters: values.sort((a, b) => (a.name < b.name ? -1 : 1)) },
    },
  };
  return [{ create: { object: workflow } }];
}
