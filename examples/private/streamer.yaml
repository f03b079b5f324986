name: private
rounds: {goal: 40, min_separation: 50}
stop: {rounds: 200}
model: {updates: gradients}
aggregate:
  clip: {norm: 0.05}
optimizer: {name: sgd, learning_rate: 40, momentum: 0.5}
privacy:
  mechanism: blt
  epsilon: 4
  delta: 1e-6
  max_participations: 4
  metrics: [{metric: loss, min: 0, max: 2.5}]
  metrics_share: 0.1
  secret_file: noise.secret
release:
  - topic: {name: private.model}
