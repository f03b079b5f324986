import copy
import subprocess
import warnings

import fedstreamer
import huggingface_hub
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

from interop.conftest import stop

TOKENS = torch.arange(8).reshape(1, 8)
SINK = [{"huggingface": {"dir": "out"}}]
CausalLM = transformers.AutoModelForCausalLM


def tiny(seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return CausalLM.from_config(transformers.LlamaConfig(vocab_size=20, tie_word_embeddings=True, **sizes))


def adapted(**settings):
    return peft.get_peft_model(tiny(), peft.LoraConfig(**{"target_modules": ["q_proj", "v_proj"]} | settings))


def fit(net):
    optimizer = torch.optim.Adam([weight for weight in net.parameters() if weight.requires_grad], 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        net(input_ids=TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
    return net


def assert_alike(one, other, atol=1e-5):
    logits = [net.eval()(input_ids=TOKENS).logits for net in (one, other)]
    torch.testing.assert_close(*logits, rtol=0, atol=atol)


def one_round(project, net, model, **settings):
    """Trains the module from release 0, and gives its update and release 1, whose folder is then whole."""
    server = project.run(None, model={"init": "init"} | model, release=SINK, stop={"rounds": 1}, **settings)
    client = project.over_gateway("a")
    release = client.fetch(timeout=60)
    release.load_into(net)
    update = release.update_from(fit(net))
    client.send(update, round=1, updates=release.updates)
    assert server.wait(60) == 0
    return update, client.fetch_round(1)


def test_distilgpt2_trains_as_downloaded(project):
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    folder = huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=patterns, ignore_patterns="*/*")
    server = project.run(None, model={"init": folder}, release=SINK, stop={"rounds": 1})
    client, net = project.over_gateway("a"), CausalLM.from_pretrained(folder)
    before = net(input_ids=TOKENS, labels=TOKENS).loss

    def train(net, config):
        net(input_ids=TOKENS, labels=TOKENS).loss.backward()
        torch.optim.SGD(net.parameters(), 1e-4).step()
        return net, 1, {}

    assert client.work(train, torch=net, timeout=300) == 1
    assert server.wait(300) == 0
    assert sum(array.size for array in client.fetch_round(1).model.values()) == net.num_parameters() == 81_912_576
    tuned, report = CausalLM.from_pretrained(project.folder / "out/release_1", output_loading_info=True)
    assert not any(report.values())
    assert_alike(tuned, net)
    assert tuned(input_ids=TOKENS, labels=TOKENS).loss < before
    assert transformers.AutoTokenizer.from_pretrained(project.folder / "out/release_1")("Hello").input_ids == [15496]


@pytest.mark.parametrize("kind", ["values", "deltas", "gradients"])
def test_a_sharded_model_with_frozen_and_tied_weights(project, kind):
    tiny().save_pretrained(project.folder / "init", max_shard_size="8KB")
    assert (project.folder / "init/model.safetensors.index.json").exists()
    net = tiny(seed=1)
    net.model.layers[0].requires_grad_(False)
    update, _ = one_round(project, net, {"updates": kind, "partial": True})
    assert set(update) == {name for name, weight in net.named_parameters() if weight.requires_grad}
    assert_alike(CausalLM.from_pretrained(project.folder / "out/release_1"), net)


def test_a_checkpoint_with_no_prefix_and_old_names(project):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(vocab_size=20, **sizes)).save_pretrained(project.folder / "init")
    file = project.folder / "init/model.safetensors"
    old = {name.replace("LayerNorm.weight", "LayerNorm.gamma"): tensor for name, tensor in load_file(file).items()}
    save_file(old, file)
    project.run(None, model={"init": "init"})
    release = project.over_kafka().fetch(timeout=60)
    net = transformers.BertForSequenceClassification.from_pretrained(project.folder / "init")
    with pytest.raises(ValueError, match="the release lacks 'classifier.bias' and 1 more of the module"):
        release.load_into(net)
    net.classifier.requires_grad_(False)
    nn.init.zeros_(net.bert.embeddings.LayerNorm.weight)
    release.load_into(net)
    assert net.bert.embeddings.LayerNorm.weight.all()
    assert set(release.update_from(net)) == set(old)


def test_frozen_weights_that_the_pipeline_needs_are_named(project, caplog):
    net = nn.Linear(2, 2)
    project.run(net.state_dict())
    net.bias.requires_grad_(False)
    assert list(project.over_kafka().fetch(timeout=60).update_from(net)) == ["weight"]
    assert "leaves out 'bias'" in caplog.text and "`model.partial: true`, or `sync: none`" in caplog.text


@pytest.mark.parametrize(
    "server, device",
    [
        ({"r": 8, "lora_alpha": 4}, {"r": 2, "lora_alpha": 16}),
        (
            {"r": 8, "use_rslora": True, "rank_pattern": {"v_proj": 4}, "alpha_pattern": {r"1\..*q_proj": 3}},
            {"r": 4, "rank_pattern": {"q_proj": 3}},
        ),
        (
            {"r": 4, "target_modules": ["embed_tokens", "q_proj"], "modules_to_save": ["norm"]},
            {"r": 2, "target_modules": ["embed_tokens", "q_proj"], "modules_to_save": ["norm"]},
        ),
    ],
)
@pytest.mark.parametrize("rule", [{"lora": "product"}, {}])
def test_an_adapter_keeps_its_function_across_ranks_and_scales(project, server, device, rule):
    adapted(**server).save_pretrained(project.folder / "init")
    net = adapted(**device)
    _, release = one_round(project, net, rule | {"variables": [{"match": "*base_layer*", "sync": "none"}]})
    with pytest.raises(AssertionError):
        assert_alike(net, tiny())
    assert_alike(peft.PeftModel.from_pretrained(tiny(), project.folder / "out/release_1"), net)
    for other in adapted(**device), fit(adapted(**server | {"r": 12, "lora_alpha": 5, "rank_pattern": {}})):
        release.load_into(other)
        assert_alike(other, net)


@pytest.mark.parametrize(
    "config",
    [
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
        peft.IA3Config(target_modules=["v_proj"], feedforward_modules=[]),
        peft.LoraConfig(r=2, use_dora=True, target_modules=["v_proj"]),
    ],
)
def test_other_kinds_of_adapter(project, config):
    peft.get_peft_model(tiny(), copy.deepcopy(config)).save_pretrained(project.folder / "init")
    net, fresh = (peft.get_peft_model(tiny(), copy.deepcopy(config)) for _ in range(2))
    _, release = one_round(project, net, {})
    release.load_into(fresh)
    assert_alike(fresh, net)
    assert_alike(peft.PeftModel.from_pretrained(tiny(), project.folder / "out/release_1"), net)


def test_a_rank_above_the_servers_trains_all_its_components(project):
    adapted(r=2).save_pretrained(project.folder / "init")
    update, release = one_round(project, adapted(r=6), {"lora": "product"})
    assert all(factor.any(axis=0).all() and 6 in factor.shape for factor in update.values())
    assert 0 < release.stats["lora_dropped"] < 1


def test_a_release_must_state_its_scale(project):
    adapted(r=2).save_pretrained(project.folder)
    project.run(None, model={"init": "adapter_model.safetensors"})
    with pytest.raises(fedstreamer.StreamerError, match="does not say how its adapter is scaled"):
        project.over_kafka().fetch(timeout=60).load_into(adapted(r=2))


def with_frozen_a():
    net = adapted(r=4, lora_alpha=2)
    for name, weight in net.named_parameters():
        if "lora_A" in name:
            weight.requires_grad_(False)
    return net


FROZEN_A = {"updates": "deltas", "variables": [{"match": "*.lora_A.*", "sync": "none"}]}


def test_frozen_a_under_privacy(project, caplog):
    adapted(r=4).save_pretrained(project.folder / "init")
    (project.folder / "privacy.secret").write_text("ab" * 32)
    privacy = {"noise_multiplier": 0.1, "epsilon": 1000, "delta": 1e-6, "secret_file": "privacy.secret"}
    clip = {"clip": {"norm": 1}}
    update, release = one_round(project, with_frozen_a(), FROZEN_A, privacy=privacy, aggregate=clip)
    assert all("lora_B" in name for name in update) and "leaves out" not in caplog.text
    for name, initial in load_file(project.folder / "init/adapter_model.safetensors").items():
        assert torch.equal(release.state_dict()[name], initial) == ("lora_A" in name)


def test_frozen_a_under_masking_gives_the_mean_of_the_products(project, request):
    def run(*arguments):
        return subprocess.check_output([project.streamer, *arguments], text=True, cwd=project.folder).strip()

    adapted(r=4).save_pretrained(project.folder / "init")
    settings = {"goal": 3, "model": {"init": "init"} | FROZEN_A, "aggregate": {"clip": {"norm": 1}, "max_weight": 1}}
    project.configure(None, secure={"task": "task.json", "helper": "https://127.0.0.1"}, **settings)
    task = project.folder / "task.json"
    task.write_text(run("task", project.config, "--helper-key", run("helper", "keygen", "--dir", "helper")))
    command = [project.streamer, "helper", "serve", "--dir", "helper", "--task", task, "--listen", "127.0.0.1:0"]
    helper = subprocess.Popen(command, stdout=subprocess.PIPE, cwd=project.folder)
    request.addfinalizer(lambda: stop(helper))
    with helper.stdout as output:
        project.run(None, secure={"task": "task.json", "helper": output.readline().decode().split()[-1]}, **settings)

    def product(net):
        return net.base_model.model.model.layers[0].self_attn.v_proj.get_delta_weight("default")

    products = []
    for device in range(3):
        client, net = project.over_kafka(str(device), task=task), with_frozen_a()
        release = client.fetch(timeout=60)
        release.load_into(net)
        for _ in range(device + 1):
            fit(net)
        products.append(product(net))
        client.send(release.update_from(net), round=1)
    client.fetch(0, timeout=60).load_into(net)
    assert product(net).abs().max() > 1e-3
    torch.testing.assert_close(product(net), sum(products) / 3, rtol=0, atol=1e-5)


def test_saving_leaves_a_fresh_quantization_aware_model_able_to_run(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        net = nn.Sequential(nn.Conv2d(1, 4, 1))
        net.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
        torch.ao.quantization.prepare_qat(net, inplace=True)
        untouched, image = copy.deepcopy(net), torch.rand(1, 1, 2, 2)
        fedstreamer.save_model(tmp_path / "model.safetensors", net.state_dict())
        assert torch.equal(net(image), untouched(image))
