"""Converts LoRA factors between a client's adapter and the server's, which may differ in rank and scale."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._tensors import Array, as_loaded, subtract, to_array
from .errors import StreamerError

if TYPE_CHECKING:
    from ._release import Release

_FACTOR_A = re.compile(r"(?P<layer>.+)\.lora_(?P<embedding>embedding_)?A(?P<suffix>\.weight)?")
# What PEFT puts before the base model's names.
PREFIX = "base_model.model."

# The variables that change what a pair computes, and the settings that add them.
_EXTRAS = {
    "lora_magnitude_vector": "use_dora",
    "lora_magnitude_vector.weight": "use_dora",
    "lora_B.bias": "lora_bias",
}


@dataclass(frozen=True)
class Layer:
    """One pair of factors: A is [rank, in] and B is [out, rank]."""

    a: str
    b: str
    bias: str
    """B's, which few adapters have."""
    tensors: Mapping[str, Any]
    """The client's own, by name."""
    server_rank: int
    ratio: float
    """The server's scale over the client's."""
    any_rank: bool
    """Whether the server multiplies the factors before it averages."""

    def to_client(self, released: Mapping[str, Array]) -> dict[str, Array]:
        """Takes the first components, which are the largest under the product rule."""
        import torch

        rank = len(self.tensors[self.a])
        a, b = _with_rank(released[self.a], 0, rank), _with_rank(released[self.b], 1, rank)
        # A component whose factors are both zero would never get a gradient.
        dead = np.array([not (a[i].any() or b[:, i].any()) for i in range(rank)])
        if dead.any() and self.tensors[self.a].requires_grad:
            bound = 1 / math.sqrt(a[0].size)
            a[dead] = torch.empty(a[dead].shape).uniform_(-bound, bound).numpy()
        factors = {self.a: a, self.b: b * self.ratio}
        if self.bias in released:
            factors[self.bias] = _wide(released[self.bias]) * self.ratio
        return factors

    def to_server(self, trained: Mapping[str, Array], released: Mapping[str, Array]) -> dict[str, Array]:
        """`trained` lacks what is frozen."""
        factors = {}
        if self.bias in trained:
            factors[self.bias] = self._moved(self.bias, _wide(released[self.bias]), self.ratio)
        if self.a not in trained and self.b not in trained:
            return factors
        rank = len(self.tensors[self.a])
        first_a = _with_rank(released[self.a], 0, rank)
        a = self._moved(self.a, first_a, 1)
        b = self._moved(self.b, _with_rank(released[self.b], 1, rank), self.ratio)
        # The random A of a dead component is no training while its B is zero.
        a[[not (first_a[i].any() or b[:, i].any()) for i in range(rank)]] = 0
        if self.any_rank:
            # A product needs a frozen factor too.
            return factors | {self.a: a, self.b: b}
        if len(a) > self.server_rank:
            raise ValueError(
                f"{self.a!r} has rank {len(a)}, above the release's {self.server_rank}: "
                "the pipeline needs `model.lora: product` for that"
            )
        # The components that the client did not load stay as they are.
        padded = {
            self.a: np.concatenate([a, _wide(released[self.a])[rank:]]),
            self.b: np.concatenate([b, _wide(released[self.b])[:, rank:]], axis=1),
        }
        return factors | {name: factor for name, factor in padded.items() if name in trained}

    def _moved(self, name: str, start: Array, ratio: float) -> Array:
        """Adds the client's change to the server's factor, so that rounding in the conversion is not sent."""
        own = to_array(self.tensors[name])
        return start + subtract(own, as_loaded(start * ratio, own)) / ratio


def check_same_kind(own: Mapping[str, Any], released: Mapping[str, Array]) -> None:
    """Refuses a pair that computes one thing in the release and another in the module."""
    paths = {match["layer"] for name in released if name in own and (match := _FACTOR_A.fullmatch(name))}
    for name in sorted(own.keys() ^ released.keys()):
        path, _, rest = name.rpartition(".lora_")
        setting = _EXTRAS.get(f"lora_{rest}")
        if path in paths and (setting or name in released):
            has, lacks = ("release", "module") if name in released else ("module", "release")
            raise ValueError(
                f"the {has} has {name!r} and the {lacks} does not, so the same factors would give another model. "
                f"Give the module's LoraConfig the {setting or 'settings'} of the pipeline's adapter_config.json"
            )


def layers(module: Any, adapter: str | None, tensors: Mapping[str, Any], release: "Release") -> Iterator[Layer]:
    """Yields the pairs among a PEFT model's tensors, which have the release's names."""
    if adapter is None or module.peft_config[adapter].peft_type != "LORA":
        return
    if not release.adapter:
        raise StreamerError(
            f"release {release.round} does not say how its adapter is scaled: the pipeline's model.init must be the "
            "folder that has adapter_config.json, and its releases must be in Arrow"
        )
    for name in tensors:
        if not (match := _FACTOR_A.fullmatch(name)):
            continue
        path = match["layer"]
        b = f"{path}.lora_{match['embedding'] or ''}B{match['suffix'] or ''}"
        rank, scale = rank_and_scale(release.adapter, path.removeprefix(PREFIX))
        if b not in tensors or rank != len(release.model[name]):
            raise StreamerError(f"{name!r} is not one of a pair of rank {rank}, as adapter_config.json has it")
        # A model with transformers' own add_adapter has the prefix only in its checkpoint.
        own_path = path if hasattr(module, "active_peft_config") else path.removeprefix(PREFIX)
        ratio = scale / module.get_submodule(own_path).scaling[adapter]
        yield Layer(name, b, f"{path}.lora_B.bias", tensors, rank, ratio, release.lora == "product")


def rank_and_scale(adapter: Mapping[str, Any], layer: str) -> tuple[int, float]:
    """Works them out as PEFT does."""

    def setting(default: str, patterns: str) -> Any:
        given = adapter.get(patterns) or {}
        matches = (value for pattern, value in given.items() if re.match(rf"(.*\.)?({pattern})$", layer))
        return next(matches, adapter[default])

    rank, alpha = setting("r", "rank_pattern"), setting("lora_alpha", "alpha_pattern")
    return rank, alpha / (math.sqrt(rank) if adapter.get("use_rslora") else rank)


def _wide(array: Array) -> Array:
    return array.astype(np.float64 if array.itemsize == 8 else np.float32)


def _with_rank(factor: Array, axis: int, rank: int) -> Array:
    """Gives a copy that is cut, or padded with zeros."""
    kept = _wide(factor).take(range(min(rank, factor.shape[axis])), axis)
    return np.pad(kept, [(0, rank - kept.shape[i] if i == axis else 0) for i in range(factor.ndim)])
