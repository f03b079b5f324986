# The pipeline of `streamer demo`. Change it and run the demo again, or run it
# with `streamer run` beside `streamer demo --devices-only`.
name: digits
source:
  kafka:
    listen: 127.0.0.1:0   # the embedded broker, on a free port
# Of 100 devices some drop out, so a round takes the first 80 sound updates.
rounds: {goal: 80, min: 50, deadline: 1s}
model:
  init: model.safetensors   # a softmax regression, all zeros
  updates: values
optimizer: {name: sgd, learning_rate: 2, momentum: 0.8}
state: {dir: state}
release:
  - topic: {name: digits.model}   # the devices read each new model here
  - csv: {path: metrics.csv}
    only: ["metrics/*", "stats/*"]
  - safetensors: {dir: models}
