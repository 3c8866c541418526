"""What the synthetic rows' moments should become, given the curator's noisy ones.

Two things are known before any measurement: the model has most relationships about right, and most columns have no
effect on each other once the rest are held fixed. The first shrinks the gaps, and the second the weak effects.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.coding import moments as fixed_point
from emwem.coding.moments import Whitening
from emwem.coding.text import Floats
from emwem.synthesis import tuning
from emwem.synthesis.scores import shrunk

WEIGHT_UNIT = 16
CURVE_UNIT = WEIGHT_UNIT * tuning.CURVE_WEIGHT
"""A deviation of a curve or an interaction, among the features."""
_MAX_SOLVER_STEPS, _SOLVER_TOLERANCE = 200, 1e-3


class Means(NamedTuple):
    """Over the rows, of the whitened residuals' clipped products with each other and with the features."""

    products: Floats
    crosses: Floats

    @classmethod
    def of(cls, sums: NDArray[Any], whitening: Whitening, rows: float) -> "Means":
        return cls.scaled(sums + rows * whitening.offsets, whitening, rows)

    @classmethod
    def scaled(cls, sums: NDArray[Any], whitening: Whitening, rows: float) -> "Means":
        """Of sums that lack no offsets, or of their noise."""
        d = len(whitening.factor)
        first, second, factors = fixed_point.pairs_of(d)
        units = factors * fixed_point.RESIDUAL_UNIT**2
        of_curves = np.full(whitening.features - len(whitening.weights), CURVE_UNIT)
        weights = np.append(whitening.weights, of_curves)[:, None] * fixed_point.RESIDUAL_UNIT
        products = np.zeros((d, d))
        products[first, second] = products[second, first] = sums[: whitening.products] / (rows * units)
        return cls(products, sums[whitening.products :].reshape(-1, d) / (rows * weights))


def denoised(seen: Means, now: Means, sigmas: Means, whitening: Whitening, factor: Floats, unseen: int = 0) -> Means:
    """`now`, plus as much of its gaps from `seen` as noise cannot explain.

    Of the first `unseen` columns, only the products with the others were measured.
    """
    # Noise is the same along any axes. Along those nearest the columns' own, most true gaps are near zero.
    turn, labels, is_seen = np.zeros_like(factor), len(whitening.weights), np.arange(len(factor)) >= unseen
    for block in (np.ix_(each, each) for each in (is_seen, ~is_seen)):
        left, _, right = np.linalg.svd(factor[block])
        turn[block] = left @ right
    upper = np.nonzero(np.triu(np.tile(is_seen, (len(factor), 1))))
    gaps = turn @ (seen.products - now.products) @ turn.T
    gaps[upper] = gaps.T[upper] = shrunk(gaps[upper], sigmas.products[upper])
    by_feature, variances = (seen.crosses - now.crosses) @ turn[unseen:].T, sigmas.crosses[:labels, :1] ** 2
    pooling = _pooling(whitening, variances[:, 0])
    by_feature[:labels] = pooling @ shrunk(pooling @ by_feature[:labels], np.sqrt(pooling**2 @ variances))
    for part in slice(labels, labels + len(whitening.curved)), slice(labels + len(whitening.curved), None):
        if len(by_feature[part]):
            by_feature[part] = shrunk(by_feature[part], sigmas.crosses[part, unseen:])
    return Means(now.products + turn.T @ gaps @ turn, now.crosses + by_feature @ turn[unseen:])


def _pooling(whitening: Whitening, variances: Floats) -> Floats:
    """Least squares under the constraint that a column's labels hold every row, so that yes also measures no."""
    constraints = np.zeros((len(whitening.groups), len(variances)))
    for constraint, group in zip(constraints, whitening.groups, strict=True):
        constraint[group], constraint[0] = 1, whitening.shares[group].sum() - 1
    spread = constraints * variances
    return np.asarray(np.eye(len(variances)) - spread.T @ np.linalg.solve(spread @ constraints.T, constraints))


def floored(target: Means, now: Means, sigmas: Means) -> tuple[Means, float]:
    """With no variance below the noise, where it may be that of any thinner direction. The next round will look again.

    Also the least share of its variance that any direction was seen to keep.
    """
    # The noise on all the products together moves an eigenvalue by about sqrt(d) times that on one.
    noise, usual = len(now.products) ** 0.5 * sigmas.products[0, 0], np.diag(now.products).mean()
    least = max(tuning.MIN_VARIANCE_RATIO, min(noise, tuning.MAX_VARIANCE_FLOOR * usual))
    values, vectors = np.linalg.eigh(target.products)
    floors = np.minimum(least, np.einsum("ji,jk,ki->i", vectors, now.products, vectors))
    thinning = float(values[0] / max(np.linalg.eigvalsh(now.products)[0], least))
    return target._replace(products=(vectors * np.maximum(values, floors)) @ vectors.T), thinning


class Effects:
    """The partial correlations that moments imply: of each score with each score, and then with each indicator.

    Here moments are a matrix of that same shape: their gaps from the synthetic rows', as if none were clipped or blank.
    """

    def __init__(self, whitening: Whitening, factor: Floats, gram: Floats, inverse: Floats) -> None:
        """`gram` holds the indicators' mean products in the synthetic rows, and `inverse` is its pseudo-inverse."""
        shares, contrasts, uncentring = np.diag(gram), np.zeros_like(gram), np.eye(len(gram))
        uncentring[:, 0] += whitening.shares
        for group in whitening.groups:  # A label's effect is taken against the mean of its column's.
            contrasts[np.ix_(group, group)] = np.sqrt(shares[group, None]) * (np.eye(len(group)) - shares[group])
        self._factor, self._usual = factor, contrasts @ whitening.effects / fixed_point.SCORE_UNIT
        self._slopes, self._explained = contrasts @ inverse @ uncentring, uncentring.T @ inverse @ uncentring

    def sparser(self, target: Means, now: Means, sigmas: Means, known: Floats, unseen: int = 0) -> Means:
        """`target`, with its weak effects drawn towards zero, as noise would make some of them significant.

        This is an adaptive ridge: an effect's prior variance follows its own square, so a strong one hardly moves.
        `known` is the share of rows that have both of each pair of scores.
        """
        d, labels = len(self._factor), len(self._usual)
        unclipped = max(np.mean(np.diag(now.products) / np.diag(known)), tuning.MIN_VARIANCE_RATIO)
        response = unclipped * np.vstack([known, np.tile(np.diag(known), (labels, 1))])
        gaps = np.vstack([target.products - now.products, (target.crosses - now.crosses)[:labels]]) / response
        own = np.eye(len(gaps), d, dtype=np.bool_)
        copies = np.where(own | (np.arange(len(gaps)) >= d)[:, None], 1, 2)  # A pair of scores is there twice.
        noise = np.vstack([sigmas.products, sigmas.crosses[:labels]]) / response * tuning.NOISE_LEFT * np.sqrt(copies)
        noise[:unseen, :unseen] = noise[d:, :unseen] = 0  # What was not measured stays as it is.
        model, change = self.near(0 * gaps).effects, 0 * gaps
        least = (tuning.LEAST_EFFECT * sigmas.products[0, -1]) ** 2 + (tuning.MODEL_EFFECT_WIDTH * model) ** 2
        for _ in range(tuning.RIDGE_STEPS):
            near = self.near(gaps + change)
            # The diagonal is held too, or all of a column's effects could fall by a rise in its residuals.
            variances = np.where(own, tuning.PRECISION_WIDTH**2, (tuning.EFFECT_WIDTH * near.effects) ** 2 + least)
            misses = np.where(own, 0, tuning.MODEL_EFFECT_KEPT * model - near.effects) + near.times(change)
            change = near.least_squares(misses, 1 / (variances * copies), noise)
        change = np.pad(change * response, [(0, len(target.crosses) - labels), (0, 0)])
        return Means(target.products + change[:d], target.crosses + change[d:])

    def near(self, gaps: Floats) -> "_Tangent":
        products, crosses = np.split(gaps, [len(self._factor)])
        values, vectors = np.linalg.eigh(np.eye(len(products)) + products - crosses.T @ self._explained @ crosses)
        whiten = np.linalg.inv(self._factor)
        lifted = whiten.T @ (vectors / np.maximum(values, tuning.MIN_TANGENT_VARIANCE)) @ vectors.T
        precision = lifted @ whiten
        deviations = np.diag(precision) ** -0.5
        terms = np.vstack([np.diag(deviations), self._usual + self._slopes @ crosses @ self._factor.T])
        return _Tangent(terms @ precision * deviations, terms @ lifted, self._slopes)


class _Tangent(NamedTuple):
    """Effects, and the linear map from a small change of the moments to theirs, with the columns' scales held."""

    effects: Floats
    loadings: Floats
    slopes: Floats

    def times(self, change: Floats) -> Floats:
        d = change.shape[1]
        moved = -self.loadings @ change[:d]
        moved[d:] += self.slopes @ change[d:]
        return moved @ self.loadings[:d].T

    def transposed_times(self, misses: Floats) -> Floats:
        d = misses.shape[1]
        pulls = misses @ self.loadings[:d]
        products = -self.loadings.T @ pulls
        return np.vstack([(products + products.T) / 2, self.slopes.T @ pulls[d:]])

    def least_squares(self, misses: Floats, weights: Floats, noise: Floats) -> Floats:
        """The change with the least sum of its own squares, in units of `noise`, and the weighted misses left."""

        def pull(left: Floats) -> Floats:
            return noise * self.transposed_times(weights * left)

        return noise * _solved(lambda change: change + pull(self.times(noise * change)), pull(misses))


def _solved(times: Callable[[Floats], Floats], right: Floats) -> Floats:
    """By conjugate gradients."""
    found, rest, direction = np.zeros_like(right), right, right
    size = np.vdot(rest, rest)
    for _ in range(_MAX_SOLVER_STEPS):
        if size < _SOLVER_TOLERANCE:
            break
        pushed = times(direction)
        length = size / np.vdot(direction, pushed)
        found, rest, before = found + length * direction, rest - length * pushed, size
        size = np.vdot(rest, rest)
        direction = rest + size / before * direction
    return found
