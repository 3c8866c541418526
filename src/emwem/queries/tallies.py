"""Questions that were measured on the rows' own values, and the limits that they give to any question they cover."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emwem.coding.scale import Frozen
from emwem.coding.sums import LEVELS
from emwem.coding.text import Flags, Floats, Integers
from emwem.errors import RefusedError
from emwem.queries.aggregates import questions_of
from emwem.queries.estimates import Groups
from emwem.queries.limits import Limits, quantile_of_noise
from emwem.queries.margins import margin_of
from emwem.queries.question import Question
from emwem.queries.sums import Whole, limits_of
from emwem.queries.windows import Amount, Window
from emwem.schema import Codebook

_SURPRISE_SIGMAS, _EXPECTED_BEYOND = 3.0, 2.0
"""A group's tail is not trusted if its rows beyond an end pass this multiple of the synthetic ones by so much."""


class Tally(Frozen):
    """The noisy sums of `coding.sums.TallyOf`."""

    sql: str
    position: int
    """Among the statement's questions."""
    sums: tuple[Whole, ...]
    sigma: Amount
    window: Window | None = None
    """None for a count."""
    beyond: tuple[Whole, ...] = ()
    """Empty if nothing can have been clipped."""
    beyond_sigma: Amount = 0.0
    is_fitted: bool = False
    """Whether the model was fitted to it."""

    def question(self, codebook: Codebook) -> Question:
        try:
            question = questions_of(self.sql, codebook)[self.position]
        except IndexError:
            question = None
        cells = question.rowwise.size + 1 if question and question.rowwise else -1
        if question is None or len(self.sums) != cells * self.width or len(self.beyond) not in (0, 2 * cells):
            raise RefusedError("The release's measured queries are damaged. Restore it from a copy.")
        return question

    @property
    def width(self) -> int:
        return 1 if self.window is None else 2

    @property
    def unit(self) -> int:
        return 1 if self.window is None else LEVELS

    def rows(self) -> Floats:
        """For each cell, its rows. With a window, those at its low end and at its high end."""
        return np.array(self.sums, np.float64).reshape(-1, self.width) / self.unit


class _Evidence(NamedTuple):
    """Noisy counts, each of rows of one group whose values lie in a range."""

    groups: Integers
    counts: Floats
    values: dict[int, Floats]
    """The range's end on each side."""
    sigma: float
    covered: Flags
    doubtful: Floats
    """For each group, an upper limit on further rows that it may hold. They lie between `ends`."""
    ends: dict[int, float]
    hidden: dict[int, Floats]

    def excess(self, centres: Floats, side: int) -> tuple[Floats, Floats]:
        """For each group, an estimate from above of the sum of side * (value - centre), and its noise's variance."""
        weights, size = side * (self.values[side] - centres[self.groups]), len(centres)
        more = self.doubtful * np.maximum(side * (self.ends[side] - centres), 0) + self.hidden[side]
        sums, squares = (np.bincount(self.groups, weights * each, size) for each in (self.counts, weights))
        return sums + more, self.sigma**2 * squares.astype(np.float64)


class TallyLimits:
    def __init__(self, tallies: Sequence[Tally], codebook: Codebook, laplace: bool) -> None:
        self._tallies, self._codebook, self._laplace = tuple(tallies), codebook, laplace

    def __len__(self) -> int:
        return len(self._tallies)

    def including(self, more: Sequence[Tally]) -> "TallyLimits":
        both = TallyLimits((*self._tallies, *more), self._codebook, self._laplace)
        both._questions = self._questions + [(each, each.question(self._codebook), each.rows()) for each in more]
        return both

    @functools.cached_property
    def _questions(self) -> list[tuple[Tally, Question, Floats]]:
        return [(each, each.question(self._codebook), each.rows()) for each in self._tallies]

    def limits(
        self, question: Question, groups: Groups, weights: Floats, means: Floats, parts: int, pooled: float = 0
    ) -> Limits | None:
        """From all the tallies that cover each group, weighed by their precision. NaN where none does.

        Up to `pooled` rows were measured by their pooled label, and may truly belong elsewhere or have another value.
        """
        if not self._tallies or question.rowwise is None:
            return None
        # A total over several of the answer's groups is bounded once.
        _, firsts, again = np.unique(groups.cells(question), return_index=True, return_inverse=True)
        groups, means = groups.only(firsts), means[firsts]
        found = [_evidence(*each, question, groups, weights) for each in self._questions]
        if not (evidence := [each for each in found if each is not None and each.covered.any()]):
            return None
        centres = np.nan_to_num(means) * (question.query.aggregate == "avg")
        variances = np.array([each.excess(centres, 1)[1] for each in evidence])
        # The floor keeps the weights finite for a group that no row can be in.
        precisions = np.array([each.covered for each in evidence]) / (variances + 1e-9 * variances.max() + 1e-200)
        covered = precisions.any(axis=0)
        shares, sigmas = (
            precisions / np.where(covered, precisions.sum(axis=0), 1),
            quantile_of_noise(parts, self._laplace),
        )

        def bound(centres: Floats, side: int) -> tuple[Floats, Floats]:
            sums, variances = np.moveaxis(np.array([each.excess(centres, side) for each in evidence]), 1, 0)
            return (shares * sums).sum(axis=0), sigmas * np.sqrt((shares**2 * variances).sum(axis=0))

        ends = min(each.ends[-1] for each in evidence), max(each.ends[1] for each in evidence)

        def excess(centres: Floats, side: int) -> Floats:
            misplaced = pooled * (np.maximum(ends[1], centres) - np.minimum(ends[0], centres))
            return np.asarray(np.add(*bound(centres, side)) + misplaced)

        margin = bound(centres, 1)[1]
        if question.query.aggregate == "count":
            # Where noise has made a count negative, the cut interval must not look precise.
            low, high = np.maximum(-excess(centres, -1), 0), np.maximum(excess(centres, 1), margin / 2)
        else:
            low, high = limits_of(excess, question, ends, means)
        low, high = np.where(covered, [low, high], np.nan)
        return Limits(low[again], high[again], np.where(covered, 2 * margin, np.inf)[again], covered[again])


def _evidence(
    tally: Tally, measured: Question, rows: Floats, asked: Question, groups: Groups, weights: Floats
) -> _Evidence | None:
    window, size = tally.window, len(groups)
    value = None if asked.query.aggregate == "count" else asked.query.value
    if value is not None and (value != measured.query.value if window else asked.sums_a_guess):
        return None
    if (margin := margin_of(asked, measured, None if window else value)) is None:
        return None
    cells = groups.cells(asked)
    places = np.full(len(margin.covered) + 1, -1)
    places[cells] = np.arange(size)
    shown = places[margin.targets] >= 0
    sources, owners = margin.cells[shown], places[margin.targets[shown]]
    sigma, counts, nothing = tally.sigma / tally.unit, rows[sources], np.zeros(size)
    # A group of one cell is never taken to hold much less than no rows. In a larger one that would add up to a bias.
    counts = np.where(np.bincount(owners, minlength=size)[owners, None] == 1, np.maximum(counts, -sigma), counts)
    doubtful = margin.unlisted[cells] * max(rows[-1].sum() + sigma * tally.width, 0)
    least, greatest, hidden = margin.least[shown], margin.greatest[shown], {-1: nothing, 1: nothing}
    ends = (1.0, 1.0) if value is None else (window.low, window.high) if window else asked.value_range
    if window is not None:
        least = greatest = np.tile(ends, len(sources))
        if value is not None:
            hidden = _hidden(tally, window, asked, groups, weights, sources, owners)
    covered = margin.covered[cells] & (cells >= 0)
    owners, values = owners.repeat(tally.width), {-1: least, 1: greatest}
    return _Evidence(owners, counts.ravel(), values, sigma, covered, doubtful, {-1: ends[0], 1: ends[1]}, hidden)


def _hidden(
    tally: Tally, window: Window, asked: Question, groups: Groups, weights: Floats, cells: Integers, owners: Integers
) -> dict[int, Floats]:
    """What clipping and rounding may hide of each group's sum, on each side."""
    rows, size = groups.rows_of(asked, weights), len(groups)
    hidden = window.hidden(rows)
    rounding = window.step / 2 * np.maximum(np.bincount(owners, tally.rows()[cells].sum(axis=1), size), 0)
    noise = tally.beyond_sigma * np.sqrt(np.bincount(owners, minlength=size))
    for at, (side, end, far) in enumerate(zip((-1, 1), (window.low, window.high), asked.value_range, strict=True)):
        hidden[side] += rounding
        if tally.beyond:
            seen = np.bincount(owners, np.reshape(tally.beyond, (-1, 2))[cells, at], size)
            expected = rows.totals(side * (rows.values - end) > 0)
            # The synthetic rows misjudged this group, so its far rows may lie anywhere up to the column's own end.
            reach = max(side * (far - end) if np.isfinite(far) else 0, window.high - window.low)
            hidden[side] += (seen > _EXPECTED_BEYOND * expected + _SURPRISE_SIGMAS * noise) * (seen + 2 * noise) * reach
    return hidden
