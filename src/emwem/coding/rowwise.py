"""A query on the exact values of rows: each row's group, among a public list, and its value.

Every step works element by element on arrays and masks its errors, so a row's cell and value depend on that row alone,
and no row raises.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from emwem.coding.columns import Drawn, LabelColumn, Verdict
from emwem.coding.ordered import Columns, Modelled, OrderedColumn
from emwem.coding.respelling import Respelling
from emwem.coding.text import Floats, Integers, to_numpy
from emwem.sql import Box, Condition, Formula, Query, tree
from emwem.sql.functions import CYCLES, FUNCTIONS, Span

UNKNOWN = -1
"""The units of a label that is neither published nor pooled."""
_MAX_LISTED = 200_000
_WHOLE = ("floor", "ceil", "trunc", "nearest even", "year", "isoyear", "months", "start of day", "band", *CYCLES)


@dataclass(frozen=True, eq=False)
class Grouping:
    """A group's values. A plain column's are its codes, or its units from `low` to `high`, a blank and its words."""

    formula: Formula
    size: int
    values: Floats | None
    """Ascending, for any other formula. A blank comes after them."""


@dataclass(frozen=True, eq=False)
class RowQuery:
    modelled: tuple[Modelled, ...]
    """Those that it reads: at least one, so that rows can be counted."""
    where: Condition | None
    groups: tuple[Grouping, ...]
    value: Formula | None
    is_count: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.modelled)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(group.size for group in self.groups)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, batch: pa.RecordBatch, respelled: bool = False) -> tuple[Integers, Floats]:
        """As `of_rows`, for rows of text. A frame's are `respelled`."""
        rows = {column.name: exact(column, batch.column(column.name), respelled) for column in self.modelled}
        return self.of_rows(rows, batch.num_rows)

    def of_rows(self, rows: Mapping[str, Drawn], count: int) -> tuple[Integers, Floats]:
        """Each row's cell, or -1 if it is not aggregated, and its finite value. That is 1 for a count."""
        cells, values = self.cells_of(rows, count), np.ones(count)
        if self.where is not None:
            cells = np.where(self.where.outcomes(self._boxes(self.where.columns, rows)).can_be_true, cells, -1)
        if self.value is not None:
            if (name := self.value.name) is not None and self.is_count:
                values = np.where(rows[name].blank, np.nan, values)
            else:
                values = values * self._value(self.value, rows)
        counted = (cells >= 0) & np.isfinite(values)
        return np.where(counted, cells, -1), np.where(counted, 1.0 if self.is_count else values, 0.0)

    def cells_of(self, rows: Mapping[str, Drawn], count: int) -> Integers:
        """Each row's cell by its groups alone, or -1 if one of them is not listed."""
        cells, listed = np.zeros(count, np.int64), np.ones(count, bool)
        for group in self.groups:
            places = self._places(group, rows)
            listed &= (places >= 0) & (places < group.size)
            cells = cells * group.size + np.clip(places, 0, group.size - 1)
        return np.where(listed, cells, -1)

    def _places(self, group: Grouping, rows: Mapping[str, Drawn]) -> Integers:
        if group.values is not None:
            values, known = self._value(group.formula, rows), np.append(group.values, np.nan)
            at = np.searchsorted(group.values, values)
            return np.where(np.isnan(values), len(group.values), np.where(known[at] == values, at, -1))
        column = self._by_name[group.formula.name or ""]
        units, blank = drawn = rows[column.name]
        if isinstance(column, LabelColumn):
            return column.codes_of(drawn)
        nulls = column.high - column.low + 1 + column.codes_of(drawn) - column.value_codes
        return np.where(blank, nulls, np.where(units > column.high, -1, units - column.low))

    def _value(self, formula: Formula, rows: Mapping[str, Drawn]) -> Floats:
        return formula.span(self._boxes(tuple(column.name for column in formula.columns), rows)).low

    def _boxes(self, names: tuple[str, ...], rows: Mapping[str, Drawn]) -> dict[str, Box]:
        return {name: point_box(self._by_name[name], rows[name]) for name in names}

    @functools.cached_property
    def _by_name(self) -> Columns:
        return {column.name: column for column in self.modelled}


def point_box(column: Modelled, rows: Drawn) -> Box:
    units = np.where(rows.blank, 0, rows.units)
    values = (
        column.scale.values(units) if isinstance(column, OrderedColumn) else column.box(units, units, rows.blank).low
    )
    return Box(values, values, rows.blank)


def distinct_texts(cells: pa.Array) -> tuple[pa.Array, Integers]:
    """Each distinct text, so that it is read once, and each row's place among them."""
    cells = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    return cells.dictionary.cast(pa.string()), to_numpy(cells.indices)


def distinct_cells(column: Modelled, cells: pa.Array, respell: bool) -> tuple[pa.Array, Integers]:
    """As `distinct_texts`, respelled if they are a frame's."""
    text, of_rows = distinct_texts(cells)
    return Respelling.of(column)(text) if respell else text, of_rows


def read_values(column: OrderedColumn, batch: pa.RecordBatch, respell: bool) -> Floats:
    """Each row's value, neither rounded nor clamped. NaN is a blank."""
    distinct, of_rows = distinct_cells(column, batch.column(column.name), respell)
    return column.scale.read(distinct)[0].take(of_rows)


def read_codes(column: Modelled, batch: pa.RecordBatch, respell: bool) -> Integers:
    """Each row's code, for a column that is read alone."""
    distinct, of_rows = distinct_cells(column, batch.column(column.name), respell)
    return column.read(distinct).codes.take(of_rows)


def exact(column: Modelled, cells: pa.Array, respelled: bool) -> Drawn:
    """Cells as values, not bins. Only declared bounds clamp them, and a blank stays one even without a code."""
    text, at = distinct_cells(column, cells, respelled)
    if isinstance(column, LabelColumn):
        codes, verdicts = column.read(text)
        is_lost = (verdicts == Verdict.UNFIT) & (column.pooled is None)
        is_open = column.kind == "category" and "values" not in column.declared
        drawn = Drawn(np.where(is_lost, UNKNOWN, codes), (verdicts == Verdict.BLANK) | (is_lost & (not is_open)))
    else:
        units, (least, greatest) = column.scale.rounded(column.scale.read(text)[0]), column.scale.limits
        least = column.low if "min" in column.declared else least
        greatest = column.high if "max" in column.declared else greatest
        whole = np.clip(np.nan_to_num(units), least, greatest).astype(np.int64)
        drawn = Drawn(column.with_words(whole, np.isnan(units), text), np.isnan(units))
    return Drawn(drawn.units[at], drawn.blank[at])


def row_query(query: Query, columns: Columns, max_cells: int) -> RowQuery | None:
    """The query with pooled labels as they are published, or None if its groups are too many to list."""
    query, groups = tree.as_published(query), []
    for formula in query.groups:
        if formula.name is None:
            if (values := listed(formula.root, columns)) is None:
                return None
            groups.append(Grouping(formula, len(values) + 1, values))
        elif isinstance(column := columns[formula.name], LabelColumn):
            groups.append(Grouping(formula, column.value_codes + 1, None))
        else:
            groups.append(Grouping(formula, column.high - column.low + 2 + len(column.words), None))
    if math.prod(group.size for group in groups) > max_cells:
        return None
    formulas = (*query.groups, *([query.value] if query.value else ()))
    names = {*(query.where.columns if query.where else ()), *(c.name for each in formulas for c in each.columns)}
    read = tuple(column for name, column in columns.items() if name in names) or tuple(columns.values())[:1]
    return RowQuery(read, query.where, tuple(groups), query.value, query.aggregate == "count")


def whole_span(formula: Formula, columns: Columns) -> Span:
    """Limits on a formula's value while each column lies within its bounds. A label may give any of its values."""

    def unlabelled(item: object) -> tree.Item | None:
        if isinstance(item, tree.Case):
            return tree.Case(
                tuple((tree.Undecided(()), tree.rewritten(value, unlabelled)) for _, value in item.branches)
            )
        if isinstance(item, tree.Recoded | tree.Column):
            values = _ends(item, columns)
            ends = (np.min(values), np.max(values)) if len(values) else ()
            return tree.Case(tuple((tree.Undecided(()), tree.Constant(float(end))) for end in ends))
        return None

    return Formula.of(tree.rewritten(formula.root, unlabelled)).span({})


def _ends(node: tree.Recoded | tree.Column, columns: Columns, every: bool = False) -> Floats:
    """The values that a column gives: `every` one, or at least the least and the greatest."""
    if isinstance(node, tree.Recoded):
        return np.array(node.values, np.float64)
    column = columns[node.name]
    if isinstance(column, LabelColumn):
        units = np.arange(column.value_codes)
    else:
        units = np.arange(column.low, column.high + 1) if every else np.array([column.low, column.high])
    values = Formula.of(node).span({node.name: point_box(column, Drawn(units, np.zeros(len(units), bool)))}).low
    return values[~np.isnan(values)]


def listed(node: tree.Expression, columns: Columns) -> Floats | None:
    """Every value that an expression can have within its columns' bounds, ascending, unless they are too many."""
    parts: list[Floats | None]
    match node:
        case tree.Constant(value):
            return np.array([value], np.float64)
        case tree.Column(name) if isinstance(c := columns[name], OrderedColumn) and c.high - c.low >= _MAX_LISTED:
            return None
        case tree.Column() | tree.Recoded():
            return np.unique(_ends(node, columns, every=True))
        case tree.Case(branches):
            return _union([listed(value, columns) for _, value in branches])
        case tree.Call("coalesce" | "least" | "greatest", arguments):
            return _union([listed(each, columns) for each in arguments])
        case tree.Call("nullif", (first, _)):
            return listed(first, columns)
    if node.name in _WHOLE or (node.name == "round" and len(node.arguments) == 1):
        low, high = map(float, whole_span(Formula.of(node), columns)[:2])
        return np.arange(low, high + 1) + 0.0 if high - low < _MAX_LISTED else None
    parts = [listed(each, columns) for each in node.arguments]
    if parts[0] is None and (steps := _steps_per_unit(node)):
        low, high = map(float, whole_span(Formula.of(node.arguments[0]), columns)[:2])
        if (high - low) * steps < _MAX_LISTED:
            parts[0] = np.arange(np.floor(low * steps), np.ceil(high * steps) + 1) / steps
    known = [part for part in parts if part is not None]
    if len(known) < len(parts) or len(known) > 20 or math.prod(map(len, known)) > _MAX_LISTED:
        return None
    with np.errstate(all="ignore"):
        values = np.asarray(FUNCTIONS[node.name](*np.ix_(*known)))
    return np.unique(values[np.isfinite(values)])


def _steps_per_unit(node: tree.Call) -> float:
    """For a function that rounds: how many arguments in each unit are enough to give all its values. Else 0."""
    match node:
        case tree.Call("round", (_, tree.Constant(decimals) | tree.Call("-", (tree.Constant(decimals),)) as given)):
            return float(10.0 ** np.clip(decimals if isinstance(given, tree.Constant) else -decimals, -30, 30))
    return {"start of hour": 24, "start of minute": 1440}.get(node.name, int(node.name.startswith("start of")))


def _union(parts: list[Floats | None]) -> Floats | None:
    known = [part for part in parts if part is not None]
    return np.unique(np.concatenate([np.zeros(0), *known])) if len(known) == len(parts) else None
