cases:
  - name: a Secret goes to each live namespace that it names and that matches, but for its own
    object: &secret
      apiVersion: v1
      kind: Secret
      metadata: &metadata
        name: registry
        namespace: shared
        labels: &labels {kreflex.dev/replicate: "true", app.kubernetes.io/managed-by: Helm}
        annotations:
          kreflex.dev/replicate-to: env=prod
          kreflex.dev/replicate-to-namespaces: shared, shop, sandbox, closing
      type: Opaque
      data: {password: aHVudGVyMg==}
    objects: &namespaces
      - {apiVersion: v1, kind: Namespace, metadata: {name: shared, labels: {env: prod}}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {env: prod}}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: stranger, labels: {env: prod}}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: sandbox, labels: {env: test}}}
      - apiVersion: v1
        kind: Namespace
        metadata: {name: closing, labels: {env: prod}, deletionTimestamp: "2026-01-01T10:00:00Z"}
    expect:
      actions:
        - own:
            namespaces: [shop]
            objects:
              - apiVersion: v1
                kind: Secret
                metadata: &copied
                  name: registry
                  annotations: {kreflex.dev/replica-of: shared/registry}
                type: Opaque
                data: {password: aHVudGVyMg==}

  - name: a ConfigMap keeps its binary data, and its copies can be updated
    object: {apiVersion: v1, kind: ConfigMap, metadata: *metadata, immutable: true, binaryData: {ca.der: AAE=}}
    objects: *namespaces
    expect:
      actions:
        - own:
            namespaces: [shop]
            objects: [{apiVersion: v1, kind: ConfigMap, metadata: *copied, binaryData: {ca.der: AAE=}}]

  - name: when no namespace matches, the copies go
    object: *secret
    expect: &pruned
      actions: [{own: {objects: []}}]

  - name: as they do when the label is taken off
    type: Left
    object: *secret
    objects: *namespaces
    expect: *pruned

  - name: a label alone gets no Secret
    object:
      apiVersion: v1
      kind: Secret
      metadata: &by-label {name: a, namespace: shared, labels: *labels, annotations: {kreflex.dev/replicate-to: env=test}}
    objects: *namespaces
    expect:
      actions:
        - kubeEvent:
            type: Warning
            reason: NotReplicated
            message: set the annotation kreflex.dev/replicate-to-namespaces to the namespaces that may have this Secret

  - name: but it gets a ConfigMap
    object: {apiVersion: v1, kind: ConfigMap, metadata: *by-label}
    objects: *namespaces
    expect:
      actions:
        - own:
            namespaces: [sandbox]
            objects:
              - apiVersion: v1
                kind: ConfigMap
                metadata: {name: a, annotations: {kreflex.dev/replica-of: shared/a}}

  - name: a missing selector is reported and prunes nothing
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shared, labels: *labels}}
    objects: *namespaces
    expect:
      actions:
        - kubeEvent:
            type: Warning
            reason: NotReplicated
            message: set the annotation kreflex.dev/replicate-to to a label selector for namespaces

  - name: a service account's token is not copied
    object: {apiVersion: v1, kind: Secret, metadata: *metadata, type: kubernetes.io/service-account-token}
    objects: *namespaces
    expect:
      actions:
        - kubeEvent:
            type: Warning
            reason: NotReplicated
            message: a service account's token is valid as a Secret only in its own namespace

  - name: nor is anything from another namespace
    object:
      apiVersion: v1
      kind: Secret
      metadata: {name: a, namespace: shop, labels: *labels, annotations: {kreflex.dev/replicate-to: env=prod}}
    expect: {verdict: ignored}
