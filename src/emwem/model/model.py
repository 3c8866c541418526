"""A fitted model: drawing rows from it, and conditioning it on a region."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emwem.marginals import Codes, Domain, Forbidden, Marginal, count_flat
from emwem.model import tuning
from emwem.model.gibbs import allowed, sweep
from emwem.model.terms import Flat, Terms
from emwem.model.weights import effective_share, rake_with_columns, resampled, stratified

Likelihoods = Mapping[int, NDArray[np.float64]]
"""For some columns, the chance that a value with each code meets a condition."""


@dataclass(frozen=True, eq=False)
class Model:
    """p(x) ~ exp(sum of theta over the terms), zero on forbidden cells. All of it is publishable."""

    terms: Terms
    """A model without terms is the uniform distribution on its pool."""
    theta: Flat
    counts: Flat
    """The model's marginals on the terms, scaled to `total`."""
    pool: Codes
    """Rows drawn from p."""
    total: float
    """The noisy number of private rows, at least 1."""
    forbidden: tuple[Forbidden, ...] = ()

    @classmethod
    def of_rows(cls, domain: Domain, rows: Codes, total: float, forbidden: Sequence[Forbidden] = ()) -> "Model":
        """The uniform distribution on `rows`."""
        terms = Terms.of(domain, [])
        return cls(terms, terms.zeros(), terms.zeros(), rows, total, tuple(forbidden))

    @classmethod
    def of_pool(cls, terms: Terms, theta: Flat, pool: Codes, total: float, forbidden: Sequence[Forbidden]) -> "Model":
        """A model whose marginals are those of `pool`."""
        counts = count_flat(pool, terms.layout).astype(np.float32) * np.float32(total / pool.shape[1])
        return cls(terms, theta, counts, pool, total, tuple(forbidden))

    @property
    def domain(self) -> Domain:
        return self.terms.domain

    @property
    def has_terms(self) -> bool:
        return len(self.terms.maximal_terms) > 0

    def draw(self, size: int, rng: np.random.Generator) -> Codes:
        """`size` rows in random order. If the model has terms they are fresh rows, not just copies of the pool's."""
        rows, weights, theta = self.pool, np.ones(self.pool.shape[1], np.float32), self.theta
        if not self.has_terms:
            return stratified(rows, weights, self.domain.sizes, size, rng)
        # Sweeps alone drift, as strongly related columns mix slowly. So each is followed by raking to the marginals.
        for passes in tuning.DRAW_RAKING_PASSES:
            rows = resampled(rows, weights, max(size, tuning.MIN_DRAW_ROWS), rng)
            sweep(rows, self.terms, theta, self.forbidden, rng)
            weights, change = rake_with_columns(rows, self.terms, self.counts, passes, tuning.DRAW_SLACK_ROWS)
            theta = theta + change
        return stratified(rows, weights, self.domain.sizes, size, rng)


def chances(rows: Codes, likelihoods: Likelihoods, excluded: Sequence[Forbidden]) -> NDArray[np.float64]:
    """How likely each row is to lie in the region that `likelihoods` and `excluded` describe."""
    weights = allowed(rows, excluded).astype(np.float64)
    for column, likelihood in likelihoods.items():
        weights *= likelihood[rows[column]]
    return weights


def conditioned(
    model: Model,
    likelihoods: Likelihoods,
    excluded: Sequence[Forbidden],
    examples: Callable[[], Codes],
    rng: np.random.Generator,
) -> Model:
    """`model`, given that its rows fall in a region, which may be too rare for the pool to hold any of them.

    The region is a likelihood for each code of some columns, and further `excluded` cells. `examples` makes rows in
    it, to start from if the model never gets there by itself.
    """
    if model.has_terms:
        rows, weights = _annealed(model, likelihoods, excluded, rng)
    else:
        rows, weights = model.pool, chances(model.pool, likelihoods, excluded)
    size = max(tuning.CONDITIONED_ROWS, int(np.count_nonzero(weights)))
    rows = _resampled(rows, weights, size, rng) if weights.any() else examples()
    impossible = [Forbidden((column,), each == 0) for column, each in likelihoods.items()]
    forbidden = (*model.forbidden, *excluded, *impossible)
    if not model.has_terms:
        return Model.of_rows(model.domain, rows, model.total, forbidden)
    theta = model.theta.copy()
    for column, likelihood in likelihoods.items():
        model.terms.table(theta, (column,))[...] += np.log(np.where(likelihood > 0, likelihood, 1))
    if not _is_enough(weights):
        for _ in range(tuning.REGION_SWEEPS):
            sweep(rows, model.terms, theta, forbidden, rng)
    return Model.of_pool(model.terms, theta, rows, model.total, forbidden)


def _annealed(
    model: Model, likelihoods: Likelihoods, excluded: Sequence[Forbidden], rng: np.random.Generator
) -> tuple[Codes, NDArray[np.float64]]:
    """Weighted rows from the conditional distribution, by sequential Monte Carlo.

    Lying outside the region is penalised more and more. Each rise is met by reweighting, which keeps the parts of the
    region in proportion, and then by a sweep, which finds new ways in. Sweeps drift, so it stops as soon as it can.
    """
    tables: dict[Marginal, NDArray[np.float64]] = {(column,): each for column, each in likelihoods.items()}
    for rule in excluded:
        tables[rule.columns] = tables.get(rule.columns, np.ones(())) * ~rule.cells
    with np.errstate(divide="ignore"):
        logs = {columns: np.log(table / table.max()) for columns, table in tables.items()}

    def energy(rows: Codes, penalty: float) -> NDArray[np.float64]:
        each = (np.maximum(table, -penalty)[tuple(rows[list(columns)])] for columns, table in logs.items())
        return sum(each, np.zeros(rows.shape[1]))

    def weights_for(rows: Codes, penalty: float, reached: float) -> NDArray[np.float64]:
        change = energy(rows, penalty) - energy(rows, reached)
        return np.exp(change - change.max()) if np.isfinite(change).any() else np.zeros(len(change))

    rows, reached, terms = model.pool, 0, None
    for penalty in tuning.ANNEALING_PENALTIES:
        if _is_enough(weights_for(rows, np.inf, reached)):
            break
        terms = terms or Terms.of(model.domain, [*model.terms.layout.marginals, *logs])
        rows, reached = _resampled(rows, weights_for(rows, penalty, reached), 2 * tuning.CONDITIONED_ROWS, rng), penalty
        theta = terms.extended(model.theta)
        for columns, table in logs.items():
            terms.table(theta, columns)[...] += np.maximum(table, -penalty)
        sweep(rows, terms, theta, model.forbidden, rng)
    return rows, weights_for(rows, np.inf, reached)


def _is_enough(weights: NDArray[np.float64]) -> bool:
    return bool(weights.any()) and effective_share(_scaled(weights)) * len(weights) >= tuning.MIN_ROWS_IN_REGION


def _scaled(weights: NDArray[np.float64]) -> NDArray[np.float32]:
    return np.asarray(weights / weights.max(), np.float32)


def _resampled(rows: Codes, weights: NDArray[np.float64], size: int, rng: np.random.Generator) -> Codes:
    return resampled(rows, _scaled(weights), size, rng)
