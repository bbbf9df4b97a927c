/**
 * A plugin is a module that exports a function named `filter`, one named `trigger`, or both.
 * Each takes an `Event`, and in a script may be `async`. A filter returns a boolean. A trigger returns an
 * array of `Action`s, an `Outcome` or nothing. Throwing fails the attempt.
 */
import "./globals.js";
import type { Http, Level, Target } from "./action.js";
import type { Json, KubeObject, Resource } from "./event.js";

export type * from "./action.js";
export type * from "./event.js";

export interface ListQuery {
  apiVersion: string;
  kind: string;
  /** Defaults to all that the rule's `allow` covers. */
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
}

export interface LogsQuery {
  /** A Pod. */
  target: Target;
  /** Needed if the Pod has several. */
  container?: string;
  /** Reads the log from before the container's last restart. */
  previous?: boolean;
  /** Defaults to 100. */
  tailLines?: number;
  sinceSeconds?: number;
}

export interface HttpResponse<B = Json> {
  status: number;
  /** Names are in lower case. */
  headers: Record<string, string>;
  /** Parsed if it is JSON, else a string. */
  body: B;
}

/** Synchronous queries to the host. Each may throw a `QueryError`. */
export const query: {
  /** Reads one object, or `null` if there is none. */
  get<O = KubeObject>(target: Target): O | null;
  list<O = KubeObject>(query: ListQuery): O[];
  /** Reads what `setState` saved, or `null`. */
  state<V = Json>(key: string): V | null;
  /** Calls an endpoint with one of its `queryMethods`. */
  http<B = Json>(request: Http): HttpResponse<B>;
  /** Reads the end of a container's log, up to 1 MiB. */
  logs(query: LogsQuery): string;
};

/** A query failed. The message starts with the reason. */
export class QueryError extends Error {
  constructor(message: string);
  readonly reason: "denied" | "invalid" | "unavailable";
}

/** Writes to the host's log, as `console` does in a plugin. Objects are shown as JSON. */
export const log: Record<Level, (...parts: unknown[]) => void>;

/** Returns the target for this object, including its UID. */
export function targetOf(object: Resource): Target;

export const base64: {
  /** A string is taken as UTF-8. */
  encode(data: string | Uint8Array): string;
  /** Returns UTF-8 text, such as a Secret's value. */
  decode(text: string): string;
  decodeBytes(text: string): Uint8Array;
};

/** Returns the digest in hex. A string is taken as UTF-8. */
export function sha256(data: string | Uint8Array): string;

/** Returns the milliseconds in a text such as `90s`, `1h30m` or `7d`. Throws a `RangeError`. */
export function parseDuration(text: string): number;

/** Returns a text that `requeueAfter` and `ttl` take. */
export function formatDuration(milliseconds: number): string;

/** Returns the value of a quantity such as `500m` or `2Gi`. Throws a `RangeError`. */
export function parseQuantity(quantity: string | number): number;

/** A label selector, as in a Deployment's `spec.selector`. */
export interface LabelSelector {
  matchLabels?: Record<string, string>;
  matchExpressions?: Requirement[];
}

export interface Requirement {
  key: string;
  operator: "In" | "NotIn" | "Exists" | "DoesNotExist";
  values?: string[];
}

/** The selector may be a text such as `team=a,stage notin (done)`. An empty one matches all. */
export function matchesSelector(
  selector: string | LabelSelector,
  labels: Record<string, string> | undefined,
): boolean;

/** Returns the text that a `list` query takes. */
export function formatSelector(selector: LabelSelector): string;
