"""Coverage, width and time of `ask`, and a live session's beside the release's own and Gaussian answers.

    python benchmarks/questions.py TABLE --schema SCHEMA --releases 5

The truth is DuckDB's answer on the table's own values, not on their bins. Prints Markdown tables.
"""

import argparse
import functools
import math
import time
from collections import defaultdict
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import emwem
from emwem.coding.columns import Drawn
from emwem.coding.ordered import OrderedColumn
from emwem.readers import open_table


def real_table(path: Path, codebook) -> pa.Table:
    text = pa.Table.from_batches(open_table(path).batches()).combine_chunks()
    columns = {}
    for name, column in codebook.modelled.items():
        cells = text[name].chunk(0)
        if isinstance(column, OrderedColumn):
            values = column.scale.read(cells)[0]
            drawn = Drawn(column.scale.rounded(np.nan_to_num(values)).astype(np.int64), np.isnan(values))
        else:
            drawn = column.draw(column.read(cells).codes, None)
        columns[name] = column.typed(drawn)
    return pa.table(columns)


def oracle(real: pa.Table):
    """From a query to its result for each group."""
    database = duckdb.connect(config={"threads": 1})
    database.from_arrow(real).create("t")
    return functools.cache(lambda sql: {row[:-1]: row[-1] for row in database.execute(sql).fetchall()})


class Queries:
    def __init__(self, codebook, real: pa.Table, rng: np.random.Generator) -> None:
        self.columns, self.real, self.rng = codebook.modelled, real, rng
        self.labels = dict(codebook.labels)
        if len(self.labels) < 2:  # Without a schema, categories that are spelled as numbers are taken for integers.
            values = {name: real[name].drop_null().unique().to_pylist() for name in self.columns}
            self.labels |= {name: list(map(str, each)) for name, each in values.items() if 0 < len(each) <= 30}
        self.numbers = [name for name, column in self.columns.items() if column.kind in ("integer", "number")]

    def pick(self, choices, count=None):
        return self.rng.choice(list(choices), count, replace=False)

    def label_test(self, name: str, label: str) -> str:
        return f""""{name}" = '{label.replace("'", "''")}'"""

    def test(self, name: str) -> str:
        """Of a value that some real row has, so that common values are asked about most."""
        value = self.real[name][int(self.rng.integers(len(self.real)))].as_py()
        if value is None:
            return f'"{name}" IS NULL'
        if not isinstance(self.columns[name], OrderedColumn):
            return self.label_test(name, str(value))
        return f""""{name}" {self.pick(["<=", ">"])} {value if name in self.numbers else repr(str(value))}"""

    def where(self, columns: int) -> str:
        return " AND ".join(map(self.test, self.pick(self.columns, columns)))

    def cell(self) -> str:
        tests = (self.label_test(n, self.pick(self.labels[n])) for n in self.pick(self.labels, 2))
        return f"SELECT count(*) FROM t WHERE {' AND '.join(tests)}"

    def count(self) -> str:
        return f"SELECT count(*) FROM t WHERE {self.where(self.rng.integers(1, 4))}"

    def grouped(self) -> str:
        return f'SELECT "{self.pick(self.labels)}", count(*) FROM t WHERE {self.where(1)} GROUP BY 1'

    def aggregate(self) -> str:
        return f'SELECT {self.pick(["sum", "avg"])}("{self.pick(self.numbers)}") FROM t WHERE {self.where(1)}'


class Scores:
    def __init__(self) -> None:
        self.rows = defaultdict(list)
        self.seconds = []

    def ask(self, asked, kind: str, sql: str, truths_of) -> float:
        """The first row's error."""
        start = time.perf_counter()
        rows = asked.ask(sql)
        self.seconds.append(time.perf_counter() - start)
        truths = truths_of(sql)
        errors = []
        for row in rows:
            truth = truths.get(tuple(row.values())[:-5], 0)
            if truth is not None and row["estimate"] is not None:
                errors.append(abs(row["estimate"] - truth))
            if truth is not None and row["low"] is not None:
                score = (
                    row["low"] <= truth <= row["high"],
                    row["high"] - row["low"],
                    abs((row["estimate"] or 0) - truth),
                )
                for key in ((kind, row["basis"]), (kind, "any"), ("All", row["basis"])):
                    self.rows[key].append(score)
        return errors[0] if errors else math.nan

    def show(self) -> None:
        print(
            "\n| Queries | Basis | Intervals | Coverage | Median width | Median error |\n|---|---|---:|---:|---:|---:|"
        )
        for (kind, basis), scores in sorted(self.rows.items()):
            covered, widths, errors = np.array(scores).T
            sizes = (
                f"{np.median(widths):,.0f} | {np.median(errors):,.0f}" if "ount" in kind or "cell" in kind else " | "
            )
            print(f"| {kind} | {basis} | {len(scores):,} | {covered.mean():.1%} | {sizes} |")
        median, slow = 1000 * np.quantile(self.seconds, [0.5, 0.99])
        print(f"\nAn answer takes {median:.1f} ms at the median, and {slow:.1f} ms at the 99th percentile.")


def few_questions(release, queries: Queries, truths_of, options) -> None:
    """Short sessions, of counts and of sums or means in turn. Each line has the release's own figures in brackets."""
    print("\n| Questions | Answers | Coverage | Counts: mean error | Width | Sums: median error | Width |")
    print("|---|---|---:|---:|---:|---:|---:|")
    stream = [(queries.count, queries.aggregate)[at % 2]() for at in range(options.few_queries)]

    def scores(asked, sql: str) -> tuple[float, float, float]:
        [row], truth = asked.ask(sql), truths_of(sql)[()]
        if None in (truth, row["estimate"], row["low"], row["high"]):
            return math.nan, math.nan, math.nan
        scale = 1 if "count(*)" in sql else abs(truth) or math.nan
        covered = row["low"] <= truth <= row["high"]
        return covered, abs(row["estimate"] - truth) / scale, (row["high"] - row["low"]) / scale

    def figures(found: list[tuple[float, float, float]]) -> list[str]:
        covered, errors, widths = np.array(found).T
        counts = f"{np.nanmean(errors[::2]):.0f}", f"{np.nanmedian(widths[::2]):.0f}"
        return [
            f"{np.nanmean(covered):.0%}",
            *counts,
            *(f"{np.nanmedian(each[1::2]):.2%}" for each in (errors, widths)),
        ]

    before = [scores(release, sql) for sql in stream]
    for size, hint in ((1, 1), (8, 8), (8, None), (len(stream), len(stream))):
        found = defaultdict(list)
        for start in range(0, min(len(stream), 24 * size), size):
            with emwem.live(release, options.table, epsilon=options.live_epsilon, questions=hint) as session:
                found["live"] += [scores(session, sql) for sql in stream[start : start + size]]
            if hint not in (1, 8):
                found["saved"] += [scores(session.release(), sql) for sql in stream[start : start + size]]
        for name, each in found.items():
            cells = map("{} ({})".format, figures(each), figures(before[: len(each)]))
            print(f"| {size}{'' if hint else ', not announced'} | {name} | {' | '.join(cells)} |", flush=True)


def many_questions(release, queries: Queries, truths_of, options) -> None:
    stream = [queries.count() for _ in range(options.live_queries)]
    truths, live = np.array([truths_of(sql)[()] for sql in stream]), Scores()
    with emwem.live(release, options.table, epsilon=options.live_epsilon) as session:
        errors = {"Live session": [live.ask(session, "Counts", sql, truths_of) for sql in stream]}
    errors["The release alone"] = np.abs([release.ask(sql)[0]["estimate"] for sql in stream] - truths)
    receipt = session.release().receipt
    rows_each = receipt["person"]["max_rows"] if receipt["person"] else 1
    for budget, rho in {"the session's": receipt["sessions"][0]["rho"], "release and session": receipt["rho"]}.items():
        noisy = queries.rng.normal(truths, rows_each * math.sqrt(len(stream) / (2 * rho)))
        errors[f"Gaussian answers, with the budget of {budget}"] = np.abs(noisy.clip(0, len(queries.real)) - truths)
    live.show()
    print(f"\n| {options.live_queries:,} successive counts | Mean error |\n|---|---:|")
    for method, each in errors.items():
        print(f"| {method} | {np.mean(each):,.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--schema", type=Path)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--live-epsilon", type=float, default=0.5)
    parser.add_argument("--releases", type=int, default=5)
    parser.add_argument("--queries", type=int, default=200, help="of each kind, for each release")
    parser.add_argument("--live-queries", type=int, default=2000, help="asked of the first release")
    parser.add_argument("--few-queries", type=int, default=96, help="for each size of short session, in all")
    parser.add_argument("--keep", type=Path, help="a folder in which releases are kept, and not made again")
    options = parser.parse_args()
    rng, free = np.random.default_rng(0), Scores()

    for number in range(options.releases):
        kept = options.keep and options.keep / str(number)
        if kept and kept.exists():
            release = emwem.load(kept)
        else:
            release = emwem.release(options.table, epsilon=options.epsilon, schema=options.schema)
            if kept:
                release.save(kept)
        real = real_table(options.table, release._contents.codebook)
        queries, truths_of = Queries(release._contents.codebook, real, rng), oracle(real)
        kinds = {"Two-way cells": queries.cell, "Counts": queries.count, "Grouped counts": queries.grouped}
        for kind, make in (kinds | ({"Sums and means": queries.aggregate} if queries.numbers else {})).items():
            for _ in range(options.queries):
                free.ask(release, kind, make(), truths_of)
        if number == 0:
            first = release, queries, truths_of
    if options.queries:
        free.show()
    if options.few_queries and queries.numbers:
        few_questions(*first, options)
    if options.live_queries:
        many_questions(*first, options)


if __name__ == "__main__":
    main()
