"""Limits on a mean or a share, bounded as one thing (Fieller 1954).

The sum and the count of a group err together. But at the true mean m, the sum of each value less m is exactly 0. So the
limits hold every m for which that one sum may be 0.
"""

from collections.abc import Callable

import numpy as np

from emwem.coding.text import Floats

Excess = Callable[[Floats, int], Floats]
"""Given a centre for each group, and a side of 1 or -1: an upper limit on the sum of side * (value - centre)."""

_MAX_STEPS = 12
_TOLERANCE = 0.01
"""Of a limit's distance from the estimate."""


def mean_limits(excess: Excess, means: Floats, least: float, greatest: float) -> tuple[Floats, Floats]:
    """`means` are estimates, at which the search starts."""
    means = np.clip(np.nan_to_num(means, nan=least / 2 + greatest / 2), least, greatest)
    high = _last_possible(lambda centres: excess(centres, 1), means, least, greatest)
    low = -_last_possible(lambda centres: excess(-centres, -1), -means, -greatest, -least)
    return np.minimum(low, high), np.maximum(low, high)


def _last_possible(falling: Callable[[Floats], Floats], start: Floats, first: float, last: float) -> Floats:
    """A point just past that where each function turns negative, or `last`. It is false position, in Illinois form."""
    outer, at_start = np.full(len(start), float(last)), falling(start)
    at_outer, inner, at_inner = falling(outer), start, at_start
    if (behind := at_start < 0).any():
        inner = np.where(behind, first, start)
        at_inner, outer, at_outer = falling(inner), np.where(behind, start, outer), np.where(behind, at_start, at_outer)
    outer = np.where(at_inner < 0, first, outer)
    searching, was_inside = (at_inner >= 0) & (at_outer < 0), np.zeros(len(start), bool)
    for step in range(_MAX_STEPS):
        if not searching.any():
            break
        point = inner + (outer - inner) * at_inner / np.where(searching, at_inner - at_outer, np.inf)
        # A little beyond the chord's root, so that a straight function is done with in one step, even from its root.
        point = np.minimum(point + _TOLERANCE / 2 * np.abs(point - start) + 1e-12 * (outer - inner), outer)
        value = falling(point)
        inside, outside = searching & (value >= 0), searching & (value < 0)
        is_near = outside & (-value <= _TOLERANCE * np.abs(at_start))
        at_outer = np.where(outside, value, at_outer / np.where(inside & was_inside, 2, 1))
        at_inner = np.where(inside, value, at_inner / np.where(outside & ~was_inside & (step > 0), 2, 1))
        inner, outer, was_inside = np.where(inside, point, inner), np.where(outside, point, outer), inside
        searching &= ~is_near & (outer - inner > _TOLERANCE * np.abs(outer - start))
    return outer
