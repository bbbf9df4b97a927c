apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: config-reloader
spec:
  # The plugin runs again when a ConfigMap that it has read changes.
  reconcile: true
  sources:
    - watch:
        apiVersion: apps/v1
        kind: Deployment
        labelSelector: kreflex.dev/reload=true
        changed: [spec.template.spec]
  triggers:
    - plugin: plugin.wasm
  allow:
    - {kind: ConfigMap, verbs: [list]}
    - {apiVersion: apps/v1, kind: Deployment, verbs: [patch]}
