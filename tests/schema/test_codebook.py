"""Cells to codes and back, for every type."""

import datetime as dt
import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.discovery import text_batch

from emwem.coding.columns import IdColumn, LabelColumn, Verdict
from emwem.coding.dates import format_seconds, read_seconds
from emwem.coding.forms import FORMS, forms_of
from emwem.coding.numbers import read_numbers
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.scale import Scale
from emwem.coding.text import strings
from emwem.errors import RefusedError
from emwem.schema import Codebook, ColumnSpec, outline

seeded = settings(derandomize=True, deadline=None, max_examples=50, database=None)
FIXTURE = Path(__file__).parent / "fixtures" / "codebook-1.json"
FORMATS = ["%Y-%m-%d", "%d.%m.%Y", "%A, %B %d %Y", "%Y%m%d", "%d-%b-%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S"]


@st.composite
def ordered_columns(draw):
    kind = draw(st.sampled_from(["integer", "number", "date", "datetime"]))
    scale = Scale(
        kind=kind,
        decimals=draw(st.integers(0, 15)) if kind == "number" else 0,
        format=draw(st.sampled_from(FORMATS[4:] if kind == "datetime" else FORMATS[:4])),
        missing_values=draw(st.sampled_from([(), ("N",)])),
    )
    edges = sorted(draw(st.sets(st.integers(*scale.limits), min_size=2, max_size=9)))
    cells = len(edges) - 1
    bins = Bins(
        lows=[edge + 1 for edge in edges[:-1]],
        highs=edges[1:],
        weights=draw(st.lists(st.floats(1e-6, 1e9), min_size=cells, max_size=cells)),
        starts=sorted({0} | draw(st.sets(st.integers(0, cells - 1)))),
        steps=[(10, 0.5), (100, 0.2)],
        hours=list(range(24)),
    )
    return OrderedColumn(name="x", scale=scale, low=edges[0], high=edges[-1], bins=bins, missing=draw(st.booleans()))


label_columns = st.builds(
    LabelColumn,
    name=st.just("x"),
    kind=st.just("category"),
    labels=st.lists(st.text("aAß=1.0é", min_size=1, max_size=3), min_size=1, max_size=6, unique=True),
    pooled=st.sampled_from([None, "(other)"]),
    missing=st.booleans(),
    fallback=st.just(0),
) | st.builds(
    lambda labels, missing: LabelColumn(name="x", kind="boolean", labels=labels, missing=missing),
    st.sampled_from([("no", "yes"), ("absent", "present")]),
    st.booleans(),
)
columns = ordered_columns() | label_columns
cells = st.text() | st.text("0123456789.,-+eE/: T€'()%", max_size=22) | st.floats().map(str) | st.datetimes().map(str)


@settings(seeded, max_examples=120)
@given(columns)
def test_decoded_values_are_spelled_and_encode_to_their_codes(column):
    codebook = Codebook.from_json(Codebook((column,)).to_json())
    codes = np.arange(column.size, dtype=np.uint16).repeat(5)[None]
    typed = codebook.decode(codes, np.random.default_rng(0))
    assert typed["x"].type == column.arrow_type
    batch = codebook.format(typed).to_batches()[0]
    assert (codebook.encode(batch) == codes).all()
    assert set(codebook["x"].read_batch(batch).verdicts) <= {Verdict.FITS, Verdict.BLANK}
    low, high = (end.to_pylist() for end in codebook.extremes("x"))
    for code, value in zip(codes[0], typed["x"].to_pylist(), strict=True):
        assert value is None if code == column.blank_code else low[code] <= value <= high[code]
    assert len(column.code_labels) == column.size


@seeded
@given(columns, st.lists(cells, max_size=6))
def test_any_cell_gets_a_code_from_itself_alone(column, texts):
    codebook = Codebook((column,))
    together = codebook.encode(pa.record_batch({"x": strings(texts).dictionary_encode()}))[0].tolist()
    assert together == [codebook.encode(text_batch({"x": [text]}))[0, 0] for text in texts]
    assert all(code < column.size for code in together)


@seeded
@given(st.lists(cells, max_size=6))
def test_any_cell_gets_a_form_from_itself_alone(texts):
    together = forms_of(strings(texts)).tolist()
    assert together == [forms_of(strings([text]))[0] for text in texts]
    assert all(0 <= form < FORMS for form in together)


@seeded
@given(st.datetimes(dt.datetime(1000, 1, 1)), st.sampled_from(FORMATS))
def test_dates_agree_with_the_standard_library(moment, form):
    text = moment.strftime(form)
    seconds = (dt.datetime.strptime(text, form) - dt.datetime(1970, 1, 1)).total_seconds()
    assert read_seconds(strings([text]), form).tolist() == [seconds]
    assert format_seconds(np.array([int(seconds)]), form).to_pylist() == [text]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, None) for text in ("30.02.2020", "29.02.2100", "1.13.2020", "0.1.2020", "1.1.0000", "1.1.2020 25:00")],
        ("1.2.2020", "2020-02-01T00:00:00"),
        ("2020-02-01", "2020-02-01T00:00:00"),
        ("2020-02-01T10:00:00.5+01:30", "2020-02-01T08:30:00"),
    ],
)
def test_reading_dates(text, expected):
    (seconds,) = read_seconds(strings([text]), "%d.%m.%Y")
    assert (None if math.isnan(seconds) else str(np.datetime64(int(seconds), "s"))) == expected


def test_two_digit_years_end_at_the_declared_maximum():
    column = outline("born", ColumnSpec(format="%d.%m.%y", max=dt.date(2024, 12, 31)))
    assert column.scale.read(strings(["01.01.50"]))[0] == (dt.date(1950, 1, 1) - dt.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        *[
            (text, 1234.5, 1234.5)
            for text in ("1234.5", "1.234,5", "$1,234.50", "1 234,5 €", "CHF 1'234.50", "+1234,5")
        ],
        *[(text, -5, -5) for text in ("\u22125", "(5.00)", "-$5", "$-5", "-5.", "-.5e1", "-5%")],
        *[(text, math.nan, math.nan) for text in ("", "1,23,4", "12 34", "1-2", "0x10", "1_0", "nan", "٣", "e5", ".")],
        ("1,234", 1234, 1.234),
        ("1.234", 1.234, 1234),
        ("0,234", 0.234, 0.234),
        ("12,34,567", 1234567, 1234567),
        ("1e999", math.inf, math.inf),
        ("-Infinity", -math.inf, -math.inf),
    ],
)
def test_reading_numbers(text, with_point, with_comma):
    found = [read_numbers(strings([text]), mark)[0] for mark in ".,"]
    assert found == pytest.approx([with_point, with_comma], nan_ok=True)


@pytest.mark.parametrize(
    ("spec", "verdicts"),
    [
        (
            {"type": "integer", "min": 0, "max": 9, "missing_values": [-99]},
            {"FITS": ["3", "3.0"], "BLANK": ["", "NA", "-99.0"], "CLAMPED": ["inf", "1e308"], "UNFIT": ["x", "3.5"]},
        ),
        (
            {"values": ["01002", "New York", "73.0", "16.3", "aa", "AA"]},
            {"FITS": ["new  york", "73", "16,30", "AA"], "BLANK": [""], "UNFIT": ["1002", "Aa", "NA"]},
        ),
        ({"type": "boolean"}, {"FITS": ["Y", "n", "1.0", "False"], "BLANK": ["", "NA"], "UNFIT": ["2"]}),
    ],
)
def test_verdicts(spec, verdicts):
    column = outline("x", ColumnSpec(**spec))
    for name, texts in verdicts.items():
        assert column.read(strings(texts)).verdicts.tolist() == [Verdict[name]] * len(texts)


def test_formulas_stay_text_and_numbers_stay_numbers():
    labels = ("=1+1", "@x", "+1+1", "-5", "-", "<=50K")
    codebook = Codebook((LabelColumn(name="x", kind="category", labels=labels, missing=False),))
    typed = codebook.decode(np.arange(6, dtype=np.uint16)[None], np.random.default_rng(0))
    assert tuple(typed["x"].to_pylist()) == labels
    assert codebook.format(typed)["x"].to_pylist() == ["'=1+1", "'@x", "'+1+1", "-5", "-", "<=50K"]


def test_ids_continue_across_chunks():
    codebook, rng = Codebook((IdColumn(name="id"),)), np.random.default_rng(0)
    assert len(codebook.domain) == 0
    assert codebook.decode(np.empty((0, 2), np.uint16), rng, first_id=3)["id"].to_pylist() == ["syn-3", "syn-4"]


def test_version_1_still_decodes():
    codebook = Codebook.from_json(FIXTURE.read_text("utf-8"))
    row = {"tier": ["GOLD"], "fee": ["9.99"], "start": ["01.02.2020"], "stop": ["03.02.2020"]}
    typed = codebook.decode(codebook.encode(text_batch(row)), np.random.default_rng(0))
    assert codebook.format(typed).to_pydict() == {"id": ["syn-1"]} | row | {"tier": ["gold"]}
    assert codebook.facts()["fee"]["min"] == {"value": 0.0, "source": "declared"}
    assert codebook.facts()["fee"]["decimals"] == {"value": 2, "source": "discovered"}
    assert codebook.decode(np.empty((4, 0), np.uint16), np.random.default_rng(0)).schema == typed.schema


def test_a_stored_codebook_of_version_2_opens_whole():
    text = FIXTURE.with_name("codebook-2.json").read_text("utf-8").strip()
    codebook = Codebook.from_json(text)
    assert codebook.to_json() == text
    row = {"age": "<18", "dose": "0.75", "day": "2021-03-05", "at": "09:30", "month": "202306", "p": "1e-40"}
    row |= {"test": "smoke", "value": "1", "state": "north", "town": "Ayr", "code": "250.7"}
    typed = codebook.decode(
        codebook.encode(text_batch({name: [cell] for name, cell in row.items()})), np.random.default_rng(0)
    )
    assert codebook.format(typed).to_pylist() == [row | {"code": "250 (other)", "twice": "1.50"}]
    assert (codebook["age"].words, codebook["day"].bins.days[0][0]) == (("<18", "90+"), "weekdays 12345")


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.update(version=3),
        lambda stored: stored.update(rules=["fee < 0 AND fee IS NOT NULL"]),
        lambda stored: stored["columns"].append(stored["columns"][1]),
        lambda stored: stored["columns"].pop(3),
        lambda stored: stored["columns"][1].update(fallback=99),
        lambda stored: stored["columns"][2]["bins"]["highs"].reverse(),
        lambda stored: stored["columns"][2]["bins"].update(starts=[0, 99]),
        lambda stored: stored["columns"][3]["scale"].update(format="%Q"),
        lambda stored: stored["columns"][3].update(high=10**14),
    ],
)
def test_a_damaged_codebook_is_refused(damage):
    stored = json.loads(FIXTURE.read_text("utf-8"))
    damage(stored)
    with pytest.raises(RefusedError):
        Codebook.from_json(json.dumps(stored))
