"""What fine-tuning needs of the server and the client, short of PyTorch."""

import json
import subprocess

import fedstreamer
import numpy as np
import pytest
from fedstreamer._lora import rank_and_scale
from safetensors.numpy import load_file

A, B = "base_model.model.q.lora_A.weight", "base_model.model.q.lora_B.weight"
SCALE = {"r": 2, "lora_alpha": 8, "use_rslora": True, "alpha_pattern": {"z": 1, "q": 3}}


def write_adapter(folder, b=0.0, **settings):
    fedstreamer.save_model(folder / "adapter_model.safetensors", {A: np.eye(2, 3), B: np.full((3, 2), b)})
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"} | SCALE | settings))


def refusal(project, command, *flags):
    done = subprocess.run([project.streamer, command, project.config, *flags], capture_output=True, check=False)
    assert done.returncode == 2
    return done.stderr.decode()


def test_an_adapter_goes_in_and_out_with_its_scale(project, connect):
    write_adapter(project.folder / "adapter")
    model = {"init": "adapter", "lora": "product", "partial": True}
    server = project.run(None, model=model, release=[{"huggingface": {"dir": "out"}}], stop={"rounds": 1})
    client = connect("a")
    first = client.fetch(timeout=60)
    assert (first.adapter, first.lora, first.partial) == (SCALE, "product", True)
    assert list(first.adapter["alpha_pattern"]) == ["z", "q"]

    a, b = np.array([[1.0, 2, 3]]), np.array([[1.0], [0], [-1]])
    client.work(lambda model, config: ({A: a, B: b}, 1, {}), timeout=60)
    assert server.wait(60) == 0
    assert client.fetch_round(1).adapter == SCALE
    saved = load_file(project.folder / "out/release_1/adapter_model.safetensors")
    np.testing.assert_allclose(saved[B] @ saved[A], b @ a, atol=1e-12)


def test_the_commands_take_and_write_folders(project):
    write_adapter(project.folder / "adapter")
    write_adapter(project.folder / "other", b=5.0)
    promote = {"release": [{"huggingface": {"dir": "stable"}}]}
    server = project.run(None, model={"init": "adapter"}, promote=promote)
    client = project.over_kafka("a")
    client.send(client.fetch(timeout=60).arrays() | {B: np.ones((3, 2))}, round=1)
    client.fetch(0, timeout=60)

    def run(command, *flags):
        subprocess.run([project.streamer, command, project.config, *flags], check=True, timeout=60)

    run("replay", "--release", "huggingface: {dir: trial}")
    run("promote", "--round", "1")
    run("rollback", "--model", project.folder / "other")
    assert client.fetch(1, timeout=60).model[B][0, 0] == 5
    assert client.fetch_stable().adapter == SCALE
    server.terminate()
    assert server.wait(60) == 0
    fedstreamer.save_model(project.folder / "head.safetensors", {"head": [0.0]})
    reshape = [project.streamer, "reshape", project.config, "--add", project.folder / "head.safetensors"]
    assert b"from_pretrained skips a variable" in subprocess.run(reshape, capture_output=True, check=True).stderr
    for folder in "trial", "stable":
        assert load_file(project.folder / folder / "release_1/adapter_model.safetensors")[B][0, 0] == 1


def test_the_sink_needs_a_folder_to_copy_from(project):
    project.configure({"w": [1.0]}, release=[{"huggingface": {"dir": "out"}}])
    assert "huggingface: needs a Hugging Face or PEFT folder as model.init" in refusal(project, "check")


def test_a_rollback_refuses_an_adapter_of_another_scale(project):
    write_adapter(project.folder / "adapter")
    write_adapter(project.folder / "other", lora_alpha=16)
    project.configure(None, model={"init": "adapter"})
    assert "would mean another model" in refusal(project, "rollback", "--model", project.folder / "other")


def test_a_simulation_takes_a_folder_and_a_mask(binary, tmp_path):
    fedstreamer.save_model(tmp_path / "model.safetensors", {"w": [0.0], "mask": [-np.inf]})
    model = {"updates": "deltas", "variables": [{"match": "mask", "sync": "none"}]}
    config = {"rounds": {"goal": 1}, "stop": {"rounds": 1}, "model": model}
    history = fedstreamer.simulate(config, lambda model, _: (model | {"w": [2.0]}, 1, {}), devices=1, model=tmp_path)
    assert history.last.model["w"] == [2]


@pytest.mark.parametrize("kind", ["values", "deltas"])
def test_an_infinite_mask_under_sync_none_does_not_stop_an_update(project, connect, kind):
    initial = {"w": [0.0], "attn.mask": [0, -np.inf], "kept.mask": [0.0]}
    variables = [{"match": "kept.*"}, {"match": "*.mask", "sync": "none"}]
    project.run(initial, model={"updates": kind, "variables": variables})
    client = connect("a")
    release = client.fetch(timeout=60)

    def send(trained):
        client.send(trained if kind == "values" else fedstreamer.deltas(trained, release.model), round=1)

    with pytest.raises(fedstreamer.Rejected, match="'kept.mask' holds NaN or an infinity"):
        send(initial | {"kept.mask": [-np.inf]})
    send(initial | {"w": [2.0]})
    model = client.fetch(0, timeout=60).model
    assert (list(model["w"]), list(model["attn.mask"])) == ([2], [0, -np.inf])


def test_the_first_pattern_that_ends_a_layers_name_applies():
    adapter = {"r": 8, "lora_alpha": 16, "rank_pattern": {r"0\.q": 4}, "alpha_pattern": {"^h.1.q": 2, "q": 32}}
    scales = [rank_and_scale(adapter, layer) for layer in ("h.0.q", "h.1.q", "h.10.q", "h.0.qq")]
    assert scales == [(4, 8), (8, 0.25), (8, 4), (8, 2)]
    assert rank_and_scale(adapter | {"use_rslora": True}, "h.0.q") == (4, 16)
