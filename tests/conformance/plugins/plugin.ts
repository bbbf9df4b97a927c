// The conformance plugin in TypeScript. ../README.md says what it must do.
import type { Action, Event, Json, Outcome, Resource } from "kreflex-sdk";
import { base64, log, matchesSelector, parseDuration, parseQuantity } from "kreflex-sdk";
import { query, QueryError, sha256, targetOf } from "kreflex-sdk";

interface Widget extends Resource {
  spec: Record<string, Json>;
}

type WidgetEvent = Event<Widget, { label?: unknown }>;

const POD = { apiVersion: "v1", kind: "Pod", name: "web" };
const calls = { filter: 0, trigger: 0 };

function count(name: keyof typeof calls): void {
  if (++calls[name] % 1000 === 0) log.info(name, "call", calls[name]);
}

function misbehave({ metadata }: Widget, name: string): void {
  if (metadata.annotations?.do === `${name}-error`) throw new Error("no luck: blåbær");
  if (metadata.annotations?.do === `${name}-panic`) metadata.finalizers![7].trim();
}

export function filter({ object, config }: WidgetEvent): boolean {
  count("filter");
  if (typeof config.label !== "string") throw new Error("config.label must be a string");
  misbehave(object, "filter");
  return Object.hasOwn(object.metadata.labels ?? {}, config.label);
}

export function trigger(event: WidgetEvent): Action[] | Outcome | undefined {
  count("trigger");
  const { object } = event;
  switch (object.metadata.annotations?.do) {
    case undefined:
      return save(object);
    case "actions":
      return everyAction(object);
    case "queries":
      return everyQuery();
    case "denied":
      try {
        return report(query.get({ apiVersion: "v1", kind: "Secret", name: "key" }));
      } catch (error) {
        return report(error instanceof QueryError && error.reason === "denied");
      }
    case "denied-uncaught":
      return report(query.http({ endpoint: "elsewhere" }));
    case "event": {
      const { id, type, rule, source, time, attempt, recovered, oldObject, data, config } = event;
      const old = oldObject?.spec;
      return report([id, type, rule, source, time, attempt, recovered, old, data, config.label]);
    }
    case "send":
      return [{ http: { endpoint: "api", body: object.spec } }];
    case "increment":
      return report(BigInt(object.spec.n as number | bigint) + 1n);
    case "logs":
      for (const level of ["debug", "info", "warn", "error"] as const) log[level](`at ${level}`);
      console.log("printed");
      break;
    case "helpers":
      return everyHelper(object.spec.text as string);
    case "fail":
      return { fail: "beyond repair" };
  }
  misbehave(object, "trigger");
}

function report(value: unknown): Action[] {
  return [{ setState: { key: "report", value } }];
}

function save({ metadata: { name }, spec }: Widget): Action[] {
  const actions: Action[] = [{ setState: { key: name, value: spec } }];
  const saved = query.state(name);
  if (saved === null) log.info("saving", name);
  else actions.push({ setState: { key: `${name}/previous`, value: saved } });
  return actions;
}

function everyAction(object: Widget): Outcome {
  const child = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "child" } };
  const target = targetOf(child);
  const remove = [{ op: "remove", path: "/status" }];
  return {
    requeueAfter: "30s",
    actions: [
      { create: { object: child } },
      { create: { object: child, ifExists: "skip" } },
      { apply: { object: child } },
      { apply: { object: child, force: true } },
      { patch: { target, patch: { data: null } } },
      { patch: { target, patch: {}, type: "strategic" } },
      { patch: { target: targetOf(object), patch: remove, type: "json", subresource: "status" } },
      { delete: { target } },
      { delete: { target, propagation: "Orphan" } },
      { evict: { targets: [] } },
      { evict: { targets: [POD] } },
      { own: { objects: [] } },
      { own: { objects: [child], set: "children", mode: "once" } },
      {
        own: {
          objects: [child],
          set: "copies",
          mode: "exact",
          adopt: true,
          namespaces: ["a", "b"],
        },
      },
      { own: { objects: [child], set: "none", namespaces: [] } },
      { kubeEvent: { reason: "Seen", message: "fine" } },
      { kubeEvent: { reason: "Seen", message: "odd", type: "Warning" } },
      { http: { endpoint: "api", text: "plain" } },
      {
        http: {
          endpoint: "api",
          method: "PUT",
          path: "/x?y=1",
          headers: { "x-a": "b" },
          body: { snake_case: 1 },
          cloudEvent: true,
          successWhen: "response.status < 500",
          saveAs: "reply",
        },
      },
      { setState: { key: "gone", value: null } },
      { setState: { key: "kept", value: false, ttl: "1500ms" } },
      { metric: { name: "seen", value: 1.5 } },
      { metric: { name: "depth", kind: "gauge", value: -0.5, labels: { a: "b" } } },
      { metric: { name: "size", kind: "histogram", value: 0.25 } },
      { log: { message: "fine" } },
      { log: { message: "odd", level: "warn" } },
    ],
  };
}

function everyQuery(): Action[] {
  const configMaps = { apiVersion: "v1", kind: "ConfigMap" };
  const found = query.get({ ...configMaps, namespace: "shop", name: "a" });
  const absent = query.get({ ...configMaps, name: "absent" });
  const selectors = { labelSelector: "tier=web", fieldSelector: "metadata.name!=b" };
  const listed = query.list({ ...configMaps, namespace: "shop", ...selectors });
  const { status, headers, body } = query.http({ endpoint: "api", path: "/tea" });
  const names = listed.map((object) => object.metadata.name);
  const options = { container: "app", previous: true, tailLines: 2, sinceSeconds: 60 };
  const logs = [query.logs({ target: POD }), query.logs({ target: POD, ...options })];
  return report([found?.metadata.labels, absent, names, status, headers["x-pot"], body, ...logs]);
}

function everyHelper(text: string): Action[] {
  const odd = JSON.parse('{"__proto__": 1}');
  const original = { self: {}, time: new Date("2026-01-01"), set: new Set([1, 2]), odd };
  original.self = original;
  const copy = structuredClone(original);
  return report({
    base64: base64.encode(text),
    decoded: base64.decode(base64.encode(new TextEncoder().encode(text))),
    sha256: sha256(text),
    repaired: new TextDecoder().decode(base64.decodeBytes("YeKCYv/wn6aA7aCA")),
    cloned: [copy !== original, copy.self === copy, copy.time, [...copy.set], copy.odd],
    units: [parseDuration("1h30m"), parseQuantity("250m"), matchesSelector("a in (b)", { a: "b" })],
  });
}
