apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: namespace-workflow
spec:
  sources:
    - watch:
        kind: Namespace
        events: [Added]
  triggers:
    - plugin: namespace-workflow.js
      config:
        prefix: team-
        template: onboard-namespace
        runIn: argo
  allow:
    - apiVersion: argoproj.io/v1alpha1
      kind: Workflow
      verbs: [create]
      namespaces: [argo]
