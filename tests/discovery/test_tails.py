"""Tails: noise invents no values, real tails are kept, and a tail that may be lost is spoken of."""

import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.discovery import EPSILON_ONE, NO_NOISE, run

from emwem.coding.ordered import Bins
from emwem.discovery import tail_fit, thresholds
from emwem.discovery.evidence import Evidence
from emwem.discovery.histograms import Histogram, Presence
from emwem.discovery.ranges import tail_notes
from emwem.discovery.tails import Tails, with_tails

SCALES = [(0, 1), (0, 1), (0, 1, 2, 3), (1, 2, 3, 4), (1, 2, 9)]
ONE_OF_FIFTEEN = EPSILON_ONE / 15
"""What a column gets in a table of fifteen."""


@pytest.mark.parametrize("rho", [EPSILON_ONE * 2, Fraction(1), Fraction(6), Fraction(150)])
def test_short_scales_come_back_with_their_own_values(rho):
    rng = np.random.default_rng(0)
    columns = {f"q{at}": rng.choice(SCALES[at % len(SCALES)], 4000) for at in range(60)}
    codebook = run(columns, rho=rho).codebook
    wrong = [name for name, cells in columns.items() if codebook[name].code_labels != tuple(map(str, np.unique(cells)))]
    assert len(wrong) <= 1


def test_a_thin_tail_that_holds_much_of_the_total_is_kept():
    gains = np.concatenate([np.zeros(29_850), np.random.default_rng(1).lognormal(8.6, 0.7, 2500), [99_999] * 160])
    runs = [run({"gain": gains.astype(int)}, rho=ONE_OF_FIFTEEN, seed=seed) for seed in range(10)]
    assert sum(result.codebook["gain"].high in (99_999, 100_000) for result in runs) >= 9
    assert np.median([result.typed()["gain"].to_numpy().mean() for result in runs]) == pytest.approx(
        gains.mean(), rel=0.2
    )


def test_a_long_tail_in_heavy_noise_gets_a_note_and_a_short_one_does_not():
    rng = np.random.default_rng(2)
    columns = {"fee": rng.lognormal(5, 1.3, 3000).round(), "height": rng.normal(170, 9, 3000).round()}
    result = run(columns, rho=EPSILON_ONE / 2)
    assert result.codebook["fee"].high < columns["fee"].max()
    (note,) = (each.text for each in result.discovery.notes if each.column)
    assert note.startswith("In column 'fee'") and "beyond the range found" in note


def test_scattered_outliers_are_counted_in_a_note_but_not_shown():
    outliers = [int(1.234 * 2.2**power) for power in range(12, 40)]
    result = run({"x": [*range(10, 50)] * 50 + outliers})
    assert result.codebook["x"].high == 49
    assert "about 28 values lie beyond" in result.notes


def published(values, seeds, toml="", rho=ONE_OF_FIFTEEN * 2):
    """For each seed, the values that a model would publish if it kept the discovered counts."""
    for seed in range(seeds):
        result = run({"x": values}, toml, rho, seed)
        column, counts = result.codebook["x"], np.maximum(result.discovery.estimates[0].counts, 0)
        shares = counts[: column.ordered] / counts[: column.ordered].sum()
        codes = np.repeat(np.arange(column.ordered), np.rint(50_000 * shares).astype(int))
        yield column.bins.draw(codes, len(codes), np.random.default_rng(seed))


def tail_errors(values, toml):
    """The mean relative errors of the mean, and of the value that one row in 1,000 passes in size."""

    def figures(some):
        return np.array([some.mean(), np.quantile(np.abs(some), 0.999)])

    return np.mean([figures(each) / figures(values) - 1 for each in published(values, 8, toml)], axis=0)


def amounts():
    return np.random.default_rng(3).lognormal(5, 1.2, 12_000).astype(int) + 1


@pytest.mark.parametrize(
    ("sign", "bounds"), [(1, ""), (-1, ""), (1, "min = 0\nmax = 20_000"), (1, "min = 0\nmax = 1_000_000_000")]
)
def test_a_long_tail_keeps_its_mean_and_its_far_percentile(sign, bounds):
    mean, far = tail_errors(sign * amounts(), f"[columns.x]\ntype = 'integer'\n{bounds}")
    assert abs(mean) < 0.04 and abs(far) < 0.25


def test_that_check_rejects_tails_that_are_not_fitted(monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_TAIL_SIGMAS", np.inf)
    mean, far = tail_errors(amounts(), "[columns.x]\ntype = 'integer'")
    assert not (abs(mean) < 0.04 and abs(far) < 0.25)


def test_rows_that_a_zoom_misses_are_not_spread_as_far_as_a_wide_bound():
    values = (100 + 100 * np.random.default_rng(5).pareto(2.5, 2000)).astype(int)
    toml = "[columns.x]\ntype = 'integer'\nmin = 0\nmax = 200_000"
    assert max(each.mean() for each in published(values, 30, toml, EPSILON_ONE / 10)) < 3 * values.mean()


def bounded(name):
    rng = np.random.default_rng(4)
    return {
        "ages": rng.integers(18, 91, 20_000),
        "hours": rng.integers(0, 24, 20_000),
        "a dwindling scale": np.minimum(rng.geometric(0.5, 20_000), 5),
        "a top code among few values": np.minimum(rng.normal(30, 14, 20_000).astype(int), 52).clip(1),
        "a top code among many": np.minimum(rng.lognormal(12, 0.6, 20_000).astype(int), 400_001),
    }[name]


def overshoots(name):
    """In how many of six runs more than one value in 200 lies above the real maximum."""
    values = bounded(name)
    return sum(np.mean(each > values.max()) > 0.005 for each in published(values, 6))


@pytest.mark.parametrize(
    "name", ["ages", "hours", "a dwindling scale", "a top code among few values", "a top code among many"]
)
def test_no_tail_runs_past_a_hard_edge_or_a_top_code(name):
    assert overshoots(name) <= 1


def test_that_check_rejects_a_fit_that_knows_no_edges(monkeypatch):
    monkeypatch.setattr(thresholds, "CUT_CHANCE", 1e-200)
    monkeypatch.setattr(thresholds, "TAIL_FAMILIES", [(1, 1, 0), (1e-200, 0, 0), (1e-200, 0, 0)])
    monkeypatch.setattr("emwem.discovery.tails._corrected", lambda cells, expected, counts, floor: expected)
    monkeypatch.setattr(tail_fit, "_SHAPES", (np.array([0.5, 1]), np.array([2, 2.5]), np.array([2, 3])))
    assert overshoots("ages") > 1


@pytest.mark.parametrize("rho", [EPSILON_ONE, NO_NOISE])
def test_one_persons_extreme_value_does_not_stretch_a_tail(rho):
    values = amounts()
    highs = [run({"x": np.append(values, top)}, rho=rho).codebook["x"].high for top in (values.max(), 7_654_321)]
    assert highs[1] < values.max() and highs[1] == pytest.approx(highs[0], rel=0.3)


@pytest.mark.parametrize("toml", ["", "[columns.x]\nmin = 0\nmax = 1e9"])
def test_a_total_that_noise_leaves_in_doubt_gets_a_note_and_a_sure_one_does_not(toml):
    values = np.random.default_rng(5).lognormal(10, 1.8, 10_000).astype(int)
    assert all("'x'" in run({"x": values}, toml, ONE_OF_FIFTEEN, seed).notes for seed in range(4))
    assert run({"x": amounts()}, toml, Fraction(1)).notes == ""


def test_a_tail_does_not_run_far_beyond_the_rows_that_can_be_seen(monkeypatch):
    rng = np.random.default_rng(4)
    rain = np.where(rng.random(26_000) < 0.07, np.minimum(rng.lognormal(1.2, 1.3, 26_000), 120), 0).round()

    def mean_end():
        return np.mean([run({"x": rain}, rho=ONE_OF_FIFTEEN, seed=seed).codebook["x"].high for seed in range(12)])

    with_limit = mean_end()
    monkeypatch.setattr(thresholds, "MAX_UNSEEN_REACH", 1000)
    assert with_limit < 2 * rain.max() < mean_end()


def test_no_note_counts_zero_values():
    assert tail_notes(np.empty(0), np.zeros(1), rows=-40, sigma=30, floor=2.5, doubt=0) == ()


def test_the_stored_counts_stay_raw_and_the_fitted_ones_are_closer():
    raw, fitted = [], []
    for seed in range(12):
        result = run({"x": amounts()}, rho=ONE_OF_FIFTEEN, seed=seed)
        last = result.codebook["x"].ordered - 1
        real, (measured,), (estimate,) = (
            np.sum(result.codes() == last),
            result.discovery.measurements,
            result.discovery.estimates,
        )
        assert (measured.counts == np.rint(measured.counts)).all()
        raw.append(measured.counts[last] - real)
        fitted.append(estimate.counts[last] - real)
    assert np.mean(np.square(fitted)) < 0.6 * np.mean(np.square(raw))


@pytest.mark.parametrize("is_summed", [False, True])
def test_the_last_value_of_a_scale_is_spared_the_noise_of_the_empty_cells_past_it(monkeypatch, is_summed):
    if is_summed:
        monkeypatch.setattr(thresholds, "EMPTY_CELL_NOISE", 0)
    errors = []
    for seed in range(30):
        result = run({"x": np.arange(6000) % 6 + 1}, rho=ONE_OF_FIFTEEN, seed=seed)
        errors.append(result.discovery.estimates[0].counts[:6] - 1000)
    *inner, last = np.mean(np.square(errors), axis=0)[1:]
    assert (last < 2 * np.mean(inner)) != is_summed


def test_rows_that_are_clamped_still_count_in_the_end_bin():
    cells = Histogram(1, np.array([1, 2, 5, 10]), np.array([1000.0, 1000, 0, 0]))
    bins = Bins(lows=(1, 2), highs=(1, 2), weights=(1, 1), starts=(0, 1))
    for beyond, expected in ((10, 1002), (100, 1200)):
        raw = tail_fit.Counts.of(replace(cells, rows=np.array([1000.0, 1000, beyond, beyond])), 100.0)
        counts, _ = Tails(cells, [], 0.0).code_counts(
            bins, np.array([1000, 1000 + 2 * beyond]), np.array([100, 300]), raw
        )
        assert counts == pytest.approx([1000, expected])


@settings(max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    width=st.floats(0.05, 4),
    centre=st.sampled_from([0, 40, -1000, 10**9]),
    unit=st.sampled_from([1, -1, 100, -1000, 10**6]),
    top=st.floats(0.7, 1),
    rho=st.sampled_from([ONE_OF_FIFTEEN, EPSILON_ONE * 5, NO_NOISE]),
    declared=st.booleans(),
)
def test_any_shape_gives_valid_bins_and_keeps_its_sign(seed, width, centre, unit, top, rho, declared):
    values = np.random.default_rng(seed).lognormal(2, width, 1500)
    values = centre + unit * np.minimum(values, min(np.quantile(values, top), 1e8)).astype(int)
    toml = "[columns.x]\ntype = 'integer'\n" + (f"min = {values.min()}\nmax = {values.max()}" if declared else "")
    with warnings.catch_warnings(action="error"):
        result = run({"x": values}, toml, rho, seed)
    for estimate in result.discovery.estimates:
        assert np.isfinite(estimate.counts).all() and (estimate.variance > 0).all()
        out = result.typed()["x"].drop_null().to_numpy()
        assert not declared or values.min() <= out.min() <= out.max() <= values.max()
        assert rho != NO_NOISE or {*np.sign(out)} <= {*np.sign(values), 0}


@pytest.mark.parametrize("seed", range(8))
def test_a_spike_on_a_declared_bound_leaves_the_total_in_no_doubt(seed):
    rng = np.random.default_rng(0)
    fees = (rng.random(3000) < 0.6) * rng.uniform(0, 500, 3000).round(2)
    toml = "[columns.fee]\ntype = 'number'\nmin = 0\nmax = 500\ndecimals = 2\nspikes = [0]"
    assert "noise hides" not in run({"fee": fees}, toml, EPSILON_ONE * 4, seed).notes


@pytest.mark.parametrize("is_smooth", [True, False])
def test_an_empty_cell_is_filled_within_a_tail_but_not_before_a_cluster(is_smooth):
    highs = np.arange(1, 13) * 100
    rows = 4000 * 0.7 ** np.arange(12)
    if not is_smooth:
        rows[7:] = 0, 0, 0, 0, 900
    counts = tail_fit.Counts(highs - 100, highs, rows.copy(), np.full(12, 50.0**2))
    rows[7] = 0  # As the first estimate drops a cell by chance.
    nothing = np.empty(0, np.int64)
    evidence = Evidence(Histogram(1, highs, rows), counts, 50.0, nothing, np.empty(0), (1, 10**6), 2.5, False)
    assert (with_tails(evidence).histogram.rows[7] > 0) == is_smooth


def scales_that_go_past_12(beyond, runs=2000):
    """A scale from 1 to 12, whose last coarse cell runs on to 20. Noise is 100 rows."""
    rng, highs = np.random.default_rng(0), np.arange(1, 21)
    expected, true = np.repeat([2000.0, 180.0], 10), np.concatenate([[2000] * 10, [1000, 800], beyond])
    support = Presence(np.ones(20, bool), highs <= 12)
    noisy = (true + rng.normal(0, 100, 20) for _ in range(runs))
    return np.mean([Histogram(1, highs, expected).updated(c, 100, 2, False, support).rows[12:].any() for c in noisy])


def test_noise_seldom_adds_values_to_a_short_scale(monkeypatch):
    assert scales_that_go_past_12([0] * 8) < thresholds.INVENTION
    assert scales_that_go_past_12([200] * 8, runs=200) > 0.95
    monkeypatch.setattr(thresholds, "PLAIN_SCALE_TAIL_SIGMAS", thresholds.CLEAR_SIGMAS)
    assert scales_that_go_past_12([0] * 8) > thresholds.INVENTION
