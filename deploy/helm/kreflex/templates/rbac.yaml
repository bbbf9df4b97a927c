{{- if and .Values.rbac.create .Values.rules.selector }}
{{- include "kreflex.role" (list . "configmaps") }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # To report on each ConfigMap whether its rules loaded.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- end }}
{{- if and .Values.rbac.create .Values.nats.url }}
{{- include "kreflex.role" (list . "leases") }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
{{- end }}
