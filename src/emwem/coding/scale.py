"""The values of an ordered column, as whole units.

A *value* is what rules compare: a number, days (date) or seconds (datetime) since 1970, or the seconds of a time or a
duration. A *unit* is the smallest step that the column's format shows: a cent for two decimals, a minute for a format
without seconds, a month for one without days. Months, and floating numbers, are units of unequal size.
"""

import datetime as dt
from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, model_validator

from emwem.coding import clocks, dates, floating
from emwem.coding.limits import MAX_DECIMALS, MAX_UNITS
from emwem.coding.numbers import format_numbers, read_numbers
from emwem.coding.text import Flags, Floats, Integers, is_blank, looks_blank, scalar, to_arrow, to_numpy
from emwem.sql.tree import UNITS_PER_SECOND

OrderedKind = Literal["integer", "number", "date", "datetime", "time", "duration"]
Value = int | float | dt.datetime | dt.date | dt.time | dt.timedelta

_TYPES = {
    **{"integer": pa.int64(), "number": pa.float64(), "date": pa.date32(), "datetime": pa.timestamp("s")},
    **{"time": pa.time32("s"), "duration": pa.duration("s")},
}
_MONTHS_BEFORE_1970 = 1970 * 12


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def as_float(value: Value, kind: str) -> float:
    """A declared value as a number: days since 1970 for a date column, and seconds for a datetime one."""
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value, None) - dt.datetime.min
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if not isinstance(value, dt.date):
        return float(value)
    moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    elapsed = moment.replace(tzinfo=moment.tzinfo or dt.UTC) - dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    return float(elapsed // dt.timedelta(days=1) if kind == "date" else elapsed // dt.timedelta(seconds=1))


def as_json(value: Any) -> Any:
    """Dates and times in ISO form, and a duration as h:mm:ss. Anything else stays."""
    if isinstance(value, dt.timedelta):
        seconds, fraction = divmod(abs(value) // dt.timedelta(microseconds=1), 10**6)
        text = f"{'-' if value.days < 0 else ''}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{text}.{fraction:06}".rstrip("0") if fraction else text
    return value.isoformat() if isinstance(value, dt.date | dt.time) else value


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
    local_clock: bool = False
    """Whether a cell's offset is dropped, rather than applied to give UTC."""
    months: Literal[0, 1, 3, 12] = 0
    """The months in a unit of a date that has no day. Units then count from the year 0."""
    is_floating: bool = False
    """Whether a number keeps significant digits rather than decimals, as `coding.floating` has it."""

    @model_validator(mode="after")
    def _usable_formats(self) -> Self:
        for form in (self.format, *self.other_formats):
            if self.is_clock:
                clocks.check_format(form, self.kind)
            else:
                dates.check_format(form)
        if (self.months and self.kind != "date") or (self.is_floating and self.kind != "number"):
            raise ValueError("the unit does not suit the type")
        if self.is_clock and self.decimals > (clocks.MAX_DURATION_DECIMALS if "%f" in self.format else 0):
            raise ValueError("a duration has at most 6 decimals, and needs seconds (%S) in its format for any")
        return self

    @property
    def is_calendar(self) -> bool:
        """Whether units count days, or equal parts of them, since 1970."""
        return self.kind in ("date", "datetime") and not self.months

    @property
    def is_clock(self) -> bool:
        return self.kind in ("time", "duration")

    @property
    def has_zero(self) -> bool:
        """Whether units are in proportion to an amount."""
        return self.kind in ("integer", "number", "duration") and not self.is_floating

    @property
    def has_format(self) -> bool:
        return self.kind not in ("integer", "number")

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.duration("us") if self.kind == "duration" and self.decimals else _TYPES[self.kind]

    @property
    def tick(self) -> int:
        """The seconds in one unit of a datetime, a time or a duration, and otherwise the step."""
        return dates.resolution(self.format) if self.kind == "datetime" or self.is_clock else self.step

    @property
    def units_per_day(self) -> int:
        return dates.DAY // self.tick if self.kind == "datetime" else 1

    @property
    def limits(self) -> tuple[int, int]:
        if self.is_calendar:
            return dates.FIRST_DAY * self.units_per_day, (dates.LAST_DAY + 1) * self.units_per_day - 1
        if self.months:
            return 12 // self.months, 10_000 * 12 // self.months - 1
        if self.kind == "time":
            return 0, dates.DAY // self.tick - 1
        if self.kind == "duration":
            longest = min(MAX_UNITS, clocks.MAX_DURATION * 10**self.decimals // self.tick)
            return -longest, longest
        if self.is_floating:
            return -floating.MAX_RANK, floating.MAX_RANK
        return -(MAX_UNITS // self.step), MAX_UNITS // self.step

    @property
    def own_steps(self) -> tuple[int, ...]:
        """The round steps, in units, of a scale that counts in neither tens nor days. Each divides the next."""
        if self.months:
            return tuple(months // self.months for months in (1, 3, 6, 12, 60, 120, 600) if months >= self.months)
        if not self.is_clock:
            return ()
        seconds = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, dates.DAY)
        steps = (each * 10**self.decimals // self.tick for each in seconds if each >= self.tick)
        return (*(10**power for power in range(self.decimals)), *steps)

    def read(self, cells: pa.Array) -> tuple[Floats, Flags]:
        """Each cell's value (NaN if it has none), and whether it is blank."""
        if self.has_format:
            distinct = cells.dictionary_encode()
            values = self._read_formatted(distinct.dictionary)[to_numpy(distinct.indices)]
        else:
            values = read_numbers(cells, self.decimal_marks)
        blank = is_blank(cells, self.missing_values) | looks_blank(cells)
        return np.where(blank, np.nan, values), blank

    def _read_formatted(self, cells: pa.Array) -> Floats:
        if self.is_clock:
            seconds = clocks.read_clock(cells, self.kind, (self.format, *self.other_formats))
            return seconds // self.tick * self.tick if self.kind == "time" else seconds
        seconds = dates.read_seconds(cells, self.format, self.last_year, self.other_formats, self.local_clock)
        return seconds // (dates.DAY // self.units_per_day) * self.tick

    def rounded(self, values: ArrayLike) -> Floats:
        """The values in whole units. Those far beyond the limits stay beyond them, but finite."""
        if self.is_floating:
            return floating.ranks(values)
        finite = np.clip(np.asarray(values, float), -2.0 * MAX_UNITS, 2.0 * MAX_UNITS)
        if self.months:
            months = dates.months_of(np.floor(np.nan_to_num(finite)).astype(np.int64)) + _MONTHS_BEFORE_1970
            return np.where(np.isnan(finite), np.nan, months // self.months)
        return np.asarray(np.rint(finite * 10.0**self.decimals / self.tick))

    def units_of(self, value: Value) -> int:
        return int(self.rounded(as_float(value, self.kind)))

    def values(self, units: ArrayLike) -> Floats:
        """The inverse of `rounded`: what rules compare."""
        if self.is_floating:
            return floating.ranked(units)
        if self.months:
            months = np.clip(units, -(10**9), 10**9).astype(np.int64) * self.months - _MONTHS_BEFORE_1970
            return dates.first_days(months).astype(np.float64)
        return np.asarray(np.asarray(units) * float(self.tick) / 10.0**self.decimals)

    def typed(self, units: Integers, blank: Flags | None = None) -> pa.Array:
        if self.kind == "number":
            return to_arrow(self.values(units), blank)
        whole = self.values(units) if self.months else units * self.tick * self._stored_per_unit
        stored = whole.astype(np.int32 if self.arrow_type.bit_width == 32 else np.int64)
        return to_arrow(stored, blank).cast(self.arrow_type)

    @property
    def _stored_per_unit(self) -> int:
        """A duration with any decimals is typed in microseconds."""
        return int(UNITS_PER_SECOND[self.arrow_type.unit]) // 10**self.decimals if self.kind == "duration" else 1

    def untyped(self, values: pa.Array) -> Integers:
        """The inverse of `typed`, with 0 for a blank."""
        values = values.cast(self.arrow_type, safe=False)
        if self.kind == "number":
            return self.rounded(to_numpy(values.fill_null(scalar(0).cast(pa.float64())))).astype(np.int64)
        stored = values.cast(pa.int32() if self.arrow_type.bit_width == 32 else pa.int64())
        whole = to_numpy(stored.cast(pa.int64()).fill_null(scalar(0))).astype(np.int64)
        if self.months:
            return np.where(to_numpy(values.is_null()), 0, self.rounded(whole)).astype(np.int64)
        return whole // (self.tick * self._stored_per_unit)

    def format_units(self, units: Integers) -> pa.Array:
        if self.kind == "duration":
            return clocks.format_duration(units * self.tick, self.decimals, self.format)
        if self.has_format:
            seconds = self.values(units) * (dates.DAY if self.kind == "date" else 1)
            return dates.format_seconds(seconds.astype(np.int64), self.format)
        return floating.format_ranks(units) if self.is_floating else format_numbers(units * self.step, self.decimals)

    def as_json(self, units: int) -> Any:
        return as_json(self.typed(np.array([units]))[0].as_py())
