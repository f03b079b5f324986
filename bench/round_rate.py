"""The row that runs round after round with Python clients that train nothing.

Each client is a process, and sends back the model plus a fixed vector. So a model divided by its round is the
weighted mean of those vectors, unless an update was lost or made from a stale model.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
from deployment import PATIENCE, PROGRAMS, QUIET_FLOWER, brokers, child, free_port, kafka_version, pipeline, topic
from fleet import Fleet
from harness import STREAMER, Contender, Field, Result, Row, Setting, Version

CLIENTS, PARAMETERS, ROUNDS = 10, 1_000, 200


@contextmanager
def by_streamer(setting: Setting, streamer: Version, fleet: Path, clients: int, rounds: int) -> Iterator[Contender]:
    with ExitStack() as stack:
        updates = stack.enter_context(topic(setting))
        running = stack.enter_context(pipeline(setting, streamer, updates, clients, PARAMETERS, files=False))
        command = [sys.executable, PROGRAMS / "streamer_device.py", brokers(setting), running.name, updates]
        own_client = {"PYTHONPATH": str(streamer.tree / "clients/python/src")}
        devices = [
            stack.enter_context(child(*command, fleet, client, rounds, environment=own_client))
            for client in range(clients)
        ]

        def run() -> tuple[float, Result]:
            began = time.perf_counter()
            for device in devices:
                device.begin()
            answers = [device.answer() for device in devices]
            return 1e3 * (time.perf_counter() - began) / rounds, np.array(answers[0].split(), float)

        yield run


@contextmanager
def flower_grpc(fleet: Path, clients: int, rounds: int) -> Iterator[Contender]:
    port, program = free_port(), [sys.executable, PROGRAMS / "flower_grpc.py"]
    with ExitStack() as stack:
        server = stack.enter_context(child(*program, "server", port, fleet, clients, rounds))
        await_listener(port)
        for client in range(clients):
            stack.enter_context(child(*program, "client", port, fleet, client))

        def run() -> tuple[float, Result]:
            began = time.perf_counter()
            server.begin()
            answer = server.answer()
            return 1e3 * (time.perf_counter() - began) / rounds, np.array(answer.split(), float)

        yield run


def by_superlink(folder: Path, fleet: Path, clients: int) -> tuple[float, Result]:
    """Deploys a SuperLink and its SuperNodes, and times the app's second round."""
    home, port, tools = folder / "flower", free_port(), Path(sys.executable).parent
    app, answer = shutil.copytree(PROGRAMS / "flower_app", home / "app"), home / "answer"
    (home / "config.toml").write_text(f'[superlink.bench]\naddress = "127.0.0.1:{port}"\ninsecure = true\n')
    environment = QUIET_FLOWER | {"FLWR_HOME": str(home), "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    with ExitStack() as stack:

        def start(tool: str, own_port: int, *flags: str) -> None:
            command = [tool, "--insecure", "--host=127.0.0.1", f"--port={own_port}", *flags]
            stack.enter_context(child(*command, environment=environment, logs=True))

        start("flower-superlink", port, "--disable-runtime-dependency-installation")
        await_listener(port)
        for client in range(clients):
            start("flower-supernode", free_port(), f"--superlink=127.0.0.1:{port}", f"--node-config=client={client}")
        settings = f"clients={clients} fleet='{fleet}' answer='{answer}'"
        command = [tools / "flwr", "run", app, "bench", "--run-config", settings]
        subprocess.run(
            [str(part) for part in command], env=os.environ | environment, check=True, stdout=subprocess.DEVNULL
        )
        give_up = time.monotonic() + PATIENCE
        while not answer.exists():
            if time.monotonic() > give_up:
                sys.exit("the Flower app did not finish")
            time.sleep(0.5)
    seconds, *result = np.loadtxt(answer)
    return 1e3 * seconds, np.array(result)


def await_listener(port: int) -> None:
    for _ in range(10 * PATIENCE):
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    sys.exit("Flower's server did not start")


@contextmanager
def field(setting: Setting) -> Iterator[Field]:
    clients, rounds = (2, 10) if setting.quick else (CLIENTS, ROUNDS)
    fleet, path = Fleet.draw(clients, PARAMETERS), setting.folder / "fleet.npz"
    np.savez(path, weights=fleet.weights, values=fleet.values)
    if setting.against:
        with ExitStack() as stack:
            yield {
                streamer.name: stack.enter_context(by_streamer(setting, streamer, path, clients, rounds))
                for streamer in setting.versions
            }
        return
    once: Field = {}
    if not setting.quick:
        # It takes seconds a round and polls while idle, so it runs once, before the others start.
        measured = by_superlink(setting.folder, path, clients)
        once["Flower (SuperLink, one round)"] = lambda: measured
    with (
        by_streamer(setting, setting.versions[0], path, clients, rounds) as ours,
        flower_grpc(path, clients, rounds) as theirs,
    ):
        yield {STREAMER: ours, "Flower (start_server)": theirs} | once


ROWS = [Row("rounds", f"{CLIENTS} Python clients × {PARAMETERS:,}", 10, field, unit="ms a round", turns=5)]


def versions(setting: Setting) -> list[str]:
    return [kafka_version(setting), f"Flower {version('flwr')}"]
