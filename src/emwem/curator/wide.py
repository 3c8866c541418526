"""Wide rows: some of each person's rows in one table, with their ancestors' cells and numbers of children.

Every lookup follows the links that gave the row its person, so a person's wide rows depend on that person alone, and
there are no more of them than the cap. They are then like the capped rows of one table.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.context import Wide, WideColumn, positions_among_siblings
from emwem.coding.requests import Encoding
from emwem.coding.text import Flags, Integers, dictionary, strings, to_arrow, to_numpy
from emwem.curator.pieces import coded_in_order
from emwem.readers.cap import ranks_of
from emwem.readers.links import MemberTable
from emwem.schema.tables import TableSpec


@dataclass(eq=False)
class WidePiece:
    """Of some whole people."""

    request: Wide
    specs: Mapping[str, TableSpec]
    tables: Mapping[str, MemberTable]
    cap: int | None
    """With it, a parent keeps its first so many children."""
    _beside: dict[WideColumn, tuple[Integers, pa.Array]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        table = self.tables[name := self.request.table]
        chosen, members = self._within_cap(), table.members
        chosen[chosen] = ranks_of(members.people[chosen], members.hashes[chosen], self.request.max_rows) < (
            self.request.max_rows
        )
        self._chosen, self._places = table.only(chosen), {name: np.flatnonzero(chosen)}
        while (parent := self.specs[name].parent) is not None:
            self._places[parent], name = self.tables[name].members.parents[self._places[name]], parent

    def total(self, names: Sequence[str], sums: Callable[[pa.RecordBatch], Integers], size: int) -> Integers:
        others, total, start = {each.name: each for each in self.request.beside}, np.zeros(size, np.int64), 0
        for rows in self._chosen.rows():
            at, start = slice(start, start + rows.num_rows), start + rows.num_rows
            columns = [self._cells(others[name], at) if name in others else rows.column(name) for name in names]
            total += sums(pa.record_batch(columns, names=list(names)))
        return total

    def _within_cap(self) -> Flags:
        name, order = self.request.table, self.request.order
        table = self.tables[name]
        if self.cap is None or self.specs[name].parent is None:
            return np.ones(len(table.members.rows), np.bool_)
        encoding, parents = Encoding(() if order is None else (order,)), table.members.parents
        ascending = coded_in_order(table, encoding, self.specs[name].order, parents)[2]
        return np.asarray((positions_among_siblings(parents[ascending]) < self.cap)[np.argsort(ascending)])

    def _cells(self, column: WideColumn, at: slice) -> pa.Array:
        if column not in self._beside:
            entries, text = self._counted(column) if column.child else _held(self.tables[column.table], column.column)
            self._beside[column] = entries[self._places[column.table]].astype(np.min_scalar_type(len(text))), text
        entries, text = self._beside[column]
        return dictionary(entries[at], text)

    def _counted(self, column: WideColumn) -> tuple[Integers, pa.Array]:
        parents = len(self.tables[column.table].members.rows)
        counts = np.bincount(self.tables[column.child].members.parents, minlength=parents).clip(0, self.cap)
        return counts, to_arrow(np.arange(counts.max(initial=0) + 1)).cast(pa.string())


def _held(table: MemberTable, name: str) -> tuple[Integers, pa.Array]:
    """For each member, the position of its cell among the column's distinct ones; and those."""
    parts = [rows.column(name) for rows in table.rows()]
    distinct = pc.dictionary_encode(pa.concat_arrays([strings([]), *(each.dictionary for each in parts)]))
    starts = np.cumsum([0, *(len(each.dictionary) for each in parts)])
    entries = (to_numpy(each.indices) + start for each, start in zip(parts, starts[:-1], strict=True))
    return to_numpy(distinct.indices)[np.concatenate([np.zeros(0, np.int64), *entries])], distinct.dictionary
