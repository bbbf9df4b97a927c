apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: config-reloader
spec:
  # The script runs again when a ConfigMap or a Secret that it has read changes.
  reconcile: true
  sources:
    - watch: &workloads
        apiVersion: apps/v1
        kind: Deployment
        labelSelector: kreflex.dev/reload=true
        changed: [spec.template.spec]
    - watch: {<<: *workloads, kind: StatefulSet}
    - watch: {<<: *workloads, kind: DaemonSet}
  delivery:
    # Changes that follow each other within this time give one restart.
    debounce: 3s
  triggers:
    - plugin: config-reloader.js
  allow:
    - {kind: ConfigMap, verbs: [list]}
    - {kind: Secret, verbs: [list]}
    - {apiVersion: apps/v1, kind: Deployment, verbs: [patch]}
    - {apiVersion: apps/v1, kind: StatefulSet, verbs: [patch]}
    - {apiVersion: apps/v1, kind: DaemonSet, verbs: [patch]}
