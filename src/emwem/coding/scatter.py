"""How far a row lies from a public line through the scores of some close columns, summed in bands along that line.

A row with a value in each column falls in one band, and adds a whole number from -RUNGS to RUNGS to that band's sum. So
it moves the sums by at most RUNGS. Its floats come from its own cells alone, by exactly rounded arithmetic, one term at
a time. A row counts only if they are finite.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from emwem.coding.ordered import OrderedColumn
from emwem.coding.rowwise import read_codes
from emwem.coding.search import are_edges
from emwem.coding.text import Floats, Integers

RUNGS = 16


@dataclass(frozen=True, eq=False)
class Line:
    """It may bend, as a parabola does."""

    modelled: tuple[OrderedColumn, ...]
    scores: tuple[Floats, ...]
    """For each column, the score of each code. It is NaN for a blank."""
    axes: Floats
    """A row for each column. The first axis runs along the line, and the others across it."""
    bends: Floats
    """For each axis across, where the line is: a polynomial in the place along it, highest power first."""

    def __post_init__(self) -> None:
        # Checked here, as a missing score would otherwise raise only if some row had its code.
        size = len(self.modelled)
        if (
            [each.shape for each in self.scores] != [(each.size,) for each in self.modelled]
            or (self.axes.shape, self.bends.shape) != ((size, size), (3, size - 1))
            or len({each.name for each in self.modelled if each.anchor is None}) != size
        ):
            raise ValueError("The line does not suit these columns.")

    def of(self, codes: Iterable[Integers]) -> tuple[Floats, Floats]:
        """Each row's place along the line, and its squared distance from it."""
        with np.errstate(all="ignore"):
            terms = zip(self.axes, self.scores, codes, strict=True)
            along, *across = np.asarray(sum(axis[:, None] * scores[own] for axis, scores, own in terms))
            offs = [each - ((a * along + b) * along + c) for each, (a, b, c) in zip(across, self.bends.T, strict=True)]
            return along, sum((each * each for each in offs), np.zeros(len(along)))


@dataclass(frozen=True, eq=False)
class Scatter:
    line: Line
    edges: Floats
    """They cut the line into bands."""
    ladders: Floats
    """For each band, 2 RUNGS squared distances. A row adds the number that it passes, less RUNGS."""

    def __post_init__(self) -> None:
        if not are_edges(self.edges) or self.ladders.shape != (len(self.edges) + 1, 2 * RUNGS):
            raise ValueError("The edges must be in order, and each band needs a ladder.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.line.modelled)

    @property
    def shape(self) -> tuple[int]:
        return (len(self.ladders),)

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        along, squares = self.line.of([read_codes(each, batch, respell) for each in self.line.modelled])
        counts = np.isfinite(along) & np.isfinite(squares)
        squares, bands = squares[counts], np.searchsorted(self.edges, along[counts])
        sums = [(squares[bands == band, None] > ladder).sum() for band, ladder in enumerate(self.ladders)]
        return np.asarray(sums - RUNGS * np.bincount(bands, minlength=len(sums)), np.int64)
