"""Makes the scatter among close, skewed columns widen or narrow along their range as the real one does.

Moments give it one size throughout, on the scale of the scores, and wide end bins add to it. But the largest rows
decide a plain regression, and the smallest decide one in logarithms. Scatter that is added there gives other columns
false effects. So the real distances from the columns' common line are measured in bands along it. A *size* here is the
logarithm of such a distance.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.scatter import RUNGS, Line, Scatter
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator import MomentsCurator
from emwem.marginals import Codes
from emwem.synthesis import tuning
from emwem.synthesis.moment_request import Lookup
from emwem.synthesis.scales import chained, skewness
from emwem.synthesis.scores import band_edges
from emwem.transport import Fan

_MIN_BAND_ROWS = 15
_LEAST_SQUARE = 0.02
"""Is added to each squared distance, whose mean is 1. Or rows that lie on the line would decide the mean size."""
_RUNG = tuning.FAN_REACH / RUNGS
_GAPS = np.linspace(-tuning.FAN_REACH, tuning.FAN_REACH, 31)


def close_groups(lookup: Lookup, scores: Floats, values: Sequence[Integers], given: Flags) -> list[list[int]]:
    """Those with a skewed column, largest first, as places among the scores. `values` are each column's, sorted."""
    is_free = np.array([each.anchor is None for each in lookup.columns]) & ~given
    is_free &= [np.count_nonzero(np.diff(each)) >= tuning.MAX_PLAIN_VALUES for each in values]
    links = chained((scores - scores.mean(axis=0)) * is_free, tuning.CLOSE_CORRELATION)
    groups = [np.flatnonzero(each).tolist() for each in np.unique(links, axis=0) if each.sum() > 1]
    groups = [each for each in groups if max(abs(skewness(values[at])) for at in each) > tuning.MIN_FANNED_SKEW]
    return sorted(groups, key=len, reverse=True)


class Wanted(NamedTuple):
    """The mean size that each band of the synthetic rows should have. These bands go farther out than any measured."""

    places: list[int]
    line: Line
    rows: Integers
    """Those with no blank in these columns."""
    bands: Integers
    sizes: Floats

    def gaps(self, codes: Codes) -> Floats:
        """Only how they differ by band, as the moments set the scatter's size in all."""
        gaps = self.sizes - _means(self.bands, _sizes(self.line.of(codes[self.places][:, self.rows])[1]))
        return np.asarray(gaps - gaps[self.bands].mean())

    def fan(self, start: Floats, logs: Floats) -> Fan:
        """For scores like `start`, with about these logs as its factors."""
        direction, own, counts = self.line.axes[:, 0], start[self.rows][:, self.places], np.bincount(self.bands)
        along, shares = own @ direction, (np.cumsum(counts) - counts / 2) / len(own)
        knots = np.quantile(along, shares)
        # Too much scatter among the last rows does more harm than too little.
        logs = logs - (shares > 1 - tuning.FAR_SHARE) * np.clip(logs, 0, tuning.FAR_MARGIN)
        return Fan(
            places=self.places,
            direction=direction.tolist(),
            bends=_bends(along, own).tolist(),
            knots=knots.tolist(),
            factors=np.clip(np.exp(logs), *tuning.FAN_FACTORS).tolist(),
        )


def wanted_scatter(
    curator: MomentsCurator, lookup: Lookup, places: list[int], codes: Codes, total: float, rho: Fraction
) -> Wanted | None:
    """Spends `rho`, unless it would show too little. `codes` are those of synthetic rows, for `total` real ones."""
    tables = tuple(map(lookup.scores_by_code, places))
    scores = np.column_stack([table[codes[at]] for table, at in zip(tables, places, strict=True)])
    rows, scale = np.flatnonzero(~np.isnan(scores).any(axis=1)), total / len(scores)
    least = max(_MIN_BAND_ROWS, tuning.MIN_BAND_SIGMAS * curator.sigma(rho) / scale)
    if tuning.FAN_TAILS[-2] * len(rows) < least:
        return None
    columns, known = tuple(lookup.columns[at] for at in places), codes[places][:, rows]
    skews = [skewness(np.take(column.bins.lows, own)) for column, own in zip(columns, known, strict=True)]
    line = Line(columns, tables, *_axes_and_bends(scores[rows], skews))
    along, squares = line.of(known)
    if len(edges := band_edges(along, tuning.FAN_TAILS, least)) < 2:
        return None
    bands, sizes = np.searchsorted(edges, along), _sizes(squares)
    centres, counts = _means(bands, sizes), scale * np.bincount(bands)
    ladders = np.exp(2 * (centres[:, None] + _RUNG * np.arange(0.5 - RUNGS, RUNGS))) - _LEAST_SQUARE
    sums = curator.scatter(Scatter(line, edges, ladders), rho)
    # The gap is that by which the synthetic sizes would have to move to give the same sum.
    moved = (np.clip((sizes - centres[bands] + gap) / _RUNG, -RUNGS, RUNGS) for gap in _GAPS)
    responses = np.column_stack([counts * _means(bands, each) for each in moved])
    gaps = np.array([np.interp(seen, each, _GAPS) for seen, each in zip(sums.values, responses, strict=True)])
    middles = _means(bands, along)
    law = _smoothed(middles, centres + gaps, np.hypot(_RUNG * sums.sigma / counts, tuning.FAN_MISFIT))
    bands = np.searchsorted(band_edges(along, tuning.FAN_TAILS, _MIN_BAND_ROWS), along)
    finer = _means(bands, along)  # The long tail's bands go on as the last two measured ones do.
    beyond = np.maximum(finer - middles[-1], 0) * (law[-1] - law[-2]) / (middles[-1] - middles[-2])
    return Wanted(places, line, rows, bands, np.interp(finer, middles, law) + beyond)


def _axes_and_bends(scores: Floats, skews: Sequence[float]) -> tuple[Floats, Floats]:
    """The main axis points to the long tail, and the others are scaled to give a mean squared distance of 1."""
    axes = np.linalg.eigh(np.cov(scores.T))[1][:, ::-1]
    main, others = axes[:, 0] * (1 if axes[:, 0] @ skews >= 0 else -1), axes[:, 1:]
    bends = _bends(along := scores @ main, across := scores @ others)
    variances, turn = np.linalg.eigh(np.atleast_2d(np.cov((across - np.vander(along, 3) @ bends).T)))
    turn = turn / np.sqrt(len(variances) * (np.maximum(variances, 0) + tuning.MIN_DEVIATION**2))
    return np.column_stack([main, others @ turn]), bends @ turn


def _bends(along: Floats, scores: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(np.vander(along, 3), scores)[0])


def _sizes(squares: Floats) -> Floats:
    return np.asarray(np.log(squares + _LEAST_SQUARE) / 2)


def _means(bands: Integers, values: Floats) -> Floats:
    return np.asarray(np.bincount(bands, values) / np.bincount(bands))


def _smoothed(places: Floats, sizes: Floats, sigmas: Floats) -> Floats:
    """The posterior mean, under normal priors on the slope between bands and on its changes."""
    slopes = np.diff(np.eye(len(places)), axis=0) / np.maximum(np.diff(places), tuning.MIN_DEVIATION)[:, None]
    prior = np.vstack([slopes / tuning.FAN_SLOPE, np.diff(slopes, axis=0) / tuning.FAN_TURN])
    return np.asarray(np.linalg.solve(np.diag(sigmas**-2) + prior.T @ prior, sizes / sigmas**2))
