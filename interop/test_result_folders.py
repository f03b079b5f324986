"""The lines that docs/results.md gives for a folder of results, run as they are printed."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pytest
from conftest import ROOT

READING, LATEST = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/results.md").read_text())
IMPORTS = READING.split("\n\n")[0]
# Both blocks go through DuckDB, pandas and polars in that order.
READERS = [line for line in READING.splitlines() if line.startswith("rows = ")]
FILTERS = LATEST.splitlines() * 3

CONFIG = """
name: folders
source: {files: {paths: ["*.jsonl"]}}
rounds: {window: 1h}
queries: [{name: q, select: [count], group_by: [region], where: "v > 0", min_clients: 1}]
release: [{parquet: {dir: results}}, {arrow: {dir: arrow}}, {json: {dir: json}}]
"""
# More files than a reader samples have the first columns alone.
HOURS = 40


@pytest.fixture(scope="module")
def folder(streamer: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("folders")

    def run(config: str, name: str, events: list[tuple[int, str | None, float]]) -> None:
        rows = [
            {
                "client_id": f"d{n}",
                "time": f"2024-05-{1 + hour // 24:02}T{hour % 24:02}:00:00Z",
                "region": region,
                "v": v,
            }
            for n, (hour, region, v) in enumerate(events)
        ]
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "streamer.yaml").write_text(config)
        subprocess.run([streamer, "run", "streamer.yaml", "--until-end"], cwd=folder, check=True, timeout=120)

    # The first window has no rows, and the second has only a null key.
    run(CONFIG, "a.jsonl", [(0, "eu", 0), (1, None, 1), *((hour, "007", 1) for hour in range(2, HOURS))])
    changed = CONFIG.replace("[count]", "[count, mean(v)]").replace("window: 1h", "window: 1h, amend_for: 24h")
    run(changed, "b.jsonl", [(HOURS, "eu", 2), (HOURS, "us", 0.5)])
    run(changed, "c.jsonl", [(HOURS, "eu", 4)])
    return folder


def as_rows(table: Any) -> list[tuple[object, ...]]:
    frame = table.df() if isinstance(table, duckdb.DuckDBPyRelation) else table
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
    chosen = frame[["round", "region", "count", "v_mean"]].sort_values(["round", "region"]).astype(object)
    return list(chosen.where(chosen.notna(), None).itertuples(index=False, name=None))


@pytest.mark.parametrize(("reader", "keep_latest"), list(zip(READERS, FILTERS, strict=True)), ids=range(len(READERS)))
def test_a_new_column_and_an_amendment(
    reader: str, keep_latest: str, folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(folder)
    names: dict[str, Any] = {}
    exec(f"{IMPORTS}\n{reader}\n{keep_latest}", names)  # noqa: S102 - the lines are the manual's
    earlier = [(2, None, 1, None), *((n, "007", 1, None) for n in range(3, HOURS + 1))]
    first = [(HOURS + 1, "eu", 1, 2), (HOURS + 1, "us", 1, 0.5)]
    amended = [(HOURS + 2, "eu", 2, 3), (HOURS + 2, "us", 1, 0.5)]
    assert as_rows(names["rows"]) == earlier + first + amended
    assert as_rows(names["latest"]) == earlier + amended
