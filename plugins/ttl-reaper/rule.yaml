apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: ttl-reaper
spec:
  # For any other kind, custom or cluster-scoped too, add a source and an entry under `allow`.
  sources:
    - watch:
        kind: ConfigMap
        metadataOnly: true
        events: &events [Existing, Added, Modified]
        changed: &ttl ['metadata.annotations["kreflex.dev/ttl"]', 'metadata.annotations["kreflex.dev/expires"]']
    - watch: {apiVersion: apps/v1, kind: Deployment, metadataOnly: true, events: *events, changed: *ttl}
    - watch: {apiVersion: batch/v1, kind: Job, metadataOnly: true, events: *events, changed: *ttl}
  filters:
    - cel: object.metadata.?annotations.orValue({}).exists(key, key in ["kreflex.dev/ttl", "kreflex.dev/expires"])
  triggers:
    - plugin: ttl-reaper.js
  allow:
    - {kind: ConfigMap, verbs: [delete]}
    - {apiVersion: apps/v1, kind: Deployment, verbs: [delete]}
    - {apiVersion: batch/v1, kind: Job, verbs: [delete]}
