"""Counting many marginals of one coded table.

In most columns one code is far the commonest. A marginal is then counted only on the rows that have another code in its
most lopsided column, its *pivot*. The common code's cells follow by subtraction from the marginal without the pivot,
which many marginals share. The counts are exact whichever code is taken as the common one.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import in_parallel, kernel, thread_count
from emwem.marginals.domain import Codes, Domain, Marginal

Number = TypeVar("Number", bound=np.generic)
Counts = NDArray[np.int32]
Indices = NDArray[np.int64]

_ROWS_AT_ONCE = 2**12
_LOOKUPS_PER_TASK = 2**18
_ROWS_SAMPLED = 500
_MIN_COMMON_SHARE = 0.25
_MIN_LOOKUPS_TO_PIVOT = 2**19
"""Below this many rows times marginals, planning takes longer than it saves."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Marginals laid end to end in one flat array, described in the arrays that kernels take."""

    domain: Domain
    marginals: tuple[Marginal, ...]
    columns: NDArray[np.int64]
    """One row for each marginal. Short rows are filled with column 0, at stride 0."""
    strides: NDArray[np.int64]
    starts: NDArray[np.int64]
    """Marginal k has the cells from starts[k] to starts[k + 1]."""

    @classmethod
    def of(cls, domain: Domain, marginals: Sequence[Marginal]) -> "Layout":
        width = max(3, max(map(len, marginals), default=0))
        padded = [marginal + (-1,) * (width - len(marginal)) for marginal in marginals]
        columns = np.array(padded, np.int64).reshape(-1, width)
        sizes = np.array([*domain.sizes, 1], np.int64)[columns]
        spans = np.cumprod(sizes[:, ::-1], axis=1)[:, ::-1]
        strides = np.where(columns < 0, 0, spans // sizes)
        starts = np.concatenate([[0], np.cumsum(spans[:, 0])])
        return cls(domain, tuple(marginals), np.maximum(columns, 0), strides, starts)

    @functools.cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(map(self.domain.shape, self.marginals))

    def __len__(self) -> int:
        return len(self.marginals)

    @property
    def cells(self) -> int:
        return int(self.starts[-1])

    def split(self, flat: NDArray[Number]) -> list[NDArray[Number]]:
        """Views of each marginal's cells, with one axis for each column."""
        starts = self.starts.tolist()
        return [flat[starts[k] : starts[k + 1]].reshape(shape) for k, shape in enumerate(self.shapes)]

    def shares(self) -> list[tuple[int, int]]:
        """Runs of marginals, a few for each core."""
        edges = np.unique(np.linspace(0, len(self), 3 * thread_count() + 1).astype(int)).tolist()
        return list(pairwise(edges))


def cells_of(codes: Codes, domain: Domain, marginal: Marginal) -> NDArray[np.int64]:
    """Each row's cell."""
    cells = np.zeros(codes.shape[1], np.int64)
    for column in marginal:
        cells *= domain.sizes[column]
        cells += codes[column]
    return cells


def count_weighted(
    codes: Codes, domain: Domain, marginal: Marginal, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    sums = np.bincount(cells_of(codes, domain, marginal), weights, domain.cells(marginal))
    return sums.astype(np.float64, copy=False).reshape(domain.shape(marginal))


@kernel
def locate(
    codes: Codes,
    start: int,
    columns: NDArray[np.int64],
    strides: NDArray[np.int64],
    first_cell: int,
    cells: NDArray[np.uint32],
) -> None:
    """Fill `cells` with the cell of one marginal that each row from `start` on falls in, counted from `first_cell`."""
    stop, u = start + len(cells), np.uint32
    a, b, c = codes[columns[0], start:stop], codes[columns[1], start:stop], codes[columns[2], start:stop]
    stride_a, stride_b, stride_c, first = u(strides[0]), u(strides[1]), u(strides[2]), u(first_cell)
    for row in range(len(cells)):
        cells[row] = u(first + u(a[row] * stride_a) + u(b[row] * stride_b) + u(c[row] * stride_c))
    for axis in range(3, len(columns)):
        if strides[axis]:
            more, stride = codes[columns[axis], start:stop], u(strides[axis])
            for row in range(len(cells)):
                cells[row] += u(more[row] * stride)


@kernel
def _count(codes: Codes, rows: int, columns: Indices, strides: Indices, starts: Indices, counts: Counts) -> None:
    buffer = np.empty(_ROWS_AT_ONCE, np.uint32)
    for k in range(len(columns)):
        for start in range(0, rows, _ROWS_AT_ONCE):
            cells = buffer[: min(_ROWS_AT_ONCE, rows - start)]
            locate(codes, start, columns[k], strides[k], starts[k], cells)
            for row in range(len(cells)):
                counts[cells[row]] += 1


@kernel
def _count_uncommon(
    codes: Codes, pivot: int, common: int, columns: Indices, strides: Indices, starts: Indices, counts: Counts
) -> None:
    """As `_count`, for the rows whose code in the column `pivot` is not `common`."""
    needed = np.zeros(len(codes), np.bool_)
    for wanted in columns.ravel():
        needed[wanted] = True
    chosen = np.empty(4 * _ROWS_AT_ONCE, np.uint32)
    copied = np.empty((len(codes), len(chosen) + 32), np.uint16)  # Rows a power of two apart would share cache lines.
    start = 0
    while start < codes.shape[1]:
        rows = 0
        while start < codes.shape[1] and rows + _ROWS_AT_ONCE <= len(chosen):
            block = codes[pivot, start : start + _ROWS_AT_ONCE]
            for row in range(len(block)):
                chosen[np.uint64(rows)] = start + row
                rows += int(block[row] != common)
            start += len(block)
        for column in range(len(codes)):
            if needed[column]:
                source, target = codes[column], copied[column, :rows]
                for row in range(len(target)):
                    target[row] = source[chosen[row]]
        _count(copied, rows, columns, strides, starts, counts)


@kernel
def _fill_common(counts: Counts, places: Indices, size: int, common: int, totals: Counts) -> None:
    """Give the cells of a pivot's `common` code what its other codes leave of `totals`.

    A row of `places` holds a marginal's start and stop, the pivot's stride in it, and its start in `totals`.
    """
    u = np.uint64
    for k in range(len(places)):
        stride, total = places[k, 2], places[k, 3]
        for block in range(places[k, 0], places[k, 1], size * stride):
            if stride < 8:
                for j in range(stride):
                    others = np.int32(0)
                    for code in range(size):
                        others += counts[u(block + code * stride + j)]
                    counts[u(block + common * stride + j)] = totals[u(total + j)] - others
            else:
                left = u(block + common * stride)
                for j in range(u(stride)):
                    counts[left + j] = totals[u(total) + j]
                for code in range(size):
                    if code != common:
                        for j in range(u(stride)):
                            counts[left + j] -= counts[u(block + code * stride) + j]
            total += stride


@dataclass(frozen=True, eq=False)
class _Pivots:
    """The marginals of a layout that are counted by way of a pivot."""

    marginals: Indices
    axes: Indices
    common: Indices
    """The common code of every column."""
    rests: Layout
    """The marginals without their pivots."""
    rest_starts: Indices
    copies: dict[int, int]
    """For each marginal of the layout that is itself among `rests`, its position there."""

    @classmethod
    def of(cls, codes: Codes, layout: Layout) -> "_Pivots | None":
        """None where pivots would save too little."""
        rows = codes.shape[1]
        if rows * len(layout) < _MIN_LOOKUPS_TO_PIVOT or len(layout) <= len(codes):
            return None
        sample = codes[:, :: 1 + rows // _ROWS_SAMPLED]
        common = np.array([np.bincount(column).argmax() for column in sample])
        shares = np.where(layout.strides > 0, (sample == common[:, None]).mean(axis=1)[layout.columns], 0)
        best = shares.max(axis=1)
        gains = (best >= _MIN_COMMON_SHARE) & (best * rows > np.diff(layout.starts)) & (layout.strides[:, 1] > 0)
        chosen = np.flatnonzero(gains)
        axes = shares[chosen].argmax(axis=1)
        rests: dict[Marginal, int] = {}
        numbers = [
            rests.setdefault(layout.marginals[k][:axis] + layout.marginals[k][axis + 1 :], len(rests))
            for k, axis in zip(chosen.tolist(), axes.tolist(), strict=True)
        ]
        if best[chosen].sum() <= 2 * len(rests):
            return None
        rest_layout = Layout.of(layout.domain, list(rests))
        copies = {k: rests[marginal] for k, marginal in enumerate(layout.marginals) if marginal in rests}
        new = ~np.isin(chosen, list(copies))
        return cls(chosen[new], axes[new], common, rest_layout, rest_layout.starts[numbers][new], copies)


def count_flat(codes: Codes, layout: Layout) -> Counts:
    """The counts of every cell in `layout`, for fewer than 2^31 rows whose codes lie in the layout's domain."""
    counts = np.zeros(layout.cells, np.int32)
    if len(codes) == 0:
        counts[:] = codes.shape[1]
        return counts
    codes = np.require(codes, np.uint16, ["C", "W"])

    def count_plainly(chosen: Indices) -> None:
        _count(codes, codes.shape[1], layout.columns[chosen], layout.strides[chosen], layout.starts[chosen], counts)

    def count_by_pivot(pivots: _Pivots, column: int, totals: Counts) -> None:
        own = layout.columns[pivots.marginals, pivots.axes] == column
        chosen, common = pivots.marginals[own], pivots.common[column]
        strides, starts = layout.strides[chosen], layout.starts[chosen]
        _count_uncommon(codes, column, common, layout.columns[chosen], strides, starts, counts)
        stride = layout.strides[chosen, pivots.axes[own]]
        places = np.column_stack([starts, layout.starts[chosen + 1], stride, pivots.rest_starts[own]])
        _fill_common(counts, places, layout.domain.sizes[column], common, totals)

    plain, tasks = np.arange(len(layout)), []
    if pivots := _Pivots.of(codes, layout):
        plain, totals = np.delete(plain, [*pivots.marginals, *pivots.copies]), count_flat(codes, pivots.rests)
        own, theirs = layout.starts.tolist(), pivots.rests.starts.tolist()
        for k, rest in pivots.copies.items():
            counts[own[k] : own[k + 1]] = totals[theirs[rest] : theirs[rest + 1]]
        columns = set(layout.columns[pivots.marginals, pivots.axes].tolist())
        tasks += [functools.partial(count_by_pivot, pivots, column, totals) for column in columns]
    parts = min(3 * thread_count(), 1 + len(plain) * codes.shape[1] // _LOOKUPS_PER_TASK)
    tasks += [functools.partial(count_plainly, part) for part in np.array_split(plain, parts)]
    in_parallel(lambda task: task(), tasks)
    return counts


def load_kernels() -> None:
    """Run the kernels that only a large table needs, on a made-up row."""
    codes, counts, ones = np.zeros((2, 1), np.uint16), np.zeros(1, np.int32), np.ones((1, 3), np.int64)
    _count_uncommon(codes, 0, 0, ones, ones, np.zeros(1, np.int64), counts)
    _fill_common(counts, np.array([[0, 1, 1, 0]], np.int64), 1, 0, counts)


def count(codes: Codes, domain: Domain, marginals: Sequence[Marginal]) -> list[NDArray[np.int64]]:
    """Each marginal's counts, with one axis for each of its columns. The empty marginal counts the rows."""
    # The kernel checks no bounds.
    if len(codes) != len(domain) or (codes.size and (codes.max(axis=1) >= domain.sizes).any()):
        raise ValueError("The codes do not lie in the domain.")
    layout = Layout.of(domain, marginals)
    return layout.split(count_flat(codes, layout).astype(np.int64))
