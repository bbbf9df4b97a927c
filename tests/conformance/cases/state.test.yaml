# For plugins that import the host interface.
cases:
  - name: a state query gets its response
    object:
      apiVersion: example.com/v1
      kind: Widget
      metadata: {name: æ, namespace: shop, labels: {größe: ""}}
      spec: {size: 3}
    state:
      æ: {size: 9007199254740993, note: 日本語 🦀}
    expect:
      verdict: pass
      actions:
        - setState: {key: æ, value: {size: 3}}
        - setState: {key: æ/previous, value: {size: 9007199254740993, note: 日本語 🦀}}
