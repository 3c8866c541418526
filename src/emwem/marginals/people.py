"""Counts in which each person's own are scaled down to a norm.

A person's rows spread over a marginal's cells, so their L2 norm is nearer the root of their number than the number.
Each row of a person weighs the same whole number of units: the most, up to ROW, that keeps the norm of that person's
counts within the limit. It follows from that person's rows alone, so adding a person moves the total by at most the
limit in L2, exactly. The same functions serve real people, inside the curator, and synthetic ones.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.marginals.counting import Layout, locate
from emwem.marginals.domain import Codes, Domain, Marginal

ROW = 1024
"""The units in a row of full weight."""
MAX_NORM = 2**20
"""With it, and as many rows to a person at most, no square overflows."""

People = NDArray[np.int64]
"""The number of each row's person, ascending."""


def limit_of(norm: float) -> int:
    """A norm in whole units."""
    if not 1 <= norm <= MAX_NORM:
        raise ValueError(f"A norm lies from 1 to {MAX_NORM}.")
    return math.floor(norm * ROW)


def clipped_units(
    codes: Codes, people: People, domain: Domain, marginal: Marginal, limit: int, less: int = 0
) -> NDArray[np.int64]:
    """A marginal's counts in units, with each person's cut to an L2 norm of `limit` units.

    First each person's rows lose weight evenly, until together they weigh `less` rows less.
    """
    cells, size = cells_of(codes, domain, marginal), domain.cells(marginal)
    units = np.zeros(size, np.int64)
    _add_clipped(cells, _checked(people, cells), limit, less, np.zeros(size, np.int64), units)
    return units.reshape(domain.shape(marginal))


def clipped_counts(
    codes: Codes, people: People, domain: Domain, marginal: Marginal, norm: float
) -> NDArray[np.float64]:
    """The same in rows."""
    return clipped_units(codes, people, domain, marginal, limit_of(norm)) / ROW


def squared_norms(codes: Codes, people: People, domain: Domain, marginal: Marginal) -> NDArray[np.int64]:
    """Of the counts of each person who has rows."""
    cells, squares = cells_of(codes, domain, marginal), np.empty(len(people), np.int64)
    return squares[: _fill_squares(cells, _checked(people, cells), np.zeros(domain.cells(marginal), np.int64), squares)]


def norms(codes: Codes, people: People, domain: Domain, marginal: Marginal) -> NDArray[np.float64]:
    return np.sqrt(squared_norms(codes, people, domain, marginal))


def first_rows(people: People) -> NDArray[np.intp]:
    """Where each person's rows start."""
    return np.flatnonzero(np.diff(people, prepend=-1))


def edges_of(people: People) -> NDArray[np.intp]:
    """Where each person's rows start, and where the last one's end."""
    return np.append(first_rows(people), len(people))


def blocks_of_people(people: People, size: int) -> Iterator[tuple[int, int]]:
    """Starts and stops that cut the rows into runs of about `size`, each of whole people."""
    firsts = first_rows(people)
    return pairwise([*firsts[first_rows(firsts // size)], len(people)])


def cells_of(codes: Codes, domain: Domain, marginal: Marginal) -> NDArray[np.uint32]:
    layout, cells = Layout.of(domain, [marginal]), np.zeros(codes.shape[1], np.uint32)
    if marginal:
        locate(np.require(codes, np.uint16, ["C", "W"]), 0, layout.columns[0], layout.strides[0], 0, cells)
    return cells


def _checked(people: People, cells: NDArray[np.uint32]) -> People:
    if len(people) != len(cells) or (people[1:] < people[:-1]).any():
        raise ValueError("Each row needs a person, and each person's rows must be together.")
    return np.require(people, np.int64, ["C", "W"])


@kernel
def _next_person(cells: NDArray[np.uint32], people: People, start: int, own: NDArray[np.int64]) -> tuple[int, int]:
    """Where the person at `start` stops, and the squared norm of their counts. `own` is all zero before and after."""
    stop, square = start, 0
    while stop < len(cells) and people[stop] == people[start]:
        square += 2 * own[cells[stop]] + 1
        own[cells[stop]] += 1
        stop += 1
    for row in range(start, stop):
        own[cells[row]] = 0
    return stop, square


@kernel
def _fill_squares(cells: NDArray[np.uint32], people: People, own: NDArray[np.int64], squares: NDArray[np.int64]) -> int:
    start, count = 0, 0
    while start < len(cells):
        start, squares[count] = _next_person(cells, people, start, own)
        count += 1
    return count


@kernel
def _add_clipped(
    cells: NDArray[np.uint32], people: People, limit: int, less: int, own: NDArray[np.int64], units: NDArray[np.int64]
) -> None:
    start = 0
    while start < len(cells):
        stop, square = _next_person(cells, people, start, own)
        weight = ROW * max(0, stop - start - less) // (stop - start) if less else ROW
        if weight * weight * square > limit * limit:
            weight = int(limit / math.sqrt(square)) + 1  # The float is only a first guess.
            while weight * weight * square > limit * limit:
                weight -= 1
        for row in range(start, stop):
            units[cells[row]] += weight
        start = stop
