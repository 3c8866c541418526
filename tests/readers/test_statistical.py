"""Stata, SPSS and SAS files, read and written."""

import datetime as dt
import gzip
import importlib.util
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import emwem as command
from support.formats import NAMES, SEXES, as_csv, cells, people, with_same_noise
from support.neighbours import leaks

import emwem
from emwem import RefusedError
from emwem.readers import open_table, statistical
from emwem.readers.stored_numbers import calendar_of, decimals

FIXTURES = Path(__file__).parent / "fixtures"
WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
}


def saved(folder, ending, rows):
    frame, options = pd.DataFrame(rows, columns=NAMES), {}
    if ending in ("dta", "sav"):
        frame["sex"] = frame["sex"].map({label: code for code, label in SEXES.items()})
        options["variable_value_labels"] = {"sex": SEXES}
    if ending == "sav":
        frame["age"] = frame["age"].fillna(-9)
        options |= {"missing_ranges": {"age": [{"lo": -99, "hi": -1}]}, "row_compress": True}
        options["variable_value_labels"]["age"] = {-9: "Refused"}
    if ending == "dta":
        frame["age"] = pd.Series(["a" if age != age else age for age in frame["age"]], dtype=object)
        options["missing_user_values"] = {"age": ["a"]}
    WRITERS[ending](frame, path := folder / f"table.{ending}", **options)
    return path


def stata(path, **columns):
    """Written by pandas, which shares no code with the reader."""
    options = {key: columns.pop(key) for key in ("version", "convert_strl", "value_labels") if key in columns}
    pd.DataFrame(columns).to_stata(path, write_index=False, **{"version": 118, **options})
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clean") / "clean.csv").write_bytes(as_csv(people()))
    return cells(path), with_same_noise(path, person="person", max_rows=9)


@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_the_release_of_the_clean_csv(ending, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(statistical, "_CELLS_AT_ONCE", 600)
    path = saved(tmp_path, ending, people())
    assert cells(path) == clean[0]
    assert with_same_noise(path, person="person", max_rows=9) == clean[1]


@pytest.mark.parametrize("ending", WRITERS)
def test_packed_files_read_and_cut_ones_are_refused(ending, clean, tmp_path):
    content = saved(tmp_path, ending, people()).read_bytes()
    (tmp_path / "a").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "b", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"survey/table.{ending}", content)
        archive.writestr("survey/codebook.pdf", "%PDF-")
    assert cells(tmp_path / "a") == cells(tmp_path / "b") == clean[0]
    (tmp_path / "cut").write_bytes(content[: len(content) * 3 // 4 + 1])
    with pytest.raises(RefusedError, match="damaged"):
        cells(tmp_path / "cut")


# What other programs do to a whole column for the sake of its last row.
TIPPED = {
    "a label that sorts first": (pd.Categorical(["b", "c", "b"]), pd.Categorical(["b", "c", "b", "a"])),
    "a column that gains labels": ([1.5, 2, 3], pd.Categorical(["1.5", "2", "3", "word"])),
    "bytes, then doubles": (np.int8([1, 100, -7]), [1, 100, -7, 0.5]),
    "floats, then doubles": (np.float32([0.1, 72.3, 1234.56]), [0.1, 72.3, 1234.56, 1e300]),
    "floats, then widened": (np.float32([0.1, 72.3, 1e-9]), [*map(float, np.float32([0.1, 72.3, 1e-9])), 1e300]),
    "longs, then doubles": (np.int32([123456792, 2**24 + 1, 2**30]), [123456792, 2**24 + 1, 2**30, 0.5]),
    "short text, then long": (["Łódź", "é", ""], ["Łódź", "é", "", "x" * 3000]),
}


@pytest.mark.parametrize("kind", TIPPED)
def test_one_more_person_changes_no_other_cell(kind, tmp_path):
    smaller, larger = (stata(tmp_path / f"{len(column)}.dta", x=column) for column in TIPPED[kind])
    assert cells(smaller) == cells(larger)[:3]
    assert len(set(cells(smaller))) > 1


def test_a_stranger_who_tips_every_column_does_not_show(tmp_path):
    """Recorded, and replayed on the neighbour."""
    frame = pd.DataFrame(people(), columns=NAMES).drop(columns=["person", "seen"]).fillna(40)
    smaller = frame.astype({"sex": "category", "town": "category", "age": "int8", "fee": "float32"})
    larger = pd.concat([frame, pd.DataFrame([["Diverse", "Aachen", 33.5, 1e39]], columns=frame.columns)])
    larger = larger.astype({"sex": "category", "town": "category"})

    def run(table):
        made = emwem.release(stata(tmp_path / "t.dta", **table), epsilon=30, rows=50)
        made.write_sample(written := io.BytesIO(), seed=1)
        return made.receipt, written.getvalue()

    assert leaks(run, smaller, larger.reset_index(drop=True)) == []


def test_a_label_that_nobody_has_is_not_published(desk):
    labels = {"x": {1: "usual", 2: "Ms Secret", 3: "nobody's"}}
    made = desk.release(
        stata(desk.folder / "t.dta", x=[1] * 300 + [2], value_labels=labels), "--format", "dta", epsilon=1
    )
    assert b"usual" in made.all_bytes()
    assert b"Secret" not in made.all_bytes() and b"nobody's" not in made.all_bytes()


def test_numbers_that_one_fraction_may_have_rounded_stop_the_run(desk):
    wholes = [2**24 + 1 + 2 * n for n in range(200)]
    path = stata(desk.folder / "t.dta", x=np.float32([*wholes, np.nan, np.nan, 0.5]))
    assert "as `float`" in desk.refusal(path)


@given(st.integers(-9_999_999, 9_999_999), st.integers(1, 12))
def test_a_decimal_reads_alike_in_four_bytes_and_eight(digits, places):
    value = float(f"{digits // 10}e-{places}")
    text = decimals(np.array([value, np.float32(value)])).to_pylist()
    assert text[0] == text[1] and float(text[0]) == value


@pytest.mark.parametrize(
    ("kind", "form", "value", "text"),
    [
        ("dta", "%td", -1, "1959-12-31"),
        ("dta", "%-tdDD/NN/CCYY", 21915, "2020-01-01"),
        ("dta", "%tc", 1893456000500, "2020-01-01 00:00:00.5"),
        ("dta", "%tC", 1893456027000, "2020-01-01 00:00:00"),
        ("dta", "%tcHH:MM", 30_600_000, "08:30:00"),
        ("dta", "%tm", 722, "2020-03"),
        ("dta", "%tq", -1, "1959Q4"),
        ("dta", "%th", 121, "2020-07"),
        ("dta", "%tw", 3121, "2020-01-08"),
        ("sav", "EDATE10", 13797216000, "2020-01-01"),
        ("sav", "DATETIME20", 13797216061, "2020-01-01 00:01:01"),
        ("sav", "TIME8", 90_000, "25:00:00"),
        ("xport", "date9.", 21915, "2020-01-01"),
        ("sas7bdat", "E8601DT19.", 86_400, "1960-01-02 00:00:00"),
        ("sas7bdat", "TIME8", 30_600, "08:30:00"),
    ],
)
def test_dates_and_times(kind, form, value, text):
    with np.errstate(all="ignore"):
        found = calendar_of(kind, form)(np.array([value, np.nan, 1e300, -np.inf]))
    assert found.to_pylist() == [text, "", "", ""]


def test_other_formats_are_numbers():
    assert not any(calendar_of(*each) for each in [("dta", "%9.0g"), ("dta", "%ty"), ("sav", "F8.2"), ("sav", "WKDAY")])


def test_text_codes_stray_bytes_and_empty_labels(tmp_path):
    frame = pd.DataFrame({"s": ["m", "9", "caf#", "é"], "n": [1, 2, 3, 4]})
    labels = {"s": {"m": "Männlich"}, "n": {1: "Low", 2: " "}}
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels, missing_ranges={"s": ["9"]})
    path.write_bytes(path.read_bytes().replace(b"caf#", b"caf\xe9"))
    assert cells(path) == [("Männlich", "Low"), ("", ""), ("café", "3"), ("é", "4")]
    assert open_table(path).irregularities().empty_labels == 1


def test_older_stata_files(tmp_path):
    path = stata(tmp_path / "t.dta", x=["Zürich", "b"], y=pd.Categorical(["é", "d"]), version=114)
    assert cells(path) == [("Zürich", "é"), ("b", "d")]
    assert cells(path, encoding="cp1251")[0] == ("Z\u044crich", "\u0439")


def test_sas_labels_come_from_the_catalog_beside_the_table(tmp_path):
    frame = pd.DataFrame({"sex": [1, 2, 3], "n": [1, 2, 3]})
    pyreadstat.write_sas7bdat(frame, path := tmp_path / "t.sas7bdat", variable_format={"sex": "SEXF"})
    assert cells(path)[0] == ("1", "1")
    (tmp_path / "formats.sas7bcat").write_bytes(gzip.decompress((FIXTURES / "formats.sas7bcat.gz").read_bytes()))
    assert cells(path) == [("Female", "1"), ("Male", "2"), ("3", "3")]


def test_transport_files_with_two_tables_or_blank_rows(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"s": ["a", "", "b"]}), path := tmp_path / "t.xpt", file_format_version=5)
    assert cells(path) == [("a",), ("b",)]
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(RefusedError, match="holds 2 tables"):
        open_table(path)


@pytest.mark.parametrize("ending", ["sav", "xpt"])
def test_the_limit_is_checked_before_any_row(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(statistical, "MAX_CELLS", 1000)
    with pytest.raises(RefusedError, match="limit of 1,000 cells"):
        open_table(saved(tmp_path, ending, people()))


def test_a_missing_extra_is_named_before_spending(desk, monkeypatch):
    path, found = saved(desk.folder, "sav", people()), importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "pyreadstat" else found(name))
    assert "pip install '.[stats]'" in desk.refusal(path)
    assert "pip install '.[stats]'" in desk.refusal(as_csv(people()), "--format", "dta")


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    names = ["in", "2nd col", "2nd-col", "größe", "ok", "at", "clock", "wait", "age", "long", "k" * 70]
    rows = [
        [
            ["a", "=b", ""][n % 3],
            ["3", "10", "x"][n % 3],
            ["007", "1"][n % 2],
            n % 7 / 4,
            ["no", "yes"][n % 2],
            dt.datetime(1950 + n % 60, 3, 4, 5, 6, n % 50),
            f"{n % 24:02}:30:00",
            f"{n % 40}:05:09",
            ["Refused", "Don't know", n % 60 - 15][min(n % 5, 2)],
            "é" * 100 + "ab"[n % 2],
            dt.date(2020, 1, 1 + n % 28),
        ]
        for n in range(900)
    ]
    (path := tmp_path_factory.mktemp("varied") / "t.csv").write_bytes(as_csv(rows, names))
    columns = {name: {} for name in names} | {"wait": {"type": "duration"}, "ok": {"type": "boolean"}}
    emwem.release(path, epsilon=40, rows=60, schema={"columns": columns}).save(path.parent / "out")
    return path.parent / "out"


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_a_sample_holds_the_values_of_its_csv(ending, varied, tmp_path):
    for name in ("rows.csv", f"rows.{ending}"):
        assert command("sample", varied, "--seed", 1, "-o", tmp_path / name).exit_code == 0
    wanted = pd.read_csv(tmp_path / "rows.csv", dtype=str, keep_default_na=False)
    read = pyreadstat.read_dta if ending == "dta" else pyreadstat.read_sav
    found, about = read(tmp_path / f"rows.{ending}", user_missing=True)
    assert about.column_names[1:4] == ["v_2nd_col", "v_2nd_col_2", "größe"] and about.column_labels[1] == "2nd col"
    assert set(found["v_2nd_col"]) == {3, 10, -1} and set(found["v_2nd_col_2"]) == {"007", "1"}
    ages = [about.variable_value_labels["age"].get(age) or f"{age:g}" for age in found["age"]]
    assert ages == list(wanted["age"]) and {"Refused", "Don't know"} < set(ages)

    wanted["in"], wanted["größe"] = wanted["in"].str.lstrip("'"), wanted["größe"].astype(float).map("{:g}".format)
    wanted["age"] = wanted["age"].replace({"Refused": "", "Don't know": ""})
    seconds = pd.to_timedelta(wanted["wait"]).dt.total_seconds().map("{:g}".format)
    wanted["wait"] = seconds if ending == "dta" else wanted["wait"].str.zfill(8)
    assert cells(tmp_path / f"rows.{ending}") == list(wanted.itertuples(index=False, name=None))
    if ending == "dta":
        assert list(pd.read_stata(tmp_path / "rows.dta")["ok"]) == list(wanted["ok"])

    assert command("sample", varied, "-n", 0, "-o", tmp_path / f"none.{ending}").exit_code == 0
    assert cells(tmp_path / f"none.{ending}") == []


def test_a_release_for_spss_is_never_written_over(desk):
    made = desk.release(as_csv(people()), "--format", "sav")
    assert len(cells(made.folder / "synthetic.sav")) == made.receipt["rows"]
    assert "never written over" in command("sample", made.folder, "-o", made.folder / "synthetic.sav").stderr
