"""Survival curves against lifelines, and their limits against a known population."""

import functools
import json

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from support.command import emwem as command
from support.noise import seeded_noise

import emwem
from emwem.analyses.curves import curves
from emwem.analyses.results import LifeTable

FORMULA = "Surv(days, died) ~ arm"
SCHEMA = {
    "columns": {
        "days": {"type": "integer", "min": 0, "max": 365, "spikes": [365], "missing": False},
        "died": {"values": ["no", "yes"], "missing": False},
        "arm": {"values": ["$a$", "b"]},
        "site": {"values": ["x", "y"], "missing": False},
    }
}


@functools.cache
def trial(count=4000):
    """The curves cross, a tenth of the arms are blank, and the trial ends at 365 days."""
    rng = np.random.default_rng(0)
    arm = rng.choice(np.array(["$a$", "b", None]), count, p=[0.45, 0.45, 0.1])
    lives = np.ceil(300 * rng.weibull(np.where(arm == "b", 0.6, 2)))
    ends = np.minimum(rng.integers(1, 1500, count), 365)
    columns = {"days": np.minimum(lives, ends).astype(int), "died": np.where(lives <= ends, "yes", "no")}
    return pd.DataFrame(columns | {"arm": arm, "site": rng.choice(["x", "y"], count)})


@functools.cache
def released():
    with seeded_noise(0):
        return emwem.release(trial(), epsilon=20, schema=SCHEMA, analyses=[FORMULA])


def by_lifelines(frame, point):
    for name in {"arm", "site"} & set(point):
        frame = frame[frame[name] == point[name]]
    return KaplanMeierFitter().fit(frame.days, frame.died == "yes")


@pytest.mark.parametrize("formula", [FORMULA, "Surv(days,died)~1"])
def test_named_curves_and_their_sum_match_lifelines(formula):
    points = released().survival(formula)
    assert points[-1]["time"] == 365
    for point in points[::7]:
        real = by_lifelines(trial(), point)
        low, high = real.confidence_interval_[: point["time"]].iloc[-1]
        assert point["basis"] == "measured"
        assert point["estimate"] == pytest.approx(real.predict(point["time"]), abs=0.008)
        assert 0.8 * (high - low) < point["high"] - point["low"] < 2 * (high - low) + 0.005


def test_the_rows_follow_the_curves_and_the_formula_has_hazard_ratios_too():
    for point in released().survival(FORMULA)[::7]:
        synthetic = by_lifelines(released().synthetic(), point).predict(point["time"])
        assert synthetic == pytest.approx(point["estimate"], abs=0.015)
    assert [(each["term"], each["basis"]) for each in released().regress(FORMULA)] == [("arm[T.b]", "measured")]


def test_unnamed_curves_are_the_synthetic_ones_without_limits():
    for point in released().survival("Surv(days, died) ~ site + arm")[::9]:
        assert (point["low"], point["high"], point["basis"]) == (None, None, "model")
        assert "--live" in point["reason"]
        assert point["estimate"] == pytest.approx(by_lifelines(released().synthetic(), point).predict(point["time"]))


@pytest.mark.parametrize("censored_first", [False, True])
def test_limits_cover_whichever_comes_first_in_a_piece(censored_first):
    rng, hazard, leaving, pieces = np.random.default_rng(0), 0.2, 0.1, 5
    fates = [leaving, (1 - leaving) * hazard] if censored_first else [(1 - hazard) * leaving, hazard]
    reached = ((1 - hazard) * (1 - leaving)) ** np.arange(pieces + 1)
    shares = np.vstack([np.outer(reached[:-1], fates), [reached[-1], 0]])
    table = LifeTable(formula="", cuts=range(pieces), exposures=[0.5] * pieces, counts=(), sigma=0, max_rows=1)
    counts = rng.poisson(3000 * shares, (2000, pieces + 1, 2)) + rng.normal(0, 25, (2000, pieces + 1, 2))

    def coverage(sigma):
        _, lows, highs = curves(counts, sigma, table)
        true = (1 - hazard) ** np.arange(1, pieces + 1)
        return ((lows <= true) & (true <= highs)).mean(axis=0).min()

    assert coverage(25) > 0.94 > coverage(0)


def test_the_command_plots_and_measures_live_on_the_ledger(tmp_path):
    released().save(out := tmp_path / "out")
    trial().to_csv(table := tmp_path / "trial.csv", index=False)
    shown = command("survival", out, FORMULA, "--json", "--plot", tmp_path / "curves.svg")
    assert json.loads(shown.stdout) == released().survival(FORMULA)
    assert "$a$" in (tmp_path / "curves.svg").read_text().replace("\\", "")

    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=5)
    live = "--live", table, "--epsilon", 1, "--ledger", ledger.path
    for refused in (["days ~ arm"], ["Surv(days, died) ~ I(days * 2)"], [FORMULA, "--plot", tmp_path / "a.bmp"]):
        assert command("survival", out, *refused, *live).exit_code == 2
    assert not ledger.statement()["entries"]
    measured = command("survival", out, "Surv(days, died) ~ site", *live)
    assert "measured" in measured.stdout
    assert "model" not in measured.stdout
    assert [entry["epsilon"] for entry in ledger.statement()["entries"]] == [1]
