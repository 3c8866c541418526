"""A proper learner with polynomially many rows (Ghazi, Golowich, Kumar and Manurangsi 2021)."""

import itertools
import math
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from emwem.learning import draws
from emwem.learning.checks import check_proportion
from emwem.learning.classes import HypothesisClass, TruthTable
from emwem.learning.exponential import FiniteClassLearner, choose_hypothesis
from emwem.learning.irreducible import reduce_tree
from emwem.learning.learner import Fit, blocks_of
from emwem.learning.littlestone import class_dimension
from emwem.learning.mechanisms import sparse_select
from emwem.online import Solution, solve_game

_MAX_GAME_ROUNDS = 10_000


def imitation_game(hypotheses: HypothesisClass, function: TruthTable, gap: float) -> Solution[NDArray[np.float64]]:
    """The mixture of members that is least likely to differ from `function` at the worst point. It reads no rows."""
    return solve_game(hypotheses.table != np.array(function.labels), gap=gap, max_rounds=_MAX_GAME_ROUNDS)


@dataclass(frozen=True)
class PolynomialLearner(FiniteClassLearner):
    """Each block lists functions by ReduceTree. One that many list is selected, and then imitated by a member.

    `margin` is the step between ReduceTree's error levels, `irreducibility` the number of points that a listed
    function's subclass must withstand, and `list_length` the most that a block may list. Once `irreducibility` reaches
    the number of points only single members qualify, so keep it small. The theorem states no constants, so this always
    runs on the given settings.
    """

    _: KW_ONLY
    block_rows: int = 100
    margin: float = 0.01
    irreducibility: int = 4
    list_length: int = 8

    _needs_delta: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_proportion("margin", self.margin)
        for setting in ("block_rows", "irreducibility", "list_length"):
            self._check_whole(setting)

    def _unmet_premise(self) -> str:
        return "the theorem states no constants, so it covers no particular run"

    def rows_needed(self) -> int:
        """The theorem's d^6 ln^2(d / (epsilon delta alpha beta)) / (epsilon alpha^2), with its constant taken as 1."""
        dimension, epsilon = max(1, class_dimension(self.hypotheses)), self.budget.epsilon
        logarithm = math.log(dimension / (epsilon * self.budget.delta * self.alpha * self.beta))
        return math.ceil(dimension**6 * max(1, logarithm) ** 2 / (epsilon * self.alpha**2))

    def _list(self, points: list[int], labels: list[int]) -> list[TruthTable]:
        listed = reduce_tree(self.hypotheses, points, labels, Fraction(str(self.margin)), self.irreducibility)
        return listed[: self.list_length]

    def _fit(self, points: list[int], labels: list[int]) -> Fit[TruthTable]:
        # A row either changes one block's list or lies in the holdout, so both steps have the whole budget.
        # By Markov's inequality, each member drawn is within twice the mixture's error half of the time.
        imitators = math.ceil(math.log2(2 / self.beta))
        listing = len(points) - min(len(points) // 4, self._holdout_rows(imitators))
        lists = (self._list(points[block], labels[block]) for block in blocks_of(listing, self.block_rows))
        counts = Counter(itertools.chain.from_iterable(lists))
        function = sparse_select(counts, self.budget.epsilon, self.budget.delta, self.list_length)
        if function is None:
            return Fit(self.hypotheses[0], gave_up="no function was listed by enough blocks")
        mixture = imitation_game(self.hypotheses, function, self.alpha / 16).row_strategy
        weights = [int(chance * 2**32) for chance in mixture]
        members = {draws.weighted(weights) for _ in range(imitators)}
        candidates = [self.hypotheses[member] for member in sorted(members)]
        member = choose_hypothesis(candidates, points[listing:], labels[listing:], self.budget.epsilon)
        return Fit(member, intermediate=function)
