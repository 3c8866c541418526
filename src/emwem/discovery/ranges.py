"""An ordered column's range and decimals, from a coarse histogram.

Bounds come from counts in a grid that is fixed in advance, never from a least or greatest value. A tail that noise
invents publishes values that nobody has, and a real one that is cut off lowers the mean. So the coarse and the fine
counts of a tail are judged together, and what stays in doubt is said in a note.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.limits import MAX_DECIMALS
from emwem.coding.requests import BLANK, BinOf, DecimalsOf, Quantity
from emwem.coding.scale import Scale, as_float, decimals_for, room_for_decimals
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator import HistogramRequest, NoisyHistogram
from emwem.discovery import histograms, thresholds
from emwem.discovery.column import ColumnDiscovery, RequestGenerator
from emwem.discovery.grids import first_grid, is_out_of_reach
from emwem.discovery.histograms import Histogram, Presence
from emwem.discovery.tail_fit import Counts
from emwem.schema import ColumnSpec
from emwem.schema.spec import FEW_VALUES


@dataclass(frozen=True, eq=False)
class CoarseHistogram:
    """The raw noisy counts of the first grid, which is fixed before any row is seen."""

    cells: Histogram
    variances: Floats
    leverage: float
    """The share of the column's total that one row at the end of a long tail holds. Zero if the tail is short."""

    @classmethod
    def of(cls, cells: Histogram, variances: Floats, is_amount: bool) -> "CoarseHistogram":
        clear = cells.rows > np.maximum(thresholds.OCCUPIED_SIGMAS * np.sqrt(variances), thresholds.MIN_CLEAR_COUNT)
        if not is_amount or cells.widths[clear].sum() <= thresholds.CELL_PER_VALUE:
            return cls(cells, variances, 0.0)
        rows, ends = cells.rows[clear], np.abs([cells.lows[clear], cells.highs[clear]], dtype=float)
        mean, square = (np.average(ends.mean(axis=0) ** power, weights=rows) for power in (1, 2))
        is_long = square - mean**2 > (thresholds.LONG_TAIL_VARIATION * mean) ** 2
        return cls(cells, variances, float(ends.max() / (mean * rows.sum())) if is_long else 0.0)

    @property
    def clear(self) -> Flags:
        """The cells that surely hold rows."""
        return self.cells.rows > np.maximum(
            thresholds.OCCUPIED_SIGMAS * np.sqrt(self.variances), thresholds.MIN_CLEAR_COUNT
        )

    @property
    def shows_flag(self) -> bool:
        """Whether those cells are several, each of one value, and side by side."""
        clear = np.flatnonzero(self.clear)
        return len(clear) > 1 and bool(self.cells.highs[clear[-1]] - self.cells.lows[clear[0]] < len(clear))

    def support(self, histogram: Histogram, counts: Floats, sigma: float, floor: float) -> Presence:
        """Which cells of the fine `histogram` hold rows, given its noisy `counts` and this histogram's.

        Each is summed between the edges that both share, and the two sums are weighted by their precision.
        """
        edges = np.intersect1d(histogram.highs[:-1], self.cells.highs)
        stretch = np.searchsorted(edges, histogram.highs)
        parts = np.bincount(stretch)
        inside = (self.cells.highs >= histogram.low) & (self.cells.lows <= histogram.highs[-1])
        earlier = np.searchsorted(edges, self.cells.highs[inside])
        rows, variances = (np.bincount(earlier, each[inside]) for each in (self.cells.rows, self.variances))
        precision = 1 / variances + 1 / (parts * sigma**2)
        estimate = (rows / variances + np.bincount(stretch, counts) / (parts * sigma**2)) / precision
        # Half a row is taken off, as faint noise in whole numbers has the tails of a wider law.
        scores = (estimate - 0.5) * np.sqrt(precision)
        threshold = thresholds.LONG_TAIL_SUPPORT_SIGMAS if self.leverage else thresholds.SUPPORT_SIGMAS
        faint = np.where(scores > threshold, 0, scores)
        paired = np.concatenate([[False], faint[:-1] + faint[1:] > thresholds.SUPPORT_SIGMAS * np.sqrt(2), [False]])
        holds_rows = ((scores > threshold) | paired[:-1] | paired[1:]) & (estimate > floor)
        holds_rows &= ~_lone_and_faint(holds_rows, scores, np.bincount(earlier))
        return Presence(holds_rows[stretch], (holds_rows & (parts == 1))[stretch])


def _lone_and_faint(holds_rows: Flags, scores: Floats, cells: Integers) -> Flags:
    """The stretches, each of so many coarse `cells`, that lie apart from the others and are not beyond doubt.

    Such a stretch was looked at because its coarse count was high, so the test must allow for the whole grid.
    """
    empty_so_far = np.cumsum(np.where(holds_rows, 0, cells))[holds_rows]
    group = np.cumsum(np.diff(empty_so_far, prepend=empty_so_far[:1]) > thresholds.SHOULDER_CELLS)
    together = np.bincount(group, scores[holds_rows]) / np.sqrt(np.bincount(group))
    np.maximum.at(together, group, scores[holds_rows])
    faint = np.zeros(len(holds_rows), bool)
    faint[holds_rows] = (together < min(thresholds.LONE_SUPPORT_SIGMAS, together.max(initial=0)))[group]
    return faint


@dataclass(frozen=True)
class AnchorCandidate:
    """A date column that the rules put before this one, so that this one may be modelled as a gap from it."""

    scale: Scale
    strict: bool
    """Whether the two may not be equal."""


@dataclass(frozen=True, eq=False)
class RangeEstimate:
    """Where a column's values, or its gaps from an anchor, roughly lie."""

    quantity: Quantity
    histogram: Histogram | None
    """The rows expected in each cell. None if no values were found and the bounds are not declared."""
    fixed: tuple[bool, bool]
    """Whether the lower and the upper end are public."""
    sigma: float
    """The noise on each count of the coarse histogram."""
    bounds: tuple[int, int]
    """The least and the greatest value that there can be."""
    coarse: CoarseHistogram | None = None
    """The raw counts, kept for judging the tails. None if each value has a code, so that none were taken."""
    has_blanks: bool = False
    """Whether the coarse counts showed any."""

    @property
    def is_open(self) -> bool:
        """Whether the counts must find an end, as it is undeclared or is declared far beyond the rows."""
        if self.coarse is None or not all(self.fixed):
            return self.coarse is not None
        cells = self.coarse.cells
        clear = np.flatnonzero(cells.rows > thresholds.OCCUPIED_SIGMAS * np.sqrt(self.coarse.variances))
        if not clear.size or cells.span <= FEW_VALUES:
            return False
        return bool(cells.highs[clear[-1]] - cells.lows[clear[0]] < thresholds.WIDE_BOUNDS_SHARE * cells.span)

    @property
    def leverage(self) -> float:
        return self.coarse.leverage if self.coarse and not all(self.fixed) else 0.0


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells to count a column in, with the rows expected in each."""

    estimate: RangeEstimate
    histogram: Histogram

    @property
    def edges(self) -> Integers:
        """An undeclared end gets one more cell beyond it, to keep outliers out of the end cell."""
        low_fixed, high_fixed = self.estimate.fixed
        return np.append(self.histogram.low - 1, self.histogram.highs)[int(low_fixed) : -1 if high_fixed else None]

    def request(self, discovery: ColumnDiscovery, what: str, share: float | None = None) -> HistogramRequest:
        return discovery.histogram(what, BinOf(discovery.name, self.estimate.quantity, self.edges), share)

    def within(self, answer: NoisyHistogram) -> Floats:
        """The counts of the histogram's own cells, without blanks and the cells beyond its ends."""
        low_fixed, high_fixed = self.estimate.fixed
        return answer.counts[int(not low_fixed) : BLANK - (not high_fixed)].astype(float)

    def raw_counts(self, answer: NoisyHistogram) -> Counts:
        """The counts of the histogram's cells, and of those beyond its undeclared ends."""
        least, greatest = self.estimate.bounds
        cells = Histogram(least, np.append(self.edges, greatest), answer.counts[:BLANK].astype(float))
        return Counts.of(cells, answer.sigma**2).where(cells.widths > 0)

    def updated(
        self,
        discovery: ColumnDiscovery,
        answer: NoisyHistogram,
        coarse: CoarseHistogram | None,
        ignored: Flags | bool = False,
    ) -> Histogram | None:
        """The histogram corrected by `answer`, with no rows in the `ignored` cells. None if no values show.

        Given the `coarse` histogram, a tail is kept only where the two sets of counts together support it.
        """
        histogram = replace(self.histogram, rows=np.where(ignored, 0, self.histogram.rows))
        counts, floor, is_public = (
            np.where(ignored, 0, self.within(answer)),
            discovery.min_count,
            all(self.estimate.fixed),
        )
        present = coarse.support(histogram, counts, answer.sigma, 0.5 if is_public else floor) if coarse else None
        updated = histogram.updated(counts, answer.sigma, floor, is_public, present)
        any_values = counts.sum() > discovery.threshold(answer.sigma * len(counts) ** 0.5, thresholds.MARK)
        if not is_public:
            return updated if updated.rows.any() else histogram if any_values else None
        # Where nothing shows, noise alone must not narrow a declared range.
        if updated.rows.any() and (any_values or counts.max() > thresholds.CLEAR_SIGMAS * answer.sigma):
            return updated
        return replace(histogram, rows=histogram.widths / histogram.span)


def find_range(
    discovery: ColumnDiscovery, scale: Scale, rows: float | None, anchors: Mapping[str, AnchorCandidate]
) -> RequestGenerator[RangeEstimate]:
    """Measures the coarse histogram and the decimals, and chooses between modelling values and gaps."""
    spec = discovery.spec
    fixed = (spec.min is not None, spec.max is not None)
    if spec.span is not None and spec.span <= thresholds.CODE_PER_VALUE:
        low, high = spec.bounds(scale)
        return RangeEstimate(
            Quantity(scale), Histogram(low, np.arange(low, high + 1), np.ones(spec.span)), fixed, 0.0, (low, high)
        )

    share = thresholds.OPEN_RANGE_SHARE
    if all(fixed):
        share = thresholds.WIDE_RANGE_SHARE if spec.needs_search else thresholds.SHORT_RANGE_HISTOGRAM_SHARE
    sparse = rows is not None and rows < thresholds.SPARSE_GRID_SIGMAS * discovery.sigma(share)
    open_decimals = scale.kind == "number" and spec.places is None and not scale.is_floating
    edges = _coarse_edges(spec, scale, -MAX_DECIMALS if open_decimals else -scale.decimals, sparse)
    requests = [discovery.histogram("range", BinOf(discovery.name, Quantity(scale), edges), share)]
    gap_edges = histograms.magnitudes(0, sparse)
    gap_edges = scale.values(gap_edges[(gap_edges >= 0) & (gap_edges < scale.limits[1])])
    gaps = [Quantity(scale, name, anchor.scale) for name, anchor in anchors.items()]
    for gap in gaps:
        cells = BinOf(discovery.name, gap, gap_edges)
        requests.append(discovery.histogram(f"gap from {gap.anchor}", cells, thresholds.GAP_RANGE_SHARE))
    if open_decimals:
        requests.append(discovery.histogram("decimals", DecimalsOf(discovery.name, scale), thresholds.DECIMALS_SHARE))
    first, *others = yield [*requests]

    expected = _expected_rows(discovery, first, edges, fixed, signed=scale.kind not in ("date", "datetime"))
    if open_decimals:
        decimals = _decimals(discovery, vote := others.pop(), edges, expected)
        if is_out_of_reach(discovery, vote, first, edges, decimals):
            return (yield from find_range(discovery, scale.model_copy(update={"is_floating": True}), rows, anchors))
        scale = scale.model_copy(
            update={"decimals": decimals, "kind": "number" if decimals or spec.kind else "integer"}
        )
    histogram = _trimmed_histogram(scale, edges, expected, spec.bounds(scale), fixed)
    if histogram is not None and not fixed[0] and scale.has_zero:
        histogram = _down_to_zero(histogram, first.sigma)
    blank = first.counts[BLANK] > discovery.threshold(first.sigma, tests=thresholds.TYPICAL_COLUMNS)
    coarse = _coarse_histogram(scale, edges, first, spec.bounds(scale), scale.has_zero)
    best = RangeEstimate(
        Quantity(scale),
        histogram,
        fixed,
        first.sigma,
        spec.bounds(scale),
        coarse,
        has_blanks=bool(blank),
    )
    # A gap is worth modelling if it is much tighter than the column: a length of stay is, an age at admission is not.
    spread = thresholds.MAX_GAP_SPREAD * histogram.spread() if histogram is not None else np.inf
    for gap, answer, anchor in zip(gaps, others, anchors.values(), strict=True):
        expected = _expected_rows(discovery, answer, gap_edges, (True, False), signed=False)
        bounds = int(anchor.strict), scale.limits[1]
        histogram = _trimmed_histogram(scale, gap_edges, expected, bounds, (True, False))
        if histogram is not None and histogram.spread() < spread:
            coarse = _coarse_histogram(scale, gap_edges, answer, bounds, is_amount=True)
            best, spread = (
                RangeEstimate(gap, histogram, (True, False), answer.sigma, bounds, coarse, bool(blank)),
                histogram.spread(),
            )
    return best


def _coarse_edges(spec: ColumnSpec, scale: Scale, least_power: int, sparse: bool) -> Floats:
    """The edges of the coarse histogram, from the schema alone."""
    edges = first_grid(scale, least_power, sparse)
    low = -np.inf if spec.min is None else as_float(spec.min, scale.kind)
    high = np.inf if spec.max is None else as_float(spec.max, scale.kind)
    if spec.min is not None and spec.max is not None and not scale.is_floating:
        ruler = (
            scale
            if spec.span
            else scale.model_copy(update={"decimals": decimals_for((low, high), spare=thresholds.GRID_SPARE_DECIMALS)})
        )
        first, last = spec.bounds(ruler)
        parts = thresholds.SPARSE_EVEN_CELLS if sparse else thresholds.EVEN_CELLS
        even = ruler.values(histograms.split(first, max(first, last), parts, scale))
        step = (high - low) / thresholds.EVEN_CELLS
        # Bounds are often far too wide, so the default edges stay wherever they are the finer ones.
        tiny = (np.abs(edges) <= step / thresholds.MAX_GRID_ZOOM) & (np.abs(edges) >= 1e-300)
        finer = (np.gradient(edges) < thresholds.FINER_GRID_WIDTH * step) & ~tiny
        edges = np.union1d(even, edges[finer])
    # Clamped values pile up on a declared bound, so each has a cell of its own.
    ends = [end for end in (low, np.nextafter(high, -np.inf)) if abs(end) < 1e300]
    return np.union1d(edges[(edges > low) & (edges < high)], ends)


def _expected_rows(
    discovery: ColumnDiscovery, answer: NoisyHistogram, edges: Floats, fixed: tuple[bool, bool], signed: bool
) -> Floats:
    """The rows expected in each cell of the coarse histogram, with 0 where its count is likely to be noise."""
    counts = answer.counts[:BLANK].astype(float)
    if not fixed[1]:
        counts[-1] = 0  # Beyond the grid lie only infinities and the like.
    if signed and not fixed[0]:
        counts[0] = 0
    may_grow, sign = np.ones(len(counts), bool), np.sign(np.append(edges, np.inf))
    if signed and not all(fixed):
        # Noise alone must not give a column a sign that it lacks.
        negative = (counts[sign < 0] > thresholds.OCCUPIED_SIGMAS * answer.sigma).any()
        positive = (counts[sign > 0] > thresholds.OCCUPIED_SIGMAS * answer.sigma).any() or not negative
        may_grow = np.select([sign < 0, sign > 0], [negative, positive], True)
    return occupied(counts, answer.sigma, 0.5 if all(fixed) else discovery.min_count, may_grow)


def _decimals(discovery: ColumnDiscovery, vote: NoisyHistogram, edges: Floats, expected: Floats) -> int:
    """How many decimals to keep: enough for the declared values, and for all but a few of the others."""
    clear = vote.counts > discovery.threshold(vote.sigma, tests=len(vote.counts))
    seen = np.flatnonzero(clear & (vote.counts > thresholds.MIN_DECIMALS_SHARE * vote.counts.sum()))
    declared = [abs(float(point)) for point in discovery.spec.points if isinstance(point, int | float)]
    ends = np.abs(np.concatenate([edges[expected[:-1] > 0], edges[expected[1:] > 0], declared]))
    largest = float(ends.max(initial=0))
    room = room_for_decimals(largest)
    # With `room` decimals, the largest value has about MAX_DECIMALS digits in all.
    default = max(thresholds.MIN_DEFAULT_DECIMALS, room - MAX_DECIMALS + thresholds.DEFAULT_DIGITS)
    return min(max(int(seen[-1]) if seen.size else default, decimals_for(declared)), room)


def _in_units(scale: Scale, edges: Floats, rows: Floats, bounds: tuple[int, int]) -> Histogram:
    """The histogram with its edges in the scale's units. Cells that then coincide are merged."""
    low, high = bounds
    units = scale.rounded(edges)
    units -= scale.values(units) > edges
    highs, cell = np.unique(np.clip(np.append(units, high), low, high).astype(np.int64), return_inverse=True)
    return Histogram(low, highs, np.bincount(cell, rows).astype(float))


def _coarse_histogram(
    scale: Scale, edges: Floats, answer: NoisyHistogram, bounds: tuple[int, int], is_amount: bool
) -> CoarseHistogram:
    counts = answer.counts[:BLANK].astype(float)
    variances = _in_units(scale, edges, np.full(len(counts), answer.sigma**2), bounds).rows
    return CoarseHistogram.of(_in_units(scale, edges, counts, bounds), variances, is_amount)


def _trimmed_histogram(
    scale: Scale, edges: Floats, rows: Floats, bounds: tuple[int, int], fixed: tuple[bool, bool]
) -> Histogram | None:
    """The histogram without its empty ends. With no rows it is uniform between public ends, and otherwise None."""
    histogram = _in_units(scale, edges, rows, bounds)
    if rows.any():
        return histogram.trimmed(*fixed)
    return replace(histogram, rows=histogram.widths / histogram.span) if all(fixed) else None


def _down_to_zero(histogram: Histogram, sigma: float) -> Histogram:
    """Extends a range that starts near zero to zero, as the grid's cells there are too narrow to stand out."""
    if not 0 < histogram.low < thresholds.NEAR_ZERO_SPREAD * histogram.spread():
        return histogram
    below = np.unique([0, histogram.low - 1])
    return Histogram(0, np.append(below, histogram.highs), np.append(np.full(len(below), sigma), histogram.rows))


def occupied(counts: Floats, sigma: float, floor: float, may_grow: Flags) -> Floats:
    """The rows expected in each cell: its count if that is clear, or is likely and beside a clear one, or else 0."""
    possible = counts > max(thresholds.ADJOINING_SIGMAS * sigma, floor)
    likely = possible & (counts > thresholds.LIKELY_SIGMAS * sigma)
    in_run = np.convolve(counts, np.ones(3))[1:-1] > thresholds.OCCUPIED_RUN_SIGMAS * math.sqrt(3) * sigma
    live = (possible & (counts > thresholds.OCCUPIED_SIGMAS * sigma)) | (likely & in_run)
    while True:
        grown = live | (possible & may_grow & (np.convolve(live, np.ones(3))[1:-1] > 0))
        if (grown == live).all():
            break
        live = grown
    between = np.maximum.accumulate(live) & np.maximum.accumulate(live[::-1])[::-1]
    rows = np.where(live | (between & likely), counts, 0.0)
    # One cell below and two above are kept, as a tail too thin to show here may show in the fine histogram.
    shoulders = may_grow & ~between & (np.convolve(live, [0, 1, 1, 1, 1])[2:-2] > 0)
    faint = np.clip(counts, thresholds.ADJOINING_SIGMAS * sigma, thresholds.LIKELY_SIGMAS * sigma)
    return np.where(shoulders, faint, rows)


def tail_notes(below: Floats, above: Floats, rows: float, sigma: float, floor: float, doubt: float) -> tuple[str, ...]:
    """A note, if values lie or may lie beyond the discovered range, or if noise leaves the mean in `doubt`.

    `below` and `above` are the noisy counts of the cells beyond each undeclared bound, nearest first. `rows` hold the
    column's total.
    """

    def beyond(sigmas: float) -> float:
        return sum(rows_shown(side, sigmas * sigma, floor) for side in (below, above))

    advice = "declare `min` and `max` to keep them"
    if shown := beyond(thresholds.SUPPORT_SIGMAS):
        return (f"about {shown:,.0f} values lie beyond the range found, and are clamped; {advice}",)
    if rows >= 0 and (hinted := beyond(thresholds.LIKELY_SIGMAS)) > max(thresholds.MIN_NOTED_SHARE * rows, floor):
        return (f"perhaps {hinted:,.0f} values lie beyond the range found, and are clamped if so; {advice}",)
    if doubt > thresholds.MIN_NOTED_SHARE:
        amount = f"by about {doubt:.0%}" if doubt < 0.5 else "a long way"
        hidden = "the far tail and any values beyond the range found" if below.size or above.size else "the far tail"
        return (f"noise hides {hidden}, which could move the mean and the total {amount}",)
    return ()


def rows_shown(counts: Floats, threshold: float, floor: float) -> float:
    """How many rows stand out, in single cells or in the nearest few together. `threshold` is for one cell."""
    sums = np.cumsum(counts)
    for_sums = np.maximum(threshold * np.sqrt(np.arange(1, len(counts) + 1)), floor)
    return float(max(sums[sums > for_sums].max(initial=0), counts[counts > max(threshold, floor)].sum()))
