# The chart with its default values. Change the chart, and run scripts/deploy.sh manifests.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "kreflex"
  namespace: "kreflex"
  labels:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: "kreflex"
  namespace: "kreflex"
  labels:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
  annotations:
    # The volume contains undelivered events and dead letters.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 4Gi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "kreflex-configmaps"
  namespace: "kreflex"
  labels:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # To report on each ConfigMap whether its rules loaded.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "kreflex-configmaps"
  namespace: "kreflex"
  labels:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "kreflex-configmaps"
subjects:
  - kind: ServiceAccount
    name: "kreflex"
    namespace: "kreflex"
---
apiVersion: v1
kind: Service
metadata:
  name: "kreflex"
  namespace: "kreflex"
  labels:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
spec:
  # A rule that is starting makes the pod unready, which must not cut off the other rules.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "kreflex"
  namespace: "kreflex"
  labels:
    app.kubernetes.io/name: kreflex
    app.kubernetes.io/instance: "kreflex"
spec:
  replicas: 1
  strategy:
    # The state has one writer.
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: kreflex
      app.kubernetes.io/instance: "kreflex"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: kreflex
        app.kubernetes.io/name: kreflex
    spec:
      serviceAccountName: "kreflex"
      # A Service named kreflex-anything would add KREFLEX_* variables, which are read as flags.
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: kreflex
          image: "kreflex:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - "--configmaps=kreflex.dev/rules=true"
            - --listen=:8080
            - --state-limit=2Gi
            - --log-format=json
            - --log-level=info
          env:
            # As variables, these also reach `kubectl exec ... kreflex status`. They name subdirectories,
            # which the host creates and so owns; the top of the volume belongs to root.
            - name: KREFLEX_STATE
              value: "/var/lib/kreflex/state"
            - name: KREFLEX_CACHE_DIR
              value: /var/lib/kreflex/cache
          ports:
            - name: http
              containerPort: 8080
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
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: state
              mountPath: /var/lib/kreflex
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: state
          persistentVolumeClaim:
            claimName: "kreflex"
        - name: tmp
          emptyDir: {}
