apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: node-drainer
spec:
  sources:
    - watch:
        kind: Node
        events: [Existing, Added, Modified]
        changed: ["status.conditions[*].status"]
  filters:
    - plugin: node-drainer.js
      config: &config {conditions: [KernelDeadlock, ReadonlyFilesystem], maxCordoned: 3}
  delivery:
    for: 1m
    # One queue, so that a Node waits until the one before it is empty.
    key: event.rule
    maxBackoff: 30s
  triggers:
    - {name: cordon, plugin: node-drainer.js, config: {<<: *config, step: cordon}}
    - {name: evict, plugin: node-drainer.js, config: {<<: *config, step: evict}}
    - {name: wait, plugin: node-drainer.js, config: {<<: *config, step: wait}}
  allow:
    - {kind: Node, verbs: [list, patch]}
    - {kind: Pod, verbs: [list, evict]}
