"""The same random rows give DuckDB's result, from every writer, in every format and by every route.

One pipeline serves all the files of a route. Each file's rows are a group of their own, or a round.
It needs `npm ci` in interop/arrowjs.
"""

import csv
import gzip
import json
import random
import subprocess
import urllib.error
import urllib.request
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import google_crc32c
import pyarrow as pa
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from conftest import ROOT, stop
from table_writers import WRITERS, Writer, duckdb_of

RANDOM = random.Random(16)
DEVICES = [uuid.UUID(int=RANDOM.getrandbits(128)).bytes for _ in range(12)]
START = datetime(2024, 5, 1, 22, 30, tzinfo=UTC)


def sample(rows, make, kind, nulls=0.0):
    return pa.array([None if RANDOM.random() < nulls else make() for _ in range(rows)], kind)


def eighths():
    """Every format holds these exactly."""
    return RANDOM.randint(-8000, 8000) / 8


def readings(rows=200):
    def moment():
        return START + timedelta(milliseconds=RANDOM.choice([1_799_999, 1_800_000, RANDOM.randrange(9_000_000)]))

    def among(*values):
        return lambda: RANDOM.choice(values)

    return pa.table(
        {
            "Device ID": sample(rows, among(*DEVICES), pa.uuid()),
            "ts": sample(rows, moment, pa.timestamp("us", "Europe/Berlin")),
            "Region": sample(rows, among("eu", "åland", 'a "b", c'), pa.string(), 0.1).dictionary_encode(),
            "firmware": sample(rows, among("4.1", "4.10", "007", "7"), pa.string()),
            "build": sample(rows, among(7, 70, -1), pa.int32(), 0.2),
            "V": sample(rows, eighths, pa.float64(), 0.1),
            "level": sample(rows, among(500.1, 500.2, 500.3), pa.float32(), 0.1),
            "price": sample(rows, lambda: Decimal(RANDOM.randint(-99999, 99999)) / 100, pa.decimal128(9, 2), 0.1),
            "bytes": sample(rows, lambda: RANDOM.getrandbits(40), pa.int64(), 0.1),
            "ok": sample(rows, among(True, False), pa.bool_(), 0.1),
            "tags": sample(rows, among([], ["a"], ["a", "b"]), pa.list_(pa.string()), 0.1),
        }
    )


def updates():
    rows = len(DEVICES)
    return pa.table(
        {
            "Device ID": pa.array(DEVICES, pa.uuid()),
            # DuckDB's sum of integers has this type.
            "n": sample(rows, lambda: Decimal(RANDOM.randint(1, 5000)), pa.decimal128(38, 0)),
            "w": sample(rows, lambda: [eighths() for _ in range(3)], pa.list_(pa.float32())),
            "b": sample(rows, eighths, pa.float64()),
            "metrics/loss": sample(rows, eighths, pa.float32()),
            "tags": pa.array([[], ["a"], ["a", "b"]] * (rows // 3), pa.list_(pa.string())),
            "unused": sample(rows, eighths, pa.float64(), 0.5),
        }
    )


# Each query, with its columns and the same in SQL.
QUERIES = {
    "keys": (
        {"select": ["count", "sum(v)"], "group_by": ["origin", "region", "firmware"]},
        ["region", "firmware", "count", "v_sum"],
        "Region, firmware, count(*), sum(V) from t",
    ),
    "numbers": (
        {"select": ["sum(price)", "max(bytes)", "count(price)"], "group_by": ["origin", "build", "ok"]},
        ["build", "ok", "price_sum", "bytes_max", "price_count"],
        "build::text, ok::text, sum(price), max(bytes), count(price) from t",
    ),
    "conditions": (
        {"select": ["count"], "where": ["level <= 500.2", "ok = true"], "group_by": ["origin", "client_id"]},
        ["client_id", "count"],
        '"Device ID"::text, count(*) from t where level <= 500.2 and ok',
    ),
}
TEXT_COLUMNS = {"region", "firmware", "build", "ok", "client_id"}


def in_order(rows):
    def cell(value):
        return value if value is None or isinstance(value, str) else round(float(value), 6) + 0.0

    return sorted((tuple(map(cell, row)) for row in rows), key=repr)


class Analytics:
    def __init__(self):
        self.name, self.writers, self.table = "analytics", WRITERS, readings()
        self.columns = {"client_id": "Device ID", "time": "ts"}
        queries = [{"name": name, "min_clients": 1} | query for name, (query, _, _) in QUERIES.items()]
        self.settings = {"rounds": {"window": "1h", "grace": "24h"}, "queries": queries}
        self.request = {"Queries": queries}

    def table_for(self, writer, _):
        table = self.table if writer.has_lists else self.table.drop_columns("tags")
        if writer.format == "avro":
            # The gateway gives a row with no round an id in Arrow and JSON, and refuses it in Avro.
            table = table.append_column("update_id", pa.array(["upload"] * len(table)))
        return table.append_column("origin", pa.array([writer.name] * len(table)))

    def expected(self):
        database, hour = duckdb_of(self.table), "epoch_ms(ts) // 3600000"
        return {
            name: in_order(database.sql(f"select {hour}, {sql} group by all").fetchall())
            for name, (_, _, sql) in QUERIES.items()
        }

    def result(self, rows, writer, _):
        def cells(row, names):
            hour = datetime.fromisoformat(row["window_start"]).timestamp() / 3600
            return [hour] + [(row[n] if n in TEXT_COLUMNS else float(row[n])) if row[n] else None for n in names]

        own = [row for row in rows if row["origin"] == writer.name]
        return {
            name: in_order(cells(row, names) for row in own if row["query"] == name)
            for name, (_, names, _) in QUERIES.items()
        }


class Training:
    def __init__(self):
        self.name, self.writers, self.table = "training", [writer for writer in WRITERS if writer.has_lists], updates()
        self.columns = {
            "client_id": "Device ID",
            "round": "epoch",
            "weight": "n",
            "use": ["w", "b", "tags", "metrics/*"],
        }
        # A round with a rejected row still closes, so that one format cannot fail the others.
        self.settings = {"rounds": {"goal": len(DEVICES), "min": 1, "deadline": "1h"}, "model": {"updates": "values"}}
        self.request = {"Goal": len(DEVICES)}

    def table_for(self, _, number):
        return self.table.append_column("epoch", pa.array([number] * len(self.table), pa.int64()))

    def expected(self):
        columns = ["w[1]", "w[2]", "w[3]", "b", '"metrics/loss"']
        means = ", ".join(f"sum({column}::double * n) / sum(n)" for column in columns)
        return pytest.approx(duckdb_of(self.table).sql(f"select {means}, count(*) from t").fetchall()[0], rel=1e-6)

    def result(self, rows, _, number):
        row = next((row for row in rows if row["key"] == str(number)), None)
        if row is None:
            return None
        return (*json.loads(row["model/w"]), *(float(row[n]) for n in ["model/b", "metrics/loss", "stats/clients"]))


@dataclass
class Run:
    """One pipeline, and the files that it is to get."""

    job: Analytics | Training
    files: dict[Writer, Path]
    folder: Path
    streamer: Path
    brokers: str
    go_program: Path

    def __post_init__(self):
        self.name, self.config = f"matrix-{uuid.uuid4().hex[:10]}", self.folder / "streamer.yaml"
        self.topic, self.paths = f"{self.name}.updates", [str(path) for path in self.files.values()]

    def call(self, *arguments):
        subprocess.run([self.streamer, *arguments], check=True, timeout=120)

    def configure(self, source):
        settings = {
            "name": self.name,
            "source": source | {"columns": self.job.columns},
            "release": [{"csv": {"path": "results.csv"}}],
        }
        if "kafka" in source:
            settings["release"].append({"topic": {"name": f"{self.name}.model"}})
            settings["gateway"] = {"listen": "127.0.0.1:0"}
        self.config.write_text(json.dumps(settings | self.job.settings))

    def through_topic(self, send):
        self.configure({"kafka": {"brokers": [self.brokers]}})
        admin = AdminClient({"bootstrap.servers": self.brokers})
        admin.create_topics([NewTopic(self.topic, 1)])[self.topic].result()
        send()
        self.call("run", self.config, "--until-end")

    def send_records(self, records_of):
        producer = Producer({"bootstrap.servers": self.brokers, "enable.idempotence": True})
        for path in self.files.values():
            for value, headers in records_of(path):
                producer.produce(self.topic, value, key=path.name, headers=headers)
        assert producer.flush(60) == 0

    def through_go(self, as_records):
        request = {"Dir": str(self.folder), "Paths": self.paths, "AsRecords": as_records, "Columns": self.job.columns}
        text = json.dumps(request | self.job.request)
        subprocess.run([self.go_program], input=text, text=True, check=True, timeout=120)


def file_source(run):
    run.configure({"files": {"paths": run.paths}})
    run.call("run", run.config, "--until-end")


def produce(run):
    run.through_topic(lambda: run.call("produce", "--config", run.config, *run.paths))


def produce_without_config(run):
    run.through_topic(lambda: run.call("produce", "-b", run.brokers, "-t", run.topic, *run.paths))


def raw_records(run):
    run.through_topic(lambda: run.send_records(lambda path: [(path.read_bytes(), None)]))


def chunked_values(run):
    def chunks(path, count=3):
        value = path.read_bytes()
        headers = {"streamer-id": path.name, "streamer-crc32c": f"{google_crc32c.value(value):08x}"}
        for i in range(count):
            piece = value[len(value) * i // count : len(value) * (i + 1) // count]
            yield piece, headers | {"streamer-chunk": f"{i + 1}/{count}"}

    run.through_topic(lambda: run.send_records(chunks))


def gateway(run):
    def post(url, writer, body):
        headers = {"Content-Type": "application/json" if writer.is_json else "application/octet-stream"}
        if writer.library in ("polars", "pandas"):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(urllib.request.Request(f"{url}/v1/updates", body, headers), timeout=60).close()
        except urllib.error.HTTPError as refusal:
            pytest.fail(f"{writer.name}: {refusal.code} {refusal.read()}")

    def send():
        process = subprocess.Popen([run.streamer, "gateway", run.config], stdout=subprocess.PIPE)
        try:
            url = process.stdout.readline().decode().strip()
            for writer, path in run.files.items():
                post(url, writer, path.read_bytes())
        finally:
            stop(process)
            process.stdout.close()

    run.through_topic(send)


def go_files(run):
    run.through_go(as_records=False)


def go_records(run):
    run.through_go(as_records=True)


FILE_ROUTES = [file_source, produce, produce_without_config, go_files]
RECORD_ROUTES = [raw_records, chunked_values, gateway, go_records]


@pytest.fixture(scope="module")
def go_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "runtables"
    subprocess.run(["go", "build", "-o", program, "./interop/fixtures/runtables"], cwd=ROOT, check=True)
    return program


@pytest.fixture(scope="module", params=[Analytics(), Training()], ids=lambda job: job.name)
def job(request):
    return request.param


@pytest.fixture(scope="module")
def files(job, tmp_path_factory):
    """Those that can be a record come first, so that each keeps its round on every route."""
    folder = tmp_path_factory.mktemp(job.name)
    writers = sorted(job.writers, key=lambda writer: not writer.can_be_a_record)
    for number, writer in enumerate(writers, 1):
        writer.write(job.table_for(writer, number), folder / writer.name)
    return {writer: folder / writer.name for writer in writers}


@pytest.mark.parametrize("route", FILE_ROUTES + RECORD_ROUTES, ids=lambda route: route.__name__)
def test_every_format_gives_the_result_of_duckdb(job, files, route, streamer, brokers, go_program, tmp_path):
    files = {writer: path for writer, path in files.items() if writer.can_be_a_record or route in FILE_ROUTES}
    route(Run(job, files, tmp_path, streamer, brokers, go_program))
    with (tmp_path / "results.csv").open(newline="", encoding="utf-8") as file:
        # The sink guards text such as -1 from spreadsheets with an apostrophe.
        rows = [{name: text.removeprefix("'") for name, text in row.items()} for row in csv.DictReader(file)]
    expected = job.expected()
    found = {writer.name: job.result(rows, writer, number) for number, writer in enumerate(files, 1)}
    wrong = [name for name, result in found.items() if result != expected]
    assert not wrong, f"{wrong} are wrong. The first gives\n{found[wrong[0]]}\nand DuckDB\n{expected}"
