"""The ends to which values are clipped before they are summed, and the allowance for what that hides.

The ends come from synthetic rows, so discovery has paid for them. No private method can see a few rows far out. So the
allowance rests on one assumption: the real tail goes on no more heavily than a Pareto tail that is fitted, with a
margin, to the part that discovery saw.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.scale import Frozen
from emwem.coding.sums import LEVELS, MAX_END, check_ends
from emwem.coding.text import Floats
from emwem.queries.estimates import Aggregated

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_CLIPPED_SIGMAS, _MIN_CLIPPED, _MAX_CLIPPED_SHARE = 5.0, 20, 0.03
"""The rows beyond each end. Fewer add noise, and more add to the allowance. It balances the two."""
_HEAP_REACH = 0.25
"""Where rows pile up at an undeclared end, they may have been clamped there. It moves out by this part of the range."""
_SHAPE_MARGIN, _SHAPES = 0.15, (0.45, 0.85)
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
        values = np.sort(np.clip(values, -MAX_END / 4, MAX_END / 4))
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


def declared_bounds(column: Modelled) -> tuple[float, float]:
    """Those of a column of numbers or a boolean, as `Window.of` takes them."""
    if not isinstance(column, OrderedColumn):
        return 0.0, 1.0
    low, high = column.scale.values(np.array([column.low, column.high])).tolist()
    return low if "min" in column.declared else -np.inf, high if "max" in column.declared else np.inf


def _end(
    ascending: Floats, beyond: int, weight: float, sigma: float, bound: float, squares: bool
) -> tuple[float, Tail]:
    """The upper end. The lower one is that of the mirrored values."""
    end, span = float(ascending[-1 - beyond]), float(ascending[-1 - beyond] - ascending[beyond])
    excess = weight * float(np.maximum(ascending[len(ascending) - beyond :] - end, 0).sum())
    is_binary = np.searchsorted(ascending, ascending[0], "right") == np.searchsorted(ascending, ascending[-1])
    if not excess and end and not is_binary:
        end = max(end, min(end + _HEAP_REACH * span, bound))
    room, allowance = max(bound - end, 0.0), 0.0
    if excess:
        # The synthetic tail stops where noise hides the real one, so it is carried on from further in (Pickands 1975).
        middle, inner = (float(ascending[max(0, len(ascending) - 1 - each * beyond)]) for each in (4, 16))
        shape = math.log((end - middle) / (middle - inner), 4) if inner < middle < end else 0.0
        shape = min(max(shape + _SHAPE_MARGIN, _LEAST_SHAPE_OF_SQUARES if squares else _SHAPES[0]), _SHAPES[1])
        mean_excess = (end - inner) * shape / (1 - 16**-shape) / (1 - shape)
        allowance = max(excess, weight * beyond * min(mean_excess, room))
    return end, Tail(excess=excess, allowance=allowance + _UNSEEN_SIGMAS * sigma * min(span, room))
