"""How wrong a model is on each of some marginals, in exact integers."""

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import in_parallel, kernel
from emwem.marginals import Layout

UNITS_PER_ROW = 1024
CHANCE = 0.6
"""The part of the standard error of a count in the pool that is allowed for."""
CHANCE_IN_CONTEXT = 1.1
"""Histories are drawn afresh and never raked. With less, large marginals win on chance alone when noise is small."""
_FINER = 1024
"""The parts of a unit in which a share of a row is held."""
_MAX_UNITS = 2**42
_MAX_CELLS = 2**20
"""With at most _MAX_UNITS a cell, no sum can overflow."""


def excess_errors(
    true_counts: NDArray[np.uint32],
    true_starts: NDArray[np.int64],
    pool_counts: NDArray[np.int32],
    layout: Layout,
    rows_per_count: float,
    allowance: float,
    given: int | None = None,
) -> NDArray[np.int64]:
    """For each marginal, the sum over its cells of max(|x - m| - h, -min(m, h)), in units.

    x is the true count, m the model's, and h the allowance for noise: an error that a measurement would not mend,
    or that comes from the pool's own chance.
    The floor spares cells that are empty in both, so that large, sparse marginals are not punished. m and h are
    public and rounded to whole units, and each cell's term moves by at most as much as its x.

    The columns from position `given` on are context, whose own counts the model is not asked to get right. The m in
    |x - m| is then the true count of the cell's context, times the model's share of that context in the cell. The
    shares are public, and add up to 1 at most. So a row moves one x by 1, and the m of one context by 1 in all: twice
    as much as otherwise. The sum is exact in finer units, and rounded down once.
    """
    pool_counts = np.ascontiguousarray(pool_counts).astype(np.int32, casting="safe", copy=False)
    largest = int(pool_counts.view(np.uint32).max())  # A negative count shows as 2^31 or more.
    if np.diff(layout.starts).max() > _MAX_CELLS or len(pool_counts) != layout.cells or largest >= 2**31:
        raise ValueError("The model's counts do not suit these marginals.")
    errors = np.empty(len(layout), np.int64)
    # For each count that the pool may show. The pool is itself a sample, so its counts miss by chance too.
    shown = np.arange(largest + 1, dtype=np.float64)
    estimates = _in_units(shown * rows_per_count)
    chance = CHANCE if given is None else CHANCE_IN_CONTEXT
    slacks = _in_units(np.sqrt(allowance**2 + shown * (chance * rows_per_count) ** 2))

    def score_share(share: tuple[int, int]) -> None:
        first, last = share
        starts = true_starts[first:last], layout.starts[first : last + 1]
        if given is None:
            _excess_errors(true_counts, pool_counts, *starts, estimates, slacks, errors[first:last])
        else:
            sizes = np.array(layout.domain.sizes)[columns := layout.columns[first:last]]
            contexts = np.where(columns >= max(1, given), sizes, 1).prod(axis=1)
            _errors_in_context(true_counts, pool_counts, *starts, contexts, estimates, slacks, errors[first:last])

    in_parallel(score_share, layout.shares())
    return errors


def _in_units(rows: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.minimum(np.fmax(rows * UNITS_PER_ROW, 0), _MAX_UNITS).astype(np.int64)  # fmax turns NaN into 0.


@kernel
def _excess_errors(
    true_counts: NDArray[np.uint32],
    pool_counts: NDArray[np.int32],
    true_starts: NDArray[np.int64],
    pool_starts: NDArray[np.int64],
    estimates: NDArray[np.int64],
    slacks: NDArray[np.int64],
    errors: NDArray[np.int64],
) -> None:
    for k in range(len(errors)):
        counts = pool_counts[pool_starts[k] : pool_starts[k + 1]]
        truths = true_counts[true_starts[k] : true_starts[k] + len(counts)]
        total = 0
        for cell in range(len(counts)):
            estimate, slack = estimates[np.uint32(counts[cell])], slacks[np.uint32(counts[cell])]
            total += max(abs(np.int64(truths[cell]) * UNITS_PER_ROW - estimate) - slack, -min(estimate, slack))
        errors[k] = total


@kernel
def _errors_in_context(
    true_counts: NDArray[np.uint32],
    pool_counts: NDArray[np.int32],
    true_starts: NDArray[np.int64],
    pool_starts: NDArray[np.int64],
    contexts: NDArray[np.int64],
    estimates: NDArray[np.int64],
    slacks: NDArray[np.int64],
    errors: NDArray[np.int64],
) -> None:
    """A marginal's last axes are its context. Fewer than 2^32 rows are held in memory, so no sum overflows."""
    row = UNITS_PER_ROW * _FINER
    for k in range(len(errors)):
        counts = pool_counts[pool_starts[k] : pool_starts[k + 1]]
        truths = true_counts[true_starts[k] : true_starts[k] + len(counts)]
        total = floors = 0
        for context in range(contexts[k]):
            rows = shown = np.int64(0)
            for cell in range(context, len(counts), contexts[k]):
                rows += np.int64(truths[cell])
                shown += np.int64(counts[cell])
            for cell in range(context, len(counts), contexts[k]):
                expected = rows * (row * np.int64(counts[cell]) // shown) if counts[cell] else 0
                estimate, slack = estimates[np.uint32(counts[cell])], slacks[np.uint32(counts[cell])]
                floor = min(estimate, slack)
                total += max(abs(np.int64(truths[cell]) * row - expected) - (slack - floor) * _FINER, 0)
                floors += floor
        errors[k] = total // _FINER - floors
