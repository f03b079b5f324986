"""Reads and writes Arrow streams that differ from a known one only in their arrays' values.

Round after round they do, and for a small model pyarrow's calls would cost more than all else.
"""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from ._tensors import Array


class Stencil:
    """Where a stream's arrays lie, and the bytes around them."""

    def __init__(self, stream: memoryview, arrays: Sequence[Array]) -> None:
        """The arrays are views of the stream. Raises LookupError if one is not."""
        base = np.frombuffer(stream, np.uint8).ctypes.data
        starts = [array.ctypes.data - base if array.size else 0 for array in arrays]
        self._size = len(stream)
        self._slots = [(array.shape, array.dtype, start) for array, start in zip(arrays, starts, strict=True)]
        self._around: list[tuple[slice, bytes]] = []
        covered = 0
        holes = sorted((start, start + array.nbytes) for array, start in zip(arrays, starts, strict=True))
        for start, end in [*holes, (self._size, self._size)]:
            if start < 0 or end > self._size:
                raise LookupError("an array lies outside the stream")
            if start > covered:
                self._around.append((slice(covered, start), bytes(stream[covered:start])))
            covered = max(covered, end)

    def read(self, stream: memoryview) -> list[Array] | None:
        """Gives views of the arrays, or None if anything else differs."""
        if len(stream) != self._size or any(bytes(stream[span]) != known for span, known in self._around):
            return None
        return [np.ndarray(shape, dtype, stream, start) for shape, dtype, start in self._slots]

    def write(self, arrays: Sequence[Array]) -> memoryview:
        """The arrays are row-major, and have the known ones' types and shapes."""
        pieces: list[tuple[int, bytes | memoryview]] = [(span.start, known) for span, known in self._around]
        for (_, _, start), array in zip(self._slots, arrays, strict=True):
            pieces.append((start, array.reshape(-1).view(np.uint8).data))
        # Kafka's library takes only bytes, so any other buffer would be copied once more.
        return memoryview(b"".join(piece for _, piece in sorted(pieces, key=itemgetter(0))))
