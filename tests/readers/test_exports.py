"""Files as survey tools, Spark and emwem itself write them, and files that are no table."""

import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import pickle
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import emwem as command
from support.files import lines
from support.tables import rows_of

import emwem
from emwem import RefusedError
from emwem.coding.columns import find_labels
from emwem.coding.text import is_blank, strings
from emwem.readers import open_table

RANDOM = random.Random(0)
NOISE = RANDOM.randbytes(20_000)

QUALTRICS = [
    ["StartDate", "Progress", "Finished", "ResponseId", "Q1"],
    ["Start Date", "Progress", "Finished", "Response ID", "All in all,\nhow are you?"],
    ['{"ImportId":"startDate","timeZone":"Z"}', *(f'{{"ImportId":"{name}"}}' for name in ("a", "b", "c", "QID1"))],
]
ANSWERS = [[f"2024-01-{n + 1:02} 10:00:00", "100", "True", f"R_{n}x", ["Well", "Ill"][n % 2]] for n in range(20)]


@pytest.fixture(params=["csv", "xlsx"])
def saved(request, tmp_path):
    def save(rows):
        path = tmp_path / f"table.{request.param}"
        if request.param == "csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append([cell or None for cell in row])
            book.save(path)
        return path

    return save


@pytest.mark.parametrize("header_rows", [1, 2, 3])
@pytest.mark.parametrize("people", [3, 20])
def test_qualtrics_is_read_without_its_further_header_rows(saved, header_rows, people):
    path = saved(QUALTRICS[:header_rows] + ANSWERS[:people])
    for expected in (None, QUALTRICS[0]):
        table = open_table(path, expected_columns=expected)
        assert (list(table.names), rows_of(table)) == (QUALTRICS[0], list(map(tuple, ANSWERS[:people])))
        assert table.irregularities().repeated_headers == header_rows - 1


def test_qualtrics_after_a_spreadsheet_has_touched_it(saved):
    rows = [[*(name.upper() for name in QUALTRICS[0]), "Remarks"], *QUALTRICS[1:], [""], *ANSWERS]
    assert rows_of(open_table(saved(rows))) == [(*row, "") for row in ANSWERS]


def test_a_row_that_looks_like_qualtrics_takes_no_other_row_with_it(saved):
    table = open_table(saved([QUALTRICS[0], ANSWERS[0], QUALTRICS[2], *ANSWERS[1:]]))
    assert rows_of(table) == list(map(tuple, ANSWERS))


@pytest.mark.parametrize("word", ["Response", "Antwort"])
@pytest.mark.parametrize(("options", "last"), [(3, []), (3, ["Age"]), (12, [])], ids=["last", "inside", "many"])
def test_surveymonkey_is_refused_for_its_second_header_row(saved, word, options, last):
    ways = [f"Way {letter}" for letter in "abcdefghijkl"[:options]]
    first = ["Respondent ID", "Sex", "Region", "Contact?", *[""] * (options - 1), *last]
    second = ["", word, word, *ways, *[word] * len(last)]
    people = [[str(900 + n), "FM"[n % 2], "NS"[n % 2], *ways, *["30"] * len(last)] for n in range(20)]
    with pytest.raises(RefusedError, match="Line 2 looks like a second header row") as refusal:
        open_table(saved([first, second, *people]))
    assert "Way" not in str(refusal.value)


def test_a_person_under_a_nameless_column_is_no_second_header_row(saved):
    rows = [["id", "", "before", "after"], ["1", "note", "refused", "refused"], *[["2", "", "yes", "no"]] * 9]
    assert len(rows_of(open_table(saved(rows)))) == 10


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_keep_their_years(tmp_path, store_schema):
    moments = [dt.datetime(9999, 12, 31, 23, 59, 59, 999999), dt.datetime(1, 1, 1), dt.datetime(2020, 5, 6, 7, 8, 9)]
    table = pa.table({"at": pa.array(moments, pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert rows_of(open_table(tmp_path)) == [(str(moment),) for moment in moments]


@pytest.mark.parametrize("titles", [101, 298, 299, 300, 2000])
@pytest.mark.parametrize("title", ["Note {}", "Note {};;", "# Note, number {}"])
def test_any_number_of_titles_past_the_limit(desk, titles, title):
    table = lines(*map(title.format, range(titles)), "name;age;sex", *(f"x;{n};F" for n in range(50)))
    with pytest.raises(RefusedError, match=r"limit of 100 lines|does not fit the rows"):
        open_table(desk.file("t.csv", table))


def test_a_sheet_with_more_titles_than_are_searched(saved):
    with pytest.raises(RefusedError, match="limit of 100 lines"):
        open_table(saved([["Report"], *[["A note"]] * 400, ["name", "age"], *[["x", "1"]] * 50]))


@pytest.mark.parametrize("late", ["1,5", '"Bern, CH"'])
def test_one_column_whose_late_cells_hold_commas(desk, late):
    assert len(rows_of(open_table(desk.file("t.csv", lines("x", *["1"] * 400, *[late] * 50))))) == 450


def feather():
    with pa.ipc.new_file(sink := io.BytesIO(), (table := pa.table({"a": [1, 2]})).schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


BINARY = {
    "feather": feather(),
    "bzip2": bz2.compress(NOISE),
    "xz": lzma.compress(NOISE),
    "pickle": pickle.dumps([1, 2]),
    "rds": gzip.compress(b"X\n\0\0\0\x03\0\x04\x03\x01\0\x03\x05\0\0\0\0\x05UTF-8\0\0\x03\x13\0\0\0\x02"),
    "rdata": gzip.compress(b"RDX3\nX\n\0\0\0\x03"),
    "hdf5": b"\x89HDF\r\n\x1a\n" + NOISE,
    "cport": b"**COMPRESSED** **COMPRESSED** **COMPRESSED********LIB CONTROL X64_7PRO SAS9.4\n",
    "unknown": b"a,b\n" + NOISE,
}


@pytest.mark.parametrize("kind", BINARY)
def test_binary_files_are_refused_before_spending(desk, kind):
    assert "is not a table" in desk.refusal(desk.file("t.csv", BINARY[kind]), "--force")


def test_text_that_is_padded_with_nulls_is_read(desk):
    assert rows_of(open_table(desk.file("t.csv", lines("a,b", "x\0\0,1", times=9)))) == [("x", "1")] * 9


def test_names_and_labels_are_read_back_without_the_apostrophe(desk):
    real = desk.file("real.csv", lines("@type,=y", "=a,+yes", "@b,-no", times=100))
    synthetic = desk.release(real).folder / "synthetic.csv"
    assert synthetic.read_text().startswith("'@type,'=y\n'")
    summary = emwem.compare(real, synthetic).summary
    assert (list(summary["columns"]), summary["left_out"]) == (["@type", "=y"], {})
    assert summary["mean_tv"] < 0.05
    assert desk.release(real, "--public", synthetic).receipt["public_table"]

    classifier = emwem.classify(real, target="=y", epsilon=1000)
    assert classifier.accuracy(synthetic) > 0.95
    assert set(classifier.predict(synthetic)) == {"+yes", "-no"}
    assert emwem.classify(synthetic, target="'=y", epsilon=1000).accuracy(real) == 1

    drafted = desk.check(real, schema=command("init", "--public", synthetic).stdout)
    assert [each["unfit"] for each in drafted["columns"].values()] == [0, 0]


def test_the_apostrophe_on_blanks_and_on_look_alike_labels():
    assert is_blank(strings(["'-none-", "-none-", "'none"]), ["-none-", "none"]).tolist() == [True, True, False]
    assert find_labels(strings(["=a", "'=a", "a"]), ("'=a", "=a", "'a")).tolist() == [1, 0, -1]
