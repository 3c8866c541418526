"""Finds tables in a place that keeps several: a folder, a zip archive, a workbook or a database."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from emwem._checks import nearest_hint, user_path
from emwem._places import Selection
from emwem.errors import RefusedError
from emwem.readers.databases import open_named, open_selection, snapshot_of, tables_of
from emwem.readers.files import File, table_name
from emwem.readers.source import Source
from emwem.readers.workbooks import open_workbook, sheet_names

_NAMES_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Unopened:
    """A sheet, or a database's table."""

    open: Callable[[Sequence[str] | None], Source]
    """Takes the names that a schema expects."""


def chosen(selection: Selection) -> Unopened | File | Path:
    """A `Path` is a folder of Parquet files."""
    place, table = selection.place, selection.table
    if (snapshot := snapshot_of(place)) is not None:
        return Unopened(functools.partial(open_selection, snapshot, table, selection.query))
    if selection.query is not None:
        raise RefusedError("--query needs a database: a SQLite or DuckDB file, or a postgresql:// address.")
    if table is not None:
        if (tables := tables_in(place)) is None:
            raise RefusedError("--table goes with a database, a workbook, a zip archive or a folder. Leave it out.")
        found = source_of(table if table in tables else table_name(table) or table, tables)
        return found if isinstance(found, Unopened | File) else _file_or_folder(Path(str(found)))
    if isinstance(file := _file_or_folder(user_path(place)), File) and file.format() == "archive":
        listed = ", ".join(repr(PurePosixPath(name).name) for name in list(file.members())[:_NAMES_SHOWN])
        raise RefusedError(f"{file.shown} holds several files: {listed}. Choose one with --table.")
    return file


def _file_or_folder(path: Path) -> File | Path:
    return path if path.is_dir() else File.at(path)


def tables_in(place: str | os.PathLike[str]) -> dict[str, list[object]] | None:
    """Each table's name, with all that may hold it. None for a file of one table."""
    found: dict[str, list[object]] = {}
    if (snapshot := snapshot_of(place)) is not None:
        tables = tables_of(snapshot)
        # One object for each table, however it is named, so that a public table is seen to be a private one.
        sources = {
            path: Unopened(functools.partial(open_named, snapshot, path)) for paths in tables.values() for path in paths
        }
        return {name: [sources[path] for path in paths] for name, paths in tables.items()}
    if isinstance(file := _file_or_folder(user_path(place)), Path):
        return _files_in(file)
    if file.format() == "workbook":
        return {name: [Unopened(functools.partial(open_workbook, file, name=name))] for name in sheet_names(file)}
    for path, member in file.members().items():
        found.setdefault(table_name(name := PurePosixPath(path).name) or name, []).append(member)
    return found or None


def source_of(name: str, sources: Mapping[str, list[object]]) -> object:
    found = sources.get(name) or [
        each for other in sources if other.casefold() == name.casefold() for each in sources[other]
    ]
    if not found:
        hint = nearest_hint(name, sources) or f" Name its file {name}.csv, or its sheet or frame {name}."
        raise RefusedError(f"There is no table {name!r}.{hint}")
    if len(found) > 1:
        raise RefusedError(f"Several files or frames could be the table {name!r}. Keep one of them.")
    return found[0]


def _files_in(folder: Path) -> dict[str, list[object]]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise RefusedError(f"{folder} cannot be read: {error.strerror}.") from None
    found: dict[str, list[object]] = {}
    for path in paths:
        if name := table_name(path.name) if "." in path.name else path.name:
            found.setdefault(name, []).append(path)
    return found
