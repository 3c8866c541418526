"""From realizable to agnostic learning, by relabelling (Alon, Beimel, Moran and Stemmer 2020)."""

import logging
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from emwem.errors import RefusedError
from emwem.learning import draws
from emwem.learning.classes import HypothesisClass, check_class, contains_class
from emwem.learning.exponential import ExponentialLearner
from emwem.learning.learner import Fit, Hypothesis, PrivateLearner, ReplaceOneBudget
from emwem.learning.mechanisms import ROUNDING_MARGIN, choose
from emwem.learning.one_way import OneWayLearner

_RELABELLING_EPSILON = Fraction(1)
_NOT_COVERED = "the inner learner's class lacks some members of the outer class, so the error may be large"

_log = logging.getLogger("emwem")


def relabel(hypotheses: HypothesisClass, points: list[int], labels: list[int]) -> list[int]:
    """One of the distinct labellings that the class gives these points, favouring few errors. Never release it.

    Let r = exp(-_RELABELLING_EPSILON / 2). A labelling of the rows that two neighbours share has one or two extensions
    to the last row, which multiply its weight by 1, r or 1 + r. Its probability therefore changes by a factor of at
    most (1 + 1 / r)^2, and given it, the two relabelled samples are neighbours.
    """
    if not points:
        return []
    members = list(HypothesisClass(hypotheses.table[:, np.unique(points)]).source_rows)
    member = members[choose((-hypotheses.errors(points, labels)[members]).tolist(), _RELABELLING_EPSILON)]
    relabelled: list[int] = hypotheses.table[member, points].astype(int).tolist()
    return relabelled


def _subsample(rows: int, size: int) -> list[int]:
    """Distinct rows in random order, by the first steps of a Fisher-Yates shuffle."""
    order = list(range(rows))
    for position in range(size):
        other = position + draws.uniform(rows - position)
        order[position], order[other] = order[other], order[position]
    return order[:size]


@dataclass(frozen=True)
class AgnosticLearner(PrivateLearner[Hypothesis]):
    """Makes a subsample realizable by `hypotheses`, then runs `learner` on it.

    `learner` keeps its own budget, and the subsample is as large as this learner's budget then allows. Its alpha and
    beta are set from this learner's. Accuracy is proved only if its class contains `hypotheses`.

    Relabelling adds 1.95 to that learner's epsilon, which subsampling pays for. The rows needed grow with the logarithm
    of the number of members.
    """

    hypotheses: HypothesisClass
    learner: PrivateLearner[Hypothesis]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_class(self.hypotheses)
        if not isinstance(self.learner, PrivateLearner) or isinstance(self.learner, OneWayLearner):
            raise RefusedError("The inner learner must be a private learner on integer points, like ThresholdLearner.")
        if self.learner.domain_size < self.domain_size:
            raise RefusedError("The inner learner's domain is smaller than the class's. Give both the same points.")
        if self.learner.budget.delta and not self.budget.delta:
            raise RefusedError("The inner learner spends a delta, so this learner's budget needs a positive one too.")
        if not self._share():
            raise RefusedError("The inner learner's epsilon leaves no rows to subsample. Give it an epsilon near 1.")
        if not self.learner._covers(self.hypotheses):
            _log.warning("No accuracy will be proved: %s.", _NOT_COVERED)

    @property
    def domain_size(self) -> int:
        return self.hypotheses.domain_size

    def _share(self) -> Fraction:
        """Sampling a share q without replacement turns (e, d) into (ln(1 + q (exp(e) - 1)), q d)."""
        inner = self.learner.budget
        surcharge = Fraction(2 * math.log1p(math.exp(_RELABELLING_EPSILON / 2)) + ROUNDING_MARGIN)
        allowed, spent = self.budget.epsilon, inner.epsilon + surcharge
        share = Fraction(1)
        if allowed < spent:
            # This is expm1(allowed) / expm1(spent), in a form that cannot overflow.
            ratio = math.exp(allowed - spent) * math.expm1(-allowed) / math.expm1(-spent)
            share = Fraction(ratio * (1 - ROUNDING_MARGIN))
        return min(share, self.budget.delta / inner.delta) if inner.delta else share

    def _inner(self) -> PrivateLearner[Hypothesis]:
        # The new labels depend on the points, so the inner learner must succeed for every member at once.
        return replace(self.learner, alpha=self.alpha / 2, beta=self.beta / (2 * len(self.hypotheses)))

    def _covers(self, hypotheses: HypothesisClass) -> bool:
        return contains_class(self.hypotheses, hypotheses)

    def _unmet_premise(self) -> str | None:
        if not self.learner._covers(self.hypotheses):
            return _NOT_COVERED
        premise = self._inner()._unmet_premise()
        return None if premise is None else f"for the inner learner, {premise}"

    def _agnostic_rows(self) -> int:
        return self.rows_needed()

    def rows_needed(self) -> int:
        relabelling = ExponentialLearner(
            self.hypotheses, budget=ReplaceOneBudget(_RELABELLING_EPSILON), alpha=self.alpha / 2, beta=self.beta / 2
        )
        return math.ceil(max(relabelling.agnostic_rows_needed(), self._inner().rows_needed()) / self._share())

    def _fit(self, points: list[Any], labels: list[int]) -> Fit[Hypothesis]:
        # The argument at `relabel` holds for all that the inner learner outputs, so also for whether it gave up.
        rows = _subsample(len(points), int(self._share() * len(points)))
        sample = [points[row] for row in rows]
        return self._inner()._fit(sample, relabel(self.hypotheses, sample, [labels[row] for row in rows]))
