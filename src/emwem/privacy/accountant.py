"""The mechanisms. Each call draws noise and charges the price of exactly that noise.

A caller offers a share of the budget. The mechanism rounds it to a noise scale, and computes its charge from the
scale. Stopping adaptive spending at a cap that was fixed in advance is valid for zCDP and its approximate form
(Whitehouse, Ramdas, Rogers and Wu 2023).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from emwem.privacy.budget import Budget
from emwem.privacy.calibration import MIN_LABEL_COUNT, gaussian_variance, label_threshold, shortened_up
from emwem.privacy.samplers import (
    INT64_SAFE,
    Bits,
    Integers,
    discrete_gaussian,
    discrete_laplace,
    exponential_choices,
    system_bits,
)

Output = TypeVar("Output")
Counts = NDArray[np.int64]


class OverspendError(RuntimeError):
    """A step was offered more than is left. This is a bug in the caller; no noise was drawn."""


class Purpose(StrEnum):
    """What a step's budget was spent on."""

    DISCOVERY = "discovery"
    SELECTION = "selection"
    MEASUREMENT = "measurement"
    MOMENTS = "moments"
    ANALYSIS = "analysis"
    CERTIFICATE = "certificate"
    SUMS = "sums"
    LIVE = "live"
    CALIBRATION = "calibration"


@dataclass(frozen=True)
class Step:
    """One use of a mechanism. Every field is public."""

    what: str
    mechanism: str
    sensitivity: int
    scale: Fraction
    """The variance of Gaussian noise, the scale of Laplace noise, or the divisor of scores."""
    cost: Budget
    size: int | None = None
    """Counts or candidates. None for a label search, where their number is private."""
    draws: int = 1
    threshold: int | None = None
    purpose: Purpose = Purpose.MEASUREMENT

    @property
    def sigma(self) -> float:
        """An upper bound on the standard deviation of additive noise."""
        return math.sqrt(2) * self.scale if self.mechanism == "laplace" else math.sqrt(self.scale)


class Accountant:
    """Runs mechanisms until `budget` is gone. `bits` is for tests: seeded noise protects nobody."""

    def __init__(self, budget: Budget, bits: Bits = system_bits) -> None:
        self.budget = budget
        self.steps: list[Step] = []
        self.spent = Budget(Fraction(0), pure_epsilon=None if budget.pure_epsilon is None else Fraction(0))
        self.before_first_step: Callable[[], None] = lambda: None
        """Where a ledger is debited. If it raises, no noise is drawn."""
        self._bits = bits

    @property
    def rho_left(self) -> Fraction:
        """Under a pure budget, the share of rho that stands for the epsilon that is left (see `shares`)."""
        left = self.budget.rho - self.spent.rho
        if self.budget.pure_epsilon:
            return min(left, self.budget.rho * (1 - (self.spent.pure_epsilon or 0) / self.budget.pure_epsilon))
        return left

    def gaussian(
        self, what: str, counts: Counts, sensitivity: int, rho: Fraction, purpose: Purpose = Purpose.MEASUREMENT
    ) -> tuple[Counts, Step]:
        """Discrete Gaussian noise on integers that one person moves by `sensitivity` in L2.

        Costs sensitivity^2 / (2 variance) (Canonne, Kamath and Steinke 2020).
        """
        variance = gaussian_variance(sensitivity, rho)
        step = Step(
            what,
            "gaussian",
            sensitivity,
            variance,
            Budget(sensitivity**2 / (2 * variance)),
            counts.size,
            purpose=purpose,
        )
        noisy = self._run(step, counts, lambda: _added(counts, discrete_gaussian(variance, counts.size, self._bits)))
        return noisy, step

    def laplace(
        self, what: str, counts: Counts, sensitivity: int, epsilon: Fraction, purpose: Purpose = Purpose.MEASUREMENT
    ) -> tuple[Counts, Step]:
        """Discrete Laplace noise on integers that one person moves by `sensitivity` in L1.

        It is pure DP with epsilon = sensitivity / scale, hence epsilon^2 / 2 zCDP (Bun and Steinke 2016).
        """
        scale = shortened_up(sensitivity / epsilon)
        price = sensitivity / scale
        step = Step(
            what, "laplace", sensitivity, scale, Budget(price**2 / 2, pure_epsilon=price), counts.size, purpose=purpose
        )
        noisy = self._run(step, counts, lambda: _added(counts, discrete_laplace(scale, counts.size, self._bits)))
        return noisy, step

    def select(self, what: str, scores: Integers, sensitivity: int, epsilon: Fraction, draws: int = 1) -> list[int]:
        """The exponential mechanism, `draws` times at `epsilon` each, on scores that one person moves by `sensitivity`.

        A draw is pure DP with epsilon = 2 sensitivity / scale. Its log likelihood ratios all lie in one interval of
        that length, so it is epsilon^2 / 8 zCDP (Cesar and Rogers 2021). The scores need not be monotone.
        """
        scale = shortened_up(2 * sensitivity / epsilon)
        price = 2 * sensitivity / scale
        cost = Budget(draws * price**2 / 8, pure_epsilon=draws * price)
        step = Step(what, "exponential", sensitivity, scale, cost, len(scores), draws, purpose=Purpose.SELECTION)
        return self._run(step, scores, lambda: [int(i) for i in exponential_choices(scores, scale, draws, self._bits)])

    def labels(
        self, what: str, labels: Sequence[str], counts: Counts, sensitivity: int, rho: Fraction, delta: Fraction
    ) -> tuple[dict[str, int], Step]:
        """The labels whose noisy count reaches a threshold, sorted, with those counts.

        One person adds to at most `sensitivity` counts, and at most that much in L2. On the labels that both neighbours
        consider, this is the Gaussian mechanism and a filter. Those that only one considers all fail the threshold,
        except with probability delta (see `label_threshold`). So it is delta-approximate rho-zCDP.
        """
        variance = gaussian_variance(sensitivity, rho)
        threshold = label_threshold(sensitivity, variance, delta)
        cost = Budget(sensitivity**2 / (2 * variance), delta)
        step = Step(what, "threshold", sensitivity, variance, cost, threshold=threshold, purpose=Purpose.DISCOVERY)

        def draw() -> dict[str, int]:
            considered = np.flatnonzero(counts >= MIN_LABEL_COUNT)
            noisy = _added(counts[considered], discrete_gaussian(variance, considered.size, self._bits))
            passed = noisy >= threshold
            # Sorted, because the order of first appearance is private.
            return dict(sorted(zip((labels[i] for i in considered[passed]), noisy[passed].tolist(), strict=True)))

        return self._run(step, (labels, counts), draw), step

    def _run(self, step: Step, private_input: object, draw: Callable[[], Output]) -> Output:
        """Every noisy output passes through here, which is where an audit records and replays them."""
        self._charge(step)
        return draw()

    def _charge(self, step: Step) -> None:
        rho, delta = self.spent.rho + step.cost.rho, self.spent.delta + step.cost.delta
        fits = rho <= self.budget.rho and delta <= self.budget.delta
        pure = None
        if self.budget.pure_epsilon is not None:
            if step.cost.pure_epsilon is None:
                raise OverspendError(f"{step.what}: the {step.mechanism} mechanism does not give pure epsilon.")
            pure = (self.spent.pure_epsilon or 0) + step.cost.pure_epsilon
            fits = fits and pure <= self.budget.pure_epsilon
        if not fits:
            raise OverspendError(f"{step.what} would overspend the budget.")
        if not self.steps:
            self.before_first_step()
        self.spent = Budget(rho, delta, pure)
        self.steps.append(step)


def _added(counts: Counts, noise: Integers) -> Counts:
    if not np.issubdtype(counts.dtype, np.integer):
        raise TypeError("Exact noise protects integers only.")
    # Clipping the sum is post-processing, and brings Python integers back into range.
    total = np.clip(counts.ravel().astype(np.int64) + noise, -INT64_SAFE, INT64_SAFE)
    return np.asarray(total, np.int64).reshape(counts.shape)
