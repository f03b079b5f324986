"""What a release says of the `sync` of the pipeline's variables."""

import copy
from collections.abc import Sequence

import numpy as np

from ._tensors import Deltas, Variables, is_float, matches, to_arrays

# Pairs of a pattern and "on_write", "on_read" or "none".
Patterns = Sequence[Sequence[str]]


def sync_of(name: str, patterns: Patterns) -> str:
    return next((sync for pattern, sync in patterns if matches(name, pattern)), "on_write")


def without_masks(variables: Variables, patterns: Patterns) -> Variables:
    """Leaves out what is not finite and is never read, such as an attention mask under `sync: none`."""
    if not patterns:
        return variables
    arrays = copy.copy(variables) if isinstance(variables, Deltas) else to_arrays(variables)
    for name, array in list(arrays.items()):
        if is_float(array) and sync_of(name, patterns) == "none" and not np.isfinite(array).all():
            del arrays[name]
    return arrays
