apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: crash-report
spec:
  sources:
    - watch:
        kind: Pod
        namespaces: ["!kube-*"]
        events: [Modified]
        changed: ["status.containerStatuses[*].restartCount", "status.initContainerStatuses[*].restartCount"]
  filters:
    - cel: |
        (object.status.?containerStatuses.orValue([]) + object.status.?initContainerStatuses.orValue([]))
          .exists(c, c.?lastState.terminated.exitCode.orValue(0) != 0)
  delivery:
    dedupe: {key: object.metadata.uid, within: 1h}
  triggers:
    - plugin: crash-report.js
      config: {lines: 20}
  endpoints:
    slack:
      url: {env: CHAT_URL}
  allow:
    - {kind: Pod, verbs: [logs], namespaces: ["!kube-*"]}
