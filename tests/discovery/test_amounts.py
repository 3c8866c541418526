"""A column that is mostly zero keeps its other values, which hold all of its total."""

from fractions import Fraction

import numpy as np
import pytest
from support.discovery import EPSILON_ONE, run

from emwem.auditing.tape import Tape
from emwem.discovery import thresholds
from emwem.discovery.histograms import Histogram

ROWS, SEEDS = 4500, range(6)
STEP = "x: counts of the amounts"


def debts(rng, count=450):
    return np.rint(rng.lognormal(7.3, 1, count)) + 1


def table(amounts):
    """The amounts among zeros, beside columns that take their share of the budget."""
    rng = np.random.default_rng(0)
    others = {f"z{at}": rng.choice(["a", "b"], ROWS) for at in range(13)}
    return {"x": np.pad(amounts, (0, ROWS - len(amounts))).astype(int)} | others


def published(result):
    column, rng = result.codebook["x"], np.random.default_rng(1)
    weights = np.maximum(result.discovery.estimates[0].counts, 1e-9)
    drawn = column.draw(rng.choice(len(weights), 4 * ROWS, p=weights / weights.sum()), rng)
    return np.nan_to_num(column.typed(drawn).to_numpy(zero_copy_only=False).astype(float))


def runs(amounts, toml=""):
    for seed in SEEDS:
        columns = table(amounts(np.random.default_rng(seed)))
        yield columns["x"], run(columns, toml, EPSILON_ONE, seed)


def is_counted_again(result):
    return any(step.what == STEP for step in result.accountant.steps)


def total_error(amounts):
    return np.mean([abs(published(result).mean() / real.mean() - 1) for real, result in runs(amounts)])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_total_survives(sign):
    assert total_error(lambda rng: sign * debts(rng)) < 0.25


def test_the_total_is_lost_without_the_second_count(monkeypatch):
    monkeypatch.setattr(thresholds, "AMOUNTS_RESERVE_SHARE", Fraction(0))
    assert total_error(debts) > 0.5


@pytest.mark.parametrize("one_by_one", [False, True])
def test_days_that_show_only_in_several_cells_together_are_kept(monkeypatch, one_by_one):
    if one_by_one:
        monkeypatch.setattr("emwem.discovery.amounts._Side._has_lost_rows", lambda *_: False)
    errors = []
    for seed in range(10):
        columns = table(np.random.default_rng(seed).integers(1, 11, 600))
        errors.append(abs(published(run(columns, rho=EPSILON_ONE, seed=seed)).mean() / columns["x"].mean() - 1))
    assert (max(errors) < 0.5) != one_by_one


def test_the_law_is_noted_and_keeps_the_zeros_the_sign_and_a_declared_top():
    for real, result in runs(lambda rng: np.minimum(debts(rng), 9000), "[columns.x]\nmax = 9000"):
        values = published(result)
        assert values.min() == 0
        assert values.max() <= 9000
        assert np.mean(values == 0) == pytest.approx(np.mean(real == 0), abs=0.04)
        assert ("lognormal" in result.notes) == is_counted_again(result)


def test_few_amounts_pass_a_hard_edge():
    drawn = np.concatenate([published(result) for _, result in runs(lambda rng: rng.integers(1, 4001, 450))])
    assert np.mean(drawn[drawn > 0] > 5000) < 0.04


def test_a_code_for_blanks_stays_apart_from_the_amounts():
    for _, result in runs(lambda rng: np.append(debts(rng), [-9] * 600)):
        values = published(result)
        assert values.min() == -9
        assert np.mean(values == -9) == pytest.approx(600 / ROWS, abs=0.04)
        assert np.mean(values > 0) == pytest.approx(450 / ROWS, abs=0.04)


@pytest.mark.parametrize("amounts", [[], [750] * 450, [-9, -8, -7] * 150, [123_456_789] * 2])
def test_no_law_spreads_nothing_one_value_codes_or_two_people(amounts):
    assert not any("lognormal" in result.notes for _, result in runs(lambda _: np.array(amounts)))


@pytest.mark.parametrize("judged_by_all_rows", [False, True])
def test_a_count_that_noise_cuts_short_is_noted(monkeypatch, judged_by_all_rows):
    if judged_by_all_rows:
        monkeypatch.setattr(Histogram, "varied_rows", lambda self: self.rows.sum())
    short = []
    for seed in range(10):
        columns = table(np.random.default_rng(seed).geometric(0.45, 150))
        result = run(columns, rho=EPSILON_ONE, seed=seed)
        if published(result).mean() < 0.7 * columns["x"].mean():
            short.append(
                "values of 'x' stop" in result.notes or any(each.column == "x" for each in result.discovery.notes)
            )
    assert len(short) > 5
    assert all(short) != judged_by_all_rows


def test_a_flag_that_is_plain_to_see_gets_no_such_note():
    assert not any("values of 'x' stop" in result.notes for _, result in runs(lambda _: np.ones(600)))


def test_ample_amounts_cost_nothing_more():
    assert not is_counted_again(run(table(debts(np.random.default_rng(0))), rho=100 * EPSILON_ONE))


@pytest.mark.parametrize("added", [0, 1500, -(10**14)])
def test_record_and_replay(added):
    columns, recorded = table(debts(np.random.default_rng(0))), Tape()
    first = run(columns, rho=EPSILON_ONE, tape=recorded)
    longer = {name: np.append(cells, added if name == "x" else "a") for name, cells in columns.items()}
    second = run(longer, rho=EPSILON_ONE, tape=Tape(recorded.calls))
    assert is_counted_again(first)
    assert second.accountant.steps == first.accountant.steps
    assert (second.codebook.to_json(), second.notes) == (first.codebook.to_json(), first.notes)
