"""The status page in a real browser, against a real pipeline."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright
from safetensors.numpy import save_file

TOKEN = "a-token-of-some-length"
HOSTILE = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def await_port(port):
    for _ in range(600):
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"nothing listens on port {port}")


def test_page_is_live_and_keeps_devices_text_as_text(browser, streamer, brokers, name, spawn, tmp_path):
    port = free_port()
    config = tmp_path / "streamer.yaml"
    settings = {
        "name": name,
        "source": {"kafka": {"brokers": brokers}},
        "rounds": {"goal": 2},
        "http": {"listen": f"127.0.0.1:{port}", "token": TOKEN},
        "release": [{"csv": {"path": "metrics.csv"}}],
    }
    config.write_text(json.dumps(settings))

    def send(*rows):
        table = pa.Table.from_pylist([{"client_id": c, "w": w, "metrics": {HOSTILE: 0.25}} for c, w in rows])
        with pa.ipc.new_file(tmp_path / "update.arrow", table.schema) as writer:
            writer.write_table(table)
        subprocess.run([streamer, "produce", "--config", config, tmp_path / "update.arrow"], check=True)

    server = spawn("run", config)
    send((HOSTILE, float("nan")), (HOSTILE, 1.0))
    page = browser.new_page(http_credentials={"username": "", "password": TOKEN})
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request.url))
    await_port(port)
    page.goto(f"http://127.0.0.1:{port}/")
    expect.set_options(timeout=60_000)

    expect(page.locator("#headline")).to_contain_text("Round 1 has 1 of 2 updates")
    expect(page.locator("#rejections")).to_contain_text(HOSTILE)
    send(("b", 3.0))
    expect(page.locator("#headline")).to_contain_text("Round 2 has 0 of 2 updates")
    expect(page.locator("figure", has_text=HOSTILE)).to_contain_text("0.25")
    expect(page.locator("#sinks")).to_contain_text("csv metrics.csv")
    expect(page.locator("#partitions tr")).to_have_count(5)

    page.fill("#client", HOSTILE)
    page.click("button")
    expect(page.locator("#updates")).to_contain_text("counted in round 1")
    expect(page.locator("#updates")).to_contain_text("rejected as non_finite")

    for directed in ("#direction", "#legend", "#standing"):
        expect(page.locator(directed)).to_be_hidden()
    expect(page.locator("figure", has_text="wasted")).to_have_count(0)

    server.terminate()
    expect(page.locator("#phase")).to_have_text("unreachable")
    assert page.locator("img").count() == 0
    assert page.title() == f"{name} · Streamer"
    assert faults == []
    assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in requests)


class Devices:
    """Any client, through a gateway that takes no credentials."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/v1/"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(self, client, path, body):
        headers = {"Streamer-Client": urllib.parse.quote(client, safe="")}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with self.opener.open(request, timeout=90) as answer:
            return json.load(answer)

    def check_in(self, client, kind):
        task = self.post(client, "checkin?wait=60", {"only": kind})
        assert task["task"] == kind, task
        return task

    def train(self, client):
        self.post(client, "updates", {"round": self.check_in(client, "train")["round"], "w": [1.0]})

    def evaluate(self, accuracy):
        release = self.check_in("judge", "evaluate")["release"]
        self.post("judge", "evaluations", {"round": release, "metrics": {"accuracy": accuracy, HOSTILE: 0.25}})


def test_page_shows_the_cohort_the_gate_and_the_stop(browser, promtool, streamer, brokers, name, spawn, tmp_path):
    port, gateway_port = free_port(), free_port()
    save_file({"w": np.zeros(1, np.float32)}, tmp_path / "model.safetensors")
    config = tmp_path / "streamer.yaml"
    settings = {
        "name": name,
        "source": {"kafka": {"brokers": brokers}},
        "rounds": {"goal": 1},
        "model": {"init": "model.safetensors"},
        "devices": {"select": True},
        "evaluation": {"goal": 1},
        "promote": {"metric": "accuracy", "bound": 0.5, "on_failure": "rollback"},
        "stop": {"rounds": 4},
        "http": {"listen": f"127.0.0.1:{port}"},
        "gateway": {"listen": f"127.0.0.1:{gateway_port}"},
        "release": [{"topic": {"name": f"{name}.model"}}],
    }
    config.write_text(json.dumps(settings))
    server = spawn("run", config)
    await_port(port)
    spawn("gateway", config)
    await_port(gateway_port)
    devices = Devices(gateway_port)
    page = browser.new_page(viewport={"width": 375, "height": 800})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(f"http://127.0.0.1:{port}/")
    expect.set_options(timeout=60_000)

    devices.check_in(HOSTILE, "train")
    expect(page.locator("#cohort tr", has_text=HOSTILE)).to_contain_text("train for round 1out")
    devices.post("uninvited", "updates", {"round": 1, "w": [1.0]})
    expect(page.locator("#rejections")).to_contain_text("not_selected")
    devices.train(HOSTILE)
    expect(page.locator("#tasks")).to_contain_text("Wasted work50.0%")
    expect(page.locator("#evaluations")).to_contain_text("Release 10 of 1")
    devices.evaluate(0.9)
    expect(page.locator("#releases")).to_contain_text("Stable release1")
    expect(page.locator("#result")).to_contain_text(HOSTILE)
    devices.train("b")
    devices.evaluate(0.1)
    expect(page.locator("#result")).to_contain_text("worse than promote.bound")
    expect(page.locator("#events")).to_contain_text("Round 3 rolled back to release 1")

    subprocess.run([streamer, "block", config, HOSTILE], check=True)
    expect(page.locator("#tasks")).to_contain_text("Blocked1")
    page.fill("#client", HOSTILE)
    page.click("button")
    expect(page.locator("#standing")).to_contain_text("Now blocked")
    expect(page.locator("#decisions")).to_contain_text("its update counted in round 1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    promtool("check", "metrics", stdin=page.request.get(f"http://127.0.0.1:{port}/metrics").text())

    server.terminate()
    assert server.wait(60) == 0
    server = spawn("run", config)
    await_port(port)
    page.reload()
    curve = page.locator("figure", has_text="evaluation/accuracy")
    expect(curve.locator("circle")).to_have_count(2)
    for mark in ("promoted", "failed", "rolled_back"):
        expect(curve.locator(f".mark.{mark}")).to_have_count(1)
    expect(page.locator("figure", has_text=f"evaluation/{HOSTILE}")).to_contain_text("0.25")

    devices.train("c")
    expect(page.locator("#phase")).to_have_text("stopping")
    expect(page.locator("#headline")).to_contain_text("reached its stop at round 4, and waits for 1 evaluation")
    devices.evaluate(0.95)
    assert server.wait(60) == 0
    said = subprocess.run([streamer, "status", config], check=True, capture_output=True, text=True).stdout
    assert "Training is done" in said and "Release 4 is the stable one" in said and "1 client is blocked" in said
    assert "No `streamer run`" not in said
    assert page.locator("img").count() == 0
    assert faults == []


def test_page_says_whether_windows_are_fresh_and_complete(browser, promtool, streamer, brokers, name, spawn, tmp_path):
    port = free_port()
    config = tmp_path / "streamer.yaml"
    settings = {
        "name": name,
        "source": {"kafka": {"brokers": brokers}},
        "rounds": {"mode": "window", "window": "1h", "grace": "1h", "idle": "1s"},
        "queries": [
            {"name": "by_region", "select": ["count", "mean(v)"], "group_by": ["region"], "min_clients": 2},
            {"name": "overall", "select": ["max(v)"]},
        ],
        "http": {"listen": f"127.0.0.1:{port}"},
        "release": [{"log": {}}],
    }
    config.write_text(json.dumps(settings))
    now = datetime.now(UTC)

    def rows(hours, region, *clients):
        time = (now + timedelta(hours=hours)).isoformat()
        return [{"client_id": client, "time": time, "region": region, "v": 7.5} for client in clients]

    def send(rows):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        subprocess.run([streamer, "produce", "--config", config, tmp_path / "rows.jsonl"], check=True)

    groups = [(HOSTILE * 3, "abcd"), (None, "abc"), ("", "ab"), ("secret", "a")]
    history = [row for hours in (-9, -8, -7) for region, clients in groups for row in rows(hours, region, *clients)]
    send(rows(-100_000, "eu", "unset") + history)
    server = spawn("run", config)
    await_port(port)
    page = browser.new_page(viewport={"width": 320, "height": 640})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(f"http://127.0.0.1:{port}/")
    expect.set_options(timeout=60_000)

    def expect_results():
        expect(page.locator("figure", has_text="v_mean").locator("circle")).to_have_count(9)
        expect(page.locator("figure", has_text="Devices").locator("circle")).to_have_count(3)
        expect(page.locator("#window")).to_contain_text(f"{now - timedelta(hours=7):%Y-%m-%d %H}:00 to")
        expect(page.locator("#window")).to_contain_text("Hidden by min_clients: 1.")
        expect(page.locator("#table td:first-child")).to_contain_text([HOSTILE, "null", "empty"])

    def expect_headline(text):
        expect(page.locator("#headline")).to_contain_text(text)
        assert page.locator("#headline").bounding_box()["height"] < 60, "two lines at most"
        assert page.evaluate("document.documentElement.scrollWidth") <= 320

    expect_results()
    expect_headline("Releasing old windows")
    send(rows(0, "eu", *"abcd") + rows(5, "eu", HOSTILE))
    expect_headline("Up to date: next close in")
    expect(page.locator("#freshness")).to_contain_text("Open windows1rows: 4")
    expect(page.locator("#worst tr", has_text=HOSTILE)).to_contain_text("ahead")
    send(rows(-8, "eu", *"abcdefghijklmno"))
    expect_headline("31% of rows miss their window.")
    expect(page.locator("#freshness")).to_contain_text("29.4%15 of 51, and 1 early")
    promtool("check", "metrics", stdin=page.request.get(f"http://127.0.0.1:{port}/metrics").text())
    assert "secret" not in page.content()

    server.terminate()
    assert server.wait(60) == 0
    said = subprocess.run([streamer, "status", config], check=True, capture_output=True, text=True).stdout
    assert "The watermark is at" in said and "1 window is open, with 4 rows." in said
    spawn("run", config)
    await_port(port)
    page.reload()
    expect_results()
    page.select_option("#query", "overall")
    expect(page.locator("#table")).to_contain_text("v_max")
    assert page.locator("img").count() == 0
    assert faults == []


def test_page_shows_local_days_and_their_amendments(browser, streamer, brokers, name, spawn, tmp_path):
    port = free_port()
    config = tmp_path / "streamer.yaml"
    settings = {
        "name": name,
        "source": {"kafka": {"brokers": brokers}},
        "rounds": {"mode": "window", "window": "1d", "zone": "Asia/Tokyo", "idle": "1s", "amend_for": "24h"},
        "queries": [{"name": "all", "select": ["count"]}],
        "http": {"listen": f"127.0.0.1:{port}"},
        "release": [{"log": {}}],
    }
    config.write_text(json.dumps(settings))
    then = datetime.now(ZoneInfo("Asia/Tokyo")) - timedelta(days=2)
    rows = tmp_path / "rows.jsonl"
    spawn("run", config)
    await_port(port)
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}/")
    expect.set_options(timeout=60_000)

    for clients, count in (("ab", "2"), ("cde", "5")):
        rows.write_text("".join(json.dumps({"client_id": c, "time": then.isoformat()}) + "\n" for c in clients))
        subprocess.run([streamer, "produce", "--config", config, rows], check=True)
        expect(page.locator("#table td")).to_have_text([count])
    day = f"{then:%Y-%m-%d} 00:00 to {then + timedelta(days=1):%Y-%m-%d} 00:00"
    expect(page.locator("#window")).to_contain_text(f"{day} (Asia/Tokyo), revision 1.")
    expect(page.locator("figure", has_text="count").locator("circle")).to_have_count(1)
