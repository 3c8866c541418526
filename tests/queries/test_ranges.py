"""A set of values gets the same limits however it is written."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.survey import released

from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.regions import Region
from emwem.coding.scale import Scale
from emwem.sql import Box, parse_condition

AGES = ", ".join(map(str, range(18, 65)))


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (f"age IN ({AGES})", "age BETWEEN 18 AND 64"),
        (f"age NOT IN ({AGES})", "age < 18 OR age > 64"),
        ("age BETWEEN 18 AND 40 OR (active OR age BETWEEN 41 AND 64)", "active OR age BETWEEN 18 AND 64"),
        (" AND ".join(f"age <> {age}" for age in range(18, 65)), "age NOT BETWEEN 18 AND 64"),
        (f'"left" - joined IN ({AGES})', '"left" - joined BETWEEN 18 AND 64'),
    ],
    ids=["in", "not in", "adjoining", "unequal", "gap"],
)
def test_the_same_limits(written, plain):
    first, second = (released().ask(f"SELECT count(*) FROM t WHERE {test}") for test in (written, plain))
    assert first == second
    assert "left" in written or first[0]["low"] > 0


def compared(operator, value):
    return f"x {operator} {value}"


def joined(negation, left, word, right):
    return f"{negation} ({left} {word} {right})"


UNITS = st.integers(-2, 21).map(lambda units: units / 10)
COMPARISONS = st.builds(compared, st.sampled_from(["<", "<=", "=", "<>", ">"]), UNITS)
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda inner: st.builds(joined, st.sampled_from(["", "NOT"]), inner, st.sampled_from(["AND", "OR"]), inner),
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(CONDITIONS)
def test_a_bin_is_judged_as_its_values_are(text):
    bins = Bins(lows=(0, 5, 10, 15), highs=(4, 9, 14, 19), weights=(1,) * 4, starts=(0, 1, 2, 3))
    scale = Scale(kind="number", decimals=1)
    column = OrderedColumn(name="x", declared=("min", "max"), missing=True, scale=scale, low=0, high=19, bins=bins)
    condition = parse_condition(text, {"x": "number"})
    values = scale.values(np.arange(-4, 24))
    holds = condition.outcomes({"x": Box(values, values)}).can_be_true
    by_bin = holds[4:24].reshape(4, 5)
    sure, maybe = Region(condition, {"x": column}).verdicts({"x": np.arange(5)})
    assert sure.tolist() == [*by_bin.all(axis=1), False]
    assert not holds.any() or maybe.tolist() == [*by_bin.any(axis=1), False]
