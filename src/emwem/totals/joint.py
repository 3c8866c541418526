"""Whole numbers for the cells of a joint table, such that they add up to several tables of totals.

With three tables or more this is NP-hard. Raking gives fractions that add up, and a local search mends what rounding
them spoils. It seldom fails where there is a solution, and it never returns a wrong one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emwem.coding.text import Floats, Integers

_MAX_RAKING_WORK, _MIN_PASSES, _MAX_PASSES = 200_000_000, 50, 5_000
_MAX_IDLE_STEPS, _MAX_IDLE_WORK = 20_000, 100_000_000
_HOPELESS_SHARE = 0.002
"""If raking still misses by so much of the total, the tables conflict."""
_PULL, _JITTER = 0.3, 0.25
"""In the search: how much a cell's fraction counts beside a total that is missed by 1, and how much chance does."""


class Margin(NamedTuple):
    places: Integers
    """The total that each cell, or row, counts in."""
    counts: Integers

    def misses(self, amounts: Floats | Integers) -> Floats:
        return np.asarray(self.counts - np.bincount(self.places, amounts, len(self.counts)), np.float64)


def raked(start: Floats, margins: Sequence[Margin], tolerance: float) -> tuple[Floats, float]:
    """The amounts nearest to `start` that add up to the totals, and how far the worst total is still missed."""
    amounts, worst = start.astype(np.float64), np.inf
    for _ in range(np.clip(_MAX_RAKING_WORK // (len(start) * len(margins) + 1), _MIN_PASSES, _MAX_PASSES)):
        for places, counts in margins:
            held = np.bincount(places, amounts, len(counts))
            amounts *= np.divide(counts, held, np.zeros(len(counts)), where=held > 1e-200)[places]
        if (worst := max(float(np.abs(each.misses(amounts)).max()) for each in margins)) <= tolerance:
            break
    return amounts, worst


def solved(start: Floats, margins: Sequence[Margin], rng: np.random.Generator) -> Integers | None:
    """Whole numbers near to `start`, which is above 0, or None if none were found."""
    fractions, worst = raked(start, margins, 0.01)
    if worst > 1 + _HOPELESS_SHARE * margins[0].counts.sum():
        return None
    # Rounding the running sum keeps the totals of the largest table.
    order = np.argsort(max(margins, key=lambda each: len(each.counts)).places, kind="stable")
    whole = np.zeros(len(start), np.int64)
    whole[order] = np.diff(np.floor(np.cumsum(fractions[order]) + rng.uniform(0.05, 0.95)), prepend=0)
    return _mended(whole, fractions, margins, rng)


def _mended(whole: Integers, fractions: Floats, margins: Sequence[Margin], rng: np.random.Generator) -> Integers | None:
    """Each step takes a total that is missed, and moves whichever of its cells helps the other totals most."""
    firsts = np.cumsum([0, *(len(each.counts) for each in margins)])
    places = np.array([first + each.places for first, each in zip(firsts, margins, strict=False)])
    misses = np.concatenate([each.misses(whole) for each in margins]).astype(np.int64)
    members = np.argsort(places.ravel(), kind="stable")
    starts, members = np.searchsorted(places.ravel()[members], np.arange(firsts[-1] + 1)), members % len(whole)
    missed, off = np.flatnonzero(misses).tolist(), int(np.abs(misses).sum())
    least, idle, work, last = off, 0, 0, -1
    while off:
        at = rng.integers(len(missed))
        if not misses[total := missed[at]]:
            missed[at] = missed[-1]
            missed.pop()
            continue
        sign, cells = int(np.sign(misses[total])), members[starts[total] : starts[total + 1]]
        cells = cells[whole[cells] > 0] if sign < 0 else cells
        idle, work = idle + 1, work + len(cells)
        if not len(cells) or idle > _MAX_IDLE_STEPS or work > _MAX_IDLE_WORK:
            return None
        gains = np.clip(sign * misses[places[:, cells]], -1, 1).sum(axis=0) - 2.0 * (cells == last)
        gains += _PULL * np.clip(sign * (fractions[cells] - whole[cells]), -1, 1) + rng.gumbel(0, _JITTER, len(cells))
        own = places[:, last := int(cells[gains.argmax()])]
        missed += own[misses[own] == 0].tolist()
        off += int(np.abs(misses[own] - sign).sum() - np.abs(misses[own]).sum())
        whole[last] += sign
        misses[own] -= sign
        if off < least:
            least, idle, work = off, 0, 0
    return whole
