"""Cells that noise emptied get their rows back, and values that nobody has stay out."""

import numpy as np
import pytest
from support.discovery import EPSILON_ONE, run

from emwem.curator import Curator
from emwem.discovery import thresholds
from emwem.discovery.evidence import Evidence
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram
from emwem.discovery.tail_fit import Counts
from emwem.discovery.tails import with_tails

SIGMA, ONE_OF_TWELVE = 50.0, EPSILON_ONE / 12


def evidence_of(true, kept, rng, width=1):
    """Two passes over cells with these `true` rows, and a first estimate that has only the `kept` ones."""
    highs = width * np.arange(1, len(true) + 1)
    first, last = (Histogram(1, highs, true + rng.normal(0, SIGMA, len(true))) for _ in range(2))
    counts, nothing = Counts.joined([Counts.of(each, SIGMA**2) for each in (first, last)]), np.empty(0, np.int64)
    histogram = Histogram(1, highs, np.where(kept, np.maximum(last.rows, 1), 0))
    return Evidence(histogram, counts, SIGMA, nothing, np.empty(0), (0, 10**6), 2.5, False)


def filled_share(cells, usual, middle, width=1):
    rng, true = np.random.default_rng(0), np.where(np.arange(cells) == 2, middle, usual)
    runs = (evidence_of(true, np.arange(cells) != 2, rng, width) for _ in range(400))
    return np.mean([each.with_holes_filled(Grain()).histogram.rows[2] > 0 for each in runs])


@pytest.mark.parametrize(("cells", "width"), [(5, 1), (40, 1), (40, 100)])
def test_a_lost_cell_between_others_is_filled_and_an_empty_one_is_not(cells, width):
    assert filled_share(cells, 220, 220, width) > 0.95
    assert filled_share(cells, 600, 0, width) < (0.01 if cells == 5 else 0.2)


def test_a_short_scale_needs_more_proof_than_a_long_one():
    assert filled_share(5, 150, 0) < 0.01 < filled_share(40, 150, 0)


def runs_on_share(beyond):
    rng, true = np.random.default_rng(1), np.concatenate([[900, 700, 500, 300], beyond])
    return np.mean([evidence_of(true, np.arange(len(true)) < 4, rng).runs_on() for _ in range(1500)])


def test_faint_cells_past_the_end_show_together_and_noise_seldom_does(monkeypatch):
    assert runs_on_share([100, 90, 70, 60, 50, 40]) > 0.9
    assert runs_on_share([0] * 6) < 1.5 * thresholds.INVENTION
    monkeypatch.setattr(thresholds, "RUN_ON_SIGMAS", 2)
    assert runs_on_share([0] * 6) > 1.5 * thresholds.INVENTION


def outpost_share(rows, gap=thresholds.OUTPOST_GAP):
    """Noise has put `rows` in a cell far beyond the others, or they are there."""
    rng, true = np.random.default_rng(3), np.concatenate([[900, 2000, 900], np.zeros(20), [rows]])
    runs = (evidence_of(true, true > 0, rng, 100) for _ in range(200))
    return np.mean([each.without_faint_outposts(gap).histogram.rows[-1] > 0 for each in runs])


def test_rows_past_a_wide_gap_stay_only_with_ample_proof():
    assert outpost_share(90) < 0.02
    assert outpost_share(300) > 0.98
    assert outpost_share(90, gap=100) == 1


def test_a_false_alarm_in_a_far_coarse_cell_publishes_no_value_there(monkeypatch):
    values = np.random.default_rng(0).normal(57, 11, 6000).round(1)

    def ruined():
        rng = np.random.default_rng(0)

        def ask(self, requests):
            answers = real(self, requests)
            for answer in (each for asked, each in zip(requests, answers, strict=True) if asked.what == "x: range"):
                far = [*range(3, 30), *range(len(answer.counts) - 35, len(answer.counts) - 5)]
                answer.counts[rng.choice(far)] = round((4.05 + rng.exponential(0.25)) * answer.sigma)
            return answers

        monkeypatch.setattr(Curator, "ask", ask)
        runs = (run({"x": values}, rho=EPSILON_ONE / 10, seed=seed).typed()["x"].drop_null() for seed in range(25))
        return sum(np.abs(each.to_numpy()).max() > 1000 for each in runs)

    real = Curator.ask
    assert ruined() == 0
    monkeypatch.setattr(thresholds, "LONG_TAIL_OUTPOST_GAP", np.inf)
    assert ruined() > 0


def test_years_do_not_spread_over_a_wide_last_cell(monkeypatch):
    years = np.repeat(np.arange(1995, 2004), [1275, 3491, 1381, 687, 350, 245, 175, 48, 222])

    def too_wide():
        runs = (run({"x": years}, rho=EPSILON_ONE / 10, seed=seed) for seed in range(20))
        return sum(each.typed()["x"].to_numpy().std() > 1.5 * years.std() for each in runs)

    assert too_wide() <= 1
    monkeypatch.setattr(thresholds, "VAST_END", np.inf)
    assert too_wide() >= 5


@pytest.mark.parametrize("sign", [1, -1])
def test_rows_in_a_wide_end_cell_that_has_no_fit_lie_near_the_others(sign):
    cells = Histogram(1, np.array([1, 2, 3, 4, 100]), np.array([900.0, 2000, 900, 400, 150]))
    nothing = np.empty(0, np.int64)
    evidence = Evidence(cells, Counts.of(cells, SIGMA**2), SIGMA, nothing, np.empty(0), (0, 10**6), 2.5, False)
    [guess] = with_tails(evidence if sign > 0 else evidence.mirrored()).guesses
    assert 4 < sign * guess.quantiles([0.5])[0] + (sign < 0) < 7


def lost_share(values, seeds=12):
    """The mean share of rows whose value can never be published."""
    shares = []
    for seed in range(seeds):
        bins = run({"x": values}, rho=ONE_OF_TWELVE, seed=seed).codebook["x"].bins
        lows, highs = (np.array(each)[np.flatnonzero(bins.weights)] for each in (bins.lows, bins.highs))
        shares.append(1 - ((lows <= values[:, None]) & (values[:, None] <= highs)).any(axis=1).mean())
    return np.mean(shares)


@pytest.mark.parametrize("name", ["ages", "years of school"])
def test_a_small_table_loses_few_of_its_values(monkeypatch, name):
    rng = np.random.default_rng(2)
    ages, years = 18 + rng.gamma(3, 6, 4500), np.clip(np.rint(rng.standard_t(3, 5000) * 1.8 + 13), 0, 18)
    values = (ages if name == "ages" else years).astype(int)
    assert lost_share(values) < 0.04
    monkeypatch.setattr(Evidence, "runs_on", lambda _: False)
    monkeypatch.setattr(Evidence, "with_holes_filled", lambda self, _: self)
    assert lost_share(values) > 0.04


def test_a_value_beside_spikes_is_not_counted_with_the_gap_before_a_far_cell():
    coarse = Histogram(1, np.array([20, 50, 10**12, 2 * 10**12]), np.array([17_000, 8_900, 0, 250.0]))
    days = dict.fromkeys(range(1, 31), 860.0)
    fine = coarse.refined(500, days, (), 400, None, np.empty(0, np.int64), Grain())
    assert fine.highs[np.searchsorted(fine.highs, 31)] == 50


@pytest.mark.parametrize(("between", "step"), [({}, 20), ({30: 400}, 10), ({30: 400, 45: 400}, 5), ({33: 400}, 1)])
def test_the_grain_gives_way_to_counts_between_its_values(between, step):
    values, rng = np.arange(20, 61), np.random.default_rng(3)
    counts = np.array([between.get(value, 0 if value % 20 else 1500) for value in values.tolist()])
    noisy = Histogram(20, values, counts + rng.normal(0, SIGMA, len(values)))
    grain = Grain(((20, 1.0),)).allowing(Counts.of(noisy, SIGMA**2))
    assert grain.step == step and dict(grain.steps)[20] > 0.5


def test_a_vast_gap_between_two_dense_clusters_stays_empty():
    highs, rows = np.array([100, 10**13, 10**13 + 100]), np.array([5000.0, 0, 5000])
    histogram, nothing = Histogram(1, highs, rows), np.empty(0, np.int64)
    evidence = Evidence(histogram, Counts.of(histogram, SIGMA**2), SIGMA, nothing, np.empty(0), (0, 10**14), 2.5, False)
    assert evidence.with_holes_filled(Grain()).histogram.rows.tolist() == rows.tolist()
