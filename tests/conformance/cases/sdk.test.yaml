# For plugins that use an SDK.
cases:
  - name: every action, with and without its options
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: actions}}
    expect:
      verdict: pass
      requeueAfter: 30s
      actions:
        - create: {object: &child {apiVersion: v1, kind: ConfigMap, metadata: {name: child}}}
        - create: {object: *child, ifExists: skip}
        - apply: {object: *child}
        - apply: {object: *child, force: true}
        - patch: {target: &target {apiVersion: v1, kind: ConfigMap, name: child}, patch: {data: null}}
        - patch: {target: *target, patch: {}, type: strategic}
        - patch:
            target: {apiVersion: example.com/v1, kind: Widget, namespace: shop, name: one, uid: u-1}
            patch: [{op: remove, path: /status}]
            type: json
            subresource: status
        - delete: {target: *target}
        - delete: {target: *target, propagation: Orphan}
        - evict: {targets: []}
        - evict: {targets: [{apiVersion: v1, kind: Pod, name: web}]}
        - own: {objects: []}
        - own: {objects: [*child], set: children, mode: once}
        - own: {objects: [*child], set: copies, mode: exact, adopt: true, namespaces: [a, b]}
        - own: {objects: [*child], set: none, namespaces: []}
        - kubeEvent: {reason: Seen, message: fine}
        - kubeEvent: {reason: Seen, message: odd, type: Warning}
        - http: {endpoint: api, text: plain}
        - http:
            endpoint: api
            method: PUT
            path: /x?y=1
            headers: {x-a: b}
            body: {snake_case: 1}
            cloudEvent: true
            successWhen: response.status < 500
            saveAs: reply
        - setState: {key: gone, value: null}
        - setState: {key: kept, value: false, ttl: 1500ms}
        - metric: {name: seen, value: 1.5}
        - metric: {name: depth, kind: gauge, value: -0.5, labels: {a: b}}
        - metric: {name: size, kind: histogram, value: 0.25}
        - log: {message: fine}
        - log: {message: odd, level: warn}

  - name: get, list, http and logs queries
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: queries}}
    objects:
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop, labels: {tier: web}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: b, namespace: shop, labels: {tier: web}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: shop, labels: {tier: db}}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: d, namespace: other, labels: {tier: web}}}
    http:
      - {endpoint: api, method: GET, path: /tea, status: 418, headers: {x-pot: short}, body: {leaf: 茶}}
    logs:
      - {pod: web, container: app, previous: true, text: "one\ntwo\nthrée\n"}
      - {pod: web, text: now}
    expect:
      verdict: pass
      actions:
        - setState: {key: report, value: [{tier: web}, null, [a], 418, short, {leaf: 茶}, now, "two\nthrée\n"]}

  - name: a plugin can tell that a query was denied
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: denied}}
    expect:
      verdict: pass
      actions:
        - setState: {key: report, value: true}

  - name: a denied query that nobody catches fails the event
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: denied-uncaught}}
    expect:
      verdict: error
      error: "denied:"

  - name: a trigger can give up
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: fail}}
    expect:
      verdict: error
      error: beyond repair

  - name: a trigger can do nothing
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: nothing}}
    expect:
      verdict: pass
      actions: []

  - name: every field of the event arrives
    event:
      id: e-1
      type: Modified
      time: "2026-01-02T03:04:05Z"
      data: {reason: [1]}
      object:
        apiVersion: example.com/v1
        kind: Widget
        metadata: {name: one, namespace: shop, uid: u-1, labels: {größe: ""}, annotations: {do: event}}
      oldObject:
        apiVersion: example.com/v1
        kind: Widget
        metadata: {name: one, namespace: shop}
        spec: {size: 2}
    expect:
      verdict: pass
      actions:
        - setState:
            key: report
            value: [e-1, Modified, conformance, widgets, "2026-01-02T03:04:05Z", 1, false, {size: 2}, {reason: [1]}, for the trigger]
