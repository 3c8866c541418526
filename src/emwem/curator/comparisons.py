"""Choosing and measuring among the tables of `coding.comparisons` and `coding.derivations`.

A row adds at most 1 to a pair's count of ties. So it moves that count, less a public one, by at most 1.

Let a pair have T ties in all, and t in one line of a column, and let w be public shares for that column's lines, which
add up to 1 at most. A row moves one t by 1 at most, and each w T by at most w. So it moves the sum of |t - w T| over
the lines by at most 2, and a public allowance for each line's noise changes nothing. All is in integers.

A row is in one cell of one column's lines at most, so those counts move by at most 1 in L1.

Likewise a row adds 1 to at most one of a derivation's matches, misses and lone blanks. So it moves the matches, less a
public count, by at most 1; and the three counts together by at most 1 in L1.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from emwem.coding.comparisons import TIED, Comparisons
from emwem.coding.derivations import MATCHES, Matches
from emwem.coding.text import Floats, Integers
from emwem.curator.unit import Mechanisms
from emwem.privacy import Purpose
from emwem.privacy.shares import draw_epsilon

_UNITS = 2**16
"""Of a share."""
_MAX_PUBLIC = 2**40


class ComparisonsCurator:
    """Made by `MomentsCurator.comparisons`, from one pass over the rows."""

    def __init__(self, request: Comparisons, tables: Integers, mechanisms: Mechanisms) -> None:
        self._request, self._tables, self._mechanisms = request, tables.reshape(request.shape), mechanisms

    def select_pair(self, pairs: Sequence[int], expected: Floats, rho: Fraction) -> int | None:
        """One of these pairs that has more ties than is `expected` of it, or else None."""
        what = "select two numbers that are often equal"
        return _select_above(self._mechanisms, what, self._tables[:, 0, TIED], pairs, expected, rho)

    def select_by(self, pair: int, rows: Floats, allowance: float, rho: Fraction) -> int | None:
        """A column over whose codes the ties are not spread as the public `rows` of each line are, or else None."""
        ties, starts, whole = self._tables[int(pair), :, TIED], self._request.starts, _public(rows)
        shares = _UNITS * whole // np.repeat(np.maximum(1, np.add.reduceat(whole, starts[:-1])), np.diff(starts))
        errors = np.abs(_UNITS * ties - shares * ties[0]) - _UNITS * _public(np.array(allowance))
        scores = np.add.reduceat(errors, starts[:-1])
        what = f"select what tells where {self._named(pair)} are equal"
        chosen = self._mechanisms.select(what, scores, draw_epsilon(self._mechanisms.budget, rho), 2 * _UNITS)[0]
        return chosen - 1 if chosen else None

    def measure(self, pair: int, by: int | None, rho: Fraction) -> tuple[Integers, float]:
        """The noisy counts of each outcome, in the first line or for each code of one column; and their sigma."""
        at, what = 0, f"compare {self._named(pair)}"
        if by is not None:
            at = 1 + range(len(self._request.by))[by]
            what += f" by {self._request.by[at - 1].name}"
        lines = self._tables[int(pair), slice(*self._request.starts[at : at + 2])]
        noisy, step = self._mechanisms.add_noise(what, Purpose.MOMENTS, lines, rho)
        return noisy, step.sigma

    def _named(self, pair: int) -> str:
        return " and ".join(column.name for column in self._request.pairs[pair])


class MatchesCurator:
    """Made by `MomentsCurator.matches`, from one pass over the rows."""

    def __init__(self, request: Matches, counts: Integers, mechanisms: Mechanisms) -> None:
        self._request, self._counts, self._mechanisms = request, counts.reshape(request.shape), mechanisms

    def select(self, offered: Sequence[int], expected: Floats, rho: Fraction) -> int | None:
        """One of these derivations that has more matches than is `expected` of it, or else None."""
        what = "select a formula that rows obey"
        return _select_above(self._mechanisms, what, self._counts[:, MATCHES], offered, expected, rho)

    def count(self, at: int, rho: Fraction) -> tuple[Integers, float]:
        """The noisy matches, misses and lone blanks of one derivation, and their sigma."""
        what = f"check the formula of {self._request.derivations[int(at)].column}"
        noisy, step = self._mechanisms.add_noise(what, Purpose.MOMENTS, self._counts[int(at)], rho)
        return noisy, step.sigma


def _select_above(
    mechanisms: Mechanisms, what: str, counts: Integers, offered: Sequence[int], expected: Floats, rho: Fraction
) -> int | None:
    """One of the `offered` places whose count exceeds what is `expected`, or None. A row moves each by 1 at most."""
    offered = [int(each) for each in offered]
    scores = np.append(counts[offered] - _public(expected), 0)
    return [*offered, None][mechanisms.select(what, scores, draw_epsilon(mechanisms.budget, rho), 1)[0]]


def _public(rows: Floats) -> Integers:
    """A plain copy in whole rows, so that no method of the caller's meets a true count, and nothing overflows."""
    return np.asarray(np.rint(np.clip(np.nan_to_num(np.array(rows, np.float64)), 0, _MAX_PUBLIC)), np.int64)
