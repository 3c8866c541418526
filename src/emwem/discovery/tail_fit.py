"""The posterior of one tail, from every noisy count that covers it.

Far out, each count is mostly noise. Dropping such counts cuts the tail off, and keeping the positive ones inflates it.
So the outermost rows are fitted with a grid of smooth curves, each with and without a hard edge or a top code, and
each curve is weighed by how well it explains the counts. The fitted stretch holds a fixed number of sigmas of rows,
so the posterior is about equally wide at any budget, and one grid serves.

Everything here is for an upper tail. A lower tail is the upper tail of the mirrored counts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from emwem.coding.text import Flags, Floats, Integers
from emwem.discovery import thresholds
from emwem.discovery.histograms import Histogram

# A table of the normal law's cumulative hazard, -log P(Z > z).
_SCORES = np.linspace(-5, 9, 561)
_HAZARDS = np.array([-math.log(0.5 * math.erfc(score / math.sqrt(2))) for score in _SCORES])

_PARETO, _LOGNORMAL, _WEIBULL = range(3)
_SHAPES = (
    np.array([-2, -1.4, -1, -0.7, -0.5, *np.linspace(-0.3, 1.2, 11)]),
    np.linspace(-0.9, 2.7, 25),
    np.linspace(-0.6, 3.4, 21),
)
_MEDIANS = 14
_CUT_MEDIAN_FACTORS = np.array([1.3, 2, 5])  # A curve that is cut short would have had its median farther out.
_CUT_CELLS, _CUTS_PER_CELL = 5, 3
_SHORTLIST, _DRAWS = 200, 101


def normal_hazards(scores: Floats) -> Floats:
    return np.asarray(np.interp(scores, _SCORES, _HAZARDS))


class Counts(NamedTuple):
    """Noisy counts of the rows above each of `starts`, up to and including `ends`. The stretches may overlap."""

    starts: Integers
    ends: Integers
    rows: Floats
    variances: Floats

    @classmethod
    def of(cls, cells: Histogram, variances: Floats | float) -> Self:
        return cls(cells.lows - 1, cells.highs, cells.rows, np.broadcast_to(variances, cells.rows.shape))

    @classmethod
    def joined(cls, parts: Sequence["Counts"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def mirrored(self) -> "Counts":
        return Counts(-self.ends - 1, -self.starts - 1, self.rows, self.variances)

    def where(self, chosen: Flags) -> "Counts":
        return Counts(self.starts[chosen], self.ends[chosen], self.rows[chosen], self.variances[chosen])

    def without(self, values: Integers, rows: Floats, variance: float) -> "Counts":
        """The counts less the `rows` that are known, each with this `variance`, to lie at these `values`."""
        holds = (self.starts[:, None] < values) & (values <= self.ends[:, None])
        inside = holds.sum(axis=1)
        rest = Counts(self.starts, self.ends, self.rows - holds @ rows, self.variances + inside * variance)
        return rest.where(self.ends - self.starts > inside)


@dataclass(frozen=True, eq=False)
class Curves:
    """Survival curves of the distance d beyond a tail's start. Each array has one entry for each curve.

    A curve turns d into the score log(1 + shape * d / scale) / shape, and its family says how scores are distributed.
    Exponential scores give a generalised Pareto law, which is uniform at shape -1. Normal ones give a shifted lognormal
    law, which is normal at shape 0. Logs of exponential ones give a shifted Weibull law, exponential at shape 1.
    """

    families: Integers
    shapes: Floats
    medians: Floats
    share: float
    """The tail's share of the column's rows, which sets the score at its start."""

    def __getitem__(self, chosen: Integers) -> "Curves":
        return Curves(self.families[chosen], self.shapes[chosen], self.medians[chosen], self.share)

    def survival(self, distances: Floats) -> Floats:
        """The share of the tail beyond each distance, with one row for each curve."""
        hazard = -math.log(self.share)
        first, middle = np.interp([hazard, hazard + math.log(2)], _HAZARDS, _SCORES)
        shapes = np.where(np.abs(self.shapes) < 1e-3, 1e-3, self.shapes)
        median_scores = np.array([math.log(2), middle - first, math.log1p(math.log(2) / hazard)])
        rates = np.expm1(shapes * median_scores[self.families]) / self.medians
        scores = np.log(np.maximum(1 + rates[:, None] * distances, 1e-300)) / shapes[:, None]
        lognormal, weibull = self.families == _LOGNORMAL, self.families == _WEIBULL
        scores[lognormal] = normal_hazards(first + scores[lognormal]) - hazard
        scores[weibull] = hazard * np.expm1(np.minimum(scores[weibull], 40))
        return np.asarray(np.exp(-np.minimum(scores, 20)))


@dataclass(frozen=True, eq=False)
class TailFit:
    """Equally likely draws from a tail's posterior. Each array has one entry for each draw."""

    start: int
    """The tail is the values above this one."""
    curves: Curves
    rows: Floats
    cuts: Integers
    """The greatest value."""
    piled: Flags
    """Whether the rows that would lie beyond the cut lie on it, as at a top code."""

    def beyond(self, values: Integers) -> Floats:
        """The rows above each value, with one row for each draw."""
        survival = self.curves.survival((values - self.start).astype(float))
        lost = np.where(self.piled, 0, self.curves.survival((self.cuts - self.start).astype(float)).diagonal())
        return np.where(values < self.cuts[:, None], self.rows[:, None] * (survival - lost[:, None]), 0)

    def grid(self) -> Integers:
        """Values from the start to the farthest cut, close enough for interpolation between them."""
        reach = float(self.cuts.max() - self.start)
        distances = np.geomspace(min(self.curves.medians.min() / 20, reach), reach, 300).astype(np.int64)
        return np.unique(np.concatenate([[self.start], self.start + distances, self.cuts - 1, self.cuts]))


def fit_tail(tail: Histogram, counts: Counts, limit: int, total: float, skew: float, cut_chance: float) -> TailFit:
    """Fits the `counts`, none of which begins before the `tail`, a first estimate. No value is above `limit`.

    The column has `total` rows. `skew` is the shape of the lognormal law that is as lopsided as its middle.
    """
    start, rows = tail.low - 1, tail.rows.sum()
    curves, curve_prior = _curves(tail, min(rows / total, 0.98), skew)
    cuts, piled, cut_prior = _cuts(tail, counts, limit, cut_chance)

    # The counts before the first cut rule out most curves, so only a weighted sample of curves is tried with the cuts.
    inner = counts.where(counts.ends <= cuts.min())
    likelihood = _likelihoods(curves, inner, start, cuts[-1:], piled[-1:])[0][0]
    proposal = np.sqrt(curve_prior) * np.exp((likelihood - likelihood.max()) / 2)
    shortlist, times = np.unique(_even_draws(proposal, _SHORTLIST), return_counts=True)
    curves, curve_prior = curves[shortlist], times * curve_prior[shortlist] / proposal[shortlist]

    likelihoods, sizes = _likelihoods(curves, counts, start, cuts, piled)
    posterior = np.outer(cut_prior, curve_prior) * np.exp(likelihoods - likelihoods.max())
    cut, curve = np.unravel_index(_even_draws(posterior.ravel(), _DRAWS), posterior.shape)
    return TailFit(start, curves[curve], sizes[cut, curve], cuts[cut], piled[cut])


def _even_draws(weights: Floats, count: int) -> Integers:
    """Draws at even steps through the weights, so that a run's result depends on its noisy counts alone."""
    below = np.cumsum(weights)
    return np.asarray(np.searchsorted(below, (np.arange(count) + 0.5) / count * below[-1]))


def _likelihoods(curves: Curves, counts: Counts, start: int, cuts: Integers, piled: Flags) -> tuple[Floats, Floats]:
    """For each cut and curve, the log likelihood of the counts, and the rows in the tail that explain them best.

    Real tails are lumpy, so a count may stray from a curve by a share of itself, and now and then by far more.
    """

    def survival(values: Integers) -> NDArray[np.float32]:
        return np.ascontiguousarray(curves.survival((values - start).astype(float)).T, np.float32)

    # The axes are cut, count and curve. Single precision halves the time.
    lost = np.where(piled[:, None], 0, survival(cuts))[:, None]
    shares = np.where((counts.starts < cuts[:, None])[..., None], survival(counts.starts), lost)
    shares -= np.where((counts.ends < cuts[:, None])[..., None], survival(counts.ends), lost)
    seen, noise = (each.astype(np.float32)[:, None] for each in (counts.rows, counts.variances))
    weighted = shares / (noise + (thresholds.TAIL_ROUGHNESS[0] * seen) ** 2)
    sizes = np.maximum((weighted * seen).sum(axis=1), 0) / ((weighted * shares).sum(axis=1) + 1e-20)
    expected = np.maximum(shares, 0) * sizes[:, None]
    freedom, squares, likelihoods = thresholds.TAIL_DEGREES_OF_FREEDOM, (seen - expected) ** 2, []
    for roughness in thresholds.TAIL_ROUGHNESS:
        variances = noise + expected + (roughness * expected) ** 2
        misfit = (freedom + 1) * np.log(1 + squares / (freedom * variances)) + np.log(variances)
        likelihoods.append(-0.5 * misfit.sum(axis=1, dtype=float))
    return np.logaddexp.reduce(likelihoods), sizes.astype(float)


def _curves(tail: Histogram, share: float, skew: float) -> tuple[Curves, Floats]:
    """The grid of curves, and their prior. A tail is expected to be about as heavy as the column's middle is skewed."""
    first, last = np.searchsorted(np.cumsum(tail.rows), np.array([0.4, 0.6]) * tail.rows.sum())
    far = float(tail.highs[last] - tail.low + 1)
    near = max(float(tail.lows[first] - tail.low), far / 20)
    medians = np.append(np.geomspace(0.9 * near, 1.1 * far, _MEDIANS), far * _CUT_MEDIAN_FACTORS)

    chances = []
    for shapes, (chance, unskewed, per_skew) in zip(_SHAPES, thresholds.TAIL_FAMILIES, strict=True):
        misses = (shapes - unskewed - per_skew * skew) / thresholds.TAIL_SHAPE_SPREAD
        density = (1 + misses**2 / 4) ** -2.5 * np.gradient(shapes)  # Student's law, with 4 degrees of freedom.
        chances.append(chance * density / density.sum())
    families, shapes = np.repeat(np.arange(len(_SHAPES)), [len(each) for each in _SHAPES]), np.concatenate(_SHAPES)
    which, median = (each.ravel() for each in np.indices((len(shapes), len(medians))))
    return Curves(families[which], shapes[which], medians[median], share), np.concatenate(chances)[which]


def _cuts(tail: Histogram, counts: Counts, limit: int, cut_chance: float) -> tuple[Integers, Flags, Floats]:
    """Where the tail may end, whether its rows pile up there, and the prior of each such ending.

    It may end at `limit`, or near the last of the rows that are plain to see. The cells' edges are round, and so are
    likelier ends than the values between them.
    """
    plain = thresholds.SUPPORT_SIGMAS * math.sqrt(counts.variances.min())
    first = max(0, int(np.count_nonzero(np.cumsum(tail.rows[::-1]) > plain)) - 1)
    edges = np.union1d(counts.ends, tail.highs)
    edges = np.append(tail.lows[first] - 1, edges[edges >= tail.lows[first]][:_CUT_CELLS])
    edges = np.minimum(edges, limit)
    steps = np.arange(1, _CUTS_PER_CELL) / _CUTS_PER_CELL
    between = edges[:-1, None] + (np.diff(edges)[:, None] * steps).astype(np.int64)
    cuts = np.union1d(edges, between)
    cuts = cuts[(cuts >= tail.low) & (cuts < limit)]
    chances = np.where(np.isin(cuts, edges), 1.0, 1 / _CUTS_PER_CELL)
    chances = np.append(cut_chance * chances / max(chances.sum(), 1), 1 - cut_chance)
    piled = np.repeat([False, True], len(chances))
    chances = np.append((1 - thresholds.PILE_CHANCE) * chances, thresholds.PILE_CHANCE * chances)
    return np.tile(np.append(cuts, limit), 2), piled, chances
