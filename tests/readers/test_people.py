from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emwem.marginals import Domain, people
from emwem.readers import frames, hashing, local, open_table, source

IDS = {"7": 7, "007": 7, "ab": "ab", "AB": "ab", "c": "c", "d": "d", "": None}
ROWS = st.lists(st.tuples(st.sampled_from(list(IDS)), st.integers(0, 3)), max_size=30)


def table_of(rows):
    columns = {name: pa.array([str(row[at]) for row in rows], pa.string()) for at, name in enumerate(("id", "x"))}
    return open_table(pa.table(columns))


def vectors(batch):
    values = np.array(batch.column("x").to_pylist(), np.int64)
    return np.column_stack([values, np.ones_like(values)])


def squares(sums):
    return np.append((sums**2).sum(axis=0), len(sums))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(ROWS)
def test_vectors_are_summed_within_each_person_wherever_their_rows_are(rows):
    own = defaultdict(list)
    for person, value in rows:
        own[IDS[person]].append(value)
    own.pop(None, None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "CELLS_PER_BATCH", 8)
        patch.setattr(source, "CELLS_PER_BATCH", 8)
        patch.setattr(hashing, "_VALUES_PER_SHARE", 3)
        patch.setattr(local, "_VALUES_AT_ONCE", 4)
        patch.setattr(local, "_CELLS_GATHERED", 6)
        by_person = table_of(rows).capped("id", 30).total_by_person(["x"], vectors, 2, squares, 3)
        by_row = table_of(rows).total_by_person(["x"], vectors, 2, squares, 3)
    expected = [sum(sum(each) ** 2 for each in own.values()), sum(len(each) ** 2 for each in own.values()), len(own)]
    assert by_person.tolist() == expected
    assert by_row.tolist() == [sum(value**2 for _, value in rows), len(rows), len(rows)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=40), max_size=5), st.floats(1, 12))
def test_each_person_is_cut_to_the_norm_and_no_further(families, norm):
    domain, limit = Domain(("a", "b"), (2, 3)), people.limit_of(norm)

    def units(some):
        cells = np.array([cell for family in some for cell in family], np.uint16)
        owners = np.repeat(np.arange(len(some)), [len(family) for family in some])
        return people.clipped_units(np.array(divmod(cells, 3)), owners, domain, (0, 1), limit).ravel()

    for family in families:
        alone, counts = units([family]), np.bincount(family, minlength=6)
        weight = alone.sum() // len(family)
        assert (alone == weight * counts).all()
        assert (alone**2).sum() <= limit**2
        assert weight == people.ROW or (weight + 1) ** 2 * sum(n**2 for n in Counter(family).values()) > limit**2
    assert (units(families) == sum(units([family]) for family in families)).all()
