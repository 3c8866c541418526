"""One row's share of sums: its values as whole levels between public ends, added to the cells that the row is in.

A level depends on one value alone. It is worked out in floats, but one element at a time, and then rounded and clipped
to the range from 0 to LEVELS. So the bounds that `curator.sums` relies on hold exactly, whatever the ends are.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.coding.columns import Drawn, LabelColumn, Verdict
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.rowwise import RowQuery, distinct_cells, exact
from emwem.coding.text import Flags, Floats, Integers

LEVELS = 2**14
MAX_END = 1e100
"""Keeps sums and squares finite."""


def levels_of(values: Floats, low: float, high: float) -> Integers:
    """0 at or below `low`, and for NaN. LEVELS at or above `high`."""
    shares = (np.clip(np.nan_to_num(values, nan=low), low, high) - low) / (high - low)
    return np.clip(np.rint(shares * LEVELS), 0, LEVELS).astype(np.int64)


def check_ends(low: float, high: float) -> None:
    if not -MAX_END <= low < high <= MAX_END:
        raise ValueError("The ends of a sum must be finite, and in order.")


@dataclass(frozen=True, eq=False)
class SumsByCode:
    """A table with a line for all rows, and then for each column a line for each code and one for its *strays*.

    Strays are blanks and labels that the column has no code for. A row is in one line of each column. It adds 1 to the
    line's first entry and, for each summed column in which it has a value, 1 and its level to two more.
    """

    by: tuple[Modelled, ...]
    summed: tuple[Modelled, ...]
    lows: Floats
    highs: Floats

    def __post_init__(self) -> None:
        for _, low, high in zip(self.summed, self.lows, self.highs, strict=True):
            check_ends(low, high)

    @functools.cached_property
    def _read(self) -> dict[str, Modelled]:
        return {column.name: column for column in (*self.by, *self.summed)}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._read)

    @property
    def starts(self) -> Integers:
        """Where the lines of the whole table and of each column start, and where the last end."""
        return np.cumsum([0, 1, *(column.size + 1 for column in self.by)])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), 1 + 2 * len(self.summed)

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        cells = {name: distinct_cells(column, batch.column(name), respell) for name, column in self._read.items()}
        codes = [_codes_and_strays(column, *cells[column.name]) for column in self.by]
        entries = np.ones((batch.num_rows, self.shape[1]), np.int16)
        for at, column in enumerate(self.summed):
            distinct, of_rows = cells[column.name]
            entries[:, 1 + 2 * at : 3 + 2 * at] = self._entries(at, _values(column, distinct)).take(of_rows, axis=0)
        return self._total(codes, entries).ravel()

    def of_values(self, codes: list[Integers], values: list[Floats]) -> Integers:
        """The same table for public rows. NaN is a blank."""
        entries = [self._entries(at, each) for at, each in enumerate(values)]
        return self._total(codes, np.hstack([np.ones((len(values[0]), 1), np.int16), *entries]))

    def _entries(self, at: int, values: Floats) -> NDArray[np.int16]:
        return np.column_stack([~np.isnan(values), levels_of(values, self.lows[at], self.highs[at])]).astype(np.int16)

    def _total(self, codes: list[Integers], entries: NDArray[np.int16]) -> Integers:
        table, starts = np.zeros(self.shape, np.int64), self.starts
        for own, first, last in zip([np.zeros(len(entries), np.int64), *codes], starts[:-1], starts[1:], strict=True):
            # The kernel checks no bounds.
            add_lines(np.clip(own, 0, last - first - 1).astype(np.int64, copy=False), entries, table[first:last])
        return table


class Claims(NamedTuple):
    """Public integers. The first two have an entry for each run, and the others one for each run and summed column."""

    firsts: Integers
    lasts: Integers
    """The line after each run's last."""
    centres: Integers
    """S - c N is claimed to be 0."""
    allowances: Integers
    divisors: Integers
    counts: Integers
    """What N is claimed to be. It and the next two are in units of 1 / LEVELS of a row."""
    count_allowances: Integers
    count_divisors: Integers


@dataclass(frozen=True, eq=False)
class TallyOf:
    """A query's cells, and one more for the rows whose groups it does not list. A row is in one of them at most.

    For a count, the row adds 1 to its cell. A sum has two entries for each cell. The row adds its level to the second,
    and the rest of LEVELS to the first, as if its weight were shared between the two `ends`. So it moves them by
    LEVELS in L1, and they give the count and the sum at the price of one. Then come two more entries for each cell, for
    the rows below and above the ends, of which a row moves one by 1 at most.
    """

    query: RowQuery
    ends: tuple[float, float] | None

    def __post_init__(self) -> None:
        if self.ends is not None:
            check_ends(*self.ends)

    @property
    def size(self) -> int:
        return (self.query.size + 1) * (1 if self.ends is None else 4)

    def placed(self, rows: Mapping[str, Drawn], count: int) -> tuple[Integers, Floats]:
        """Each row's cell, or -1, and its value."""
        (counted, values), cells = replace(self.query, groups=()).of_rows(rows, count), self.query.cells_of(rows, count)
        return np.where(counted < 0, -1, np.where(cells < 0, self.query.size, cells)), values

    def sums(self, rows: Mapping[str, Drawn], count: int, copies: Integers | None = None) -> Integers:
        """Each row counts as so many `copies`, or as one."""
        (cells, values), size = self.placed(rows, count), self.query.size + 1
        times = None if copies is None else copies[cells >= 0]
        cells, values = cells[cells >= 0], values[cells >= 0]

        def total(amounts: Integers | Flags) -> Integers:
            # Doubles add whole numbers exactly, up to far more rows than a batch holds.
            return np.bincount(cells, amounts if times is None else amounts * times, size).astype(np.int64)

        counts = np.bincount(cells, times, size).astype(np.int64)
        if self.ends is None:
            return counts
        levels = total(levels_of(values, *self.ends))
        beyond = [total(out) for out in (values < self.ends[0], values > self.ends[1])]
        return np.append(np.column_stack([LEVELS * counts - levels, levels]), np.column_stack(beyond))


@dataclass(frozen=True, eq=False)
class Tallies:
    """Several at once, so that each column is read once."""

    parts: tuple[TallyOf, ...]

    @functools.cached_property
    def _read(self) -> dict[str, Modelled]:
        return {column.name: column for part in self.parts for column in part.query.modelled}

    def __post_init__(self) -> None:
        if any(column != self._read[column.name] for part in self.parts for column in part.query.modelled):
            raise ValueError("The queries must read each column alike.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._read)

    def sums(self, batch: pa.RecordBatch, respell: bool = False, copies: Integers | None = None) -> Integers:
        rows = {name: exact(column, batch.column(name), respell) for name, column in self._read.items()}
        return np.concatenate([part.sums(rows, batch.num_rows, copies) for part in self.parts])


def _codes_and_strays(column: Modelled, distinct: pa.Array, of_rows: Integers) -> Integers:
    codes, verdicts = column.read(distinct)
    is_lost = not column.missing or isinstance(column, LabelColumn)
    stray = ((verdicts == Verdict.BLANK) & (not column.missing)) | ((verdicts == Verdict.UNFIT) & is_lost)
    stray &= (codes == column.unfit_code) & ~((codes == column.pooled_code) & (verdicts == Verdict.UNFIT))
    return np.asarray(np.where(stray, column.size, codes).take(of_rows))


def _values(column: Modelled, cells: pa.Array) -> Floats:
    """A number as it is written, or a boolean as 0 or 1."""
    if isinstance(column, OrderedColumn):
        return column.scale.read(cells)[0]
    codes, verdicts = column.read(cells)
    return np.where(verdicts == Verdict.FITS, codes, np.nan)


@kernel
def add_lines(codes: Integers, entries: NDArray[np.int16], table: Integers) -> None:
    for row in range(len(codes)):
        line = np.uint64(codes[row])
        for at in range(entries.shape[1]):
            table[line, at] += entries[row, at]
