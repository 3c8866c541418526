"""Coverage and width of the limits on sums and means, named and not, and of `typical`. Prints Markdown tables.

    python benchmarks/sums.py --table cps.csv --query "SELECT region, avg(wage) FROM t GROUP BY region"
    python benchmarks/sums.py --awkward
    python benchmarks/sums.py --table adult.csv --official 50

The truth is DuckDB's answer on the table as it is written, with nothing clamped. A width is relative to the truth.
"""

import argparse
import contextlib
import itertools
import logging
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import emwem

AWKWARD = {
    "Lognormal, sigma 1.8": "SELECT kind, avg(lognormal) FROM t GROUP BY 1",
    "Pareto, index 1.5": "SELECT kind, sum(pareto) FROM t GROUP BY 1",
    "Both signs, Student's t": "SELECT kind, avg(signed) FROM t GROUP BY 1",
    "Mostly zero or blank": "SELECT kind, avg(claim) FROM t GROUP BY 1",
    "A share": "SELECT kind, avg(died) FROM t GROUP BY 1",
    "A condition inside a bin": "SELECT avg(lognormal) FROM t WHERE signed > 133.3",
    "A median": "SELECT kind, median(lognormal) FROM t GROUP BY 1",
}


def awkward_table(rng: np.random.Generator, rows: int = 20_000) -> pa.Table:
    """The rarest kind has 2% of the rows, and values three times as large. Each person has two rows."""
    kind = rng.choice(list("abcd"), rows // 2, p=[0.55, 0.3, 0.13, 0.02]).repeat(2)
    scale = 100 * np.select([kind == "c", kind == "d"], [1.5, 3], 1)
    claim = np.where(rng.random(rows) < 0.7, 0, rng.lognormal(1, 1, rows) * scale).round(2)
    return pa.table(
        {
            "person": np.arange(rows) // 2,
            "kind": kind,
            "lognormal": (scale * rng.lognormal(0, 1.8, rows)).round(2),
            "pareto": (scale * rng.pareto(1.5, rows)).round(2),
            "signed": (scale * (rng.standard_t(3, rows) - 1)).round(2),
            "claim": pa.array(claim, mask=rng.random(rows) < 0.3),
            "died": (rng.random(rows) < scale / 1000).astype(int),
        }
    )


def results(table: pa.Table, sql: str) -> dict:
    database = duckdb.connect(config={"threads": 1})
    database.register("t", table)
    return {tuple(str(each).strip() for each in row[:-1]): row[-1] for row in database.execute(sql).fetchall()}


class Scores:
    def __init__(self) -> None:
        self.rows = defaultdict(list)

    def add(self, key: tuple[str, str], release: emwem.Release, sql: str, truths: dict) -> None:
        for row in release.ask(sql):
            group = tuple(map(str, itertools.islice(row.values(), list(row).index("estimate"))))
            if (truth := truths.get(group)) and None not in (row["low"], row["high"], row["estimate"]):
                error = abs(row["estimate"] - truth)
                within = np.nan if row["typical"] is None else error <= row["typical"]
                sizes = np.array([row["high"] - row["low"], error]) / abs(truth)
                self.rows[key].append((row["low"] <= truth <= row["high"], within, *sizes))

    def show(self) -> None:
        print("\n| Query | | Intervals | Coverage | Within `typical` | Median width | Widest tenth | Median error |")
        print("|---|---|---:|---:|---:|---:|---:|---:|")
        for key, scores in self.rows.items():
            covered, within, widths, errors = np.array(scores).T
            figures = covered.mean(), np.nanmean(within), *np.quantile(widths, [0.5, 0.9]), np.median(errors)
            print(f"| {' | '.join(key)} | {len(scores):,} | {' | '.join(f'{each:.1%}' for each in figures)} |")


def timed(table: Path, **options) -> tuple[emwem.Release, float]:
    """With the CPU seconds to make it and save it."""
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        (release := emwem.release(table, **options)).save(folder)
    return release, time.process_time() - start


def compare(table: Path, queries: list[str], label: str, releases: int, share: float | None, **options) -> None:
    real = duckdb.read_csv(str(table), auto_type_candidates=["BIGINT", "DOUBLE"]).to_arrow_table()
    truths, scores, seconds = {sql: results(real, sql) for sql in queries}, Scores(), defaultdict(list)
    for _, how in itertools.product(range(releases), ("unnamed", "named")):
        named = {"analyses": queries, "analysis_share": share} if how == "named" else {}
        release, taken = timed(table, **options, **named)
        seconds[how].append(taken)
        for sql in queries:
            scores.add((label, how), release, sql, truths[sql])
    scores.show()
    print("\nCPU seconds at the median:", ", ".join(f"{np.median(each):.2f} {how}" for how, each in seconds.items()))


def official_tables(table: Path, count: int) -> list[str]:
    """Counts by two or three of the columns that hold labels."""
    real = duckdb.read_csv(str(table), auto_type_candidates=["BIGINT", "DOUBLE"]).to_arrow_table()
    names = [f'"{field.name}"' for field in real.schema if pa.types.is_string(field.type)]
    groups = [", ".join(each) for width in (2, 3) for each in itertools.combinations(names, width)]
    return [
        f"SELECT {each}, count(*) FROM t GROUP BY {each}"
        for each in np.random.default_rng(0).permutation(groups)[:count]
    ]


def awkward(releases: int, epsilon: float) -> None:
    scores, rng = Scores(), np.random.default_rng(0)
    ways = {
        "unnamed": {},
        "named": {"analyses": list(AWKWARD.values())},
        "named, by person": {"analyses": list(AWKWARD.values()), "person": "person", "max_rows": 2},
    }
    for _ in range(releases):
        real = awkward_table(rng)
        for how, options in ways.items():
            release = emwem.release(
                real if "person" in options else real.drop_columns("person"), epsilon=epsilon, **options
            )
            for label, sql in AWKWARD.items():
                with contextlib.suppress(emwem.RefusedError):  # Discovery may have lost the column.
                    scores.add((label, how), release, sql, results(real, sql))
    scores.rows = dict(sorted(scores.rows.items(), key=lambda item: list(AWKWARD).index(item[0][0])))
    scores.show()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--schema", type=Path)
    parser.add_argument("--query", help="one aggregate, after its groups")
    parser.add_argument("--official", type=int, help="so many tables of counts, with 0.8 of the budget")
    parser.add_argument("--awkward", action="store_true", help="generated tables")
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--releases", type=int, default=20)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    common = {"epsilon": options.epsilon, "schema": options.schema}
    if options.query:
        compare(options.table, [options.query], f"`{options.query}`", options.releases, None, **common)
    if options.official:
        queries = official_tables(options.table, options.official)
        compare(options.table, queries, f"{len(queries)} tables", options.releases, 0.8, **common)
    if options.awkward:
        awkward(options.releases, options.epsilon)


if __name__ == "__main__":
    main()
