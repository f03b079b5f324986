"""What a device does, whichever way it reaches the pipeline."""

import operator
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from ._deadline import Deadline
from ._http import File
from ._quantize import Quantize
from ._release import Release, decode_release
from ._sync import Patterns, without_masks
from ._task import Attributes, CheckIn, Only, Task
from ._tensors import Deltas, Variables, is_float, to_arrays
from ._top_k import TopK
from ._update import Kind, encode, encode_report
from ._worker import NO_EVALUATION, Evaluate, Torch, Train, Worker, log
from .errors import NotFound, Rejected, StreamerError

if TYPE_CHECKING:
    from ._secure import Masker

# Bounds the last request of a device that is leaving.
_GIVE_UP_SECONDS = 2.0


@dataclass(frozen=True)
class Receipt:
    """Where Kafka stored an update. The pipeline may still reject it, as `late` for example."""

    topic: str
    partition: int
    offset: int
    update_id: str
    client_id: str | None


class Client(ABC):
    """A device's connection to a pipeline, for one thread."""

    client_id: str | None = None
    # The last task, and its id once it has ended. A check-in says how, since the pipeline may not have read that yet.
    _task: Task | None = None
    _finished = _gave_up = 0
    # The kind of update that the last release asked for.
    _takes: str | None = None
    # The last release's patterns of `sync`.
    _sync: Patterns = ()
    # The names of the last release's variables.
    _variables: frozenset[str] | None = None
    # Those that are factors of `lora: product`, which cannot have 4 bits.
    _factors: Collection[str] = ()
    # Whether the pipeline has said that it takes only masked updates.
    _secure = False
    _warned_of_kind = _warned_of_metrics = False
    # Set if the device pins a task of secure aggregation.
    _masker: "Masker | None" = None

    def _pin(self, task: File | None, enrolment: File | None) -> None:
        if task is None:
            if enrolment is not None:
                raise ValueError("an enrolment needs a task, without which updates go in the clear")
            return
        # Only a device that pins a task needs `cryptography`.
        from ._secure import Masker

        client_id = self._certified_id() if self.client_id is None else self.client_id
        self._masker = Masker(task, enrolment, client_id, self.fetch_round, self._newest_round)
        self.client_id = self._masker.client_id

    def _certified_id(self) -> str | None:
        """Gives the id that the device's credential stands for."""
        return None

    def _newest_round(self, after: int, deadline: Deadline) -> int:
        """Gives the newest release's round if that is above `after`, and otherwise no more than `after`."""
        return after

    def work(
        self,
        train: Train | None,
        evaluate: Evaluate | None = None,
        *,
        attributes: Attributes | Callable[[], Attributes] | None = None,
        torch: Torch = False,
        quantize: Quantize = False,
        top_k: TopK | None = None,
        timeout: float | None = None,
    ) -> int:
        """Trains and evaluates as the pipeline directs until it is done, and gives the last release's round.

        `train(model, config)` returns the trained values, a weight and metrics, whatever kind of update
        the pipeline takes. `evaluate(model, config)` returns a weight and metrics. The model is a dict of
        writable arrays, or with `torch=True` a state dict. If `torch` is a module, the model is that module with
        the release loaded, and `train` returns it. A function with a parameter `task` gets the Task too.

        An exception frees the task's place and ends the loop. An update that is not finite only costs its
        task. TimeoutError says that neither a task nor a new release came for `timeout` seconds.
        A client with a `task` never calls `evaluate`.
        """
        worker = Worker(self, train, evaluate, attributes=attributes, torch=torch, quantize=quantize, top_k=top_k)
        tasks = worker.tasks(timeout)
        while (task := next(tasks)).kind != "done":
            if task.kind != "wait":
                worker.do(task)
        return task.release

    def check_in(
        self,
        attributes: Attributes | None = None,
        *,
        only: Only | None = None,
        wait: float = 0,
        timeout: float | None = None,
    ) -> Task:
        """Asks for a task, for up to `wait` seconds while the answer is to wait.

        Asking again gives the same task until its update or report has been sent, or it is given up.
        `only` is the one kind that the device can do. TimeoutError says that the pipeline could not be
        reached within `timeout` seconds.
        """
        request = CheckIn(dict(attributes or {}), only, self._finished, self._gave_up)
        task = self._check_in(request, wait, Deadline(timeout))
        if self._masker and task.kind == "train" and task.round != task.release + 1:
            # The seal would name another model than the device trained from.
            raise StreamerError(f"a masked update for round {task.round} cannot come from release {task.release}")
        if task.id:
            self._task, self._finished, self._gave_up = task, 0, 0
        if task.kind == "train":
            self._secure = task.secure
        return task

    def give_up(self) -> None:
        """Frees the last task's place for another device, unless the task is finished."""
        if self._task is None or self._finished:
            return
        self._gave_up = self._task.id
        # The next check-in says it again, and otherwise the task expires.
        with suppress(StreamerError, TimeoutError):
            self._check_in(CheckIn({}, gave_up=self._gave_up, note=True), 0, Deadline(_GIVE_UP_SECONDS))

    def fetch_round(self, round: int) -> Release:
        """Gives the release that a task names. Raises NotFound if the model's topic lacks it."""
        raise self._no_tasks()

    def fetch_stable(self) -> Release:
        """Gives the release that was promoted last. Raises NotFound before the first."""
        raise self._no_tasks()

    @abstractmethod
    def fetch(self, after: int = -1, *, timeout: float | None = None) -> Release:
        """Gives the highest complete round, waiting until that is above `after`.

        Raises TimeoutError if there is none within `timeout` seconds.
        """

    def follow(self, after: int = -1, *, timeout: float | None = None) -> Iterator[Release]:
        """Yields the newest release again and again, skipping rounds that passed meanwhile."""
        while True:
            release = self.fetch(after, timeout=timeout)
            after = release.round
            yield release

    def send(
        self,
        variables: Variables,
        *,
        round: int | None,
        weight: float = 1,
        metrics: Mapping[str, Any] | None = None,
        updates: Kind | None = None,
        quantize: Quantize = False,
        top_k: TopK | None = None,
        time: datetime | None = None,
        update_id: str | None = None,
        client_id: str | None = None,
    ) -> Receipt:
        """Sends one update, and returns once Kafka has it.

        A device that holds release r sends `round` r+1; None means whichever round is open.
        `updates` states what the variables are, so that a pipeline which takes another kind rejects them.
        It is "deltas" for the result of `deltas` if the last release asked for deltas or values, and else unstated.
        `quantize=True` sends float tensors of 1,024 elements or more as 8-bit integers, 4 as 4-bit ones, and
        a function chooses by name. `top_k` sends only the largest elements of deltas or gradients, and keeps
        the rest for the next update. `update_id` is random unless given.

        A client with a `task` must have fetched release r, and None follows the last one that it fetched.
        It masks the change, and sends no metrics or time. `update_id` stays on the device: a second call
        with the same one, or with its receipt's, repeats the first's bytes.
        """
        self._check_can_send()
        variables = without_masks(variables, self._sync)
        # A task is newer than the release that it names.
        takes = (self._task and self._task.updates) or self._takes
        self._check_top_k(top_k, updates, takes)
        sending: AbstractContextManager[None] = nullcontext()
        client_id = self.client_id if client_id is None else client_id
        client_id = None if client_id is None else str(client_id)
        update_id = None if update_id is None else str(update_id)
        if self._masker:
            if client_id is None:
                raise ValueError("a seal binds the client's id: give a client_id to the client or to send")
            self._warn_of_metrics(metrics)
            update_id, body = self._masker.mask(
                variables,
                client_id=client_id,
                round=round,
                weight=weight,
                updates=updates,
                as_values=self._as_values(variables),
                own_id=update_id,
            )
        else:
            own_id = update_id is not None
            update_id = uuid.uuid4().hex if update_id is None else update_id
            updates = self._kind_of(variables) if updates is None else updates
            as_values = {*self._as_values(variables), *(self._task.as_values if self._task else ()), *self._factors}
            packed = None
            if top_k:
                variables = to_arrays(variables)
                packed, residual = top_k._split(
                    {name: array for name, array in variables.items() if is_float(array) and name not in as_values},
                    quantize,
                    model=self._variables,
                    kind=updates or takes,
                    client_id=client_id,
                    round=None if round is None else operator.index(round),
                    update_id=update_id,
                    own_id=own_id,
                )
                sending = top_k._sending(residual)
            body = encode(
                variables,
                client_id=client_id,
                update_id=update_id,
                round=round,
                weight=weight,
                metrics=metrics or {},
                time=time,
                quantize=quantize,
                updates=updates,
                as_values=as_values,
                packed=packed,
            )
        with sending:
            receipt = self._deliver(body, client_id, update_id)
        if client_id == self.client_id:
            self._finish("train", None if round is None else round - 1)
        return receipt

    def _check_can_send(self) -> None:
        if self._secure and not self._masker:
            raise Rejected(
                "schema",
                "the pipeline takes only masked updates, and this client would send in the clear: "
                "give it `task`, the file that `streamer task` wrote",
            )

    def _check_top_k(self, top_k: TopK | None, *kinds: str | None) -> None:
        if top_k is None:
            return
        if not isinstance(top_k, TopK):
            raise TypeError(f"top_k must be a TopK that the device keeps, such as TopK(0.01), not {top_k!r:.40}")
        if self._masker:
            raise ValueError("a device that pins a task cannot use top_k, since a masked update is dense")
        if "values" in kinds:
            raise ValueError("top_k needs model.updates to be deltas or gradients: an unsent value would count as 0")

    def _kind_of(self, variables: Variables) -> Kind | None:
        if isinstance(variables, Deltas):
            # With its arguments the other way round, `deltas` gives gradients.
            return None if self._takes in (None, "gradients") else "deltas"
        if self._takes in ("deltas", "gradients") and not self._warned_of_kind:
            self._warned_of_kind = True
            log.warning("The pipeline takes %s, and send was not told what these are: pass `updates`", self._takes)
        return None

    def _as_values(self, variables: Variables) -> Collection[str]:
        if isinstance(variables, Deltas):
            return variables.as_values
        return self._task.as_values if self._task else ()

    def _warn_of_metrics(self, metrics: Mapping[str, Any] | None) -> None:
        if metrics and not self._warned_of_metrics:
            self._warned_of_metrics = True
            log.warning("The device pins a task, so its metrics are not sent")

    def _decode(self, data: bytes | memoryview, *, round: int | None = None, stable: bool = False) -> Release:
        """`round` is the one that was asked for."""
        release = decode_release(data)
        self._takes = release.updates
        if not stable:
            self._note_variables(release)
        # A task tells of the pipeline as it is now, and its release may be from before a change of the config.
        told = self._task is not None and self._task.kind == "train" and self._task.release >= release.round
        if not (stable or told):
            self._secure = release.secure
        if self._masker and not stable:
            if data[:1] == b"{":
                raise StreamerError("a device that pins a task needs releases in Arrow, since JSON loses their types")
            if round not in (None, release.round):
                raise StreamerError(f"the pipeline gave release {release.round} in place of release {round}")
            self._masker.remember(release)
        return release

    def _note_variables(self, release: Release) -> None:
        self._sync, self._variables = release._sync, frozenset(release.model)
        self._factors = [name for name in release.model if release.lora == "product" and "lora_" in name]

    def report(self, release: int | Release, weight: float, metrics: Mapping[str, Any]) -> None:
        """Sends what the device has measured of a release, and returns once Kafka has it."""
        if self._masker:
            raise StreamerError(NO_EVALUATION)
        round = release.round if isinstance(release, Release) else release
        self._report(encode_report(self.client_id, round, weight, metrics))
        self._finish("evaluate", round)

    def _finish(self, kind: Only, release: int | None) -> None:
        if self._task is not None and self._task.kind == kind and release in (None, self._task.release):
            self._finished, self._gave_up = self._task.id, 0

    def _check_in(self, request: CheckIn, wait: float, deadline: Deadline) -> Task:
        raise self._no_tasks()

    def _report(self, body: memoryview) -> None:
        raise self._no_tasks()

    def _no_tasks(self) -> NotFound:
        """The calls for tasks are not abstract, so that a subclass may only fetch and send."""
        return NotFound(f"{type(self).__name__} only fetches the newest release and sends updates")

    @abstractmethod
    def _deliver(self, body: memoryview, client_id: str | None, update_id: str) -> Receipt: ...

    @abstractmethod
    def close(self) -> None:
        """Disconnects."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
