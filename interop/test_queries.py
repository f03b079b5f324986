"""Seeded random queries give DuckDB's result. Both get the same text, so precedence is compared too.

QUERY_SEEDS=100 tries more of them.
"""

import json
import os
import random
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

QUERIES, ROWS = 60, 300
NUMBERS = ["a", "b", "n", "sparse"]
WORDS = ["eu", "us", "or", "it's"]
COMPARISONS = ["=", "!=", "<>", "<", "<=", ">", ">="]


def readings(draw: random.Random) -> pa.Table:
    """Sums of these numbers are exact, and zeros and ties are common."""

    def column(values: list[Any], nulls: float) -> list[Any]:
        return [None if draw.random() < nulls else draw.choice(values) for _ in range(ROWS)]

    quarters = [n / 4 for n in range(-8, 9)]
    return pa.table(
        {
            "client_id": column(["p", "q", "r"], 0),
            "time": [datetime(2024, 5, 1, tzinfo=UTC)] * ROWS,
            "g": column(["k", "l", "m", "n", "o"], 0.1),
            "a": column(quarters, 0.2),
            "b": column(quarters, 0.2),
            "n": column(list(range(-3, 4)), 0.2),
            "sparse": column(quarters, 0.97),
            "s": column(WORDS, 0.2),
            "t": column(WORDS, 0.2),
            "ok": column([True, False], 0.2),
        }
    )


class Grammar:
    def __init__(self, draw: random.Random) -> None:
        self.draw = draw

    def one_of(self, *forms: Callable[[], str]) -> str:
        return self.draw.choice(forms)()

    def literal(self) -> str:
        return self.draw.choice(["0", "1", "2", "0.5", "1.25", "2e0", "25e-2"])

    def text(self) -> str:
        return "'" + self.draw.choice(WORDS).replace("'", "''") + "'"

    def chain(self, operand: Callable[[], str], operators: str) -> str:
        text = operand()
        for _ in range(self.draw.choice([0, 0, 1, 1, 2, 3])):
            following = operand()
            # In SQL, two minus signs start a comment.
            space = " " if following.startswith("-") else self.draw.choice(["", " "])
            text += space + self.draw.choice(operators) + space + following
        return text

    def operand(self, depth: int) -> str:
        if depth == 0 or self.draw.random() < 0.7:
            column = self.draw.choices(NUMBERS, [5, 5, 5, 1])[0]
            return self.draw.choice([column, column, column, f"-{column}", f'"{column}"', self.literal()])
        inner, other = self.number(depth - 1), self.number(depth - 1)
        forms = [
            f"({inner})",
            f"-({inner})",
            f"abs({inner})",
            f"coalesce({inner}, {other})",
            f"nullif({inner}, {other})",
        ]
        return self.draw.choice(forms)

    def number(self, depth: int = 2) -> str:
        return self.chain(lambda: self.operand(depth), "++--**//%")

    def predicate(self) -> str:
        compare, negation = self.draw.choice(COMPARISONS), self.draw.choice(["", "not "])
        return self.one_of(
            lambda: f"{self.number()} {compare} {self.number()}",
            lambda: f"{self.number(0)} {compare} {self.number(0)}",
            lambda: f"{self.number()}{compare}{self.literal()}",
            lambda: f"{self.number()} is {negation}null",
            lambda: f"{self.number()} {negation}in ({self.literal()}, -{self.literal()})",
            lambda: f"{self.number()} {negation}between -{self.literal()} and {self.number(0)}",
            lambda: f"s {compare} {self.text()}",
            lambda: f"s {compare} (t)",
            lambda: f"s {self.draw.choice(['<', '>='])} t",
            lambda: f"t {negation}in ({self.text()}, {self.text()})",
            lambda: f"ok = {self.draw.choice(['true', 'false'])}",
        )

    def condition(self, depth: int = 2) -> str:
        def part() -> str:
            inner = f"({self.condition(depth - 1)})" if depth and self.draw.random() < 0.3 else self.predicate()
            return self.draw.choice(["", "", "not "]) + inner

        text = part()
        for _ in range(self.draw.randrange(3)):
            text += f" {self.draw.choice(['and', 'or', 'OR'])} {part()}"
        return text

    def aggregate(self, functions: list[str], argument: Callable[[], str]) -> str:
        call = self.one_of(
            lambda: f"{self.draw.choice(functions)}({argument()})",
            lambda: f"{self.draw.choice(functions)}({argument()})",
            lambda: self.draw.choice(["count(*)", "count(distinct s)", f"count(distinct {argument()})"]),
        )
        return call + (f" filter (where {self.condition(1)})" if self.draw.random() < 0.4 else "")

    def item(self) -> str:
        def exact() -> str:
            """Rounding in a sum would decide whether a divisor is zero."""
            return self.aggregate(["count", "sum", "min", "max"], lambda: self.chain(lambda: self.operand(0), "+-*"))

        return self.one_of(
            lambda: self.aggregate(["count", "sum", "mean", "min", "max", "variance"], self.number),
            lambda: self.chain(exact, "+-*//") + self.draw.choice(["", " * 100", "/2"]),
        )


def write_json(table: pa.Table, path: Path) -> None:
    path.write_text("".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in table.to_pylist()))


WRITERS = {"parquet": pyarrow.parquet.write_table, "csv": pyarrow.csv.write_csv, "jsonl": write_json}


def about(cell: Any) -> Any:
    return cell if cell is None or isinstance(cell, str) else pytest.approx(float(cell), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUERY_SEEDS", "9"))))
def test_random_queries_give_the_result_of_duckdb(seed: int, streamer: Path, tmp_path: Path) -> None:
    draw = random.Random(seed)
    grammar, table, suffix = Grammar(draw), readings(draw), list(WRITERS)[seed % len(WRITERS)]
    WRITERS[suffix](table, tmp_path / f"rows.{suffix}")
    queries: list[dict[str, Any]] = [
        {
            "name": f"q{number}",
            "select": ["g as label"] + [f"{grammar.item()} as q{number}_{i}" for i in range(4)],
            "where": grammar.condition(),
            "group_by": ["g"],
        }
        for number in range(QUERIES)
    ]
    config = {
        "name": "random",
        "source": {"files": {"paths": [f"rows.{suffix}"]}},
        "rounds": {"window": "1h"},
        "queries": queries,
        "release": [{"json": {"dir": "results"}}],
    }
    (tmp_path / "streamer.yaml").write_text(json.dumps(config))
    subprocess.run([streamer, "run", tmp_path / "streamer.yaml", "--until-end"], check=True, timeout=120)
    (released,) = (tmp_path / "results").glob("*.jsonl")
    rows = [json.loads(line) for line in released.read_text().splitlines()]
    assert len(rows) > 3 * QUERIES

    database = duckdb.connect()
    # With these, a division by zero is null.
    database.execute("set ieee_floating_point_ops = false; set error_on_division_by_zero = false")
    database.register("readings", table)
    for query in queries:
        sql = f"select {', '.join(query['select'])} from readings where {query['where']} group by g order by g nulls first"
        names = ["label"] + [f"{query['name']}_{i}" for i in range(4)]
        found = [row[name] for row in rows if row["query"] == query["name"] for name in names]
        expected = [cell for row in database.sql(sql).fetchall() for cell in row]
        assert found == [about(cell) for cell in expected], sql
