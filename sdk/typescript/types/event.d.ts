/** A JSON value. An integer beyond `Number.MAX_SAFE_INTEGER` arrives as a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

export type EventType =
  | "Added"
  | "Modified"
  | "Deleted"
  | "Left"
  | "Existing"
  | "Deleting"
  | "Resync"
  | "Schedule"
  | "Webhook"
  | "Startup"
  | "Batch";

/** The `data` of a `Batch`. */
export interface Batch<O = KubeObject> {
  key: string;
  count: number;
  /** Oldest first. */
  events: Event<O>[];
}

/**
 * One occurrence. `O` is the type of the object (`null` for events that have none),
 * `C` that of the plugin's config and `D` that of `data`. None is checked at run time.
 */
export interface Event<O = KubeObject, C = Record<string, Json>, D = Json> {
  /** The same on every retry. */
  id: string;
  type: EventType;
  rule: string;
  source: string;
  /** RFC 3339. */
  time: string;
  /** Counts from 1. */
  attempt: number;
  /** Whether the host inferred the event from a fresh list. */
  recovered: boolean;
  object: O;
  /** Set when `type` is `Modified`. */
  oldObject: O | null;
  /** The details of a schedule, a webhook, a resync or a batch. */
  data: D;
  /** `{}` when the rule gives none. */
  config: C;
}

/** What all Kubernetes objects share. Extend it with the fields that you read. */
export interface Resource {
  apiVersion: string;
  kind: string;
  metadata: Metadata;
}

/** An object of any kind. */
export interface KubeObject extends Resource {
  [field: string]: unknown;
}

export interface Metadata {
  name: string;
  generateName?: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  finalizers?: string[];
  ownerReferences?: OwnerReference[];
}

export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
  controller?: boolean;
  blockOwnerDeletion?: boolean;
}
