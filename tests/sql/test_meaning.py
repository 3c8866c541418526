"""What conditions mean: rows against DuckDB, and cells against their rows."""

import datetime as dt
import itertools
import pickle

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emwem.errors import RefusedError
from emwem.sql import Box, Order, parse_condition

DAY = dt.date(2020, 2, 28)
NOON = dt.datetime(2020, 2, 28, 12)
COLUMNS = {
    "n": ("integer", [-3, 0, 1, 2, 7]),
    "x": ("number", [-2.5, 0.0, 0.1, 0.2, 0.3, 2.0]),
    "odd name": ("number", [-1.0, 0.1, 0.3, 7.0]),
    "flag": ("boolean", [False, True]),
    "c": ("category", ["a", "b", "it's"]),
    "k": ("category", ["b", "z"]),
    "d": ("date", [DAY + dt.timedelta(days) for days in (-30, 0, 1, 2)]),
    "e": ("date", [DAY + dt.timedelta(days) for days in (0, 2, 30)]),
    "ts": ("datetime", [NOON + dt.timedelta(hours=hours) for hours in (-12, 0, 12, 13.5)]),
}
KINDS = {name: kind for name, (kind, _) in COLUMNS.items()}
RANDOM = np.random.default_rng(0)
ROWS = pa.table(
    {
        name: [[*values, None][i] for i in RANDOM.integers(len(values) + 1, size=300)]
        for name, (_, values) in COLUMNS.items()
    }
)
DATABASE = duckdb.connect(config={"threads": 1})
DATABASE.from_arrow(ROWS).create("t")


def one_of(*texts):
    return st.sampled_from(texts)


def spelling(template, *parts):
    return st.tuples(*parts).map(lambda drawn: template.format(*drawn))


operators = one_of("=", "<>", "!=", "<", "<=", ">", ">=")
maybe_not = one_of("", "NOT")
# DuckDB moves constants across a comparison and reads 0.1 as a decimal, so those inside sums are exact in binary.
sums = st.recursive(
    one_of("n", "X", '"odd name"', "1", "-3", "0.5"),
    lambda inner: st.one_of(
        spelling("{} {} {}", inner, one_of("+", "-"), inner),
        spelling("{} * ({})", one_of("2", "-1", "0", "0.5"), inner),
        spelling("({}) / {}", inner, one_of("2", "-4")),
        spelling("-({})", inner),
    ),
    max_leaves=4,
)
numbers = one_of("-3", "0", "0.1", "0.3", "2", "2e0", "7")
labels = one_of("'a'", "'b'", "'it''s'", "'z'")
days = one_of("'2020-02-28'", "DATE '2020-02-29'", "'2020-03-01'", "e", "e - 2", "1 + e", "ts", "e + INTERVAL 1 DAY")
times = one_of("'2020-02-28 12:00:00'", "'2020-02-29'", "TIMESTAMP '2020-02-29 01:30:00'", "d + INTERVAL '12 hours'")
comparisons = st.one_of(
    spelling("{} {} {}", sums, operators, sums | numbers),
    spelling("{} {} BETWEEN {} AND {}", sums, maybe_not, numbers, sums),
    spelling("{} {} IN ({}, {})", one_of("n", "x"), maybe_not, numbers, numbers | sums),
    spelling("c {} {}", one_of("=", "<>"), labels | one_of("k")),
    spelling("c {} IN ({}, {})", maybe_not, labels, labels | one_of("k")),
    spelling("d {} {}", operators, days),
    spelling("{} {} ts", times, operators),
    spelling("e - d {} {}", operators, one_of("30", "0", "n")),
    spelling('"{}" IS {} NULL', one_of(*KINDS), maybe_not),
    one_of("flag", "flag = TRUE", "flag = 0", "flag <> 'yes'", "TRUE", "FALSE"),
)
conditions = st.recursive(
    comparisons,
    lambda inner: st.one_of(
        spelling("{} {} {}", inner, one_of("AND", "or"), inner),
        spelling("({}) {} ({})", inner, one_of("and", "OR"), inner),
        spelling("NOT ({})", inner),
        spelling("NOT {}", inner),
        spelling("(({}) IS {} {})", inner, maybe_not, one_of("TRUE", "FALSE")),
    ),
    max_leaves=5,
)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@seeded(400)
@given(conditions)
def test_rows_are_judged_as_duckdb_judges_them(text):
    expected = [row[0] for row in DATABASE.execute(f"SELECT {text} FROM t").fetchall()]
    condition = pickle.loads(pickle.dumps(parse_condition(text, KINDS)))
    assert condition.evaluate(ROWS).to_pylist() == expected
    holds = np.ones(ROWS.num_rows, bool)
    for part in condition.conjuncts():
        holds &= part.evaluate(ROWS).fill_null(False).to_numpy(zero_copy_only=False)
    assert holds.tolist() == [bool(value) for value in expected]


def box_around(name, slack, random):
    """Each row's cell: its value and up to `slack` neighbours on either side."""
    kind, values = COLUMNS[name]
    cells = ROWS[name].to_pylist()
    at = np.array([0 if cell is None else values.index(cell) for cell in cells])
    below, above = random.integers(1 if kind == "category" else slack + 1, size=(2, len(at)))
    choices = np.array(values, dtype={"date": "M8[D]", "datetime": "M8[s]"}.get(kind))
    low, high = choices.take(at - below, mode="clip"), choices.take(at + above, mode="clip")
    return Box(low, high, [cell is None for cell in cells])


POINTS, CELLS = ({name: box_around(name, slack, RANDOM) for name in KINDS} for slack in (0, 2))


@seeded(300)
@given(conditions)
def test_outcomes_are_exact_for_values_and_sound_for_cells(text):
    condition = parse_condition(text, KINDS)
    judged = condition.evaluate(ROWS).to_pylist()
    actual = np.array([[value is outcome for value in judged] for outcome in (True, False, None)])
    assert np.array_equal(condition.outcomes(POINTS), actual)
    assert np.array(condition.outcomes(CELLS))[actual].all()


@pytest.mark.parametrize("operator", ["<", "<=", "=", "<>", ">", ">="])
def test_outcomes_of_one_comparison_are_tight_and_broadcast(operator):
    spans = [(low, high) for low in range(4) for high in range(low, 4)]
    low, high = np.array(spans).T
    condition = parse_condition(f"b - a {operator} 1", {"a": "date", "b": "date"})
    true, false, null = condition.outcomes({"a": Box(low[:, None], high[:, None]), "b": Box(low, high)})
    for (i, a), (j, b) in itertools.product(enumerate(spans), repeat=2):
        pairs = np.array(list(itertools.product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))), "M8[D]")
        seen = set(condition.evaluate(pa.table({"a": pairs[:, 0], "b": pairs[:, 1]})).to_pylist())
        assert (true[i, j], false[i, j], null[i, j]) == (True in seen, False in seen, False)


def test_unbounded_cells_leave_both_outcomes_open():
    everything = Box(-np.inf, np.inf)
    for text in ("x - n <= 0", "0 * x = 1", "x + n = 3"):
        assert tuple(parse_condition(text, KINDS).outcomes({"x": everything, "n": everything})) == (True, True, False)


@pytest.mark.parametrize(
    ("text", "cells", "expected"),
    [
        ("x - x = 0", pa.array([np.inf, np.nan, 1e308]), [None, None, True]),
        ("x IS NULL", pa.array([np.nan, None, 0.0]), [True, True, False]),
        ("n = 9007199254740993", pa.array([2**53, 2**53 + 1, None]), [False, True, None]),
        ("n + n > 0", pa.array([2**63 - 1, -(2**63)]), [True, False]),
        ("n < 1e30", pa.array([2**63 - 1]), [True]),
        ("x = 0.1 + 0.2", pa.array([0.3]), [True]),
        ("c = 'a'", pa.chunked_array([["a", None], ["b"]]).dictionary_encode(), [True, None, False]),
        ("c = 'a'", pa.array([], pa.string()), []),
        ("c >= 9", pa.array(["10", "8", "many", None]), [True, False, None, None]),
        ("d > '2020-01-01'", pa.nulls(2), [None, None]),
        ("d > '2020-01-01'", pa.array([dt.date.max, dt.date.min]), [True, False]),
        ("ts = '2020-02-28 13:00+01:00'", pa.array([NOON], pa.timestamp("ns", "UTC")), [True]),
        ("ts = '2020-02-28 12:00:00.000001'", pa.array([NOON.replace(microsecond=1), NOON]), [True, False]),
        ("ts - DATE '2020-02-28' = 0.5", pa.array([NOON], pa.timestamp("s")), [True]),
    ],
)
def test_awkward_values(text, cells, expected):
    condition = parse_condition(text, KINDS)
    assert condition.evaluate(pa.table({condition.columns[0]: cells})).to_pylist() == expected


def test_constants_are_where_a_test_of_one_column_turns():
    text = "n IN (7, -1) OR 2 * n + 1 > 32 OR n + x > 99 OR x / 3 < 0.1 OR d > '1970-01-03' OR c IN ('b', 'a')"
    condition = parse_condition(text + " OR ts < '1970-01-02'", KINDS)
    found = {name: condition.constants(name) for name in condition.columns}
    assert found == {"n": (-1, 7, 15.5), "x": (0.3,), "d": (2,), "c": ("a", "b"), "ts": (86400,)}


@pytest.mark.parametrize(
    ("text", "orders"),
    [
        ("e >= d", [Order("d", "e", False)]),
        ("NOT (n >= x OR flag)", [Order("n", "x", True), None]),
        ("d BETWEEN '2020-01-01' AND e AND (e - d < 3 AND e = d)", [None, Order("d", "e", False), None, None]),
        ("e >= d OR flag", [None]),
        ("ts >= d", [None]),
    ],
)
def test_plain_orders_are_recognised(text, orders):
    assert [part.order for part in parse_condition(text, KINDS).conjuncts()] == orders


def test_labels_take_their_columns_spelling():
    condition = parse_condition("NOT c IN ('MARRIED', 1.0, -2, TRUE) OR k = 'left alone'", KINDS)
    checked = condition.with_labels({"c": ["Married", "01", "-2", "True"]})
    assert checked.constants("c") == ("-2", "01", "Married", "True")
    assert checked.constants("k") == ("left alone",)
    assert parse_condition("c = 007", KINDS).with_labels({"c": ["7", "007"]}).constants("c") == ("007",)


@pytest.mark.parametrize(
    ("text", "message"),
    [("c = 'maried'", "nearest is 'married'"), ("c = ''", "c IS NULL"), ("c > 2", "used as a number")],
)
def test_wrong_labels_are_refused(text, message):
    with pytest.raises(RefusedError, match=message):
        parse_condition(text, KINDS).with_labels({"c": ["1", "married", "never"]})
