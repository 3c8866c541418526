"""The cap on rows per person.

Which of a person's rows stay is a function of that person's rows alone. People are told apart by comparing their IDs
in full, never by a hash, so no collision lets one person displace another's rows. Hashes only rank the rows of one
person: if two of those collide, the tie falls to their order, and still no more than `max_rows` stay.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emwem._kernels import overlapped
from emwem.coding.respelling import as_typed
from emwem.coding.text import PERSON_BLANKS, dictionary, is_blank, strings, to_numpy
from emwem.readers.hashing import mixed, row_hashes, shares
from emwem.readers.source import Batch

_NOBODY = strings(["", *PERSON_BLANKS])
_KEPT, _BLANK, _OVER, _FIRST_OVER = range(4)

Verdicts = NDArray[np.uint8]
"""What becomes of each row of a batch."""


@dataclass(frozen=True)
class People:
    """The person and the hash of each row of a batch."""

    keys: pa.DictionaryArray
    hashes: NDArray[np.uint64]


def person_keys(ids: pa.DictionaryArray) -> pa.DictionaryArray:
    """The IDs without the differences that retyping or a spreadsheet brings; blank where no person is named.

    Taking one person for two would multiply that person's rows, so spellings that may be one ID count as one.
    """
    keys = pc.utf8_lower(ids.dictionary)
    if not to_numpy(pc.string_is_ascii(keys)).all():
        keys = pc.utf8_lower(pc.utf8_normalize(keys, "NFKC"))
    numeric = pc.match_substring_regex(keys, r"^(0[0-9]+|[0-9]+[.,]0*)$")
    keys = pc.replace_with_mask(
        keys, numeric, pc.replace_substring_regex(keys.filter(numeric), r"^0*([0-9]+).*$", r"\1")
    )
    return dictionary(to_numpy(ids.indices), pc.if_else(pc.is_in(keys, _NOBODY), _NOBODY[0], keys))


def keys_of(rows: pa.RecordBatch, column: str, typed: bool) -> pa.DictionaryArray:
    ids = rows.column(column)
    return person_keys(dictionary(to_numpy(ids.indices), as_typed(ids.dictionary)) if typed else ids)


def numbered(keys: Sequence[pa.DictionaryArray]) -> NDArray[np.int64]:
    """A number for each row of these batches, the same just where the keys are, and -1 for a blank one.

    The numbers themselves depend on all the rows, so only their being equal may be used.
    """
    numbers, taken = [np.empty(len(batch.dictionary), np.int64) for batch in keys], 0
    for share, entries in shares([batch.dictionary for batch in keys]):
        distinct = pc.dictionary_encode(share)
        found = to_numpy(distinct.indices).astype(np.int64)
        found = np.where(is_blank(distinct.dictionary)[found], -1, taken + found)
        for number, chosen, part in zip(numbers, entries, _cut_like(found, entries), strict=True):
            number[chosen] = part
        taken += len(distinct.dictionary)
    rows = [number[to_numpy(batch.indices)] for number, batch in zip(numbers, keys, strict=True)]
    return np.concatenate([np.zeros(0, np.int64), *rows])


def hashes_of(rows: pa.RecordBatch, typed: bool) -> NDArray[np.uint64]:
    if typed:
        columns = [dictionary(to_numpy(column.indices), as_typed(column.dictionary)) for column in rows.columns]
        rows = pa.RecordBatch.from_arrays(columns, names=rows.schema.names)
    return row_hashes(rows)


def people_of(batch: Batch, person: str, typed: bool) -> People:
    """If another program `typed` the columns, neither an ID nor a hash may show whether it converted a cell."""
    return People(keys_of(batch.columns, person, typed), hashes_of(batch.columns, typed))


def choose_rows(batches: Iterable[People], max_rows: int) -> list[Verdicts]:
    people = list(batches)
    verdicts = [np.zeros(len(batch.hashes), np.uint8) for batch in people]

    def decide_share(share: tuple[pa.Array, list[NDArray[np.intp]]]) -> tuple[list[NDArray[np.intp]], Verdicts]:
        keys, entries = share
        distinct = pc.dictionary_encode(keys)
        rows, owners = _rows_of_share(people, entries, to_numpy(distinct.indices))
        hashes = np.concatenate([batch.hashes[chosen] for batch, chosen in zip(people, rows, strict=True)])
        decided = _decide(owners, hashes, max_rows)
        decided[is_blank(distinct.dictionary)[owners]] = _BLANK
        return rows, decided

    for rows, decided in overlapped(decide_share, shares([batch.keys.dictionary for batch in people])):
        for verdict, chosen, part in zip(verdicts, rows, _cut_like(decided, rows), strict=True):
            verdict[chosen] = part
    return verdicts


def apply_verdicts(batch: Batch, verdicts: Verdicts) -> Batch:
    counts = np.bincount(verdicts, minlength=4).tolist()
    found = replace(
        batch.irregularities,
        blank_person_rows=counts[_BLANK],
        capped_rows=counts[_OVER] + counts[_FIRST_OVER],
        capped_people=counts[_FIRST_OVER],
    )
    return Batch(batch.columns, found).only(verdicts == _KEPT)


def _cut_like(values: NDArray[np.integer], pieces: list[NDArray[np.intp]]) -> list[NDArray[np.integer]]:
    return np.split(values, np.cumsum([len(piece) for piece in pieces])[:-1])


def _rows_of_share(
    people: list[People], entries: list[NDArray[np.intp]], numbers: NDArray[np.int32]
) -> tuple[list[NDArray[np.intp]], NDArray[np.int32]]:
    """Each batch's rows that hold one of its dictionary's `entries`, and the number of each such row's person."""
    rows, owners = [], []
    for batch, chosen, part in zip(people, entries, _cut_like(numbers, entries), strict=True):
        number_of_entry = np.full(len(batch.keys.dictionary), -1, np.int32)
        number_of_entry[chosen] = part
        owner = number_of_entry[to_numpy(batch.keys.indices)]
        rows.append(np.flatnonzero(owner >= 0))
        owners.append(owner[rows[-1]])
    return rows, np.concatenate(owners)


def _decide(owners: NDArray[np.int32], hashes: NDArray[np.uint64], max_rows: int) -> Verdicts:
    rank = ranks_of(owners, hashes, max_rows)
    return np.select([rank > max_rows, rank == max_rows], [_OVER, _FIRST_OVER], _KEPT).astype(np.uint8)


def ranks_of(owners: NDArray[np.integer], hashes: NDArray[np.uint64], max_rows: int) -> NDArray[np.int64]:
    """Each row's place in a random order of its owner's rows. All are 0 where the owner has at most `max_rows`."""
    ranks = np.zeros(len(owners), np.int64)
    rows = np.flatnonzero(np.bincount(owners)[owners] > max_rows)
    rows = rows[np.lexsort((hashes[rows], owners[rows]))]
    owners, hashes = owners[rows], hashes[rows]
    new_person = np.diff(owners, prepend=-1) != 0
    # Each copy of a row gets its own rank, or nine copies would be no likelier to stay than a single row.
    copy = _place_in_run(new_person | (hashes != np.roll(hashes, 1)))
    tickets = mixed(hashes + copy.astype(np.uint64))
    rows = rows[np.lexsort((tickets, owners))]
    ranks[rows] = _place_in_run(new_person)
    return ranks


def _place_in_run(starts: NDArray[np.bool_]) -> NDArray[np.intp]:
    positions = np.arange(len(starts))
    return positions - np.maximum.accumulate(np.where(starts, positions, 0))
