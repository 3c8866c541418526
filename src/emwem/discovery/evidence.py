"""All the noisy counts of a column together, as a second opinion on the cells that were emptied one at a time.

A cell with two or three sigmas of rows often fails its own test. Losing it leaves a hole among common values, or cuts
off a tail that holds a tenth of the rows. The counts of all passes, and of several cells at once, can tell.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.text import Flags, Floats, Integers
from emwem.discovery import thresholds
from emwem.discovery.column import Estimate
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram
from emwem.discovery.tail_fit import Counts


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that is known of a column's values."""

    histogram: Histogram
    """A first estimate, on the cells that were counted last."""
    counts: Counts
    """The raw counts of every pass."""
    sigma: float
    """The noise on the last of them."""
    spikes: Integers
    spike_rows: Floats
    bounds: tuple[int, int]
    """The least and the greatest value that there can be."""
    floor: float
    """The least count that is evidence of anything."""
    is_calendar: bool

    def mirrored(self) -> "Evidence":
        low, high = self.bounds
        histogram, counts = self.histogram.mirrored(), self.counts.mirrored()
        return replace(self, histogram=histogram, counts=counts, spikes=-self.spikes, bounds=(-high, -low))

    @property
    def noise(self) -> float:
        """However small the noise, a person or two must not shape a tail."""
        return max(self.sigma, self.floor)

    def smooth(self) -> Histogram:
        """The first estimate without its spikes."""
        return self._without(self.spike_rows >= 0)

    def body(self) -> Histogram:
        """The first estimate without the spikes that are too large to be mere heaping, such as one at zero."""
        return self._without(self.spike_rows > thresholds.MAX_HEAP_SHARE * self.histogram.rows.sum())

    def _without(self, chosen: Flags) -> Histogram:
        histogram = self.histogram
        inside = chosen & (self.spikes >= histogram.low) & (self.spikes <= histogram.highs[-1])
        cells = np.searchsorted(histogram.highs, self.spikes[inside])
        rows = np.maximum(histogram.rows - np.bincount(cells, self.spike_rows[inside], len(histogram.rows)), 0)
        rows[cells[histogram.widths[cells] == 1]] = 0
        return replace(histogram, rows=rows)

    def with_towering_spikes(self, grain: Grain) -> "Evidence":
        """With only the spikes that tower over their neighbours.

        A search also finds the ordinary values of a dense column, such as years. A tail cannot be judged without them.
        """
        histogram, total = self.histogram, self.histogram.rows.sum()
        values = grain.counts(histogram.lows, histogram.highs)
        cells = np.flatnonzero((values > 0) | np.isin(histogram.highs, self.spikes))
        density = np.pad(histogram.rows[cells] / np.maximum(values[cells], 1), 1)
        at = np.searchsorted(histogram.highs[cells], self.spikes)
        beside = np.maximum(density[at], density[np.minimum(at + 2, len(cells) + 1)])
        towers = self.spike_rows >= np.minimum(thresholds.TOWER_FACTOR * beside, thresholds.MAX_HEAP_SHARE * total)
        return replace(self, spikes=self.spikes[towers], spike_rows=self.spike_rows[towers])

    def runs_on(self) -> bool:
        """Whether the counts show rows just beyond the last cell that has any."""
        live = np.flatnonzero(self.histogram.rows)
        if not self.smooth().rows.any():
            return False
        left, last = self.unexplained(), self.histogram.highs[live[-1]]
        step = (last - self.histogram.lows[live[0]] + 1) / len(live)
        for length in thresholds.RUN_ON_CELLS:
            starts, ends = (np.exp(-np.maximum(edges - last, 0) / (length * step)) for edges in left[:2])
            found = _rows_in(left, starts - ends)
            if found.rows > max(thresholds.RUN_ON_SIGMAS * found.sigma, self.floor):
                return True
        return False

    def with_holes_filled(self, grain: Grain) -> "Evidence":
        """Empty cells between others get rows, if the counts suit their neighbours' density better than none."""
        smooth, rows, left = self.smooth(), self.histogram.rows.copy(), self.unexplained()
        is_spike = (smooth.widths == 1) & np.isin(smooth.highs, self.spikes)
        values = np.where(is_spike, 0, grain.counts(smooth.lows, smooth.highs))
        live = np.flatnonzero((smooth.rows > 0) & (values > 0))
        is_scale = values[live].sum() <= thresholds.MAX_SCALE_VALUES
        for before, after in itertools.pairwise(live):
            room = np.where(rows == 0, values, 0) * (before < np.arange(len(rows))) * (np.arange(len(rows)) < after)
            if not room.any():
                continue
            found = _rows_in(left, self._covered(left, room) / room.sum())
            expected = room.sum() * min(smooth.rows[at] / values[at] for at in (before, after))
            doubt = (thresholds.HOLE_SPREAD * expected) ** 2
            gain = doubt / (doubt + found.variance)
            log_odds = (found.rows**2 / found.variance - (found.rows - expected) ** 2 / (doubt + found.variance)) / 2
            log_odds -= math.log1p(doubt / found.variance) / 2
            # A single value may be a code that is not in use. A range between others is seldom empty.
            needed = thresholds.HOLE_ODDS[0 if is_scale else 1 if room.max() == 1 else 2]
            filling = (expected + gain * (found.rows - expected)) * room / room.sum()
            if log_odds > math.log(needed):
                rows += np.where(filling > self.floor, filling, 0)
        return replace(self, histogram=replace(self.histogram, rows=rows))

    def without_faint_outposts(self, gap: float, sigmas: float = thresholds.LONE_SUPPORT_SIGMAS) -> "Evidence":
        """Rows above an empty stretch of `gap` spreads need ample proof, as a few false ones flatten every slope."""
        histogram, smooth = self.histogram, self.smooth()
        if not (live := np.flatnonzero(histogram.rows)).size:
            return self
        [middle], inner, outer = histogram.quantiles([0.5]), histogram.highs[live[:-1]], histogram.lows[live[1:]]
        is_wide = outer - inner - 1 > gap * np.maximum(max(1, histogram.spread()), inner - middle)
        for first in live[1:][is_wide & (inner >= middle)][::-1]:
            beyond = np.where(np.arange(len(smooth.rows)) >= first, smooth.rows, 0)
            if not beyond.any():
                continue  # Spikes have had their own test.
            emptied = replace(self, histogram=replace(histogram, rows=np.where(beyond > 0, 0, histogram.rows)))
            left = emptied.unexplained()
            found = _rows_in(left, self._covered(left, beyond) / beyond.sum())
            is_proved = found.rows > sigmas * found.sigma
            return self if is_proved else emptied.without_faint_outposts(gap, sigmas)
        return self

    def overlooked(self, grain: Grain) -> tuple[Floats, Estimate]:
        """Where the counts best show rows past the last cell that has any: each cell's share of them, and how many.

        They may lie in one of the next few cells, or thin out over the first of those.
        """
        histogram, places = self.histogram, np.arange(len(self.histogram.rows))
        last = np.flatnonzero(histogram.rows)[-1]
        is_open = places > last
        if histogram.highs[last] <= 0 and not self.is_calendar:
            is_open &= histogram.highs <= 0  # Rows past zero may be a code for blanks, and must start no tail.
        is_open &= (grain.counts(histogram.lows, histogram.highs) > 0) & ~np.isin(histogram.highs, self.spikes)
        # Rows may lie at the near edge of a vast cell, but not past it.
        reach = np.maximum(max(1, histogram.spread()), histogram.lows - histogram.quantiles([0.5])[0])
        is_vast = is_open & (histogram.widths > thresholds.VAST_END * reach)
        is_open &= np.cumsum(is_vast) <= is_vast
        thinning = is_open * thresholds.OVERLOOKED_DECAY ** np.cumsum(is_open)
        near, left = np.flatnonzero(is_open)[: thresholds.MAX_OVERLOOKED_CELLS], self.unexplained()
        tried = [each / each.sum() for at in near for each in (places == at, thinning * (places <= at))]
        found = [(shares, _rows_in(left, self._covered(left, shares))) for shares in tried]
        # A longer stretch must earn its further cells, whose values may be impossible.
        scores = [
            each.rows / each.sigma - thresholds.OVERLOOKED_CELL_SIGMAS * np.count_nonzero(shares)
            for shares, each in found
        ]
        return found[np.argmax(scores)] if found else (thinning, Estimate(0.0, 1.0))

    def with_overlooked(self, grain: Grain) -> "Evidence":
        """With the rows past the end that no one pass showed clearly, but that all do together."""
        shares, found = self.overlooked(grain)
        added = np.where(shares * found.rows > self.floor, shares * found.rows, 0)
        if found.rows <= thresholds.SUPPORT_SIGMAS * found.sigma or not added.any():
            return self
        return replace(self, histogram=replace(self.histogram, rows=self.histogram.rows + added)).with_overlooked(grain)

    def without_faint_scatter(self, grain: Grain) -> "Evidence":
        """Faint cells past an empty one stay only if the counts bear out their whole stretch, the empty cells too.

        Where a column stops inside a wide cell, the rest of it has many single values, and noise alone keeps some.
        """
        histogram, smooth = self.histogram, self.smooth()
        values, places = grain.counts(histogram.lows, histogram.highs), np.arange(len(histogram.rows))
        is_sure = (histogram.rows > thresholds.CLEAR_SIGMAS * self.noise) | (smooth.rows < histogram.rows)
        past = places > np.flatnonzero(is_sure).max(initial=np.argmax(histogram.rows))
        past &= np.cumsum(past & (histogram.rows == 0) & (values > 0)) > 0
        emptied = replace(self, histogram=replace(histogram, rows=np.where(past, 0, histogram.rows)))
        left = emptied.unexplained()

        def is_shown(cells: Flags, sigmas: float) -> bool:
            amounts = np.where(cells, values + 1e-9, 0)
            found = _rows_in(left, self._covered(left, amounts) / amounts.sum())
            return found.rows > sigmas * found.sigma

        for last in np.flatnonzero(past & (histogram.rows > 0))[::-1]:
            if is_shown(past & (places <= last), thresholds.SCATTER_SIGMAS) or is_shown(
                places == last, thresholds.OCCUPIED_SIGMAS
            ):
                return replace(self, histogram=replace(histogram, rows=np.where(places > last, 0, histogram.rows)))
        return emptied

    def vast_ends(self) -> list[Histogram]:
        """Shapes for the cells before empty ones that reach many times as far from the median as they start.

        Such is the stretch on the way to a sentinel or a generous bound. It catches a tail that was too thin to show
        before. Now that those rows are known to exist, the earlier counts inside it can say how far out they lie.
        """
        if not self.histogram.rows.any():
            return []
        smooth, (middle, shoulder) = self.smooth(), self.histogram.quantiles([0.5, 0.9])
        distances, shapes = np.maximum(1, smooth.lows - middle), []
        odds = thresholds.FARTHER_ODDS[self.histogram.spread() > thresholds.MAX_SCALE_VALUES]
        is_end = (smooth.rows > 0) & (np.append(smooth.rows[1:], 0) == 0) & (smooth.lows >= middle)
        for at in np.flatnonzero(is_end & (smooth.widths >= thresholds.VAST_END * distances)):
            low, high = int(smooth.lows[at]), int(smooth.highs[at])
            inside = self.counts.where((self.counts.starts >= low - 1) & (self.counts.ends <= high))
            if (inside.ends - inside.starts <= high - low).any():
                inside = inside._replace(variances=np.maximum(inside.variances, self.floor**2))
                shapes.append(_located(low, high, smooth.rows[at], max(1, low - shoulder), odds, inside))
        return shapes

    def unexplained(self) -> Counts:
        """The counts, less the rows that the first estimate has in them."""
        smooth, counts = self.smooth(), self.counts.without(self.spikes, self.spike_rows, self.sigma**2)
        variances = np.maximum(counts.variances, self.floor**2) + self._covered(counts, smooth.rows > 0) * self.noise**2
        return counts._replace(rows=counts.rows - self._covered(counts, smooth.rows), variances=variances)

    def _covered(self, counts: Counts, amounts: Floats | Integers | Flags) -> Floats:
        """How much of these amounts, one for each cell, lies in each count's stretch."""
        edges, below = np.append(self.histogram.low - 1, self.histogram.highs), np.append(0, np.cumsum(amounts))
        return np.asarray(np.interp(counts.ends, edges, below) - np.interp(counts.starts, edges, below))


def _rows_in(counts: Counts, shares: Floats) -> Estimate:
    """By weighted least squares, the rows of a stretch of which each count covers this share."""
    precision = float(shares**2 @ (1 / counts.variances)) + 1e-30
    return Estimate(float(shares @ (counts.rows / counts.variances)) / precision, 1 / precision)


def _located(low: int, high: int, rows: float, near: float, odds: float, counts: Counts) -> Histogram:
    """The shape of `rows` in a cell, as a log-logistic law of the distance from its start.

    Its scale may be any from about `near` up, with these `odds` for each doubling. The posterior's median is taken, as
    the mean would follow the wildest.
    """
    width = high - low + 1
    scales = thresholds.END_DECAY * near * 2.0 ** np.arange(math.log2(width / near) + 1)[:, None]

    def below(edges: Integers) -> Floats:
        return np.asarray((1 + (scales / width) ** 2) / (1 + (scales / np.maximum(edges - low + 1, 1e-9)) ** 2))

    misfits = (counts.rows - rows * (below(counts.ends) - below(counts.starts))) ** 2 @ (1 / counts.variances)
    chances = np.cumsum(odds ** np.arange(len(scales)) * np.exp((misfits.min() - misfits) / 2))
    chosen = int(np.searchsorted(chances, chances[-1] / 2))
    edges = low - 1 + np.unique(np.minimum(np.ceil(scales[chosen] * 2.0 ** np.arange(-2, 4)), width)).astype(np.int64)
    return Histogram(low, edges, np.diff(below(edges)[chosen], prepend=0))
