"""The scale on which each column's moments are taken."""

import numpy as np
import pandas as pd
import pytest
from support.noise import seeded_noise
from support.null_effect import t_of_z

import emwem
from emwem.synthesis import tuning

ROWS = 20_000


def skewed(combine):
    """y and z are x with their own noise, and w is skewed but unrelated."""
    rng = np.random.default_rng(1)
    x, w = rng.gamma(1.5, 80, (2, ROWS))
    y, z = combine(x, rng.normal(size=(2, ROWS)))
    return pd.DataFrame({"x": x, "y": y, "z": z, "w": w}).round(2)


def added(x, noise):
    return x + 50 * noise


def multiplied(x, noise):
    return x * np.exp(0.3 * noise)


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_column_with_no_effect_gets_none_beside_a_skewed_one_with_an_even_scatter(monkeypatch, is_mended):
    if not is_mended:
        monkeypatch.setattr(tuning, "PLAIN_GAIN_SHARE", np.inf)
    real, errors = skewed(added), []
    for seed in range(4):
        with seeded_noise(seed):
            errors.append(t_of_z(emwem.release(real, epsilon=1).synthetic()) - t_of_z(real))
    assert (np.mean(np.abs(errors)) < 3) == is_mended, errors


@pytest.mark.parametrize("is_mended", [True, False])
def test_nor_in_logarithms_of_values_that_reach_down_near_zero(monkeypatch, is_mended):
    if not is_mended:
        monkeypatch.setattr(tuning, "LOGARITHM_GAIN_SHARE", np.inf)
    real, errors = skewed(multiplied), []
    for seed in range(3):
        with seeded_noise(seed):
            rows = emwem.release(real, epsilon=1).synthetic()
        errors.append(t_of_z(np.log(rows[(rows > 0).all(axis=1)])) - t_of_z(np.log(real)))
    assert (np.mean(np.abs(errors)) < 3) == is_mended, errors


def test_the_least_hundredth_of_a_column_is_told_apart_on_a_logarithm():
    values = np.exp(np.random.default_rng(0).normal(6, 1.5, ROWS)).round(2)
    real = pd.DataFrame({"x": values, "y": np.random.default_rng(1).normal(size=ROWS).round(2)})
    made = emwem.release(real, epsilon=1)
    [score] = (each for each in made._contents.transport.scores if each.column == "x")
    units = made._contents.codebook["x"].scale.rounded(made.synthetic().x.quantile([0.001, 0.01]).to_numpy())
    assert np.diff(score.of(units)) * score.deviation == pytest.approx(np.diff(np.log(units)), rel=0.01)


@pytest.mark.parametrize(("combine", "bent"), [(added, "w"), (multiplied, "wxyz")])
def test_skewed_columns_stay_plain_only_where_their_scatter_is_even(combine, bent):
    scores = emwem.release(skewed(combine), epsilon=1)._contents.transport.scores
    assert {each.column for each in scores if each.width < each.high - each.low} == set(bent)


def test_a_count_with_many_zeros_is_scored_as_more_than_zero_or_not():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"visits": rng.negative_binomial(0.7, 0.2, ROWS), "age": rng.integers(20, 90, ROWS)})
    scores = emwem.release(visits, epsilon=5)._contents.transport.scores
    none, one, two, ten = next(each for each in scores if each.column == "visits").of(np.array([0, 1, 2, 10]))
    assert one - none < 1.5 * (two - one) < ten - two
