"""Newton's method on noisy, clipped estimating equations. Each step is one pass over the private rows.

Cheap steps go on until the coefficients settle. Two dear ones follow, and the estimate comes from those alone. Each
pass also measures the Hessian, and most measure the lengths from which the next takes its radii.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emwem.analyses import tuning
from emwem.analyses.curvature import Curvature, NoisyHessian
from emwem.analyses.lengths import Lengths
from emwem.analyses.pilot import Pilot, power
from emwem.coding.equations import PRODUCT_UNITS, SCORE_UNITS, Parts, Probe, symmetric
from emwem.coding.text import Floats
from emwem.curator.curator import NoisySums

Measure = Callable[[Probe, Parts[float]], Parts[NoisySums | None]]
"""Takes each part's share of the budget. A part with no share is not measured."""


class Score(NamedTuple):
    at: Floats
    value: Floats
    shape: Floats
    """The ellipsoid that it was clipped to. The two sizes below are in its units."""
    sigma: float
    excess: float


class Newton:
    """`sigma` is the noise that the whole budget would put on a count of people, who have up to `max_rows` rows."""

    curvature: Curvature
    meat: Floats
    meat_spread: Floats

    def __init__(self, pilot: Pilot, measure: Measure, sigma: float, max_rows: int) -> None:
        self.pilot, self.people = pilot, pilot.count / math.sqrt(max_rows)
        self.scores: list[Score] = []
        self._measure, self._sigma, self._max_rows = measure, sigma, max_rows
        self._coefficients = pilot.start()
        self._first_shape = self._shape = pilot.shape(self._coefficients)
        self._first_guess = pilot.gram(pilot.at(self._coefficients)[1])
        self._hessians: list[NoisyHessian] = []
        self._lengths: Lengths | None = None
        self._widths: Lengths | None = None

    def run(self) -> None:
        ease = self.people / (self._sigma * self.pilot.size**1.5)
        cheap = np.array(tuning.CHEAP_STEP) * np.clip((tuning.EASY / ease) ** 2, tuning.MIN_PRICE, 1)
        left, is_settled = 1.0, False
        while not is_settled and 1 - left + cheap.sum() <= tuning.MAX_FOR_CHEAP_STEPS:
            left -= cheap.sum()
            is_settled = self._step(Parts(*cheap))
        for shares in np.array(tuning.DEAR_STEPS) * left / np.sum(tuning.DEAR_STEPS):
            self._step(Parts(*shares))

    def _step(self, shares: Parts[float]) -> bool:
        """Measure, move, and say whether the coefficients have settled."""
        pilot, at, shape = self.pilot, self._coefficients, self._shape
        whitening, back = power(shape, -0.5), power(shape, 0.5)
        own_lengths, own_widths = pilot.lengths(at, whitening)
        radius = max(self._radius(own_lengths, self._sigma / math.sqrt(shares.score)), tuning.TINY)
        width = max(self._width(own_widths, self._sigma / math.sqrt(shares.hessian)), tuning.TINY)
        if not all(np.isfinite(each).all() for each in (at, whitening, radius, width)):
            raise FloatingPointError
        noisy = self._measure(pilot.probe(at, whitening, (radius, math.sqrt(width)), shares.meat > 0), shares)

        def matrix(products: NoisySums, unit: float) -> tuple[Floats, Floats]:
            value = back @ symmetric(products.values, pilot.size) @ back * unit
            return value, shape * (products.sigma / PRODUCT_UNITS * unit)

        if noisy.score_lengths is not None:
            self._lengths = Lengths.of(*noisy.score_lengths, radius)
            self.people = pilot.count if self._max_rows == 1 else min(self._lengths.people, pilot.count)
        if noisy.hessian_lengths is not None:
            self._widths = Lengths.of(*noisy.hessian_lengths, width)
        if noisy.meat is not None:
            self.meat, self.meat_spread = matrix(noisy.meat, radius**2)
        assert noisy.score is not None and noisy.hessian is not None and self._lengths is not None
        score, sigma = noisy.score.values * (radius / SCORE_UNITS), noisy.score.sigma * radius / SCORE_UNITS
        self.scores.append(Score(at, back @ score, shape, sigma, self._lengths.excess(radius)))

        slopes = pilot.at(at)[1]
        guess, lost = pilot.gram(slopes), np.zeros_like(shape)
        if self._max_rows == 1:  # The pilot's rows say nothing of how a person's are clipped together.
            lost = guess - pilot.gram(slopes * (width / np.maximum(own_widths, width))[pilot.rows])
        self._hessians.append(NoisyHessian(*matrix(noisy.hessian, width), guess, lost))
        self.curvature = Curvature.of(self._hessians, guess)
        step = self._damped(back @ score)
        self._coefficients = at + step
        stretch = self._reshape(self.curvature.for_whitening(guess)) if shares.hessian_lengths else 1

        length, bulk = np.linalg.norm(score), self._lengths.root_sum_of_squares
        is_small = length < tuning.SETTLED * bulk * math.sqrt(self.people / pilot.size)
        if pilot.family != "least_squares":
            is_small &= step @ guess @ step < tuning.SETTLED**2 * (pilot.weights @ slopes)
        is_noise = length < sigma * (math.sqrt(pilot.size) + 2)
        return bool(self._lengths.is_seen and stretch < tuning.SETTLED_STRETCH and (is_small or is_noise))

    def _radius(self, own: Floats, sigma: float) -> float:
        """For the score."""
        if self._lengths is None:
            return self._passed_by(own, sigma) * math.sqrt(self._max_rows) or 1.0
        bulk = self._lengths.root_sum_of_squares / math.sqrt(self.pilot.size)
        # Where noise would be lost beside the sampling error, in the meat too, clip less than seems needed.
        free = bulk * min(tuning.FREE_NOISE / sigma, math.sqrt(tuning.FREE_MEAT_NOISE / sigma))
        return max(self._lengths.best_radius(sigma), free)

    def _width(self, own: Floats, sigma: float) -> float:
        """The square of the Hessian's radius."""
        width = self._passed_by(own, sigma) * self._max_rows
        if self._widths is not None:
            seen = self._widths.passed_by(self._clipped(sigma))
            # The histogram's cells are coarse, so the pilot may place the radius near them.
            width = float(np.clip(width, seen / tuning.PILOT_SAY, seen * tuning.PILOT_SAY))
        return max(width, tuning.FREE_HESSIAN_NOISE * (self.pilot.row_weights @ own) / self.pilot.size / sigma)

    def _clipped(self, sigma: float) -> float:
        return min(tuning.CLIPPED_PER_SIGMA * sigma, tuning.MAX_CLIPPED * self.people)

    def _passed_by(self, own: Floats, sigma: float) -> float:
        order = np.argsort(-own)
        at = np.searchsorted(np.cumsum(self.pilot.row_weights[order]), self._clipped(sigma))
        return float(own[order[min(at, len(order) - 1)]])

    def _damped(self, score: Floats) -> Floats:
        """Newton's step, shortened most where the Hessian is flattest, until no rate changes wildly."""
        step, damping = self.curvature.inverse() @ score, self.curvature.floor / 8
        while (
            self.pilot.family != "least_squares" and np.quantile(np.abs(self.pilot.x @ step), 0.999) > tuning.MAX_MOVE
        ):
            step, damping = self.curvature.inverse(damping) @ score, 2 * damping
        return step

    def _reshape(self, hessian: Floats) -> float:
        """Carry the first shape along the shortest map from the first guess to `hessian`, and say how far it moves."""
        root, back = power(self._first_shape, -0.5), power(self._first_shape, 0.5)
        before, after = root @ self._first_guess @ root, root @ hessian @ root
        half, inverse = power(before, 0.5), power(before, -0.5)
        carry = back @ inverse @ power(half @ after @ half, 0.5) @ inverse
        shape, old = carry @ carry.T, power(self._shape, -0.5)
        ratios = np.maximum(np.linalg.eigvalsh(old @ shape @ old), tuning.TINY)
        stretch = float(max(ratios[-1], 1 / ratios[0]))
        if stretch > tuning.MIN_STRETCH:
            self._shape = shape
        return stretch
