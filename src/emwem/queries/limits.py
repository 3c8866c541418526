"""95% limits on a count, a sum or a mean, from the noisy measurements or from the certificate."""

import functools
import math
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from emwem.certificate import Certificate, allowances
from emwem.coding.columns import LabelColumn
from emwem.coding.text import Flags, Floats
from emwem.marginals import Codes, Marginal, Measurement
from emwem.queries.question import Bracket, Grid, Question
from emwem.queries.ratios import mean_limits
from emwem.schema import Codebook

Bound = Callable[[Floats], tuple[Floats, Floats]]
"""Given a weight for each cell: for each group, a centre, and a margin within which the true weighted count lies."""


GAUSSIAN_95 = NormalDist().inv_cdf(0.975)
_LAPLACE_95 = math.log(20) / math.sqrt(2)
_NEARLY_SURE = 1.7
"""Widens a 95% margin into one that hardly ever fails: 1 time in 1,000 for Gaussian noise."""
_FAR_NARROWER = 0.8
_CLEAR_OF_THRESHOLD = 12
"""In sigmas: a discovered label with a smaller count may owe its publication to high noise."""


class Limits(NamedTuple):
    """95% limits, with an entry for each combination of the group columns' codes."""

    low: Floats
    high: Floats
    margin: Floats
    """What the noise adds to the width. It does not depend on the values drawn, so it may choose between limits."""
    measured: Flags
    """Whether the limits come from measurements, and not from the certificate."""

    def or_narrower(self, other: "Limits") -> "Limits":
        """For each entry, whichever limits have the smaller margin."""
        better = other.margin < self.margin
        return Limits._make(np.where(better, theirs, mine) for mine, theirs in zip(self, other, strict=True))

    def or_far_narrower(self, other: "Limits | None") -> "Limits":
        """For limits of different kinds, whose margins do not compare. A choice by width alone would favour luck."""
        if other is None:
            return self
        own = np.where(np.isnan(self.high - self.low), np.inf, self.high - self.low)
        better = other.high - other.low < _FAR_NARROWER * own
        return Limits._make(np.where(better, theirs, mine) for mine, theirs in zip(self, other, strict=True))


def quantile_of_noise(parts: int, laplace: bool) -> float:
    """The sigmas that noise passes, on either side, once in 20 times `parts`."""
    return math.log(20 * parts) / math.sqrt(2) if laplace else NormalDist().inv_cdf(1 - 0.025 / parts)


def brackets(question: Question, grid: Grid, means: Floats) -> list[Bracket]:
    """The weighted counts that the limits rest on. A mean is a count, and a sum of deviations from its estimate."""
    if question.query.aggregate == "count":
        return [grid.counts()]
    return [grid.sums(0 * means)] if question.query.aggregate == "sum" else [grid.counts(), grid.sums(means)]


def limits_from(bound: Bound, question: Question, grid: Grid, means: Floats, *, measured: bool) -> Limits:
    """Limits on the question's count, sum or mean. `means` holds a value near each group's mean."""
    if question.query.aggregate != "avg":
        low, high, margin = _bounded(bound, grid, *brackets(question, grid, means))
        less, more = question.hidden(None if question.query.aggregate == "count" else 0 * means)
        low = np.maximum(low - less, 0) if question.query.aggregate == "count" else low - less
        return Limits(low, high + more, margin, np.full(len(low), measured))

    def excess(centres: Floats, side: int) -> Floats:
        weights = grid.sums(centres)[side > 0]
        return np.asarray(
            side * _bounded(bound, grid, Bracket(weights, weights))[side > 0] + question.hidden(centres)[side > 0]
        )

    low, high = mean_limits(excess, means, *question.value_range)
    return Limits(low, high, _bounded(bound, grid, grid.sums(means))[2], np.full(len(low), measured))


def _bounded(bound: Bound, grid: Grid, weights: Bracket) -> tuple[Floats, Floats, Floats]:
    """For each group, the low and high limit of a bracketed count, and the sum of their margins."""
    upper, upper_margin = bound(weights.high)
    lower, lower_margin = (upper, upper_margin) if np.array_equal(*weights) else bound(weights.low)
    low, high = lower - lower_margin, upper + upper_margin
    # Counts are never negative. Where noise has made them so, the cut interval must not look precise.
    positive, negative = grid.by_group(weights.low).min(axis=1) >= 0, grid.by_group(weights.high).max(axis=1) <= 0
    low, high = (
        np.where(positive, np.maximum(low, 0), low),
        np.where(positive, np.maximum(high, upper_margin / 2), high),
    )
    low, high = (
        np.where(negative, np.minimum(low, -lower_margin / 2), low),
        np.where(negative, np.minimum(high, 0), high),
    )
    return low, high, lower_margin + upper_margin


class Measured:
    """Bounds from the raw noisy measurements, whose noise is known exactly and owes nothing to the model.

    A marginal is a sum of orthogonal parts, one for each subset of its columns, as in an analysis of variance. Every
    measurement that holds a subset gives an independent, unbiased view of that part. Averaging the views by their
    precision gives the least-squares estimate.
    """

    def __init__(self, codebook: Codebook, measurements: Sequence[Measurement], laplace: bool) -> None:
        self._domain = codebook.domain
        self._measurements = [_allowing_for_selection(each, codebook) for each in measurements]
        self.laplace, self._sigmas = laplace, _LAPLACE_95 if laplace else GAUSSIAN_95
        self._parts: dict[Marginal, tuple[Floats, float]] = {}

    def covers(self, columns: Sequence[int]) -> bool:
        return any(set(columns) <= set(each.columns) for each in self._measurements)

    def bounds(self, columns: tuple[int, ...], grid: Grid) -> list[Bound]:
        """The bounds on a grid that is the marginal on `columns`. Empty if no measurement holds them all."""
        if not self.covers(columns):
            return []
        axes = tuple(range(len(columns)))
        uneven = [each for each in self._measurements if each.columns == columns and np.ptp(each.variance) > 0]
        combined = functools.partial(self._combined, columns=columns, axes=axes, grid=grid)
        return [combined, *(self._alone(each, grid) for each in uneven if len(columns) == 1)]

    def ceiling(self, columns: tuple[int, ...], grid: Grid) -> Floats:
        """An upper limit on each group's count: no group is larger than one described by fewer of its columns."""
        weights = grid.counts().high
        ceiling = np.full(len(grid.by_group(weights)), np.inf)
        for axes in _subsets(range(len(columns)))[:-1]:
            if self.covers([columns[axis] for axis in axes]):
                dropped = tuple(axis for axis in range(grid.groups, len(columns)) if axis not in axes)
                centre, margin = self._combined(weights.max(axis=dropped, keepdims=True), columns, axes, grid)
                ceiling = np.minimum(ceiling, np.maximum(centre, 0) + _NEARLY_SURE * margin)
        return ceiling

    def narrowed(self, other: Bound, columns: tuple[int, ...], grid: Grid) -> Bound:
        """Narrows `other`, where it can, by bounding bulk of the count from measurements of fewer columns.

        For example, women over 17 are all women, who were measured, less the few cells of girls, left to `other`.
        """

        def bound(weights: Floats) -> tuple[Floats, Floats]:
            centre, margin = other(weights)
            for dropped in _subsets(range(grid.groups, len(columns)))[1:]:
                axes = tuple(axis for axis in range(len(columns)) if axis not in dropped)
                usual = np.median(weights, axis=dropped, keepdims=True)
                if usual.any() and self.covers([columns[axis] for axis in axes]):
                    bulk, bulk_margin = self._combined(usual, columns, axes, grid)
                    rest, rest_margin = other(weights - usual)
                    both = _NEARLY_SURE * bulk_margin + rest_margin
                    centre, margin = np.where(both < margin, bulk + rest, centre), np.minimum(both, margin)
            return centre, margin

        return bound

    def one_way(self, column: int) -> tuple[Floats, float]:
        """A column's counts. A weighted sum of them errs no more than if each had this variance, independently."""
        (part, variance), (total, _) = self._part((column,)), self._part(())
        return part + total / len(part), variance

    def total(self) -> tuple[float, float]:
        """Limits on the number of rows that hardly ever fail."""
        total, variance = self._part(())
        margin = _NEARLY_SURE * self._sigmas * math.sqrt(variance)
        return float(total) - margin, float(total) + margin

    def _alone(self, measurement: Measurement, grid: Grid) -> Bound:
        """The bound from one measurement, by each cell's own variance. `_combined` uses the noisiest cell's."""

        def bound(weights: Floats) -> tuple[Floats, Floats]:
            variance = grid.by_group(weights**2 * measurement.variance).sum(axis=1)
            return grid.by_group(weights * measurement.counts).sum(axis=1), self._sigmas * np.sqrt(variance)

        return bound

    def _combined(
        self, weights: Floats, columns: tuple[int, ...], axes: tuple[int, ...], grid: Grid
    ) -> tuple[Floats, Floats]:
        """The bound on the marginal of `axes`. Along the grid's other axes, `weights` varies only by group."""
        counts, variance, projections = np.zeros(()), np.zeros(()), {}
        for subset in _subsets(axes):
            ascending = sorted(subset, key=columns.__getitem__)
            part, part_variance = self._part(tuple(columns[axis] for axis in ascending))
            spread = math.prod(grid.shape[axis] for axis in axes if axis not in subset)
            shape = [size if axis in subset else 1 for axis, size in enumerate(grid.shape)]
            counts = counts + part.transpose(np.argsort(ascending)).reshape(shape) / spread
            # The squared length of each group's weights within the subset's marginal, and then within its part alone.
            summed = weights.sum(tuple(a for a in axes if a >= grid.groups and a not in subset), keepdims=True)
            projections[subset] = grid.by_group(summed**2).sum(axis=1) / spread
            length = sum((-1) ** (len(subset) - len(inner)) * projections[inner] for inner in _subsets(subset))
            variance = variance + part_variance * np.maximum(length, 0) / spread
        return grid.by_group(weights * counts).sum(axis=1), self._sigmas * np.sqrt(variance)

    def _part(self, columns: Marginal) -> tuple[Floats, float]:
        """What these columns' counts add to those of fewer columns, and a bound on a cell's variance."""
        if columns not in self._parts:
            weighted, precision = np.zeros(self._domain.shape(columns)), 0.0
            for each in self._measurements:
                if set(columns) <= set(each.columns):
                    others = tuple(axis for axis, column in enumerate(each.columns) if column not in columns)
                    weight = weighted.size / (each.counts.size * max(float(each.variance.max()), 1e-30))
                    weighted, precision = weighted + weight * each.counts.sum(axis=others), precision + weight
            part = np.asarray(weighted / precision)
            for axis in range(len(columns)):
                part = part - part.mean(axis=axis, keepdims=True)
            self._parts[columns] = part, 1 / precision
        return self._parts[columns]


def _subsets(axes: Sequence[int]) -> list[tuple[int, ...]]:
    return [subset for size in range(len(axes) + 1) for subset in combinations(axes, size)]


def _allowing_for_selection(measurement: Measurement, codebook: Codebook) -> Measurement:
    """The measurement with twice the margin for labels near the threshold, which high noise may have published."""
    column = codebook.modelled[codebook.domain.names[measurement.columns[0]]]
    searched = isinstance(column, LabelColumn) and column.kind == "category" and "values" not in column.declared
    if len(measurement.columns) > 1 or not searched:
        return measurement
    lucky = measurement.counts < _CLEAR_OF_THRESHOLD * np.sqrt(measurement.variance)
    return Measurement(measurement.columns, measurement.counts, measurement.variance * np.where(lucky, 4, 1))


def certified(
    accuracy: Certificate, codes: Codes, columns: tuple[int, ...], grid: Grid, total: tuple[float, float]
) -> Bound | None:
    """The bound that the certificate gives for the marginal on `columns`, or None if it does not cover them.

    The certificate limits the worst errors of the synthetic `codes`, and so those of any one query. `total` holds
    limits on the true number of rows.
    """
    worst_cell, worst_tv = accuracy.worst_cell.high, accuracy.worst_tv.high
    if worst_cell is None or worst_tv is None:
        return None
    in_workload = accuracy.all_covered and len(columns) <= accuracy.width
    pairs = accuracy.pair_cells if len(columns) == 2 else None
    if not codes.size or not (in_workload or pairs):
        return None
    scaled_to = accuracy.scaled_to
    # Counted without a kernel, which would take longer to load than the whole answer takes.
    cells = np.zeros(codes.shape[1], np.int64)
    for column, size in zip(columns, grid.shape, strict=True):
        cells = cells * size + codes[column]
    shares = np.bincount(cells, minlength=math.prod(grid.shape)).reshape(grid.shape) / len(cells)
    per_cell = None
    if pairs:
        per_cell = pairs.high + allowances(shares * scaled_to, pairs.knee)
    elif len(columns) == accuracy.width:
        per_cell = np.asarray(worst_cell)

    def bound(weights: Floats) -> tuple[Floats, Floats]:
        mean = grid.by_group(weights * shares).sum(axis=1)
        margin = np.full(len(mean), math.inf)
        if per_cell is not None:
            margin = grid.by_group(np.abs(weights) * per_cell).sum(axis=1)
        if in_workload:
            # Moving a share of the rows changes the sum by at most that share of the span of the weights.
            rows = grid.by_group(weights)
            greatest, least = rows.max(axis=1), rows.min(axis=1)
            span = np.maximum(greatest, 0) - np.minimum(least, 0) if grid.groups else greatest - least
            miscounted = max(abs(limit - scaled_to) for limit in total)
            moved = worst_tv * max(total[1], 0)
            margin = np.minimum(margin, span * moved + np.abs(mean) * miscounted)
        return mean * scaled_to, margin

    return bound
