"""Boosting as a game: multiplicative weights on rows, against a weak learner that chooses rules privately.

With a mass this is smooth boosting (Bun, Carmosino and Sorrell 2020). Without, the weights are MadaBoost's (Domingo
and Watanabe 2000) or, for three classes or more, the softmax's residuals. The rows and their weights stay inside the
weak learner, and only its choices are seen here.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from emwem._checks import whole_number
from emwem.learning.boosting.calibration import Calibration
from emwem.learning.boosting.scorecard import Scorecard
from emwem.privacy import Budget
from emwem.privacy.shares import draw_epsilon
from emwem.privacy.stumps import CodeRange, Stump, WeakLearner

MAX_CLASSES = 50
CALIBRATION_SHARE = Fraction(1, 20)
"""Of what is left once the classes and features are known. The rounds have the rest."""

_MAX_ROUNDS = 2_001
_MAX_ROUNDS_UNASKED = 201
_MAX_RULES_IN_A_ROUND = 200_000
_CLEAR = 70


def boost(
    learner: WeakLearner,
    splits: Sequence[CodeRange],
    rounds: int,
    rho: Fraction,
    mass: int | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Scorecard:
    """The vote of `rounds` rules, for `rho` in all."""
    if learner.classes == 1:
        return Scorecard.of([Stump(None, 0, 0)], 1)
    # Where there are too many rules for one round, the splits take turns.
    turns = max(1, math.ceil(len(splits) * learner.classes * (learner.classes - 1) / _MAX_RULES_IN_A_ROUND))
    stumps = []
    for done in range(rounds):
        progress(done / rounds)
        stumps.append(learner.choose(splits[done % turns :: turns], mass, rho / rounds))
    return Scorecard.of(stumps, learner.classes)


def calibrate(learner: WeakLearner, rho: Fraction) -> Calibration:
    """For the vote that `boost` has made."""
    return Calibration() if learner.classes == 1 else Calibration.of(learner.outcomes(rho))


def default_rounds(budget: Budget, rho: Fraction, people: float, classes: int) -> int:
    """An odd number. A class's Tth rule gains about 1 / sqrt(T) as much as its first, and must still stand out."""

    def stands_out(rounds: int) -> bool:
        return people * draw_epsilon(budget, rho / rounds) >= _CLEAR * math.sqrt(rounds / max(1, classes - 1))

    return max(filter(stands_out, range(1, _MAX_ROUNDS_UNASKED + 1, 2)), default=1)


def checked_rounds(rounds: int | None) -> int | None:
    return None if rounds is None else whole_number("rounds", rounds, 1, _MAX_ROUNDS)


def ordered_splits(feature: int, bins: int, blank: bool) -> list[CodeRange]:
    """For codes in value order, which the blank code follows. A blank may then side with low values or high ones."""
    splits = [CodeRange(feature, 0, high) for high in range(bins - 1)]
    if blank:
        splits += [CodeRange(feature, low, bins - 1) for low in range(1, bins)] + [CodeRange(feature, bins, bins)]
    return splits
