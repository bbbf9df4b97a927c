cases:
  - name: a crash is reported with its last lines, once an hour
    oldObject: &running
      apiVersion: v1
      kind: Pod
      metadata: {name: web, namespace: shop, uid: u1}
      status: {containerStatuses: [{name: app, restartCount: 0}, {name: proxy, restartCount: 0}]}
    object: &crashed
      <<: *running
      status:
        containerStatuses:
          - {name: app, restartCount: 1, lastState: &oom {terminated: {exitCode: 137, reason: OOMKilled}}}
          - {name: proxy, restartCount: 0}
    logs:
      - {pod: web, container: app, previous: true, text: "loading\n<huge> `file`\n"}
    then:
      - wait: 59m
        object: {<<: *running, status: {containerStatuses: [{name: app, restartCount: 2, lastState: *oom}]}}
    expect:
      actions:
        - http:
            endpoint: slack
            body: {text: "app of shop/web exited with 137 (OOMKilled)\n```loading\n&lt;huge&gt; 'file'```"}

  - name: a log that cannot be had does not stop the report
    oldObject: *running
    object: *crashed
    expect:
      actions:
        - http:
            endpoint: slack
            body:
              text: |-
                app of shop/web exited with 137 (OOMKilled)
                ```(no log: invalid: there is no cluster, and no log is given for Pod shop/web)```

  - name: a clean exit is no crash
    oldObject: *running
    object:
      <<: *running
      status: {containerStatuses: [{name: app, restartCount: 1, lastState: {terminated: {exitCode: 0}}}]}
    expect: {verdict: filtered}
