/** What a trigger returns when a plain array of actions is not enough. */
export interface Outcome {
  actions?: Action[];
  /** Asks for a `Resync` after this long, such as `30s`. */
  requeueAfter?: string;
  /** Makes the event a dead letter with this reason. Throw instead to have it retried. */
  fail?: string;
}

/** Something for the host to do. */
export type Action =
  | { create: Create }
  | { apply: Apply }
  | { patch: Patch }
  | { delete: Delete }
  | { evict: Evict }
  | { own: Own }
  | { kubeEvent: KubeEvent }
  | { http: Http }
  | { setState: SetState }
  | { metric: Metric }
  | { log: Log };

/** Names one Kubernetes object. */
export interface Target {
  apiVersion: string;
  kind: string;
  /** Defaults to the event's, else the host's. */
  namespace?: string;
  name: string;
  /** Excludes a later object of the same name. */
  uid?: string;
}

/** Creates an object. With `generateName`, a retry never makes a second one. */
export interface Create {
  object: object;
  /** Defaults to `fail`. */
  ifExists?: "fail" | "skip";
}

/** A server-side apply. */
export interface Apply {
  object: object;
  /** Takes over fields that another manager owns. */
  force?: boolean;
}

export interface Patch {
  target: Target;
  patch: object;
  /** Defaults to `merge`. */
  type?: "merge" | "json" | "strategic";
  subresource?: string;
}

/** Deletes an object, and succeeds if it is gone already. */
export interface Delete {
  target: Target;
  propagation?: "Background" | "Foreground" | "Orphan";
}

/** Evicts Pods, within their disruption budgets. Only those that are refused are tried again. */
export interface Evict {
  targets: Target[];
}

/** Applies a set of objects and prunes those that it listed last time and lists no more. */
export interface Own {
  objects: object[];
  set?: string;
  /** Defaults to `sync`; `once` never recreates an object, and `exact` also removes what others add to it. */
  mode?: "sync" | "once" | "exact";
  /** Takes over an existing object of the same name, unless a loaded rule owns it. */
  adopt?: boolean;
  /** Puts each object in each of these. An empty list prunes the whole set. */
  namespaces?: string[];
}

/** Records a Kubernetes Event on the event's object. */
export interface KubeEvent {
  reason: string;
  message: string;
  /** Defaults to `Normal`. */
  type?: "Normal" | "Warning";
}

/** A request to one of the rule's endpoints. */
export interface Http {
  endpoint: string;
  /** Defaults to POST in an action and to GET in a query. */
  method?: string;
  /** Added to the endpoint's URL. It may end in a query string. */
  path?: string;
  headers?: Record<string, string>;
  /** Sent as JSON. */
  body?: unknown;
  /** Sent as it is, instead of `body`. */
  text?: string;
  /** `true`, or attributes such as `type` and `source`. */
  cloudEvent?: boolean | Record<string, string>;
  /** CEL on `response`. By default any 2xx status is success. */
  successWhen?: string;
  /** A state key for the response. */
  saveAs?: string;
}

/** Saves a value in the rule's durable state. `null` deletes the key. */
export interface SetState {
  key: string;
  value: unknown;
  /** How long the value lasts, such as `24h`. */
  ttl?: string;
}

/** Updates a Prometheus metric. */
export interface Metric {
  name: string;
  /** Defaults to `counter`. */
  kind?: "counter" | "gauge" | "histogram";
  value: number;
  labels?: Record<string, string>;
}

export type Level = "debug" | "info" | "warn" | "error";

/** Writes a line after the actions before it have run. `log` writes immediately. */
export interface Log {
  message: string;
  /** Defaults to `info`. */
  level?: Level;
}
