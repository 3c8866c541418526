"""SQLite, DuckDB and PostgreSQL, each opened read-only on one state of its data, until nothing refers to it."""

import itertools
import re
import sqlite3
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from emwem._checks import require_extra
from emwem._places import masked
from emwem.coding.canonical import UNKNOWN, decode, text_of_value
from emwem.coding.text import strings, to_numpy
from emwem.errors import RefusedError
from emwem.readers.files import File
from emwem.readers.source import storage_type
from emwem.readers.stored_numbers import clock

_CONNECT_SECONDS = 15


class Column(NamedTuple):
    name: str
    storage: pa.DataType
    declared: str = ""
    """The engine's own name for its type."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Snapshot(ABC):
    shown: str
    failures: tuple[type[Exception], ...]

    @abstractmethod
    def tables(self) -> list[tuple[str, str, bool]]:
        """Each table's and view's schema and name, and whether the name alone finds it."""

    @abstractmethod
    def columns(self, select: str) -> list[Column]:
        """Fails unless `select` is one query."""

    @abstractmethod
    def rows(self, select: str, columns: Sequence[Column], in_order: bool, size: int) -> Iterator[list[pa.Array]]:
        """`size` rows at a time. `in_order`, they are sorted so that only rows which read alike can tie."""

    @abstractmethod
    def reason(self, error: Exception) -> str | None:
        """The error's own words, if it is of a kind that speaks only of the query."""

    @contextmanager
    def refusing(self, quoting: bool = False) -> Iterator[None]:
        """An error that comes of reading rows may quote one, so it is only named."""
        try:
            yield
        except self.failures as error:
            if quoting and (reason := self.reason(error)):
                raise RefusedError(f"{self.shown} cannot run that as one SELECT: {masked(reason)}") from None
            name = getattr(error, "sqlite_errorname", type(error).__name__)
            raise RefusedError(f"{self.shown} failed with {name}. Run the query there to see why.") from None


def _statement(select: str, forms: Sequence[str], order: str | None) -> str:
    """Each of `forms`, and `order`, has {} for a column."""
    names = [f"c{at}" for at in range(len(forms))]
    cells = [form.format(name) for form, name in zip(forms, names, strict=True)]
    keys = "" if order is None else " ORDER BY " + ", ".join(order.format(cell) for cell in cells)
    outputs = ", ".join(f"{cell} AS v{at}" for at, cell in enumerate(cells))
    return f'WITH "emwem rows" ({", ".join(names)}) AS (\n{select}\n) SELECT {outputs} FROM "emwem rows"{keys}'


def _pieces(cursor: Any, size: int) -> Iterator[Iterator[tuple[Any, ...]]]:
    while rows := cursor.fetchmany(size):
        yield zip(*rows, strict=True)


class SQLite(Snapshot):
    failures = (sqlite3.Error, UnicodeError)

    def __init__(self, file: File) -> None:
        self.shown = file.shown
        with self.refusing():
            address = f"{file.path.as_uri()}?mode=ro"
            self._link = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._link.close)
            self._link.text_factory = decode
            self._link.execute("BEGIN")
            self.tables()  # The first read fixes the state.

    def tables(self) -> list[tuple[str, str, bool]]:
        names = self._link.execute("SELECT name FROM main.sqlite_master WHERE type IN ('table', 'view')")
        return [("main", name, True) for (name,) in names if not name.startswith("sqlite_")]

    def columns(self, select: str) -> list[Column]:
        # Only a query can be a view, and only a view tells its columns' types.
        self._link.execute(f'CREATE TEMP VIEW "emwem described" AS {select}')
        found = self._link.execute('PRAGMA temp.table_info("emwem described")').fetchall()
        self._link.execute('DROP VIEW temp."emwem described"')
        names = [name for _, name, *_ in found]
        # A view renames a second `id` to `id:1`.
        names = [first if (first := re.sub(r":\d+$", "", name)) in names else name for name in names]
        return [Column(name, _affinity(each[2])) for name, each in zip(names, found, strict=True)]

    def rows(self, select: str, columns: Sequence[Column], in_order: bool, size: int) -> Iterator[list[pa.Array]]:
        cursor = self._link.execute(
            _statement(select, ["{}"] * len(columns), "{} COLLATE BINARY" if in_order else None)
        )
        for piece in _pieces(cursor, size):
            yield [_of_any_types(cells) for cells in piece]

    def reason(self, error: Exception) -> str | None:
        return str(error)


def _affinity(declared: str) -> pa.DataType:
    """An expression declares nothing, and may well be text."""
    if re.search("CHAR|CLOB|TEXT|^$", declared, re.IGNORECASE):
        return pa.string()
    return pa.float64() if re.search("REAL|FLOA|DOUB", declared, re.IGNORECASE) else UNKNOWN


def _of_any_types(cells: Sequence[Any]) -> pa.Array:
    """Each cell of SQLite has a type of its own. No cell is converted to suit another."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds in ({int}, {float}, {str}):
        return pa.array(cells, {int: pa.int64(), float: pa.float64(), str: pa.large_string()}[kinds.pop()])
    return strings([text_of_value(cell) for cell in cells])


class DuckDB(Snapshot):
    """While a file is open for reading, DuckDB lets nobody write to it."""

    def __init__(self, file: File) -> None:
        require_extra("duckdb", "Reading a DuckDB file", "duckdb")
        import duckdb

        self.shown, self.failures = file.shown, (duckdb.Error, pa.ArrowException, OSError)
        try:
            # Other files are outside the snapshot, and an extension would be fetched unasked.
            self._link = duckdb.connect(file.path, read_only=True, config={"enable_external_access": False})
        except duckdb.Error:
            raise RefusedError(
                f"{file.shown} is open for writing, damaged, or from a newer DuckDB. Close its other connections."
            ) from None
        weakref.finalize(self, self._link.close)

    def tables(self) -> list[tuple[str, str, bool]]:
        return self._link.execute(
            "SELECT table_schema, table_name, table_schema = 'main' FROM information_schema.tables "
            "WHERE table_catalog = current_database()"
        ).fetchall()

    def columns(self, select: str) -> list[Column]:
        # A PIVOT that takes its columns' names from the rows counts as several statements.
        if [each.type.name for each in self._link.extract_statements(select)] != ["SELECT"]:
            raise RefusedError("The query must be one SELECT. A PIVOT must list its values, as they become names.")
        relation = self._link.sql(select)
        kinds = pa.table(relation.limit(0)).schema.types
        return [Column(name, storage_type(kind)) for name, kind in zip(relation.columns, kinds, strict=True)]

    def rows(self, select: str, columns: Sequence[Column], in_order: bool, size: int) -> Iterator[list[pa.Array]]:
        statement = _statement(select, ["{}"] * len(columns), "encode({}::VARCHAR)" if in_order else None)
        with closing(self._link.cursor()) as cursor:
            for rows in pa.RecordBatchReader.from_stream(cursor.sql(statement)):
                yield from (rows.slice(start, size).columns for start in range(0, len(rows), size))

    def reason(self, error: Exception) -> str | None:
        if re.match("Parser|Binder|Catalog|Permission|NotImplemented", type(error).__name__):
            return str(error).partition("\n")[0]
        return "it would write." if "read-only" in str(error) else None


class _Transfer(NamedTuple):
    """How cells of one of PostgreSQL's types arrive: as the text of `form`, which `convert` then takes."""

    form: str = "{}"
    storage: pa.DataType = UNKNOWN
    convert: Callable[[pa.Array], pa.Array] = lambda text: text


def _numbers(kind: pa.DataType) -> Callable[[pa.Array], pa.Array]:
    return lambda text: text.cast(pa.large_string()).cast(kind)


_TRANSFERS = {
    **dict.fromkeys(("int2", "int4", "int8", "bool", "date", "time", "timestamp"), _Transfer()),
    "float4": _Transfer("{}", pa.float32(), _numbers(pa.float32())),
    "float8": _Transfer("{}", pa.float64(), _numbers(pa.float64())),
    **dict.fromkeys(("numeric", "money"), _Transfer("trim_scale({}::numeric)")),
    "timestamptz": _Transfer("{}::timestamp"),
    "timetz": _Transfer("{}::time"),
    "interval": _Transfer("extract(epoch FROM {})", convert=lambda text: clock(to_numpy(_numbers(pa.float64())(text)))),
}
_AS_TEXT = _Transfer(storage=pa.string())
_FAILURES = {
    "password": "the password is wrong or missing",
    "role .* does not exist|pg_hba|authentication": "it does not admit this user",
    "database .* does not exist": "it has no such database",
    "resolve|translate host": "the host's name is unknown",
    "refused|No such file": "no server answers there",
    "timeout": f"it did not answer within {_CONNECT_SECONDS} seconds",
    "SSL|certificate": "the secure connection failed",
}


class PostgreSQL(Snapshot):
    """The driver's messages may quote any part of a mistyped address, so none about connecting is passed on."""

    shown = "The PostgreSQL database"

    def __init__(self, address: str) -> None:
        require_extra("postgres", "Reading from PostgreSQL", "psycopg")
        import psycopg

        self.failures, self._cursors = (psycopg.Error, UnicodeError), itertools.count()
        self._link = _connected(address)
        weakref.finalize(self, self._link.close)
        self._link.isolation_level, self._link.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
        settings = ("DateStyle = ISO", "extra_float_digits = 3", "idle_in_transaction_session_timeout = 0")
        with self.refusing():
            for setting in (*settings, "cursor_tuple_fraction = 1"):
                self._link.execute(f"SET LOCAL {setting}")
            self.tables()  # The first read fixes the state.

    def tables(self) -> list[tuple[str, str, bool]]:
        return self._link.execute(  # type: ignore[no-any-return]
            "SELECT nspname, relname, pg_table_is_visible(pg_class.oid) "
            "FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'"
        ).fetchall()

    @contextmanager
    def _cursor(self, select: str) -> Iterator[Any]:
        """The server takes only one query for a cursor, and runs it only as its rows are fetched."""
        cursor = self._link.cursor(f"emwem {next(self._cursors)}")
        try:
            yield cursor.execute(select)
        finally:
            with suppress(*self.failures):
                cursor.close()

    def columns(self, select: str) -> list[Column]:
        with self._cursor(select) as cursor:
            known = {self._link.adapters.types[name].oid: name for name in _TRANSFERS}
            kinds = [(each.name, known.get(each.type_code, "text")) for each in cursor.description or ()]
        return [Column(name, _TRANSFERS.get(kind, _AS_TEXT).storage, kind) for name, kind in kinds]

    def rows(self, select: str, columns: Sequence[Column], in_order: bool, size: int) -> Iterator[list[pa.Array]]:
        transfers = [_TRANSFERS.get(column.declared, _AS_TEXT) for column in columns]
        forms, order = [f"({each.form})::text" for each in transfers], '{} COLLATE "C"'
        if self._link.info.parameter_status("server_encoding") == "SQL_ASCII":  # Its cells may hold any bytes.
            forms, order = [f"convert_to({form}, 'SQL_ASCII')" for form in forms], "{}"
        with self._cursor(_statement(select, forms, order if in_order else None)) as cursor:
            for piece in _pieces(cursor, size):
                pairs = zip(transfers, piece, strict=True)
                yield [each.convert(pa.array(cells, pa.large_binary())) for each, cells in pairs]

    def reason(self, error: Any) -> str | None:
        # Errors of syntax, names and rights; what is not supported; and writing.
        return error.diag.message_primary if (getattr(error, "sqlstate", "") or "")[:2] in ("42", "0A", "25") else None


def _connected(address: str) -> Any:
    import psycopg

    # Otherwise a piece of the password would be looked up as a host.
    user = address.removeprefix("postgresql://").rpartition("@")[0]
    reason = "the address is malformed. In a user's name or a password, write @ as %40, / as %2F and % as %25"
    if not re.search("[@/]", user):
        try:
            given = psycopg.conninfo.conninfo_to_dict(address)
            settings: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, **given, "client_encoding": "UTF8"}
            return psycopg.connect(**settings)
        except psycopg.OperationalError as error:
            reasons = (text for sign, text in _FAILURES.items() if re.search(sign, str(error)))
            reason = next(reasons, "try the same address in psql to see why")
        except (psycopg.Error, ValueError):
            pass
    # Raised out here, so that it does not carry the driver's error along.
    raise RefusedError(f"Cannot connect to PostgreSQL: {reason}.")
