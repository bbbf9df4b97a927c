// Exports Kubernetes Events as CloudEvents, in one shape whichever Events API wrote them.
import type { Action, Event, Resource } from "kreflex-sdk";

interface Config {
  source?: string;
}

/** Each pair holds the older API's field and then that of events.k8s.io. */
interface KubernetesEvent extends Resource {
  involvedObject: { kind?: string; namespace?: string; name?: string };
  reason?: string;
  message?: string;

  count?: number;
  series?: { count?: number; lastObservedTime?: string };

  lastTimestamp?: string | null;
  eventTime?: string | null;

  source?: { component?: string };
  reportingComponent?: string;
}

export function trigger({ object, config, time }: Event<KubernetesEvent, Config>): Action[] {
  const { involvedObject: about, series } = object;
  const count = series?.count || object.count || 1;
  const reason = object.reason || "Unknown";
  const cloudEvent = {
    // The id is the same for one occurrence on any host, so a receiver can drop duplicates.
    id: `${object.metadata.uid}.${count}`,
    type: `dev.kreflex.warning.${reason}`,
    ...(config.source && { source: config.source }),
    subject: [about.kind, about.namespace, about.name].filter(Boolean).join("/") || "cluster",
    time: series?.lastObservedTime ?? object.lastTimestamp ?? object.eventTime ?? time,
  };
  const body = {
    reason,
    message: object.message ?? "",
    count,
    object: about,
    reporter: object.reportingComponent || object.source?.component || "",
  };
  return [{ http: { endpoint: "receiver", cloudEvent, body } }];
}
