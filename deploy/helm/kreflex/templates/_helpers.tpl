{{- define "kreflex.name" -}}
{{- $fromRelease := ternary .Release.Name (printf "%s-kreflex" .Release.Name) (contains "kreflex" .Release.Name) -}}
{{- default $fromRelease .Values.fullnameOverride | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "kreflex.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- default (include "kreflex.name" .) .Values.serviceAccount.name -}}
{{- else -}}
{{- required "serviceAccount.create is false; set serviceAccount.name" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "kreflex.labels" -}}
app.kubernetes.io/name: kreflex
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The output ends with the labels, so that the caller can add more. */}}
{{- define "kreflex.metadata" -}}
name: {{ include "kreflex.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kreflex.labels" . | nindent 2 }}
{{- end }}

{{- define "kreflex.image" -}}
{{- with .Values.image -}}
{{- /* A number from a values file is a float, which would print as 2.0261231e+07. */ -}}
{{- $tag := kindIs "string" .tag | ternary .tag (int64 .tag | toString) -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ default $.Chart.AppVersion $tag }}{{ end -}}
{{- end -}}
{{- end }}

{{/* Takes the context and a suffix. Returns a binding and the start of its Role, so that the rules can follow. */}}
{{- define "kreflex.role" }}
{{- $name := printf "%s-%s" (include "kreflex.name" (first .)) (last .) }}
{{- with first . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kreflex.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kreflex.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kreflex.labels" . | nindent 4 }}
rules:
{{- end }}
{{- end }}

{{/* Takes the context, a name, and the built-in role to add to or "". Returns the start of a ClusterRole. */}}
{{- define "kreflex.clusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ index . 1 | quote }}
  labels:
    {{- include "kreflex.labels" (first .) | nindent 4 }}
    {{- with last . }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
{{- end }}
