"""Finds whose each row of some linked tables is, by fixed rules.

A person is a key of the root table, with every row that leads to it. Which rows a person has, and which of them stay,
follows from those rows alone:

- A root row with a blank key is dropped, and so is an *orphan*, whose link matches no key.
- Of one person's rows with the same key, one stays, chosen by hash. A table without children keeps them all.
- If two people have a row with the same key, each gets its children. To drop them, or to choose, would let one
  person's key take away another's rows.

Keys are compared in full, as `cap` compares IDs. Numbers are held for each row, but no text beyond the keys.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import overlapped
from emwem.coding.text import Flags, Integers, to_arrow
from emwem.errors import RefusedError
from emwem.readers.cap import hashes_of, keys_of, numbered, ranks_of
from emwem.readers.local import LocalTable, without_gaps
from emwem.readers.source import Batch
from emwem.readers.table import Table

_MOST_COPIES = 100_000
"""More than the table has rows, and than this, mean that a key is no key."""

Part = TypeVar("Part")
Total = Callable[[Callable[[Part], Integers], int], Integers]
"""Adds up a function, which gives so many integers, over parts that each hold whole people."""


class Link(NamedTuple):
    key: tuple[str, ...]
    parent: str | None
    link: tuple[str, ...]


@dataclass(frozen=True)
class Findings:
    """How often each rule applied to a table. Confidential."""

    rows: int
    """As read."""
    blank_keys: int = 0
    orphans: int = 0
    repeated_keys: int = 0
    shared_keys: int = 0
    """Rows whose key another person has too."""
    too_many: int = 0
    largest_family: int = 1


class Members(NamedTuple):
    """The rows of one table that belong to somebody, in the table's order."""

    rows: Integers
    """Their positions in the table. One that belongs to two people stands twice."""
    parents: Integers
    """Positions among the parent table's members. The root's have their own."""
    people: Integers
    """Positions among the root's members."""
    hashes: NDArray[np.uint64]

    def only(self, kept: Flags) -> "Members":
        return Members._make(each[kept] for each in self)


class MemberTable(LocalTable):
    """A table's members. Its people are those of the root, whatever column `capped` is given."""

    def __init__(self, whole: LocalTable, members: Members) -> None:
        def read() -> Iterator[Batch]:
            start = 0
            for batch in whole.source.read():
                first, last = np.searchsorted(members.rows, [start, start + batch.columns.num_rows])
                rows = batch.columns.take(to_arrow(members.rows[first:last] - start))
                yield Batch(rows, replace(batch.irregularities, rows=rows.num_rows))
                start += batch.columns.num_rows

        super().__init__(replace(whole.source, read=read))
        self._whole, self.members = whole, members

    def capped(self, person: str, max_rows: int) -> "MemberTable":
        kept = ranks_of(self.members.people, self.members.hashes, max_rows) < max_rows
        return self if kept.all() else MemberTable(self._whole, self.members.only(kept))

    @functools.cached_property
    def owners(self) -> Integers:
        return without_gaps(self.members.people)


class Families(Protocol):
    """Linked tables whose rows have found their people, wherever they live."""

    @property
    def tables(self) -> Mapping[str, Table]:
        """Each table's members. Their people are those of the root, whatever column `capped` is given."""

    @property
    def findings(self) -> Mapping[str, Findings]: ...

    def prepared(self, prepare: Callable[[Mapping[str, MemberTable]], Sequence[Part]]) -> Total[Part]:
        """Totals over the parts that `prepare` makes of some whole people."""


class LocalFamilies:
    def __init__(self, tables: Mapping[str, LocalTable], links: Mapping[str, Link], max_rows: int) -> None:
        found = linked(tables, links, max_rows)
        self.tables = {name: table for name, (table, _) in found.items()}
        self.findings = {name: findings for name, (_, findings) in found.items()}

    def prepared(self, prepare: Callable[[Mapping[str, MemberTable]], Sequence[Part]]) -> Total[Part]:
        parts = prepare(self.tables)
        return lambda work, size: sum(map(work, parts), np.zeros(size, np.int64))


def linked(
    tables: Mapping[str, LocalTable], links: Mapping[str, Link], max_rows: int
) -> dict[str, tuple[MemberTable, Findings]]:
    """`links` lists each table after its parent. A person keeps at most `max_rows` rows in each."""
    typed = any(table.inference is not None for table in tables.values())
    done: dict[str, tuple[MemberTable, Findings]] = {}
    keys: dict[str, Integers] = {}  # Of each table's members.
    pointers: dict[str, Integers] = {}  # From each row of a table to its parent's key.
    for name, (key, parent, _) in links.items():
        table, children = tables[name], [child for child in links if links[child].parent == name]
        own, *theirs = _key_numbers([(table, key), *((tables[child], links[child].link) for child in children)], typed)
        pointers |= zip(children, theirs, strict=True)
        hashing = functools.partial(hashes_of, typed=table.inference is not None)
        hashes = np.concatenate([np.zeros(0, np.uint64), *overlapped(hashing, table.rows())])
        if parent is None:
            rows = np.flatnonzero(own >= 0)
            members = Members(rows, rows, own[rows], hashes[rows])
            found = Findings(len(own), blank_keys=len(own) - len(rows))
        else:
            pointer = pointers.pop(name)
            rows, parents = _joined(name, pointer, keys[parent])
            members = Members(rows, parents, done[parent][0].members.people[parents], hashes[rows])
            found = Findings(len(own), orphans=len(own) - int(np.count_nonzero(np.diff(rows, prepend=-1))))

        numbers = own[members.rows]
        repeats = (ranks_of(_paired(members.people, numbers + 1), members.hashes, 1) > 0) & (numbers >= 0)
        found = replace(found, repeated_keys=int(repeats.sum()))
        if parent is None or children:
            members, numbers = members.only(~repeats), numbers[~repeats]
            holders = np.bincount(numbers[numbers >= 0])
            found = replace(found, shared_keys=int(holders[holders > 1].sum()))
        if parent is None:
            members = members._replace(parents=np.arange(len(numbers)), people=np.arange(len(numbers)))
        kept = ranks_of(members.people, members.hashes, max_rows) < max_rows
        largest = int(np.bincount(members.people).max(initial=0))
        found = replace(found, too_many=int((~kept).sum()), largest_family=largest)
        done[name], keys[name] = (MemberTable(table, members.only(kept)), found), numbers[kept]
    return done


def _key_numbers(keyed: Sequence[tuple[LocalTable, tuple[str, ...]]], typed: bool) -> list[Integers]:
    """For each row of each table, a number that stands for the key in these columns. -1 if any part is blank."""
    sizes = [table.irregularities().rows for table, _ in keyed]
    numbers = np.full(sum(sizes), -1)
    for part in range(len(keyed[0][1])):
        batches = [keys_of(rows, columns[part], typed) for table, columns in keyed for rows in table.rows()]
        more = numbered(batches)
        numbers = np.where((numbers < 0) | (more < 0), -1, _paired(numbers + 1, more + 1)) if part else more
    return np.split(numbers, np.cumsum(sizes)[:-1])


def _paired(first: Integers, second: Integers) -> Integers:
    """A number for each distinct pair of numbers from 0."""
    return np.unique(first * (second.max(initial=0) + 1) + second, return_inverse=True)[1]


def _joined(name: str, pointers: Integers, keys: Integers) -> tuple[Integers, Integers]:
    """Each row that points to one of `keys`, once for each such key, and that key's position."""
    holders = np.bincount(keys + 1, minlength=pointers.max(initial=-1) + 2)
    starts, matches = (np.cumsum(holders) - holders)[pointers + 1], np.where(pointers < 0, 0, holders[pointers + 1])
    if matches.sum() > len(pointers) + max(len(pointers), _MOST_COPIES):
        raise RefusedError(
            f"Confidential: the rows of table {name!r} link to keys that many people share, so it is unclear whose "
            "they are. Nothing was spent. If keys start again for each person, give `key` and `link` two columns each."
        )
    rows = np.repeat(np.arange(len(pointers)), matches)
    copies = np.arange(len(rows)) - (np.cumsum(matches) - matches)[rows]
    return rows, np.argsort(keys, kind="stable")[starts[rows] + copies]
