"""Rounds a model to a table whose marginals lie closer to the model's than those of a random sample do.

A random sample adds its own error to the model's. Here each cell of each row in turn takes the code that most
lowers sum over workload cells of stiffness * (count - target)^2. It uses the model alone, so it costs no privacy.
Swapping whole rows as well was measured and gained nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import in_parallel, kernel, thread_count
from emwem.marginals import Codes, Domain, Forbidden, Layout, count_flat, locate
from emwem.model import simd, tuning
from emwem.model.gibbs import IMPOSSIBLE
from emwem.model.simd import LANES, Views
from emwem.model.terms import Flat

_COLUMNS_AT_ONCE = 2


def stiffness_of(targets: Flat) -> Flat:
    """Each cell's weight in the loss: what a squared miss adds to the expected absolute error against the real count.

    That count lies about the target with some variance v, and a miss of d then adds d^2 / sqrt(2 pi v). In an empty
    cell a miss of 1 adds 1.
    """
    variances = targets * np.float32(tuning.MODEL_RELATIVE_VARIANCE)  # In place from here, as the array is large.
    variances += 1
    variances *= targets
    variances *= np.float32(2 * np.pi)
    variances += 1
    return np.asarray(np.reciprocal(np.sqrt(variances, out=variances), out=variances), np.float32)


def round_to_targets(
    rows: Codes,
    domain: Domain,
    workload: Layout,
    targets: Flat,
    weights: Sequence[float],
    forbidden: Sequence[Forbidden],
) -> None:
    """Change cells of `rows` in place to bring their marginals towards `targets`, which must be scaled to their number.

    The rows must be in random order. `weights` has one entry for each marginal of `workload`.
    """
    stiffness, prices = stiffness_of(targets), np.subtract(count_flat(rows, workload), targets, dtype=np.float32)
    for table, weight in zip(workload.split(stiffness), weights, strict=True):
        table *= np.float32(weight)
    prices += np.float32(0.5)
    prices *= stiffness
    bans = [rule.cells.ravel() * np.float32(-IMPOSSIBLE * max(weights)) for rule in forbidden]
    layout = Layout.of(domain, [*workload.marginals, *(rule.columns for rule in forbidden)])
    if bans:
        prices, stiffness = np.concatenate([prices, *bans]), np.concatenate([stiffness, *map(np.zeros_like, bans)])

    def improve(task: tuple[int, int, int]) -> tuple[Views, Flat]:
        column, start, stop = task
        views = Views.of(layout, domain.sizes, [column])
        tables = views.copy_from(prices, 2 * LANES)
        before = tables.copy()
        place = views.columns, views.strides, views.starts
        _improve(rows, start, stop, column, domain.sizes[column], *place, tables, views.copy_from(stiffness))
        tables -= before
        return views, tables

    # Two columns share few marginals, so they can be improved at once on different rows.
    threads = min(_COLUMNS_AT_ONCE, thread_count(), 1 + len(domain) // 6)
    edges = [rows.shape[1] * k // threads for k in range(threads + 1)]
    order = np.argsort(domain.sizes, kind="stable")[::-1].tolist()
    for step in range(len(order)):
        tasks = [(order[(step + k) % len(order)], edges[k], edges[k + 1]) for k in range(threads)]
        for views, changes in in_parallel(improve, tasks):
            views.add_back(changes, prices)


@kernel
def _improve(
    codes: Codes,
    start: int,
    stop: int,
    column: int,
    size: int,
    columns: NDArray[np.int64],
    strides: NDArray[np.int64],
    starts: NDArray[np.int64],
    prices: Flat,
    stiffness: Flat,
) -> None:
    """Give `column` its cheapest code in each of some rows, and keep `prices` up to date.

    `prices` hold the cost of one more row in each cell. Taking a row out saves that price less the cell's stiffness.
    """
    views = len(columns)
    runs = np.empty((views, 136), np.uint32)
    totals = np.empty(size + 4 * LANES, np.float32)
    for begin in range(start, stop, runs.shape[1]):
        rows = min(runs.shape[1], stop - begin)
        for view in range(views):
            locate(codes, begin, columns[view], strides[view], starts[view], runs[view, :rows])
        for row in range(rows):
            for code in range(0, size, 4 * LANES):
                a = b = c = d = simd.broadcast(np.float32(0))
                if code + 2 * LANES < size:
                    for view in range(views):
                        at = runs[view, row] + code
                        a, b = simd.add(a, simd.load(prices, at)), simd.add(b, simd.load(prices, at + LANES))
                        c = simd.add(c, simd.load(prices, at + 2 * LANES))
                        d = simd.add(d, simd.load(prices, at + 3 * LANES))
                elif code + LANES < size:
                    for view in range(views):
                        at = runs[view, row] + code
                        a, b = simd.add(a, simd.load(prices, at)), simd.add(b, simd.load(prices, at + LANES))
                else:
                    for view in range(views):
                        a = simd.add(a, simd.load(prices, runs[view, row] + code))
                simd.store(totals, code, a)
                simd.store(totals, code + LANES, b)
                simd.store(totals, code + 2 * LANES, c)
                simd.store(totals, code + 3 * LANES, d)
            old = np.uint32(codes[column, begin + row])
            new, least = old, totals[old]
            for code in range(size):
                if totals[code] < least:
                    new, least = np.uint32(code), totals[code]
            if new == old:
                continue
            gain = totals[old] - least
            for view in range(views):
                gain -= stiffness[runs[view, row] + old]
                if gain <= 0:
                    break
            if gain > 0:
                codes[column, begin + row] = new
                for view in range(views):
                    left, entered = runs[view, row] + old, runs[view, row] + new
                    prices[left] -= stiffness[left]
                    prices[entered] += stiffness[entered]
