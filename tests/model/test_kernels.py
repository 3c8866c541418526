"""Each kernel of the pool against a plain NumPy twin."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats
from support.coded import domain_of, every_row, plain_count, plain_energy, problems, random_codes

from emwem import _kernels
from emwem.marginals import Forbidden, Layout, count_flat
from emwem.model import Terms, gibbs, preconditioner, prior, tuning
from emwem.model.rounding import round_to_targets, stiffness_of
from emwem.model.simd import Views
from emwem.model.terms import dot
from emwem.model.weights import IndexedRows, rake, resampled, sequential, stratified, systematic

few = settings(max_examples=30)
# Enough cells to be shared between threads, and more fibres than a tile holds.
LARGE = domain_of(150, 3, 141), [(0, 1, 2)], np.random.default_rng(0)


def noise(terms, rng, scale=1.0):
    return (scale * rng.normal(size=terms.layout.cells)).astype(np.float32)


def plain_counts(codes, terms, weights):
    return np.concatenate([plain_count(codes, terms.domain, term, weights).ravel() for term in terms.layout.marginals])


@few
@given(problems())
def test_reweighting(problem):
    domain, marginals, rng = problem
    terms, codes = Terms.of(domain, marginals), random_codes(domain, 700, rng)
    change, values = noise(terms, rng, 0.3), noise(terms, rng)
    expected = np.exp(plain_energy(codes, terms.layout, change))
    expected *= 50 / expected.sum()
    rows = IndexedRows(codes, terms)
    weights, counts = rows.reweighted(change, 50)
    np.testing.assert_allclose(weights, expected, rtol=1e-4)
    np.testing.assert_allclose(counts, plain_counts(codes, terms, expected), rtol=1e-3, atol=1e-4)
    moments = plain_counts(codes, terms, expected * plain_energy(codes, terms.layout, values))
    np.testing.assert_allclose(rows.moments(values, weights), moments, atol=2e-3)


def test_weights_neither_overflow_nor_vanish():
    terms = Terms.of(domain_of(2), [(0,)])
    for change in ([500, 400], [-500, -400]):
        weights, _ = IndexedRows(every_row(terms.domain), terms).reweighted(np.array(change, np.float32), 10)
        assert weights.sum() == pytest.approx(10)


@few
@given(problems())
def test_raking(problem):
    domain, marginals, rng = problem
    terms, codes = Terms.of(domain, marginals), random_codes(domain, 500, rng)
    targets = plain_counts(random_codes(domain, 300, rng), terms, 1.0).astype(np.float32)
    expected = np.ones(500)
    for term in [terms.layout.marginals[k] for k in terms.maximal_terms[::-1]] * 2:
        have = plain_count(codes, domain, term, expected / expected.mean())
        ratios = np.clip((terms.table(targets, term) * 500 / 300 + 3) / (have + 3), 0.5, 2)
        expected *= ratios[tuple(codes[list(term)])]
    weights, change = rake(codes, terms, targets, 2, 3)
    np.testing.assert_allclose(weights / weights.sum(), expected / expected.sum(), rtol=1e-4)
    np.testing.assert_allclose(plain_energy(codes, terms.layout, change), np.log(expected), atol=2e-3)


@few
@given(problems())
def test_views(problem):
    domain, marginals, rng = problem
    layout = Layout.of(domain, marginals)
    flat = rng.normal(size=layout.cells).astype(np.float32)
    views = Views.of(layout, domain.sizes, [0])
    with_column = [table for marginal, table in zip(marginals, layout.split(flat), strict=True) if 0 in marginal]
    tables = views.copy_from(flat)
    np.testing.assert_array_equal(tables[:-8], np.concatenate([np.moveaxis(t, 0, -1).ravel() for t in with_column]))
    back = np.zeros_like(flat)
    views.add_back(tables, back)
    np.testing.assert_array_equal(back, flat * np.repeat([0 in m for m in marginals], np.diff(layout.starts)))


def plain_sweep(start, domain, energy):
    """The exact law of one row after a sweep."""
    law, weights = np.zeros(domain.sizes), np.exp(energy).reshape(domain.sizes)
    law[start] = 1
    for axis in range(len(domain)):
        law = law.sum(axis, keepdims=True) * weights / np.maximum(weights.sum(axis, keepdims=True), 1e-300)
    return law.ravel()


def test_a_sweep_has_the_exact_law_and_keeps_out_of_forbidden_cells():
    domain, rng, rows = domain_of(3, 19, 2, 8), np.random.default_rng(0), 150_000
    terms = Terms.of(domain, [(0, 1, 2), (1, 3), (0, 2, 3)])
    theta = noise(terms, rng, 0.3)
    rule = Forbidden((1, 2), np.arange(19)[:, None] > [30, 9])
    everything, start = every_row(domain), (1, 4, 0, 7)
    banned = rule.cells[everything[1], everything[2]]

    def fit(swept_with):
        codes = np.repeat(np.array(start, np.uint16)[:, None], rows, axis=1)
        gibbs.sweep(codes, terms, swept_with, [rule], rng)
        seen = plain_count(codes, domain, (0, 1, 2, 3)).ravel()
        law = plain_sweep(start, domain, np.where(banned, -np.inf, plain_energy(everything, terms.layout, theta)))
        assert not seen[banned].any()
        return stats.chisquare(seen[~banned], law[~banned] * rows).pvalue

    assert fit(theta) > 1e-3
    assert fit(theta * np.float32(1.07)) < 1e-9


def test_a_sweep_is_the_same_on_any_number_of_threads(monkeypatch):
    domain = domain_of(5, 600)
    terms = Terms.of(domain, [(0, 1)])
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(_kernels, "thread_count", lambda threads=threads: threads)
        rng = np.random.default_rng(0)
        results.append(random_codes(domain, 30_000, rng))
        gibbs.sweep(results[-1], terms, noise(terms, rng, 300), [], rng)
    np.testing.assert_array_equal(*results)
    assert (results[0].max(axis=1) < domain.sizes).all()


@few
@given(problems())
@example(LARGE)
def test_the_prior(problem):
    domain, marginals, rng = problem
    terms = Terms.of(domain, marginals)
    runs = [[[0, 1, size - 1], [0, size - 1, 1]] if size > 2 else [] for size in domain.sizes]
    links = [prior.Links(np.array(r, np.int64).reshape(-1, 3), np.full(len(r), 0.7, np.float32)) for r in runs]
    scales, centre = rng.uniform(0.5, 2, len(terms.layout)).astype(np.float32), noise(terms, rng)

    def plain_penalty(theta):
        def cost(x, precision, shape):
            return (shape * (np.sqrt(1 + precision * x * x / shape) - 1)).sum()

        total = 0
        for term, table, scale in zip(terms.layout.marginals, terms.layout.split(theta - centre), scales, strict=True):
            precision = scale / tuning.PRIOR_WIDTHS[min(len(term), len(tuning.PRIOR_WIDTHS)) - 1] ** 2
            linked = [axis for axis, column in enumerate(term) if runs[column] and len(term) > 1]
            total += cost(table, precision / (1 + 0.7 * len(linked)), tuning.PRIOR_SHAPE)
            for axis in linked:
                gaps = table - np.roll(table, 1, axis)
                total += cost(gaps, 0.7 * precision / tuning.LINK_WIDTH**2, tuning.LINK_SHAPE)
        return total

    theta, direction = noise(terms, rng), rng.normal(size=terms.layout.cells)
    penalty = prior.Prior(terms, centre, links, scales).penalty
    value, gradient, curvature = penalty(theta)
    np.testing.assert_allclose(penalty(theta, with_curvature=False)[1], gradient, rtol=1e-4, atol=1e-4)
    assert value == pytest.approx(plain_penalty(theta.astype(float)), rel=1e-4)
    slope = (plain_penalty(theta + 1e-6 * direction) - plain_penalty(theta - 1e-6 * direction)) / 2e-6
    assert gradient @ direction == pytest.approx(slope, abs=1e-4 * float(np.linalg.norm(gradient)) + 1e-4)
    assert (curvature > 0).all()


@few
@given(problems())
@example(LARGE)
def test_the_preconditioner(problem):
    domain, marginals, rng = problem
    terms = Terms.of(domain, marginals)
    counts, information, curvature = (np.exp(noise(terms, rng)) for _ in range(3))
    gradient, precision = noise(terms, rng), np.full(terms.layout.cells, 0.25, np.float32)
    roots = 1 / np.sqrt(tuning.OVERLAP_DAMPING * information + tuning.PRIOR_DAMPING * curvature)
    direct, traded, sums = gradient * roots, terms.zeros(), counts * roots * tuning.SUM_STIFFNESS * 0.5
    for term in (term for term in terms.layout.marginals if len(term) > 1):
        own, along = terms.table(direct, term), terms.table(sums, term)
        for axis in [*range(len(term)), *reversed(range(len(term)))]:
            own -= along * (along * own).sum(axis, keepdims=True) / (1 + (along**2).sum(axis, keepdims=True))
        for axis in range(len(term)):
            inner = term[:axis] + term[axis + 1 :]
            move = tuning.TRADE_SHARE * (terms.table(gradient, term).sum(axis) - terms.table(gradient, inner))
            move /= terms.table(curvature, term).sum(axis) + terms.table(curvature, inner)
            terms.table(traded, term)[...] += np.expand_dims(move, axis)
            terms.table(traded, inner)[...] -= move
    scaling = preconditioner.Preconditioner(terms, counts, precision, information, curvature)
    step = scaling(gradient)
    assert scaling.squared_length(gradient) == pytest.approx(step.astype(float) @ gradient, rel=1e-3)
    np.testing.assert_allclose(step, direct * roots + traded, atol=1e-4)
    assert dot(step, gradient) == pytest.approx(step.astype(float) @ gradient, rel=1e-4)
    assert dot(step, gradient) > 0


@settings(max_examples=15)
@given(problems())
def test_rounding_takes_each_cell_to_its_best_code(problem):
    domain, marginals, rng = problem
    layout, rows = Layout.of(domain, marginals), random_codes(domain, 12, rng)
    targets = rng.exponential(size=layout.cells).astype(np.float32)
    stiffness, expected = stiffness_of(targets), rows.copy()
    for column in np.argsort(domain.sizes, kind="stable")[::-1]:
        for row in range(12):
            losses = []
            for code in range(domain.sizes[column]):
                expected[column, row] = code
                losses.append((stiffness * (count_flat(expected, layout) - targets.astype(float)) ** 2).sum())
            expected[column, row] = np.argmin(losses)
    round_to_targets(rows, domain, layout, targets, [1.0] * len(layout), [])
    np.testing.assert_array_equal(rows, expected)


def test_rounding_never_enters_a_forbidden_cell():
    domain = domain_of(4, 4)
    rows, layout = np.zeros((2, 400), np.uint16), Layout.of(domain, [(0,), (1,), (0, 1)])
    rule = Forbidden((0, 1), np.arange(4)[:, None] > np.arange(4))
    targets = np.repeat(np.float32([100, 100, 25]), [4, 4, 16])
    round_to_targets(rows, domain, layout, targets, [1.0] * 3, [rule])
    assert rows.any()
    assert (rows[0] <= rows[1]).all()


def test_resampling_gives_each_row_its_expected_count_rounded():
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=300).astype(np.float32) * (np.arange(300) % 7 > 0)
    drawn = np.bincount(resampled(np.arange(300, dtype=np.uint16)[None], weights, 1000, rng)[0], minlength=300)
    assert drawn.sum() == 1000
    assert (np.abs(drawn - 1000 * weights / weights.sum()) < 1).all()


@given(
    st.lists(st.sampled_from([0, 1e-30, 0.1, 1, 3, 1e6]), min_size=1).filter(any), st.integers(1, 50), st.integers(0)
)
def test_a_sequential_draw_rounds_each_count_and_each_running_total(weights, size, seed):
    weights = np.array(weights)
    drawn = np.bincount(sequential(weights, size, np.random.default_rng(seed)), minlength=len(weights))
    gaps = drawn - size * weights / weights.sum()
    assert drawn.sum() == size
    assert not drawn[weights == 0].any()
    assert max(np.abs(gaps).max(), np.abs(np.cumsum(gaps)).max()) < 1


def test_a_sequential_draw_gives_each_row_its_expected_count_on_average():
    rng, weights = np.random.default_rng(0), np.array([0.3, 0.2, 1.7, 0.1, 0.9, 0.05, 0.75])
    drawn = np.bincount(np.concatenate([sequential(weights, 4, rng) for _ in range(4000)]))
    assert drawn / 4000 == pytest.approx(weights, abs=0.025)


@pytest.mark.parametrize("planted", [False, True])
def test_a_small_sample_of_equal_groups_varies_no_more_than_a_plain_one(monkeypatch, planted):
    if planted:
        monkeypatch.setattr("emwem.model.weights.sequential", systematic)
    rng, codes = np.random.default_rng(0), np.array([np.arange(5000) % 50, np.arange(5000) < 350], np.uint16)
    shares = [stratified(codes, np.ones(5000, np.float32), (50, 2), 500, rng)[1].mean() for _ in range(100)]
    assert (np.std(shares) < np.sqrt(0.07 * 0.93 / 500)) != planted
