"""What a device that pins a task keeps, and how it turns an update into a masked one."""

import math
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ._deadline import Deadline
from ._http import File
from ._masking import Sealer, encode, model_digest
from ._release import Release
from ._secure_task import MAX_STALENESS, read_enrolment, read_task, to_base64
from ._tensors import Array, Deltas, Variables, is_float, to_arrays
from ._update import Kind, check_kind, check_round, checked_weight, encode_masked
from .errors import Rejected, StreamerError

# What is kept for resends: so many names, and beside the last update so many bytes.
_MAX_SENT_NAMES, _MAX_SENT_BYTES = 1024, 16 << 20
# Bounds the look for a newer release, which only refines a discount.
_STALENESS_SECONDS = 5.0


@dataclass(frozen=True)
class _Base:
    """A release that a change is measured from."""

    round: int
    digest: bytes
    takes: str | None
    model: dict[str, Array]


@dataclass
class _Sent:
    """An update as it travels, and what the caller knows it by."""

    client_id: str
    round: int | None
    own_id: str | None
    update_id: str
    body: memoryview | None
    """None once it has made room for newer ones."""


class Masker:
    def __init__(
        self,
        task: File,
        enrolment: File | None,
        client_id: str | None,
        fetch_round: Callable[[int], Release],
        newest_round: Callable[[int, Deadline], int],
    ) -> None:
        self._fetch_round, self._newest_round = fetch_round, newest_round
        self._task = read_task(task)
        enrolled = None if enrolment is None else read_enrolment(enrolment)
        self.client_id = enrolled.client_id if enrolled and client_id is None else client_id
        self._sealer = Sealer(self._task, enrolled)
        # A trial finds a wrong key or enrolment before the device has trained.
        self._sealer.mask(np.zeros(0, np.uint32), self.client_id or "", 1, bytes(32))
        # The digests keep a pipeline from having the device train from one model and seal another's.
        self._digests: dict[int, bytes] = {}
        self._last: _Base | None = None
        self._newest = -1
        self._sent: deque[_Sent] = deque(maxlen=_MAX_SENT_NAMES)

    def remember(self, release: Release) -> None:
        for name, shape in self._task.variables:
            array = release.model.get(name)
            if array is None or array.shape != shape or not is_float(array):
                found = "it is missing" if array is None else f"it is {array.dtype} of shape {array.shape}"
                raise StreamerError(
                    f"release {release.round} does not fit the task: {name!r} must be floats of shape {shape}, "
                    f"but {found}"
                )
        digest = model_digest(release.model)
        if self._digests.setdefault(release.round, digest) != digest:
            raise StreamerError(f"the pipeline has given two different models as release {release.round}")
        self._last = _Base(release.round, digest, release.updates, dict(release.model))
        self._newest = max(self._newest, release.round)
        if len(self._digests) > 2 * MAX_STALENESS:
            # No update from an older release could count.
            oldest = self._newest - MAX_STALENESS
            self._digests = {round: kept for round, kept in self._digests.items() if round >= oldest}

    def mask(
        self,
        variables: Variables,
        *,
        client_id: str,
        round: int | None,
        weight: float,
        updates: Kind | None,
        as_values: Collection[str],
        own_id: str | None,
    ) -> tuple[str, memoryview]:
        """Gives the id and the bytes that travel. A resend has the first's, since it is known by its seal."""
        if own_id is not None and (earlier := self._earlier(client_id, round, own_id)):
            return earlier
        check_round(round)
        check_kind(updates)
        weight, base = checked_weight(weight), self._base(round)
        change = self._change(base, variables, updates or _kind_of(variables, base), as_values)
        words = encode(self._task, change, weight, self._staleness(base))
        update_id = to_base64(self._sealer.mask(words, client_id, base.round + 1, base.digest))
        body = encode_masked(client_id, update_id, base.round + 1, words)
        self._sent.appendleft(_Sent(client_id, round, own_id, update_id, body))
        if (kept := 1 + _MAX_SENT_BYTES // len(body)) < len(self._sent):
            self._sent[kept].body = None
        return update_id, body

    def _earlier(self, client_id: str, round: int | None, name: str) -> tuple[str, memoryview] | None:
        for sent in self._sent:
            if (sent.client_id, sent.round) == (client_id, round) and name in (sent.own_id, sent.update_id):
                if sent.body is None:
                    raise StreamerError(f"update {name!r} is no longer kept, and with a new mask it could count twice")
                return sent.update_id, sent.body
        return None

    def _base(self, round: int | None) -> _Base:
        if self._last is None or (round is not None and round - 1 not in self._digests):
            wanted = "a release" if round is None else f"release {round - 1}"
            raise StreamerError(f"a seal covers the model that was trained from: fetch {wanted} with this client first")
        if round is not None and self._last.round != round - 1:
            last = self._last
            # The client has it remembered, and so compared with what the device was given.
            self._fetch_round(round - 1)
            base, self._last = self._last, last
            return base
        return self._last

    def _staleness(self, base: _Base) -> int:
        if not (self._task.discount and self._task.max_staleness):
            return 0
        # If the pipeline does not answer, what the device has seen must do.
        with suppress(StreamerError, TimeoutError):
            return max(self._newest, self._newest_round(self._newest, Deadline(_STALENESS_SECONDS))) - base.round
        return self._newest - base.round

    def _change(self, base: _Base, variables: Variables, kind: str, as_values: Collection[str]) -> Array:
        """Gives trained - released for the task's variables, end to end."""
        arrays = to_arrays(variables)
        if unknown := arrays.keys() - base.model.keys():
            raise Rejected("schema", f"the model has no variable {min(unknown)!r}")
        change, start = np.empty(self._task.elements), 0
        # `encode` refuses what is not finite.
        with np.errstate(over="ignore", invalid="ignore"):
            for name, shape in self._task.variables:
                if name not in arrays or arrays[name].shape != shape:
                    raise Rejected("schema", f"the task needs the variable {name!r}, with shape {shape}")
                part = change[start : start + math.prod(shape)]
                start += part.size
                given = arrays[name].reshape(-1)
                if kind == "values" or name in as_values:
                    np.subtract(given, base.model[name].reshape(-1), out=part, dtype=np.float64)
                elif kind == "gradients":
                    np.negative(given, out=part, dtype=np.float64)
                else:
                    part[:] = given
        return change


def _kind_of(variables: Variables, base: _Base) -> str:
    """An unstated kind is the one that the pipeline takes, as it is for a clear update."""
    if isinstance(variables, Deltas):
        # With its arguments the other way round, `deltas` gives gradients.
        return "gradients" if base.takes == "gradients" else "deltas"
    return base.takes if base.takes in ("deltas", "gradients") else "values"
