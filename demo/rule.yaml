apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: new-team
spec:
  sources:
    - watch: {kind: Namespace, events: [Added]}
  filters:
    - cel: object.metadata.name.startsWith("team-")
  triggers:
    # The demo copies two plugins to this name, one after the other.
    - plugin: team.wasm
      config: {prefix: team-, template: onboard-namespace, runIn: argo}
  allow:
    - {apiVersion: argoproj.io/v1alpha1, kind: Workflow, verbs: [create], namespaces: [argo]}
    - {kind: ResourceQuota, verbs: [apply], namespaces: ["team-*"]}
