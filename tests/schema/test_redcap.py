"""A REDCap data dictionary as a schema."""

import csv
import datetime as dt
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import emwem
from support.files import lines

from emwem import RefusedError, Schema
from emwem.schema.redcap import dictionary_as_schema

DICTIONARY = Path(__file__).parent / "fixtures" / "redcap-dictionary.csv"
TEXT = DICTIONARY.read_text(encoding="utf-8")
API = (
    "field_name,form_name,section_header,field_type,field_label,select_choices_or_calculations,field_note,"
    "text_validation_type_or_show_slider_number,text_validation_min,text_validation_max,identifier\n"
)


def test_fields_become_the_columns_of_a_raw_export():
    schema = Schema.read(DICTIONARY)
    columns = {name: spec.model_dump(exclude_defaults=True) for name, spec in schema.columns.items()}
    flag, status = ({"type": "category", "values": tuple(codes)} for codes in ("01", "012"))
    assert schema.person.column == "record_id"
    assert {name: facts for name, facts in columns.items() if not name.startswith("redcap_")} == {
        "sex": {"type": "category", "values": ("1", "2", "9")},
        "age": {"type": "integer", "min": 18, "max": 99},
        **dict.fromkeys(["race___1", "race___b", "race____1", "smokes"], flag),
        "seen": {"type": "date", "format": "%Y-%m-%d", "min": dt.date(2023, 1, 1)},
        "temp": {"type": "number", "min": 34.5, "max": 42, "decimals": 1, "decimal_mark": "."},
        "pain": {"type": "integer", "min": 0, "max": 100},
        "bmi": {},
        "intake_complete": status,
        "visit_complete": status,
    }


def resaved(separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(csv.reader(io.StringIO(TEXT)))
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        (API + TEXT.partition("\n")[2]).encode(),
        (resaved(";").replace("34.5", "34,5") + ";;;\r\n").encode("cp1252"),
        resaved("\t").encode("utf-16"),
    ],
    ids=["as downloaded", "from the API", "from a German Excel", "as Unicode text"],
)
def test_as_people_save_it(content, desk):
    assert Schema.read(desk.file("dictionary.csv", content)) == Schema.read(DICTIONARY)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("age,intake", "age,intake.", "unusable name, form"),
        ("1, Female |", "Female |", "choices of 'sex'"),
        ("Identifier?", "", "identifier"),
        ("smokes,", "sex,", "'sex' is repeated"),
        ("18,99", "99,18", "columns.age"),
    ],
)
def test_refusals(old, new, message, desk):
    with pytest.raises(RefusedError, match=message):
        Schema.read(desk.file("dictionary.csv", TEXT.replace(old, new)))


def test_a_bound_that_a_spreadsheet_rewrote_is_not_guessed(desk, caplog):
    assert Schema.read(desk.file("d.csv", TEXT.replace("2023-01-01", "1/2/2023"))).columns["seen"].min is None
    assert "the min of 'seen' is '1/2/2023'" in caplog.text


@given(st.integers(len(TEXT.partition("\n")[0]), len(TEXT)), st.text('",|\n\0-1an', max_size=4), st.integers(0, 9))
def test_a_damaged_dictionary_is_read_or_refused(at, inserted, dropped):
    try:
        assert Schema.from_dict(dictionary_as_schema(TEXT[:at] + inserted + TEXT[at + dropped :])).person
    except RefusedError as error:
        assert "REDCap" in str(error) or "In the schema" in str(error)


def test_an_export_of_some_forms_is_published_without_its_identifiers(desk):
    rows = (f"{n // 2},{['start', 'end'][n % 2]},Ann Same,{1 + n % 4 // 2},{20 + n % 50},fine" for n in range(600))
    export = lines("record_id,redcap_event_name,name,sex,age,remarks", *rows)
    made = desk.release(export, "--schema", DICTIONARY)
    assert list(made.rows[0]) == ["redcap_event_name", "sex", "age"] and set(made.column("sex")) == {"1", "2"}
    assert made.receipt["person"]["column"] == "record_id" and b"Ann Same" not in made.all_bytes()
    assert "raw data, not labels" in desk.refusal(lines("Record ID,Sex?", "1,Male", times=9), "--schema", DICTIONARY)


@pytest.mark.parametrize(
    "options", [["--order", "seen"], ["--weight", "pain", "--max-weight", 100]], ids=lambda each: each[0]
)
def test_absent_fields_are_skipped_for_histories_and_weights_too(options, desk):
    rows = (f"{n // 2},{1 + n % 4 // 2},2023-0{1 + n % 2}-11,{1 + n % 3}" for n in range(200))
    made = desk.release(lines("record_id,sex,seen,pain", *rows), "--schema", DICTIONARY, "--max-rows", 2, *options)
    assert set(made.column("sex")) == {"1", "2"}


def test_init_turns_it_into_a_schema_to_edit(desk):
    draft = Schema.read(desk.file("schema.toml", emwem("init", DICTIONARY).stdout))
    assert draft.columns == {
        name: spec for name, spec in Schema.read(DICTIONARY).columns.items() if name[:7] != "redcap_"
    }
