"""A device for round_rate.py. For each line of input it takes part in some rounds, and prints the result."""

import sys

import numpy as np
from fedstreamer.kafka import KafkaClient

brokers, name, updates, fleet, client, rounds = sys.argv[1:]
with np.load(fleet) as data:
    weight, step = int(data["weights"][int(client)]), data["values"][int(client)]

with KafkaClient(brokers, name, f"c{client}", updates_topic=updates) as device:
    release = device.fetch()
    for _ in sys.stdin:
        for _ in range(int(rounds)):
            device.send({"w": release.model["w"] + step}, round=release.round + 1, weight=weight)
            release = device.fetch(release.round, timeout=60)
        print(*(release.model["w"] / release.round).tolist(), flush=True)
