"""Records of confluent-kafka's own serializers go through the real binary, with and without their registry."""

import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from mock_registry import PASSWORD, USERNAME, MockRegistry
from serializers import Event, serializers

HOURS = 8
START = datetime(2024, 5, 1, tzinfo=UTC)
COLUMNS = ["window_start", "place/region", "level", "count", "ms_mean", "retries_mean", "price_sum"]

CONFIG = """
name: {name}
source:
  kafka: {{brokers: [{brokers}]}}
  registry: {{url: "{url}", username: {username}, password_file: password}}
  columns: {{client_id: device, time: at}}
rounds: {{window: 1h, idle: 1h}}
queries:
  - name: q
    select: [count, mean(ms), mean(retries), sum(price)]
    group_by: [place/region, level]
release: [{{csv: {{path: results.csv}}}}, {{json: {{dir: json}}}}]
"""


def fleet() -> list[Event]:
    random, count = np.random.default_rng(1), 800
    return [
        Event(
            device=f"d{random.integers(20)}",
            at=START + timedelta(hours=HOURS * i / count),
            level=str(random.choice(["INFO", "WARN"])),
            ms=None if random.random() < 0.1 else float(random.gamma(2, 200)),
            retries=int(random.integers(-1, 2)),
            price=Decimal(int(random.integers(-500, 500))).scaleb(-2),
            region=str(random.choice(["eu", "åland"])),
        )
        for i in range(count)
    ]


def expected(events: list[Event]) -> pd.DataFrame:
    rows = pd.DataFrame(map(vars, events)).rename(columns={"region": "place/region"}).astype({"price": float})
    groups = rows.assign(window_start=rows["at"].dt.floor("h")).groupby(COLUMNS[:3])
    return groups.agg(
        count=("ms", "size"), ms_mean=("ms", "mean"), retries_mean=("retries", "mean"), price_sum=("price", "sum")
    ).reset_index()


def assert_holds(path, events):
    results = pd.read_csv(path)
    results = results.assign(window_start=pd.to_datetime(results.window_start, utc=True))[COLUMNS]
    pd.testing.assert_frame_equal(results, expected(events), check_dtype=False, rtol=1e-12)


def wait_until(holds, process):
    give_up = time.monotonic() + 60
    while not holds():
        assert process.poll() is None and time.monotonic() < give_up
        time.sleep(0.01)


@pytest.fixture
def registry():
    registry = MockRegistry()
    yield registry
    registry.close()


@pytest.fixture
def config(brokers, name, registry, tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    path = tmp_path / "streamer.yaml"
    path.write_text(CONFIG.format(name=name, brokers=brokers, url=registry.url, username=USERNAME))
    return path


@pytest.fixture
def send(brokers, name):
    admin, producer = AdminClient({"bootstrap.servers": brokers}), Producer({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(f"{name}.updates", 2)])[f"{name}.updates"].result()

    def send(values):
        for i, value in enumerate(values):
            producer.produce(f"{name}.updates", value, partition=i % 2)
        assert producer.flush(60) == 0

    return send


def test_three_formats_count_alike_through_a_kill_with_the_registry_gone(
    streamer, brokers, name, registry, config, send, spawn, tmp_path
):
    def call(*arguments):
        done = subprocess.run([streamer, *arguments], check=True, capture_output=True, text=True, timeout=120)
        assert PASSWORD not in done.stdout + done.stderr
        return done.stdout

    events, formats = fleet(), list(serializers(registry.url, f"{name}.updates").values())
    values = [formats[i % len(formats)](event) for i, event in enumerate(events)]
    unknown = values[0][:1] + (999).to_bytes(4, "big") + values[0][5:]
    assert "from the registry at" in call("check", config)

    send([unknown, *values[:450]])
    process = spawn("run", config)
    wait_until((tmp_path / "json/release_3.jsonl").exists, process)
    process.kill()
    process.wait()
    registry.close()
    send(values[450:])
    call("run", config, "--until-end")
    assert_holds(tmp_path / "results.csv", events)

    rejections = call("tail", "-b", brokers, "-t", f"{name}.rejects", "-e").splitlines()
    assert {json.loads(line)["detail"] for line in rejections} == {"schema id 999: the registry does not have it"}
    call("replay", config, "--out", tmp_path / "replay")
    assert_holds(tmp_path / "replay/releases.csv", events)
    call("record", config, tmp_path / "rounds.recording", "--from", "4")
    call("replay", config, "--file", tmp_path / "rounds.recording", "--out", tmp_path / "recorded")
    assert_holds(tmp_path / "recorded/releases.csv", [event for event in events if event.at.hour >= 3])


def test_a_registry_that_is_down_makes_the_pipeline_wait(name, registry, config, send, spawn, tmp_path):
    events, serialize = fleet(), serializers(registry.url, f"{name}.updates")["protobuf"]
    send([serialize(event) for event in events])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())

    def waits() -> bool:
        try:
            with urllib.request.urlopen(f"http://{address}/api/status") as answer:
                status = json.load(answer)
        except urllib.error.URLError:
            return False
        return not status["ready"] and any("schema registry" in problem for problem in status["problems"] or [])

    registry.down = True
    process = spawn("run", config, "--until-end", "--set", f"http.listen={address}")
    wait_until(waits, process)
    registry.down = False
    assert process.wait(60) == 0
    assert_holds(tmp_path / "results.csv", events)
