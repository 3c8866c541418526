"""A column's two tails: where to count them, and their rows once they are counted.

Counts that stand clear of the noise are kept. Thin cells take their rows from the fit of `tail_fit.py`, which also
shapes each cell within, and carries the tail on to where only a person or two would remain.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emwem.coding.limits import MAX_UNITS
from emwem.coding.ordered import Bins
from emwem.coding.text import Floats, Integers
from emwem.discovery import thresholds
from emwem.discovery.column import sum_by_code
from emwem.discovery.evidence import Evidence
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import ROUND_STEPS, Histogram
from emwem.discovery.tail_fit import Counts, TailFit, fit_tail


class Tails(NamedTuple):
    histogram: Histogram
    """The rows in each counted cell, and in one more at an end where a tail runs on."""
    details: list[Histogram]
    """The fitted stretches, in finer cells."""
    doubt: float
    """How far the tails may move the column's total, as a share of it. One run in ten would be farther off."""
    guesses: Sequence[Histogram] = ()
    """Shapes for end cells, where the fit gives none."""

    def code_counts(self, bins: Bins, counts: Floats, variance: Floats, cells: Counts) -> tuple[Floats, Floats]:
        """The raw `counts` and `variance` of a column's codes, less the noise of the thin `cells` that they sum.

        An end bin takes in every cell beyond it, so its raw count is the noisiest, and yet moves the mean the most.
        In a tail it is taken from the fit. Elsewhere the cells that were found empty are left out. A count that is
        far from either stands: it holds clamped outliers, or has next to no noise.
        """
        rows = np.bincount(bins.find(self.histogram.highs.astype(float)), self.histogram.rows, len(counts))
        lows, highs = bins.ranges()
        fitted = np.zeros(len(counts), bool)
        for detail in self.details:
            fitted[: len(bins)] |= (highs >= detail.low) & (lows <= detail.highs[-1])
        fitted &= np.abs(rows - counts) < thresholds.AGREEMENT_SIGMAS * np.sqrt(variance)

        empty = cells.where(self.histogram.rows_between(np.append(cells.starts[0], cells.ends)) <= 0)
        noise, spread = sum_by_code(bins.find(empty.ends.astype(float)), empty.rows, empty.variances, len(counts))
        is_noise = (np.abs(noise) < thresholds.AGREEMENT_SIGMAS * np.sqrt(spread)) & (rows > 0)
        share = thresholds.EMPTY_CELL_NOISE * is_noise
        return (
            np.where(fitted, rows, counts - share * noise),
            np.where(fitted, thresholds.FITTED_BIN_VARIANCE * cells.variances[0], variance - share * spread),
        )


def tail_edges(evidence: Evidence, sigma: float) -> Integers:
    """More edges for the next count, whose noise is `sigma`: each has about half as many rows beyond it as the last."""
    edges = np.append(-_upper_edges(evidence.mirrored(), sigma) - 1, _upper_edges(evidence, sigma))
    return edges[(edges >= evidence.bounds[0]) & (edges < evidence.bounds[1])]


def with_tails(evidence: Evidence, gap: float = thresholds.OUTPOST_GAP) -> Tails:
    upper = _with_upper_tail(evidence, evidence.bounds[0] - 1)
    taken = upper.details[0].low if upper.details else evidence.bounds[1] + 1
    lower = _with_upper_tail(replace(evidence, histogram=upper.histogram).mirrored(), -taken)
    details = [*(each.mirrored() for each in lower.details), *upper.details]
    evidence, guesses = replace(evidence, histogram=lower.histogram.mirrored()), []
    for _ in range(2):
        # The fits may have emptied the faint cells that joined some far rows to the rest.
        evidence = evidence.without_faint_outposts(gap)
        evidence = evidence.without_faint_outposts(thresholds.NEAR_OUTPOST_SHARE * gap, thresholds.SUPPORT_SIGMAS)
        guesses += evidence.vast_ends() or _wide_end(evidence.histogram, thresholds.WIDE_END)
        evidence, guesses = evidence.mirrored(), [each.mirrored() for each in guesses]
    return Tails(evidence.histogram, details, math.hypot(lower.doubt, upper.doubt), guesses)


def with_tested_ends(evidence: Evidence, gap: float, grain: Grain) -> Evidence:
    """Each end, as the counts of all passes bear it out. `gap` is as in `without_faint_outposts`."""
    for _ in range(2 if evidence.histogram.rows.any() else 0):
        # A scale that runs on is better served by a fit, which it would not get once those rows were in place.
        if not (is_scale(evidence) and evidence.runs_on()):
            evidence = evidence.with_overlooked(grain)
        evidence = evidence.without_faint_outposts(gap)
        if is_scale(evidence) and not evidence.runs_on():
            evidence = evidence.without_faint_scatter(grain)
        evidence = evidence.mirrored()
    return evidence


def _wide_end(histogram: Histogram, spreads: float) -> list[Histogram]:
    """A shape for the last cell with rows, if it is so many `spreads` wide. They likely lie near its inner edge."""
    live = np.flatnonzero(histogram.rows)
    if len(live) < 2:
        return []
    low, high = int(histogram.lows[live[-1]]), int(histogram.highs[live[-1]])
    inner = Histogram(histogram.low, histogram.highs[: live[-1]], histogram.rows[: live[-1]])
    if histogram.rows[live[-1]] > thresholds.MAX_TAIL_SHARE * histogram.rows.sum():
        return []
    spread = max(1, inner.spread(), histogram.highs[live[-2]] - inner.quantiles([0.5])[0])
    if high - low < spreads * spread or low - histogram.highs[live[-2]] > spread:
        return []
    # A Pareto law, which leaves under a hundredth of the rows past the last edge.
    scale = thresholds.END_DECAY * spread
    distances = np.unique(np.minimum(np.ceil(scale * 2.0 ** np.arange(-2, 3)), high - low + 1)).astype(np.int64)
    return [Histogram(low, low - 1 + distances, -np.diff((1 + distances / scale) ** -3, prepend=1))]


def _fitted(evidence: Evidence, after: int) -> tuple[TailFit, Counts] | None:
    """The fit of the upper tail, which starts no sooner than `after`, and the counts behind it. None if it has none."""
    smooth, noise = evidence.smooth(), evidence.noise
    total, outer = smooth.rows.sum(), np.cumsum(smooth.rows[::-1])[::-1]
    if total < thresholds.MIN_TAIL_SIGMAS * noise or (is_scale(evidence) and not evidence.runs_on()):
        return None
    # Among heaped values the spikes are part of the curve, so a tail starts beyond them if enough rows lie there.
    ample = outer >= min(thresholds.TAIL_ROWS_SIGMAS * noise, thresholds.MAX_TAIL_SHARE * total)
    heaped = np.isin(smooth.lows - 1, evidence.spikes) & (outer >= thresholds.MIN_TAIL_SIGMAS * noise)
    # Where most values are spikes, the last rows beside them may be those of the other tail.
    body = evidence.body()
    low, middle, high = body.quantiles([0.1, 0.5, 0.9])
    first = max(np.flatnonzero(ample | heaped)[-1], np.count_nonzero((smooth.lows <= after) | (smooth.highs < middle)))
    if first == len(outer) or outer[first] < thresholds.MIN_TAIL_SIGMAS * noise / 2:
        return None
    if not body.rows[:first].any() and smooth.highs[first] < evidence.histogram.quantiles([0.5])[0]:
        return None  # Beside a large spike, the body may be no more than the other tail.
    tail = Histogram(int(smooth.lows[first]), smooth.highs[first:], smooth.rows[first:])

    counts = evidence.counts.without(evidence.spikes, evidence.spike_rows, evidence.sigma**2)
    counts = counts._replace(variances=np.maximum(counts.variances, evidence.floor**2))
    limit = _limit(evidence)
    last = int(tail.highs[tail.rows > 0][-1])
    reach = min(limit, last + thresholds.MAX_TAIL_REACH * (last - tail.low + 1))
    counts = counts.where((counts.starts >= tail.low - 1) & (counts.starts < reach))
    if not counts.rows.size:
        return None
    skew = math.log((high - middle + 0.5) / (middle - low + 0.5)) / 1.28  # The normal score of 0.9.
    cut_chance = thresholds.LONG_TAIL_CUT_CHANCE if skew > thresholds.LONG_TAIL_SKEW else thresholds.CUT_CHANCE
    if evidence.is_calendar:
        cut_chance = thresholds.DATE_CUT_CHANCE
    return fit_tail(tail, counts, reach, body.rows.sum(), skew, cut_chance), counts


def is_scale(evidence: Evidence) -> bool:
    """Whether there are few values, that do not dwindle like a count. One beyond them is probably impossible."""
    smooth = evidence.smooth()
    values = smooth.widths[smooth.rows > thresholds.LIKELY_SIGMAS * evidence.noise].sum()
    if values > thresholds.CELL_PER_VALUE:
        return False
    low, middle, high = evidence.histogram.quantiles([0.05, 0.5, 0.95])
    return not (values > thresholds.MAX_SCALE_VALUES and low > -1 and high - middle > 2 * (middle - low))


def _limit(evidence: Evidence) -> int:
    """The greatest value that a tail may reach. It takes no sign that the column lacks, and passes no top code."""
    histogram = evidence.histogram
    last = int(histogram.highs[histogram.rows > 0][-1])
    limit = min(evidence.bounds[1], _reach_in_vast_cell(evidence))
    if last <= 0 and not evidence.is_calendar:
        limit = min(limit, -1 if last < 0 else 0)
    found = evidence.spike_rows > evidence.noise
    if not found.any():
        return limit
    spikes, rows = evidence.spikes[found], evidence.spike_rows[found]
    top = spikes.argmax()
    # Heaps on round values dwindle with the tail, and the last to be seen is no top code.
    dwindling = ((rows > rows[top]) & (spikes[top] - spikes < histogram.spread() / 2)).any()
    beyond = histogram.rows[histogram.lows > spikes[top]].sum()
    return limit if dwindling or beyond > thresholds.SUPPORT_SIGMAS * evidence.noise else min(limit, int(spikes[top]))


def _reach_in_vast_cell(evidence: Evidence) -> int:
    """If the last cell with rows is vast, or the next is, its own count does not say how far into it they go."""
    histogram = evidence.histogram
    one_more = replace(histogram, rows=histogram.rows + np.append(False, histogram.rows[:-1] > 0) * 1e-9)
    last = evidence.smooth().trimmed(False, False).lows[-1]
    guesses = [each for each in evidence.vast_ends() if each.low == last]
    guesses = guesses or _wide_end(histogram, thresholds.VAST_END) or _wide_end(one_more, thresholds.VAST_END)
    return int(guesses[0].highs[-1]) if guesses else MAX_UNITS


def _upper_edges(evidence: Evidence, sigma: float) -> Integers:
    # Years that just pass 2000 end in a cell so wide that no fit could say where in it to look.
    plain, clear = evidence.smooth(), thresholds.CLEAR_SIGMAS * evidence.noise
    plain = replace(plain, rows=np.where(plain.rows > clear, plain.rows, 0))
    for value, rows in zip(evidence.spikes.tolist(), evidence.spike_rows, strict=True):
        plain = plain.overlaid(value, value, rows)
    for guess in _wide_end(plain, thresholds.VAST_END):
        return guess.highs[1:]
    if (fitted := _fitted(evidence, evidence.bounds[0] - 1)) is None:
        return np.empty(0, np.int64)
    values = fitted[0].grid()
    beyond = fitted[0].beyond(values).mean(axis=0)
    wanted = np.array(thresholds.TAIL_EDGE_SIGMAS) * max(sigma, evidence.floor)
    # An edge close to one that is there already would only split a count in two, and double its noise.
    present = np.interp(evidence.histogram.highs, values, beyond, left=np.inf)[:, None]
    close = (present > wanted / thresholds.TAIL_EDGE_GAP) & (present < wanted * thresholds.TAIL_EDGE_GAP)
    return _round_edges(
        values, beyond, wanted[~close.any(axis=0) & (wanted < beyond[0])], thresholds.TAIL_EDGE_GAP**0.5
    )


def _round_edges(values: Integers, beyond: Floats, wanted: Floats, slack: float) -> Integers:
    """For each of `wanted`, the roundest value that has that many rows beyond it, to within a factor of `slack`."""
    lows, highs = (np.interp(-wanted * factor, -beyond, values) for factor in (slack, 1 / slack))
    middles, steps = (lows + highs) / 2, np.array(ROUND_STEPS[::-1])[:, None]
    rounded = np.rint(middles / steps) * steps
    fits = (lows <= rounded) & (rounded <= highs)
    roundest = rounded[fits.argmax(axis=0), np.arange(len(wanted))]
    return np.unique(np.where(fits.any(axis=0), roundest, np.ceil(middles)).astype(np.int64))


def _with_top_code(evidence: Evidence) -> Evidence:
    """The evidence with one more spike, if the last plain cell is a single value that towers over the one before."""
    histogram, clear = evidence.histogram, thresholds.CLEAR_SIGMAS * evidence.noise
    last = np.flatnonzero(histogram.rows > clear).max(initial=0)
    value, rows = histogram.highs[last], histogram.rows[last]
    if not last or histogram.widths[last] > 1 or value in evidence.spikes:
        return evidence
    if rows < 2 * histogram.rows[last - 1] / histogram.widths[last - 1] + clear:
        return evidence
    return replace(evidence, spikes=np.append(evidence.spikes, value), spike_rows=np.append(evidence.spike_rows, rows))


def _with_upper_tail(evidence: Evidence, after: int) -> Tails:
    histogram, evidence = evidence.histogram, _with_top_code(evidence)
    if (fitted := _fitted(evidence, after)) is None:
        return Tails(histogram, [], 0.0)
    fit, counts = fitted
    # A spike's rows are known, and taken out of the counts. No count would see a pile there, so it adds no rows.
    is_counted = ((counts.starts[:, None] < fit.cuts) & (fit.cuts <= counts.ends[:, None])).any(axis=0)
    fit = replace(fit, piled=fit.piled & is_counted)
    values = fit.grid()
    draws = fit.beyond(values)
    # The mean of the draws would reach as far as the wildest. The median ends where the tail more likely than not does.
    beyond = np.median(draws, axis=0)
    if beyond[0] <= evidence.noise:
        return Tails(histogram, [], 0.0)
    clamped = max(evidence.floor, thresholds.CLAMPED_SIGMAS * evidence.sigma)
    end = max(int(_round_edges(values, beyond, np.array([clamped]), 1.2)[0]), fit.start + 1)
    seen = np.interp(-evidence.noise, -beyond, values) - fit.start
    end = min(end, int(values[beyond <= 0][0]), fit.start + math.ceil(thresholds.MAX_UNSEEN_REACH * seen))
    if evidence.bounds[1] - fit.start < thresholds.NEAR_BOUND_FACTOR * (end - fit.start):
        # A declared bound nearby holds every draw in, so their mean, which has no bias, can serve.
        end = int(values[beyond <= 1][0])
        beyond = draws.mean(axis=0)
    if end > histogram.highs[-1]:
        histogram = Histogram(histogram.low, np.append(histogram.highs, end), np.append(histogram.rows, 0))
    inside = histogram.highs > fit.start
    detail = _detail(values, beyond, end, histogram.highs[inside])
    owners = np.searchsorted(histogram.highs, detail.highs)
    expected = np.bincount(owners, detail.rows, len(inside))

    # A gap before rows that are plain to see is not filled, as its values may be impossible, unless the fit puts
    # so many rows there that noise is the likelier cause.
    plain = np.flatnonzero(histogram.rows > thresholds.CLEAR_SIGMAS * evidence.noise)
    is_gap = (histogram.rows == 0) & (np.arange(len(inside)) < plain.max(initial=0))
    expected[is_gap & (expected < evidence.noise)] = 0
    chosen = inside & ~((histogram.widths == 1) & np.isin(histogram.highs, evidence.spikes))
    rows = histogram.rows.copy()
    rows[chosen] = _corrected(Counts.of(histogram, 0.0).where(chosen), expected[chosen], counts, evidence.floor)
    rows[is_gap & (rows < evidence.noise)] = 0
    # The fit says nothing of the shape within a cell whose rows it did not foresee, or whose next cell's.
    foreseen = expected > thresholds.MIN_FORESEEN_SHARE * rows
    foreseen[:-1] &= foreseen[1:] | (rows[1:] < evidence.noise) | ~chosen[1:]
    detail = replace(detail, rows=np.where(foreseen[owners], detail.rows, 0))

    histogram = replace(histogram, rows=rows)
    # The area under a survival curve is the sum of the values' distances from its start.
    totals = np.trapezoid(draws, values.astype(float), axis=1)
    typical = np.trapezoid(np.where(values < end, beyond, 0), values.astype(float))
    size = np.abs(histogram.highs - (histogram.widths - 1) / 2)[~inside] @ rows[~inside]
    size += abs(fit.start * beyond[0] + typical) + 1
    return Tails(histogram, [detail], float(np.quantile(np.abs(totals - typical), 0.9) / size))


def _detail(values: Integers, beyond: Floats, end: int, highs: Integers) -> Histogram:
    """A survival curve as a histogram that stops at `end`. It has the edges `highs`, and two more for each halving."""
    wanted = beyond[0] / 2 ** np.arange(0.5, 30, 0.5)
    edges = _round_edges(values, beyond, wanted[wanted > max(np.interp(end, values, beyond), 1)], 1.1)
    edges = np.union1d(np.append(edges[(edges > values[0]) & (edges < end)], end), highs)
    remaining = np.where(edges < end, np.interp(edges, values, beyond), 0)
    return Histogram(int(values[0]) + 1, edges, np.maximum(-np.diff(remaining, prepend=beyond[0]), 0))


def _ledge(cells: Counts, shares: Floats, expected: Floats, counts: Counts, floor: float) -> Floats:
    """Rows to add where the fit has ended, but the next few cells together show that the tail goes on thinly.

    `shares` says which cells each count covers.
    """
    thin = np.flatnonzero(np.cumsum(expected[::-1])[::-1] < np.sqrt(counts.variances.min()))
    if thin.size:
        first = cells.starts[thin[0]]
        thin = thin[cells.ends[thin] - first <= thresholds.MAX_LEDGE_LENGTH * (first - cells.starts[0])]
    misses, best, rows = counts.rows - shares @ expected, thresholds.LEDGE_SIGMAS, np.zeros(len(expected))
    for length in range(2, min(len(thin), thresholds.MAX_LEDGE_CELLS) + 1):
        covered = shares[:, thin[:length]].sum(axis=1)
        precision = covered**2 @ (1 / counts.variances) + 1e-300
        height = covered @ (misses / counts.variances) / precision
        # One full cell among empty ones is a cluster, not a ledge.
        each = (misses / counts.variances) @ shares[:, thin[:length]]
        if height * np.sqrt(precision) > best and height > floor and each.max() < 0.7 * each.sum():
            score = height * np.sqrt(precision)
            best, rows[thin[:length]] = 1.1 * score, height * (1 - score**-2)
    return rows


def _corrected(cells: Counts, expected: Floats, counts: Counts, floor: float) -> Floats:
    """The rows in `cells`: those `expected` by the fit, moved towards the counts as far as the noise allows.

    The cells hold the first estimate. One that it kept, and whose counts plainly contradict the fit, follows them.
    """
    overlaps = np.minimum(counts.ends[:, None], cells.ends) - np.maximum(counts.starts[:, None], cells.starts)
    shares = np.maximum(overlaps, 0) / (cells.ends - cells.starts)
    whole = ((shares == 0) | (shares == 1)).all(axis=1)
    shares, counts = shares[whole], counts.where(whole)
    # Where full cells stray far from the curve, thin ones probably do too.
    fitted = shares @ expected
    full = fitted**2 > thresholds.LIKELY_SIGMAS**2 * counts.variances
    excess = ((counts.rows - fitted) ** 2 - counts.variances - fitted)[full].sum()
    roughness = min(math.sqrt(max(excess, 0) / (fitted[full] @ fitted[full] + 1)), 1)
    expected = expected + _ledge(cells, shares, expected, counts, floor)
    misses = counts.rows - shares @ expected
    precision = (1 / counts.variances) @ shares + 1e-300
    scores = (misses / counts.variances) @ shares / np.sqrt(precision)
    surprise = (np.abs(scores) > thresholds.TAIL_SURPRISE_SIGMAS) & ((cells.rows > 0) | (scores < 0))
    # The farther out a cell lies, the more of its fit is extrapolation.
    beyond = np.cumsum(expected[::-1])[::-1] + floor
    stray = max(roughness, thresholds.TAIL_CELL_SPREAD) + thresholds.TAIL_SPREAD_GROWTH * np.log(beyond[0] / beyond)
    spread = np.where(surprise, scores**2 / precision, 0) + expected + (stray * expected) ** 2
    gains = np.linalg.solve((shares * spread) @ shares.T + np.diag(counts.variances), misses)
    rows = expected + spread * (gains @ shares)
    # A cluster at the far end is likely to be a top code, so the curve does not go on past it.
    clusters = np.flatnonzero(
        (scores > thresholds.LIKELY_SIGMAS) & (expected < thresholds.MIN_FORESEEN_SHARE * cells.rows)
    )
    if clusters.size and expected[clusters[-1] + 1 :].sum() * np.sqrt(precision[clusters[-1]]) < 1:
        rows[clusters[-1] + 1 :] = 0
    return np.where(rows > np.where(surprise, floor, 0), rows, 0)
