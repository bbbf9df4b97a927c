cases:
  - name: the first sight of a Deployment notes all that it uses, and restarts nothing
    type: Existing
    object:
      apiVersion: apps/v1
      kind: Deployment
      metadata: &metadata {name: web, namespace: shop, uid: 6f1c, labels: {kreflex.dev/reload: "true"}}
      spec:
        template:
          spec:
            volumes:
              - {name: a, configMap: {name: settings}}
              - {name: b, projected: {sources: [{configMap: {name: projected}}, {secret: {name: tls}}]}}
            initContainers: [{name: init, envFrom: [{configMapRef: {name: all-keys}}]}]
            containers:
              - name: main
                env:
                  - {name: A, value: plain}
                  - {name: B, valueFrom: {configMapKeyRef: {name: one-key, key: b}}}
    objects:
      - &info {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}, data: {level: info}}
    expect:
      actions:
        - setState:
            key: digests/6f1c
            value: {all-keys: absent, one-key: absent, projected: absent, settings: "93bcc4322445f19b", Secret/tls: absent}

  - name: new content restarts it
    event: &recall
      type: Resync
      data: {reason: dependency}
      id: e7
      object: &web
        apiVersion: apps/v1
        kind: Deployment
        metadata: *metadata
        spec: {template: {spec: {volumes: [{name: a, configMap: {name: settings}}]}}}
    objects: [*info]
    state: {digests/6f1c: {settings: "81de069de8aeec34"}}
    expect: &restarted
      actions:
        - patch:
            target: {apiVersion: apps/v1, kind: Deployment, namespace: shop, name: web, uid: 6f1c}
            patch:
              spec: {template: {metadata: {annotations: {kreflex.dev/restarted-by: e7}}}}
        - kubeEvent: {reason: ConfigChanged, message: Restarting for a change in ConfigMap settings}
        - setState: {key: digests/6f1c, value: &noted {settings: "93bcc4322445f19b"}}

  - name: so does a ConfigMap that appears late
    event: *recall
    objects: [*info]
    state: {digests/6f1c: {settings: absent}}
    expect: *restarted

  - name: a new label on the ConfigMap does not
    event: *recall
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop, labels: {a: b}}, data: {level: info}}
    state: {digests/6f1c: *noted}
    expect: {verdict: pass, actions: []}

  - name: nor does its deletion
    event: *recall
    state: {digests/6f1c: *noted}
    expect: {verdict: pass, actions: []}

  - name: a Deployment that is deleted is forgotten
    type: Deleted
    object: *web
    expect:
      actions: [{setState: {key: digests/6f1c, value: null}}]

  - name: changes to a ConfigMap and a Secret restart a StatefulSet once
    event:
      type: Resync
      data: {reason: dependency}
      id: e8
      object:
        apiVersion: apps/v1
        kind: StatefulSet
        metadata: *metadata
        spec: {template: {spec: {containers: [{name: db, envFrom: [{configMapRef: {name: odd}}, {secretRef: {name: login}}]}]}}}
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: odd, namespace: shop}, data: {"9": "<a&b>", "10": "é\n"}}
      - {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, data: {password: aHVudGVyMg==}}
    state: {digests/6f1c: {odd: absent, Secret/login: absent}}
    expect:
      actions:
        - patch:
            target: {apiVersion: apps/v1, kind: StatefulSet, namespace: shop, name: web, uid: 6f1c}
            patch:
              spec: {template: {metadata: {annotations: {kreflex.dev/restarted-by: e8}}}}
        - kubeEvent: {reason: ConfigChanged, message: Restarting for a change in ConfigMap odd and Secret login}
        - setState: {key: digests/6f1c, value: {odd: "7e0804250d444194", Secret/login: fbd3d54861bc61b8}}
