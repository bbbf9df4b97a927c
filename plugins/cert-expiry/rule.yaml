apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: cert-expiry
spec:
  sources:
    - watch:
        kind: Secret
        fieldSelector: type=kubernetes.io/tls
        events: [Existing, Added, Modified]
        changed: ['data["tls.crt"]']
        resync: 24h
        secretData: [tls.crt]
  triggers:
    - plugin: cert-expiry.js
      config: {days: 14}
  endpoints:
    slack:
      url: {env: CHAT_URL}
