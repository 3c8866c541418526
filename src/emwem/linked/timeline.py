"""Draws each row's time. The model weighs both its bin and that of its gap, so the two are drawn together.

A choice is the stretch of time in which one bin of gaps overlaps one bin of times. Inside a bin of gaps, times are as
common as they are in the whole column, so no time is drawn that discovery found no sign of.

Gaps that were drawn one by one would drift, and reach a history's end too soon or never. So where the parent holds
that end, the model's weights act on a bridge: the law of the earliest of the times that are still to come, were they
drawn independently between the previous time and the end. The parent holds only a group of times, so each history
aims at a point in it.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import blocks, in_parallel, kernel
from emwem.coding.context import NO_TIME
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.text import Floats, Integers
from emwem.linked import tuning
from emwem.linked.view import View
from emwem.marginals import Codes, Layout, Marginal
from emwem.model.gibbs import uniform
from emwem.model.terms import Flat

_ROWS_PER_TASK = 2048
AIM_STEPS = 2**16
_LAST_TIME = 0.5
"""What the last time counts for among those to come. At 0 it would be the aim, and at 1 anywhere before it."""
_STEERING = 2.0
"""The model's weights tilt every gap alike, which adds up. So a history that runs ahead of its rows is slowed."""
_PAST_AIM = 0.25
"""The share of the time left in its group that a history may use once it has passed its aim."""
_OFF_BRIDGE = 1e-3
"""The weight of each bin of gaps beside the bridge, which would all but rule out a long pause in a long history."""

Weights = tuple[Integers, Integers, Integers, Flat]
"""Tables of log weights: their features, strides and starts, and their cells."""


class Timeline:
    def __init__(self, view: View) -> None:
        table = view.table
        assert table.shape.gaps is not None
        self._view, self._clock, self._time = view, table.clock, view.swept
        self._day = table.order.scale.units_per_day if isinstance(table.order, OrderedColumn) else 1
        self._cells = np.array([self._clock.lows, self._clock.highs], np.int64)
        self._below = np.cumsum([0.0, *(_evened(self._clock) if table.shape.has_end else self._clock.weights)])
        self._bins, self._gaps = np.array(self._clock.ranges()), np.array(table.shape.gaps.ranges())
        gaps = table.shape.gaps
        self._bins[0, 1:] = self._bins[1, :-1] + 1  # A time between two bins counts in the upper one.
        self._untied = 1 - (gaps.highs[0] == 0) * gaps.weights[0] / sum(gaps.weights) if table.shape.has_end else -1.0
        """The share of gaps that are not zero, or -1 without a bridge."""
        self._below_bins = self._below[[*self._clock.starts, -1]]

    def weights(self, tables: Sequence[tuple[Marginal, Flat]]) -> Weights:
        layout = Layout.of(self._view.domain, [marginal for marginal, _ in tables])
        cells = np.concatenate([table.ravel() for _, table in tables], dtype=np.float32)
        return layout.columns, layout.strides, layout.starts, cells

    def choose(
        self, codes: Codes, previous: Integers, limits: Integers, weights: Weights, rng: np.random.Generator
    ) -> Integers:
        """Set each row's time and gap in `codes`, and return the first and the last time of its stretch.

        `limits` are the lowest and highest code that a time should have; the rows before it and after it; the lowest
        code of the history's end; its aim, in AIM_STEPS from there to the highest; and its first time. The stretch is
        empty where no time can follow.
        """
        stretches, seed = np.empty((2, codes.shape[1]), np.int64), np.uint64(rng.integers(2**63))
        size = self._view.features[self._time].size
        clock = (self._time, size, self._cells, self._below, self._bins, self._below_bins, self._gaps, self._untied)
        in_parallel(
            lambda rows: _choose(codes, rows[0], rows[1], previous, limits, *clock, *weights, seed, stretches),
            blocks(codes.shape[1], _ROWS_PER_TASK),
        )
        return stretches

    def draw(self, stretches: Integers, rng: np.random.Generator) -> Integers:
        """A time in each stretch."""
        times: Integers = stretches[0].copy()
        if (wide := np.flatnonzero(stretches[0] < stretches[1])).size:
            low, high = (np.ascontiguousarray(ends[wide]) for ends in stretches)
            _narrow(low, high, self._cells, self._below, rng.random(len(wide)))
            times[wide] = self._clock.between(low, high, rng, self._day)
        return times


def _evened(clock: Bins) -> Floats:
    """The cells' weights within one history. Early and late times are rare mostly because few histories reach them."""
    weights, (lows, highs) = np.array(clock.weights), clock.ranges()
    sparseness = (highs - lows + 1) / np.add.reduceat(weights, clock.starts)
    factors = np.clip(sparseness / np.median(sparseness), 1 / tuning.MAX_EVENING, tuning.MAX_EVENING)
    return np.asarray(weights * np.repeat(factors, np.diff([*clock.starts, len(weights)])), np.float64)


@kernel
def _first_at_least(values: Integers, value: int) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _weight_below(time: int, cells: Integers, below: Floats) -> float:
    cell = _first_at_least(cells[1], time)
    if cell == cells.shape[1] or time <= cells[0, cell]:
        return float(below[cell])
    share = (time - cells[0, cell]) / (cells[1, cell] - cells[0, cell] + 1)
    return float(below[cell] + share * (below[cell + 1] - below[cell]))


@kernel
def _later(weight: float, ahead: float, coming: float) -> float:
    """The chance that all the `coming` times lie beyond so much of the weight that is `ahead`."""
    return math.exp(np.float32(coming) * math.log(np.float32(1 - weight / ahead))) if ahead > weight else 0.0


@kernel
def _narrow(low: Integers, high: Integers, cells: Integers, below: Floats, draws: Floats) -> None:
    """Cut each stretch down to its part in one cell, which is picked by weight."""
    for row in range(len(low)):
        start, stop = _weight_below(low[row], cells, below), _weight_below(high[row] + 1, cells, below)
        point, cell = start + draws[row] * (stop - start), _first_at_least(cells[1], low[row])
        while cell + 1 < cells.shape[1] and cells[0, cell + 1] <= high[row] and below[cell + 1] <= point:
            cell += 1
        if cell < cells.shape[1] and cells[0, cell] <= high[row]:
            low[row], high[row] = max(low[row], cells[0, cell]), min(high[row], cells[1, cell])


@kernel
def _choose(
    codes: Codes,
    start: int,
    stop: int,
    previous: Integers,
    limits: Integers,
    time: int,
    size: int,
    cells: Integers,
    below: Floats,
    bins: Integers,
    below_bins: Floats,
    gaps: Integers,
    untied: float,
    columns: Integers,
    strides: Integers,
    starts: Integers,
    tables: NDArray[np.float32],
    seed: np.uint64,
    stretches: Integers,
) -> None:
    terms, timed, no_gap = len(columns), bins.shape[1], gaps.shape[1]
    places = np.zeros((3, terms), np.int64)  # A row's first cell in each table, and the time's and the gap's strides.
    for term in range(terms):
        for axis in range(columns.shape[1]):
            if strides[term, axis] and time <= columns[term, axis] <= time + 1:
                places[1 + columns[term, axis] - time, term] = strides[term, axis]
    choices, masses = np.empty((size + no_gap + 1, 4), np.int64), np.empty(size + no_gap + 1)
    energies = np.empty(len(masses))
    for row in range(start, stop):
        before, count = previous[row], 0
        # A history that cannot end where its parent says ends sooner, or else later.
        for attempt in range(3):
            lowest, highest = limits[0, row] if attempt == 0 else 0, limits[1, row] if attempt < 2 else size - 1
            room = gaps[0, 0] * limits[3, row] if attempt < 2 else 0  # A row leaves time for those that follow it.
            latest = bins[1, timed - 1] - room if room else NO_TIME
            if not limits[2, row]:
                for code in range(lowest, min(highest + 1, timed)):
                    if bins[0, code] > latest:
                        break
                    choices[count, 0], choices[count, 1] = code, no_gap
                    choices[count, 2], choices[count, 3] = bins[0, code], min(bins[1, code], latest)
                    masses[count] = (below_bins[code + 1] - below_bins[code]) / below[-1]
                    count += 1
            elif before != NO_TIME:
                first, passed = _first_at_least(bins[1], before), _weight_below(before + 1, cells, below)
                ahead, coming = below_bins[min(highest + 1, timed)] - passed, _LAST_TIME + untied * limits[3, row]
                end = below_bins[min(limits[4, row], timed)] - passed
                aim = end + (ahead - end) * (limits[5, row] + 0.5) / AIM_STEPS
                ahead = aim if aim > 0 else ahead * _PAST_AIM
                gone, done = passed - _weight_below(limits[6, row] + 1, cells, below), limits[2, row]
                if gone + ahead > 0 and untied > 0:
                    rows = done + limits[3, row]
                    lead = gone / (gone + ahead) - (done - 1) / rows
                    coming *= math.exp(lead * _STEERING * max(0.0, math.sqrt(untied * rows) - 1))
                reached, later = passed, 1.0
                for gap in range(no_gap):
                    low, high = before + gaps[0, gap], min(before + gaps[1, gap], latest)
                    while first < timed and bins[1, first] < low:
                        first += 1
                    if first >= timed or first > highest or low > high:
                        break
                    least, most = _weight_below(low, cells, below), _weight_below(high + 1, cells, below)
                    # Rows that share a time go together, so a history may end on a tie, a little short of its end.
                    for code in range(first if high == before else max(first, lowest), min(highest + 1, timed)):
                        if bins[0, code] > high:
                            break
                        lower, upper = max(least, below_bins[code]), min(most, below_bins[code + 1])
                        # A tie, or a counter's next value, needs no sign that the column has such a time.
                        is_sure = high == before or (low == high and untied < 0)
                        if upper > lower or is_sure:
                            choices[count, 0], choices[count, 1] = code, gap
                            choices[count, 2], choices[count, 3] = max(low, bins[0, code]), min(high, bins[1, code])
                            masses[count] = 1.0 if is_sure else (upper - lower) / (most - least)
                            if high > before and untied >= 0:
                                sooner = later if lower == reached else _later(lower - passed, ahead, coming)
                                reached, later = upper, _later(upper - passed, ahead, coming)
                                masses[count] = max(0.0, sooner - later) + _OFF_BRIDGE * masses[count]
                            count += 1
            for code in range(max(lowest, timed), highest + 1):
                choices[count, 0], choices[count, 1], masses[count] = code, no_gap, 1.0
                choices[count, 2] = choices[count, 3] = NO_TIME
                count += 1
            if count:
                break
        if not count:
            stretches[0, row], stretches[1, row] = NO_TIME, NO_TIME - 1
            continue
        chosen = 0
        if count > 1:
            codes[time, row] = codes[time + 1, row] = 0
            for term in range(terms):
                places[0, term] = starts[term]
                for axis in range(columns.shape[1]):
                    places[0, term] += strides[term, axis] * codes[columns[term, axis], row]
            peak, total = -np.inf, 0.0
            for choice in range(count):
                energy, code, gap = 0.0, choices[choice, 0], choices[choice, 1]
                for term in range(terms):
                    energy += tables[np.uint64(places[0, term] + code * places[1, term] + gap * places[2, term])]
                energies[choice], peak = energy, max(peak, energy)
            for choice in range(count):
                total += masses[choice] * math.exp(energies[choice] - peak)
                energies[choice] = total
            point = total * uniform(seed, row)
            while chosen < count - 1 and energies[chosen] <= point:
                chosen += 1
        codes[time, row], codes[time + 1, row] = choices[chosen, 0], choices[chosen, 1]
        stretches[0, row], stretches[1, row] = choices[chosen, 2], choices[chosen, 3]
