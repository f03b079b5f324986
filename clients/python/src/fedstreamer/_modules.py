"""Matches a release with a PyTorch module: a plain one, or one of transformers or PEFT."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _lora
from ._tensors import Array, to_array, to_torch, unrounded

if TYPE_CHECKING:
    from ._release import Release

log = logging.getLogger("fedstreamer")

# The advice that has been logged, which would otherwise come in every round.
_warned: set[str] = set()


def is_module(value: Any) -> bool:
    # Whoever holds a module has imported PyTorch already.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def load(module: Any, release: "Release") -> None:
    import torch

    module = _unwrapped(module)
    tensors = _matched(module, release)
    arrays = {name: release.model[name] for name in tensors}
    for layer in _lora.layers(module, _adapter(module), tensors, release):
        arrays |= layer.to_client(arrays)
    _check_shapes(arrays, tensors)
    if _is_peft(module):
        import peft

        state = {name: to_torch(array) for name, array in arrays.items()}
        peft.set_peft_model_state_dict(module, state, module.active_adapter)
        return
    with torch.no_grad():
        for name, array in arrays.items():
            tensors[name].copy_(to_torch(array))


def trained_values(module: Any, release: "Release") -> dict[str, Array]:
    import torch

    module = _unwrapped(module)
    tensors = _matched(module, release)
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ValueError("every weight of the module is frozen; PeftModel.from_pretrained needs is_trainable=True")
    values = {
        name: unrounded(to_array(tensor), release.model[name], statistic=not isinstance(tensor, torch.nn.Parameter))
        for name, tensor in tensors.items()
        if not _is_frozen(tensor)
    }
    for layer in _lora.layers(module, _adapter(module), tensors, release):
        values |= layer.to_server(values, release.model)
    if not release.partial:
        _warn_of_missing([name for name in release.model if name not in values and release.sync(name) == "on_write"])
    return values


def _warn_of_missing(names: list[str]) -> None:
    """Only warns, since the release may be from before the pipeline's config was mended."""
    if names and names[0] not in _warned:
        _warned.add(names[0])
        log.warning(
            "The update leaves out %s, which the module has frozen or lacks. The pipeline will reject it as `schema` "
            "unless it has `model.partial: true`, or `sync: none` for those in `model.variables`",
            _some(names),
        )


def _warn_of_unfrozen(names: list[str]) -> None:
    if names and f"unfrozen {names[0]}" not in _warned:
        _warned.add(f"unfrozen {names[0]}")
        log.warning(
            "The module trains %s, which the pipeline never changes (`sync: none`), so the other weights are fitted "
            "to values that no release will have. Freeze those with requires_grad_(False)",
            _some(names),
        )


def _some(names: list[str]) -> str:
    return repr(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _unwrapped(module: Any) -> Any:
    import torch

    if not is_module(module):
        raise TypeError(f"a PyTorch module is needed, not a {type(module).__name__}")
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        return _unwrapped(module.module)
    # torch.compile keeps the module there.
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _is_peft(module: Any) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and isinstance(module, peft.PeftModel)


def _adapter(module: Any) -> str | None:
    """Names the active adapter of a PEFT model, or of one with transformers' own `add_adapter`."""
    if _is_peft(module):
        return str(module.active_adapter)
    if not getattr(module, "_hf_peft_config_loaded", False):
        return None
    active = module.active_adapters()
    if len(active) != 1:
        raise ValueError(f"the module has {len(active)} active adapters: choose one with set_adapter")
    return str(active[0])


def _is_frozen(tensor: Any) -> bool:
    """A buffer is not, since training changes it with no gradient."""
    import torch

    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad


def _matched(module: Any, release: "Release") -> dict[str, Any]:
    """Gives the module's own tensors by the release's names. Of tied ones, the release need hold only one."""
    named = dict(_names(module))
    tensors = {name: named[name] for name in release.model if name in named}
    _lora.check_same_kind(named, release.model)
    _check_tied(tensors, release)
    covered = {id(tensor) for tensor in tensors.values()}
    covered |= {id(tensor) for name, tensor in named.items() if release.sync(name) == "none"}
    lacking = {id(tensor): name for name, tensor in reversed(named.items()) if tensor.requires_grad}
    names = sorted(name for key, name in lacking.items() if key not in covered)
    if names or not tensors:
        raise ValueError(
            f"the release lacks {_some(names or list(named) or ['every weight'])} of the module, and has names like "
            f"{next(iter(release.model), None)!r}. Make model.init with this module's save_pretrained (with "
            "save_original_format=False if it merges weights as it loads them), or freeze what is not to be trained"
            + _advice_on_tying(module, [named[name] for name in names])
        )
    _warn_of_unfrozen([name for name in tensors if tensors[name].requires_grad and release.sync(name) == "none"])
    return tensors


def _check_tied(tensors: dict[str, Any], release: "Release") -> None:
    """Equal copies pass, since a tied model's state_dict has them."""
    first_names: dict[int, str] = {}
    for name, tensor in tensors.items():
        first = first_names.setdefault(id(tensor), name)
        if first != name and release.model[first].tobytes() != release.model[name].tobytes():
            raise ValueError(
                f"{first!r} and {name!r} are tied in the module, but differ in the release. Untie them "
                "(tie_word_embeddings=False in transformers), or make model.init with only one of them"
            )


def _advice_on_tying(module: Any, lacking: list[Any]) -> str:
    head = module.get_output_embeddings() if hasattr(module, "get_output_embeddings") else None
    if head is not None and not any(tensor is getattr(head, "weight", None) for tensor in lacking):
        return ""
    return (
        ". A checkpoint holds tied weights once, so if the pipeline's model ties them, the module must too "
        "(tie_word_embeddings=True in transformers)"
    )


def _names(module: Any) -> Iterator[tuple[str, Any]]:
    """Yields every name under which a checkpoint may hold each tensor, the usual ones first."""
    state = module.state_dict(keep_vars=True)
    active = _adapter(module)
    if active is not None:
        import peft

        # transformers adds PEFT's prefix as it saves an adapter.
        prefix = "" if _is_peft(module) else _lora.PREFIX
        adapter = peft.get_peft_model_state_dict(module, state, active, save_embedding_layers=False)
        yield from ((prefix + name, tensor) for name, tensor in adapter.items())
        # An adapter is saved with the base model's embeddings if it targets or resizes them.
        yield from ((prefix + name, tensor) for name, tensor in state.items() if _is_frozen(tensor))
        return
    yield from state.items()
    transformers = sys.modules.get("transformers")
    if transformers is None or not isinstance(module, transformers.PreTrainedModel):
        return
    prefix = f"{module.base_model_prefix}."
    for name, tensor in (state | _renamed_on_loading(module, state)).items():
        # A checkpoint may be of the model with a head or without.
        other = name.removeprefix(prefix) if name.startswith(prefix) else prefix + name
        yield from ((alias, tensor) for alias in (name, other) if alias not in state)


def _renamed_on_loading(module: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Gives the checkpoint's own names, such as LayerNorm.gamma, which transformers 5 remembers."""
    with suppress(ImportError, NotImplementedError):
        from transformers.core_model_loading import revert_weight_conversion

        own = {id(tensor) for tensor in state.values()}
        return {name: tensor for name, tensor in revert_weight_conversion(module, state).items() if id(tensor) in own}
    return {}


def _check_shapes(arrays: dict[str, Array], tensors: dict[str, Any]) -> None:
    for name, array in arrays.items():
        if array.shape != tuple(tensors[name].shape):
            own = tuple(tensors[name].shape)
            raise ValueError(f"{name!r} has shape {array.shape} in the release, but {own} in the module")
