"""Wide rows hold the right cells, and a person's follow from that person alone."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emwem
from emwem.coding.context import Wide, WideColumn
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.scale import Scale
from emwem.curator.private_tree import PrivateTree
from emwem.privacy import Accountant, Budget

SCHEMA = emwem.Schema(
    tables={
        "people": {"key": "id"},
        "visits": {"key": "visit", "parent": "people", "link": "id"},
        "tests": {"parent": "visits", "link": "visit"},
    }
)
BESIDE = (
    WideColumn("age", "people", "age"),
    WideColumn("ward", "visits", "ward"),
    WideColumn("tests", "visits", child="tests"),
)
BUDGET = Budget(Fraction(1))
BINS = Bins(lows=(0,), highs=(100,), weights=(1.0,), starts=(0,))
DAY = OrderedColumn(name="day", missing=False, scale=Scale(kind="integer"), low=0, high=100, bins=BINS)


def wide_rows(private, request, names, arranged=sorted):
    """For each person, their rows as tuples."""
    found = []

    def collect(rows, people):
        cells = [tuple(row.values()) for row in rows.to_pylist()]
        found.extend(arranged(cells[at] for at in np.flatnonzero(people == each)) for each in np.unique(people))
        return np.zeros(0, np.int64)

    private.curator(Accountant(BUDGET)).wide(request, BUDGET)._rows.total_of_people(names, collect, 0)
    return sorted(found)


def tree_of(people):
    """A person is (id, age, visits), and a visit (ward, results). Each table is in an order of its own."""
    visits = [(f"{key} {at}", key, *visit) for key, _, own in people for at, visit in enumerate(own)]
    tables = {
        "people": pd.DataFrame([each[:2] for each in people] + [("idle", 1)], columns=["id", "age"]),
        "visits": pd.DataFrame([each[:3] for each in visits] + [("x", "", 1)], columns=["visit", "id", "ward"])[::-1],
        "tests": pd.DataFrame([(v[0], r) for v in visits for r in v[3]] + [("y", 1)], columns=["visit", "result"]),
    }
    return PrivateTree.open(tables | {"tests": tables["tests"].sort_values("result")}, SCHEMA)


def of_tests(people, max_rows):
    return wide_rows(tree_of(people), Wide("tests", BESIDE, max_rows, None), ["result", "ward", "age", "tests"])


def test_each_cell():
    assert of_tests([("a", 30, [(1, [7, 5]), (2, []), (3, [6])]), ("b", 40, [(4, [6])]), ("c", 50, [])], 9) == [
        [("5", "1", "30", "2"), ("6", "3", "30", "1"), ("7", "1", "30", "2")],
        [("6", "4", "40", "1")],
    ]


DIGITS = st.integers(0, 9)
PERSON = st.tuples(DIGITS, st.lists(st.tuples(DIGITS, st.lists(DIGITS, max_size=4)), max_size=3))


@settings(max_examples=20)
@given(st.lists(PERSON, min_size=1, max_size=3), st.integers(1, 4))
def test_a_persons_rows_depend_on_that_person_alone_and_keep_to_the_cap(people, max_rows):
    people = [(f"p{at}", *each) for at, each in enumerate(people)]
    together = of_tests(people, max_rows)
    assert together == sorted(rows for person in people for rows in of_tests([person], max_rows))
    lengths = (sum(len(results) for _, results in visits) for _, _, visits in people)
    assert sorted(map(len, together)) == sorted(min(each, max_rows) for each in lengths if each)


def test_a_file_of_histories_keeps_each_persons_first_rows():
    rows = pd.DataFrame({"id": [*"abaaba"], "day": [30, 5, 4, 100, 6, 20]})
    request = Wide("rows", (WideColumn("size", "people", child="rows"),), 9, DAY)
    found = wide_rows(PrivateTree.open_flat(rows, emwem.Schema(), "id", "day", 3), request, ["day", "size"])
    assert found == [[("20", "3"), ("30", "3"), ("4", "3")], [("5", "2"), ("6", "2")]]


@pytest.mark.parametrize("order", [DAY, None])
def test_a_persons_rows_come_by_time_or_else_in_an_order_of_their_own(order):
    def days(rows):
        private = PrivateTree.open_flat(rows, emwem.Schema(), "id", "day")
        return wide_rows(private, Wide("rows", (), 9, order), ["day"], list)

    rows = pd.DataFrame({"id": [*"abaaba"], "day": [30, 5, 4, 100, 6, 20]})
    assert days(rows) == days(rows[::-1])
    assert order is None or [("4",), ("20",), ("30",), ("100",)] in days(rows)


@pytest.mark.parametrize(
    ("column", "message"),
    [(WideColumn("x", "people", child="tests"), "own links"), (WideColumn("x", "people", "id"), "never modelled")],
)
def test_other_links_and_keys_are_refused(column, message):
    with pytest.raises(ValueError, match=message):
        wide_rows(tree_of([("a", 30, [(1, [7])])]), Wide("tests", (column,), 1, None), ["x"])
