"""Measures Streamer beside its peers, and checks that their results agree."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import in_memory
from harness import HEADING, TOLERANCE, Setting, measure, report

# Each has ROWS, and versions(setting) to name its peers.
GROUPS = [in_memory]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{cpu} with {os.cpu_count()} cores, {platform.system()}"


def main() -> None:
    names = [row.name for group in GROUPS for row in group.ROWS]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a small part of the data and judge no target")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="ROW", help=", ".join(names))
    parser.add_argument("--turns", type=int, help="measured turns for each contender (default: by row, or 1 if quick)")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write Streamer's CPU profiles here")
    options = parser.parse_args()
    if options.turns is not None and options.turns < 1:
        parser.error("--turns must be 1 or more")
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix="streamer-bench-") as name:
        setting = Setting(Path(name), options.quick, options.profile)
        groups = [group for group in GROUPS if any(row.name in options.only for row in group.ROWS)]
        print("; ".join([machine(), *(text for group in groups for text in group.versions(setting))]) + ".")
        print("Costs are the median and range of the turns. The ratio is the best peer's over Streamer's.\n")
        print(HEADING, flush=True)
        for row in (row for group in groups for row in group.ROWS if row.name in options.only):
            with row.field(setting) as field:
                costs = measure(field, options.turns or (1 if options.quick else row.turns))
            print(report(row, costs, judged=not options.quick), flush=True)
    print(f"\nEvery result agreed with Streamer's within {TOLERANCE:g}.")


if __name__ == "__main__":
    main()
