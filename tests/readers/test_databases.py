"""SQLite, DuckDB and PostgreSQL. The last is tested only on the server that `.ci/postgres` starts."""

import contextlib
import gc
import os
import secrets
import socket
import sqlite3
import traceback
from urllib.parse import urlsplit

import duckdb
import psycopg
import pytest
from support.command import emwem as command
from support.files import nothing_spent
from support.formats import DECLARED, NAMES, as_csv, cells, people, published, with_same_noise
from support.neighbours import leaks

import emwem
from emwem import RefusedError
from emwem._places import Selection, masked
from emwem.readers import databases, local, open_table
from emwem.readers.collections import open_local, source_of, sources_in
from emwem.readers.engines import quoted

SERVER = os.environ.get("EMWEM_TEST_POSTGRES")
needs_server = pytest.mark.skipif(not SERVER, reason="No PostgreSQL. To start one: bash .ci/postgres uv run pytest")
ENGINES = ["sqlite", "duckdb", pytest.param("postgresql", marks=needs_server)]
TYPES = ("integer", "text", "text", "integer", "double precision", "date")


class Database:
    def __init__(self, engine, folder, options=""):
        self.engine, self.place = engine, str(folder / f"a #b%20{secrets.token_hex(4)}.db")
        if engine == "postgresql":
            with psycopg.connect(SERVER, autocommit=True) as link:
                link.execute(f"CREATE DATABASE {(name := f'd{secrets.token_hex(6)}')} TEMPLATE template0 {options}")
            self.place = f"{SERVER.rpartition('/')[0]}/{name}"

    def run(self, statement, rows=None):
        connect = {"sqlite": sqlite3.connect, "duckdb": duckdb.connect, "postgresql": psycopg.connect}[self.engine]
        with contextlib.closing(connect(self.place)) as link:
            link.execute(statement) if rows is None else link.cursor().executemany(statement, rows)
            link.commit()

    def add(self, name, rows, names=NAMES, types=TYPES):
        columns = ", ".join(f"{quoted(column)} {kind}" for column, kind in zip(names, types, strict=True))
        self.run(f"CREATE TABLE {quoted(name)} ({columns})")
        literal = lambda cell: "NULL" if cell is None else "'" + str(cell).replace("'", "''") + "'"  # noqa: E731
        self.run(f"INSERT INTO {quoted(name)} VALUES " + ", ".join(f"({', '.join(map(literal, r))})" for r in rows))
        return self


@pytest.fixture(params=ENGINES)
def database(request, tmp_path):
    return Database(request.param, tmp_path)


@pytest.fixture
def streamed(monkeypatch):
    """As for a table too large to hold."""
    monkeypatch.setattr(local, "CACHE_BYTES", 100)
    monkeypatch.setattr(databases, "CELLS_PER_BATCH", 2400)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clean") / "clean.csv").write_bytes(as_csv(people()))
    return sorted(cells(path)), with_same_noise(path, person="person", max_rows=9)


def test_a_table_gives_the_release_of_the_clean_csv(database, clean):
    database.add("visits", people())
    assert sorted(cells(database.place)) == clean[0]
    assert with_same_noise(database.place, table="visits", person="person", max_rows=9) == clean[1]


def test_so_does_a_streamed_query_whose_order_changes_on_every_pass(database, clean, streamed, desk):
    database.add("visits", people())
    shuffled = "SELECT * FROM visits WHERE town NOT LIKE '%?{}' ORDER BY random() LIMIT 999; -- all"
    rows = cells(Selection(database.place, query=shuffled))
    assert sorted(rows) == clean[0]
    # Labels take their injected bits in the order in which they are met.
    text, capped = desk.file("t.csv", as_csv(rows)), {"person": "person", "max_rows": 1}
    assert with_same_noise(database.place, query=shuffled, **capped) == with_same_noise(text, **capped)


def test_a_query_that_gives_other_rows_each_time_is_refused_before_spending(database, streamed):
    database.add("visits", people())
    with nothing_spent(), pytest.raises(RefusedError, match="changed between two passes"):
        published(database.place, None, query="SELECT sex, random() AS x FROM visits")


@pytest.mark.parametrize("engine", ENGINES[::2])
def test_all_passes_over_all_tables_see_one_state(engine, tmp_path, streamed):
    database = Database(engine, tmp_path).add("a", people()).add("b", people())
    if engine == "sqlite":
        database.run("PRAGMA journal_mode = WAL")
    sources = sources_in(database.place)
    database.run("DELETE FROM a WHERE sex = 'Male'")
    first = open_local(source_of("a", sources), None, None)
    assert first.irregularities().rows == 300
    database.run("DELETE FROM a")
    database.run("DELETE FROM b")
    assert sum(map(len, first.batches())) == 300
    assert open_local(source_of("b", sources), None, None).irregularities().rows == 300


def test_a_table_that_is_held_lets_go_of_the_database(database):
    table = open_table(database.add("a", people()).place)
    assert table.irregularities().rows == 300
    database.run("SET lock_timeout = 2000; DROP TABLE a" if database.engine == "postgresql" else "DROP TABLE a")
    assert sum(map(len, table.batches())) == 300


def test_names_are_quoted(database):
    name, column = 'x"; DROP TABLE visits; --', 'a "b" {} %s'
    database.add("visits", people(3)).add(name, [("kept",)], [column], ["text"])
    assert open_table(Selection(database.place, name)).names == (column,)
    assert cells(Selection(database.place, name)) == [("kept",)]
    schema = "public" if database.engine == "postgresql" else "main"
    assert len(cells(Selection(database.place, f"{schema}.VISITS"))) == 3
    for table, message in [("visits WHERE 1 = 1", "The nearest is 'visits'"), (None, "Choose with --table")]:
        with pytest.raises(RefusedError, match=message):
            open_table(Selection(database.place, table))


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM visits",
        "DELETE FROM visits RETURNING *",
        "WITH gone AS (DELETE FROM visits RETURNING *) SELECT * FROM gone",
        "SELECT 1 AS a; COMMIT; DELETE FROM visits",
        "",
    ],
)
def test_only_one_select_is_run(database, query):
    database.add("visits", people(3))
    with pytest.raises(RefusedError, match="one SELECT"):
        cells(Selection(database.place, query=query))
    gc.collect()
    assert len(cells(database.place)) == 3


def test_a_fault_of_the_query_is_named_and_no_cell_is_quoted(database):
    database.add("t", [("Ms Secret",)], ["name"], ["text"])
    failing = "json_extract('{}', name)" if database.engine == "sqlite" else "CAST(name AS integer)"
    for select, message in [("nome", "nome"), ("name, name", "Duplicate column"), (f"{failing} AS x", "failed with")]:
        with pytest.raises(RefusedError, match=message) as raised:
            cells(Selection(database.place, query=f"SELECT {select} FROM t"))
        assert "Secret" not in "".join(traceback.format_exception(raised.value))


def test_a_column_that_may_be_text_for_one_persons_sake_stops_the_run(database):
    database.add("t", [(f"{n % 9:03}",) for n in range(99)] + [("refused",)], ["x"], ["text"])
    with nothing_spent(), pytest.raises(RefusedError, match="text for one person's sake"):
        published(database.place, None, query="SELECT trim(x) AS x FROM t")


def test_sqlite_cells_are_read_each_by_its_own_type(tmp_path):
    database = Database("sqlite", tmp_path)
    database.run("CREATE TABLE t (x)")
    database.run("INSERT INTO t VALUES (9007199254740993), (2.0), (0.1), (NULL), (CAST(x'636166e9' AS TEXT)), (x'41')")
    assert cells(database.place) == [("9007199254740993",), ("2",), ("0.1",), ("",), ("café",), ("A",)]


def test_duckdb_takes_no_names_from_rows_and_reads_no_other_file(tmp_path):
    database = Database("duckdb", tmp_path).add("t", people(9))
    (tmp_path / "other.csv").write_text("a\n1\n")
    for query in ("PIVOT t ON town", "SELECT * FROM (PIVOT t ON town)", f"SELECT * FROM '{tmp_path / 'other.csv'}'"):
        with pytest.raises(RefusedError, match="one SELECT"):
            open_table(Selection(database.place, query=query))


@needs_server
def test_postgresql_types(tmp_path):
    wanted = {
        "1.500::numeric": "1.5",
        "0.1::float4": "0.1",
        "1e20::float8": "100000000000000000000",
        "'NaN'::float8": "",
        "'-infinity'::float8": "-inf",
        "true": "true",
        "'2024-02-29'::date": "2024-02-29",
        "'infinity'::date": "infinity",
        "'2024-01-01 12:00+00'::timestamptz": "2024-01-01 13:00:00",
        "'1 day 2:03:04'::interval": "26:03:04",
        "NULL::interval": "",
        "12.5::money": "12.5",
        "'a'::char(4)": "a",
        "ARRAY[1, 2]": "{1,2}",
    }
    place = Database("postgresql", tmp_path).place + "?options=-cTimeZone%3DEurope/Oslo%20-cDateStyle%3DGerman"
    query = "SELECT " + ", ".join(f"{value} AS c{at}" for at, value in enumerate(wanted))
    assert cells(Selection(place.replace("postgresql:", "postgresql+psycopg2:"), query=query)) == [(*wanted.values(),)]
    legacy = Database("postgresql", tmp_path, "ENCODING SQL_ASCII").place
    assert cells(Selection(legacy, query=r"SELECT convert_from('caf\351', 'SQL_ASCII') AS x")) == [("café",)]


@needs_server
def test_postgresql_is_read_only_even_to_a_function(tmp_path):
    database = Database("postgresql", tmp_path)
    database.run("CREATE SEQUENCE s")
    with pytest.raises(RefusedError, match="ReadOnlySqlTransaction"):
        cells(Selection(database.place, query="SELECT nextval('s') AS n"))


def test_every_command_that_reads_a_private_table_takes_one_from_a_database(desk):
    database = Database("postgresql" if SERVER else "sqlite", desk.folder)
    place, ledger = database.add("visits", people(600)).add("other", people(1)).place, desk.folder / "ledger"
    schema = desk.file("s.toml", emwem.Schema.from_dict(DECLARED).to_toml())
    out, spend = desk.folder / "out", ["--epsilon", 20, "--ledger", ledger]
    command("budget", "init", ledger, "--epsilon", 1000)
    runs = [
        ["release", place, "--schema", schema, "-o", out, *spend],
        ["init", place],
        ["check", place, "--schema", schema],
        ["compare", place, out],
        ["classify", place, "--schema", schema, "--target", "sex", "-o", desk.folder / "c.json", *spend],
        ["ask", out, "SELECT count(*) FROM t", "--live", place, *spend],
        ["regress", out, "fee ~ sex", "--live", place, *spend],
    ]
    said = ""
    for at, run in enumerate(runs):
        result = command(*run, *(["--query", "SELECT * FROM visits"] if at % 2 else ["--table", "visits"]))
        assert result.exit_code == 0, result.stderr
        assert ("covers the rows that the query returns" in result.stderr) == bool(at % 2)
        said += result.output
    if database.engine == "postgresql":
        written = b"".join(path.read_bytes() for path in desk.folder.rglob("*") if path.is_file())
        assert urlsplit(SERVER).password.encode() not in written + said.encode()


@needs_server
@pytest.mark.parametrize("password", ["hunter2", "hunter2@hunter2", "hunter2/hunter2", "hunter2%zz", "hunter2 #?:"])
def test_a_wrong_or_unescaped_password_is_never_repeated(password):
    address = SERVER.replace(urlsplit(SERVER).password, password)
    with pytest.raises(RefusedError, match="password") as raised:
        emwem.check(address, table="t")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) and raised.value.__context__ is None


def test_nor_is_one_in_the_wrong_place(desk):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"postgresql://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/db"
        spend = ["--epsilon", 1, "-o", desk.folder / "out"]
        for arguments, message in [
            ([address], "no server answers"),
            ([address, "--spark", "local"], "--spark"),
            ([address.replace("postgresql", "mysql")], "must start with postgresql://"),
            (["dbname=db password=hunter2"], "cannot be read"),
            ([desk.file("t.csv", "a\n1\n"), address], "unexpected extra argument"),
            ([desk.file("t.csv", "a\n1\n"), "--schema", address], "Cannot read the schema"),
        ]:
            result = command("release", *arguments, *spend)
            assert result.exit_code == 2 and message in result.stderr and "hunter2" not in result.output
    assert masked("hdfs://node:8020/a and C:/b") == "hdfs://node:8020/a and C:/b"


LINKED = {
    "tables": {
        "patients": {"key": "id", "columns": {"sex": {"values": ["f", "m"]}}},
        "visits": {
            "parent": "patients",
            "link": "patient",
            "order": "day",
            "columns": {"day": {"type": "integer", "min": 0, "max": 3}, "ward": {"values": ["a", "b", "c"]}},
        },
    }
}


def test_a_stranger_who_changes_the_order_of_everybodys_rows_does_not_show(tmp_path):
    """Recorded, and replayed on the neighbour. Each person's visits tie, so their order is all that could change."""
    patients = [(n, "fm"[n % 2]) for n in range(300)]
    visits = [(n, 1, ward) for n, _ in patients for ward in "abc"[: 2 + n % 2]]

    def run(tables):
        made = Database("sqlite", tmp_path).add("patients", tables[0], ["id", "sex"], ["integer", "text"])
        made.add("visits", tables[1], ["patient", "day", "ward"], ["integer", "integer", "text"])
        release = emwem.release(made.place, schema=LINKED, epsilon=30, rows=20)
        return release.receipt, {name: rows.to_pylist() for name, rows in release.synthetic().items()}

    assert leaks(run, (patients, visits), ([(999, "f"), *patients], [(999, 2, "c"), *visits[::-1]])) == []


def test_init_drafts_the_links_of_a_database(tmp_path):
    database = Database("sqlite", tmp_path).add("patients", [(1, "f")], ["id", "sex"], ["integer", "text"])
    database.add("visits", [(1, 1, 2)], ["id", "patient_id", "day"], ["integer"] * 3)
    draft = command("init", database.place).stdout
    assert 'parent = "patients"' in draft and "main." not in draft


def test_the_private_database_cannot_be_the_public_table(tmp_path):
    place = Database("sqlite", tmp_path).add("t", people()).place
    with nothing_spent(), pytest.raises(RefusedError, match="is the private one"):
        published(place, table="t", public=place)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": "t", "query": "SELECT 1"}, "not both"),
        ({"query": "SELECT 1"}, "needs a database"),
        ({"table": "t"}, "Leave it out"),
    ],
)
def test_options_that_do_not_fit_a_text_file(options, message, desk):
    with pytest.raises(RefusedError, match=message):
        emwem.check(desk.file("t.csv", "a\n1\n"), **options)
