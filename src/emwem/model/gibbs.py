"""Gibbs sweeps, which redraw each cell of a row given the rest of it, and keeping rows out of forbidden cells."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import blocks, in_parallel, kernel
from emwem.marginals import Codes, Domain, Forbidden, Layout, Marginal, locate
from emwem.model import simd, tuning
from emwem.model.simd import LANES, Views
from emwem.model.terms import Flat, Terms
from emwem.model.weights import resampled

IMPOSSIBLE = -1e4
"""The log-weight of a forbidden cell. It is finite so that a row that breaks rules moves towards breaking fewer."""

_ROWS_IN_CACHE = 256
_ROWS_PER_TASK = 8192
_MAX_REPAIR_SWEEPS = 20


@kernel
def uniform(seed: np.uint64, counter: int) -> np.float32:
    """A number in [0, 1) from a SplitMix64 hash, so that the draws do not depend on how threads share the rows."""
    z = seed + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.float32(np.int32(z >> np.uint64(41))) * np.float32(2.0**-23)


@kernel
def _sweep(
    codes: Codes,
    start: int,
    stop: int,
    sizes: NDArray[np.int64],
    first: NDArray[np.int64],
    columns: NDArray[np.int64],
    strides: NDArray[np.int64],
    starts: NDArray[np.int64],
    tables: NDArray[np.float32],
    seed: np.uint64,
) -> None:
    draws = np.zeros(_ROWS_IN_CACHE, np.float32)
    for column in range(len(sizes)):
        size, views = sizes[column], first[column + 1] - first[column]
        if not views:
            continue
        runs = np.zeros(views * _ROWS_IN_CACHE, np.uint32)
        weights = np.empty((size + LANES) * LANES, np.float32)
        for begin in range(start, stop, _ROWS_IN_CACHE):
            own = codes[column, begin : min(begin + _ROWS_IN_CACHE, stop)]
            for view in range(views):
                at, place = first[column] + view, view * _ROWS_IN_CACHE
                locate(codes, begin, columns[at], strides[at], starts[at], runs[place : place + len(own)])
            for row in range(len(own)):
                draws[row] = uniform(seed, (begin + row) * len(sizes) + column)
            # Rows go LANES at a time. Spare lanes at the end repeat earlier work, and are not kept.
            for row in range(0, len(own), LANES):
                for code in range(0, size, LANES):
                    sums = simd.zero_square()
                    for place in range(row, len(runs), _ROWS_IN_CACHE):
                        sums = simd.add_runs(sums, tables, code, runs, place)
                    simd.store_transposed(weights, code * LANES, sums)
                # From here a vector holds one code's log weight in each of the rows.
                peak = simd.load(weights, 0)
                for code in range(1, size):
                    peak = simd.maximum(peak, simd.load(weights, code * LANES))
                total = drawn = simd.broadcast(np.float32(0))
                for at in range(0, size * LANES, LANES):
                    total = simd.add(total, simd.exp(simd.subtract(simd.load(weights, at), peak)))
                    simd.store(weights, at, total)
                point = simd.multiply(simd.load(draws, row), total)
                for code in range(size - 1):
                    drawn = simd.add(drawn, simd.at_most(simd.load(weights, code * LANES), point))
                simd.store(draws, row, drawn)
            for row in range(len(own)):
                own[row] = np.int32(draws[row])


def sweep(codes: Codes, terms: Terms, theta: Flat, forbidden: Sequence[Forbidden], rng: np.random.Generator) -> None:
    """Redraw every cell of `codes` once, in place. This leaves the model's distribution unchanged."""
    folded, sizes = terms.folded(theta), terms.domain.sizes
    maximal = [terms.layout.marginals[k] for k in terms.maximal_terms]
    tables = [terms.table(folded, term).ravel() for term in maximal]
    tables += [rule.cells.ravel() * np.float32(IMPOSSIBLE) for rule in forbidden]
    layout = Layout.of(terms.domain, maximal + [rule.columns for rule in forbidden])
    views = Views.of(layout, sizes, range(len(sizes)))
    places = (np.array(sizes, np.int64), views.first, views.columns, views.strides, views.starts)
    log_weights, seed = views.copy_from(np.concatenate(tables)), np.uint64(rng.integers(2**63))
    in_parallel(lambda rows: _sweep(codes, *rows, *places, log_weights, seed), blocks(codes.shape[1], _ROWS_PER_TASK))


class Sweeper:
    """Redraws the leading columns of many small batches, each column by its own tables of log weights."""

    def __init__(self, domain: Domain, tables: Sequence[Sequence[tuple[Marginal, Flat]]]) -> None:
        """Each of a column's tables must hold that column. One without tables stays as it is."""
        layout = Layout.of(domain, [marginal for own in tables for marginal, _ in own])
        owners = np.repeat(np.arange(len(tables)), [len(own) for own in tables])
        mine = (layout.columns == owners[:, None]) & (layout.strides > 0)
        views = Views.along(
            layout, domain.sizes, [np.nonzero(mine & (owners == k)[:, None]) for k in range(len(tables))]
        )
        weights = views.copy_from(
            np.concatenate([table.ravel() for own in tables for _, table in own], dtype=np.float32)
        )
        sizes = np.array(domain.sizes[: len(tables)], np.int64)
        self._arguments = (sizes, views.first, views.columns, views.strides, views.starts, weights)

    def __call__(self, codes: Codes, rng: np.random.Generator) -> None:
        seed = np.uint64(rng.integers(2**63))
        in_parallel(
            lambda at: _sweep(codes, at[0], at[1], *self._arguments, seed), blocks(codes.shape[1], _ROWS_PER_TASK)
        )


def allowed(rows: Codes, forbidden: Sequence[Forbidden]) -> NDArray[np.bool_]:
    """Whether each row stays out of every forbidden cell."""
    valid = np.ones(rows.shape[1], np.bool_)
    for rule in forbidden:
        valid &= ~rule.cells[tuple(rows[list(rule.columns)])]
    return valid


def valid_rows(
    rows: Codes, terms: Terms, theta: Flat, forbidden: Sequence[Forbidden], rng: np.random.Generator
) -> Codes:
    """As many rows as were given, all valid unless none can be found. Decoding then mends them.

    Dropping the invalid rows is exact. Where too few would remain, sweeps first move each row towards breaking fewer
    rules.
    """
    rows = rows.copy()
    for _ in range(_MAX_REPAIR_SWEEPS):
        if (valid := allowed(rows, forbidden)).mean() >= tuning.MIN_VALID_SHARE:
            break
        sweep(rows, terms, theta, forbidden, rng)
    return resampled(rows, valid.astype(np.float32), rows.shape[1], rng) if valid.any() else rows
