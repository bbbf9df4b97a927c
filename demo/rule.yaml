apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: new-team
spec:
  sources:
    - watch: {kind: Namespace, names: ["team-*"], events: [Added]}
  triggers:
    - plugin: quota.js
  allow:
    - {kind: ResourceQuota, verbs: [apply], namespaces: ["team-*"]}
