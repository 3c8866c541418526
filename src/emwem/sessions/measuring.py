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


def measured(
    curator: Curator, wanted: Sequence[Wanted], rows: SyntheticRows, weights: Floats, scout: bool
) -> list[tuple[Wanted, list[Tally]]]:
    """Each question, with the stretch that a later measurement of it should have, and its tallies."""
    total, wanted, found = float(weights.sum()), list(wanted), []
    sums = (at for at, each in enumerate(wanted) if each.question.query.aggregate != "count")
    clipped = [at for at in sums if window_for(wanted[at].question, rows, total, curator.sigma(wanted[at].rho))[1]]
    scouts = {at: wanted[at]._replace(rho=wanted[at].rho * _SCOUTING) for at in clipped if scout}
    first = dict(
        zip(scouts, measure_questions(curator, list(scouts.values()), rows, total), strict=True) if scouts else ()
    )
    for at, tally in first.items():
        stretch = _stretch(wanted[at].question, tally, rows, weights)
        wanted[at] = wanted[at]._replace(rho=wanted[at].rho - scouts[at].rho, stretch=stretch)
    for at, (each, tally) in enumerate(zip(wanted, measure_questions(curator, wanted, rows, total), strict=True)):
        if at not in first or each.stretch != _NO_STRETCH:
            found.append((each, [tally]))
        elif (stretch := _stretch(each.question, tally, rows, weights)) == _NO_STRETCH:
            found.append((each, [first[at], tally]))
        else:
            found.append((each._replace(stretch=stretch), [_with_heavier_tails(tally, stretch)]))
    return found


def _stretch(question: Question, tally: Tally, rows: SyntheticRows, weights: Floats) -> tuple[float, float]:
    """How much wider the window must be, downwards and upwards, if values reach as far in proportion as means do."""
    if tally.window is None:
        return _NO_STRETCH
    noisy, sigma = tally.rows()[:-1], tally.sigma / tally.unit
    cells, values = rows.cells(question)
    cells, levels = (
        np.where(cells < 0, len(noisy), cells),
        levels_of(values, tally.window.low, tally.window.high) / LEVELS,
    )
    counts, sums = (np.bincount(cells, each, len(noisy) + 1)[:-1] for each in (weights, weights * levels))
    threshold, found = sigma * math.sqrt(_STRETCH_SIGMAS**2 + 2 * math.log(len(noisy))), []
    for side, expected in enumerate((counts - sums, sums)):
        share = np.maximum(expected / np.maximum(counts, 1e-100), 1e-3)
        misses = (1 - share) * noisy[:, side] - share * noisy[:, 1 - side]
        ratios = 1 + misses / share / np.maximum(np.maximum(counts, noisy.sum(axis=1)), 1)
        ratio = ratios[(misses > threshold * np.hypot(share, 1 - share)) & (counts > 0)].max(initial=1)
        found.append(float(min(ratio, _MAX_STRETCH)) if ratio > _MIN_STRETCH else 1.0)
    return found[0], found[1]


def _with_heavier_tails(tally: Tally, stretch: tuple[float, float]) -> Tally:
    """For a window that the scout wrongly passed: more rows lie beyond it than was allowed for, and each further."""
    assert tally.window is not None
    tails = zip(("below", "above"), (tally.window.below, tally.window.above), stretch, strict=True)
    update = {side: tail.model_copy(update={"allowance": tail.allowance * by**2}) for side, tail, by in tails}
    return tally.model_copy(update={"window": tally.window.model_copy(update=update)})
