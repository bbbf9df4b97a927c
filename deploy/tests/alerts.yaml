# Cases for `promtool test rules`. They read ALERTS, so that they do not repeat the alerts' texts.
rule_files:
  - ../helm/kreflex/files/alerts.yaml

tests:
  - name: a healthy host whose pod is replaced raises nothing
    interval: 1m
    input_series:
      - {series: 'kreflex_build_info{job="k", instance="old"}', values: 1x5 stale}
      - {series: 'kreflex_build_info{job="k", instance="new"}', values: _x8 1x30}
      - {series: kreflex_store_blocked, values: 0x40}
      - {series: 'kreflex_rule_state{rule="r", state="Running"}', values: 0x2 1x40}
      - {series: 'kreflex_rule_state{rule="r", state="Waiting"}', values: 1x2 0x40}
      - {series: 'kreflex_watch_silence_seconds{rule="r", source="Pod"}', values: 50x40}
      - {series: 'kreflex_queue_age_seconds{rule="r"}', values: 30x40}
      - {series: 'kreflex_dead_letters{rule="r"}', values: 0x40}
      - {series: 'kreflex_metric_values_dropped_total{rule="r"}', values: 7x40}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: each error raises its alert
    interval: 1m
    input_series:
      - {series: 'kreflex_build_info{job="k"}', values: 1x40}
      - {series: 'kreflex_build_info{job="gone"}', values: 1x5 stale}
      - {series: kreflex_store_blocked, values: 1x40}
      - {series: 'kreflex_rule_state{rule="r", state="Degraded"}', values: 1x40}
      - {series: 'kreflex_watch_silence_seconds{rule="r", source="Pod"}', values: 0+60x40}
      - {series: 'kreflex_queue_age_seconds{rule="r"}', values: 0+60x40}
      - {series: 'kreflex_dead_letters{rule="r"}', values: 1x40}
      - {series: 'kreflex_metric_values_dropped_total{rule="r"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname, job, rule) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KreflexDown", job="gone"}', value: 1}
          - {labels: '{alertname="KreflexStoreBlocked"}', value: 1}
          - {labels: '{alertname="KreflexRuleNotRunning", rule="r"}', value: 1}
          - {labels: '{alertname="KreflexWatchSilent", rule="r"}', value: 1}
          - {labels: '{alertname="KreflexQueueStuck", rule="r"}', value: 1}
          - {labels: '{alertname="KreflexDeadLetters", rule="r"}', value: 1}
          - {labels: '{alertname="KreflexMetricValuesDropped", rule="r"}', value: 1}

  - name: the queue of a suspended rule is not stuck
    interval: 1m
    input_series:
      - {series: 'kreflex_queue_age_seconds{rule="r"}', values: 0+60x40}
      - {series: 'kreflex_rule_suspended{rule="r"}', values: 1x40}
    promql_expr_test:
      - expr: ALERTS{alertname="KreflexQueueStuck"}
        eval_time: 30m
        exp_samples: []

  - name: a shard that moves to a standby, and a short loss of NATS, raise nothing
    interval: 1m
    input_series:
      - {series: 'kreflex_build_info{job="k"}', values: 1x40}
      - {series: 'kreflex_shard_held{job="k", instance="old", shard="a"}', values: 1x5 stale}
      - {series: 'kreflex_shard_held{job="k", instance="new", shard="a"}', values: 0x6 1x33}
      - {series: 'kreflex_shard_held{job="k", instance="standby", shard="a"}', values: 0x40}
      - {series: 'kreflex_nats_connected{job="k", instance="new"}', values: 1x10 0 1x28}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 30m
        exp_samples: []

  - name: a shard with no leader is found, though another instance leads a shard of that name
    interval: 1m
    input_series:
      - {series: 'kreflex_build_info{job="k"}', values: 1x40}
      - {series: 'kreflex_shard_held{job="k", instance="1", shard="a"}', values: 0x40}
      - {series: 'kreflex_shard_held{job="k", instance="2", shard="a"}', values: 0x40}
      - {series: 'kreflex_shard_held{job="k", instance="2", shard="b"}', values: 1x40}
      - {series: 'kreflex_shard_held{job="other", instance="3", shard="a"}', values: 1x40}
      - {series: 'kreflex_nats_connected{job="k", instance="1"}', values: 0x40}
      - {series: 'kreflex_nats_connected{job="k", instance="2"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, job, instance, shard) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KreflexShardNotHeld", job="k", shard="a"}', value: 1}
          - {labels: '{alertname="KreflexNatsAway", job="k", instance="1"}', value: 1}

  - name: a host that was never scraped is down
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KreflexDown"}', value: 1}
