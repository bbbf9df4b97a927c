cases:
  - name: a Node that reports a condition for a minute is cordoned
    object: &sick
      apiVersion: v1
      kind: Node
      metadata: {name: n1, uid: n-1}
      status: {conditions: [{type: KernelDeadlock, status: "True"}]}
    objects: [*sick]
    then: [{wait: 1m}]
    expect:
      actions:
        - patch: {target: {apiVersion: v1, kind: Node, name: n1, uid: n-1}, patch: {spec: {unschedulable: true}}}

  - name: the Pods that can move are evicted, and waited for
    object: *sick
    objects:
      - &cordoned {<<: *sick, spec: {unschedulable: true}}
      - &web
        apiVersion: v1
        kind: Pod
        metadata: {name: web, namespace: shop, uid: p-1, ownerReferences: &set [{kind: ReplicaSet, controller: true}]}
        spec: {nodeName: n1}
      - {<<: *web, metadata: {name: agent, namespace: shop, ownerReferences: [{kind: DaemonSet, controller: true}]}}
      - {<<: *web, metadata: {name: bare, namespace: shop}}
      - {<<: *web, metadata: {name: elsewhere, namespace: shop, ownerReferences: *set}, spec: {nodeName: n2}}
    then: [{wait: 1m}]
    expect:
      error: waiting for 1 Pods to end
      actions:
        - evict: {targets: [{apiVersion: v1, kind: Pod, namespace: shop, name: web, uid: p-1}]}

  - name: a problem on every Node does not drain them all
    object: *sick
    objects: [*sick, {<<: *cordoned, metadata: {name: a}}, {<<: *cordoned, metadata: {name: b}}, {<<: *cordoned, metadata: {name: c}}]
    then: [{wait: 1m}]
    expect: {error: 3 Nodes are cordoned already}

  - name: a Node that has recovered before its turn is left alone
    object: *sick
    objects: [{<<: *sick, status: {}}, *web]
    then: [{wait: 1m}]
    expect: {actions: []}
