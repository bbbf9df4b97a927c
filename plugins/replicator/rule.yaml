apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: replicator
spec:
  reconcile: true
  sources:
    # Whoever can write to this namespace can put objects into any other.
    - watch:
        kind: Secret
        namespaces: [shared]
        labelSelector: kreflex.dev/replicate=true
        secretData: true
    - watch:
        kind: ConfigMap
        namespaces: [shared]
        labelSelector: kreflex.dev/replicate=true
  triggers:
    - plugin: replicator.js
      # With true, a copy replaces a namespace's own object of that name.
      config: {adopt: false}
  allow:
    - {kind: Namespace, verbs: [list]}
    - {kind: Secret, verbs: [own]}
    - {kind: ConfigMap, verbs: [own]}
