/** @import * as Api from "../types/testing.js" */
/** @import { Http, ListQuery, Log, LogsQuery, Target } from "../types/index.js" */
import { host, QueryError } from "./host.js";

/**
 * @param {Api.Answers} answers
 * @param {{ get?: Target, list?: ListQuery, http?: Http, logs?: LogsQuery,
 *   state?: { key: string } }} request
 */
function respond(answers, request) {
  const { get, list, http, logs, state } = request;
  if (state) return new Map(Object.entries(answers.state ?? {})).get(state.key) ?? null;
  if (get && answers.get) return answers.get(get) ?? null;
  if (list && answers.list) return answers.list(list);
  if (http && answers.http) return answers.http(http);
  if (logs && answers.logs) return answers.logs(logs);
  const [name] = Object.keys(request);
  throw new QueryError(`denied: the test host has no response to ${name} queries`);
}

/** @type {typeof Api.withHost} */
export function withHost(answers, body) {
  const previous = host.current;
  /** @type {Log[]} */
  const logs = [];
  host.current = {
    log: (level, message) => logs.push({ level, message }),
    query: (request) => respond(answers, request),
  };
  try {
    return { result: body(), logs };
  } finally {
    host.current = previous;
  }
}

/** @type {typeof Api.testEvent} */
export function testEvent(fields) {
  return {
    id: "test",
    type: fields.oldObject ? "Modified" : "Added",
    rule: "test",
    source: "test",
    time: "2026-01-01T00:00:00Z",
    attempt: 1,
    recovered: false,
    oldObject: null,
    data: null,
    config: /** @type {never} */ ({}),
    ...fields,
  };
}
