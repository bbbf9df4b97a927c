apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: event-digest
spec:
  sources:
    - watch:
        apiVersion: v1
        kind: Event
        fieldSelector: type=Warning
        events: [Added, Modified]
        changed: [count, series.count]
  delivery:
    key: object.metadata.namespace
    batch: {window: 1m, size: 1000}
    # Slack takes about one message a second.
    rateLimit: 1/s
  triggers:
    - plugin: event-digest.js
  endpoints:
    slack:
      url: {env: CHAT_URL}
