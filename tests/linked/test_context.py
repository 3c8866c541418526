"""Context rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from emwem.coding.context import NO_TIME, Context, Feature, Rows

PARENTS = (("visits", "people"), ("tests", "visits"))
VISITS = (
    Feature("age", 9, "people", "code"),
    Feature("visits", 3, "people", "children", child="visits"),
    Feature("start", 10, "people", "start", child="visits"),
    Feature("end", 3, "people", "end", child="visits", groups=(0,) * 5 + (1,) * 4),
    Feature("previous", 10, "visits", "code", row="previous"),
    Feature("first", 10, "visits", "code", row="first"),
    Feature("gap", 3, "visits", "gap", cuts=(4,)),
    Feature("before", 4, "visits", "before"),
    Feature("after", 4, "visits", "after"),
    Feature("tests", 4, "visits", "children", child="tests"),
    Feature("alike", 4, "visits", "before", row="alike", other=("visits", 0)),
    Feature("repeat", 3, "visits", "repeat", marks=(0,) * 8),
    Feature("match", 2, "visits", "match", other=("people", 0), marks=(6, 0, 4, 0, 0, 0, 0, 0, 0)),
)


def tree_of(people):
    """A person is (age, visits), and a visit (code, time, the codes of its tests)."""
    visits = [(at, *visit) for at, (_, own) in enumerate(people) for visit in sorted(own, key=lambda v: v[1])]
    tests = [(at, code) for at, visit in enumerate(visits) for code in visit[3]]

    def column(rows, at):
        return np.array([row[at] for row in rows], np.int64)

    return {
        "people": Rows(column(people, 0)[None].astype(np.uint16), np.arange(len(people))),
        "visits": Rows(column(visits, 1)[None].astype(np.uint16), column(visits, 0), column(visits, 2)),
        "tests": Rows(column(tests, 1)[None].astype(np.uint16), column(tests, 0)),
    }


def test_each_feature():
    tree = tree_of([(4, [(1, 10, [0, 0]), (2, 14, []), (1, 19, []), (8, NO_TIME, [1])]), (5, []), (6, [(0, 3, [])])])
    context = Context("visits", PARENTS, VISITS)
    assert dict(zip(context.domain.names, context.rows(tree).tolist(), strict=True)) == {
        "age": [4, 4, 4, 4, 6],
        "visits": [2, 2, 2, 2, 1],
        "start": [1, 1, 1, 1, 0],
        "end": [1, 1, 1, 1, 0],
        "previous": [9, 1, 2, 1, 9],
        "first": [9, 1, 1, 1, 9],
        "gap": [2, 0, 1, 2, 2],
        "before": [0, 1, 2, 3, 0],
        "after": [3, 2, 1, 0, 0],
        "tests": [2, 0, 0, 1, 0],
        "alike": [3, 3, 0, 3, 3],
        "repeat": [2, 0, 1, 2, 2],
        "match": [0, 1, 0, 0, 1],
    }
    assert context.people(tree).tolist() == [0, 0, 0, 0, 2]


CODES = st.integers(0, 8)
VISIT = st.tuples(CODES, st.integers(-9, 9) | st.just(NO_TIME), st.lists(CODES, max_size=3))


@given(st.lists(st.tuples(CODES, st.lists(VISIT, max_size=4)), min_size=1, max_size=4))
def test_a_persons_rows_depend_on_that_person_alone(people):
    tests = Context("tests", PARENTS, (*VISITS, Feature("last test", 10, "tests", "code", row="previous")))
    for context in (Context("visits", PARENTS, VISITS), tests):
        together, owners = context.rows(tree_of(people)), context.people(tree_of(people))
        for at, person in enumerate(people):
            assert np.array_equal(together[:, owners == at], context.rows(tree_of([person])))
