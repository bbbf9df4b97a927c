apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: node-pager
spec:
  sources:
    - watch:
        kind: Node
        events: [Existing, Added, Modified]
        changed: ["status.conditions[*].status"]
      filters:
        - cel: object.?status.conditions.orValue([]).exists(c, c.type == "Ready" && c.status != "True")
    # A Node that recovers fails the filter, so the open pages are checked on a schedule.
    - schedule: {cron: "@every 15s"}
  delivery:
    for: 5m
    # One queue, so that a page is never resolved before it has been sent.
    key: event.rule
  triggers:
    - plugin: node-pager.js
      config: {cluster: default}
  endpoints:
    pagerduty:
      url: https://events.pagerduty.com/v2/enqueue
      bodyFields:
        routing_key: {secretKeyRef: {name: pagerduty, key: routing-key}}
  allow:
    - {kind: Node, verbs: [get]}
