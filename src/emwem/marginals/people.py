"""Counts in which each person's own are scaled down to a norm.

A person's rows spread over a marginal's cells, so their L2 norm is nearer the root of their number than the number.
Each row of a person weighs the same whole number of units: the most, up to ROW, that keeps the norm of that person's
counts within the limit. It follows from that person's rows alone, so adding a person moves the total by at most the
limit in L2, exactly. The same functions serve real people, inside the curator, and synthetic ones.
"""

import math

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.marginals.counting import Layout, locate
from emwem.marginals.domain import Codes, Domain, Marginal

ROW = 1024
"""The units in a row of full weight."""
MAX_NORM = 2**20
"""With it no square overflows."""

People = NDArray[np.int64]
"""The number of each row's person, ascending."""


def limit_of(norm: float) -> int:
    """A norm in whole units."""
    if not 1 <= norm <= MAX_NORM:
        raise ValueError(f"A norm lies from 1 to {MAX_NORM}.")
    return math.floor(norm * ROW)


def clipped_units(codes: Codes, people: People, domain: Domain, marginal: Marginal, limit: int) -> NDArray[np.int64]:
    """A marginal's counts in units, with each person's cut to an L2 norm of `limit` units."""
    cells, size = _cells(codes, domain, marginal), domain.cells(marginal)
    units = np.zeros(size, np.int64)
    _add_clipped(cells, _squares(cells, people, size), limit, units)
    return units.reshape(domain.shape(marginal))


def clipped_counts(
    codes: Codes, people: People, domain: Domain, marginal: Marginal, norm: float
) -> NDArray[np.float64]:
    """The same in rows."""
    return clipped_units(codes, people, domain, marginal, limit_of(norm)) / ROW


def squared_norms(codes: Codes, people: People, domain: Domain, marginal: Marginal) -> NDArray[np.int64]:
    """Of the counts of each person who has rows."""
    return _squares(_cells(codes, domain, marginal), people, domain.cells(marginal))[first_rows(people)]


def norms(codes: Codes, people: People, domain: Domain, marginal: Marginal) -> NDArray[np.float64]:
    return np.sqrt(squared_norms(codes, people, domain, marginal))


def first_rows(people: People) -> NDArray[np.intp]:
    """Where each person's rows start."""
    return np.flatnonzero(np.diff(people, prepend=-1))


def _cells(codes: Codes, domain: Domain, marginal: Marginal) -> NDArray[np.uint32]:
    layout, cells = Layout.of(domain, [marginal]), np.zeros(codes.shape[1], np.uint32)
    if marginal:
        locate(np.require(codes, np.uint16, ["C", "W"]), 0, layout.columns[0], layout.strides[0], 0, cells)
    return cells


def _squares(cells: NDArray[np.uint32], people: People, size: int) -> NDArray[np.int64]:
    """For each row, the squared norm of its person's counts."""
    if len(people) != len(cells) or (people[1:] < people[:-1]).any():
        raise ValueError("Each row needs a person, and each person's rows must be together.")
    squares = np.empty(len(cells), np.int64)
    _fill_squares(cells, np.require(people, np.int64, ["C", "W"]), np.zeros(size, np.int64), squares)
    return squares


@kernel
def _fill_squares(
    cells: NDArray[np.uint32], people: People, own: NDArray[np.int64], squares: NDArray[np.int64]
) -> None:
    start = 0
    while start < len(cells):
        stop, square = start, 0
        while stop < len(cells) and people[stop] == people[start]:
            square += 2 * own[cells[stop]] + 1
            own[cells[stop]] += 1
            stop += 1
        for row in range(start, stop):
            own[cells[row]], squares[row] = 0, square
        start = stop


@kernel
def _add_clipped(cells: NDArray[np.uint32], squares: NDArray[np.int64], limit: int, units: NDArray[np.int64]) -> None:
    square, weight = 0, 0
    for row in range(len(cells)):
        if squares[row] != square:
            square = squares[row]
            most = limit * limit // square
            weight = min(ROW, int(math.sqrt(most)) + 1)  # The float is only a first guess.
            while weight * weight > most:
                weight -= 1
        units[cells[row]] += weight
