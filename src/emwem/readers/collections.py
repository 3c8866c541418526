"""Opens named tables that are kept together: in a folder, in a workbook's sheets, or in a mapping."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from emwem._checks import is_from, nearest_hint, user_path
from emwem.errors import RefusedError
from emwem.readers import open_table
from emwem.readers.files import File
from emwem.readers.local import LocalTable
from emwem.readers.workbooks import open_workbook, sheet_names

_TEXT = (".csv", ".tsv", ".txt")
_ENDINGS = ("", *_TEXT, *(f"{ending}.gz" for ending in _TEXT), ".parquet", ".xlsx", ".xls", ".xlsm", ".xlsb", ".ods")


def sources_in(data: object) -> dict[str, list[object]]:
    """Each table's name, with all that may hold it."""
    if isinstance(data, Mapping):
        return {str(name): [source] for name, source in data.items()}
    if isinstance(data, str | os.PathLike):
        if (path := user_path(data)).is_dir():
            return _files_in(path)
        if (file := File.at(path)).format() == "workbook":
            return {name: [_Sheet(file, name)] for name in sheet_names(file)}
    raise RefusedError("Linked tables come from a folder, a workbook's sheets, or a mapping from names to frames.")


def source_of(name: str, sources: Mapping[str, list[object]]) -> object:
    found = sources.get(name) or [
        each for other in sources if other.casefold() == name.casefold() for each in sources[other]
    ]
    if not found:
        hint = nearest_hint(name, sources) or f" Name its file {name}.csv, or its sheet or frame {name}."
        raise RefusedError(f"There is no table {name!r}, which the schema lists.{hint}")
    if len(found) > 1:
        raise RefusedError(f"Several files or frames could be the table {name!r}. Keep one of them.")
    return found[0]


def open_local(source: object, encoding: str | None, expected: Sequence[str] | None) -> LocalTable:
    if isinstance(source, _Sheet):
        return LocalTable.over(open_workbook(source.file, expected, source.name))
    if is_from(source, "pyspark.sql", "DataFrame"):
        raise RefusedError("Linked tables and histories do not yet work in Spark. Give files or local frames.")
    table = open_table(source, encoding=encoding, expected_columns=expected)
    assert isinstance(table, LocalTable)
    return table


class _Sheet:
    def __init__(self, file: File, name: str) -> None:
        self.file, self.name = file, name


def _files_in(folder: Path) -> dict[str, list[object]]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise RefusedError(f"{folder} cannot be read: {error.strerror}.") from None
    found: dict[str, list[object]] = {}
    for path in paths:
        name, dot, ending = path.name.partition(".")
        if name and (dot + ending).lower() in _ENDINGS:
            found.setdefault(name, []).append(path)
    return found
