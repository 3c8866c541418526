"""Hands synthetic rows back in the kind of frame that came in.

A converter holds column names and storage types. It holds no row, and no label that is not published.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding import clocks, dates
from emwem.coding.canonical import FrameColumn, FrameTypes, arrow_type, is_text, name_key
from emwem.coding.columns import find_labels
from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import strings
from emwem.releases.contents import Sample
from emwem.releases.dtypes import restored
from emwem.schema import Codebook, Column


def frame_maker(
    types: FrameTypes,
    storage: dict[str, pa.DataType],
    orders: dict[str, list[str]],
    codebook: Codebook,
    *,
    is_drawn: bool = False,
) -> Callable[[Sample], Any]:
    """`orders` are the labels of the source's ordered categories. Only the order of the published ones is kept.

    Spark's executors draw a sample's rows, unless it `is_drawn` already.
    """
    sources = {name: _source_of(name, types.columns) for name in codebook.names}
    written = tuple(name for name, source in sources.items() if _is_written(codebook[name], source))
    if types.library == "spark" and not is_drawn:
        return functools.partial(_in_executors, types.session, frame_converter(types), written)
    lists, unranked = {}, []
    for name, labels in codebook.labels.items():
        if pa.types.is_dictionary(storage.get(name, pa.null())):
            ranked = _ranked(labels, orders.get(str(sources[name].label), []))
            lists[name] = ranked or labels
            if not ranked and "values" not in codebook[name].declared:
                unranked.append(sources[name])
    columns = [_unordered(column) if any(column is each for each in unranked) else column for column in types.columns]
    return functools.partial(_in_memory, frame_converter(replace(types, columns=columns)), lists, written)


def _ranked(labels: tuple[str, ...], order: list[str]) -> tuple[str, ...] | None:
    """The labels in this order, or None if it lacks one, as it does a pooled label."""
    found = dict.fromkeys(find_labels(strings(order), labels).tolist())
    ranked = tuple(labels[at] for at in found if at >= 0)
    return ranked if len(ranked) == len(labels) else None


def _unordered(column: FrameColumn) -> FrameColumn:
    if column.storage is None or not pa.types.is_dictionary(column.storage):
        return column
    # A Polars Enum is ordered by its nature.
    return FrameColumn(column.label, pa.dictionary(column.storage.index_type, column.storage.value_type))


def _is_written(column: Column, source: FrameColumn) -> bool:
    """Whether the source holds such values as their format writes them, as 1:43 PM or the number 20230623."""
    if not isinstance(column, OrderedColumn) or not column.scale.has_format or column.words:
        return False
    scale, kind = column.scale, source.storage
    if kind is None:
        # A column of objects is taken for text, unless it is written as a column of `datetime.time` would be.
        if source.dtype is None or scale.format == clocks.ISO_TIME:
            return False
        kind = pa.string()
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if dates.is_digits(scale.format):
        return not pa.types.is_temporal(kind)
    return is_text(kind) and not scale.is_calendar


def _as_written(table: pa.Table, codebook: Codebook, names: tuple[str, ...]) -> pa.Table:
    for name in names:
        values = table[name].combine_chunks()
        text = pc.if_else(values.is_valid(), codebook[name].format(values), None)
        table = table.set_column(table.column_names.index(name), name, text)
    return table


def frame_converter(types: FrameTypes) -> Callable[[pa.Table], Any]:
    """The function takes a typed Arrow table of some of the source's columns, with nulls for blanks.

    A category column lists the labels that occur in that table. To have it list others, or in an order, pass the
    column as an Arrow dictionary.
    """
    builders: dict[str, Callable[[_Pairs], Any]] = {
        "arrow": _to_arrow,
        "pandas": _to_pandas,
        "polars": functools.partial(_to_polars, False),
        "lazy polars": functools.partial(_to_polars, True),
        "duckdb": _to_duckdb,
        "spark": functools.partial(_to_spark, types.session),
    }
    return functools.partial(_convert, types.columns, builders[types.library])


def _in_memory(
    convert: Callable[[pa.Table], Any], lists: dict[str, tuple[str, ...]], written: tuple[str, ...], sample: Sample
) -> Any:
    table = _as_written(sample.table(), sample.codebook, written)
    # A categorical column lists the published labels, whether or not this sample holds them all.
    for name, labels in lists.items():
        listed = strings(labels)
        values = pa.DictionaryArray.from_arrays(pc.index_in(table[name].combine_chunks(), listed), listed)
        table = table.set_column(table.column_names.index(name), name, values)
    return convert(table)


def _in_executors(session: Any, convert: Callable[[pa.Table], Any], written: tuple[str, ...], sample: Sample) -> Any:
    make_chunk = functools.partial(_chunk, sample, written)
    first = convert(make_chunk(0))
    return first if sample.chunks == 1 else generate_in_executors(session, make_chunk, sample.chunks, first.schema)


def _chunk(sample: Sample, written: tuple[str, ...], number: int) -> pa.Table:
    return _as_written(sample.chunk(number), sample.codebook, written)


_Pairs = list[tuple[FrameColumn, pa.Array]]


def _source_of(name: str, columns: Sequence[FrameColumn]) -> FrameColumn:
    exact = (column for column in columns if str(column.label) == name)
    similar = (column for column in columns if name_key(str(column.label)) == name_key(name))
    return next(itertools.chain(exact, similar), FrameColumn(name, None))


def _convert(columns: Sequence[FrameColumn], build: Callable[[_Pairs], Any], table: pa.Table) -> Any:
    pairs = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        column = _source_of(name, columns)
        plain = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        pairs.append((column, restored(values, plain if column.storage is None else column.storage)))
    return build(pairs)


def _to_arrow(pairs: _Pairs) -> pa.Table:
    return pa.Table.from_arrays([values for _, values in pairs], names=[column.label for column, _ in pairs])


def _to_pandas(pairs: _Pairs) -> Any:
    import pandas as pd

    def series(column: FrameColumn, values: pa.Array) -> Any:
        if str(column.dtype) == "object":
            return pd.Series(values.to_pylist(), dtype=object)
        if isinstance(column.dtype, pd.ArrowDtype):
            return values.to_pandas(types_mapper=pd.ArrowDtype)
        # NumPy's integers and booleans cannot hold a blank.
        needs_mask = values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type))
        if needs_mask:
            nullable = "boolean" if values.type == pa.bool_() else str(values.type).title().replace("Ui", "UI")
            return values.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(nullable))
        result = values.to_pandas()
        if column.dtype is None or values.type != column.storage:
            return result
        try:
            return result.astype(column.dtype)
        except (TypeError, ValueError):  # Intervals and the like were read as text, and cannot be read back.
            return result

    return pd.DataFrame({column.label: series(column, values) for column, values in pairs})


def _to_polars(lazy: bool, pairs: _Pairs) -> Any:
    import polars as pl

    def series(column: FrameColumn, values: pa.Array) -> Any:
        if not pa.types.is_dictionary(values.type):
            return pl.Series(column.label, values)
        # A plain Categorical shares one list with the whole process, so its list and codes would show the input's.
        # Before 1.32 each column has a list of its own, but for a string cache, which an Enum keeps out of.
        own: Any = pl.Enum(values.dictionary.to_pylist())
        if column.dtype != pl.Enum and hasattr(pl, "Categories"):
            own = pl.Categorical(pl.Categories.random())
        elif column.dtype != pl.Enum and not pl.using_string_cache():
            own = pl.Categorical()
        return pl.Series(column.label, values.dictionary_decode()).cast(own)

    frame = pl.DataFrame([series(column, values) for column, values in pairs])
    return frame.lazy() if lazy else frame


def _to_duckdb(pairs: _Pairs) -> Any:
    import duckdb

    def selected(position: int, column: FrameColumn, values: pa.Array) -> str:
        name = '"' + column.label.replace('"', '""') + '"'
        if not (pa.types.is_dictionary(values.type) and len(values.dictionary)):
            return f"#{position} AS {name}"
        labels = ", ".join(str(duckdb.ConstantExpression(label)) for label in values.dictionary.to_pylist())
        return f"CAST(#{position} AS ENUM({labels})) AS {name}"

    columns = ", ".join(selected(position, *pair) for position, pair in enumerate(pairs, 1))
    return duckdb.from_arrow(_to_arrow(pairs)).project(columns)


def _to_spark(session: Any, pairs: _Pairs) -> Any:
    from pyspark.sql.pandas.types import from_arrow_schema

    table = pa.table({f"c{position}": values for position, (_, values) in enumerate(pairs)})
    frame = session.createDataFrame(table, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))
    columns = [
        frame[position].try_cast(column.dtype) if values.type == column.storage else frame[position]
        for position, (column, values) in enumerate(pairs)
    ]
    return frame.select(columns).toDF(*(column.label for column, _ in pairs))


def generate_in_executors(session: Any, make_chunk: Callable[[int], pa.Table], chunks: int, schema: Any) -> Any:
    """A Spark frame of `make_chunk(0)`, `make_chunk(1)` and so on, with an Arrow or a Spark `schema`.

    Spark may make a chunk again, so `make_chunk` must give the same rows each time.
    """
    from pyspark.sql.pandas.types import from_arrow_schema

    if isinstance(schema, pa.Schema):
        schema = from_arrow_schema(schema, prefer_timestamp_ntz=True)
    kinds = [field.dataType for field in schema]
    plain = pa.schema([(f"c{position}", arrow_type(kind)) for position, kind in enumerate(kinds)])

    def generate(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in (each for batch in numbers for each in batch.column(0).to_pylist()):
            chunk = make_chunk(number)
            columns = [restored(column, kind) for column, kind in zip(chunk.columns, plain.types, strict=True)]
            yield from pa.Table.from_arrays(columns, schema=plain).to_batches()

    numbers = session.range(chunks, numPartitions=max(chunks, 1))
    frame = numbers.mapInArrow(generate, from_arrow_schema(plain, prefer_timestamp_ntz=True))
    return frame.select([frame[position].cast(kind) for position, kind in enumerate(kinds)]).toDF(*schema.names)
