"""The steward's `--totals`, checked before anything is spent.

Each column is cut into *atoms*: its labels, or the stretches of whole numbers that no band divides. A table of totals
gives each atom a *level*, and each combination of levels a count. What it does not list has the count 0.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from emwem._checks import nearest_hint
from emwem.coding.columns import BLANK_LABEL, LabelColumn, Verdict
from emwem.coding.ordered import Bins, Modelled, OrderedColumn
from emwem.coding.requests import Encoding
from emwem.coding.text import Integers
from emwem.errors import RefusedError
from emwem.schema import Codebook, Schema
from emwem.schema.outline import outline
from emwem.totals.joint import Margin, solved
from emwem.totals.reading import Listed, band_of, declared_by, describe

MAX_TABLES, MAX_CELLS, MAX_ROWS = 50, 1_000_000, 5_000_000
_NEVER = -1


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    levels: dict[str, Integers]
    """For each of its columns, each atom's level."""
    counts: Integers
    """With an axis for each column."""

    def margin(self, atoms: dict[str, Integers]) -> Margin:
        """For rows, or cells, with these atoms."""
        places = np.ravel_multi_index([each[atoms[name]] for name, each in self.levels.items()], self.counts.shape)
        return Margin(np.asarray(places), self.counts.ravel())


@dataclass(frozen=True, eq=False)
class Joint:
    """Tables that are linked by shared columns, and the combinations of atoms that a row may have in those."""

    tables: tuple[Table, ...]
    shape: dict[str, int]
    cells: Integers
    """Ascending positions among all the combinations."""

    @functools.cached_property
    def atoms(self) -> dict[str, Integers]:
        return dict(zip(self.shape, np.unravel_index(self.cells, tuple(self.shape.values())), strict=True))

    @property
    def margins(self) -> list[Margin]:
        return [table.margin(self.atoms) for table in self.tables]

    @functools.cached_property
    def witness(self) -> Integers | None:
        """One joint table that has all the totals."""
        return solved(np.ones(len(self.cells)), self.margins, np.random.default_rng(0)) if len(self.cells) else None

    def cell_of(self, atoms: dict[str, Integers]) -> Integers:
        """Each row's position in `cells`, or one past the last."""
        lookup = np.full(math.prod(self.shape.values()), len(self.cells))
        lookup[self.cells] = np.arange(len(self.cells))
        return np.asarray(
            lookup[np.ravel_multi_index([atoms[name] for name in self.shape], tuple(self.shape.values()))]
        )


@dataclass(frozen=True, eq=False)
class Totals:
    schema: Schema
    """With what the totals declare."""
    columns: dict[str, Modelled]
    """Their codes are the atoms."""
    tables: tuple[Table, ...]
    joints: tuple[Joint, ...]

    @classmethod
    def checked(cls, texts: Sequence[tuple[str, pa.Table]], schema: Schema) -> Self:
        """From each table's name and text."""
        if len(texts) > MAX_TABLES:
            raise RefusedError(f"The limit for --totals is {MAX_TABLES} tables.")
        listed = [Listed.of(source, text, schema) for source, text in texts]
        schema = declared_by(listed, schema)
        names = dict.fromkeys(name for each in listed for name in each.labels)
        columns = {name: _atoms(name, schema) for name in schema.columns if name in names}
        tables = tuple(_table(each, columns) for each in listed)
        for first, second in itertools.combinations(tables, 2):
            _check_agreement(first, second, columns)
        rules = Codebook(tuple(columns.values()), schema.rules, dict.fromkeys(set(schema.columns) - set(columns), ""))
        return cls(schema, columns, tables, tuple(_joint(group, rules) for group in _linked(tables)))

    @property
    def total(self) -> int:
        return int(self.tables[0].counts.sum())

    @property
    def encoding(self) -> Encoding:
        return Encoding(tuple(self.columns.values()))

    def empty_cells(self) -> list[tuple[tuple[int, ...], Integers]]:
        """For each table: its columns' positions in `encoding`, and 1 for each cell of atoms that has no rows."""
        names = list(self.columns)
        return [
            (
                tuple(map(names.index, table.levels)),
                (table.counts[np.ix_(*table.levels.values())] == 0).astype(np.int64),
            )
            for table in self.tables
        ]

    def rows(self, asked: int | None, is_weighted: bool) -> int | None:
        """How many synthetic rows to make. With weights, any number can add up to the totals."""
        wanted = asked if is_weighted else self.total
        if asked not in (None, wanted) or wanted == 0:
            raise RefusedError(f"The totals add up to {self.total:,}, which {asked:,} rows cannot. Leave out --rows.")
        if wanted is not None and wanted > MAX_ROWS:
            remedy = "Give fewer --rows" if is_weighted else "If they are a population's, give --weight"
            raise RefusedError(f"The limit for matching totals is {MAX_ROWS:,} rows, not {wanted:,}. {remedy}.")
        return wanted


def _atoms(name: str, schema: Schema) -> Modelled:
    column = outline(name, spec := schema.columns[name])
    assert column is not None
    if isinstance(column, LabelColumn):
        return column
    starts = (edge for edge in spec.edges if isinstance(edge, int) and column.low < edge <= column.high)
    lows = (column.low, *sorted(starts))
    highs = (*(low - 1 for low in lows[1:]), column.high)
    bins = Bins(lows=lows, highs=highs, weights=(1.0,) * len(lows), starts=tuple(range(len(lows))))
    return column.model_copy(update={"bins": bins})


def _table(listed: Listed, columns: dict[str, Modelled]) -> Table:
    names = [name for name in columns if name in listed.labels]
    levels, of_lines = zip(*(_levels(listed, columns[name]) for name in names), strict=True)
    shape, lines = tuple(int(each.max()) + 1 for each in levels), np.array(of_lines)
    _check_size({name: columns[name].size for name in names})

    def line(at: int) -> str:
        return f"In {listed.source}: {describe({name: listed.labels[name][at].as_py() for name in names})}"

    for axis, at in np.argwhere((lines == _NEVER) & (listed.counts > 0))[:1]:
        column, label = columns[names[axis]], listed.labels[names[axis]][at].as_py()
        hint = nearest_hint(label, column.labels) if label and isinstance(column, LabelColumn) else ""
        raise RefusedError(f"{line(at)} has a count, but the schema does not allow that {column.name}.{hint}")
    kept = np.flatnonzero((lines != _NEVER).all(axis=0))
    cells = np.ravel_multi_index(tuple(lines[:, kept]), shape)
    if (twice := np.flatnonzero(np.bincount(cells)[cells] > 1)).size:
        raise RefusedError(f"{line(kept[twice[0]])} is listed twice. Keep one line.")
    counts = np.zeros(math.prod(shape), np.int64)
    counts[cells] = listed.counts[kept]
    return Table(listed.source, dict(zip(names, levels, strict=True)), counts.reshape(shape))


def _levels(listed: Listed, column: Modelled) -> tuple[Integers, Integers]:
    """The level of each atom, and of each line."""
    cells = listed.labels[column.name]
    blank = _NEVER if column.blank_code is None else column.blank_code
    if not isinstance(column, OrderedColumn):
        codes, verdicts = column.read(cells)
        return np.arange(column.size), np.select(
            [verdicts == Verdict.FITS, verdicts == Verdict.BLANK], [codes, blank], _NEVER
        )
    # A level is first named by its lowest atom.
    (lows, highs), firsts, bands = column.bins.ranges(), {"": blank}, dict[int, tuple[int, int]]()
    for label in dict.fromkeys(filter(None, cells.to_pylist())):
        low, high = band_of(label) or (None, None)
        inside = np.flatnonzero(
            (lows >= (column.low if low is None else low)) & (highs <= (column.high if high is None else high))
        ).tolist()
        firsts[label] = inside[0] if inside else _NEVER
        if any(bands.setdefault(atom, (inside[0], inside[-1])) != (inside[0], inside[-1]) for atom in inside):
            raise RefusedError(f"In {listed.source}: the band {label!r} of {column.name!r} overlaps another.")
    levels = np.unique([bands.get(atom, (atom,))[0] for atom in range(column.size)], return_inverse=True)[1]
    return levels, np.append(levels, _NEVER)[[firsts[label] for label in cells.to_pylist()]]


def _check_size(shape: dict[str, int]) -> None:
    if (cells := math.prod(shape.values())) > MAX_CELLS:
        raise RefusedError(
            f"The totals link {', '.join(map(repr, shape))}, which have {cells:,} combinations. The limit is "
            f"{MAX_CELLS:,}. Leave out a table or a column."
        )


def _check_agreement(first: Table, second: Table, columns: dict[str, Modelled]) -> None:
    """Of their sums, and of their margins on the columns that both cut alike."""
    alike = [name for name, each in first.levels.items() if np.array_equal(each, second.levels.get(name, ()))]
    for names in ([], alike):
        one, other = (
            table.counts.sum(tuple(at for at, name in enumerate(table.levels) if name not in names))
            for table in (first, second)
        )
        if not np.array_equal(one, other):
            cell = tuple(np.argwhere(one != other)[0]) if names else ()
            what = _cell(first, dict(zip(names, cell, strict=True)), columns) if names else "all the rows"
            raise RefusedError(
                f"The totals contradict each other: {first.source} gives {one[cell]:,} for {what}, and "
                f"{second.source} gives {other[cell]:,}."
            )


def _cell(table: Table, levels: dict[str, int], columns: dict[str, Modelled]) -> str:
    labels = {}
    for name, level in levels.items():
        first, last = (columns[name].code_labels[at] for at in np.flatnonzero(table.levels[name] == level)[[0, -1]])
        labels[name] = first if first == last else f"{first.split(' to ')[0]} to {last.split(' to ')[-1]}"
    return describe({name: "" if label == BLANK_LABEL else label for name, label in labels.items()})


def _linked(tables: Sequence[Table]) -> list[list[Table]]:
    groups: list[list[Table]] = []
    for table in tables:
        tied = [group for group in groups if any(each.levels.keys() & table.levels.keys() for each in group)]
        groups = [*(group for group in groups if group not in tied), [*itertools.chain(*tied), table]]
    return groups


def _joint(tables: list[Table], rules: Codebook) -> Joint:
    shape = {name: each.size for name, each in rules.modelled.items() if any(name in t.levels for t in tables)}
    _check_size(shape)
    every = Joint(tuple(tables), shape, np.arange(math.prod(shape.values())))
    lawful = np.ones(len(every.cells), bool)
    for forbidden in rules.forbidden:
        if set(names := [rules.domain.names[at] for at in forbidden.columns]) <= set(shape):
            lawful &= ~forbidden.cells[tuple(every.atoms[name] for name in names)]
    allowed = lawful.copy()
    for table, (places, counts) in zip(tables, every.margins, strict=True):
        allowed &= counts[places] > 0
        for at in np.flatnonzero((counts > 0) & (np.bincount(places, lawful, len(counts)) == 0))[:1]:
            levels = dict(zip(table.levels, map(int, np.unravel_index(at, table.counts.shape)), strict=True))
            raise RefusedError(
                f"In {table.source}: {_cell(table, levels, rules.modelled)} has a count, but breaks a rule."
            )
    if (joint := Joint(tuple(tables), shape, np.flatnonzero(allowed))).witness is None:
        raise RefusedError(
            f"No table was found that has all the totals of {', '.join(table.source for table in tables)}"
            f"{'' if lawful.all() else ' and obeys the rules'}. They seem to contradict each other. Leave one out."
        )
    return joint
