cases:
  - name: a minute's warnings make one message for each namespace
    object: &warning
      apiVersion: v1
      kind: Event
      metadata: {name: a, namespace: shop}
      type: Warning
      reason: Unhealthy
      message: probe failed
      involvedObject: {kind: Pod, name: web}
    then:
      - {wait: 10s, object: {<<: *warning, metadata: {name: b, namespace: shop}, reason: BackOff}}
      - {wait: 10s, object: {<<: *warning, metadata: {name: c, namespace: blog}, message: "<!channel>\nhi"}}
      - {wait: 10s, object: {<<: *warning, metadata: {name: d, namespace: shop}, reason: BackOff}}
      - wait: 1m
    expect:
      actions:
        - http:
            endpoint: slack
            body:
              text: |-
                *3 warnings in shop*
                • 2 × BackOff, last on Pod web: probe failed
                • 1 × Unhealthy, last on Pod web: probe failed
        - http:
            endpoint: slack
            body:
              text: |-
                *1 warning in blog*
                • 1 × Unhealthy, last on Pod web: &lt;!channel&gt; hi

  - name: nothing is sent before the minute is up
    object: *warning
    then: [{wait: 59s}]
    expect: {verdict: waiting}

  - name: a Normal Event is left out
    object: {<<: *warning, type: Normal}
    expect: {verdict: ignored}
