"""Histories in one file, and trees at the edge of what can be published."""

import json

import numpy as np
import pandas as pd
import pytest
from support.command import emwem as command

import emwem

WAVES = ["baseline", "month 6", "year 1", "year 2"]


def panel(people=1500):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(people), rng.integers(1, 5, people))
    rows = pd.DataFrame({"sex": np.array(["f", "m"])[person % 2], "person": person, "born": 1950 + person % 40})
    rows["wave"] = np.array(WAVES)[rows.groupby("person").cumcount()]
    rows["year"] = 2010 + 5 * rows.groupby("person").cumcount()
    rows["status"] = np.where(rows.duplicated("person", keep="last") | (person % 3 > 0), "alive", "dead")
    return rows.sample(frac=1, random_state=0)


def test_the_command_writes_whole_histories(tmp_path):
    panel().drop(columns="wave").to_csv(tmp_path / "panel.csv", index=False)
    emwem.Ledger.create(ledger := tmp_path / "ledger", epsilon=20, delta=1e-6)
    options = ["--person", "person", "--order", "year", "--epsilon", 10, "--ledger", ledger, "--json"]
    result = command("release", tmp_path / "panel.csv", *options, "-o", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    rows, receipt = pd.read_csv(tmp_path / "out" / "synthetic.csv"), json.loads(result.stdout)
    people = rows.groupby("person")
    assert list(rows) == ["sex", "person", "born", "year", "status"]
    assert receipt["tables"]["people"]["columns"] == ["sex", "born"]
    assert (receipt["people"], receipt["rows"]) == (people.ngroups, len(rows))
    assert (people[["sex", "born"]].nunique() == 1).all(axis=None)
    assert people.size().value_counts(normalize=True).to_dict() == pytest.approx(
        dict.fromkeys([1, 2, 3, 4], 0.25), abs=0.04
    )
    assert set(people.year.diff().dropna()) == {5}
    assert (people.status.last() == "dead").mean() == pytest.approx(1 / 3, abs=0.06)
    assert (people.status.shift() == "dead").mean() < 0.03
    assert len(emwem.Ledger(ledger).statement()["entries"]) == 1
    answer = emwem.load(tmp_path / "out").ask("SELECT count(DISTINCT p.person) FROM panel p WHERE status = 'dead'")
    assert answer[0]["estimate"] == rows[rows.status == "dead"].person.nunique()
    errors = emwem.compare(tmp_path / "panel.csv", tmp_path / "out").summary["tables"]["rows"]["errors"]
    assert max(errors["sizes"], errors["previous"]) < 0.06
    assert command("sample", tmp_path / "out", "-n", 9, "-o", tmp_path / "more.csv").exit_code == 0
    assert pd.read_csv(tmp_path / "more.csv").person.nunique() == 9


def test_a_schema_orders_labels_and_rules_span_both_kinds_of_column():
    schema = {
        "person": {"column": "person", "order": "wave", "max_rows": 3},
        "rules": ["previous.status <> 'dead'", "year - born <= 65", "sex = previous.sex"],
        "columns": {
            "wave": {"values": WAVES, "missing": False},
            "status": {"values": ["alive", "dead"]},
            "sex": {},
            "born": {"type": "integer"},
            "year": {"type": "integer"},
            "age": {"computed": "year - born"},
        },
    }
    rows = emwem.release(panel(), schema=schema, epsilon=10, rows=400).synthetic()
    people = rows.groupby("person")
    assert (people.ngroups, people.size().max()) == (400, 3)
    assert (rows.wave.map(WAVES.index) == people.cumcount()).mean() > 0.95
    assert not (people.status.shift() == "dead").any()
    assert (rows.age == rows.year - rows.born).all()
    assert rows.age.max() == 65


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "year"}, "Give --person too"),
        ({"person": "person", "order": "person"}, "another column"),
        ({"person": "person", "order": "yaer"}, "no column 'yaer'.*'year'"),
        ({"person": "person", "order": "year", "delta": 0}, "delta above 0"),
        ({"person": "person", "order": "year", "schema": {"columns": {"year": {"type": "id"}, "sex": {}}}}, "an ID"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.release(panel(20), epsilon=1, **options)


def test_keys_of_several_columns_stay_unique_and_link():
    rows = panel(600)
    tables = {
        "people": rows[["person"]].drop_duplicates(),
        "waves": rows[["person", "wave"]],
        "notes": rows[["person", "wave"]].rename(columns={"wave": "at"}),
    }
    schema = {
        "people": {"key": "person"},
        "waves": {
            "key": ["person", "wave"],
            "parent": "people",
            "link": "person",
            "columns": {"wave": {"values": WAVES}},
        },
        "notes": {"key": ["person", "at"], "parent": "waves", "link": ["person", "at"]},
    }
    made = (release := emwem.release(tables, schema={"tables": schema}, epsilon=10)).synthetic()
    assert emwem.compare(tables, release).summary["tables"]["notes"]["errors"] == {"sizes": 0}
    assert not made["waves"].duplicated().any()
    assert len(made["waves"]) == pytest.approx(len(rows), rel=0.1)
    assert made["notes"].to_numpy().tolist() == made["waves"].to_numpy().tolist()


@pytest.mark.parametrize(("people", "epsilon"), [(3, 1), (40, 0.001)])
def test_a_release_that_is_all_noise_is_still_saved(people, epsilon, tmp_path):
    schema = {"columns": {"year": {"min": 2010, "max": 2025}, "sex": {"values": ["f", "m"]}, "born": {}}}
    release = emwem.release(panel(people), schema=schema, person="person", order="year", epsilon=epsilon, force=True)
    release.save(tmp_path)
    assert "Noise hid how many rows" in " ".join(release.receipt["notes"])
    assert len(pd.read_csv(tmp_path / "synthetic.csv")) == emwem.load(tmp_path).receipt["rows"] <= 20_000


def test_a_file_whose_only_column_counts_its_rows():
    rows = pd.DataFrame({"who": np.arange(600) // 2, "day": np.arange(600) % 2})
    schema = {"columns": {"day": {"type": "integer", "min": 0, "max": 1, "missing": False}}}
    made = emwem.release(rows, schema=schema, person="who", order="day", max_rows=2, epsilon=10).synthetic()
    assert (made.day == made.groupby("who").cumcount()).all()
    assert len(made) == pytest.approx(600, abs=40)
