"""One person's share of the second moments: the sum of their rows' shares, centred and cut to a length.

A person's rows mostly differ, so their sum is far shorter than the bound on one row times their number. It is shorter
still without the sums that are about given columns alone, which no move could change.

Sensitivity in L2. A person's sums follow from that person's rows alone. Each part of them is then scaled by no more
than its bound over its length. That length is rounded up, and the factor and each entry towards zero. So the part is no
longer than its bound, whatever the public parameters and the rows are.
"""

from dataclasses import dataclass

import numpy as np

from emwem._kernels import blocks, in_parallel, kernel
from emwem.coding.deviations import Deviations
from emwem.coding.moments import Whitening, root_above
from emwem.coding.text import Integers
from emwem.marginals import Codes
from emwem.marginals.people import edges_of

BOUND_BITS = 14
_MAX_ENTRY, _FACTOR_BITS, _MAX_CENTRE, _MAX_SHIFT = 2**20, 24, 2**30, 48
"""With these nothing overflows, as a person has under 2^30 rows and a whitening under 2^22 sums."""
_SUMS_AT_ONCE = 2**18

Summed = Whitening | Deviations


@dataclass(frozen=True, eq=False)
class PersonCut:
    """The public parameters."""

    kept: Integers
    """For each of a whitening's sums, 1 if it counts and 0 if not."""
    centres: Integers
    """What each of the `free_rows` takes from each sum."""
    shifts: tuple[int, ...]
    """The bits that are dropped from each part."""
    bounds: tuple[int, ...]

    def check(self, whitening: Summed) -> None:
        """Raise unless the argument above holds. The kernel checks nothing."""
        if not (
            all(each.dtype == np.int64 and each.shape == (whitening.size,) for each in (self.kept, self.centres))
            and whitening.size < 2**22
            and np.isin(self.kept, (0, 1)).all()
            and (abs(self.centres.astype(float)) <= _MAX_CENTRE).all()
            and len(self.shifts) == len(self.bounds) == len(whitening.parts)
            and all(type(each) is int for each in self.shifts + self.bounds)
            and all(0 <= each <= _MAX_SHIFT for each in self.shifts)
            and all(0 < each <= 2**BOUND_BITS for each in self.bounds)
        ):
            raise ValueError("The cut does not suit this whitening, or passes a limit.")

    def sums(self, whitening: Summed, codes: Codes, people: Integers) -> tuple[Integers, Integers]:
        """Over these `people`, who are ascending. Also the length that each part of each had before the cut."""
        edges, ends = edges_of(people), np.cumsum([0, *whitening.parts.values()])
        shifts, bounds = np.array([self.shifts, self.bounds], np.int64)

        def of_block(block: tuple[int, int]) -> tuple[Integers, Integers]:
            own = edges[block[0] : block[1] + 1]
            each = whitening.sums_of_runs(codes[:, own[0] : own[-1]], own - own[0])
            sums, lengths = np.zeros(whitening.size, np.int64), np.zeros((len(each), len(bounds)), np.int64)
            _add_people(each, free_rows(whitening, own), self.kept, self.centres, ends, shifts, bounds, sums, lengths)
            return sums, lengths

        parts = blocks(len(edges) - 1, max(1, _SUMS_AT_ONCE // whitening.size)) or [(0, 0)]
        sums, lengths = zip(*in_parallel(of_block, parts), strict=True)
        return np.sum(sums, axis=0), np.vstack(lengths)


def free_rows(whitening: Summed, edges: Integers) -> Integers:
    """How many times each person takes the centres. Deviations from a mean lose one row to it."""
    return np.diff(edges) - isinstance(whitening, Deviations)


def load_kernels() -> None:
    none, table = np.zeros(0, np.int64), np.zeros((0, 2), np.int64)
    _add_people(table, none, none, none, none, none, none, none, table)


@kernel
def _add_people(
    people: Integers,
    rows: Integers,
    kept: Integers,
    centres: Integers,
    ends: Integers,
    shifts: Integers,
    bounds: Integers,
    sums: Integers,
    lengths: Integers,
) -> None:
    for person in range(len(people)):
        own = people[person]
        for part in range(len(bounds)):
            span, half, square = range(np.uint64(ends[part]), np.uint64(ends[part + 1])), (1 << shifts[part]) >> 1, 0
            for at in span:
                entry = (own[at] - rows[person] * centres[at] + half) >> shifts[part]
                own[at] = kept[at] * min(max(entry, -_MAX_ENTRY), _MAX_ENTRY)
                square += own[at] * own[at]
            lengths[person, part] = length = root_above(square)
            factor = (bounds[part] << _FACTOR_BITS) // max(length, bounds[part])
            for at in span:
                size = (abs(own[at]) * factor) >> _FACTOR_BITS
                sums[at] += size if own[at] > 0 else -size
