"""Measures the working tree beside another commit, and fails if a row has become slower."""

import statistics
import subprocess
import sys
from pathlib import Path

from harness import ROOT, STREAMER, Row, Setting, Version, measure, spread

# The most that a row may cost, as a multiple of its cost at the other commit.
LIMIT = 1.1
# A row that is over the limit is started afresh and measured further, in up to this many passes in all.
PASSES = 3
# The rows whose turns are long get fewer of them.
TURNS = {"latency": 3, "drain-small": 5, "drain-large": 5}


def unpack(commit: str, folder: Path) -> Version:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if archive.returncode:
        sys.exit(f"--against needs a commit of this repository, and git cannot read {commit}")
    tree = folder / "tree"
    tree.mkdir(parents=True)
    subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
    return Version(f"Streamer at {commit}", tree, folder)


def ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(ours) / statistics.median(theirs)


def measure_row(setting: Setting, other: Version, row: Row, turns: int) -> tuple[list[float], list[float]]:
    """Gives the working tree's costs and the other commit's. The turns of every pass count."""
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(1 if setting.quick else PASSES):
        with row.field(setting) as field:
            costs = measure(field, turns, alternate=True)
        ours += costs[STREAMER]
        theirs += costs[other.name]
        if ratio(ours, theirs) <= LIMIT:
            break
    return ours, theirs


def compare(setting: Setting, other: Version, rows: list[Row], turns: int | None) -> str | None:
    """Prints a table, and gives a complaint if any row is over the limit."""
    print("Costs are the median and range of the turns. The ratio is the working tree's over the commit's.\n")
    print(f"| Row | Unit | Turns | Working tree | {other.name} | Ratio | Verdict |\n|---|---|---|---|---|---|---|")
    slower = []
    for row in rows:
        usual = 1 if setting.quick else TURNS.get(row.name, row.turns)
        ours, theirs = measure_row(setting, other, row, turns or usual)
        verdict = "not judged" if setting.quick else "ok"
        if not setting.quick and ratio(ours, theirs) > LIMIT:
            verdict = "SLOWER"
            slower.append(row.name)
        cells = [f"`{row.name}`", row.unit, f"{len(ours)}", spread(ours), spread(theirs), f"{ratio(ours, theirs):.2f}×"]
        print("| " + " | ".join([*cells, verdict]) + " |", flush=True)
    return f"Over {LIMIT:g}× the cost of {other.name}: {', '.join(slower)}" if slower else None
