# What `run private` compares with PipelineDP. It also tries a daily period and both mechanisms, and lists the airports as keys.
name: flights
source:
  files: {paths: flights.parquet}
rounds: {window: 1d}
privacy: {epsilon: 2, delta: 1e-6, period: 1w, secret_file: noise.secret}
queries:
  - name: airports
    group_by: [origin]
    select: [count, count(delay), sum(delay), mean(delay)]
    groups_per_client: 1
    rows_per_group: 8
    clamp: [{column: delay, min: -30, max: 120}]
release:
  - parquet: {dir: results}
