"""Rounds a float tensor to 8 or 4 bits an element, and gives what the server reads back."""

from collections.abc import Callable

import numpy as np

from ._tensors import Array

# Smaller tensors save little, and biases and statistics suffer most from rounding.
QUANTIZE_FROM = 1024
# So many 4-bit elements share a scale.
BLOCK = 64

Quantize = int | Callable[[str], int]
"""False, True, 8 or 4, or a function that gives one of them for a variable's name."""

Members = dict[str, Array]
"""A variable's columns, by what follows its name. A plain tensor is under the empty string."""


def checked_bits(choice: object) -> int:
    """Gives 4, 8, or 0 for no rounding."""
    if isinstance(choice, int | np.integer) and choice not in (False, True, 4, 8):
        raise ValueError(f"quantize must be False, True, 8 or 4, not {choice}")
    return 4 if choice == 4 else 8 if choice else 0


def bits_for(quantize: Quantize, name: str, array: Array) -> int:
    if callable(quantize):
        return checked_bits(quantize(name))
    bits = checked_bits(quantize)
    return bits if array.size >= QUANTIZE_FROM else 0


def pack(array: Array, bits: int) -> Members:
    """The array is finite."""
    if bits == 0 or (bits == 4 and array.size == 0):
        return {"": array}
    values = array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
    return _pack_8(values) if bits == 8 else _pack_4(values)


def unpack(members: Members, count: int) -> Array:
    """Gives the `count` elements in a row, with the server's rounding."""
    if "" in members:
        return members[""].reshape(-1)
    if "/quantized" in members:
        return (members["/quantized"].reshape(-1) * members["/scale"]).astype(np.float32)
    pairs = members["/int4"]
    codes = np.stack([pairs & 15, pairs >> 4], axis=1).reshape(-1)[:count]
    return np.asarray((codes.astype(np.float32) - 8) * np.repeat(members["/int4_scales"], BLOCK)[:count])


def _pack_8(values: Array) -> Members:
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0))) or 1.0
    # Dividing by the largest first cannot overflow, however tiny that is.
    scaled = np.asarray(values / largest)
    scaled *= 127
    return {"/quantized": np.rint(scaled, out=scaled).astype(np.int8), "/scale": np.asarray(largest / 127)}


def _pack_4(values: Array) -> Members:
    """Leaves the code 0 unused, so that rounding treats both signs alike."""
    blocks = np.pad(values.reshape(-1), (0, -values.size % BLOCK)).reshape(-1, BLOCK)
    largest = np.maximum(blocks.max(axis=1), -blocks.min(axis=1))
    blocks /= np.where(largest > 0, largest, 1)[:, np.newaxis]
    blocks *= 7
    np.rint(blocks, out=blocks)
    blocks += 8
    codes = blocks.astype(np.uint8).reshape(-1)[: values.size + values.size % 2]
    return {"/int4": codes[0::2] | (codes[1::2] << 4), "/int4_scales": (largest / 7).astype(np.float32)}
