apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: crashloop-alert
spec:
  sources:
    - watch:
        kind: Pod
        events: [Added, Modified]
        changed: [status.containerStatuses, status.initContainerStatuses]
  filters:
    - plugin: crashloop-alert.js
  triggers:
    - plugin: crashloop-alert.js
      # config: {cluster: prod, perWorkload: true}
  delivery:
    # The Pods of a workload share rule state, so their events must not run at the same time.
    key: object.metadata.namespace
  endpoints:
    chat:
      url: {env: CHAT_URL}
