"""Plain fits to rows that need no noise: least squares, logistic and Poisson regression, and Cox's model."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emwem.analyses.formula import Family
from emwem.coding.design import Rows
from emwem.coding.text import Flags, Floats, Integers

_MIN_OWN_VARIANCE = 1e-9
"""A term is collinear if the terms before it leave less than this share of its variance unexplained."""
_MIN_RESIDUAL_VARIANCE = 1e-16
_MAX_NEWTON_STEPS = 60
_MAX_HALVINGS = 30
_MIN_DECREMENT = 1e-7
_MAX_LAST_MOVE = 0.1
"""In log odds. A term that the last step still moves so far separates the outcomes, and has no finite estimate."""
_MAX_EXPONENT = 200


class Fit(NamedTuple):
    """Each array has an entry for each term, or for each pair."""

    solution: Floats
    """Always finite, and fit to predict with. It is 0 for a term that is not used."""
    covariance: Floats
    """Robust (HC1). It is NaN if the fit is exact."""
    used: Flags
    """False for a term that is 0 throughout, or collinear with those before it."""
    bounded: Flags
    """False for a term that separates the outcomes, so that its estimate grows without bound."""
    identified: Flags
    """False for a term that is not used, and for those that stand in for it."""

    @property
    def coefficients(self) -> Floats:
        """NaN where the rows give no estimate."""
        return np.where(self.identified & self.bounded, self.solution, np.nan)

    @property
    def standard_errors(self) -> Floats:
        return np.where(self.identified & self.bounded, np.sqrt(np.diag(self.covariance)), np.nan)


class Likelihood(NamedTuple):
    """At some coefficients: minus the log likelihood, its gradient's negative, and its Hessian."""

    loss: float
    score: Floats
    information: Floats
    row_scores: Callable[[], Floats]
    """Each row's part of the score, before its weight."""


def mean_of(family: Family, linear: Floats) -> Floats:
    """The expected outcome, or for Cox's model the relative hazard."""
    if family == "least_squares":
        return linear
    return (1 + np.tanh(linear / 2)) / 2 if family == "logistic" else np.exp(np.minimum(linear, _MAX_EXPONENT))


def likelihood(family: Family, rows: Rows, coefficients: Floats, weights: Floats | None = None) -> Likelihood:
    x, y, linear = rows.x, rows.y, rows.x @ coefficients
    weights = np.ones(len(y)) if weights is None else weights
    if family == "cox":
        return _partial_likelihood(rows, linear, weights)
    mean = mean_of(family, linear)
    if family == "logistic":
        losses, slopes = np.logaddexp(0, (1 - 2 * y) * linear), mean * (1 - mean)
    else:
        losses, slopes = (mean - y * linear, mean) if family == "poisson" else ((y - mean) ** 2 / 2, np.ones(len(y)))
    return Likelihood(
        float(weights @ losses),
        (weights * (y - mean)) @ x,
        _gram(x, weights * slopes),
        lambda: x * (y - mean)[:, None],
    )


def _gram(x: Floats, weights: Floats) -> Floats:
    weighted = x * np.sqrt(np.maximum(weights, 0))[:, None]
    return weighted.T @ weighted


def _partial_likelihood(rows: Rows, linear: Floats, weights: Floats) -> Likelihood:
    """With Efron's rule for ties, as R and lifelines have it: the k-th of d tied events sees k/d of them gone."""
    assert rows.time is not None
    x, (times, slot) = rows.x, np.unique(rows.time, return_inverse=True)
    events = np.flatnonzero((rows.y > 0) & (weights > 0))
    events = events[np.argsort(slot[events], kind="stable")]
    at, by_time = slot[events], functools.partial(_sums, len(times))
    tied = np.bincount(at, minlength=len(times))[at]
    gone, shares = (np.arange(len(at)) - np.searchsorted(at, at)) / tied, by_time(at, weights[events])[at] / tied
    linear = np.maximum(linear - linear.max(), -_MAX_EXPONENT)
    risks = np.exp(linear)
    both = np.column_stack([np.ones(len(x)), x]) * (weights * risks)[:, None]
    at_risk = np.cumsum(by_time(slot, both)[::-1], axis=0)[::-1][at] - gone[:, None] * by_time(at, both[events])[at]
    centres = at_risk[:, 1:] / at_risk[:, :1]

    def while_at_risk(values: Floats) -> Floats:
        """For each row, the sum of the values over the events at which it was at risk, times its hazard there."""
        steps = values * (shares / at_risk[:, 0])[:, None]
        sums = np.cumsum(by_time(at, steps), axis=0)[slot]
        sums[events] -= by_time(at, steps * gone[:, None])[at]
        return np.asarray(sums * risks[:, None])

    expected = while_at_risk(np.ones((len(at), 1)))[:, 0]

    def row_scores() -> Floats:
        scores = while_at_risk(centres) + x * (rows.y - expected)[:, None]
        scores[events] -= by_time(at, centres)[at] / tied[:, None]
        return scores

    return Likelihood(
        float(shares @ np.log(at_risk[:, 0]) - weights[events] @ linear[events]),
        (weights * (rows.y - expected)) @ x,
        _gram(x, weights * expected) - _gram(centres, shares),
        row_scores,
    )


def _sums(count: int, groups: np.ndarray, values: Floats) -> Floats:
    if values.ndim == 1:
        return np.asarray(np.bincount(groups, values, count), np.float64)
    return np.array([np.bincount(groups, column, count) for column in values.T], np.float64).reshape(-1, count).T


def fit(family: Family, rows: Rows, weights: Floats | None = None, people: Integers | None = None) -> Fit:
    """The maximum likelihood estimate. No rows make it raise.

    `weights` are for the rows that were kept, and so are the `people` by whom the covariance is clustered.
    """
    (count, terms), y = rows.x.shape, rows.y
    weights = np.ones(count) if weights is None else weights
    solution, covariance, nothing = np.zeros(terms), np.full((terms, terms), np.nan), np.zeros(terms, np.bool_)
    if not terms or not (weights > 0).any() or (family == "cox" and not y @ weights):
        return Fit(solution, covariance, nothing, nothing, nothing)
    weights = weights / weights.mean()
    has_intercept = family != "cox" and bool((rows.x[:, 0] == 1).all())
    x, back = _standardised(rows.x, weights, has_intercept, has_intercept or family == "cox")
    used, identified = _independent(_gram(x, weights) / count, back)
    if not used.any():
        return Fit(solution, covariance, nothing, nothing, nothing)
    x, back, start, level, unit = x[:, used], back[:, used], np.zeros(used.sum()), 0.0, 1.0
    if family == "least_squares":
        level = float(y @ weights / count) if has_intercept else 0.0
        unit = float(np.abs(y - level).max()) or 1.0
    elif has_intercept and 0 < (mean := float(y @ weights / count)) < (1 if family == "logistic" else math.inf):
        start[0] = math.log(mean / (1 - mean) if family == "logistic" else mean)
    estimates, last, step = _newton(family, Rows(x, (y - level) / unit, rows.time, rows.kept), start, weights)

    bounded = np.ones(terms, np.bool_)
    if family != "least_squares":
        bounded = np.abs(back @ step) * np.maximum(np.ptp(rows.x, axis=0), np.arange(terms) < has_intercept)
        bounded = bounded <= _MAX_LAST_MOVE
        # If no row is on the wrong side, the outcomes are wholly separated.
        bounded &= family != "logistic" or last.loss >= math.log(2)
    scores = last.row_scores() * weights[:, None]
    if count > len(start) and np.mean(scores**2) > _MIN_RESIDUAL_VARIANCE:  # An exact fit leaves only rounding.
        influences = scores @ (unit * back @ np.linalg.pinv(last.information, 1e-15, hermitian=True)).T
        if people is not None:
            influences = np.column_stack([np.bincount(people, each) for each in influences.T])
        covariance = influences.T @ influences * count / (count - len(start))
    solution = unit * back @ estimates
    solution[0] += level
    return Fit(solution, covariance, used, bounded, identified)


def _standardised(x: Floats, weights: Floats, has_intercept: bool, centred: bool) -> tuple[Floats, Floats]:
    """Terms of about unit size, and the matrix that turns their coefficients into those of `x`."""
    centres = np.where(np.ptp(x, axis=0) > 0, weights @ x / len(x), x[0]) if centred else np.zeros(x.shape[1])
    centres[0] *= not has_intercept
    x = x - centres
    sizes = np.sqrt(np.einsum("i,ij,ij->j", weights, x, x) / len(x))
    sizes[sizes == 0] = 1
    back = np.diag(1 / sizes)
    back[0] -= has_intercept * centres / sizes
    x /= sizes
    return x, back


def _independent(gram: Floats, back: Floats) -> tuple[Flags, Flags]:
    """Which terms are no combination of those before them, and which have no part in any such combination."""
    left, used = gram.copy(), np.zeros(len(gram), np.bool_)
    for term in range(len(left)):
        if left[term, term] > _MIN_OWN_VARIANCE:
            used[term] = True
            left -= np.outer(left[term], left[term]) / left[term, term]
    null = np.eye(len(gram))[:, ~used]
    null[used] = -np.linalg.solve(gram[used][:, used], gram[used][:, ~used])
    return used, (np.abs(back @ null) <= 1e-6 * np.abs(back).max(axis=1, keepdims=True)).all(axis=1)


def _newton(family: Family, rows: Rows, estimates: Floats, weights: Floats) -> tuple[Floats, Likelihood, Floats]:
    """The estimates, the likelihood near them, and the last step."""
    current = likelihood(family, rows, estimates, weights)
    for number in range(_MAX_NEWTON_STEPS):
        step = np.linalg.pinv(current.information, 1e-15, hermitian=True) @ current.score
        if number and current.score @ step < _MIN_DECREMENT:
            return estimates + step, current, step
        for halvings in range(_MAX_HALVINGS):
            if (
                after := likelihood(family, rows, trial := estimates + step / 2**halvings, weights)
            ).loss <= current.loss:
                estimates, current = trial, after
                break
        else:
            break
    return estimates, current, step
