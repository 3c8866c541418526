"""True counts of marginals: alone, and beside those of synthetic rows. They never leave the curator."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.certificate import Bands
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Layout, Marginal, count, locate
from emwem.readers import CodedTable
from emwem.readers.table import OfCodedPeople

_MAX_CELLS_KEPT = 2**26
_CELLS_AT_ONCE = 2**22
_LARGEST = np.iinfo(np.uint32).max

Counts = NDArray[np.int64]
Recode = Callable[[Callable[[Codes], Codes], Domain], CodedTable]
"""The private table with other columns, which a function makes from each row's codes by itself."""

_MAX_CELLS_SCANNED = 2**15
_MAX_CELLS_LISTED = 2**22
_MAX_BANDED_CELLS_KEPT = 2**22
_CELLS_A_PASS = 2**23
_MAX_CODES_HELD = 2**27
_SLOT_BITS = 20
_SLOTS_A_CODE = 2**10
_SLOT_SHAPE = (2 * 2**_SLOT_BITS // _SLOTS_A_CODE, _SLOTS_A_CODE)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class TrueCounts:
    def __init__(self, table: CodedTable, domain: Domain) -> None:
        self._table, self._domain = table, domain
        self._starts: dict[Marginal, int] = {}
        # The system hands out memory only as it is written to.
        self._flat = np.empty(_MAX_CELLS_KEPT, np.uint32)
        self._used = 0

    def __contains__(self, marginal: Marginal) -> bool:
        return marginal in self._starts

    def of(self, marginal: Marginal) -> NDArray[np.int64]:
        if marginal not in self._starts:
            return self._table.count([marginal])[0]
        start = self._starts[marginal]
        cells = self._flat[start : start + self._domain.cells(marginal)]
        return cells.astype(np.int64).reshape(self._domain.shape(marginal))

    def flat(self, layout: Layout) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """One array that holds the counts of all these marginals, and where each starts in it."""
        missing = [marginal for marginal in layout.marginals if marginal not in self._starts]
        if self._used + sum(map(self._domain.cells, missing)) > len(self._flat):
            self._starts, self._used, missing = {}, 0, list(layout.marginals)
            self._flat = np.empty(max(_MAX_CELLS_KEPT, layout.cells), np.uint32)
        groups = np.cumsum([self._domain.cells(marginal) for marginal in missing], dtype=np.int64) // _CELLS_AT_ONCE
        for group in np.unique(groups):
            marginals = [missing[k] for k in np.flatnonzero(groups == group)]
            for marginal, counts in zip(marginals, self._table.count(marginals), strict=True):
                self._starts[marginal] = self._used
                # Capping a count cannot make it more sensitive, as wrapping around would.
                self._flat[self._used : self._used + counts.size] = np.minimum(counts.ravel(), _LARGEST)
                self._used += counts.size
        return self._flat, np.array([self._starts[marginal] for marginal in layout.marginals], np.int64)


class PairedCounts:
    """True and synthetic counts side by side, for marginals of any size.

    Which route a marginal takes may depend on the size of the table. The counts do not, but for their order and for
    cells that are empty in both tables.
    """

    def __init__(
        self,
        table: CodedTable,
        counts: TrueCounts,
        recode: Recode,
        domain: Domain,
        synthetic: Codes,
        bands: Bands | None = None,
    ) -> None:
        # The kernels check no bounds.
        if len(synthetic) != len(domain) or (synthetic.max(axis=1) >= domain.sizes).any():
            raise ValueError("The synthetic rows do not lie in the domain.")
        self._table, self._counts, self._recode, self._domain = table, counts, recode, domain
        self._synthetic = np.require(synthetic, np.uint16, ["C", "W"])
        self._banding = None if bands is None else Banding(bands, domain)
        self._folded: dict[Marginal, tuple[Counts, Counts]] = {}
        self.rows = int(table.count([()])[0])
        self._held: Codes | None = None
        if self.rows * len(domain) <= _MAX_CODES_HELD:
            with contextlib.suppress(RefusedError):  # The rows stay in Spark.
                self._held = table.codes()

    def cells(self, marginals: Sequence[Marginal]) -> Iterator[tuple[Counts, Counts]]:
        """The true and the synthetic counts of each marginal, in any order. A pair lasts until the next is taken."""
        dense, sparse, huge = [], [], []
        for marginal in marginals:
            size = self._domain.cells(marginal)
            if size > _MAX_CELLS_LISTED:
                huge.append(marginal)
            elif size > _MAX_CELLS_SCANNED and self._held is not None:
                sparse.append(marginal)
            else:
                dense.append(marginal)
        yield from self._dense(dense)
        yield from self._sparse(sparse)
        yield from self._huge(huge)

    def banded_cells(self, marginals: Sequence[Marginal]) -> Iterator[tuple[Counts, Counts]]:
        """The same in bands. Most were added up as `cells` passed them, and need no second pass over the rows."""
        banding = self._banding
        assert banding is not None
        yield from (self._folded[marginal] for marginal in marginals if marginal in self._folded)
        if not (rest := [marginal for marginal in marginals if marginal not in self._folded]):
            return

        def recode(derive: Callable[[Codes], Codes], domain: Domain) -> CodedTable:
            return self._recode(lambda codes: derive(banding.of(codes)), domain)

        domain = banding.domain
        table = self._recode(banding.of, domain) if self._held is None else HeldCodes(banding.of(self._held), domain)
        yield from PairedCounts(table, TrueCounts(table, domain), recode, domain, banding.of(self._synthetic)).cells(
            rest
        )

    def _dense(self, marginals: list[Marginal]) -> Iterator[tuple[Counts, Counts]]:
        # A pass over rows in memory costs nothing in itself, and small groups stay in the processor's cache.
        at_once = _CELLS_A_PASS if self._held is None else 8 * _MAX_CELLS_SCANNED
        groups = np.cumsum([self._domain.cells(marginal) for marginal in marginals], dtype=np.int64) // at_once
        room = _MAX_BANDED_CELLS_KEPT
        for number in np.unique(groups):
            group = [marginals[k] for k in np.flatnonzero(groups == number)]
            missing = [marginal for marginal in group if marginal not in self._counts]
            fresh = dict(zip(missing, self._table.count(missing), strict=True)) if missing else {}
            for marginal, synthetic in zip(group, count(self._synthetic, self._domain, group), strict=True):
                true = fresh[marginal] if marginal in fresh else self._counts.of(marginal)
                if self._banding is not None and (size := self._banding.domain.cells(marginal)) <= room:
                    room -= size
                    self._folded[marginal] = self._banding.folded(marginal, true, synthetic)
                yield true, synthetic

    def _sparse(self, marginals: list[Marginal]) -> Iterator[tuple[Counts, Counts]]:
        if not marginals or self._held is None:
            return
        layout = Layout.of(self._domain, marginals)
        places = np.zeros(int(np.diff(layout.starts).max()), np.uint32)
        cells = np.empty(self.rows + self._synthetic.shape[1], np.uint32)
        counts = np.empty((2, min(len(places), len(cells)) + 1), np.int64)
        for columns, strides in zip(layout.columns, layout.strides, strict=True):
            locate(self._held, 0, columns, strides, 0, cells[: self.rows])
            locate(self._synthetic, 0, columns, strides, 0, cells[self.rows :])
            end = count_occupied(cells, self.rows, places, counts) + 1
            yield counts[0, 1:end], counts[1, 1:end]

    def _huge(self, marginals: list[Marginal]) -> Iterator[tuple[Counts, Counts]]:
        step = 1 if self._held is not None else _CELLS_A_PASS // 2 ** (_SLOT_BITS + 1)
        for start in range(0, len(marginals), step):
            group = [_Slots(self._synthetic, marginal) for marginal in marginals[start : start + step]]
            for slots, true in zip(group, self._slot_counts(group), strict=True):
                yield true, np.pad(slots.synthetic_counts, (0, len(true) - len(slots.synthetic_counts)))

    def _slot_counts(self, group: list["_Slots"]) -> list[Counts]:
        """True counts by slot: first the slots that synthetic rows fill, then the others."""
        if self._held is not None:
            return [slots.count(self._held) for slots in group]

        def encode(codes: Codes) -> Codes:
            return np.array([half for slots in group for half in divmod(slots.of(codes), _SLOTS_A_CODE)], np.uint16)

        domain = Domain(tuple(map(str, range(2 * len(group)))), _SLOT_SHAPE * len(group))
        counted = self._recode(encode, domain).count([(2 * k, 2 * k + 1) for k in range(len(group))])
        return [counts.ravel() for counts in counted]


class Banding:
    """A public map from each column's codes to its bands."""

    def __init__(self, bands: Bands, domain: Domain) -> None:
        # Plain copies, so that no method of the caller's meets a private code.
        self._bands = [np.array(band, np.uint16) for band in bands]
        if [band.shape for band in self._bands] != [(size,) for size in domain.sizes]:
            raise ValueError("Each code of each column needs one band.")
        self.domain = Domain(domain.names, tuple(int(band.max()) + 1 for band in self._bands))

    def of(self, codes: Codes) -> Codes:
        banded = np.empty(codes.shape, np.uint16)
        for column, band in enumerate(self._bands):
            banded[column] = band[codes[column]]
        return banded

    def folded(self, marginal: Marginal, true: Counts, synthetic: Counts) -> tuple[Counts, Counts]:
        """A marginal's counts, added up by band."""
        cells = np.zeros(1, np.int64)
        for column in marginal:
            cells = np.add.outer(cells * self.domain.sizes[column], self._bands[column]).ravel()
        sums = np.zeros((2, self.domain.cells(marginal)), np.int64)
        np.add.at(sums[0], cells, true.ravel())
        np.add.at(sums[1], cells, synthetic.ravel())
        return sums[0], sums[1]


class HeldCodes:
    """Codes in memory, as a `CodedTable`. Without `people`, which ascend, each row is a person."""

    def __init__(self, codes: Codes, domain: Domain, people: Counts | None = None) -> None:
        self._codes, self._domain, self._people = codes, domain, people

    def total_by_person(self, of_people: OfCodedPeople, size: int) -> Counts:
        return of_people(self._codes, np.arange(self._codes.shape[1]) if self._people is None else self._people)

    def count(self, marginals: Sequence[Marginal]) -> list[Counts]:
        return count(self._codes, self._domain, marginals)

    def codes(self) -> Codes:
        return self._codes


class _Slots:
    """A public map from a marginal with too many cells to list, onto two million slots.

    Each cell that a synthetic row fills has a slot of its own, so shortfalls stay exact. The other cells share slots
    by a hash, which can only overstate the worst cell's error, by about a millionth of the rows.
    """

    def __init__(self, synthetic: Codes, marginal: Marginal) -> None:
        self._marginal = marginal
        self._filled, self.synthetic_counts = np.unique(self._keys(synthetic), return_counts=True)

    def of(self, codes: Codes) -> NDArray[np.int64]:
        return self._slots(self._keys(codes))

    def count(self, codes: Codes) -> Counts:
        # Sorted keys are found several times faster.
        slots, own = self._slots(np.sort(self._keys(codes))), len(self._filled)
        shared = np.unique(slots[slots >= own], return_counts=True)[1]
        return np.concatenate([np.bincount(slots[slots < own], minlength=own), shared])

    def _slots(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        nearest = np.minimum(np.searchsorted(self._filled, keys), len(self._filled) - 1)
        mixed = keys * _GOLDEN_RATIO
        hashes = ((mixed ^ (mixed >> np.uint64(32))) * _GOLDEN_RATIO >> np.uint64(64 - _SLOT_BITS)).astype(np.int64)
        return np.where(self._filled[nearest] == keys, nearest, len(self._filled) + hashes)

    def _keys(self, codes: Codes) -> NDArray[np.uint64]:
        if len(self._marginal) > 4:
            raise ValueError("A key holds four codes at most.")
        keys = np.zeros(codes.shape[1], np.uint64)
        for column in self._marginal:
            keys = keys << np.uint64(16) | codes[column]
        return keys


@kernel
def count_occupied(cells: NDArray[np.uint32], true_rows: int, places: NDArray[np.uint32], counts: Counts) -> int:
    """Count the first `true_rows` cells in counts[0] and the rest in counts[1], each distinct cell at a place from 1.

    Returns the last place. `places` is all zero before and after.
    """
    last = 0
    for row in range(len(cells)):
        if places[cells[row]] == 0:
            last += 1
            places[cells[row]] = last
            counts[0, last] = counts[1, last] = 0
        counts[0 if row < true_rows else 1, places[cells[row]]] += 1
    for cell in cells:
        places[cell] = 0
    return last
