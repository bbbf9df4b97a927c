cases:
  - name: a young object is looked at again when its time is up
    event:
      type: Added
      time: "2026-01-01T11:50:00Z"
      object: &job
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: preview
          namespace: shop
          uid: 6f1c
          creationTimestamp: "2026-01-01T10:00:00Z"
          annotations: {kreflex.dev/ttl: 2h}
    expect: {actions: [], requeueAfter: 600s}

  - name: and at least once an hour
    event: {type: Existing, time: "2026-01-01T10:00:00Z", object: *job}
    expect: {actions: [], requeueAfter: 3600s}

  - name: then it is deleted, by its UID and with its dependents
    event: {type: Resync, data: &requeue {reason: requeue}, time: &expiry "2026-01-01T12:00:00Z", object: *job}
    expect:
      actions:
        - delete:
            target: {apiVersion: batch/v1, kind: Job, namespace: shop, name: preview, uid: 6f1c}
            propagation: Background

  - name: an event that may be stale deletes nothing
    event: {type: Added, time: "2026-02-01T00:00:00Z", object: *job}
    expect: {actions: [], requeueAfter: 1s}

  - name: an object whose annotation was taken off is spared
    event:
      type: Resync
      data: *requeue
      time: *expiry
      object: &plain {apiVersion: batch/v1, kind: Job, metadata: {name: preview, namespace: shop}}
    expect: {verdict: pass, actions: []}

  - name: one that never had it does not reach the plugin
    object: *plain
    expect: {verdict: filtered}

  - name: a TTL with no unit is reported on the object
    object:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: notes, namespace: shop, annotations: {kreflex.dev/ttl: "30"}}
    expect:
      actions:
        - kubeEvent:
            type: Warning
            reason: InvalidTTL
            message: the annotation kreflex.dev/ttl must be a length of time such as 90m, 12h or 7d

  - name: of a TTL and an expiry time, the earlier counts
    event:
      time: "2026-01-01T10:30:00Z"
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: notes
          namespace: shop
          creationTimestamp: "2026-01-01T10:00:00Z"
          annotations: {kreflex.dev/ttl: 7d, kreflex.dev/expires: "2026-01-01T11:45:00+01:00"}
    expect: {actions: [], requeueAfter: 900s}

  - name: a date expires as it begins in UTC
    event:
      type: Resync
      data: *requeue
      time: "2026-01-02T00:00:00Z"
      object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop, annotations: {kreflex.dev/expires: "2026-01-02"}}}
    expect:
      actions: [{delete: {target: {apiVersion: v1, kind: ConfigMap, namespace: shop, name: a}, propagation: Background}}]

  - name: a day that does not exist deletes nothing
    event:
      type: Resync
      data: *requeue
      object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop, annotations: {kreflex.dev/expires: "2025-02-30"}}}
    expect:
      actions:
        - kubeEvent:
            type: Warning
            reason: InvalidExpiry
            message: the annotation kreflex.dev/expires must be a time such as 2026-01-31T18:00:00Z, or a date
