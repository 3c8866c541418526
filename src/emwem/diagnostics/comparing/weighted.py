"""Tables with survey weights, as plain tables of the population: each row is repeated in proportion to its weight."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem.coding.text import Floats, Integers
from emwem.diagnostics.comparing.paired import MAX_COMPARED_CELLS, Both, Paired
from emwem.errors import RefusedError

_COPIES, _ENOUGH_ROWS = 16, 500_000
"""Of the mean row, so that rounding to whole copies hardly shows."""
_ALL_KEPT = 0.99
"""The quantile of the weights from which every row is in a thinned table."""


def of_population(paired: Paired, weights: Both[Floats], name: str) -> tuple[Paired, Paired]:
    """Many copies, for shares and means; and a sample with hardly any, for standard errors and held-out rows."""
    weights = Both(*map(np.nan_to_num, weights))
    if not all(0 < side.sum() < np.inf for side in weights):
        raise RefusedError(f"One of the tables has no weight above 0 in {name!r}, or weights too large to add up.")
    room = min(_ENOUGH_ROWS, MAX_COMPARED_CELLS // len(paired.columns))
    many = (side.sum() / max(len(side), min(_COPIES * len(side), room)) for side in weights)
    few = (max(np.quantile(side[side > 0], _ALL_KEPT), side.mean()) for side in weights)
    note = (
        f"Rows are weighted by {name!r}, with no cap: the population is {weights.real.sum():,.0f} by the real rows, "
        f"and {weights.synthetic.sum():,.0f} by the synthetic ones. Models are fitted to samples drawn by weight."
    )
    paired = replace(paired, notes=(*paired.notes, note), unweighted=paired.rows)
    return _taken(paired, Both(*map(_picks, weights, many))), _taken(paired, Both(*map(_picks, weights, few)))


def _picks(weights: Floats, step: float) -> Integers:
    """A systematic sample, with one row for each `step` of weight."""
    if not np.ptp(weights):
        return np.arange(len(weights))
    order = np.random.default_rng(0).permutation(len(weights))
    return np.repeat(order, np.diff(np.rint(np.cumsum(weights[order] / step)), prepend=0).astype(np.int64))


def _taken(paired: Paired, picks: Both[Integers]) -> Paired:
    def take(sides: Both[NDArray[Any]]) -> Both[NDArray[Any]]:
        return Both(sides.real[picks.real], sides.synthetic[picks.synthetic])

    columns = (
        replace(
            each,
            codes=take(each.codes),
            values=each.values and take(each.values),
            verdicts=None if each.verdicts is None else each.verdicts[picks.real],
        )
        for each in paired.columns
    )
    return replace(paired, columns=tuple(columns))
