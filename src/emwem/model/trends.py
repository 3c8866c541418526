"""Where the prior is centred for a pair with an ordered column: on a smooth trend, fitted along with theta.

The usual prior pays for each cell and each step between neighbours. A steep trend is then very dear, so the fit stops
short of it, and leaves rows in far corners that should be empty. Here it costs only its few coefficients. Two ordered
columns get a low polynomial in their normal scores, which holds any normal copula, and some broad bumps. Beside a
category, each label gets a slope and a curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from emwem.marginals import Marginal
from emwem.model import tuning
from emwem.model.fit import Point
from emwem.model.terms import Flat, Terms

Floats = NDArray[np.float64]


@dataclass(eq=False)
class _Trend:
    """A pair's cells are seen as lines that share a basis: one for each label, or else one of them all."""

    cells: NDArray[np.int64]
    """For each line, its places in a flat array."""
    basis: Floats
    """A row for each function, scaled so that its coefficient has a standard normal prior."""
    coefficients: Floats

    def step(self, gradient: Flat, precision: Flat) -> Floats:
        """Moves the coefficients by a damped Newton step, and returns the change in each cell."""
        curvature = (self.basis * precision[self.cells][:, None]) @ self.basis.T + np.eye(len(self.basis))
        pull = gradient[self.cells] @ self.basis.T - self.coefficients
        move = tuning.TREND_DAMPING * np.linalg.solve(curvature, pull[..., None])[..., 0]
        move /= max(1.0, np.sqrt(np.mean((move @ self.basis) ** 2)) / tuning.MAX_TREND_STEP)
        self.coefficients += move
        return np.asarray(move @ self.basis)


class Trends:
    def __init__(self, ordered: Sequence[int], one_way: Sequence[Floats]) -> None:
        """Columns whose first few codes are `ordered` have trends. `one_way` has every column's counts."""
        self._scores = {
            column: normal_scores(counts[:count])
            for column, (count, counts) in enumerate(zip(ordered, one_way, strict=False))
            if count >= tuning.MIN_CODES_FOR_TREND
        }
        self._trends: dict[Marginal, _Trend | None] = {}
        self.offsets: Flat = np.zeros(0, np.float32)
        """What they add to the prior's centre."""

    def refit(self, terms: Terms, point: Point, information: Flat) -> None:
        """At the end of a fit, the prior's gradient is what the measurements still pull with."""
        self.offsets = terms.extended(self.offsets)
        if not self._scores:
            return
        # Theta follows the centre only as far as the measurements leave it free.
        precision = point.prior_curvature * information / (point.prior_curvature + information)
        for term in terms.layout.marginals:
            if len(term) == 2 and term not in self._trends:
                self._trends[term] = self._trend(terms, term)
        for trend in filter(None, self._trends.values()):
            self.offsets[trend.cells] += trend.step(point.prior_gradient, precision)

    def _trend(self, terms: Terms, pair: Marginal) -> _Trend | None:
        at = terms.position[pair]
        cells = np.arange(*terms.layout.starts[at : at + 2]).reshape(terms.layout.shapes[at])
        first, second = map(self._scores.get, pair)
        if first is not None and second is not None:
            cells, basis = cells[: len(first), : len(second)].reshape(1, -1), _surfaces(first, second)
        elif (scores := second if first is None else first) is not None:
            cells = (cells if first is None else cells.T)[:, : len(scores)]
            basis = np.array([tuning.SLOPE_WIDTH * scores, tuning.CURVE_WIDTH * (scores**2 - 1)])
        else:
            return None
        return _Trend(cells, basis, np.zeros((len(cells), len(basis)))) if len(cells) <= tuning.MAX_SLOPES else None


def normal_scores(counts: Floats) -> Floats:
    """The mean of a standard normal variable in each bin, if the bins hold these shares of it."""
    shares, normal = (counts + 1e-3) / (counts + 1e-3).sum(), NormalDist()
    densities = [normal.pdf(normal.inv_cdf(below)) for below in np.clip(np.cumsum(shares)[:-1], 1e-12, 1 - 1e-12)]
    return np.asarray(np.clip(-np.diff([0, *densities, 0]) / shares, -tuning.MAX_TREND_SCORE, tuning.MAX_TREND_SCORE))


def _surfaces(first: Floats, second: Floats) -> Floats:
    s, t = np.broadcast_arrays(first[:, None], second)
    copula = tuning.COPULA_WIDTH * np.array([s * t, s**2 - 1, t**2 - 1])
    skews = tuning.CURVE_WIDTH * np.array([s, t, (s**2 - 1) * t, (t**2 - 1) * s])
    bumps = tuning.BUMP_WIDTH * np.kron(_bumps(len(first)), _bumps(len(second)))
    return np.vstack([copula.reshape(3, -1), skews.reshape(4, -1), bumps])


def _bumps(bins: int) -> Floats:
    places = (np.arange(bins) + 0.5) / bins * (tuning.BUMPS - 1)
    return np.asarray(np.exp(-((places - np.arange(tuning.BUMPS)[:, None]) ** 2)))
