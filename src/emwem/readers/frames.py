"""Data frames in this process: pandas, Polars, DuckDB, and whatever else offers an Arrow stream."""

import datetime
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from emwem._checks import is_from
from emwem.coding.canonical import (
    NESTED,
    UNKNOWN,
    FrameColumn,
    FrameTypes,
    arrow_type,
    canonical_text,
    is_container,
    text_of_value,
)
from emwem.coding.text import strings
from emwem.errors import RefusedError
from emwem.readers.calendars import unpacked
from emwem.readers.source import CELLS_PER_BATCH, Source, held, named_columns, storage_type, typed_batches
from emwem.readers.table import Inference


def open_frame(frame: Any, expected: Sequence[str] | None) -> Source:
    if is_from(frame, "pandas", "DataFrame"):
        return _open_pandas(frame, expected)
    if not (is_from(frame, "polars", "DataFrame", "LazyFrame") or hasattr(frame, "__arrow_c_stream__")):
        raise RefusedError(
            f"Cannot read a table from a {type(frame).__name__}. "
            "Pass a path, or a data frame of pandas, Polars, Arrow, DuckDB or Spark."
        )
    try:
        if is_from(frame, "polars", "DataFrame", "LazyFrame"):
            return _open_polars(frame, expected)
        return _open_arrow(frame, expected)
    except RefusedError:
        raise
    except Exception as error:  # A lazy frame runs its query now, and the message of its failure may quote a cell.
        raise RefusedError(
            f"Reading the {type(frame).__name__} failed with {type(error).__name__}. It must be a table whose query "
            "runs; collect it yourself to see the whole message."
        ) from None


def _open_arrow(frame: Any, expected: Sequence[str] | None) -> Source:
    by_duckdb = is_from(frame, "duckdb", "DuckDBPyRelation")
    if by_duckdb:
        frame = frame.project("*")  # In older versions a relation streams only once, and this one is the caller's.

    def stream() -> pa.RecordBatchReader:
        return frame.to_reader() if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame)

    def pieces(reader: pa.RecordBatchReader) -> Iterator[list[pa.Array]]:
        size = CELLS_PER_BATCH // len(names)
        for rows in reader:
            for start in range(0, len(rows), size):
                yield [unpacked(rows.field(at), rows.column(at).slice(start, size)) for at in positions.values()]

    first = stream()
    positions = named_columns(first.schema.names, expected)
    names = tuple(positions)
    storage = {name: storage_type(first.schema.field(position).type) for name, position in positions.items()}
    inference = Inference(by_duckdb)
    if isinstance(frame, pa.Table):
        return Source(names, lambda: typed_batches(names, pieces(stream())), storage, inference=inference)
    # A stream may not come twice, and a query may give other rows the second time.
    return replace(held(names, typed_batches(names, pieces(first))), storage=storage, inference=inference)


def _open_polars(frame: Any, expected: Sequence[str] | None) -> Source:
    import polars as pl

    if pl.__version__.startswith("0."):
        raise RefusedError(f"Polars {pl.__version__} is too old. Upgrade it to 1.0 or later, or pass the file itself.")
    frame = frame.lazy().collect()
    source = _open_arrow(polars_as_arrow(frame), expected)
    columns = {name: frame.to_series(at) for name, at in named_columns(frame.columns, expected).items()}
    objects = {name: column for name, column in columns.items() if column.dtype == pl.Object}
    return replace(source, inference=_inference(objects))


def _inference(objects: Mapping[str, Iterable[object]]) -> Inference:
    """`objects` are the columns that hold Python objects."""
    mixed, with_containers = set(), set()
    for name, cells in objects.items():
        kinds = {type(cell) for cell in cells if not (isinstance(cell, float) and math.isnan(cell))}
        if str in kinds and any(issubclass(kind, numbers.Number | np.bool_ | datetime.date) for kind in kinds):
            mixed.add(name)
        if any(map(is_container, kinds)):
            with_containers.add(name)
    return Inference(mixed=frozenset(mixed), with_containers=frozenset(with_containers))


def polars_as_arrow(frame: Any) -> pa.Table:
    import polars as pl

    def convert(column: Any) -> Any:
        if column.dtype == pl.Object:
            return strings([text_of_value(cell) for cell in column])
        if column.dtype.is_nested():
            return pa.nulls(len(column), NESTED)
        beyond_arrow = str(column.dtype) in ("Int128", "UInt128")
        return (column.cast(pl.String) if beyond_arrow else column).to_arrow()

    return pa.Table.from_arrays([convert(column) for column in frame.get_columns()], names=frame.columns)


def _open_pandas(frame: Any, expected: Sequence[str] | None) -> Source:
    positions = named_columns([str(label) for label in frame.columns], expected)
    names = tuple(positions)
    size = CELLS_PER_BATCH // len(names)

    def pieces() -> Iterator[list[pa.Array]]:
        for start in range(0, len(frame), size):
            yield [pandas_as_arrow(frame.iloc[start : start + size, position]) for position in positions.values()]

    storage = {name: pandas_as_arrow(frame.iloc[:0, position]).type for name, position in positions.items()}
    storage = {name: storage_type(kind) for name, kind in storage.items()}
    columns = {name: frame.iloc[:, position] for name, position in positions.items()}
    inference = _inference({name: column.to_numpy() for name, column in columns.items() if column.dtype == object})
    # A pivot, a crosstab or `unstack` leaves on the axis the name of the column whose values became the labels.
    inference = replace(inference, pivoted=any(name is not None for name in frame.columns.names))
    return Source(names, lambda: typed_batches(names, pieces()), storage, inference=inference)


def pandas_as_arrow(column: Any) -> pa.Array:
    """A pandas column as Arrow, by its dtype alone. Arrow would infer a type from all the cells, or raise."""
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy().astype(np.int32)
        labels = pandas_as_arrow(dtype.categories.to_series())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels, ordered=bool(dtype.ordered))
    is_arrow = getattr(dtype, "storage", None) == "pyarrow"
    is_plain = dtype.kind in "biufmM" and dtype != np.longdouble and not isinstance(dtype, pd.SparseDtype)
    if not (is_arrow or is_plain):
        return strings([text_of_value(cell) for cell in column.tolist()])
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        column = column.astype(dtype.newbyteorder("="))
    converted = pa.array(column, from_pandas=True)
    return converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted


def frame_types(source: Any) -> FrameTypes:
    if is_from(source, "pandas", "DataFrame"):
        return FrameTypes(
            "pandas", [_pandas_column(label, source.iloc[:0, at]) for at, label in enumerate(source.columns)]
        )
    if is_from(source, "polars", "DataFrame", "LazyFrame"):
        return FrameTypes(
            "lazy polars" if is_from(source, "polars", "LazyFrame") else "polars", _polars_columns(source)
        )
    if is_from(source, "duckdb", "DuckDBPyRelation"):
        return FrameTypes("duckdb", _arrow_columns(pa.table(source.limit(0)).schema))
    if is_from(source, "pyspark.sql", "DataFrame"):
        columns = [_column(field.name, arrow_type(field.dataType), field.dataType) for field in source.schema]
        return FrameTypes("spark", columns, source.sparkSession)
    schema = getattr(source, "schema", None)
    return FrameTypes("arrow", _arrow_columns(schema) if isinstance(schema, pa.Schema) else [])


def category_orders(source: Any) -> dict[str, list[str]]:
    """The labels, as text, of each column whose dtype ranks them. They are private."""
    lists: dict[str, pa.Array] = {}
    if is_from(source, "pandas", "DataFrame"):
        ranked = ((label, dtype) for label, dtype in source.dtypes.items() if getattr(dtype, "ordered", False))
        lists = {str(label): pandas_as_arrow(dtype.categories.to_series()) for label, dtype in ranked}
    elif is_from(source, "polars", "DataFrame", "LazyFrame"):
        enums = ((name, dtype) for name, dtype in source.collect_schema().items() if type(dtype).__name__ == "Enum")
        lists = {name: strings(dtype.categories.to_list()) for name, dtype in enums}
    elif is_from(source, "duckdb", "DuckDBPyRelation"):
        enums = ((name, kind) for name, kind in zip(source.columns, source.types, strict=True) if kind.id == "enum")
        lists = {name: strings(dict(kind.children)["values"]) for name, kind in enums}
    elif isinstance(source, pa.Table):
        for name, column in zip(source.column_names, source.columns, strict=True):
            if pa.types.is_dictionary(column.type) and column.type.ordered and column.num_chunks:
                first, *others = (chunk.dictionary for chunk in column.chunks)
                lists |= {name: first} if all(map(first.equals, others)) else {}
    return {name: canonical_text(labels).drop_null().to_pylist() for name, labels in lists.items()}


def _arrow_columns(schema: pa.Schema) -> list[FrameColumn]:
    return [_column(field.name, field.type) for field in schema]


def _column(label: Any, kind: pa.DataType, dtype: Any = None) -> FrameColumn:
    """Nothing is kept of a nested or an extension type, which may hold people's keys and labels."""
    storage = storage_type(kind)
    values = storage.value_type if pa.types.is_dictionary(storage) else storage
    return FrameColumn(label, None) if values in (NESTED, UNKNOWN) else FrameColumn(label, storage, dtype)


def _pandas_column(label: Any, empty: Any) -> FrameColumn:
    if str(empty.dtype) == "object":
        return FrameColumn(label, None, np.dtype(object))
    kind, dtype = pandas_as_arrow(empty).type, empty.dtype
    # A category list, the names of a record's fields or another library's dtype may hold people's values.
    is_plain = type(dtype).__module__.startswith(("numpy", "pandas")) and dtype.kind != "V"
    return _column(label, kind, dtype if is_plain and not pa.types.is_dictionary(kind) else None)


def _polars_columns(frame: Any) -> list[FrameColumn]:
    import polars as pl

    schema = frame.collect_schema()
    storage = polars_as_arrow(pl.DataFrame(schema=schema)).schema.types
    return [
        FrameColumn(name, None) if dtype == pl.Object else _column(name, kind, dtype.base_type())
        for (name, dtype), kind in zip(schema.items(), storage, strict=True)
    ]
