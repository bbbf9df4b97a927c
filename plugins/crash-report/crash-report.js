// Posts the last lines that a Pod's container wrote before it crashed.
/** @import { Action, Event, Resource } from "kreflex-sdk" */
import { query, QueryError, targetOf } from "kreflex-sdk";

/**
 * @typedef {{ exitCode: number, reason?: string }} Ending
 * @typedef {{ name: string, lastState?: { terminated?: Ending } }} Container
 * @typedef {Resource & { status: Record<string, Container[] | undefined> }} Pod
 */

const MAX_CHARACTERS = 2500;

/** Slack reads these three as markup, such as a mention. @param {string} text */
const escape = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** @param {Event<Pod, { lines: number }>} event @returns {Action[]} */
export function trigger({ object: pod, config, attempt }) {
  const { containerStatuses = [], initContainerStatuses = [] } = pod.status;
  return [...initContainerStatuses, ...containerStatuses].flatMap(({ name, lastState }) => {
    if (!lastState?.terminated?.exitCode) return [];
    const { exitCode, reason = "Error" } = lastState.terminated;
    let lines;
    try {
      const target = targetOf(pod);
      lines = query.logs({ target, container: name, previous: true, tailLines: config.lines });
    } catch (error) {
      // The kubelet may answer in a moment. After that, a report with no lines is better than none.
      if (!(error instanceof QueryError) || (error.reason === "unavailable" && attempt < 3))
        throw error;
      lines = `(no log: ${error.message})`;
    }
    const end = lines.trimEnd().slice(-MAX_CHARACTERS).toWellFormed().replaceAll("`", "'");
    const title = `${name} of ${pod.metadata.namespace}/${pod.metadata.name} exited with ${exitCode} (${reason})`;
    return [
      { http: { endpoint: "slack", body: { text: escape(`${title}\n\`\`\`${end}\`\`\``) } } },
    ];
  });
}
