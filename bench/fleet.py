"""One round's random updates, and the files that carry them to other processes."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# What Streamer's clients put in one record.
CHUNK_BYTES = 960 << 10

Model = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class Fleet:
    weights: list[int]
    # One row for each client. The values centre on zero, so that one client more or less shows in the mean.
    values: NDArray[np.float32]
    # How many equal tensors a row is cut into.
    tensors: int = 1
    # How many clients send each row. Peers can then share its serialized form, which saves memory.
    repeats: int = 1

    @staticmethod
    def draw(clients: int, parameters: int) -> "Fleet":
        random = np.random.default_rng(1)
        weights = random.integers(1, 1000, clients).tolist()
        return Fleet(weights, random.standard_normal((clients, parameters), np.float32))

    def updates(self) -> Iterator[tuple[int, Model]]:
        """Gives each row's weight and model. The names sort in the order of the values."""
        names = ["w"] if self.tensors == 1 else [f"w{index:04}" for index in range(self.tensors)]
        for weight, values in zip(self.weights, self.values, strict=True):
            yield weight, dict(zip(names, np.split(values, self.tensors), strict=True))

    def write_records(self, path: Path, chunked: bool = False) -> None:
        """Writes the Kafka records of plain pyarrow clients, in the format that contender/records.go reads."""
        with path.open("wb") as file:
            for client, (weight, model) in enumerate([*self.updates()] * self.repeats):
                value = encode(f"c{client}", weight, model)
                for piece, headers in split(value, f"u{client}") if chunked else [(value, {})]:
                    fields = [piece, *(text.encode() for header in headers.items() for text in header)]
                    file.write(struct.pack("<II", client, len(headers)))
                    for field in fields:
                        file.write(struct.pack("<I", len(field)))
                        file.write(field)

    def write_matrix(self, path: Path) -> None:
        """Writes a float32 row for each client: its weight, then its values."""
        with path.open("wb") as file:
            for weight, values in zip(self.weights, self.values, strict=True):
                file.write(struct.pack("<f", weight) + values.astype("<f4").tobytes())


def encode(client: str, weight: int, model: Model, round: int = 1) -> bytes:
    tensors = {name: pa.FixedSizeListArray.from_arrays(pa.array(values), len(values)) for name, values in model.items()}
    return serialize(pa.record_batch({"client_id": [client], "round": [round], "weight": [weight]} | tensors))


def serialize(batch: pa.RecordBatch) -> bytes:
    record = pa.BufferOutputStream()
    with pa.ipc.new_stream(record, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(record.getvalue())


def split(value: bytes, name: str) -> Iterator[tuple[bytes, dict[str, str]]]:
    """Gives the value and headers of each chunk."""
    starts = range(0, len(value), CHUNK_BYTES)
    shared = {"streamer-id": name, "streamer-crc32c": f"{google_crc32c.value(value):08x}"}
    for index, start in enumerate(starts, 1):
        yield value[start : start + CHUNK_BYTES], shared | {"streamer-chunk": f"{index}/{len(starts)}"}
