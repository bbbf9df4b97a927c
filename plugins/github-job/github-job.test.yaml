cases:
  - name: a push to main starts a Job that knows the commit
    event: &push
      type: Webhook
      data:
        headers: &headers {x-github-event: push}
        body:
          ref: refs/heads/main
          after: &commit 9fceb02d0ae598e95dc970b74767f19372d61af8
          repository: &shop {full_name: example/shop, pushed_at: 1767261600}
    expect:
      actions:
        - create:
            object:
              apiVersion: batch/v1
              kind: Job
              metadata: {namespace: ci, generateName: build-}
              spec:
                ttlSecondsAfterFinished: 86400
                template:
                  spec:
                    restartPolicy: Never
                    containers:
                      - name: build
                        image: busybox
                        command: [printenv, GIT_COMMIT]
                        env:
                          - {name: GIT_REPOSITORY, value: example/shop}
                          - {name: GIT_BRANCH, value: main}
                          - {name: GIT_COMMIT, value: *commit}
        - setState: {key: started/main/9fceb02d0ae598e95dc970b74767f19372d61af8/1767261600, value: true, ttl: 720h}

  - name: the same push again does not
    event: *push
    state: {started/main/9fceb02d0ae598e95dc970b74767f19372d61af8/1767261600: true}
    expect: &nothing {verdict: pass, actions: []}

  - name: nor does a tag of the same name
    event: {type: Webhook, data: {headers: *headers, body: {ref: refs/tags/main, after: *commit, repository: *shop}}}
    expect: *nothing

  - name: nor another repository
    event:
      type: Webhook
      data: {headers: *headers, body: {ref: refs/heads/main, after: *commit, repository: {full_name: example/blog}}}
    expect: *nothing

  - name: nor the deletion of the branch
    event: {type: Webhook, data: {headers: *headers, body: {ref: refs/heads/main, deleted: true, repository: *shop}}}
    expect: *nothing

  - name: GitHub's ping is left out
    event: {type: Webhook, data: {headers: {x-github-event: ping}, body: {}}}
    expect: {verdict: filtered}

  - name: only a hash reaches the Job as its commit
    event: {type: Webhook, data: {headers: *headers, body: {ref: refs/heads/main, after: HEAD, repository: *shop}}}
    expect: {verdict: error, error: is not a commit's hash}

  - name: a form instead of JSON is explained
    event: {type: Webhook, data: {headers: *headers, body: payload=%7B%7D}}
    expect: {verdict: error, error: set the webhook's content type to application/json}
