"""A plain flag costs less, and loses nothing that the full steps would find."""

import numpy as np
import pytest
from support.discovery import EPSILON_ONE, run

from emwem.auditing.tape import Tape
from emwem.discovery import thresholds

ROWS, SEEDS = 8_000, range(6)


def cells(shares):
    return np.random.default_rng(0).choice(list(shares), ROWS, p=list(shares.values()))


def beside_others(**columns):
    """With columns that share the budget, and pay towards the joint count."""
    rng = np.random.default_rng(1)
    return {f"age{at}": rng.integers(20, 80, ROWS) for at in range(4)} | columns


def cost_of_flag(result):
    """Over that of an ordinary column."""
    flag, age = (
        sum(step.cost.rho for step in result.accountant.steps if step.what.startswith(name))
        for name in ("flag:", "age0:")
    )
    return flag / age


def shares_of_flag(result):
    counts = result.discovery.estimates[result.codebook.domain.names.index("flag")].counts
    return dict(zip(result.codebook["flag"].code_labels, counts / ROWS, strict=True))


@pytest.mark.parametrize("shares", [{"0": 0.8, "1": 0.2}, {"0": 0.3, "1": 0.3, "2": 0.4}])
def test_it_costs_less_and_is_right(shares):
    results = [run(beside_others(flag=cells(shares)), rho=EPSILON_ONE, seed=seed) for seed in SEEDS]
    assert np.median([cost_of_flag(each) for each in results]) < 0.65
    for each in results:
        assert shares_of_flag(each) == pytest.approx(shares, abs=0.03)


@pytest.mark.parametrize(("other", "share"), [("2", 0.02), ("3", 0.02), ("9", 0.02), ("", 0.02), ("", 0.1)])
def test_a_rare_third_value_or_blank_is_kept_even_behind_its_twin(other, share):
    flag = cells({"0": 0.6, "1": 0.4 - share, other: share})
    results = [run(beside_others(twin=flag, flag=flag), rho=EPSILON_ONE, seed=seed) for seed in SEEDS]
    found = [other in each.spelled()["flag"] if other else each.codebook["flag"].missing for each in results]
    assert sum(found) >= len(SEEDS) - 1


@pytest.mark.parametrize("is_heeded", [True, False])
def test_a_rare_value_that_is_beyond_doubt_leaves_the_reserve_alone(monkeypatch, is_heeded):
    if not is_heeded:
        monkeypatch.setattr(thresholds, "SURE_VALUE_SIGMAS", np.inf)
    monkeypatch.setattr(thresholds, "OPEN_RANGE_SHARE", 0.05)  # So that the coarse counts miss it.
    result = run(beside_others(flag=cells({"0": 0.97, "1": 0.03})), rho=EPSILON_ONE)
    assert shares_of_flag(result)["1"] == pytest.approx(0.03, abs=0.01)
    assert (cost_of_flag(result) < 0.85) == is_heeded


@pytest.mark.parametrize("added", ["2", "", "no"])
def test_record_and_replay(added):
    table = beside_others(flag=cells({"0": 0.7, "1": 0.3}))
    first = run(table, rho=EPSILON_ONE, tape=(recorded := Tape()))
    grown = {name: [*values, added if name == "flag" else 50] for name, values in table.items()}
    second = run(grown, rho=EPSILON_ONE, tape=Tape(recorded.calls))
    assert cost_of_flag(first) < 0.65
    assert second.accountant.steps == first.accountant.steps
    assert (second.codebook.to_json(), second.notes) == (first.codebook.to_json(), first.notes)
