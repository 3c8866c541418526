"""The score by which a child table's marginals are chosen."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from emwem.curator.scores import CHANCE, CHANCE_IN_CONTEXT, UNITS_PER_ROW, excess_errors
from emwem.marginals import Domain, Layout, count_flat

DOMAIN = Domain(("own", "near", "far"), (3, 2, 2))
LAYOUT = Layout.of(DOMAIN, [(0,), (0, 2), (0, 1, 2)])


def scores(true, pool, allowance=0.0, given=1):
    def flat(counts):
        return np.concatenate([counts.sum((1, 2)), counts.sum(1).ravel(), counts.ravel()])

    truths, shown = flat(true).astype(np.uint32), flat(pool).astype(np.int32)
    return excess_errors(truths, LAYOUT.starts[:-1], shown, LAYOUT, 1.0, allowance, given)


COUNTS = arrays(np.int64, (3, 2, 2), elements=st.integers(0, 3) | st.integers(0, 1000))


@given(COUNTS, COUNTS, st.floats(0, 20), st.integers(0, 11), st.integers(1, 3))
def test_a_row_moves_a_score_by_two_at_most(true, pool, allowance, cell, first_given):
    more = true.copy()
    more.flat[cell] += 1
    moved = scores(more, pool, allowance, first_given) - scores(true, pool, allowance, first_given)
    assert np.abs(moved).max() <= 2 * UNITS_PER_ROW


def test_the_bound_is_reached():
    pool, true = np.zeros((3, 2, 2), int), np.zeros((3, 2, 2), int)
    pool[0, 0, 0], true[1, 0, 0] = 1, 10
    more = true * 11 // 10
    assert (scores(more, pool) - scores(true, pool) == 2 * UNITS_PER_ROW).all()


def test_only_errors_within_a_context_count():
    pool = np.arange(1, 13).reshape(3, 2, 2) * 100
    true = pool * np.array([[1, 5], [2, 9]])
    assert scores(true, pool)[-1] <= 0 < scores(true, pool, given=None)[-1]
    assert scores(true[::-1], pool)[-1] > 1000 * UNITS_PER_ROW


@pytest.mark.parametrize(("chance", "winner"), [(CHANCE_IN_CONTEXT, 0), (CHANCE, 1)], ids=["as it is", "planted"])
def test_a_small_real_error_beats_a_large_marginals_chance(monkeypatch, chance, winner):
    monkeypatch.setattr("emwem.curator.scores.CHANCE_IN_CONTEXT", chance)
    rng, domain = np.random.default_rng(0), Domain(("flag", "a", "b", "context"), (2, 20, 20, 4))
    layout, sizes = Layout.of(domain, [(0, 3), (1, 2, 3)]), np.array(domain.sizes)[:, None]
    true, pool = (rng.integers(sizes, size=(4, rows)).astype(np.uint16) for rows in (100_000, 30_000))
    true[0, :4000] = 1
    counts = count_flat(true, layout).view(np.uint32), layout.starts[:-1], count_flat(pool, layout)
    assert excess_errors(*counts, layout, 10 / 3, 0.0, given=3).argmax() == winner
