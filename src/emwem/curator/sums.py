"""Sums of clipped values: some of them with noise, and the worst error of public claims about them all.

`coding.sums` gives each row a level from 0 to LEVELS in each summed column, and puts it in one line of each column.

Sums by label. A row adds to one label's sum alone. It adds its level, or a public level if it has none, less half of
LEVELS. So it moves the sums by at most half of LEVELS in L1.

The worst error. A claim is about a run of lines of one column, so a row is in it once at most. Let the run have N rows
with a value, whose levels add up to S. For a public centre c from 0 to LEVELS, a row moves S - c N by at most
max(c, LEVELS - c), and moves N by 1. Each error, less a public allowance, is divided by no less than that, and so moves
by at most 1. So does the greatest of them. All is in integers, and rounding down to whole units keeps the bound.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from emwem.coding.sums import LEVELS, Claims, SumsByCode
from emwem.coding.text import Integers
from emwem.curator.scores import UNITS_PER_ROW
from emwem.curator.unit import Mechanisms
from emwem.privacy import Purpose

_MAX_PUBLIC = 2**50
"""With this, nothing overflows for 60 billion rows."""


class SumsCurator:
    """Made by `Curator.sums`, from one pass over the rows."""

    def __init__(self, request: SumsByCode, table: Integers, mechanisms: Mechanisms) -> None:
        self._request, self._table, self._mechanisms = request, table.reshape(request.shape), mechanisms

    def by_label(self, summed: int, by: int, fills: Sequence[int], rho: Fraction) -> tuple[Integers, float]:
        """Each code's noisy sum, and its sigma. A stray counts in the code that it is read as, and has no value."""
        request = self._request
        column, first = request.by[by], request.starts[1:][range(len(request.by))[by]]
        lines = self._table[first : first + column.size + 1]
        rows, filled, sums = lines[:-1, 0].copy(), lines[:-1, 1::2][:, summed], lines[:-1, 2::2][:, summed]
        rows[column.unfit_code] += lines[-1, 0]
        exact = sums + (rows - filled) * np.clip(np.array(fills, np.int64), 0, LEVELS) - rows * (LEVELS // 2)
        what = f"measure sums of {request.summed[summed].name} by {column.name}"
        noisy, step = self._mechanisms.add_noise(what, Purpose.SUMS, exact, rho, LEVELS // 2)
        return noisy, step.sigma

    def worst_error(self, claims: Sequence[Integers], rho: Fraction) -> tuple[float, float]:
        """By how many divisors an error passes its allowance at worst, with noise; and its sigma."""
        # Plain copies, so that no method of the caller's meets a true sum.
        own = Claims(*(np.clip(np.array(each, np.int64), 0, _MAX_PUBLIC) for each in claims))
        starts = self._request.starts
        first_column, last_column = (np.searchsorted(starts, each, "right") for each in (own.firsts, own.lasts - 1))
        if (first_column != last_column).any() or (own.lasts > starts[-1]).any():
            raise ValueError("A claim must be about the lines of one column.")
        below = np.cumsum(np.pad(self._table, ((1, 0), (0, 0))), axis=0)
        runs, centres = below[own.lasts] - below[own.firsts], np.minimum(own.centres, LEVELS)
        counts, sums = runs[:, 1::2], runs[:, 2::2]
        of_sums = UNITS_PER_ROW * (np.abs(sums - centres * counts) - own.allowances)
        of_sums //= np.maximum(own.divisors, np.maximum(centres, LEVELS - centres))
        of_counts = UNITS_PER_ROW * (np.abs(LEVELS * counts - own.counts) - own.count_allowances)
        of_counts //= np.maximum(own.count_divisors, LEVELS)
        exact = np.array([max(of_sums.max(initial=0), of_counts.max(initial=0))], np.int64)
        noisy, step = self._mechanisms.add_noise("certify sums", Purpose.SUMS, exact, rho, UNITS_PER_ROW)
        return int(noisy[0]) / UNITS_PER_ROW, step.sigma / UNITS_PER_ROW
