cases:
  - name: a Node that stays down for five minutes pages once
    object: &down
      apiVersion: v1
      kind: Node
      metadata: {name: n1}
      status: {conditions: [{type: Ready, status: Unknown, reason: NodeStatusUnknown}]}
    then: [{wait: 1h}]
    expect:
      actions:
        - http:
            endpoint: pagerduty
            body:
              dedup_key: default/node/n1
              event_action: trigger
              payload:
                summary: Node n1 in default is not ready
                source: n1
                severity: critical
                custom_details: {type: Ready, status: Unknown, reason: NodeStatusUnknown}
        - setState: {key: open, value: [n1]}

  - name: nobody is paged before that
    object: *down
    then: [{wait: 4m59s}]
    expect: {verdict: waiting}

  - name: a Node that recovers in time pages nobody
    object: *down
    then:
      - wait: 4m
      - object: &up
          apiVersion: v1
          kind: Node
          metadata: {name: n1}
          status: {conditions: [{type: Ready, status: "True"}]}
      - wait: 1h
    expect: {verdict: filtered}

  - name: the pages of Nodes that are ready or gone are resolved
    type: Schedule
    state: {open: [n1, n2, gone]}
    objects: [*up, {<<: *down, metadata: {name: n2}}]
    expect:
      actions:
        - http: {endpoint: pagerduty, body: {dedup_key: default/node/n1, event_action: resolve}}
        - http: {endpoint: pagerduty, body: {dedup_key: default/node/gone, event_action: resolve}}
        - setState: {key: open, value: [n2]}

  - name: with no open page there is nothing to do
    type: Schedule
    expect: {actions: []}
