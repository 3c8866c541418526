"""Columns that store a pandas period or a Parquet interval as a bare number or as bytes. Each cell is read alone."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding import dates
from emwem.coding.canonical import text_of_interval
from emwem.coding.text import Integers, scalar, strings, to_arrow, to_numpy

_PERIOD = "pandas.period"
_MONTHS = {"Y": (12, "%Y"), "A": (12, "%Y"), "Q": (3, "%YQ%q"), "M": (1, "%Y-%m")}
_SECONDS = {"D": dates.DAY, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}
_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MAX_ORDINAL = 10**12
"""Beyond the year 9999 in any unit but fractions of a second, and far from overflow."""


def unpacked(field: pa.Field, column: pa.Array, is_interval: bool = False) -> pa.Array:
    """The column as text if it holds periods or intervals, and otherwise as it is."""
    if is_interval and column.type == pa.binary(12):
        return strings([_interval(cell) for cell in column.to_pylist()])
    if (frequency := _frequency(field)) is None:
        return column
    ordinals = column.storage if isinstance(column, pa.ExtensionArray) else column
    text = _periods(to_numpy(ordinals.fill_null(scalar(0))), frequency)
    return pc.if_else(ordinals.is_valid(), text, scalar(""))


def _interval(cell: bytes | None) -> str:
    if cell is None:
        return ""
    months, days, milliseconds = np.frombuffer(cell, "<u4").tolist()
    return text_of_interval(months, days, milliseconds * 10**6)


def _frequency(field: pa.Field) -> str | None:
    """Arrow knows the type only once pandas has registered it. Otherwise it leaves the field's metadata."""
    kind: Any = field.type
    metadata = field.metadata or {}
    if getattr(kind, "extension_name", None) == _PERIOD:
        return str(kind.freq)
    if kind != pa.int64() or metadata.get(b"ARROW:extension:name") != _PERIOD.encode():
        return None
    try:
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    except (KeyError, TypeError, ValueError):
        return None


def _periods(ordinals: Integers, frequency: str) -> pa.Array:
    """As pandas prints them, or nearly. An ordinal counts the frequency's units since 1970."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in _PER_SECOND:
        return _formatted(ordinals // _PER_SECOND[unit], dates.ISO_DATETIME)
    ordinals = np.clip(ordinals, -_MAX_ORDINAL, _MAX_ORDINAL)
    if unit in _MONTHS:
        months, form = _MONTHS[unit]
        return _formatted(dates.first_days(np.clip(ordinals, -(10**6), 10**6) * months) * dates.DAY, form)
    if unit == "W" and anchor in _WEEKDAYS:
        last = 7 * ordinals + _WEEKDAYS.index(anchor) - 4
        ends = (_formatted(day * dates.DAY, dates.ISO_DATE) for day in (last - 6, last))
        return pc.utf8_trim(pc.binary_join_element_wise(*ends, scalar("/")), "/")
    if unit == "B":
        weeks, weekday = np.divmod(ordinals + 3, 5)
        return _formatted((7 * weeks + weekday - 3) * dates.DAY, dates.ISO_DATE)
    if unit in _SECONDS:
        return _formatted(ordinals * _SECONDS[unit], dates.ISO_DATE if unit == "D" else dates.ISO_DATETIME)
    return pa.repeat(scalar(""), len(ordinals))


def _formatted(seconds: Integers, form: str) -> pa.Array:
    valid = (seconds >= dates.FIRST_DAY * dates.DAY) & (seconds < (dates.LAST_DAY + 1) * dates.DAY)
    return pc.if_else(to_arrow(valid), dates.format_seconds(np.where(valid, seconds, 0), form), scalar(""))
