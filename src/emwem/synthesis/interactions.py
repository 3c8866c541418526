"""Chooses the interactions that the last round of moments measures, from the synthetic rows alone.

The model shows most real interactions at half their size, and some that are false. Both kinds are worth measuring. Of
those that it lacks, the likeliest are between two columns that each have a strong effect on a third.
"""

import itertools

import numpy as np

from emwem.coding.text import Flags, Floats
from emwem.synthesis import tuning
from emwem.transport import Indicators, Interaction, Interactions, multiplied

_ROWS_LOOKED_AT, _MAX_FACTORS, _MIN_ROWS = 8_000, 16, 200
_RIDGE = 0.05


def interactions_for(scores: Floats, blank: Flags, indicators: Indicators, count: int) -> Interactions:
    """At most `count`, with the likeliest first."""
    d, columns = scores.shape[1], _columns_of_factors(scores.shape[1], indicators)
    values = multiplied(scores, blank, indicators, columns, slice(_ROWS_LOOKED_AT))
    places = np.array([at for at, each in values.items() if _deviation(each) > tuning.LEAST_INTERACTING_DEVIATION])
    if len(places) < 2 or places[0] >= d:
        return ()
    table = np.nan_to_num([(values[at] - np.nanmean(values[at])) / _deviation(values[at]) for at in places])
    outcomes, rows = np.flatnonzero(places < d), table.shape[1]
    precision = np.linalg.inv(table @ table.T / rows + _RIDGE * np.eye(len(places)))
    scales = np.diag(precision) ** -0.5
    residuals = (precision * scales[:, None])[outcomes] @ table
    effects = np.abs(precision * np.outer(scales, scales) - np.eye(len(places)))[:, outcomes]
    found = []
    for pair in itertools.combinations(np.sort(np.argsort(-(effects**2).sum(axis=1))[:_MAX_FACTORS]), 2):
        first, second = places[[*pair]].tolist()
        if columns[first] != columns[second] and (each := _fitted(first, second, values)):
            seen = residuals @ np.nan_to_num(each.of(values[first], values[second])) / rows
            likely = tuning.HEREDITY * (effects[[*pair]] + tuning.LEAST_MAIN_EFFECT).prod(axis=0)
            found.append(((seen**2 * ~np.isin(outcomes, pair) + likely).sum(), each))
    return tuple(each for _, each in sorted(found, key=lambda each: -each[0])[:count])


def _columns_of_factors(d: int, indicators: Indicators) -> dict[int, int]:
    """For each place that may be multiplied, a number for its column. Of two labels, one says all."""
    columns = {at: at for at in range(d)}
    for group in range(1, len(indicators.places)):
        numbers = sorted(number for number, own in indicators.groups.items() if own == group)
        columns |= {d + number: d + group for number in numbers[len(numbers) == 2 :]}
    return columns


def _fitted(first: int, second: int, values: dict[int, Floats]) -> Interaction | None:
    """None if the product says little that its factors do not, as where one is set only with the other."""
    both = np.array([values[first], values[second]])
    x, y = both[:, ~np.isnan(both).any(axis=0)]
    if len(x) < _MIN_ROWS:
        return None
    design = np.array([y, x, np.ones(len(x))])
    centres = np.linalg.solve(design @ design.T + np.eye(3), design @ (x * y))[:2]
    product = (x - centres[0]) * (y - centres[1])
    if product.std() <= tuning.MIN_NEW_IN_INTERACTION * max(x.std() * y.std(), tuning.LEAST_INTERACTING_DEVIATION**2):
        return None
    return Interaction(places=(first, second), centres=centres.tolist(), mean=product.mean(), factor=1 / product.std())


def _deviation(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.std()) if len(known) >= _MIN_ROWS else 0.0
