"""Measures questions on the rows' own values, all in one pass."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.sums import MAX_END, Tallies, TallyOf
from emwem.curator import Curator
from emwem.queries.estimates import SyntheticRows
from emwem.queries.question import Question
from emwem.queries.tallies import Tally
from emwem.queries.windows import Window, known_bounds
from emwem.sql import tree
from emwem.sql.names import shortened

_BEYOND_SHARE = Fraction(1, 16)
"""Of a sum's budget, for counting the rows that are clipped. It only has to show a group that was badly misjudged."""
_MIN_ROWS, _MIN_SIGMAS = 200, 20
"""Where fewer synthetic rows meet the condition, the whole table's values set the window."""


class Wanted(NamedTuple):
    """One of `questions_of(sql)`, whose `rowwise` is not None, and its part of the budget."""

    sql: str
    position: int
    question: Question
    rho: Fraction
    stretch: tuple[float, float] = (1.0, 1.0)
    """By how much the real values are thought to reach further down than the synthetic ones, and further up."""


def measure_questions(
    curator: Curator, wanted: Sequence[Wanted], rows: SyntheticRows, total: float
) -> tuple[Tally, ...]:
    """`rows`, which stand for `total` real ones, set the windows of sums."""
    parts, windows, rhos = [], [], []
    for _, _, question, rho, stretch in wanted:
        assert question.rowwise is not None
        window, clips = (
            (None, False)
            if question.rowwise.is_count
            else window_for(question, rows, total, curator.sigma(rho), stretch)
        )
        parts.append(TallyOf(question.rowwise, window.ends if window else None))
        windows.append(window)
        rhos.append((rho - rho * _BEYOND_SHARE * clips, rho * _BEYOND_SHARE * clips))
    names = [shortened(" ".join(each.sql.split())) for each in wanted]
    return tuple(
        Tally(
            sql=each.sql,
            position=each.position,
            sums=sums.values.tolist(),
            sigma=sums.sigma,
            window=window,
            beyond=beyond.values.tolist() if beyond else (),
            beyond_sigma=beyond.sigma if beyond else 0.0,
        )
        for each, window, (sums, beyond) in zip(
            wanted, windows, curator.tally(Tallies(tuple(parts)), names, rhos), strict=True
        )
    )


def window_for(
    question: Question, rows: SyntheticRows, total: float, sigma: float, stretch: tuple[float, float] = (1, 1)
) -> tuple[Window, bool]:
    """The window, and whether any value can lie beyond it."""
    value, weight = question.query.value, total / max(1, rows.table.num_rows)
    assert value is not None
    low, high = known_bounds(value, question.codebook)
    squares = any(isinstance(node, tree.Call) and node.name in ("power", "exp") for node in tree.walk(value.root))
    fitted = functools.partial(Window.of, weight=weight, sigma=sigma, bounds=(low, high), squares=squares)
    values = rows.values(value)
    own, values = values[rows.matching(question.condition) & np.isfinite(values)], values[np.isfinite(values)]
    window = fitted(own) if len(own) >= max(_MIN_ROWS, _MIN_SIGMAS * sigma / weight) else None
    if (window := window or fitted(values)) is None:
        # The synthetic rows show one value at most, so only the bounds say what others there may be.
        first, last = np.clip(
            np.nan_to_num(question.value_range, posinf=0, neginf=0), -MAX_END / 4, MAX_END / 4
        ).tolist()
        window = Window(low=first, high=last if last > first else first + max(1.0, abs(first)), rows=total, deviation=0)
    elif stretch != (1, 1):
        down, up = (np.subtract(stretch, 1) * (window.high - window.low)).tolist()
        wider = np.clip(np.clip([window.low - down, window.high + up], low, high), -MAX_END, MAX_END).tolist()
        window = window.model_copy(update={"low": min(wider[0], window.low), "high": max(wider[1], window.high)})
    return window, bool(window.low > low or window.high < high)
