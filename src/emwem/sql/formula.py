"""A computed column's formula or a query's value, and what it is on rows.

A value is a double, with NaN for a blank: days for a date or a datetime, and seconds for a time or a duration. A label
is its position in the formula's `labels`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from emwem.sql import tree
from emwem.sql.condition import points
from emwem.sql.functions import Floats, Span
from emwem.sql.logic import Box, span_of
from emwem.sql.tree import Call, Expression

_WHOLE_DAYS = tuple(f"start of {period}" for period in ("year", "quarter", "month", "week", "day"))


@dataclass(frozen=True)
class Formula:
    root: Expression
    sort: str
    """That of its value: "number", "date", "time", "category", "boolean", or "unknown" if a column's kind is."""
    columns: tuple[tree.Column, ...]
    labels: tuple[str, ...]
    format: str = ""
    """How a date is written, if not in ISO form."""

    @classmethod
    def of(cls, root: Expression, sort: str = "number") -> Self:
        return cls(root, sort, tree.columns_in(root), ())

    @property
    def name(self) -> str | None:
        """The column's name, if the formula is just that."""
        return self.root.name if isinstance(self.root, tree.Column) else None

    @property
    def kind(self) -> str:
        """That of a column which would hold the values."""
        if self.sort != "date" or self.format:
            return "category" if self.format else self.sort
        is_day = isinstance(self.root, Call) and self.root.name in _WHOLE_DAYS
        return "datetime" if not is_day and any(column.kind == "datetime" for column in self.columns) else "date"

    def span(self, boxes: Mapping[str, Box]) -> Span:
        """The value's range in each cell. It broadcasts against the boxes."""
        with np.errstate(all="ignore"):
            return span_of(self.root, boxes)

    def evaluate(self, columns: Mapping[str, pa.Array], count: int) -> Floats:
        """The value in each of `count` typed rows. Whatever is undefined or infinite is blank."""
        boxes = {column.name: points(columns[column.name], column.kind) for column in self.columns}
        return np.broadcast_to(self.span(boxes).low, count).astype(np.float64)

    def decimals(self, of_columns: Mapping[str, int | None]) -> int | None:
        """The decimals that hold its value exactly, given those of its columns. None if no number of them does."""
        return _decimals(self.root, of_columns)


def _decimals(node: Expression, of_columns: Mapping[str, int | None]) -> int | None:
    match node:
        case tree.Column(name):
            return of_columns[name]
        case tree.Constant(value):
            return next((each for each in range(16) if round(value, each) == value), None)
        case tree.Recoded() | Call("floor" | "ceil" | "year" | "month") | Call("round", (_,)):
            return 0
        case Call("round", (_, tree.Constant(wanted))):
            return max(0, int(wanted))
        case Call("/" | "power" | "sqrt" | "exp" | "ln" | "log" | "round"):
            return None
    parts = node.arguments if isinstance(node, Call) else [value for _, value in node.branches]
    known = [places for part in parts if (places := _decimals(part, of_columns)) is not None]
    if len(known) < len(parts):
        return None
    return sum(known) if isinstance(node, Call) and node.name == "*" else max(known, default=0)
