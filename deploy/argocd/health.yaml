# Teaches Argo CD the health of a Rule:
#   kubectl patch configmap argocd-cm --namespace argocd --type merge --patch-file health.yaml
data:
  resource.customizations.health.kreflex.dev_Rule: |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "kreflex has not loaded this version yet" }
    end
    if status.state == "Running" and obj.spec.suspend then
      return { status = "Suspended", message = status.message }
    end
    local health = { Running = "Healthy", Waiting = "Progressing" }
    return { status = health[status.state] or "Degraded", message = status.message }
