groups:
  - name: kreflex
    rules:
      - alert: KreflexDown
        # By job, because a pod that has been replaced leaves its own series behind.
        expr: |
          absent(kreflex_build_info)
          or (
            count by (job, namespace) (last_over_time(kreflex_build_info[1h]))
            unless count by (job, namespace) (kreflex_build_info)
          )
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A kreflex host is not being scraped.
          description: Look at its pod, and at the last line of its log.

      - alert: KreflexStoreBlocked
        expr: kreflex_store_blocked == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The state store is full or cannot be written, so no rule takes new events.
          description: Drop dead letters, fix the rule whose queue is longest, or give the store more space.

      - alert: KreflexNatsAway
        expr: kreflex_nats_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot reach NATS, so its shards take no new events.
          description: The replica's log shows the cause. The replica catches up once NATS is back.

      - alert: KreflexShardNotHeld
        expr: max by (job, namespace, shard) (kreflex_shard_held) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The shard {{ $labels.shard }} has no leader."
          description: "`kreflex status` shows the cause, such as NATS or missing permissions on Leases."

      - alert: KreflexRuleNotRunning
        expr: kreflex_rule_state{state!="Running"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} is {{ $labels.state }}."
          description: "`kreflex status` shows the cause."

      - alert: KreflexWatchSilent
        expr: kreflex_watch_silence_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} of {{ $labels.rule }} receives nothing from the API server."
          description: "`kreflex status` shows the cause. The rule catches up once the watch works."

      - alert: KreflexQueueStuck
        expr: kreflex_queue_age_seconds > 900 unless kreflex_rule_suspended == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event of {{ $labels.rule }} has waited for over 15 minutes."
          description: "`kreflex tap` shows whether it is being retried, and why."

      - alert: KreflexDeadLetters
        expr: kreflex_dead_letters > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} has dead letters."
          description: "See `kreflex dead list`, and then retry or drop them."

      - alert: KreflexMetricValuesDropped
        expr: increase(kreflex_metric_values_dropped_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "Values from the metric actions of {{ $labels.rule }} are being dropped."
          description: The host's log names the metric and the cause.
