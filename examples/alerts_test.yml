# promtool test rules alerts_test.yml
#
# Each case lists every alert that fires, so it also shows that the others stay quiet.
# Time starts at 0, and a series has a value each minute. Go's tests hold the series to what /metrics gives.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: of three jobs one is killed, and in another one device in 100 has a bad clock
    interval: 1m
    input_series:
      - {series: 'streamer_owner{job="a", instance="a:1", pipeline="killed"}', values: 1x30 stale}
      - {series: 'streamer_owner{job="b", instance="b:1", pipeline="training"}', values: 1x180}
      - {series: 'streamer_round_closed_timestamp_seconds{job="b", instance="b:1", pipeline="training"}', values: 0+60x180}
      # Its window is a day long, so nothing is admitted and no round closes.
      - {series: 'streamer_owner{job="c", instance="c:1", pipeline="daily"}', values: 1x180}
      - {series: 'streamer_windows_open{job="c", instance="c:1", pipeline="daily"}', values: 1x180}
      - {series: 'streamer_round_closed_timestamp_seconds{job="c", instance="c:1", pipeline="daily"}', values: 0x180}
      - {series: 'streamer_fresh_until_timestamp_seconds{job="c", instance="c:1", pipeline="daily"}', values: 86460x180}
      - {series: 'streamer_rows_read_total{job="c", instance="c:1", pipeline="daily"}', values: 0+1000x180}
      - {series: 'streamer_updates_waiting{job="c", instance="c:1", pipeline="daily"}', values: 0+990x180}
      - {series: 'streamer_round_admitted{job="c", instance="c:1", pipeline="daily"}', values: 0x180}
      - {series: 'streamer_updates_admitted_total{job="c", instance="c:1", pipeline="daily"}', values: 0x180}
      - {series: 'streamer_updates_rejected_total{job="c", instance="c:1", pipeline="daily", reason="early"}', values: 0+10x180}
      - {series: 'streamer_wrong_clocks{job="c", instance="c:1", pipeline="daily", kind="fast"}', values: 1x180}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, pipeline) (ALERTS{alertstate="firing"})', eval_time: 30m}
      - {expr: *firing, eval_time: 32m, exp_samples: [{labels: '{alertname="StreamerHasNoOwner", pipeline="killed"}', value: 1}]}
      - {expr: *firing, eval_time: 180m, exp_samples: [{labels: '{alertname="StreamerHasNoOwner", pipeline="killed"}', value: 1}]}

  - name: nothing has ever been scraped
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="StreamerHasNoOwner"}', value: 1}]}

  - name: a standby takes over, another does not, and a third job is done
    interval: 1m
    input_series:
      - {series: 'streamer_owner{instance="a:1", pipeline="taken"}', values: 1x9 stale}
      - {series: 'streamer_owner{instance="a:2", pipeline="taken"}', values: 0x10 1x80}
      - {series: 'streamer_ready{instance="a:2", pipeline="taken"}', values: 1x10 0 0 1x78}
      - {series: 'streamer_round_closed_timestamp_seconds{instance="a:1", pipeline="taken"}', values: 0+60x9 stale}
      - {series: 'streamer_round_closed_timestamp_seconds{instance="a:2", pipeline="taken"}', values: _x13 780+60x78}
      - {series: 'streamer_owner{instance="b:1", pipeline="left"}', values: 1x9 stale}
      - {series: 'streamer_owner{instance="b:2", pipeline="left"}', values: 0x90}
      - {series: 'streamer_owner{instance="c:1", pipeline="done"}', values: 1x9 stale}
      - {series: 'streamer_training_done{instance="c:1", pipeline="done"}', values: 0x8 1 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="StreamerHasNoOwner", pipeline="left"}', value: 1}]}
      - {expr: *firing, eval_time: 90m, exp_samples: [{labels: '{alertname="StreamerHasNoOwner", pipeline="left"}', value: 1}]}

  - name: each fault of training fires for its own pipeline
    interval: 1m
    input_series:
      - {series: 'streamer_owner{pipeline="sound"}', values: 1x90}
      - {series: 'streamer_ready{pipeline="sound"}', values: 1x90}
      - {series: 'streamer_sink_failing{pipeline="sound", sink="csv"}', values: 0x88 1 0}
      - {series: 'streamer_privacy_epsilon_spent{pipeline="sound"}', values: 1x90}
      - {series: 'streamer_privacy_epsilon_budget{pipeline="sound"}', values: 4x90}
      # Its round is long, and one device keeps sending what cannot be read.
      - {series: 'streamer_updates_admitted_total{pipeline="sound"}', values: 0x90}
      - {series: 'streamer_round_admitted{pipeline="sound"}', values: 0+10x90}
      - {series: 'streamer_updates_waiting{pipeline="sound"}', values: 0x90}
      - {series: 'streamer_updates_rejected_total{pipeline="sound", reason="schema"}', values: 0+1x90}
      - {series: 'streamer_updates_rejected_total{pipeline="sound", reason="late"}', values: 0+100x90}
      - {series: 'streamer_ready{pipeline="held"}', values: 0x90}
      - {series: 'streamer_sink_failing{pipeline="full", sink="csv"}', values: 1x90}
      - {series: 'streamer_round_closed_timestamp_seconds{pipeline="stuck"}', values: 0x90}
      - {series: 'streamer_round_closed_timestamp_seconds{pipeline="stopping"}', values: 0x90}
      - {series: 'streamer_training_halted{pipeline="stopping"}', values: 1x90}
      - {series: 'streamer_updates_admitted_total{pipeline="faulty"}', values: 0+10x90}
      - {series: 'streamer_round_admitted{pipeline="faulty"}', values: 5x90}
      - {series: 'streamer_updates_waiting{pipeline="faulty"}', values: 0x90}
      - {series: 'streamer_updates_rejected_total{pipeline="faulty", reason="schema"}', values: 0+20x90}
      - {series: 'streamer_partition_lag{pipeline="slow", topic="t", partition="0"}', values: 0+10000x90}
      - {series: 'streamer_privacy_epsilon_spent{pipeline="spent"}', values: 3.7x90}
      - {series: 'streamer_privacy_epsilon_budget{pipeline="spent"}', values: 4x90}
      - {series: 'streamer_privacy_epsilon_spent{pipeline="weekly"}', values: 3.9x90}
      - {series: 'streamer_privacy_epsilon_budget{pipeline="weekly"}', values: 4x90}
      - {series: 'streamer_privacy_period_spent{pipeline="weekly"}', values: 0x90}
      - {series: 'streamer_privacy_period_spent{pipeline="silent"}', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="StreamerIsHeldUp", pipeline="held"}', value: 1}
          - {labels: '{alertname="StreamerSinkIsFailing", pipeline="full"}', value: 1}
          - {labels: '{alertname="StreamerRoundIsNotClosing", pipeline="stuck"}', value: 1}
          - {labels: '{alertname="StreamerRejectsMostUpdates", pipeline="faulty"}', value: 1}
          - {labels: '{alertname="StreamerIsFallingBehind", pipeline="slow"}', value: 1}
          - {labels: '{alertname="StreamerPrivacyBudgetIsNearlySpent", pipeline="spent"}', value: 1}
          - {labels: '{alertname="StreamerPrivacyPeriodIsSpent", pipeline="silent"}', value: 1}

  - name: windows are stale if they stop or stay behind, but not while a history is loaded
    interval: 1m
    input_series:
      - {series: 'streamer_owner{pipeline="hourly"}', values: 1x180}
      - {series: 'streamer_fresh_until_timestamp_seconds{pipeline="hourly"}', values: 3660x60 7260x59 10860x59}
      - {series: 'streamer_fresh_until_timestamp_seconds{pipeline="silent"}', values: 120+60x60 3720x119}
      - {series: 'streamer_fresh_until_timestamp_seconds{pipeline="behind"}', values: -7200+60x180}
      # It starts empty, gets a month at once, and releases a day of that every five minutes.
      - {series: 'streamer_fresh_until_timestamp_seconds{pipeline="history"}', values: 3660x4 -2592000+17280x150 10860x25}
      - {series: 'streamer_partition_lag{pipeline="history", topic="t", partition="0"}', values: 0x4 15000000-100000x150 0x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 70m, exp_samples: [{labels: '{alertname="StreamerWindowsAreStale", pipeline="behind"}', value: 1}]}
      - &both
        expr: *firing
        eval_time: 75m
        exp_samples:
          - {labels: '{alertname="StreamerWindowsAreStale", pipeline="behind"}', value: 1}
          - {labels: '{alertname="StreamerWindowsAreStale", pipeline="silent"}', value: 1}
      - {<<: *both, eval_time: 180m}
      - {expr: 'max_over_time(ALERTS{alertstate="firing", pipeline=~"history|hourly"}[3h])', eval_time: 180m}

  - name: windows are incomplete if many rows are late, also after a failover
    interval: 1m
    input_series:
      - {series: 'streamer_owner{pipeline="few"}', values: 1x60}
      - {series: 'streamer_rows_read_total{pipeline="few"}', values: 0+1000x60}
      - {series: 'streamer_updates_rejected_total{pipeline="few", reason="late"}', values: 0+10x60}
      - {series: 'streamer_rows_read_total{pipeline="quiet"}', values: 0x9 3x50}
      - {series: 'streamer_updates_rejected_total{pipeline="quiet", reason="late"}', values: 0x9 3x50}
      - {series: 'streamer_rows_read_total{instance="a:1", pipeline="many"}', values: 0+1000x49 stale}
      - {series: 'streamer_updates_rejected_total{instance="a:1", pipeline="many", reason="late"}', values: 0+100x49 stale}
      - {series: 'streamer_rows_read_total{instance="a:2", pipeline="many"}', values: _x50 0+1000x10}
      - {series: 'streamer_updates_rejected_total{instance="a:2", pipeline="many", reason="late"}', values: 0x49 0+100x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="StreamerWindowsLoseRows", pipeline="many"}', value: 1}]}

  - name: windows are incomplete if many rows are faulty, but not for duplicates or a long window's few
    interval: 1m
    input_series:
      - {series: 'streamer_owner{pipeline="faulty"}', values: 1x60}
      - {series: 'streamer_rows_read_total{pipeline="faulty"}', values: 0+1000x60}
      - {series: 'streamer_updates_admitted_total{pipeline="faulty"}', values: 0+900x60}
      - {series: 'streamer_updates_rejected_total{pipeline="faulty", reason="schema"}', values: 0+100x60}
      - {series: 'streamer_rows_read_total{pipeline="resent"}', values: 0+1000x60}
      - {series: 'streamer_updates_admitted_total{pipeline="resent"}', values: 0+900x60}
      - {series: 'streamer_updates_rejected_total{pipeline="resent", reason="duplicate"}', values: 0+100x60}
      - {series: 'streamer_rows_read_total{pipeline="daily"}', values: 0+1000x60}
      - {series: 'streamer_updates_admitted_total{pipeline="daily"}', values: 0x29 1425600x30}
      - {series: 'streamer_updates_rejected_total{pipeline="daily", reason="schema"}', values: 0x29 14400x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: [{labels: '{alertname="StreamerWindowsLoseRows", pipeline="faulty"}', value: 1}]}

  - name: windows are incomplete if half of the fleet is missing
    interval: 1m
    input_series:
      - {series: 'streamer_owner{pipeline="steady"}', values: 1x30 _x10050 1x30}
      - {series: 'streamer_window_devices{pipeline="steady"}', values: 100x30 _x10049 80x30}
      - {series: 'streamer_window_devices{instance="a:1", pipeline="halved"}', values: 100x30}
      - {series: 'streamer_window_devices{instance="a:2", pipeline="halved"}', values: _x10080 40x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 168h20m, exp_samples: [{labels: '{alertname="StreamerWindowsLackDevices", pipeline="halved"}', value: 1}]}
