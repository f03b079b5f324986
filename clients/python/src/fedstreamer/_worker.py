"""Does a device's tasks with its train and evaluate functions."""

import inspect
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from . import _modules
from ._deadline import Deadline
from ._quantize import Quantize, checked_bits
from ._release import Release
from ._task import Attributes, Only, Task
from ._tensors import Array, Deltas, Variables, as_loaded, is_float, subtract, to_arrays, unrounded
from ._top_k import TopK
from ._update import Kind
from .errors import NotFound, Rejected

if TYPE_CHECKING:
    from ._client import Client

Train = Callable[..., tuple[Variables, float, Mapping[str, Any]]]
Evaluate = Callable[..., tuple[float, Mapping[str, Any]]]


class Module(Protocol):
    def state_dict(self) -> Any: ...


Torch = bool | Module

# Under the idle timeouts of common proxies.
_HOLD_SECONDS = 45.0

NO_EVALUATION = "a device that pins a task does not evaluate, since a report travels in the clear"

log = logging.getLogger("fedstreamer")


class CannotEvaluate(Exception):
    """Lets an adapter say what it finds out only by trying."""


class Worker:
    def __init__(
        self,
        client: "Client",
        train: Train | None,
        evaluate: Evaluate | None,
        *,
        attributes: Attributes | Callable[[], Attributes] | None = None,
        torch: Torch = False,
        quantize: Quantize = False,
        top_k: TopK | None = None,
        fetch: Callable[[int], Release] | None = None,
        returns: Kind = "values",
    ) -> None:
        if train is None and evaluate is None:
            raise ValueError("a device needs a train function or an evaluate function")
        self._masks = client._masker is not None
        if self._masks and train is None:
            raise ValueError(NO_EVALUATION)
        client._check_top_k(top_k)
        if not callable(quantize):
            checked_bits(quantize)
        self._client, self._train, self._evaluate = client, train, None if self._masks else evaluate
        self._attributes, self._torch, self._quantize = attributes, torch, quantize
        self._top_k, self._returns = top_k, returns
        self._fetch = fetch or client.fetch_round
        # A device often trains from the release that it has just evaluated. A given `fetch` has its own cache.
        self._held: Release | None = None
        self._keeps = fetch is None
        # How many updates it has given up for NaN or an infinity, by round.
        self.non_finite: Counter[int | None] = Counter()

    @property
    def evaluates(self) -> bool:
        return self._evaluate is not None

    def check_in(self, wait: float = _HOLD_SECONDS, timeout: float | None = None) -> Task:
        attributes = self._attributes() if callable(self._attributes) else self._attributes
        only: Only | None = "evaluate" if self._train is None else "train" if self._evaluate is None else None
        return self._client.check_in(attributes, only=only, wait=wait, timeout=timeout)

    def tasks(self, timeout: float | None, wait: float = _HOLD_SECONDS) -> Iterator[Task]:
        """Yields every answer, and pauses after one that says to wait."""
        deadline, newest, warned = Deadline(timeout), -1, False
        while True:
            task = self.check_in(wait, deadline.left())
            yield task
            if task.kind != "wait" or task.release > newest >= 0:
                deadline = Deadline(timeout)
            newest = max(newest, task.release)
            if task.reason == "budget" and not warned:
                warned = True
                log.warning("The privacy budget is spent. Waiting in case an operator raises it")
            if task.kind == "wait":
                if deadline.passed():
                    raise TimeoutError(f"the device got no task and saw no new release in time: {task.detail}")
                log.info("Waiting %.1f s: %s", task.retry_after, task.detail)
                time.sleep(min(task.retry_after, deadline.left()))

    def releases_as_tasks(self, timeout: float | None) -> Iterator[Task]:
        """Stands in for check-ins. The tasks ask for values, since a release does not list `as_values`."""
        for release in self._client.follow(timeout=timeout):
            self._held = release
            yield Task("train", release.round, round=release.round + 1, config=release.config, updates="values")

    def do(self, task: Task) -> None:
        """Gives the task up unless its update or report is sent."""
        try:
            self._do(task)
        except CannotEvaluate:
            self._evaluate = None
        finally:
            self._client.give_up()

    def _do(self, task: Task) -> None:
        function: Callable[..., Any] | None = self._train if task.kind == "train" else self._evaluate
        if function is None:
            # The task was given before the device said what it can do.
            return
        self._client._check_can_send()
        if task.kind == "train":
            self._client._check_top_k(self._top_k, task.updates)
        release = self._held if self._held and self._held.round == task.release else None
        self._held = None
        try:
            release = release or self._fetch(task.release)
        except NotFound as error:
            if task.release == 0:
                raise NotFound(f"{error}; the pipeline needs model.init, and a release to its model topic") from error
            log.warning("Giving up a task: %s", error)
            return
        # A given `fetch` goes past the client.
        self._client._note_variables(release)
        result = function(self._model(release), task.config, **({"task": task} if _takes_task(function) else {}))
        if task.kind == "evaluate":
            self._client.report(task.release, *_checked(result, "evaluate", ("weight", "metrics")))
            self._held = release if self._keeps else None
            return
        trained, weight, metrics = _checked(result, "train", ("model", "weight", "metrics"))
        if _modules.is_module(trained):
            trained = _modules.trained_values(trained, release)
        if self._returns == "values":
            # A client that masks subtracts the release itself.
            kind = "values" if self._masks else task.updates
            update = _update(trained, release, kind, task.as_values)
        else:
            update, kind = to_arrays(trained), self._returns
        try:
            self._client.send(
                update,
                round=task.round,
                weight=weight,
                metrics=metrics,
                updates=kind,
                quantize=self._quantize,
                top_k=self._top_k,
            )
        except Rejected as refusal:
            if refusal.reason != "non_finite":
                raise
            self.non_finite[task.round] += 1
            log.warning("Giving up round %s: %s", task.round, refusal.detail)

    def _model(self, release: Release) -> Any:
        if _modules.is_module(self._torch):
            release.load_into(self._torch)
            return self._torch
        return release.state_dict() if self._torch else release.arrays()


def _takes_task(function: Callable[..., Any]) -> bool:
    return "task" in inspect.signature(function).parameters


def _checked(result: Any, function: str, members: tuple[str, ...]) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != len(members) or not isinstance(result[-1], Mapping):
        is_sequence = isinstance(result, tuple | list)
        got = f"({', '.join(type(member).__name__ for member in result)})" if is_sequence else type(result).__name__
        raise TypeError(f"{function} must return ({', '.join(members)}), with the metrics in a dict, not {got}")
    return tuple(result)


def _update(trained: Variables, release: Release, kind: Kind | None, as_values: Iterable[str]) -> dict[str, Array]:
    if isinstance(trained, Deltas):
        raise TypeError("train must return the trained values: the loop subtracts the release where it must")
    update, as_values = to_arrays(trained), set(as_values)
    for name, after in update.items():
        before = release.model.get(name)
        if before is None or (release.lora == "product" and "lora_" in name):
            continue
        if after.shape != before.shape:
            raise ValueError(f"train returned {name!r} with shape {after.shape}, but the model's is {before.shape}")
        if kind in ("deltas", "gradients") and is_float(before) and name not in as_values:
            loaded = as_loaded(before, after)
            update[name] = subtract(after, loaded) if kind == "deltas" else subtract(loaded, after)
        else:
            # Plain tensors do not say which of them are statistics.
            update[name] = unrounded(after, before, statistic=True)
    return update
