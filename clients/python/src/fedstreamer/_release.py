"""Reads a release, in Arrow or JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pyarrow as pa

from . import _modules
from ._stencil import Stencil
from ._sync import Patterns, sync_of
from ._tensors import BFLOAT16, Array, Deltas, deltas, flatten, to_torch
from .errors import StreamerError

_Metadata = dict[bytes, bytes]


@dataclass(frozen=True, eq=False)
class Release:
    """One round's result. Nested names are joined by `/`."""

    round: int
    model: dict[str, Array] = field(repr=False)
    """Read-only arrays. `arrays()` and `state_dict()` give copies to train."""
    metrics: dict[str, float]
    stats: dict[str, Any]
    other: dict[str, Any] = field(repr=False)
    """Whatever else the pipeline releases, by its full path."""
    config: Any = field(default_factory=dict)
    """The pipeline's `devices.config` for the next round."""
    updates: str | None = None
    """The kind of update that the pipeline takes. A JSON release has neither this nor `config`."""
    secure: bool = False
    """Whether the pipeline takes only masked updates. A JSON release does not say."""
    partial: bool = False
    """Whether an update may leave any variable out."""
    lora: str | None = None
    """Is "product" if an update's LoRA factors may have any rank."""
    adapter: dict[str, Any] = field(default_factory=dict)
    """The settings that scale the model's LoRA factors, as adapter_config.json has them."""
    _sync: Patterns = field(default=(), repr=False)

    def sync(self, name: str) -> str:
        """The variable's `sync` in the pipeline's config: "on_write", "on_read" or "none"."""
        return sync_of(name, self._sync)

    def arrays(self) -> dict[str, Array]:
        """The model as writable NumPy arrays."""
        return {name: array.copy() for name, array in self.model.items()}

    def state_dict(self) -> dict[str, Any]:
        """The model as PyTorch tensors, for `load_state_dict`."""
        return {name: to_torch(array) for name, array in self.model.items()}

    def load_into(self, module: Any) -> None:
        """Sets the weights of a PyTorch module, which may be of transformers, or of PEFT with any rank."""
        _modules.load(module, self)

    def update_from(self, module: Any, *, untrainable: Iterable[str] = ()) -> dict[str, Array]:
        """Gives the update of a module that was trained from this release, of the kind that the pipeline takes.

        Tied weights are in it once. Frozen ones are left out, so the pipeline needs `model.partial: true`,
        or `sync: none` for them. `untrainable` is as for `deltas`.
        """
        values = _modules.trained_values(module, self)
        if self.updates not in ("deltas", "gradients"):
            return values
        patterns = [untrainable] if isinstance(untrainable, str) else list(untrainable)
        patterns += [name for name in values if self.sync(name) != "on_write"]
        changes = cast(Deltas, deltas(values, self.model, untrainable=patterns))
        if self.updates == "gradients":
            changes.update({name: -change for name, change in changes.items() if name not in changes.as_values})
        return changes


def decode_release(data: bytes | memoryview) -> Release:
    """Reads the whole value of a release. An Arrow model shares memory with `data`."""
    try:
        metadata: _Metadata = {}
        if data[:1] == b"{":
            leaves = dict(_json_leaves(data))
        else:
            leaves, metadata = _arrow_leaves(memoryview(data).cast("B").toreadonly())
        release = Release(int(leaves.pop("round")), {}, {}, {}, {}, **_instructions(metadata))
        for path, leaf in leaves.items():
            section, _, name = path.partition("/")
            if section == "model" and isinstance(leaf, np.ndarray):
                leaf.flags.writeable = False
                release.model[name] = leaf
                continue
            plain = leaf.item() if isinstance(leaf, np.ndarray) and leaf.ndim == 0 else leaf
            if section == "metrics":
                release.metrics[name] = plain
            elif section == "stats":
                release.stats[name] = plain
            else:
                release.other[path] = plain
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, StopIteration) as error:
        raise StreamerError(f"the value is not a release: {error!r}") from error
    return release


def _instructions(metadata: _Metadata) -> dict[str, Any]:
    def parsed(key: bytes, default: Any) -> Any:
        return json.loads(metadata[key]) if key in metadata else default

    return {
        "config": parsed(b"streamer.config", {}),
        "updates": metadata.get(b"streamer.updates", b"").decode() or None,
        "secure": b"streamer.secure" in metadata,
        "partial": b"streamer.partial" in metadata,
        "lora": metadata.get(b"streamer.lora", b"").decode() or None,
        "adapter": parsed(b"streamer.adapter", {}),
        "_sync": parsed(b"streamer.sync", ()),
    }


def _json_leaves(data: bytes | memoryview) -> Iterator[tuple[str, Any]]:
    for path, leaf in flatten(json.loads(bytes(data))):
        if path.startswith("model/"):
            array = np.array(leaf)
            # null stands for NaN and the infinities.
            yield path, array.astype(np.float64) if array.dtype == object else array
        else:
            yield path, math.nan if leaf is None and path.startswith("metrics/") else leaf


# The last release that was all arrays: its stencil, their paths, and its metadata.
# A stream with other metadata does not fit the stencil.
_last: tuple[Stencil, list[str], _Metadata] | None = None


def _arrow_leaves(data: memoryview) -> tuple[dict[str, Any], _Metadata]:
    global _last
    if (last := _last) and (arrays := last[0].read(data)):
        return dict(zip(last[1], arrays, strict=True)), last[2]
    leaves, metadata = _parse(data)
    if all(isinstance(leaf, np.ndarray) for leaf in leaves.values()):
        # The arrays of a compressed stream are copies.
        with suppress(LookupError):
            _last = Stencil(data, list(leaves.values())), list(leaves), metadata
    return leaves, metadata


def _parse(data: memoryview) -> tuple[dict[str, Any], _Metadata]:
    batch = pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()
    batch.validate(full=True)
    if batch.num_rows != 1:
        raise ValueError(f"it has {batch.num_rows} rows")
    leaves: dict[str, Any] = {}
    for column, values in zip(batch.schema, batch.columns, strict=True):
        leaves.update(_column_leaves(column.name, column, values))
    return leaves, batch.schema.metadata or {}


def _column_leaves(path: str, column: Any, values: Any) -> Iterator[tuple[str, Any]]:
    kind, metadata = column.type, column.metadata or {}
    if pa.types.is_struct(kind):
        for index, member in enumerate(kind):
            yield from _column_leaves(f"{path}/{member.name}", member, values.field(index))
    elif isinstance(kind, pa.FixedShapeTensorType):
        yield path, _array(values.storage.flatten(), kind.shape, metadata)
    elif b"shape" in metadata:
        yield path, _array(values.flatten(), json.loads(metadata[b"shape"]), metadata)
    elif (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not values.null_count:
        yield path, _array(values, [], metadata)
    else:
        yield path, values[0].as_py()


def _array(elements: Any, shape: list[int], metadata: _Metadata) -> Array:
    array: Array = elements.to_numpy(zero_copy_only=True).reshape(shape)
    return array.view(BFLOAT16) if metadata.get(b"dtype") == b"bfloat16" else array
