"""Trains a BatchNorm network on Fashion-MNIST through the gateway and Kafka, with faults, and checks the result."""

import argparse
import csv
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import fashion
import fedstreamer
import torch
from safetensors.torch import load_file

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
DEVICES, ROUNDS, TARGET = 4, 12, 0.85
# The rounds that a device sits out.
ABSENCES = {1: [3], 2: [3, 7]}
# The releases after which a process gets kill -9.
KILL_SERVER_AFTER, KILL_DEVICE_AFTER = 5, 9


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Fleet(ExitStack):
    """The processes of one run, which end with it."""

    def __init__(self, folder: Path, streamer: str, data: Path) -> None:
        super().__init__()
        self.folder, self.streamer, self.data = folder, streamer, data
        self.config, self.address = folder / "streamer.yaml", f"127.0.0.1:{free_port()}"
        self.env = os.environ | {"PIPELINE": f"fashion-{secrets.token_hex(4)}", "GATEWAY": self.address}

    def write_files(self, model: torch.nn.Module) -> None:
        shutil.copy(HERE / "streamer.yaml", self.config)
        (self.folder / "gateway.secret").touch(0o600)
        (self.folder / "gateway.secret").write_text(secrets.token_hex(32))
        fedstreamer.save_model(self.folder / "model.safetensors", model.state_dict())

    def start(self, *command: str | Path, **env: str) -> subprocess.Popen[bytes]:
        process = self.enter_context(subprocess.Popen(command, env=self.env | env))
        self.callback(process.kill)
        return process

    def start_kafka(self) -> str:
        script: list[str | Path] = [ROOT / "scripts/kafka.sh", "--dir", self.folder / "kafka"]
        self.callback(subprocess.run, [*script, "kill"])
        return subprocess.check_output([*script, "--port", "39092", "--brokers", "1", "start"], text=True).strip()

    def start_streamer(self, command: str, *flags: str) -> subprocess.Popen[bytes]:
        return self.start(self.streamer, command, self.config, "--log-level", "warn", *flags)

    def token(self, client: str) -> str:
        return subprocess.check_output(
            [self.streamer, "token", self.config, "--client", client], env=self.env, text=True
        )

    def start_device(self, index: int) -> subprocess.Popen[bytes]:
        flags = ["--index", index, "--of", DEVICES, "--data", self.data, "--absent", *ABSENCES.get(index, [])]
        command = [sys.executable, HERE / "device.py", f"http://{self.address}", *flags]
        return self.start(*map(str, command), STREAMER_TOKEN=self.token(f"device-{index}"), OMP_NUM_THREADS="1")


def train(fleet: Fleet) -> None:
    fleet.write_files(fashion.network())
    server = fleet.start_streamer("run", "--rounds", str(ROUNDS))
    fleet.start_streamer("gateway")
    devices = [fleet.start_device(index) for index in range(DEVICES)]

    with fedstreamer.GatewayClient(f"http://{fleet.address}", fleet.token("observer")) as observer:

        def watch(after: int, until: int) -> int:
            while after < until:
                release = observer.fetch(after, timeout=300)
                if (after := release.round) > 0:
                    print(f"round {after}: {release.stats['clients']} devices, loss {release.metrics['loss']:.3f}")
            return after

        seen = watch(-1, KILL_SERVER_AFTER)
        print("kill -9 the server, and start it again")
        server.kill()
        server.wait()
        server = fleet.start_streamer("run", "--rounds", str(ROUNDS))
        seen = watch(seen, KILL_DEVICE_AFTER)
        print("kill -9 a device, for good")
        devices[-1].kill()
        watch(seen, ROUNDS)
    if server.wait(120) != 0:
        sys.exit("The server failed.")


def check(folder: Path, data: Path) -> None:
    with (folder / "metrics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    if [int(row["key"]) for row in rows] != list(range(1, ROUNDS + 1)):
        sys.exit("metrics.csv does not hold each round once.")
    if all(int(row["stats/clients"]) == DEVICES for row in rows):
        sys.exit("No round went without a device.")
    model = fashion.network()
    model.load_state_dict(load_file(folder / f"models/release_{ROUNDS}.safetensors"), strict=True)
    accuracy = fashion.accuracy(model, *fashion.read(data, "t10k"))
    print(f"release_{ROUNDS}.safetensors loads strictly, and its test accuracy is {accuracy:.2%}.")
    if accuracy < TARGET:
        sys.exit(f"That is below {TARGET:.0%}.")


def check_inputs(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if not (options.data / "train-images-idx3-ubyte.gz").exists():
        parser.error(f"{options.data} lacks Fashion-MNIST: apt-get install dataset-fashion-mnist, or give --data")
    if shutil.which(options.streamer) is None:
        parser.error(f"{options.streamer} is missing: go build ./cmd/streamer, or give --streamer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streamer", default="./streamer", help="the binary (default: %(default)s)")
    parser.add_argument("--brokers", help="a Kafka cluster; without it, scripts/kafka.sh starts one")
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN_DATA, help="a folder with the four .gz files")
    parser.add_argument("--dir", type=Path, help="a new folder in which to keep the config, models and metrics")
    options = parser.parse_args()
    check_inputs(parser, options)
    if options.dir is not None and options.dir.exists():
        parser.error(f"{options.dir} exists already")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.dir or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        with Fleet(folder, options.streamer, options.data) as fleet:
            fleet.env["BROKERS"] = options.brokers or fleet.start_kafka()
            train(fleet)
        check(folder, options.data)


if __name__ == "__main__":
    main()
