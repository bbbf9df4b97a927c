# A cursor and last known objects.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: changes}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: ["known-*"]}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# The time of the next resync.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: resync}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [known-same], resync: 24h}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# An informer whose id covers every selector, and the namespaces that match.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: selected}
spec:
  sources:
    - watch:
        apiVersion: v1
        kind: ConfigMap
        namespaces: ["format-1-*"]
        namespaceSelector: format=1
        labelSelector: format=1,stage notin (done)
        fieldSelector: metadata.name!=ignored
        metadataOnly: true
        changed: [metadata.labels]
        events: [Existing, Added, Modified, Deleted, Left]
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# Secrets, with redacted and with real values.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: secrets}
spec:
  sources:
    - name: redacted
      watch: {kind: Secret, namespaces: [format-1], names: [redacted]}
    - name: revealed
      watch: {kind: Secret, namespaces: [format-1], names: [revealed], secretData: true}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# Deliveries that stop at different actions of the second trigger.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: half-done}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: ["half-*"]}
  triggers:
    - actions:
        - http: {endpoint: sink, path: /first, body: {name: "${object.metadata.name}"}}
    - actions:
        - http: {endpoint: sink, path: /second, body: {name: "${object.metadata.name}"}}
        - create: {object: {apiVersion: v1, kind: ConfigMap, metadata: {generateName: "generated-${object.metadata.name}-"}}}
        - create: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "copy-of-${object.metadata.name}"}}}
        - http: {endpoint: sink, path: /last, body: {name: "${object.metadata.name}", attempt: "${event.attempt}"}}
  allow: [{kind: ConfigMap, verbs: [create], namespaces: [format-1]}]
  delivery: {backoff: 1h, maxBackoff: 1h}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# A dead letter whose first action is done.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: dead}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [dead]}
  triggers:
    - actions:
        - http: {endpoint: sink, path: /accepted, body: {name: "${object.metadata.name}"}}
        - http: {endpoint: sink, path: /rejected, body: {name: "${object.metadata.name}"}}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# Events that wait to be merged, under a key of the rule's own.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: debounced}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [debounced]}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  delivery: {debounce: 1h, key: object.metadata.name}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# A timer that comes due during the downtime.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: requeue-due}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [requeue-due]}
  triggers:
    - plugin: requeue-24h.wasm
  limits: {timeout: 30s}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# A timer that outlasts the downtime.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: requeue-later}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [requeue-later]}
  triggers:
    - plugin: requeue-168h.wasm
  limits: {timeout: 30s}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# A dependency and its read cache. A change of the dependency runs only the first trigger.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: reader}
spec:
  reconcile: true
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [reader]}
  triggers:
    - plugin: reader.wat
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  allow: [{kind: ConfigMap, verbs: [list], namespaces: [format-1-team]}]
  limits: {timeout: 30s}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# Inventories, and the cleanup timer of a parent that has left the selector.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: owner}
spec:
  reconcile: true
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], labelSelector: parent=yes, events: [Added, Modified]}
  triggers:
    - actions:
        - own:
            set: children
            objects:
              - {apiVersion: v1, kind: ConfigMap, metadata: {name: "child-of-${object.metadata.name}"}, data: {value: owned}}
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  allow: [{kind: ConfigMap, verbs: [own], namespaces: [format-1]}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# An object that has the finalizer.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: finalizer}
spec:
  finalizer: true
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [finalized], events: [Added]}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# Rule state. The plugins report each value before the last trigger sets it.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: state}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [state]}
  triggers:
    - plugin: state-forever.wasm
    - plugin: state-lasting.wasm
    - plugin: state-expired.wasm
    - actions:
        - setState: {key: forever, value: "${object.data}"}
        - setState: {key: lasting, value: "${object.data}", ttl: 168h}
        - setState: {key: expired, value: "${object.data}", ttl: 24h}
  limits: {timeout: 30s}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# A delivery id, and a pending event without an object.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: webhook}
spec:
  sources:
    - webhook: {path: /hook, token: sesame, idHeader: X-Delivery}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  delivery: {backoff: 1h, maxBackoff: 1h}
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# The mark of the last run.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: schedule}
spec:
  sources:
    - schedule: {cron: "0 3 * * *", timeZone: UTC}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# A pending event of the baseline, which is queued behind live events.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: existing}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [existing], events: [Existing]}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  delivery: {backoff: 1h, maxBackoff: 1h}
  endpoints: {sink: {url: {env: SINK_URL}}}
