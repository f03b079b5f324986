"""Peak memory of `streamer run` on files that are larger than its bound, and on a topic's costliest records."""

import csv
import io
import json
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import fastavro
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Producer
from deployment import PARTITIONS, PATIENCE, brokers, child, topic
from events import registry, varint
from harness import Setting, build

BOUND_MB = 300
# The size of each table. A reader that held one would pass the bound.
TABLE_BYTES = 320_000_000
BEGAN = 1_700_000_040_000
Writer = Callable[[pa.Table, Path], object]


def measurements(rows: int) -> dict[str, Any]:
    """Gives the columns that every table has. Their rows fill twenty windows."""
    number = np.arange(rows)
    return {
        "client_id": pa.array([f"device-{i}" for i in range(2000)]).take(number % 2000),
        "time": BEGAN + 20 * 60_000 * number // rows,
        "x": np.random.default_rng(0).integers(0, 1000, rows).astype(float),
    }


def tall(size: int, row_bytes: int = 640) -> pa.Table:
    rows = size // row_bytes
    digits = np.random.default_rng(1).bytes(16 * rows).hex()
    return pa.table(
        measurements(rows) | {"note": [(row_bytes // 32 - 1) * digits[i : i + 32] for i in range(0, len(digits), 32)]}
    )


def shuffled(size: int) -> pa.Table:
    """Gives notes that lie in another order than their rows."""
    table = tall(size, 6400)
    order = np.random.default_rng(2).permutation(len(table)).astype(np.int32)
    return table.set_column(3, "note", pa.DictionaryArray.from_arrays(order, table["note"].chunk(0)))


def wide(columns: int, size: int) -> pa.Table:
    rows, random = size // 8 // columns, np.random.default_rng(1)
    return pa.table(measurements(rows) | {f"c{i}": random.random(rows) for i in range(columns - 3)})


def tensors(size: int) -> pa.Table:
    rows = size // 8000
    values = pa.FixedSizeListArray.from_arrays(np.random.default_rng(1).random(1000 * rows), 1000)
    return pa.table(measurements(rows) | {"w": values})


def arrow(start: Callable[..., Any], codec: str | None, table: pa.Table, path: Path) -> None:
    with start(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table.combine_chunks())


def parquet(codec: str, table: pa.Table, path: Path) -> None:
    pq.write_table(table, path, row_group_size=len(table), compression=codec)


def by_duckdb(options: str, table: pa.Table, path: Path) -> None:
    with duckdb.connect() as database:
        database.register("rows", table)
        database.execute(f"COPY rows TO '{path}' ({options})")


def avro(codec: str, table: pa.Table, path: Path) -> None:
    fields = [
        {"name": n, "type": t} for n, t in zip(table.column_names, ("string", "long", "double", "string"), strict=True)
    ]
    rows = (row for batch in table.to_batches(10_000) for row in batch.to_pylist())
    # One block, except that Snappy's have a limit.
    block = 30 << 20 if codec == "snappy" else 2 * TABLE_BYTES
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows, codec, block)


def files() -> Iterator[tuple[str, Callable[[int], pa.Table], dict[str, Writer]]]:
    """Gives each table's name and maker, and its writers."""
    arrows: dict[str, Writer] = {
        f"Arrow {kind}, {codec or 'plain'}": partial(arrow, start, codec)
        for kind, start in (("file", pa.ipc.new_file), ("stream", pa.ipc.new_stream))
        for codec in (None, "lz4", "zstd")
    }
    two_arrows = {name: arrows[name] for name in ("Arrow file, plain", "Arrow file, lz4")}
    parquets: dict[str, Writer] = {f"Parquet, {codec}": partial(parquet, codec) for codec in ("snappy", "zstd")}
    one_of_each = {"Arrow file, lz4": arrows["Arrow file, lz4"], "Parquet, snappy": parquets["Parquet, snappy"]}
    ducks: dict[str, Writer] = {
        f"Parquet {version} by DuckDB, {codec}": partial(
            by_duckdb, f"FORMAT parquet, ROW_GROUP_SIZE 10000000, COMPRESSION {codec}, PARQUET_VERSION {version}"
        )
        for version, codec in (("V1", "snappy"), ("V2", "zstd"))
    }
    texts: dict[str, Writer] = {
        "CSV": partial(by_duckdb, "FORMAT csv"),
        "JSON lines": partial(by_duckdb, "FORMAT json"),
        "JSON array": partial(by_duckdb, "FORMAT json, ARRAY true"),
    }
    avros: dict[str, Writer] = {
        f"Avro, {codec}": partial(avro, codec) for codec in ("null", "deflate", "snappy", "zstandard", "xz")
    }
    polars: dict[str, Writer] = {"Arrow file by polars": lambda table, path: pl.DataFrame(table).write_ipc(path)}
    yield "4 columns", tall, arrows | polars | parquets | ducks | texts | avros
    yield "One dictionary", shuffled, {"Arrow file, plain": arrows["Arrow file, plain"]}
    yield "400 columns", partial(wide, 400), two_arrows | parquets
    yield "5,000 columns", partial(wide, 5000), one_of_each
    yield "Lists of 1,000", tensors, one_of_each | ducks


# A record may have 16 MiB, 524,288 rows and cells, and 2,097,152 items in its lists.
RECORD_BYTES, RECORD_ROWS, RECORD_ITEMS = 16_000_000, 130_000, 2_000_000
AVRO_FIELDS = {
    "client_id": "string",
    "time": "long",
    "x": ["double", {"type": "array", "items": "int"}],
    "note": "string",
}
AVRO_SCHEMA = {
    "type": "array",
    "items": {"type": "record", "name": "Row", "fields": [{"name": n, "type": t} for n, t in AVRO_FIELDS.items()]},
}
PROTO_SCHEMA = """syntax = "proto3";
message Row { string client_id = 1; int64 time = 2; optional int64 x = 3; string note = 4; }
message Listed { string client_id = 1; int64 time = 2; repeated int64 x = 3; string note = 4; }"""


def as_json(rows: list[dict[str, Any]]) -> list[bytes]:
    return [json.dumps(rows, separators=(",", ":")).encode()]


def as_avro(rows: list[dict[str, Any]]) -> list[bytes]:
    record = io.BytesIO()
    fastavro.schemaless_writer(record, AVRO_SCHEMA, rows)
    return [b"\0\0\0\0\1" + record.getvalue()]


def as_protobuf(rows: list[dict[str, Any]]) -> list[bytes]:
    def sized(field: int, data: bytes) -> bytes:
        return bytes([field << 3 | 2]) + varint(len(data)) + data

    records = []
    for row in rows:
        index, x = (
            (b"\2\2", sized(3, bytes(row["x"])))
            if isinstance(row["x"], list)
            else (b"\0", b"\x18" + varint(int(row["x"])))
        )
        fields = (
            sized(1, row["client_id"].encode()) + b"\x10" + varint(row["time"]) + x + sized(4, row["note"].encode())
        )
        records.append(b"\0\0\0\0\2" + index + fields)
    return records


def costliest(encode: Callable[[list[dict[str, Any]]], list[bytes]], count: int) -> tuple[list[bytes], list[float]]:
    """Gives full records and their sound values. The last row has a list for a number, so it is read and rejected."""
    values = np.random.default_rng(0).integers(0, 1000, count - 1).astype(float).tolist()
    items = np.random.default_rng(1).integers(0, 2, RECORD_ITEMS).tolist()
    rows = [{"client_id": f"d{i % 2000}", "time": BEGAN, "x": x, "note": ""} for i, x in enumerate([*values, items])]
    rows[-1]["note"] = "n" * (RECORD_BYTES - sum(map(len, encode(rows))))
    return encode(rows), values


def peak(setting: Setting, source: dict[str, Any], values: Any) -> float:
    """Runs a pipeline to its end, and checks that it took the count and the mean of the values."""
    name = f"bench-{uuid.uuid4().hex[:8]}"
    folder = setting.folder / name
    folder.mkdir()
    config = {
        "name": name,
        "source": source,
        "rounds": {"window": "1m"},
        "queries": [{"name": "x", "select": ["count", "mean(x)"]}],
        "release": [{"csv": {"path": "results.csv"}}],
    }
    (folder / "streamer.yaml").write_text(json.dumps(config))
    binary, megabytes = build(setting.versions[0], "./cmd/streamer"), 0.0
    with child(binary, "run", folder / "streamer.yaml", "--until-end", "--log-level=error") as server:
        while server.process.poll() is None:
            # A process that has just ended has no such figure.
            with suppress(IndexError):
                megabytes = server.peak_megabytes()
            time.sleep(0.005)
    if server.process.returncode != 0:
        sys.exit(f"streamer exited with {server.process.returncode}")
    with (folder / "results.csv").open() as file:
        windows = [(int(row["count"]), float(row["x_mean"])) for row in csv.DictReader(file)]
    shutil.rmtree(folder)
    count, total = sum(n for n, _ in windows), sum(n * mean for n, mean in windows)
    if count != len(values) or not np.isclose(total, np.sum(values), rtol=1e-9):
        sys.exit(f"streamer summed {count} rows to {total}, and NumPy {len(values)} to {np.sum(values)}")
    return megabytes


def compare(setting: Setting) -> None:
    """Prints a table of its own, since it has a bound and no peer."""

    def report(content: str, form: str, megabytes: float) -> None:
        verdict = "not judged" if setting.quick else f"{BOUND_MB} {'met' if megabytes < BOUND_MB else 'MISSED'}"
        print(f"| {content} | {form} | {megabytes:.0f} | {verdict} |", flush=True)

    print("| Content | Format | Peak MB | Bound |\n|---|---|---|---|")
    path = setting.folder / "table"
    for content, make, writers in files():
        table = make(TABLE_BYTES // 50 if setting.quick else TABLE_BYTES)
        for form, write in writers.items():
            write(table, path)
            report(content, form, peak(setting, {"files": {"paths": [str(path)]}}, table["x"].to_numpy()))
            path.unlink()

    copies = PARTITIONS if setting.quick else 6 * PARTITIONS
    producer = Producer(
        {"bootstrap.servers": brokers(setting), "compression.type": "zstd", "message.max.bytes": 20 << 20}
    )
    with registry(setting, AVRO_SCHEMA, PROTO_SCHEMA) as url:
        for form, encode, rows in (
            ("JSON", as_json, RECORD_ROWS),
            ("Avro", as_avro, RECORD_ROWS),
            ("Protobuf", as_protobuf, 100),
        ):
            records, values = costliest(encode, rows)
            with topic(setting) as updates:
                for copy in range(copies):
                    for record in records:
                        producer.produce(updates, record, partition=copy % PARTITIONS)
                    producer.flush(PATIENCE)
                source = {"kafka": {"brokers": brokers(setting), "topic": updates}, "registry": {"url": url}}
                report("Records of 16 MB", form, peak(setting, source, copies * values))
    print()
