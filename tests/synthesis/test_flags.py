"""Columns of 0s and 1s in synthetic rows, and logistic regressions on them."""

import functools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support.noise import seeded_noise

import emwem
from emwem.coding.columns import Drawn
from emwem.synthesis import tuning
from emwem.synthesis.scores import odds_for
from emwem.transport import Indicators, Levels, Odds

ROWS = 12_000
NUMBERS = list("abcdefgh")
FLAG = {"type": "integer", "min": 0, "max": 1, "missing": False}
NUMBER = {"type": "number", "min": -6, "max": 6, "decimals": 2, "missing": False}
SCHEMA = {"columns": dict.fromkeys(NUMBERS, NUMBER) | dict.fromkeys(["died", "north", "south"], FLAG)}


@functools.cache
def crashes():
    """One in twenty dies. Nobody is from both north and south."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, len(NUMBERS))).round(2), columns=NUMBERS)
    region = np.searchsorted([1.6, 2.2], table.a + rng.logistic(size=ROWS) / 2)
    died = table @ ([0.7, -0.7] * 4) - 4.5 + rng.logistic(size=ROWS) > 0
    return table.assign(died=1 * died, north=1 * (region == 1), south=1 * (region == 2))


def shrinkage(rows):
    """Of the slopes towards zero, as a mean in the real standard errors."""
    real, found = (smf.logit("died ~ " + " + ".join(NUMBERS), each).fit(disp=0) for each in (crashes(), rows))
    return ((real.params - found.params) / real.bse * np.sign(real.params))[1:].mean()


@functools.cache
def release_of(seed):
    with seeded_noise(seed):
        return emwem.release(crashes(), epsilon=5, schema=SCHEMA)


def test_a_rare_outcome_keeps_its_slopes_and_flags_that_exclude_each_other_stay_apart():
    published = [release_of(seed).synthetic() for seed in range(3)]
    assert abs(np.mean(list(map(shrinkage, published)))) < 2.4
    assert pd.concat(published).eval("north * south").mean() < 0.001


def test_bins_alone_would_shrink_the_slopes(monkeypatch):
    monkeypatch.setattr(tuning, "moments_share", lambda _: 0)
    assert np.mean([shrinkage(release_of.__wrapped__(seed).synthetic()) for seed in range(3)]) > 2.4


def test_a_reloaded_model_keeps_them(tmp_path):
    release_of(0).save(tmp_path)
    rows = emwem.load(tmp_path).sample(3 * ROWS, seed=0).to_pandas()
    assert rows.died.mean() == pytest.approx(crashes().died.mean(), abs=0.004)
    assert abs(shrinkage(rows)) < 2


def no_labels(rows):
    return Indicators({}, {"x": Drawn(np.zeros(rows, np.int64), np.zeros(rows, bool))})


@given(st.integers(0, 2**32), st.floats(-50, 50), st.floats(-50, 50))
def test_under_any_odds_the_jitter_leaves_a_flag_as_it_is(seed, slope, intercept):
    rng = np.random.default_rng(seed)
    scores = np.column_stack([rng.integers(2, size=50), rng.normal(size=50)])
    odds = Odds(place=0, cut=0.5, slopes=(0, slope), effects=(intercept,), scale=0.1)
    jittered = scores[:, 0] + odds.jitter(scores, no_labels(50), rng.random(50))
    assert np.array_equal(jittered > 0, scores[:, 0] == 1)


def test_a_shift_of_jittered_flags_adds_to_their_log_odds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    scores = np.column_stack([x - 3 + rng.logistic(size=len(x)) > 0, x])
    odds = Odds(place=0, cut=0.5, slopes=(0, 1), effects=(-3,), scale=0.1)
    jitter = odds.jitter(scores, no_labels(len(x)), rng.random(len(x)))
    moved = pd.DataFrame({"x": x, "y": (scores[:, 0] + jitter + 0.05 * x > 0).astype(int)})
    assert smf.logit("y ~ x", moved).fit(disp=0).params.tolist() == pytest.approx([-3, 1.5], abs=0.04)


@pytest.mark.parametrize("by_variance", [False, True])
def test_a_wider_residual_does_not_reverse_a_flag_that_a_label_nearly_fixes(by_variance):
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=ROWS)
    flag = ((label == 0) != (rng.random(ROWS) < 0.003)).astype(float)[:, None]
    indicators = Indicators({"x": (1, 2, 3)}, {"x": Drawn(label, np.zeros(ROWS, bool))})
    [odds] = odds_for([Levels(np.array([0.0, 1.0]), np.ones(3))], flag, flag < 0, indicators, indicators.gram())
    odds = odds.model_copy(update={"scale": 0.003}) if by_variance else odds
    moved = 1.5 * (flag[:, 0] + odds.jitter(flag, indicators, rng.random(ROWS))) - 0.5 * (label == 0)
    changed = np.mean((moved > np.quantile(moved, 1 - flag.mean())) != flag[:, 0])
    assert changed > 0.3 if by_variance else 0 < changed < 0.03
