"""Puts back the rows of frequent visitors, which discovery and the rounds leave out.

The rounds see only a few rows of each person, so their noise is low, but frequent visitors count too little. The
*rest* of the rows are counted apart, one column at a time, where the noise of a high cap is affordable. Their
relationships are taken to be like the model's. Their estimated counts are then added to every measurement, so that the
last fits are to the whole table, and not to the bias of the low cap.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from emwem.coding.text import Floats
from emwem.curator import CodedCurator
from emwem.marginals import Marginal, Measurement
from emwem.model import Pool
from emwem.synthesis import tuning

_RAKING_PASSES = 12


@dataclass(frozen=True)
class Rest:
    """Noisy counts of the rows past the low cap."""

    total: Measurement
    columns: tuple[Measurement, ...]
    """Empty if they would be all noise."""

    @classmethod
    def measured(cls, curator: CodedCurator, one_way: Sequence[Measurement], rho: Fraction) -> "Rest":
        """Spends `rho` at most. A second look goes to the columns in which the rest seems unlike the other rows."""
        for_total, for_all, for_unlike = (rho * share for share in tuning.REST_PARTS)
        total = curator.measure_rest((), for_total)
        rows, sigma = float(total.counts), float(np.sqrt(total.variance))
        if rows < tuning.MIN_REST_SIGMAS * sigma:
            return cls(total, ())
        columns = [curator.measure_rest((column,), for_all / len(one_way)) for column in range(len(one_way))]
        unlike = [at for at, each in enumerate(columns) if _is_unlike(each, rows * _shares(one_way[at].counts))]
        for at in unlike:
            columns[at] = columns[at].merged(curator.measure_rest((at,), for_unlike / len(unlike)))
        return cls(total, tuple(columns))

    def estimated(self, pool: Pool) -> "Estimate":
        rows = max(0.0, float(self.total.counts))
        usual = [rows * _shares(pool.estimate((column,))) for column in range(len(pool.rows))]
        margins = [rows * _shares(_shrunk(each, usual[at])) for at, each in enumerate(self.columns)] or usual
        # Where nothing was measured, the rest might lie anywhere.
        variances = [float(each.variance) for each in self.columns] or [(rows / 4) ** 2] * len(usual)
        in_all = [float(self.total.variance) * float(_shares(each).max()) for each in margins]
        return Estimate(pool, rows, margins, np.add(variances, in_all).tolist())


@dataclass(frozen=True)
class Estimate:
    """Of the rest, from a pool that is still fitted without them."""

    pool: Pool
    rows: float
    margins: list[Floats]
    variances: list[float]

    def counts(self, marginal: Marginal) -> Floats:
        """The model's marginal, raked to the rest's counts in each column."""
        counts = self.pool.estimate(marginal)
        for _ in range(_RAKING_PASSES):
            for axis, column in enumerate(marginal):
                sums = counts.sum(tuple(other for other in range(len(marginal)) if other != axis), keepdims=True)
                counts *= self.margins[column].reshape(sums.shape) / np.maximum(sums, 1e-9)
        return counts

    def added_to(self, measurements: Sequence[Measurement]) -> list[Measurement]:
        """Measurements of the whole table, with variances that allow for the estimate.

        Its error in a column is common to all the m measurements of that column. It is counted m times in each, so
        that averaging them does not seem to lessen it.
        """
        times = Counter(column for each in measurements for column in each.columns)
        whole = []
        for each in measurements:
            added = self.counts(each.columns)
            noise = max(times[at] * self.variances[at] * len(self.margins[at]) for at in each.columns) / added.size
            guess = (len(each.columns) > 1) * tuning.REST_DOUBT**2 * float((added**2).sum() / added.size)
            whole.append(Measurement(each.columns, each.counts + added, np.asarray(each.variance + noise + guess)))
        return whole


def _shares(counts: Floats) -> Floats:
    kept = np.maximum(counts, 0) + 1e-9
    return np.asarray(kept / kept.sum())


def _is_unlike(measurement: Measurement, usual: Floats) -> bool:
    chi_square = ((measurement.counts - usual) ** 2 / measurement.variance).sum()
    return bool(chi_square > usual.size + tuning.UNLIKE_SIGMAS * np.sqrt(2 * usual.size))


def _shrunk(measurement: Measurement, usual: Floats) -> Floats:
    """The counts, drawn towards the usual ones, from which they are taken to differ with a variance in proportion."""
    misses = measurement.counts - usual
    variances = usual * max(0.0, float((misses**2 - measurement.variance).sum() / max(usual.sum(), 1e-9)))
    return np.asarray(usual + misses * variances / (variances + measurement.variance))
