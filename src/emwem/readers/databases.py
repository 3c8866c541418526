"""A database's tables and queries as sources. Each engine's own part is in `engines`.

A database promises no order of rows, and may change everybody's order for one person's sake. So a source is marked as
unordered, and a table that is too large to be read once and held is sorted on every pass.
"""

import functools
import os
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from emwem._checks import nearest_hint, user_path
from emwem._places import is_address
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.readers import local
from emwem.readers.engines import DuckDB, PostgreSQL, Snapshot, SQLite, quoted
from emwem.readers.files import File
from emwem.readers.source import CELLS_PER_BATCH, Batch, Source, named_columns, typed_batches
from emwem.readers.table import Inference

MAX_QUERY_CHARACTERS = 100_000

_POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_CLOSING_SEMICOLON = re.compile(r";(?:\s|--[^\n']*+)*+\Z")
_NAMES_SHOWN = 20
_ON_QUERIES = (
    "The guarantee covers the rows that the query returns. It covers people only if each row comes from one person's "
    "records alone: no totals, ranks, windows, LIMIT or DISTINCT across people, and --person after a join."
)


def is_server(place: object) -> bool:
    return isinstance(place, str) and _POSTGRESQL.match(place) is not None


def snapshot_of(place: object) -> Snapshot | None:
    """None if the place is no database."""
    if isinstance(place, str) and is_server(place):
        return PostgreSQL(_POSTGRESQL.sub("postgresql://", place, count=1))
    if is_address(place):
        raise RefusedError("An address must start with postgresql://, or go with --spark. For a file, give its path.")
    if not isinstance(place, str | os.PathLike) or (path := user_path(place)).is_dir():
        return None
    if (kind := (file := File.at(path)).format()) not in ("sqlite", "duckdb"):
        return None
    if file.is_compressed():
        raise RefusedError(f"{file.shown} holds a database, which cannot be read while it is packed. Unpack it.")
    return SQLite(file) if kind == "sqlite" else DuckDB(file)


def tables_of(snapshot: Snapshot) -> dict[str, list[tuple[str, ...]]]:
    """What each name may mean. A table answers to `schema.name`, and to `name` if the database would find it so."""
    found: dict[str, list[tuple[str, ...]]] = {}
    with snapshot.refusing():
        for schema, name, is_visible in snapshot.tables():
            for spelling in [name] * is_visible + [f"{schema}.{name}"]:
                found.setdefault(spelling, []).append((schema, name))
    return found


def short_names(tables: dict[str, list[tuple[str, ...]]]) -> list[str]:
    """One name for each table."""
    return sorted({paths[0]: name for name, paths in reversed(tables.items())}.values())


def open_selection(snapshot: Snapshot, table: str | None, query: str | None, expected: Sequence[str] | None) -> Source:
    if query is not None:
        if len(query) > MAX_QUERY_CHARACTERS:
            raise RefusedError(f"The query passes the limit of {MAX_QUERY_CHARACTERS:,} characters. Make it a view.")
        source = _open(snapshot, _CLOSING_SEMICOLON.sub("", query), expected)
        log.warning(_ON_QUERIES)
        return source
    names = short_names(tables := tables_of(snapshot))
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    if not names:
        raise RefusedError(f"{snapshot.shown} has no tables.")
    if table is None and len(names) > 1:
        raise RefusedError(f"{snapshot.shown} has several tables: {listed}. Choose with --table, or give a --query.")
    table = names[0] if table is None else table
    paths = tables.get(table) or [path for name in tables if name.lower() == table.lower() for path in tables[name]]
    if len(paths) != 1:
        raise RefusedError(f"{snapshot.shown} has no one table {table!r}.{nearest_hint(table, names)} It has {listed}.")
    return open_named(snapshot, paths[0], expected)


def open_named(snapshot: Snapshot, path: tuple[str, ...], expected: Sequence[str] | None) -> Source:
    return _open(snapshot, f"SELECT * FROM {'.'.join(map(quoted, path))}", expected)


def _open(snapshot: Snapshot, select: str, expected: Sequence[str] | None) -> Source:
    with snapshot.refusing(quoting=True):
        columns = snapshot.columns(select)
    positions = named_columns([column.name for column in columns], expected)
    names = tuple(positions)

    def read(in_order: bool) -> Iterator[Batch]:
        def pieces() -> Iterator[list[pa.Array]]:
            with snapshot.refusing():
                for piece in snapshot.rows(select, columns, in_order, max(1, CELLS_PER_BATCH // 4 // len(columns))):
                    yield [piece[at] for at in positions.values()]

        return typed_batches(names, pieces())

    @functools.cache
    def held() -> list[Batch] | None:
        kept, size = [], 0
        for batch in read(in_order=False):
            kept.append(batch)
            if (size := size + batch.columns.get_total_buffer_size()) > local.CACHE_BYTES:
                return None
        return kept

    def each_pass() -> Iterator[Batch]:
        return read(in_order=True) if (kept := held()) is None else iter(kept)

    storage = {name: columns[at].storage for name, at in positions.items()}
    # A table is often made from a file by a program that chose its types.
    inference = Inference(by_duckdb=isinstance(snapshot, DuckDB))
    return Source(names, each_pass, storage, inference=inference, unordered=True)
