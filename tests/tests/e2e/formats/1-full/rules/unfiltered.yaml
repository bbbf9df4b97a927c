# Absent at the end of the recording, so its events are queued unfiltered. Present afterwards.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: unfiltered}
spec:
  finalizer: true
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], labelSelector: unfiltered=yes, events: [Added, Left]}
  filters:
    - cel: object.metadata.name != "unwanted"
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
---
# Its child changes while the rule is absent, so a Resync for that dependency is queued.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: dependent}
spec:
  reconcile: true
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [dependent], events: [Added]}
  triggers:
    - actions:
        - own: {objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: child-of-dependent}, data: {value: owned}}]}
  allow: [{kind: ConfigMap, verbs: [own], namespaces: [format-1]}]
