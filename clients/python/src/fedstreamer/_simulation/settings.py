"""Confines a config to a temporary folder.

It uses only `--set`, since no YAML library reads a config quite as the binary does.
"""

import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._tensors import Array, Variables, save_model, to_arrays
from ..errors import StreamerError
from .binary import run_command

Config = str | os.PathLike[str] | Mapping[str, Any]
Model = Variables | Sequence[Array]
# A model, or the path of its file or folder.
Initial = Model | str | os.PathLike[str]

TRAINING_CSV, EVALUATION_CSV = "training.csv", "evaluation.csv"
# The paths that a simulation reads.
_INPUTS = [("model", "init"), ("executor", "plugin"), ("executor", "step")]


class Settings:
    """A config that the binary has accepted, and that has an end and a model."""

    def __init__(self, config: Config, overrides: Mapping[str, Any], model: Initial | None, folder: Path) -> None:
        if isinstance(config, Mapping):
            self._file = str(folder / "config")
            Path(self._file).write_text(_json(_from_here(config)), "utf-8")
            overrides = _from_here(overrides)
        else:
            self._file = os.path.abspath(config)
        # A list, since the later of two assignments wins.
        self._assignments = [*overrides.items(), *_confinement(folder).items()]
        if isinstance(model, str | os.PathLike):
            self._assignments.append(("model.init", Path(model).expanduser().absolute()))
        elif model is not None:
            save_model(folder / "model.safetensors", named_arrays(model))
            self._assignments.append(("model.init", folder / "model.safetensors"))
        (folder / "privacy.secret").write_text(secrets.token_hex(32))
        optional = _for_some_configs(folder)
        report = self._check(optional)
        summary = {line["label"]: line["text"] for line in report["summary"]}
        if "after round" not in summary.get("stop", ""):
            raise ValueError('a simulation needs an end: set stop.rounds, as in overrides={"stop.rounds": 20}')
        if summary.get("model", "as in").startswith("as in"):
            raise ValueError("a simulation needs an initial model: give model=, or set model.init")
        self.evaluates = "evaluation.release" in optional
        self.holdout = _number(r"([\d.e-]+)% that are held out", summary.get("evaluate", "")) / 100
        self.least_updates = int(_number(r"or (\d+) after", summary["rounds"]) or _number(r"(\d+)", summary["rounds"]))
        self.least_reports = int(_number(r"by (\d+) device", summary.get("evaluate", "")))
        # The summary lacks evaluation.min, which applies only after a deadline.
        if "deadline" in Path(self._file).read_text("utf-8") + _json(dict(overrides)):
            self.least_reports = min(self.least_reports, 1)
        self.warnings = [f"{warning['key']}: {warning['message']}" for warning in report["warnings"]]

    def arguments(self, brokers: str) -> list[str]:
        return self._arguments({"source.kafka.brokers": brokers})

    def _arguments(self, more: Mapping[str, Any]) -> list[str]:
        return [self._file, *(f"--set={key}={_json(value)}" for key, value in [*self._assignments, *more.items()])]

    def _check(self, optional: dict[str, Any]) -> Any:
        """Removes the optional assignments that the binary finds fault with, and applies the rest."""
        while (checked := run_command("check", "--json", *self._arguments(optional))).returncode:
            error = checked.stderr.strip().removeprefix("streamer: ")
            # The error names the first assignment to a section, which may be one that removed it.
            source = error.partition(":")[0].removeprefix("--set ")
            blamed = next((key for key in optional if f"{key}.".startswith(f"{source}.")), None)
            if blamed is None:
                raise StreamerError(error.replace(self._file, os.path.basename(self._file)))
            del optional[blamed]
        self._assignments += optional.items()
        return json.loads(checked.stdout)


def named_arrays(model: Model) -> dict[str, Array]:
    """Also takes Flower's ArrayRecord, and its list, which gets the names that `save_parameters` gives."""
    if not isinstance(model, Mapping):
        if not isinstance(model, list | tuple):
            raise TypeError(f"model must be a dict or a list of arrays, not a {type(model).__name__}")
        model = {str(index): array for index, array in enumerate(model)}
    elif hasattr(model, "to_numpy_ndarrays"):
        model = {name: array.numpy() for name, array in model.items()}
    return to_arrays(model)


def _number(pattern: str, line: str) -> float:
    """Reads a line of the binary's summary, and gives 0 for what it does not state."""
    return float(match[1]) if (match := re.search(pattern, line)) else 0


def _confinement(folder: Path) -> dict[str, Any]:
    metrics = {"csv": {"path": folder / TRAINING_CSV}, "only": ["metrics/*", "stats/*"]}
    return {
        "name": "simulation",
        "source": {"kafka": {"partitions": 1}},
        "state": {"dir": folder / "state"},
        "release": [{"topic": {"name": "simulation.model"}}, metrics],
        # One client fetches each release for all.
        "gateway": {"listen": "127.0.0.1:0", "rate": 100_000, "max_connections": 100_000},
        "http": None,
        # Masks change only the rounding, and a real helper would spend its task's rounds on a simulation.
        "secure": None,
    }


def _for_some_configs(folder: Path) -> dict[str, Any]:
    """Each of these is an error where its section is off."""
    return {
        "evaluation.release": [{"csv": {"path": folder / EVALUATION_CSV}}],
        "promote.release": None,
        "executor.distributed": None,
        # Noise on known data must tell nothing of production's.
        "privacy.secret_file": folder / "privacy.secret",
        # This also turns selection on. Devices take turns, so a task may wait long before it starts.
        "devices.select.timeout": "24h",
    }


def _from_here(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Takes paths from the current folder, in a config or in overrides. The binary would take them from the file's."""
    resolved = dict(settings)
    for section, key in _INPUTS:
        if path := resolved.get(f"{section}.{key}"):
            resolved[f"{section}.{key}"] = Path(path).expanduser().absolute()
        if isinstance(inner := resolved.get(section), Mapping) and inner.get(key):
            resolved[section] = {**inner, key: Path(inner[key]).expanduser().absolute()}
    return resolved


def _json(value: Any) -> str:
    def plain(odd: Any) -> Any:
        if isinstance(odd, np.generic | np.ndarray):
            return odd.tolist()
        if isinstance(odd, os.PathLike):
            return os.fspath(odd)
        raise TypeError(f"a setting cannot be a {type(odd).__name__}")

    return json.dumps(value, ensure_ascii=False, default=plain)
