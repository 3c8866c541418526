"""A computed column is worked out from the synthetic row, as a database would, and is never read."""

import csv
import datetime as dt
import io
import math
import pickle

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.discovery import run
from support.files import LARGE_EPSILON, lines

import emwem
from emwem import RefusedError, Schema
from emwem.schema import Codebook
from emwem.sql import parse_formula

ROWS = pa.table({"a": [1.5, -2.0, 0.0, None, 7.0], "b": [3.0, 0.0, 4.0, 2.0, None]})
FORMULAS = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("({} + {})", "({} - {})", "({} * {})", "({} / nullif({}, 0))", "least({}, {})", "coalesce({}, {})"),
                *("abs({})", "(- {})", "power({}, 2)", "sqrt(abs({}))", "log10(1 + abs({}))", "greatest({}, {})"),
                "CASE WHEN a > 1 THEN {} WHEN b IS NOT NULL THEN {} END",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(FORMULAS)
def test_formulas_agree_with_duckdb(text):
    ours = parse_formula(text, {"a": "number", "b": "number"}, {}).evaluate(ROWS, len(ROWS))
    theirs = [math.nan if x is None else x for (x,) in duckdb.from_arrow(ROWS).project(f"({text})::DOUBLE").fetchall()]
    assert ours.tolist() == pytest.approx(theirs, nan_ok=True)


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([*"a(),+-*/%1.", "'x'", "ln(", "round(", "CASE", "WHEN", "THEN", "END", ">"]), max_size=7)
)
def test_any_text_is_refused_or_worked_out(pieces):
    try:
        formula = parse_formula(" ".join(pieces), {"a": "number"}, {})
    except RefusedError:
        return
    assert not np.isinf(formula.evaluate(ROWS, len(ROWS))).any()


COLUMNS = {
    "price": ["1.10", "20.25", ""],
    "n": ["3", "0", "2"],
    "start": ["30.01.2020", "29.02.2020", "31.12.2021"],
    "end": ["02.02.2020", "29.02.2020", ""],
    "at": ["23:30", "08:00", "12:15"],
    "sex": ["f", "m", "f"],
}
LISTED = "[columns]\n" + "".join(f"{name} = {{}}\n" for name in COLUMNS)
EXPECTED = {
    'computed = "price * n"': ["3.30", "0.00", ""],
    'computed = "price / n", decimals = 1': ["0.4", "", ""],
    'computed = "n / 8"': ["0.375", "0", "0.25"],
    'computed = "ln(n) + sqrt(2 - n)", decimals = 2': ["", "", "0.69"],
    'computed = "n + 0.5", type = "integer"': ["4", "1", "3"],
    'computed = "power(10, 10 * n)", decimals = 2': ["1e+30", "1.00", "1e+20"],
    'computed = "end - start"': ["3", "0", ""],
    'computed = "start + n"': ["02.02.2020", "29.02.2020", "02.01.2022"],
    'computed = "2030 - year(start)"': ["10", "10", "9"],
    'computed = "at + 3600"': ["00:30", "09:00", "13:15"],
    'computed = "90 * n", type = "duration"': ["0:04:30", "0:00:00", "0:03:00"],
    'computed = "price > 5"': ["false", "true", ""],
    "computed = \"CASE sex WHEN 'F' THEN '=yes' ELSE 'no' END\"": ["'=yes", "no", "'=yes"],
    'computed = "c1 * 10"': ["4.0", "", ""],
}


def test_values_blanks_types_and_chains():
    toml = LISTED + "".join(reversed([f"c{at} = {{{facts}}}\n" for at, facts in enumerate(EXPECTED)]))
    result = run({name: cells * 100 for name, cells in COLUMNS.items()}, toml)
    out = result.spelled()
    assert {facts: out[f"c{at}"][:3] for at, facts in enumerate(EXPECTED)} == EXPECTED
    assert result.typed()["c7"][0].as_py() == dt.date(2020, 2, 2)
    for again in (Codebook.from_json(result.codebook.to_json()), pickle.loads(pickle.dumps(result.codebook))):
        assert again.decode(result.codes(), np.random.default_rng(1)) == result.typed()
    assert len(result.codebook.decode(result.codes()[:, :0], np.random.default_rng(1))) == 0


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"c": {"computed": "d + 1"}, "d": {"computed": "c + x"}}, "worked out from itself"),
        ({"c": {"computed": "c"}}, "worked out from itself"),
        ({"c": {"computed": "xx + 1"}}, "formula of 'c': There is no column xx"),
        ({"c": {"computed": "__import__('os')"}}, "not supported"),
        ({"c": {"computed": "(SELECT 1)"}}, "Subqueries"),
        ({"c": {"computed": "x ^ 2"}}, "power"),
        ({"c": {"computed": "log(x)"}}, "ln or log10"),
        ({"c": {"computed": ""}}, "empty"),
        ({"c": {"computed": "x", "min": 0}}, "`min` does not apply"),
        ({"c": {"computed": "x * 2", "type": "date"}}, "gives a number"),
        ({"c": {"computed": "d * 2"}, "d": {"type": "date"}}, "Subtract dates"),
        ({"c": {"computed": "d + 2"}, "d": {"values": ["low"]}}, "holds labels"),
        ({"c": {"computed": "d + 2"}, "d": {"type": "id"}}, "made-up IDs"),
        ({"c": {"computed": "x * 2"}, "d": {"by": "c"}}, "'c'"),
    ],
)
def test_refusals(columns, message):
    with pytest.raises(RefusedError, match=message):
        Schema(columns={"x": {}} | columns)


def test_a_source_that_is_left_out_or_no_number_costs_only_the_computed_column():
    toml = '[columns]\nname = {}\nsex = {}\na = {computed = "name + 1"}\nb = {computed = "sex * 2"}'
    result = run({"name": [f"N{at}x" for at in range(300)], "sex": ["f", "m"] * 150}, toml)
    assert result.codebook.names == ("sex",)
    assert "'a' is left out: it is worked out from 'name'" in result.notes
    assert "'b' is left out: its formula does not suit" in result.notes


BMI = '[columns]\nweight = {}\nheight = {}\nbmi = {computed = "weight / power(height / 100, 2)", decimals = 1}\n'


def test_every_way_to_rows_works_it_out_and_the_rest_refuse_it_by_name(desk):
    table = lines("weight,bmi,height", "60,unread7,170", "85,unread7,182", "72,unread7,0", times=100)
    out = desk.release(table, schema=BMI)
    made, sample = emwem.load(out.folder), io.BytesIO()
    made.write_sample(sample, 50, where="weight > 70")
    for rows in (out.rows, list(csv.DictReader(io.StringIO(sample.getvalue().decode())))):
        assert list(rows[0]) == ["weight", "bmi", "height"]
        for weight, bmi, height in (row.values() for row in rows):
            assert bmi == (f"{int(weight) / (int(height) / 100) ** 2:.1f}" if int(height) else "")
    assert b"unread7" not in out.all_bytes()
    assert out.receipt["columns"]["bmi"]["computed"]["source"] == "declared"
    assert emwem.compare(desk.folder / "table.csv", made).summary["left_out"] == {"bmi": "it is computed"}
    with pytest.raises(RefusedError, match="Column bmi is computed"):
        made.ask("SELECT avg(bmi) FROM t")
    with pytest.raises(RefusedError, match="Column bmi is computed"):
        made.sample(5, where="bmi > 25")
    assert "Column bmi is computed" in desk.refusal(table, schema=f'rules = ["bmi < 50"]\n{BMI}')
    assert "no column height" in desk.refusal(table, "--person", "height", "--max-rows", 1, schema=BMI)
    assert desk.check(table, schema=BMI)["unlisted"] == []


def test_a_frame_gains_the_column():
    schema = {"columns": {"twice": {"computed": "2 * n"}, "n": {}}}
    rows = emwem.release(pd.DataFrame({"n": [1, 2] * 100}), epsilon=LARGE_EPSILON, schema=schema).synthetic()
    assert list(rows) == ["n", "twice"]
    assert rows["twice"].equals(2 * rows["n"])
    assert emwem.plan(schema=schema, rows=1000, epsilon=1)["columns"].keys() == {"n"}
