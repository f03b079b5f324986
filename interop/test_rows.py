"""A topic of rows, as kcat, jq, Kafka's Java clients and Confluent's Avro reader see it."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest
from confluent_kafka import Consumer, KafkaError, Message, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from conftest import IN_CI, ROOT
from mock_registry import PASSWORD, USERNAME, MockRegistry

Spawn = Callable[..., subprocess.Popen[bytes]]
Counts = dict[tuple[int, str | None], int]

CONFIG = """
name: {name}
source: {{kafka: {{brokers: [{brokers}], partitions: 1}}}}
rounds: {{window: 1h, idle: 1h}}
queries: [{{name: q, select: [count, mean(ms)], group_by: [place/region], min_clients: 1}}]
release: [{{topic: {{name: {name}.rows, records: rows, partitions: 3, {more}}}}}, {{json: {{dir: json}}}}]
"""
ODD_GROUPS = [None, "", "null", "-5", 'a"\\,\n\t<å>']


def run(*command: str | Path, given: str | None = None) -> str:
    return subprocess.run(command, input=given, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def need(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if IN_CI else pytest.skip)(f"{missing} must be installed")


class Job:
    """A pipeline that releases rows, and the counts that it should come to."""

    def __init__(self, streamer: Path, brokers: str, name: str, folder: Path) -> None:
        self.streamer, self.brokers, self.name, self.folder = streamer, brokers, name, folder
        self.topic, self.config = f"{name}.rows", folder / "streamer.yaml"
        self.expected: Counts = {}

    def configure(self, more: str) -> None:
        self.config.write_text(CONFIG.format(name=self.name, brokers=self.brokers, more=more))

    def send(self, hours: range, groups: list[str | None]) -> None:
        events = self.folder / "events.jsonl"
        with events.open("w") as file:
            for hour in hours:
                for n, group in enumerate(groups):
                    at = f"2024-05-01T{hour:02}:30:00Z"
                    print(
                        json.dumps({"client_id": f"d{n % 50}", "time": at, "place": {"region": group}, "ms": n}),
                        file=file,
                    )
                    self.expected[hour, group] = 1
        run(self.streamer, "produce", "--config", self.config, events)

    def finish(self, *flags: str) -> None:
        run(self.streamer, "run", self.config, "--until-end", *flags)

    def records(self) -> list[Message]:
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": self.topic, "enable.partition.eof": True})
        partitions = consumer.list_topics(self.topic, timeout=30).topics[self.topic].partitions
        consumer.assign([TopicPartition(self.topic, partition, 0) for partition in partitions])
        records, ended = [], 0
        while ended < len(partitions):
            record = consumer.poll(30)
            assert record is not None
            if error := record.error():
                assert error.code() == KafkaError._PARTITION_EOF
                ended += 1
            else:
                records.append(record)
        consumer.close()
        return records

    def kafka_tool(self, *arguments: str, given: str | None = None) -> str:
        need("java")
        port = self.brokers.split(",")[0].rpartition(":")[2]
        return run(
            ROOT / "scripts/kafka.sh", "--port", port, "--dir", self.folder / "none", "tool", *arguments, given=given
        )


@pytest.fixture
def job(streamer: Path, brokers: str, name: str, tmp_path: Path) -> Job:
    return Job(streamer, brokers, name, tmp_path)


@pytest.fixture
def registry() -> Iterator[MockRegistry]:
    served = MockRegistry()
    yield served
    served.close()


def counts(rows: list[dict[str, Any]], region: str = "place/region") -> Counts:
    table = {(int(str(row["window_start"])[11:13]), row[region]): row["count"] for row in rows}
    assert len(table) == len(rows)
    return table


def test_large_windows_through_a_crash_with_kcat_jq_and_java(job: Job, spawn: Spawn) -> None:
    need("kcat", "jq")
    job.configure("format: json")
    job.send(range(4), [*ODD_GROUPS, *(f"region {n}" for n in range(6000))])
    process, give_up = spawn("run", job.config), time.monotonic() + 60
    # The sinks get a round at once, and the file is whole before the topic's transaction is.
    while not (job.folder / "json/release_2.jsonl").exists():
        assert process.poll() is None and time.monotonic() < give_up
        time.sleep(0.001)
    process.kill()
    process.wait()
    job.finish()

    kcat = ["kcat", "-C", "-b", job.brokers, "-e", "-q", "-t"]
    parsed = run("jq", "-c", ".", given=run(*kcat, job.topic))
    assert counts([json.loads(line) for line in parsed.splitlines()]) == job.expected

    # Java's default is to read aborted records too.
    stored = run(*kcat, job.topic, "-X", "isolation.level=read_uncommitted", "-f", "%p\t%k\n").splitlines()
    printed = job.kafka_tool(
        *("console-consumer", "--topic", job.topic, "--from-beginning", "--max-messages", str(len(stored))),
        *("--property", "print.key=true", "--property", "print.timestamp=true"),
    )
    last = {
        key: (stamp, json.loads(value)) for stamp, key, value in (line.split("\t") for line in printed.splitlines())
    }
    assert [
        row for key, (_, row) in last.items() if json.loads(key)["group"]["place/region"] != row["place/region"]
    ] == []
    assert counts([row for _, row in last.values()]) == job.expected
    assert {stamp for stamp, _ in last.values()} == {
        f"CreateTime:{1714525200000 + 3600000 * hour}" for hour in range(4)
    }

    # Java's producer sends each key to the partition that it is in.
    sample = set(stored[::100])
    keys = "".join(line.split("\t")[1] + "\tjava\n" for line in sample)
    job.kafka_tool("console-producer", "--topic", job.topic, "--property", "parse.key=true", given=keys)
    placed = run(*kcat, job.topic, "-f", "%p\t%k\t%s\n").splitlines()
    assert {line.removesuffix("\tjava") for line in placed if line.endswith("\tjava")} == sample


def test_arrow_rows_are_amended_where_they_lie_after_the_topic_has_grown(job: Job) -> None:
    job.configure("format: arrow")
    job.send(range(1), ODD_GROUPS)
    job.finish("--set", "rounds.amend_for=1h")
    admin = AdminClient({"bootstrap.servers": job.brokers})
    admin.create_partitions([NewPartitions(job.topic, 7)])[job.topic].result()
    job.send(range(2), ODD_GROUPS)
    job.finish("--set", "rounds.amend_for=1h")

    records = job.records()
    last = {record.key(): pa.ipc.open_stream(record.value()).read_all().to_pylist()[0] for record in records}
    assert counts(list(last.values())) == {(hour, group): 2 - hour for hour, group in job.expected}
    places = {(record.key(), record.partition()) for record in records}
    assert len(places) == len(last) < len(records)
    assert any(partition not in range(3) for _, partition in places)


def test_avro_rows_gain_a_column(job: Job, registry: MockRegistry) -> None:
    job.configure(f'format: avro, registry: {{url: "{registry.url}", username: {USERNAME}, password: "{PASSWORD}"}}')
    job.send(range(1), ODD_GROUPS)
    job.finish()
    job.config.write_text(job.config.read_text().replace("mean(ms)", "p99.9(ms), mean(ms)"))
    job.send(range(1, 2), ODD_GROUPS)
    job.finish()

    client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": f"{USERNAME}:{PASSWORD}"})
    context = SerializationContext(job.topic, MessageField.VALUE)
    older, newer = (registry.schemas[schema_id - 1]["schema"] for schema_id in registry.subjects[f"{job.topic}-value"])
    records = job.records()
    for schema in older, newer:
        read = AvroDeserializer(client, schema)
        rows = [read(record.value(), context) for record in records]
        assert counts(rows, region="place_x2Fregion") == job.expected
    assert {row["round"]: row["ms_p99_x2E9"] for row in rows if row["place_x2Fregion"] is None} == {1: None, 2: 0}

    tailed = run(job.streamer, "tail", "--config", job.config, "-t", job.topic, "-e")
    assert counts([json.loads(line) for line in tailed.splitlines()], region="place_x2Fregion") == job.expected
