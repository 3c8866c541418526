"""Values that lie apart from the body of a column: sentinels such as 999 and -9, and small clusters.

The column's own counts are too noisy to show them, and its cells far out are too wide to place them. The joint count
looks again, with a cell for each usual sentinel. The joint search names any other value that enough rows share. Rows
that are seen but cannot be placed become blanks, since any value drawn for them might be one that never occurs.
"""

import datetime as dt
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from emwem.coding.requests import BLANK, BinOf, Quantity, Strays, ValueLabel
from emwem.coding.scale import Scale
from emwem.coding.text import Flags, Integers
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery, Estimate
from emwem.discovery.histograms import Histogram
from emwem.discovery.pooling import CountOffer, SearchOffer, StrayCounts
from emwem.discovery.ranges import CoarseHistogram, RangeEstimate

_NINES = [10**length - 1 for length in range(1, 10)]
_REPEATED = [int(digit * length) for digit in "6789" for length in range(2, 10)]
_NEARLY_NINES = [10**length - less for length in range(2, 6) for less in range(2, 6)]
_SENTINELS = (
    *range(-9, 10),
    99.9,
    99.99,
    999.9,
    999.99,
    *(sign * n for n in _REPEATED + _NEARLY_NINES for sign in (1, -1)),
)
_SENTINEL_DAYS = (
    *("0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01"),
    *("1960-01-01", "1970-01-01", "2099-12-31", "2999-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
)


@dataclass(frozen=True)
class Island:
    """A coarse cell outside the body that holds rows."""

    low: int
    high: int
    count: Estimate
    is_lone: bool
    """Whether the cells near it look empty."""

    @property
    def rows(self) -> float:
        return self.count.rows

    def holds(self, value: int) -> bool:
        return self.low <= value <= self.high

    def is_explained_by(self, known: dict[int, float]) -> bool:
        rest = self.rows - sum(rows for value, rows in known.items() if self.holds(value))
        return rest < self.rows and rest < max(
            thresholds.MAX_MASKED_SHARE * self.rows, thresholds.SOLID_SIGMAS * self.count.sigma
        )


@dataclass(frozen=True, eq=False)
class Outliers:
    """What the joint questions showed of one column."""

    coarse: CoarseHistogram | None
    """The coarse counts, averaged with the joint ones outside the body."""
    blanks: Estimate | None = None
    masking: float = 0.0
    named: dict[int, float] = field(default_factory=dict)
    """The values that the joint search found, with their rows."""
    likely: dict[int, Estimate] = field(default_factory=dict)
    """Single values that counts suggest. The fine histogram has the last word on them."""
    inside: frozenset[int] = frozenset()
    """Those of them that lie among the body's rows, and so may occur whether or not they are spikes."""
    islands: tuple[Island, ...] = ()
    partner: int | None = None
    """For a column that shows only 0 or only 1, the other. It is among the `likely`, however few its rows."""
    unusual: frozenset[int] = frozenset()
    """Guesses such as 7777 and 9996. Few tables use them, so they need more proof."""
    is_quiet: bool = False
    """Whether the joint count was taken, and does not even hint at blanks or at a small number outside the body."""

    @property
    def values(self) -> dict[int, float]:
        return {value: max(each.rows, 0.0) for value, each in self.likely.items()} | self.named

    def apart(self, spikes: dict[int, float]) -> dict[int, float]:
        """The values that lie apart from the body, with their rows. `spikes` are those of the column's own search."""
        own = {value: rows for value, rows in spikes.items() if any(each.holds(value) for each in self.islands)}
        return {value: rows for value, rows in self.values.items() if value not in self.inside} | own

    def confirmed(self, discovery: ColumnDiscovery, value: int, fine: Estimate, seen: float) -> float:
        """The rows with a value that lies apart, or 0 unless its `fine` count and the earlier ones prove it."""
        if value in self.named:
            return max(fine.rows, seen / 2)
        if value not in self.likely:
            return 0.0 if self.refuted(discovery, value, fine) else max(fine.rows, seen / 2)
        both = fine.combined(self.likely[value], self.masking)
        # One false value far out would swamp the column's mean.
        rate = thresholds.FAR_RUIN if value in self.unusual else thresholds.RUIN
        rate, tests = (thresholds.INVENTION, 1) if value == self.partner else (rate, len(_SENTINELS))
        return both.rows if both.rows > discovery.threshold(both.sigma, rate, tests) else 0.0

    def refuted(self, discovery: ColumnDiscovery, value: int, fine: Estimate) -> list[Island]:
        """The island that ends at this value, if the `fine` count of all of it shows that it was noise."""
        islands = {each: fine.combined(each.count, self.masking) for each in self.islands if each.high == value}
        return [each for each, both in islands.items() if both.rows < discovery.threshold(both.sigma, thresholds.RUIN)]

    def unexplained(self, spikes: dict[int, float]) -> list[Island]:
        """The islands that known values do not account for."""
        return [each for each in self.islands if not each.is_explained_by(spikes | self.values)]

    def settled(
        self, histogram: Histogram, spikes: dict[int, float], threshold: float, placeable: float
    ) -> tuple[Histogram, list[Island]]:
        """The histogram with the islands that are spread out, and without the others; and those that are unplaced.

        An island is spread out if it is not lone, or if a search with this `threshold` would have found one
        value with all its rows. A lone one also needs `placeable` rows, or no count could say where in its cell it is.
        """
        unexplained, unplaced = self.unexplained(spikes), []
        for each in self.islands:
            holds_known = any(map(each.holds, spikes | self.values))
            is_large = each.rows > max(thresholds.SURE_TO_PASS * threshold, placeable)
            if each in unexplained and (holds_known or not each.is_lone or is_large):
                if histogram.rows_within(each.low, each.high) < each.rows / 2:
                    histogram = histogram.overlaid(each.low, each.high, each.rows)
            elif histogram.rows_within(each.low, each.high) < histogram.rows.sum() / 2:
                histogram = histogram.overlaid(each.low, each.high, 0.0)
                unplaced += [each] if each in unexplained else []
        return histogram, unplaced


@dataclass(frozen=True, eq=False)
class Outskirts:
    """The places in a column where few rows lie, if any: blanks, coarse cells outside the body, and usual sentinels."""

    discovery: ColumnDiscovery
    estimate: RangeEstimate
    distances: Integers
    """For each coarse cell, how many cells away the body is. Empty if the column has no such cells, or no body."""
    guesses: Integers
    constant: int | None
    """The column's value, if it shows only one."""

    @classmethod
    def of(cls, discovery: ColumnDiscovery, estimate: RangeEstimate) -> Self:
        coarse, nothing = estimate.coarse, cls(discovery, estimate, np.empty(0, np.int64), np.empty(0, np.int64), None)
        if coarse is None or estimate.quantity.anchor is not None or not coarse.clear.any():
            return nothing
        cells, clear = coarse.cells, coarse.clear
        likely = clear | (
            cells.rows > np.maximum(thresholds.LIKELY_SIGMAS * coarse.variances**0.5, discovery.min_count)
        )
        runs = np.cumsum(~likely)
        rows = np.bincount(runs, np.where(clear, cells.rows, 0))
        body = np.flatnonzero(likely & (rows[runs] >= min(thresholds.MIN_BODY_SHARE * rows.sum(), rows.max())))
        distances = np.abs(np.arange(len(clear))[:, None] - body).min(axis=1)
        guesses = _sentinels(estimate.quantity.scale, estimate.bounds)
        # A guess that many rows hold anyway would mask the other columns' strays.
        density = np.where(clear, cells.rows / cells.widths, 0)[np.searchsorted(cells.highs, guesses)]
        constant = int(cells.highs[clear][0]) if cells.widths[clear].sum() == 1 else None
        return cls(discovery, estimate, distances, guesses[density < thresholds.MAX_GUESS_SHARE * rows.sum()], constant)

    @property
    def outside(self) -> Flags:
        """The coarse cells that the joint count takes again. Beside the body, those of related columns would mask."""
        return self.distances > 1

    @property
    def usual(self) -> int | None:
        """The body's value, if it has only one, such as zero."""
        if self.estimate.coarse is None or not self.distances.size:
            return None
        cells, body = self.estimate.coarse.cells, self.estimate.coarse.clear & (self.distances == 0)
        return int(cells.highs[body][0]) if cells.widths[body].sum() == 1 else None

    @property
    def is_mostly_zero(self) -> bool:
        return self.usual == 0 and self.estimate.quantity.scale.has_zero

    @property
    def partner(self) -> int | None:
        """The other value of what may be a flag."""
        is_flag = self.constant in (0, 1) and self.estimate.quantity.scale.kind == "integer"
        return other if is_flag and (other := 1 - (self.constant or 0)) in self.guesses else None

    def count_offer(self) -> CountOffer:
        discovery, estimate = self.discovery, self.estimate
        edges, places = self._places()
        blank = discovery.spec.has_blanks is None and not estimate.has_blanks
        places = np.append(places, [len(self.outside) + len(self.guesses) if blank else -1, -1])
        if (places < 0).all():
            return CountOffer(None)
        strays = Strays(BinOf(discovery.name, Quantity(estimate.quantity.scale), edges), places)
        is_constant = self.constant is not None
        share = thresholds.CONSTANT_STRAYS_SHARE if is_constant else thresholds.ORDERED_STRAYS_SHARE
        pays = discovery.spec.needs_search and discovery.may_hide(estimate.sigma, is_constant)
        seen = (
            estimate.coarse.cells.rows[self.outside & estimate.coarse.clear].sum()
            if self.outside.size and estimate.coarse
            else 0
        )
        is_flag = estimate.coarse is not None and estimate.coarse.shows_flag
        return CountOffer(strays, discovery.take(share if pays else 0), -np.inf if is_flag else seen)

    def counted(self, answer: StrayCounts | None) -> Outliers:
        """What the coarse counts show, together with any answer to `count_offer`."""
        discovery, coarse, cells = self.discovery, self.estimate.coarse, len(self.outside)
        size = cells + len(self.guesses)
        counts = np.zeros(size + 1) if answer is None else np.pad(answer.counts, (0, size + 1 - len(answer.counts)))
        variance, masking = (np.inf, 0.0) if answer is None else (answer.sigma**2, answer.masking)
        blanks = Estimate(counts[-1], variance) if answer is not None and len(answer.counts) > size else None
        if coarse is None or not cells:
            return Outliers(coarse, blanks, masking)

        home, guessed = np.searchsorted(coarse.cells.highs, self.guesses), counts[cells:size]
        ordinary = np.where(self.distances == 0, coarse.cells.rows / coarse.cells.widths, 0)[home]
        is_value = guessed - 2 * ordinary > discovery.threshold(variance**0.5, tests=len(guessed))
        sizes = np.abs(self.estimate.quantity.scale.values(self.guesses))
        is_nines = np.isin(sizes, _NINES)
        is_dense = 2 * np.bincount(home, minlength=cells)[home] > coarse.cells.widths[home]
        both = list(map(Estimate, coarse.cells.rows, coarse.variances))
        for at in np.flatnonzero(self.outside):
            # The cell's rows lie on nines, on guesses that stand out or are most of its values, or else on the rest.
            is_seen = both[at].rows > discovery.threshold(both[at].sigma)
            is_likely = (home == at) & (
                guessed > max(both[at].rows / 2, discovery.threshold(variance**0.5, thresholds.MARK))
            )
            is_value |= is_likely & is_seen
            parts = np.append(guessed[(home == at) & (is_value | is_nines | is_dense)], counts[at])
            both[at] = both[at].combined(Estimate(parts.sum(), len(parts) * variance), masking)
        rows, variances = map(np.array, zip(*both, strict=True))
        closer = replace(coarse, cells=replace(coarse.cells, rows=rows), variances=variances)

        islands = self._islands(both)
        joint = dict(zip(self.guesses.tolist(), guessed, strict=True))
        values = {value: Estimate(joint[value], variance) for value in self.guesses[is_value].tolist()}
        values |= {each.low: each.count for each in islands if each.low == each.high and each.low not in values}
        if (partner := self.partner) is not None:
            at = np.searchsorted(coarse.cells.highs, partner)
            values[partner] = Estimate(coarse.cells.rows[at], coarse.variances[at]).combined(
                Estimate(joint[partner], variance), masking
            )
        inside = frozenset(self.guesses[is_value & (ordinary > 0)].tolist())
        unusual = frozenset(self.guesses[np.isin(sizes, _REPEATED + _NEARLY_NINES) & ~is_nines].tolist())
        usual = np.append(guessed[sizes <= _NINES[0]], counts[-1])
        is_quiet = answer is not None and usual.max() < discovery.threshold(answer.sigma, thresholds.HINT, len(usual))
        return Outliers(closer, blanks, masking, {}, values, inside, islands, partner, unusual, is_quiet)

    def _islands(self, counts: list[Estimate]) -> tuple[Island, ...]:
        """Where the body is one value, such as zero, the other rows are the column's real amounts, and no outliers."""
        assert self.estimate.coarse is not None
        cells, reach = self.estimate.coarse.cells, thresholds.SHOULDER_CELLS

        def shows(count: Estimate, rate: float, tests: int) -> bool:
            return count.rows > self.discovery.threshold(count.sigma, rate, tests)

        if self.usual is not None:
            return ()
        islands = []
        for at in np.flatnonzero(self.distances > reach).tolist():
            if shows(counts[at], thresholds.RUIN, len(counts)):
                near = [*counts[max(0, at - reach) : at], *counts[at + 1 : at + reach + 1]]
                is_lone = not any(shows(each, thresholds.MARK, len(near)) for each in near)
                is_lone = is_lone and not self._continues_body(at, counts)
                islands.append(Island(int(cells.lows[at]), int(cells.highs[at]), counts[at], is_lone))
        return tuple(islands)

    def _continues_body(self, at: int, counts: list[Estimate]) -> bool:
        """Cells near zero are too narrow to show rows, so a range that crosses zero can seem to break there."""
        assert self.estimate.coarse is not None
        cells, body = self.estimate.coarse.cells, np.flatnonzero(self.distances == 0)
        nearest, span = body[np.abs(body - at).argmin()], float(cells.highs[body[-1]]) - float(cells.lows[body[0]])
        if body[0] < at < body[-1]:
            # In so narrow a gap any value could occur, and a blank would be the greater error.
            below, above = body[body < at][-1], body[body > at][0]
            if float(cells.lows[above]) - float(cells.highs[below]) < thresholds.ENCLOSED_GAP * span:
                return True
        gap = abs(float(cells.lows[max(at, nearest)]) - float(cells.highs[min(at, nearest)]))
        low, high = sorted(counts[each].rows / cells.widths[each] for each in (at, nearest))
        return bool(gap < thresholds.UNBROKEN_GAP * span and high < thresholds.UNBROKEN_DENSITY * low)

    def search_offer(self, found: Outliers, spikes: dict[int, float], searched_to: float) -> SearchOffer:
        """Names the outlying values, and any text. `searched_to` is the threshold of the column's own search."""
        discovery, coarse, scale = self.discovery, self.estimate.coarse, self.estimate.quantity.scale
        if coarse is None or not self.outside.size:
            return SearchOffer(None)
        islands = found.unexplained(spikes)
        explained = [each.high for each in found.islands if each not in islands]
        places = np.append(np.where(self.outside & ~np.isin(coarse.cells.highs, explained), 0, -1), [-1, -1])
        places[BLANK] = -1 if self.estimate.has_blanks else 0
        cells = BinOf(discovery.name, Quantity(scale), coarse.cells.highs[:-1])
        strays = Strays(cells, places, ValueLabel(discovery.name, scale))
        return discovery.search_offer(strays, [each.rows for each in islands], searched_to)

    def _places(self) -> tuple[Integers, Integers]:
        """Edges, and for each cell between them its place among the outside cells and then the guesses, or -1."""
        if self.estimate.coarse is None or not self.outside.size:
            return np.empty(0, np.int64), np.array([-1])
        coarse = self.estimate.coarse.cells.highs
        highs = np.unique(np.concatenate([coarse, self.guesses, self.guesses - 1]))
        home = np.searchsorted(coarse, highs)
        places = np.where(self.outside[home], home, -1)
        places[np.searchsorted(highs, self.guesses)] = len(coarse) + np.arange(len(self.guesses))
        return highs[:-1], places


def _sentinels(scale: Scale, bounds: tuple[int, int]) -> Integers:
    if scale.is_clock:
        units = [0]
    elif scale.has_format:
        units = [scale.units_of(dt.date.fromisoformat(day)) for day in _SENTINEL_DAYS]
    else:
        units = [scale.units_of(value) for value in _SENTINELS if scale.values(scale.units_of(value)) == value]
    return np.unique(np.array([each for each in units if bounds[0] <= each <= bounds[1]], np.int64))
