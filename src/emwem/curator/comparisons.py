"""Choosing and measuring among the tables of `coding.comparisons` and `coding.derivations`.

A row adds at most 1 to a pair's count of ties. So it moves that count, less a public one, by at most 1.

Let a pair have T ties in all, and t in one line of a column, and let w be public shares for that column's lines, which
add up to 1 at most. A row moves one t by 1 at most, and each w T by at most w. So it moves the sum of |t - w T| over
the lines by at most 2, and a public allowance for each line's noise changes nothing. All is in integers.

A row is in one cell of one column's lines at most, so those counts move by at most 1 in L1.

Likewise a row adds 1 to a derivation's matches, or to its misses, or to neither. So it moves the matches, less a public
count, by at most 1; and the two counts together by at most 1 in L1.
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
    """Made by `Curator.comparisons`, from one pass over the rows."""

    def __init__(self, request: Comparisons, tables: Integers, mechanisms: Mechanisms) -> None:
        self._request, self._tables, self._mechanisms = request, tables.reshape(request.shape), mechanisms

    def select_pair(self, pairs: Sequence[int], expected: Floats, rho: Fraction) -> int | None:
        """One of these pairs that has more ties than is `expected` of it, or else None."""
        pairs = [int(each) for each in pairs]
        scores = self._tables[pairs, 0, TIED] - _public(expected)
        return [*pairs, None][self._select("select two numbers that are often equal", np.append(scores, 0), rho, 1)]

    def select_by(self, pair: int, rows: Floats, allowance: float, rho: Fraction) -> int | None:
        """A column over whose codes the ties are not spread as the public `rows` of each line are, or else None."""
        ties, starts, whole = self._tables[int(pair), :, TIED], self._request.starts, _public(rows)
        shares = _UNITS * whole // np.repeat(np.maximum(1, np.add.reduceat(whole, starts[:-1])), np.diff(starts))
        errors = np.abs(_UNITS * ties - shares * ties[0]) - _UNITS * _public(np.array(allowance))
        scores = np.add.reduceat(errors, starts[:-1])
        chosen = self._select(f"select what tells where {self._named(pair)} are equal", scores, rho, 2 * _UNITS)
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

    def _select(self, what: str, scores: Integers, rho: Fraction, per_row: int) -> int:
        return self._mechanisms.select(what, scores, draw_epsilon(self._mechanisms.budget, rho), per_row)[0]

    def _named(self, pair: int) -> str:
        return " and ".join(column.name for column in self._request.pairs[pair])


class MatchesCurator:
    """Made by `Curator.matches`, from one pass over the rows."""

    def __init__(self, request: Matches, counts: Integers, mechanisms: Mechanisms) -> None:
        self._request, self._counts, self._mechanisms = request, counts.reshape(request.shape), mechanisms

    def select(self, offered: Sequence[int], expected: Floats, rho: Fraction) -> int | None:
        """One of these derivations that has more matches than is `expected` of it, or else None."""
        offered, epsilon = [int(each) for each in offered], draw_epsilon(self._mechanisms.budget, rho)
        scores = np.append(self._counts[offered, MATCHES] - _public(expected), 0)
        return [*offered, None][self._mechanisms.select("select a formula that rows obey", scores, epsilon, 1)[0]]

    def count(self, at: int, rho: Fraction) -> tuple[Integers, float]:
        """The noisy matches and misses of one derivation, and their sigma."""
        what = f"check the formula of {self._request.derivations[int(at)].column}"
        noisy, step = self._mechanisms.add_noise(what, Purpose.MOMENTS, self._counts[int(at)], rho)
        return noisy, step.sigma


def _public(rows: Floats) -> Integers:
    """A plain copy in whole rows, so that no method of the caller's meets a true count, and nothing overflows."""
    return np.asarray(np.rint(np.clip(np.nan_to_num(np.array(rows, np.float64)), 0, _MAX_PUBLIC)), np.int64)
