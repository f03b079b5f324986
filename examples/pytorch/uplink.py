"""Trains with dense, sparse and 4-bit updates from the same seeds, and compares the bytes sent and the accuracy."""

import argparse
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import device
import fashion
import fedstreamer
import torch
from federate import DEVICES, ROUNDS, Fleet, check_inputs, free_port
from torch import Tensor

LEAST_CUT, MOST_POINTS_LOST = 20, 1.0


class Form(NamedTuple):
    share: float | None
    quantize: int


DENSE, SPARSE = "dense", "top 3.5%, 8-bit"
FORMS = {DENSE: Form(None, False), "4-bit": Form(None, 4), SPARSE: Form(0.035, 8)}


class Meter:
    """A TCP relay before the gateway. It counts all that devices send, with HTTP's headers and their fetches."""

    def __init__(self, fleet: Fleet) -> None:
        self._listener = fleet.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._gateway = ("127.0.0.1", int(fleet.address.rpartition(":")[2]))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sizes: list[int] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        with suppress(OSError), near, socket.create_connection(self._gateway) as far:
            threading.Thread(target=self._copy, args=(far, near, []), daemon=True).start()
            self._copy(near, far, self.sizes)

    @staticmethod
    def _copy(source: socket.socket, target: socket.socket, sizes: list[int]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sizes.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def start(fleet: Fleet, model: torch.nn.Module) -> None:
    fleet.write_files(model)
    fleet.env["BROKERS"] = brokers = f"127.0.0.1:{free_port()}"
    fleet.start(fleet.streamer, "broker", "--listen", brokers, "--data", fleet.folder / "kafka", "--log-level", "error")
    # With no deadline every device counts in every round, so a seed decides the result.
    settings = ["--set", "model.updates=deltas", "--set", f"rounds={{goal: {DEVICES}}}"]
    fleet.start_streamer("run", *settings)
    fleet.start_streamer("gateway", *settings)


def federate(fleet: Fleet, form: Form, seed: int, shares: list[tuple[Tensor, Tensor]]) -> tuple[torch.nn.Module, float]:
    """Gives the last release's network, and the bytes that a device sent in a round."""
    torch.manual_seed(seed)
    model = fashion.network()
    start(fleet, model)
    observer = fleet.enter_context(fedstreamer.GatewayClient(f"http://{fleet.address}", fleet.token("observer")))
    observer.fetch(timeout=300)
    meter = Meter(fleet)
    tokens = [fleet.token(f"device-{index}") for index in range(DEVICES)]
    clients = [fleet.enter_context(fedstreamer.GatewayClient(meter.url, token)) for token in tokens]
    top_ks = [fedstreamer.TopK(form.share) if form.share else None for _ in clients]
    for round in range(1, ROUNDS + 1):
        for client, top_k, (images, labels) in zip(clients, top_ks, shares, strict=True):
            release = client.fetch(round - 2, timeout=300)
            model.load_state_dict(release.state_dict())
            loss = device.train(model, images, labels)
            client.send(
                fedstreamer.deltas(model.state_dict(), release.model, untrainable="*.running_*"),
                round=round,
                weight=device.BATCH * device.STEPS,
                metrics={"loss": loss},
                quantize=form.quantize,
                top_k=top_k,
            )
    model.load_state_dict(observer.fetch(ROUNDS - 1, timeout=300).state_dict())
    return model, sum(meter.sizes) / (DEVICES * ROUNDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streamer", default="./streamer", help="the binary (default: %(default)s)")
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN_DATA, help="a folder with the four .gz files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    check_inputs(parser, options)
    torch.set_num_threads(1)
    shares = [fashion.read(options.data, "train", slice(index, None, DEVICES)) for index in range(DEVICES)]
    test = fashion.read(options.data, "t10k")
    sizes, points = {}, {}
    for label, form in FORMS.items():
        runs = []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder), options.streamer, options.data) as fleet:
                model, size = federate(fleet, form, seed, shares)
            runs.append((size, 100 * fashion.accuracy(model, *test)))
        sizes[label], points[label] = map(mean, zip(*runs, strict=True))
        print(
            f"{label}: {sizes[label]:,.0f} bytes a device and round, {sizes[DENSE] / sizes[label]:.1f} times less, "
            f"accuracy {points[label]:.2f}% ({', '.join(f'{accuracy:.2f}' for _, accuracy in runs)})",
            flush=True,
        )
    if sizes[DENSE] / sizes[SPARSE] < LEAST_CUT or points[DENSE] - points[SPARSE] > MOST_POINTS_LOST:
        sys.exit(f"Sparse updates must send {LEAST_CUT} times less, and lose at most {MOST_POINTS_LOST:g} point.")


if __name__ == "__main__":
    main()
