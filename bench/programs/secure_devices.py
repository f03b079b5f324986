"""The devices of secure.py, each with a client of its own. For each line of input they take part in some rounds."""

import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from fedstreamer.kafka import KafkaClient

brokers, name, updates = sys.argv[1:4]
folder, senders, rounds = Path(sys.argv[4]), int(sys.argv[5]), int(sys.argv[6])
with np.load(folder / "fleet.npz") as fleet:
    weights, steps = fleet["weights"].tolist(), fleet["values"]

with ExitStack() as stack:
    devices = [
        stack.enter_context(KafkaClient(brokers, name, f"c{client}", updates_topic=updates, task=folder / "task.json"))
        for client in range(len(weights))
    ]
    releases = [device.fetch(timeout=60) for device in devices]
    print(flush=True)
    for _ in sys.stdin:
        before = releases[0].model["w"]
        for _ in range(rounds):
            last = releases[0].round
            for client in range(senders):
                trained = {"w": releases[client].model["w"] + steps[client]}
                devices[client].send(trained, round=last + 1, weight=weights[client])
            releases = [device.fetch(last, timeout=60) for device in devices]
        np.save(folder / "mean.npy", (releases[0].model["w"] - before) / rounds)
        print(flush=True)
