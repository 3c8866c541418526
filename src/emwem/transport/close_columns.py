"""What is done for a column that the others nearly fix. `synthesis.close_columns` and `synthesis.fans` say why."""

from typing import Annotated

import numpy as np
from pydantic import Field

from emwem.coding.text import Flags, Floats, Integers
from emwem.transport.scores import Finite

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MAX_BLANK_SLOPES = 0.2
"""A row whose blanks hold more of the slopes says too little, and stays as it is."""

Shares = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], Field(min_length=1)]


class Placing(Finite):
    """Draws a score again inside its bin, from Laplace's law about its regression on the row's other scores.

    A normal law would cut the long tails that real scatter has. The draws are then mapped from the quantiles `before`
    to the column's own, `after`.
    """

    place: int
    slopes: tuple[float, ...]
    intercept: float
    scale: Annotated[float, Field(gt=0)]
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    """The ends of each bin, as scores. Where they are equal, a row stays as it is."""
    before: tuple[float, ...] = ()
    after: tuple[float, ...] = ()

    def suits(self, sizes: list[int]) -> bool:
        return (
            0 <= self.place < len(sizes) == len(self.slopes)
            and len(self.lows) == len(self.highs) == sizes[self.place]
            and len(self.before) == len(self.after) > 0
        )

    def drawn(self, scores: Floats, bins: Integers, blank: Flags, chances: Floats) -> Floats:
        low, high = np.take([self.lows, self.highs], bins, axis=1)
        means = scores @ np.array(self.slopes) + self.intercept
        standard = _truncated((low - means) / self.scale, (high - means) / self.scale, chances)
        drawn = np.clip(means + self.scale * standard, low, high)
        return np.where(self._stays(bins, blank), scores[:, self.place], drawn)

    def mapped(self, drawn: Floats, bins: Integers, blank: Flags) -> Floats:
        ends = np.take([self.lows, self.highs], bins, axis=1)
        return np.where(self._stays(bins, blank), drawn, np.clip(np.interp(drawn, self.before, self.after), *ends))

    def _stays(self, bins: Integers, blank: Flags) -> Flags:
        stays = np.greater_equal(self.lows, self.highs)[bins]
        if blank.any():
            stays |= blank[:, self.place] | (blank @ np.abs(self.slopes) > _MAX_BLANK_SLOPES)
        return np.asarray(stays)


class Fan(Finite):
    """Scales the distance of some scores from their common line, by a factor that varies along it."""

    places: Annotated[tuple[int, ...], Field(min_length=2)]
    direction: tuple[float, ...]
    bends: tuple[tuple[float, ...], tuple[float, ...], tuple[float, ...]]
    """Each score on the line, as a polynomial in the place along `direction`, highest power first."""
    knots: Annotated[tuple[float, ...], Field(min_length=1)]
    factors: tuple[Annotated[float, Field(gt=0)], ...]

    def suits(self, d: int) -> bool:
        return (
            all(0 <= at < d for at in self.places)
            and all(len(each) == len(self.places) for each in (self.direction, *self.bends))
            and len(self.knots) == len(self.factors)
            and sorted(self.knots) == list(self.knots)
        )

    def of(self, scores: Floats) -> Floats:
        own, fanned = scores[:, self.places], scores.copy()
        line = np.vander(along := own @ np.array(self.direction), 3) @ np.array(self.bends)
        fanned[:, self.places] = line + (own - line) * np.interp(along, self.knots, self.factors)[:, None]
        return fanned


class TailShift(Finite):
    """Gives the value at each share `before` of a column's sorted values that at the share `after`."""

    place: int
    before: Shares
    after: Shares

    def suits(self, d: int) -> bool:
        return 0 <= self.place < d and len(self.before) == len(self.after) and sorted(self.after) == list(self.after)

    def of(self, size: int) -> Integers:
        """For each of so many sorted values, the position of the one that takes its place."""
        shares = (np.arange(size) + 0.5) / size
        shifted = shares + np.interp(shares, self.before, np.subtract(self.after, self.before))
        return np.asarray(np.clip(shifted * size, 0, size - 1), np.int64)


def chances_of(units: Integers, place: int) -> Floats:
    """A uniform draw for each row, by a hash of its numbers. So the published rows land just where the fit had them."""
    multipliers = np.random.default_rng(place).integers(2**64, size=(units.shape[1],), dtype=np.uint64)
    mixed = units.astype(np.uint64) @ multipliers + _GOLDEN
    return np.asarray((((mixed ^ mixed >> 32) * _GOLDEN >> 32) + 0.5) / 2**32)


def _truncated(low: Floats, high: Floats, chances: Floats) -> Floats:
    """Quantiles of Laplace's law between two ends. Its tails have no memory, so far ends can start from the peak."""
    nearest = np.clip(0, low, high)
    below, above = np.expm1(low - nearest), -np.expm1(nearest - high)
    masses = below + (above - below) * chances
    return np.asarray(nearest - np.sign(masses) * np.log1p(-np.abs(masses)))
