"""A query's result on weighted synthetic rows, with SQL's meaning."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.columns import Drawn
from emwem.coding.ordered import OrderedColumn
from emwem.coding.scale import as_json
from emwem.coding.text import Flags, Floats, Integers, strings, to_numpy
from emwem.queries.question import Question
from emwem.schema import Codebook
from emwem.sql import Box, Condition

_BLANK = np.iinfo(np.int64).max
_MAX_KEYS_LISTED = 2**20


class Estimates(NamedTuple):
    """A query's result: an entry for each group that has rows, in order of the groups' values with blanks last."""

    groups: dict[str, list[Any]]
    """For each group column, each group's value, ready for JSON."""
    codes: tuple[Integers, ...]
    """For each group column, the code of each group's value."""
    values: Floats
    """The aggregate of each group, or NaN where SQL gives NULL."""


class _Levels(NamedTuple):
    """A column's distinct values, sorted, and which of them each row has."""

    distinct: Drawn
    of_rows: Integers


@dataclass(frozen=True, eq=False)
class SyntheticRows:
    codebook: Codebook
    table: pa.Table
    _levels: dict[str, _Levels] = field(default_factory=dict)

    def estimate(self, question: Question, weights: Floats) -> Estimates:
        query = question.query
        chosen = np.flatnonzero(self._matching(query.where, len(weights)))
        group_of, examples = self._grouped(query.groups, chosen)
        weights, size = weights[chosen], len(examples) if query.groups else 1
        if query.column is not None:
            distinct, of_rows = self._column(query.column)
            weights = np.where(distinct.blank[of_rows[chosen]], 0, weights)
        values = counts = np.bincount(group_of, weights, size).astype(np.float64)
        if query.column is not None and query.aggregate != "count":
            numbers = np.asarray(self._box(query.column).low, np.float64)[of_rows[chosen]]
            sums = np.where(counts > 0, np.bincount(group_of, weights * numbers, size), np.nan)
            values = sums if query.aggregate == "sum" else sums / np.where(counts > 0, counts, 1)
        shown = {name: self._shown(name, examples) for name in query.groups}
        return Estimates({name: each[0] for name, each in shown.items()}, tuple(c for _, c in shown.values()), values)

    def _matching(self, where: Condition | None, size: int) -> Flags:
        matching = np.ones(size, bool)
        for part in where.conjuncts() if where else ():
            if len(part.columns) == 1:
                [name] = part.columns
                matching &= part.outcomes({name: self._box(name)}).can_be_true[self._column(name).of_rows]
            else:
                boxes = {
                    name: Box(*(np.asarray(each)[self._column(name).of_rows] for each in self._box(name)))
                    for name in part.columns
                }
                matching &= part.outcomes(boxes).can_be_true
        return matching

    def _grouped(self, names: tuple[str, ...], chosen: Integers) -> tuple[Integers, Integers]:
        """The group of each chosen row, and one row of each group."""
        keys, groups = np.zeros(len(chosen), np.int64), min(1, len(chosen))
        for name in names:
            distinct, of_rows = self._column(name)
            keys = keys * len(distinct.units) + of_rows[chosen]
            if (possible := groups * len(distinct.units)) <= _MAX_KEYS_LISTED:
                keys = (np.cumsum(np.bincount(keys, minlength=possible) > 0) - 1)[keys]
            else:
                keys = np.unique(keys, return_inverse=True)[1]
            groups = int(keys.max(initial=-1)) + 1
        examples = np.zeros(groups, np.int64)
        examples[keys] = chosen
        return keys, examples

    def _shown(self, name: str, rows: Integers) -> tuple[list[Any], Integers]:
        column, (distinct, of_rows) = self.codebook.modelled[name], self._column(name)
        drawn = Drawn(distinct.units[of_rows[rows]], distinct.blank[of_rows[rows]])
        return list(map(as_json, column.typed(drawn).to_pylist())), column.codes_of(drawn)

    def _box(self, name: str) -> Box:
        units, blank = self._column(name).distinct
        return self.codebook.modelled[name].box(units, units, blank)

    def _column(self, name: str) -> _Levels:
        if name not in self._levels:
            column, values = self.codebook.modelled[name], self.table[name].combine_chunks()
            null = absent = to_numpy(values.is_null())
            if isinstance(column, OrderedColumn):
                units, null = column.untyped(values)
            elif column.kind == "boolean":
                units = to_numpy(values.cast(pa.int64()).fill_null(0))
            else:
                units = to_numpy(pc.index_in(values, strings(column.all_labels)).cast(pa.int64()).fill_null(0))
            # A word among numbers is null, but has units of its own, and so a group of its own.
            distinct, of_rows = np.unique(np.where(absent, _BLANK, units), return_inverse=True)
            blank = np.bincount(of_rows, null, len(distinct)) > 0
            self._levels[name] = _Levels(Drawn(np.where(distinct == _BLANK, 0, distinct), blank), of_rows)
        return self._levels[name]
