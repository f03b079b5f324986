"""Matches a release with a PyTorch module: a plain one, or one of transformers or PEFT."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _lora
from ._tensors import Array, to_array, to_torch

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
    for layer in _lora.layers(module, tensors, release):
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
    module = _unwrapped(module)
    tensors = _matched(module, release)
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ValueError("every weight of the module is frozen; PeftModel.from_pretrained needs is_trainable=True")
    values = {name: to_array(tensor) for name, tensor in tensors.items() if not _is_frozen(tensor)}
    for layer in _lora.layers(module, tensors, release):
        values |= layer.to_server(values)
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


def _is_frozen(tensor: Any) -> bool:
    """A buffer is not, since training changes it with no gradient."""
    import torch

    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad


def _matched(module: Any, release: "Release") -> dict[str, Any]:
    """Gives the module's own tensors by the release's names. Of tied ones, the release need hold only one."""
    named = dict(_names(module))
    tensors = {name: named[name] for name in release.model if name in named}
    covered = {id(tensor) for tensor in tensors.values()}
    covered |= {id(tensor) for name, tensor in named.items() if release.sync(name) == "none"}
    lacking = {id(tensor): name for name, tensor in reversed(named.items()) if tensor.requires_grad}
    names = sorted(name for key, name in lacking.items() if key not in covered)
    if names or not tensors:
        raise ValueError(
            f"the release lacks {_some(names or list(named) or ['every weight'])} of the module, and has names like "
            f"{next(iter(release.model), None)!r}. Make model.init with this module's save_pretrained (with "
            "save_original_format=False if it merges weights as it loads them), or freeze what is not to be trained"
        )
    return tensors


def _names(module: Any) -> Iterator[tuple[str, Any]]:
    """Yields every name under which a checkpoint may hold each tensor, the usual ones first."""
    state = module.state_dict(keep_vars=True)
    if _is_peft(module):
        import peft

        adapter = peft.get_peft_model_state_dict(module, state, module.active_adapter, save_embedding_layers=False)
        yield from adapter.items()
        # An adapter is saved with the base model's embeddings if it targets or resizes them.
        yield from ((name, tensor) for name, tensor in state.items() if _is_frozen(tensor))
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
