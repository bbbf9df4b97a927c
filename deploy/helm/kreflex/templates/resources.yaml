{{- with .Values.customResources }}
{{- if .enabled }}
{{- $name := printf "%s:%s" $.Release.Namespace (include "kreflex.name" $) }}
{{- if .installCRD }}
{{- $kept := dict "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
# Deleting the CRD would delete every Rule.
{{ merge ($.Files.Get "files/crd.yaml" | fromYaml) (dict "metadata" $kept) | toYaml }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-tenants" (include "kreflex.name" $) | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "kreflex.labels" $ | nindent 4 }}
data:
  policy.yaml: {{ dict "tenants" (default list .tenants) | toYaml | quote }}
{{- if $.Values.rbac.create }}
{{- include "kreflex.clusterRole" (list $ (printf "%s:host" $name) "") }}
  - apiGroups: [kreflex.dev]
    resources: [rules]
    verbs: [get, list, watch, patch]
  - apiGroups: [kreflex.dev]
    resources: [rules/status]
    verbs: [patch]
  # To tell when a Rule's finalizers can never be released.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: {{ toJson .serviceAccountNames }}
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s:host" $name | quote }}
  labels:
    {{- include "kreflex.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ printf "%s:host" $name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kreflex.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- include "kreflex.clusterRole" (list $ (printf "%s:view-rules" $name) "view") }}
  - apiGroups: [kreflex.dev]
    resources: [rules]
    verbs: [get, list, watch]
{{- /* The role admin includes edit. */}}
{{- $writers := ternary "edit" (ternary "admin" "" (eq .aggregateToAdmin true)) (eq .aggregateToEdit true) }}
{{- include "kreflex.clusterRole" (list $ (printf "%s:edit-rules" $name) $writers) }}
  - apiGroups: [kreflex.dev]
    resources: [rules]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
{{- end }}
{{- end }}
