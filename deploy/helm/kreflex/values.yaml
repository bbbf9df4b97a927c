image:
  # Where you pushed the image built from deploy/Dockerfile. A released chart names its own.
  repository: kreflex
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:...; wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of every object. Default: the release's name, with -kreflex added unless it contains that.
fullnameOverride: ""

rules:
  # ConfigMaps of the release's namespace that are read through the API. "" turns this off.
  selector: kreflex.dev/rules=true
  # Names of ConfigMaps to mount as one directory. The selector must not match them too.
  mounted: []

# Rules as custom resources, in all namespaces. This takes cluster-wide objects, so enable it in one release for each
# instanceId.
customResources:
  enabled: false
  # Turn this off in all releases but one. The CRD stays when the release is uninstalled.
  installCRD: true
  # The service accounts, in any namespace, that a Rule may act as.
  serviceAccountNames: [kreflex-rules]
  # Let whoever has the built-in role edit, or admin, write Rules. Those with view can always read them.
  aggregateToEdit: false
  aggregateToAdmin: false
  # The entries of the tenant policy. With none, Rules have no endpoints and no registries.
  tenants: []

# Take only the rules labelled kreflex.dev/instance with this value.
instanceId: ""

log:
  format: json
  level: info

# More than one needs nats.url.
replicas: 1

# Keeps the state in JetStream instead of on a volume. The chart installs no NATS.
nats:
  url: "" # nats://HOST:4222 or tls://HOST:4222; several with commas between
  streamReplicas: 0 # copies of each stream; default: 3 on a NATS cluster, else 1
  auth:
    secret: "" # an existing Secret
    type: password # password, token, creds or nkey; password also reads the key `username`
    key: "" # default: the same word as the type
  tls:
    caSecret: "" # an existing Secret with ca.crt
    clientSecret: "" # an existing Secret with tls.crt and tls.key

# Made only for more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

state:
  # Intake pauses at this size. The volume also needs space for 1Gi of cached plugins.
  limit: 2Gi
  # The rest is ignored with nats.url.
  # false uses an emptyDir: each new pod loses queued events and dead letters, and takes a new baseline.
  persistent: true
  size: 4Gi
  storageClass: "" # default: the cluster's
  existingClaim: ""

# Serve the rules' webhook sources on port 8081 of the Service.
webhooks:
  enabled: false

serviceAccount:
  create: true
  name: "" # default: as the other objects
  annotations: {}

rbac:
  # Roles for rules.selector, customResources and the Leases only. `kreflex rbac` prints what the rules themselves need.
  create: true

# Endpoint URLs and tokens reach rules as {env: NAME} or {file: PATH}.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []
extraArgs: []

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise the kubelet opens every state file to the group at each start.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # default: replicas prefer different nodes
priorityClassName: ""

monitoring:
  # These two need the Prometheus operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap labelled grafana_dashboard=1, for Grafana's sidecar.
  dashboard: false
  # Put on those three, so that your Prometheus selects them.
  labels: {}
