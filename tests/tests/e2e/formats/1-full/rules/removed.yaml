# Absent from the end of the recording on, with a finalizer and a pending event left behind.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: removed}
spec:
  finalizer: true
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], names: [orphan], events: [Added]}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  delivery: {backoff: 1h, maxBackoff: 1h}
  endpoints: {sink: {url: {env: SINK_URL}}}
