"""An ordered column once it is counted, and what the steward must be told that the counts leave in doubt."""

from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.requests import BLANK
from emwem.curator import NoisyHistogram
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery, Estimate, constant_note
from emwem.discovery.histograms import Histogram
from emwem.discovery.outliers import Island
from emwem.discovery.ranges import Cells, tail_notes
from emwem.discovery.support import Support
from emwem.discovery.tails import Tails

_FROM_LAW = (
    "too few values are other than zero to count closely, so they are drawn from a fitted lognormal law, within any "
    "declared `min` and `max`, and some may never occur"
)


@dataclass(frozen=True, eq=False)
class Measured:
    cells: Cells
    """Those of the fine histogram."""
    answer: NoisyHistogram
    tails: Tails
    bins: Bins
    refuted: tuple[Island, ...] = ()
    """The islands that it shows were noise."""
    follows_law: bool = False
    """Whether the values other than zero come from one fitted law."""

    def has_vague_end(self) -> bool:
        """Whether an end that is not declared may be well short of the real one, or well past it."""
        bins, sigma = self.bins, self.answer.sigma
        counted = replace(self.cells.histogram, rows=self.cells.within(self.answer))
        edges = np.union1d(bins.highs, np.array(bins.lows[1:], np.int64) - 1)
        weights = np.bincount(np.searchsorted(edges, bins.highs), bins.weights).astype(float)
        drawn = Histogram(bins.lows[0], edges, weights)
        sides = [(counted.mirrored(), drawn.mirrored()), (counted, drawn)]
        return any(
            _may_overshoot(*side, sigma) or _may_fall_short(*side, sigma)
            for side, is_fixed in zip(sides, self.cells.estimate.fixed, strict=True)
            if not is_fixed
        )


def _may_overshoot(counted: Histogram, drawn: Histogram, sigma: float) -> bool:
    """Whether many rows are drawn past the last proof of any, or a few far past it."""
    proved = int(counted.lows[np.flatnonzero(counted.rows > thresholds.SOLID_SIGMAS * sigma).max(initial=0)])
    far = thresholds.FAR_GUESS * np.ptp(drawn.quantiles([0.01, 0.99]))
    vague, total = drawn.rows[drawn.highs > proved].sum(), drawn.varied_rows()
    wild = drawn.rows_within(proved + int(far) + 1, max(proved, drawn.highs[-1]))
    is_blurred = vague > thresholds.MIN_VAGUE_SHARE * total and drawn.highs[-1] not in (-1, 0)
    return bool(is_blurred or wild > thresholds.MIN_FAR_GUESSES * total)


def _may_fall_short(counted: Histogram, drawn: Histogram, sigma: float) -> bool:
    """Where most rows share one value, the few others hold the whole total. Whether noise could hide many more."""
    varied = drawn.varied_rows()
    if varied == drawn.rows.sum() or drawn.rows.argmax() == len(drawn.rows) - 1:
        return False
    beyond = counted.rows[counted.lows > drawn.highs[-1]][: thresholds.SHOULDER_CELLS]
    return Estimate(beyond.sum(), max(1, len(beyond)) * sigma**2).upper_limit > thresholds.MAX_HIDDEN_PAST_END * varied


def notes_on(
    discovery: ColumnDiscovery, support: Support, measured: Measured, column: OrderedColumn, text: float
) -> tuple[str, ...]:
    """`text` is about how many cells hold text that is none of the column's words."""
    bins, fine, fixed, scale = column.bins, measured.answer, measured.cells.estimate.fixed, column.scale
    cells, highs = fine.counts[:BLANK].astype(float), np.append(measured.cells.edges, np.inf)
    below = cells[(highs < bins.lows[0]) & (not fixed[0])][::-1]
    above = cells[((np.append(-np.inf, highs[:-1] + 1) > bins.highs[-1]) | (highs == np.inf)) & (not fixed[1])]
    varied = measured.tails.histogram.varied_rows()
    notes = [*tail_notes(below, above, varied, fine.sigma, discovery.min_count, measured.tails.doubt)]
    notes += [_FROM_LAW] if measured.follows_law else []
    if column.size == 1 and bins.lows[0] == bins.highs[-1] and not all(fixed) and column.anchor is None:
        hidden = discovery.hidden(Estimate(0.0, fine.sigma**2), None, 0.0)
        notes.append(constant_note(column.code_labels[0], hidden, "`min` and `max`"))
    for each in support.outliers.islands:
        if fate := _fate(each, support, measured.tails.histogram, column):
            low, high = scale.format_units(np.array([each.low, each.high])).to_pylist()
            notes.append(
                f"about {each.rows:,.0f} values lie apart from the rest, from {low} to {high}; they are too few to "
                f"place, so {fate}; declare `spikes`, or `min` and `max`, to keep them"
            )
    if column.words:
        notes.append(f"the words {', '.join(map(repr, column.words))} are kept as text, and queries take them as null")
    if column.missing and text > max(thresholds.SOLID_SIGMAS * fine.sigma, discovery.min_count):
        notes.append(f"about {text / (text + cells.sum()):.1%} of its filled cells are text, and count as blank")
    wide = measured.tails.histogram.rows[measured.tails.histogram.widths > 1].sum() / max(cells.sum(), 1)
    if support.odd_spikes() > thresholds.MIN_GATHERED_SHARE and wide > thresholds.MIN_BETWEEN_SHARE:
        notes.append(
            f"the values gather on a few exact ones, and about {min(wide, 1):.0%} are drawn from the ranges between, "
            'where they may never occur; if they are codes, declare type = "category"'
        )
    return tuple(notes)


def _fate(island: Island, support: Support, histogram: Histogram, column: OrderedColumn) -> str | None:
    """What became of an island's rows, unless they are in their place."""
    if island in support.unplaced:
        return "they are left blank" if column.unplaced else "their values are guesses"
    if not island.is_lone:
        return None
    inside = (histogram.highs >= island.low) & (histogram.lows <= island.high)
    if not histogram.rows[inside].any():
        return "they are clamped"
    is_vague = histogram.rows[inside & (histogram.widths * thresholds.PLACED_CELLS > island.high - island.low + 1)]
    is_spread = island.low < island.high and not island.is_explained_by(support.spikes)
    return "their values are guesses" if is_spread and is_vague.sum() > island.rows / 2 else None
