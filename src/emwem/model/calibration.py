"""Calibration, as in survey sampling: the least change to rows' chances that gives some sums their wanted values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Features = NDArray[np.float32]
"""An array row for each feature, and a column for each row of the table."""

_MAX_STEPS, _LINE_STEPS = 40, 3
_TOLERANCE = 1e-3
"""Of the squared gap, in sampling variances."""
_POLISHES = 3


class Calibration(NamedTuple):
    """A row with features g has the chance clip(start + rate * multipliers . g, 0, 1).

    That minimises the chi-square distance from `start`, plus each sum's squared miss over its `slack`.
    """

    features: Features
    rates: NDArray[np.float32]
    slack: Floats
    inverse: Floats
    """Of the Hessian, roughly. It only sets the pace."""

    def chances(self, start: NDArray[np.float32], multipliers: Floats) -> NDArray[np.float32]:
        return np.clip(start + self.rates * (multipliers.astype(np.float32) @ self.features), 0, 1)

    def solve(self, start: NDArray[np.float32], change: Floats) -> Floats:
        """The multipliers that change the sums by so much, by conjugate gradients on the convex dual."""
        multipliers, direction, before = np.zeros((3, len(change)))
        free, size = start.copy(), np.inf
        for _ in range(_MAX_STEPS):
            gap = change - self.features @ (np.clip(free, 0, 1) - start) - self.slack * multipliers
            eased = self.inverse @ gap
            if gap @ eased < _TOLERANCE:
                break
            direction = eased + max(0.0, float(eased @ (gap - before)) / size) * direction
            direction = direction if direction @ gap > 0 else eased
            before, size = gap, float(gap @ eased)
            pushes = direction.astype(np.float32) @ self.features
            slope, bend = float(direction @ gap), float(direction @ (self.slack * direction))
            length = _length(free, pushes, self.rates, slope, bend)
            multipliers += length * direction
            free += np.float32(length) * self.rates * pushes
        return multipliers

    def rounded(self, chances: NDArray[np.float32], count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Exactly `count` rows, whose sums are nearly those expected. Each draw's error is calibrated away in turn."""
        drawn = _drawn(chances, count, rng)
        for _ in range(_POLISHES):
            start = drawn.astype(np.float32)
            drawn = _drawn(self.chances(start, self.solve(start, self.features @ (chances - start))), count, rng)
        return drawn


def _length(
    free: NDArray[np.float32], pushes: NDArray[np.float32], rates: NDArray[np.float32], slope: float, bend: float
) -> float:
    """Where the dual is least along a direction: the root of a falling function, by secants inside a bracket."""
    moves, now = rates * pushes, np.clip(free, 0, 1)
    low, high = (0.0, slope), None
    length = 2 * slope / (float(moves @ pushes) + bend)
    for _ in range(_LINE_STEPS):
        left = slope - float(pushes @ (np.clip(free + np.float32(length) * moves, 0, 1) - now)) - bend * length
        if abs(left) < 0.1 * slope:
            break
        low, high = ((length, left), high) if left > 0 else (low, (length, left))
        if high is None:
            length *= slope / max(slope - left, slope / 8)
        else:
            length = low[0] + (high[0] - low[0]) * low[1] / (low[1] - high[1])
    return length


def _drawn(chances: NDArray[np.float32], count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """A systematic sample, made up or cut to `count` rows by those that were most in doubt."""
    drawn = np.diff(np.floor(np.cumsum(chances, dtype=np.float64) + rng.random()), prepend=0) > 0
    if excess := int(drawn.sum()) - count:
        among = np.flatnonzero(drawn == (excess > 0))
        doubts = np.abs(chances[among] - drawn[among]) + 1e-9 * rng.random(len(among))
        drawn[among[np.argpartition(-doubts, abs(excess) - 1)[: abs(excess)]]] = excess < 0
    return drawn
