"""Products of two scores or indicators, by which one column's effect can depend on another."""

from collections.abc import Iterable

import numpy as np

from emwem.coding.moments import MAX_MULTIPLIED
from emwem.coding.text import Flags, Floats
from emwem.transport.rows import Indicators
from emwem.transport.scores import Curves, Finite, places_of


class Interaction(Finite):
    """A product, less the part that is linear in its two factors, standardised. It is zero where either is blank."""

    places: tuple[int, int]
    """Among the scores, and then the indicators."""
    centres: tuple[float, float]
    mean: float
    factor: float

    def of(self, first: Floats, second: Floats) -> Floats:
        return self.factor * ((first - self.centres[0]) * (second - self.centres[1]) - self.mean)


Interactions = tuple[Interaction, ...]


def suit_places(interactions: Interactions, count: int) -> bool:
    return all(0 <= at < count for each in interactions for at in each.places)


def multiplied(
    scores: Floats, blank: Flags, indicators: Indicators, places: Iterable[int], rows: slice = slice(None)
) -> dict[int, Floats]:
    """The factor at each of these places, with NaN for a blank."""
    scores, blank, d = scores[rows], blank[rows], scores.shape[1]
    return {
        at: np.where(blank[:, at], np.nan, np.clip(scores[:, at], -MAX_MULTIPLIED, MAX_MULTIPLIED))
        if at < d
        else indicators.column(at - d, rows)
        for at in dict.fromkeys(places)
    }


def bent(scores: Floats, blank: Flags, indicators: Indicators, curves: Curves, interactions: Interactions) -> Floats:
    """With a column for each curve, and then for each interaction."""
    values = multiplied(scores, blank, indicators, [at for each in interactions for at in each.places])
    features = np.empty((len(curves) + len(interactions), len(scores)))
    for line, curve, at in zip(features, curves, places_of(curves), strict=False):
        line[:] = np.where(blank[:, at], 0, curve.of(scores[:, at]))
    for line, each in zip(features[len(curves) :], interactions, strict=True):
        line[:] = each.of(*(values[at] for at in each.places))
    features[np.isnan(features)] = 0
    return features.T
