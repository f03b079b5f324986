"""Splits a value over Kafka records, and joins the releases in a topic's records."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import google_crc32c
import numpy as np

CHUNK_BYTES = 960 << 10
MAX_CHUNKS = 1 << 16
# Only an owner that died or was replaced leaves a set unfinished.
MAX_UNFINISHED = 4

ID, POSITION, CHECKSUM = "streamer-id", "streamer-chunk", "streamer-crc32c"
HINT, HINT_IN_ID = "streamer-newest-from", b"-newest-from-"

log = logging.getLogger("fedstreamer")


def _pieces(value: memoryview) -> Iterator[bytes]:
    return (bytes(value[start : start + CHUNK_BYTES]) for start in range(0, len(value), CHUNK_BYTES))


def split(value: memoryview, name: str) -> Iterator[tuple[bytes, dict[str, str | bytes | None]]]:
    """Yields each record's value and headers."""
    count = -(-len(value) // CHUNK_BYTES)
    if count == 1:
        whole = value.obj
        yield whole if isinstance(whole, bytes) and len(whole) == len(value) else bytes(value), {}
        return
    checksum = 0
    for piece in _pieces(value):
        checksum = google_crc32c.extend(checksum, piece)
    for index, piece in enumerate(_pieces(value), 1):
        yield piece, {ID: name, POSITION: f"{index}/{count}", CHECKSUM: f"{checksum:08x}"}


def _whole_number(text: bytes | None) -> int | None:
    return int(text) if text and len(text) < 20 and text.isdigit() else None


@dataclass(frozen=True)
class Record:
    offset: int
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes]

    def round(self) -> int | None:
        return _whole_number(self.key)

    def position(self) -> tuple[int, int] | None:
        """Gives the index and count of a chunk, 1 of 1 for a whole value, and None for a bad header."""
        match = re.fullmatch(rb"(\d{1,9})/(\d{1,9})", self.headers.get(POSITION, b"1/1"))
        if match is None:
            return None
        index, count = int(match[1]), int(match[2])
        return (index, count) if 1 <= index <= count <= MAX_CHUNKS else None

    def hint(self) -> int | None:
        return _whole_number(self.headers.get(HINT) or self.headers.get(ID, b"").partition(HINT_IN_ID)[2])


@dataclass(frozen=True)
class Value:
    round: int
    data: bytes | memoryview
    hint: int | None
    """An offset from which reading is sure to find the highest round."""


@dataclass
class _Unfinished:
    round: int
    first_offset: int
    pieces: dict[int, bytes] = field(default_factory=dict)


class Joiner:
    """Turns records into whole values. It passes over those that are no release or are damaged."""

    def __init__(self) -> None:
        self._sets: dict[tuple[object, ...], _Unfinished] = {}

    def add(self, record: Record, after: int = -1) -> Value | None:
        """Gives the value that the record completes, if its round is above `after`."""
        round, position = record.round(), record.position()
        if round is None or round <= after or position is None or not record.value:
            return None
        data: bytes | memoryview | None = record.value
        first_offset = record.offset
        if POSITION in record.headers:
            index, count = position
            name = (round, count, record.headers.get(ID), record.headers.get(CHECKSUM))
            unfinished = self._sets.setdefault(name, _Unfinished(round, record.offset))
            unfinished.pieces[index] = record.value
            if len(unfinished.pieces) < count:
                if len(self._sets) > MAX_UNFINISHED:
                    del self._sets[next(iter(self._sets))]
                return None
            del self._sets[name]
            data, first_offset = _join(unfinished.pieces, record.headers.get(CHECKSUM, b"")), unfinished.first_offset
        if data is None:
            log.warning("Skipping release %d at offset %d: its checksum is wrong", round, record.offset)
            return None
        hint = record.hint()
        # A hint past its own value comes from a topic that this one replaced.
        return Value(round, data, hint if hint is not None and hint <= first_offset else None)

    def forget_through(self, round: int) -> None:
        self._sets = {name: unfinished for name, unfinished in self._sets.items() if unfinished.round > round}

    def resume_offset(self, next_offset: int) -> int:
        """Gives the offset from which a new Joiner would miss nothing."""
        return min((unfinished.first_offset for unfinished in self._sets.values()), default=next_offset)


def _join(pieces: dict[int, bytes], expected: bytes) -> memoryview | None:
    """Frees each piece as it is copied, so that the value is in memory about once."""
    whole = np.empty(sum(map(len, pieces.values())), np.uint8).data
    start = checksum = 0
    for index in sorted(pieces):
        piece = pieces.pop(index)
        whole[start : start + len(piece)] = piece
        start, checksum = start + len(piece), google_crc32c.extend(checksum, piece)
    return whole if expected.lower() == b"%08x" % checksum else None
