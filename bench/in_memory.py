"""The rows that start from serialized updates in memory, on one core."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from fleet import Fleet
from harness import STREAMER, Contender, Field, Result, Row, Setting, build
from route import Route, timed

HERE = Path(__file__).resolve().parent
COMPILER = os.environ.get("CC", "cc")
CONTENDER = "./bench/contender"


@dataclass(frozen=True)
class Work:
    clients: int
    parameters: int
    # A whole round by this aggregate.method, or else the kernel alone with this many updates a call.
    method: str = ""
    together: int = 0
    tensors: int = 1
    chunked: bool = False
    repeats: int = 1


@cache
def c_loop(folder: Path) -> Path:
    flags = ["-O3", "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"]
    subprocess.run([COMPILER, *flags, "-o", folder / "accumulate", HERE / "c" / "accumulate.c"], check=True)
    return folder / "accumulate"


@contextmanager
def one_core() -> Iterator[None]:
    """Child processes inherit the core. Only Linux can pin."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def program(command: list[object], result: Path) -> Iterator[Contender]:
    """Starts a contender that speaks the protocol in contender/main.go. The result's path goes last."""
    arguments = [str(argument) for argument in [*command, result]]
    environment = os.environ | {"GOMAXPROCS": "1"}
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=environment
    ) as process:

        def run() -> tuple[float, Result]:
            assert process.stdin and process.stdout
            process.stdin.write(b"\n")
            seconds = process.stdout.readline()
            if not seconds:
                sys.exit(f"{Path(arguments[0]).name} stopped with status {process.wait()}")
            return 1e3 * float(seconds), np.fromfile(result, "<f8")

        yield run


def routes(fleet: Fleet, method: str) -> dict[str, Route]:
    # A run with --against has no peers installed.
    from flower_routes import flower_routes

    if method != "mean":
        return flower_routes(fleet, method)
    # PyTorch takes seconds and hundreds of megabytes to import, which other rows should not pay.
    from flare_routes import flare_routes

    return flower_routes(fleet, method) | flare_routes(fleet)


@contextmanager
def field(name: str, work: Work, setting: Setting) -> Iterator[Field]:
    if setting.quick:
        work = replace(work, clients=work.clients // 5, parameters=work.parameters // 10)
    fleet = replace(
        Fleet.draw(work.clients // work.repeats, work.parameters), tensors=work.tensors, repeats=work.repeats
    )
    data = setting.folder / "updates"
    flags: list[object] = ["-parameters", work.parameters]
    if work.method:
        fleet.write_records(data, work.chunked)
        flags += ["-records", data, "-method", work.method, "-tensors", work.tensors]
    else:
        fleet.write_matrix(data)
        flags += ["-matrix", data, "-together", work.together]
    binaries = {streamer: build(streamer, CONTENDER) for streamer in setting.versions}
    with ExitStack() as stack:
        stack.enter_context(one_core())
        contenders: Field = {}
        for streamer, binary in binaries.items():
            command = [binary, *flags]
            if setting.profiles:
                suffix = "" if streamer.name == STREAMER else "-against"
                command += ["-profile", setting.profiles / f"{name}{suffix}.prof"]
            contenders[streamer.name] = stack.enter_context(program([*command, "-result"], streamer.folder / "result"))
        if not setting.against:
            contenders |= peers(work, fleet, data, stack)
        yield contenders


def peers(work: Work, fleet: Fleet, data: Path, stack: ExitStack) -> Field:
    if work.method:
        return {peer: timed(route) for peer, route in routes(fleet, work.method).items()}
    loop = program([c_loop(data.parent), data, work.parameters], data.parent / "peer-result")
    return {"C loop": stack.enter_context(loop)}


def row(name: str, target: float, work: Work, turns: int = Row.turns) -> Row:
    size = f"{work.clients:,} × {work.parameters:,}" + (f" in {work.tensors} tensors" if work.tensors > 1 else "")
    return Row(name, size, target, partial(field, name, work), turns=turns)


ROWS = [
    row("mean-small", 50, Work(10_000, 1_000, method="mean")),
    row("mean-large", 6, Work(1_000, 200_000, method="mean")),
    row("mean-chunked", 3, Work(50, 11_000_000, method="mean", tensors=100, chunked=True, repeats=5), turns=5),
    row("median", 10, Work(100, 1_000_000, method="median")),
    row("trimmed-mean", 10, Work(100, 1_000_000, method="trimmed_mean")),
    row("kernel-1-small", 0.9, Work(10_000, 1_000, together=1)),
    row("kernel-1-large", 0.9, Work(1_000, 200_000, together=1)),
    row("kernel-1-huge", 0.9, Work(50, 11_000_000, together=1), turns=5),
    row("kernel-8-small", 0.9, Work(10_000, 1_000, together=8)),
    row("kernel-8-large", 0.9, Work(1_000, 200_000, together=8)),
    row("kernel-8-huge", 0.9, Work(50, 11_000_000, together=8), turns=5),
]


def versions(setting: Setting) -> list[str]:
    def first_line(*command: str | Path) -> str:
        return subprocess.run(command, cwd=HERE, check=True, capture_output=True, text=True).stdout.splitlines()[0]

    contender = build(setting.versions[0], CONTENDER)
    return [
        f"{first_line('go', 'env', 'GOVERSION')} with {first_line(contender, '-describe')} kernels",
        f"Flower {version('flwr')} on Python {platform.python_version()} and NumPy {version('numpy')}",
        f"NVIDIA FLARE {version('nvflare')} with PyTorch {version('torch')}",
        first_line(COMPILER, "--version"),
    ]
