import dataclasses
import json

import numpy as np
import pyarrow as pa
import pytest
from support.command import emwem as command
from support.survey import by_duckdb, by_group, released, survey

import emwem
from emwem.marginals import Measurement, count
from emwem.queries.aggregates import questions_of
from emwem.queries.limits import Measured

CONDITIONS = [
    "TRUE",
    "age >= 18",
    "age BETWEEN 33 AND 37",
    "age = 41",
    "fee IS NULL",
    "NOT (fee > 80.5)",
    "town <> 'Aa'",
    "town NOT IN ('Aa', 'Bb') OR active",
    "active AND tier = 'plus'",
    "NOT active OR fee < age",
    "joined >= '2021-03-15'",
    '"left" - joined <= 7',
    "\"left\" < '2020-06-01' AND member IS NOT NULL",
    "age > 200",
]
SHAPES = [
    "SELECT count(*) FROM t WHERE {}",
    "SELECT count(fee) FROM t WHERE {}",
    "SELECT sum(fee) FROM t WHERE {}",
    "SELECT avg(age) FROM t WHERE {}",
    "SELECT town, avg(fee) FROM t WHERE {} GROUP BY town",
    "SELECT active, tier, count(member) FROM t WHERE {} GROUP BY active, tier",
    "SELECT age, sum(age) FROM t WHERE {} GROUP BY age",
    'SELECT "left", count(*) FROM t WHERE {} GROUP BY 1',
]


@pytest.mark.parametrize("shape", SHAPES)
def test_estimates_are_what_duckdb_finds_in_the_synthetic_rows(shape):
    release = released()
    rows = release.synthetic()
    for condition in CONDITIONS:
        answer = release.ask(sql := shape.format(condition))
        assert json.loads(json.dumps(answer, allow_nan=False)) == answer
        found = {group: row["estimate"] for group, row in by_group(answer).items()}
        assert found == pytest.approx(by_duckdb(rows, sql)), sql


@pytest.mark.parametrize(
    "options", [{}, {"epsilon": 1}, {"epsilon": 1, "rows": 50}, {"epsilon": 1, "method": "mwem", "delta": 0}]
)
def test_limits_cover_the_real_values_and_not_only_their_bins(options):
    release, covered = released(**options), []
    for sql in (shape.format(condition) for shape in SHAPES[:7] for condition in CONDITIONS):
        truths = by_duckdb(survey(), sql)
        rows = [(row, truths.get(group)) for group, row in by_group(release.ask(sql)).items() if row["low"] is not None]
        if inside := [row["low"] - 1e-6 <= truth <= row["high"] + 1e-6 for row, truth in rows if truth is not None]:
            covered.append(np.mean(inside))
    assert len(covered) > 60
    assert np.mean(covered) >= 0.95


def test_limits_are_tight_on_bin_edges_and_widened_inside_bins():
    [edge], [inside] = (released().ask(f"SELECT count(*) FROM t WHERE {test}") for test in ("age >= 18", "fee = 80.01"))
    assert edge["high"] - edge["low"] < edge["estimate"] / 200
    assert inside["low"] == 0
    assert inside["high"] > 100


def test_a_short_synthetic_table_still_answers_for_the_whole():
    [row] = released(epsilon=1, rows=50).ask("SELECT count(*) FROM t WHERE town = 'Aa'")
    assert row["estimate"] == pytest.approx(
        by_duckdb(survey(), "SELECT count(*) FROM t WHERE town = 'Aa'")[()], abs=250
    )


def test_limits_are_null_where_nothing_covers_the_query():
    [row] = released().ask(
        "SELECT count(*) FROM t WHERE age > 9 AND active AND town = 'Aa' AND tier = 'plus' AND fee > 0"
    )
    assert (row["low"], row["high"], row["basis"]) == (None, None, "model")


def test_the_certificate_covers_what_was_never_measured():
    contents = released(epsilon=1)._contents
    release = emwem.Release(dataclasses.replace(contents, measurements=contents.measurements[:7]))
    sql = "SELECT town, active, count(*) FROM t GROUP BY 1, 2"
    for group, row in by_group(release.ask(sql)).items():
        assert row["basis"] == "model"
        assert row["low"] <= by_duckdb(survey(), sql)[group] <= row["high"] < row["low"] + 1500


def test_a_mean_of_a_group_that_may_be_empty_gets_the_columns_range():
    [row] = released(epsilon=1).ask("SELECT avg(age) FROM t WHERE tier = 'royal'")
    assert (row["low"], row["high"]) == (0, 99)


@pytest.mark.parametrize(("true_sigma", "right"), [(1, True), (1.3, False), (0.75, False)])
def test_combined_measurements_have_exactly_the_stated_noise(true_sigma, right):
    contents, rng = released()._contents, np.random.default_rng(0)
    sigmas = {(0,): 30, (0, 1): 20, (0, 1, 2): 10, (1, 2): 5, (0, 2): 40}
    truths = count(contents.rows, contents.codebook.domain, list(sigmas))
    [question] = questions_of("SELECT town, count(*) FROM t WHERE tier <> 'gold' GROUP BY 1", contents.codebook)
    grid, covered = question.marginal(), []
    weights = grid.counts().high
    for _ in range(1000):
        noisy = tuple(
            Measurement(columns, rng.normal(truth, true_sigma * sigma), np.asarray(sigma**2))
            for (columns, sigma), truth in zip(sigmas.items(), truths, strict=True)
        )
        [bound] = Measured(contents.codebook, noisy, laplace=False).bounds(question.columns, grid)
        centre, margin = bound(weights)
        covered += list(np.abs(centre - (weights * truths[1].T).sum(axis=1)) <= margin)
    assert (0.935 < np.mean(covered) < 0.965) == right
    assert (margin < 1.96 * 20).all()


def test_a_group_column_may_share_a_name_with_a_field():
    release = emwem.release(pa.table({"low": ["a", "b"] * 200}), epsilon=100)
    assert [row["t.low"] for row in release.ask("SELECT low, count(*) FROM t GROUP BY low")] == ["a", "b"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    released().save(path := tmp_path_factory.mktemp("ask") / "out")
    return path


def test_the_command_prints_what_python_returns(folder):
    sql = "SELECT town, avg(fee) FROM t GROUP BY town"
    assert json.loads(command("ask", folder, sql, "--json").stdout) == released().ask(sql)
    lines = command("ask", folder, sql).stdout.splitlines()
    assert lines[0].split() == ["town", "estimate", "low", "high", "typical", "basis"]
    assert [line.split()[0] for line in lines[1:]] == ["Aa", "Bb", "Cc", "(blank)"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["SELECT avg(fees) FROM t"], "nearest is fee"),
        (["SELECT count(*) FROM t WHERE tier = 'glod'"], "nearest is 'gold'"),
        (["DROP TABLE t"], "SELECT"),
        ([], "Give a query"),
        (["SELECT count(*) FROM t", "--epsilon", 1], "--live"),
        (["--live", "t.csv"], "--epsilon"),
    ],
)
def test_the_command_refuses_with_a_remedy(folder, arguments, hint):
    result = command("ask", folder, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert hint in result.stderr
