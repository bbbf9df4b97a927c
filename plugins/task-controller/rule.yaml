apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: task-controller
spec:
  reconcile: true
  sources:
    - watch:
        apiVersion: examples.kreflex.dev/v1
        kind: Task
        # A second instance would select kreflex.dev/instance=NAME instead.
        labelSelector: "!kreflex.dev/instance,!kreflex.dev/completed"
        changed: [spec]
  triggers:
    - plugin: task_controller.wasm
  allow:
    - {apiVersion: examples.kreflex.dev/v1, kind: Task, verbs: [get]}
    - {apiVersion: examples.kreflex.dev/v1, kind: Task, verbs: [patch], subresources: ["", status]}
    - {kind: Pod, verbs: [list, own, patch]}
