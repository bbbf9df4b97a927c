# Starts with another selector, whose informer leaves objects that are yet to be deleted.
apiVersion: kreflex.dev/v1
kind: Rule
metadata: {name: moved}
spec:
  sources:
    - watch: {kind: ConfigMap, namespaces: [format-1], labelSelector: moved=to}
  triggers:
    - actions: [{http: {endpoint: sink, body: "${event}"}}]
  endpoints: {sink: {url: {env: SINK_URL}}}
