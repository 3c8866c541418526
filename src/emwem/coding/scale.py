"""The values of an ordered column, as whole units.

A *value* is what rules compare: a number, or days (date) or seconds (datetime) since 1970. A *unit* is the smallest
step that the column's format shows: a cent for two decimals, a minute for a format without seconds.
"""

import datetime as dt
from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, model_validator

from emwem.coding import dates
from emwem.coding.limits import MAX_DECIMALS, MAX_UNITS
from emwem.coding.numbers import format_numbers, read_numbers
from emwem.coding.text import Flags, Floats, Integers, is_blank, looks_blank, scalar, to_arrow, to_numpy

OrderedKind = Literal["integer", "number", "date", "datetime"]
Value = int | float | dt.datetime | dt.date

_TYPES = {"integer": pa.int64(), "number": pa.float64(), "date": pa.date32(), "datetime": pa.timestamp("s")}


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def as_float(value: Value, kind: str) -> float:
    """A declared value as a number: days since 1970 for a date column, and seconds for a datetime one."""
    if not isinstance(value, dt.date):
        return float(value)
    moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    elapsed = moment.replace(tzinfo=moment.tzinfo or dt.UTC) - dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    return float(elapsed // dt.timedelta(days=1) if kind == "date" else elapsed // dt.timedelta(seconds=1))


def room_for_decimals(magnitude: float) -> int:
    """The most decimals that a number of this size can have."""
    return max((d for d in range(MAX_DECIMALS + 1) if magnitude * 10**d <= MAX_UNITS), default=0)


def decimals_for(points: Iterable[object], spare: int = 0) -> int:
    """Enough decimals to write the numbers among `points`, and `spare` more, as far as there is room."""
    numbers = [abs(point) for point in points if isinstance(point, int | float)]
    needed = next((d for d in range(MAX_DECIMALS) if all(round(n, d) == n for n in numbers)), MAX_DECIMALS)
    return min(needed + spare, room_for_decimals(max(numbers, default=0)))


class Scale(Frozen):
    """How one ordered column's cells are read, typed and formatted."""

    kind: OrderedKind
    decimals: int = Field(0, ge=0, le=MAX_DECIMALS)
    step: int = Field(1, ge=1, le=MAX_UNITS)
    """A number's unit, counted in its last decimal place."""
    decimal_marks: Literal[".", ",", ".,"] = "."
    """The marks that are decimal ones in `1.234` and `1,234`."""
    format: str = dates.ISO_DATE
    other_formats: tuple[str, ...] = ()
    """Formats that are also read, but never written."""
    last_year: int = Field(dates.LAST_SHORT_YEAR, ge=1, le=9999)
    """The latest year that two digits can mean."""
    missing_values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _usable_formats(self) -> Self:
        for form in (self.format, *self.other_formats):
            dates.check_format(form)
        return self

    @property
    def is_calendar(self) -> bool:
        return self.kind in ("date", "datetime")

    @property
    def arrow_type(self) -> pa.DataType:
        return _TYPES[self.kind]

    @property
    def tick(self) -> int:
        """The seconds in one unit of a datetime, and otherwise the step."""
        return dates.resolution(self.format) if self.kind == "datetime" else self.step

    @property
    def units_per_day(self) -> int:
        return dates.DAY // self.tick if self.kind == "datetime" else 1

    @property
    def limits(self) -> tuple[int, int]:
        if self.is_calendar:
            return dates.FIRST_DAY * self.units_per_day, (dates.LAST_DAY + 1) * self.units_per_day - 1
        return -(MAX_UNITS // self.step), MAX_UNITS // self.step

    def read(self, cells: pa.Array) -> tuple[Floats, Flags]:
        """Each cell's value (NaN if it has none), and whether it is blank."""
        if self.is_calendar:
            distinct = cells.dictionary_encode()
            seconds = dates.read_seconds(distinct.dictionary, self.format, self.last_year, self.other_formats)
            values = (seconds // (dates.DAY // self.units_per_day) * self.tick)[to_numpy(distinct.indices)]
        else:
            values = read_numbers(cells, self.decimal_marks)
        blank = is_blank(cells, self.missing_values) | looks_blank(cells)
        return np.where(blank, np.nan, values), blank

    def rounded(self, values: ArrayLike) -> Floats:
        """The values in whole units. Those far beyond the limits stay beyond them, but finite."""
        finite = np.clip(np.asarray(values, float), -2.0 * MAX_UNITS, 2.0 * MAX_UNITS)
        return np.asarray(np.rint(finite * 10.0**self.decimals / self.tick))

    def units_of(self, value: Value) -> int:
        return int(self.rounded(as_float(value, self.kind)))

    def values(self, units: ArrayLike) -> Floats:
        """The inverse of `rounded`: what rules compare."""
        return np.asarray(np.asarray(units) * float(self.tick) / 10.0**self.decimals)

    def typed(self, units: Integers, blank: Flags | None = None) -> pa.Array:
        if self.kind == "number":
            return to_arrow(self.values(units), blank)
        whole = (units * self.tick).astype(np.int32 if self.kind == "date" else np.int64)
        return to_arrow(whole, blank).cast(self.arrow_type)

    def untyped(self, values: pa.Array) -> Integers:
        """The inverse of `typed`, with 0 for a blank."""
        values = values.cast(self.arrow_type, safe=False)
        if self.kind == "number":
            return self.rounded(to_numpy(values.fill_null(scalar(0).cast(pa.float64())))).astype(np.int64)
        whole = values.cast(pa.int32() if self.kind == "date" else pa.int64())
        return to_numpy(whole.cast(pa.int64()).fill_null(scalar(0))).astype(np.int64) // self.tick

    def format_units(self, units: Integers) -> pa.Array:
        if self.is_calendar:
            return dates.format_seconds(units * (dates.DAY // self.units_per_day), self.format)
        return format_numbers(units * self.step, self.decimals)

    def as_json(self, units: int) -> Any:
        value = self.typed(np.array([units]))[0].as_py()
        return value.isoformat() if self.is_calendar else value
