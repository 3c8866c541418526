"""Numbers, dates and datetimes: from their support to a fine histogram, bins and a column."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emwem.coding.ordered import Anchor, Bins, OrderedColumn
from emwem.coding.requests import BLANK, UNANCHORED, BinOf, HourOf, Quantity
from emwem.coding.scale import Scale
from emwem.curator import NoisyLabels
from emwem.discovery import categories, flags, thresholds
from emwem.discovery.amounts import Counted, with_amounts
from emwem.discovery.binning import bin_count, binned
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    Doubt,
    Estimate,
    LeftOut,
    RequestGenerator,
    sum_by_code,
)
from emwem.discovery.evidence import Evidence
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram, is_serial
from emwem.discovery.measured import Measured, notes_on
from emwem.discovery.ranges import AnchorCandidate, Cells, RangeEstimate, find_range
from emwem.discovery.shared_tails import counted_again
from emwem.discovery.support import Support, declared_spikes, find_support
from emwem.discovery.tail_fit import Counts
from emwem.discovery.tails import Tails, tail_edges, with_tails, with_tested_ends
from emwem.discovery.zoom import heavy_end_edges
from emwem.rules.cells import cuts_for
from emwem.schema.storage import names_a_quantity

_NO_RANGE = LeftOut("too few rows hold values to find their range privately; declare `min` and `max`")
_AS_CODES = 'its numbers gather on a few scattered values, so they are labels; for a quantity, declare type = "integer"'


def ordered(
    discovery: ColumnDiscovery,
    scale: Scale,
    rows: float | None,
    anchors: Mapping[str, AnchorCandidate],
    outcomes: Mapping[str, ColumnResult],
    tokens: bool = False,
    text: float = 0.0,
    searched: NoisyLabels | None = None,
) -> RequestGenerator[ColumnResult]:
    """Discovers a column of numbers or dates.

    `outcomes` gains the other columns' results as they finish; a gap waits there for its anchor's. `tokens` says that
    blanks may be written as words, and about `text` cells hold other text. `searched` is the column's search for
    labels, if that is done already.
    """
    estimate = yield from find_range(discovery, scale, rows, anchors)
    if estimate.histogram is None:
        return (yield from _blank_column(discovery, estimate.quantity.scale)) if estimate.has_blanks else _NO_RANGE
    support = yield from find_support(discovery, estimate, estimate.histogram, tokens, searched)
    if codes := _as_codes(discovery, estimate, support):
        found = yield from categories.unlisted(discovery, codes)
        return replace(found, notes=(*found.notes, _AS_CODES)) if isinstance(found, DiscoveredColumn) else found
    if (values := flags.flag_values(discovery, estimate, support)) is not None:
        cells = Cells(replace(estimate, fixed=(True, True)), values)
        (answer,) = yield [cells.request(discovery, "counts", flags.counting_share(discovery, estimate))]
        bins = binned(values, len(values.rows), [], values.highs.tolist(), [], support.grain, [])
        found = _column(discovery, support, Measured(cells, answer, Tails(values, [], 0.0), bins), None, text)
        return flags.with_coarse_counts(found, values.rows, estimate.sigma)
    if estimate.leverage * discovery.sigma() > thresholds.MAX_TAIL_NOISE:
        discovery.use_spare()
    measured = yield from _measure(discovery, estimate, support)
    if isinstance(measured, LeftOut):
        return measured
    start = None
    if (anchor := estimate.quantity.anchor) is not None:
        while anchor not in outcomes:
            yield []
        if not isinstance(first := outcomes[anchor], DiscoveredColumn) or not isinstance(first.column, OrderedColumn):
            return without_anchor(anchor)
        start = first.column
    return _column(discovery, support.without(measured.refuted), measured, start, text)


def without_anchor(anchor: str) -> LeftOut:
    return LeftOut(f"it is modelled as a gap from {anchor!r}, which is left out")


def _as_codes(discovery: ColumnDiscovery, estimate: RangeEstimate, support: Support) -> NoisyLabels | None:
    """The column's search as one for labels, if its numbers are codes."""
    search = support.search
    is_open = discovery.spec.kind is None and estimate.quantity.scale.kind == "integer" and not discovery.is_ruled
    if search is None or not is_open or names_a_quantity(discovery.name) or not support.holds_codes():
        return None
    found = {str(value): rows for value, rows in support.spikes.items()}
    found |= {word: each.rows for word, each in support.words.items()}
    return replace(search, labels=tuple(found), counts=np.array(list(found.values()), np.int64))


def _measure(
    discovery: ColumnDiscovery, estimate: RangeEstimate, support: Support
) -> RequestGenerator[Measured | LeftOut]:
    """Spends all that is left on the fine histogram, and then joins the shared count of tails."""
    spec, quantity, scale, outliers = discovery.spec, estimate.quantity, estimate.quantity.scale, support.outliers
    kept: list[int] = []
    cuts: list[int] = []
    if quantity.anchor is None:
        kept = declared_spikes(spec, scale)
        known = (int(scale.rounded(value)) for value in discovery.known_cuts)
        cuts = sorted({*cuts_for(discovery.rules, discovery.name, scale), *spec.cuts(scale), *known})
    discovery.use_reserve_for(None if outliers.partner is None else outliers.likely[outliers.partner])
    # An island stands in for a spike, so that no tail is fitted to it.
    apart = support.apart | {each.high: each.rows for each in support.unplaced}
    spikes = support.spikes | apart
    if spec.span is not None and spec.span <= thresholds.CODE_PER_VALUE:
        histogram, kept = support.histogram, support.histogram.highs.tolist()
    else:
        histogram = _fine_cells(discovery, estimate, support, dict.fromkeys(kept, 0.0) | spikes, cuts)

    cells, requests = Cells(estimate, histogram), []
    if quantity.anchor is None and 24 <= scale.units_per_day <= histogram.widths[histogram.rows > 0].max(initial=0):
        requests.append(discovery.histogram("hours of the day", HourOf(discovery.name, scale), thresholds.HOURS_SHARE))
    *hours, fine = yield [*requests, cells.request(discovery, "counts")]

    # The body is judged by itself, so that its tails are tested from its own ends and not from those of the outliers.
    is_apart = np.isin(histogram.highs, list(apart))
    if (body := cells.updated(discovery, fine, outliers.coarse if estimate.is_open else None, is_apart)) is None:
        return _NO_RANGE
    if spec.kind is None and scale.kind == "integer" and is_serial(body, cells.within(fine), fine.sigma):
        return LeftOut('it looks like a serial number; to keep it, declare type = "id" or "integer"')
    counted = dict(zip(histogram.highs.tolist(), cells.within(fine), strict=True))
    again = {at: Estimate(counted[at], fine.sigma**2) for at in apart}
    apart = {at: outliers.confirmed(discovery, at, again[at], rows) for at, rows in apart.items()}
    smooth = Counts.of(replace(histogram, rows=cells.within(fine)), max(fine.sigma, discovery.min_count) ** 2)
    grain = support.grain.allowing(smooth.where(~np.isin(histogram.highs, [*kept, *spikes])))
    tails = _with_apart(Tails(body, [], 0.0), apart)
    if support.counts:
        heights = {point: float(body.rows[np.searchsorted(body.highs, point)]) for point in [*kept, *spikes]} | apart
        evidence = _evidence(discovery, estimate, body, [*support.counts, cells.raw_counts(fine)], fine.sigma, heights)
        evidence = evidence.with_towering_spikes(grain)
        tails = _with_apart(_fitted(evidence, estimate, grain), apart)
        if more := (yield from counted_again(discovery, quantity, evidence, tails, grain)):
            evidence = replace(evidence, counts=Counts.joined([evidence.counts, *more]))
            tails = _with_apart(_fitted(evidence, estimate, grain), apart)
    amounts = None
    if support.is_mostly_zero:
        placed = {at: rows for at in [*kept, *spikes] if at and (rows := tails.histogram.rows_within(at, at))}
        amounts = yield from with_amounts(discovery, Counted(cells, fine, tails), support.counts, placed)
        cells, fine, tails = amounts or (cells, fine, tails)
    unseen = thresholds.LONG_TAIL_SUPPORT_SIGMAS * fine.sigma
    if not tails.details and unseen > discovery.min_count:
        tails = tails._replace(doubt=unseen * estimate.leverage)  # Too few rows for a fit.

    shape = tails.histogram if kept else tails.histogram.trimmed(*estimate.fixed)
    cuts += shape.gaps(discovery.threshold(fine.sigma))
    unplaced = [each for each in support.unplaced if apart[each.high]]
    # An island's bin starts where the rows before it end, as a bin of nothing between them would be filled by noise.
    ends = [
        int(shape.highs[(shape.rows > 0) & (shape.highs < each.low)].max(initial=shape.low - 1)) for each in unplaced
    ]
    cuts += [edge for edge in (*ends, *(each.high for each in unplaced)) if shape.has_rows_around(edge)]
    alone = [*kept, *(value for value, rows in apart.items() if rows)]
    count = bin_count(fine.counts[:BLANK].sum(), discovery.sigma_in_all)
    bins = binned(shape, count, cuts, alone, [*kept, *spikes], grain, [*tails.details, *tails.guesses])
    if hours and (vote := hours[0]).counts.std() > thresholds.UNEVEN_HOURS_SIGMAS * vote.sigma:
        weights = np.where(vote.counts > thresholds.HOUR_SIGMAS * vote.sigma, vote.counts, 0.0)
        bins = bins.model_copy(update={"hours": tuple(weights.tolist()) if weights.any() else ()})
    # An unplaced island must have a bin to stay. One of a single value keeps its note even if it is clamped.
    refuted = [each for each in support.unplaced if each not in unplaced]
    refuted += [each for at in apart for each in outliers.refuted(discovery, at, again[at]) if each.low == at]
    return Measured(cells, fine, tails, bins, tuple(refuted), amounts is not None)


def _fitted(evidence: Evidence, estimate: RangeEstimate, grain: Grain) -> Tails:
    gap = thresholds.LONG_TAIL_OUTPOST_GAP if estimate.leverage else thresholds.OUTPOST_GAP
    return with_tails(with_tested_ends(evidence, gap, grain).with_holes_filled(grain), gap)


def _with_apart(tails: Tails, apart: Mapping[int, float]) -> Tails:
    rows = tails.histogram.rows.copy()
    rows[np.searchsorted(tails.histogram.highs, list(apart))] = list(apart.values())
    return tails._replace(histogram=replace(tails.histogram, rows=rows))


def _fine_cells(
    discovery: ColumnDiscovery, estimate: RangeEstimate, support: Support, spikes: dict[int, float], cuts: list[int]
) -> Histogram:
    """Cells of like weight, with more in the tails and at hard ends, and one for each spike and unplaced island."""
    histogram, ruler, sigma = support.histogram, estimate.quantity.ruler, discovery.sigma()
    found = {value: rows for value, rows in spikes.items() if rows}
    evidence = _evidence(discovery, estimate, histogram, support.counts, support.sigma, found)
    ends = np.append(
        tail_edges(evidence, sigma),
        heavy_end_edges(evidence.smooth(), support.sigma, sigma, ruler, thresholds.EDGE_PARTS),
    )
    noise = thresholds.SPIKE_RESIDUE_SIGMAS * (support.spike_noise if found else estimate.sigma) + discovery.min_count
    histogram = histogram.refined(
        discovery.cell_rows(histogram.rows.sum()), spikes, cuts, noise, ruler, ends, support.grain
    )
    for each in support.unplaced:
        histogram = histogram.overlaid(each.low, each.high, each.rows)
    return histogram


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
    discovery: ColumnDiscovery, support: Support, measured: Measured, start: OrderedColumn | None, text: float
) -> DiscoveredColumn:
    """Builds the column, and sums the fine counts into those of its codes. `start` is its anchor, if it has one."""
    spec, scale, bins, fine = discovery.spec, measured.cells.estimate.quantity.scale, measured.bins, measured.answer
    least, greatest = spec.bounds(scale)
    low, high = bins.lows[0], bins.highs[-1]
    if start is not None:
        low, high = np.clip([start.low + low, start.high + high], least, greatest).tolist()
    codes = bins.find(np.append(measured.cells.edges, np.inf))

    own, outliers = Estimate(fine.counts[BLANK], fine.sigma**2), support.outliers
    unread = own.combined(outliers.blanks, outliers.masking)
    may_be_null = spec.has_blanks is not False and not discovery.is_ruled
    words, spellings = _words(discovery, support, unread) if may_be_null else ({}, support.blank_spellings)
    unplaced = bins.find(np.array([each.high for each in support.unplaced], float)).tolist() if may_be_null else []
    missing = discovery.has_blanks(unread) or bool(words or unplaced)
    if missing and any(spellings) and spec.missing_values is None:
        scale = scale.model_copy(update={"missing_values": spellings})
    column = OrderedColumn(
        name=discovery.name,
        declared=spec.declared,
        scale=scale,
        low=low if spec.min is None else least,
        high=high if spec.max is None else greatest,
        bins=bins,
        anchor=None if start is None else Anchor(name=start.name, scale=start.scale, missing=start.missing),
        missing=missing,
        fallback=int(np.bincount(codes, fine.counts[:BLANK]).argmax()),
        hidden=0.0 if missing or spec.has_blanks is False else discovery.hidden(own, outliers.blanks, outliers.masking),
        words=tuple(words),
        unplaced=tuple(unplaced),
    )
    codes = np.append(codes, [column.unfit_code, column.unanchored_code or column.fallback])
    used = slice(UNANCHORED if start is None else None)
    counts, variance = sum_by_code(codes[used], fine.counts[used].astype(float), fine.sigma**2, column.size)
    if words:
        # The search counted them, and the fine histogram took them for blanks.
        counts[-len(words) :], variance[-len(words) :] = zip(*words.values(), strict=True)
        counts[column.value_codes] -= counts[-len(words) :].sum()
        variance[column.value_codes] += variance[-len(words) :].sum()
    fitted = measured.tails.code_counts(bins, counts, variance, measured.cells.raw_counts(fine))
    if missing and not words:
        fitted[0][column.value_codes], fitted[1][column.value_codes] = unread
    doubts = discovery.doubts(column.hidden, counts.sum())
    doubts |= {Doubt.ENDS} if start is None and measured.has_vague_end() else set()
    notes = notes_on(discovery, support, measured, column, text - sum(each.rows for each in words.values()))
    return DiscoveredColumn(column, counts, variance, notes, fitted, doubts)


def _words(
    discovery: ColumnDiscovery, support: Support, unread: Estimate
) -> tuple[dict[str, Estimate], tuple[str, ...]]:
    """The words that get codes, and the spellings of blanks. A word that all `unread` cells hold spells the blank."""
    words = support.words
    if len(support.texts) == len(words) == 1 and discovery.spec.missing_values is None:
        [(word, seen)] = words.items()
        if unread.rows - seen.rows < discovery.threshold((unread.variance + seen.variance) ** 0.5, thresholds.HINT):
            return {}, (word,)
    return words, support.blank_spellings


def _blank_column(discovery: ColumnDiscovery, scale: Scale) -> RequestGenerator[ColumnResult]:
    """A column that is blank throughout, if one more count confirms that it has no values."""
    (answer,) = yield [discovery.histogram("counts", BinOf(discovery.name, Quantity(scale), np.empty(0, np.int64)))]
    if answer.counts[0] > discovery.threshold(answer.sigma) or discovery.spec.has_blanks is False:
        return _NO_RANGE
    nothing = Bins(lows=(), highs=(), weights=(), starts=())
    column = OrderedColumn(
        name=discovery.name, declared=discovery.spec.declared, scale=scale, low=0, high=0, bins=nothing, missing=True
    )
    counts, variance = sum_by_code(np.zeros(2, np.int64), answer.counts[:2].astype(float), answer.sigma**2, 1)
    return DiscoveredColumn(column, counts, variance, ("no values were found, so it is blank throughout",))
