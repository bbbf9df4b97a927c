cases:
  - name: the step into Succeeded is reported, with the outputs
    oldObject: &running
      apiVersion: argoproj.io/v1alpha1
      kind: Workflow
      metadata: &metadata {name: build-x7k2p, namespace: ci, uid: 6f1c, labels: {app: shop}}
      status: {phase: Running, startedAt: "2026-01-01T10:00:00Z", finishedAt: null}
    object: &succeeded
      apiVersion: argoproj.io/v1alpha1
      kind: Workflow
      metadata: *metadata
      status: &success
        phase: Succeeded
        startedAt: "2026-01-01T10:00:00Z"
        finishedAt: "2026-01-01T10:04:30Z"
        outputs:
          parameters: [{name: image, value: "shop:1.4.2"}]
    expect: &reported
      verdict: pass
      actions:
        - http:
            endpoint: receiver
            body:
              text: Workflow ci/build-x7k2p succeeded
              namespace: ci
              name: build-x7k2p
              uid: 6f1c
              labels: {app: shop}
              startedAt: "2026-01-01T10:00:00Z"
              finishedAt: "2026-01-01T10:04:30Z"
              outputs: {image: "shop:1.4.2"}
        - setState: {key: reported/6f1c, value: true, ttl: 2592000s}

  - name: so is a workflow that began and ended while the host was down
    object: *succeeded
    expect: *reported

  - name: a second success of the same workflow is not
    oldObject: *running
    object: *succeeded
    state: {reported/6f1c: true}
    expect: {verdict: pass, actions: []}

  - name: nor is a failure
    oldObject: *running
    object:
      apiVersion: argoproj.io/v1alpha1
      kind: Workflow
      metadata: *metadata
      status: {phase: Failed}
    expect: {verdict: filtered}

  - name: an edit after the success never reaches the plugin
    oldObject: *succeeded
    object:
      apiVersion: argoproj.io/v1alpha1
      kind: Workflow
      metadata: {name: build-x7k2p, namespace: ci, uid: 6f1c, labels: {archived: "true"}}
      status: *success
    expect: {verdict: ignored}

  - name: a workflow with no status yet is no error
    object: {apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: *metadata}
    expect: {verdict: filtered}
