cases:
  - name: at night the labelled Deployments go to zero, and remember their size
    event: {type: Schedule, source: night}
    objects:
      - &web
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web, namespace: dev, resourceVersion: "7", labels: &sleep {kreflex.dev/sleep: "true"}}
        spec: {replicas: 3}
      - {<<: *web, metadata: {name: asleep, namespace: dev, labels: *sleep}, spec: {replicas: 0}}
      - {<<: *web, metadata: {name: other, namespace: dev}}
    expect:
      actions:
        - patch:
            target: &target {apiVersion: apps/v1, kind: Deployment, namespace: dev, name: web}
            patch:
              metadata: {resourceVersion: "7", annotations: &saved {kreflex.dev/day-replicas: "3"}}
              spec: {replicas: 0}

  - name: in the morning they get it back, unless somebody has chosen another
    event: {type: Schedule, source: morning}
    objects:
      - {<<: *web, metadata: {name: busy, namespace: dev, annotations: *saved}, spec: {replicas: 5}}
      - {<<: *web, metadata: {name: never-asleep, namespace: dev, labels: *sleep}, spec: {replicas: 0}}
      - {<<: *web, metadata: {name: web, namespace: dev, annotations: *saved}, spec: {replicas: 0}}
    expect:
      actions:
        - patch:
            target: {<<: *target, name: busy}
            patch: {metadata: &awake {annotations: {kreflex.dev/day-replicas: null}}, spec: {replicas: 5}}
        - patch: {target: *target, patch: {metadata: *awake, spec: {replicas: 3}}}
