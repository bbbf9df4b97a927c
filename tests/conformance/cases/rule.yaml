apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: conformance
spec:
  sources:
    - name: widgets
      watch: {apiVersion: example.com/v1, kind: Widget}
  filters:
    - plugin: plugin.wasm
      config: {label: größe}
  triggers:
    - plugin: plugin.wasm
      config: {label: for the trigger}
  endpoints:
    api: {url: "http://127.0.0.1:1"}
  allow:
    - {apiVersion: v1, kind: ConfigMap, verbs: [get, list, create, apply, patch, delete, own]}
    - {apiVersion: example.com/v1, kind: Widget, verbs: [patch], subresources: [status]}
    - {apiVersion: v1, kind: Pod, verbs: [evict, logs]}
  limits: {timeout: 30s, memory: 128Mi}
