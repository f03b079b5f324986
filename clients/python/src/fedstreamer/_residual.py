"""What error feedback remembers, and its file."""

import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.numpy

from ._tensors import Array

_KEY = "fedstreamer.residual"


@dataclass(frozen=True)
class Residual:
    """What was unsent before and after the last update. A retry of that update starts from `before` again."""

    before: dict[str, Array] = field(default_factory=dict)
    after: dict[str, Array] = field(default_factory=dict)
    kind: str | None = None
    client_id: str | None = None
    round: int | None = None
    update_ids: list[str] = field(default_factory=list)
    """Those of the latest updates, oldest first."""


def read_residual(path: Path) -> Residual:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads(file.metadata()[_KEY])
            parts: dict[str, dict[str, Array]] = {"before": {}, "after": {}}
            keys = file.keys()
            for key in keys:
                part, _, name = key.partition("/")
                parts[part][name] = file.get_tensor(key)
        return Residual(parts["before"], parts["after"], **facts)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a residual that TopK wrote: {error!r}") from error


def write_residual(path: Path, residual: Residual) -> None:
    """A crash leaves the old file or the new one. Only its owner may read it, since it tells of the device's data."""
    facts = dict(vars(residual))
    arrays = {f"{part}/{name}": array for part in ("before", "after") for name, array in facts.pop(part).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        new = Path(folder, path.name)
        safetensors.numpy.save_file(arrays, new, {_KEY: json.dumps(facts)})
        new.chmod(0o600)
        with new.open("rb+") as file:
            os.fsync(file.fileno())
        new.replace(path)
