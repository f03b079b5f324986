"""One simulation, from its config to its history."""

import operator
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .._client import Client
from .._plan import is_held_out
from .._quantize import Quantize
from .._release import Release
from .._task import Attributes
from .._top_k import TopK
from .._worker import Evaluate, Torch, Train, Worker
from ..errors import NotFound, StreamerError
from .binary import Server, run_command
from .fleet import MAX_THREADS, Fleet, allow_connections, device_id
from .history import History, Rounds, read_rounds
from .settings import EVALUATION_CSV, TRAINING_CSV, Config, Initial, Settings


def simulate(
    config: Config,
    train: Train,
    evaluate: Evaluate | None = None,
    *,
    devices: int,
    model: Initial | None = None,
    overrides: Mapping[str, Any] | None = None,
    attributes: Callable[[int], Attributes] | None = None,
    torch: Torch = False,
    quantize: Quantize = False,
    top_k: float | None = None,
    timeout: float | None = 30,
) -> History:
    """Runs a config, a file's or a dict, with virtual devices until its `stop`.

    The functions are those of `Client.work`. They run one at a time on the calling thread, and
    `task.device` is the device's number. `overrides` has dotted keys, as `--set` does, and `model`
    takes the place of `model.init`. The run fails if no device gets a task for `timeout` seconds.
    `top_k` is the share for a `TopK`, of which each device gets its own.
    """
    if operator.index(devices) < 1:
        raise ValueError(f"devices must be 1 or more, not {devices}")

    def make_worker(device: int, client: Client, fetch: Callable[[int], Release]) -> Worker:
        stated = None if attributes is None else attributes(device)
        own = None if top_k is None else TopK(top_k)
        return Worker(
            client, train, evaluate, attributes=stated, torch=torch, quantize=quantize, top_k=own, fetch=fetch
        )

    with ExitStack() as stack:
        _exit_on_sigterm(stack)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamer-simulation-")))
        settings = Settings(config, overrides or {}, model, folder)
        _check_evaluation(settings, evaluate)
        held_out = check_fleet(settings, devices)
        for warning in settings.warnings:
            warnings.warn(warning, stacklevel=2)
        allow_connections(devices)
        # Its threads end only once the gateway has, so it must close after that.
        threads = stack.enter_context(ThreadPoolExecutor(min(devices, MAX_THREADS), "virtual-device"))

        # A broker of its own outlives `run`, so the last releases can still be fetched.
        broker = Server(stack, folder, "broker", "--listen", "127.0.0.1:0", "--data", str(folder / "broker"))
        arguments = settings.arguments(broker.address())
        pipeline, gateway = Server(stack, folder, "run", *arguments), Server(stack, folder, "gateway", *arguments)
        fleet = Fleet(stack, threads, gateway.address(), devices, make_worker)

        def watch() -> None:
            broker.check()
            gateway.check()
            pipeline.check(may_end=True)
            if devices - held_out - len(fleet.diverged) < settings.least_updates:
                raise _divergence(fleet)
            if (held_out or devices) - len(fleet.only_train) < settings.least_reports:
                raise ValueError(
                    f"the Flower client of virtual device {min(fleet.only_train)} has no evaluate function, so too few "
                    'can report: give it one, or overrides={"evaluation": None}'
                )

        if (last := fleet.work(watch, timeout)) is None:
            if fleet.diverged:
                raise _divergence(fleet)
            status = run_command("status", *arguments)
            raise StreamerError(
                f"none of the {devices} devices got a task for {timeout:g} s, and {held_out} are held out. Too few may "
                "be free for rounds.goal or evaluation.goal, or timeout may be below a deadline."
                f"\n{status.stdout or status.stderr}".strip()
            )
        pipeline.wait()
        stable = None
        with suppress(NotFound):
            stable = fleet.observer.fetch_stable()
        training, evaluation = read_rounds(folder / TRAINING_CSV), read_rounds(folder / EVALUATION_CSV)
        _drop_unreported(evaluation, fleet.reported())
        return History(training, evaluation, fleet.observer.fetch_round(last), stable)


def _divergence(fleet: Fleet) -> StreamerError:
    return StreamerError(
        f"training diverged in round {fleet.round}: every update of {len(fleet.diverged)} of the devices "
        "held NaN or an infinity"
    )


def _exit_on_sigterm(stack: ExitStack) -> None:
    """By default the signal ends Python with no clean-up, and the servers would run on."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)


def _check_evaluation(settings: Settings, evaluate: Evaluate | None) -> None:
    if settings.evaluates and evaluate is None:
        raise ValueError('the config has evaluation: give an evaluate function, or overrides={"evaluation": None}')
    if evaluate is not None and not settings.evaluates:
        warnings.warn("evaluate is never called, since the config has no evaluation.goal", stacklevel=3)


def check_fleet(settings: Settings, devices: int) -> int:
    """Refuses a fleet with which no round or no evaluation could close, and gives the number that is held out."""
    held_out = sum(is_held_out(device_id(device), settings.holdout) for device in range(devices))
    trainers, evaluators, fleet = devices, devices, f"devices is {devices}"
    if settings.holdout:
        trainers, evaluators = devices - held_out, held_out
        fleet = f"evaluation.holdout takes {held_out} of the {devices} devices, by a hash of their ids"
    if trainers < settings.least_updates:
        raise ValueError(f"a round needs {settings.least_updates} to train, but {fleet}: see rounds.goal")
    if evaluators < settings.least_reports:
        raise ValueError(f"an evaluation needs {settings.least_reports} to report, but {fleet}: see evaluation.goal")
    return held_out


def _drop_unreported(evaluation: Rounds, reported: set[str]) -> None:
    """Under privacy the server releases each metric of evaluation.clamp, as mere noise if no report had it."""
    released = {name for values in evaluation.values() for name in values if not name.startswith("stats/")}
    if not (unreported := released - reported):
        return
    warnings.warn(
        f"no device reported {', '.join(sorted(unreported))}, so the history leaves that out. Under privacy only the "
        f"metrics of evaluation.clamp are released, and the devices reported {', '.join(sorted(reported))}",
        stacklevel=3,
    )
    for values in evaluation.values():
        for name in unreported:
            values.pop(name, None)
