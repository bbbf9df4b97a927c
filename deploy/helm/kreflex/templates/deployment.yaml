{{- $hasResources := (.Values.customResources).enabled }}
{{- if not (or .Values.rules.selector .Values.rules.mounted $hasResources) }}
{{- fail "the host would have no rules; set rules.selector or rules.mounted, or customResources.enabled" }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) (not .Values.nats.url) }}
{{- fail "state on a volume has one writer; set nats.url to run more replicas" }}
{{- end }}
{{- if contains "@" .Values.nats.url }}
{{- fail "credentials in nats.url would show in the Deployment; put them in a Secret and set nats.auth.secret" }}
{{- end -}}
{{- $natsFiles := include "kreflex.natsFiles" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kreflex.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if .Values.nats.url }}
    type: RollingUpdate
    # A pod stops only when another is ready to take its shards.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    # The state has one writer.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "kreflex.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "kreflex.labels" . | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kreflex.serviceAccount" . | quote }}
      # A Service named kreflex-anything would add KREFLEX_* variables, which are read as flags.
      enableServiceLinks: false
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if and (gt (int .Values.replicas) 1) (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kreflex.labels" . | nindent 14 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: kreflex
          image: {{ include "kreflex.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- if .Values.rules.mounted }}
            - /etc/kreflex/rules
            - {{ printf "--mounted-configmaps=%s" (join "," .Values.rules.mounted) | quote }}
            {{- end }}
            {{- with .Values.rules.selector }}
            - {{ printf "--configmaps=%s" . | quote }}
            {{- end }}
            {{- if $hasResources }}
            - --custom-resources
            - --tenant-policy
            - /etc/kreflex/tenants/policy.yaml
            {{- end }}
            - --listen=:8080
            {{- if .Values.webhooks.enabled }}
            - --webhook-listen=:8081
            {{- end }}
            - --state-limit={{ .Values.state.limit }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # As variables, these also reach `kubectl exec ... kreflex status`. They name subdirectories,
            # which the host creates and so owns; the top of the volume belongs to root.
            - name: KREFLEX_STATE
              value: {{ default "/var/lib/kreflex/state" .Values.nats.url | quote }}
            - name: KREFLEX_CACHE_DIR
              value: /var/lib/kreflex/cache
            {{- with .Values.instanceId }}
            - name: KREFLEX_INSTANCE_ID
              value: {{ quote . }}
            {{- end }}
            {{- with include "kreflex.natsEnv" . | trim }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8080
            {{- if .Values.webhooks.enabled }}
            - name: webhooks
              containerPort: 8081
            {{- end }}
          # The port opens only after the saved state has been checked.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: state
              mountPath: /var/lib/kreflex
            - name: tmp
              mountPath: /tmp
            {{- if .Values.rules.mounted }}
            - name: rules
              mountPath: /etc/kreflex/rules
              readOnly: true
            {{- end }}
            {{- if $hasResources }}
            - name: tenants
              mountPath: /etc/kreflex/tenants
              readOnly: true
            {{- end }}
            {{- range $name, $_ := $natsFiles }}
            - name: nats-{{ $name }}
              mountPath: /etc/kreflex/nats/{{ $name }}
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          {{- if and .Values.state.persistent (not .Values.nats.url) }}
          persistentVolumeClaim:
            claimName: {{ default (include "kreflex.name" .) .Values.state.existingClaim | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.rules.mounted }}
        - name: rules
          projected:
            sources:
              {{- range . }}
              - configMap:
                  name: {{ quote . }}
              {{- end }}
        {{- end }}
        {{- if $hasResources }}
        - name: tenants
          projected:
            sources:
              - configMap:
                  name: {{ printf "%s-tenants" (include "kreflex.name" .) | quote }}
        {{- end }}
        {{- range $name, $file := $natsFiles }}
        - name: nats-{{ $name }}
          secret:
            secretName: {{ quote $file.secret }}
            items: [{key: {{ quote $file.key }}, path: {{ quote $file.key }}}]
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
