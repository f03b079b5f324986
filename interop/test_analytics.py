"""Rows that pyarrow wrote go through the real binary, and every format of result reads back alike."""

import json
import subprocess
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

HOURS = 12
START = datetime(2024, 5, 1, tzinfo=UTC)
COLUMNS = ["window_start", "region", "count", "ms_mean", "ms_missing"]

CONFIG = """
name: {name}
source: {{kafka: {{brokers: [{brokers}]}}}}
rounds: {{window: 1h, idle: 1h}}
queries:
  - name: startup
    select: [count, mean(ms)]
    where: cold = true
    group_by: [region]
    min_clients: 3
release:
  - csv: {{path: results.csv}}
  - parquet: {{dir: results}}
  - arrow: {{dir: arrow}}
  - json: {{dir: json}}
  - topic: {{name: {name}.results}}
"""


def fleet() -> pd.DataFrame:
    random, count = np.random.default_rng(1), 3000
    rows = pd.DataFrame(
        {
            "client_id": random.integers(0, 40, count),
            "time": [START + timedelta(hours=HOURS * i / count) for i in range(count)],
            "region": random.choice(["eu", "us", "åland"], count),
            "cold": random.random(count) < 0.7,
            "ms": np.where(random.random(count) < 0.1, np.nan, random.gamma(2, 200, count)),
        }
    )
    rows.loc[rows.client_id == 0, "region"] = "one-device-only"
    # Every group of this hour is hidden.
    rows.loc[rows.time.dt.hour == 3, "client_id"] = 0
    return rows.astype({"region": "category"})


def expected(rows: pd.DataFrame) -> pd.DataFrame:
    cold = rows[rows.cold].assign(window_start=rows.time.dt.floor("h"), region=rows.region.astype(str))
    groups = cold.groupby(["window_start", "region"]).agg(
        count=("ms", "size"),
        ms_mean=("ms", "mean"),
        ms_missing=("ms", lambda ms: ms.isna().sum()),
        clients=("client_id", "nunique"),
    )
    return groups[groups.clients >= 3].reset_index()[COLUMNS]


def test_every_format_holds_each_window_once_through_a_crash(streamer, brokers, name, spawn, tmp_path):
    config, rows = tmp_path / "streamer.yaml", fleet()
    config.write_text(CONFIG.format(name=name, brokers=brokers))

    def call(*arguments):
        done = subprocess.run([streamer, *arguments], check=True, capture_output=True, text=True, timeout=120)
        assert "one-device-only" not in done.stdout + done.stderr
        return done.stdout

    def send(part: pd.DataFrame) -> None:
        table = pa.Table.from_pandas(part)
        with pa.ipc.new_stream(str(tmp_path / "rows.arrow"), table.schema) as writer:
            writer.write_table(table, max_chunksize=400)
        call("produce", "--config", config, tmp_path / "rows.arrow")

    send(rows[:1600])
    process, give_up = spawn("run", config), time.monotonic() + 60
    while not (tmp_path / "json/release_4.jsonl").exists():
        assert process.poll() is None and time.monotonic() < give_up
        time.sleep(0.005)
    process.kill()
    process.wait()
    send(rows[1600:])
    call("run", config, "--until-end")
    call("replay", config, "--out", tmp_path / "replay")

    rounds = range(1, HOURS + 1)
    lines = "".join((tmp_path / f"json/release_{n}.jsonl").read_text() for n in rounds)
    arrow = pa.concat_tables(pa.ipc.open_file(tmp_path / f"arrow/release_{n}.arrow").read_all() for n in rounds)
    parquet = pq.read_table(tmp_path / "results").sort_by("round")
    assert parquet.schema == arrow.schema
    tailed = call("tail", "-b", brokers, "-t", f"{name}.results", "-e")
    for results in [
        pd.read_csv(tmp_path / "results.csv"),
        pd.read_csv(tmp_path / "replay/releases.csv"),
        parquet.to_pandas(),
        arrow.to_pandas(),
        pd.DataFrame(map(json.loads, lines.splitlines())),
        # A topic may repeat a release after a crash.
        pd.DataFrame(map(json.loads, dict.fromkeys(tailed.splitlines()))),
    ]:
        results = results.assign(window_start=pd.to_datetime(results.window_start, utc=True))[COLUMNS]
        pd.testing.assert_frame_equal(results, expected(rows), check_dtype=False, rtol=1e-12)
    assert '"watermark"' in call("tail", "-b", brokers, "-t", f"{name}.ledger", "-e")
