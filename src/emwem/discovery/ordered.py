"""Numbers, dates and datetimes: from a range to spikes, a fine histogram and bins."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.limits import MAX_SPIKES
from emwem.coding.ordered import Anchor, Bins, OrderedColumn
from emwem.coding.requests import BLANK, TOKEN, UNANCHORED, BinOf, HourOf, Quantity, RoundnessOf, ValueLabel
from emwem.coding.scale import Scale
from emwem.coding.text import Floats, Integers, strings
from emwem.curator import HistogramRequest, LabelSearch, NoisyHistogram, NoisyLabels
from emwem.discovery import thresholds
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    LeftOut,
    RequestGenerator,
    sum_by_code,
)
from emwem.discovery.histograms import Histogram, bin_count, binned, is_serial, round_shares
from emwem.discovery.ranges import AnchorCandidate, CoarseHistogram, RangeEstimate, find_range, tail_notes
from emwem.discovery.tail_fit import Counts
from emwem.discovery.tails import Evidence, Tails, tail_edges, with_tails
from emwem.discovery.zoom import heavy_end_edges, huddle, zoom_cells
from emwem.rules.cells import cuts_for
from emwem.schema.spec import FEW_VALUES

_NO_RANGE = LeftOut("too few rows hold values to find their range privately; declare `min` and `max`")


@dataclass(frozen=True, eq=False)
class _RefinedRange:
    """A range's histogram after any zoom, with the spikes and the spellings of blanks that a search showed."""

    histogram: Histogram
    spikes: dict[int, float]
    blank_spellings: tuple[str, ...]
    counts: list[Counts]
    """The raw counts so far."""
    sigma: float
    """The noise on the last of them."""


def ordered(
    discovery: ColumnDiscovery,
    scale: Scale,
    rows: float | None,
    anchors: Mapping[str, AnchorCandidate],
    outcomes: Mapping[str, ColumnResult],
    tokens: bool = False,
    searched: NoisyLabels | None = None,
) -> RequestGenerator[ColumnResult]:
    """Discovers a column of numbers or dates.

    `outcomes` gains the other columns' results as they finish; a gap waits there for its anchor's. `tokens` says that
    blanks may be written as words. `searched` is the column's search for labels, if that is done already.
    """
    estimate = yield from find_range(discovery, scale, rows, anchors)
    if estimate.histogram is None:
        return (yield from _blank_column(discovery, estimate.quantity.scale)) if estimate.mostly_blank else _NO_RANGE
    refined = yield from _refine(discovery, estimate, estimate.histogram, tokens, searched)
    if estimate.leverage * discovery.sigma() > thresholds.MAX_TAIL_NOISE:
        discovery.use_spare()
    measured = yield from _measure(discovery, estimate, refined)
    if isinstance(measured, LeftOut):
        return measured
    start = None
    if (anchor := estimate.quantity.anchor) is not None:
        while anchor not in outcomes:
            yield []
        if not isinstance(first := outcomes[anchor], DiscoveredColumn) or not isinstance(first.column, OrderedColumn):
            return without_anchor(anchor)
        start = first.column
    return _column(discovery, estimate, refined.blank_spellings, start, *measured)


def without_anchor(anchor: str) -> LeftOut:
    return LeftOut(f"it is modelled as a gap from {anchor!r}, which is left out")


def _refine(
    discovery: ColumnDiscovery,
    estimate: RangeEstimate,
    histogram: Histogram,
    tokens: bool,
    searched: NoisyLabels | None,
) -> RequestGenerator[_RefinedRange]:
    """Zooms in where rows crowd into few cells, and searches for spikes and for the spellings of blanks."""
    spec, quantity, total = discovery.spec, estimate.quantity, histogram.rows.sum()
    values_of = ValueLabel(discovery.name, quantity.scale)
    requests: list[HistogramRequest | LabelSearch] = []
    wide = quantity.anchor is None and _may_hide_spikes(histogram, estimate.sigma)
    may_have_spikes = wide and total > thresholds.SPIKE_SEARCH_SIGMAS * discovery.sigma(thresholds.SPIKE_SEARCH_SHARE)
    if discovery.delta and (may_have_spikes or (tokens and spec.missing_values is None)):
        requests.append(discovery.search("spikes and blanks", values_of, thresholds.SPIKE_SEARCH_SHARE))
    if zoom := zoom_cells(discovery, estimate, histogram):
        requests.append(_counts(discovery, "closer range", quantity, _edges(estimate, zoom), thresholds.ZOOM_SHARE))
    answers = (yield requests) if requests else []
    counts = [Counts.of(estimate.coarse.cells, estimate.coarse.variances)] if estimate.coarse else []
    sigma = estimate.sigma
    if zoom:
        answer = answers.pop()
        counts, sigma = [*counts, _raw_counts(estimate, zoom, answer)], answer.sigma
        closer = huddle(histogram, zoom, _within(estimate, answer), sigma, discovery.min_count)
        closer = (closer or _updated(discovery, estimate, zoom, answer, None) or zoom).trimmed(*estimate.fixed)
        # The coarse cells beyond it stay, as a thin tail may yet show there.
        histogram = closer.widened(histogram) if closer.span > thresholds.CELL_PER_VALUE else closer

    counted: Counter[str] = Counter()
    if seen := (answers[0] if answers else searched):
        labels = seen.labels if answers else values_of.label_of(strings(seen.labels)).to_pylist()
        for label, count in zip(labels, seen.counts.tolist(), strict=True):
            if label is not None:
                counted[label] += count
    ranked = [label for label, _ in counted.most_common()]
    spellings = tuple(label.removeprefix(TOKEN) for label in ranked if label.startswith(TOKEN))[:MAX_SPIKES]
    least, greatest = spec.bounds(quantity.scale)
    values = [label for label in ranked if not label.startswith(TOKEN) and least <= int(label) <= greatest]
    min_spike = total / thresholds.SPIKE_ONE_IN
    spikes = {
        int(label): float(counted[label]) for label in values[: thresholds.MAX_FINE_CELLS] if counted[label] > min_spike
    }
    spellings = spellings if any(spellings) and spec.missing_values is None else ()
    return _RefinedRange(histogram, spikes if wide else {}, spellings, counts, sigma)


def _may_hide_spikes(histogram: Histogram, sigma: float) -> bool:
    """Whether to search for spikes. A value seen in a search is exact, which no grid over a wide range can be.

    A middling range is searched if its rows huddle in two cells, as a constant's do, or if the noise is negligible.
    """
    total = histogram.rows.sum()
    width = histogram.widths[histogram.rows > thresholds.LIKELY_SIGMAS * sigma].sum()
    heavy = histogram.rows > max(thresholds.OCCUPIED_SIGMAS * sigma, total / thresholds.HUDDLE_ONE_IN)
    huddled = np.count_nonzero(heavy) <= thresholds.MAX_HUDDLED_CELLS
    noiseless = total > thresholds.NEGLIGIBLE_NOISE_SIGMAS * sigma
    return bool(width > (thresholds.CELL_PER_VALUE if huddled or noiseless else FEW_VALUES))


def _measure(
    discovery: ColumnDiscovery, estimate: RangeEstimate, refined: _RefinedRange
) -> RequestGenerator[tuple[Histogram, Bins, NoisyHistogram, Tails] | LeftOut]:
    """Spends all that is left on the fine histogram. Returns it, its bins, its raw counts and its tails."""
    spec, quantity, scale, histogram = discovery.spec, estimate.quantity, estimate.quantity.scale, refined.histogram
    kept: list[int] = []
    cuts: list[int] = []
    if quantity.anchor is None:
        kept = np.clip([scale.units_of(spike) for spike in spec.spikes], *spec.bounds(scale)).astype(int).tolist()
        cuts = sorted({*cuts_for(discovery.rules, discovery.name, scale), *spec.cuts(scale)})
    if spec.span is not None and spec.span <= thresholds.CODE_PER_VALUE:
        kept = histogram.highs.tolist()
    else:
        spikes = dict.fromkeys(kept, 0.0) | refined.spikes
        noise = thresholds.SPIKE_RESIDUE_SIGMAS * estimate.sigma + discovery.min_count
        evidence = _evidence(discovery, estimate, histogram, refined.counts, refined.sigma, refined.spikes)
        ends = heavy_end_edges(evidence.smooth(), refined.sigma, discovery.sigma(), quantity.ruler)
        tails = np.append(tail_edges(evidence, discovery.sigma()), ends)
        cell_rows = discovery.cell_rows(histogram.rows.sum())
        histogram = histogram.refined(cell_rows, spikes, cuts, noise, quantity.ruler, tails)

    widest = histogram.widths[histogram.rows > 0].max(initial=0)
    steps = tuple(step for step in quantity.round_steps if step <= widest)
    requests = {}
    if steps:
        roundness = RoundnessOf(discovery.name, quantity, steps, tuple(histogram.highs[histogram.widths == 1].tolist()))
        requests["steps"] = discovery.histogram("round values", roundness, thresholds.ROUNDNESS_SHARE)
    if quantity.anchor is None and 24 <= scale.units_per_day <= widest:
        requests["hours"] = discovery.histogram(
            "hours of the day", HourOf(discovery.name, scale), thresholds.HOURS_SHARE
        )
    requests["counts"] = _counts(discovery, "counts", quantity, _edges(estimate, histogram))
    answers = dict(zip(requests, (yield [*requests.values()]), strict=True))

    fine = answers["counts"]
    if (final := _updated(discovery, estimate, histogram, fine, estimate.coarse if estimate.is_open else None)) is None:
        return _NO_RANGE
    if spec.kind is None and scale.kind == "integer" and is_serial(final, _within(estimate, fine), fine.sigma):
        return LeftOut('it looks like a serial number; to keep it, declare type = "id" or "integer"')
    count = bin_count(fine.counts[:BLANK].sum(), discovery.sigma_in_all)
    shares = round_shares(steps, vote.counts.astype(float), vote.sigma) if (vote := answers.get("steps")) else ()
    fitted = Tails(final, [], 0.0)
    if refined.counts:
        points = [*kept, *refined.spikes]
        heights = {point: float(final.rows[np.searchsorted(final.highs, point)]) for point in points}
        counts = [*refined.counts, _raw_counts(estimate, histogram, fine)]
        fitted = with_tails(_evidence(discovery, estimate, final, counts, fine.sigma, heights))
    shape = fitted.histogram if kept else fitted.histogram.trimmed(*estimate.fixed)
    bins = binned(shape, count, cuts, kept, shares, fitted.details)
    if (vote := answers.get("hours")) and vote.counts.std() > thresholds.UNEVEN_HOURS_SIGMAS * vote.sigma:
        hours = np.where(vote.counts > thresholds.HOUR_SIGMAS * vote.sigma, vote.counts, 0.0)
        bins = bins.model_copy(update={"hours": tuple(hours.tolist()) if hours.any() else ()})
    unseen = thresholds.LONG_TAIL_SUPPORT_SIGMAS * fine.sigma
    if not fitted.details and unseen > discovery.min_count:
        fitted = fitted._replace(doubt=unseen * estimate.leverage)  # Too few rows for a fit.
    return final, bins, fine, fitted


def _raw_counts(estimate: RangeEstimate, histogram: Histogram, answer: NoisyHistogram) -> Counts:
    """The counts of the histogram's cells, and of those beyond its undeclared ends."""
    least, greatest = estimate.bounds
    cells = Histogram(least, np.append(_edges(estimate, histogram), greatest), answer.counts[:BLANK].astype(float))
    return Counts.of(cells, answer.sigma**2).where(cells.widths > 0)


def _evidence(
    discovery: ColumnDiscovery,
    estimate: RangeEstimate,
    histogram: Histogram,
    counts: list[Counts],
    sigma: float,
    spikes: dict[int, float],
) -> Evidence:
    values, rows = np.array(list(spikes), np.int64), np.array(list(spikes.values()), float)
    is_calendar = estimate.quantity.anchor is None and not estimate.quantity.scale.has_zero
    return Evidence(
        histogram, Counts.joined(counts), sigma, values, rows, estimate.bounds, discovery.min_count, is_calendar
    )


def _column(
    discovery: ColumnDiscovery,
    estimate: RangeEstimate,
    blank_spellings: tuple[str, ...],
    start: OrderedColumn | None,
    histogram: Histogram,
    bins: Bins,
    fine: NoisyHistogram,
    tails: Tails,
) -> DiscoveredColumn:
    """Builds the column, and sums the fine counts into those of its codes. `start` is its anchor, if it has one."""
    spec, scale = discovery.spec, estimate.quantity.scale
    least, greatest = spec.bounds(scale)
    low, high = bins.lows[0], bins.highs[-1]
    if start is not None:
        low, high = np.clip([start.low + low, start.high + high], least, greatest).tolist()
    highs = np.append(_edges(estimate, histogram), np.inf)
    codes = bins.find(highs)
    missing = discovery.has_blanks(fine.counts[BLANK], fine.sigma)
    column = OrderedColumn(
        name=discovery.name,
        declared=spec.declared,
        scale=scale.model_copy(update={"missing_values": blank_spellings}) if blank_spellings and missing else scale,
        low=low if spec.min is None else least,
        high=high if spec.max is None else greatest,
        bins=bins,
        anchor=None if start is None else Anchor(name=start.name, scale=start.scale, missing=start.missing),
        missing=missing,
        fallback=int(np.bincount(codes, fine.counts[:BLANK]).argmax()),
    )
    codes = np.append(codes, [column.unfit_code, column.unanchored_code or column.fallback])
    used = slice(UNANCHORED if start is None else None)
    counts, variance = sum_by_code(codes[used], fine.counts[used].astype(float), fine.sigma**2, column.size)
    cells, lows = fine.counts[:BLANK].astype(float), np.append(-np.inf, highs[:-1] + 1)
    below = cells[(highs < bins.lows[0]) & (not estimate.fixed[0])][::-1]
    above = cells[((lows > bins.highs[-1]) | (highs == np.inf)) & (not estimate.fixed[1])]
    notes = tail_notes(below, above, cells.sum(), fine.sigma, discovery.min_count, tails.doubt)
    return DiscoveredColumn(column, counts, variance, notes, tails.code_counts(bins, counts, variance, fine.sigma))


def _blank_column(discovery: ColumnDiscovery, scale: Scale) -> RequestGenerator[ColumnResult]:
    """A column that is blank throughout, if one more count confirms that it has no values."""
    (answer,) = yield [_counts(discovery, "counts", Quantity(scale), np.empty(0, np.int64))]
    if answer.counts[0] > discovery.threshold(answer.sigma) or discovery.spec.has_blanks is False:
        return _NO_RANGE
    nothing = Bins(lows=(), highs=(), weights=(), starts=())
    column = OrderedColumn(
        name=discovery.name, declared=discovery.spec.declared, scale=scale, low=0, high=0, bins=nothing, missing=True
    )
    counts, variance = sum_by_code(np.zeros(2, np.int64), answer.counts[:2].astype(float), answer.sigma**2, 1)
    return DiscoveredColumn(column, counts, variance, ("no values were found, so it is blank throughout",))


def _counts(
    discovery: ColumnDiscovery, what: str, quantity: Quantity, edges: Integers, share: float | None = None
) -> HistogramRequest:
    return discovery.histogram(what, BinOf(discovery.name, quantity, edges), share)


def _edges(estimate: RangeEstimate, histogram: Histogram) -> Integers:
    """The edges to count by. An undeclared end gets one more cell beyond it, to keep outliers out of the end cell."""
    return np.append(histogram.low - 1, histogram.highs)[int(estimate.fixed[0]) : -1 if estimate.fixed[1] else None]


def _within(estimate: RangeEstimate, answer: NoisyHistogram) -> Floats:
    """The counts of the histogram's own cells, without blanks and the cells beyond its ends."""
    return answer.counts[int(not estimate.fixed[0]) : BLANK - (not estimate.fixed[1])].astype(float)


def _updated(
    discovery: ColumnDiscovery,
    estimate: RangeEstimate,
    histogram: Histogram,
    answer: NoisyHistogram,
    coarse: CoarseHistogram | None,
) -> Histogram | None:
    """The histogram corrected by `answer`, or None if no values show.

    Given the `coarse` histogram, a tail is kept only where the two sets of counts together support it.
    """
    counts, floor = _within(estimate, answer), discovery.min_count
    support = coarse.support(histogram, counts, answer.sigma, 0.5 if all(estimate.fixed) else floor) if coarse else None
    updated = histogram.updated(counts, answer.sigma, floor, all(estimate.fixed), support)
    sigma_of_sum = answer.sigma * len(counts) ** 0.5
    any_values = counts.sum() > discovery.threshold(sigma_of_sum, thresholds.ANY_VALUES_SIGMAS)
    if not all(estimate.fixed):
        return updated if updated.rows.any() else histogram if any_values else None
    # Where nothing shows, noise alone must not narrow a declared range.
    if updated.rows.any() and (any_values or counts.max() > thresholds.CLEAR_SIGMAS * answer.sigma):
        return updated
    return replace(histogram, rows=histogram.widths / histogram.span)
