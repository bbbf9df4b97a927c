{{- if and .Values.state.persistent (not .Values.state.existingClaim) (not .Values.nats.url) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kreflex.metadata" . | nindent 2 }}
  annotations:
    # The volume contains undelivered events and dead letters.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.state.size }}
{{- end }}
