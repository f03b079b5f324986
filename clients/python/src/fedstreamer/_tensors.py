"""Named tensors of any framework, as NumPy arrays."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import safetensors.numpy

Array = npt.NDArray[Any]
Variables = Mapping[str, Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_COPY_UP_TO = 4096


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" or array.dtype == BFLOAT16


def matches(name: str, pattern: str) -> bool:
    """Only * is special, as in the pipeline's config."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def to_arrays(variables: Variables) -> dict[str, Array]:
    """Gives row-major, little-endian arrays of types that Streamer knows, copying only where it must."""
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must map names to tensors, as a state_dict() does, but this is a {type(variables).__name__}"
        )
    arrays: dict[str, Array] = {}
    for name, value in flatten(variables):
        if name in arrays:
            raise ValueError(f"variable {name!r} appears twice")
        if not name or name.endswith("/quantized"):
            raise ValueError(f"a variable's name cannot be empty or end in /quantized: {name!r}")
        try:
            arrays[name] = to_array(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"variable {name!r}: {error}") from error
    return arrays


def to_array(value: Any) -> Array:
    # Whoever holds a PyTorch tensor has imported PyTorch already.
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense().resolve_neg()
        # PyTorch can never again resize what NumPy has viewed, as quantization's observers do to their statistics.
        value = value.clone() if value.numel() <= _COPY_UP_TO else value
        is_bfloat16 = value.dtype == torch.bfloat16
        value = value.view(torch.int16).numpy().view(BFLOAT16) if is_bfloat16 else value.numpy()
    array = np.asarray(value)
    if array.dtype == np.bool_:
        return array.astype(np.uint8, order="C")
    if array.dtype == BFLOAT16:
        return np.asarray(array, order="C")
    if array.dtype.kind not in "iuf" or array.itemsize > 8 or array.dtype.isbuiltin == 2:
        raise TypeError(f"it holds {array.dtype}, not integers, bools or floats of 16 to 64 bits")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def to_torch(array: Array) -> Any:
    import torch

    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


class Deltas(dict[str, Array]):
    """What `deltas` gives, so that `send` can state its kind."""

    as_values: frozenset[str] = frozenset()
    """The variables that were left as values."""


def subtract(left: Array, right: Array) -> Array:
    """Gives at least float32, in which a small step of a 16-bit model survives."""
    wide = np.float64 if left.itemsize == 8 else np.float32
    # Sending names a variable that is not finite.
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(left.astype(wide, copy=False) - right.astype(wide, copy=False))


def as_loaded(initial: Array, trained: Array) -> Array:
    """Gives `initial` as a model of the type of `trained` held it, so that rounding is not taken for training."""
    if initial.dtype == trained.dtype or initial.itemsize < trained.itemsize or not is_float(trained):
        return initial
    # PyTorch rounds to 16 bits by way of 32.
    through = np.float64 if trained.itemsize == 8 else np.float32
    with np.errstate(over="ignore"):
        return initial.astype(through, copy=False).astype(trained.dtype, copy=False)


def unrounded(trained: Array, initial: Array, *, statistic: bool = False) -> Array:
    """Gives `initial` plus what training changed, if loading it rounded it.

    A statistic keeps its changed elements as they are, since a correction could make a variance negative.
    """
    if not is_float(initial) or initial.shape != trained.shape:
        return trained
    loaded = as_loaded(initial, trained)
    if loaded is initial or not subtract(initial, loaded).any():
        return trained
    wide = np.float64 if initial.itemsize == 8 else np.float32
    if statistic:
        return np.where(trained == loaded, initial.astype(wide), trained.astype(wide))
    return np.asarray(initial.astype(wide, copy=False) + subtract(trained, loaded))


def deltas(trained: Variables, initial: Variables, *, untrainable: Iterable[str] = ()) -> dict[str, Array]:
    """Gives trained - initial, for a pipeline with `updates: deltas`.

    Integers and the variables that match an `untrainable` pattern stay values, as the server expects.
    """
    patterns = [untrainable] if isinstance(untrainable, str) else list(untrainable)
    before, changes = to_arrays(initial), Deltas(to_arrays(trained))
    changes.as_values = frozenset(
        name
        for name, after in changes.items()
        if not is_float(after) or any(matches(name, pattern) for pattern in patterns)
    )
    for name, after in changes.items():
        if name in changes.as_values:
            continue
        if name not in before or before[name].shape != after.shape:
            raise ValueError(f"the initial model has no variable {name!r} of shape {after.shape}")
        changes[name] = subtract(after, as_loaded(before[name], after))
    return changes


def save_model(path: str | os.PathLike[str], variables: Variables) -> None:
    """Writes a safetensors file for the pipeline's `model.init`."""
    arrays = to_arrays(variables)
    if not arrays:
        raise ValueError("a model needs at least one variable")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(arrays, os.fspath(path))
