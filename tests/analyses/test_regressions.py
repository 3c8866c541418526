"""Measured formulas agree with statsmodels and lifelines, and their limits cover the truth or are withheld."""

import functools
import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from pydantic import ValidationError
from support.command import emwem as command
from support.noise import seeded_noise

import emwem
from emwem.analyses import intervals, tuning
from emwem.analyses.fitting import fit
from emwem.analyses.regression import solved
from emwem.analyses.results import Regression
from emwem.cli import analysing
from emwem.coding.design import Rows
from emwem.coding.equations import BOUNDS, Parts
from emwem.curator.moments import NoisySums

SIGMA = 10.8
"""The noise on a count, at the default share of epsilon 1."""
NAMED = ["y ~ x * arm", "sick ~ x + arm", "poisson: visits ~ x", "Surv(days, sick) ~ x + arm", "y ~ name"]


@functools.cache
def trial():
    """Each patient has three rows that are much alike. y has blanks, and an error that grows with x."""
    rng, patient = np.random.default_rng(0), np.arange(3000) // 3
    x, own, arm = rng.normal(size=1000)[patient], rng.normal(size=1000)[patient], rng.choice(["b", "a"], 3000)
    columns = {
        "patient": patient,
        "x": x,
        "arm": arm,
        "y": np.where(rng.random(3000) < 0.1, np.nan, x + (arm == "b") + own * (1 + np.abs(x))),
        "sick": 1 * (rng.logistic(size=3000) < x),
        "visits": rng.poisson(np.exp(1 + x / 3 + own / 2)),
        "days": np.ceil(rng.exponential(30 * np.exp(-x / 2 - (arm == "b")))),
        "name": [f"n{number}x" for number in range(3000)],
    }
    return pd.DataFrame(columns).round(2)


@functools.cache
def exact():
    with seeded_noise(0):
        return emwem.release(trial().drop(columns="patient"), epsilon=2000, analyses=NAMED, analysis_share=0.8)


def assert_agrees(answer, estimates, errors):
    assert [row["term"] for row in answer] == list(estimates.index)
    for row, estimate, error in zip(answer, estimates, errors, strict=True):
        assert (row["basis"], row["reason"]) == ("measured", None)
        assert row["estimate"] == pytest.approx(estimate, abs=0.4 * error)
        assert 0.95 < (row["high"] - row["low"]) / (2 * 1.96 * error) < 1.2


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * arm", sm.families.Gaussian),
        ("sick ~ x + arm", sm.families.Binomial),
        ("visits ~ x", sm.families.Poisson),
    ],
)
def test_with_little_noise_it_is_statsmodels(formula, family):
    oracle = smf.glm(formula, trial(), family=family()).fit(cov_type="HC0")
    assert_agrees(exact().regress(formula), oracle.params, oracle.bse)


def test_with_little_noise_hazard_ratios_are_those_of_lifelines():
    oracle = CoxPHFitter().fit(trial(), "days", "sick", formula="arm + x")
    assert_agrees(exact().regress("Surv(days, sick) ~ x + arm"), oracle.params_, oracle.standard_errors_)


def test_people_are_the_clusters():
    table = trial()[["patient", "x", "y"]].dropna()
    made = emwem.release(table, epsilon=500, person="patient", max_rows=3, analyses=["y ~ x"])
    oracle = smf.ols("y ~ x", table).fit(cov_type="cluster", cov_kwds={"groups": table["patient"]})
    assert (oracle.bse > 1.4 * smf.ols("y ~ x", table).fit(cov_type="HC0").bse).all()
    assert_agrees(made.regress("y ~ x"), oracle.params, oracle.bse)


def test_another_spelling_finds_the_measurement_and_another_formula_does_not(tmp_path):
    exact().save(tmp_path)
    named = {row.pop("term"): row for row in exact().regress("y ~ x * arm")}
    respelled = {
        row.pop("term"): row for row in json.loads(command("regress", tmp_path, "y~arm:x+arm+x", "--json").stdout)
    }
    assert respelled.pop("arm[T.b]:x") == named.pop("x:arm[T.b]")
    assert respelled == named
    assert "measured" not in {row["basis"] for row in exact().regress("visits ~ x", family="least_squares")}


def test_narrow_limits_are_printed_with_enough_digits(capsys):
    row = {"term": "x", "estimate": 2005.31, "low": 2005.12, "high": 2005.49, "basis": "measured", "reason": None}
    analysing._show_coefficients([row], as_json=False)
    assert capsys.readouterr().out.split()[-4:-1] == ["2,005.31", "2,005.12", "2,005.49"]


def test_a_formula_that_discovery_rules_out_leaves_a_note_and_the_release():
    assert any("'y ~ name' was not measured" in note for note in exact().receipt["notes"])


def test_an_outcome_that_never_varies_is_refused_before_spending():
    with pytest.raises(emwem.RefusedError, match="never varies"):
        emwem.regress(exact(), trial(), "I(y * 0) ~ x", family="least_squares", epsilon=1)


def test_a_damaged_result_is_refused():
    stored = next(each for each in exact()._contents.analyses.regressions if each.terms).model_dump()
    for damage in ({"terms": ["x"]}, {"formula": "y"}, {"limits": [(1, 0)] * 4}, {"estimates": [math.nan] * 4}):
        with pytest.raises(ValidationError):
            Regression(**stored | damage)


def test_live_debits_the_ledger_once_and_a_refusal_costs_nothing(tmp_path):
    exact().save(out := tmp_path / "out")
    trial().to_csv(table := tmp_path / "trial.csv", index=False)
    ledger = emwem.Ledger.create(path := tmp_path / "ledger", epsilon=3)
    live = ("--live", table, "--ledger", path, "--json")
    for refused in (("y ~ xx", "--epsilon", 1), ("y ~ x",), ("y ~ x", "--epsilon", 9), ("y ~ x", "--epsilon", 0.001)):
        assert command("regress", out, *refused, *live).exit_code == 2
    assert not ledger.statement()["entries"]
    _, slope = json.loads(command("regress", out, "y ~ x", "--epsilon", 2, *live).stdout)
    assert 0.5 < slope["low"] < smf.ols("y ~ x", trial()).fit().params["x"] < slope["high"] < 1.5
    assert [(each["what"], each["epsilon"]) for each in ledger.statement()["entries"]] == [("live regression", 2)]


def rows_of(y, *terms):
    return Rows(
        np.column_stack([np.ones(len(y)), *terms]).astype(float), np.asarray(y, float), None, np.ones(len(y), bool)
    )


def measured(family, real, pilot, rng, sigma=SIGMA):
    """With noise in floats, which is quicker."""

    def measure(probe, shares):
        sums = np.split(probe.sums(real, None), np.cumsum(probe.sizes)[:-1])
        sigmas = [bound * sigma / math.sqrt(share) if share else 0 for bound, share in zip(BOUNDS, shares, strict=True)]
        return Parts(
            *(NoisySums(rng.normal(*each), each[1]) if each[1] else None for each in zip(sums, sigmas, strict=True))
        )

    return solved(family, pilot, len(real.y), measure, sigma, 1, rng)


def coverage(family, make, truth, make_pilot=None, runs=30):
    """Of the worst term. One with no limits is not covered."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(runs):
        found = measured(family, make(rng), (make_pilot or make)(rng), rng)
        covered.append((np.abs(found.estimates - truth) <= found.margins) & (np.array(found.reasons) == ""))
    return np.mean(covered, axis=0).min()


def confounded(rng, blur=0.0):
    """y depends on x alone. Blurring x, as a model does, invents an effect for z."""
    x, other, error, noise = rng.normal(size=(4, 8000))
    return rows_of(x + error / 2, x + blur * noise, x + other / 3)


def skewed(rng):
    x, error = rng.normal(size=(2, 8000))
    return rows_of(x + np.exp(1.3 * error), x)


def rare_outcome(rng, intercept=-3.0):
    x = rng.normal(size=8000)
    return rows_of(rng.logistic(size=8000) < intercept + x / 2, x)


def test_limits_cover_a_null_effect_that_the_pilot_invents():
    blurred = functools.partial(confounded, blur=0.4)
    invented = fit("least_squares", blurred(np.random.default_rng(0)))
    assert invented.coefficients[2] > 20 * invented.standard_errors[2]
    assert coverage("least_squares", confounded, [0, 1, 0], blurred) >= 0.85


def test_limits_cover_a_rare_outcome_that_the_pilot_makes_rarer():
    assert coverage("logistic", rare_outcome, [-3, 0.5], functools.partial(rare_outcome, intercept=-4)) >= 0.85


def test_limits_allow_for_what_clipping_cuts_off(monkeypatch):
    truth = [math.exp(1.3**2 / 2), 1]
    assert coverage("least_squares", skewed, truth) >= 0.85
    monkeypatch.setattr(tuning, "LEAN_GROWTH", -1.0)
    monkeypatch.setattr(tuning, "MIN_LEAN", 0.0)
    assert coverage("least_squares", skewed, truth, runs=10) < 0.6


def test_limits_allow_for_a_few_rows_that_break_a_tie_which_the_pilot_keeps(monkeypatch):
    def tied(rng, odd=0.0025, count=10_000):
        (x, z, e), is_odd = rng.normal(size=(3, count)), np.arange(count) < odd * count
        return rows_of(x + e + 3 * is_odd, x, x + z / 3 + 2 * is_odd)

    many = tied(np.random.default_rng(1), count=1_000_000)
    truth, pilot = np.linalg.lstsq(many.x, many.y)[0], functools.partial(tied, odd=0)
    assert coverage("least_squares", tied, truth, pilot) >= 0.85
    monkeypatch.setattr(tuning, "TIED_LEAN", 0.0)
    assert coverage("least_squares", tied, truth, pilot) < 0.8


@pytest.mark.parametrize(
    ("family", "make", "sigma", "reasons"),
    [
        ("least_squares", lambda x, z, e: rows_of((x + e)[:60], x[:60]), SIGMA, [intervals.SMALL] * 2),
        ("least_squares", lambda x, z, e: rows_of(x + e, x), 1e6, [intervals.SMALL] * 2),
        ("least_squares", lambda x, z, e: rows_of(x + e, z, x, 2 * x), 1, ["", "", intervals.FLAT, intervals.FLAT]),
        ("least_squares", lambda x, z, e: rows_of(x + e, x, z > 9), 1, ["", "", intervals.FLAT]),
        ("logistic", lambda x, z, e: rows_of((x > e) & (z < 1), x, z >= 1), 0.1, ["", "", intervals.UNSETTLED]),
    ],
    ids=["tiny table", "tiny epsilon", "collinear", "absent label", "separation"],
)
def test_limits_are_withheld_from_just_the_terms_that_nothing_supports(family, make, sigma, reasons):
    rng = np.random.default_rng(0)
    real, pilot = (make(*rng.normal(size=(3, 5000))) for _ in range(2))
    assert measured(family, real, pilot, rng, sigma).reasons == reasons


def test_no_rows_and_no_budget_make_the_steps_raise():
    rng = np.random.default_rng(0)

    def rows(family, count):
        odd = [np.zeros(count), np.ones(count), rng.standard_cauchy(count), 1e25 * rng.normal(size=count)]
        x, y = (odd[at] for at in rng.integers(len(odd), size=2))
        made = rows_of(np.abs(y) if family in ("least_squares", "poisson") else y > 0, x)
        return made._replace(x=made.x[:, 1:], time=np.abs(x)) if family == "cox" else made

    for family in 12 * ("least_squares", "logistic", "poisson", "cox"):
        real, pilot = rows(family, rng.choice([0, 1, 300])), rows(family, rng.choice([10, 300]))
        found = measured(family, real, pilot, rng, rng.choice([1e-4, 1, 1e7]))
        assert found is None or (np.isfinite(found.estimates).all() and (found.margins >= 0).all())
