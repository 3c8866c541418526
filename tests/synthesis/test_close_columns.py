"""Columns that nearly fix each other, inside their bins and in their tails."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.noise import seeded_noise
from support.null_effect import t_of_z

import emwem
from emwem.synthesis import tuning
from emwem.synthesis.close_columns import placings_for, tail_shifts
from emwem.transport import Quantities, chances_of
from emwem.transport.close_columns import _truncated

ROWS, DOUBT = 20_000, 0.005


def close(scatter):
    """x, y and z, of which the last two are x and their own noise."""
    x, *noises = np.random.default_rng(1).normal(size=(3, ROWS))
    return np.column_stack([x, *(x + scatter * np.array(noises))])


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_column_with_no_effect_gets_none_beside_one_that_is_nearly_its_copy(monkeypatch, is_mended):
    if not is_mended:
        monkeypatch.setattr(tuning, "MIN_PLACED_PRECISION", np.inf)
        monkeypatch.setattr(tuning, "CLOSE_VARIANCE", 0)
    real, errors = pd.DataFrame(close(0.1).round(3), columns=list("xyz")), []
    for seed in range(4):
        with seeded_noise(seed):
            release = emwem.release(real, epsilon=1)
        errors += [t_of_z(release.synthetic()), t_of_z(release.sample(4 * ROWS, seed=seed)) / 2]
    assert (np.mean(np.abs(errors - t_of_z(real))) < 2.5) == is_mended, errors


def blurred(real, blank):
    """Each column's values, shuffled inside eight bins."""
    bins = [np.searchsorted(np.quantile(each, np.arange(1, 8) / 8), each) for each in real.T]
    rng, plain = np.random.default_rng(0), real.copy()
    for at, own in enumerate(bins):
        plain[np.lexsort([rng.random(ROWS), own]), at] = np.sort(real[:, at])
    plain = np.where(blank, 0, plain)
    return plain, bins, Quantities(np.rint(1000 * plain).astype(np.int64), blank)


def test_placing_undoes_most_of_the_blur_of_bins_and_keeps_each_column():
    real = np.column_stack([close(0.3), np.random.default_rng(2).normal(size=ROWS)])
    plain, bins, old = blurred(real, np.zeros(real.shape, bool))
    placings, placed = placings_for(plain, plain, bins, [8] * 4, old, np.zeros(4, bool))
    assert [each.place for each in placings] == [0, 1, 2]
    assert np.std(plain[:, 1] - plain[:, 0]) > 0.4 and np.std(placed[:, 1] - placed[:, 0]) < 0.35
    for at, each in enumerate(placings):
        assert stats.ks_2samp(placed[:, at], real[:, at]).statistic < 0.01
        assert (
            (np.take(each.lows, bins[at]) <= placed[:, at]) & (placed[:, at] <= np.take(each.highs, bins[at]))
        ).all()


def test_a_row_that_lacks_what_would_place_it_stays():
    blank = np.zeros((ROWS, 3), bool)
    blank[::50, 0] = True
    plain, bins, old = blurred(close(0.3), blank)
    moved = placings_for(plain, plain, bins, [8] * 3, old, np.zeros(3, bool))[1] != plain
    assert not moved[::50].any() and moved[1::50].mean() > 0.99


@given(st.floats(-15, 15), st.floats(0.01, 20), st.floats(0.01, 0.99), st.sampled_from([0, 1e4]))
def test_truncated_quantiles_are_those_of_laplaces_law_however_far_out(low, width, chance, far):
    far *= low > 0
    [found] = _truncated(np.array([low + far]), np.array([low + far + width]), np.array([chance]))
    below, inside, above = stats.laplace.cdf([low, found - far, low + width])
    assert (inside - below) / (above - below) == pytest.approx(chance, abs=1e-4)


def test_chances_are_uniform_and_unrelated_even_on_a_grid():
    units = np.indices((100, 100)).reshape(2, -1).T - 50
    chances = [chances_of(units, place) for place in range(2)]
    assert all(stats.kstest(each, "uniform").statistic < 0.02 for each in chances)
    assert np.abs(np.corrcoef([*chances, *units.T])[:2] - np.eye(2, 4)).max() < 0.04


def shifted(scores):
    found = tail_shifts(scores, scores - scores.mean(axis=0), np.isnan(scores), DOUBT, np.zeros(scores.shape[1], bool))
    scores = scores.copy()
    for each in found:
        assert np.abs(np.subtract(each.after, each.before)).max() <= DOUBT + 1e-9
        order = np.argsort(scores[:, each.place])
        scores[order, each.place] = scores[order, each.place][each.of(ROWS)]
    return scores


def with_long_tail(real):
    """The last 80 values of x lie three times as far beyond the others as they should."""
    start = NormalDist().inv_cdf(1 - 80 / ROWS)
    return real + np.outer(2 * np.maximum(real[:, 0] - start, 0), [1, 0, 0])


def test_a_tail_that_alone_runs_on_is_drawn_in_and_the_body_stays():
    real = close(0.1)
    mended = shifted(long := with_long_tail(real))
    assert t_of_z(long) - t_of_z(real) > 10 and abs(t_of_z(mended) - t_of_z(real)) < 2
    is_body = np.abs(real).max(axis=1) < 1.8
    assert np.array_equal(mended[is_body], real[is_body])


def test_the_tails_of_loosely_related_columns_may_part():
    assert np.array_equal(shifted(long := with_long_tail(close(0.7))), long)


def test_a_top_code_keeps_its_rows():
    real = close(0.1)
    real[:, 0] = np.minimum(real[:, 0], 2.6)
    assert np.array_equal(shifted(real)[:, 0] == 2.6, real[:, 0] == 2.6)


def test_so_does_a_heaped_value_inside_a_tail_that_is_drawn_in():
    long = with_long_tail(close(0.1))
    long[np.abs(long[:, 0] - 2.3) < 0.06, 0] = 2.3
    mended = shifted(long)[:, 0]
    assert np.array_equal(mended[long[:, 0] <= 2.3], np.where(long[:, 0] == 2.3, 2.3, mended)[long[:, 0] <= 2.3])
    assert mended.max() < long[:, 0].max() - 1


@pytest.mark.parametrize("is_vetoed", [False, True])
def test_a_shifted_tail_is_noted_unless_the_marginals_veto_its_move(monkeypatch, is_vetoed):
    if is_vetoed:
        monkeypatch.setattr(tuning, "marginals_weight", lambda *_: 1e9)
    real = pd.DataFrame(close(0.1).round(3), columns=list("xyz"))
    real["x"] += 3 * np.maximum(real.x - 2, 0).round(3)
    release = emwem.release(real, epsilon=1)
    shifts = [each.place for each in release._contents.transport.tail_shifts]
    assert (0 in shifts) == ("The far values of 'x' were drawn" in " ".join(release.receipt["notes"])) != is_vetoed


@pytest.mark.parametrize("has_slack", [True, False])
def test_a_tail_that_parts_by_less_than_the_scatter_keeps_its_quantiles(monkeypatch, has_slack):
    if not has_slack:
        monkeypatch.setattr(tuning, "TAIL_SLACK", 0)
    real = close(0.2)
    real[:, 0] += 0.08 * np.clip(5 * (real[:, 0] - 2.3), 0, 1)
    moved = np.quantile(shifted(real), 0.995, axis=0) - np.quantile(real, 0.995, axis=0)
    assert (abs(moved[0]) < 0.02) == has_slack, moved
