"""The row that compares peak memory over one large round. bench/memory has the cases with no peer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import numpy as np
from deployment import PATIENCE, PROGRAMS, brokers, child, kafka_version, pipeline, topic
from fedstreamer.kafka import KafkaClient
from fleet import Fleet
from harness import Field, Result, Row, Setting, Version

CLIENTS, PARAMETERS = 1_000, 1_000_000


@contextmanager
def field(setting: Setting) -> Iterator[Field]:
    clients = CLIENTS // 50 if setting.quick else CLIENTS
    # Client c's values are a window that starts at element c, so that nobody need hold them all.
    weights, values = Fleet.draw(clients, 1).weights, Fleet.draw(1, PARAMETERS + clients).values[0]
    fleet, result = setting.folder / "windows.npz", setting.folder / "flower-result.npy"
    np.savez(fleet, weights=weights, values=values)

    def flower() -> tuple[float, Result]:
        with child(sys.executable, PROGRAMS / "flower_round.py", fleet, result) as server:
            server.answer()
            return server.peak_megabytes(), np.load(result)

    def run(streamer: Version) -> tuple[float, Result]:
        with (
            pipeline(setting, streamer, updates, clients, PARAMETERS, files=True) as running,
            KafkaClient(brokers(setting), running.name) as reader,
        ):
            release = reader.fetch(0, timeout=PATIENCE)
            return running.server.peak_megabytes(), release.model["w"]

    # The round is a backlog, so that the pipeline reads as far ahead as it may.
    with topic(setting) as updates, KafkaClient(brokers(setting), "", updates_topic=updates) as sender:
        for client, weight in enumerate(weights):
            sender.send({"w": values[client : client + PARAMETERS]}, round=1, weight=weight, client_id=f"c{client}")
        yield setting.field(run, {"Flower": flower})


ROWS = [Row("memory", f"{CLIENTS:,} × 4 MB", 20, field, unit="MB at the peak", turns=2)]


def versions(setting: Setting) -> list[str]:
    return [kafka_version(setting), f"Flower {version('flwr')}"]
