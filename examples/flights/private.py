"""Compares the errors of Streamer's private count, sum and mean with PipelineDP's, at equal ε, δ and bounds."""

import argparse
import json
import math
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import duckdb
import pipeline_dp as dp
import yaml
from flights import HERE, build, fetch

CONFIG = yaml.safe_load((HERE / "private.yaml").read_text())
EPSILON, DELTA = float(CONFIG["privacy"]["epsilon"]), float(CONFIG["privacy"]["delta"])
ROWS = CONFIG["queries"][0]["rows_per_group"]
LOW, HIGH = (CONFIG["queries"][0]["clamp"][0][end] for end in ("min", "max"))
# In smaller groups a mean is mostly its clamp, and only Streamer raises a negative count to 0.
LEAST_ROUTES = 50
# Streamer is quick, so it runs this many times for each run of PipelineDP.
STREAMER_RUNS = 2
# This is a Monday, so Streamer's weeks start on it too.
DAY = "date_diff('day', date '2001-01-01', {}::date)"

FLIGHTS = f"""
    create table flights as
    select origin || '-' || destination as client_id, date as time, origin, delay, {DAY.format("date")} as day
    from read_parquet($path) where day < $days order by time
"""

# Both keep a uniform sample of a route's flights, and clamp them. This is what that gives on average.
BOUNDED = f"""
    with routes as (
        select day, origin, least(count(*), {ROWS}) as kept, avg(least(greatest(delay, {LOW}), {HIGH})) as mean
        from flights group by day, origin, client_id
    )
    select day, origin, sum(kept), sum(kept * mean), sum(kept * mean) / sum(kept)
    from routes group by day, origin having count(*) >= {LEAST_ROUTES}
"""


class Flight(NamedTuple):
    route: str
    day: int
    origin: str
    delay: int


# This has the count, sum and mean of each day and airport.
Results = dict[tuple[int, str], list[float]]


@dataclass
class Setting:
    days_in_period: int
    # None has each system choose which groups to show.
    airports: list[str] | None


def keyed(rows: list[Any]) -> Results:
    return {(day, origin): statistics for day, origin, *statistics in rows}


def run_streamer(streamer: Path, flights: Path, setting: Setting, mechanism: str) -> dict[str, Results]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(flights, folder)
        (folder / "noise.secret").touch(0o600)
        (folder / "noise.secret").write_text(secrets.token_hex(32))
        query = CONFIG["queries"][0] | ({"keys": setting.airports} if setting.airports else {})
        changes = [f"--set=privacy.period={setting.days_in_period}d", f"--set=queries={json.dumps([query])}"]
        changes.append(f"--set=privacy.mechanism={mechanism}")
        command = ["run", shutil.copy(HERE / "private.yaml", folder), "--until-end", "--log-level=warn", *changes]
        subprocess.run([streamer, *command], check=True, stdout=subprocess.DEVNULL)
        table = duckdb.read_parquet(f"{folder}/results/*.parquet")
        day = DAY.format("make_timestamp(epoch_us(window_start))")
        mean = f"coalesce(delay_mean, {(LOW + HIGH) / 2})"
        return {
            label: keyed(table.select(f"{day}, origin, {count}, delay_sum, {mean}").fetchall())
            for label, count in (("count(delay)", "delay_count"), ("count", "count"))
        }


def run_pipeline_dp(flights: list[Flight], days: int, setting: Setting, noise: Any, accounting: Any) -> Results:
    """The unit of privacy is a route in a period, in which it has a group for each day."""
    accountant = accounting(total_epsilon=EPSILON, total_delta=DELTA)
    # With Gaussian noise this chooses groups as Streamer does. Laplace keeps the default way.
    by_threshold = setting.airports is None and noise == dp.NoiseKind.GAUSSIAN
    metrics = [dp.Metrics.COUNT, dp.Metrics.SUM, dp.Metrics.MEAN]
    parameters = dp.AggregateParams(
        metrics=[*metrics, dp.Metrics.PRIVACY_ID_COUNT] if by_threshold else metrics,
        noise_kind=noise,
        max_partitions_contributed=setting.days_in_period,
        max_contributions_per_partition=ROWS,
        min_value=LOW,
        max_value=HIGH,
        post_aggregation_thresholding=by_threshold,
    )
    extractors = dp.DataExtractors(
        privacy_id_extractor=lambda flight: (flight.route, flight.day // setting.days_in_period),
        partition_extractor=lambda flight: (flight.day, flight.origin),
        value_extractor=lambda flight: flight.delay,
    )
    public = [(day, airport) for day in range(days) for airport in setting.airports] if setting.airports else None
    groups = dp.DPEngine(accountant, dp.LocalBackend()).aggregate(flights, parameters, extractors, public)
    accountant.compute_budgets()
    # Streamer keeps a mean within the clamp, which costs no privacy.
    return {key: [group.count, group.sum, min(max(group.mean, LOW), HIGH)] for key, group in groups}


def rivals(setting: Setting) -> dict[str, tuple[Any, Any]]:
    """Gives each way to run PipelineDP its noise and its accountant."""
    ways = {
        "PipelineDP, Laplace (its default)": (dp.NoiseKind.LAPLACE, dp.NaiveBudgetAccountant),
        "PipelineDP, Gaussian": (dp.NoiseKind.GAUSSIAN, dp.NaiveBudgetAccountant),
    }
    # In version 0.3.1, this accountant fails with post_aggregation_thresholding.
    if setting.airports:
        accounting = partial(dp.PLDBudgetAccountant, pld_discretization=1e-3)
        ways["PipelineDP, Gaussian with PLD"] = (dp.NoiseKind.GAUSSIAN, accounting)
    return ways


def root_mean_square(errors: list[float]) -> tuple[float, float]:
    """Gives that and its standard error. Each group of each run has noise of its own."""
    squares = [error**2 for error in errors]
    root = math.sqrt(fmean(squares))
    return root, stdev(squares) / math.sqrt(len(squares)) / (2 * root)


def describe(runs: list[Results], expected: Results) -> str:
    shown = [(run[key], expected[key]) for run in runs for key in expected if key in run]
    text = f"{len(shown) / len(runs):6.0f}"
    if len(shown) < 2:
        return text
    for i, digits in enumerate((1, 0, 2)):
        error, standard_error = root_mean_square([result[i] - exact[i] for result, exact in shown])
        text += f" {error:8.{digits}f} ± {standard_error:<6.{digits}f}"
    return text


def in_groups_of(theirs: list[Results], ours: list[Results]) -> list[Results]:
    """A system that shows only the largest groups has an easier mean, so this compares like with like."""
    return [{key: run[key] for key in other if key in run} for run, other in zip(ours, cycle(theirs))]


def compare(streamer: Path, parquet: Path, days: int, runs: int, folder: Path) -> None:
    database, flights_file = duckdb.connect(), folder / "flights.parquet"
    database.execute(FLIGHTS, {"path": str(parquet), "days": days})
    expected = keyed(database.sql(BOUNDED).fetchall())
    airports = sorted({origin for _, origin in expected})
    # A route has one origin, so this changes no error. It spares PipelineDP half of the rows.
    database.execute("delete from flights where not list_contains($airports, origin)", {"airports": airports})
    database.table("flights").write_parquet(str(flights_file))
    flights = [Flight(*row) for row in database.sql("select client_id, day, origin, delay from flights").fetchall()]
    print(f"{len(flights):,} flights from {len(airports)} airports, at ε = {EPSILON:g}, δ = {DELTA:g}.")
    print(f"Root mean square errors over those shown of the {len(expected):,} groups of {LEAST_ROUTES} routes or more,")
    print(f"with their standard errors, in {STREAMER_RUNS * runs} runs of Streamer and {runs} of PipelineDP:")
    for title, setting in {
        "A budget for each week, listed groups": Setting(7, airports),
        "A budget for each week, chosen groups": Setting(7, None),
        "A budget for each day, listed groups": Setting(1, airports),
    }.items():
        print(f"\n{title:38} {'shown':>6} {'count':>8} {'sum':>17} {'mean':>17}")
        ours: dict[str, list[Results]] = {}
        for mechanism in ("independent", "laplace"):
            for _ in range(STREAMER_RUNS * runs):
                for label, results in run_streamer(streamer, flights_file, setting, mechanism).items():
                    ours.setdefault(f"Streamer, {mechanism}, {label}", []).append(results)
        for name, repeats in ours.items():
            print(f"  {name:36} {describe(repeats, expected)}", flush=True)
        for name, rival in rivals(setting).items():
            theirs = [run_pipeline_dp(flights, days, setting, *rival) for _ in range(runs)]
            print(f"  {name:36} {describe(theirs, expected)}", flush=True)
            if setting.airports is None:
                alike = in_groups_of(theirs, ours["Streamer, independent, count(delay)"])
                print(f"  {'  Streamer, independent, in those':36} {describe(alike, expected)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/flights/run private", description=__doc__)
    parser.add_argument("--weeks", type=int, choices=range(1, 26), default=8, metavar="N", help="1 to 25 (default 8)")
    parser.add_argument("--runs", type=int, choices=range(1, 101), default=4, metavar="N", help="1 to 100 (default 4)")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        streamer = build("./cmd/streamer", Path(name))
        compare(streamer, fetch(arguments.cache), 7 * arguments.weeks, arguments.runs, Path(name))


if __name__ == "__main__":
    main()
