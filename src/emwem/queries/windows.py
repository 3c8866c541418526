"""The ends to which values are clipped before they are summed, and the allowance for what that hides.

The ends come from synthetic rows, so discovery has paid for them. No private method can see a few rows far out. So the
allowance rests on one assumption: the real tail goes on no more heavily than a Pareto tail that is fitted, with a
margin, to the part that discovery saw.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from emwem.coding.scale import Frozen
from emwem.coding.sums import LEVELS, MAX_END, check_ends
from emwem.coding.text import Floats
from emwem.queries.aggregates import Steps
from emwem.queries.estimates import Aggregated
from emwem.schema import Codebook
from emwem.sql import Formula

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_CLIPPED_SIGMAS, _MIN_CLIPPED, _MAX_CLIPPED_SHARE = 5.0, 20, 0.03
"""The rows beyond each end. Fewer add noise, and more add to the allowance. It balances the two."""
_HEAP_REACH = 0.25
"""Where rows pile up at an undeclared end, they may have been clamped there. It moves out by this part of the range."""
_SHAPE_MARGIN, _SHAPES = 0.12, (0.45, 0.8)
"""What is added to a tail's estimated shape, which is 1 over its Pareto index; and the range that it is kept in."""
_LEAST_SHAPE_OF_SQUARES = 0.8
"""Squaring doubles the shape, so a variance turns on the very rows that noise hides."""
_UNSEEN_SIGMAS = 0.2
"""Rows that are taken to lie a whole range beyond each undeclared end."""
_ELSEWHERE = 0.5
"""Times the root of a group's share of the rows: the part of the tail that it may hold beyond its own."""


class Tail(Frozen):
    excess: Amount = 0.0
    """How far the synthetic values lie beyond the end, in all, scaled to the real table."""
    allowance: Amount = 0.0
    """The same for the fitted tail."""
    each: Amount = 0.0
    """A further allowance for each row, where a measured mean lay much nearer this end than the synthetic one."""


class Window(Frozen):
    low: float
    high: float
    rows: Amount
    deviation: Amount
    """Of the clipped synthetic values."""
    below: Tail = Tail()
    above: Tail = Tail()

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        check_ends(self.low, self.high)
        return self

    @classmethod
    def of(
        cls, values: Floats, weight: float, sigma: float, bounds: tuple[float, float], squares: bool = False
    ) -> Self | None:
        """For synthetic `values` that each stand for `weight` rows, and noise of `sigma` on a count. None if all equal.

        `bounds` are those that no value can pass. They are infinite where unknown.
        """
        values = np.sort(np.clip(np.nan_to_num(values), -MAX_END / 4, MAX_END / 4))
        if not len(values) or values[0] == values[-1]:
            return None
        beyond = int(min(max(_CLIPPED_SIGMAS * sigma / weight, _MIN_CLIPPED), _MAX_CLIPPED_SHARE * len(values)))
        # Where nearly all values are the same, the few others are all that there is to sum.
        while values[beyond] == values[-1 - beyond]:
            beyond //= 2
        low, below = _end(-values[::-1], beyond, weight, sigma, -bounds[0], squares)
        high, above = _end(values, beyond, weight, sigma, bounds[1], squares)
        deviation = float(np.std(np.clip(values, -low, high) / (high + low))) * (high + low)
        return cls(low=-low, high=high, rows=weight * len(values), deviation=deviation, below=below, above=above)

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def step(self) -> float:
        """The value of one level."""
        return (self.high - self.low) / LEVELS

    def hidden(self, rows: Aggregated) -> dict[int, Floats]:
        """For each side, and each group of these synthetic rows: how much of its sum clipping may hide."""
        shares = np.minimum(rows.totals() / max(self.rows, 1), 1)
        elsewhere, hidden = _ELSEWHERE * np.sqrt(shares), {}
        for side, end, tail in ((-1, self.low, self.below), (1, self.high, self.above)):
            own = rows.totals(np.maximum(side * (rows.values - end), 0))
            hidden[side] = tail.allowance * (np.clip(own / tail.excess if tail.excess else 0, shares, 1) + elsewhere)
            hidden[side] += tail.each * rows.totals()
        return hidden


def known_bounds(value: Formula, codebook: Codebook) -> tuple[float, float]:
    """Those that follow from declarations and from the formula itself, as `Window.of` takes them."""
    steps = Steps(value, codebook)
    (low, high), (has_low, has_high) = steps.ends, steps.declared
    return float(low) if has_low and low <= high else -np.inf, float(high) if has_high and low <= high else np.inf


def _end(
    ascending: Floats, beyond: int, weight: float, sigma: float, bound: float, squares: bool
) -> tuple[float, Tail]:
    """The upper end. The lower one is that of the mirrored values."""
    end, span = float(ascending[-1 - beyond]), float(ascending[-1 - beyond] - ascending[beyond])
    excess = weight * float(np.maximum(ascending[len(ascending) - beyond :] - end, 0).sum())
    is_binary = np.searchsorted(ascending, ascending[0], "right") == np.searchsorted(ascending, ascending[-1])
    is_heap, heap = not excess and end and not is_binary, len(ascending) - int(np.searchsorted(ascending, end))
    allowance = excess
    if excess or (is_heap and heap <= _MAX_CLIPPED_SHARE * len(ascending)):
        rows = beyond if excess else heap
        allowance = max(excess, weight * rows * min(_mean_excess(ascending, rows, squares), max(bound - end, 0.0)))
    if is_heap:
        end = max(end, min(end + _HEAP_REACH * span, bound))
    return end, Tail(excess=excess, allowance=allowance + _UNSEEN_SIGMAS * sigma * min(span, max(bound - end, 0.0)))


def _mean_excess(ascending: Floats, rows: int, squares: bool) -> float:
    """Of the last so many `rows`. Synthetic tails stop where noise hides the real ones, so it is fitted further in.

    The shape is the larger of two estimates, each from three quantiles (Pickands 1975).
    """
    at = {each: float(ascending[max(0, len(ascending) - 1 - each * rows)]) for each in (1, 2, 4, 8, 16, 32)}
    triples = ((at[each], at[4 * each], at[16 * each]) for each in (1, 2))
    shape = max((math.log((a - b) / (b - c), 4) for a, b, c in triples if a > b > c), default=0.0)
    shape = min(max(shape + _SHAPE_MARGIN, _LEAST_SHAPE_OF_SQUARES if squares else _SHAPES[0]), _SHAPES[1])
    return (at[1] - at[16]) * shape / (1 - math.pow(16, -shape)) / (1 - shape)
