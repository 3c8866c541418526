"""A column that plainly holds two or three whole numbers, such as 0 and 1.

It has no ends to find and no bins to choose, so its last count may be rough. The rest of the run gets what that saves.
"""

from dataclasses import replace

import numpy as np

from emwem.coding.text import Floats
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery, DiscoveredColumn, Estimate
from emwem.discovery.histograms import Histogram
from emwem.discovery.ranges import RangeEstimate
from emwem.discovery.support import Support


def flag_values(discovery: ColumnDiscovery, estimate: RangeEstimate, support: Support) -> Histogram | None:
    """The coarse count of each value. None if anything is declared of them, or if any count hints at another."""
    spec, outliers, coarse = discovery.spec, support.outliers, estimate.coarse
    is_declared = any(estimate.fixed) or spec.spikes or spec.edges or discovery.is_ruled or discovery.known_cuts
    if coarse is None or not coarse.shows_flag or is_declared or estimate.quantity.scale.kind != "integer":
        return None
    cells, clear = coarse.cells, np.flatnonzero(coarse.clear)
    beside = [clear[0] - 1, clear[-1] + 1]
    if (cells.rows[beside] > thresholds.BESIDE_FLAG_SIGMAS * np.sqrt(coarse.variances[beside])).any():
        return None
    # An earlier column's strays may have hidden this one's.
    if not outliers.is_quiet or outliers.masking > estimate.sigma:
        return None
    if outliers.values or outliers.islands or support.texts:
        return None
    return Histogram(int(cells.lows[clear[0]]), cells.highs[clear], cells.rows[clear])


def counting_share(discovery: ColumnDiscovery, estimate: RangeEstimate) -> float:
    """Of what the column has left. Blanks that were seen must show again."""
    for_blanks = (thresholds.FLAG_BLANKS_SIGMAS * discovery.sigma() / max(discovery.blanks, 1)) ** 2
    return min(1.0, max(thresholds.FLAG_COUNTS_SHARE, for_blanks * estimate.has_blanks))


def with_coarse_counts(found: DiscoveredColumn, rows: Floats, sigma: float) -> DiscoveredColumn:
    """With estimates that also use the `rows` that the coarse histogram saw of each value."""
    counts, variance = (each.copy() for each in found.fitted or (found.counts, found.variance))
    for code, seen in enumerate(rows):
        counts[code], variance[code] = Estimate(counts[code], variance[code]).combined(Estimate(seen, sigma**2))
    return replace(found, fitted=(counts, variance))
