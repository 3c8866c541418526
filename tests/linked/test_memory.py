"""What a history keeps beyond its previous row."""

import numpy as np
import pandas as pd
import pytest
from support.hospital import labels
from support.noise import seeded_noise

import emwem
from emwem.linked import tuning
from emwem.linked.candidates import ContextCandidates

LEVELS = {"pulse": 70, "sodium": 140, "weight": 500}
EXAMS = pd.DataFrame({"exam": [f"E{k}" for k in range(36)], "course": np.repeat(["a", "b", "c"], 12)})


def test_a_value_follows_the_last_of_the_same_test():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(3000), 9)
    test = np.tile([0, 1, 2], len(person) // 3)
    value = np.array([*LEVELS.values()])[test] * (1 + rng.normal(0, 0.08, (3000, 3))[person, test])
    rows = pd.DataFrame({"id": person, "line": np.tile(range(1, 10), 3000), "test": np.array([*LEVELS])[test]})
    rows["value"] = (value + rng.normal(0, 1, len(rows))).round()
    columns = {"line": {}, "test": labels(*LEVELS), "value": {"type": "integer", "min": 0, "max": 1000}}
    with seeded_noise(0):
        made = emwem.release(rows, schema={"columns": columns}, person="id", order="line", epsilon=6).synthetic()
    assert (made.line == made.groupby("id").cumcount() + 1).all()
    for name, own in made.groupby("test"):
        assert own.value.astype(float).between(0.6 * LEVELS[name], 1.4 * LEVELS[name]).all()
        assert own.value.astype(float).corr(own.groupby("id").value.shift().astype(float)) > 0.6


def test_an_exam_is_sat_once_and_in_the_students_own_course():
    rng = np.random.default_rng(0)
    students = pd.DataFrame({"id": range(3000), "course": np.array(["a", "b", "c"])[np.arange(3000) % 3]})
    exams = [(at, f"E{12 * (at % 3) + k}") for at in range(3000) for k in rng.permutation(12)[:7]]
    schema = {
        "students": {"key": "id", "columns": {"course": labels("a", "b", "c")}},
        "results": {"parent": "students", "link": "id", "lookups": {"exam": "exams"}},
        "exams": {"key": "exam", "public": True},
    }
    tables = {"students": students, "results": pd.DataFrame(exams, columns=["id", "exam"]), "exams": EXAMS}
    with seeded_noise(0):
        release = emwem.release(tables, schema={"tables": schema}, epsilon=3, rows=500)
    made = release.synthetic()
    joined = made["results"].merge(made["students"], on="id").merge(EXAMS, on="exam")
    assert (joined.course_x == joined.course_y).mean() > 0.98
    assert made["results"].duplicated().mean() < 0.03  # By chance it would be 0.22.
    assert release.ask("SELECT count(*) FROM results")[0]["estimate"] == pytest.approx(len(exams), rel=0.03)


def test_a_steady_number_keeps_its_exact_value_and_long_histories_their_span():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(1500), 16)
    start, span = rng.integers(0, 2000, 1500)[person], rng.choice([300, 3000], 1500)[person]
    rows = pd.DataFrame({"id": person, "day": start + rng.integers(span), "pulse": rng.normal(70, 9, len(person))})
    rows["height"] = np.where(rng.random(len(rows)) < 0.2, np.nan, rng.normal(170, 9, 1500)[person])
    with seeded_noise(0):
        made = emwem.release(rows.round(1), person="id", order="day", epsilon=8).synthetic()
    people = made.dropna().groupby("id")
    assert (people.height.diff().dropna() == 0).mean() > 0.8
    assert (people.pulse.diff().dropna() == 0).mean() < 0.03
    spans = made.groupby("id").day.agg(np.ptp)
    assert [(spans < 800).mean(), (spans > 2000).mean()] == pytest.approx([0.5, 0.5], abs=0.13)


@pytest.mark.parametrize("has_far_changes", [True, False])
def test_a_finely_binned_number_keeps_most_of_a_weak_correlation_with_the_last(has_far_changes, monkeypatch):
    if not has_far_changes:
        monkeypatch.setattr(tuning, "FAR_CHANGES", ())
    monkeypatch.setattr(tuning, "PERSISTENCE_PART", 0)  # As for a column that cannot be moved.
    monkeypatch.setattr(tuning, "rounds", lambda *_: 2)  # As when many other columns take the rounds.
    monkeypatch.setattr(ContextCandidates, "_could_help", lambda _, marginal: len(marginal) == 1)
    rng, person = np.random.default_rng(0), np.repeat(np.arange(8000), 2)
    level = 100 + 10 * (rng.normal(size=8000)[person] + 1.2 * rng.normal(size=len(person)))
    rows = pd.DataFrame({"person": person, "visit": np.arange(len(person)) % 2, "level": level.round(1)})
    made = emwem.release(rows, person="person", order="visit", epsilon=5).synthetic()
    assert (0.25 < made["level"].corr(made.groupby("person")["level"].shift()) < 0.5) == has_far_changes  # Truly 0.41.


def test_a_flag_keeps_its_value_though_no_round_selects_it(monkeypatch):
    monkeypatch.setattr(ContextCandidates, "_could_help", lambda _, marginal: len(marginal) == 1)
    rng, person = np.random.default_rng(0), np.repeat(np.arange(2000), 3)
    flag = (rng.random(2000) < 0.5)[person] ^ (rng.random(len(person)) < 0.05)
    rows = pd.DataFrame({"person": person, "visit": np.arange(len(person)) % 3, "insured": np.where(flag, "yes", "no")})
    schema = {"columns": {"visit": {}, "insured": {"values": ["no", "yes"], "missing": False}}}
    made = emwem.release(rows, schema=schema, person="person", order="visit", epsilon=3).synthetic()
    same = made.insured == made.groupby("person").insured.shift()
    assert same[made.person.duplicated()].mean() == pytest.approx(0.905, abs=0.04)


def test_a_history_starts_and_goes_on_in_time_for_all_its_rows():
    rng = np.random.default_rng(0)
    years = [np.sort(rng.choice(12, size, replace=False)) for size in rng.integers(1, 11, 2000)]
    rows = pd.DataFrame({"id": np.repeat(np.arange(2000), list(map(len, years))), "year": 2000 + np.concatenate(years)})
    schema = {"columns": {"year": {"type": "integer", "min": 2000, "max": 2011, "missing": False}}}
    made = emwem.release(rows, schema=schema, person="id", order="year", epsilon=2)
    assert len(made.synthetic()) == pytest.approx(len(rows), rel=0.03)
    assert "ended" not in str(made.receipt["notes"])
