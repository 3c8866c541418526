"""A column that is mostly zero, such as debts or costs, whose other rows are spread too thinly for any cell to show.

They hold all of its total. Together they do show, in the one fine cell beyond the range. They are then counted again,
out of the reserve, and a lognormal law is fitted to all the counts, as too few of its cells would pass a test alone.

Privacy: the second count is one more histogram of the curator's. Earlier noisy counts alone decide whether it is
taken, its cells and its rho.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from emwem.coding.text import Floats, Integers
from emwem.curator import NoisyHistogram
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery, RequestGenerator
from emwem.discovery.histograms import Histogram
from emwem.discovery.ranges import Cells, RangeEstimate, rows_shown
from emwem.discovery.tail_fit import Counts, normal_hazards
from emwem.discovery.tails import Tails

_SPREADS = np.array([0.02, 0.3, 0.45, 0.6, 0.8, 1.0, 1.2, 1.45, 1.75, 2.1])
"""Of the logarithms. The first stands for a single value."""
_CUTS = np.array([np.inf, 1.0, 0.3, -0.5])
"""The normal scores at which a law may stop short, as the days of a month do."""
_LOG_STEP, _DRAWS = 0.1, 101


class Counted(NamedTuple):
    """A column's last count, and the rows that it is then believed to have."""

    cells: Cells
    answer: NoisyHistogram
    tails: Tails


@dataclass(frozen=True, eq=False)
class _Law:
    """Draws from the posterior of a law for the rows above zero. Each array is a column, with a line for each draw."""

    log_medians: Floats
    spreads: Floats
    cuts: Floats
    rows: Floats
    limit: int

    @classmethod
    def fitted(cls, counts: Counts, limit: int) -> Self | None:
        """None if no such law suits the counts, or if the rows may be on one value, which must not be spread."""
        grids = np.meshgrid(np.arange(0, math.log(limit + 1), _LOG_STEP), _SPREADS, _CUTS)
        logs, spreads, cuts = (each.reshape(-1, 1) for each in grids)
        laws = cls(logs, spreads, cuts, np.ones_like(logs), limit)
        shares = laws.beyond(counts.starts) - laws.beyond(counts.ends)
        precisions = shares**2 @ (1 / counts.variances) + 1e-30
        rows = np.maximum(0, shares @ (counts.rows / counts.variances) / precisions)

        is_single, chance = spreads == _SPREADS[0], thresholds.AMOUNTS_CUT_CHANCE
        priors = np.where(is_single, 0, -((np.log(spreads) / thresholds.AMOUNTS_SPREAD_DOUBT) ** 2) / 2)
        priors += np.log(np.where(np.isinf(cuts), 1 - chance, chance / (len(_CUTS) - 1)))
        scores = rows**2 * precisions / 2 + priors[:, 0]
        chances, best = np.cumsum(np.exp(scores - scores.max())), scores.argmax()
        drawn = np.searchsorted(chances, (np.arange(_DRAWS) + 0.5) / _DRAWS * chances[-1])

        expected = rows[best] * shares[best]
        leeway = np.sqrt(counts.variances + (thresholds.TAIL_CELL_SPREAD * expected) ** 2)
        if (
            is_single[drawn].mean() > 0.5
            or (np.abs(counts.rows - expected) / leeway).max() > thresholds.OCCUPIED_SIGMAS
        ):
            return None
        return cls(logs[drawn], spreads[drawn], cuts[drawn], rows[drawn, None], limit)

    def beyond(self, values: Integers) -> Floats:
        """For each draw, the rows above each value. Values are rounded to units, and clamped at the limit."""
        scores = (np.log(np.append(0, values) + 0.5) - self.log_medians) / self.spreads
        shares = np.maximum(np.exp(-normal_hazards(scores)) - np.exp(-normal_hazards(self.cuts)), 0)
        return np.where(values < self.limit, self.rows * shares[:, 1:] / (shares[:, :1] + 1e-30), 0)

    def edges(self, coarse: Integers) -> Integers:
        """The `coarse` edges among which the rows may lie."""
        coarse = coarse[coarse >= 0]
        shares = (self.beyond(coarse) / np.maximum(self.rows, 1e-9)).mean(axis=0)
        first, last = np.searchsorted(-shares, [thresholds.AMOUNTS_UNCOUNTED - 1, -thresholds.AMOUNTS_UNCOUNTED])
        return coarse[max(0, first - 1) : last + 1]

    def shape(self, highs: Integers, clamped: float) -> tuple[Histogram, float]:
        """In narrow cells, up to the last of `highs`, less `clamped` rows at each end; and the doubt in the total."""
        steps = np.rint(np.exp(np.arange(0, math.log(self.limit + 1), 2 * _LOG_STEP))).astype(np.int64)
        values = np.union1d(np.append(steps[steps < self.limit], 0), highs[highs > 0])
        draws = self.beyond(values)
        beyond = np.median(draws, axis=0)  # The mean would follow the wildest.
        clamped = min(clamped, beyond[0] / 4)
        beyond = np.where(beyond > beyond[0] - clamped, beyond[0], beyond)
        beyond = np.where((beyond > clamped) & (values < highs[-1]), beyond, 0)
        totals, typical = (np.trapezoid(each, values.astype(float)) for each in (draws, beyond))
        shape = Histogram(1, values[1:], -np.diff(beyond)).trimmed(keep_low=False, keep_high=False)
        return shape, float(np.quantile(np.abs(totals / typical - 1), 0.9))


@dataclass(frozen=True, eq=False)
class _Side:
    """The values of one sign. Negative ones are mirrored."""

    sign: int
    discovery: ColumnDiscovery
    estimate: RangeEstimate
    spikes: dict[int, float]
    noise: float

    def turned(self, histogram: Histogram) -> Histogram:
        return histogram if self.sign > 0 else histogram.mirrored()

    def own(self, counts: Counts) -> Counts:
        counts = counts.without(np.array(list(self.spikes), np.int64), np.array([*self.spikes.values()]), self.noise**2)
        counts = counts._replace(variances=np.maximum(counts.variances, self.discovery.min_count**2))
        counts = counts if self.sign > 0 else counts.mirrored()
        return counts.where(counts.starts >= 0)

    def needs_law(self, first: Counted) -> bool:
        """Whether the first count showed rows that got no place, or too few to shape a long stretch."""
        found, counts = self.turned(first.tails.histogram), first.cells.raw_counts(first.answer)
        planned = [first.cells.histogram.rows_within(low + 1, high) for low, high in zip(*counts[:2], strict=True)]
        held = (found.rows > 0) & (found.highs > 0)
        if found.rows[held].sum() > thresholds.AMPLE_AMOUNTS_SIGMAS * self.noise:
            return False
        unplanned = self.own(counts.where(np.array(planned) < 1)).rows.max(initial=0)
        is_long = found.widths[held].sum() > thresholds.CELL_PER_VALUE
        return bool(unplanned > self.least or is_long or self._has_lost_rows(self.own(counts), found))

    def _has_lost_rows(self, counts: Counts, found: Histogram) -> bool:
        """Whether the first few cells past those that were kept, each too faint alone, plainly hold rows together."""
        if self.sign < 0:
            return False  # Small negative numbers are more likely codes for blanks.
        past = counts.where(counts.starts >= found.highs[found.rows > 0].max(initial=0))
        return rows_shown(past.rows[np.argsort(past.starts)], self.discovery.threshold(self.noise, tests=4), 0) > 0

    @property
    def least(self) -> float:
        return self.discovery.threshold(self.noise, tests=2)

    def law(self, counts: list[Counts]) -> _Law | None:
        law = _Law.fitted(self.own(Counts.joined(counts)), self.sign * self.estimate.bounds[self.sign > 0])
        if law is None or np.median(law.rows) <= self.least:
            return None
        median = self.estimate.quantity.scale.values(np.rint(np.exp(np.median(law.log_medians))).astype(np.int64))
        return law if self.sign > 0 or median > thresholds.MAX_NEGATIVE_CODE else None

    def edges(self, law: _Law) -> Integers:
        assert self.estimate.coarse is not None
        return law.edges(self.turned(self.estimate.coarse.cells).highs) * self.sign - (self.sign < 0)


def with_amounts(
    discovery: ColumnDiscovery, first: Counted, earlier: list[Counts], spikes: dict[int, float]
) -> RequestGenerator[Counted | None]:
    """The column as a second count shows it, if the `first` will not do. The `spikes` are none of the amounts."""
    estimate, found = first.cells.estimate, first.tails.histogram
    noise, counts = max(first.answer.sigma, discovery.min_count), [*earlier, first.cells.raw_counts(first.answer)]
    sides = [_Side(sign, discovery, estimate, spikes, noise) for sign in (-1, 1)]
    wanted = {side: side.edges(law) for side in sides if side.needs_law(first) and (law := side.law(counts))}
    rho = discovery.reserve.left * thresholds.AMOUNTS_RESERVE_SHARE
    if not wanted or not rho or discovery.curator.sigma(rho) > thresholds.MAX_AMOUNTS_NOISE * noise:
        return None

    present = [np.append(each.low - 1, each.highs) for each in (first.cells.histogram, found)]
    edges = np.unique(np.concatenate([*present, *wanted.values()]).clip(estimate.bounds[0] - 1, estimate.bounds[1]))
    cells = Cells(estimate, Histogram(int(edges[0]) + 1, edges[1:], found.rows_between(edges)))
    discovery.left += discovery.reserve.take(rho)
    (answer,) = yield [cells.request(discovery, "counts of the amounts")]

    rows, details, doubts = cells.histogram.rows, list(first.tails.details), []
    clamped = max(discovery.min_count, thresholds.CLAMPED_SIGMAS * answer.sigma)
    for side in wanted:
        if (law := side.law([*counts, cells.raw_counts(answer)])) is None:
            continue
        shape, doubt = law.shape(side.turned(cells.histogram).highs, clamped)
        details = [*(each for each in details if each.low * side.sign <= 0), side.turned(shape)]
        is_amount = (edges[1:] * side.sign > 0) & ~np.isin(edges[1:], list(spikes))
        rows = np.where(is_amount, details[-1].rows_between(edges), rows)
        doubts.append(doubt)
    if not doubts:
        return None
    return Counted(cells, answer, Tails(replace(cells.histogram, rows=rows), details, max(doubts), first.tails.guesses))
