// Pages for a Node that is not ready, and resolves the page once the Node is ready or gone.
/** @import { Action, Event, Resource } from "kreflex-sdk" */
import { query } from "kreflex-sdk";

/** @typedef {Resource & { status?: { conditions?: Record<string, string>[] } }} Node */

/** @param {Event<Node | null, { cluster: string }>} event @returns {Action[]} */
export function trigger({ object, config: { cluster } }) {
  /** @type {string[]} */
  const open = query.state("open") ?? [];
  /** @param {string} name @param {object} fields @returns {Action} */
  const send = (name, fields) => ({
    http: { endpoint: "pagerduty", body: { dedup_key: `${cluster}/node/${name}`, ...fields } },
  });

  if (object) {
    const { name } = object.metadata;
    const payload = {
      summary: `Node ${name} in ${cluster} is not ready`,
      source: name,
      severity: "critical",
      custom_details: { ...readiness(object) },
    };
    const remember = { setState: { key: "open", value: [...new Set([...open, name])] } };
    return [send(name, { event_action: "trigger", payload }), remember];
  }

  // A few at a time, since a plugin's queries and actions are limited.
  const checked = open.slice(0, 200);
  const resolved = checked.filter((name) => {
    /** @type {Node | null} */
    const node = query.get({ apiVersion: "v1", kind: "Node", name });
    return !node || readiness(node)?.status === "True";
  });
  const rest = [...open.slice(200), ...checked.filter((name) => !resolved.includes(name))];
  if (rest.join() === open.join()) return [];
  return [
    ...resolved.map((name) => send(name, { event_action: "resolve" })),
    { setState: { key: "open", value: rest } },
  ];
}

/** @param {Node} node */
function readiness({ status }) {
  return status?.conditions?.find(({ type }) => type === "Ready");
}
