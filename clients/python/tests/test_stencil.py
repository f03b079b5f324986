"""A stream of a known form skips pyarrow, and must come out as if it had not."""

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from fedstreamer import StreamerError, _release, _update, decode_release


def update(random, length, client):
    variables = {
        "w": random.standard_normal((length, 3)).astype(np.float32),
        "half": random.standard_normal(5).astype(ml_dtypes.bfloat16),
        "count": random.integers(100),
        "none": np.zeros((0, 2)),
    }
    metrics = {"loss": random.random()}
    options = {"round": int(random.integers(1, 99)), "weight": random.random(), "metrics": metrics, "time": None}
    return lambda: _update.encode(variables, client_id=client, update_id="u", quantize=True, **options)


def test_updates_have_the_bytes_that_pyarrow_writes(monkeypatch):
    random, serialize, serialized = np.random.default_rng(1), _update._serialize, []
    monkeypatch.setattr(_update, "_serialize", lambda columns: serialized.append(1) or serialize(columns))
    for length, client, known in [
        (7, "ab", False),
        (7, "é", True),
        (7, "abc", False),
        (999, "abc", False),
        (999, "xyz", True),
    ]:
        encode = update(random, length, client)
        serialized.clear()
        got = bytes(encode())
        assert bool(serialized) != known
        _update._last = None
        assert got == bytes(encode())


def release(round_, name="w", loss=0.5, compression=None, metadata=None):
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.full((1, 2, 2), round_, np.float32))
    metrics = pa.StructArray.from_arrays([pa.array([loss], pa.float64())], ["loss"])
    batch = pa.record_batch({"round": [round_], f"model/{name}": tensor, "metrics": metrics}, metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_batch(batch)
    return bytearray(sink.getvalue())


def test_releases_read_the_same_whatever_came_before(monkeypatch):
    parse, parsed = _release._parse, []
    monkeypatch.setattr(_release, "_parse", lambda data: parsed.append(1) or parse(data))
    steps = [("w", 0.5, None), ("w", 0.25, None), ("v", 0.25, None), ("v", None, None), ("v", 1, "zstd")]
    for round_, (name, loss, compression) in enumerate([*steps, ("v", 2, "zstd")]):
        parsed.clear()
        got = decode_release(memoryview(release(round_, name, loss, compression)))
        assert (got.round, got.metrics, got.model[name].tolist()) == (round_, {"loss": loss}, [[round_] * 2] * 2)
        assert not got.model[name].flags.writeable
        assert bool(parsed) == (round_ != 1)

    damaged = release(1)
    decode_release(bytes(damaged))
    damaged[4:8] = b"\xff\xff\xff\x7f"
    with pytest.raises(StreamerError):
        decode_release(bytes(damaged))


def test_each_release_has_its_own_config():
    for rate in (1, 1, 2):
        got = decode_release(
            bytes(release(1, metadata={"streamer.config": f'{{"rate": {rate}}}', "streamer.updates": "deltas"}))
        )
        assert (got.config, got.updates) == ({"rate": rate}, "deltas")
        got.config.clear()
    plain = decode_release(bytes(release(1)))
    assert (plain.config, plain.updates) == ({}, None)
