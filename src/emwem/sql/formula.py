"""A computed column's formula, and its value on rows.

A value is a double, with NaN for a blank: days for a date or a datetime, and seconds for a time or a duration. A label
is its position in the formula's `labels`.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.sql import tree
from emwem.sql.condition import points
from emwem.sql.logic import Box, outcomes_of, range_of

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Call:
    name: str
    """A key of `FUNCTIONS`."""
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Case:
    branches: tuple[tuple[tree.Node, "Expression"], ...]
    """The first whose condition is true gives the value. With none, it is blank."""


Expression: TypeAlias = tree.Column | tree.Constant | Call | Case


def rounded(values: Any, decimals: Any = 0) -> Floats:
    """Halves go away from zero, as in SQL, even where the double of 1.005 falls just short of one."""
    with np.errstate(all="ignore"):
        up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
        scaled = np.abs(values) * up / down
        near = np.sign(values) * np.floor(scaled * (1 + 4e-16) + 0.5) * down / up
        return np.asarray(np.where(scaled < 1e15, near, values) + 0.0)


def _months(days: Floats) -> Floats:
    whole = np.floor(np.clip(np.nan_to_num(days), -1e9, 1e9)).astype(np.int64)
    return np.where(np.isnan(days), np.nan, whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64))


def _of_all(pairwise: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(pairwise, values)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": _of_all(np.add),
    "-": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "power": lambda base, power: np.where(np.isnan(base + power), np.nan, np.power(base, power)),
    "sqrt": np.sqrt,
    "exp": np.exp,
    "ln": np.log,
    "log": lambda base, value: np.log10(value) / np.log10(base),
    "abs": np.abs,
    "round": rounded,
    # 0.3 / 0.1 falls just short of 3.
    "floor": lambda value: np.floor(rounded(value, 10)),
    "ceil": lambda value: np.ceil(rounded(value, 10)),
    "least": _of_all(np.fmin),
    "greatest": _of_all(np.fmax),
    "coalesce": _of_all(lambda first, second: np.where(np.isnan(first), second, first)),
    "nullif": lambda value, other: np.where(value == other, np.nan, value),
    "year": lambda days: _months(days) // 12 + 1970,
    "month": lambda days: _months(days) % 12 + 1,
}


@dataclass(frozen=True)
class Formula:
    root: Expression
    sort: str
    """That of its value: "number", "date", "time", "category", "boolean", or "unknown" if a column's kind is."""
    columns: tuple[tree.Column, ...]
    labels: tuple[str, ...]

    def evaluate(self, columns: Mapping[str, pa.Array], count: int) -> Floats:
        """The value in each of `count` typed rows. Whatever is undefined or infinite is blank."""
        boxes = {column.name: points(columns[column.name], column.kind) for column in self.columns}
        with np.errstate(all="ignore"):
            return np.broadcast_to(_value(self.root, boxes), count).astype(np.float64)

    def decimals(self, of_columns: Mapping[str, int | None]) -> int | None:
        """The decimals that hold its value exactly, given those of its columns. None if no number of them does."""
        return _decimals(self.root, of_columns)


def _value(node: Expression, boxes: Mapping[str, Box]) -> Floats:
    match node:
        case Call(name, arguments):
            result = FUNCTIONS[name](*(_value(each, boxes) for each in arguments))
            return np.where(np.isfinite(result), result, np.nan)
        case Case(branches):
            result = np.array(np.nan)
            for condition, value in reversed(branches):
                result = np.where(outcomes_of(condition, boxes).can_be_true, _value(value, boxes), result)
            return np.asarray(result)
    values, _, blank = range_of(node, boxes)
    per_day = tree.SECONDS_PER_DAY if isinstance(node, tree.Column) and node.kind == "datetime" else 1
    return np.where(blank, np.nan, values / per_day)


def _decimals(node: Expression, of_columns: Mapping[str, int | None]) -> int | None:
    match node:
        case tree.Column(name):
            return of_columns[name]
        case tree.Constant(value):
            return 0 if np.isnan(value) else next((each for each in range(16) if round(value, each) == value), None)
        case Call("floor" | "ceil" | "year" | "month") | Call("round", (_,)):
            return 0
        case Call("round", (_, tree.Constant(wanted))):
            return max(0, int(np.nan_to_num(wanted)))
        case Call("/" | "power" | "sqrt" | "exp" | "ln" | "log" | "round"):
            return None
    parts = node.arguments if isinstance(node, Call) else [value for _, value in node.branches]
    known = [places for part in parts if (places := _decimals(part, of_columns)) is not None]
    if len(known) < len(parts):
        return None
    return sum(known) if isinstance(node, Call) and node.name == "*" else max(known)
