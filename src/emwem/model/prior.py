"""The prior on theta, which settles what the measurements are too noisy to show.

Most interactions are near zero, a few are large, and similar codes of a column interact alike. So each cell of theta,
and each difference between the cells of two linked codes, pays a pseudo-Huber penalty, which is quadratic near zero
and linear far from it: shape * (sqrt(1 + x^2 / (shape * width^2)) - 1). Links are found from the model's own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import in_parallel, kernel, thread_count
from emwem.marginals import Codes, count
from emwem.model import simd, tuning
from emwem.model.simd import LANES
from emwem.model.terms import MANY_CELLS, Flat, Terms

_MAX_LINKED_CODES = 256
_MAX_ROWS_COMPARED = 30_000
_TILE = 136
"""The fibres that are worked on together. A fibre is the cells of a term that differ along one axis only."""


@dataclass(frozen=True, eq=False)
class Links:
    """Codes of one column that are expected to behave alike."""

    runs: NDArray[np.int64]
    """A row (a, b, length) links a to b, a + 1 to b + 1, and so on."""
    strengths: Flat


def _precision(order: int) -> float:
    return tuning.PRIOR_WIDTHS[min(order, len(tuning.PRIOR_WIDTHS)) - 1] ** -2


def cell_curvature(order: int, offsets: NDArray[np.float64], scale: float) -> NDArray[np.float64]:
    """The curvature of the penalty on cells of a term with `order` columns."""
    precision = scale * _precision(order)
    return np.asarray(precision / np.sqrt(1 + precision / tuning.PRIOR_SHAPE * offsets * offsets))


class Prior:
    """The penalty on theta's distance from `centre`."""

    def __init__(self, terms: Terms, centre: Flat, links: Sequence[Links], scales: Flat) -> None:
        """`scales` multiply each term's precision."""
        self._centre, self._starts = centre, terms.layout.starts
        marginals, domain = terms.layout.marginals, terms.domain
        precision = scales * np.array([_precision(len(term)) for term in marginals], np.float32)
        # Links already constrain a cell, so the more its columns are linked, the less it is shrunk towards zero.
        linked = [
            min(1.0, float((link.strengths * link.runs[:, 2]).sum()) / size)
            for link, size in zip(links, domain.sizes, strict=True)
        ]
        relaxed = [1 + sum(linked[column] for column in term) if len(term) > 1 else 1 for term in marginals]
        first = np.cumsum([0, *(len(link.runs) for link in links)])
        nested = terms.nested[np.diff(first)[terms.nested[:, 5]] > 0]
        owners, columns = np.searchsorted(self._starts, nested[:, 0]), nested[:, 5]
        self._tables: tuple[Any, ...] = (
            precision / np.array(relaxed, np.float32),
            precision / np.float32(tuning.LINK_WIDTH**2),
            np.column_stack([owners, nested[:, 2:5], first[columns], first[columns + 1]]),
            np.concatenate([link.runs for link in links]),
            np.concatenate([link.strengths for link in links]),
            np.float32(tuning.PRIOR_SHAPE),
            np.float32(tuning.LINK_SHAPE),
        )
        parts = min(2 * thread_count(), 1 + len(centre) // MANY_CELLS)
        edges = np.searchsorted(self._starts, np.linspace(0, len(centre), parts + 1))
        self._parts = list(pairwise(edges.tolist()))

    def penalty(self, theta: Flat, with_curvature: bool = True) -> tuple[float, Flat, Flat]:
        """The penalty's value, its gradient, and for each cell the curvature of a parabola that lies above it.

        The curvature is empty unless it is asked for.
        """
        gradient, curvature = np.empty_like(theta), np.empty(len(theta) if with_curvature else 0, np.float32)
        arrays: tuple[Any, ...] = (self._starts, *self._tables, theta - self._centre, gradient, curvature)
        values = in_parallel(lambda part: _penalty(part[0], part[1], *arrays), self._parts)
        return sum(values), gradient, curvature


@kernel
def _penalty(
    first: int,
    last: int,
    starts: NDArray[np.int64],
    cell_precision: Flat,
    link_precision: Flat,
    axes: NDArray[np.int64],
    runs: NDArray[np.int64],
    strengths: Flat,
    shape: np.float32,
    link_shape: np.float32,
    offsets: Flat,
    gradient: Flat,
    curvature: Flat,
) -> float:
    value, one = 0.0, np.float32(1)
    for k in range(first, last):
        precision, total = cell_precision[k], np.float32(0)
        for cell in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
            root = np.sqrt(one + precision / shape * offsets[cell] * offsets[cell])
            gradient[cell] = precision / root * offsets[cell]
            if len(curvature):
                curvature[cell] = precision / root
            total += root - one
        value += float(shape * total)
    for axis in range(len(axes)):
        k, before, size, after = axes[axis, 0], axes[axis, 1], axes[axis, 2], axes[axis, 3]
        if not first <= k < last:
            continue
        own = slice(axes[axis, 4], axes[axis, 5])
        precisions = link_precision[k] * strengths[own]
        tile, slopes = np.empty(size * _TILE, np.float32), np.empty(size * _TILE, np.float32)
        curves = np.empty(size * _TILE if len(curvature) else 0, np.float32)
        at_once = max(1, _TILE // after)
        for block in range(0, before, at_once):
            for skipped in range(0, after, _TILE):
                start = starts[k] + block * size * after + skipped
                place = (start, min(at_once, before - block), size, after, min(_TILE, after - skipped))
                fibres = place[1] * place[4]
                _clear(tile, size, fibres - fibres % LANES, fibres)
                _move(offsets, tile, place, False)
                value += _link_penalty(tile, size, fibres, runs[own], precisions, link_shape, slopes, curves)
                _move(gradient, slopes, place, True)
                if len(curvature):
                    _move(curvature, curves, place, True)
    return value


@kernel
def _clear(tile: Flat, size: int, start: int, stop: int) -> None:
    for code in range(size):
        for at in range(start, stop, LANES):
            simd.store(tile, code * _TILE + at, simd.broadcast(np.float32(0)))


@kernel
def _move(flat: Flat, tile: Flat, place: tuple[int, int, int, int, int], back: bool) -> None:
    """Copy fibres into a tile, which has a row for each code, or add them `back`.

    `flat`, from `start` on, has the axes (blocks, size, after), and the fibres are the first `width` along the last.
    """
    start, blocks, size, after, width = place
    u = np.uint64
    for code in range(size):
        if width >= LANES:
            for block in range(blocks):
                cell, at = start + (block * size + code) * after, code * _TILE + block * width
                for j in range(0, width - LANES + 1, LANES):
                    if back:
                        simd.store(flat, cell + j, simd.add(simd.load(flat, cell + j), simd.load(tile, at + j)))
                    else:
                        simd.store(tile, at + j, simd.load(flat, cell + j))
        for j in range(width - width % LANES, width):
            cell, at = start + code * after + j, code * _TILE + j
            for block in range(blocks):
                if back:
                    flat[u(cell + block * size * after)] += tile[u(at + block * width)]
                else:
                    tile[u(at + block * width)] = flat[u(cell + block * size * after)]


@kernel
def _link_penalty(
    tile: Flat,
    size: int,
    fibres: int,
    runs: NDArray[np.int64],
    precisions: Flat,
    shape: np.float32,
    slopes: Flat,
    curves: Flat,
) -> float:
    """The penalty on the differences between a tile's linked rows. Fills `slopes`, and `curves` unless it is empty."""
    _clear(slopes, size, 0, fibres)
    _clear(curves, size if len(curves) else 0, 0, fibres)
    one, total = simd.broadcast(np.float32(1)), simd.broadcast(np.float32(0))
    for run in range(len(runs)):
        precision, rate = simd.broadcast(precisions[run]), simd.broadcast(precisions[run] / shape)
        apart = (runs[run, 1] - runs[run, 0]) * _TILE
        for code in range(runs[run, 0], runs[run, 0] + runs[run, 2]):
            for a in range(code * _TILE, code * _TILE + fibres, LANES):
                gap = simd.subtract(simd.load(tile, a), simd.load(tile, a + apart))
                root = simd.sqrt(simd.add(one, simd.multiply(simd.multiply(rate, gap), gap)))
                total = simd.add(total, simd.subtract(root, one))
                curve = simd.divide(precision, root)
                slope = simd.multiply(curve, gap)
                simd.store(slopes, a, simd.add(simd.load(slopes, a), slope))
                simd.store(slopes, a + apart, simd.subtract(simd.load(slopes, a + apart), slope))
                if len(curves):
                    simd.store(curves, a, simd.add(simd.load(curves, a), curve))
                    simd.store(curves, a + apart, simd.add(simd.load(curves, a + apart), curve))
    return float(shape * simd.sum_of(total))


def no_links() -> Links:
    return Links(np.zeros((0, 3), np.int64), np.zeros(0, np.float32))


def find_links(rows: Codes, terms: Terms, ordered: Sequence[int]) -> list[Links]:
    """Each column's links: between adjacent codes if it is ordered, else between codes that behave alike in `rows`."""
    sizes = terms.domain.sizes
    pairs = [term for term in terms.layout.marginals if len(term) == 2]
    tables = count(np.ascontiguousarray(rows[:, :: 1 + rows.shape[1] // _MAX_ROWS_COMPARED]), terms.domain, pairs)
    crossed: list[list[NDArray[np.int64]]] = [[] for _ in sizes]
    for (a, b), table in zip(pairs, tables, strict=True):
        crossed[a].append(table)
        crossed[b].append(table.T)
    return [_links(*column) for column in zip(sizes, ordered, crossed, strict=True)]


def _links(size: int, ordered: int, crossed: Sequence[NDArray[np.int64]]) -> Links:
    if ordered > 2:
        return _chain(ordered)
    if not crossed or not tuning.MIN_CODES_FOR_LINKS <= size <= _MAX_LINKED_CODES:
        return no_links()
    distances, shares = _distances(crossed)
    # Codes that stand for bands or grades may be in order though no schema says so.
    steps = np.sqrt(shares[:-1] * shares[1:])
    if (
        size >= tuning.MIN_CODES_FOR_ORDER
        and np.average(np.diagonal(distances, 1), weights=steps) < tuning.MAX_ORDERED_DISTANCE
    ):
        return _chain(size)
    np.fill_diagonal(distances, np.inf)
    codes = np.repeat(np.arange(size), tuning.LINKS_PER_CODE)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : tuning.LINKS_PER_CODE].ravel()
    strengths = np.zeros((size, size), np.float32)
    strengths[codes, nearest] = np.exp(-tuning.LINK_DECAY * distances[codes, nearest]) / tuning.LINKS_PER_CODE
    strengths = np.triu(strengths + strengths.T)
    a, b = np.nonzero(strengths > tuning.MIN_LINK_STRENGTH)
    return Links(np.column_stack([a, b, np.ones_like(a)]), strengths[a, b])


def _chain(length: int) -> Links:
    return Links(np.array([[0, 1, length - 1]]), np.ones(1, np.float32))


def _distances(crossed: Sequence[NDArray[np.int64]]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The distances between a column's codes, and each code's share of the rows.

    A distance is the squared Hellinger distance between the other columns' distributions given either code, scaled
    to a mean of 1.
    """
    totals = crossed[0].sum(axis=1) + 1.0
    smoothed = [table + tuning.LINK_SMOOTHING_ROWS * table.sum(axis=0) / table.sum() for table in crossed]
    profiles = np.sqrt(np.hstack(smoothed) / (totals[:, None] + tuning.LINK_SMOOTHING_ROWS))
    products = np.einsum("ik,jk->ij", profiles, profiles)
    distances = np.maximum(np.diag(products)[:, None] + np.diag(products) - 2 * products, 0)
    shares = totals / totals.sum()
    typical = (shares[:, None] * shares * distances).sum() / (1 - np.square(shares).sum())
    return distances / (typical + 1e-12), shares
