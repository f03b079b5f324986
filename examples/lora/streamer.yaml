name: lora
source:
  kafka: {brokers: "${BROKERS}"}
rounds: {goal: 4}
model:
  init: adapter
  lora: product
gateway:
  listen: 127.0.0.1:0
  secret_file: gateway.secret
release:
  - topic: {name: lora.model}
  - huggingface: {dir: adapters}
  - csv: {path: metrics.csv}
    only: ["metrics/*", "stats/*"]
