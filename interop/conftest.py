"""Fixtures that run the real binary against a real broker.

STREAMER_BIN names a built binary and STREAMER_TEST_BROKERS a cluster. Without
them the tests build the binary and use its embedded broker.
"""

import os
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
IN_CI = os.environ.get("CI") == "true"


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(timeout=30)
    finally:
        process.kill()


@pytest.fixture(scope="session")
def streamer(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if built := os.environ.get("STREAMER_BIN"):
        return Path(built).resolve()
    binary = tmp_path_factory.mktemp("bin") / "streamer"
    subprocess.run(["go", "build", "-o", binary, "./cmd/streamer"], cwd=ROOT, check=True)
    return binary


@pytest.fixture(scope="session")
def brokers(streamer: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    if external := os.environ.get("STREAMER_TEST_BROKERS"):
        yield external
        return
    if IN_CI:
        pytest.fail("CI must test against Apache Kafka: set STREAMER_TEST_BROKERS")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    process = subprocess.Popen(
        [streamer, "broker", "--listen", f"{host}:{port}", "--data", tmp_path_factory.mktemp("broker")]
    )
    try:
        give_up = time.monotonic() + 60
        while not accepts(host, port):
            assert process.poll() is None and time.monotonic() < give_up, "the embedded broker did not start"
            time.sleep(0.05)
        yield f"{host}:{port}"
    finally:
        stop(process)


@pytest.fixture(scope="session")
def promtool() -> Callable[..., None]:
    """Runs Prometheus's own checker, which must find no fault."""
    program = shutil.which("promtool")
    if program is None:
        (pytest.fail if IN_CI else pytest.skip)("promtool is not on PATH")

    def run(*arguments: str | Path, stdin: str = "") -> None:
        command = [str(program), *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def accepts(host: str, port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex((host, port)) == 0


@pytest.fixture
def name() -> str:
    """A pipeline name that no other test on the cluster uses."""
    return f"interop-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def spawn(streamer: Path) -> Iterator[Callable[..., subprocess.Popen[bytes]]]:
    """Starts the binary in the background, until the test ends."""
    processes: list[subprocess.Popen[bytes]] = []

    def start(*arguments: str | Path, env: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
        processes.append(subprocess.Popen([streamer, *arguments], env=os.environ | (env or {})))
        return processes[-1]

    yield start
    for process in processes:
        stop(process)
