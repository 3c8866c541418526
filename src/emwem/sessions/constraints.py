"""What the rows should give for a measured question: a blend of the measurement and of what they gave before."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emwem.coding.sums import LEVELS, levels_of
from emwem.coding.text import Floats, Integers
from emwem.queries import Answerer
from emwem.queries.estimates import SyntheticRows
from emwem.queries.limits import GAUSSIAN_95
from emwem.queries.question import Question
from emwem.queries.tallies import Tally
from emwem.sql.statement import Aggregate

_SURPRISE_SIGMAS = 3
"""A larger miss is believed, however good the release is thought to be: the table may have changed since."""
_FAR_WORSE, _FAR_WORSE_CHANCE = 5, 0.1
"""The tail of the rows' errors. A heavier one mends more of the bad answers, and adds noise to more of the good."""
_LEAST_SHARE = 0.01
"""Of its miss. If no cell would take a larger step, none takes any."""
_MIN_SIGMAS = 2
"""The mean of a group with fewer rows is left alone."""


@dataclass(frozen=True, eq=False)
class Constraint:
    question: Question
    ends: tuple[float, float] | None
    """Those between which a value's level goes from 0 to 1. None for a count."""
    counts: Floats
    """For each cell of `question.rowwise`."""
    levels: Floats
    """Each cell's mean level, or NaN to leave it free."""
    moves: bool = False
    """Whether it differs from what the rows gave."""
    informs: bool = False
    """Whether the measurement was sharper than what was known."""

    def placed(self, rows: SyntheticRows) -> tuple[Integers, Floats]:
        """Each row's cell and level. One more cell, the last, takes the rows that are not aggregated."""
        cells, values = rows.cells(self.question)
        return self.leveled(cells, values)

    def leveled(self, cells: Integers, values: Floats) -> tuple[Integers, Floats]:
        levels = levels_of(values, *self.ends) / LEVELS if self.ends else 0 * values
        return np.where(cells < 0, len(self.counts), cells), levels

    @classmethod
    def of(cls, question: Question, tally: Tally, rows: SyntheticRows, weights: Floats, before: Answerer) -> Self:
        """`before` does not know the tally yet, and says how far the rows can be trusted."""
        noisy, sigma, window = tally.rows()[:-1], tally.sigma / tally.unit, tally.window
        size, count_sigma = len(noisy), sigma * math.sqrt(tally.width)
        empty = cls(question, window.ends if window else None, np.zeros(size), np.full(size, np.nan))
        cells, levels = empty.placed(rows)
        counts, sums = (np.bincount(cells, each, size + 1)[:-1] for each in (weights, weights * levels))
        trust = _spreads(replace(question, query=replace(question.query, aggregate="count")), rows, weights, before)
        steps = _steps(noisy.sum(axis=1) - counts, np.full(size, count_sigma), trust)
        targets, informs = np.maximum(counts + steps, 0), bool((count_sigma < trust).any())
        if window is None:
            return replace(empty, counts=targets, moves=bool(steps.any()), informs=informs)
        means = np.where(counts > 0, sums / np.maximum(counts, 1e-100), sums.sum() / max(counts.sum(), 1e-100))
        # The noisy rows at the window's two ends balance about the true mean.
        misses, sigmas = (1 - means) * noisy[:, 1] - means * noisy[:, 0], sigma * np.hypot(means, 1 - means)
        trust = _spreads(replace(question, query=replace(question.query, aggregate="avg")), rows, weights, before)
        trust = np.where(targets > _MIN_SIGMAS * count_sigma, trust * targets / (window.high - window.low), np.nan)
        shifts = np.where(targets > _MIN_SIGMAS * count_sigma, _steps(misses, sigmas, trust), 0)
        wanted = np.clip(means + shifts / np.maximum(targets, noisy.sum(axis=1)).clip(1), 0, 1)
        return replace(
            empty,
            counts=targets,
            levels=np.where((counts > 0) | (shifts != 0), wanted, np.nan),
            moves=bool(steps.any() or shifts.any()),
            informs=informs or bool((sigmas < trust).any()),
        )


def _spreads(question: Question, rows: SyntheticRows, weights: Floats, known: Answerer) -> Floats:
    """The standard error of the rows' answer in each cell: infinite if unknown, and NaN where they have none."""
    assert question.rowwise is not None
    query, spreads = question.query, np.full(question.rowwise.size + 1, np.nan)
    if len(groups := rows.grouped(question.condition, query.groups)):
        limits = known.limits(question, groups, groups.estimate(question, weights))
        typical = known.typical(Aggregate(query.aggregate, query.value, query.groups, query.where), groups)
        # Where the certificate gives no limits, the typical error is only a guess.
        typical = np.where(np.isnan(limits.high - limits.low), 2 * typical, typical)
        margins = np.fmin(np.fmin((limits.high - limits.low) / 2, typical), np.inf)
        spreads[groups.cells(question)] = margins / GAUSSIAN_95
    return spreads[:-1]


def _steps(misses: Floats, sigmas: Floats, spreads: Floats) -> Floats:
    """The part of each miss that is not noise.

    The James-Stein rule judges it from the misses, and `spreads` from what was known. The smaller is taken, so that
    neither a noisy measurement nor the many groups that were right already make the rows worse.
    """
    squares, known = (misses / sigmas) ** 2, ~np.isnan(spreads)
    own = 1 - 1 / np.maximum(squares, 1)
    shared = 1 - known.sum() / max(squares[known].sum(), known.sum(), 1e-9)
    expected = np.where(known, _believed(squares, np.clip(spreads / sigmas, 1e-6, 1e6) ** 2), 0)
    surprising = squares > _SURPRISE_SIGMAS**2 + 2 * math.log(len(misses))
    shares = np.where(surprising, own, np.minimum(expected, shared))
    # A measurement that is almost all noise must not count as having changed the rows.
    return np.asarray(misses * shares * (shares.max(initial=0) > _LEAST_SHARE))


def _believed(squares: Floats, variances: Floats) -> Floats:
    """The posterior mean's share of a miss, in sigmas, if the rows are now and then far worse than was thought."""
    totals = 1 + np.outer([1, _FAR_WORSE**2], variances)
    logs = np.log([[1 - _FAR_WORSE_CHANCE], [_FAR_WORSE_CHANCE]]) - (np.log(totals) + squares / totals) / 2
    chances = np.exp(logs - logs.max(axis=0))
    return np.asarray((chances * (1 - 1 / totals)).sum(axis=0) / chances.sum(axis=0))
