import datetime as dt
import tomllib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import lines

from emwem import Schema


def test_a_draft_depends_on_the_header_alone_and_works(desk):
    header = '"a,b",größe €,"say ""x"""'
    table = lines(header, "red,1,u", "blue,2,v", times=200)
    draft = desk.run("init", table).stdout
    assert draft == desk.run("init", lines(header, "secret,99.5,")).stdout
    assert tomllib.loads(draft)["columns"] == {"a,b": {}, "größe €": {}, 'say "x"': {}}
    assert desk.release(table, schema=draft).shares("a,b") == pytest.approx({"red": 0.5, "blue": 0.5}, abs=0.02)


def test_nothing_is_replaced_unasked(desk):
    table, out = desk.file("t.csv", lines("a,b", "1,2", "3,4")), desk.file("mine.toml", "# my work")
    assert desk.run("init", table, "-o", out).exit_code == 2
    assert desk.run("init", table, "-o", table, "--force").exit_code == 2
    assert (out.read_text(), table.read_text()) == ("# my work", "a,b\n1,2\n3,4\n")
    assert desk.run("init", table, "-o", out, "--force").exit_code == 0
    assert list(Schema.read(out).columns) == ["a", "b"]


def test_a_public_table_gives_a_full_schema_that_it_fits(desk):
    rows = [
        f"Person {n};{'007' if n % 2 else '070'};{n % 28 + 1}.02.2024;{'0' if n % 3 else f'{n},25'};"
        f"{n % 5 or 'NA'};{'TRUE' if n % 2 else 'FALSE'};{'rare' if n == 1 else 'Oak' if n else 'oak'};;03/04/2020"
        for n in range(300)
    ]
    table = lines("name;branch;day;fee;kids;ok;tree;none;unsure", *rows)
    draft = desk.run("init", table, "--public").stdout
    assert tomllib.loads(draft)["columns"] == {
        "branch": {"type": "category", "values": ["007", "070"], "missing": False},
        "day": {
            "type": "date",
            "min": dt.date(2024, 2, 1),
            "max": dt.date(2024, 2, 28),
            "format": "%d.%m.%Y",
            "missing": False,
        },
        "fee": {"type": "number", "min": 0, "max": 297.25, "decimals": 2, "spikes": [0], "missing": False},
        "kids": {"type": "integer", "min": 1, "max": 4, "missing_values": ["NA"]},
        "ok": {"type": "boolean", "values": ["FALSE", "TRUE"], "missing": False},
        "tree": {"type": "category", "values": ["Oak", "rare"], "missing": False},
        "none": {"missing": True},
        "unsure": {},
    }
    assert "Person" not in draft
    assert "declare format" in draft
    columns = desk.check(table, schema=draft)["columns"]
    assert not any(facts["unfit"] or facts["clamped"] for facts in columns.values())


def test_a_public_parquet_file(desk):
    moments = [dt.datetime(2024, 1, 1, 8, 30), dt.datetime(2024, 6, 1, 17, 0, 5)]
    pq.write_table(pa.table({"at": moments, "x": [0.1 + 0.2, float("inf")]}), desk.folder / "t.parquet")
    columns = tomllib.loads(desk.run("init", desk.folder / "t.parquet", "--public").stdout)["columns"]
    assert [columns["at"]["min"], columns["at"]["max"]] == moments
    assert (columns["x"]["max"], columns["x"]["decimals"]) == (0.3, 1)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (
            {"events": "id,day,event", "patients": "id,age"},
            {"patients": ("id", None, ""), "events": ("", "patients", "id")},
        ),
        (
            {"Branches": "id,town", "orders": "id,CustomerID,branch_id", "customers": "id,branch"}
            | {"items": "order_id,CustomerID,price"},
            {"customers": ("id", None, ""), "orders": ("id", "customers", "CustomerID")}
            | {"items": ("", "orders", "order_id")},
        ),
    ],
)
def test_a_folder_of_tables_gives_their_links_and_none_is_public(desk, headers, expected):
    for name, header in headers.items():
        desk.file(f"{name}.csv", lines(header, ",".join("1" for _ in header.split(","))))
    tables = Schema.from_dict(tomllib.loads(desk.run("init", desk.folder).stdout)).tables
    assert {name: ("".join(each.key), each.parent, "".join(each.link)) for name, each in tables.items()} == expected
