# Prometheus alert rules for any number of Streamer pipelines. Fit the times to your rounds.
#
# A pipeline's owner and standbys are known by the label `pipeline`, whichever job scrapes them. If one
# Prometheus sees the same name twice, as in staging and production, add the label that tells them apart
# to each `by` and `on`. Test a change with: promtool test rules alerts_test.yml
groups:
  - name: streamer
    rules:
      # A killed process leaves no series, so this looks for pipelines that were there in the last day.
      - alert: StreamerHasNoOwner
        expr: >
          group by (pipeline) (last_over_time(streamer_owner[1d]))
          unless on (pipeline) streamer_owner == 1
          unless on (pipeline) last_over_time(streamer_training_done[1d]) == 1
          or absent_over_time(streamer_owner[1d])
        for: 1m
        annotations: {summary: "No process is running the pipeline."}
      - alert: StreamerIsHeldUp
        expr: streamer_ready == 0
        for: 5m
        annotations: {summary: "The pipeline is recovering, or cannot reach Kafka. Run `streamer status`."}
      - alert: StreamerSinkIsFailing
        expr: streamer_sink_failing == 1
        for: 2m
        annotations: {summary: "{{ $labels.sink }} is failing, and holds the pipeline back."}
      # Windows may be longer than any fixed time, and have StreamerWindowsAreStale.
      - alert: StreamerRoundIsNotClosing
        expr: >
          time() - max by (pipeline) (streamer_round_closed_timestamp_seconds) > 3600
          unless on (pipeline) streamer_windows_open
          unless on (pipeline) streamer_training_halted == 1
        annotations: {summary: "No round has closed for an hour. Run `streamer status`."}
      # Updates are admitted when their round closes, so those that wait for that count as sound.
      - alert: StreamerRejectsMostUpdates
        expr: >
          sum by (pipeline) (increase(streamer_updates_rejected_total{reason!~"late|duplicate|not_selected|resting|blocked"}[1h]))
          > sum by (pipeline) (increase(streamer_updates_admitted_total[1h]))
          + sum by (pipeline) (streamer_round_admitted + streamer_updates_waiting)
          + 10
        for: 15m
        annotations: {summary: "More updates are faulty than count. The rejects topic says why."}
      - alert: StreamerIsFallingBehind
        expr: >
          sum by (pipeline) (streamer_partition_lag) > 100000
          and deriv((sum by (pipeline) (streamer_partition_lag))[15m:1m]) > 0
        for: 30m
        annotations: {summary: "The backlog keeps growing, and retention may overtake it."}
      - alert: StreamerPrivacyBudgetIsNearlySpent
        expr: max by (pipeline) (streamer_privacy_epsilon_spent / streamer_privacy_epsilon_budget) > 0.9 unless on (pipeline) streamer_privacy_period_spent
        annotations: {summary: "The pipeline stops for good when its budget is spent."}
      - alert: StreamerPrivacyPeriodIsSpent
        expr: max by (pipeline) (streamer_privacy_period_spent) == 1
        annotations: {summary: "Windows show nothing until the budget renews."}

  - name: streamer-windows
    rules:
      - record: pipeline:streamer_fresh_until_timestamp_seconds:max
        expr: max by (pipeline) (streamer_fresh_until_timestamp_seconds)
      # A history is old too, but its windows close at over twice the pace of the clock.
      - alert: StreamerWindowsAreStale
        expr: >
          time() - pipeline:streamer_fresh_until_timestamp_seconds:max > 0
          unless (
            pipeline:streamer_fresh_until_timestamp_seconds:max
            - min_over_time(pipeline:streamer_fresh_until_timestamp_seconds:max[30m]) > 3600
            and changes(pipeline:streamer_fresh_until_timestamp_seconds:max[30m]) > 1
          )
        for: 10m
        annotations: {summary: "A window is overdue: no rows arrive, or the pipeline is behind. Run `streamer status`."}
      # A long window shows all its faulty rows when it closes, so those are also weighed against the rows that count.
      - alert: StreamerWindowsLoseRows
        expr: >
          sum by (pipeline) (increase(streamer_updates_rejected_total{reason=~"late|early"}[1h])) > 10
          > 0.05 * sum by (pipeline) (increase(streamer_rows_read_total[1h]))
          or sum by (pipeline) (increase(streamer_updates_rejected_total{reason!="duplicate"}[1h])) > 10
          > 0.05 * sum by (pipeline) (increase(streamer_rows_read_total[1h]))
          > 0.05 / 0.95 * sum by (pipeline) (increase(streamer_updates_admitted_total[1h]))
        for: 15m
        annotations: {summary: "Over 5% of rows are late, early or faulty. Run `streamer status`."}
      # Fleets have a daily and a weekly rhythm.
      - alert: StreamerWindowsLackDevices
        expr: max by (pipeline) (streamer_window_devices) < 0.5 * max by (pipeline) (streamer_window_devices offset 1w)
        for: 15m
        annotations: {summary: "The newest window has under half the devices of a week ago."}
