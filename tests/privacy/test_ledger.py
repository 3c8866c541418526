"""The ledger's arithmetic, its file, and its place in a release."""

import contextlib
import json
import shutil
import sqlite3
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import emwem

from emwem import Ledger, RefusedError, StoppedError, classify, release
from emwem.curator.spending import spending
from emwem.privacy import Budget, accountant, epsilon_for

SCHEMA = {"columns": {"a": {"values": ["x", "y"], "missing": False}}}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text("a\n" + "x\ny\n" * 300)
    return tmp_path / "t.csv"


@pytest.fixture
def ledger(tmp_path):
    return Ledger.create(tmp_path / "t.ledger", epsilon=3, delta=1e-6)


def spend(ledger, epsilon, delta=1e-9, thresholds=True, person=None):
    budget = Budget.within(epsilon, delta, thresholds=thresholds)
    with spending(budget, Fraction(str(epsilon)), Fraction(str(delta)), ledger, "release", person) as run:
        return run.budget


def entries(ledger):
    return ledger.statement()["entries"]


def test_the_commands(tmp_path, table):
    path = tmp_path / "odd ?#% name.ledger"
    assert emwem("budget", "init", path, "--epsilon", 3, "--delta", 1e-6).exit_code == 0
    assert json.loads(emwem("budget", "show", path, "--json").stdout)["epsilon_spent"] == 0
    made = emwem("release", table, "--epsilon", 1, "--ledger", path, "-o", tmp_path / "out")
    assert "still fit: 11" in made.stderr
    shown = json.loads(emwem("budget", "show", path, "--json").stdout)
    assert (shown["epsilon_spent"], shown["epsilon_total"]) == (pytest.approx(0.7806, abs=1e-4), 3)
    [entry] = shown["entries"]
    receipt = (tmp_path / "out" / "receipt.json").read_text()
    assert entry["rho"] >= json.loads(receipt)["rho"] * (1 - 1e-15)
    assert path.stem not in receipt and entry["time"][:10] not in receipt
    assert entry["time"] in emwem("budget", "show", path).stdout

    again = emwem("budget", "init", path, "--epsilon", 9)
    assert (again.exit_code, "never written over" in again.stderr) == (2, True)
    assert Ledger(path).statement() == shown


@pytest.mark.parametrize("delta", [1e-9, 1e-6, 1e-3])
def test_rho_adds_and_threshold_delta_never_runs_out_first(ledger, delta):
    spend(ledger, 1, delta)
    for _ in range(ledger.statement()["repeats_left"]):
        spend(ledger, 1, delta)
    left = ledger.statement()["rho_total"] - ledger.statement()["rho_spent"]
    assert 0 <= left < entries(ledger)[0]["rho"]
    assert sum(entry["threshold_delta"] for entry in entries(ledger)) <= 5e-7
    assert len(entries(ledger)) == {1e-9: 12, 1e-6: 7, 1e-3: 3}[delta]


@pytest.mark.parametrize("schema", [None, SCHEMA])
@pytest.mark.parametrize("delta", [1e-6, 1e-5])
def test_a_release_may_take_the_whole_ledger(ledger, table, schema, delta):
    receipt = release(table, epsilon=3, delta=delta, schema=schema, ledger=ledger.path).receipt
    statement = ledger.statement()
    assert receipt["rho"] == pytest.approx(statement["rho_total"], rel=1e-4)
    assert receipt["rho"] <= statement["rho_total"] * (1 + 1e-15)
    assert 3 - 1e-6 < statement["epsilon_spent"] <= 3
    with pytest.raises(RefusedError, match="Nothing is left"):
        spend(ledger, 0.001)


RUNS = st.tuples(st.sampled_from([0.05, 0.3, 1, 2, 3, 3.2]), st.sampled_from([0, 1e-12, 1e-6, 0.01]), st.booleans())


@settings(max_examples=25)
@given(st.lists(RUNS, max_size=8))
def test_no_sequence_of_runs_passes_the_cap_or_its_own_request(tmp_path_factory, runs):
    ledger, granted = Ledger.create(tmp_path_factory.mktemp("runs") / "l", epsilon=3, delta=1e-6), []
    for epsilon, delta, thresholds in runs:
        with contextlib.suppress(RefusedError):
            granted.append(spend(ledger, epsilon, delta, thresholds))
            asked = Budget.within(epsilon, delta, thresholds=thresholds)
            assert granted[-1].rho <= asked.rho and granted[-1].delta <= asked.delta
    assert len(entries(ledger)) == len(granted)
    assert epsilon_for(sum(run.rho for run in granted), Fraction(1, 10**6) - sum(run.delta for run in granted)) <= 3


@pytest.mark.parametrize("delta", [0, 1e-9, 1e-4])
def test_the_largest_epsilon_is_the_largest(ledger, delta):
    spend(ledger, 2.9, 1e-6)
    spend(ledger, 0.01, delta)
    largest = ledger.statement()["largest_epsilon"]
    with pytest.raises(RefusedError, match=f"{largest:g}"):
        spend(ledger, largest * 1.02, delta)
    spend(ledger, largest, delta, thresholds=False)


def test_a_ledger_without_delta_adds_epsilons(tmp_path):
    ledger = Ledger.create(tmp_path / "l", epsilon=0.3, delta=0)
    with pytest.raises(RefusedError, match="only runs with delta 0"):
        spend(ledger, 0.1)
    for _ in range(3):
        spend(ledger, 0.1, 0)
    assert ledger.statement()["epsilon_spent"] == 0.3
    with pytest.raises(RefusedError, match="overspend"):
        spend(ledger, 0.001, 0)


def test_mixed_units_get_a_warning(ledger, caplog):
    spend(ledger, 1)
    assert "units" not in caplog.text
    spend(ledger, 1, person="id")
    assert "different units" in caplog.text
    assert [entry["unit"] for entry in entries(ledger)] == ["row", "person"]


def test_an_unfit_ledger_is_refused_before_the_table_is_opened(ledger, tmp_path):
    with pytest.raises(RefusedError, match="overspend"):
        release(tmp_path / "absent.csv", epsilon=3.1, ledger=ledger)
    with pytest.raises(RefusedError, match="no ledger at"):
        release(tmp_path / "absent.csv", epsilon=1, ledger=tmp_path / "misspelt.ledger")
    assert list(tmp_path.iterdir()) == [ledger.path]


def test_refusals_cost_nothing(ledger, table):
    with pytest.raises(RefusedError, match="--keep"):
        release(table, epsilon=1, keep=["nothing"], ledger=ledger)
    with pytest.raises(RefusedError, match="late"), spending(Budget(Fraction(1, 99)), Fraction(1), Fraction(1), ledger):
        raise RefusedError("A late refusal, before any noise.")
    assert entries(ledger) == []


def test_the_debit_comes_before_the_first_noise_and_is_not_refunded(ledger, table, monkeypatch):
    seen = []

    def failing(*arguments):
        seen.append(len(entries(ledger)))
        raise MemoryError

    monkeypatch.setattr(accountant, "discrete_gaussian", failing)
    with pytest.raises(StoppedError, match="as spent"):
        release(table, epsilon=1, ledger=ledger)
    assert seen == [1] == [len(entries(ledger))]


def test_the_first_format_is_read(tmp_path):
    ledger = Ledger(shutil.copy(Path(__file__).parent / "fixtures" / "version-1.ledger", tmp_path))
    assert [(e["what"], e["epsilon"], e["person"]) for e in entries(ledger)] == [
        ("release", 1, "patient"),
        ("classify", 0.25, "patient"),
    ]
    assert ledger.statement()["rho_spent"] == pytest.approx(0.01440757861 + 0.25**2 / 2)
    spend(ledger, 1)
    assert len(entries(ledger)) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DELETE FROM entries", "damaged"),
        ("UPDATE entries SET rho = '1/1000000'", "damaged"),
        ("UPDATE cap SET rho = '9'", "damaged"),
        ("DELETE FROM cap", "damaged"),
        ("DROP TABLE entries", "damaged"),
        ("PRAGMA application_id = 0", "not an emwem ledger"),
        ("PRAGMA user_version = 2", "Upgrade"),
    ],
)
def test_an_edited_ledger_is_refused(ledger, change, message):
    spend(ledger, 1)
    with contextlib.closing(sqlite3.connect(ledger.path, isolation_level=None)) as database:
        database.execute(change)
    with pytest.raises(RefusedError, match=message):
        spend(ledger, 1)


def test_damage_is_refused_or_harmless(ledger):
    spend(ledger, 1)
    whole, truth = ledger.path.read_bytes(), ledger.statement()
    cut = [whole[:size] for size in (0, 50, len(whole) // 2, len(whole) - 1)]
    flipped = [whole[:at] + bytes([byte ^ 0x81]) + whole[at + 1 :] for at, byte in enumerate(whole) if byte]
    refused = 0
    for damaged in [b"a,b\n1,2\n", *cut, *flipped]:
        ledger.path.write_bytes(damaged)
        try:
            assert ledger.statement() == truth
        except RefusedError:
            refused += 1
        assert ledger.path.read_bytes() == damaged
    assert refused > len(flipped) / 2


@pytest.mark.parametrize("method", ["mwem", "mwem-averaged", "dualquery", "classify"])
@pytest.mark.parametrize("sizes", [(2,), (2, 2, 2, 2, 2), (2, 60)])
def test_a_pure_run_is_charged_a_cap_near_its_cost_and_keeps_to_it(ledger, method, sizes):
    """With uneven columns, or few, some steps would cost more than their share of the cap, and get more noise."""
    columns = {f"c{at}": {"values": list(range(size))} for at, size in enumerate((*sizes, 2))}
    table = pa.table({name: np.arange(600) % len(spec["values"]) for name, spec in columns.items()})
    options = {"epsilon": 0.5, "delta": 0, "schema": {"columns": columns}, "ledger": ledger}
    made = classify(table, target="c0", **options) if method == "classify" else release(table, method=method, **options)
    [entry], receipt = entries(ledger), made.receipt
    assert receipt["rho"] <= entry["rho"] == pytest.approx(0.5**2 / 2 / (2 * len(columns)))
    epsilons = [
        (2 if step["mechanism"] == "exponential" else 1) * step.get("draws", 1) * step["sensitivity"] / step["scale"]
        for step in receipt["steps"]
    ]
    assert 0.3 < sum(epsilons) <= 0.5
