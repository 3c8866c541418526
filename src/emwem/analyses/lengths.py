"""From a noisy histogram of people's lengths: where to clip, and how much that cuts off.

Clipping is safe only where a few dozen people are left, and noise hides so few. So the tail is continued past the last
cell that can be seen, by each of a grid of laws, weighted by how well they suit the cells around it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from emwem.analyses import tuning
from emwem.coding.equations import EDGES
from emwem.coding.text import Floats, Integers

_PER_DOUBLING = 8
_DOUBLINGS = 12


@dataclass(frozen=True, eq=False)
class Lengths:
    grid: Floats
    beyond: Floats
    """For each law, how many people are longer than each length of the grid."""
    chances: Floats
    people: float
    is_seen: bool
    """Whether the histogram reached around the lengths, and any cell stood out from the noise."""

    @classmethod
    def of(cls, noisy: Integers, sigma: float, radius: float) -> Self:
        counts, sigma = noisy.astype(np.float64), max(sigma, tuning.MIN_COUNT_SIGMA)
        seen = counts > tuning.SEEN_SIGMAS * sigma
        seen[1:] |= seen[:-1] & (counts[1:] > tuning.NEXT_SIGMAS * sigma)
        top = int(np.flatnonzero(seen)[-1]) if seen.any() else len(EDGES) - 8
        edges = radius * np.append(EDGES[0] / 2, EDGES)

        # In doublings u from the top cell's lower edge, the share beyond falls as 2 ** -(index u + growth u ** 2 / 2).
        indices, growths = (each.reshape(-1, 1) for each in np.meshgrid(tuning.TAIL_INDICES, tuning.TAIL_GROWTHS))
        doublings = np.arange(_DOUBLINGS * _PER_DOUBLING + 1) / _PER_DOUBLING
        shares = 2.0 ** -(indices * doublings + growths * doublings**2 / 2)
        cells = -np.diff(shares[:, ::_PER_DOUBLING], axis=1)[:, : len(counts) - top]
        sizes = np.maximum(cells @ counts[top:][:_DOUBLINGS] / (cells**2).sum(axis=1), sigma)[:, None]
        expected = sizes * cells
        misfits = ((counts[top:][:_DOUBLINGS] - expected) ** 2 / (sigma**2 + (tuning.TAIL_MISFIT * expected) ** 2)).sum(
            1
        )
        if top and counts[top - 1] > 2 * max(counts[top], sigma):
            # Tails seldom get heavier further out.
            fall = math.log2(counts[top - 1] / max(counts[top], sigma))
            misfits += (np.minimum(indices[:, 0] - fall, 0) / tuning.TAIL_SLACK) ** 2
        chances = np.exp((misfits.min() - misfits) / 2)

        below = np.where(seen, counts, 0)[:top]
        at_edges = np.log(sizes + np.append(np.cumsum(below[::-1])[::-1], 0))
        fine = np.arange(top * _PER_DOUBLING) / _PER_DOUBLING
        inner = at_edges[:, fine.astype(int)] * (1 - fine % 1) + at_edges[:, fine.astype(int) + 1] * (fine % 1)
        grid = np.append(edges[0] * 2**fine, edges[top] * 2**doublings)
        beyond, chances = np.hstack([np.exp(inner), sizes * shares]), chances / chances.sum()
        return cls(grid, beyond, chances, float(chances @ beyond[:, 0]), bool(seen.any() and 0 < top < len(EDGES)))

    def passed_by(self, people: float) -> float:
        """The length that so many people exceed."""
        return float(np.interp(-people, -(self.chances @ self.beyond), self.grid))

    def excess(self, radius: float) -> float:
        """What clipping there cuts off, in all. No direction is biased by more."""
        return float(np.interp(radius, self.grid, self._excesses()))

    def best_radius(self, noise_per_radius: float) -> float:
        errors = np.hypot(noise_per_radius * self.grid, tuning.BIAS_PER_EXCESS * self._excesses())
        return float(self.grid[np.argmin(errors)])

    @property
    def root_sum_of_squares(self) -> float:
        """Of the bulk alone."""
        squares = np.minimum(self.grid, self.passed_by(self.people / 50)) ** 2
        return math.sqrt(np.diff(squares, prepend=0) @ (self.chances @ self.beyond))

    def _excesses(self) -> Floats:
        parts = (self.beyond[:, 1:] + self.beyond[:, :-1]) / 2 * np.diff(self.grid)
        return np.append(np.sqrt(self.chances @ np.cumsum(parts[:, ::-1], axis=1)[:, ::-1] ** 2), 0)
