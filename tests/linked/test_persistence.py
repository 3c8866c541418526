"""What changes within a person, and what stays, comes out as in the real histories."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.files import with_manifest
from support.noise import seeded_noise

import emwem
from emwem.linked import tuning


def panel(people=5000):
    """A drug lowers the pressure by 6, but goes to those in whom it is high. So it seems to raise it."""
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(people), 2 + rng.poisson(2, people))
    rows = pd.DataFrame({"id": who, "year": pd.Series(who).groupby(who).cumcount()})
    frailty, is_first = rng.normal(size=people)[who], rows.year == 0
    takes = rng.random(len(who)) < 1 / (1 + np.exp(-1.5 * frailty))
    rows["age"], rows["drug"] = rng.integers(20, 90, people)[who] + rows.year, np.where(takes, "given", "withheld")
    rows["pressure"] = np.rint(rng.normal(110 + 0.4 * rows.age + 12 * frailty - 6 * takes, 7))
    rows["dose"] = pd.Series(rng.normal(50, 9, len(who))).where(is_first | (rng.random(len(who)) < 0.1)).ffill()
    return rows.round(1)


def released(**options):
    with seeded_noise(0):
        return emwem.release(panel(), person="id", order="year", epsilon=4, **options)


def facts(rows):
    rows = (rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()).dropna()
    rows = rows.assign(id=pd.factorize(rows.id)[0], drug=rows.drug == "given").astype(float)
    people = rows.groupby("id")
    within, steps = rows - people.transform("mean"), people.diff().dropna()
    return {
        "pooled effect": rows.pressure.cov(rows.drug) / rows.drug.var(),
        "effect": within.pressure.cov(within.drug) / within.drug.var(),
        "lag": rows.pressure.corr(people.pressure.shift()),
        "ageing": within.age.corr(within.year),
        "repeats": (steps.dose == 0).mean(),
    }


def misses(rows):
    real, limits = facts(panel()), {"pooled effect": 1, "effect": 1, "lag": 0.04, "ageing": 0.1, "repeats": 0.12}
    return {name for name, value in facts(rows).items() if not abs(value - real[name]) < limits[name]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    released().save(folder := tmp_path_factory.mktemp("panel"))
    return folder


def test_the_rows_and_fresh_samples_change_within_a_person_as_the_real_ones_do(saved):
    loaded = emwem.load(saved)
    assert facts(panel())["pooled effect"] > 5 > -5 > facts(panel())["effect"]
    assert misses(loaded.synthetic()) == misses(loaded.sample(20_000, seed=1)) == set()
    steps = pd.DataFrame(loaded.receipt["steps"]).query("purpose == 'moments'")
    assert 0.2 < steps.rho[steps.what.str.contains("changes of numbers")].sum() / steps.rho.sum() < 0.3


def test_without_these_moments_they_do_not(monkeypatch):
    monkeypatch.setattr(tuning, "PERSISTENCE_PART", 0)
    assert {"effect", "ageing"} <= misses(released().synthetic())


def test_an_age_does_not_jump_with_a_label_that_goes_with_it():
    rows, rng = panel(), np.random.default_rng(1)
    wards = np.clip(np.rint(rng.normal((rows.age - 20) / 6, 3)), 0, 11).astype(int)
    rows = rows[["id", "year", "age", "pressure"]].assign(ward=[f"ward {each}" for each in wards])
    made = emwem.release(rows, person="id", order="year", epsilon=4).synthetic()
    assert made.groupby("id").age.diff().std() < 1
    assert made.age.cov(made.pressure) == pytest.approx(rows.age.cov(rows.pressure), rel=0.1)


def test_a_persons_level_holds_across_the_parents_of_their_rows():
    rng, visits = np.random.default_rng(0), pd.DataFrame({"visit": np.arange(9000), "id": np.arange(9000) // 3})
    level = 10 * rng.normal(size=3000)[visits.id] + rng.normal(100, 7, 9000)
    tables = {
        "people": visits[["id"]].drop_duplicates(),
        "visits": visits,
        "tests": pd.DataFrame({"visit": visits.visit, "level": level.round(1)}),
    }
    schema = {
        "people": {"key": "id"},
        "visits": {"key": "visit", "parent": "people", "link": "id"},
        "tests": {"parent": "visits", "link": "visit"},
    }
    made = emwem.release(tables, schema={"tables": schema}, epsilon=4).synthetic()
    rows = made["tests"].merge(made["visits"])
    assert rows["level"].corr(rows.groupby("id")["level"].shift()) == pytest.approx(100 / 149, abs=0.05)


def test_the_third_version_of_the_model_still_loads():
    assert not misses(emwem.load(Path(__file__).parent / "fixtures" / "version-3.emwem").sample(20_000, seed=0))


@pytest.mark.parametrize(
    "damage",
    [
        lambda each: each["changes"][1].pop(),
        lambda each: each["changes"].extend(each["changes"]),
        lambda each: each.update(moved=[0, *each["moved"][1:]]),
        lambda each: each.update(moved=each["moved"][:1] * 2),
    ],
)
def test_a_damaged_map_is_refused(saved, tmp_path, damage):
    with pytest.raises(emwem.RefusedError, match="damaged"):
        emwem.load(with_manifest(saved, tmp_path, lambda manifest: damage(manifest["moves"]["rows"]["persistence"])))
