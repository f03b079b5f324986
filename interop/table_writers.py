"""Each format that pyarrow, polars, DuckDB, pandas and Arrow JS offer, written by that library itself."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Writer:
    library: str
    format: str
    write: Callable[[pa.Table, Path], object]
    has_lists: bool = True

    @property
    def name(self) -> str:
        return f"{self.library}.{self.format}"

    @property
    def is_json(self) -> bool:
        return self.format in ("json", "jsonl")

    @property
    def can_be_a_record(self) -> bool:
        return self.is_json or self.format in ("arrow", "arrows", "avro")


def without_uuids(table: pa.Table) -> pa.Table:
    """Gives them as text, to a library that has no such type."""
    for i, field in enumerate(table.schema):
        if field.type == pa.uuid():
            table = table.set_column(i, field.name, pa.array([str(value) for value in table[i].to_pylist()]))
    return table


def without_float32(table: pa.Table) -> pa.Table:
    """DuckDB and pandas would write the float32 500.2 to JSON as 500.2000122, which is another number."""
    for i, field in enumerate(table.schema):
        if field.type == pa.float32():
            table = table.set_column(i, field.name, table[i].cast(pa.string()).cast(pa.float64()))
    return table


def pyarrow_ipc(new_writer: Any, compression: str | None = None) -> Callable[[pa.Table, Path], None]:
    def write(table: pa.Table, path: Path) -> None:
        with new_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, max_chunksize=70)

    return write


def polars(table: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(without_uuids(table))


def polars_avro(table: pa.Table, path: Path) -> None:
    """Its Avro has neither categories nor zones, and it writes the decimal 428.79 as -226.57."""
    frame = polars(table).cast({pl.Categorical: pl.String, pl.Decimal: pl.Float64})
    in_utc = pl.col(pl.Datetime("us", "*")).dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    frame.with_columns(in_utc).write_avro(path, name="row")


def pandas(table: pa.Table) -> Any:
    return without_uuids(table).to_pandas()


def duckdb_of(table: pa.Table) -> duckdb.DuckDBPyConnection:
    """Gives a database that holds the table as `t`."""
    database = duckdb.connect(config={"threads": 1})
    database.register("given", table)
    database.execute("set TimeZone = 'Asia/Kolkata'; create table t as from given")
    return database


def duckdb_copy(options: str) -> Callable[[pa.Table, Path], None]:
    def write(table: pa.Table, path: Path) -> None:
        duckdb_of(without_float32(table) if "json" in options else table).execute(f"copy t to '{path}' ({options})")

    return write


def pandas_json(lines: bool) -> Callable[[pa.Table, Path], None]:
    def write(table: pa.Table, path: Path) -> None:
        pandas(without_float32(table)).to_json(path, orient="records", lines=lines, date_format="iso")

    return write


def duckdb_arrow(table: pa.Table, path: Path) -> None:
    pyarrow_ipc(pa.ipc.new_stream)(pa.table(duckdb_of(table).table("t")), path)


JS_TYPES = {
    pa.bool_(): "bool",
    pa.int32(): "int32",
    pa.int64(): "int64",
    pa.float32(): "float32",
    pa.float64(): "float64",
    pa.string(): "text",
    pa.dictionary(pa.int32(), pa.string()): "category",
    pa.list_(pa.float32()): "floats",
    pa.list_(pa.string()): "texts",
}


def arrow_js(format: str) -> Callable[[pa.Table, Path], None]:
    def column(name: str, values: pa.ChunkedArray) -> dict[str, Any]:
        if pa.types.is_timestamp(values.type):
            milliseconds = values.cast(pa.timestamp("ms")).cast(pa.int64())
            return {"name": name, "type": "milliseconds", "values": milliseconds.to_pylist()}
        if pa.types.is_decimal(values.type):
            return {"name": name, "type": "float64", "values": [x and float(x) for x in values.to_pylist()]}
        return {"name": name, "type": JS_TYPES[values.type], "values": values.to_pylist()}

    def write(table: pa.Table, path: Path) -> None:
        table = without_uuids(table)
        columns = [column(name, table[name]) for name in table.column_names]
        request = json.dumps({"columns": columns, "batchRows": 70, "format": format, "path": str(path)}, default=float)
        subprocess.run(["node", Path(__file__).parent / "arrowjs" / "write.js"], input=request, text=True, check=True)

    return write


WRITERS = [
    Writer("pyarrow", "arrows", pyarrow_ipc(pa.ipc.new_stream)),
    Writer("pyarrow", "arrow", pyarrow_ipc(pa.ipc.new_file, "zstd")),
    Writer("pyarrow", "parquet", lambda t, path: pq.write_table(t, path, row_group_size=70, data_page_version="2.0")),
    Writer("pyarrow", "csv", lambda t, path: pyarrow.csv.write_csv(without_uuids(t), path), has_lists=False),
    Writer("polars", "arrows", lambda t, path: polars(t).write_ipc_stream(path)),
    Writer("polars", "arrow", lambda t, path: polars(t).write_ipc(path)),
    Writer("polars", "parquet", lambda t, path: polars(t).write_parquet(path)),
    Writer("polars", "csv", lambda t, path: polars(t).write_csv(path), has_lists=False),
    Writer("polars", "json", lambda t, path: polars(t).write_json(path)),
    Writer("polars", "jsonl", lambda t, path: polars(t).write_ndjson(path)),
    Writer("polars", "avro", polars_avro),
    Writer("duckdb", "arrows", duckdb_arrow),
    Writer("duckdb", "parquet", duckdb_copy("format parquet")),
    Writer("duckdb", "csv", duckdb_copy("format csv")),
    Writer("duckdb", "json", duckdb_copy("format json, array true")),
    Writer("duckdb", "jsonl", duckdb_copy("format json")),
    Writer("pandas", "arrow", lambda t, path: pandas(t).to_feather(path)),
    Writer("pandas", "parquet", lambda t, path: pandas(t).to_parquet(path)),
    # Without nullable integers, pandas writes the key 7 as 7.0, which in CSV is another key as 4.10 is.
    Writer("pandas", "csv", lambda t, path: pandas(t).convert_dtypes().to_csv(path)),
    Writer("pandas", "json", pandas_json(lines=False)),
    Writer("pandas", "jsonl", pandas_json(lines=True)),
    Writer("js", "arrows", arrow_js("stream")),
    Writer("js", "arrow", arrow_js("file")),
]
