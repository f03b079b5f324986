"""Run a Flower ClientApp, NumPyClient or Client against Streamer. Importing this does not import Flower."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Protocol

from ._client import Client
from ._flower_clients import Arrays, Call, Metrics, adapt, flat_config
from ._release import Release
from ._task import Attributes, Task
from ._tensors import Array, save_model
from ._update import Kind
from ._worker import CannotEvaluate, Evaluate, Train, Worker, log
from .errors import Denied, NotFound

__all__ = ["NumPyClient", "functions", "parameters", "run_client", "save_parameters"]

_Config = Mapping[str, Any] | Callable[[int], Mapping[str, Any]] | None
# A held check-in does not end when a release comes, and with `rounds` that release may be the last.
_SHORT_HOLD_SECONDS = 2.0


class NumPyClient(Protocol):
    """The part of `flwr.client.NumPyClient` that the adapter calls."""

    def fit(self, parameters: list[Array], config: dict[str, Any], /) -> tuple[list[Array], int, dict[str, Any]]: ...

    def evaluate(self, parameters: list[Array], config: dict[str, Any], /) -> tuple[float, int, dict[str, Any]]: ...


def save_parameters(path: str | os.PathLike[str], arrays: Sequence[Array], names: Sequence[str] | None = None) -> None:
    """Writes Flower's list of arrays as a file for `model.init`. The names default to 0, 1, 2 and so on."""
    save_model(path, _named(arrays, names))


def parameters(release: Release, names: Sequence[str] | None = None) -> list[Array]:
    """Gives a release's model as Flower's list of writable arrays."""
    return [release.model[name].copy() for name in _order(release.model, names)]


def run_client(
    flower_client: Any,
    client: Client,
    *,
    rounds: int | None = None,
    config: _Config = None,
    evaluate: bool | None = None,
    names: Sequence[str] | None = None,
    timeout: float | None = None,
    run_config: Mapping[str, Any] | None = None,
    node_config: Mapping[str, Any] | None = None,
    attributes: Attributes | Callable[[], Attributes] | None = None,
    returns: Kind | None = None,
) -> int | None:
    """Trains and evaluates as the pipeline directs, until it is done or the device has trained for `rounds`.

    It gives the last release's round if the pipeline is done, and otherwise None.
    `evaluate=False` takes no task to evaluate. True also evaluates each release before training from
    it, and adds the results to the update's metrics under `evaluate/`. `timeout` and `attributes` are
    those of `Client.work`, and the other arguments those of `functions`.

    `returns` says what the Flower client gives. Values, the default, are made into the kind of update
    that the pipeline takes. Deltas and gradients are sent as they are.
    """
    if returns not in (None, "values", "deltas", "gradients"):
        raise ValueError(f"returns must be values, deltas or gradients, not {returns!r}")
    device = _Device(flower_client, config, names, run_config, node_config, client.client_id or "")
    train = device.evaluate_and_train if evaluate and client._masker is None else device.train
    evaluator = None if evaluate is False else device.evaluate
    worker = Worker(client, train, evaluator, attributes=attributes, returns=returns or "values")
    # A program for an older fedstreamer subtracts the release in fit.
    may_subtract = returns is None and hasattr(flower_client, "fit")
    for task in _tasks(worker, timeout, rounds):
        if task.kind == "done":
            return task.release
        if rounds is not None and task.release >= (rounds + 1 if task.kind == "evaluate" else rounds):
            client.give_up()
            break
        if may_subtract and task.updates in ("deltas", "gradients"):
            may_subtract = False
            log.warning("Making %s of what fit returns, which is taken as values: pass `returns`", task.updates)
        if task.kind != "wait":
            worker.do(task)
        if rounds is not None and task.round == rounds:
            break
    return None


def functions(
    flower_client: Any,
    *,
    config: _Config = None,
    names: Sequence[str] | None = None,
    run_config: Mapping[str, Any] | None = None,
    node_config: Mapping[str, Any] | None = None,
) -> tuple[Train, Evaluate]:
    """Gives a Flower client's train and evaluate functions, for `simulate` or `Client.work`.

    `config`, or a function of the round that gives it, is laid over the pipeline's. `names` lists the
    variables in the client's order. `run_config` and `node_config` go into a ClientApp's context, where
    the config is laid over the first, and a virtual device's number is the second's `partition-id`.
    """
    device = _Device(flower_client, config, names, run_config, node_config, "")
    return device.train, device.evaluate


class _Device:
    def __init__(
        self,
        flower_client: Any,
        config: _Config,
        names: Sequence[str] | None,
        run_config: Mapping[str, Any] | None,
        node_config: Mapping[str, Any] | None,
        node: str,
    ) -> None:
        self._adapter = adapt(flower_client, run_config or {}, node_config or {}, node)
        self._config, self._names = config, names

    def train(self, model: Arrays, config: Any, task: Task) -> tuple[Arrays, float, Metrics]:
        trained, weight, metrics = self._adapter.train(self._call(model, config, task))
        if isinstance(trained, dict):
            # An ArrayRecord that was made from a list has lost the names.
            if trained.keys() == model.keys() or list(trained) != _numbered(len(trained)):
                return trained, weight, metrics
            trained = list(trained.values())
        if len(trained) != len(model):
            raise ValueError(f"fit returned {len(trained)} arrays, but the model has {len(model)}")
        return _named(trained, _order(model, self._names)), weight, metrics

    def evaluate(self, model: Arrays, config: Any, task: Task) -> tuple[float, Metrics]:
        return self._adapter.evaluate(self._call(model, config, task))

    def evaluate_and_train(self, model: Arrays, config: Any, task: Task) -> tuple[Arrays, float, Metrics]:
        examples, scores = 0.0, Metrics()
        with suppress(CannotEvaluate):
            examples, scores = self.evaluate({name: array.copy() for name, array in model.items()}, config, task)
        trained, weight, metrics = self.train(model, config, task)
        return trained, weight, metrics | ({"evaluate": scores} if examples else {})

    def _call(self, model: Arrays, config: Any, task: Task) -> Call:
        round = task.round or task.release
        own = self._config(round) if callable(self._config) else self._config
        by_name = self._adapter.passes_names and self._names is None and model.keys() != set(_numbered(len(model)))
        arrays = model if by_name else {name: model[name] for name in _order(model, self._names)}
        ordered = not by_name or len(model) == 1
        return Call(arrays, ordered, dict(flat_config(config)) | dict(own or {}), round, task.device, task._simulation)


def _tasks(worker: Worker, timeout: float | None, rounds: int | None) -> Iterator[Task]:
    """A device that may not use the topics of tasks trains from every release."""
    tasks = worker.tasks(timeout) if rounds is None else worker.tasks(timeout, _SHORT_HOLD_SECONDS)
    try:
        return chain([next(tasks)], tasks)
    except (NotFound, Denied):
        return worker.releases_as_tasks(timeout)


def _order(variables: Collection[str], names: Sequence[str] | None) -> Sequence[str]:
    order = _numbered(len(variables)) if names is None else names
    if odd := sorted(set(order) ^ set(variables)):
        raise ValueError(
            f"the model and the list of parameters disagree on {', '.join(odd[:5])}: "
            "write model.init with save_parameters, or pass the variables' names in the client's order"
        )
    return order


def _numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def _named(arrays: Sequence[Array], names: Sequence[str] | None) -> dict[str, Array]:
    names = _numbered(len(arrays)) if names is None else names
    if not len(arrays) == len(names) == len(set(names)):
        raise ValueError(f"there are {len(arrays)} arrays but {len(set(names))} different names")
    return dict(zip(names, arrays, strict=True))
