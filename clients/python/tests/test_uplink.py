"""Sparse and 4-bit updates: what the real binary makes of them, and what the device keeps."""

import fedstreamer
import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from fedstreamer import Denied, Rejected, TopK, Unavailable

STATISTICS = {"variables": [{"match": "*.running_*", "trainable": False}]}


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class Recorder(fedstreamer.Client):
    """Keeps what it sends, and then raises `failure`."""

    def __init__(self):
        self.bodies, self.failure = [], None

    def fetch(self, after=-1, *, timeout=None):
        raise NotImplementedError

    def _deliver(self, body, client_id, update_id):
        self.bodies.append(bytes(body))
        if self.failure:
            raise self.failure
        return fedstreamer.Receipt("", 0, 0, update_id, client_id)

    def close(self):
        pass

    def sent(self, name="w"):
        (row,) = pa.ipc.open_stream(self.bodies[-1]).read_all().to_pylist()
        indices, values = (row[f"model/{name}/sparse_{member}"] for member in ("indices", "values"))
        return dict(zip(indices, values, strict=True))


def change(*values):
    return {"w": np.pad(np.array(values, np.float32), (0, 1000 - len(values)))}


ONE = 0.001


def test_the_largest_of_the_whole_update_arrive(project, connect):
    changes = {"a": normal(0, 300, 301), "b/c": 2 * normal(1, 500), "faint": normal(2, 2000) / 100}
    values = {"bn.running_var": normal(3, 2000) + 50, "counts": np.arange(2000)}
    initial = {name: np.zeros_like(array) for name, array in (changes | values).items()}
    project.run(initial, model={"updates": "deltas"} | STATISTICS)
    client = connect("a")
    client.fetch(timeout=60)
    client.send(fedstreamer.deltas(changes | values, initial, untrainable="*.running_*"), round=1, top_k=TopK(0.01))

    model = client.fetch(0, timeout=60).model
    least = np.sort(np.abs(np.concatenate([array.ravel() for array in changes.values()])))[-928]
    for name, array in changes.items():
        np.testing.assert_array_equal(model[name], np.where(np.abs(array) >= least, array, 0))
    assert [np.count_nonzero(model[name]) > 0 for name in changes] == [True, True, False]
    for name, array in values.items():
        np.testing.assert_array_equal(model[name], array)


@pytest.mark.parametrize(("share", "quantize"), [(0.05, False), (0.05, True), (0.05, 4), (1, 4)])
def test_the_model_and_the_residual_add_up_to_the_dense_result(project, share, quantize):
    def step(seed):
        return {"w": normal(seed, 33, 101).T, "wide": normal(seed + 9, 1500).astype(np.float64), "one": normal(seed)}

    project.run({name: np.zeros_like(array) for name, array in step(0).items()}, model={"updates": "deltas"})
    client, top_k = project.over_kafka("a"), TopK(share)
    for round_ in (1, 2, 3):
        client.send(step(round_), updates="deltas", round=round_, top_k=top_k, quantize=quantize)
        model = client.fetch(round_ - 1, timeout=60).model
    assert np.abs(top_k.residual["w"]).max() > 0.1
    for name, array in model.items():
        dense = sum(step(round_)[name] for round_ in (1, 2, 3))
        np.testing.assert_allclose(array + top_k.residual[name], dense, atol=2e-6)


def test_four_bits_are_within_half_a_step_of_each_block(project, connect):
    # An odd length, a last block that is short, and blocks of zeros and of very different sizes.
    scales = np.repeat([0, 1e-30, 1e30, *range(1, 31)], 64)[:2051].astype(np.float32)
    changes = {"w": (normal(0, 2051) * scales).reshape(7, 293), "small": normal(1, 100)}
    values = {"bn.running_var": normal(2, 2000)}
    initial = {name: np.zeros_like(array) for name, array in (changes | values).items()}
    project.run(initial, model={"updates": "deltas"} | STATISTICS)
    client = connect("a")
    client.send(fedstreamer.deltas(changes | values, initial, untrainable="*.running_*"), round=1, quantize=4)

    model = client.fetch(0, timeout=60).model
    for start in range(0, 2051, 64):
        got, dense = (side["w"].ravel()[start : start + 64] for side in (model, changes))
        largest = np.abs(dense).max()
        assert largest / 1000 <= np.abs(got - dense).max() <= largest / 13.99
    for name in ("small", "bn.running_var"):
        np.testing.assert_array_equal(model[name], (changes | values)[name])


@pytest.mark.parametrize("updates", ["deltas", "gradients"])
def test_the_loop_sends_the_rest_later(project, connect, updates):
    initial = {"w": np.zeros(1000, ml_dtypes.bfloat16), "bn.running_mean": np.zeros(2000)}
    project.run(initial, model={"updates": updates} | STATISTICS, devices={"select": True}, stop={"rounds": 3})
    client, seen = connect("a"), []

    def train(model, config, task):
        seen.append(model["w"][:4].tolist())
        if task.round == 1:
            model["w"][:4] += np.array([2, -4, 3, 1], ml_dtypes.bfloat16)
        model["bn.running_mean"] += 1
        return model, 1, {}

    last = client.fetch_round(client.work(train, top_k=TopK(ONE), timeout=60)).model
    assert [*seen, last["w"][:4].tolist()] == [[0, 0, 0, 0], [0, -4, 0, 0], [0, -4, 3, 0], [2, -4, 3, 0]]
    assert set(last["bn.running_mean"]) == {3}


def test_each_virtual_device_has_its_own_residual(binary):
    def train(model, config, task):
        if task.round == 1:
            model["w"][2 * task.device : 2 * task.device + 2] += [4, 2]
        return model, 1, {}

    config = {"rounds": {"goal": 2}, "model": {"updates": "deltas"}, "stop": {"rounds": 1}}
    for rounds, expected in [(1, [2, 0, 2, 0]), (2, [2, 1, 2, 1])]:
        options = {"overrides": {"stop.rounds": rounds}, "model": change(), "top_k": ONE}
        assert fedstreamer.simulate(config, train, devices=2, **options).last.model["w"][:4].tolist() == expected


def test_deltas_and_the_loop_may_leave_variables_out(project):
    initial = {name: np.ones(1000, np.float32) for name in ("a", "b", "frozen")}
    project.run(initial, goal=2, model={"updates": "deltas", "partial": True}, devices={}, stop={"rounds": 1})
    sender, worker = project.over_kafka("sender"), project.over_gateway("worker")
    release = sender.fetch(timeout=60)
    sender.send(fedstreamer.deltas({"a": release.model["a"] + 2}, release.model), round=1)
    worker.work(lambda model, _: ({"b": model["b"] + change(1, 5)["w"]}, 1, {}), top_k=TopK(ONE), timeout=60)

    model = sender.fetch(0, timeout=60).model
    assert {name: array[:2].tolist() for name, array in model.items()} == {"a": [3, 3], "b": [1, 6], "frozen": [1, 1]}


@pytest.mark.parametrize("options", [{"quantize": 4}, {"top_k": TopK(ONE)}])
def test_a_frozen_variable_may_be_among_the_deltas(project, options):
    initial = {name: np.zeros(2000, np.float32) for name in ("w", "frozen")}
    project.run(initial, model={"updates": "deltas", "variables": [{"match": "frozen", "sync": "none"}]})
    client = project.over_gateway("a")
    changes = fedstreamer.deltas(initial | {"w": initial["w"] + 7}, client.fetch(timeout=60).model)
    client.send(changes, round=1, **options)
    assert client.fetch(0, timeout=60).model["w"][0] == 7


def test_the_factors_of_a_product_are_not_sent_in_four_bits(project):
    factors = {"lora_A.weight": normal(0, 2, 600), "lora_B.weight": normal(1, 600, 2)}
    factors = {f"layer.{name}": array for name, array in factors.items()}
    project.run(factors, model={"lora": "product"})
    client = project.over_gateway("a")
    client.fetch(timeout=60)
    client.send(factors, round=1, quantize=4)
    got, sent = (
        m["layer.lora_B.weight"] @ m["layer.lora_A.weight"] for m in (client.fetch(0, timeout=60).model, factors)
    )
    np.testing.assert_allclose(got, sent, atol=1e-4)


def test_values_cannot_be_sparse(project):
    project.run(change(), devices={"select": True})
    client = project.over_kafka("a")
    with pytest.raises(ValueError, match="needs model.updates to be deltas or gradients"):
        client.work(lambda model, config: pytest.fail("it trained in vain"), top_k=TopK(ONE), timeout=60)
    for sender, updates in [(client, None), (client, "deltas"), (Recorder(), "values")]:
        with pytest.raises(ValueError, match="needs model.updates to be deltas or gradients"):
            sender.send(change(1), round=1, updates=updates, top_k=TopK(ONE))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("failure", [None, Unavailable(), KeyboardInterrupt()])
@pytest.mark.parametrize("known_by", [{"round": 2}, {"round": None, "update_id": "x"}])
def test_a_retry_counts_once(tmp_path, known_by, failure, restart):
    file = tmp_path / "new" / "residual"
    client, top_k = Recorder(), TopK(ONE, file)
    client.send(change(9, 3, 1), round=1, top_k=top_k)
    client.failure = failure
    try:
        client.send(change(0, 1, 1), top_k=top_k, **known_by)
    except (Unavailable, KeyboardInterrupt):
        client.failure = None
    assert client.sent() == {1: 4}
    top_k = TopK(ONE, file) if restart else top_k
    client.send(change(0, 1, 1), top_k=top_k, **known_by)
    assert client.sent() == {1: 4}
    assert ("update_id" in known_by) == (client.bodies[-1] == client.bodies[-2])
    client.send(change(), round=3, top_k=top_k)
    assert client.sent() == {2: 2}
    assert [(path.name, path.stat().st_mode & 0o777) for path in file.parent.iterdir()] == [("residual", 0o600)]


def test_a_retry_of_an_older_update_leaves_the_residual_alone():
    client, top_k = Recorder(), TopK(ONE)
    for update_id in "aba":
        client.send(change(9, 1), round=None, update_id=update_id, top_k=top_k)
    assert top_k.residual["w"][:2].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("failure", "left"), [(Rejected("schema", ""), [0, 3, 1]), (Denied(), [0, 3, 1]), (Unavailable(), [0, 0, 2])]
)
def test_only_a_sure_failure_restores_the_residual(tmp_path, failure, left):
    client, top_k = Recorder(), TopK(ONE, tmp_path / "residual")
    client.send(change(9, 3, 1), round=1, top_k=top_k)
    client.failure = failure
    with pytest.raises(type(failure)):
        client.send(change(0, 1, 1), round=2, top_k=top_k)
    for bad in ({"variables": change(np.nan)}, {"variables": change(0, 0, 5), "weight": -1}):
        with pytest.raises(Rejected):
            client.send(round=3, top_k=top_k, **bad)
    for kept in (top_k, TopK(ONE, tmp_path / "residual")):
        assert kept.residual["w"][:3].tolist() == left


def test_the_residual_follows_the_model():
    client, top_k = Recorder(), TopK(1e-9)
    first = {name: np.ones(1000, np.float32) for name in ("dropped", "kept", "left_out", "resized")}
    client.send(first, round=1, top_k=top_k)
    client._decode(b'{"round": 1, "model": {"added": 0, "kept": 0, "left_out": 0, "resized": 0}}')
    client.send({"added": change(9, 1)["w"], "kept": np.ones(1000), "resized": np.ones(2000)}, round=2, top_k=top_k)
    assert {name: array[1] for name, array in top_k.residual.items()} == {
        "added": 1,
        "kept": 2,
        "left_out": 1,
        "resized": 1,
    }


def test_the_residual_of_deltas_is_not_added_to_gradients():
    client, top_k = Recorder(), TopK(ONE)
    client.send(change(9, 3), round=1, updates="deltas", top_k=top_k)
    client.send(change(1), round=2, updates="gradients", top_k=top_k)
    assert client.sent() == {0: 1}


def test_ties_and_zeros_do_not_swell_an_update():
    client, ones = Recorder(), np.ones(1000)
    client.send({"v": change(1, 1)["w"], "w": -ones}, round=1, top_k=TopK(0.002))
    assert (client.sent("v"), client.sent("w")) == ({0: 1, 1: 1}, {0: -1, 1: -1})
    client.send(change(0, 7) | {"empty": np.ones((0, 2))}, round=1, top_k=TopK(1))
    assert client.sent() == {1: 7}
    assert (ones == 1).all()


@pytest.mark.parametrize(
    ("share", "quantize", "bits"), [(None, 4, 4.51), (0.01, False, 0.6), (0.01, True, 0.36), (0.9, False, 32)]
)
def test_bits_for_each_element(share, quantize, bits):
    client = Recorder()
    client.send({"w": normal(0, 1_000_000)}, round=1, quantize=quantize, top_k=share and TopK(share))
    assert 8 * len(client.bodies[0]) / 1_000_000 < bits


def test_mistakes_are_named(tmp_path):
    for share in (0, 5, np.nan, True, "1%"):
        with pytest.raises(ValueError, match="above 0 and at most 1"):
            TopK(share)
    fedstreamer.save_model(tmp_path / "model", change())
    (tmp_path / "junk").write_text("junk")
    for name in ("model", "junk"):
        with pytest.raises(ValueError, match="not a residual"):
            TopK(ONE, tmp_path / name)
    client, top_k = Recorder(), TopK(ONE)
    with pytest.raises(TypeError, match=r"such as TopK\(0.01\)"):
        client.send(change(), round=1, top_k=0.01)
    for quantize in (2, lambda _: 16):
        with pytest.raises(ValueError, match="quantize must be"):
            client.send(change(), round=1, quantize=quantize)
    client.send(change(), round=1, client_id="a", top_k=top_k)
    with pytest.raises(ValueError, match="'b' needs its own"):
        client.send(change(), round=1, client_id="b", top_k=top_k)
