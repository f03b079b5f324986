"""Calls each kind of Flower client in the same way. Flower is imported only for the kinds that need it."""

import json
import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn, Protocol

from ._tensors import Array
from ._worker import CannotEvaluate
from .errors import StreamerError

_WEIGHT = "num-examples"
# Flower refuses a reply to a message that has expired.
_MESSAGE_SECONDS = 365 * 24 * 3600.0
_GIVE_NAMES = "The server sorts the variables by name, so pass the app's order, as in names=list(net.state_dict())"

Arrays = dict[str, Array]
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Call:
    arrays: Arrays
    ordered: bool
    """Whether the arrays are in the client's order. Otherwise they are in the server's, which sorts them."""
    config: dict[str, Any]
    round: int
    device: int | None
    simulation: object


class Adapter(Protocol):
    passes_names: bool
    """Otherwise the client gets a list."""

    def train(self, call: Call) -> tuple[Arrays | list[Array], float, Metrics]: ...

    def evaluate(self, call: Call) -> tuple[float, Metrics]: ...


def adapt(client: Any, run_config: Mapping[str, Any], node_config: Mapping[str, Any], node: str) -> Adapter:
    if hasattr(client, "fit"):
        is_client = any(
            kind.__name__ == "Client" and kind.__module__.startswith("flwr.") for kind in type(client).__mro__
        )
        return _Client(client) if is_client else _NumPyClient(client)
    if callable(client) and hasattr(client, "train"):
        return _App(client, run_config, node_config, node)
    raise TypeError(f"a Flower client is a ClientApp, a NumPyClient or a Client, not a {type(client).__name__}")


def flat_config(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flower's configs have no nesting and no nulls. It joins the names of nested tables by dots."""
    if not isinstance(config, Mapping):
        raise TypeError(f"a Flower client needs devices.config to be a mapping, not {config!r:.40}")
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from flat_config(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value


class _NumPyClient:
    passes_names = False

    def __init__(self, client: Any) -> None:
        self._client = client

    def train(self, call: Call) -> tuple[list[Array], float, Metrics]:
        trained, examples, metrics = self._client.fit(list(call.arrays.values()), call.config)
        return list(trained), examples, _numbers(metrics)

    def evaluate(self, call: Call) -> tuple[float, Metrics]:
        if not hasattr(self._client, "evaluate"):
            raise CannotEvaluate
        loss, examples, metrics = self._client.evaluate(list(call.arrays.values()), call.config)
        # This is what NumPyClient's own evaluate returns.
        if (loss, examples, metrics) == (0, 0, {}):
            raise CannotEvaluate
        return examples, _numbers(metrics) | {"loss": loss}


class _Client:
    passes_names = False

    def __init__(self, client: Any) -> None:
        self._client = client

    def train(self, call: Call) -> tuple[list[Array], float, Metrics]:
        from flwr.common import FitIns

        return _fitted(self._client.fit(FitIns(_parameters(call), call.config)))

    def evaluate(self, call: Call) -> tuple[float, Metrics]:
        from flwr.common import EvaluateIns

        return _evaluated(self._client.evaluate(EvaluateIns(_parameters(call), call.config)))


class _App:
    def __init__(self, app: Any, run_config: Mapping[str, Any], node_config: Mapping[str, Any], node: str) -> None:
        self._app, self._run_config, self._node_config, self._node = app, run_config, node_config, node
        # Flower has no public way to ask how an app was made.
        self._has_client_fn = app._call is not None
        self._evaluates = self._has_client_fn or "evaluate.default" in app._registered_funcs
        self.passes_names = not self._has_client_fn
        self._states: dict[int | None, Any] = {}
        self._simulation: object = None

    def train(self, call: Call) -> tuple[Arrays | list[Array], float, Metrics]:
        if self._has_client_fn:
            from flwr.common import FitIns

            ins = FitIns(_parameters(call), _storable(call.config, lists=False))
            reply = self._send("train", _converters().fitins_to_recorddict(ins, True), call)
            return _fitted(_converters().recorddict_to_fitres(reply, True))
        reply = self._send("train", _content(call), call)
        if len(reply.array_records) != 1:
            raise ValueError(f"the reply to train must have one ArrayRecord, not {len(reply.array_records)}")
        [record] = reply.array_records.values()
        trained = {name: array.numpy() for name, array in record.items()}
        if not call.ordered and _may_be_swapped(call.arrays, trained):
            raise ValueError(f"the ClientApp replied in another order, and may have swapped variables. {_GIVE_NAMES}")
        return trained, *_measures(reply)

    def evaluate(self, call: Call) -> tuple[float, Metrics]:
        if not self._evaluates:
            raise CannotEvaluate
        if self._has_client_fn:
            from flwr.common import EvaluateIns

            ins = EvaluateIns(_parameters(call), _storable(call.config, lists=False))
            reply = self._send("evaluate", _converters().evaluateins_to_recorddict(ins, True), call)
            return _evaluated(_converters().recorddict_to_evaluateres(reply))
        return _measures(self._send("evaluate", _content(call), call))

    def _send(self, kind: str, content: Any, call: Call) -> Any:
        from flwr.app import Context, Message, Metadata, RecordDict

        if call.simulation is not self._simulation:
            self._simulation, self._states = call.simulation, {}
        node_id = zlib.crc32(self._node.encode()) + (call.device or 0)
        context = Context(
            run_id=0,
            node_id=node_id,
            node_config={**self._node_config, **({} if call.device is None else {"partition-id": call.device})},
            state=self._states.get(call.device, RecordDict()),
            run_config=dict(flat_config(self._run_config)) | call.config,
        )
        metadata = Metadata(
            run_id=0,
            message_id=f"{kind}-{call.round}",
            src_node_id=1,
            dst_node_id=node_id,
            reply_to_message_id="",
            group_id=str(call.round),
            created_at=time.time(),
            ttl=_MESSAGE_SECONDS,
            message_type=kind,
        )
        # Without metadata, a Message looks for the run that a Flower runtime has set up.
        reply = self._app(Message(content=content, metadata=metadata), context)  # type: ignore[call-overload]
        self._states[call.device] = context.state
        if reply.has_error():
            raise StreamerError(f"the ClientApp failed to {kind}: {reply.error.reason}")
        return reply.content


def _converters() -> Any:
    """Gives the module that turns a client_fn's arguments into records. Flower moved it after 1.30."""
    try:
        return import_module("flwr.compat.common.recorddict_compat")
    except ModuleNotFoundError:
        return import_module("flwr.common.recorddict_compat")


def _content(call: Call) -> Any:
    """Gives what Flower's FedAvg sends."""
    from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

    arrays = ArrayRecord({name: Array(array) for name, array in call.arrays.items()})
    if not call.ordered:
        arrays.to_numpy_ndarrays = _refuse_list  # type: ignore[method-assign]
    config = ConfigRecord(_storable(call.config, lists=True) | {"server-round": call.round})
    return RecordDict({"arrays": arrays, "config": config})


def _refuse_list(**_: Any) -> NoReturn:
    raise ValueError(f"the ClientApp reads the model as a list. {_GIVE_NAMES}")


def _may_be_swapped(given: Arrays, trained: Arrays) -> bool:
    """An app that takes the arrays by position gives back the same shapes, under its own order of names."""
    same_shapes = [array.shape for array in given.values()] == [array.shape for array in trained.values()]
    return same_shapes and given.keys() == trained.keys() and list(given) != list(trained)


def _storable(config: Mapping[str, Any], *, lists: bool) -> dict[str, Any]:
    """A record takes only lists of one plain type, and one for a client_fn none. Others become JSON text."""
    stored = dict(config)
    for name, value in config.items():
        if isinstance(value, list):
            types = set(map(type, value))
            if lists and types == {int, float}:
                stored[name] = list(map(float, value))
            elif not lists or len(types) > 1 or not types <= {int, float, bool, str, bytes}:
                stored[name] = json.dumps(value)
    return stored


def _measures(reply: Any) -> tuple[float, Metrics]:
    metrics = {name: value for record in reply.metric_records.values() for name, value in record.items()}
    if _WEIGHT not in metrics:
        raise ValueError(f"the ClientApp's reply needs a MetricRecord with {_WEIGHT!r}")
    weight = metrics.pop(_WEIGHT)
    return weight, {
        name: dict(enumerate(value)) if isinstance(value, list) else value for name, value in metrics.items()
    }


def _parameters(call: Call) -> Any:
    from flwr.common import ndarrays_to_parameters

    return ndarrays_to_parameters(list(call.arrays.values()))


def _fitted(result: Any) -> tuple[list[Array], float, Metrics]:
    from flwr.common import parameters_to_ndarrays

    _check(result.status)
    return parameters_to_ndarrays(result.parameters), result.num_examples, _numbers(result.metrics)


def _evaluated(result: Any) -> tuple[float, Metrics]:
    _check(result.status)
    return result.num_examples, _numbers(result.metrics) | {"loss": result.loss}


def _check(status: Any) -> None:
    if status.code.name == "EVALUATE_NOT_IMPLEMENTED":
        raise CannotEvaluate
    if status.code.name != "OK":
        raise StreamerError(f"the Flower client failed: {status.message}")


def _numbers(metrics: Mapping[str, Any]) -> Metrics:
    """Flower also allows text, which cannot be averaged."""
    return {name: value for name, value in metrics.items() if not isinstance(value, str | bytes)}
