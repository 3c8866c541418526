"""A query's result on weighted synthetic rows, with SQL's meaning."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.columns import Drawn
from emwem.coding.ordered import OrderedColumn
from emwem.coding.rowwise import point_box
from emwem.coding.text import Flags, Floats, Integers, strings, to_numpy
from emwem.queries.question import Question
from emwem.schema import Codebook
from emwem.sql import Box, Condition, Formula, tree
from emwem.sql.statement import Aggregate

_BLANK = np.iinfo(np.int64).max
_MAX_KEYS_LISTED = 2**20


class _Levels(NamedTuple):
    """A column's distinct values, sorted, and which of them each row has."""

    distinct: Drawn
    of_rows: Integers


@dataclass(frozen=True, eq=False)
class SyntheticRows:
    codebook: Codebook
    table: pa.Table
    _levels: dict[str, _Levels] = field(default_factory=dict)

    def grouped(self, where: Condition | None, formulas: Sequence[Formula]) -> "Groups":
        chosen = np.flatnonzero(self.matching(where))
        keys, groups = np.zeros(len(chosen), np.int64), 1
        for formula in formulas:
            distinct, places = self._ranked(formula, chosen)
            keys = keys * distinct + places
            if (possible := groups * distinct) <= _MAX_KEYS_LISTED:
                keys = (np.cumsum(np.bincount(keys, minlength=possible) > 0) - 1)[keys]
            else:
                keys = np.unique(keys, return_inverse=True)[1]
            groups = int(keys.max(initial=-1)) + 1
        of_rows, examples = np.full(self.table.num_rows, -1), np.zeros(groups, np.int64)
        of_rows[chosen], examples[keys] = keys, chosen
        return Groups(self, examples, of_rows)

    def matching(self, where: Condition | None) -> Flags:
        matching = np.ones(self.table.num_rows, bool)
        for part in tree.as_published(where).conjuncts() if where else ():
            matching &= self._each_row(part.columns, functools.partial(_holds, part))
        return matching

    def values(self, formula: Formula) -> Floats:
        """The formula's value in each row, with NaN for a blank."""
        published, names = tree.as_published(formula), [column.name for column in formula.columns]
        return np.asarray(self._each_row(names, lambda boxes: published.span(boxes).low), np.float64)

    def cells(self, question: Question) -> tuple[Integers, Floats]:
        """What `question.rowwise` gives for these rows."""
        assert question.rowwise is not None
        rows = {name: self.drawn(name, slice(None)) for name in question.rowwise.columns}
        return question.rowwise.of_rows(rows, self.table.num_rows)

    def drawn(self, name: str, rows: Integers | slice) -> Drawn:
        distinct, of_rows = self._column(name)
        return Drawn(distinct.units[of_rows[rows]], distinct.blank[of_rows[rows]])

    def _ranked(self, formula: Formula, rows: Integers) -> tuple[int, Integers]:
        """How many values the formula may have, and the place of each of these rows' values among them."""
        if formula.name is None:
            values, places = np.unique(self.values(formula)[rows], return_inverse=True)
            return len(values), places
        distinct, of_rows = self._column(formula.name)
        return len(distinct.units), of_rows[rows]

    def _each_row(self, names: Sequence[str], work: Callable[[dict[str, Box]], Any]) -> Any:
        """`work` on the rows' values. With one column, it is done once for each distinct value."""
        if len(names) == 1:
            distinct, of_rows = self._column(names[0])
            found = work({names[0]: point_box(self.codebook.modelled[names[0]], distinct)})
            return np.broadcast_to(found, len(distinct.units))[of_rows]
        boxes = {name: point_box(self.codebook.modelled[name], self.drawn(name, slice(None))) for name in names}
        return np.broadcast_to(work(boxes), self.table.num_rows)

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


def _holds(condition: Condition, boxes: dict[str, Box]) -> Flags:
    return condition.outcomes(boxes).can_be_true


class Aggregated(NamedTuple):
    """The rows that a question aggregates. Its groups may be fewer than those of the answer."""

    owners: Integers
    values: Floats
    weights: Floats
    places: Integers
    """The owner that each of the answer's groups belongs to."""

    def totals(self, amounts: Floats | Flags | float = 1.0) -> Floats:
        """For each of the answer's groups, the weighted sum of its owner's rows' amounts."""
        size = self.places.max(initial=0) + 1
        return np.bincount(self.owners, self.weights * amounts, size)[self.places].astype(np.float64)


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups that have synthetic rows, in order of their values with blanks last. Without GROUP BY there is one."""

    rows: SyntheticRows
    examples: Integers
    """One row of each group."""
    of_rows: Integers
    """Each row's group, or -1 if it fails WHERE."""

    def __len__(self) -> int:
        return len(self.examples)

    def only(self, kept: Integers) -> "Groups":
        """These groups, in this order."""
        places = np.full(len(self) + 1, -1)
        places[kept] = np.arange(len(kept))
        return Groups(self.rows, self.examples[kept], places[self.of_rows])

    def values(self, formula: Formula) -> Floats:
        return self.rows.values(formula)[self.examples]

    def drawn(self, name: str) -> Drawn:
        return self.rows.drawn(name, self.examples)

    def places(self, question: Question) -> Integers:
        """Each group's position among all combinations of the codes of the question's plain groups."""
        codes = [question.codebook.modelled[name].codes_of(self.drawn(name)) for name in question.groups]
        return np.asarray(np.ravel_multi_index(codes, question.group_shape) if codes else 0 * self.examples)

    def cells(self, question: Question) -> Integers:
        """Each group's cell in `question.rowwise`, or -1."""
        assert question.rowwise is not None
        return question.rowwise.cells_of({name: self.drawn(name) for name in question.rowwise.columns}, len(self))

    def rows_of(self, question: Question, weights: Floats) -> "Aggregated":
        query = question.query
        owners = self.rows.grouped(None, query.groups).of_rows
        values = (
            np.ones(len(owners)) if query.value is None or query.aggregate == "count" else self.rows.values(query.value)
        )
        used = self.rows.matching(question.condition) & np.isfinite(values)
        return Aggregated(owners[used], values[used], weights[used], owners[self.examples])

    def estimate(self, question: Question, weights: Floats) -> Floats:
        query = question.query
        return self.aggregate(Aggregate(query.aggregate, query.value, query.groups, query.where), weights)

    def aggregate(self, aggregate: Aggregate, weights: Floats) -> Floats:
        """Each group's result, or NaN where SQL gives NULL."""
        whole = self.rows.grouped(aggregate.condition, aggregate.groups)
        if not len(whole):
            return np.full(len(self), 0.0 if aggregate.function == "count" else np.nan)
        values, of_rows = np.ones(len(weights)), whole.of_rows
        if (value := aggregate.value) is not None and value.name is not None and aggregate.function == "count":
            values = np.where(self.rows.drawn(value.name, slice(None)).blank, np.nan, 1)
        elif value is not None:
            values = self.rows.values(value)
        used = np.flatnonzero((of_rows >= 0) & ~np.isnan(values))
        if aggregate.distinct is not None:
            ids = to_numpy(pc.dictionary_encode(self.rows.table[aggregate.distinct].combine_chunks()).indices)
            used = used[np.unique(of_rows[used] * len(ids) + ids[used], return_index=True)[1]]
        results = _results(aggregate, of_rows[used], values[used], weights[used], len(whole) + 1)
        # An example may fail the aggregate's own filter, so its group is found by one that passes.
        wide = self.rows.grouped(aggregate.where, aggregate.groups) if aggregate.filters else whole
        places = np.full(len(wide) + 1, -1)
        places[wide.of_rows[of_rows >= 0]] = of_rows[of_rows >= 0]
        return results[places[wide.of_rows[self.examples]] if aggregate.groups else 0 * self.examples]


def _results(aggregate: Aggregate, groups: Integers, values: Floats, weights: Floats, size: int) -> Floats:
    counts = np.bincount(groups, weights, size).astype(np.float64)
    if aggregate.function == "count":
        return counts
    counts = np.where(counts > 0, counts, np.nan)
    if aggregate.function.startswith("quantile"):
        return _quantiles(aggregate, groups, values, weights, counts)
    with np.errstate(all="ignore"):
        sums = np.bincount(groups, weights * values, size) + 0 * counts
        if aggregate.function in ("sum", "avg"):
            return np.asarray(sums if aggregate.function == "sum" else sums / counts)
        deviations = values - (sums / counts)[groups]
        squares = np.bincount(
            groups, weights * np.where(np.abs(deviations) > 1e-12 * np.abs(values), deviations, 0) ** 2, size
        )
        free = counts - (aggregate.function == "var_samp")
        return np.where(free > 1e-9, squares / free, np.nan)


def _quantiles(aggregate: Aggregate, groups: Integers, values: Floats, weights: Floats, counts: Floats) -> Floats:
    if not len(values):
        return counts
    order, sizes = np.lexsort((values, groups)), np.bincount(groups, minlength=len(counts))
    # Each group's weights are scaled to a mean of 1, so that equal weights give SQL's own ranks.
    ranks, ends = np.cumsum((weights * (sizes / counts)[groups])[order]), np.cumsum(sizes)

    def at(rank: Floats) -> Floats:
        found = np.clip(np.searchsorted(ranks, ends - sizes + rank + 0.5), ends - sizes, ends - 1)
        return np.where(sizes > 0, values[order[found]], np.nan)

    if aggregate.function == "quantile_disc":
        rank = np.maximum(np.ceil(aggregate.share * sizes - 1e-9) - 1, 0)
        return at(rank + {0.0: -np.inf, 1.0: np.inf}.get(aggregate.share, 0))
    rank = aggregate.share * (sizes - 1)
    below = at(np.floor(rank))
    return np.asarray(below + (at(np.ceil(rank)) - below) * (rank % 1))
