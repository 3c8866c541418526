"""One more count of the tails that are still in doubt, which all columns take together.

Few rows lie in a tail, and fewer in two, so one question serves every column at the price of one. A row in several
tails counts for less in each. That is slight among unrelated columns, and large among those that grow together. Each
tail's counts are scaled up again, by as much as the columns' own earlier counts bear out.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.requests import BinOf, Quantity, Strays
from emwem.coding.text import Floats, Integers
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery, RequestGenerator
from emwem.discovery.evidence import Evidence
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram
from emwem.discovery.pooling import Expected, Pause, TailCounts, TailOffer
from emwem.discovery.tail_fit import Counts
from emwem.discovery.tails import Tails, is_scale

_WEIGHTS_TRIED, _EM_STEPS = 12, 15
_MIN_CELLS = 3
"""A flag has no tail."""


class _Tail(NamedTuple):
    bands: Histogram
    """The rows expected in each. The outermost runs on to the column's bound."""
    doubt: float
    """How far the noise could move the outermost percentile, as a share of the range that holds nearly all rows."""


def counted_again(
    discovery: ColumnDiscovery, quantity: Quantity, evidence: Evidence, tails: Tails, grain: Grain
) -> RequestGenerator[list[Counts]]:
    """More counts of the `tails` that were fitted to this `evidence`. There are none unless they are worth it."""
    reserve, histogram = discovery.reserve, tails.histogram
    if quantity.anchor is not None or np.count_nonzero(histogram.rows) < _MIN_CELLS or not reserve.for_tails:
        return []
    noise = discovery.curator.sigma(reserve.for_tails)
    if not discovery.min_count < noise < thresholds.MAX_SHARED_NOISE * evidence.sigma:
        return []
    evidence = replace(evidence, histogram=histogram)
    lower, upper = (_upper_tail(each, grain, noise) for each in (evidence.mirrored(), evidence))
    doubtful = [each for each in (lower and lower._replace(bands=lower.bands.mirrored()), upper) if each]
    if not doubtful:
        return []
    while (yield [Pause(None)])[0]:
        pass
    # Without a fit, the count can only show that the column goes on.
    is_needed = bool(tails.details) and max(each.doubt for each in doubtful) > thresholds.MIN_PAYING_DOUBT
    bands, rho = [each.bands for each in doubtful], reserve.take_for_tails() if is_needed else Fraction(0)
    strays = _strays(discovery.name, quantity, bands, evidence.bounds)
    counted = thresholds.FITTED_BIN_VARIANCE * evidence.sigma**2
    expected = tuple(Expected(each.rows, counted + (thresholds.TAIL_CELL_SPREAD * each.rows) ** 2) for each in bands)
    (answer,) = yield [TailOffer(strays, rho, tails=expected)]
    if answer is None:
        return []
    weights, spreads, more = *_weights(answer, histogram.rows.sum()), []
    for each, at in zip(bands, answer.own, strict=True):
        variances = (answer.sigma**2 + spreads[at] * each.rows**2) / weights[at] ** 2
        more.append(Counts.of(replace(each, rows=answer.counts[at] / weights[at]), variances))
    return more


def _upper_tail(evidence: Evidence, grain: Grain, noise: float) -> _Tail | None:
    """None if nothing is in doubt. Its bands are of whole cells, as the fit corrects no cell by a count of a part."""
    histogram, bound = evidence.histogram, evidence.bounds[1]
    total = histogram.rows.sum()
    beyond, slack = total - np.cumsum(histogram.rows), thresholds.DOUBT_SIGMAS * evidence.sigma / total
    low, near, middle, far = histogram.trimmed(False, False).quantiles([0.01, 0.99 - slack, 0.99, 0.99 + slack])
    doubt, kept = float((far - near) / (middle - low + 1)), []
    if doubt > thresholds.MIN_SHARED_DOUBT and beyond[first := _first_beyond(beyond, total, noise)] > evidence.floor:
        kept = _banded(beyond, first, noise)
    elif not is_scale(evidence):
        # A fit may take a thin tail for a hard edge. Bands past the end cost the other tails nothing.
        kept = _banded(beyond, int(np.flatnonzero(histogram.rows)[-1]), noise)
    cells, hint = evidence.overlooked(grain)
    if hint.rows > thresholds.HINTED_SIGMAS * hint.sigma:
        first, last = np.flatnonzero(cells)[[0, -1]].tolist()
        kept = [*(at for at in kept if not first <= at < last), first - 1, last]
    edges = np.unique(np.append(np.minimum(histogram.highs[kept], bound), bound))
    if len(edges) < 2:
        return None
    return _Tail(Histogram(int(edges[0]) + 1, edges[1:], -np.diff(np.interp(edges, histogram.highs, beyond))), doubt)


def _first_beyond(beyond: Floats, total: float, noise: float) -> int:
    least, most = (share * total for share in thresholds.SHARED_TAIL_SHARES)
    return int(np.argmax(beyond <= min(max(thresholds.SHARED_TAIL_SIGMAS * noise, least), most)))


def _banded(beyond: Floats, first: int, noise: float) -> list[int]:
    """The cells after which bands start, given the rows `beyond` each cell."""
    kept = [first]
    for at in range(first + 1, len(beyond)):
        last = beyond[kept[-1]]
        if last - beyond[at] > thresholds.SHARED_BAND_SIGMAS * noise or beyond[at] < max(last, noise) / 2:
            kept.append(at)
        if np.count_nonzero(beyond[kept] < noise / 2) > thresholds.MAX_FAINT_BANDS:
            break
    return kept


def _strays(name: str, quantity: Quantity, tails: Sequence[Histogram], bounds: tuple[int, int]) -> Strays:
    """A place for each band of these tails, in order."""
    highs: Integers = np.concatenate([each.highs for each in tails])
    edges = np.union1d(highs, [each.low - 1 for each in tails])
    cells = BinOf(name, quantity, edges[(edges >= bounds[0]) & (edges < bounds[1])])
    places = np.full(cells.size, -1)
    places[np.searchsorted(cells.edges, highs)] = np.arange(len(highs))
    return Strays(cells, places)


def _weights(shared: TailCounts, rows: float) -> tuple[Floats, Floats]:
    """For each tail, the posterior mean and variance of a row's weight in it, in a table of so many `rows`.

    It lies between what it would be if the other tails' rows fell anywhere, and if they all fell in this one. One tail
    shows little of where, so the prior is learned from them all.
    """
    totals = np.array([max(1.0, each.rows.sum()) for each in shared.expected])
    most, least = ((1 + (totals.sum() - totals) / among) ** -0.5 for among in (np.maximum(rows, totals), totals))
    weights = np.linspace(most, np.minimum(most, np.maximum(least, thresholds.MIN_SHARED_WEIGHT)), _WEIGHTS_TRIED).T
    likelihoods = np.empty(weights.shape)
    for at, (expected, counts) in enumerate(zip(shared.expected, shared.counts, strict=True)):
        shares = expected.rows / totals[at]
        variances = (shared.sigma**2 + np.outer(weights[at] ** 2, expected.variances)) @ shares**2 + 1e-9
        misfits = (counts @ shares - weights[at] * (expected.rows @ shares)) ** 2 / variances
        likelihoods[at] = np.exp((misfits.min() - misfits) / 2)
    usual = np.full(_WEIGHTS_TRIED, (1 - thresholds.UNRELATED_TAIL_CHANCE) / _WEIGHTS_TRIED)
    usual[0] += thresholds.UNRELATED_TAIL_CHANCE
    prior, says = usual, np.ptp(likelihoods, axis=1)
    for _ in range(_EM_STEPS):
        posterior = likelihoods * prior / (likelihoods @ prior)[:, None]
        prior = says @ posterior + thresholds.SHARED_PRIOR_TAILS * usual
    means = (posterior * weights).sum(axis=1)
    return means, (posterior * (weights - means[:, None]) ** 2).sum(axis=1)
