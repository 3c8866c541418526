"""Reads files, databases, data frames and Spark as batches of text. Import contracts say who may use it."""

import os
from collections.abc import Sequence
from pathlib import Path

from emwem._checks import is_from
from emwem._places import Selection, is_address
from emwem.errors import RefusedError
from emwem.readers import spark as spark_sources
from emwem.readers.databases import is_server
from emwem.readers.delimited import DelimitedFile
from emwem.readers.files import STATISTICAL, File
from emwem.readers.frames import open_frame
from emwem.readers.local import LocalTable
from emwem.readers.places import Unopened, chosen
from emwem.readers.statistical import open_statistical
from emwem.readers.table import CellCount, CodedTable, CountedLabels, Irregularities, LabelCount, Table
from emwem.readers.workbooks import open_workbook

__all__ = ["CellCount", "CodedTable", "CountedLabels", "Irregularities", "LabelCount", "Table", "open_table"]


def open_table(
    source: object,
    *,
    encoding: str | None = None,
    expected_columns: Sequence[str] | None = None,
    spark_master: str | None = None,
) -> Table:
    """Open a file, a folder of Parquet files, a database, a `Selection` or a data frame as a table.

    `expected_columns`, a schema's names, pick out the header and lend their spelling to the names that match them.
    Whether all of them are there is for the caller to check. With `spark_master`, Spark's executors read the file.
    """
    if spark_master is not None and (isinstance(source, Selection) or is_server(source)):
        raise RefusedError("--spark reads a whole file or folder. For a database, pass a Spark frame of its table.")
    if spark_master is not None and is_address(source):
        return spark_sources.remote_table(spark_sources.spark_session(spark_master), str(source), expected_columns)
    if isinstance(source, str | os.PathLike):
        source = Selection(source)
    if isinstance(source, Selection):
        source = chosen(source)
    if isinstance(source, Unopened):
        return LocalTable.over(source.open(expected_columns))
    if isinstance(source, File | Path):
        return _open_file(source, encoding, expected_columns, spark_master)
    if is_from(source, "pyspark.sql", "DataFrame"):
        return spark_sources.frame_table(source, expected_columns)
    if spark_master is not None:
        raise RefusedError("A Spark master goes with a path. This data frame is in memory already: leave it out.")
    return LocalTable.over(open_frame(source, expected_columns))


def _open_file(file: File | Path, encoding: str | None, expected: Sequence[str] | None, master: str | None) -> Table:
    """A `Path` is a folder."""
    if isinstance(file, Path) or (kind := file.format()) == "parquet":
        from emwem.readers.parquet import open_parquet

        columns, parts = open_parquet(file, expected)
        if master is None:
            return LocalTable.over(columns.source(parts))
        return spark_sources.parquet_table(spark_sources.spark_session(master), columns, parts)
    if kind == "workbook":  # These are too small ever to need Spark.
        return LocalTable.over(open_workbook(file, expected))
    if kind in STATISTICAL:
        return LocalTable.over(open_statistical(file, kind, encoding, expected))
    text = DelimitedFile.open(file, encoding, expected)
    if master is None:
        return LocalTable.over(text.source())
    return spark_sources.delimited_table(spark_sources.spark_session(master), text)
