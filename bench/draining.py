"""The rows that read a backlog of several rounds from Kafka."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition
from deployment import PARTITIONS, PATIENCE, brokers, kafka_version, pipeline, topic
from fedstreamer.kafka import KafkaClient
from fleet import Fleet, serialize
from harness import ROOT, Field, Result, Row, Setting, Version, agree

# By default librdkafka checks no CRC, and pauses for a second whenever 64 MB are queued.
CONSUMER = {
    "check.crcs": "true",
    "queued.max.messages.kbytes": "2097151",
    "queued.min.messages": "10000000",
    "max.partition.fetch.bytes": str(4 << 20),
}


@dataclass(frozen=True)
class Work:
    rounds: int
    clients: int
    parameters: int


@dataclass(frozen=True)
class Backlog:
    work: Work
    topic: str
    size: int
    last_mean: Result

    @property
    def updates(self) -> int:
        return self.work.rounds * self.work.clients


@contextmanager
def backlog(setting: Setting, work: Work) -> Iterator[Backlog]:
    """Fills a topic. The clients send the same values in every round, with other weights."""
    if setting.quick:
        work = replace(work, rounds=2, clients=work.clients // 10)
    fleet, size = Fleet.draw(work.clients, work.parameters), 0
    ids = [f"c{client}" for client in range(work.clients)]
    tensors = pa.FixedSizeListArray.from_arrays(fleet.values.ravel(), work.parameters)
    with topic(setting) as name:
        producer = Producer({"bootstrap.servers": brokers(setting)})
        for round in range(1, work.rounds + 1):
            weights = np.roll(fleet.weights, round)
            rows = pa.record_batch({"client_id": ids, "round": [round] * len(ids), "weight": weights, "w": tensors})
            for client, key in enumerate(ids):
                record = serialize(rows.slice(client, 1))
                size += len(record)
                producer.produce(name, record, key, client % PARTITIONS)
            producer.flush(PATIENCE)
        # Otherwise the first turns would compete with the disk's catching up.
        os.sync()
        yield Backlog(work, name, size, np.average(fleet.values, axis=0, weights=weights))


def by_streamer(setting: Setting, streamer: Version, log: Backlog) -> tuple[float, float, Result]:
    """Gives the seconds and the CPU seconds until the last release has been read, and that release."""
    with (
        pipeline(setting, streamer, log.topic, log.work.clients, log.work.parameters, files=True) as running,
        KafkaClient(brokers(setting), running.name) as reader,
    ):
        release = reader.fetch(log.work.rounds - 1, timeout=PATIENCE)
        seconds, cpu = time.time() - running.ready_at, running.server.cpu_seconds() - running.start_up_cpu
    agree("NumPy", log.last_mean, release.model["w"])
    return seconds, cpu, release.model["w"]


@cache
def discard_program(folder: Path) -> Path:
    source, program = ROOT / "bench/c/discard.c", folder / "discard"
    subprocess.run([os.environ.get("CC", "cc"), "-O2", "-o", program, source, "-lrdkafka"], check=True)
    return program


def by_discarding(setting: Setting, log: Backlog) -> tuple[float, None]:
    command = [discard_program(setting.folder), brokers(setting), log.topic, PARTITIONS, log.updates]
    command += [text for pair in CONSUMER.items() for text in pair]
    seconds, size = subprocess.check_output([str(part) for part in command]).split()
    if int(size) != log.size:
        sys.exit(f"librdkafka read {int(size)} of {log.size} bytes")
    return 1e3 * float(seconds), None


def by_python_loop(setting: Setting, log: Backlog) -> tuple[float, Result]:
    """Only sums: it checks no update, keeps no ids and stores nothing."""
    sums: dict[int, Result] = defaultdict(lambda: np.zeros(log.work.parameters))
    weights: dict[int, float] = defaultdict(float)
    settings = {"bootstrap.servers": brokers(setting), "group.id": "loop", "enable.auto.commit": False, **CONSUMER}
    with closing(Consumer(settings)) as consumer:
        consumer.list_topics(log.topic, PATIENCE)
        began, left = time.process_time(), log.updates
        consumer.assign([TopicPartition(log.topic, partition, 0) for partition in range(PARTITIONS)])
        while left:
            messages = consumer.consume(min(left, 1000), PATIENCE) or sys.exit("the topic has too few records")
            left -= len(messages)
            for message in messages:
                batch = pa.ipc.open_stream(message.value()).read_next_batch()
                round, weight = batch.column(1)[0].as_py(), batch.column(2)[0].as_py()
                sums[round] += weight * batch.column(3).values.to_numpy()
                weights[round] += weight
        cpu = time.process_time() - began
    return 1e6 * cpu / log.updates, sums[log.work.rounds] / weights[log.work.rounds]


@contextmanager
def rate(work: Work, setting: Setting) -> Iterator[Field]:
    with backlog(setting, work) as log:

        def run(streamer: Version) -> tuple[float, None]:
            return 1e3 * by_streamer(setting, streamer, log)[0], None

        yield setting.field(run, {"librdkafka": partial(by_discarding, setting, log)})


@contextmanager
def cpu(work: Work, setting: Setting) -> Iterator[Field]:
    with backlog(setting, work) as log:

        def run(streamer: Version) -> tuple[float, Result]:
            _, seconds, result = by_streamer(setting, streamer, log)
            return 1e6 * seconds / log.updates, result

        yield setting.field(run, {"Python loop": partial(by_python_loop, setting, log)})


SMALL, LARGE = Work(20, 10_000, 1_000), Work(5, 500, 200_000)
ROWS = [
    Row("drain-small", "20 rounds of 10,000 × 4 KB", 0.9, partial(rate, SMALL)),
    Row("drain-large", "5 rounds of 500 × 800 KB", 0.9, partial(rate, LARGE)),
    Row("drain-cpu", "20 rounds of 10,000 × 4 KB", 4, partial(cpu, SMALL), unit="CPU µs an update", turns=3),
]


def versions(setting: Setting) -> list[str]:
    library = subprocess.check_output([discard_program(setting.folder)], text=True).strip()
    return [kafka_version(setting), f"librdkafka {library}", f"confluent-kafka {version('confluent-kafka')}"]
