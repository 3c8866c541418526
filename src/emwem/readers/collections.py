"""Opens the tables of a linked release."""

import os
from collections.abc import Mapping, Sequence

from emwem._checks import is_from
from emwem._places import Selection
from emwem.errors import RefusedError
from emwem.readers import open_table
from emwem.readers.local import LocalTable
from emwem.readers.places import source_of, tables_in

__all__ = ["open_local", "source_of", "sources_in"]


def sources_in(data: object) -> dict[str, list[object]]:
    """Each table's name, with all that may hold it. A database's tables share one snapshot."""
    if isinstance(data, Mapping):
        return {str(name): [source] for name, source in data.items()}
    if isinstance(data, Selection):
        raise RefusedError("The schema's [tables] names the tables to read. Leave out --table and --query.")
    if isinstance(data, str | os.PathLike) and (found := tables_in(data)) is not None:
        return found
    raise RefusedError(
        "Linked tables come from a folder, a workbook's sheets, a zip archive, a database, or a mapping of frames."
    )


def open_local(source: object, encoding: str | None, expected: Sequence[str] | None) -> LocalTable:
    if is_from(source, "pyspark.sql", "DataFrame"):
        raise RefusedError("Linked tables and histories do not yet work in Spark. Give files or local frames.")
    table = open_table(source, encoding=encoding, expected_columns=expected)
    assert isinstance(table, LocalTable)
    return table
