"""A few rows in a very wide cell are put near where they really lie, or are noted."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.discovery import EPSILON_ONE, run

from emwem.discovery import thresholds
from emwem.discovery.column import Estimate
from emwem.discovery.evidence import Evidence
from emwem.discovery.histograms import Histogram
from emwem.discovery.outliers import Island, Outliers
from emwem.discovery.tail_fit import Counts
from emwem.discovery.tails import with_tails

WHOLE = "[columns.x]\ntype = 'integer'\n"
SIGMA = 50.0


def drawn(values, toml, rho, seed):
    return run({"x": values}, WHOLE + toml, rho, seed).drawn(20_000)["x"].drop_null().to_numpy()


def evidence_of(highs, rows, spikes=(), earlier=()):
    cells, spikes = Histogram(0, np.array(highs), np.array(rows, float)), np.array(spikes, np.int64)
    counts = Counts.joined([Counts.of(each, SIGMA**2) for each in (cells, *earlier)])
    heights = cells.rows[np.searchsorted(cells.highs, spikes)]
    return Evidence(cells, counts, SIGMA, spikes, heights, (-(10**9), 10**9), 2.5, False)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("usual", [1, 5])
def test_a_thin_tail_is_not_spread_as_far_as_a_generous_bound(monkeypatch, usual, sign):
    rng = np.random.default_rng(0)
    values = sign * np.append(rng.integers(0, usual, 8000), np.ceil(rng.lognormal(3.5, 1, 150)).astype(int))
    toml = "min = 0\nmax = 1_000_000" if sign > 0 else "min = -1_000_000\nmax = 0"

    def worst():
        return max(drawn(values, toml, EPSILON_ONE / 4, seed).mean() / values.mean() for seed in range(6))

    assert worst() < 4
    for limit in ("VAST_END", "WIDE_END"):
        monkeypatch.setattr(thresholds, limit, np.inf)
    assert worst() > 100


@pytest.mark.parametrize("place", [20, 2000, 200_000])
def test_earlier_counts_say_where_in_a_vast_cell_its_rows_lie(place):
    """No one of those counts is as much as three deviations high."""
    grid = np.array([0, *(digit * 10**power for power in range(6) for digit in (1, 2, 5)), 10**6])
    coarse = Histogram(0, grid, np.where(grid == 0, 9000, 120.0 * ((grid >= place / 2) & (grid <= place * 2.5))))
    [shape] = evidence_of([0, 10**6], [9000, 360], earlier=[coarse]).vast_ends()
    assert place / 4 < shape.quantiles([0.5])[0] < place * 2


def test_counts_that_are_all_noise_leave_those_rows_near_a_body_of_many_values(monkeypatch):
    def far_share():
        rng, reaches = np.random.default_rng(0), []
        for _ in range(50):
            earlier = Histogram(1000, np.arange(1099, 20_000, 100), rng.normal(0, SIGMA, 190))
            evidence = evidence_of([*range(99, 1000, 100), 19_999], [*[1500] * 10, 40], earlier=[earlier])
            reaches.append(evidence.vast_ends()[0].highs[-1])
        return np.mean(np.array(reaches) > 2000)

    assert far_share() < 0.05
    monkeypatch.setattr(thresholds, "FARTHER_ODDS", (0.7, 0.7))
    assert far_share() > 0.3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("spikes", [3, 20])
def test_the_rows_below_a_run_of_spikes_are_not_taken_for_the_upper_tail(spikes, sign):
    evidence = evidence_of(
        [1950, 1989, *range(1990, 1990 + spikes)], [0, 900, *[3000] * spikes], range(1990, 1990 + spikes)
    )
    tails = with_tails(evidence if sign > 0 else evidence.mirrored())
    shape = [*tails.details, *tails.guesses][0]
    shape = shape if sign > 0 else shape.mirrored()
    assert shape.rows_within(1971, 1989) > 2 * shape.rows_within(1951, 1970)


def test_years_that_a_search_finds_still_show_where_the_others_end(monkeypatch):
    years = 2021 - (34 * (1 - np.random.default_rng(0).random(30_000) ** 0.7)).astype(int)

    def too_early():
        return max(np.mean(drawn(years, "", EPSILON_ONE / 10, seed) < years.min() - 12) for seed in range(8))

    assert too_early() < 0.001
    monkeypatch.setattr(thresholds, "TOWER_FACTOR", 0)
    assert too_early() > 0.001


@pytest.mark.parametrize(("rows", "is_kept"), [(165, False), (300, True)])
def test_rows_past_a_short_gap_need_more_than_the_fit_asks_of_them(rows, is_kept):
    evidence = evidence_of([*range(99, 1000, 100), 1400, 1500], [*[3000] * 10, 0, rows])
    assert (with_tails(evidence).histogram.rows_within(1401, 1500) > 0) == is_kept


@pytest.mark.parametrize("seed", range(5))
def test_a_sentinel_that_is_hard_to_see_is_kept_if_declared_and_leaves_no_bin_on_the_way(seed):
    values = np.append(np.random.default_rng(0).integers(1995, 2021, 2700), [9_999_999] * 110)
    found, declared = (drawn(values, toml, EPSILON_ONE / 2, seed) for toml in ("", "spikes = [9_999_999]"))
    assert not any(((each > 3000) & (each != 9_999_999)).any() for each in (found, declared))
    assert np.mean(declared == 9_999_999) > 0.015


@pytest.mark.parametrize(("again", "is_kept"), [(-12, False), (220, True)])
def test_an_island_that_the_last_count_does_not_show_was_noise(again, is_kept):
    outliers = Outliers(None, islands=(Island(501, 1000, Estimate(251, 55.0**2), is_lone=True),))
    discovery = SimpleNamespace(threshold=lambda sigma, rate: sigma * thresholds.sigmas(rate))
    assert (outliers.confirmed(discovery, 1000, Estimate(again, 38.0**2), 251) > 0) == is_kept


def test_values_far_past_a_hard_edge_come_with_a_note(monkeypatch):
    amounts = np.random.default_rng(0).lognormal(6, 0.9, 20_000).astype(int)
    amounts = amounts[amounts < 2300]

    def silent():
        runs = (run({"x": amounts}, WHOLE, EPSILON_ONE / 10, seed) for seed in range(12))
        return sum(
            np.mean(each.drawn(20_000)["x"].to_numpy() > 2600) > 0.002 for each in runs if "stop" not in each.notes
        )

    assert silent() == 0
    monkeypatch.setattr(thresholds, "MIN_FAR_GUESSES", 1)
    assert silent() > 0
