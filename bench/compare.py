"""Measures Streamer beside its peers, and checks that their results agree."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import against
import draining
import events
import format_memory
import in_memory
import latency
import peak_memory
import round_rate
import secure
from harness import HEADING, TOLERANCE, Setting, measure, report

# Each has ROWS, and versions(setting) to name its peers.
GROUPS = [in_memory, draining, latency, round_rate, peak_memory]
# These print tables of their own.
TABLES = ["events", "formats", "secure", "growth"]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{cpu} with {os.cpu_count()} cores, {platform.system()}"


def main() -> None:
    rows = [row for group in GROUPS for row in group.ROWS]
    names = [row.name for row in rows] + TABLES
    # The script that starts this one looks for --against in full.
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, allow_abbrev=False)
    parser.add_argument("--against", metavar="COMMIT", help="measure beside this commit, in place of the peers")
    parser.add_argument("--quick", action="store_true", help="use a small part of the data and judge no target")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="ROW", help=", ".join(names))
    parser.add_argument("--turns", type=int, help="measured turns for each contender (default: by row, or 1 if quick)")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="write the in-memory rows' CPU profiles here")
    parser.add_argument("--brokers", metavar="HOST:PORT", help="use this Kafka cluster, and not a throwaway broker")
    options = parser.parse_args()
    if options.turns is not None and options.turns < 1:
        parser.error("--turns must be 1 or more")
    chosen = [row for row in rows if row.name in options.only]
    if options.against and options.only is not names and set(TABLES) & set(options.only):
        parser.error(f"{', '.join(TABLES)} do not compare versions, so they do not go with --against")
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)

    # Being terminated must stop the servers too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="streamer-bench-") as name, ExitStack() as cleanup:
        other = against.unpack(options.against, Path(name, "against")) if options.against else None
        setting = Setting(Path(name), options.quick, options.profile, options.brokers, cleanup, other)
        if other:
            print(f"{machine()}.")
            sys.exit(against.compare(setting, other, chosen, options.turns))
        groups = [group for group in GROUPS if any(row.name in options.only for row in group.ROWS)]
        versions = dict.fromkeys(text for group in groups for text in group.versions(setting))
        print("; ".join([machine(), *versions]) + ".")
        print("Costs are the median and range of the turns. The ratio is the best peer's over Streamer's.\n")
        if "events" in options.only:
            events.compare(setting, options.turns or (1 if options.quick else 3))
        if "formats" in options.only:
            format_memory.compare(setting)
        if "secure" in options.only:
            secure.compare(setting, options.turns or (1 if options.quick else 3))
        if chosen:
            print(HEADING, flush=True)
        for row in chosen:
            with row.field(setting) as field:
                costs = measure(field, options.turns or (1 if options.quick else row.turns))
            print(report(row, costs, judged=not options.quick), flush=True)
    print(f"\nEvery result agreed with Streamer's within {TOLERANCE:g}.\n", flush=True)
    if "growth" in options.only:
        flags = [f"-quick={options.quick}", f"-turns={options.turns or (1 if options.quick else 5)}"]
        subprocess.run(["go", "run", "./growth", *flags], cwd=Path(__file__).parent, check=True)


if __name__ == "__main__":
    main()
