"""The simpler rules that multiplicative weights improves on."""

import math

import numpy as np
from numpy.typing import ArrayLike

from emwem.errors import RefusedError
from emwem.online.costs import Floats, as_floats
from emwem.online.learner import BaseLearner
from emwem.online.weights import MultiplicativeWeights


class FollowTheLeader(BaseLearner):
    """Plays the action with the lowest total, the first on ties. Like any deterministic learner, it has no bound."""

    def _choose(self, totals: Floats) -> Floats:
        leaders = totals.argmin(axis=1)
        totals[:] = 0
        totals[np.arange(len(totals)), leaders] = 1
        return totals


class PolynomialWeights(BaseLearner):
    """Plays in proportion to 1 / (1 + total cost). It gives up on bad actions too slowly to have a bound."""

    def _choose(self, totals: Floats) -> Floats:
        totals += 1
        np.reciprocal(totals, out=totals)
        totals /= totals.sum(axis=1, keepdims=True)
        return totals


class WeightedMajority:
    """Predicts the weighted vote of yes/no experts, and halves the weights of those who were wrong.

    Littlestone and Warmuth (1994). It needs the advice before it plays, so it is not a `Learner`.
    """

    def __init__(self, experts: int) -> None:
        self._weights = MultiplicativeWeights(experts, 0.5)
        self.mistakes = 0

    def predict(self, advice: ArrayLike) -> bool:
        """The vote on each expert's 0 or 1. A tie gives True."""
        # The allowance keeps rounding from breaking a tie.
        return bool(self._weights.distribution() @ self._checked(advice) >= 0.5 - 1e-12)

    def update(self, advice: ArrayLike, outcome: bool) -> None:
        if outcome not in (0, 1):
            raise RefusedError("The outcome must be 0 or 1.")
        self.mistakes += self.predict(advice) != bool(outcome)
        self._weights.update(self._checked(advice) != outcome)

    def mistake_bound(self, best: int) -> float:
        """The most mistakes that it can have made, if the best expert made `best`.

        That is (best + log2 k) / log2(4/3).
        """
        # Each mistake takes a quarter of all weight, and the best expert keeps 2**-best.
        return (best + math.log2(self._weights.shape[0])) / math.log2(4 / 3)

    def _checked(self, advice: ArrayLike) -> Floats:
        votes = as_floats(advice, "Advice")
        if votes.shape != self._weights.shape or not ((votes == 0) | (votes == 1)).all():
            raise RefusedError(f"Advice must be a 0 or 1 from each of the {self._weights.shape[0]} experts.")
        return votes
