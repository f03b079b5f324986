"""Virtual devices. They wait for tasks on a pool of threads, and the caller's thread does the tasks."""

import random
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import lru_cache
from queue import Empty, SimpleQueue
from typing import Any

from .._client import Client
from .._deadline import Deadline
from .._gateway import GatewayClient
from .._release import Release
from .._task import Task
from .._tensors import flatten
from .._worker import Worker

# More threads than this starve the one that trains, so the devices of a larger fleet ask in short turns.
MAX_THREADS = 512
_HOLD_SECONDS, _TURN_SECONDS = 45.0, 1.0
_WATCH_SECONDS = 0.1
# Tasks for a few releases are out at once, in async rounds and beside an evaluation.
_RELEASES_KEPT = 4
# The server gives a device no more tasks than this for one round.
_TRIES = 3


def device_id(device: int) -> str:
    return f"device-{device}"


class LocalClient(GatewayClient):
    def __init__(self, url: str, client_id: str) -> None:
        super().__init__(url, client_id=client_id, retry_for=30, trust_env=False)
        self.reported: set[str] = set()

    def report(self, release: int | Release, weight: float, metrics: Mapping[str, Any]) -> None:
        super().report(release, weight, metrics)
        self.reported.update(name for name, _ in flatten(metrics))

    def close(self) -> None:
        """Also keeps a check-in on another thread from trying a gateway that has gone."""
        self._session.stop_retrying()
        super().close()


MakeWorker = Callable[[int, Client, Callable[[int], Release]], Worker]


class Fleet:
    def __init__(
        self, stack: ExitStack, threads: ThreadPoolExecutor, url: str, devices: int, make_worker: MakeWorker
    ) -> None:
        """`make_worker` gives a device's worker from its number, its client and a way to fetch releases."""
        self.observer = stack.enter_context(LocalClient(url, "observer"))
        fetch = lru_cache(_RELEASES_KEPT)(self.observer.fetch_round)
        self._clients = [stack.enter_context(LocalClient(url, device_id(device))) for device in range(devices)]
        self._workers = [make_worker(device, client, fetch) for device, client in enumerate(self._clients)]
        self._threads, self._wait = threads, _HOLD_SECONDS if devices <= MAX_THREADS else _TURN_SECONDS
        self._answers: SimpleQueue[tuple[int, Future[Task]]] = SimpleQueue()
        # The devices that turned out to have no evaluate function.
        self.only_train: set[int] = set()
        # The newest round to train for, and the devices whose every try at it was not finite.
        self.round, self.diverged = 0, set[int]()

    def work(self, watch: Callable[[], None], timeout: float | None) -> int | None:
        """Gives the last release's round, or None if no task came for `timeout` seconds. `watch` may raise."""
        # The first tasks go to whoever asks first.
        for device in random.SystemRandom().sample(range(len(self._workers)), len(self._workers)):
            self._check_in(device)
        patience, simulation = Deadline(timeout), object()
        while not (patience.passed() and self._answers.empty()):
            watch()
            try:
                device, answer = self._answers.get(timeout=_WATCH_SECONDS)
            except Empty:
                continue
            task = answer.result()
            if task.kind == "done":
                return task.release
            if task.kind != "wait":
                try:
                    self._workers[device].do(replace(task, device=device, _simulation=simulation))
                except Exception as error:
                    error.add_note(f"in virtual device {device}, on a task to {task.kind} with release {task.release}")
                    raise
                self._note(device, task)
                patience = Deadline(timeout)
            # The gateway has held the request, so there is no need to pause.
            self._check_in(device)
        return None

    def reported(self) -> set[str]:
        """Gives the name of every metric that an evaluation's report had."""
        return {name for client in self._clients for name in client.reported}

    def _note(self, device: int, task: Task) -> None:
        worker = self._workers[device]
        if task.kind == "evaluate" and not worker.evaluates:
            self.only_train.add(device)
        if task.round is not None and task.round > self.round:
            self.round, self.diverged = task.round, set()
        if worker.non_finite[self.round] >= _TRIES:
            self.diverged.add(device)

    def _check_in(self, device: int) -> None:
        future = self._threads.submit(self._workers[device].check_in, self._wait)
        future.add_done_callback(lambda answer: self._answers.put((device, answer)))


def allow_connections(devices: int) -> None:
    """Raises the limit on open files, which is often 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := devices + 1024):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
