"""Coded people in pieces, each of which holds whole people, and a table of context rows that is counted piece by piece.

Every count is a sum over people, so it is the same however they are divided, on one machine or in Spark.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.coding.context import NO_TIME, Context, Feature, Rows, positions_among_siblings
from emwem.coding.limits import MAX_UNITS
from emwem.coding.ordered import OrderedColumn
from emwem.coding.requests import Encoding
from emwem.coding.respelling import Respelling
from emwem.coding.text import Integers, to_numpy
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal, count
from emwem.readers.cap import ranks_of
from emwem.readers.links import MemberTable, Total
from emwem.readers.table import OfCodedPeople
from emwem.schema.tables import TableSpec

_ROWS_A_PIECE = 2**19
_MAX_ROWS_REMEMBERED = 2**21
"""With more, context rows are built anew for each count."""


class Choice(NamedTuple):
    """Some of a table's context rows. Whether a row is among them follows from its own person's rows."""

    context: Context
    where: tuple[Feature, int] | None = None
    cap: int | None = None
    """Of each person's rows that pass `where`, so many are chosen by hash."""

    def of(self, columns: Sequence[int]) -> "Choice":
        features = tuple(self.context.features[at] for at in columns)
        return self._replace(context=replace(self.context, features=features))


@dataclass(eq=False)
class Piece:
    tree: dict[str, Rows]
    hashes: dict[str, NDArray[np.uint64]]
    remembers: bool
    _table: str | None = None
    _columns: dict[Feature, Codes] = field(default_factory=dict)
    _chosen: dict[object, tuple[Integers, Integers]] = field(default_factory=dict)

    def rows(self, choice: Choice) -> tuple[Codes, Integers]:
        """The context rows, and the person of each."""
        context, where, cap = choice
        if context.table != self._table:
            self._table, self._columns, self._chosen = context.table, {}, {}
        columns, chosen = (self._columns, self._chosen) if self.remembers else ({}, {})
        wanted = (*context.features, *(where[:1] if where else ()))
        if lacking := tuple(each for each in wanted if each not in columns):
            built = replace(context, features=lacking).rows(self.tree)
            if (built.max(axis=1, initial=0) >= [each.size for each in lacking]).any():  # Kernels check no bounds.
                raise ValueError("The context rows do not lie in their domain.")
            columns |= zip(lacking, built, strict=True)
        if (where, cap) not in chosen:
            people = context.people(self.tree)
            at = np.arange(len(people)) if where is None else np.flatnonzero(columns[where[0]] == where[1])
            if cap is not None:
                at = at[ranks_of(people[at], self.hashes[context.table][at], cap) < cap]
            chosen[where, cap] = at, people[at]
        at, people = chosen[where, cap]
        codes = np.empty((len(context.features), len(at)), np.uint16)
        for row, feature in zip(codes, context.features, strict=True):
            row[...] = columns[feature] if len(at) == len(columns[feature]) else columns[feature][at]
        return codes, people


@dataclass(frozen=True, eq=False)
class ContextRows:
    """A `CodedTable`. With `derive`, its columns are those that this makes from each context row by itself."""

    total: Total[Piece]
    choice: Choice
    domain: Domain
    derive: Callable[[Codes], Codes] = lambda codes: codes

    def count(self, marginals: Sequence[Marginal]) -> list[Integers]:
        domain = self.domain

        def counted(codes: Codes, _: Integers) -> Integers:
            return np.concatenate([each.ravel() for each in count(codes, domain, marginals)])

        ends = np.cumsum([domain.cells(marginal) for marginal in marginals])
        parts = np.split(self.total_by_person(counted, int(ends[-1])), ends[:-1])
        return [part.reshape(domain.shape(marginal)) for part, marginal in zip(parts, marginals, strict=True)]

    def total_by_person(self, of_people: OfCodedPeople, size: int) -> Integers:
        choice, derive = self.choice, self.derive  # What goes to Spark's executors must not refer to the table.

        def of_piece(piece: Piece) -> Integers:
            codes, people = piece.rows(choice)
            return of_people(derive(codes), people)

        return self.total(of_piece, size)

    def codes(self) -> Codes:
        raise RefusedError("Context rows are never held all at once.")


def check_modelled(spec: TableSpec, names: Sequence[str]) -> None:
    if {*(spec.link or spec.key)} & {*names}:
        raise ValueError("The columns that tell people apart are never modelled.")


def pieces_of(
    specs: Mapping[str, TableSpec],
    encodings: Mapping[str, Encoding],
    cap: int | None,
    tables: Mapping[str, MemberTable],
) -> list[Piece]:
    """Each row as codes, under its parent and in order.

    `tables` lists each after its parent. With a `cap`, a parent keeps its first so many children.
    """
    tree, hashes, places = {}, {}, dict[str, Integers]()
    for name, table in tables.items():
        spec = specs[name]
        parents = table.members.parents if spec.parent is None else places[spec.parent][table.members.parents]
        codes, times, order = coded_in_order(table, encodings[name], spec.order, parents)
        if any(other.parent == name for other in specs.values()):
            places[name] = np.argsort(order)
        if cap is not None:  # Only a flat file has one, so no row that is cut has children.
            order = order[positions_among_siblings(parents[order]) < cap]
        for column in codes:
            column[: len(order)] = column[order]
        tree[name] = Rows(codes[:, : len(order)], parents[order], None if times is None else times[order])
        hashes[name] = table.members.hashes[order]
    return list(_divided(tree, hashes, specs))


def coded_in_order(
    table: MemberTable, encoding: Encoding, order: str | None, parents: Integers
) -> tuple[Codes, Integers | None, Integers]:
    """The members' codes and times, and the positions that would sort them by parent and then by time.

    Rows with the same time keep the order that they have among their own person's. Hashes take its place in a
    database or a Spark frame, whose order may depend on other people, and in a table without times.
    """
    encode = encoding.encode if table.inference is None else encoding.encode_respelled
    codes = table.encode(encoding.domain.names, encode, encoding.domain).codes()
    times = _times(table, encoding, codes, order)
    ties = [table.members.hashes] * (times is None or table.source.unordered)
    return codes, times, np.lexsort((*ties, parents) if times is None else (*ties, times, parents))


def _divided(
    tree: Mapping[str, Rows], hashes: Mapping[str, NDArray[np.uint64]], specs: Mapping[str, TableSpec]
) -> Iterator[Piece]:
    rows, people = sum(map(len, hashes.values())), len(next(iter(hashes.values())))
    for first, last in pairwise(np.linspace(0, people, 2 + rows // _ROWS_A_PIECE).astype(np.int64).tolist()):
        spans, own = dict[str | None, slice]({None: slice(first, last)}), {}
        for name, (codes, parents, times) in tree.items():
            above = spans[specs[name].parent]
            spans[name] = at = slice(*np.searchsorted(parents, [above.start, above.stop]))
            own[name] = Rows(codes[:, at], parents[at] - above.start, None if times is None else times[at])
        yield Piece(own, {name: hashes[name][spans[name]] for name in own}, rows <= _MAX_ROWS_REMEMBERED)


def _times(table: MemberTable, encoding: Encoding, codes: Codes, order: str | None) -> Integers | None:
    """Each row's place in time: the order column's units, or its codes if it holds labels."""
    if order not in encoding.domain.names:
        return None
    position = encoding.domain.names.index(str(order))
    if not isinstance(column := encoding.modelled[position], OrderedColumn):
        return np.array(codes[position], np.int64)
    # Rows beyond a discovered bound keep their order and their gaps.
    low = column.low if "min" in column.declared else -MAX_UNITS
    high = column.high if "max" in column.declared else MAX_UNITS

    def read(batch: pa.RecordBatch) -> Integers:
        cells = batch.column(0) if table.inference is None else Respelling.of(column)(batch.column(0))
        units = np.clip(column.scale.rounded(column.scale.read(cells.dictionary)[0]), low, high)
        times = np.where(np.isnan(units), NO_TIME, np.nan_to_num(units).astype(np.int64))
        return np.asarray(times[to_numpy(cells.indices)])

    return np.concatenate([np.zeros(0, np.int64), *table.coded_batches([column.name], read)])
