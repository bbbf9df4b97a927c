cases:
  - name: text, query responses and query errors cross the boundary
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: echo, namespace: a}, data: {k: 日本語}}
    state: {key: [9007199254740993, ø]}
    expect:
      verdict: pass
      actions:
        - setState:
            key: report
            value: {data: {k: 日本語}, state: [9007199254740993, ø], errorKind: Denied}

  - name: a filter can say no
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: filtered, namespace: a}}
    expect: {verdict: filtered}

  - name: a filter's error is readable
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: filter-error, namespace: a}}
    expect: {verdict: error, error: the filter said nø}

  - name: a trigger's error has its causes
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: error, namespace: a}}
    expect: {verdict: error, error: "the effect: the cause"}

  - name: a panic is logged with its location before the trap
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: panic, namespace: a}}
    expect:
      verdict: error
      logs: [panicked at, src/lib.rs, out of cheese]

  - name: logs arrive
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: logs, namespace: a}}
    expect: {verdict: pass, actions: [], logs: [blåbær 🫐]}
