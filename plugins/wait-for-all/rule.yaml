apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: wait-for-all
spec:
  sources:
    - name: migrated
      watch:
        apiVersion: batch/v1
        kind: Job
        labelSelector: kreflex.dev/release
        events: [Added, Modified]
        changed: [status.completionTime]
      filters:
        - cel: object.?status.?completionTime.hasValue()
    - name: approved
      webhook: {path: /approvals, token: {env: APPROVAL_TOKEN}}
  delivery:
    # Events with the same key run in order, so each sees the rule state that the last one left.
    key: >-
      event.source == "migrated"
      ? object.metadata.labels["kreflex.dev/release"]
      : event.data.body.?release.orValue("")
  triggers:
    - plugin: plugin.wasm
      config:
        # The path to that key in each source's events. It must match the key above.
        keys:
          migrated: [object, metadata, labels, kreflex.dev/release]
          approved: [data, body, release]
        withinSeconds: 86400
  endpoints:
    receiver:
      url: {env: RELEASE_HOOK_URL}
