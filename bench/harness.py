"""What a row of the comparison is, and how it is measured and judged."""

import statistics
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

STREAMER = "Streamer"
# Relative to the result's largest element. The peers sum in float32.
TOLERANCE = 1e-4

Result = NDArray[Any]
# Does the work once. It gives the cost, of which less is better, and the result if the work has one.
Contender = Callable[[], tuple[float, Result | None]]
Field = dict[str, Contender]


@dataclass(frozen=True)
class Setting:
    # A temporary folder that lasts for the whole run.
    folder: Path
    # Whether to use a small part of the data.
    quick: bool
    # Where Streamer's CPU profiles go, if anywhere.
    profiles: Path | None


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    # The least that the best peer's cost over Streamer's should be.
    target: float
    # Starts Streamer and its peers.
    field: Callable[[Setting], AbstractContextManager[Field]]
    unit: str = "ms"
    turns: int = 9


def measure(field: Field, turns: int) -> dict[str, list[float]]:
    """Lets the contenders take turns, so that a busy spell hits them alike. The first turn only warms up."""
    costs: dict[str, list[float]] = {name: [] for name in field}
    for _ in range(1 + turns):
        results = {}
        for name, contender in field.items():
            cost, results[name] = contender()
            costs[name].append(cost)
        ours = results.pop(STREAMER)
        for name, result in results.items():
            if result is None:
                continue
            difference = np.abs(result - ours).max() / np.abs(result).max()
            if not difference <= TOLERANCE:
                sys.exit(f"{name} and {STREAMER} disagree by {difference:.2g} of the largest element")
    return {name: each[1:] for name, each in costs.items()}


HEADING = "| Row | Work | Unit | Streamer | Peers | Ratio | Target |\n|---|---|---|---|---|---|---|"


def report(row: Row, costs: dict[str, list[float]], judged: bool) -> str:
    def spread(each: list[float]) -> str:
        return f"{statistics.median(each):,.1f} ({min(each):,.1f}–{max(each):,.1f})"

    medians = {name: statistics.median(each) for name, each in costs.items()}
    ours = medians.pop(STREAMER)
    ratio = min(medians.values()) / ours
    peers = "; ".join(f"{name} {spread(costs[name])}" for name in sorted(medians, key=medians.__getitem__))
    verdict = f"{row.target:g}× {'met' if ratio >= row.target else 'MISSED'}" if judged else "not judged"
    cells = [f"`{row.name}`", row.work, row.unit, spread(costs[STREAMER]), peers, f"{ratio:.2f}×", verdict]
    return "| " + " | ".join(cells) + " |"
