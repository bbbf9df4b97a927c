apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: night-scaler
spec:
  sources:
    - name: night
      schedule: {cron: "0 20 * * *", timeZone: UTC}
    - name: morning
      schedule: {cron: "0 7 * * 1-5", timeZone: UTC}
  delivery:
    # One queue, so that a morning never overtakes the night before it.
    key: event.rule
  triggers:
    - plugin: night-scaler.js
      config: {selector: kreflex.dev/sleep=true}
  allow:
    - {apiVersion: apps/v1, kind: Deployment, verbs: [list, patch]}
