"""Measures questions that the rows may have badly wrong.

A sum's values are clipped to a window that the rows suggest, so a scout tests the window first.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from emwem.analyses.tallying import Wanted, measure_questions, window_for
from emwem.coding.sums import LEVELS, levels_of
from emwem.coding.text import Floats
from emwem.curator import Curator
from emwem.queries.estimates import SyntheticRows
from emwem.queries.question import Question
from emwem.queries.tallies import Tally

_SCOUTING = Fraction(1, 3)
"""Of a sum's budget. It is lost only if the window proves too narrow."""
_STRETCH_SIGMAS, _MIN_STRETCH, _MAX_STRETCH = 2, 1.25, 8
"""The evidence for a wider window, and its range. Too narrow a window biases a mean, and too wide a one adds noise."""
_NO_STRETCH = (1.0, 1.0)

Sides = tuple[float, float]
"""For the low end of a window, and the high end."""


def measured(
    curator: Curator, wanted: Sequence[Wanted], rows: SyntheticRows, weights: Floats, scout: bool
) -> list[tuple[Wanted, list[Tally]]]:
    """Each question, with the stretch that a later measurement of it should have, and its tallies."""
    total, wanted, found = float(weights.sum()), list(wanted), []
    sums = (at for at, each in enumerate(wanted) if each.question.query.aggregate != "count")
    clipped = [at for at in sums if window_for(wanted[at].question, rows, total, curator.sigma(wanted[at].rho))[1]]
    scouts = {at: wanted[at]._replace(rho=wanted[at].rho * _SCOUTING) for at in clipped if scout}
    looks = measure_questions(curator, list(scouts.values()), rows, total) if scouts else ()
    first = dict(zip(scouts, looks, strict=True))
    for at, tally in first.items():
        stretch, _ = _surprises(wanted[at].question, tally, rows, weights)
        wanted[at] = wanted[at]._replace(rho=wanted[at].rho - scouts[at].rho, stretch=stretch)
    for at, (each, tally) in enumerate(zip(wanted, measure_questions(curator, wanted, rows, total), strict=True)):
        stretch, levels = _surprises(each.question, tally, rows, weights)
        kept = [first[at]] if at in first and each.stretch == stretch == _NO_STRETCH else []
        later = each._replace(stretch=stretch) if each.stretch == _NO_STRETCH else each
        found.append((later, [*kept, _with_heavier_tails(tally, levels)]))
    return found


def _surprises(question: Question, tally: Tally, rows: SyntheticRows, weights: Floats) -> tuple[Sides, Sides]:
    """For groups whose mean lies far nearer one end than the rows have it: by what factor, and how near, from 0 to 1.

    Values are taken to reach further in the same proportion as the mean.
    """
    if tally.window is None:
        return _NO_STRETCH, (0.0, 0.0)
    noisy, (cells, values) = tally.rows()[:-1], rows.cells(question)
    levels, used = levels_of(values, tally.window.low, tally.window.high) / LEVELS, cells >= 0
    counts, sums = (np.bincount(cells[used], each[used], len(noisy)) for each in (weights, weights * levels))
    threshold = tally.sigma / tally.unit * math.sqrt(_STRETCH_SIGMAS**2 + 2 * math.log(len(noisy)))
    stretch, nearest = [], []
    for side, expected in enumerate((counts - sums, sums)):
        shares = np.maximum(expected / np.maximum(counts, 1e-100), 1e-3)
        misses = (1 - shares) * noisy[:, side] - shares * noisy[:, 1 - side]
        seen = shares + misses / np.maximum(np.maximum(counts, noisy.sum(axis=1)), 1)
        far = (misses > threshold * np.hypot(shares, 1 - shares)) & (counts > 0) & (seen > _MIN_STRETCH * shares)
        stretch.append(min(float((seen / shares)[far].max(initial=1)), _MAX_STRETCH))
        nearest.append(min(float(seen[far].max(initial=0)), 1))
    return (stretch[0], stretch[1]), (nearest[0], nearest[1])


def _with_heavier_tails(tally: Tally, levels: Sides) -> Tally:
    """Allows for what an exponential tail with such a clipped mean would put beyond each open end: about its cube."""
    if (window := tally.window) is None:
        return tally
    update = {
        side: tail.model_copy(update={"each": (window.high - window.low) * level**3 * (tail.allowance > 0)})
        for side, tail, level in zip(("below", "above"), (window.below, window.above), levels, strict=True)
    }
    return tally.model_copy(update={"window": window.model_copy(update=update)})
