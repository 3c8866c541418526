"""The private steps of boosting: choosing among one-question rules on weighted rows, and counting the vote's outcomes.

A row's *margin* is the votes that the earlier rules give its class, less those of its *rival*, the best other class.
Those rules are public, so both depend on that row alone. A rule's *gain* is the sum over rows of their weight times +1
if it votes for the row's class, -1 for its rival, and 0 otherwise. With two classes, that is the total weight less
twice the weighted errors. Weights lie from 0 to 1 and fall with the margin.

Where no class of three or more has a majority, such gains drive all the votes to a tie. So without a mass, a row then
adds its *residual* for the class that the rule gives it: 1 if that is its own, less the softmax of its votes there.

Sensitivity, for adding a row of weight w <= 1 (removing is the reverse, and K rows are K such steps):
- Capped weights, min(1, base^margin), leave the other rows alone. A gain moves by at most w.
- So do residuals, which lie from -1 to 1.
- Dense weights, min(1, c base^margin), have the c that makes them sum to a public mass, or are all 1 if the rows are
  too few. The new row can only lower c, so every other weight falls, by at most w in all. A gain moves by at most 2w,
  and a weighted count of errors by at most w. The mass comes from a noisy count, never the true one.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.privacy.accountant import Accountant, Purpose
from emwem.privacy.samplers import Integers, widened
from emwem.privacy.shares import add_noise, draw_epsilon

UNITS = 4096
"""Gains are whole numbers of 1 / UNITS."""

BASE = Fraction(7, 9)
"""Near exp(-1/4). With two classes a rule moves a margin by 1 either way, so this is a learning rate of 1/2."""

_CAPPED = np.array([math.floor(UNITS * BASE**margin) for margin in range(40)], np.int64)
"""The capped weight at each margin. The last is 0, as for all larger margins."""

_MAX_LEADS = (30, 10)
"""For the predicted class and the runner-up. Larger leads are counted with these."""


_Gains = Callable[[NDArray[np.integer] | int, int], Integers]
"""From each row's code and the number of codes: the gain of each class from each code, times a denominator."""


class CodeRange(NamedTuple):
    """Asks whether a feature's code lies from `low` to `high`."""

    feature: int
    low: int
    high: int

    def holds(self, codes: NDArray[np.integer]) -> NDArray[np.bool_]:
        return np.asarray((self.low <= codes[self.feature]) & (codes[self.feature] <= self.high))


class Stump(NamedTuple):
    """Votes for one class where its split holds, and for another elsewhere. No split always holds."""

    split: CodeRange | None
    inside: int
    outside: int


class NoisyCounts(NamedTuple):
    counts: NDArray[np.float64]
    sigma: float


class Outcomes(NamedTuple):
    """How the vote did on the rows. The first axis of each histogram is the predicted class."""

    first: NoisyCounts
    """All rows, by the predicted class's lead over the runner-up, and by whether it is right (0) or wrong (1)."""
    second: NoisyCounts | None
    """Where it is wrong, the same for the runner-up and its lead over the third. It takes three classes."""
    others: NoisyCounts | None
    """Where both are wrong, by the true class. It takes four."""


def standings(points: NDArray[np.integer]) -> tuple[Integers, Integers]:
    """For each row of `points`, its first three classes in order, and each one's lead over the next.

    The earlier class wins a tie.
    """
    order = np.argsort(-points, axis=1, kind="stable")[:, :3]
    return order.T, -np.diff(np.take_along_axis(points, order, axis=1)).astype(np.int64).T


def dense_weights(levels: Sequence[int], counts: Sequence[int], base: Fraction, mass: int) -> list[Fraction]:
    """min(1, c base^level) for each of the ascending `levels`, with c such that the rows' weights sum to `mass`."""
    powers = [base ** (level - levels[0]) for level in levels]
    room, rest = mass, sum(count * power for count, power in zip(counts, powers, strict=True))
    for full, (count, power) in enumerate(zip(counts, powers, strict=True)):
        if room * power <= rest:
            return [Fraction(1)] * full + [room * later / rest for later in powers[full:]]
        room, rest = room - count, rest - count * power
    return [Fraction(1)] * len(levels)


class WeakLearner:
    """Holds private rows: `codes` has a row for each feature, and `labels` outside range(classes) are passed over."""

    def __init__(
        self,
        codes: NDArray[np.integer],
        labels: Integers,
        classes: int,
        accountant: Accountant,
        sensitivity: Callable[[int], int] = int,
    ) -> None:
        """`sensitivity` takes what one row can move to what one person can. By default, a person is a row."""
        known = (labels >= 0) & (labels < classes)
        self.classes = classes
        self._codes, self._labels = codes.compress(known, axis=1), labels[known].astype(np.int64)
        self._votes = np.zeros((classes, len(self._labels)), np.int32)
        self._accountant, self._sensitivity = accountant, sensitivity
        self._rounds = 0

    def choose(self, splits: Sequence[CodeRange], mass: int | None, rho: Fraction) -> Stump:
        """A rule with a high gain, which joins the vote. The weights are dense if they have a `mass`, else capped."""
        splits = [CodeRange(*map(int, split)) for split in splits]  # No caller's method may see the codes.
        inside, outside = np.nonzero(~np.eye(self.classes, dtype=np.bool_))
        within, beyond = self._gains(splits, mass)
        scores = np.append(within[0], within[1:, inside] + beyond[1:, outside])
        # Dense gains are two exact fractions, each rounded down, which can part neighbours by one more unit.
        sensitivity = self._sensitivity(UNITS) if mass is None else self._sensitivity(2 * UNITS) + 1
        epsilon = draw_epsilon(self._accountant.budget, rho)
        [chosen] = self._accountant.select("choose a rule", scores, sensitivity, epsilon)
        split, pair = divmod(chosen - self.classes, len(inside))
        stump = (
            Stump(None, chosen, chosen) if split < 0 else Stump(splits[split], int(inside[pair]), int(outside[pair]))
        )
        holds = np.True_ if stump.split is None else stump.split.holds(self._codes)
        self._votes[stump.inside] += holds
        self._votes[stump.outside] += ~holds
        self._rounds += 1
        return stump

    def outcomes(self, rho: Fraction) -> Outcomes:
        """How the vote so far does on the rows, for calibration. It needs two classes at least.

        The rules are public, so a row's standings depend on that row alone. It falls in at most one cell of each
        histogram, and so moves it by at most 1 in L1 and in L2. The shapes depend only on the classes and rounds.
        """
        order, leads = standings(self._votes.T)
        wrong, share = order != self._labels, rho / min(3, self.classes - 1)

        def noisy(what: str, rows: NDArray[np.bool_], sizes: tuple[int, ...], *cells: Integers) -> NoisyCounts:
            counts = np.zeros((self.classes, *sizes), np.int64)
            np.add.at(counts, tuple(each[rows] for each in (order[0], *cells)), 1)
            noised, step = add_noise(self._accountant, what, counts, self._sensitivity(1), share, Purpose.CALIBRATION)
            return NoisyCounts(noised.astype(np.float64), step.sigma)

        def by_lead(what: str, rows: NDArray[np.bool_], place: int) -> NoisyCounts:
            top = min(self._rounds, _MAX_LEADS[place])
            return noisy(what, rows, (top + 1, 2), np.minimum(leads[place], top), wrong[place].astype(np.int64))

        first, second, others = by_lead("calibrate the prediction", np.ones_like(wrong[0]), 0), None, None
        if self.classes > 2:
            second = by_lead("calibrate the runner-up", wrong[0], 1)
        if self.classes > 3:
            others = noisy("calibrate the other classes", wrong[0] & wrong[1], (self.classes,), self._labels)
        return Outcomes(first, second, others)

    def _gains(self, splits: Sequence[CodeRange], mass: int | None) -> tuple[Integers, Integers]:
        """The gain of a vote for each class, in units, inside each split and outside it. Entry 0 is for all rows."""
        exact, denominator = self._residuals() if mass is None and self.classes > 2 else self._weighted(mass)
        table = np.array(splits, np.int64).reshape(-1, 3)
        within = np.repeat(exact(0, 1), 1 + len(splits), axis=0)
        for feature in np.unique(table[:, 0]):
            [asked] = np.nonzero(table[:, 0] == feature)
            past = int(table[asked, 2].max()) + 1
            below = np.cumsum(exact(np.minimum(self._codes[feature], past), past + 1), axis=0)
            below = np.vstack([0 * below[:1], below])
            within[1 + asked] = below[table[asked, 2] + 1] - below[table[asked, 1]]
        beyond = within[0] - within
        return (within * UNITS // denominator).astype(np.int64), (beyond * UNITS // denominator).astype(np.int64)

    def _weighted(self, mass: int | None) -> tuple[_Gains, int]:
        margins, rivals = self._margins()
        levels, weights, denominator = _weighed(margins, mass)
        for_class, for_rival = levels * self.classes + self._labels, levels * self.classes + rivals

        def exact(codes: NDArray[np.integer] | int, size: int) -> Integers:
            cells = len(weights) * self.classes * size
            net = np.bincount(for_class * size + codes, minlength=cells)
            net -= np.bincount(for_rival * size + codes, minlength=cells)
            return np.asarray(weights @ net.reshape(len(weights), self.classes * size)).reshape(self.classes, size).T

        return exact, denominator

    def _residuals(self) -> tuple[_Gains, int]:
        odds = _CAPPED[np.minimum(self._votes.max(axis=0) - self._votes, len(_CAPPED) - 1)]
        residuals = -(odds * UNITS // odds.sum(axis=0))
        residuals[self._labels, np.arange(len(self._labels))] += UNITS
        whole = residuals.astype(np.float64)  # Doubles add whole numbers exactly, far beyond these sums.

        def exact(codes: NDArray[np.integer] | int, size: int) -> Integers:
            cells = np.broadcast_to(codes, len(self._labels)).astype(np.intp)
            return np.column_stack([np.bincount(cells, each, size) for each in whole]).astype(np.int64)

        return exact, UNITS

    def _margins(self) -> tuple[Integers, Integers]:
        """Each row's margin and its rival. Classes take turns to win ties."""
        rivals, best = np.zeros_like(self._labels), np.full_like(self._labels, -1)
        for other in np.roll(np.arange(self.classes), -self._rounds):
            leads = (self._votes[other] > best) & (self._labels != other)
            rivals, best = np.where(leads, other, rivals), np.where(leads, self._votes[other], best)
        return self._votes[self._labels, np.arange(len(best))] - best, rivals


def _weighed(margins: Integers, mass: int | None) -> tuple[Integers, Integers, int]:
    """Each row's level, each level's weight as a numerator, and their denominator."""
    if mass is None:
        return np.clip(margins, 0, len(_CAPPED) - 1), widened(_CAPPED, len(margins) * UNITS**2), UNITS
    distinct, levels, counts = np.unique(margins, return_inverse=True, return_counts=True)
    weights = dense_weights(distinct.tolist(), counts.tolist(), BASE, mass)
    denominator = math.lcm(*(weight.denominator for weight in weights))
    return levels, np.array([int(weight * denominator) for weight in weights], object), denominator
