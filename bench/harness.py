"""What a row of the comparison is, and how it is measured and judged."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
STREAMER = "Streamer"
# Relative to the result's largest element. The peers sum in float32.
TOLERANCE = 1e-4

Result = NDArray[Any]
# Does the work once. It gives the cost, of which less is better, and the result if the work has one.
Contender = Callable[[], tuple[float, Result | None]]
Field = dict[str, Contender]


@dataclass(frozen=True)
class Version:
    """A source tree of Streamer, and the folder for its programs."""

    name: str
    tree: Path
    folder: Path


@cache
def build(version: Version, package: str) -> Path:
    program = version.folder / Path(package).name
    subprocess.run(["go", "build", "-o", program, package], cwd=version.tree, check=True)
    return program


@dataclass(frozen=True)
class Setting:
    # A temporary folder that lasts for the whole run.
    folder: Path
    # Whether to use a small part of the data.
    quick: bool
    # Where Streamer's CPU profiles go, if anywhere.
    profiles: Path | None
    # A Kafka cluster to use in place of a throwaway broker.
    brokers: str | None
    # Stops what rows share, at the end of the run.
    cleanup: ExitStack
    # Another version of Streamer, which takes the place of the peers.
    against: Version | None = None

    @property
    def versions(self) -> list[Version]:
        ours = Version(STREAMER, ROOT, self.folder)
        return [ours, self.against] if self.against else [ours]

    def field(self, run: Callable[[Version], tuple[float, Result | None]], peers: Field) -> Field:
        """Gives a contender for each version of Streamer, and the peers if they take part."""
        ours: Field = {version.name: partial(run, version) for version in self.versions}
        return ours if self.against else ours | peers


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


def agree(peer: str, theirs: Result, ours: Result | None) -> None:
    difference = np.abs(theirs - ours).max() / np.abs(theirs).max()
    if not difference <= TOLERANCE:
        sys.exit(f"{peer} and {STREAMER} disagree by {difference:.2g} of the largest element")


def measure(field: Field, turns: int, alternate: bool = False) -> dict[str, list[float]]:
    """Lets the contenders take turns, so that a busy spell hits them alike. The first turn only warms up.

    With `alternate`, every other turn goes in reverse order, so that no contender gains by its place.
    """
    costs: dict[str, list[float]] = {name: [] for name in field}
    for turn in range(1 + turns):
        results = {}
        for name in reversed(field) if alternate and turn % 2 else field:
            cost, results[name] = field[name]()
            costs[name].append(cost)
        ours = results.pop(STREAMER)
        for name, result in results.items():
            if result is not None:
                agree(name, result, ours)
    return {name: each[1:] for name, each in costs.items()}


HEADING = "| Row | Work | Unit | Streamer | Peers | Ratio | Target |\n|---|---|---|---|---|---|---|"


def spread(costs: list[float]) -> str:
    return f"{statistics.median(costs):,.1f} ({min(costs):,.1f}–{max(costs):,.1f})"


def report(row: Row, costs: dict[str, list[float]], judged: bool) -> str:
    medians = {name: statistics.median(each) for name, each in costs.items()}
    ours = medians.pop(STREAMER)
    ratio = min(medians.values()) / ours
    peers = "; ".join(f"{name} {spread(costs[name])}" for name in sorted(medians, key=medians.__getitem__))
    verdict = f"{row.target:g}× {'met' if ratio >= row.target else 'MISSED'}" if judged else "not judged"
    cells = [f"`{row.name}`", row.work, row.unit, spread(costs[STREAMER]), peers, f"{ratio:.2f}×", verdict]
    return "| " + " | ".join(cells) + " |"
