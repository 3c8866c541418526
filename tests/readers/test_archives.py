"""Zip archives, and other packings."""

import bz2
import io
import lzma
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.formats import as_csv, cells, people, with_same_noise

from emwem import RefusedError
from emwem._places import Selection
from emwem.readers import files, open_table
from emwem.readers.collections import open_local, source_of, sources_in

CSV = b"a,b\n1,x\n2,y\n"
ROWS = [("1", "x"), ("2", "y")]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def parquet():
    pq.write_table(pa.table({"a": [1, 2], "b": ["x", "y"]}), content := io.BytesIO())
    return content.getvalue()


def workbook():
    book = openpyxl.Workbook()
    for sheet, rows in [(book.active, ROWS), (book.create_sheet("second"), ROWS[1:])]:
        for row in [("a", "b"), *rows]:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


PACKED = {
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "any name": zipped({"export": CSV}),
    "from a Mac": zipped({"d/": "", "d/t.CSV": CSV, "__MACOSX/d/._t.CSV": b"\0\5", "d/.DS_Store": b"\0"}),
    "with documents": zipped({"README.txt": "Notes", "codebook.pdf": "%PDF-", "t.2024.csv": CSV}),
    "utf-16": zipped({"t.txt": CSV.decode().replace(",", "\t").encode("utf-16")}),
    "parquet": zipped({"t.parquet": parquet()}),
    "workbook": zipped({"t.xlsx": workbook()}),
}


@pytest.mark.parametrize("kind", PACKED)
def test_a_packed_table_reads_as_itself(kind, desk):
    assert cells(desk.file("packed", PACKED[kind])) == ROWS


def test_a_zipped_csv_gives_the_same_release(desk):
    text = as_csv(people())
    assert with_same_noise(desk.file("t.zip", zipped({"t.csv": text}))) == with_same_noise(desk.file("t.csv", text))


def test_several_tables_are_chosen_among_by_name_alone(desk):
    path = desk.file("t.zip", zipped({"d/big.csv": CSV + b"3,z\n" * 99, "d/small.csv": CSV}))
    assert "'big.csv', 'small.csv'. Choose one with --table" in desk.refusal(path)
    assert cells(Selection(path, "small")) == cells(Selection(path, "small.csv")) == ROWS
    assert open_local(source_of("big", sources_in(path)), None, None).irregularities().rows == 101
    assert cells(Selection(desk.file("t.xlsx", workbook()), "second")) == ROWS[1:]


def test_a_packed_backup_in_a_parquet_folder_is_not_read(desk):
    desk.file("t.parquet", parquet()), desk.file("backup.zip", zipped({"t.parquet": parquet()}))
    assert cells(desk.folder) == ROWS


def locked():
    content = bytearray(zipped({"t.csv": CSV}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"t.csv": CSV * 99})[:-30], "damaged"),
        (lzma.compress(CSV * 99)[:-20], "damaged"),
        (bz2.compress(CSV * 99)[:-20] + bytes(20), "damaged"),
        (locked(), "has a password"),
        (zipped({"d/": ""}), "holds no files"),
        (zipped({"t.db": b"SQLite format 3\0"}), "Unpack it"),
    ],
    ids=["cut zip", "cut xz", "spoilt bzip2", "locked", "empty", "database"],
)
def test_refusals(content, message, desk):
    assert message in desk.refusal(content)


def test_only_text_may_unpack_past_the_limit(desk, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 10)
    assert cells(desk.file("t.zip", zipped({"t.csv": CSV}))) == ROWS
    with pytest.raises(RefusedError, match="the limit"):
        open_table(desk.file("t.zip", PACKED["parquet"]))
