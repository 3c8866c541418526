"""The first grid that an ordered column is counted in, and when its numbers call for a floating one."""

import numpy as np

from emwem.coding import dates, floating
from emwem.coding.scale import Scale
from emwem.coding.text import Floats
from emwem.curator import NoisyHistogram
from emwem.discovery import histograms, thresholds
from emwem.discovery.column import ColumnDiscovery

_HOUR = 3600
_SPANS = [
    *(1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(_HOUR * hours for hours in (1, 2, 4, 8, 12)),
    *(dates.DAY * days for days in histograms.ROUND_STEPS[:16]),
]
_POWERS = [*range(4), 4, 6, 8, 10, 12, 15, 18, 21, 25, 30, 40, 50, 70, 100, 150, 200, 300]


def first_grid(scale: Scale, least_power: int, sparse: bool) -> Floats:
    """The upper edges of cells, as values. They depend on the type alone. A `sparse` grid has fewer."""
    if scale.kind in ("date", "datetime"):
        return histograms.years(scale)
    if scale.kind == "time":
        step = (4 if sparse else 2) * _HOUR
        # The cell below the first edge is taken to be empty. Midnight, which often means "unknown", has its own.
        return np.append([-1, 0], np.arange(step - 1, dates.DAY, step)).astype(np.float64)
    if scale.is_floating:
        powers = np.union1d(_POWERS, np.negative(_POWERS))[:: 2 if sparse else 1]
        sizes = np.array([*(float(f"1e{power}") for power in powers), float(f"1e{floating.MAX_POWER}")])
        return np.concatenate([-sizes[::-1], [np.nextafter(0, -1), 0], sizes])
    if scale.kind == "duration":
        spans = np.array([0.01, 0.1, *_SPANS][:: 2 if sparse else 1])
        # A cell ends just short of a round span, as a column of durations under three hours does.
        return np.concatenate([-spans[::-1], [np.nextafter(0, -1), 0], np.nextafter(spans, 0)])
    return histograms.magnitudes(least_power, sparse)


def is_out_of_reach(
    discovery: ColumnDiscovery, vote: NoisyHistogram, coarse: NoisyHistogram, edges: Floats, decimals: int
) -> bool:
    """Whether many values would be zero or beyond the limit with these decimals.

    `vote` answers `DecimalsOf`. `coarse` has the counts by `edges`, which may show what the vote was too noisy to.
    """

    def shows(count: float, sigma: float) -> bool:
        # A false alarm gives ordinary numbers six significant digits, and coarser bins.
        return count > discovery.threshold(sigma, thresholds.RUIN, len(edges))

    below, above = edges[:-1], edges[1:]
    vanishing = (np.maximum(-below, above) <= 0.5 * 10.0**-decimals) & ((below >= 0) | (above < 0))
    counts = coarse.counts[1 : len(edges)][vanishing]
    is_lost = shows(counts.max(initial=0), coarse.sigma) or shows(counts.sum(), coarse.sigma * len(counts) ** 0.5)
    is_wide = shows(vote.counts[-1], vote.sigma)
    return is_wide or (is_lost and counts.sum() > thresholds.MIN_NOTED_SHARE * coarse.counts.sum())
