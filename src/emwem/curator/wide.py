"""Wide rows: some of each person's rows in one table, with their ancestors' cells and numbers of children.

Every lookup follows the links that gave the row its person, so a person's wide rows depend on that person alone. So
does their order, which is by time or else by hash. There are no more of them than the cap, so they are like the capped
rows of one table.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.context import Wide, WideColumn, positions_among_siblings
from emwem.coding.requests import Encoding
from emwem.coding.text import Integers, dictionary, strings, to_arrow, to_numpy
from emwem.curator.pieces import check_modelled, coded_in_order
from emwem.marginals.people import blocks_of_people
from emwem.readers.cap import ranks_of
from emwem.readers.links import Families, MemberTable
from emwem.readers.table import OfFamilies
from emwem.schema.tables import TableSpec

_ROWS_AT_ONCE = 2**18


class WideRows:
    """A `moments.Totalling`. With a `cap`, a parent keeps its first so many children."""

    def __init__(self, families: Families, specs: Mapping[str, TableSpec], request: Wide, cap: int | None) -> None:
        # Along any other link, a count would be of another person's children.
        if any(each.child and specs[each.child].parent != each.table for each in request.beside):
            raise ValueError("Wide rows follow the tables' own links.")
        self._specs, self._request = specs, request
        self._total = families.prepared(lambda tables: [_Piece.of(request, specs, tables, cap)])

    def total(self, columns: Sequence[str], sums: Callable[[pa.RecordBatch], Integers], size: int) -> Integers:
        return self.total_of_people(columns, lambda rows, _: sums(rows), size)

    def total_of_people(self, columns: Sequence[str], sums: OfFamilies, size: int) -> Integers:
        beside = {each.name: each for each in self._request.beside}
        wanted = [beside.get(name, WideColumn(name, self._request.table, name)) for name in columns]
        for each in wanted:
            check_modelled(self._specs[each.table], [each.column])
        return self._total(lambda piece: piece.total(wanted, sums, size), size)


@dataclass(frozen=True, eq=False)
class _Piece:
    """The wide rows of some whole people, grouped by person."""

    tables: Mapping[str, MemberTable]
    cap: int | None
    places: dict[str, Integers]
    """Each row's position among the members of its own table, and of each one above it up to the root."""
    cells: dict[WideColumn, pa.DictionaryArray]
    """Those that have been read."""

    @classmethod
    def of(
        cls, request: Wide, specs: Mapping[str, TableSpec], tables: Mapping[str, MemberTable], cap: int | None
    ) -> "_Piece":
        members, name = tables[request.table].members, request.table
        encoding = Encoding(() if request.order is None else (request.order,))
        at = coded_in_order(tables[name], encoding, specs[name].order, members.people)[2]
        if cap is not None and specs[name].parent is not None:  # Only a flat file has one, so a parent is a person.
            at = at[positions_among_siblings(members.parents[at]) < cap]
        places = {name: at[ranks_of(members.people[at], members.hashes[at], request.max_rows) < request.max_rows]}
        while (parent := specs[name].parent) is not None:
            places[parent], name = tables[name].members.parents[places[name]], parent
        return cls(tables, cap, places, {})

    def total(self, columns: Sequence[WideColumn], sums: OfFamilies, size: int) -> Integers:
        for table in {each.table for each in columns}:
            self._read(table, [each for each in columns if each.table == table and each not in self.cells])
        people, total = list(self.places.values())[-1], np.zeros(size, np.int64)
        for start, stop in blocks_of_people(people, _ROWS_AT_ONCE):
            rows = pa.record_batch({each.name: _used(self.cells[each][start:stop]) for each in columns})
            total += sums(rows, people[start:stop] - people[start])
        return total

    def _read(self, table: str, columns: Sequence[WideColumn]) -> None:
        at, names = self.places[table], [each.column for each in columns if not each.child]
        batches = [rows.select(names) for rows in self.tables[table].rows()] if names else []
        for each in columns:
            if not each.child:
                self.cells[each] = _joined([rows.column(each.column) for rows in batches]).take(to_arrow(at))
                continue
            counts = np.bincount(self.tables[each.child].members.parents, minlength=at.max(initial=0) + 1)
            counts = counts[at].clip(0, self.cap)
            self.cells[each] = dictionary(counts, to_arrow(np.arange(counts.max(initial=0) + 1)).cast(pa.string()))


def _joined(parts: Sequence[pa.DictionaryArray]) -> pa.DictionaryArray:
    distinct = pc.dictionary_encode(pa.concat_arrays([strings([]), *(each.dictionary for each in parts)]))
    starts = np.cumsum([0, *(len(each.dictionary) for each in parts)])
    entries = (to_numpy(each.indices) + start for each, start in zip(parts, starts[:-1], strict=True))
    return dictionary(to_numpy(distinct.indices)[np.concatenate([starts[:0], *entries])], distinct.dictionary)


def _used(cells: pa.DictionaryArray) -> pa.DictionaryArray:
    """Without the entries of other batches, which each would read again."""
    used = pc.dictionary_encode(cells.indices)
    return dictionary(to_numpy(used.indices), cells.dictionary.take(used.dictionary))
