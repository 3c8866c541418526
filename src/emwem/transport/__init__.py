"""A map that moves each synthetic row's numbers, so that they depend on each other and on labels as the real ones do.

The model knows bins alone, and no round selects an effect that shows only with other columns held fixed. So numbers are
put on a scale where relationships are nearly linear, and a linear map of those scores, their curves and the row's
labels gives new ones. Each column's values, slightly reweighted, are then handed back out by the rank of the new
scores. That keeps its shape, with its spikes, decimals and bounds. Labels and blanks stay as they are, and so does a
row's part that would break a rule. `synthesis.moment_fit` fits the map. Last come the relations that no such map can
hold: a total that follows from its parts, and numbers that are often equal.
"""

from emwem.transport.mover import Mover, Spread, Transport, by_rank
from emwem.transport.preparing import Alignment, Levels, Odds, Winsorizer, filled, jitter_of
from emwem.transport.rows import Indicators, Quantities, count_of
from emwem.transport.scores import Curve, Curves, Score, Wave, curved, places_of, suit_scores

__all__ = [
    "Alignment",
    "Curve",
    "Curves",
    "Indicators",
    "Levels",
    "Mover",
    "Odds",
    "Quantities",
    "Score",
    "Spread",
    "Transport",
    "Wave",
    "Winsorizer",
    "by_rank",
    "count_of",
    "curved",
    "filled",
    "jitter_of",
    "places_of",
    "suit_scores",
]
