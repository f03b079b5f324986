"""A device's module may differ from the pipeline's model in type, tying or kind of adapter."""

import fedstreamer
import peft
import pytest
import torch
import transformers
from fedstreamer._tensors import to_arrays
from fedstreamer._worker import _update


def tiny(tied=True):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, tie_word_embeddings=tied, **sizes))


def lora(**settings):
    return peft.LoraConfig(**{"r": 4, "target_modules": ["q_proj"], "init_lora_weights": False} | settings)


def adapted(**settings):
    return peft.get_peft_model(tiny(), lora(**settings))


def release_of(net, updates="deltas", **fields):
    state = peft.get_peft_model_state_dict(net) if isinstance(net, peft.PeftModel) else dict(net.named_parameters())
    adapter = {"r": 4, "lora_alpha": 8}
    return fedstreamer.Release(0, to_arrays(state), {}, {}, {}, updates=updates, adapter=adapter, **fields)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("kind", ["values", "deltas", "gradients"])
def test_an_untrained_module_changes_nothing(dtype, kind):
    for server, device in (tiny(), tiny()), (adapted(), adapted(lora_alpha=7)), (adapted(), adapted(r=2)):
        release = release_of(server, kind)
        release.load_into(device.to(dtype))
        updates = [release.update_from(device)]
        if not isinstance(device, peft.PeftModel):
            updates.append(_update(dict(device.named_parameters()), release, kind, ()))
        for update in updates:
            assert set(update) == set(release.model)
            assert all((update[name] == (release.model[name] if kind == "values" else 0)).all() for name in update)


def test_an_untrained_module_leaves_dead_components_dead():
    release, net = release_of(adapted()), adapted()
    for factor in release.model.values():
        factor[:] = 0
    release.load_into(net)
    assert not any(change.any() for change in release.update_from(net).values())


def test_a_narrow_modules_value_is_the_release_plus_its_change():
    server, device = torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16)
    torch.nn.init.constant_(server.weight, 1 + 2**-10)
    release = release_of(server, "values")
    release.load_into(device)
    device.weight.data += 2**-7
    assert release.update_from(device)["weight"].item() == 1 + 2**-10 + 2**-7
    assert fedstreamer.deltas(device.state_dict(), release.model)["weight"].item() == 2**-7


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("setting", ["use_dora", "lora_bias"])
def test_another_kind_of_lora_is_refused(setting):
    plain, other = adapted(), adapted(**{setting: True})
    for server, device in (plain, other), (other, plain):
        with pytest.raises(ValueError, match=setting):
            release_of(server).load_into(device)


def test_transformers_own_adapter(tmp_path):
    server, device = adapted(), tiny()
    device.add_adapter(lora(lora_alpha=2))
    release = release_of(server)
    release.load_into(device)
    own, theirs = (net.model.layers[0].self_attn.q_proj for net in (device, server.base_model.model))
    torch.testing.assert_close(own.get_delta_weight("default"), theirs.get_delta_weight("default"))
    device.save_pretrained(tmp_path)
    assert set(release.update_from(device)) == set(release.model) == set(peft.load_peft_weights(str(tmp_path)))


@pytest.mark.parametrize("tied", [True, False])
def test_other_tying_is_named(tied):
    with pytest.raises(ValueError, match=f"tie_word_embeddings={tied}"):
        release_of(tiny(tied)).load_into(tiny(not tied))


def test_training_what_is_never_synced_is_warned_of_once(caplog, monkeypatch):
    monkeypatch.setattr("fedstreamer._modules._warned", set())
    release, net = release_of(adapted(), _sync=[("*.lora_A.*", "none")]), adapted()
    release.load_into(net)
    release.update_from(net)
    assert caplog.text.count("which the pipeline never changes") == 1
