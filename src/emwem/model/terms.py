"""The terms of the model p(x) ~ exp(sum over terms S of theta_S[x_S]).

There is a term for every measured marginal and for every subset of one. All their tables lie in one flat array.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.marginals import Domain, Layout, Marginal

Flat = NDArray[np.float32]
"""One value for each cell of each term."""


MANY_CELLS = 60_000
"""Below this, work on a flat array is not worth waking another thread for."""
_SHORT_LOOP = 8
"""A loop of fewer turns is too short to vectorise."""


@functools.lru_cache(maxsize=2**14)
def subsets(marginal: Marginal) -> tuple[Marginal, ...]:
    """The non-empty subsets of `marginal`, from single columns up to the whole."""
    return tuple(subset for size in range(1, len(marginal) + 1) for subset in combinations(marginal, size))


@dataclass(frozen=True, eq=False)
class Terms:
    """The model's terms, where each lies in a flat array, and which contain which."""

    domain: Domain
    layout: Layout
    position: dict[Marginal, int]
    maximal_terms: NDArray[np.int64]
    """Positions of the terms that no other contains. Only these are looked up row by row; the rest fold into them."""
    nested: NDArray[np.int64]
    """A row for each term and each axis that it can lose, largest terms first: the term's start, the start of the
    term without that axis, the term's shape seen as three axes (the cells before that one, along it and after it),
    and the axis's column."""
    folds: NDArray[np.int64]
    """For each term that is not maximal, smallest first, the row of `nested` for the term that it folds into."""

    @classmethod
    def of(cls, domain: Domain, marginals: Iterable[Marginal]) -> "Terms":
        """Terms in order of first mention, so that further marginals only add to the end of a flat array."""
        ordered = list(dict.fromkeys(chain.from_iterable(map(subsets, marginals))))
        layout = Layout.of(domain, ordered)
        position = {term: k for k, term in enumerate(ordered)}
        starts = layout.starts.tolist()
        nested, parents = [], {}
        for k in sorted(range(len(ordered)), key=lambda k: (len(ordered[k]), starts[k + 1] - starts[k]), reverse=True):
            for inner, shape in _inner_terms(ordered[k], layout.shapes[k]):
                nested.append((starts[k], starts[position[inner]], *shape))
                parents[inner] = nested[-1]
        maximal = np.array([k for k, term in enumerate(ordered) if term not in parents], np.int64)
        folds = [parents[term] for term in sorted(parents, key=len)]
        return cls(domain, layout, position, maximal, *(np.array(t, np.int64).reshape(-1, 6) for t in (nested, folds)))

    def including(self, marginal: Marginal) -> "Terms":
        return self if marginal in self.position else Terms.of(self.domain, [*self.layout.marginals, marginal])

    def zeros(self) -> Flat:
        return np.zeros(self.layout.cells, np.float32)

    def extended(self, flat: Flat) -> Flat:
        """A copy of an array that was made for fewer terms, with zeros for those added since."""
        return np.concatenate([flat, np.zeros(self.layout.cells - len(flat), np.float32)], dtype=np.float32)

    def table(self, flat: Flat, term: Marginal) -> Flat:
        """A view of one term's cells, with an axis for each column."""
        k = self.position[term]
        return flat[self.layout.starts[k] : self.layout.starts[k + 1]].reshape(self.layout.shapes[k])

    def folded(self, flat: Flat, spare: int = 0) -> Flat:
        """A copy in which the maximal terms alone give each row the same sum as all the tables of `flat`.

        It ends in `spare` zeros.
        """
        folded = np.concatenate([flat, np.zeros(spare, flat.dtype)])
        _fold(folded, self.folds)
        return folded

    def totalled(self, flat: Flat) -> Flat:
        """A copy in which each cell is the sum of itself and the matching cell of every term inside its own."""
        totalled = flat.copy()
        _fold(totalled, self.nested[np.argsort(self.nested[:, 5], kind="stable")])
        return totalled

    def fill_in(self, counts: Flat) -> Flat:
        """Given counts in the maximal terms and zeros elsewhere, add up the other terms' counts in place."""
        _fill_in(counts, self.folds)
        return counts

    def gathered(self, flat: Flat) -> Flat:
        """A copy in which each cell is added, level by level, to the matching cells of the terms inside its own."""
        gathered = flat.copy()
        _fill_in(gathered, self.nested[::-1].copy())
        return gathered


@functools.lru_cache(maxsize=2**14)
def _inner_terms(term: Marginal, shape: tuple[int, ...]) -> list[tuple[Marginal, tuple[int, int, int, int]]]:
    """For each axis that a term can lose: the term without it, and the last four entries of its row in `nested`."""
    return [
        (term[:axis] + term[axis + 1 :], (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), column))
        for axis, column in enumerate(term if len(term) > 1 else ())
    ]


@kernel
def dot(left: Flat, right: Flat) -> float:
    # Not BLAS, whose idle threads would spin on the cores that the kernels need.
    total = 0.0
    for start in range(0, len(left), 1024):
        a, b, part = left[start : start + 1024], right[start : start + 1024], np.float32(0)
        for i in range(len(a)):
            part += a[i] * b[i]
        total += float(part)
    return total


# The next two kernels put the longer loop innermost. Unsigned indices spare Numba's check for negative ones.


@kernel
def spread_along(outer: Flat, inner: Flat, before: int, size: int, after: int) -> None:
    """outer[i, :, j] += inner[i, j]"""
    for i in range(before):
        if after == 1:
            value = inner[i]
            for code in range(size):
                outer[np.uint64(i * size + code)] += value
        elif after < _SHORT_LOOP:
            for j in range(after):
                value = inner[i * after + j]
                for code in range(size):
                    outer[np.uint64((i * size + code) * after + j)] += value
        else:
            for code in range(size):
                for j in range(after):
                    outer[np.uint64((i * size + code) * after + j)] += inner[np.uint64(i * after + j)]


@kernel
def sum_along(outer: Flat, inner: Flat, before: int, size: int, after: int) -> None:
    """inner[i, j] += sum of outer[i, :, j]"""
    for i in range(before):
        if after == 1:
            total = np.float32(0)
            for code in range(size):
                total += outer[np.uint64(i * size + code)]
            inner[i] += total
        elif after < _SHORT_LOOP:
            for j in range(after):
                total = np.float32(0)
                for code in range(size):
                    total += outer[np.uint64((i * size + code) * after + j)]
                inner[i * after + j] += total
        else:
            for code in range(size):
                for j in range(after):
                    inner[np.uint64(i * after + j)] += outer[np.uint64((i * size + code) * after + j)]


@kernel
def _fold(flat: Flat, folds: NDArray[np.int64]) -> None:
    for k in range(len(folds)):
        outer, inner, before, size, after = folds[k, 0], folds[k, 1], folds[k, 2], folds[k, 3], folds[k, 4]
        spread_along(flat[outer:], flat[inner:], before, size, after)


@kernel
def _fill_in(flat: Flat, folds: NDArray[np.int64]) -> None:
    for k in range(len(folds) - 1, -1, -1):
        outer, inner, before, size, after = folds[k, 0], folds[k, 1], folds[k, 2], folds[k, 3], folds[k, 4]
        sum_along(flat[outer:], flat[inner:], before, size, after)
