"""A query as weighted counts of cells of codes. Two sets of weights bracket it, as codes hide places within bins."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emwem.coding.columns import ROLLED_UP, LabelColumn
from emwem.coding.ordered import Modelled, anchor_of
from emwem.coding.regions import CodesByName, Valued, code_grid, reach
from emwem.coding.requests import Partition
from emwem.coding.rowwise import RowQuery, row_query, whole_span
from emwem.coding.text import Flags, Floats
from emwem.schema.codebook import Codebook
from emwem.sql import Box, Condition, Formula, Query, Statement, parse_statement, tree

MAX_QUESTION_CELLS = 200_000
_MAX_VALUE = 1e100
"""Its square, times any count, is still finite."""
_UNKNOWN_LABEL = np.array([tree.UNKNOWN_LABEL], dtype=object)


def read_statement(sql: str, codebook: Codebook) -> Statement:
    pooled = {name: pooled_labels(column) for name, column in codebook.modelled.items()}
    return parse_statement(sql, codebook.kinds, codebook.labels, pooled)


def pooled_labels(column: Modelled) -> dict[str, str]:
    """The labels that stand for unpublished ones, each with the prefix that those share."""
    if not isinstance(column, LabelColumn):
        return {}
    rolled = {label: label.removesuffix(ROLLED_UP) for label in column.labels if label.endswith(ROLLED_UP)}
    return (rolled if column.prefixes else {}) | ({} if column.pooled is None else {column.pooled: ""})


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
    """Its grids need groups that are plain columns. `where_groups_are` turns the others into conditions."""

    query: Query
    codebook: Codebook

    @functools.cached_property
    def rowwise(self) -> RowQuery | None:
        """The query on exact values, unless its groups cannot be listed."""
        return row_query(self.query, self.codebook.modelled, MAX_QUESTION_CELLS)

    @functools.cached_property
    def read(self) -> list[str]:
        """The columns that it names."""
        items = (self.query.where, self.query.value, *self.query.groups)
        return list(dict.fromkeys(column.name for item in items if item for column in tree.columns_in(item.root)))

    @functools.cached_property
    def groups(self) -> tuple[str, ...]:
        """The groups that are plain columns."""
        return tuple(group.name for group in self.query.groups if group.name is not None)

    @functools.cached_property
    def derived(self) -> tuple[Formula, ...]:
        """The other groups."""
        return tuple(group for group in self.query.groups if group.name is None)

    def where_groups_are(self, values: Sequence[float]) -> "Question":
        """The question about the rows whose `derived` groups have these values."""
        tests = [
            tree.IsNull(group.root) if math.isnan(value) else tree.Holds(group.root, "=", tree.Constant(value))
            for group, value in zip(self.derived, values, strict=True)
        ]
        where = Condition(tree.And((*tests, self.query.where.root if self.query.where else tree.ALWAYS)), "")
        plain = tuple(group for group in self.query.groups if group.name is not None)
        return Question(replace(self.query, groups=plain, where=where), self.codebook) if tests else self

    @functools.cached_property
    def condition(self) -> Condition | None:
        """Which rows are aggregated: those that pass WHERE and have a value."""
        where, value = self.query.where, self.query.value
        if value is None:
            return where
        filled = tree.Not(tree.is_null(value.root))
        return Condition(tree.And((filled, where.root) if where else (filled,)), "")

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns whose codes matter, groups first."""
        return list(dict.fromkeys([*self.groups, *self.cells.region.names, *self._valued.names]))

    @functools.cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(map(self.codebook.domain.names.index, self.names))

    @functools.cached_property
    def group_shape(self) -> tuple[int, ...]:
        return tuple(self.codebook.modelled[name].size for name in self.groups)

    @functools.cached_property
    def value_range(self) -> tuple[float, float]:
        """The least and greatest value that is summed, which are infinite if nothing bounds them."""
        low, high, _ = whole_span(self._summed, self.codebook.modelled)
        if math.prod(self.codebook.modelled[name].size for name in self._valued.names) <= MAX_QUESTION_CELLS:
            low, high, _ = self._valued.span(code_grid(self._valued.names, self.codebook.modelled))
        return (0.0, 0.0) if np.isnan(low).all() else (float(np.nanmin(low)), float(np.nanmax(high)))

    @property
    def sums_a_guess(self) -> bool:
        """Whether nothing limits the values, as when a column came out constant and noise may hide others."""
        columns = (self.codebook.ordered_columns.get(column.name) for column in self._summed.columns)
        guesses = (each.low == each.high and not {"min", "max"} <= set(each.declared) for each in columns if each)
        return any(guesses) or not max(map(abs, self.value_range)) < _MAX_VALUE

    def hidden(self, centres: Floats | None) -> tuple[Floats, Floats]:
        """For each group, how far rows with hidden blanks or labels may put the truth below the codes', and above.

        That is for the sum of each value less its group's centre, or without `centres` for the count.
        """
        less, more = np.zeros((2, *self.group_shape))
        for name in self.names:
            if not (column := self.codebook.modelled[name]).hidden:
                continue
            least, greatest = self.value_range
            if [name] == self._valued.names == [self._summed.name]:
                least, greatest = map(float, self._values({name: np.array(column.unfit_code)}))
            middle = 0.0 if centres is None else centres.reshape(self.group_shape)
            up, down = (
                (1.0, 0.0) if centres is None else (np.maximum(greatest - middle, 0), np.maximum(middle - least, 0))
            )
            counted, belongs = self.admits(column)
            if name in self.groups:
                counted = counted & (code_grid(list(self.groups), self.codebook.modelled)[name] == column.unfit_code)
                belongs = False
            less += column.hidden * (np.where(counted, up, 0) + np.where(belongs, down, 0))
            more += column.hidden * (np.where(counted, down, 0) + np.where(belongs, up, 0))
        return less.ravel(), more.ravel()

    def admits(self, column: Modelled) -> tuple[Any, bool]:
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
        return self._grid(shape, codes, *self.cells.region.verdicts(codes), self._values(codes))

    @functools.cached_property
    def partition(self) -> Grid | None:
        """The grid of `cells`, unless they are too many, or the value rests on several columns."""
        shape = self.cells.shape
        if not self._can_list(shape) or len(self._valued.names) > 1:
            return None
        *groups, in_doubt, value = np.ix_(*map(np.arange, shape))
        value_codes = dict.fromkeys(self._valued.names, value)
        filled = ~np.isnan(self._valued.span(value_codes).low)
        codes = dict(zip(self.groups, groups, strict=True))
        return self._grid(shape, codes, filled & (in_doubt == 0), filled, self._values(value_codes))

    @functools.cached_property
    def cells(self) -> Partition:
        """The coarsest partition of rows that answers the question. It stays small however many columns are named."""
        summed = next(iter(self._valued.names), None)
        return Partition(self.codebook.encoding.modelled, self.condition, self.groups, summed)

    @functools.cached_property
    def _summed(self) -> Formula:
        is_count = self.query.aggregate == "count"
        return Formula.of(tree.Constant(1)) if is_count or self.query.value is None else self.query.value

    @functools.cached_property
    def _valued(self) -> Valued:
        return Valued(self._summed, self.codebook.modelled)

    def _values(self, codes: CodesByName) -> Bracket:
        """The least and greatest value in each cell. A cell of blanks gets the whole range."""
        (low, high, _), (least, greatest) = self._valued.span(codes), self.value_range
        return Bracket(np.where(np.isnan(low), least, low), np.where(np.isnan(low), greatest, high))

    def _can_list(self, shape: tuple[int, ...]) -> bool:
        # A date that is modelled as a gap has no code of its own to group by.
        gaps = any(anchor_of(self.codebook.modelled[name]) for name in self.groups)
        return not gaps and not self.derived and math.prod(shape) <= MAX_QUESTION_CELLS and len(shape) <= 20

    def _grid(self, shape: tuple[int, ...], codes: CodesByName, sure: Flags, maybe: Flags, values: Bracket) -> Grid:
        for name in self.groups:
            # A group is one value, and the rows of a wider bin may all have another.
            column = self.codebook.modelled[name]
            alone = np.equal(*reach(column)) | column.is_null(np.arange(column.size))
            sure = sure & alone[codes[name]]
        return Grid(shape, len(self.groups), sure, maybe, values)
