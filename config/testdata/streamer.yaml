name: example
source:
  files: {paths: updates.jsonl}
  columns: {client_id: device}
rounds: {goal: 2}
release:
  - log: {}
