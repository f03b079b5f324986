"""Runs docker-compose.yml's commands and Kafka settings as plain processes on loopback."""

import csv
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parent.parent
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def localize(tmp_path):
    """Moves the containers' addresses to free loopback ports, and their volumes to a temporary folder."""
    with ExitStack() as probes:
        ports = {
            port: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in ("19092", "9092", "9093", "8444")
        }

    def rewrite(text):
        text = re.sub(r"[\w.]+:(\d+)", lambda address: f"127.0.0.1:{ports[address[1]]}", text)
        return f"{tmp_path}{text}" if text.startswith("/") else text

    return rewrite


@pytest.fixture
def kafka(localize, tmp_path):
    """A broker of its own, since the demo's topics have fixed names."""
    if not (shutil.which("java") and shutil.which("mvn")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Apache Kafka needs Java and Maven")
    settings = tmp_path / "compose.properties"
    settings.write_text(
        "".join(
            f"{variable.removeprefix('KAFKA_').lower().replace('_', '.')}={localize(value)}\n"
            for variable, value in SERVICES["kafka"]["environment"].items()
        )
    )
    port = localize("kafka:19092").rpartition(":")[2]
    script = [ROOT / "scripts/kafka.sh", "--dir", tmp_path / "kafka", "--port", port, "--brokers", "1"]
    try:
        subprocess.run([*script, "start"], env=os.environ | {"KAFKA_SETTINGS": str(settings)}, check=True)
        yield
    finally:
        subprocess.run([*script, "kill"], check=True)


def command_of(service, distributed, localize):
    """Fills in ${DISTRIBUTED:-false} as Compose does."""
    setting = "true" if distributed else r"\1"
    return [localize(re.sub(r"\$\{DISTRIBUTED:-(\w+)\}", setting, word)) for word in SERVICES[service]["command"]]


@pytest.mark.parametrize("distributed", [False, True], ids=["alone", "workers"])
def test_the_services_train_the_model(distributed, kafka, localize, streamer, spawn, tmp_path):
    init, server, worker, devices = (
        command_of(name, distributed, localize) for name in ("init", "streamer", "worker", "devices")
    )
    subprocess.run([streamer, *init], check=True, timeout=60)
    workers = [spawn(*worker) for _ in range(SERVICES["worker"]["deploy"]["replicas"] if distributed else 0)]
    running = spawn(*server)
    printed = subprocess.run([streamer, *devices], check=True, timeout=300, stdout=subprocess.PIPE, text=True).stdout
    running.terminate()

    assert running.wait(60) == 0
    assert all(process.poll() is None for process in workers)
    assert float(re.findall(r"([\d.]+)%", printed)[-1]) >= 93
    with open(tmp_path / "data/metrics.csv", newline="") as metrics:
        rounds = [int(row["key"]) for row in csv.DictReader(metrics)]
    assert len(rounds) >= 39
    assert rounds == list(range(1, len(rounds) + 1))


def test_the_secure_profile_trains_the_model(localize, streamer, spawn, tmp_path):
    # The test above has tried Kafka's settings, and the embedded broker starts much sooner.
    spawn("broker", "--listen", localize("kafka:19092"), "--data", tmp_path / "broker")
    init, helper, server, devices = (
        command_of(name, False, localize) for name in ("secure-init", "helper", "secure-streamer", "secure-devices")
    )
    # Compose runs it again at every start.
    for _ in range(2):
        subprocess.run([streamer, *init], check=True, timeout=60)
    running = [spawn(*helper), spawn(*server)]
    done = subprocess.run([streamer, *devices, "--rounds=6"], check=True, timeout=300, capture_output=True, text=True)

    assert all(process.poll() is None for process in running)
    assert "random-looking words" in done.stderr
    assert float(re.findall(r"([\d.]+)%", done.stdout)[-1]) > 50


def test_the_helper_is_kept_apart():
    def mounts_its_volume(service):
        return any(volume.startswith("helper:") for volume in service.get("volumes", []))

    assert {name for name, service in SERVICES.items() if mounts_its_volume(service)} == {"secure-init", "helper"}
    assert not set(SERVICES["helper"]["networks"]) & set(SERVICES["kafka"].get("networks", ["default"]))
    assert "ports" not in SERVICES["helper"]


def test_the_image_gets_every_folder_that_the_command_imports():
    listing = ["go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", "./cmd/streamer"]
    folders = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    needed = {f"!{Path(folder).relative_to(ROOT).parts[0]}" for folder in folders}
    assert needed <= set((ROOT / ".dockerignore").read_text().splitlines())
