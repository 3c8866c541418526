"""Fitting theta to the noisy measurements: one large step for each new one, and L-BFGS on all of them together.

The fit seeks the posterior mode. Its loss is the sum over measured cells of precision * (count - noisy count)^2 / 2,
plus the prior's penalty. While the rows stay fixed, a change of theta multiplies their weights, and the loss and its
gradient are sums over them.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.marginals import Marginal, Measurement
from emwem.model import tuning
from emwem.model.preconditioner import Preconditioner
from emwem.model.prior import Prior, cell_curvature
from emwem.model.terms import Flat, Terms, dot, subsets
from emwem.model.weights import IndexedRows, Weights, effective_share

_MIN_VARIANCE = 0.002
"""Added to every measurement's variance, so that precisions stay finite under a huge budget."""


class Observations:
    """Each cell's noisy count and its precision, which is zero where a term was not itself measured."""

    def __init__(self, terms: Terms, measurements: Sequence[Measurement]) -> None:
        self.counts, self.precision = terms.zeros(), terms.zeros()
        self._total = self._total_precision = 0.0
        for measurement in measurements:
            self.add(terms, measurement)

    @property
    def total(self) -> float:
        """The noisy number of rows: the mean of the measurements' sums, weighted by inverse variance."""
        return max(1.0, self._total / self._total_precision)

    def add(self, terms: Terms, measurement: Measurement) -> None:
        """Take in a measurement. One that repeats a marginal is averaged with the earlier ones by inverse variance."""
        self.counts, self.precision = terms.extended(self.counts), terms.extended(self.precision)
        counts, precision = (terms.table(flat, measurement.columns) for flat in (self.counts, self.precision))
        variance = np.broadcast_to(measurement.variance, counts.shape) + _MIN_VARIANCE
        self._total += float(measurement.counts.sum() / variance.sum())
        self._total_precision += float(1 / variance.sum())
        added = 1 / variance
        counts[...] = (counts * precision + measurement.counts * added) / (precision + added)
        precision += added

    def add_rows(self, terms: Terms, rows: float, counts_of: Callable[[Marginal], NDArray[np.float64]]) -> None:
        self._total += rows * self._total_precision
        for marginal in terms.layout.marginals:
            if terms.table(self.precision, marginal).any():
                terms.table(self.counts, marginal)[...] += counts_of(marginal)

    def precision_for(self, pool_size: int) -> Flat:
        """Each cell's precision, once a part of the pool's own sampling variance is added to the noise.

        Where the noise is far below that sampling error, the fit would otherwise chase the error and stall, so that a
        larger budget gave a worse table.
        """
        rows_each, share = np.float32(self.total / pool_size), tuning.POOL_VARIANCE_SHARE
        return self.precision / (1 + self.precision * share * rows_each * (np.maximum(self.counts, 0) + rows_each))


def absorb(
    measurement: Measurement,
    pool_counts: NDArray[np.int64],
    total: float,
    terms: Terms,
    theta: Flat,
    information: Flat,
    prior_strength: float,
) -> NDArray[np.float64]:
    """Take one large step towards a new measurement, and return the factor on the weight of the rows in each cell.

    `theta` moves in place, on the measured term and those inside it. The next fit, whose steps are small, settles it.
    `information` is the precision with which earlier measurements fix each cell's logarithm.
    """
    marginal, size = measurement.columns, int(pool_counts.sum())
    axes = range(len(marginal))
    # Cells that the pool missed get a little mass, so that a large noisy count can still raise them.
    spread = np.full((), tuning.SMOOTHING_SHARE * size)
    for axis in axes:
        one_way = pool_counts.sum(tuple(a for a in axes if a != axis), keepdims=True)
        spread = spread * (one_way + tuning.SMOOTHING_PSEUDOCOUNT) / size
    before = (pool_counts + spread) * (total / size)
    counts = before.copy()
    precision = 1 / (float(measurement.variance.mean()) + 1)

    parts = []
    for term in subsets(marginal):
        summed = tuple(axis for axis in axes if marginal[axis] not in term)
        old_sums = before.sum(summed, keepdims=True)
        old_precision = terms.table(information, term).reshape(old_sums.shape) / (old_sums + 1e-3) ** 2
        parts.append((term, summed, old_sums, old_precision, np.zeros(old_sums.shape)))
    for _ in range(tuning.ABSORB_PASSES):
        for term, summed, old_sums, old_precision, moved in parts:
            # Least squares for each sum, if the cells under it keep their shares.
            if summed:
                sums, squares = _summed(summed, counts), _summed(summed, counts, counts)
                weight = precision * squares / (sums * sums) + old_precision
                pull = precision * (_summed(summed, counts, measurement.counts) - squares) / sums
            else:
                sums, weight, pull = counts, precision + old_precision, precision * (measurement.counts - counts)
            pull += old_precision * (old_sums - sums)
            # A sum's slope in theta is the sum itself, which would leave a tiny one stuck however short it falls.
            shortfall = np.maximum(pull / weight - tuning.SIGNIFICANT_SIGMAS / np.sqrt(weight), 0)
            slope = sums + tuning.SHORTFALL_SHARE * shortfall
            damped = sums + tuning.ABSORB_DAMPING_ROWS * total / size
            curvature = cell_curvature(len(term), moved, prior_strength)
            step = (slope * pull - curvature * moved) / (slope * weight * damped + curvature)
            step = np.minimum(step, np.log1p(np.abs(step)))
            step = np.clip(moved + step, -tuning.MAX_ABSORB_STEP, tuning.MAX_ABSORB_STEP) - moved
            moved += step
            counts *= np.exp(step)
    for term, *_, moved in parts:
        table = terms.table(theta, term)
        table += moved.reshape(table.shape)
    return np.asarray(counts / before)


def _summed(axes: tuple[int, ...], *factors: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sum of the product of `factors` over `axes`, which are kept. Over short axes einsum is far the quicker."""
    every = list(range(factors[0].ndim))
    operands: list[Any] = [part for factor in factors for part in (factor, every)]
    sums: NDArray[np.float64] = np.einsum(*operands, [axis for axis in every if axis not in axes])
    return sums.reshape([1 if axis in axes else size for axis, size in enumerate(factors[0].shape)])


@dataclass(frozen=True, eq=False)
class Point:
    """A value of theta, with the loss there and what its gradient needs."""

    theta: Flat
    loss: float
    weights: Weights
    counts: Flat
    residuals: Flat
    """Each count less its noisy count, times its precision."""
    prior_gradient: Flat
    prior_curvature: Flat
    """As it was at the start of the fit, like the information."""


@kernel
def _add_multiple(values: Flat, factor: np.float32, added: Flat) -> None:
    for i in range(len(values)):
        values[i] += factor * added[i]


class LBFGS:
    """The optimiser. Unlike a library's, it keeps its history when the rows are redrawn and when terms are added."""

    def __init__(self) -> None:
        self._history: list[tuple[Flat, Flat, float]] = []
        """For each recent step: the move, the change of the gradient, and 1 over their dot product."""

    def run(
        self, rows: IndexedRows, theta: Flat, observations: Observations, prior: Prior, steps: int
    ) -> tuple[Point, Flat]:
        """Minimise the loss from `theta`. Returns the last point, and the information on each cell.

        A cell's information is the precision with which the measurements fix the logarithm of its count. The run stops
        early when the weights grow so uneven that the rows no longer stand for the model.
        """

        def point_at(candidate: Flat, prior_curvature: Flat | None = None) -> Point:
            weights, counts = rows.reweighted(candidate - theta, observations.total)
            misses = counts - observations.counts
            residuals = misses * precision
            penalty, gradient, curvature = prior.penalty(candidate, with_curvature=prior_curvature is None)
            curvature = curvature if prior_curvature is None else prior_curvature
            return Point(
                candidate, dot(residuals, misses) / 2 + penalty, weights, counts, residuals, gradient, curvature
            )

        def gradient_at(point: Point) -> Flat:
            gradient = rows.moments(point.residuals, point.weights)
            gradient -= np.float32(dot(point.residuals, point.counts) / observations.total) * point.counts
            gradient += point.prior_gradient
            return gradient

        precision = observations.precision_for(rows.size)
        self._extend(rows.terms)
        point = point_at(theta)
        gradient = gradient_at(point)
        information = rows.terms.gathered(point.counts**2 * precision)
        preconditioner = Preconditioner(rows.terms, point.counts, precision, information, point.prior_curvature)
        losses = deque([point.loss], maxlen=3)
        for step in range(tuning.MAX_OVERRUN * steps):
            if step >= steps and losses[0] - point.loss < tuning.MIN_PROGRESS * point.loss:
                break
            move = np.clip(self._direction(gradient, preconditioner), -tuning.MAX_FIT_STEP, tuning.MAX_FIT_STEP)
            for _ in range(tuning.BACKTRACK_TRIES):
                trial = point_at(point.theta + move, point.prior_curvature)
                if trial.loss < point.loss and effective_share(trial.weights) > tuning.MIN_EFFECTIVE_SHARE / 2:
                    break
                move *= np.float32(tuning.BACKTRACK_FACTOR)
            else:
                self._history = []  # No length lowered the loss, so the remembered curvature misleads.
                continue
            point, earlier, gradient = trial, gradient, gradient_at(trial)
            losses.append(point.loss)
            gradient_change = gradient - earlier
            if (curvature := dot(move, gradient_change)) > 1e-9:
                self._history = [*self._history, (move, gradient_change, 1 / curvature)][-tuning.LBFGS_MEMORY :]
            if effective_share(point.weights) < tuning.MIN_EFFECTIVE_SHARE:
                break
        return point, information

    def _extend(self, terms: Terms) -> None:
        """Pad the history with zeros for new terms."""
        if self._history and len(self._history[0][0]) < terms.layout.cells:
            self._history = [
                (terms.extended(move), terms.extended(gradient_change), inverse_curvature)
                for move, gradient_change, inverse_curvature in self._history
            ]

    def _scale(self, preconditioner: Preconditioner) -> float:
        """The factor on `preconditioner` that best explains the last move."""
        if not self._history:
            return tuning.FIRST_STEP_SCALE
        _, gradient_change, inverse_curvature = self._history[-1]
        curvature = inverse_curvature * preconditioner.squared_length(gradient_change)
        return 1 / curvature if curvature > 1e-6 else tuning.FIRST_STEP_SCALE

    def _direction(self, gradient: Flat, preconditioner: Preconditioner) -> Flat:
        """The next move, by the two-loop recursion."""
        direction, amounts = -gradient, []
        for move, gradient_change, inverse_curvature in reversed(self._history):
            amounts.append(inverse_curvature * dot(move, direction))
            _add_multiple(direction, np.float32(-amounts[-1]), gradient_change)
        direction = preconditioner(direction)
        direction *= np.float32(self._scale(preconditioner))
        for move, gradient_change, inverse_curvature in self._history:
            amount = amounts.pop() - inverse_curvature * dot(gradient_change, direction)
            _add_multiple(direction, np.float32(amount), move)
        return direction
