"""One person's share of the within-person moments: products of their rows' deviations from their own means.

In a history the deviations are split into two *bands*: the part that a row shares with its neighbours, and the rest.
Their sizes say how fast a number wanders, as the correlation with the previous row does. Each band is whitened by a
public matrix, and the products of each moved feature with every feature are summed.

No bound is claimed here. All that privacy needs is that a person's sums follow from that person's rows and their order
alone, which integers ensure; `coding.person_moments` then cuts them to a length.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emwem.coding.moments import DIAGONAL, MAX_RADIUS, MAX_VALUE, NO_SCORE, OFF_DIAGONAL, SCORE_UNIT
from emwem.coding.text import Integers
from emwem.marginals import Codes

MAX_FEATURES = 128
"""With this and the limits of `coding.moments` nothing overflows."""


def split_up(values: Integers, edges: Integers, bands: int) -> list[Integers]:
    """The people's means, and then each band of the deviations. They add up to the `values`, or a blank's to its mean.

    `values` has a line for each feature. A person has the rows between two of the rising `edges`.
    """
    known, firsts, lasts = values != NO_SCORE, edges[:-1], edges[1:] - 1
    sums, counts = (np.add.reduceat(each, firsts, axis=1, dtype=np.int64) for each in (values * known, known))
    means = np.repeat(sums // np.maximum(counts, 1), np.diff(edges), axis=1)
    deviations = (values - means) * known
    if bands == 1:
        return [means, deviations]
    before, after = np.roll(deviations, 1, axis=1), np.roll(deviations, -1, axis=1)
    before[:, firsts], after[:, lasts] = deviations[:, firsts], deviations[:, lasts]
    fast = (2 * deviations - before - after) // 4 * known
    return [means, deviations - fast, fast]


@dataclass(frozen=True, eq=False)
class Deviations:
    """The public parameters."""

    columns: tuple[int, ...]
    tables: tuple[Integers, ...]
    """For each feature, its column among the codes, and its score at each of that column's codes."""
    given: int
    """The first so many features are not moved."""
    whiteners: Integers
    """A matrix for each band, in the unit of its results."""

    @property
    def pairs(self) -> tuple[Integers, Integers, Integers]:
        """For each of a band's products: its two features, and its factor."""
        first, second = np.tril_indices(len(self.tables))
        first, second = first[first >= self.given], second[first >= self.given]
        return first, second, np.where(first == second, DIAGONAL, OFF_DIAGONAL)

    @property
    def size(self) -> int:
        return len(self.whiteners) * len(self.pairs[0])

    @property
    def parts(self) -> dict[str, int]:
        """The size of each part of the sums that is cut by itself."""
        kinds = ("slow changes", "fast changes") if len(self.whiteners) > 1 else ("differences",)
        return {f"{kind} of numbers within a person": len(self.pairs[0]) for kind in kinds}

    def check(self, sizes: Sequence[int]) -> None:
        """Raise unless these suit codes of these sizes, and nothing can overflow."""
        count = len(self.tables)
        if not (
            type(self.given) is int
            and 0 <= self.given < count == len(self.columns) <= MAX_FEATURES
            and all(0 <= at < len(sizes) for at in self.columns)
            and [each.shape for each in self.tables] == [(sizes[at],) for at in self.columns]
            and self.whiteners.shape in ((1, count, count), (2, count, count))
            and all(each.dtype == np.int64 for each in (self.whiteners, *self.tables))
            and all((abs(each[each != NO_SCORE].astype(float)) <= MAX_VALUE).all() for each in self.tables)
            and (abs(self.whiteners.astype(float)) <= MAX_VALUE).all()
        ):
            raise ValueError("The deviations do not suit these columns, or pass a limit.")

    def bands(self, codes: Codes, edges: Integers) -> list[Integers]:
        values = np.array([table[codes[at]] for at, table in zip(self.columns, self.tables, strict=True)])
        return split_up(values, edges, len(self.whiteners))[1:]

    def sums_of_runs(self, codes: Codes, edges: Integers) -> Integers:
        """A line for each person, who has the rows between two of the rising `edges`."""
        sums = []
        for whitener, band in zip(self.whiteners, self.bands(codes, edges), strict=True):
            white = np.clip(np.einsum("jk,kr->jr", whitener, band) // SCORE_UNIT, -MAX_RADIUS, MAX_RADIUS)
            for at in range(self.given, len(white)):
                sums.append(np.add.reduceat(white[: at + 1] * white[at], edges[:-1], axis=1))
        return np.ascontiguousarray(np.vstack(sums).T * np.tile(self.pairs[2], len(self.whiteners)))
