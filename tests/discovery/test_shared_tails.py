"""Tails in doubt are counted once more, all at the price of one."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support.discovery import EPSILON_ONE, run
from support.noise import seeded_noise

import emwem
from emwem.discovery import thresholds
from emwem.discovery.column import Reserve
from emwem.discovery.pooling import Expected, TailCounts
from emwem.discovery.shared_tails import _weights

FOR_TAILS = EPSILON_ONE * thresholds.SHARED_TAILS_SHARE
STEP = "all columns: tails"


def amounts(rows, seed=0):
    """Twelve unrelated columns in unlike units, each with a thin shoulder that its body does not foretell."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(12, rows))
    logs = 0.4 * scores + 1.5 * np.maximum(scores - 2.1, 0) ** 0.5
    return {f"x{at}": np.rint(np.exp(each + rng.uniform(5, 8))).astype(int) for at, each in enumerate(logs)}


def top_error(for_tails):
    """The mean error in the share of rows above the real 99th percentile."""
    errors = []
    for seed in range(6):
        columns = amounts(16_000, seed)
        codebook = run(columns, rho=EPSILON_ONE, seed=seed, for_tails=for_tails).codebook
        for name, values in columns.items():
            bins = codebook[name].bins
            below = np.interp(np.quantile(values, 0.99), bins.highs, np.cumsum(bins.weights) / sum(bins.weights))
            errors.append(abs(below - 0.99))
    return np.mean(errors)


def test_thin_shoulders_come_out_closer():
    assert top_error(FOR_TAILS) < 0.85 * top_error(0)


def weight_error(true):
    """Of the weights that are found for tails in which a row has these `true` ones."""
    rng, rows, errors = np.random.default_rng(0), np.array([180.0, 100, 50, 20]), []
    for _ in range(30):
        expected = [Expected(rows + rng.normal(0, 30, 4), np.full(4, 30.0**2)) for _ in true]
        counts = [weight * rows + rng.normal(0, 34, 4) for weight in true]
        errors.append(_weights(TailCounts(expected, counts, 34.0, np.arange(1)), 16_000)[0] - true)
    return np.abs(errors).mean()


@pytest.mark.parametrize("true", [[0.92] * 12, [0.33] * 12, [0.92] * 8 + [0.5] * 4], ids=["apart", "together", "mixed"])
def test_the_weight_of_a_row_in_several_tails_is_found(monkeypatch, true):
    assert weight_error(true) < 0.13
    monkeypatch.setattr(thresholds, "UNRELATED_TAIL_CHANCE", 1)
    assert (weight_error(true) > 0.13) == (min(true) < 0.9)


@pytest.mark.parametrize(("left", "taken"), [(10, 4), (4, 4), (3, 3), (2, 0)])
def test_the_reserve_pays_once_and_keeps_the_rest(left, taken):
    reserve = Reserve(Fraction(left, 2), Fraction(left, 2), Fraction(1, 10**9), for_tails=Fraction(4))
    assert [reserve.take_for_tails() for _ in range(2)] == [taken, 0]
    assert reserve.rho + reserve.search_rho == left - taken
    assert bool(reserve.delta) == bool(reserve.search_rho)


def tail_steps(columns, **options):
    with seeded_noise(0):
        receipt = emwem.release(pa.table(columns), **{"epsilon": 1} | options).receipt
    assert receipt["rho"] <= receipt["rho_cap"]
    return [step["rho"] / receipt["rho_cap"] for step in receipt["steps"] if step["what"] == STEP]


def test_a_release_pays_once_and_only_for_tails_in_doubt():
    long = amounts(5000)
    flat = {name: np.random.default_rng(0).permutation(5000) % 4 for name in long}
    assert tail_steps(long) == [pytest.approx(float(thresholds.SHARED_TAILS_SHARE), rel=0.01)]
    assert tail_steps(flat) == tail_steps({"x0": long["x0"]}) == []
