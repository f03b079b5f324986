"""Has a release's binary write the stored samples that samples_test.go opens.

A sample is a zip archive of a stopped pipeline's folder: its config, its state, its released files and the embedded
broker's data. Beside those, sample.json holds further input, and what the same binary made of that input.
"""

import base64
import csv
import hashlib
import json
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from confluent_kafka import Producer
from safetensors.numpy import save_file

# Unix milliseconds of a whole hour in the past, where records' timestamps and windows start.
START = 1_700_002_800_000
MINUTE = 60_000
PARTITIONS = 2


@dataclass
class Record:
    partition: int
    key: str
    value: bytes
    headers: dict[str, str] = field(default_factory=dict)


class Pipeline:
    """A pipeline in a folder, which the release's binary runs."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.random = np.random.default_rng(1)
        self.timestamp = START
        self.ends = [0] * PARTITIONS
        self.on_kafka = True
        # For each partition, an offset before which the last checkpoint needs no record.
        self.expendable: list[int] = []
        self.further_records: list[dict[str, Any]] = []
        self.further_text: dict[str, str] = {}

    def streamer(self, command: str, *arguments: str) -> str:
        line = [str(self.binary), command, "--log-level", "error", *arguments]
        return subprocess.run(line, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout

    def configure(self, source: dict[str, Any] | None = None, **sections: Any) -> None:
        source = source or {}
        self.on_kafka = "files" not in source
        release: list[dict[str, Any]] = [{"csv": {"path": "released.csv"}}]
        if self.on_kafka:
            source["kafka"] = {"listen": "127.0.0.1:0", "data": "broker", "partitions": PARTITIONS}
            release.append({"topic": {"name": "sample.model"}})
        config = {"name": "sample", "source": source, "state": {"dir": "state"}, "release": release, **sections}
        (self.folder / "streamer.yaml").write_text(json.dumps(config, indent=1) + "\n")
        if self.on_kafka:
            self.run()  # creates the topics

    def run(self, rounds: int | None = None) -> dict[str, Any]:
        stop = ["--rounds", str(rounds)] if rounds else ["--until-end"]
        summary: dict[str, Any] = json.loads(self.streamer("run", "streamer.yaml", "--json", *stop))
        return summary

    @contextmanager
    def broker(self) -> Iterator[str]:
        line = [str(self.binary), "broker", "--listen", "127.0.0.1:0", "--data", "broker", "--log-level", "warn"]
        with subprocess.Popen(line, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                yield process.stdout.readline().strip()
            finally:
                process.terminate()

    def stamp(self, records: list[Record]) -> list[dict[str, Any]]:
        """Gives records rising timestamps, which fix the order in which the pipeline merges partitions."""
        stamped = []
        for record in records:
            self.timestamp += 1000
            self.ends[record.partition] += 1
            stamped.append(vars(record) | {"value": base64.b64encode(record.value).decode(), "time": self.timestamp})
        return stamped

    def produce(self, records: list[dict[str, Any]]) -> None:
        with self.broker() as address:
            producer = Producer({"bootstrap.servers": address, "message.max.bytes": 1 << 21, "log_level": 0})
            for r in records:
                value, headers = base64.b64decode(r["value"]), list(r["headers"].items())
                producer.produce(
                    "sample.updates", value, r["key"], partition=r["partition"], timestamp=r["time"], headers=headers
                )
            assert producer.flush(60) == 0

    def send(self, *records: Record) -> None:
        self.produce(self.stamp(list(records)))

    def send_later(self, *records: Record) -> None:
        self.further_records += self.stamp(list(records))

    def mark_expendable(self) -> None:
        self.expendable = list(self.ends)

    def append(self, name: str, text: str) -> None:
        with (self.folder / name).open("a") as file:
            file.write(text)

    def variables(self) -> dict[str, Any]:
        return {"w": self.random.normal(size=(2, 3)).astype(np.float32), "b": self.random.normal(size=2)}

    def update(self, client: int, round: int, variables: dict[str, Any] | None = None, **columns: Any) -> Record:
        tensors = {
            name: pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([value]))
            for name, value in (variables or self.variables()).items()
        }
        row = {"client_id": f"c{client}", "round": round, "weight": 1 + client, "metrics": {"loss": client / 7}}
        table = pa.table({name: [value] for name, value in (row | columns).items()} | tensors)
        return Record(client % PARTITIONS, f"c{client}", arrow(table))

    def updates(self, round: int, *clients: int) -> list[Record]:
        return [self.update(client, round) for client in clients]

    def outcome(self) -> dict[str, Any]:
        """What the pipeline has released and rejected so far, in the form that samples_test.go compares."""
        self.streamer("replay", "streamer.yaml", "--out", "audit")
        with (self.folder / "audit/rounds.csv").open() as file:
            digests = [row["digest"] for row in csv.DictReader(file)]
        if self.on_kafka:
            releases = self.streamer("tail", "--config", "streamer.yaml", "-e", "-t", "sample.model")
            rejects = self.streamer("tail", "--config", "streamer.yaml", "-e", "-t", "sample.rejects")
        else:
            releases, rejects = "", (self.folder / "state/rejects.jsonl").read_text()
        rejections = [json.loads(line) for line in rejects.splitlines()]
        return {
            "digests": digests,
            "csv": (self.folder / "released.csv").read_bytes().decode(),
            "releases": sorted({hashlib.sha256(line.encode()).hexdigest() for line in releases.splitlines()}),
            "rejections": sorted({"{reason} {partition}/{offset}/{row}".format(**r) for r in rejections}),
        }


def arrow(table: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


def chunks(record: Record, count: int) -> list[Record]:
    size = -(-len(record.value) // count)
    crc = f"{google_crc32c.value(record.value):08x}"
    return [
        Record(
            record.partition,
            record.key,
            record.value[i * size : (i + 1) * size],
            {"streamer-id": crc, "streamer-chunk": f"{i + 1}/{count}", "streamer-crc32c": crc},
        )
        for i in range(count)
    ]


def training(p: Pipeline) -> None:
    """An optimizer, adaptive clipping, a chunked update, a rollback, and waiting and unfinished updates."""
    save_file(p.variables(), p.folder / "init.safetensors")
    p.configure(
        rounds={"goal": 3},
        model={"init": "init.safetensors", "updates": "deltas"},
        aggregate={"clip": {"adaptive": True}},
        optimizer={"name": "adam", "learning_rate": 0.1},
    )
    p.send(*p.updates(1, 0, 1, 1, 2))
    p.mark_expendable()
    first, second, third = chunks(p.update(1, 2), 3)
    p.send(third, first, *p.updates(2, 3), second, *p.updates(2, 4), *p.updates(3, 0, 1, 2))
    assert p.run()["round"] == 3
    p.streamer("rollback", "streamer.yaml", "--to", "2")
    first, second, third = chunks(p.update(5, 6), 3)
    p.send(*p.updates(4, 0), *p.updates(7, 0, 1), *p.updates(6, 2), first, second)
    p.send(p.update(0, 5, update_id="once"), *p.updates(5, 1, 2), *p.updates(6, 3))
    left = p.run()
    assert (left["round"], left["open"], left["waiting"], left["unfinished"]) == (5, 2, 2, 1), left
    p.send_later(p.update(0, 6, update_id="once"), third, *p.updates(5, 4), *p.updates(7, 2), *p.updates(8, 3, 4, 5))


def large(p: Pipeline) -> None:
    """A model so large that releases, checkpoints and a rollback's ledger entry are chunked. It compresses well."""

    def updates(round: int) -> list[Record]:
        return chunks(p.update(round, round, {"w": np.full(250_000, round / 3, np.float32)}), 2)

    p.configure(rounds={"goal": 1}, model={"updates": "deltas"}, optimizer={"name": "sgd", "momentum": 0.9})
    p.send(*updates(1))
    p.mark_expendable()
    p.send(*updates(2))
    p.run()
    p.streamer("rollback", "streamer.yaml", "--to", "1")
    assert p.run()["round"] == 3
    p.send_later(*updates(4))


def asynchronous(p: Pipeline) -> None:
    """Stale updates, with no initial model."""
    p.configure(
        rounds={"mode": "async", "goal": 2, "max_staleness": 2},
        model={"updates": "deltas"},
        optimizer={"name": "sgd", "learning_rate": 0.7, "momentum": 0.9},
    )
    p.send(*p.updates(1, 0, 1))
    p.mark_expendable()
    p.send(*p.updates(1, 2), *p.updates(2, 3), *p.updates(1, 4), p.update(5, 3, update_id="once"), *p.updates(2, 0))
    assert p.run()["round"] == 3
    p.send_later(*p.updates(1, 6), p.update(5, 3, update_id="once"), *p.updates(3, 7), *p.updates(4, 1, 2))


def private(p: Pipeline) -> None:
    """Noise, and devices that reach max_participations before and after the stop."""
    save_file(p.variables(), p.folder / "init.safetensors")
    (p.folder / "secret").write_text("This text keys the noise of a sample, and protects nothing.\n")
    (p.folder / "secret").chmod(0o600)
    p.configure(
        rounds={"goal": 3},
        model={"init": "init.safetensors", "updates": "deltas"},
        aggregate={"clip": {"norm": 1}},
        privacy={"noise_multiplier": 2, "epsilon": 8, "delta": 1e-6, "max_participations": 2, "secret_file": "secret"},
    )
    p.send(*p.updates(1, 0, 1, 2))
    p.mark_expendable()
    p.send(*p.updates(2, 0, 1, 3), *p.updates(3, 0, 4, 5, 6))
    assert p.run()["rejected"] == {"capped": 1}
    p.send_later(*p.updates(4, 1, 2, 3, 7), *p.updates(5, 2, 4, 8, 9))


def windows(p: Pipeline) -> None:
    """Two closed windows, and two that are open and have rows."""

    def rows(minutes: list[int], *clients: int) -> list[Record]:
        records = []
        for client in clients:
            columns = {
                "client_id": [f"c{client}"] * len(minutes),
                "time": pa.array([START + minute * MINUTE for minute in minutes], pa.timestamp("ms")),
                "region": [f"r{client % 3}"] * len(minutes),
                "load": p.random.normal(50, 20, len(minutes)),
            }
            records.append(Record(client % PARTITIONS, f"c{client}", arrow(pa.table(columns))))
        return records

    select = ["count", "mean(load)", "variance(load)", "p90(load)", "distinct(load)", "histogram(load 40 60)"]
    p.configure(
        rounds={"mode": "window", "window": "1h", "grace": "70m"},
        queries=[{"name": "load", "select": select, "group_by": ["region"]}],
    )
    p.send(*rows([5, 20], 0, 1, 2, 3))
    p.mark_expendable()
    p.send(*rows([65, 100, 125], 0, 1, 2, 3), *rows([140], 0, 1, 2, 3), *rows([170, 195], 0, 1, 2, 3))
    assert p.run(rounds=2)["round"] == 2
    p.send_later(*rows([30, 175], 4), *rows([200, 250], 0, 1, 5))


COLUMNS = {"client_id": "device", "round": "epoch", "weight": "examples", "use": ["w", "metrics/*"]}


def json_columns(p: Pipeline) -> None:
    """JSON and Arrow records on a topic, with their own names for the columns."""

    def row(client: int, round: int) -> dict[str, Any]:
        names = {"device": f"c{client}", "epoch": round, "examples": 1 + client, "unused": 1.5}
        return names | {"w": p.random.normal(size=3).tolist(), "metrics": {"loss": client / 7}}

    def text(round: int, *clients: int) -> Record:
        lines = "\n".join(json.dumps(row(client, round)) for client in clients)
        return Record(clients[0] % PARTITIONS, "relay", lines.encode())

    def table(round: int, client: int) -> Record:
        return Record(client % PARTITIONS, "relay", arrow(pa.Table.from_pylist([row(client, round)])))

    p.configure(source={"columns": COLUMNS}, rounds={"goal": 3})
    p.send(text(1, 0, 1), text(1, 3))
    p.mark_expendable()
    p.send(text(4, 1), Record(0, "relay", b'{"device": '), table(2, 0), text(2, 1, 2), text(3, 4))
    assert p.run()["round"] == 2
    p.send_later(text(3, 1), table(3, 2), text(2, 5), text(4, 2, 3))


def first_reading(p: Pipeline) -> None:
    """Closed windows of JSON that later releases read differently, and open ones of JSON that they read alike."""

    def events(minute: int, **cells: Any) -> list[Record]:
        rows = [{"device": f"c{client}", "time": START + minute * MINUTE} | cells for client in range(4)]
        return [Record(client % PARTITIONS, "relay", json.dumps(row).encode()) for client, row in enumerate(rows)]

    p.configure(
        source={"columns": {"client_id": "device"}},
        rounds={"mode": "window", "window": "1h", "grace": "70m"},
        queries=[{"name": "load", "select": ["count", "sum(v)"], "group_by": ["firmware"]}],
    )
    p.send(*events(5, V=7, Firmware="4.10"), *events(6, v=1, firmware=["a", "b"]))
    p.mark_expendable()
    p.send(*events(65, v=2, firmware=1234567.5), *events(66, v=3, firmware="2026-03-01 09:58:00"))
    p.send(*events(140, v=4, firmware="4.10"), *events(195, v=5, firmware="4.2"))
    assert p.run(rounds=2)["round"] == 2
    p.send_later(*events(175, v=6, firmware="4.10"), *events(250, v=7, firmware="4.2"))


def files(p: Pipeline) -> None:
    """A source of files with its own names for the columns. Later one file grows and another appears."""
    header = "device,epoch,examples,unused,metrics/loss,w\n"

    def rows(round: int, *clients: int) -> str:
        return "".join(f'c{c},{round},{1 + c},1.5,{c / 7},"{p.random.normal(size=3).tolist()}"\n' for c in clients)

    p.configure(
        source={"files": {"paths": ["input-*.csv"]}, "columns": COLUMNS},
        rounds={"goal": 3},
        optimizer={"name": "fedadam"},
    )
    p.append("input-1.csv", header + rows(1, 0, 1, 1, 2) + rows(4, 0) + rows(2, 0, 1, 2) + rows(3, 4))
    assert p.run()["round"] == 2
    p.further_text = {"input-1.csv": rows(3, 0, 1), "input-2.csv": header + rows(2, 5) + rows(4, 1, 2)}


SAMPLES: list[Callable[[Pipeline], None]] = [
    training,
    large,
    asynchronous,
    private,
    windows,
    json_columns,
    first_reading,
    files,
]


def write_sample(binary: Path, make: Callable[[Pipeline], None], target: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        live, stored = Path(name, "live"), Path(name, "stored")
        live.mkdir()
        p = Pipeline(binary, live)
        make(p)
        last = json.loads(p.streamer("record", "streamer.yaml", "rounds.recording", "--json"))["last"]
        p.streamer("record", "streamer.yaml", "last.recording", "--from", str(last))
        # Copies must not share the port that the broker had last.
        shutil.copytree(live, stored, ignore=shutil.ignore_patterns("address"))

        if p.on_kafka:
            p.produce(p.further_records)
        for file, text in p.further_text.items():
            p.append(file, text)
        assert p.run()["round"] > last
        description = {
            "rounds": last,
            "expendable": p.expendable,
            "further_records": p.further_records,
            "further_text": p.further_text,
            "outcome": p.outcome(),
        }
        (stored / "sample.json").write_text(json.dumps(description, indent=1))
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
            for path in sorted(stored.rglob("*")):
                archive.write(path, path.relative_to(stored))


def write_samples(binary: Path, folder: Path) -> None:
    folder.mkdir()
    for make in SAMPLES:
        write_sample(binary, make, folder / f"{make.__name__}.zip")
