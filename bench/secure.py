"""Secure aggregation beside Flower's SecAgg+: the CPU time of servers and devices, and the size of an upload.

Each client sends back the model plus a fixed vector. A tenth of them get the model, and then drop out.
"""

import math
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from confluent_kafka import Consumer, TopicPartition
from deployment import (
    PARTITIONS,
    PATIENCE,
    PROGRAMS,
    brokers,
    child,
    free_port,
    kafka_version,
    serve,
    topic,
    write_config,
)
from fleet import Fleet
from harness import STREAMER, TOLERANCE, Result, Setting, build

CLIENTS, PARAMETERS = 100, 100_000
# One round of Streamer's is too short to hold a fair share of its garbage collection.
ROUNDS = 5
# Flower's cost grows with its shares, for which it has no default. The first is the fewest with which it finishes
# 99 of 100 rounds that lose a tenth. The second gives each client a fifth of the others as neighbours.
SHARES = (11, 21)
# Flower's default, which is above every weight.
MAX_WEIGHT = 1000
SERVER_TARGET, DEVICE_TARGET, UPLOAD_TARGET = 30, 20, 1.05


@dataclass(frozen=True)
class Turn:
    """What one round took, for all its clients together."""

    server_seconds: float
    device_seconds: float
    # The part of that which is not transport.
    device_own_seconds: float
    upload_bytes: float
    mean: Result


@contextmanager
def by_streamer(setting: Setting, fleet: Fleet, senders: int) -> Iterator[Callable[[], Turn]]:
    streamer = setting.versions[0]
    binary, (clients, parameters) = build(streamer, "./cmd/streamer"), fleet.values.shape
    with ExitStack() as stack:
        updates = stack.enter_context(topic(setting))
        address = f"127.0.0.1:{free_port()}"
        config = write_config(
            setting,
            updates,
            parameters,
            files=False,
            rounds={"goal": clients, "min": senders, "deadline": "500ms"},
            # The clip is above every norm, so that the result is the plain mean.
            aggregate={"clip": {"norm": 1.25 * math.sqrt(parameters)}, "max_weight": MAX_WEIGHT},
            secure={"task": "task.json", "helper": f"http://{address}"},
        )
        folder = config.parent
        task, store = write_task(binary, config), folder / "helper"
        flags = ["--dir", store, "--task", task, "--listen", address, "--log-level=warn"]
        helper = stack.enter_context(child(binary, "helper", "serve", *flags))
        helper.answer()
        leader = stack.enter_context(serve(setting, streamer, config))
        np.savez(folder / "fleet.npz", weights=fleet.weights, values=fleet.values)
        command = [sys.executable, PROGRAMS / "secure_devices.py", brokers(setting), leader.name, updates]
        devices = stack.enter_context(child(*command, folder, senders, ROUNDS))
        devices.answer()
        reader = stack.enter_context(closing(read_from_start(setting, updates)))

        def clocks() -> Result:
            return np.array([leader.server.cpu_seconds() + helper.cpu_seconds(), devices.cpu_seconds()])

        def run() -> Turn:
            began = clocks()
            devices.begin()
            own = float(devices.answer()) / ROUNDS
            server, device = (clocks() - began) / ROUNDS
            upload = record_bytes(reader, ROUNDS * senders) / ROUNDS
            return Turn(server, device, own, upload, np.load(folder / "mean.npy"))

        yield run


def write_task(binary: Path, config: Path) -> Path:
    """Also makes the helper's folder, beside the config."""
    key = subprocess.check_output([binary, "helper", "keygen", "--dir", config.parent / "helper"], text=True)
    task = config.parent / "task.json"
    task.write_bytes(subprocess.check_output([binary, "task", config, f"--helper-key={key.strip()}"]))
    return task


def read_from_start(setting: Setting, updates: str) -> Consumer:
    consumer = Consumer({"bootstrap.servers": brokers(setting), "group.id": "sizes", "enable.auto.commit": False})
    consumer.assign([TopicPartition(updates, partition, 0) for partition in range(PARTITIONS)])
    return consumer


def record_bytes(reader: Consumer, count: int) -> int:
    """An update of this size is one record, with no headers."""
    records = reader.consume(count, PATIENCE)
    if len(records) < count:
        sys.exit("the topic has too few records")
    return sum(len(record.key() or b"") + len(record.value() or b"") for record in records)


def by_flower(fleet: Fleet, senders: int, shares: int) -> Turn:
    # The other tables run without Flower.
    from flower_secagg import secure_round

    grid, mean = secure_round(fleet, senders, shares, threshold=shares // 2 + 1)
    return Turn(grid.server_seconds, grid.device_seconds, grid.device_seconds, grid.upload_bytes, mean)


def error(turn: Turn, plain: Result) -> float:
    return float(np.abs(turn.mean - plain).max() / np.abs(plain).max())


def measure(setting: Setting, fleet: Fleet, senders: int, plain: Result, turns: int) -> dict[str, list[Turn]]:
    with by_streamer(setting, fleet, senders) as ours:
        peers = {f"Flower, {shares} shares": partial(by_flower, fleet, senders, shares) for shares in SHARES}
        field: dict[str, Callable[[], Turn]] = {STREAMER: ours, **peers}
        # These only warm up. A whole round of Flower's would take many seconds.
        ours()
        by_flower(Fleet.draw(5, 10), senders=5, shares=3)
        taken: dict[str, list[Turn]] = {name: [] for name in field}
        for _ in range(turns):
            for name, run in field.items():
                turn = run()
                if not error(turn, plain) <= TOLERANCE:
                    sys.exit(f"{name} is off the plain mean by {error(turn, plain):.2g} of its largest element")
                taken[name].append(turn)
    return taken


def print_row(title: str, cells: Iterable[str]) -> None:
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def verdict(met: bool, judged: bool) -> str:
    return ("met" if met else "MISSED") if judged else "not judged"


def print_cpu(side: str, costs: list[list[float]], target: int, judged: bool) -> None:
    """The costs are each contender's, with Streamer's first."""
    medians = [statistics.median(each) for each in costs]
    cells = [f"{statistics.median(each):.2f} ({min(each):.2f}–{max(each):.2f})" for each in costs]
    print_row(f"{side} CPU, ms", cells)
    ratios = [median / medians[0] for median in medians[1:]]
    cells = [f"{ratio:.1f}× {verdict(ratio >= target, judged)}" for ratio in ratios]
    print_row(f"The same over Streamer's, at least {target}×", ["", *cells])


def compare(setting: Setting, turns: int) -> None:
    clients, parameters = (30, 10_000) if setting.quick else (CLIENTS, PARAMETERS)
    fleet, senders, judged = Fleet.draw(clients, parameters), clients - clients // 10, not setting.quick
    plain = np.average(fleet.values[:senders].astype(np.float64), axis=0, weights=fleet.weights[:senders])
    taken = measure(setting, fleet, senders, plain, turns)

    print(f"Secure aggregation of {clients} clients × {parameters:,}, of which {clients - senders} drop out.")
    print(f"{kafka_version(setting)}; Flower {version('flwr')}, with a majority of the shares as its threshold.\n")
    print_row("For each update", taken)
    print("|---" * (1 + len(taken)) + "|")
    server = [[1e3 * turn.server_seconds / senders for turn in each] for each in taken.values()]
    print_cpu("Server", server, SERVER_TARGET, judged)
    device = [[1e3 * turn.device_seconds / senders for turn in each] for each in taken.values()]
    print_cpu("Device", device, DEVICE_TARGET, judged)
    # Flower's devices have no transport, so this is the same work. The target stays with all that a device pays.
    own = [[1e3 * turn.device_own_seconds / senders for turn in each] for each in taken.values()]
    print_cpu("Without transport, device", own, DEVICE_TARGET, judged=False)
    ours, *theirs = (each[-1].upload_bytes / fleet.values[:senders].nbytes for each in taken.values())
    uploads = [f"{ours:.3f}× {verdict(ours <= UPLOAD_TARGET, judged)}", *(f"{ratio:.3f}×" for ratio in theirs)]
    print_row(f"Upload over its float32 values, at most {UPLOAD_TARGET}×", uploads)
    errors = [max(error(turn, plain) for turn in each) for each in taken.values()]
    print_row("Error over the plain mean's largest element", [f"{each:.1e}" for each in errors])
    print()
