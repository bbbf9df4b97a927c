cases:
  - name: a certificate that expires within 14 days is reported
    object: &secret
      apiVersion: v1
      kind: Secret
      metadata: {name: shop-tls, namespace: shop}
      type: kubernetes.io/tls
      data:
        tls.key: bm90IGEga2V5
        tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJGakNCeWFBREFnRUNBZ0VCTUFVR0F5dGxjREFYTVJVd0V3WURWUVFEREF4emFHOXdMbVY0WVcxd2JHVXcKSGhjTk1qVXdNVEF4TURBd01EQXdXaGNOTWpZd01URXhNVEl3TURBd1dqQVhNUlV3RXdZRFZRUUREQXh6YUc5dwpMbVY0WVcxd2JHVXdLakFGQmdNclpYQURJUUI2MnZwKzFPQlU3UHMrOGl1dlRFMHkyaHhNZzA4a2FuUHFTQzR6CkFIblBGS002TURnd0Z3WURWUjBSQkJBd0RvSU1jMmh2Y0M1bGVHRnRjR3hsTUIwR0ExVWREZ1FXQkJSUXJDS2QKME1VaWppUm9BYjJ4ZFdoWlNUL200ekFGQmdNclpYQURRUUFrdE8xYncwYXlBUUpBcWJpV1JhR21VYXhWNHJLRAo4Y0JFRThlNW5YeEtqMExiUkdoK2huK1N4SE1BWjlGQTlmQ2NOREtCN3lOemM3NVNHMTN2L3lvTQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
    expect:
      actions:
        - http:
            endpoint: slack
            body: {text: "The certificate in the Secret shop/shop-tls expires at 2026-01-11T12:00:00Z"}

  - name: it is not reported before that
    event: {type: Resync, object: *secret, time: "2025-12-28T11:00:00Z"}
    expect: {actions: []}

  - name: a date after 2049 has another form
    event:
      time: "2051-02-01T00:00:00Z"
      object:
        <<: *secret
        data:
          tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJHRENCeTZBREFnRUNBZ0VDTUFVR0F5dGxjREFYTVJVd0V3WURWUVFEREF4emFHOXdMbVY0WVcxd2JHVXcKSUJjTk1qVXdNVEF4TURBd01EQXdXaGdQTWpBMU1UQXhNREV3TURBd01EQmFNQmN4RlRBVEJnTlZCQU1NREhObwpiM0F1WlhoaGJYQnNaVEFxTUFVR0F5dGxjQU1oQUxSMVVpMWJuNlFLVUdTOTFyUFhnUTFpYmpETDhQNDhQcGpKCjV1elVYTXZrb3pvd09EQVhCZ05WSFJFRUVEQU9nZ3h6YUc5d0xtVjRZVzF3YkdVd0hRWURWUjBPQkJZRUZEbksKQ0J0OWdTT1FSRXlMenlwWENBRjJoQ21NTUFVR0F5dGxjQU5CQUVmd1M3SnEyZ0Z3cFN5bkwvamFyZTRaUTZKOApTeWl2QmNBb3UrMUNkZUhtaVk3UXlPa3ZKM0hIVVpUOWhuT2xJMnBlNnIzYWRPVEd2MWJhU1k0NnBRbz0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=
    expect:
      actions:
        - http:
            endpoint: slack
            body: {text: "The certificate in the Secret shop/shop-tls expired at 2051-01-01T00:00:00Z"}

  - name: a Secret that has no certificate yet is only logged
    object: {<<: *secret, data: {tls.crt: ""}}
    expect: {actions: [], logs: [no certificate]}
