"""How frames store their cells, and the canonical text that every cell becomes.

Each cell's text is a function of that cell and its column's storage type, and nothing else.
"""

import datetime
import decimal
import math
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.text import scalar, strings, undefused
from emwem.sql.tree import SECONDS_PER_DAY, UNITS_PER_SECOND

# Unicode's white space, and the invisible marks that come along when text is pasted.
SPACES = "".join(
    map(chr, [*range(0x21), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200C), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF])
)
BLANK = scalar("")
NESTED, UNKNOWN = pa.list_(pa.null()), pa.null()
"""What stands for any nested type, and for any extension type."""


def is_nested(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return is_nested(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return is_nested(kind.value_type)
    return bool(pa.types.is_nested(kind))


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def is_container(kind: type) -> bool:
    """Such cells are read as blank, since a dict made from a struct holds the keys of every row."""
    return issubclass(kind, Collection | np.void) and not issubclass(kind, str | bytes | bytearray)


def decode(cell: bytes) -> str:
    """One cell's bytes as UTF-8, or else as Windows-1252.

    A library's guess will not do: `ftfy.guess_bytes` takes a line that ends in CR for MacRoman, and raises on some
    cells that start like a UTF-16 mark.
    """
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.decode("cp1252", errors="replace")


def text_of_value(value: object) -> str:
    """One Python value, formatted as the same value in an Arrow column would be."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else np.format_float_positional(value + 0, trim="-")
    if isinstance(value, bytes | bytearray):
        return decode(bytes(value))
    try:
        return _text_of_object(value)
    except Exception:  # Any object may sit in a cell, and its failure to print must not show.
        return ""


def _text_of_object(value: object) -> str:
    if isinstance(value, pa.MonthDayNano):
        return text_of_interval(*value)
    if value is None or type(value).__name__ in ("NAType", "NaTType") or is_container(type(value)):
        return ""
    if isinstance(value, decimal.Decimal):
        return "" if value.is_nan() else _without_zero_fraction(format(value.copy_abs() if value == 0 else value, "f"))
    if isinstance(value, np.datetime64):
        return _text_of_object(value.astype("datetime64[us]").item())
    if isinstance(value, np.timedelta64):
        return _text_of_object(value.astype("timedelta64[us]").item())
    if isinstance(value, datetime.datetime):
        return _without_zero_fraction(datetime.datetime.combine(value.date(), value.time()).isoformat(sep=" "))
    if isinstance(value, datetime.time):
        return _without_zero_fraction(value.replace(tzinfo=None).isoformat())
    if isinstance(value, datetime.timedelta):
        return text_of_value(value.total_seconds())
    return str(value)


def text_of_interval(months: int, days: int, nanoseconds: int) -> str:
    """As h:mm:ss. A month has 30 days, as it has wherever DuckDB compares intervals."""
    total = (30 * months + days) * SECONDS_PER_DAY * 10**9 + nanoseconds
    seconds, fraction = divmod(abs(total), 10**9)
    text = f"{'-' if total < 0 else ''}{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    return _without_zero_fraction(text)


def _without_zero_fraction(text: str) -> str:
    return text.rstrip("0").removesuffix(".") if "." in text else text


def canonical_text(values: pa.Array) -> pa.Array:
    """The values of any storage type as text. It is not trimmed, and nulls may stay null."""
    kind = values.type
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        # Through bytes, since a file may claim to hold UTF-8 that it does not.
        return _decoded(values.cast(pa.large_binary()))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind) or pa.types.is_date(kind):
        return values.cast(pa.string())
    if kind in (pa.float32(), pa.float64()):
        return _text_of_floats(values)
    if pa.types.is_timestamp(kind):
        clock = pc.local_timestamp(values) if kind.tz else values
        text = clock.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.utf8_rtrim(pc.utf8_rtrim(text, "0"), ".")
    if pa.types.is_duration(kind):
        return _text_of_floats(
            pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), UNITS_PER_SECOND[kind.unit])
        )
    return strings([_text_of_scalar(value) for value in values])


def _text_of_scalar(value: pa.Scalar) -> str:
    try:
        return text_of_value(value.as_py())
    except (ValueError, OverflowError):  # Such as a time that Python cannot hold.
        return ""


def _decoded(cells: pa.Array) -> pa.Array:
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        return strings([decode(cell or b"") for cell in cells.to_pylist()])


def _text_of_floats(values: pa.Array) -> pa.Array:
    # Arrow prints the shortest digits too, but with exponents, "nan" and "-0".
    text = values.cast(pa.string()).fill_null(BLANK)
    number: Callable[[float], object] = np.float32 if values.type == pa.float32() else float
    odd = pc.match_substring_regex(text, "e|nan|^-0$")
    plain = strings([text_of_value(number(value)) for value in values.filter(odd).to_pylist()])
    return pc.replace_with_mask(text, odd, plain)


def name_key(name: str) -> str:
    """A key that ignores spaces, letter case, the way an accent is stored, and the apostrophe of `defused`."""
    return unicodedata.normalize("NFC", " ".join(undefused(name.strip(SPACES)).split())).casefold()


@dataclass(frozen=True)
class FrameColumn:
    label: Any
    storage: pa.DataType | None
    """The Arrow type, or None if any will do."""
    dtype: Any = None
    """The type in the frame's own library, where the Arrow type does not say it all."""


@dataclass(frozen=True)
class FrameTypes:
    """All that a release keeps of a frame, to hand rows back in the same kind. It holds no row or category list."""

    library: Literal["arrow", "pandas", "polars", "lazy polars", "duckdb", "spark"]
    columns: Sequence[FrameColumn]
    session: Any = None
    """The Spark session, for a Spark frame."""


def arrow_type(kind: Any) -> pa.DataType:
    """The Arrow type for a Spark type, or text where Arrow has no counterpart."""
    from pyspark.sql import types
    from pyspark.sql.pandas.types import to_arrow_type

    if isinstance(kind, types.TimestampType):
        return pa.timestamp("us")
    try:
        return pa.string() if isinstance(kind, types.VariantType) else to_arrow_type(kind)
    except TypeError:
        return NESTED if isinstance(kind, types.StructType | types.ArrayType | types.MapType) else pa.string()
