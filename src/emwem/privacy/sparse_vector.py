"""The sparse vector technique: any number of comparisons with a threshold, paid for only when one comes out above.

A *round* draws a secret bar B and answers comparisons, each with its own fresh noise Z, until the first for which
score + Z > threshold + B. That is an *alarm*, and ends the round. B and Z are geometric on 0, 1, 2, ... with
P[k] proportional to exp(-k / scale). One person moves each score, an integer, by at most s.

Claim: a round is pure DP with epsilon = 3 s / scale, however the scores are chosen from earlier outputs.

Proof. Take neighbours D and D', and an output: some quiet comparisons and then perhaps an alarm. Given any noises that
make D produce it, add s to B, add 2 s to the alarm's Z, and keep the rest. On D' each quiet score is at most s higher,
and so stays quiet under the raised bar. The alarm's score is at most s lower and the bar is s higher, which 2 s makes
up for. So D' produces the same output. The map is one to one, and it only raises noises, so it stays among the values
that they can take and multiplies their probability by exp(-3 s / scale) at worst. Swapping D and D' gives the other
direction. This is the usual argument (Dwork and Roth 2014), which never needs the noise's lower tail.

Pure epsilon gives epsilon^2 / 2 zCDP (Bun and Steinke 2016), and rounds have independent noises, so they add. Neither
noise is ever published, so a value that raised an alarm must be measured afresh.
"""

import math
from fractions import Fraction

import numpy as np

from emwem.privacy.accountant import Accountant, OverspendError, Step
from emwem.privacy.budget import Budget
from emwem.privacy.calibration import selection_epsilon, shortened_up
from emwem.privacy.samplers import discrete_laplace

_SCALES_TO_THRESHOLD = 5.5
"""A score of zero raises a false alarm about once in 500 comparisons."""
_DRAWN_AT_ONCE = 64


class SparseVector:
    """All `alarms` rounds are charged at once, in a "sparse_vector" step.

    Each comparison is a "comparison" step that costs nothing more. Its input is one score, so its sensitivity is the
    same in every norm; over a round, it is the L-infinity sensitivity of the scores.
    """

    def __init__(self, accountant: Accountant, what: str, sensitivity: int, rho: Fraction, alarms: int) -> None:
        # selection_epsilon(x) is the square root of 8 x, rounded down.
        scale = shortened_up(3 * sensitivity / selection_epsilon(rho / (4 * alarms)))
        price = 3 * sensitivity / scale
        cost = Budget(alarms * price**2 / 2, pure_epsilon=alarms * price)
        self.threshold = max(sensitivity, math.ceil(_SCALES_TO_THRESHOLD * scale))
        self.alarms_left = alarms
        self._accountant, self.scale = accountant, scale
        free = Budget(Fraction(0), pure_epsilon=Fraction(0))
        self._comparison = Step(what, "comparison", sensitivity, scale, free, size=1)
        self._bar: int | None = None
        self._noises: list[int] = []
        accountant._run(Step(what, "sparse_vector", sensitivity, scale, cost, 0, alarms), np.zeros(0, np.int64), tuple)

    @property
    def quiet_limit(self) -> float:
        """A higher score stays quiet 5% of the time at most, as P[B - Z >= k] < exp(-(k - 1) / scale) / 2."""
        return self.threshold + 1 + math.log(10) * float(self.scale)

    def is_above(self, score: int) -> bool:
        if not self.alarms_left:
            raise OverspendError("Every round of the sparse vector is over.")

        def draw() -> bool:
            if self._bar is None:
                self._bar = self._geometric()
            return score + self._geometric() > self.threshold + self._bar

        alarm = bool(self._accountant._run(self._comparison, np.array([score], np.int64), draw))
        if alarm:
            self.alarms_left, self._bar = self.alarms_left - 1, None
        return alarm

    def _geometric(self) -> int:
        """The discrete Laplace law, given that the value is not negative."""
        while not self._noises:
            drawn = discrete_laplace(self.scale, _DRAWN_AT_ONCE, self._accountant._bits)
            self._noises = [int(noise) for noise in drawn if noise >= 0]
        return self._noises.pop()
