apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: workflow-succeeded
spec:
  sources:
    - watch:
        apiVersion: argoproj.io/v1alpha1
        kind: Workflow
        events: [Added, Modified]
        changed: [status.phase]
  filters:
    - plugin: plugin.wasm
  triggers:
    - plugin: plugin.wasm
  endpoints:
    receiver:
      url: {env: WORKFLOW_HOOK_URL}
