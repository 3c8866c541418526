"""Regressions within a linked table, and on its ancestors' columns, come out as the real ones do."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.files import with_manifest
from support.noise import seeded_noise

import emwem
from emwem.linked import moments

SCHEMA = {
    "tables": {
        "patients": {"key": "id"},
        "visits": {"parent": "patients", "link": "id", "order": "day"},
    }
}
FORMULAS = (
    ("cholesterol", "weight", "height", "male"),
    ("low", "high", "weight", "male", "day"),
    ("high", "weight", "height", "male", "day"),
)


def clinic(patients=6000):
    """Height has no effect beside weight, and nothing has one on the low pressure beside the high."""
    rng = np.random.default_rng(0)
    male = rng.random(patients) < 0.5
    height = np.rint(162 + 13 * male + rng.normal(0, 7, patients))
    weight = np.round(0.8 * height - 55 + rng.normal(0, 8, patients), 1)
    people = pd.DataFrame({"id": np.arange(patients), "sex": np.where(male, "m", "f"), "height": height.astype(int)})
    people = people.assign(weight=weight, cholesterol=np.round(1 + weight / 20 + rng.normal(0, 0.3, patients), 2))
    owner = np.repeat(people.id, 1 + rng.poisson(2, patients)).to_numpy()
    day = pd.Series(rng.integers(1, 200, len(owner))).groupby(owner).cumsum()
    high = 80 + 0.6 * weight[owner] + 6 * male[owner] - day / 100 + rng.normal(0, 8, len(owner))
    visits = pd.DataFrame({"id": owner, "day": day, "high": high.round(1)})
    return {"patients": people, "visits": visits.assign(low=np.round(0.6 * high + rng.normal(0, 2, len(owner)), 1))}


def released(tables, schema=SCHEMA, epsilon=3, **options):
    with seeded_noise(0):
        return emwem.release(tables, schema=schema, epsilon=epsilon, **options)


def frames(tables):
    return {name: table if isinstance(table, pd.DataFrame) else table.to_pandas() for name, table in tables.items()}


def regressions(tables):
    """All the slopes, and their standard errors."""
    tables = frames(tables)
    people = tables["patients"].assign(male=tables["patients"].sex == "m")
    found = []
    for outcome, *terms in FORMULAS:
        rows = (people if outcome in people else tables["visits"].merge(people)).dropna()
        design = np.column_stack([np.ones(len(rows)), rows[terms].to_numpy(float)])
        slopes, squares = np.linalg.lstsq(design, rows[outcome].to_numpy(float))[:2]
        found.append([slopes[1:], np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / len(rows))[1:]])
    return np.hstack(found)


def error(tables):
    real, errors = regressions(clinic())
    return np.mean(np.abs(regressions(tables)[0] - real) / errors)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    released(clinic()).save(folder := tmp_path_factory.mktemp("clinic"))
    return folder


def test_the_rows_and_fresh_samples_have_the_real_slopes(saved):
    loaded = emwem.load(saved)
    assert max(error(loaded.synthetic()), error(loaded.sample(seed=1))) < 2.5
    assert "bins alone" not in str(loaded.receipt["notes"])
    assert sum(step["rho"] for step in loaded.receipt["steps"]) == pytest.approx(loaded.receipt["rho_cap"])


def test_without_moments_they_are_far_off_and_a_note_says_so(monkeypatch):
    monkeypatch.setattr(moments, "affordable", lambda *_: Fraction(0))
    made = released(clinic())
    assert error(made.synthetic()) > 5
    assert "In visits: The slopes of 'high', 'low' on other columns rest on bins alone" in str(made.receipt["notes"])


def test_a_few_people_are_moved_as_many_would_be(saved):
    """Among themselves they could only trade values, and one alone would not move at all."""
    loaded = emwem.load(saved)
    visits = pd.concat(frames(loaded.sample(1, seed=seed))["visits"].head(1) for seed in range(25))
    assert np.std(visits.low - 0.6 * visits.high) < 3
    assert [len(frames(loaded.sample(n))["patients"]) for n in (0, 3)] == [0, 3]


def test_histories_keep_rules_repeats_flags_and_formulas():
    tables, rng = clinic(4000), np.random.default_rng(1)
    rows = tables["visits"].merge(tables["patients"][["id", "sex", "weight"]])

    def seldom_changing(values):
        return pd.Series(values).where((rng.random(len(rows)) < 0.1) | (rows.id.diff() != 0)).ffill()

    gaps = rows.groupby("id").day.diff(-1).abs().fillna(200)
    rows["end"] = rows.day + np.minimum(gaps, np.rint(rows.high / 2 + rng.normal(0, 5, len(rows)))).astype(int)
    rows["dose"] = seldom_changing(np.round(rows.high + rng.normal(0, 9, len(rows)), 1))
    rows["insured"], rows["load"] = seldom_changing(rng.choice(["no", "yes"], len(rows))), rows.high + rows.weight
    schema = {"rules": ["day >= previous.end", "end >= day"]}
    made = released(rows.round(1), schema, 20, person="id", order="day")
    assert {"end", "dose"} <= {each.column for each in made._published.population.moves["rows"].transport.scores}
    assert made._published.population.moves["rows"].given == ("day", "number of rows", "weight")
    for each in (made.synthetic(), made.sample(2000, seed=0)):
        before = each.groupby("id").shift().dropna()
        after = each.loc[before.index]
        assert (after.day >= before.end).all() and (each.end >= each.day).all()
        assert (after.dose == before.dose).mean() > 0.75
        assert (after.insured == before.insured).mean() == pytest.approx(0.95, abs=0.03)
        assert np.isclose(each.load, each.high + each.weight).mean() > 0.99


def test_the_second_version_of_the_model_still_loads():
    loaded = emwem.load(Path(__file__).parent / "fixtures" / "version-2.emwem")
    assert error(loaded.sample(6000, seed=0)) < 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda moves: moves.update(wards=moves["visits"]),
        lambda moves: moves.update(patients=moves["visits"]),
        lambda moves: moves["visits"].update(given=[]),
        lambda moves: moves["visits"].update(steady=["day"]),
        lambda moves: moves["visits"]["transport"]["mixing"].pop(),
    ],
)
def test_a_damaged_move_is_refused(saved, tmp_path, damage):
    with pytest.raises(emwem.RefusedError, match="damaged"):
        emwem.load(with_manifest(saved, tmp_path, lambda manifest: damage(manifest["moves"])))


def test_compare_sets_regressions_and_correlations_beside_the_real_ones(saved, tmp_path):
    real = clinic()
    comparison = emwem.compare(real, saved)
    visits = comparison.summary["tables"]["visits"]
    rows = real["visits"].merge(real["patients"])
    pairs = {
        tuple(each["columns"]): each["pearson"]["real"] for each in visits["correlations"]["pairs"] + visits["lags"]
    }
    assert pairs["high", "patients.weight"] == pytest.approx(rows.high.corr(rows.weight))
    assert pairs["previous low", "low"] == pytest.approx(rows.low.corr(rows.groupby("id").low.shift()))
    assert ("patients.height", "patients.weight") not in pairs
    assert visits["tails"]["high"]["total"]["real"] == pytest.approx(rows.high.sum())
    assert visits["regression"]["target"] == "high" and visits["regression"]["mean_error"] < 3
    comparison.save(tmp_path / "page.html")
    assert "patients.weight</b>" in (tmp_path / "page.html").read_text(encoding="utf-8")

    # Copies of a person's rows tell nothing new, so they leave errors that are clustered by person as they were.
    copied = emwem.compare(real | {"visits": pd.concat([real["visits"]] * 4)}, saved).summary["tables"]["visits"]
    first, second = (each["regression"]["coefficients"][0]["standard_error"]["real"] for each in (visits, copied))
    assert second == pytest.approx(first, rel=0.02)
    shuffled = real["visits"].assign(low=real["visits"].low.to_numpy()[::-1])
    assert emwem.compare(real | {"visits": shuffled}, saved).summary["tables"]["visits"]["regression"]["mean_error"] > 9


def test_a_share_that_rounds_to_nothing_gives_a_note(monkeypatch):
    monkeypatch.setattr("emwem.synthesis.tuning.moments_share", lambda _: 0.004)  # As for one number in 90 columns.
    assert "rest on bins alone" in str(released(clinic(1000)).receipt["notes"])


def test_a_childs_only_number_may_be_worked_out_from_its_parents():
    tables = clinic(2000)
    tables["visits"] = tables["visits"].merge(tables["patients"]).eval("dose = 3 * height")[["id", "day", "dose"]]
    made = released(tables, epsilon=30).synthetic()
    rows = made["visits"].merge(made["patients"])
    assert (rows.dose == 3 * rows.height).all()


def test_a_formula_holds_where_a_rule_has_put_its_source_back():
    rows = clinic(2000)["visits"]
    rows = rows.assign(start=rows.day + rows.high.round().astype(int))
    rows["stop"] = rows.start + np.minimum(rows.low.round(), rows.groupby("id").start.diff(-1).abs()).fillna(9)
    rows = rows[rows.groupby("id").start.cummax() == rows.start].assign(cost=lambda each: 3 * each.stop)
    schema = {"rules": ["start >= previous.stop"]}
    made = released(rows[["id", "day", "start", "stop", "cost"]], schema, 30, person="id", order="day")
    assert "Column 'cost' is worked out" in str(made.receipt["notes"])
    assert (made.synthetic().cost == 3 * made.synthetic().stop).all()


def test_a_skewed_number_that_is_close_to_its_parents_gets_a_note():
    rng, tables = np.random.default_rng(0), clinic(2000)
    people = tables["patients"][["id"]].assign(income=rng.lognormal(5, 0.7, 2000).round())
    visits = tables["visits"].merge(people).eval("fee = income * high / 100")[["id", "day", "fee"]].round()
    made = released({"patients": people, "visits": visits}, epsilon=10)
    assert "In visits: The columns 'fee', 'income' go closely together" in str(made.receipt["notes"])
