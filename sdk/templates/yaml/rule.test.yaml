cases:
  - name: adds a missing label
    object:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web, namespace: default}
    expect:
      verdict: pass
      actions:
        - log: {message: labelling web}
        - patch:
            target: {apiVersion: apps/v1, kind: Deployment, namespace: default, name: web}
            patch: {metadata: {labels: {team: unassigned}}}

  - name: leaves a labelled Deployment alone
    object:
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web, namespace: default, labels: {team: payments}}
    expect:
      verdict: filtered
