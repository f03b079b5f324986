# The pipeline of `streamer demo --secure`. The model, the goal and the bounds
# are pinned in task.json, so a change to them needs a new folder.
name: digits-secure
source:
  kafka:
    listen: 127.0.0.1:0   # the embedded broker, on a free port
secure:
  task: task.json
  helper: "https://127.0.0.1:8444"
  token_file: helper.token
  tls: {ca_file: helper.pem}
rounds: {goal: 30}
model:
  init: model.safetensors   # a softmax regression, all zeros
  updates: values
aggregate:
  clip: {norm: 2}   # each device applies both bounds before it masks
  max_weight: 16
optimizer: {name: sgd, learning_rate: 3, momentum: 0.8}
devices:
  select: {extra: 0.2, timeout: 10s}   # so a round gives out 36 tasks
  config: {epochs: 1, learning_rate: 0.1}
  schedule:
    - {from: 13, config: {learning_rate: 0.05}}
    - {from: 21, config: {learning_rate: 0.02}}
state: {dir: state}
release:
  - topic: {name: digits-secure.model}   # the devices read each new model here
  - csv: {path: metrics.csv}
    only: ["stats/*"]
  - safetensors: {dir: models}
