"""CPU for each event in a windowed count and mean, with one event in each record, in each format."""

import csv
import json
import os
import statistics
import struct
import sys
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition
from deployment import PARTITIONS, PATIENCE, brokers, child, kafka_version, topic
from draining import CONSUMER
from fleet import serialize
from harness import STREAMER, Field, Result, Setting, build, measure, spread

EVENTS, DEVICES, WINDOW_MS = 200_000, 2_000, 60_000
# The most that an event may cost, as a multiple of its cost in Arrow.
ARROW_LIMIT = 2
LOOP = "Python loop"
Event = dict[str, Any]

FIELDS = {
    "client_id": "string",
    "time": "long",
    "region": "string",
    "firmware": "string",
    "battery": "long",
    "startup_ms": "double",
}
AVRO_SCHEMA = {"type": "record", "name": "Event", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
PROTO_FIELDS = [f"{t.replace('long', 'sint64')} {n} = {i};" for i, (n, t) in enumerate(FIELDS.items(), 1)]
PROTO_SCHEMA = f'syntax = "proto3"; message Event {{ {" ".join(PROTO_FIELDS)} }}'


def draw(count: int) -> list[Event]:
    """Gives about twenty windows' worth, in the order of time."""
    random, began = np.random.default_rng(0), 1_700_000_000_000
    devices, batteries = random.integers(0, DEVICES, count).tolist(), random.integers(0, 101, count).tolist()
    startups = random.gamma(2, 200, count).round(1).tolist()
    return [
        {
            "client_id": f"device-{device}",
            "time": began + 20 * WINDOW_MS * i // count,
            "region": ("eu", "us", "asia")[device % 3],
            "firmware": f"4.{device % 12}.1",
            "battery": battery,
            "startup_ms": startup,
        }
        for i, (device, battery, startup) in enumerate(zip(devices, batteries, startups, strict=True))
    ]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def as_avro(event: Event) -> bytes:
    record = b"\0\0\0\0\1"
    for value in event.values():
        if isinstance(value, str):
            record += varint(2 * len(value)) + value.encode()
        else:
            record += varint(2 * value) if isinstance(value, int) else struct.pack("<d", value)
    return record


def as_protobuf(event: Event) -> bytes:
    record = b"\0\0\0\0\2\0"
    for number, value in enumerate(event.values(), 1):
        if isinstance(value, str):
            record += bytes([number << 3 | 2, len(value)]) + value.encode()
        elif isinstance(value, int):
            record += bytes([number << 3]) + varint(2 * value)
        else:
            record += bytes([number << 3 | 1]) + struct.pack("<d", value)
    return record


def encodings(events: list[Event]) -> dict[str, Callable[[int], bytes]]:
    rows = pa.RecordBatch.from_pylist(events)
    return {
        "Arrow": lambda i: serialize(rows.slice(i, 1)),
        "JSON": lambda i: json.dumps(events[i]).encode(),
        "Avro": lambda i: as_avro(events[i]),
        "Protobuf": lambda i: as_protobuf(events[i]),
    }


@contextmanager
def registry(setting: Setting, avro: object, protobuf: str) -> Iterator[str]:
    """Serves schemas 1 and 2 from files."""
    ids = setting.folder / "registry/schemas/ids"
    ids.mkdir(parents=True, exist_ok=True)
    (ids / "1").write_text(json.dumps({"schema": json.dumps(avro)}))
    (ids / "2").write_text(json.dumps({"schema": protobuf, "schemaType": "PROTOBUF"}))

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(ids.parent.parent))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def by_streamer(setting: Setting, updates: str, registry_url: str, count: int) -> tuple[float, Result]:
    name = f"bench-{uuid.uuid4().hex[:8]}"
    folder = setting.folder / name
    folder.mkdir()
    config = {
        "name": name,
        "source": {"kafka": {"brokers": brokers(setting), "topic": updates}, "registry": {"url": registry_url}},
        "rounds": {"window": f"{WINDOW_MS}ms"},
        "queries": [{"name": "startup", "select": ["count", "mean(startup_ms)"], "group_by": ["region"]}],
        "release": [{"csv": {"path": "results.csv"}}],
    }
    (folder / "streamer.yaml").write_text(json.dumps(config))
    binary = build(setting.versions[0], "./cmd/streamer")
    with child(binary, "run", folder / "streamer.yaml", "--until-end", logs=True) as server:
        while "waiting for updates" not in server.answer():
            pass
        start_up = server.cpu_seconds()
        # The process is left unreaped, so that its clock can still be read.
        os.waitid(os.P_PID, server.process.pid, os.WEXITED | os.WNOWAIT)
        cpu = server.cpu_seconds() - start_up
    with (folder / "results.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["window_start"], row["region"]))
    return 1e6 * cpu / count, np.array([(float(row["count"]), float(row["startup_ms_mean"])) for row in rows])


def by_python_loop(setting: Setting, updates: str, count: int) -> tuple[float, Result]:
    """Only counts and sums: it checks nothing, tells no devices apart and stores nothing."""
    groups: dict[tuple[int, str], list[float]] = defaultdict(lambda: [0, 0.0])
    settings = {"bootstrap.servers": brokers(setting), "group.id": "loop", "enable.auto.commit": False, **CONSUMER}
    with closing(Consumer(settings)) as consumer:
        consumer.list_topics(updates, PATIENCE)
        began, left = time.process_time(), count
        consumer.assign([TopicPartition(updates, partition, 0) for partition in range(PARTITIONS)])
        while left:
            messages = consumer.consume(min(left, 1000), PATIENCE) or sys.exit("the topic has too few records")
            left -= len(messages)
            for message in messages:
                event = json.loads(message.value() or b"")
                group = groups[event["time"] // WINDOW_MS, event["region"]]
                group[0] += 1
                group[1] += event["startup_ms"]
        cpu = time.process_time() - began
    return 1e6 * cpu / count, np.array([(rows, total / rows) for _, (rows, total) in sorted(groups.items())])


def compare(setting: Setting, turns: int) -> None:
    """Prints a table of its own, since each format has two targets."""
    events = draw(EVENTS // 20 if setting.quick else EVENTS)
    with ExitStack() as cleanup:
        url = cleanup.enter_context(registry(setting, AVRO_SCHEMA, PROTO_SCHEMA))
        producer = Producer({"bootstrap.servers": brokers(setting)})
        field: Field = {}
        for name, encode in encodings(events).items():
            updates = cleanup.enter_context(topic(setting))
            for i, event in enumerate(events):
                producer.produce(updates, encode(i), event["client_id"])
                if i % 50_000 == 0:
                    producer.flush(PATIENCE)
            producer.flush(PATIENCE)
            # Every result is checked against that of Arrow.
            field[STREAMER if name == "Arrow" else name] = partial(by_streamer, setting, updates, url, len(events))
            if name == "JSON":
                field[LOOP] = partial(by_python_loop, setting, updates, len(events))
        costs = measure(field, turns)
    costs = {name: costs[STREAMER if name == "Arrow" else name] for name in ("Arrow", "JSON", "Avro", "Protobuf", LOOP)}
    arrow, loop = statistics.median(costs["Arrow"]), statistics.median(costs[LOOP])
    print(f"{len(events):,} events, one in each record, on {kafka_version(setting)}.\n")
    print("| Events as | CPU µs an event | Over Arrow | Over the Python loop | Target |\n|---|---|---|---|---|")
    for name, each in costs.items():
        cost = statistics.median(each)
        verdict = "met" if cost <= ARROW_LIMIT * arrow and cost < loop else "MISSED"
        target = "" if name in ("Arrow", LOOP) or setting.quick else f"At most {ARROW_LIMIT}×, and under 1×: {verdict}"
        print(f"| {name} | {spread(each)} | {cost / arrow:.2f}× | {cost / loop:.2f}× | {target} |", flush=True)
    print()
