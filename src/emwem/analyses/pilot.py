"""What the synthetic rows suggest about a regression: where to start, and how to whiten. All of it is public."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from emwem.analyses import tuning
from emwem.analyses.fitting import likelihood
from emwem.analyses.lengths import Sizes, Tail
from emwem.coding.design import Rows
from emwem.coding.equations import Clock, Probe, means_and_slopes
from emwem.coding.text import Floats


class Own(NamedTuple):
    """The pilot's own lengths, once whitened."""

    scores: Sizes
    widths: Sizes
    """The trace of each row's part of the Hessian."""
    events: Sizes
    """The length of a residual of 1, as often as one is expected."""


@dataclass(frozen=True, eq=False)
class Pilot:
    """A weighted sample of the rows, with centred terms of unit size. Any pieces of time come before the terms."""

    family: str
    clock: Clock | None
    centres: Floats
    scales: Floats
    x: Floats
    y: Floats
    exposures: Floats
    weights: Floats
    """They add up to the real rows that the regression is expected to use."""
    rows: np.ndarray
    """Which row each line of `x` belongs to. A survival time has a line for each piece."""
    times: Floats | None = None

    @classmethod
    def of(cls, family: str, rows: Rows, total: float, sigma: float, rng: np.random.Generator) -> Self:
        """`total` is the noisy count of real rows, and `sigma` the noise that the whole budget would put on a count."""
        x, y, weight = rows.x, rows.y, total / len(rows.kept)
        has_intercept = family != "cox" and bool((x[:, 0] == 1).all())
        centres = np.quantile(x[: tuning.PILOT_ROWS], 0.5, axis=0, method="lower")
        centres *= family == "cox" or has_intercept & (np.arange(x.shape[1]) > 0)
        x = x - centres
        scales = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
        scales = np.where(scales > 0, scales, np.maximum(np.abs(centres), 1))
        x /= scales
        # Rows with a rare label, or a rare outcome, are the last to be left out.
        sizes = np.einsum("ij,ij->i", x, x) / x.shape[1] + (y - y.mean()) ** 2 / (y.var() or 1) + 1
        chances = np.minimum(1, sizes * tuning.PILOT_ROWS / sizes.sum() + (len(y) <= tuning.PILOT_ROWS))
        chosen = np.flatnonzero(rng.random(len(y)) < chances)
        x, y, weights = x[chosen], y[chosen], weight / chances[chosen]
        if rows.time is None:
            return cls(family, None, centres, scales, x, y, np.ones(len(y)), weights, np.arange(len(y)))
        clock = _clock(rows.time, rows.y, weight * rows.y.sum() / sigma)
        at, pieces, y, exposures = clock.pieces(rows.time[chosen], y)
        x = np.column_stack([np.eye(len(clock.cuts) + 1)[pieces], x[at]])
        return cls(family, clock, centres, scales, x, y, exposures, weights[at], at, rows.time[chosen])

    @property
    def size(self) -> int:
        return int(self.x.shape[1])

    @property
    def count(self) -> float:
        return float(self.row_weights.sum())

    @property
    def row_weights(self) -> Floats:
        return self.weights[np.diff(self.rows, prepend=-1) > 0]

    @property
    def to_terms(self) -> Floats:
        """Turns coefficients here into those of the formula's own terms."""
        matrix = np.eye(self.size)[-len(self.scales) :] / self.scales[:, None]
        if self.clock is None:
            matrix[0] -= self.centres / self.scales
        return matrix

    def probe(self, at: Floats, whitening: Floats, radius: float, hessian_radius: float, with_meat: bool) -> Probe:
        scales = np.append(np.ones(self.size - len(self.scales)), self.scales)
        radii = float(radius), float(hessian_radius)
        return Probe(self.family, self.clock, self.centres, at / scales, whitening / scales[:, None], *radii, with_meat)

    def carried(self, matrix: Floats) -> Self:
        return replace(self, x=self.x @ matrix.T)

    def at(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Each line's mean and slope."""
        return means_and_slopes(self.family, self.x @ coefficients, self.exposures)

    def by_row(self, values: Floats) -> Floats:
        return values if self.clock is None else np.add.reduceat(values, np.flatnonzero(np.diff(self.rows, prepend=-1)))

    def gram(self, factors: Floats) -> Floats:
        """It is never singular, even if terms are collinear here, or a label is missing."""
        weighted = self.x * np.sqrt(self.weights * factors)[:, None]
        gram = weighted.T @ weighted
        diagonal = np.diag(gram)
        usual = max(float(np.trace(gram)) / self.size, tuning.TINY)
        absent = ~self.x.any(axis=0) if not diagonal.all() else 0
        return gram + np.diag(tuning.RIDGE * (diagonal + usual) + absent * usual / self.count)

    def start(self) -> Floats:
        """A fit that is held near to no effect, so that it is finite even if these rows separate the outcomes."""
        if self.family == "least_squares":
            return np.asarray(np.linalg.solve(self.gram(self.exposures), (self.weights * self.y) @ self.x))
        nothing = np.zeros(self.size)
        outcomes, exposure = float(self.weights @ self.y) + 0.5, float(self.weights @ self.exposures) + 1
        rate = max(outcomes, 0.5) / (exposure - outcomes if self.family == "logistic" else exposure)
        nothing[: max(1, self.size - len(self.scales))] = math.log(rate)
        coefficients = nothing
        pull = np.diag(tuning.PULL * self.count / len(self.row_weights) / np.maximum(np.ptp(self.x, axis=0), 1) ** 2)
        for _ in range(tuning.PILOT_STEPS):
            means, slopes = self.at(coefficients)
            score = (self.weights * (self.y - means)) @ self.x - pull @ (coefficients - nothing)
            step = np.linalg.solve(self.gram(slopes) + pull, score)
            move = float(np.abs(self.x @ step).max())
            coefficients = coefficients + step / max(1, move / tuning.MAX_MOVE)
            if move < tuning.PILOT_MOVE:
                break
        return coefficients

    def gap_to_cox(self, coefficients: Floats) -> Floats:
        """How far Cox's estimates lie from those by pieces of time, by one step of each from these coefficients."""
        count = len(self.scales)
        if self.times is None or not self.y.any():
            return np.zeros(count)
        x = self.x[np.diff(self.rows, prepend=-1) > 0, -count:]
        cox = likelihood(
            "cox", Rows(x, self.by_row(self.y), self.times, x[:, 0] > 0), coefficients[-count:], self.row_weights
        )
        means, slopes = self.at(coefficients)
        by_pieces = np.linalg.solve(self.gram(slopes), (self.weights * (self.y - means)) @ self.x)[-count:]
        gap = np.linalg.pinv(cox.information, 1e-6, hermitian=True) @ cox.score - by_pieces
        # A term that these rows can barely estimate says nothing of it.
        return np.where(np.abs(by_pieces) < tuning.PILOT_MOVE, gap, 0) / self.scales

    def shape(self, coefficients: Floats) -> Floats:
        """The ellipsoid to which rows are clipped.

        Whitening by the Hessian would give a rare label's rows a great length, and the radius that spared them would
        drown every other term. So long rows weigh more, which leads towards the least ellipsoid around all the rows.
        """
        slopes = self.at(coefficients)[1]
        shape, emphasis = self.gram(slopes), np.ones(len(slopes))
        for _ in range(tuning.SHAPE_STEPS):
            z = self.x @ power(shape, -0.5)
            squares = np.einsum("ij,ij->i", z, z) * (1 + slopes * (self.family == "poisson")) + tuning.TINY
            emphasis = emphasis ** (1 - 1 / tuning.SHAPE_POWER) * squares / squares.mean()
            shape = self.gram(slopes * emphasis) * (self.weights @ slopes) / (self.weights @ (slopes * emphasis))
        return shape / self.count

    def hessian(self, coefficients: Floats) -> Floats:
        return self.gram(self.at(coefficients)[1])

    def lost(self, coefficients: Floats, widths: Sizes, width: float) -> Floats:
        """What clipping takes from the Hessian."""
        cuts = (1 - width / np.maximum(widths.values, width))[self.rows]
        x, slopes = self.x[cuts > 0], (self.weights * cuts * self.at(coefficients)[1])[cuts > 0]
        return np.asarray(x.T * slopes @ x)

    def tail(self, coefficients: Floats, whitening: Floats, sigma: float) -> Tail:
        scores = self.by_row((self.x @ whitening) * (self.y - self.at(coefficients)[0])[:, None])
        sizes = Sizes(np.sqrt(np.einsum("ij,ij->i", scores, scores)), self.row_weights)
        along = self.to_terms @ np.linalg.solve(self.hessian(coefficients), np.linalg.inv(whitening))
        return Tail.of(sizes, scores @ (along / np.linalg.norm(along, axis=1, keepdims=True)).T, sigma, self._ties())

    def _ties(self) -> Floats:
        """For each term that is a number, the share of its variance that the other numbers explain."""
        terms, ties = self.x[:, -len(self.scales) :], np.zeros(len(self.scales))
        numbers = np.flatnonzero(((terms > terms.min(axis=0)) & (terms < terms.max(axis=0))).any(axis=0))
        if len(numbers) > 1:
            correlations = np.corrcoef(terms[:, numbers].T) + tuning.RIDGE * np.eye(len(numbers))
            ties[numbers] = 1 - 1 / np.diag(np.linalg.inv(correlations))
        return ties

    def lengths(self, coefficients: Floats, whitening: Floats) -> Own:
        z, (means, slopes), weights = self.x @ whitening, self.at(coefficients), self.row_weights
        scores, squares = self.by_row(z * (self.y - means)[:, None]), np.einsum("ij,ij->i", z, z)
        return Own(
            Sizes(np.sqrt(np.einsum("ij,ij->i", scores, scores)), weights),
            Sizes(self.by_row(squares * slopes), weights),
            Sizes(np.sqrt(squares), self.weights * np.minimum(slopes, 1)),
        )


def power(matrix: Floats, exponent: float) -> Floats:
    """Of a positive definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.maximum(values, max(values[-1] * 1e-15, tuning.TINY)) ** exponent @ vectors.T)


def _clock(times: Floats, events: Floats, signal: float) -> Clock:
    """Pieces with equally many events. `signal` is the number of events over the noise on a count."""
    distinct, slots = np.unique(times, return_inverse=True)
    tick = float(np.diff(distinct).min()) if len(distinct) > 1 else 1.0
    ended, at_risk = np.bincount(slots, events), np.cumsum(np.bincount(slots)[::-1])[::-1]
    # A little hazard everywhere, as real events may come where these have none.
    rises = (ended + tuning.IDLE_HAZARD * max(events.mean(), 1 / len(times)) * np.bincount(slots)) / (
        at_risk - ended / 2
    )
    hazards, passed = np.cumsum(rises), np.cumsum(rises * (at_risk - ended / 2))

    def quantiles(count: int) -> np.ndarray:
        return np.unique(np.searchsorted(passed, passed[-1] * np.arange(1, count) / count))

    knots = np.union1d(quantiles(tuning.KNOTS), [0, len(distinct) - 1])
    spread = np.concatenate([distinct[knots], distinct[knots] - tick])
    order = np.argsort(spread, kind="stable")
    cumulative = np.maximum.accumulate(np.concatenate([hazards[knots], (hazards - rises)[knots]])[order])
    cuts = quantiles(int(np.clip(tuning.PIECES_PER_ROOT * signal ** (1 / 3), *tuning.PIECES)))
    return Clock(spread[order], cumulative, distinct[cuts[cuts < len(distinct) - 1]], tick)
