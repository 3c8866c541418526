"""Columns that decode to values which satisfy a condition."""

import functools
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from emwem.coding.columns import Drawn
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.regions import reach
from emwem.coding.text import Flags, Floats, Integers
from emwem.rules.cells import cuts_for
from emwem.sql import Condition

_UNSEEN = 1e-9
"""The weight, within a bin, of values that are possible though the model never draws them."""


class WideColumn(OrderedColumn):
    """A column whose codes span every value that is read as them, so that rules exclude only what is impossible."""

    def unit_ranges(self) -> tuple[Integers, Integers]:
        plain = OrderedColumn.model_construct(**{name: getattr(self, name) for name in OrderedColumn.model_fields})
        return reach(plain, open_ended=self.anchor is not None)


class RestrictedColumn(WideColumn):
    """Draws each value from the part of its bin where some conditions hold, as the whole bin would by rejection."""

    runs: tuple[tuple[int, int, int, int, float], ...]
    """Runs of evenly spaced values, in order of code: (code, least unit, greatest unit, step, share of the bin)."""
    spans: tuple[tuple[int, int], ...]
    """The stretches of units where the conditions hold."""

    def draw(self, codes: Integers, rng: np.random.Generator) -> Drawn:
        drawn = super().draw(codes, rng)
        if not self.runs:
            return drawn
        owners, lows, highs, steps, shares = map(np.array, zip(*self.runs, strict=True))
        bad = np.flatnonzero(np.isin(codes, owners) & ~drawn.blank & ~self._holds(drawn.units))
        # Each code takes a stretch of length 1, so that one search serves them all.
        ends = np.cumsum(shares / np.bincount(owners, shares)[owners])
        at = np.searchsorted(ends, np.searchsorted(np.unique(owners), codes[bad]) + rng.random(len(bad)))
        at = np.clip(at, np.searchsorted(owners, codes[bad]), np.searchsorted(owners, codes[bad], side="right") - 1)
        low, high, step = lows[at], highs[at], steps[at]
        units = rng.integers(-(-low // step), high // step, endpoint=True) * step
        drawn.units[bad] = self.bins.at_usual_times(units, low, high, rng, self.scale.units_per_day)
        return drawn

    def _holds(self, units: Integers) -> Flags:
        lows, highs = np.array(self.spans).T
        at = np.searchsorted(lows, units, side="right") - 1
        return np.asarray((at >= 0) & (units <= highs[at]))


def restricted(column: Modelled, parts: Sequence[Condition]) -> tuple[Modelled, Floats]:
    """A column that obeys `parts`, which name it alone, and for each code the chance that they hold."""

    def holds(units: Integers, blank: Flags) -> Flags:
        box = {column.name: column.box(units, units, blank)}
        return functools.reduce(np.logical_and, (part.outcomes(box).can_be_true for part in parts))

    chances = holds(column.unit_ranges()[0], column.is_null(np.arange(column.size))).astype(np.float64)
    if not isinstance(column, OrderedColumn) or not column.ordered:
        return column, chances
    cuts = [cut for cut in cuts_for(parts, column.name, column.scale) if column.low <= cut < column.high]
    edges = np.array([column.low - 1, *cuts, column.high])
    kept = holds(edges[1:], np.zeros(len(cuts) + 1, bool))
    spans = tuple(zip((edges[:-1][kept] + 1).tolist(), edges[1:][kept].tolist(), strict=True))
    runs = tuple(
        (code, first, last, step, share * inside / _multiples(low, high, step))
        for code, low, high, step, share in _runs(column)
        for start, end in spans
        if (inside := _multiples(first := max(low, start), last := min(high, end), step)) > 0
    )
    chances[: column.ordered] = np.bincount([run[0] for run in runs], [run[4] for run in runs], column.ordered)
    if column.unplaced:
        chances[list(column.unplaced)] = chances[column.value_codes]
    return RestrictedColumn.model_construct(**dict(column), runs=runs, spans=spans), chances


def _multiples(low: int, high: int, step: int) -> int:
    return high // step - (low - 1) // step


def _runs(column: OrderedColumn) -> list[tuple[int, int, int, int, float]]:
    """The distribution that `Bins.draw` follows, as evenly spaced runs of values."""
    bins, (lowest, highest), runs = column.bins, reach(column), []
    for code, (first, stop) in enumerate(pairwise((*bins.starts, len(bins.lows)))):
        runs.append((code, int(lowest[code]), int(highest[code]), 1, _UNSEEN))
        for cell in range(first, stop):
            low, high, weight = bins.lows[cell], bins.highs[cell], bins.weights[cell] / sum(bins.weights[first:stop])
            taken = 0.0
            for step, share in (*reversed(bins.steps), (1, 1.0)):
                if _multiples(low, high, step) and min(share, 1) > taken and weight:
                    runs.append((code, low, high, step, weight * (min(share, 1) - taken)))
                    taken = min(share, 1)
    return runs
