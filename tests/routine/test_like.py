import json

import numpy as np
import pandas as pd
import pytest
from support.command import emwem as command
from support.noise import seeded_noise

import emwem

ROWS = 5_000


def quarter(seed, start, wards=("east", "north", "west"), oldest=60):
    rng = np.random.default_rng(seed)
    ward, admitted = rng.integers(len(wards), size=ROWS), np.datetime64(start) + rng.integers(90, size=ROWS)
    return pd.DataFrame(
        {
            "ward": np.array(wards)[ward],
            "smoker": np.where(rng.random(ROWS) < 0.1 + 0.7 * (ward == 0), "yes", "no"),
            "age": rng.integers(18, oldest, ROWS),
            "fee": rng.uniform(10, 50 + 30 * (ward == 0), ROWS).round(2),
            "admitted": admitted.astype(str),
            "discharged": (admitted + rng.integers(1, 9, size=ROWS)).astype(str),
            "secret": rng.choice(["a", "b"], ROWS),
        }
    )


FIRST = quarter(0, "2024-01-01")
SCHEMA = {
    "rules": ["discharged > admitted", "fee >= 10"],
    "columns": {name: {} for name in FIRST if name != "secret"} | {"double": {"computed": "2 * fee"}},
}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    with seeded_noise(3):
        emwem.release(FIRST, epsilon=3, schema=SCHEMA).save(folder := tmp_path_factory.mktemp("like") / "q1")
    return folder


def facts(release, name, key):
    return release.receipt["columns"][name][key]["value"]


def test_a_like_table_keeps_every_code_and_spends_less_on_finding_them(earlier):
    before, made = emwem.load(earlier), emwem.release(quarter(1, "2024-01-01"), epsilon=3, like=earlier)
    assert made.columns == before.columns
    assert made.receipt["columns"] == before.receipt["columns"]
    found = [sum(s["rho"] for s in each.receipt["steps"] if s["purpose"] == "discovery") for each in (made, before)]
    assert found[0] < 0.6 * found[1]
    planned = emwem.plan(None, rows=ROWS, epsilon=3, like=earlier)["steps"][0]
    assert (planned["what"], planned["rho"]) == ("discovering", pytest.approx(found[0], rel=0.1))
    assert not any("did not match" in note for note in made.receipt["notes"])
    rows = made.synthetic()
    assert (rows.discharged > rows.admitted).all()
    assert np.allclose(rows["double"], 2 * rows.fee)


@pytest.fixture(scope="module")
def changed(earlier):
    real = quarter(2, "2024-04-01", wards=("north", "east", "south"), oldest=90).drop(columns="fee")
    real["bed"], real["smoker"] = np.where(real.age > 50, "long", "short"), real.smoker.mask(real.index % 5 == 0)
    real.to_csv(earlier.parent / "q2.csv", index=False)
    with seeded_noise(4):
        options = "--like", earlier, "--epsilon", 3, "-o", earlier.parent / "q2"
        assert command("release", earlier.parent / "q2.csv", *options).exit_code == 0
    return real, emwem.load(earlier.parent / "q2")


def test_labels_blanks_and_columns_may_come_and_go(changed):
    _, made = changed
    assert made.columns == ("ward", "smoker", "age", "admitted", "discharged", "bed")
    assert facts(made, "ward", "values") == ["east", "north", "south", "west"]
    rows, notes = made.synthetic().to_pandas(), " ".join(made.receipt["notes"])
    assert (rows.ward == "west").mean() < 0.01
    assert rows.smoker.isna().mean() == pytest.approx(0.2, abs=0.02)
    assert ((rows.age > 50) == (rows.bed == "long")).mean() > 0.85
    for words in ("lacks were found: 'south'", "this one lacks: 'fee'", "are new: 'bed'", "lists them: 'secret'"):
        assert words in notes


def test_ranges_follow_the_new_rows_and_keep_the_earlier_cuts(changed, earlier):
    real, made = changed
    rows = made.synthetic().to_pandas()
    assert (rows.admitted.astype(str) >= "2024-04-01").mean() > 0.97
    assert rows.age.mean() == pytest.approx(real.age.mean(), abs=1)
    before, after = ({each.split()[-1] for each in facts(r, "age", "bins")} for r in (emwem.load(earlier), made))
    assert before <= after


def test_limits_are_about_the_new_table(changed):
    real, made = changed
    [entry] = made.ask("SELECT count(*) FROM t WHERE ward = 'east' AND smoker = 'yes'")
    truth, earlier = (len(each.query("ward == 'east' and smoker == 'yes'")) for each in (real, FIRST))
    assert entry["low"] <= truth <= entry["high"] < earlier
    assert entry["estimate"] == pytest.approx(truth, abs=60)


def test_the_cost_of_a_series_is_what_a_ledger_adds_up(changed, tmp_path):
    real, second = changed
    third = emwem.release(real[["ward"]], epsilon=3, like=second).receipt
    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=20, delta=3e-9)
    for _ in range(3):
        emwem.release(real[["ward"]], epsilon=3, ledger=ledger)
    assert (second.receipt["series"]["releases"], third["series"]["releases"]) == (2, 3)
    assert (third["epsilon"], third["series"]["delta"]) == (3, 3e-9)
    assert third["series"]["epsilon"] == pytest.approx(ledger.statement()["epsilon_spent"], rel=1e-3)
    assert f"together cost epsilon {third['series']['epsilon']:.2f}"[:-1] in json.dumps(third["notes"])


def test_a_model_that_no_longer_fits_is_left_unused(earlier):
    real = quarter(5, "2024-01-01", wards=("west", "north", "east"))
    made = emwem.release(real, epsilon=3, like=earlier)
    assert any("its model was not used" in note for note in made.receipt["notes"])
    rows = made.synthetic()
    assert (rows.smoker[rows.ward == "west"] == "yes").mean() == pytest.approx(0.8, abs=0.04)


def test_a_schema_wins_over_the_earlier_release(earlier):
    schema = {"columns": {"ward": {"values": ["north", "east", "west", "annex"]}, "age": {}, "secret": {}}}
    made = emwem.release(FIRST, epsilon=3, like=earlier, schema=schema)
    assert made.columns == ("ward", "age", "secret")
    assert facts(made, "ward", "values") == schema["columns"]["ward"]["values"]
    assert facts(made, "age", "bins") == facts(emwem.load(earlier), "age", "bins")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (FIRST.assign(admitted="soon"), {}, "For --like, in column 'admitted'"),
        (FIRST.add_prefix("x"), {}, "none of the earlier release's columns"),
        (FIRST, {"like": "no/such/folder"}, "For --like"),
        (FIRST, {"like": 7}, "takes a release or its folder"),
        (FIRST, {"method": "mwem"}, "takes --like"),
    ],
)
def test_refusals_spend_nothing(earlier, table, options, message, tmp_path):
    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=3, delta=1e-6)
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.release(table, epsilon=1, ledger=ledger, **{"like": earlier} | options)
    assert not ledger.statement()["entries"]


@pytest.mark.parametrize("options", [{"person": "id", "max_rows": 1}, {"weight": "fee"}], ids=["person", "weight"])
def test_an_earlier_unit_or_weight_is_not_forgotten(options):
    table = FIRST[["ward", "fee"]].assign(id=range(ROWS))
    first = emwem.release(table, epsilon=3, schema={"columns": {"ward": {}}}, **options)
    with pytest.raises(emwem.RefusedError, match=f"Give --{next(iter(options))}"):
        emwem.release(table, epsilon=3, like=first)
    assert emwem.release(table, epsilon=3, like=first, **options).columns == first.columns
