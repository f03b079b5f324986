# The pipeline of `streamer demo`. Change it and run the demo again, or run it
# with `streamer run` beside `streamer demo --devices-only`.
name: digits
source:
  kafka:
    listen: 127.0.0.1:0   # the embedded broker, on a free port
rounds: {goal: 30}
model:
  init: model.safetensors   # a softmax regression, all zeros
  updates: values
optimizer: {name: sgd, learning_rate: 3, momentum: 0.8}
devices:
  select: {extra: 0.2, timeout: 10s}   # so a round gives out 36 tasks
  config: {epochs: 1, learning_rate: 0.1}
  schedule:
    - {from: 13, config: {learning_rate: 0.05}}
    - {from: 21, config: {learning_rate: 0.02}}
    - {from: 25, config: {poison: true}}   # the demo's cue for one device to attack
    - {from: 26, config: {poison: false}}
evaluation:
  every: 5
  goal: 6
  holdout: 0.1   # these devices never train
  clamp: [{metric: accuracy, min: 0, max: 1}]
  release: [{csv: {path: evaluation.csv}}]
promote:
  metric: accuracy
  bound: 0.5
  max_drop: 0.1
  on_failure: rollback
  release: [{safetensors: {dir: stable}}]
state: {dir: state}
release:
  - topic: {name: digits.model}   # the devices read each new model here
  - csv: {path: metrics.csv}
    only: ["metrics/*", "stats/*"]
  - safetensors: {dir: models}
