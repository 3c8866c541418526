"""The error that 95% of like answers stay within. It is a guide beside the limits, and no guarantee.

The certificate has measured the mean error of the synthetic rows' cells. Errors grow with a cell's size by much the
same power on every table, so that one figure fixes their curve, and costs nothing more.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emwem.certificate import Certificate, Interval, bands_of
from emwem.coding.text import Floats, Integers
from emwem.marginals import Codes, Workload
from emwem.queries.estimates import Groups
from emwem.queries.question import Question
from emwem.queries.windows import Window, known_bounds
from emwem.schema import Codebook
from emwem.sql import Query, tree
from emwem.sql.statement import Aggregate

# Fitted on the benchmark tables, from epsilon 0.3 to 10.
POWER, FLOOR_ROWS = 0.35, 2
"""A cell of n rows has a mean error in proportion to (n + FLOOR_ROWS) ** POWER."""
_OF_CELLS, _OF_RANGES, _OF_MEANS = 2.4, 3.1, 5.0
"""The 95th percentile over the mean error: for labels, for ranges that may cut bins, and for sums in deviations."""
_SAMPLING = 1.5
"""Times the root of a count. However good the model is, rows are drawn from it."""
_INSIDE_BINS = 0.03
"""In deviations, of a mean. Bins do not show it, and more rows do not shrink it."""
_OF_TAILS, _TAIL_SIGMA = 1.0, 5.0
"""The part of a window's allowance that counts as typical; and that window's noise, as a multiple of the scale."""
_BORROWED_ROWS = 50
_MAX_MEAN_TV = 0.6
"""Past this, the certificate says only that the rows are far off."""
_MARGINALS, _ROWS = 20, 50_000
"""Enough of them to show how large the cells are."""


@dataclass(frozen=True)
class Typical:
    scale: float
    """The mean error of a cell of n rows, over (n + FLOOR_ROWS) ** POWER."""
    total: float

    @classmethod
    def of(cls, accuracy: Certificate, codebook: Codebook, rows: Codes) -> Self | None:
        """`rows` are those that were certified. None if the certificate says too little."""
        measured = accuracy.headline
        if not isinstance(measured, Interval) or not rows.size:
            return None
        # Most of a sigma above the estimate, as too low a figure misleads more than too high a one.
        if (mean_tv := measured.estimate + (measured.high - measured.low) / 6) > _MAX_MEAN_TV:
            return None
        bands = bands_of(codebook.encoding.modelled, rows) if accuracy.banded_tv else None
        total, rows = max(1, accuracy.scaled_to), rows[:, :_ROWS]
        marginals, sizes = Workload(codebook.domain).marginals(_MARGINALS, np.random.default_rng(0)), []
        for marginal in marginals:
            cells = np.zeros(rows.shape[1], np.int64)
            for column in marginal:
                cells = cells << 16 | (rows[column] if bands is None else bands[column][rows[column]])
            sizes.append(np.unique(cells, return_counts=True)[1])
        counts = np.concatenate(sizes) * (total / rows.shape[1])
        # A cell's shortfall is half its error on average, but never more than its count.
        scales = np.geomspace(1e-3, 10 * total, 200)
        counts, times = np.unique(counts, return_counts=True)
        shortfalls = 1 / (1 / counts + 2 / (scales[:, None] * counts**POWER)) @ times / len(marginals)
        return cls(float(np.exp(np.interp(mean_tv * total, shortfalls, np.log(scales)))), total)

    def of_aggregate(self, aggregate: Aggregate, groups: Groups, weights: Floats) -> Floats:
        """For each group. NaN for the least and the greatest value, which turn on single rows."""
        function, codebook = aggregate.function, groups.rows.codebook
        query = Query("count" if function == "count" else "avg", aggregate.value, aggregate.groups, aggregate.condition)
        owners, values, weights, places = aggregated = groups.rows_of(Question(query, codebook), weights)
        rows = np.bincount(owners, weights, places.max(initial=0) + 1).astype(np.float64)
        if function == "count":
            names = {
                column.name for each in (*query.groups, query.where) if each for column in tree.columns_in(each.root)
            }
            factor = _OF_CELLS if names.isdisjoint(codebook.ordered_columns) else _OF_RANGES
            return self._error(self._nearer_end(rows), factor)[places]
        if not len(values) or (function.startswith("quantile") and aggregate.share in (0, 1)):
            return np.full(len(groups), np.nan)
        # A mean's error, in deviations.
        relative = np.hypot(self._error(rows, _OF_MEANS) / np.maximum(rows, 1), _INSIDE_BINS)
        if function.startswith("quantile"):
            return _of_quantiles(aggregate.share, owners, values, relative)[places]
        with np.errstate(all="ignore"):
            means, deviations = _moments(owners, values, len(rows))
            if is_variance := function.startswith("var"):
                aggregated = aggregated._replace(values=(values - means[owners]) ** 2)
                deviations = _moments(owners, aggregated.values, len(rows))[1]
            assert query.value is not None
            bounds = (-np.inf, np.inf) if is_variance else known_bounds(query.value, codebook)
            window = Window.of(aggregated.values, float(weights.mean()), _TAIL_SIGMA * self.scale, bounds, is_variance)
            tails = _OF_TAILS * np.maximum(*window.hidden(aggregated).values()) if window else 0
            of_sums = np.hypot((relative * deviations * rows)[places], tails)
            if function != "sum":
                return np.asarray(of_sums / rows[places])
            of_counts = np.multiply(means, self._error(self._nearer_end(rows), _OF_RANGES))
            return np.asarray(np.hypot(of_sums, of_counts[places]))

    def _nearer_end(self, counts: Floats) -> Floats:
        """Nearly all the rows are counted about as well as the few others, but for the error in the total."""
        return np.asarray(counts * np.clip(1 - counts / self.total, 0.15, 1))

    def _error(self, rows: Floats, factor: float) -> Floats:
        return np.asarray(np.maximum(factor * self.scale * (rows + FLOOR_ROWS) ** POWER, _SAMPLING * np.sqrt(rows + 1)))


def _moments(owners: Integers, values: Floats, size: int) -> tuple[Floats, Floats]:
    """Each group's mean and deviation. A few rows say little of a deviation, so it leans towards that of all."""
    counts = np.bincount(owners, minlength=size)
    means = np.bincount(owners, values, size) / np.maximum(counts, 1)
    squares = np.bincount(owners, (values - means[owners]) ** 2, size)
    return means, np.sqrt((squares + _BORROWED_ROWS * values.var()) / (counts + _BORROWED_ROWS))


def _of_quantiles(share: float, owners: Integers, values: Floats, relative: Floats) -> Floats:
    """The share of values below a quantile is a mean. This is how far the quantile moves with its error."""
    ascending, counts = values[np.lexsort((values, owners))], np.bincount(owners, minlength=len(relative))
    shares = np.clip(share + np.outer([-1, 0, 1], relative) * np.sqrt(share * (1 - share)), 0, 1)
    ranks = np.cumsum(counts) - counts + np.rint(shares * (counts - 1)).astype(np.int64)
    low, middle, high = ascending[np.clip(ranks, 0, len(values) - 1)]
    return np.where(counts > 0, np.maximum(high - middle, middle - low), np.nan)
