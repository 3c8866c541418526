"""Coded tables, their marginals, and the workload of marginals that a release tries to get right."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Marginal = tuple[int, ...]
"""Positions of columns, ascending."""

Codes = NDArray[np.uint16]
"""A coded table, one array row for each column: shape (columns, rows), C-contiguous."""

MAX_CODES = 2**16 - 1

MAX_TRIPLES = 2_300
"""All the triples of 25 columns: the most that are offered in a round, measured together, or certified."""

WIDTH = 3
_WEIGHTS = (2, 5, 6)
_FAVOUR = 2


@dataclass(frozen=True)
class Domain:
    """The modelled columns. Column j takes the codes 0 to sizes[j] - 1."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    def shape(self, marginal: Marginal) -> tuple[int, ...]:
        return tuple(map(self.sizes.__getitem__, marginal))

    def cells(self, marginal: Marginal) -> int:
        return math.prod(map(self.sizes.__getitem__, marginal))


@dataclass(frozen=True, eq=False)
class Measurement:
    """Noisy counts of a marginal, with one axis for each column. Publishable."""

    columns: Marginal
    counts: NDArray[np.float64]
    variance: NDArray[np.float64]
    """Of each cell's noise; broadcasts to `counts`. It differs by cell only in one-way counts from discovery."""

    def merged(self, other: "Measurement") -> "Measurement":
        """The average with another measurement of the same marginal, weighted by inverse variance."""
        share = self.variance / (self.variance + other.variance)
        return Measurement(self.columns, self.counts + share * (other.counts - self.counts), share * other.variance)


@dataclass(frozen=True, eq=False)
class Forbidden:
    """The cells of a marginal that no row may fall in."""

    columns: Marginal
    cells: NDArray[np.bool_]


@dataclass(frozen=True)
class Workload:
    """All marginals of three columns, with more weight on those that the steward named."""

    domain: Domain
    keep: tuple[Marginal, ...] = ()
    target: int | None = None

    @property
    def width(self) -> int:
        return min(WIDTH, len(self.domain))

    def __len__(self) -> int:
        return math.comb(len(self.domain), self.width)

    def marginals(self, most: int, rng: np.random.Generator) -> list[Marginal]:
        """All the workload's marginals or, if there are more than `most`, a uniform sample without repeats."""
        columns = len(self.domain)
        if len(self) <= 4 * most:
            every = list(combinations(range(columns), self.width))
            return every if len(every) <= most else [every[k] for k in np.sort(rng.choice(len(every), most, False))]
        chosen: set[Marginal] = set()
        while len(chosen) < most:
            draws = np.sort(rng.integers(columns, size=(most - len(chosen), self.width)), axis=1)
            chosen.update(map(tuple, draws[(np.diff(draws, axis=1) > 0).all(axis=1)].tolist()))
        return sorted(chosen)

    def weight(self, marginal: Marginal) -> int:
        """How much an error in `marginal` matters: the more columns it has, the more of the workload it touches."""
        return _WEIGHTS[min(len(marginal), WIDTH) - 1] * (_FAVOUR if self.target in marginal else 1)
