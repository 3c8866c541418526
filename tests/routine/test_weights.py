import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import emwem as command
from support.noise import seeded_noise
from support.null_effect import t_of_z
from support.weighted import SCHEMA, survey

import emwem
from emwem.coding.weights import Weight
from emwem.curator.unit import Portion, PrivacyUnit
from emwem.marginals import Domain
from emwem.synthesis import tuning, weighting

REAL = survey()
NAMED = ["income ~ age", "Surv(age, owner) ~ 1", "SELECT owner, avg(income) FROM t GROUP BY owner"]


def totals(frame, *by):
    return frame.groupby(list(by)).w.sum()


@pytest.fixture(scope="module")
def made():
    with seeded_noise(1):
        return emwem.release(REAL, epsilon=4, schema=SCHEMA, weight="w", analyses=NAMED)


def test_the_rows_carry_weights_that_give_the_populations_totals(made):
    rows = made.synthetic()
    assert list(rows.columns) == list(REAL.columns)
    assert len(rows) == pytest.approx(len(REAL), rel=0.01)
    for by in (["region"], ["owner"], ["region", "owner"]):
        assert np.abs(totals(rows, *by) - totals(REAL, *by)).max() < 0.02 * REAL.w.sum()
    assert (rows.region == "north").mean() < 0.2, "The sample has 60%."


def test_a_column_of_many_groups_gets_most_of_the_budget_though_it_is_selected_late():
    rng = np.random.default_rng(0)
    kind, area, other = rng.integers([[2], [20], [4]], size=(3, 20_000))
    real = pd.DataFrame({"kind": kind, "area": area, "other": other}).astype(str)
    schema = {"columns": {name: {"values": sorted(set(real[name])), "missing": False} for name in real}}
    real["w"] = (1 + 2 * kind) * rng.uniform(0.6, 1.4, 20)[area] * rng.uniform(0.5, 1.5, (20, 4))[area, other]
    with seeded_noise(0):
        receipt = emwem.release(real, epsilon=1, schema=schema, weight="w", max_weight=6.5).receipt
    steps = [each for each in receipt["steps"] if "up to the knee" in each["what"]]
    by_area = [each for each in steps if each["what"].startswith("measure area,")]
    assert by_area[0] is not steps[0]
    assert sum(each["rho"] for each in by_area) > 0.6 * sum(each["rho"] for each in steps)


@pytest.mark.parametrize("has_moments", [True, False])
def test_a_column_with_no_effect_gets_none_in_the_population(monkeypatch, tmp_path, has_moments):
    if not has_moments:
        monkeypatch.setattr(tuning, "WEIGHTED_MOMENTS_PART", 0)
    x, *noises = np.random.default_rng(0).normal(size=(3, 20_000))
    real = pd.DataFrame({"x": x, "y": x + 0.3 * noises[0], "z": x + 0.3 * noises[1], "w": np.where(x > 0, 30, 10)})
    errors = []
    for seed in range(3):
        with seeded_noise(seed):
            (release := emwem.release(real.round(3), epsilon=1, weight="w", max_weight=30)).save(tmp_path / str(seed))
        for rows in release.synthetic(), emwem.load(tmp_path / str(seed)).sample(len(x), seed=seed).to_pandas():
            assert rows.x.mean() == pytest.approx(np.average(x, weights=real.w), abs=0.06), "The sample has 0."
            errors.append(t_of_z(rows))
    assert (np.mean(np.abs(errors)) < 4) == has_moments, errors
    assert release.regress("y ~ x + z")[1]["low"] is None, "The moments are the sample's, so no limits rest on them."


@pytest.mark.parametrize("is_apart", [True, False])
def test_those_with_a_zero_keep_their_own_weights(monkeypatch, is_apart):
    if not is_apart:
        monkeypatch.setattr(tuning, "MIN_SPIKE_BAND", 1)
    rng = np.random.default_rng(0)
    rent = np.where(rng.random(20_000) < 0.04, 0, rng.integers(100, 900, 20_000))
    real = pd.DataFrame({"rent": rent, "w": np.where(rent == 0, 60, rent // 15)})
    rows = emwem.release(real, epsilon=1, weight="w", max_weight=60).synthetic()
    assert (totals(rows, "rent")[0] == pytest.approx(totals(real, "rent")[0], rel=0.15)) == is_apart


def test_a_noisy_pair_does_not_undo_a_columns_own_totals():
    rng, domain = np.random.default_rng(0), Domain(("area", "kind"), (20, 4))
    rows = rng.integers([[20], [4]], size=(2, 20_000)).astype(np.uint16)
    own = weighting._Target(np.full(20, 1000.0), np.full(20, 10.0**2))
    pair = weighting._Target(rng.normal(250, 40, (20, 4)), np.full((20, 4), 40.0**2))
    weights = weighting._raked(rows, domain, {(0,): own, (0, 1): pair}, 20_000)[1]
    assert np.abs(np.bincount(rows[0], weights) - 1000).max() < 10 < pair.counts.sum(axis=1).std() / 5


def test_samples_weigh_as_much_as_what_they_are_drawn_from(made, tmp_path):
    made.save(tmp_path / "out")
    loaded = emwem.load(tmp_path / "out")
    assert loaded.synthetic()["w"].to_pylist() == pd.read_csv(tmp_path / "out" / "synthetic.csv").w.tolist()
    assert loaded.sample(100, seed=1).to_pandas().w.sum() == pytest.approx(REAL.w.sum(), rel=0.03)
    east = loaded.sample(100, seed=1, where="region = 'east'").to_pandas()
    assert east.w.sum() == pytest.approx(totals(REAL, "region")["east"], rel=0.08)
    assert loaded.ask("SELECT count(*) FROM t") == made.ask("SELECT count(*) FROM t")
    assert "weights are taken as fixed" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_answers_hold_the_population_and_not_the_sample(made):
    for entry in made.ask("SELECT region, count(*) FROM t GROUP BY region"):
        truth = totals(REAL, "region")[entry["region"]]
        assert entry["low"] <= truth <= entry["high"] < entry["low"] + 0.06 * REAL.w.sum()
    [total] = made.ask("SELECT sum(income) FROM t")
    assert total["low"] <= (REAL.w * REAL.income).sum() <= total["high"] < 1.3 * total["low"]
    for entry in made.ask(NAMED[2]):
        own = REAL[REAL.owner == entry["owner"]]
        assert entry["low"] <= np.average(own.income, weights=own.w) <= entry["high"] < own.income.mean()


def test_a_named_regression_and_curve_are_the_populations(made):
    slope = made.regress(NAMED[0])[1]
    weighted, plain = (np.polyfit(REAL.age, REAL.income, 1, w=w)[0] for w in (np.sqrt(REAL.w), None))
    assert slope["low"] < weighted < slope["high"] < plain
    point = made.survival(NAMED[1])[-1]

    def survival(weights):
        ages = range(20, int(point["time"]) + 1)
        hazards = [weights[(REAL.age == a) & (REAL.owner == "yes")].sum() / weights[REAL.age >= a].sum() for a in ages]
        return np.prod(np.subtract(1, hazards))

    assert survival(REAL.w * 0 + 1) < point["low"] < survival(REAL.w) < point["high"]


def test_an_unnamed_regression_has_no_limits_and_says_why(made):
    assert all(each["low"] is None and each["reason"] for each in made.regress("age ~ income"))


def test_a_comparison_is_with_the_population(made, tmp_path):
    rows = made.synthetic()
    for comparison in (emwem.compare(REAL, made), emwem.compare(REAL, rows, weight="w")):
        summary = comparison.summary
        assert summary["rows"]["real"] == len(REAL)
        assert summary["columns"]["region"]["tv"] < 0.02
        assert summary["columns"]["income"]["mean"]["real"] == pytest.approx(
            np.average(REAL.income, weights=REAL.w), 2e-3
        )
    assert emwem.compare(REAL, rows).summary["columns"]["region"]["tv"] > 0.3


def test_the_bought_cap_is_near_the_largest_weight(made):
    cap = made.receipt["columns"]["w"]["max_weight"]
    assert cap["source"] == "discovered"
    assert 0.9 < cap["value"] / REAL.w.max() < 1.5


def test_bad_weights_count_as_nothing_and_large_ones_as_the_cap(tmp_path):
    table = pd.DataFrame({"g": ["a", "b"] * 1000, "w": "2.5"})
    table.loc[:49:2, "w"] = ["", "-3", "n/a", "inf", "nan"] * 5
    table.loc[1:49:2, "w"] = "20"
    table.to_csv(tmp_path / "t.csv", index=False)
    options = "--weight", "w", "--max-weight", 10, "--epsilon", 300, "-o", tmp_path / "out"
    result = command("release", tmp_path / "t.csv", *options)
    assert "Confidential: In 'w', 25 of 2,000 cells (1.2%) are blank, negative" in result.stderr
    assert "Confidential: In 'w', 25 of 2,000 weights (1.2%) pass the cap of 10" in result.stderr
    answer = json.loads(command("ask", tmp_path / "out", "SELECT g, count(*) FROM t GROUP BY g", "--json").stdout)
    assert [each["estimate"] for each in answer] == pytest.approx([975 * 2.5, 975 * 2.5 + 250], abs=8)


def test_weights_that_add_up_to_1_give_shares():
    made = emwem.release(REAL.assign(w=REAL.w / REAL.w.sum()), epsilon=4, schema=SCHEMA, weight="w")
    [entry] = made.ask("SELECT count(*) FROM t WHERE region = 'north'")
    assert 0 < entry["low"] <= totals(REAL, "region")["north"] / REAL.w.sum() <= entry["high"] < 0.3


@given(st.lists(st.floats().map(repr) | st.text(max_size=6), min_size=1), st.floats(1e-9, 1e12))
def test_units_stay_within_the_sensitivity_and_round_towards_zero(cells, cap):
    unit = PrivacyUnit(weight=Weight("w", cap), portion=Portion.up_to(cap))
    batch = pa.record_batch({"w": pa.array(cells, pa.string())})
    units, weights = unit.units(batch, False), np.minimum(np.nan_to_num(unit.weight.read(batch["w"])), cap)
    assert 0 <= units.min() <= units.max() <= unit.sensitivity() <= 2**15
    for whole, weight in zip(units.tolist(), weights.tolist(), strict=True):
        assert 0 <= Fraction(weight) / Fraction(unit.portion.quantum) - whole < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "wt"}, "no such column. The nearest is 'w'"),
        ({"weight": None, "max_weight": 5}, "Give --weight too"),
        *(({"max_weight": cap}, "--max-weight must be a number") for cap in (0, -1, np.nan, np.inf, "9", True)),
        ({}, "takes about .* rows at this budget. Give --max-weight"),
        ({"max_weight": 12}, "Raise --max-weight"),
        ({"max_weight": 1e6}, "far below --max-weight"),
        ({"weight": "owner"}, "are blank, negative, infinite or no number"),
        ({"method": "mwem"}, "takes --weight"),
        ({"person": "age", "order": "income"}, "--weight"),
        ({"person": "age"}, "needs --max-rows"),
        ({"person": "w", "max_rows": 2}, "other than the person's"),
        ({"analyses": ["SELECT sum(w) FROM t"]}, "holds the weights"),
        ({"analyses": ["age ~ w"]}, "holds the weights"),
        ({"schema": {"columns": {"w": {}}}}, "nothing to publish but the weights"),
        ({"schema": {"rules": ["w > 0"], "columns": {"w": {}, "age": {}}}}, "no rule or other column may name it"),
    ],
)
def test_what_cannot_be_right_is_refused_before_spending(options, message, tmp_path):
    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=3, delta=1e-6)
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.release(REAL[:500], epsilon=1, ledger=ledger, **{"schema": SCHEMA, "weight": "w"} | options)
    assert not ledger.statement()["entries"]


def test_a_live_session_is_refused(made):
    with pytest.raises(emwem.RefusedError, match="--weight"):
        emwem.live(made, REAL, epsilon=1)
