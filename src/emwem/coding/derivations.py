"""Columns that are worked out from others, as a logarithm, a square or a total is; and how many rows bear that out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import FiniteFloat, model_validator

from emwem.coding.ordered import OrderedColumn
from emwem.coding.rowwise import read_values
from emwem.coding.scale import Frozen
from emwem.coding.text import Floats, Integers
from emwem.sql.names import sql_name

MATCHES, MISSES, LONE_BLANKS = range(3)
_SINGLE_PRECISION = 1e-6
"""Many files were worked out or stored with seven digits."""


def _ln(values: Floats) -> Floats:
    """By a series in exactly rounded steps, as NumPy's own may round a value by its place among the others."""
    mantissas, exponents = np.frexp(np.where(values > 0, values, np.nan))
    ratios = (mantissas - 1) / (mantissas + 1)
    return np.asarray(2 * ratios * np.polyval(1 / np.arange(29, 0, -2), ratios * ratios) + exponents * math.log(2))


class Form(NamedTuple):
    sql: str
    of: Callable[..., Floats]

    @property
    def sources(self) -> int:
        return self.sql.count("{}")


FORMS = {
    "plain": Form("{}", lambda x: x),
    "square": Form("power({}, 2)", lambda x: x * x),
    "cube": Form("power({}, 3)", lambda x: x * x * x),
    "ln": Form("ln({})", _ln),
    "ln1p": Form("ln(1 + {})", lambda x: _ln(1 + x)),
    "log10": Form("log10({})", lambda x: _ln(x) / math.log(10)),
    "sum": Form("{} + {}", np.add),
    "over square": Form("{} / power({}, 2)", lambda x, y: x / (y * y)),
}
"""Model files hold these keys. Each step is exactly rounded, so a row's result depends on that row alone."""


def term(form: str, *sources: Floats) -> Floats:
    """NaN where a source is, or where the form is undefined."""
    with np.errstate(all="ignore"):
        values = FORMS[form].of(*sources)
    return np.where(np.isfinite(values), values, np.nan)


class Derivation(Frozen):
    """A column is `factor` times a form of its sources, plus `shift`."""

    column: str
    form: str
    sources: tuple[str, ...]
    factor: FiniteFloat = 1.0
    shift: FiniteFloat = 0.0
    shares_blanks: bool = False
    """Whether it is blank just where the formula gives no value. Otherwise its blanks are drawn like any column's."""

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.form not in FORMS or len(self.sources) != FORMS[self.form].sources or self.column in self.sources:
            raise ValueError("the form does not suit its sources")
        return self

    @property
    def sql(self) -> str:
        """As a schema's `computed` would have it."""
        text = FORMS[self.form].sql.format(*map(sql_name, self.sources))
        text = f"({text})" if self.form == "sum" and self.factor != 1 else text
        if self.factor == -1:
            return f"{self.shift:.12g} - {text}"
        factor = "" if self.factor == 1 else f"{self.factor:.12g} * "
        return factor + text + (f" {'-+'[self.shift > 0]} {abs(self.shift):.12g}" if self.shift else "")

    def of(self, values: Mapping[str, Floats]) -> Floats:
        with np.errstate(all="ignore"):
            return self.factor * term(self.form, *(values[name] for name in self.sources)) + self.shift


@dataclass(frozen=True, eq=False)
class Matches:
    """For each derivation, the rows that are within its tolerance, that are not, and that are blank on one side alone.

    A row adds 1 to one at most. It adds to none if both sides are blank, or match at zero, as most forms would.
    """

    read: tuple[OrderedColumn, ...]
    derivations: tuple[Derivation, ...]
    tolerances: tuple[float, ...]

    def __post_init__(self) -> None:
        # Checked here, as it would otherwise raise only if the table had a row.
        named = {name for each in self.derivations for name in (each.column, *each.sources)}
        if not named <= set(self.columns) or len(self.tolerances) != len(self.derivations):
            raise ValueError("Each derivation needs its columns and a tolerance.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.read)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.derivations), 3

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        values = {column.name: read_values(column, batch, respell) for column in self.read}
        counts = np.zeros(self.shape, np.int64)
        for line, each, tolerance in zip(counts, self.derivations, self.tolerances, strict=True):
            own, given = values[each.column], each.of(values)
            with np.errstate(all="ignore"):
                is_near = np.abs(own - given) - _SINGLE_PRECISION * np.abs(own) <= tolerance
            is_filled = ~np.isnan([own, *(values[name] for name in each.sources)]).any(axis=0)
            is_lone = ~is_filled & (np.isnan(own) != np.isnan(given))
            line[:] = np.count_nonzero([is_filled & is_near & (own != 0), is_filled & ~is_near, is_lone], axis=1)
        return counts.ravel()
