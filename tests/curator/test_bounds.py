"""`--person` without `--max-rows`."""

import json
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support.audit import caught
from support.neighbours import leaks

import emwem
from emwem.coding.requests import TextLabel
from emwem.curator import Curator, LabelSearch, PrivacyUnit, unit
from emwem.curator.counts import HeldCodes
from emwem.marginals import Domain
from emwem.privacy import Accountant, Budget
from emwem.readers import local, open_table
from emwem.schema import Person

SCHEMA = {"columns": {"back": {"values": ["no", "yes"], "missing": False}, "ward": {"values": list("abcdef")}}}
UNCAPPED = PrivacyUnit(Person(column="who"))


def visits(sizes, seed=0):
    """A patient comes back after every visit but the last."""
    who = np.repeat(np.arange(len(sizes)), sizes)
    back = np.where(np.diff(who, append=-1) == 0, "yes", "no")
    return pa.table({"who": who, "back": back, "ward": np.random.default_rng(seed).choice(list("abcdef"), len(who))})


@pytest.fixture(scope="module")
def table():
    return visits(np.random.default_rng(0).geometric(0.5, 20_000))


def curator_of(table, epsilon=1, **options):
    accountant = Accountant(Budget.within(epsilon, 1e-9, thresholds=True), np.random.default_rng(1).bytes)
    return Curator(open_table(table), accountant, **{"unit": UNCAPPED} | options)


@pytest.mark.parametrize("size", [1, 5, 38])
def test_the_cap_follows_the_people(size):
    sizes = np.append(np.full(4000, size), 3000)
    assert size <= curator_of(visits(sizes)).unit.sensitivity() < 2 * size


def test_frequent_visitors_keep_their_weight_and_the_limits_hold(table, tmp_path):
    truth = table["back"].to_pylist().count("yes")

    def answer(made):
        [row] = made.ask("SELECT count(*) FROM t WHERE back = 'yes'")
        return abs(row["estimate"] / made.receipt["rows"] - truth / len(table)), row["low"] <= truth <= row["high"]

    made = emwem.release(table, epsilon=1, person="who", schema=SCHEMA)
    cap, clipping = made.receipt["person"]["max_rows"], made.receipt["clipping"]
    assert answer(made) == (pytest.approx(0, abs=0.015), True)
    low = emwem.release(table, epsilon=1, person="who", schema=SCHEMA, max_rows=clipping["low_cap"])
    assert answer(low)[0] > 0.05
    assert "clipping" not in low.receipt

    over = (np.bincount(table["who"]) > cap).sum()
    assert abs(clipping["people_over"] - over) < 4 * clipping["people_sigma"]
    made.save(tmp_path)
    assert f"chosen with noise, as {cap}." in (tmp_path / "report.html").read_text()
    assert emwem.load(tmp_path).receipt == json.loads((tmp_path / "receipt.json").read_text()) == made.receipt
    with emwem.live(made, table, epsilon=1) as session:
        assert session.ask("SELECT count(*) FROM t")[0]["estimate"] == pytest.approx(len(table), rel=0.05)


def test_what_a_norm_cuts_is_made_up():
    mechanisms = unit.Mechanisms(Accountant(Budget(Fraction(10**6))), UNCAPPED.with_cap(4))
    domain, people = Domain(("a",), (2,)), np.repeat(np.arange(500), 4)
    given = ("a", HeldCodes((people[None] % 2).astype(np.uint16), domain, people), domain, (0,), Fraction(10**5), 3)
    assert mechanisms.by_norm(*given).counts == pytest.approx([750, 750], abs=1)
    assert mechanisms.rescaled(*given, 2000).counts == pytest.approx([1000, 1000], abs=1)


def test_a_search_by_norm_finds_rarer_labels_but_never_one_persons():
    who = np.repeat(np.arange(3000), 10)
    codes = np.where(who == 0, "mine", np.where(np.arange(len(who)) % 60 == 11, "rare", "common"))
    table = pa.table({"who": who, "code": codes})

    def found(curator):
        budget = curator.budget
        [labels] = curator.ask([LabelSearch("a", TextLabel("code", ()), budget.rho / 2, budget.delta)])
        return labels.labels

    assert found(curator_of(table, thrift=1)) == ("common", "rare")
    assert found(curator_of(table, unit=UNCAPPED.with_cap(10))) == ("common",)
    assert found(curator_of(table, 10_000, thrift=1)) == ("common", "rare")


def test_no_noise_is_drawn_without_a_cap():
    with pytest.raises(ValueError, match="no cap"):
        unit.Mechanisms(Accountant(Budget(Fraction(1))), UNCAPPED)


@pytest.mark.parametrize("how", ["classify", "mwem", "pure"])
def test_the_other_methods_buy_a_cap_too(table, how):
    def run(rows):
        options = {"epsilon": 3, "delta": 0 if how == "pure" else 1e-9, "person": "who", "schema": SCHEMA}
        if how == "classify":
            return emwem.classify(rows, target="back", rounds=5, **options).receipt
        return emwem.release(rows, method="mwem", **options).receipt

    small = table[:6000]
    heavy = pa.table({"who": [-1] * 200, "back": ["yes"] * 200, "ward": ["a"] * 200}, small.schema)
    assert leaks(run, small, pa.concat_tables([heavy, small])) == []
    assert 2 <= run(small)["person"]["max_rows"] <= 8


def test_the_largest_share_for_analyses_leaves_room_for_the_bounds(table):
    options = {"analyses": ["SELECT count(*) FROM t"], "analysis_share": 0.9}
    receipt = emwem.release(table[:2000], epsilon=8, person="who", **options).receipt
    assert receipt["rounds"]
    assert receipt["rho"] <= receipt["rho_cap"]


def test_plan_and_check_need_no_cap(table):
    schema = SCHEMA | {"person": {"column": "who"}}
    plan = emwem.plan(schema, epsilon=1, rows=40_000)
    assert plan["max_rows_assumed"]
    assert sum(step["share"] for step in plan["steps"]) == pytest.approx(1)
    report = emwem.check(table, schema=schema)
    assert report["ok"]
    assert 0 < report["reader"]["capped_rows"] < 0.05 * len(table)
    assert "max_rows" not in report["schema"]


def test_the_audit_catches_a_person_who_is_not_cut(monkeypatch):
    real = unit.clipped_units
    monkeypatch.setattr(unit, "clipped_units", lambda *given: real(*given[:4], 2 * given[4], given[5]))
    faults = caught("release, by norm", "replay")
    assert "past each person's first" in faults
    assert "the input of 'measure ward × " in faults  # noqa: RUF001


def test_the_audit_catches_labels_that_share_no_norm(monkeypatch):
    real = local._count_people
    monkeypatch.setattr(local, "_count_people", lambda *given: real(*given[:3], 4 * given[3]))
    assert "labels' moved by more" in caught("release, by norm", "replay", "many new labels")
