"""Checks of the rows' answers by the sparse vector, and the limits that a passed check gives."""

from dataclasses import dataclass

import numpy as np

from emwem.coding.text import Floats
from emwem.curator.live import CHECK_UNITS_PER_ROW, LiveCurator
from emwem.queries.answering import means_of
from emwem.queries.estimates import Groups
from emwem.queries.limits import Limits, brackets, limits_from
from emwem.queries.question import Question
from emwem.sessions.learner import WeightedRows


def can_check(question: Question) -> bool:
    return question.partition is not None and not question.sums_a_guess


@dataclass(frozen=True, eq=False)
class Passed:
    """The rows' counts in the cells of a question's partition, which are near the real ones. Publishable."""

    question: Question
    counts: Floats
    means: Floats
    """Those about which sums were checked."""
    tolerance: float
    """In rows: a larger error passes at most 5% of the time."""
    scale: float
    """Each further stretch of this many rows makes passing e times rarer."""

    def limits(self, groups: Groups, parts: int) -> Limits:
        grid, tolerance = self.question.partition, self.tolerance + self.scale * np.log(parts)
        assert grid is not None

        def bound(weights: Floats) -> tuple[Floats, Floats]:
            centre = grid.by_group(weights * self.counts.reshape(grid.shape)).sum(axis=1)
            return centre, tolerance * np.abs(grid.by_group(weights)).max(axis=1)

        limits = limits_from(bound, self.question, grid, self.means, measured=False)
        return Limits._make(each[groups.places(self.question)] for each in limits)


def checked(curator: LiveCurator, question: Question, rows: WeightedRows) -> Passed | None:
    """None if the rows' answer fails, which uses up one of the curator's alarms."""
    grid, groups = question.partition, rows.rows.grouped(question.query.where, question.query.groups)
    assert grid is not None
    means = means_of(question, groups.places(question), groups.estimate(question, rows.weights))
    weights = np.array([grid.by_group(side) for bracket in brackets(question, grid, means) for side in bracket])
    largest = np.abs(weights).max(axis=2, keepdims=True)
    model = np.bincount(question.cells.cell_of(rows.codes), rows.weights, weights[0].size + 1).astype(np.float64)
    if curator.is_wrong(question.cells, model, weights / np.where(largest == 0, 1, largest)):
        return None
    # The last term allows for the rounding of the check's weights.
    tolerance = curator.tolerance + float(rows.weights.sum()) / CHECK_UNITS_PER_ROW
    return Passed(question, model[:-1], means, tolerance, curator.scale)
