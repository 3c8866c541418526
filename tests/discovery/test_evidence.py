"""Cells that noise emptied get their rows back, and values that nobody has stay out."""

import numpy as np
import pytest
from support.discovery import EPSILON_ONE, run

from emwem.coding.forms import Form
from emwem.curator import Curator
from emwem.discovery import thresholds
from emwem.discovery.binning import binned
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
    monkeypatch.setattr(Evidence, "runs_on", lambda *_: False)
    monkeypatch.setattr(Evidence, "with_overlooked", lambda self, _: self)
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


def published(values, seed, rho=ONE_OF_TWELVE):
    """Each piece's ends and rows."""
    bins = run({"x": values}, rho=rho, seed=seed).codebook["x"].bins
    return np.array(bins.lows), np.array(bins.highs), np.array(bins.weights)


@pytest.mark.parametrize(("beyond", "is_kept"), [([0, 0, 0, 0, 0, 1], False), ([0, *[120] * 5], True)])
def test_a_faint_value_past_a_scale_stays_only_if_the_stretch_to_it_holds_rows(beyond, is_kept):
    true, kept = np.append([900] * 6, beyond), (np.arange(12) < 6) | (np.arange(12) == 11)
    evidence = evidence_of(true, kept, np.random.default_rng(0))
    assert (evidence.without_faint_scatter(Grain()).histogram.rows[-1] > 0) == is_kept


def test_ages_that_stop_inside_a_wide_cell_gain_no_older_people(monkeypatch):
    ages = 26 + (34 * np.random.default_rng(0).beta(1.3, 1.3, 20_000)).astype(int)

    def runs_with_elders():
        return sum(rows[lows > 64].sum() > 40 for lows, _, rows in (published(ages, seed) for seed in range(15)))

    assert runs_with_elders() <= 1
    for guard in ("without_faint_scatter", "without_faint_outposts", "with_towering_spikes"):
        monkeypatch.setattr(Evidence, guard, lambda self, *_: self)
    assert runs_with_elders() >= 5


def overlooked_share(beyond):
    rng, true = np.random.default_rng(4), np.concatenate([[900, 2000, 2000, 900], beyond])
    runs = (evidence_of(true, np.arange(len(true)) < 4, rng) for _ in range(600))
    return np.mean([each.with_overlooked(Grain()).histogram.rows[4:].any() for each in runs])


def test_a_cell_past_the_end_that_two_passes_hint_at_is_kept_and_noise_seldom_is(monkeypatch):
    assert overlooked_share([0, 0, 180, 0, 0, 0]) > 0.9
    assert overlooked_share([0] * 6) < 1.5 * thresholds.INVENTION
    monkeypatch.setattr(thresholds, "SUPPORT_SIGMAS", 2)
    assert overlooked_share([0] * 6) > 1.5 * thresholds.INVENTION


@pytest.mark.parametrize("is_calendar", [False, True])
def test_faint_rows_past_zero_start_no_tail_of_the_other_sign(is_calendar):
    cells = Histogram(-3, np.arange(-3, 3), np.array([900.0, 2000, 2000, 900, 250, 0]))
    first, nothing = Histogram(-3, cells.highs, cells.rows * (cells.highs <= 0)), np.empty(0, np.int64)
    evidence = Evidence(first, Counts.of(cells, SIGMA**2), SIGMA, nothing, np.empty(0), (-99, 99), 2.5, is_calendar)
    assert evidence.with_overlooked(Grain()).histogram.rows[4:].any() == is_calendar


def test_heights_in_whole_inches_keep_their_ends():
    heights = np.rint(2.54 * np.rint(np.random.default_rng(2).normal(66.6, 4.1, 12_000))).astype(int)
    ends = [(lows[0], highs[-1]) for lows, highs, _ in (published(heights, seed) for seed in range(20))]
    assert max(np.mean((heights < low) | (heights > high)) for low, high in ends) < 0.07


@pytest.mark.parametrize("sign", [1, -1])
def test_no_row_of_a_vast_end_cell_lies_past_its_guessed_shape(sign):
    cells = Histogram(1, np.array([10, 20, 30, 40, 100_000]), np.array([900.0, 2000, 900, 400, 150]))
    nothing = np.empty(0, np.int64)
    evidence = Evidence(cells, Counts.of(cells, SIGMA**2), SIGMA, nothing, np.empty(0), (0, 10**6), 2.5, False)
    tails = with_tails(evidence if sign > 0 else evidence.mirrored())
    bins = binned(tails.histogram, 6, [], [], [], Grain(), [*tails.details, *tails.guesses])
    assert max(-bins.lows[0], bins.highs[-1]) < 150


def test_a_false_sign_of_leading_zeros_seldom_makes_amounts_a_category(monkeypatch):
    amounts, real = np.random.default_rng(0).integers(10_000, 90_000, 6000), Curator.ask

    def ask(self, requests):
        answers = real(self, requests)
        if requests[-1].what == "rows":
            answers[0].counts[Form.CODE] = round(3.9 * answers[0].sigma)
        return answers

    def as_numbers(cells):
        books = (run({"x": cells}, rho=ONE_OF_TWELVE, seed=seed).codebook for seed in range(15))
        return sum("x" in each.ordered_columns for each in books)

    monkeypatch.setattr(Curator, "ask", ask)
    assert as_numbers(amounts) >= 12
    assert as_numbers([f"0{each}" if at % 20 == 0 else each for at, each in enumerate(amounts)]) == 0
    monkeypatch.setattr(thresholds, "SURE_FORM_SIGMAS", 0)
    assert as_numbers(amounts) == 0
