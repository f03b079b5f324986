"""Several simulations side by side."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._worker import Evaluate, Train
from ..errors import StreamerError
from .history import History
from .run import check_fleet, simulate
from .settings import Config, Initial, Settings, named_arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS_ACROSS = 3
_MARKED_POINTS = 30
_EPSILON = "stats/epsilon"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Printing it gives a table of each setting's last values."""

    histories: dict[str, History]
    failures: dict[str, StreamerError] = field(default_factory=dict)
    """The settings whose run failed, and so have no history."""

    def rows(self) -> list[dict[str, Any]]:
        """Gives the table, in a form that `pandas.DataFrame` takes."""
        curves, rows = self._curves(), []
        notes = {label: _note(history) for label, history in self.histories.items()}
        notes |= dict.fromkeys(self.failures, "failed")
        for label, history in self.histories.items():
            row: dict[str, Any] = {"setting": label, "rounds": history.last.round}
            # A rollback undoes the later rounds, but gives no privacy back.
            kept = history.last.stats.get("rolled_back_to", history.last.round)
            for title, points in curves.items():
                rounds = [round for round in points.get(label, ()) if round <= kept or title == _EPSILON]
                row[title] = points[label][max(rounds)] if rounds else None
            rows.append(row | ({"note": notes[label]} if any(notes.values()) else {}))
        return rows + [dict.fromkeys(rows[0]) | {"setting": label, "note": "failed"} for label in self.failures]

    def __repr__(self) -> str:
        rows = self.rows()
        lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]
        return "\n".join([*table, *(f"{label}: {error}" for label, error in self.failures.items())])

    def plot(self, path: str | os.PathLike[str] | None = None, *, metrics: Sequence[str] | None = None) -> "Figure":
        """Draws a panel for each of `metrics`, or for all, and saves it if there is a `path`."""
        try:
            from matplotlib.figure import Figure
            from matplotlib.ticker import MaxNLocator
        except ModuleNotFoundError as error:
            raise ImportError('a plot needs matplotlib: run pip install "./clients/python[plot]" in a clone') from error
        curves = self._curves([metrics] if isinstance(metrics, str) else metrics)
        if not curves:
            raise ValueError(f"no round has {metrics or 'a metric'}, so there is nothing to plot")
        across, down = min(len(curves), _PANELS_ACROSS), -(-len(curves) // _PANELS_ACROSS)
        figure = Figure((4 * across + 1.5, 3.2 * down), layout="constrained")
        lines = {}
        for panel, (title, points) in enumerate(curves.items(), 1):
            axes = figure.add_subplot(down, across, panel, title=title, xlabel="round")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            axes.grid(alpha=0.3)
            for colour, label in enumerate(self.histories):
                if values := points.get(label):
                    marker = "." if len(values) <= _MARKED_POINTS else ""
                    [lines[label]] = axes.plot(list(values), list(values.values()), color=f"C{colour}", marker=marker)
        figure.legend(lines.values(), lines.keys(), loc="outside right upper")
        if path is not None:
            figure.savefig(path, dpi=120)
        return figure

    def _curves(self, metrics: Sequence[str] | None = None) -> dict[str, dict[str, dict[int, float]]]:
        """Gives values by title, setting and round. Of the server's figures, only ε is there unless asked for."""
        curves: dict[str, dict[str, dict[int, float]]] = {}
        for phase in ("evaluation", "training"):
            for label, history in self.histories.items():
                for round, values in getattr(history, phase).items():
                    for name, value in values.items():
                        wanted = not name.startswith("stats/") if metrics is None else name in metrics
                        if wanted and name != _EPSILON and not isinstance(value, str):
                            curves.setdefault(f"{phase} {name}", {}).setdefault(label, {})[round] = value
        for label, history in self.histories.items():
            if (metrics is None or _EPSILON in metrics) and (spent := _epsilon(history)):
                curves.setdefault(_EPSILON, {})[label] = spent
        return curves


def compare(
    config: Config,
    train: Train,
    evaluate: Evaluate | None = None,
    *,
    settings: Mapping[str, Mapping[str, Any]],
    devices: int,
    model: Initial | None = None,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Simulates a config once for each of `settings`, which maps a label to its further overrides.

    The other arguments are those of `simulate`. A run's StreamerError is raised only if every run fails.
    """
    if not settings:
        raise ValueError("settings is empty, so there is nothing to compare")
    if model is not None and not isinstance(model, str | os.PathLike):
        # A state dict shares memory with the network that the first run trains.
        model = {name: array.copy() for name, array in named_arrays(model).items()}
    runs = {str(label): _after(overrides or {}, own) for label, own in settings.items()}
    # A mistake in the last setting should not wait for the runs before it.
    for label, run in runs.items():
        with _naming(label), tempfile.TemporaryDirectory() as folder:
            check_fleet(Settings(config, run, model, Path(folder)), devices)
    histories, failures = {}, {}
    for label, run in runs.items():
        try:
            with _naming(label):
                history = simulate(config, train, evaluate, devices=devices, model=model, overrides=run, **options)
            histories[label] = history
        except StreamerError as error:
            failures[label] = error
    if not histories:
        raise next(iter(failures.values()))
    return Comparison(histories, failures)


def _epsilon(history: History) -> dict[int, float]:
    """Gives ε by round. Evaluations spend from the same budget, and one may close after later rounds have."""
    spent, most = {}, 0.0
    for round, values in sorted([*history.training.items(), *history.evaluation.items()], key=lambda item: item[0]):
        if _EPSILON in values:
            spent[round] = most = max(most, values[_EPSILON])
    return spent


def _note(history: History) -> str | None:
    if (kept := history.last.stats.get("rolled_back_to")) is not None:
        return f"rolled back to {kept}"
    verdict = history.evaluation.get(history.last.round, {}).get("stats/verdict")
    return "not promoted" if verdict == "failed" else None


def _after(shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides apply in order, and a plain merge would leave a repeated key in its earlier place."""
    return {key: value for key, value in shared.items() if key not in own} | dict(own)


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"in the setting {label!r}")
        raise


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
