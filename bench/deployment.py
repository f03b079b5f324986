"""The real `streamer` on a real Apache Kafka, and other programs that a row runs beside it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from fedstreamer import save_model
from harness import ROOT, Setting, Version, build

PROGRAMS = ROOT / "bench" / "programs"
PARTITIONS = 4
KAFKA_VERSION = os.environ.get("KAFKA_VERSION", "4.1.1")
# The broker's controller takes this port plus 100.
KAFKA_PORT = os.environ.get("KAFKA_PORT", "29492")
# As in Kafka's own start script.
KAFKA_JAVA = "-Xms1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35"
QUIET_FLOWER = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "FLWR_LOG_LEVEL": "ERROR"}
# The seconds after which a row gives up waiting.
PATIENCE = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@cache
def brokers(setting: Setting) -> str:
    """Starts a broker that lasts for the run, unless the run was given a cluster."""
    if setting.brokers:
        return setting.brokers
    kafka = [str(ROOT / "scripts/kafka.sh"), "--port", KAFKA_PORT, "--dir", str(setting.folder / "kafka")]
    environment = os.environ | {"KAFKA_VERSION": KAFKA_VERSION, "KAFKA_HEAP": "1g", "KAFKA_JAVA": KAFKA_JAVA}
    setting.cleanup.callback(subprocess.run, [*kafka, "kill"], check=False)
    return subprocess.check_output([*kafka, "start"], env=environment, text=True).strip()


def kafka_version(setting: Setting) -> str:
    return f"Kafka at {setting.brokers}" if setting.brokers else f"Apache Kafka {KAFKA_VERSION}"


@cache
def _admin(setting: Setting) -> AdminClient:
    # Its complaints would be about the broker's end, when the run is over.
    return AdminClient({"bootstrap.servers": brokers(setting), "log_level": 2})


@contextmanager
def topic(setting: Setting, partitions: int = PARTITIONS) -> Iterator[str]:
    admin, name = _admin(setting), f"bench-{uuid.uuid4().hex[:8]}"
    # Otherwise the disk would still be writing a deleted topic during the next row.
    settings = {"file.delete.delay.ms": "0", "message.timestamp.type": "LogAppendTime"}
    admin.create_topics([NewTopic(name, partitions, config=settings)])[name].result()
    try:
        while admin.list_topics(name, PATIENCE).topics[name].error:
            time.sleep(0.05)
        yield name
    finally:
        admin.delete_topics([name])[name].result()


class Child:
    """A running program. It takes a turn for each line on its input, and answers with a line."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def begin(self) -> None:
        print(file=self.process.stdin, flush=True)

    def answer(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit(f"{self.process.args!r} exited with {self.process.wait()}")

    def cpu_seconds(self) -> float:
        """User and system time of all threads, by the clock that Linux keeps for each process."""
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def peak_megabytes(self) -> float:
        """The most that has been resident at once, mapped files and code included."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def child(*command: object, environment: Mapping[str, str] = QUIET_FLOWER, logs: bool = False) -> Iterator[Child]:
    """With `logs`, the program's standard error counts among its answers."""
    with subprocess.Popen(
        [str(part) for part in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if logs else None,
        env={**os.environ, **environment},
        text=True,
        process_group=0,
    ) as process:
        try:
            yield Child(process)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Pipeline:
    name: str
    server: Child
    # When it began to read updates, by time.time(), and the CPU time that starting up had taken.
    ready_at: float
    start_up_cpu: float


@contextmanager
def pipeline(
    setting: Setting, streamer: Version, updates: str, goal: int, parameters: int, files: bool
) -> Iterator[Pipeline]:
    """Runs a new pipeline with default settings. It releases to a topic, and with `files` to CSV and safetensors."""
    with serve(setting, streamer, write_config(setting, updates, parameters, files, rounds={"goal": goal})) as running:
        yield running


def write_config(setting: Setting, updates: str, parameters: int, files: bool, **sections: object) -> Path:
    """Makes a folder for a new pipeline, which has the folder's name."""
    name = f"bench-{uuid.uuid4().hex[:8]}"
    folder = setting.folder / name
    save_model(folder / "init.safetensors", {"w": np.zeros(parameters, np.float32)})
    release: list[dict[str, Any]] = [{"topic": {"name": f"{name}.model"}}]
    if files:
        release += [{"csv": {"path": "rounds.csv"}}, {"safetensors": {"dir": "models"}}]
    config = {
        "name": name,
        "source": {"kafka": {"brokers": brokers(setting), "topic": updates}},
        "model": {"init": "init.safetensors"},
        "release": release,
    }
    path = folder / "streamer.yaml"
    path.write_text(json.dumps(config | sections))
    return path


@contextmanager
def serve(setting: Setting, streamer: Version, config: Path) -> Iterator[Pipeline]:
    name, binary = config.parent.name, build(streamer, "./cmd/streamer")
    try:
        with child(binary, "run", config, "--log-format=json", logs=True) as server:
            while "waiting for updates" not in (line := server.answer()):
                if '"INFO"' not in line:
                    print(line, end="", file=sys.stderr)
            yield Pipeline(
                name, server, datetime.fromisoformat(json.loads(line)["time"]).timestamp(), server.cpu_seconds()
            )
    finally:
        wait(
            _admin(setting)
            .delete_topics([f"{name}.{part}" for part in ("model", "ledger", "state", "rejects", "answers")])
            .values()
        )
