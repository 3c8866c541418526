"""Chooses the scale on which each column's moments are taken, from the synthetic rows alone.

The map that matches them is linear, and spreads its scatter evenly, on these scales. For a skewed column a logarithm
usually suits that best. But where the real scatter is even on the plain scale, a logarithm fans it out among the
largest rows. Those rows decide least squares, and the added scatter gives other columns false effects.
"""

from collections.abc import Sequence

import numpy as np

from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Flags, Floats, Integers
from emwem.synthesis import tuning
from emwem.transport import Quantities, Score

_ROWS_LOOKED_AT = 20_000


def scores_for(columns: Sequence[OrderedColumn], rows: Quantities, values: Sequence[Integers]) -> tuple[Score, ...]:
    """Each column's least skewed scale, unless related columns explain each other as well on their plain ones.

    Those choose together, as a straight relationship would bend between two kinds of scale. `values` are sorted.
    """
    plain, bent = zip(*map(_plain_and_least_skewed, columns, values), strict=True)
    head = Quantities(rows.units[:_ROWS_LOOKED_AT], rows.blank[:_ROWS_LOOKED_AT])
    scores = head.scores(plain), head.scores(bent)
    groups, has_choice = _groups(scores[1]), [one != other for one, other in zip(plain, bent, strict=True)]
    plain_gains, bent_gains = (groups @ (_gains(each, head.blank) * has_choice) for each in scores)
    is_plain = (groups.sum(axis=1) > 1) & (plain_gains > tuning.PLAIN_GAIN_SHARE * bent_gains)
    return tuple((plain if each else bent)[at] for at, each in enumerate(is_plain))


def _plain_and_least_skewed(column: OrderedColumn, ascending: Integers) -> tuple[Score, Score]:
    """As the least skewed, the plain scale and the logarithm are preferred, since researchers use them."""
    values = ascending[:: 1 + len(ascending) // _ROWS_LOOKED_AT].astype(float) if len(ascending) else np.zeros(1)
    low, first, last, high = np.quantile(values, [tuning.SCORE_TRIM, 0.01, 0.99, 1 - tuning.SCORE_TRIM])
    low, high = (low, high) if low < high else (values[0], values[-1])
    span = max(1.0, high - low)
    choices = [(0.0, low, 1e3 * span, low)]
    if len(np.unique(values)) > tuning.MAX_PLAIN_VALUES:
        has_zero = first >= 0 and (column.anchor is not None or column.scale.has_zero)
        if has_zero and first > 0:
            choices.append((tuning.LOGARITHM_HANDICAP, 0.0, first / 100, max(low, first / 2)))
        for origin in (0.0 if has_zero else first, last):
            choices += [(tuning.BEND_HANDICAP, origin, share * max(1.0, last - first), low) for share in tuning.BENDS]

    def standardised(handicap: float, origin: float, width: float, least: float) -> tuple[float, Score]:
        raw = Score(column=column.name, origin=origin, width=width, low=least, high=high)
        bent = raw.of(values)
        score = raw.model_copy(update={"mean": float(bent.mean()), "deviation": float(bent.std()) or 1.0})
        return abs(float(np.mean(score.of(values) ** 3))) + handicap, score

    scored = [standardised(*choice) for choice in choices]
    return scored[0][1], min(scored, key=lambda pair: pair[0])[1]


def _products(scores: Floats) -> Floats:
    return np.asarray(scores.T @ scores / len(scores) + tuning.MIN_DEVIATION**2 * np.eye(scores.shape[1]))


def _groups(scores: Floats) -> Flags:
    """For each pair of columns, whether a chain of strong correlations joins them."""
    products = _products(scores)
    joined = products**2 > tuning.SAME_SCALE_CORRELATION**2 * np.outer(np.diag(products), np.diag(products))
    return np.asarray(np.linalg.matrix_power(joined, len(joined)))


def _gains(scores: Floats, blank: Flags) -> Floats:
    """For each column, the log of the factor by which the others narrow it. Stray rows would decide squares."""
    precision = np.linalg.inv(_products(scores))
    residuals = np.where(blank, 0, scores @ precision / np.diag(precision))
    return np.asarray(np.log((np.abs(scores).sum(axis=0) + 1) / (np.abs(residuals).sum(axis=0) + 1)))
