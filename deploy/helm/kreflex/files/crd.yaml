---
apiVersion: 'apiextensions.k8s.io/v1'
kind: 'CustomResourceDefinition'
metadata:
  name: 'rules.kreflex.dev'
spec:
  group: 'kreflex.dev'
  names:
    categories:
    - 'kreflex'
    kind: 'Rule'
    listKind: 'RuleList'
    plural: 'rules'
    singular: 'rule'
  scope: 'Namespaced'
  versions:
  - additionalPrinterColumns:
    - jsonPath: '.status.conditions[?(@.type=="Ready")].status'
      name: 'Ready'
      type: 'string'
    - jsonPath: '.status.state'
      name: 'State'
      type: 'string'
    - jsonPath: '.status.queued'
      name: 'Queued'
      type: 'integer'
    - jsonPath: '.status.deadLetters'
      name: 'Dead'
      type: 'integer'
    - jsonPath: '.metadata.creationTimestamp'
      name: 'Age'
      type: 'date'
    - jsonPath: '.status.message'
      name: 'Message'
      type: 'string'
    name: 'v1'
    schema:
      openAPIV3Schema:
        description: 'A kreflex rule. It acts as a service account in its own namespace.'
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: 'string'
            type: 'object'
          spec:
            description: "Where the rule's events come from, which of them count, and what is done for each."
            nullable: true
            properties:
              allow:
                description: 'All that the rule may read and write in Kubernetes, beyond its watches.'
                items:
                  nullable: true
                  properties:
                    apiVersion:
                      description: 'Needed only where several API groups have the kind.'
                      nullable: true
                      type: 'string'
                    kind:
                      description: 'A kind, plural or short name, in any letter case.'
                      nullable: true
                      type: 'string'
                    names:
                      description: 'Defaults to all names.'
                      items:
                        nullable: true
                        type: 'string'
                      nullable: true
                      type: 'array'
                    namespaces:
                      description: 'Defaults to all namespaces. Refused for a cluster-scoped kind.'
                      items:
                        nullable: true
                        type: 'string'
                      nullable: true
                      type: 'array'
                    secretData:
                      description: 'Keeps the values of the Secrets that are read: those of the listed keys, or with `true` all, which a JSON patch may then read too.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    subresources:
                      description: 'The subresources that `patch` may write, instead of the object itself. List "" to allow the object too.'
                      items:
                        nullable: true
                        type: 'string'
                      nullable: true
                      type: 'array'
                    verbs:
                      items:
                        nullable: true
                        type: 'string'
                      nullable: true
                      type: 'array'
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
              delivery:
                description: 'Retries, concurrency, ordering, waits and batches.'
                nullable: true
                properties:
                  attempts:
                    description: 'The maximum number of attempts for an event.'
                    nullable: true
                    type: 'integer'
                  backoff:
                    description: 'The delay before the first retry. It doubles with each retry.'
                    nullable: true
                    type: 'string'
                  batch:
                    description: 'Delivers the events of a key together, as one event of the type Batch.'
                    nullable: true
                    properties:
                      size:
                        description: 'A batch with this many events is delivered at once.'
                        nullable: true
                        type: 'integer'
                      window:
                        description: 'How long after its first event a batch is delivered.'
                        nullable: true
                        type: 'string'
                    type: 'object'
                    x-kubernetes-preserve-unknown-fields: true
                  concurrency:
                    description: 'How many keys are processed at once. An independent trigger has as many of its own.'
                    nullable: true
                    type: 'integer'
                  debounce:
                    description: "Merges a key's events until none has arrived for this long."
                    nullable: true
                    type: 'string'
                  dedupe:
                    description: 'Drops the events that repeat an earlier one.'
                    nullable: true
                    properties:
                      key:
                        description: 'CEL for the value that makes two events the same.'
                        nullable: true
                        type: 'string'
                      within:
                        description: 'How long after the first event with a value the others are dropped.'
                        nullable: true
                        type: 'string'
                    type: 'object'
                    x-kubernetes-preserve-unknown-fields: true
                  for:
                    description: "Delivers an object's newest event only once the filters have held for this long, and once until they fail."
                    nullable: true
                    type: 'string'
                  key:
                    description: 'CEL for the key, the unit of ordering and debouncing. Defaults to the object.'
                    nullable: true
                    type: 'string'
                  maxBackoff:
                    description: 'The longest delay between retries.'
                    nullable: true
                    type: 'string'
                  rateLimit:
                    description: 'The maximum number of attempts in any period, such as `10/s` or `100/5m`.'
                    nullable: true
                    type: 'string'
                  retryFor:
                    description: 'How long an unavailable target or a returned error is retried.'
                    nullable: true
                    type: 'string'
                type: 'object'
                x-kubernetes-preserve-unknown-fields: true
              endpoints:
                additionalProperties:
                  description: 'An HTTP destination for `http` actions and queries.'
                  nullable: true
                  properties:
                    auth:
                      description: 'Gives each request its `Authorization`.'
                      nullable: true
                      properties:
                        basic:
                          nullable: true
                          properties:
                            password:
                              description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            user:
                              description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: 'object'
                          x-kubernetes-preserve-unknown-fields: true
                        bearer:
                          description: 'A token, sent as `Authorization: Bearer TOKEN`.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        oauth2:
                          description: 'The client credentials grant. Its token is kept until shortly before it expires, or until a 401.'
                          nullable: true
                          properties:
                            clientId:
                              description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            clientSecret:
                              description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                            params:
                              additionalProperties:
                                description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              description: 'More fields for the token request, such as `audience`.'
                              nullable: true
                              type: 'object'
                            scopes:
                              items:
                                nullable: true
                                type: 'string'
                              nullable: true
                              type: 'array'
                            tokenUrl:
                              description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: 'object'
                          x-kubernetes-preserve-unknown-fields: true
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                    bodyFields:
                      additionalProperties:
                        description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      description: 'Fields that are set in each JSON body as it is sent. Plugins cannot read them.'
                      nullable: true
                      type: 'object'
                    caFile:
                      description: "PEM certificates to trust instead of the system's."
                      nullable: true
                      type: 'string'
                    headers:
                      additionalProperties:
                        description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      description: 'Sent with every request. Plugins cannot read them.'
                      nullable: true
                      type: 'object'
                    queryMethods:
                      description: "The methods that a plugin's `http` query may use."
                      items:
                        nullable: true
                        type: 'string'
                      nullable: true
                      type: 'array'
                    retryOn:
                      description: 'Statuses that are retried, besides the usual ones.'
                      items:
                        nullable: true
                        type: 'integer'
                      nullable: true
                      type: 'array'
                    sign:
                      description: "Signs each request's body."
                      nullable: true
                      properties:
                        hmacSha256:
                          nullable: true
                          properties:
                            header:
                              description: "The header that gets the body's HMAC, in hex."
                              nullable: true
                              type: 'string'
                            prefix:
                              description: 'Goes before the HMAC, such as `sha256=`.'
                              nullable: true
                              type: 'string'
                            secret:
                              description: 'The HMAC key.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: 'object'
                          x-kubernetes-preserve-unknown-fields: true
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                    timeout:
                      description: 'How long one request may take.'
                      nullable: true
                      type: 'string'
                    tls:
                      description: 'A client certificate, and whom to trust.'
                      nullable: true
                      properties:
                        ca:
                          description: "The certificates to trust instead of the system's."
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        cert:
                          description: "The client's certificate, and any intermediate ones. Needs `key`."
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        key:
                          description: 'A string, `{env: NAME}`, `{file: PATH}` or `{secretKeyRef: {name, key}}`.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                    url:
                      description: "The base URL, to which a request's `path` is added."
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                description: 'The only HTTP destinations that the rule can reach.'
                nullable: true
                type: 'object'
              filters:
                description: 'Run in order. An event reaches the triggers only if it passes all of them.'
                items:
                  description: 'One of `cel`, `plugin` and `script`.'
                  nullable: true
                  properties:
                    cel:
                      description: 'CEL on `event`, `object` and `oldObject`.'
                      nullable: true
                      type: 'string'
                    config:
                      description: 'Passed to the plugin with each event.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    oldObject:
                      description: 'With `false` the plugin receives `oldObject: null`, and so has less input to parse.'
                      nullable: true
                      type: 'boolean'
                    plugin:
                      description: "A script or a compiled plugin: a path relative to the rule's file, an `oci://` reference, or `configmap://NAME/KEY`."
                      nullable: true
                      type: 'string'
                    script:
                      description: 'A JavaScript module, written here.'
                      nullable: true
                      type: 'string'
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
              finalizer:
                description: 'Adds a finalizer to each watched object, and removes it once the Deleting event has been handled.'
                nullable: true
                type: 'boolean'
              imagePullSecrets:
                description: 'Secrets of the type kubernetes.io/dockerconfigjson, with the logins for `oci://` plugins.'
                items:
                  nullable: true
                  properties:
                    name:
                      description: "The Secret's name."
                      nullable: true
                      type: 'string'
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
              limits:
                description: "Limits on the time of the rule's plugins and expressions, and on its plugins' memory."
                nullable: true
                properties:
                  memory:
                    description: 'The memory limit for each plugin instance.'
                    nullable: true
                    type: 'string'
                  timeout:
                    description: 'The time limit for each call of a plugin, and for each evaluation of CEL.'
                    nullable: true
                    type: 'string'
                type: 'object'
                x-kubernetes-preserve-unknown-fields: true
              reconcile:
                description: 'Runs the triggers again after a reload, and when something that they read or own changes.'
                nullable: true
                type: 'boolean'
              serviceAccountName:
                description: "The service account that all of the rule's requests impersonate. A Rule object defaults to `kreflex-rules` in its namespace, and a rule in a file to the host's own permissions."
                nullable: true
                type: 'string'
              sources:
                description: "Where the rule's events come from."
                items:
                  description: 'Exactly one of `watch`, `schedule`, `webhook` and `startup`.'
                  nullable: true
                  properties:
                    filters:
                      description: "Filters for this source alone. They run before the rule's filters."
                      items:
                        description: 'One of `cel`, `plugin` and `script`.'
                        nullable: true
                        properties:
                          cel:
                            description: 'CEL on `event`, `object` and `oldObject`.'
                            nullable: true
                            type: 'string'
                          config:
                            description: 'Passed to the plugin with each event.'
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          oldObject:
                            description: 'With `false` the plugin receives `oldObject: null`, and so has less input to parse.'
                            nullable: true
                            type: 'boolean'
                          plugin:
                            description: "A script or a compiled plugin: a path relative to the rule's file, an `oci://` reference, or `configmap://NAME/KEY`."
                            nullable: true
                            type: 'string'
                          script:
                            description: 'A JavaScript module, written here.'
                            nullable: true
                            type: 'string'
                        type: 'object'
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: 'array'
                    name:
                      description: 'Defaults to the watched kind, or to `schedule`, `webhook` or `startup`. Saved state is kept under this name.'
                      nullable: true
                      type: 'string'
                    schedule:
                      nullable: true
                      properties:
                        cron:
                          description: 'As in a CronJob: five fields, a name such as `@daily`, or `@every 90m`. Six fields have seconds first.'
                          nullable: true
                          type: 'string'
                        timeZone:
                          description: 'An IANA name such as `Europe/Oslo`. Defaults to UTC.'
                          nullable: true
                          type: 'string'
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                    startup:
                      description: 'Written `startup: {}`. Emits one event each time the host starts.'
                      nullable: true
                      properties: {}
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                    watch:
                      description: 'Emits events for changes to Kubernetes objects of one kind.'
                      nullable: true
                      properties:
                        apiVersion:
                          description: 'Needed only where several API groups have the kind.'
                          nullable: true
                          type: 'string'
                        changed:
                          description: 'Emits Modified only when one of these paths differs. `[*]` stands for every item or value.'
                          items:
                            nullable: true
                            type: 'string'
                          nullable: true
                          type: 'array'
                        events:
                          description: 'Defaults to Added, Modified and Deleted.'
                          items:
                            description: 'What happened.'
                            nullable: true
                            type: 'string'
                          nullable: true
                          type: 'array'
                        fieldSelector:
                          description: 'A field selector, such as `status.phase!=Running`. The API server decides which fields can be used.'
                          nullable: true
                          type: 'string'
                        kind:
                          description: 'A kind, plural or short name, in any letter case.'
                          nullable: true
                          type: 'string'
                        labelSelector:
                          description: 'Selects objects by their labels.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        metadataOnly:
                          description: "Watches only the objects' metadata."
                          nullable: true
                          type: 'boolean'
                        names:
                          description: 'Defaults to all names.'
                          items:
                            nullable: true
                            type: 'string'
                          nullable: true
                          type: 'array'
                        namespaceSelector:
                          description: 'Selects objects by the labels of their namespace.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        namespaces:
                          description: 'Defaults to all namespaces. Refused for a cluster-scoped kind.'
                          items:
                            nullable: true
                            type: 'string'
                          nullable: true
                          type: 'array'
                        resync:
                          description: 'Emits a Resync event for every object this often.'
                          nullable: true
                          type: 'string'
                        secretData:
                          description: "Keeps Secret values, which then reach the rule's plugins and the store: those of the listed keys, or with `true` all."
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                    webhook:
                      description: 'An HTTP path that turns requests into events. It needs exactly one of `token`, `hmacSha256` and `signature`.'
                      nullable: true
                      properties:
                        hmacSha256:
                          description: 'Authenticates callers by an HMAC-SHA256 signature of the body.'
                          nullable: true
                          properties:
                            header:
                              description: "The header that contains the body's HMAC in hex, with or without `sha256=` before it."
                              nullable: true
                              type: 'string'
                            secret:
                              description: 'The HMAC key.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: 'object'
                          x-kubernetes-preserve-unknown-fields: true
                        idHeader:
                          description: 'The header that identifies a delivery, so that a repeated one is dropped. A known sender needs none.'
                          nullable: true
                          type: 'string'
                        path:
                          description: 'The URL path, such as `/deploys`.'
                          nullable: true
                          type: 'string'
                        signature:
                          description: 'Authenticates callers by the signature of a known sender.'
                          nullable: true
                          properties:
                            scheme:
                              nullable: true
                              type: 'string'
                            secret:
                              description: 'The signing secret, as the sender shows it.'
                              nullable: true
                              x-kubernetes-preserve-unknown-fields: true
                          type: 'object'
                          x-kubernetes-preserve-unknown-fields: true
                        token:
                          description: 'The token that callers send as `Authorization: Bearer TOKEN`, or in `tokenHeader`.'
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        tokenHeader:
                          description: 'The header whose whole value is the `token`, such as `X-Gitlab-Token`.'
                          nullable: true
                          type: 'string'
                      type: 'object'
                      x-kubernetes-preserve-unknown-fields: true
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
              suspend:
                description: "Keeps the rule's events, and delivers none."
                nullable: true
                type: 'boolean'
              triggers:
                description: 'Run in order, for each event that passes the filters.'
                items:
                  description: 'One of `plugin`, `script` and `actions`.'
                  nullable: true
                  properties:
                    actions:
                      description: 'Actions whose strings may contain CEL in `${…}`.'
                      items:
                        description: 'Something for the host to do.'
                        nullable: true
                        properties:
                          apply:
                            description: 'Server-side apply, with one field manager per rule.'
                            nullable: true
                            properties:
                              force:
                                description: 'Takes over fields that another manager owns.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              object:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          create:
                            description: 'Creates an object. With `generateName`, a retry never makes a second one.'
                            nullable: true
                            properties:
                              ifExists:
                                nullable: true
                                type: 'string'
                              object:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          delete:
                            description: 'Deletes an object. An object that is already gone counts as deleted.'
                            nullable: true
                            properties:
                              propagation:
                                nullable: true
                                type: 'string'
                              target:
                                description: 'Names one Kubernetes object.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          evict:
                            description: 'Evicts Pods, within their disruption budgets. Each is tried, and only those that are refused are tried again.'
                            nullable: true
                            properties:
                              targets:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          http:
                            description: "Calls one of the rule's endpoints."
                            nullable: true
                            properties:
                              body:
                                description: 'Sent as JSON.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              cloudEvent:
                                description: 'Sends the body as a CloudEvent: `true`, or a map of attributes such as `type` and `source`.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              endpoint:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              headers:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              method:
                                description: 'Defaults to POST in an action and to GET in a query.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              path:
                                description: "Added to the endpoint's URL. It may end in a query string."
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              saveAs:
                                description: 'The state key under which to save the response.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              successWhen:
                                description: 'CEL on `response`. By default any 2xx status is success.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              text:
                                description: 'Sent as it is, instead of `body`.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          kubeEvent:
                            description: "Records a Kubernetes Event on the event's object."
                            nullable: true
                            properties:
                              message:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              reason:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              type:
                                nullable: true
                                type: 'string'
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          log:
                            description: "Writes a line to the host's log."
                            nullable: true
                            properties:
                              level:
                                nullable: true
                                type: 'string'
                              message:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          metric:
                            description: 'Updates a Prometheus metric.'
                            nullable: true
                            properties:
                              kind:
                                nullable: true
                                type: 'string'
                              labels:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              name:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          own:
                            description: 'Applies a set of objects and prunes those that the set no longer lists.'
                            nullable: true
                            properties:
                              adopt:
                                description: 'Takes over an existing object of the same name, unless a loaded rule owns it.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              mode:
                                nullable: true
                                type: 'string'
                              namespaces:
                                description: 'Puts each of `objects` in each of these namespaces. An empty list prunes the whole set.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              objects:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              set:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          patch:
                            description: 'Patches an object or one of its subresources.'
                            nullable: true
                            properties:
                              patch:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              subresource:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              target:
                                description: 'Names one Kubernetes object.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              type:
                                nullable: true
                                type: 'string'
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                          setState:
                            description: "Sets a value in the rule's durable state. `null` deletes it."
                            nullable: true
                            properties:
                              key:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              ttl:
                                description: 'How long the value lasts, such as `24h`.'
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              value:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                            type: 'object'
                            x-kubernetes-preserve-unknown-fields: true
                        type: 'object'
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: 'array'
                    config:
                      description: 'Passed to the plugin with each event.'
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    independent:
                      description: "Gives the trigger a queue of its own, so that it and the other triggers do not wait for each other's retries."
                      nullable: true
                      type: 'boolean'
                    name:
                      description: 'Identifies the trigger through edits of the rule. Its progress, timers and owned objects are kept under this name.'
                      nullable: true
                      type: 'string'
                    plugin:
                      description: "A script or a compiled plugin: a path relative to the rule's file, an `oci://` reference, or `configmap://NAME/KEY`."
                      nullable: true
                      type: 'string'
                    script:
                      description: 'A JavaScript module, written here.'
                      nullable: true
                      type: 'string'
                    when:
                      description: 'CEL on `event`, `object` and `oldObject`. If it is false the trigger is skipped, and what it owns is left alone.'
                      nullable: true
                      type: 'string'
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
            type: 'object'
            x-kubernetes-preserve-unknown-fields: true
          status:
            default:
              observedGeneration: -1
            description: 'What the host has made of the Rule.'
            nullable: true
            properties:
              conditions:
                description: 'Ready while it is Running, Reconciling while it is Waiting, and Stalled while it is Degraded or Failed.'
                items:
                  nullable: true
                  properties:
                    lastTransitionTime:
                      description: "When the condition's status last changed."
                      nullable: true
                      type: 'string'
                    message:
                      description: "The status's message, in Ready and in a condition that is True."
                      nullable: true
                      type: 'string'
                    observedGeneration:
                      description: 'The generation that the condition is about.'
                      nullable: true
                      type: 'integer'
                    reason:
                      description: "The rule's state."
                      nullable: true
                      type: 'string'
                    status:
                      description: 'True or False.'
                      nullable: true
                      type: 'string'
                    type:
                      description: 'Ready, Reconciling or Stalled.'
                      nullable: true
                      type: 'string'
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
              deadLetters:
                description: 'The events that the host has given up on. Written at most every 10 seconds.'
                nullable: true
                type: 'integer'
              message:
                description: 'Why the rule is not simply running.'
                nullable: true
                type: 'string'
              observedGeneration:
                default: -1
                description: 'The generation that this status is about, or -1 until a host has seen the Rule.'
                nullable: true
                type: 'integer'
              plugins:
                description: 'The plugins of the version that runs.'
                items:
                  nullable: true
                  properties:
                    path:
                      description: 'As the rule writes it.'
                      nullable: true
                      type: 'string'
                    sha256:
                      description: 'The digest of its file.'
                      nullable: true
                      type: 'string'
                  type: 'object'
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: 'array'
              queued:
                description: 'The events that are waiting or being delivered. Written at most every 10 seconds.'
                nullable: true
                type: 'integer'
              state:
                description: 'Running; Waiting, for what the message names; Degraded, as when an earlier version runs; or Failed.'
                nullable: true
                type: 'string'
              webhookPaths:
                description: "The paths at which the host serves the rule's webhooks."
                items:
                  nullable: true
                  type: 'string'
                nullable: true
                type: 'array'
            type: 'object'
            x-kubernetes-preserve-unknown-fields: true
        type: 'object'
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
