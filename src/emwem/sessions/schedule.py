"""How a session's budget is divided among its questions, whose number may be unknown."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

# These values are empirical, not derived. Each comment says what its value trades off.
MAX_MEASURED = 200
"""Measuring beats checking up to about 2,000 questions, but each takes a pass, and slows the later answers."""
_TIERS = ((8, Fraction(1, 2)), (24, Fraction(1, 5)))
"""So many questions share so much, when nothing is known of their number. The rest is for checks."""
_MIN_UPDATES, _MAX_UPDATES = 3, 200
_UPDATES_DIVISOR = 5
"""A larger one gives a session fewer updates, and so tighter checks."""


@dataclass(frozen=True)
class Schedule:
    measured: tuple[Fraction, ...]
    """The rho of each of the first questions."""
    checking: Fraction
    """The rho for checking all the later ones, and for measuring those that fail."""
    updates: int
    """How many may fail."""

    @classmethod
    def of(cls, rho: Fraction, questions: int | None, rows: float, sigma: float) -> Self:
        """`sigma` is the noise that all of `rho` would put on a count."""
        if questions is not None and questions <= MAX_MEASURED:
            return cls((rho / questions,) * questions, Fraction(0), 0)
        tiers = _TIERS if questions is None else ()
        measured = tuple(rho * share / count for count, share in tiers for _ in range(count))
        checking = rho - sum(measured)
        # The checks' tolerance grows as the root of the updates. So a larger table gets both more updates and,
        # relative to its rows, tighter checks.
        updates = round(math.sqrt(rows / sigma * math.sqrt(checking / rho)) / _UPDATES_DIVISOR)
        return cls(measured, checking, min(max(updates, _MIN_UPDATES), _MAX_UPDATES))
