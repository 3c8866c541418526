"""Weights on a fixed set of rows: counting under them, raking them to targets, and resampling by them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import in_parallel, kernel, thread_count
from emwem.marginals import Codes, locate
from emwem.model import simd
from emwem.model.simd import LANES
from emwem.model.terms import Flat, Terms

Weights = NDArray[np.float32]
Cells = NDArray[np.uint16 | np.uint32]
"""For each group of terms, each row's cell in each of them."""

_GROUP = 4  # `_sum_and_count` is written out for this many.
_MAX_PARTS = 8  # Each thread's part of the rows counts into tables of its own, which must then be added up.
_MAX_EXPONENT = np.float32(30)  # Keeps weights and their squares within float32.
_COLUMN_SLACK_ROWS = 2  # A code that the rows lack cannot be raised, and theta must not try for ever.


class IndexedRows:
    """Rows, with the cell that each takes in each maximal term looked up once.

    The terms are taken in groups, whose tables stay in the processor's cache while many rows pass through them.
    """

    def __init__(self, codes: Codes, terms: Terms) -> None:
        self.terms = terms
        self.size = codes.shape[1]
        layout, maximal = terms.layout, terms.maximal_terms
        # The last group is filled up with terms that each have one spare cell, after all the others.
        spare = -len(maximal) % _GROUP
        columns, strides = (np.pad(each[maximal], [(0, spare), (0, 0)]) for each in (layout.columns, layout.strides))
        self._starts = np.append(layout.starts[maximal], layout.cells + np.arange(spare))
        count = min(_MAX_PARTS, thread_count(), 1 + self.size * len(maximal) // 2**17)
        kind = np.uint16 if np.diff(layout.starts).max() <= 2**16 else np.uint32

        def index(part: int) -> tuple[slice, Cells]:
            rows = slice(self.size * part // count, self.size * (part + 1) // count)
            cells: Cells = np.empty((len(columns) // _GROUP, (rows.stop - rows.start) * _GROUP), kind)
            _index(codes, rows.start, columns, strides, cells)
            return rows, cells

        self._parts = in_parallel(index, range(count))

    def reweighted(self, change: Flat, total: float) -> tuple[Weights, Flat]:
        """Weights exp(sum of `change`) that add up to `total`, and every term's weighted counts."""
        weights = np.empty(self.size, np.float32)
        counts = self._count(change, weights, True)
        scale = np.float32(total / weights.sum(dtype=np.float64))
        weights *= scale
        counts *= scale
        return weights, counts

    def moments(self, values: Flat, weights: Weights) -> Flat:
        """Every term's counts when each row counts as its weight times its sum of `values`."""
        return self._count(values, weights, False)

    def _count(self, values: Flat, weights: Weights, exponentiate: bool) -> Flat:
        folded = self.terms.folded(values, spare=_GROUP)

        def count_part(part: tuple[slice, Cells]) -> Flat:
            counts = np.zeros(len(folded), np.float32)
            _sum_and_count(part[1], self._starts, folded, weights[part[0]], counts, exponentiate)
            return counts[:-_GROUP]

        counts, *others = in_parallel(count_part, self._parts)
        for other in others:
            counts += other
        return self.terms.fill_in(counts)


@kernel
def _index(codes: Codes, first_row: int, columns: NDArray[np.int64], strides: NDArray[np.int64], cells: Cells) -> None:
    rows, runs = cells.shape[1] // _GROUP, np.empty((_GROUP, 528), np.uint32)
    for group in range(len(cells)):
        for begin in range(0, rows, runs.shape[1]):
            length, own = min(runs.shape[1], rows - begin), cells[group, begin * _GROUP :]
            for k in range(_GROUP):
                term = group * _GROUP + k
                locate(codes, first_row + begin, columns[term], strides[term], 0, runs[k, :length])
            for row in range(length):
                for k in range(_GROUP):
                    own[np.uint64(row * _GROUP + k)] = runs[k, row]


@kernel
def _sum_and_count(
    cells: Cells, starts: NDArray[np.int64], values: Flat, weights: Weights, counts: Flat, exponentiate: bool
) -> None:
    rows, u = len(weights), np.uint64
    sums = np.zeros(rows + LANES, np.float32)
    for group in range(len(cells)):
        own, first = cells[group], group * _GROUP
        a, b = values[starts[first] :], values[starts[first + 1] :]
        c, d = values[starts[first + 2] :], values[starts[first + 3] :]
        for row in range(rows):
            at = row * _GROUP
            sums[row] += (a[own[u(at)]] + b[own[u(at + 1)]]) + (c[own[u(at + 2)]] + d[own[u(at + 3)]])
    if exponentiate:
        for row in range(rows):
            sums[row] = max(-_MAX_EXPONENT, min(sums[row], _MAX_EXPONENT))
        for row in range(0, rows, LANES):
            simd.store(sums, row, simd.exp(simd.load(sums, row)))
        for row in range(rows):
            weights[row] = sums[row]
    else:
        for row in range(rows):
            sums[row] *= weights[row]
    for group in range(len(cells) - 1, -1, -1):
        own, first = cells[group], group * _GROUP
        a, b = counts[starts[first] :], counts[starts[first + 1] :]
        c, d = counts[starts[first + 2] :], counts[starts[first + 3] :]
        for row in range(rows):
            at, weight = row * _GROUP, sums[row]
            a[own[u(at)]] += weight
            b[own[u(at + 1)]] += weight
            c[own[u(at + 2)]] += weight
            d[own[u(at + 3)]] += weight


def load_kernels() -> None:
    """Run the kernels for terms of over 2^16 cells once, on no rows."""
    cells, ones, flat = np.empty((0, 0), np.uint32), np.ones((1, 3), np.int64), np.zeros(0, np.float32)
    _index(np.zeros((2, 2), np.uint16), 0, ones, ones, cells)
    _sum_and_count(cells, ones[0], flat, flat, flat, True)


def effective_share(weights: Weights) -> float:
    """The effective sample size, as a share of the rows."""
    return float(weights.mean() ** 2 / np.square(weights).mean())


def resampled(codes: Codes, weights: Weights, size: int, rng: np.random.Generator) -> Codes:
    """`size` of the rows, by `systematic` resampling."""
    chosen = systematic(weights, size, rng)
    rows = np.empty((len(codes), len(chosen)), np.uint16)
    _take(np.require(codes, requirements=["C", "W"]), chosen, rows)
    return rows


def systematic(weights: NDArray[np.floating], size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """`size` positions in order, each appearing its expected number of times, rounded up or down."""
    running = np.cumsum(weights, dtype=np.float64)
    ends = np.minimum(running / running[-1] * size + rng.random(), size).astype(np.int64)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


def sequential(weights: NDArray[np.floating], size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """As `systematic`, for sorted rows: Chromy's method, which rounds the running total up or down afresh as it goes.

    One offset for all would take the same part of every group of equal size, such as each site's last, flagged rows.
    """
    running = np.cumsum(weights, dtype=np.float64)
    ends = _rounded_in_turn(running / running[-1] * size, rng.random(len(weights)))
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


@kernel
def _rounded_in_turn(totals: NDArray[np.float64], chances: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each is rounded up with the chance of its fraction, and as the last one was wherever that allows."""
    ends, before, is_up = totals.astype(np.int64), 0.0, False
    for at in range(len(totals)):
        fraction = totals[at] - ends[at]
        is_up = chances[at] * before < fraction if is_up else chances[at] * (1 - before) < fraction - before
        ends[at] += is_up
        before = fraction
    return ends


@kernel
def _take(codes: Codes, chosen: NDArray[np.intp], rows: Codes) -> None:
    """np.take along the rows, which is several times slower on two-byte values."""
    for column in range(len(codes)):
        source, target = codes[column], rows[column]
        for row in range(len(chosen)):
            target[row] = source[np.uint64(chosen[row])]


def stratified(codes: Codes, weights: Weights, sizes: Sequence[int], size: int, rng: np.random.Generator) -> Codes:
    """`size` rows in random order, resampled from the sorted rows so as to have less error than a plain sample.

    The sort goes first by the columns with most codes, where sampling error is largest.
    """
    key, span = np.zeros(codes.shape[1], np.int64), 1
    for column in np.argsort(sizes, kind="stable")[::-1]:
        if (span := span * sizes[column]) >= 2**62:
            break
        key = key * sizes[column] + codes[column]
    order = np.argsort(key, kind="stable")
    chosen = order[sequential(weights[order], size, rng)]
    return np.take(codes, rng.permutation(chosen), axis=1)


def rake(
    codes: Codes,
    terms: Terms,
    targets: Flat,
    passes: int,
    slack_rows: float,
    start: tuple[NDArray[np.int64], Weights] | None = None,
) -> tuple[Weights, Flat]:
    """Weights that bring the rows' marginals towards `targets`, and the change of theta that they amount to.

    This is raking, or iterative proportional fitting: for each maximal term in turn, a row's weight is multiplied by
    target / count in its cell. `slack_rows` rows are added to both, so that nearly empty cells are left alone.
    `start` gives other terms to rake, and weights to begin with, which are changed in place.
    """
    chosen, weights = start or (terms.maximal_terms, np.ones(codes.shape[1], np.float32))
    layout, maximal, change = terms.layout, np.tile(chosen[::-1], passes), terms.zeros()
    tables = layout.columns[maximal], layout.strides[maximal], layout.starts[maximal], layout.starts[maximal + 1]
    _rake(codes, *tables, targets, np.float32(slack_rows), weights, change)
    return weights, change


def rake_with_columns(
    codes: Codes, terms: Terms, targets: Flat, passes: int, slack_rows: float
) -> tuple[Weights, Flat]:
    """As `rake`, and then each column alone. A rare code lies in nearly empty cells, where the slack lets it drift."""
    weights, change = rake(codes, terms, targets, passes, slack_rows)
    columns = np.array([at for term, at in terms.position.items() if len(term) == 1], np.int64)
    return weights, change + rake(codes, terms, targets, passes, _COLUMN_SLACK_ROWS, (columns, weights))[1]


@kernel
def _rake(
    codes: Codes,
    columns: NDArray[np.int64],
    strides: NDArray[np.int64],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    targets: Flat,
    slack: np.float32,
    weights: Weights,
    change: Flat,
) -> None:
    rows = len(weights)
    cells = np.empty(rows, np.uint32)
    for k in range(len(columns)):
        wanted, steps = targets[starts[k] : stops[k]], change[starts[k] : stops[k]]
        locate(codes, 0, columns[k], strides[k], 0, cells)
        counts = np.zeros(len(wanted), np.float64)
        for row in range(rows):
            counts[cells[row]] += weights[row]
        count_total = wanted_total = 0.0
        for cell in range(len(wanted)):
            count_total += counts[cell]
            wanted_total += wanted[cell]
        # Both are scaled to the number of rows, which also keeps the weights near 1.
        count_scale, wanted_scale = rows / count_total, rows / wanted_total
        factors = np.empty(len(wanted), np.float32)
        for cell in range(len(wanted)):
            # One step at most halves or doubles a cell. The series below is accurate only in that range.
            ratio = min(2.0, max(0.5, (wanted[cell] * wanted_scale + slack) / (counts[cell] * count_scale + slack)))
            factors[cell] = ratio * count_scale
            half = (ratio - 1) / (ratio + 1)
            steps[cell] += 2 * half * (1 + half * half * (1 / 3 + half * half / 5))  # log(ratio), by its series
        for row in range(rows):
            weights[row] *= factors[cells[row]]
