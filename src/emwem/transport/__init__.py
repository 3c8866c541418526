"""A map that moves each synthetic row's numbers, so that they depend on each other and on labels as the real ones do.

The model knows bins alone, and no round selects an effect that shows only with other columns held fixed. So numbers are
put on a scale where relationships are nearly linear, and a linear map of those scores, the row's labels, and their
curves and interactions gives new ones. Each column's values, slightly reweighted, are then handed back out by the rank
of the new scores. That keeps its shape, with its spikes, decimals and bounds. Labels and blanks stay as they are, and
so does a row's part that would break a rule. `synthesis.moment_fit` fits the map. Last come the relations that no such
map can hold: a total that follows from its parts, numbers that are often equal, and columns worked out from others.
"""

from emwem.transport.close_columns import Fan, Placing, TailShift, chances_of
from emwem.transport.interactions import Interaction, Interactions, bent, multiplied, suit_places
from emwem.transport.mover import Mover, Spread, Transport, by_rank
from emwem.transport.preparing import Alignment, Levels, Odds, Winsorizer, filled, jitter_of
from emwem.transport.rows import Indicators, Quantities, count_of, rebuilt
from emwem.transport.scores import Curve, Curves, Score, Wave, places_of, suit_scores

__all__ = [
    "Alignment",
    "Curve",
    "Curves",
    "Fan",
    "Indicators",
    "Interaction",
    "Interactions",
    "Levels",
    "Mover",
    "Odds",
    "Placing",
    "Quantities",
    "Score",
    "Spread",
    "TailShift",
    "Transport",
    "Wave",
    "Winsorizer",
    "bent",
    "by_rank",
    "chances_of",
    "count_of",
    "filled",
    "jitter_of",
    "multiplied",
    "places_of",
    "rebuilt",
    "suit_places",
    "suit_scores",
]
