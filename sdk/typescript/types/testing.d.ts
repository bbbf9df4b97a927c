/** Stands in for the host, so that any test runner can call a plugin's functions. */
import type { Event, Http, HttpResponse, ListQuery, Log, LogsQuery, Target } from "./index.js";

/** A query whose function is missing is denied. */
export interface Answers {
  get?: (target: Target) => object | null;
  list?: (query: ListQuery) => object[];
  http?: (request: Http) => HttpResponse<unknown>;
  logs?: (query: LogsQuery) => string;
  state?: Record<string, unknown>;
}

/** Runs `body` with these responses to its queries, and collects what it writes to `log`. */
export function withHost<R>(answers: Answers, body: () => R): { result: R; logs: Log[] };

/** Fills in the fields of an event that a test does not care about. */
export function testEvent<O, C = Record<string, never>>(
  fields: Partial<Event<O, C>> & { object: O },
): Event<O, C>;
