"""From a noisy histogram of people's lengths: where to clip, and how much that cuts off.

Clipping is harmless only where a few dozen people are left, and noise hides so few. So the tail is continued past the
last cell that can be seen, by each of a grid of laws, weighted by how well they suit the cells around it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from emwem.analyses import tuning
from emwem.coding.equations import EDGES
from emwem.coding.text import Floats, Integers

_PER_DOUBLING = 8
_DOUBLINGS = 12


class Sizes(NamedTuple):
    values: Floats
    weights: Floats

    @property
    def total(self) -> float:
        return float(self.values @ self.weights)

    def passed_by(self, people: float) -> float:
        """The size that so many exceed, or that a small share do if that is fewer."""
        order = np.argsort(-self.values)
        at = np.searchsorted(np.cumsum(self.weights[order]), min(people, tuning.MAX_CLIPPED * self.weights.sum()))
        return float(self.values[order[min(at, len(order) - 1)]])


@dataclass(frozen=True, eq=False)
class Tail:
    """What the pilot's scores suggest of clipping. Noise hides none of them, but they are tamer than the real ones."""

    leans: Floats
    """For each term, its bias as a share of all that is cut off. The rest cancels."""
    lean: float
    """The usual term's. It leaves out ties, as a wider radius would add noise to all terms, and spare few rows."""
    grid: Floats
    excesses: Floats
    bulk: float

    @classmethod
    def of(cls, sizes: Sizes, along: Floats, sigma: float, ties: Floats) -> Self:
        """`along` has each score's part in the direction of each term. `sigma` is the least noise on a count.

        `ties` says how nearly the others fix each term. Real rows that break a tie are long, and pilots have none.
        """
        (values, weights), people = sizes, min(tuning.FAR_PEOPLE * sigma, sizes.weights.sum() / 30)
        people = max(people, tuning.MIN_FAR_ROWS * float(weights.min()))
        far, near = (max(sizes.passed_by(each), tuning.TINY) for each in (people, 3 * people))
        cuts = weights * (1 - far / np.maximum(values, far))
        leans = np.abs(cuts @ along) / (cuts @ values + tuning.TINY)

        # The last few rows of a pilot are often cut short, so its tail is also continued from further in.
        index = math.log(3) / max(math.log(far / near), 0.01)
        if index < tuning.CLIFF:
            index = math.log(3) / max(math.log(max(sizes.passed_by(people / 3), far) / far), 0.01)
        continued = people * _falling(np.array(max(index, tuning.CLIFF)), np.array(tuning.PILOT_GROWTH))
        grid = far * 2 ** (np.arange(-4 * _PER_DOUBLING, len(continued)) / _PER_DOUBLING)
        own = np.cumsum(np.bincount(np.searchsorted(grid, values), weights, len(grid) + 1)[::-1])[-2::-1]
        beyond = np.maximum(own * tuning.PILOT_TAIL, np.pad(continued, (len(grid) - len(continued), 0)))
        bulk = math.sqrt(weights @ np.minimum(values, sizes.passed_by(weights.sum() / 50)) ** 2)
        leans *= 1 + tuning.LEAN_GROWTH * leans
        usual = math.sqrt(np.mean(leans**2) + tuning.MIN_LEAN**2)
        leans = np.hypot(leans, np.maximum(tuning.MIN_LEAN, tuning.TIED_LEAN * ties))
        return cls(leans, usual, grid, _excesses(grid, beyond), bulk + tuning.TINY)


@dataclass(frozen=True, eq=False)
class Lengths:
    top: int
    """The last cell that stands out from the noise."""
    grid: Floats
    beyond: Floats
    """How many people are expected to be longer than each length of the grid."""
    excesses: Floats
    """What clipping at each is expected to cut off in all."""

    @classmethod
    def of(cls, noisy: Integers, sigma: float, radius: float) -> Self | None:
        """None if noise hides every cell."""
        counts, sigma = noisy.astype(np.float64), max(sigma, tuning.MIN_SIGMA)
        seen = counts > tuning.SEEN_SIGMAS * sigma
        if not seen.any():
            return None
        seen[1:] |= seen[:-1] & (counts[1:] > tuning.NEXT_SIGMAS * sigma)
        top, edges = int(np.flatnonzero(seen)[-1]), radius * np.append(EDGES[0] / 2, EDGES)
        tails, chances = _tails(counts[top:], sigma, counts[top - 1] if top else 0)

        inside = np.where(seen, counts, 0)[: top + 1]
        at_edges = np.log(tails[:, :1] + np.append(np.cumsum(inside[::-1])[::-1], 0))
        cells, parts = np.divmod(np.arange((top + 1) * _PER_DOUBLING), _PER_DOUBLING)
        inner = at_edges[:, cells] + (at_edges[:, cells + 1] - at_edges[:, cells]) * parts / _PER_DOUBLING
        beyond = np.hstack([np.exp(inner), tails])
        grid = edges[0] * 2 ** (np.arange(beyond.shape[1]) / _PER_DOUBLING)
        return cls(top, grid, chances @ beyond, _excesses(grid, chances @ beyond))

    @property
    def people(self) -> float:
        return float(self.beyond[0])

    @property
    def is_open(self) -> bool:
        """Whether some lie past the histogram's end."""
        return self.top == len(EDGES)

    def passed_by(self, people: float) -> float:
        """The length that so many people exceed."""
        return float(np.interp(-people, -self.beyond, self.grid))

    def excess(self, radii: Floats) -> Floats:
        """No direction is biased by more."""
        return np.interp(radii, self.grid, self.excesses)

    @property
    def bulk(self) -> float:
        """The root sum of the squared lengths, leaving out the tail."""
        lengths = np.minimum(self.grid, self.passed_by(self.people / 50)) / self.grid[0]
        return float(self.grid[0] * math.sqrt(np.diff(lengths**2, prepend=0) @ self.beyond))


def _excesses(grid: Floats, beyond: Floats) -> Floats:
    return np.append(np.cumsum(((beyond[1:] + beyond[:-1]) / 2 * np.diff(grid))[::-1])[::-1], 0)


def _falling(index: Floats, growth: Floats) -> Floats:
    """The share beyond each step of a tail whose Pareto index grows as the length doubles, as a lognormal's does."""
    doublings = np.arange(_DOUBLINGS * _PER_DOUBLING + 1) / _PER_DOUBLING
    return np.asarray(2.0 ** -(index * doublings + growth * doublings**2 / 2))


def _tails(counts: Floats, sigma: float, before: float) -> tuple[Floats, Floats]:
    """Each law's people beyond each step past the top cell, and its chance. `counts` start at that cell."""
    sizes = np.geomspace(min(sigma / 8, counts[0] / 8), max(min(counts[0], 10 * sigma), 3 * sigma), tuning.TAIL_SIZES)
    size, index, growth = (each.reshape(-1, 1) for each in np.meshgrid(sizes, tuning.TAIL_INDICES, tuning.TAIL_GROWTHS))
    tails = size * _falling(index, growth)
    further = counts[1 : _DOUBLINGS + 1]
    expected = -np.diff(tails[:, ::_PER_DOUBLING], axis=1)[:, : len(further)]
    misfits = ((further - expected) ** 2).sum(axis=1) / sigma**2
    # A tail that has been falling steadily seldom gets much heavier, or stops short.
    fall = np.log2(1 + counts[0] / size[:, 0])
    misfits += (np.minimum(index[:, 0] - np.minimum(fall, tuning.TAIL_MAX_FALL), 0) / tuning.TAIL_SLACK) ** 2
    if before > 1.5 * counts[0]:
        misfits += ((fall - math.log2(before / counts[0])) / tuning.TAIL_STOP) ** 2
    chances = np.exp((misfits.min() - misfits) / 2)
    return tails, chances / chances.sum()
