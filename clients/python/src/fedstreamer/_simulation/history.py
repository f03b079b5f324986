"""What a simulation gives."""

import csv
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._release import Release

Rounds = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class History:
    """Each round has its metrics by name, and the server's own figures as `stats/clients` and so on.

    It has `stats/rejected/<reason>` only for the reasons that occurred.
    """

    training: Rounds
    evaluation: Rounds
    """By the release that was evaluated."""
    last: Release
    stable: Release | None
    """The release that was promoted last."""


def read_rounds(path: Path) -> Rounds:
    """Reads a CSV sink, which has no file until it has a row."""
    if not path.exists():
        return {}
    with path.open(newline="", encoding="utf-8") as file:
        return {
            int(row["key"]): {
                name.removeprefix("metrics/"): _value(cell)
                for name, cell in row.items()
                if name != "key" and cell and not (name.startswith("stats/rejected/") and cell == "0")
            }
            for row in csv.DictReader(file)
        }


def _value(cell: str) -> float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(cell)
    return cell
