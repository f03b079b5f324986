import fedstreamer
import pytest
import torch
from safetensors.torch import load_file
from torch import nn


class Awkward(nn.Linear):
    """Has a top-level `weight`, and every kind of buffer."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__(3, 2)
        self.norm = nn.BatchNorm1d(3)
        self.brain = nn.Linear(4, 5, dtype=torch.bfloat16)
        self.tied = self.weight
        self.scale = nn.Parameter(torch.rand((), dtype=torch.bfloat16))
        self.register_buffer("mask", torch.rand(9) > 0.5)
        self.register_buffer("turned", torch.rand(2, 3, 4).bfloat16().permute(2, 0, 1))
        self.register_buffer("halves", torch.rand(6).half()[::2])
        for _ in range(seed):
            self.norm(torch.rand(8, 3))


def test_a_state_dict_survives_a_round(project, connect):
    initial, trained = Awkward(1), Awkward(2)
    server = project.run(initial.state_dict(), release=[{"safetensors": {"dir": "models"}}])
    client = connect("a")
    first = client.fetch(timeout=60)
    client.send(trained.state_dict(keep_vars=True), round=1, weight=torch.tensor(3), metrics={"scale": trained.scale})
    second = client.fetch(0, timeout=60)
    assert second.metrics["scale"] == trained.scale.item()
    server.terminate()
    assert server.wait(60) == 0

    saved = load_file(project.folder / "models/release_1.safetensors")
    for state, expected in [(first.state_dict(), initial), (second.state_dict(), trained), (saved, trained)]:
        model = Awkward(3)
        model.load_state_dict(state, strict=True)
        torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
        assert (state["turned"].dtype, state["norm.num_batches_tracked"].dtype) == (torch.bfloat16, torch.int64)


def test_an_unknown_type_is_named(tmp_path):
    with pytest.raises(TypeError, match="variable 'w'.*Float8"):
        fedstreamer.save_model(tmp_path / "model.safetensors", {"w": torch.zeros(2, dtype=torch.float8_e4m3fn)})


def test_the_loop_sends_the_deltas_of_a_state_dict(project):
    initial, trained = Awkward(1), Awkward(2)
    project.run(initial.state_dict(), model={"updates": "deltas"}, stop={"rounds": 1})
    client, model = project.over_gateway("a"), Awkward(3)

    def train(state, config):
        model.load_state_dict(state)
        torch.testing.assert_close(model.state_dict(), initial.state_dict(), rtol=0, atol=0)
        return trained.state_dict(keep_vars=True), torch.tensor(3), {"scale": trained.scale}

    assert client.work(train, torch=True, timeout=60) == 1
    model.load_state_dict(client.fetch_round(1).state_dict())
    # A delta is rounded to its variable's type.
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=2**-7)
