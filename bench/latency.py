"""The row that times a round's close: from the last update's acknowledgement until its release has been read."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition
from deployment import PARTITIONS, PATIENCE, brokers, kafka_version, pipeline, topic
from fedstreamer import decode_release
from fleet import Fleet, encode
from harness import Field, Row, Setting, Version, agree

PARAMETERS = 200_000
SAMPLES = 500
# New connections and a new process's first allocations are start-up.
WARM_UP = 10


class Probe:
    """Writes to one topic and reads from another, one record at a time."""

    def __init__(self, setting: Setting, write_to: str, read_from: str) -> None:
        common = {"bootstrap.servers": brokers(setting), "socket.nagle.disable": True}
        self._topic, self._producer = write_to, Producer({**common, "acks": "all", "linger.ms": 0})
        self._consumer = Consumer({**common, "group.id": "probe", "enable.auto.commit": False, "check.crcs": True})
        self._consumer.assign([TopicPartition(read_from, 0, 0)])

    def send(self, value: bytes, partition: int) -> None:
        self._producer.produce(self._topic, value, partition=partition)

    def await_acknowledgement(self) -> None:
        self._producer.flush(PATIENCE)

    def read(self) -> bytes:
        message = self._consumer.poll(PATIENCE)
        return (message and not message.error() and message.value()) or sys.exit("no record arrived")

    def close(self) -> None:
        self._consumer.close()


def p99(seconds: list[float]) -> float:
    return 1e3 * float(np.percentile(seconds[WARM_UP:], 99))


def by_streamer(setting: Setting, streamer: Version, fleet: Fleet, samples: int) -> tuple[float, None]:
    seconds, mean = [], np.average(fleet.values, axis=0, weights=fleet.weights)
    with (
        topic(setting) as updates,
        pipeline(setting, streamer, updates, len(fleet.weights), PARAMETERS, files=False) as running,
        closing(Probe(setting, updates, f"{running.name}.model")) as probe,
    ):
        probe.read()  # The initial model.
        for round in range(1, 1 + samples):
            for client in range(len(fleet.weights)):
                probe.send(update(fleet, client, round), client % PARTITIONS)
                probe.await_acknowledgement()
            began = time.perf_counter()
            value = probe.read()
            seconds.append(time.perf_counter() - began)
            if (release := decode_release(value)).round != round:
                sys.exit(f"release {release.round} came in place of {round}")
            agree("NumPy", mean, release.model["w"])
    return p99(seconds), None


def by_bare_record(setting: Setting, fleet: Fleet, samples: int) -> tuple[float, None]:
    seconds, record = [], update(fleet, 0, 1)
    with topic(setting, partitions=1) as name, closing(Probe(setting, name, name)) as probe:
        for _ in range(samples):
            began = time.perf_counter()
            probe.send(record, 0)
            value = probe.read()
            seconds.append(time.perf_counter() - began)
            probe.await_acknowledgement()
            if value != record:
                sys.exit("the record changed on its way")
    return p99(seconds), None


def update(fleet: Fleet, client: int, round: int) -> bytes:
    return encode(f"c{client}", fleet.weights[client], {"w": fleet.values[client]}, round)


@contextmanager
def field(setting: Setting) -> Iterator[Field]:
    fleet, samples = Fleet.draw(PARTITIONS, PARAMETERS), WARM_UP + (10 if setting.quick else SAMPLES)
    yield setting.field(
        lambda streamer: by_streamer(setting, streamer, fleet, samples),
        {"Produce and consume": lambda: by_bare_record(setting, fleet, samples)},
    )


ROWS = [Row("latency", f"{SAMPLES} rounds of {PARTITIONS} × {PARAMETERS:,}", 0.2, field, unit="ms, p99", turns=5)]


def versions(setting: Setting) -> list[str]:
    return [kafka_version(setting), f"confluent-kafka {version('confluent-kafka')}"]
