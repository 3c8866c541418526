import dataclasses

import numpy as np
import pytest
from scipy import optimize
from support.coded import domain_of, every_row, plain_count, plain_energy

from emwem.marginals import Forbidden, Measurement
from emwem.model import Pool, Terms
from emwem.model.denoise import denoised
from emwem.model.fit import LBFGS, Observations
from emwem.model.prior import Prior, find_links, no_links
from emwem.model.trends import normal_scores
from emwem.model.weights import IndexedRows


def measured(table, marginal, sigma, rng):
    counts = table.sum(tuple(axis for axis in range(table.ndim) if axis not in marginal))
    return Measurement(marginal, counts + sigma * rng.normal(size=counts.shape), np.asarray(sigma**2))


def test_the_fit_finds_the_optimum_of_the_dense_model():
    """On a pool that holds every possible row once, the weights are those of classic MWEM."""
    rng, domain = np.random.default_rng(0), domain_of(3, 4, 2, 3)
    table, rows = rng.gamma(20, 3, size=domain.sizes), every_row(domain)
    marginals = [(0, 1), (1, 2, 3), (0, 3)]
    terms = Terms.of(domain, marginals)
    observations = Observations(terms, [measured(table, marginal, 15.0, rng) for marginal in marginals])
    prior = Prior(terms, terms.zeros(), [no_links()] * 4, np.ones(len(terms.layout), np.float32))
    precision = observations.precision_for(rows.shape[1])
    in_cell = np.array([plain_energy(rows, terms.layout, cell) for cell in np.eye(terms.layout.cells)])

    def weights_of(theta):
        weights = np.exp(theta @ in_cell)
        return weights * observations.total / weights.sum()

    def loss(theta):
        counts = in_cell @ weights_of(theta)
        return precision @ (counts - observations.counts) ** 2 / 2 + prior.penalty(theta.astype(np.float32))[0]

    best = optimize.minimize(loss, terms.zeros().astype(float), method="L-BFGS-B", options={"eps": 1e-4})
    point, _ = LBFGS().run(IndexedRows(rows, terms), terms.zeros(), observations, prior, 80)
    assert point.loss == pytest.approx(best.fun, rel=2e-3)
    assert best.fun < 0.8 * loss(terms.zeros())
    np.testing.assert_allclose(point.weights, weights_of(best.x), rtol=0.01)


def test_rules_hold_in_every_row_even_where_independence_rarely_satisfies_them():
    rng, domain = np.random.default_rng(0), domain_of(40, 40)
    table = np.diag(np.linspace(50, 400, 40))
    rule = Forbidden((0, 1), table == 0)
    pool = Pool(domain, [measured(table, (c,), 1.0, rng) for c in (0, 1)], 20_000, rng, (0, 0), [rule])
    pool.fit(10)
    rows = pool.model(20_000).draw(30_000, rng)
    assert (rows[0] == rows[1]).all()
    assert np.abs(plain_count(rows, domain, (0,)) / 30_000 - table.sum(0) / table.sum()).sum() / 2 < 0.02


@pytest.mark.parametrize("by_column", [True, False])
def test_a_rare_code_in_nearly_empty_cells_keeps_its_share_in_the_pool_and_in_draws(monkeypatch, by_column):
    if not by_column:
        monkeypatch.setattr("emwem.model.weights._COLUMN_SLACK_ROWS", 1e9)
    rng, domain = np.random.default_rng(0), domain_of(500, 2)
    table = np.tile([39.2, 0.8], (500, 1))
    pool = Pool(domain, [measured(table, (c,), 1.0, rng) for c in (0, 1)], 20_000, rng, (0, 0))
    pool.update(measured(table, (0, 1), 1.0, rng))
    pool.fit(10)
    wanted = np.tile([38.8, 1.2], (500, 1))
    model = pool.model(20_000, np.concatenate([wanted.sum(1), wanted.sum(0), wanted.ravel()], dtype=np.float32))
    drifting = dataclasses.replace(model, theta=0.9 * model.theta)
    for rows in (model.pool, drifting.draw(20_000, rng)):
        assert (rows[1].mean() == pytest.approx(0.03, rel=0.06)) == by_column, rows[1].mean()


def corner_rows(second, seed):
    """The share of the pool in cells that the table leaves empty, after one noisy count of a steep pair."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=20_000)
    y = x + 0.3 * rng.normal(size=len(x))
    codes = np.array([np.argsort(np.argsort(x)) * 15, np.argsort(np.argsort(y)) * second], np.int64) // len(x)
    table = plain_count(codes.astype(np.uint16), domain := domain_of(15, second), (0, 1))
    pool = Pool(domain, [measured(table, (c,), 30, rng) for c in (0, 1)], 20_000, rng, (15, 15 * (second == 15)))
    pool.update(measured(table, (0, 1), 60, rng))
    pool.relink()
    for _ in range(12):
        pool.fit(6)
        pool.refresh()
    return pool.estimate((0, 1))[table == 0].sum() / pool.total


@pytest.mark.parametrize("second", [15, 5], ids=["ordered", "labels"])
def test_a_trend_empties_the_far_corners_of_a_steep_pair(monkeypatch, second):
    found = np.mean([corner_rows(second, seed) for seed in range(3)])
    monkeypatch.setattr("emwem.model.tuning.MIN_CODES_FOR_TREND", 99)
    assert found < 0.75 * np.mean([corner_rows(second, seed) for seed in range(3)])


def test_normal_scores_are_the_means_of_a_normal_law_in_each_bin():
    draws = np.sort(np.random.default_rng(0).normal(size=1_000_000))
    means = [each.mean() for each in np.split(draws, [100_000, 500_000, 950_000])]
    assert normal_scores(np.array([100.0, 400, 450, 50])) == pytest.approx(means, abs=0.01)


def test_denoising_uses_order_where_there_is_one_and_does_little_harm_where_there_is_none():
    rng = np.random.default_rng(0)
    smooth = 5 + 60 * np.exp(-(((np.arange(90) - 30) / 15) ** 2))
    for truth, most in ((smooth, 0.5), (rng.permutation(smooth), 1.0), (np.array([9000.0, 500, 0, 0, 70]), 1.1)):
        errors = np.zeros(2)
        for _ in range(60):
            noisy = truth + 25 * rng.normal(size=len(truth))
            cleaned = denoised(noisy, np.asarray(625.0), truth.sum())
            assert cleaned.min() > 0
            assert cleaned.sum() == pytest.approx(truth.sum())
            errors += np.abs(cleaned - truth).sum(), np.abs(noisy.clip(0) - truth).sum()
        assert errors[0] < most * errors[1]


def test_links_join_codes_that_behave_alike():
    rng = np.random.default_rng(0)
    band, label = rng.integers(10, size=20_000), rng.integers(6, size=20_000)
    rows = np.array([band, rng.binomial(4, band / 9), label, label % 2], np.uint16)
    links = find_links(rows, Terms.of(domain_of(10, 5, 6, 2), [(0, 1), (2, 3)]), (0, 0, 0, 0))
    assert links[0].runs.tolist() == [[0, 1, 9]]
    assert len(links[2].runs) >= 4
    assert all((a - b) % 2 == 0 for a, b, _ in links[2].runs)


def rare_group_share(seed, is_last):
    """The chance by theta that a group of 20 rows has the code that all of them have."""
    rng, domain = np.random.default_rng(seed), domain_of(2, 4)
    table = np.array([[5000.0] * 4, [0, 0, 20, 0]])
    pool = Pool(domain, [measured(table, (c,), 0.25, rng) for c in (0, 1)], 28_000, rng, (0, 0))
    pool.update(measured(table, (0, 1), 0.25, rng))
    for _ in range(6):
        pool.fit(6)
        pool.refresh()
    pool.rows[1, pool.rows[0] == 1] = 2  # As a sweep may leave them.
    pool.fit(6, is_last=is_last)
    model = pool.model(100)
    odds = np.exp(model.terms.table(model.theta, (0, 1))[1] + model.terms.table(model.theta, (1,)))
    return odds[2] / odds.sum()


@pytest.mark.parametrize("is_last", [True, False])
def test_the_last_fit_keeps_a_rare_groups_empty_cells_down_although_it_sees_no_row_in_them(is_last):
    assert (np.median([rare_group_share(seed, is_last) for seed in range(7)]) > 0.65) == is_last


@pytest.mark.parametrize("is_last", [True, False])
def test_the_last_rows_match_the_fit_where_two_columns_must_change_together(is_last):
    table, misses = np.diag([1000.0, 500.0]), []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        pool = Pool(domain_of(2, 2), [measured(table, (c,), 0.1, rng) for c in (0, 1)], 20_000, rng, (0, 0))
        pool.update(measured(table, (0, 1), 0.1, rng))
        pool.fit(6)
        pool.refresh()
        pool.rows = rng.permutation(pool.rows, axis=1)
        pool.fit(6, 5_000, is_last)
        model = pool.model(100)
        misses.append(np.abs(pool.estimate((0, 1)) - model.terms.table(model.counts, (0, 1))).max())
    assert (max(misses) < 0.5) == is_last
