"""A table that is read in this process, a batch at a time."""

import functools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emwem import marginals as counting
from emwem._kernels import blocks, overlapped
from emwem.coding.text import occurrences, strings, to_arrow, to_numpy
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal
from emwem.marginals.people import blocks_of_people, first_rows
from emwem.readers.cap import Verdicts, apply_verdicts, choose_rows, keys_of, numbered, people_of
from emwem.readers.hashing import shares
from emwem.readers.source import Batch, Source
from emwem.readers.table import (
    ROWS_AT_ONCE,
    CellCount,
    CountedLabels,
    Irregularities,
    LabelCount,
    OfCodedPeople,
    OfFamilies,
    OfPeople,
    Vectors,
)

CHANGED = "The table changed between two passes over it. Run again on a copy that stays still."

CACHE_BYTES = 400 * 2**20
_CODES_BYTES = 400 * 2**20
_VALUES_AT_ONCE = 2**22
_ROWS_TALLIED = 2**18
_CELLS_GATHERED = 2**24

Tallies = tuple[list[NDArray[np.int64]], list[CountedLabels]]

_MERGE_ABOVE = 1_000_000


class LocalTable:
    def __init__(self, source: Source, person: str | None = None) -> None:
        """With a `person` column, every row names a person."""
        self.source, self._person = source, person
        self.names, self.storage, self.separator = source.names, source.storage, source.separator
        self.inference = source.inference
        self.header_place = source.header_place
        self._irregularities: Irregularities | None = None
        self._capped: dict[tuple[str, int], LocalTable] = {}

    @classmethod
    def over(cls, source: Source) -> "LocalTable":
        return cls(replace(source, read=_Passes(source.read, source.stamps)))

    def capped(self, person: str, max_rows: int) -> "LocalTable":
        check_cap(self.names, person, max_rows)
        source = self.source

        @functools.cache
        def verdicts() -> list[Verdicts]:
            typed = source.inference is not None
            return choose_rows(overlapped(lambda batch: people_of(batch, person, typed), source.read()), max_rows)

        def read() -> Iterator[Batch]:
            for decided, batch in zip(verdicts(), source.read(), strict=True):
                yield apply_verdicts(batch, decided)

        # The check before spending and the curator both ask, and the rows are picked once.
        return self._capped.setdefault((person, max_rows), LocalTable(replace(source, read=read), person))

    def tally(self, cells: Sequence[CellCount], labels: Sequence[LabelCount] = ()) -> Tallies:
        return add_tallies(overlapped(lambda rows: tally_batch(rows, cells, labels), self.rows()), cells, labels)

    def tally_people(self, labels: Sequence[LabelCount], units: int) -> list[CountedLabels]:
        def tally_piece(piece: tuple[pa.RecordBatch, NDArray[np.int64] | None]) -> Tallies:
            rows, people = piece
            assert people is not None
            return [], [_count_people(tally, rows, people, units) for tally in labels]

        columns = list(dict.fromkeys(name for tally in labels for name in tally.columns))
        return add_tallies(overlapped(tally_piece, self._whole_people(columns, _ROWS_TALLIED)), [], labels)[1]

    def encode(
        self, columns: Sequence[str], encoder: Callable[[pa.RecordBatch], Codes], domain: Domain
    ) -> "LocalCodes":
        rows = self.irregularities().rows
        return LocalCodes(lambda: self.coded_batches(columns, encoder), rows, domain, lambda: self.owners)

    def total(
        self, columns: Sequence[str], sums: Callable[[pa.RecordBatch], NDArray[np.int64]], size: int
    ) -> NDArray[np.int64]:
        return sum(self.coded_batches(columns, sums), np.zeros(size, np.int64))

    def total_by_person(
        self, columns: Sequence[str], vectors: Vectors, width: int, of_people: OfPeople, size: int
    ) -> NDArray[np.int64]:
        def sums(rows: pa.RecordBatch, people: NDArray[np.int64] | None) -> NDArray[np.int64]:
            own = vectors(rows)
            return of_people(own if people is None else np.add.reduceat(own, first_rows(people)))

        return self.total_of_people(columns, sums, size, max(1, _VALUES_AT_ONCE // width))

    def total_of_people(
        self, columns: Sequence[str], sums: OfFamilies, size: int, at_once: int = ROWS_AT_ONCE
    ) -> NDArray[np.int64]:
        pieces = self._whole_people(list(columns), at_once)
        return sum(overlapped(lambda piece: sums(*piece), pieces), np.zeros(size, np.int64))

    @functools.cached_property
    def owners(self) -> NDArray[np.int64] | None:
        """The number of each row's person, from 0 and without gaps. None if each row is a person."""
        if (person := self._person) is None:
            return None
        typed = self.inference is not None
        return without_gaps(numbered(list(overlapped(lambda rows: keys_of(rows, person, typed), self.rows()))))

    def _whole_people(
        self, columns: list[str], at_once: int
    ) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64] | None]]:
        if (owners := self.owners) is None:
            for rows in self.rows():
                yield from ((rows.select(columns)[start:stop], None) for start, stop in blocks(rows.num_rows, at_once))
            return
        # A person's rows may be anywhere, so each pass gathers as many people as memory holds.
        passes = (np.cumsum(np.bincount(owners)) * len(columns) // _CELLS_GATHERED)[owners]
        text = pa.schema([(name, pa.string()) for name in columns])
        for number in np.unique(passes):
            wanted, parts, start = passes == number, [], 0
            for rows in self.rows():
                parts.append(rows.select(columns).filter(to_arrow(wanted[start : start + rows.num_rows])).cast(text))
                start += rows.num_rows
            gathered, order = pa.concat_batches(parts), np.argsort(owners[wanted], kind="stable")
            people = owners[wanted][order]
            for start, stop in blocks_of_people(people, at_once):
                piece = [pc.dictionary_encode(each) for each in gathered.take(to_arrow(order[start:stop])).columns]
                yield pa.record_batch(piece, names=columns), people[start:stop] - people[start]

    def coded_batches(
        self, columns: Sequence[str], encoder: Callable[[pa.RecordBatch], NDArray[Any]]
    ) -> Iterator[NDArray[Any]]:
        return overlapped(lambda rows: encoder(rows.select(list(columns))), self.rows())

    def batches(self) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(name, pa.string()) for name in self.names])
        return (rows.cast(schema) for rows in self.rows())

    def first_rows(self, count: int) -> pa.RecordBatch | None:
        return next((rows.slice(0, count) for rows in self.rows()), None)

    def irregularities(self) -> Irregularities:
        if self._irregularities is None:
            self._irregularities = sum((batch.irregularities for batch in self.source.read()), Irregularities())
        return self._irregularities

    def rows(self) -> Iterator[pa.RecordBatch]:
        """One pass, in batches of dictionaries, none of them empty."""
        found = Irregularities()
        for batch in self.source.read():
            found += batch.irregularities
            if batch.columns.num_rows:
                yield batch.columns
        self._irregularities = found


class LocalCodes:
    """Holds the codes if they fit in memory, and otherwise encodes the rows anew for each count."""

    def __init__(
        self,
        encode: Callable[[], Iterator[Codes]],
        rows: int,
        domain: Domain,
        owners: Callable[[], NDArray[np.int64] | None],
    ) -> None:
        self._encode, self._rows, self._domain, self._owners = encode, rows, domain, owners
        self._held: Codes | None = None
        if 2 * rows * len(domain) <= _CODES_BYTES:
            self.codes()

    def count(self, marginals: Sequence[Marginal]) -> list[NDArray[np.int64]]:
        if self._held is not None:
            return counting.count(self._held, self._domain, marginals)
        return count_batches(self._encode(), self._domain, marginals)

    def codes(self) -> Codes:
        if self._held is None:
            held = np.empty((len(self._domain), self._rows), np.uint16)
            start = 0
            for codes in self._encode():
                held[:, start : start + codes.shape[1]] = codes
                start += codes.shape[1]
            self._held = held
        return self._held

    def total_by_person(self, of_people: OfCodedPeople, size: int) -> NDArray[np.int64]:
        return of_people(*self._by_person)

    @functools.cached_property
    def _by_person(self) -> tuple[Codes, NDArray[np.int64]]:
        if (owners := self._owners()) is None:
            return self.codes(), np.arange(self._rows)
        order = np.argsort(owners, kind="stable")
        for column in self.codes():  # In place, as no count depends on the order of the rows.
            column[:] = column[order]
        return self.codes(), owners[order]


def without_gaps(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each of some numbers from 0, replaced by its rank among those that occur."""
    return np.asarray((np.cumsum(np.bincount(numbers) > 0) - 1)[numbers])


def count_batches(batches: Iterator[Codes], domain: Domain, marginals: Sequence[Marginal]) -> list[NDArray[np.int64]]:
    totals = [np.zeros(domain.shape(marginal), np.int64) for marginal in marginals]
    for codes in batches:
        for total, counts in zip(totals, counting.count(codes, domain, marginals), strict=True):
            total += counts
    return totals


def check_cap(names: Sequence[str], person: str, max_rows: int) -> None:
    if person not in names:
        raise RefusedError(f"The table has no column {person!r} to tell people apart. Its columns: {', '.join(names)}.")
    if max_rows < 1:
        raise RefusedError(f"The cap on rows per person must be at least 1, not {max_rows}.")


class _Passes:
    """Gives the same rows on every pass: from memory if they fit there, and otherwise read anew and compared."""

    def __init__(self, read: Callable[[], Iterator[Batch]], stamps: Callable[[], object]) -> None:
        self._read, self._stamps = read, stamps
        self._cache: list[Batch] | None = None
        self._checksums: list[int] | None = None

    def __call__(self) -> Iterator[Batch]:
        if self._cache is not None:
            return iter(self._cache)
        return self._first() if self._checksums is None else self._again(self._checksums)

    def _first(self) -> Iterator[Batch]:
        cache, checksums, size = [], [], 0
        stamps = self._stamps()
        for batch in self._read():
            checksums.append(_checksum(batch))
            cache.append(batch)
            size += batch.columns.get_total_buffer_size()
            if size > CACHE_BYTES:
                cache.clear()
            yield batch
        # Only a second look tells a file that was touched from one that was read half before a change and half after.
        if self._stamps() != stamps:
            for _ in self._again(checksums):
                pass
        self._cache = cache if size <= CACHE_BYTES else None
        self._checksums = checksums
        if self._cache is not None:
            self._read = self._cache.__iter__  # Lets go of the source, such as a database that others wait for.

    def _again(self, checksums: list[int]) -> Iterator[Batch]:
        for batch, checksum in zip_longest(self._read(), checksums):
            if batch is None or _checksum(batch) != checksum:
                raise RefusedError(CHANGED)
            yield batch


def _checksum(batch: Batch) -> int:
    checksum = 0
    for column in batch.columns.columns:
        for buffer in [*column.indices.buffers()[1:], *column.dictionary.buffers()[1:]]:
            checksum = zlib.crc32(buffer or b"", checksum)
    return checksum


def tally_batch(rows: pa.RecordBatch, cells: Sequence[CellCount], labels: Sequence[LabelCount]) -> Tallies:
    seen = functools.cache(functools.partial(_combinations, rows))
    return (
        [_count_cells(tally, *seen(tally.columns, tally.as_dictionaries)) for tally in cells],
        [_count_labels(tally, *seen(tally.columns, tally.as_dictionaries)) for tally in labels],
    )


def add_tallies(parts: Iterable[Tallies], cells: Sequence[CellCount], labels: Sequence[LabelCount]) -> Tallies:
    totals = [np.zeros(tally.size, np.int64) for tally in cells]
    sums = [_LabelSum() for _ in labels]
    for cell_counts, label_counts in parts:
        for total, counts in zip(totals, cell_counts, strict=True):
            total += counts
        for label_sum, piece in zip(sums, label_counts, strict=True):
            label_sum.add(piece)
    return totals, [label_sum.merge(tally.at_least) for label_sum, tally in zip(sums, labels, strict=True)]


def _combinations(
    rows: pa.RecordBatch, names: Sequence[str], as_dictionaries: bool
) -> tuple[list[pa.Array], NDArray[np.int64]]:
    """The values that occur together in the named columns, and how often."""
    columns = [rows.column(name) for name in names]
    if len(columns) != 1:
        cells = columns if as_dictionaries else [column.dictionary_decode() for column in columns]
        return cells, np.ones(rows.num_rows, np.int64)
    counts = occurrences(columns[0])
    used = counts > 0
    return [columns[0].dictionary if used.all() else columns[0].dictionary.filter(to_arrow(used))], counts[used]


def _count_cells(tally: CellCount, values: list[pa.Array], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    cell = np.asarray(tally.cell_of(*values)).astype(np.int64, copy=False)
    inside = (cell >= 0) & (cell < tally.size)
    return np.bincount(cell[inside], counts[inside], tally.size).astype(np.int64)


def _count_labels(tally: LabelCount, values: list[pa.Array], counts: NDArray[np.int64]) -> CountedLabels:
    """One batch's counts by label. A label may repeat until the batches are merged."""
    labels = tally.label_of(*values).cast(pa.string())
    if labels.null_count:
        return CountedLabels(labels.drop_null(), counts[to_numpy(labels.is_valid())])
    return CountedLabels(labels, counts)


def _count_people(tally: LabelCount, rows: pa.RecordBatch, people: NDArray[np.int64], units: int) -> CountedLabels:
    if len(tally.columns) == 1:
        cells = rows.column(tally.column)
        labels = tally.label_of(cells.dictionary).take(cells.indices)
    else:
        labels = tally.label_of(*_combinations(rows, tally.columns, tally.as_dictionaries)[0])
    distinct = pc.dictionary_encode(labels.cast(pa.string()).drop_null())
    size = max(1, len(distinct.dictionary))
    pairs = np.unique(people[to_numpy(labels.is_valid())] * size + to_numpy(distinct.indices))
    owners, numbers = np.divmod(pairs, size)
    held = np.bincount(owners)[owners]
    weights = np.array([math.isqrt(units**2 // max(1, count)) for count in range(held.max(initial=0) + 1)])
    return CountedLabels(distinct.dictionary, np.bincount(numbers, weights[held]).astype(np.int64))


class _LabelSum:
    """Adds label counts. It keeps plain arrays, not a hash table, which for a column of IDs would be far larger."""

    def __init__(self) -> None:
        self._labels: list[pa.Array] = []
        self._counts: list[NDArray[np.integer]] = []
        self._held = 0
        self._merge_above = _MERGE_ABOVE

    def add(self, piece: CountedLabels) -> None:
        self._labels.append(piece.labels)
        self._counts.append(piece.counts.astype(np.min_scalar_type(piece.counts.max(initial=0))))
        self._held += len(piece.labels)
        if self._held > self._merge_above:
            self._compact()

    def _compact(self) -> None:
        before = self._held
        merged = self.merge(1)
        self._labels, self._counts, self._held = [merged.labels], [merged.counts], len(merged.labels)
        # Where merging gains little, as among IDs, the next merge waits much longer.
        self._merge_above = max(_MERGE_ABOVE, self._held * (4 if self._held < 0.9 * before else 32))

    def merge(self, at_least: int) -> CountedLabels:
        def merge_share(share: tuple[pa.Array, list[NDArray[np.intp]]]) -> tuple[pa.Array, NDArray[np.int64]]:
            weights = np.concatenate([piece[chosen] for piece, chosen in zip(self._counts, share[1], strict=True)])
            distinct = pc.dictionary_encode(share[0])
            sums = np.bincount(to_numpy(distinct.indices), weights).astype(np.int64)
            return distinct.dictionary.filter(to_arrow(sums >= at_least)), sums[sums >= at_least]

        merged = [(strings([]), np.zeros(0, np.int64)), *overlapped(merge_share, shares(self._labels))]
        labels, counts = zip(*merged, strict=True)
        return CountedLabels(pa.concat_arrays(labels), np.concatenate(counts))
