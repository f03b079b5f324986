"""Whole rounds against the real binary."""

import subprocess
import sys
from pathlib import Path

import fedstreamer
import ml_dtypes
import numpy as np
import pytest
from fedstreamer.kafka import read_releases


def awkward_model(value):
    ramp = np.arange(24).reshape(2, 3, 4)
    return {
        "weight": (ramp + value).astype(np.float32).transpose(2, 0, 1),
        "round": np.float64(value),
        "model/metrics/é": (ramp + value).astype(">f4")[:, ::2],
        "brain": (ramp + value).astype(ml_dtypes.bfloat16).T,
        "brain_scalar": np.asarray(value, ml_dtypes.bfloat16),
        "half": np.full(3, value, np.float16),
        "counter": np.int64(2**60 + value),
        "mask": np.array([value > 0, False]),
        "empty": np.zeros((0, 3), np.float32),
        "three_megabytes": np.arange(750_000, dtype=np.float32) + value,
    }


def test_every_kind_of_variable_survives_a_round(project, connect):
    project.run(awkward_model(0))
    client = connect("phone é/7")
    for release in client.follow(timeout=60):
        expected = awkward_model(release.round)
        assert release.model.keys() == expected.keys()
        for name, array in expected.items():
            assert release.model[name].dtype.name == array.dtype.name.replace("bool", "uint8")
            assert release.model[name].shape == array.shape
            assert np.array_equal(release.model[name], array), name
        if release.round == 2:
            break
        client.send(awkward_model(release.round + 1), round=release.round + 1, weight=7, metrics={"loss": 0.5})
    assert (release.metrics, release.stats["weight"]) == ({"loss": 0.5}, 7)
    assert not release.model["weight"].flags.writeable
    assert release.arrays()["weight"].flags.writeable
    with pytest.raises(TimeoutError):
        client.fetch(after=2, timeout=0.1)
    assert client.fetch(timeout=60).round == 2


def test_a_resend_counts_once_and_consumers_read_both_formats(project):
    project.run(
        {"dense": {"w": np.zeros((1, 2))}},
        goal=2,
        release=[{"topic": {"name": f"{project.name}.json", "format": "json"}}],
    )
    client = project.over_kafka()
    for round_, updates in enumerate(
        [[("a", 2, "x"), ("b", 8, "y")], [("a", 2, "x"), ("b", 1, None), ("c", 3, None)]], 1
    ):
        for client_id, value, update_id in updates:
            client.send({"dense/w": [[value, 0.0]]}, round=None, client_id=client_id, update_id=update_id)
        client.fetch(round_ - 1, timeout=60)
    for topic in ("model", "json"):
        releases = read_releases(project.brokers, f"{project.name}.{topic}", timeout=60)
        assert [next(releases).model["dense/w"].tolist() for _ in range(3)] == [[[0, 0]], [[5, 0]], [[2, 0]]]
        releases.close()


def test_quantized_deltas_are_within_half_a_step(project):
    initial = {"w": np.ones((64, 64), np.float32), "still": np.ones(2000), "bn.running_var": np.ones(2), "steps": 3}
    project.run(initial, model={"updates": "deltas", "variables": [{"match": "*.running_*", "trainable": False}]})
    change = np.random.default_rng(0).uniform(-1, 1, (64, 64)).astype(np.float32)
    trained = initial | {"w": initial["w"] + change, "bn.running_var": np.array([0.001, 9]), "steps": 5}
    client = project.over_kafka("a")
    client.send(fedstreamer.deltas(trained, initial, untrainable=["*.running_*"]), round=1, quantize=True)

    model = client.fetch(0, timeout=60).model
    assert 1e-3 < np.abs(model["w"] - trained["w"]).max() <= 0.5 / 127 + 1e-6
    for name in ("still", "bn.running_var", "steps"):
        assert np.array_equal(model[name], trained[name])


def test_importing_needs_neither_pytorch_nor_kafka_nor_flower():
    code = (
        "import sys, fedstreamer.flower; print({'torch', 'confluent_kafka', 'flwr', 'matplotlib'} & set(sys.modules))"
    )
    source = Path(fedstreamer.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=source, text=True) == "set()\n"
