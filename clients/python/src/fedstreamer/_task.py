"""A check-in, and the answer to it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ._update import Kind
from .errors import Rejected, StreamerError

MAX_CHECK_IN_BYTES = 4 << 10

Attributes = Mapping[str, str | float | bool | None]
Only = Literal["train", "evaluate"]


@dataclass(frozen=True)
class Task:
    """What a device is to do."""

    kind: Literal["train", "evaluate", "wait", "done"]
    release: int
    """The one to train from or to evaluate, or else the newest."""
    id: int = 0
    round: int | None = None
    """The round to train for."""
    config: Any = field(default_factory=dict)
    updates: Kind | None = None
    as_values: tuple[str, ...] = ()
    """The float variables that are sent as values even under deltas or gradients."""
    expires_in: float | None = None
    reason: str | None = None
    detail: str | None = None
    retry_after: float = 0
    device: int | None = None
    """In a simulation, the number of the virtual device, from 0."""
    secure: bool = False
    """Whether the update must be masked."""
    _simulation: object = field(default=None, repr=False, compare=False)
    """Differs between simulations, so that an adapter can start each afresh."""


def read_answer(answer: Any) -> Task:
    """Reads the gateway's JSON."""
    if not isinstance(answer, dict) or answer.get("task") not in ("train", "evaluate", "wait", "done"):
        raise StreamerError(f"the answer to a check-in is not a task that this client knows: {answer!r:.200}")
    names = ("id", "round", "config", "updates", "secure", "expires_in", "reason", "detail", "retry_after")
    stated = {name: answer[name] for name in names if answer.get(name) is not None}
    return Task(answer["task"], answer["release"], as_values=tuple(answer.get("as_values", ())), **stated)


@dataclass(frozen=True)
class CheckIn:
    attributes: dict[str, Any]
    only: Only | None = None
    finished: int = 0
    gave_up: int = 0
    note: bool = False
    """Asks for no task."""

    def __post_init__(self) -> None:
        """Refuses what the pipeline would, of which a device on Kafka would hear nothing."""
        if self.only not in (None, "train", "evaluate"):
            raise Rejected("schema", f"only must be train or evaluate, not {self.only!r}")
        for name, value in self.attributes.items():
            self.attributes[name] = value = value.item() if isinstance(value, np.generic) else value
            if not (isinstance(value, str | int | None) or isinstance(value, float) and np.isfinite(value)):
                raise Rejected("schema", f"attribute {name!r} must be text, a finite number, a bool or None")
        if (size := len(self.encode())) > MAX_CHECK_IN_BYTES:
            raise Rejected("too_large", f"the check-in has {size} bytes; the limit is {MAX_CHECK_IN_BYTES}")

    def can(self, kind: Only) -> bool:
        return self.only in (None, kind)

    def encode(self) -> bytes:
        members = {
            "attributes": self.attributes,
            "only": self.only,
            "finished": self.finished,
            "gave_up": self.gave_up,
            "relay": "note" if self.note else None,
        }
        stated = {name: value for name, value in members.items() if value}
        return json.dumps(stated, ensure_ascii=False, separators=(",", ":")).encode()
