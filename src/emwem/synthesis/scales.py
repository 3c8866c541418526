"""Chooses the scale on which each column's moments are taken, from the synthetic rows alone.

The map that matches them is linear, and spreads its scatter evenly, on these scales. For a skewed column a logarithm
usually suits that best. But where the real scatter is even on the plain scale, a logarithm fans it out among the
largest rows. Those rows decide least squares, and the added scatter gives other columns false effects. A scale that is
linear near zero does the same to the smallest rows of a regression in logarithms.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Flags, Floats, Integers
from emwem.synthesis import tuning
from emwem.transport import Quantities, Score

_ROWS_LOOKED_AT = 20_000


class _Choices(NamedTuple):
    plain: Score
    least_skewed: Score
    logarithm: Score | None


def scores_for(columns: Sequence[OrderedColumn], rows: Quantities, values: Sequence[Integers]) -> tuple[Score, ...]:
    """Each column's least skewed scale, unless related columns explain each other as well plain, or in logarithms.

    Those choose together, as a straight relationship would bend between two kinds of scale. `values` are sorted.
    """
    plain, bent, logs = zip(*map(_choices, columns, values), strict=True)
    has_choice = np.array([one != other for one, other in zip(plain, bent, strict=True)])
    if not has_choice.any():
        return plain
    head = Quantities(rows.units[:_ROWS_LOOKED_AT], rows.blank[:_ROWS_LOOKED_AT])
    scores = head.scores(bent)
    related, close = (chained(scores, each) for each in (tuning.SAME_SCALE_CORRELATION, tuning.CLOSE_CORRELATION))
    usual = _gains(scores, head.blank) * has_choice

    def does_as_well(others: Sequence[Score], groups: Flags, share: float) -> Flags:
        gains = _gains(head.scores(others), head.blank) * has_choice
        return np.asarray((groups.sum(axis=1) > 1) & (groups @ gains > share * (groups @ usual)))

    has_logs = (close.sum(axis=1) > 1) & (close @ has_choice) & ~(close @ [each is None for each in logs])
    logs = tuple((logs if each else bent)[at] for at, each in enumerate(has_logs))
    is_plain = does_as_well(plain, related, tuning.PLAIN_GAIN_SHARE)
    is_log = does_as_well(logs, close, tuning.LOGARITHM_GAIN_SHARE) if has_logs.any() else has_logs
    return tuple((plain if is_plain[at] else logs if is_log[at] else bent)[at] for at in range(len(plain)))


def _choices(column: OrderedColumn, ascending: Integers) -> _Choices:
    """As the least skewed, the plain scale and the logarithm are preferred, since researchers use them."""
    values = ascending[:: 1 + len(ascending) // _ROWS_LOOKED_AT].astype(float) if len(ascending) else np.zeros(1)
    low, first, last, high = np.quantile(values, [tuning.SCORE_TRIM, 0.01, 0.99, 1 - tuning.SCORE_TRIM])
    low, high = (low, high) if low < high else (values[0], values[-1])

    def standardised(origin: float, width: float, least: float = low) -> Score:
        raw = Score(column=column.name, origin=origin, width=width, low=least, high=high)
        bent = raw.of(values)
        return raw.model_copy(update={"mean": float(bent.mean()), "deviation": float(bent.std()) or 1.0})

    def skew_of(score: Score) -> float:
        return abs(skewness(score.of(values)))

    plain, logarithm = standardised(low, 1e3 * max(1.0, high - low)), None
    choices = [(skew_of(plain), plain)]
    if len(distinct := np.unique(values)) > tuning.MAX_PLAIN_VALUES:
        least_width = tuning.LEAST_BEND_STEPS * np.diff(distinct).min()
        has_zero = first >= 0 and (column.anchor is not None or column.scale.has_zero)
        if has_zero and first > 0:
            # A few values near zero must not count against it, but they keep scores of their own.
            judged, logarithm = (standardised(0.0, first / 100, max(low, first / each)) for each in (2, 100))
            choices.append((skew_of(judged) + tuning.LOGARITHM_HANDICAP, logarithm))
        for origin, share in itertools.product((0.0 if has_zero else first, last), tuning.BENDS):
            score = standardised(origin, max(share * max(1.0, last - first), least_width))
            choices.append((skew_of(score) + tuning.BEND_HANDICAP, score))
    return _Choices(plain, min(choices, key=lambda pair: pair[0])[1], logarithm)


def skewness(values: Floats | Integers) -> float:
    deviations = values - values.mean()
    squares = deviations * deviations
    return float(np.mean(squares * deviations) / (squares.mean() ** 1.5 or 1.0))


def _products(scores: Floats) -> Floats:
    return np.asarray(scores.T @ scores / len(scores) + tuning.MIN_DEVIATION**2 * np.eye(scores.shape[1]))


def chained(scores: Floats, least: float) -> Flags:
    """For each pair of centred columns, whether a chain of correlations above `least` joins them."""
    products = _products(scores)
    joined = products**2 > least**2 * np.outer(np.diag(products), np.diag(products))
    return np.asarray(np.linalg.matrix_power(joined, len(joined)))


def _gains(scores: Floats, blank: Flags) -> Floats:
    """For each column, the log of the factor by which the others narrow it. Stray rows would decide squares."""
    precision = np.linalg.inv(_products(scores))
    residuals = np.where(blank, 0, scores @ precision / np.diag(precision))
    return np.asarray(np.log((np.abs(scores).sum(axis=0) + 1) / (np.abs(residuals).sum(axis=0) + 1)))
