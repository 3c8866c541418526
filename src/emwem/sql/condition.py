"""Parsed conditions, and what can be asked of them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.logic import Box, Outcomes, as_numbers, outcomes_of
from emwem.sql.names import find_label, sql_label, sql_name


class Order(NamedTuple):
    """`earlier <= later`, or `earlier < later` if strict."""

    earlier: str
    later: str
    strict: bool


@dataclass(frozen=True)
class Condition:
    root: tree.Node
    text: str = field(compare=False)
    """The SQL as typed, for messages. A conjunct keeps the text of the whole."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in tree.columns_in(self.root))

    def constants(self, column: str) -> tuple[str | int | float, ...]:
        """The labels that `column` is tested for, or the values at which a test of it alone changes, sorted.

        Values are in the units of a `Box`, and need not be whole: `2 * age > 31` gives 15.5.
        """
        labels: set[str] = set()
        values: set[int | float] = set()
        for node in tree.walk(self.root):
            if isinstance(node, tree.HasLabel) and node.column.name == column:
                labels.update(node.labels)
            elif isinstance(node, tree.Compare):
                match tree.columns_in(node):
                    case (only,) if only.name == column and only.kind != "category":
                        values.update(_turning_points(node))
        return (*sorted(labels), *sorted(values))

    def conjuncts(self) -> tuple["Condition", ...]:
        """The conditions that must all hold. BETWEEN counts as two, and TRUE as none."""
        if not isinstance(self.root, tree.And):
            return (self,)
        return tuple(each for part in self.root.parts for each in replace(self, root=part).conjuncts())

    @property
    def order(self) -> Order | None:
        """The order of two columns in the same units, if that is all the condition says."""
        match self.root:
            case tree.Compare(tree.Column(earlier, kind), "<" | "<=" as operator, tree.Column(later, other_kind)):
                if earlier != later and "category" not in (kind, other_kind):
                    return Order(earlier, later, operator == "<")
        return None

    def with_labels(self, labels: Mapping[str, Collection[str]]) -> "Condition":
        """The condition with labels in their columns' spelling. A label that a given column lacks is refused."""
        return replace(self, root=_relabelled(self.root, labels))

    def outcomes(self, boxes: Mapping[str, Box]) -> Outcomes:
        """What the condition can be in each cell, as read-only arrays in the broadcast shape of all the boxes.

        Each comparison is judged on its own, so `x < 3 AND x > 5` is not seen to be impossible in a cell from 0 to 9.
        Cut cells at `constants` where that matters.
        """
        shape = np.broadcast_shapes(*{np.shape(array) for box in boxes.values() for array in box})
        with np.errstate(all="ignore"):
            return Outcomes(*(np.broadcast_to(flags, shape) for flags in outcomes_of(self.root, boxes)))

    def evaluate(self, table: pa.Table | pa.RecordBatch) -> pa.BooleanArray:
        """True, false or null for each row of typed columns. NaN is a blank, and what is undefined is null."""
        boxes = {column.name: points(table[column.name], column.kind) for column in tree.columns_in(self.root)}
        true, false, null = (np.broadcast_to(flags, table.num_rows) for flags in self.outcomes(boxes))
        return pa.array(true.copy(), mask=null | (true & false))


def points(values: pa.Array | pa.ChunkedArray, kind: str) -> Box:
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    blank = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if kind in ("id", "unknown") or pa.types.is_null(values.type):
        return Box(0, 0, blank)
    if kind == "category":
        labels = values.cast(pa.large_string()).to_numpy(zero_copy_only=False)
        return Box(labels, labels, blank)
    if pa.types.is_time(values.type) or pa.types.is_duration(values.type):
        ticks = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64()).fill_null(0)
        seconds = ticks.to_numpy(zero_copy_only=False) / tree.UNITS_PER_SECOND[values.type.unit]
        return Box(seconds, seconds, blank)
    if pa.types.is_integer(values.type):
        values = values.fill_null(0)
    elif pa.types.is_boolean(values.type):
        values = values.fill_null(False)
    numbers = as_numbers(values.to_numpy(zero_copy_only=False), kind)
    return Box(numbers, numbers, blank)


def _line(term: tree.Term) -> tuple[Fraction, Fraction]:
    """Slope and intercept of a term in one column, reading each float as the decimal that was typed."""
    match term:
        case tree.Column():
            return Fraction(1), Fraction(0)
        case tree.Constant(value):
            return Fraction(0), Fraction(repr(value))
        case tree.Scaled(inner, factor, divisor):
            slope, intercept = _line(inner)
            scale = Fraction(repr(factor)) / Fraction(repr(divisor))
            return slope * scale, intercept * scale
        case tree.Sum(terms):
            slopes, intercepts = zip(*map(_line, terms), strict=True)
            return Fraction(sum(slopes)), Fraction(sum(intercepts))


def is_shift_invariant(node: tree.Compare) -> bool:
    """Whether adding one amount to all its columns leaves the comparison as it is."""
    return _line(node.left)[0] == _line(node.right)[0]


def _turning_points(node: tree.Compare) -> list[int | float]:
    slope, intercept = _line(tree.Sum((node.left, tree.Scaled(node.right, -1.0))))
    if slope == 0 or abs(point := -intercept / slope) > 1e308:
        return []
    return [tree.plain_number(point)]


def _relabelled(node: tree.Node, labels: Mapping[str, Collection[str]]) -> tree.Node:
    match node:
        case tree.HasLabel(column, typed) if column.name in labels:
            known = dict.fromkeys(labels[column.name])
            return tree.HasLabel(column, tuple(find_label(each, known, column.name) for each in typed))
        case tree.Compare():
            for name in (column.name for column in tree.columns_in(node) if column.kind == "category"):
                for label in labels.get(name, ()):
                    if math.isnan(tree.number_in(label)):
                        raise RefusedError(
                            f"Column {sql_name(name)} is used as a number, but holds labels such as "
                            f"{sql_label(label)}. List the ones you mean: "
                            f"{sql_name(name)} IN ({sql_label(label)}, ...)."
                        )
        case tree.Not(part) | tree.IsTrue(part):
            return type(node)(_relabelled(part, labels))
        case tree.And(parts) | tree.Or(parts):
            return type(node)(tuple(_relabelled(part, labels) for part in parts))
    return node
