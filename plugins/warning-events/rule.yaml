apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: warning-events
spec:
  sources:
    - watch:
        apiVersion: v1
        kind: Event
        fieldSelector: type=Warning
        events: [Added, Modified]
        changed: [count, series.count]
  filters:
    # Readiness probes fail in every rollout.
    - cel: '!object.?message.orValue("").startsWith("Readiness probe failed")'
  triggers:
    - plugin: warning-events.js
      config: {source: /clusters/default}
  endpoints:
    receiver:
      url: {env: CLOUDEVENTS_URL}
