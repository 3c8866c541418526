"""One row's outcome and terms in a regression.

Every step is elementwise on doubles, with NaN for what is blank or undefined. So a row's values depend on that row
alone, and no cell can raise.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from emwem.coding.columns import Drawn, LabelColumn, Verdict
from emwem.coding.numbers import read_numbers
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.respelling import Respelling
from emwem.coding.text import Flags, Floats, strings, to_numpy
from emwem.sql import tree
from emwem.sql.tree import Call

Value: TypeAlias = tree.Column | tree.Constant | Call
"""A column of the kind "number" gives its value, with dates in days since 1970. One of the kind "code" gives a code."""
Values: TypeAlias = Mapping[tree.Column, Floats]
Product: TypeAlias = tuple[tuple[int, int], ...]
"""What is multiplied for one coefficient: each variable's position, and that of its level or else -1."""

MAX_MAGNITUDE = 1e30
"""A row with a larger term is dropped, so that no product of a few terms overflows."""
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power, "negative": np.negative},
    **{"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal, ">=": np.greater_equal, ">": np.greater},
    **{"log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p},
    **{"exp": np.exp, "sqrt": np.sqrt, "abs": np.abs},
    "at_least_0": lambda value: np.where(value >= 0, value, np.nan),
    "either": lambda value, no, yes: np.where(value == yes, 1, np.where(value == no, 0, np.nan)),
}


class Rows(NamedTuple):
    """The rows that a regression uses."""

    x: Floats
    """A row for each of them, and a column for each coefficient."""
    y: Floats
    """The outcome. It is 0 or 1 in a logistic regression, and for the event of a survival time."""
    time: Floats | None
    kept: Flags
    """Which of all the rows they are. The others have a blank, an unknown label or an undefined term."""


@dataclass(frozen=True, eq=False)
class Variable:
    value: Value
    levels: tuple[float, ...] = ()
    """For a categorical variable, its values. A row with any other is dropped."""

    def of(self, values: Values) -> Floats:
        """Each row's value, or the position of its level."""
        found = evaluate(self.value, values)
        if not self.levels:
            return found
        order = np.argsort(self.levels)
        at = order[np.minimum(np.searchsorted(np.array(self.levels)[order], found), len(order) - 1)]
        return np.where(np.array(self.levels)[at] == found, at, np.nan)


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The part of a design that the curator is given."""

    modelled: tuple[Modelled, ...]
    outcome: Value
    time: Value | None
    variables: tuple[Variable, ...]
    products: tuple[Product, ...]

    def __post_init__(self) -> None:
        # A fault in the public parts raises here, whatever the rows.
        self.of_values({leaf: np.ones(1) for leaf in self.leaves})
        if any(leaf.name not in self.columns for leaf in self.leaves):
            raise ValueError("A term reads a column that is not listed.")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of text that `of_batch` needs."""
        return tuple(column.name for column in self.modelled)

    @property
    def leaves(self) -> tuple[tree.Column, ...]:
        roots = (self.outcome, *filter(None, [self.time]), *(variable.value for variable in self.variables))
        return tuple(dict.fromkeys(leaf for root in roots for leaf in leaves_of(root)))

    def of_batch(self, batch: pa.RecordBatch, respell: bool = False) -> Rows:
        """From canonical text, which is respelled first if it is a frame's."""
        return self.of_values(self.values_of_batch(batch, respell))

    def values_of_batch(self, batch: pa.RecordBatch, respell: bool = False) -> dict[tree.Column, Floats]:
        values = {}
        for leaf in self.leaves:
            column, cells = self.modelled[self.columns.index(leaf.name)], batch.column(leaf.name)
            cells = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
            distinct = cells.dictionary.cast(pa.string())
            distinct = Respelling.of(column)(distinct) if respell else distinct
            values[leaf] = _read(column, leaf.kind, distinct)[to_numpy(cells.indices)]
        return values

    def values_of_drawn(self, rows: Mapping[str, Drawn]) -> dict[tree.Column, Floats]:
        by_name = dict(zip(self.columns, self.modelled, strict=True))
        return {leaf: drawn_values(by_name[leaf.name], leaf.kind, rows[leaf.name]) for leaf in self.leaves}

    def of_values(self, values: Values) -> Rows:
        y, found = evaluate(self.outcome, values), [variable.of(values) for variable in self.variables]
        time = None if self.time is None else evaluate(self.time, values)
        x = np.ones((len(self.products), len(y)))
        with np.errstate(all="ignore"):
            for column, product in zip(x, self.products, strict=True):
                for variable, level in product:
                    column *= found[variable] if level < 0 else found[variable] == level
        parts = [y, *found, *x, *([] if time is None else [time])]
        kept = functools.reduce(np.logical_and, (np.abs(part) <= MAX_MAGNITUDE for part in parts))
        return Rows((x if kept.all() else x[:, kept]).T, y[kept], None if time is None else time[kept], kept)


def leaves_of(value: Any) -> Iterator[tree.Column]:
    if isinstance(value, Call):
        for argument in value.arguments:
            yield from leaves_of(argument)
    elif isinstance(value, tree.Column):
        yield value


def evaluate(value: Any, values: Values) -> Floats:
    if isinstance(value, tree.Column):
        return values[value]
    if isinstance(value, tree.Constant):
        return np.array(float(value.value))
    arguments = [evaluate(argument, values) for argument in value.arguments]
    with np.errstate(all="ignore"):
        result = _OPERATIONS[value.name](*arguments)
    return np.where(functools.reduce(np.logical_and, map(np.isfinite, [result, *arguments])), result, np.nan)


def label_numbers(column: LabelColumn) -> Floats:
    """Each code's number, or NaN. False and true are 0 and 1."""
    numbers = np.arange(2.0) if column.kind == "boolean" else read_numbers(strings(column.labels), ".")
    return np.append(numbers, np.full(column.size - len(numbers), np.nan))


def in_days(column: OrderedColumn, values: Floats) -> Floats:
    """Datetimes count days, as dates do. Anything else stays."""
    return values / tree.SECONDS_PER_DAY if column.kind == "datetime" else values


def drawn_values(column: Modelled, kind: str, drawn: Drawn) -> Floats:
    if isinstance(column, OrderedColumn):
        values = in_days(column, column.scale.values(np.where(drawn.blank, column.low, drawn.units)))
    else:
        values = drawn.units.astype(np.float64) if kind == "code" else label_numbers(column)[drawn.units]
    return np.where(drawn.blank, np.nan, values)


def _read(column: Modelled, kind: str, cells: pa.Array) -> Floats:
    """Values are read as they are, and not as their bins have them. Only a declared bound clamps one."""
    if isinstance(column, OrderedColumn):
        low = column.scale.values(column.low) if "min" in column.declared else -np.inf
        high = column.scale.values(column.high) if "max" in column.declared else np.inf
        return in_days(column, np.clip(column.scale.read(cells)[0], low, high))
    codes, verdicts = column.read(cells)
    if kind == "code":
        is_pooled = (verdicts == Verdict.UNFIT) & (column.pooled is not None)
        return np.where((verdicts == Verdict.FITS) | is_pooled, codes, np.nan)
    # A number that was too rare to be published as a label still counts.
    rare = np.nan if column.kind == "boolean" or "values" in column.declared else read_numbers(cells, ".")
    return np.select(
        [verdicts == Verdict.FITS, verdicts == Verdict.UNFIT], [label_numbers(column)[codes], rare], np.nan
    )
