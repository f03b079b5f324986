"""The devices of secure.py, each with a client of its own. For each line of input they take part in some rounds.

The answer is how much of their CPU time that took apart from transport, in seconds.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from fedstreamer import Receipt, Release
from fedstreamer.kafka import KafkaClient

own_seconds = 0.0


@contextmanager
def counted(sign: int = 1) -> Iterator[None]:
    global own_seconds
    began = time.thread_time()
    yield
    own_seconds += sign * (time.thread_time() - began)


class Device(KafkaClient):
    def _decode(self, data: bytes | memoryview, **options: Any) -> Release:
        with counted():
            return super()._decode(data, **options)

    def _deliver(self, body: memoryview, client_id: str | None, update_id: str) -> Receipt:
        with counted(-1):
            return super()._deliver(body, client_id, update_id)


brokers, name, updates = sys.argv[1:4]
folder, senders, rounds = Path(sys.argv[4]), int(sys.argv[5]), int(sys.argv[6])
with np.load(folder / "fleet.npz") as fleet:
    weights, steps = fleet["weights"].tolist(), fleet["values"]

with ExitStack() as stack:
    devices = [
        stack.enter_context(Device(brokers, name, f"c{client}", updates_topic=updates, task=folder / "task.json"))
        for client in range(len(weights))
    ]
    releases = [device.fetch(timeout=60) for device in devices]
    print(flush=True)
    for _ in sys.stdin:
        own_seconds = 0.0
        before = releases[0].model["w"]
        for _ in range(rounds):
            last = releases[0].round
            with counted():
                for client in range(senders):
                    trained = {"w": releases[client].model["w"] + steps[client]}
                    devices[client].send(trained, round=last + 1, weight=weights[client])
            releases = [device.fetch(last, timeout=60) for device in devices]
        np.save(folder / "mean.npy", (releases[0].model["w"] - before) / rounds)
        print(own_seconds, flush=True)
