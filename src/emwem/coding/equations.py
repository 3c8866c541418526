"""One person's share of a regression's estimating equations, clipped and in fixed point.

At public coefficients, a row has a residual r, a weight w (the slope of its mean), and terms that a public matrix
whitens to z. A survival time counts as one Poisson row for each piece of time that it reaches. A person then adds

- to the *score*, s: the sum of r z over their rows, cut to a length of at most `score_radius`;
- to the *meat* of the sandwich, the products of s with itself;
- to the *Hessian*, the products of u = sqrt(w) z with itself, for each of their rows, where all their u are cut by one
  factor so that the squared lengths add up to at most `hessian_radius` squared; and
- 1 to a histogram of each of those two lengths, as they were before the cut.

Sensitivity in L2. `_cut` counts in units such that the radius is SCORE_UNITS or ROOT_UNITS. It divides by a length that
is too long by far more than floats can err, and rounds towards zero, so its bound is exact. Products are 5 u[j]^2 and
7 u[j] u[k] for j < k, whose length is at most 5 |u|^2, as in `coding.moments`. So a person's come to at most
PRODUCT_UNITS. All this holds whatever the public parameters are.

A matrix product in floats may round one row differently according to the rows around it. So rows are whitened one at a
time, and the only matrix products are of whole numbers small enough for doubles to add exactly.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from emwem._kernels import blocks, kernel
from emwem.coding.design import Rows
from emwem.coding.moments import DIAGONAL, OFF_DIAGONAL
from emwem.coding.text import Floats, Integers

Each = TypeVar("Each")

SCORE_UNITS, ROOT_UNITS = 2**26, 2**14
PRODUCT_UNITS = DIAGONAL * ROOT_UNITS**2
"""With these, the sums of two billion people do not overflow."""
EDGES = 2.0 ** np.arange(-9, 7)
"""Of the histograms' cells: multiples of the score's radius, or of the square of the Hessian's."""
_MAX_WIDTH = 5
"""A person who passes the Hessian's clip by more than this weighs less in the score too, or steps would overshoot."""
_MAX_EXPONENT = 50.0
_MIN_RADIUS = 1e-100
_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True, eq=False)
class Clock:
    """Turns a survival time into exposure, in pieces that each have a baseline hazard of their own."""

    times: Floats
    hazards: Floats
    """A guess at the cumulative hazard at each of `times`."""
    cuts: Floats
    """The last time of each piece but the last."""
    tick: float
    """Times closer than this are tied. An event is exposed for half its last tick, which is near to Efron's rule."""

    def __post_init__(self) -> None:
        # Unsorted, a search would start from where the row before had ended.
        if not all((np.diff(each) >= 0).all() for each in (self.times, self.cuts)):
            raise ValueError("The clock's times are out of order.")
        self.pieces(np.ones(1), np.ones(1))

    def pieces(self, times: Floats, events: Floats) -> tuple[Integers, Integers, Floats, Floats]:
        """For each piece that each row reaches: the row, the piece, the event if it ends there, and the exposure."""
        last = np.searchsorted(self.cuts, times)
        rows, pieces = np.nonzero(np.arange(len(self.cuts) + 1) <= last[:, None])
        now, before = (np.interp(at, self.times, self.hazards) for at in (times, times - self.tick))
        ends = np.concatenate([[0], np.interp(self.cuts, self.times, self.hazards), [np.inf]])
        exposures = np.minimum((now - events * (now - before) / 2)[rows], ends[pieces + 1]) - ends[pieces]
        return rows, pieces, events[rows] * (pieces == last[rows]), np.maximum(exposures, 0)


class Parts(NamedTuple, Generic[Each]):
    """Something for each of the sums."""

    score: Each
    hessian: Each
    meat: Each
    score_lengths: Each
    hessian_lengths: Each


BOUNDS = Parts(SCORE_UNITS, PRODUCT_UNITS, PRODUCT_UNITS, 1, 1)
"""The most that a person adds to each part, in L2."""


@dataclass(frozen=True, eq=False)
class Probe:
    """The public parameters. Any pieces of time come before the terms."""

    family: str
    clock: Clock | None
    centres: Floats
    """Taken from the terms first."""
    coefficients: Floats
    whitening: Floats
    """A row for each coefficient."""
    score_radius: float
    hessian_radius: float
    with_meat: bool

    def __post_init__(self) -> None:
        size = len(self.centres) + (0 if self.clock is None else len(self.clock.cuts) + 1)
        if not (
            (self.coefficients.shape, self.whitening.shape) == ((size,), (size, size))
            and all(each.dtype == np.float64 for each in (self.centres, self.coefficients, self.whitening))
            and self.score_radius >= _MIN_RADIUS
            and self.hessian_radius >= _MIN_RADIUS
        ):
            raise ValueError("The probe's parts do not suit each other.")

    @property
    def sizes(self) -> list[int]:
        """Of the `Parts`."""
        size = len(self.coefficients)
        return [size, *2 * [size * (size + 1) // 2], *2 * [len(EDGES) + 1]]

    def sums(self, rows: Rows, owners: Integers | None, copies: Floats | None = None) -> Integers:
        """The `Parts`, end to end. `owners` numbers each row's person, and without it each row is one.

        A row counts as so many `copies` before its person is cut, so they change no bound.
        """
        runs = _whole_people(rows, owners, np.ones(len(rows.y)) if copies is None else copies)
        with np.errstate(all="ignore"):
            return sum(itertools.starmap(self._sums, runs), np.zeros(sum(self.sizes), np.int64))

    def _sums(self, x: Floats, y: Floats, times: Floats, copies: Floats, owners: Integers) -> Integers:
        matrix, pieces = np.column_stack([self.whitening, self.coefficients]), len(self.whitening) - len(self.centres)
        people, exposures = int(owners[-1]) + 1, np.ones(1)
        _project(x, self.centres, matrix[pieces:].copy(), z := np.zeros((len(x), matrix.shape[1])))
        if self.clock is not None:
            rows, piece, y, exposures = self.clock.pieces(times, y)
            z, owners, copies = z[rows] + matrix[piece], owners[rows], copies[rows]
        means, weights = means_and_slopes(self.family, z[:, -1].copy(), exposures)
        scores, roots = np.zeros((people, len(matrix))), np.zeros((len(z), len(matrix)))
        _weigh(z, (y - means) * copies, owners, scores)
        _weigh(z, np.sqrt(weights * copies), np.arange(len(z)), roots)
        _cut(roots, owners, float(self.hessian_radius), ROOT_UNITS, root_squares := np.zeros(people))
        widths = root_squares / self.hessian_radius / self.hessian_radius
        if (far := np.flatnonzero(widths > _MAX_WIDTH)).size:
            scores[far] *= _MAX_WIDTH / widths[far, None]
        _cut(scores, np.arange(people), float(self.score_radius), SCORE_UNITS, score_squares := np.zeros(people))
        hessian = _products(roots)
        meat = _products(np.trunc(scores * (ROOT_UNITS / SCORE_UNITS))) if self.with_meat else 0 * hessian
        lengths = np.sqrt(score_squares) / self.score_radius * np.maximum(widths / _MAX_WIDTH, 1), widths
        counts = [np.bincount(np.searchsorted(EDGES, each), minlength=len(EDGES) + 1) for each in lengths]
        return np.concatenate([scores.astype(np.int64).sum(axis=0), hessian, meat, *counts])


def load_kernels() -> None:
    """Run each kernel once, on a made-up row."""
    one = np.ones((1, 1))
    Probe("poisson", None, one[0], one[0], one, 1.0, 1.0, False).sums(Rows(one, one[0], None, one[0] > 0), None)


def means_and_slopes(family: str, linear: Floats, exposures: Floats) -> tuple[Floats, Floats]:
    """Each row's expected outcome, and how fast that rises with its linear predictor."""
    if family == "least_squares":
        return linear, np.ones(len(linear))
    rates = np.exp(np.clip(linear, -_MAX_EXPONENT, _MAX_EXPONENT)) * exposures
    return (rates / (1 + rates), rates / (1 + rates) ** 2) if family == "logistic" else (rates, rates)


def symmetric(products: Integers, size: int) -> Floats:
    """The matrix that these products stand for, in squares of the radius."""
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = products
    return (upper + upper.T) / np.where(np.eye(size), 2 * DIAGONAL, OFF_DIAGONAL) / ROOT_UNITS**2


def _products(vectors: Floats) -> Integers:
    parts = (vectors[start:stop] for start, stop in blocks(len(vectors), 2**53 // ROOT_UNITS**2))
    gram = sum((part.T @ part).astype(np.int64) for part in parts)
    size = vectors.shape[1]
    return np.asarray((gram * np.where(np.eye(size), DIAGONAL, OFF_DIAGONAL))[np.triu_indices(size)])


def _whole_people(
    rows: Rows, owners: Integers | None, copies: Floats
) -> Iterator[tuple[Floats, Floats, Floats, Floats, Integers]]:
    """Runs of rows that fit in the cache, each with its people numbered from 0."""
    count, times = len(rows.y), rows.y if rows.time is None else rows.time
    order = None if owners is None else np.argsort(owners, kind="stable")
    people = np.arange(count) if owners is None else np.unique(owners[order], return_inverse=True)[1]
    starts = np.unique(np.searchsorted(people, people[::_ROWS_AT_ONCE]))
    for start, stop in itertools.pairwise([*starts, count]):
        at = slice(start, stop) if order is None else order[start:stop]
        yield np.array(rows.x[at], order="C"), rows.y[at], times[at], copies[at], people[start:stop] - people[start]


@kernel
def _project(x: Floats, centres: Floats, matrix: Floats, out: Floats) -> None:
    for row in range(len(x)):
        for j in range(len(centres)):
            value = x[row, j] - centres[j]
            if value != 0:  # Most indicators are.
                for k in range(out.shape[1]):
                    out[row, k] += value * matrix[j, k]


@kernel
def _weigh(z: Floats, weights: Floats, places: Integers, out: Floats) -> None:
    for row in range(len(z)):
        place, weight = places[row], weights[row]
        for k in range(out.shape[1]):
            out[place, k] += weight * z[row, k]


@kernel
def _cut(vectors: Floats, owners: Integers, radius: float, units: int, squares: Floats) -> None:
    """Turn vectors into whole units, with each owner's together at most `units` long. What overflows counts as 0."""
    for row in range(len(vectors)):
        square = 0.0
        for k in range(vectors.shape[1]):
            square += vectors[row, k] * vectors[row, k]
        squares[owners[row]] += square
    for row in range(len(vectors)):
        square = squares[owners[row]]
        factor = units * (1 - 2.0**-20) / max(math.sqrt(square), radius)
        for k in range(vectors.shape[1]):
            vectors[row, k] = np.trunc(vectors[row, k] * factor) if square < 1e300 else 0.0
