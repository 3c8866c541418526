"""A query as weighted counts of cells of codes. Two sets of weights bracket it, as codes hide places within bins."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from emwem.coding.ordered import Modelled, OrderedColumn, anchor_of
from emwem.coding.regions import CodesByName, bound_to, code_grid, reach
from emwem.coding.requests import Partition
from emwem.coding.text import Flags, Floats, Integers
from emwem.schema.codebook import Codebook
from emwem.sql import Box, Condition, Query, parse_query, tree

MAX_QUESTION_CELLS = 200_000
_UNKNOWN_LABEL = np.array(["\0"], dtype=object)


class Bracket(NamedTuple):
    """For each group, the truth lies between the sums of its cells' true counts weighted by `low` and by `high`."""

    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells, of which a row falls in one at most. The leading axes are the codes of the group columns."""

    shape: tuple[int, ...]
    groups: int
    """How many axes are group columns."""
    sure: Flags
    maybe: Flags
    """The cells whose rows all satisfy the condition, and those where some may."""
    values: Bracket
    """The least and greatest value of the aggregated column in each cell."""

    def counts(self) -> Bracket:
        return Bracket(self._filled(self.sure), self._filled(self.maybe))

    def sums(self, centres: Floats) -> Bracket:
        """The weights for the sum of each value less its group's centre."""
        centres = centres.reshape(self.shape[: self.groups] + (1,) * (len(self.shape) - self.groups))
        low, high = self.values.low - centres, self.values.high - centres
        return Bracket(
            self._filled(np.where(self.sure, low, np.where(self.maybe, np.minimum(low, 0), 0))),
            self._filled(np.where(self.sure, high, np.where(self.maybe, np.maximum(high, 0), 0))),
        )

    def by_group(self, cells: Floats) -> Floats:
        """`cells` reshaped to a row for each group."""
        return cells.reshape(math.prod(self.shape[: self.groups]), -1)

    def _filled(self, weights: Flags | Floats) -> Floats:
        return np.broadcast_to(weights, self.shape).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Question:
    query: Query
    codebook: Codebook

    @classmethod
    def read(cls, sql: str, codebook: Codebook) -> Self:
        query = parse_query(sql, codebook.kinds)
        column = query.column if query.column in codebook.modelled else None
        where = query.where and bound_to(query.where, codebook.labels)
        return cls(replace(query, column=column, where=where, name=""), codebook)

    @functools.cached_property
    def condition(self) -> Condition | None:
        """Which rows are aggregated: those that pass WHERE and have a value."""
        where, name = self.query.where, self.query.column
        if name is None:
            return where
        filled = tree.Not(tree.IsBlank(tree.Column(name, self.codebook.kinds[name])))
        return Condition(tree.And((filled, where.root) if where else (filled,)), "")

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns whose codes matter, groups first."""
        return list(dict.fromkeys([*self.query.groups, *self.cells.region.names]))

    @functools.cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(map(self.codebook.domain.names.index, self.names))

    @functools.cached_property
    def group_shape(self) -> tuple[int, ...]:
        return tuple(self.codebook.modelled[name].size for name in self.query.groups)

    @functools.cached_property
    def value_range(self) -> tuple[float, float]:
        low, high = self._values
        return float(low.min()), float(high.max())

    @property
    def sums_a_guess(self) -> bool:
        """Whether the summed column came out constant, so that nothing limits the other values that noise may hide."""
        column = self.codebook.ordered_columns.get(self._summed or "")
        return column is not None and column.low == column.high and not {"min", "max"} <= set(column.declared)

    def hidden(self, centres: Floats | None) -> tuple[Floats, Floats]:
        """For each group, how far rows with hidden blanks or labels may put the truth below the codes', and above.

        That is for the sum of each value less its group's centre, or without `centres` for the count.
        """
        less, more = np.zeros((2, *self.group_shape))
        for name in self.names:
            if not (column := self.codebook.modelled[name]).hidden:
                continue
            least, greatest = (
                (each[column.unfit_code] for each in self._values) if name == self._summed else self.value_range
            )
            middle = 0.0 if centres is None else centres.reshape(self.group_shape)
            up, down = (
                (1.0, 0.0) if centres is None else (np.maximum(greatest - middle, 0), np.maximum(middle - least, 0))
            )
            counted, belongs = self._admits(column)
            if name in self.query.groups:
                counted = counted & (
                    code_grid(list(self.query.groups), self.codebook.modelled)[name] == column.unfit_code
                )
                belongs = False
            less += column.hidden * (np.where(counted, up, 0) + np.where(belongs, down, 0))
            more += column.hidden * (np.where(counted, down, 0) + np.where(belongs, up, 0))
        return less.ravel(), more.ravel()

    def _admits(self, column: Modelled) -> tuple[Any, bool]:
        """Whether the condition may hold for the code that hidden rows get, and for what they truly hold."""
        parts = [
            part for part in (self.condition.conjuncts() if self.condition else ()) if part.columns == (column.name,)
        ]
        units, blank = np.array([column.unfit_code]), np.array([True])
        low, high = reach(column, open_ended=True)
        coded = column.box(low[units], high[units], column.is_null(units))
        truths = [column.box(0 * units, 0 * units, blank)]
        if column.kind == "category":
            truths.append(Box(_UNKNOWN_LABEL, _UNKNOWN_LABEL, ~blank))
        may_hold = [
            all(part.outcomes({column.name: box}).can_be_true.all() for part in parts) for box in (coded, *truths)
        ]
        return may_hold[0], any(may_hold[1:])

    def marginal(self) -> Grid | None:
        """The cells of the marginal on `columns`, with its axes in that order, unless they are too many."""
        shape = self.codebook.domain.shape(self.columns)
        if not self._can_list(shape):
            return None
        codes = code_grid(self.names, self.codebook.modelled)
        return self._grid(shape, codes, *self.cells.region.verdicts(codes), codes.get(self._summed or "", np.array(0)))

    @functools.cached_property
    def partition(self) -> Grid | None:
        """The grid of `cells`, unless they are too many."""
        shape = self.cells.shape
        if not self._can_list(shape):
            return None
        *groups, in_doubt, value = np.ix_(*map(np.arange, shape))
        filled = value < (self.codebook.modelled[self._summed].value_codes if self._summed else 1)
        codes = dict(zip(self.query.groups, groups, strict=True))
        return self._grid(shape, codes, filled & (in_doubt == 0), filled, value)

    @functools.cached_property
    def cells(self) -> Partition:
        """The coarsest partition of rows that answers the question. It stays small however many columns are named."""
        return Partition(self.codebook.encoding.modelled, self.condition, self.query.groups, self._summed)

    @property
    def _summed(self) -> str | None:
        return None if self.query.aggregate == "count" else self.query.column

    @functools.cached_property
    def _values(self) -> Bracket:
        """The least and greatest value of each code of the summed column."""
        if self._summed is None:
            return Bracket(np.ones(1), np.ones(1))
        column = self.codebook.modelled[self._summed]
        if not isinstance(column, OrderedColumn):
            truths = np.minimum(np.arange(column.size), 1.0)
            return Bracket(truths, truths)
        bounds = np.full(column.size, column.low), np.full(column.size, column.high)
        return Bracket(*map(column.scale.values, reach(column) if column.anchor is None else bounds))

    def _can_list(self, shape: tuple[int, ...]) -> bool:
        # A date that is modelled as a gap has no code of its own to group by.
        gaps = any(anchor_of(self.codebook.modelled[name]) for name in self.query.groups)
        return not gaps and math.prod(shape) <= MAX_QUESTION_CELLS and len(shape) <= 20

    def _grid(self, shape: tuple[int, ...], codes: CodesByName, sure: Flags, maybe: Flags, value: Integers) -> Grid:
        for name in self.query.groups:
            # A group is one value, and the rows of a wider bin may all have another.
            column = self.codebook.modelled[name]
            alone = np.equal(*reach(column)) | column.is_null(np.arange(column.size))
            sure = sure & alone[codes[name]]
        values = Bracket(self._values.low[value], self._values.high[value])
        return Grid(shape, len(self.query.groups), sure, maybe, values)
