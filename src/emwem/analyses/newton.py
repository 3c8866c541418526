"""Newton's method on noisy, clipped estimating equations. Each step is one pass over the private rows.

Cheap steps go on until the coefficients settle. Two dear ones follow, and the estimate comes from those alone. Each
pass also measures the Hessian, and all but the last measure the lengths from which the next takes its radii.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emwem.analyses import tuning
from emwem.analyses.curvature import Curvature, NoisyHessian
from emwem.analyses.lengths import Lengths
from emwem.analyses.pilot import Own, Pilot, power
from emwem.coding.equations import PRODUCT_UNITS, SCORE_UNITS, Parts, Probe, symmetric
from emwem.coding.text import Floats
from emwem.curator.moments import NoisySums

Measure = Callable[[Probe, Parts[float]], Parts[NoisySums | None]]
"""Takes each part's share of the budget. A part with no share is not measured."""


class Score(NamedTuple):
    at: Floats
    value: Floats
    radius: float
    sigma: float
    """These two are in the units of `Newton.shape`, as it was then."""


class Newton:
    """`sigma` is the noise that the whole budget would put on a count of people, who have up to `max_rows` rows."""

    curvature: Curvature
    meat: Floats
    meat_spread: Floats

    def __init__(self, pilot: Pilot, measure: Measure, sigma: float, max_rows: int) -> None:
        self.pilot, self.people = pilot, pilot.count / math.sqrt(max_rows)
        self.scores: list[Score] = []
        self.lengths: Lengths | None = None
        self._measure, self._sigma, self._max_rows = measure, sigma, max_rows
        self._coefficients = pilot.start()
        self.shape = pilot.shape(self._coefficients)
        self.tail = pilot.tail(self._coefficients, power(self.shape, -0.5), sigma)
        self.gap_to_cox = pilot.gap_to_cox(self._coefficients)
        self._units: list[float] = []
        """At each step, the length of a residual of 1."""
        self._hessians: list[NoisyHessian] = []
        self._widths: Lengths | None = None

    def run(self) -> None:
        ease = self.people / (self._sigma * self.pilot.size**1.5)
        cheap = np.array(tuning.CHEAP_STEP) * np.clip((tuning.EASY / ease) ** 2, tuning.MIN_PRICE, 1)
        left, is_settled = 1.0, False
        while not is_settled and 1 - left + cheap.sum() <= tuning.MAX_FOR_CHEAP_STEPS:
            left -= cheap.sum()
            is_settled = self._step(Parts(*cheap))
            is_settled &= self._mend_pilot()
        dear = np.array(tuning.DEAR_STEPS)
        dear[:, Parts._fields.index("hessian")] *= np.clip(tuning.HARD / ease, *tuning.HESSIAN_FACTORS)
        for shares in dear * left / dear.sum():
            self._step(Parts(*shares))

    def excess(self, radii: Floats) -> Floats:
        """What clipping at each radius may cut off, by the histogram or by the pilot, stretched to the same bulk."""
        if self.lengths is None:
            return 0 * radii
        rows_each = self.pilot.count / self.people
        # If rare events are in one bulk and not the other, their ratio means nothing. Real residuals are seldom larger.
        most = tuning.PILOT_SAY * rows_each * self._units[-1] / self._units[0]
        scale = min(self.lengths.bulk * math.sqrt(rows_each) / self.tail.bulk, most)
        guessed = scale / rows_each * np.interp(radii / scale, self.tail.grid, self.tail.excesses)
        return np.maximum(self.lengths.excess(radii), guessed)

    def _step(self, shares: Parts[float]) -> bool:
        """Measure, move, and say whether the coefficients have settled."""
        pilot, at = self.pilot, self._coefficients
        whitening, back = power(self.shape, -0.5), power(self.shape, 0.5)
        own = pilot.lengths(at, whitening)
        self._units.append(max(own.events.passed_by(math.inf), tuning.TINY))
        radius = self._radius(own, self._sigma / math.sqrt(shares.score), is_last=not shares.score_lengths)
        width = self._width(own, self._sigma / math.sqrt(shares.hessian))
        if not all(np.isfinite(each).all() for each in (at, whitening, radius, width)):
            raise FloatingPointError
        noisy = self._measure(pilot.probe(at, whitening, radius, math.sqrt(width), bool(shares.meat)), shares)
        assert noisy.score is not None
        assert noisy.hessian is not None

        def matrix(products: NoisySums, unit: float) -> tuple[Floats, Floats]:
            value = back @ symmetric(products.values, pilot.size) @ back * unit
            return value, self.shape * (products.sigma / PRODUCT_UNITS * unit)

        if noisy.score_lengths is not None:
            self.lengths = Lengths.of(*noisy.score_lengths, radius)
            if self.lengths is not None and self._max_rows > 1:
                self.people = min(self.lengths.people, pilot.count)
        if noisy.hessian_lengths is not None:
            self._widths = Lengths.of(*noisy.hessian_lengths, width)
        if noisy.meat is not None:
            self.meat, self.meat_spread = matrix(noisy.meat, radius**2)
        # The pilot's rows say nothing of how a person's are clipped together.
        lost = pilot.lost(at, own.widths, width) if self._max_rows == 1 else np.zeros_like(back)
        self._hessians = [each for each in self._hessians if each.width * tuning.MAX_WIDENING > width]
        self._hessians.append(NoisyHessian(at, width, *matrix(noisy.hessian, width), lost))
        self.curvature = Curvature.of(self._hessians, pilot)

        score, sigma = noisy.score.values * (radius / SCORE_UNITS), noisy.score.sigma * radius / SCORE_UNITS
        self.scores.append(Score(at, back @ score, radius, sigma))
        return self._move(back @ score, float(np.linalg.norm(score)), sigma)

    def _move(self, score: Floats, length: float, sigma: float) -> bool:
        pilot, curvature, at = self.pilot, self.curvature, self._coefficients
        # James and Stein's shrinkage, as a step that is mostly noise would only spoil a good start.
        score = score * max(0, 1 - tuning.STEIN * (pilot.size - 1) * (sigma / max(length, tuning.TINY)) ** 2)
        step, damping = curvature.inverse() @ score, curvature.floor / 8
        while pilot.family != "least_squares" and np.quantile(np.abs(pilot.x @ step), 0.999) > tuning.MAX_MOVE:
            step, damping = curvature.inverse(damping) @ score, 2 * damping
        self._coefficients = at + step
        if any(each is not None and each.is_open for each in (self.lengths, self._widths)):
            return False
        if length < sigma * (math.sqrt(pilot.size) + tuning.NOISE_SIGMAS):
            return True
        if self.lengths is None:
            return False
        weights = pilot.weights * pilot.at(at)[1] + tuning.TINY
        change = 0 if pilot.family == "least_squares" else math.sqrt(weights @ (pilot.x @ step) ** 2 / weights.sum())
        return max(change, length / self.lengths.bulk / math.sqrt(self.people / pilot.size)) < tuning.SETTLED

    def _mend_pilot(self) -> bool:
        """Bend the pilot where its Hessian is plainly wrong, and whiten anew. Says whether little has changed."""
        carry, stretch = self.curvature.carry()
        if stretch > tuning.MIN_STRETCH:
            self.pilot = self.pilot.carried(carry)
        if stretch > tuning.MIN_STRETCH or self.pilot.family != "least_squares":
            self.shape = self.pilot.shape(self._coefficients)
        return stretch < tuning.SETTLED_STRETCH

    def _radius(self, own: Own, sigma: float, is_last: bool) -> float:
        """For the score."""
        radius = own.scores.passed_by(tuning.FIRST_CLIPPED * self._sigma) * math.sqrt(self._max_rows) or 1.0
        if self.lengths is not None:
            # A cheap histogram misses what a dear one will see, so until then the radius falls only slowly.
            floor = 0 if is_last else min(radius, self.scores[-1].radius / tuning.MAX_FALL)
            # Where noise would be lost beside the sampling error, in the meat too, clip less than seems needed.
            free = min(tuning.FREE_NOISE / sigma, math.sqrt(tuning.FREE_MEAT_NOISE / sigma))
            free = min(free / math.sqrt(self.pilot.size), tuning.MAX_FREE / math.sqrt(self.people))
            grid, lean = self.lengths.grid, self.tail.lean * tuning.BIAS_DREAD
            best = float(grid[np.argmin(np.hypot(max(sigma, tuning.MIN_SIGMA) * grid, lean * self.excess(grid)))])
            radius = max(best, floor, free * self.lengths.bulk)
        if self.pilot.family != "least_squares":
            # Rare events may be too few to see, and they are what the estimate rests on.
            radius = max(radius, own.events.passed_by(sigma))
        return max(radius, tuning.TINY)

    def _width(self, own: Own, sigma: float) -> float:
        """The square of the Hessian's radius."""
        clipped = max(tuning.CLIPPED_PER_SIGMA * sigma, tuning.MIN_SIGMA)
        width = own.widths.passed_by(clipped) * self.pilot.count / self.people
        if self._widths is not None:
            seen = self._widths.passed_by(min(clipped, tuning.MAX_CLIPPED * self.people))
            # The histogram's cells are coarse, so the pilot may place the radius near them.
            width = float(np.clip(width, seen / tuning.PILOT_SAY, seen * tuning.PILOT_SAY))
        free = min(tuning.FREE_HESSIAN_NOISE / self.pilot.size / sigma, tuning.MAX_FREE**2 / self.people)
        return max(width, free * own.widths.total, tuning.TINY)
