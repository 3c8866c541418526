"""Statements mean what they do in DuckDB, on the synthetic rows and on the real ones."""

import datetime as dt
import functools
import json

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.noise import seeded_noise
from support.survey import by_duckdb as survey_oracle
from support.survey import released, survey

import emwem
from emwem.coding.regions import Valued
from emwem.marginals import Measurement
from emwem.queries.aggregates import limits_of, questions_of
from emwem.queries.answering import answer, unlimited
from emwem.queries.limits import Measured, limits_from
from emwem.queries.question import read_statement

FIELDS = ("aggregate", "estimate", "low", "high", "typical", "basis", "pooled")

GROUPS = [
    "town",
    "active",
    "age // 10",
    "floor(age / 10) * 10",
    "age % 3",
    "age >= 65",
    "round(fee, -2)",
    "CAST(fee / 100 AS INT)",
    "CASE WHEN age < 18 THEN 'child' WHEN age < 65 THEN 'adult' ELSE 'old' END",
    "CASE tier WHEN 'basic' THEN town ELSE 'paid' END",
    "coalesce(town, 'none')",
    "upper(left(tier, 2))",
    "fee IS NULL",
    "year(joined)",
    "extract(quarter FROM joined)",
    "date_part('dow', joined)",
    "date_trunc('month', joined)",
    "strftime(joined, '%Y-%m')",
    "dayname(joined)",
    "date_diff('month', joined, \"left\")",
    '("left" - joined) // 14',
]
VALUES = [
    "age",
    "fee",
    "fee * 1.5 - age",
    "coalesce(fee, 0)",
    "abs(age - 40)",
    "greatest(fee, 100)",
    "sqrt(age)",
    "power(age - 30, 2)",
    "fee / (age + 1)",
    "nullif(age % 7, 0)",
    '"left" - joined',
    "week(joined)",
    "(age >= 65)::INT",
    "CASE WHEN active THEN fee ELSE 0 END",
    "if(tier LIKE '%s', 1, NULL)",
]
TESTS = [
    "TRUE",
    "active",
    "town LIKE 'A_' OR tier NOT ILIKE 'PL%'",
    "lower(town) IN ('aa', 'cc')",
    "year(joined) = 2021 AND month(joined) BETWEEN 2 AND 5",
    "date_trunc('year', joined) = '2020-01-01'",
    "strftime(joined, '%m') <> '03'",
    "fee / age > 2",
    "NOT coalesce(active, FALSE)",
    "starts_with(tier, 'g')",
    "age > 200",
]
ONE_VALUE = ["count({})", "sum({})", "avg({})", "median({})", "stddev({})", "var_pop({})", "min({})", "max({})"]
ONE_VALUE += ["quantile_cont({}, 0.9)", "quantile_disc({}, 0.25)", "percentile_cont(0.1) WITHIN GROUP (ORDER BY {})"]
ONE_VALUE += ["round(sum({}) / count(*), 3)", "max({}) - avg(age)"]
ONE_TEST = ["count(*) FILTER (WHERE {})", "avg(fee) FILTER (WHERE {})", "100.0 * count(*) FILTER (WHERE {}) / count(*)"]
ONE_TEST += [
    "avg(CASE WHEN {} THEN 1 ELSE 0 END)",
    "count(*) / sum(count(*)) OVER ()",
    "median(joined - DATE '2020-01-01')",
]

aggregates = st.one_of(
    st.builds(str.format, st.sampled_from(ONE_VALUE), st.sampled_from(VALUES)),
    st.builds(str.format, st.sampled_from(ONE_TEST), st.sampled_from(TESTS)),
)


@st.composite
def statements(draw):
    groups = draw(st.lists(st.sampled_from(GROUPS), max_size=2, unique=True))
    outputs = draw(st.lists(aggregates, min_size=1, max_size=2))
    items = [f"{each} AS g{at}" for at, each in enumerate(groups)] + [f"{a} AS a{at}" for at, a in enumerate(outputs)]
    sql = f"SELECT {', '.join(items)} FROM t WHERE {draw(st.sampled_from(TESTS))}"
    names = [f"g{at}" for at in range(len(groups))]
    by = draw(st.sampled_from([groups, names, ["ALL"], [str(at + 1) for at in range(len(groups))]]))
    return sql + (f" GROUP BY {', '.join(by)}" if groups else "")


@functools.cache
def database(real):
    connection = duckdb.connect(config={"threads": 1})
    connection.from_arrow(survey() if real else released().synthetic()).create("t")
    return connection


def plain(value):
    if isinstance(value, dt.date):
        return value.isoformat().removesuffix("T00:00:00")
    return None if isinstance(value, float) and not np.isfinite(value) else value


def by_duckdb(sql, real=False):
    """The result for each group and aggregate, in DuckDB's order. Aggregates are named a0, a1 and so on."""
    result = database(real).execute(sql)
    names = [column[0] for column in result.description]
    first = names.index("a0")
    rows = [list(map(plain, row)) for row in result.fetchall()]
    return {(*row[:first], name): value for row in rows for name, value in zip(names[first:], row[first:], strict=True)}


def keyed(entries):
    assert json.loads(json.dumps(entries, allow_nan=False)) == entries
    return {(*(v for k, v in row.items() if k not in FIELDS), row.get("aggregate", "a0")): row for row in entries}


def estimates(sql):
    """Without limits, which take most of the time."""

    answerer = released()._answerer
    statement = read_statement(sql, answerer.rows.codebook)
    found = answer(statement, answerer.rows, answerer.weights, lambda _, groups, *rest: unlimited(len(groups)))
    return {key: row["estimate"] for key, row in keyed(found).items()}


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@seeded(100)
@given(statements())
def test_estimates_are_duckdbs_results_on_the_synthetic_rows(sql):
    assert estimates(sql) == pytest.approx(by_duckdb(sql), abs=1.1e-3 if "round(sum" in sql else 1e-5)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT town, count(*) AS a0 FROM t GROUP BY town ORDER BY a0 DESC LIMIT 2",
        "SELECT town, count(*) a0 FROM t GROUP BY 1 ORDER BY town DESC",
        "SELECT town, tier, avg(fee) a0 FROM t GROUP BY ALL ORDER BY 2, town NULLS FIRST LIMIT 5 OFFSET 2",
        "SELECT age // 20 AS b, count(*) a0, a0 / 2 a1 FROM t WHERE b > 0 GROUP BY b HAVING a0 > 3000 ORDER BY -b",
        "SELECT tier, min(joined) a0, max(\"left\") a1 FROM t GROUP BY tier HAVING tier <> 'plus' ORDER BY tier",
        "SELECT age // 30 * 30 AS b, count_if(active) a0 FROM t GROUP BY b ORDER BY count(*) % 7, 1",
        "SELECT tier, active, count(*) / sum(count(*)) OVER (PARTITION BY tier) a0 FROM t GROUP BY 1, 2 ORDER BY ALL",
        "SELECT monthname(joined) m, avg(age > 50) a0 FROM t GROUP BY m ORDER BY m",
        "SELECT count(*) a0 FROM t HAVING count(*) < 5",
    ],
)
def test_entries_come_in_duckdbs_order(sql):
    found, expected = estimates(sql), by_duckdb(sql.replace("age > 50", "(age > 50)::INT"))
    assert list(found) == list(expected)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("value", VALUES + GROUPS[2:])
def test_a_value_lies_in_the_range_that_its_codes_give(value):
    answerer = released()._answerer
    codebook, rows = answerer.rows.codebook, answerer.rows
    [formula] = read_statement(f"SELECT count(*) FROM t GROUP BY {value}", codebook).groups.values()
    codes = dict(zip(codebook.modelled, answerer.codes.astype(int), strict=True))
    (low, high, may_be_blank), values = Valued(formula, codebook.modelled).span(codes), rows.values(formula)
    assert np.where(np.isnan(values), may_be_blank, (low <= values) & (values <= high)).all()


@functools.cache
def as_text():
    return pa.record_batch(
        {name: survey()[name].combine_chunks().cast(pa.string()).fill_null("") for name in survey().column_names}
    )


@seeded(40)
@given(st.lists(st.sampled_from(GROUPS), max_size=2, unique=True), st.sampled_from(VALUES), st.sampled_from(TESTS))
def test_real_rows_fall_in_the_cells_that_duckdb_gives(groups, value, test):
    items = "".join(f"{group}, " for group in groups)
    sql = f"SELECT {items}sum({value}) a0 FROM t WHERE {test} GROUP BY ALL"
    [question] = questions_of(sql, released()._contents.codebook)
    cells, values = question.rowwise.read(as_text())
    sums = np.bincount(cells[cells >= 0], values[cells >= 0])[np.unique(cells[cells >= 0])]
    expected = [total for total in by_duckdb(sql, real=True).values() if total is not None]
    assert sorted(sums) == pytest.approx(sorted(expected))


BOUNDED = [
    "SELECT median(age) a0, quantile_disc(fee, 0.9) a1, stddev(age) a2, max(fee) - min(fee) a3 FROM t",
    "SELECT age // 20 g, count(*) a0, avg(fee) a1, median(fee) a2 FROM t GROUP BY g",
    "SELECT tier, 100 * count_if(active) / count(*) a0, var_pop(age) a1, sum(fee) / sum(age) a2 FROM t GROUP BY 1",
    'SELECT year(joined), count(*) / sum(count(*)) OVER () a0, avg("left" - joined) a1 FROM t GROUP BY 1',
    "SELECT coalesce(town, 'none'), avg((age >= 18)::INT) a0, min(age) a1 FROM t WHERE tier LIKE '%s%' GROUP BY 1",
]


@pytest.mark.parametrize("options", [{}, {"epsilon": 1}])
def test_limits_cover_the_real_results(options):
    covered = []
    for sql in BOUNDED:
        truths = by_duckdb(sql, real=True)
        found = [(row, truths.get(key)) for key, row in keyed(released(**options).ask(sql)).items()]
        covered += [row["low"] <= truth <= row["high"] for row, truth in found if None not in (truth, row["high"])]
    assert len(covered) > 35
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize(("true_sigma", "right"), [(1, True), (2.5, False)])
def test_a_quantiles_limits_fail_as_seldom_as_they_say_on_the_edge_of_a_bin(true_sigma, right):
    """The hardest case: the quantile's rank is the last of a bin, so noise alone decides between two bins."""
    codebook, rng = released()._contents.codebook, np.random.default_rng(0)
    column, ages = codebook["age"], np.sort(survey()["age"].to_numpy())
    edge = column.bins.ranges()[1][column.ordered // 2]
    share = (np.sum(ages <= edge) - 1) / (len(ages) - 1)
    [aggregate] = read_statement(f"SELECT quantile_cont(age, {share}) FROM t", codebook).parts.values()
    counts, grids, at = np.bincount(column.bins.find(ages)), {}, (codebook.domain.names.index("age"),)

    def limits(question, parts):
        if question.query not in grids:
            grids[question.query] = question, question.marginal()
        question, grid = grids[question.query]
        return limits_from(measured.bounds(at, grid)[0], question, grid, np.zeros(1), measured=True)

    missed = []
    for _ in range(60):
        noisy = Measurement(at, rng.normal(counts, 50 * true_sigma), np.asarray(50.0**2))
        measured = Measured(codebook, [noisy], laplace=False)
        found = limits_of(aggregate, codebook, limits, 1)
        missed.append(not found.low[0] <= edge <= found.high[0])
    assert (np.mean(missed) < 0.1) == right


def test_arithmetic_shares_out_the_chance_of_failing():
    tests, release = ("town = 'Aa'", "tier = 'plus'"), released(epsilon=1, seed=2)
    first, second = (release.ask(f"SELECT count_if({test}) FROM t")[0] for test in tests)
    # Limits that were stretched to hold their estimate would not add up.
    assert all(row["low"] < row["estimate"] < row["high"] for row in (first, second))
    [both] = release.ask(f"SELECT count_if({tests[0]}) - count_if({tests[1]}) FROM t")
    widths = [row["high"] - row["low"] for row in (first, second, both)]
    assert widths[2] == pytest.approx((widths[0] + widths[1]) * 2.2414 / 1.96, rel=0.05)


@functools.cache
def cities():
    """A tenth of the rows have one of 400 rare cities. Most codes are rare, but their chapters are not."""
    rng = np.random.default_rng(0)
    rare = np.char.add("Rye", rng.integers(400, size=4000).astype(str))
    ends = np.where(rng.random(4000) < 0.5, "1", rng.integers(2, 900, 4000).astype(str))
    city = np.where(rng.random(4000) < 0.1, rare, rng.choice(["Rome", "Oslo"], 4000))
    table = pa.table({"city": city, "code": np.char.add(rng.choice(["E11.", "I25."], 4000), ends)})
    with seeded_noise(0):
        return table, emwem.release(table, epsilon=3, schema={"columns": {"city": {}, "code": {"prefixes": [3]}}})


@pytest.mark.parametrize(
    "test", ["city = 'Rye7'", "city <> 'Rye7'", "city IN ('Rome', 'Rye7')", "city LIKE 'R%'", "code LIKE 'E11.5%'"]
)
def test_a_pooled_label_is_reported_and_allowed_for(caplog, test):
    table, release = cities()
    [row] = release.ask(sql := f"SELECT count(*) FROM t WHERE {test}")
    assert row["pooled"] and row["estimate"] != 0
    assert row["low"] <= survey_oracle(table, sql)[()] <= row["high"]
    assert "were pooled as" in caplog.text


def test_a_pooled_group_is_marked_and_a_prefix_settles_what_it_can():
    table, release = cities()
    rows = release.ask("SELECT upper(city) c, count(*) FROM t GROUP BY c")
    assert {row["c"]: row.get("pooled") for row in rows} == {"(other)": True, "OSLO": None, "ROME": None}
    rows = release.ask(sql := "SELECT left(code, 3) c, count(*) FROM t GROUP BY c")
    found = {(row["c"],): row["estimate"] for row in rows if "pooled" not in row}
    assert found == pytest.approx(survey_oracle(table, sql), abs=100)


def test_extremes_have_no_limit_beyond_a_discovered_bound():
    with seeded_noise(0):
        release = emwem.release(survey().select(["age"]), epsilon=1)
    least, greatest = release.ask("SELECT min(age), max(age) FROM t")
    assert (least["aggregate"], least["low"], greatest["high"]) == ("min(age)", None, None)
    assert least["high"] >= 5 and greatest["low"] <= 89
