"""Where the prior is centred for a list of codes, such as diagnoses, whose first characters name their chapters.

The usual prior suits interactions that are all of one modest size. Codes are not like that: most behave much as the
average does, a few never meet one sex or age, and most are too rare to show which. So each pair of such a column with
another gets its own centre. Chapters, from the widest down, and then single codes, each move it by a factor for every
code of the other column. A factor's prior is a mixture of widths, whose weights the noisy counts choose. So where the
first characters mean nothing, the narrowest width wins, and chapters move nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.marginals import Forbidden, Marginal, Measurement

Floats = NDArray[np.float64]
Levels = Sequence[NDArray[np.int64]]
"""For each level of a hierarchy, widest first, the number of each code's chapter."""

_LOG_FACTORS = np.arange(-5, 4.01, 0.25)
_WIDTHS = np.array([0.02, 0.25, 2.5])
"""Of a log factor. A single code moves the centre only by the last, as the usual prior allows for the others."""
_CODE_SPREAD = 0.25
"""The share by which a code strays from its chapter. It keeps one common code from speaking for all the others."""
_EM_STEPS, _PSEUDOCOUNT = 20, 0.3


class Centre(NamedTuple):
    pair: Marginal
    log_factors: Floats
    is_new: bool
    """Whether no earlier measurement held the pair."""


class Chapters:
    """Gathers what the measurements say of each pair of columns that has a list of codes."""

    def __init__(self, levels: Mapping[int, Levels], forbidden: Sequence[Forbidden]) -> None:
        self._levels = levels
        # Rules already shape these, so they do not start from independence.
        self._ruled = [set(rule.columns) for rule in forbidden]
        self._seen: dict[Marginal, tuple[Floats, float]] = {}
        """For each pair, its noisy counts times their precision, and that precision."""

    def centres(self, measurement: Measurement, one_way: Sequence[NDArray[np.float32]]) -> Iterator[Centre]:
        """Takes in a measurement, and gives the centre of each pair in it. `one_way` has its columns' counts."""
        columns = measurement.columns
        for axes in combinations(range(len(columns)), 2):
            pair = (columns[axes[0]], columns[axes[1]])
            listed = [axis for axis in axes if columns[axis] in self._levels]
            if not listed or any(set(pair) <= names for names in self._ruled):
                continue
            counts = measurement.counts.sum(tuple(set(range(len(columns))) - set(axes)))
            precision = counts.size / measurement.counts.size / (float(measurement.variance.mean()) + 1)
            weighted, earlier = self._seen.get(pair, (0 * counts, 0.0))
            weighted, precision = self._seen[pair] = weighted + precision * counts, earlier + precision
            codes = max(listed, key=lambda axis: len(one_way[axis]))
            (other,) = set(axes) - {codes}
            noisy = weighted / precision if codes < other else weighted.T / precision
            factors = _factors(noisy, 1 / precision, one_way[codes], one_way[other], self._levels[columns[codes]])
            yield Centre(pair, np.log(factors if codes < other else factors.T), not earlier)


def _factors(
    noisy: Floats, variance: float, codes: NDArray[np.float32], others: NDArray[np.float32], levels: Levels
) -> Floats:
    """Each cell's expected count over what it would be if the columns were independent. Codes are the rows."""
    shares = (others + 1e-3) / (others + 1e-3).sum(dtype=float)
    independent = np.outer(codes + 1e-3, shares)
    # A code's total is the business of its one-way counts, as far as it stands out from the noise.
    slack = 2 * np.sqrt(variance * len(shares))
    counts = noisy * ((codes + slack) / (np.maximum(noisy.sum(axis=1), 0) + slack))[:, None]
    factors = np.ones(noisy.shape)
    for chapters in (*levels, None):
        expected = independent * factors
        if chapters is None:
            factors *= _posterior(counts / expected, variance / expected**2 + 1 / expected, 0 * expected, first=-1)
        else:
            weights = expected / (variance + expected + (_CODE_SPREAD * expected) ** 2)
            total, seen, noise, spread = (
                _by_chapter(each, chapters)
                for each in (
                    weights * expected,
                    weights * counts,
                    weights**2 * (variance + expected),
                    (weights * expected) ** 2,
                )
            )
            moves = _posterior(seen / total, noise / total**2, _CODE_SPREAD**2 * spread / total**2, first=0)
            factors *= np.where((np.bincount(chapters) > 1)[:, None], moves, 1)[chapters]
        factors /= (factors @ shares)[:, None]
    return factors


def _by_chapter(cells: Floats, chapters: NDArray[np.int64]) -> Floats:
    sums = np.zeros((chapters.max() + 1, cells.shape[1]))
    np.add.at(sums, chapters, cells)
    return sums


def _posterior(ratios: Floats, noise: Floats, spread: Floats, first: int) -> Floats:
    """Each cell's factor, given a ratio whose variance is `noise`, and `spread` times the factor's square.

    The cells of a row share one width. Widths before the `first` count as a factor of 1.
    """
    grid = np.exp(_LOG_FACTORS)
    variances = noise[..., None] + spread[..., None] * grid**2
    log_fit = -0.5 * ((ratios[..., None] - grid) ** 2 / variances + np.log(variances))
    fit = np.exp(log_fit - log_fit.max(axis=2, keepdims=True))
    priors = np.exp(-0.5 * (_LOG_FACTORS[:, None] / _WIDTHS) ** 2 - np.maximum(_LOG_FACTORS[:, None], 0))
    priors /= priors.sum(axis=0)
    evidence = np.einsum("ijk,kw->ijw", fit, priors) + 1e-300
    logs = np.einsum("ijk,kw->ijw", fit, priors * _LOG_FACTORS[:, None]) / evidence
    of_rows = np.log(evidence).sum(axis=1)
    of_rows = np.exp(of_rows - of_rows.max(axis=1, keepdims=True))
    mixture = np.ones(len(_WIDTHS))
    for _ in range(_EM_STEPS):
        chances = of_rows * mixture / (of_rows @ mixture)[:, None]
        mixture = chances.sum(axis=0) + _PSEUDOCOUNT
    return np.asarray(np.exp(np.einsum("ijw,iw->ij", logs[..., first:], chances[:, first:])))
