"""Writes an update or a report as an Arrow stream of one row."""

import json
import operator
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from ._quantize import Members, Quantize, bits_for, pack
from ._stencil import Stencil
from ._tensors import BFLOAT16, Array, Variables, flatten, is_float, to_array, to_arrays
from .errors import Rejected

MAX_ID_BYTES = 1024
MAX_REPORTED_METRICS, MAX_METRIC_NAME_BYTES = 64, 256

Kind = Literal["values", "deltas", "gradients"]


class Column(NamedTuple):
    name: str
    array: Array
    # Whether the array is the bytes of one string.
    text: bool = False


def encode(
    variables: Variables,
    *,
    client_id: str | None,
    update_id: str,
    round: int | None,
    weight: float,
    metrics: Mapping[str, Any],
    time: datetime | None,
    quantize: Quantize,
    updates: Kind | None = None,
    as_values: Collection[str] = (),
    packed: Mapping[str, Members] | None = None,
) -> memoryview:
    """`packed` has the variables whose columns are made already."""
    columns = [_text_column("update_id", update_id), _number_column("weight", checked_weight(weight))]
    if client_id is not None:
        columns.append(_text_column("client_id", client_id))
    check_round(round)
    check_kind(updates)
    if round is not None:
        columns.append(_number_column("round", operator.index(round)))
    if updates is not None:
        columns.append(_text_column("updates", updates))
    if time is not None:
        columns.append(_number_column("time", time.timestamp()))
    columns += _metric_columns(metrics)
    for name, array in to_arrays(variables).items():
        if packed and name in packed:
            members = packed[name]
        elif is_float(array):
            check_finite(name, array)
            bits = bits_for(quantize, name, array)
            # Four bits suit a change, and would ruin a statistic that is sent as its value.
            members = pack(array, 0 if bits == 4 and name in as_values else bits)
        else:
            members = {"": array}
        columns += [Column(f"model/{name}{member}", part) for member, part in members.items()]
    return _serialize(columns, small=True) if packed else _stream(columns)


def encode_masked(client_id: str, update_id: str, round: int, words: Array) -> memoryview:
    ids = [_text_column("update_id", update_id), _text_column("client_id", client_id)]
    return _stream([*ids, _number_column("round", round), Column("model/masked", words)])


def encode_report(client_id: str | None, release: int, weight: float, metrics: Mapping[str, Any]) -> memoryview:
    """Refuses what the pipeline would, of which a device on Kafka would hear nothing."""
    if operator.index(release) < 1:
        raise Rejected("schema", f"release is {release}, but the first that can be evaluated is 1")
    names = [name for name, _ in flatten(metrics)]
    if not names:
        raise Rejected("schema", 'a report needs metrics, such as {"accuracy": 0.9}')
    if len(names) > MAX_REPORTED_METRICS or any(len(name.encode()) > MAX_METRIC_NAME_BYTES for name in names):
        limit = f"{MAX_REPORTED_METRICS} metrics, with names of up to {MAX_METRIC_NAME_BYTES} bytes"
        raise Rejected("too_large", f"a report may have {limit}")
    columns = [_number_column("round", operator.index(release)), _number_column("weight", checked_weight(weight))]
    if client_id is not None:
        columns.append(_text_column("client_id", client_id))
    return _serialize(columns + _metric_columns(metrics))


def check_round(round: int | None) -> None:
    if round is not None and operator.index(round) < 1:
        raise Rejected("schema", f"round is {round}, but a device that holds release r sends round r+1")


def check_kind(updates: Kind | None) -> None:
    if updates is not None and updates not in get_args(Kind):
        raise ValueError(f"updates must be values, deltas or gradients, not {updates!r}")


def check_finite(name: str, array: Array) -> None:
    if not np.isfinite(array).all():
        raise Rejected("non_finite", f"variable {name!r} holds NaN or an infinity")


def checked_weight(weight: float) -> float:
    if not 0 <= weight <= 2**53:
        raise Rejected("bad_weight", f"weight is {weight}, but must be from 0 to 2^53")
    return float(weight)


def _metric_columns(metrics: Mapping[str, Any]) -> list[Column]:
    return [_number_column(f"metrics/{name}", _metric(name, value)) for name, value in flatten(metrics)]


def _metric(name: str, value: Any) -> float:
    try:
        return float(to_array(value).item())
    except (TypeError, ValueError) as error:
        raise TypeError(f"metric {name!r} must be one number, not {value!r:.40}") from error


def _text_column(name: str, text: str) -> Column:
    if not 0 < len(text.encode()) <= MAX_ID_BYTES:
        raise ValueError(f"{name} must have 1 to {MAX_ID_BYTES} bytes, not {len(text.encode())}")
    return Column(name, np.frombuffer(text.encode(), np.uint8), text=True)


def _number_column(name: str, number: float) -> Column:
    return Column(name, np.asarray(number))


# The last update's stencil, and the columns' names, types and shapes that it is for.
_last: tuple[Stencil, list[object]] | None = None


def _stream(columns: list[Column]) -> memoryview:
    global _last
    form: list[object] = [(name, array.dtype, array.shape, text) for name, array, text in columns]
    if (last := _last) and last[1] == form:
        return last[0].write([column.array for column in columns])
    stream = _serialize(columns)
    written = pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch()
    views = [
        np.ndarray(array.shape, array.dtype, values.buffers()[-1])
        for (_, array, _), values in zip(columns, written.columns, strict=True)
    ]
    _last = Stencil(stream, views), form
    return stream


def _to_arrow(name: str, array: Array, text: bool, small: bool) -> tuple[Any, Any]:
    if text:
        return pa.field(name, pa.string()), pa.array([array.tobytes()], pa.string())
    metadata = {}
    if array.dtype == BFLOAT16:
        array, metadata = array.view(np.uint16), {"dtype": "bfloat16"}
    elements = pa.py_buffer(array.reshape(-1).view(np.uint8))
    column = pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), array.size, [None, elements])
    if small and array.ndim == 1 and 0 < array.size < 2**31:
        # This needs neither offsets nor a stated shape.
        column = pa.FixedSizeListArray.from_arrays(column, array.size)
    elif array.ndim:
        # Unlike fixed_shape_tensor, this form holds any number of elements.
        column = pa.LargeListArray.from_arrays([0, array.size], column)
        metadata["shape"] = json.dumps(array.shape)
    return pa.field(name, column.type, metadata=metadata), column


def _serialize(columns: list[Column], *, small: bool = False) -> memoryview:
    """`small` spends time to save bytes. It suits a sparse update, whose indices compress well."""
    fields, arrays = zip(*(_to_arrow(*column, small) for column in columns), strict=True)
    batch = pa.record_batch(list(arrays), schema=pa.schema(fields))
    options = pa.ipc.IpcWriteOptions(allow_64bit=True, compression="zstd" if small else None)

    def write(sink: Any) -> None:
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
            writer.write_batch(batch)

    if small:
        write(sink := pa.BufferOutputStream())
        return memoryview(sink.getvalue().to_pybytes())
    # Measuring first keeps a large update to one copy.
    write(measure := pa.MockOutputStream())
    body = np.empty(measure.size(), np.uint8)
    write(pa.FixedSizeBufferWriter(pa.py_buffer(body)))
    return body.data
