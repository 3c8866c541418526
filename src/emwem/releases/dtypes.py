"""Gives a synthetic column the storage type of its source, where its values allow."""

import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.canonical import canonical_text
from emwem.sql.tree import SECONDS_PER_DAY, UNITS_PER_SECOND


def restored(column: pa.ChunkedArray | pa.Array, kind: pa.DataType) -> pa.Array:
    """Unchanged if a value would not survive, as a pooled label among integer codes would not."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(kind):
        return _as_dictionary(values, kind)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    try:
        return values if values.type == kind else _cast(values, kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return values


def _as_dictionary(values: pa.Array, kind: pa.DictionaryType) -> pa.DictionaryArray:
    """A column that arrives as a dictionary keeps its list. Otherwise the labels are sorted, which is no ranking."""
    listed = pa.types.is_dictionary(values.type)
    cells = restored(values, kind.value_type)
    labels = restored(values.dictionary, kind.value_type) if listed else cells
    if labels.type != cells.type:
        cells, labels = values.dictionary_decode(), values.dictionary
    if pa.types.is_string_view(cells.type):  # Arrow has few functions for views.
        cells, labels = cells.cast(pa.string()), labels.cast(pa.string())
    labels = labels.unique().drop_null()
    labels = labels if listed else labels.sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(cells, labels), labels, ordered=kind.ordered and listed)


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()):
        return _as_text(values).cast(kind)
    if pa.types.is_interval(kind):
        return _as_intervals(values)
    if pa.types.is_duration(values.type):
        values = pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), UNITS_PER_SECOND[values.type.unit])
        if pa.types.is_time(kind):  # Times that are all early look like durations.
            if (pc.min(values).as_py() or 0) < 0 or (pc.max(values).as_py() or 0) >= SECONDS_PER_DAY:
                raise pa.ArrowInvalid("This is no time of day.")
            return _cast(values, pa.duration("us")).view(pa.time64("us")).cast(kind, safe=False)
    if pa.types.is_timestamp(kind):
        clock = _dates(values).cast(pa.timestamp(kind.unit))
        return pc.assume_timezone(clock, kind.tz, ambiguous="earliest", nonexistent="latest") if kind.tz else clock
    if pa.types.is_date(kind):
        return _dates(values).cast(kind)
    if pa.types.is_time(kind):
        moments = pc.binary_join_element_wise("1970-01-01", _as_text(values), " ")
        return moments.cast(pa.timestamp(kind.unit)).cast(kind)
    if pa.types.is_duration(kind):
        if pa.types.is_time(values.type):
            return values.cast(pa.time64("us")).view(pa.duration("us")).cast(kind)
        ticks = pc.multiply(values.cast(pa.float64()), UNITS_PER_SECOND[kind.unit])
        return pc.round(ticks).cast(pa.int64()).cast(kind)
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        # Through text, which refuses to round or to take 2 for true.
        return _as_text(values).cast(kind)
    return values.cast(kind)


def _as_intervals(values: pa.Array) -> pa.Array:
    nanoseconds = _cast(values, pa.duration("ns")).cast(pa.int64()).to_pylist()
    return pa.array([None if each is None else (0, 0, each) for each in nanoseconds], pa.month_day_nano_interval())


def _as_text(values: pa.Array) -> pa.Array:
    return pc.if_else(values.is_valid(), canonical_text(values), None)


def _dates(values: pa.Array) -> pa.Array:
    if not (pa.types.is_temporal(values.type) or pa.types.is_string(values.type)):
        raise pa.ArrowInvalid("Arrow would count a number from 1970.")
    return values
