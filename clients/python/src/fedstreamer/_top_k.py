"""Top-k sparsification with error feedback."""

import math
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ._quantize import Members, Quantize, bits_for, pack, unpack
from ._residual import Residual, read_residual, write_residual
from ._tensors import Array
from ._update import check_finite
from .errors import Denied, Rejected

# About what one more column adds to an Arrow stream.
_COLUMN_BYTES = 256
_REMEMBERED_IDS = 256


class TopK:
    """Sends only the largest `share` of an update's elements, and adds the rest to the device's next update.

    Each device needs its own. With `file`, the rest is written there before each send, and read back here.
    """

    def __init__(self, share: float, file: str | os.PathLike[str] | None = None) -> None:
        if isinstance(share, bool) or not isinstance(share, int | float | np.floating) or not 0 < share <= 1:
            raise ValueError(f"top-k takes the share of elements to send, above 0 and at most 1, not {share!r}")
        self._share = share
        self._file = None if file is None else Path(file).absolute()
        self._state = read_residual(self._file) if self._file and self._file.exists() else Residual()

    @property
    def residual(self) -> dict[str, Array]:
        """A copy of what has not been sent yet, by variable."""
        return {name: array.copy() for name, array in self._state.after.items()}

    def _split(
        self,
        changes: Mapping[str, Array],
        quantize: Quantize,
        *,
        model: Collection[str] | None,
        kind: str | None,
        client_id: str | None,
        round: int | None,
        update_id: str,
        own_id: bool,
    ) -> tuple[dict[str, Members], Residual]:
        """Gives what to send, and the state once it is sent. `model` names the last release's variables."""
        state = self._state
        if state.update_ids and client_id != state.client_id:
            raise ValueError(f"this TopK has the residual of {state.client_id!r}, so {client_id!r} needs its own")
        if update_id in state.update_ids[:-1]:
            # The residual has had its part of this update, and has moved on since.
            return self._choose(changes, {}, quantize)[0], state
        same_round = round is not None and round == state.round
        is_retry = update_id in state.update_ids if own_id else same_round
        before = state.before if is_retry else state.after
        if kind and state.kind and kind != state.kind:
            # Deltas and gradients have opposite signs.
            before = {}
        before = {name: array for name, array in before.items() if name in changes or model is None or name in model}
        sent, unsent = self._choose(changes, before, quantize)
        update_ids = state.update_ids if update_id in state.update_ids else [*state.update_ids, update_id]
        return sent, Residual(
            before, before | unsent, kind or state.kind, client_id, round, update_ids[-_REMEMBERED_IDS:]
        )

    def _choose(
        self, changes: Mapping[str, Array], residual: Mapping[str, Array], quantize: Quantize
    ) -> tuple[dict[str, Members], dict[str, Array]]:
        totals = {name: _total(name, changes[name], residual.get(name)) for name in sorted(changes)}
        sent = {
            name: _take(totals[name], indices, bits_for(quantize, name, totals[name]))
            for name, indices in _largest(totals, self._share)
        }
        return sent, totals

    @contextmanager
    def _sending(self, state: Residual) -> Iterator[None]:
        """Counts an update as sent unless it surely was not: otherwise the old residual could count twice."""
        earlier = self._state
        self._keep(state)
        try:
            yield
        except (Rejected, Denied):
            self._keep(earlier)
            raise

    def _keep(self, state: Residual) -> None:
        if self._file:
            write_residual(self._file, state)
        self._state = state


def _total(name: str, change: Array, residual: Array | None) -> Array:
    """Gives a new array of at least float32. A variable whose shape has changed starts afresh."""
    total: Array = np.array(change, np.float64 if change.itemsize == 8 else np.float32)
    if residual is not None and residual.shape == total.shape:
        with np.errstate(over="ignore"):
            total += residual
    check_finite(name, total)
    return total


def _largest(totals: Mapping[str, Array], share: float) -> Iterator[tuple[str, Array]]:
    """Yields each variable's rising indices among the largest of all. Ties go to the first, and zeros are left out."""
    magnitudes = np.concatenate([np.zeros(1, np.float32), *(total.reshape(-1) for total in totals.values())])
    np.abs(magnitudes, out=magnitudes)
    count = max(1, math.floor(share * (magnitudes.size - 1) + 0.5))
    magnitudes.partition(-count)
    least = magnitudes[-count]
    ties = np.count_nonzero(magnitudes[-count:] == least) if least > 0 else 0
    del magnitudes
    for name, total in totals.items():
        own = np.abs(total.reshape(-1))
        chosen = own > least
        tied = np.flatnonzero(own == least)[:ties]
        chosen[tied] = True
        ties -= tied.size
        yield name, np.flatnonzero(chosen)


def _take(total: Array, indices: Array, bits: int) -> Members:
    """Gives a variable's columns, and subtracts from `total` what the server will read in them."""
    elements = total.reshape(-1)
    indices = indices.astype(np.min_scalar_type(max(total.size - 1, 0)))
    # Four bits need a variable's own shape, and would save little beside an index.
    value_bits = 8 if bits and indices.size else 0
    whole_bytes = total.size * (bits / 8 or total.itemsize)
    sparse_bytes = indices.nbytes + indices.size * (value_bits / 8 or total.itemsize) + _COLUMN_BYTES
    if whole_bytes <= sparse_bytes:
        whole = pack(total.copy(), bits)
        elements -= unpack(whole, total.size)
        return whole
    values = pack(elements[indices], value_bits)
    elements[indices] -= unpack(values, indices.size)
    return {"/sparse_indices": indices} | {f"/sparse_values{member}": array for member, array in values.items()}
