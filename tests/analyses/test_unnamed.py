"""Limits for formulas that were not named, and the stop for named ones that the cells do not suit."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import survey
from support.noise import seeded_noise

import emwem
from emwem.analyses.unnamed import of_moments
from emwem.synthesis.gauges import ByRow
from emwem.synthesis.moment_fit import MomentFit
from emwem.synthesis.scores import scored_columns

BOUNDS = {"min": -4, "max": 4, "decimals": 2, "missing": False}
SCHEMA = {"columns": {"x": BOUNDS, "y": BOUNDS, "wide": BOUNDS | {"max": 999}, "free": {}, "g": {}, "ill": {}}}


@functools.cache
def table(count=8000):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=count), rng.choice(["north", "south", "west"], count)
    numbers = {"x": x, "y": 0.6 * x + 0.5 * (g == "west") + 0.7 * rng.normal(size=count)}
    numbers |= {name: rng.normal(size=count) for name in ("wide", "free")}
    ill = np.where(rng.logistic(size=count) < (g == "south") - 1, "sick", "fit")
    return pd.DataFrame(numbers).clip(-4, 4).round(2).assign(g=g, ill=ill)


@functools.cache
def released():
    with seeded_noise(0):
        return emwem.release(table(), epsilon=4, schema=SCHEMA)


def test_limits_hold_the_real_fit_even_where_the_rows_are_wrong(tmp_path):
    real = smf.ols("y ~ x + g", table()).fit()
    released().save(tmp_path / "out")
    contents = emwem.load(tmp_path / "out")._contents
    units = contents.units.copy()
    units[1, ::5] = np.roll(units[1, ::5], 1)  # Takes a fifth off every slope of y.
    rows = contents.codebook.codes_of(contents.codebook.rows_of(contents.rows, units))
    for each in (contents, replace(contents, rows=rows, units=units)):
        answer = emwem.Release(each).regress("y ~ x + g")
        for entry in answer:
            assert entry["basis"] == "moments"
            assert entry["low"] < real.params[entry["term"]] < entry["high"]
            assert entry["high"] - entry["low"] < 8 * 4 * real.bse[entry["term"]]
    assert real.params["x"] - answer[-1]["estimate"] > 10 * real.bse["x"]


def test_marginals_support_a_regression_among_labels():
    real = smf.logit("sick ~ g", table().assign(sick=1 * (table().ill == "sick"))).fit(disp=0)
    for entry in released().regress("ill ~ g"):
        assert entry["low"] < real.params[entry["term"]] < entry["high"]
        assert 0.95 < (entry["high"] - entry["low"]) / (3.92 * real.bse[entry["term"]]) < 2


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("y ~ free", "No bounds were declared for free"),
        ("y ~ wide", "bounds of wide leave room"),
        ("y ~ x * g * ill", "say too little"),
        ("Surv(x + 4, y > 0) ~ g", "not named"),
    ],
)
def test_what_nothing_supports_has_an_estimate_and_a_reason(formula, reason):
    entry = released().regress(formula)[-1]
    assert (entry["low"], entry["high"], entry["basis"]) == (None, None, "model")
    assert reason in entry["reason"]
    assert np.isfinite(entry["estimate"])


@pytest.mark.parametrize("has_blanks", [False, True])
def test_the_floats_sum_to_what_the_kernel_does(monkeypatch, has_blanks):
    monkeypatch.setattr("emwem.synthesis.tuning.MIN_WAVE_CORRELATION", 0)
    contents, rng = (survey.released() if has_blanks else released())._contents, np.random.default_rng(0)
    scored = dict.fromkeys(scored_columns(contents.codebook), 1.0)
    fit = MomentFit(contents.codebook, scored, rows := contents.codebook.draw(contents.rows[:, :2000], rng), 0.9, rng)
    fit.add_waves(noise=0)
    fit.add_interactions(24)
    request = fit.request(with_curves=True)[0]
    whitening = request.whitening
    assert len(whitening.curved) > len(whitening.factor) and bool(whitening.flagged) == has_blanks
    assert len(whitening.interactions) > 3
    text = contents.codebook.format(contents.codebook.typed(rows, 2000)).to_batches()[0]
    sums = whitening.sums(request.encoding.encode(text)) + 2000 * whitening.offsets
    fit._last, fit._sums = [ByRow(request)], (sums, (1, 1))
    found = of_moments(fit.last_sums(), fit.transport(), contents.codebook, rows)
    assert (np.abs(found.features.mean(axis=1) - found.sums / 2000) < 0.01 * found.features.std(axis=1)).all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(g)", "holds labels"),
        ("g ~ x", "more than two values"),
        ("logistic: y ~ x", "more than two values"),
        ("Surv(x, ill) ~ g", "which is the event"),
        ("y ~ C(x)", "over 100 values"),
        ("y ~ I(g == 'wets')", "nearest is 'west'"),
    ],
)
def test_a_formula_that_the_cells_do_not_suit_is_refused_before_spending(tmp_path, formula, message):
    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=5)
    suited = ["ill ~ g + log(x)", "Surv(x, ill == 'SICK') ~ C(g, Treatment('west'))"]
    with pytest.raises(emwem.RefusedError, match=f"(?s)^Confidential.*{message}") as refusal:
        emwem.release(table()[:2000], epsilon=1, analyses=[*suited, formula], ledger=ledger)
    assert str(refusal.value).count("\n") == 2
    assert not ledger.statement()["entries"]
