"""Ordinary columns, with nothing or little declared, come back as what they are."""

import datetime as dt
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from support.discovery import EPSILON_ONE, NO_NOISE, run, text_table

from emwem.coding.fine_forms import FINE_FORMS, OF_CLOCKS, Detail
from emwem.coding.forms import Form
from emwem.curator import Curator, NoisyHistogram, PrivacyUnit
from emwem.discovery.type_inference import (
    clock_spelling,
    hangs_on_faint_form,
    infer_decimal_mark,
    infer_kind,
    significant_votes,
    usual_mark,
    votes_of_table,
)
from emwem.privacy import Accountant, Budget


def days(count, first="2019-01-01", span=1500, seed=0):
    return (np.datetime64(first) + np.random.default_rng(seed).integers(0, span, count)).tolist()


def test_blanks_stay_on_their_rows():
    out = run({"has_car": ["no", "no", "yes"] * 500, "car_age": ["", "", "7"] * 500}).spelled()
    assert Counter(zip(*out.values(), strict=True)) == {("no", ""): 1000, ("yes", "7"): 500}


def test_codes_keep_their_zeros_and_na_stays_a_country():
    columns = {"branch": ["007", "070", "7"] * 300, "country": ["NA", "NO", "DE"] * 300}
    assert run(columns).spelled() == columns


@pytest.mark.parametrize("bounds", ["", "min = 1950-01-01\nmax = 2030-12-31"])
def test_a_blank_date_column_stays_one(bounds):
    drawn = run({"left": [""] * 900, "n": ["1"] * 900}, f'[columns.left]\ntype = "date"\n{bounds}').drawn()
    assert drawn["left"].type == pa.date32()
    assert drawn["left"].null_count == len(drawn)


@pytest.mark.parametrize("form", ["", 'format = "%d.%m.%Y"'])
def test_dates_keep_their_format_and_bounds(form):
    toml = f"[columns.day]\nmin = 1950-01-01\nmax = 2030-12-31\n{form}"
    out = run({"day": ["29.02.2024", "01.03.1961", "31.12.9999"] * 300}, toml).spelled()
    assert out["day"] == ["29.02.2024", "01.03.1961", "31.12.2030"] * 300


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%B %d, %Y", "%Y/%m/%d", "%m/%d/%Y %I:%M %p"],
)
def test_date_formats_are_found_at_epsilon_one(form):
    moments = [dt.datetime.combine(day, dt.time(9 + at % 8, at % 60)) for at, day in enumerate(days(3000))]
    result = run({"when": [moment.strftime(form) for moment in moments]}, rho=EPSILON_ONE)
    assert result.codebook["when"].scale.format == form
    back = sorted(dt.datetime.strptime(text, form) for text in result.spelled()["when"])
    assert abs(back[1500] - sorted(moments)[1500]) < dt.timedelta(days=40)


def test_office_hours_are_kept():
    moments = [dt.datetime.combine(day, dt.time(9 + at % 8, 15 * (at % 3))) for at, day in enumerate(days(6000))]
    out = run({"at": moments}, rho=EPSILON_ONE * 10).typed()["at"].to_pylist()
    assert np.mean([9 <= each.hour < 17 and each.minute % 15 == each.second == 0 for each in out]) > 0.95


def test_ambiguous_dates_ask_for_a_format():
    result = run({"day": ["03/04/2020", "11/12/2021"] * 500, "n": ["1"] * 1000})
    assert result.codebook.names == ("n",)
    assert 'format = "%d/%m/%Y" or "%m/%d/%Y"' in result.notes


@pytest.mark.parametrize("toml", ["", "[columns.x]\nmin = -2000\nmax = 0", "[columns.x]\nmin = -2000\nmax = 2000"])
def test_negative_values_stay_negative(toml):
    out = run({"x": ["-64", "-9.5", "-0.0", "-1024"] * 500}, toml).spelled()
    assert out["x"] == ["-64.0", "-9.5", "0.0", "-1024.0"] * 500


@pytest.mark.parametrize("rho", [EPSILON_ONE, NO_NOISE])
@pytest.mark.parametrize("toml", ["", "[columns.income]\nmin = 0\nmax = 10_000_000\ndecimals = 2"])
def test_zeros_blanks_and_a_long_tail(toml, rho):
    rng = np.random.default_rng(3)
    income, sort = np.round(rng.lognormal(10, 1, 20_000), 2), rng.random(20_000)
    cells = np.where(sort < 0.12, "0", np.where(sort < 0.27, "", income.astype(str)))
    out = run({"income": cells}, toml, rho).drawn(50_000)["income"].to_numpy()
    assert np.mean(out == 0) == pytest.approx(np.mean(sort < 0.12), abs=0.01)
    assert np.mean(np.isnan(out)) == pytest.approx(np.mean(cells == ""), abs=0.01)
    shares = [0.1, 0.5, 0.9, 0.99]
    assert np.quantile(out[out > 0], shares) == pytest.approx(np.quantile(income, shares), rel=0.15)
    assert out[out > 0].mean() == pytest.approx(income.mean(), rel=0.06)


def test_an_undeclared_spike_is_kept_exactly():
    rng = np.random.default_rng(4)
    fees = np.where(rng.random(10_000) < 0.2, 1234.56, np.round(rng.uniform(0, 5000, 10_000), 2))
    out = run({"fee": fees}, "[columns.fee]\nmin = 0\nmax = 5000\ndecimals = 2", EPSILON_ONE).drawn(20_000)
    assert np.mean(out["fee"].to_numpy() == 1234.56) == pytest.approx(0.2, abs=0.02)


def test_a_declared_spike_has_its_own_code_however_rare():
    result = run({"x": range(1000)}, '[columns.x]\ntype = "integer"\nmin = 0\nmax = 9999\nspikes = [77, 9999]')
    assert {"77", "9999"} <= set(result.codebook["x"].code_labels)


def test_a_narrow_range_far_from_zero_is_found():
    latitudes = np.round(np.random.default_rng(5).normal(51.5, 0.05, 10_000), 5)
    out = run({"lat": latitudes}, rho=EPSILON_ONE).drawn()["lat"].to_numpy()
    assert np.quantile(out, [0.1, 0.5, 0.9]) == pytest.approx(np.quantile(latitudes, [0.1, 0.5, 0.9]), abs=0.02)


def test_round_amounts_stay_round():
    amounts = np.random.default_rng(6).integers(100, 9000, 5000) * 100
    assert (run({"price": amounts}).typed()["price"].to_numpy() % 100 == 0).all()


@pytest.mark.parametrize(
    ("cell", "toml"),
    [("5", ""), ("12345.678", ""), ("2020-02-29", ""), ("same", ""), ("-7.5", "[columns.x]\nmin = -7.5\nmax = -7.5")],
)
def test_a_constant_is_the_constant(cell, toml):
    assert set(run({"x": [cell] * 2000}, toml, EPSILON_ONE).spelled()["x"]) == {cell}


@pytest.mark.parametrize(
    ("separator", "spell"),
    [
        (";", lambda x: f"{x:.2f}".replace(".", ",")),
        (";", lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,"))),
        (",", lambda x: f'"${x:,.2f}"'),
        ("\t", lambda x: f"{x:,.2f}".replace(",", "'").replace("-", "\u2212")),
        (";", lambda x: f"{x:,.2f}".replace(",", "\u202f").replace(".", ",")),
    ],
)
def test_number_spellings_give_the_result_of_the_clean_file(tmp_path, separator, spell):
    amounts = np.round(np.random.default_rng(7).normal(900, 2000, 1000), 2)

    def published(separator, spell):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(f"amount{separator}tag\n" + "".join(f"{spell(x)}{separator}a\n" for x in amounts), "utf-8")
        return run(path).spelled()

    assert published(separator, spell) == published(",", "{:.2f}".format)


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (";", ["1.234", "950"], ["1234", "950"]),
        (",", ['"1,234"', "950"], ["1234", "950"]),
        (";", ["1,234", "0,5"], ["1.234", "0.500"]),
        (",", ['"1,234"', '"0,5"'], ["1.234", "0.500"]),
        (",", ["1.234", "2.345"], ["1.234", "2.345"]),
        (";", ["1.234", "2.345"], None),
        ("\t", ["1,234", "2,345"], None),
    ],
)
def test_three_digits_after_a_mark(tmp_path, separator, cells, expected):
    path = tmp_path / "table.csv"
    path.write_text(f"x{separator}tag\n" + "".join(f"{cell}{separator}a\n" for cell in cells * 200))
    result = run(path)
    assert result.spelled().get("x") == (expected and expected * 200)
    assert ("decimal_mark" in result.notes) == (expected is None)


@pytest.mark.parametrize("token", ["NA", "?", "not asked"])
def test_blank_tokens_are_found_and_spelled_again(token):
    ages = np.random.default_rng(8).integers(18, 90, 3000)
    result = run({"age": [token if at % 4 == 0 else age for at, age in enumerate(ages)]})
    assert result.typed()["age"].type == pa.int64()
    assert result.typed()["age"].null_count == result.spelled()["age"].count(token) == 750


def test_a_few_numbers_among_words_are_labels():
    cells = ["1", "2", "2", "3 or more"] * 300
    assert run({"rooms": cells}).spelled() == {"rooms": cells}


def test_case_and_composition_are_merged_under_a_common_spelling():
    result = run({"town": ["Zürich"] * 600 + ["ZÜRICH"] * 50 + ["Zu\u0308rich"] * 50 + ["zürich"] + ["Bern"] * 300})
    assert Counter(result.spelled()["town"]) == {"Zürich": 701, "Bern": 300}
    assert "letter case" in result.notes


@pytest.mark.parametrize(("cells", "toml"), [(["TRUE", "FALSE", ""], ""), (["Y", "N", ""], 'type = "boolean"')])
def test_booleans_keep_their_spelling(cells, toml):
    result = run({"ok": cells * 300}, f"[columns.ok]\n{toml}")
    assert result.typed()["ok"].to_pylist() == [True, False, None] * 300
    assert result.spelled()["ok"] == cells * 300


def test_one_blank_among_floats_leaves_the_shares():
    out = run(pa.table({"flag": [0.0, 1.0, 1.0] * 500 + [None]})).spelled()
    assert Counter(out["flag"][:-1]) == {"0": 500, "1": 1000}


def test_neither_storage_types_nor_category_lists_are_used():
    table = pa.table(
        {
            "n": pa.array([3, None] * 200, pa.int16()),
            "ok": [True, False] * 200,
            "day": days(400),
            "tier": pa.array(["a"] * 399 + ["secret"]).dictionary_encode(),
        }
    )
    result = run(table)
    assert result.typed().schema.types == [pa.int64(), pa.bool_(), pa.date32(), pa.string()]
    assert result.spelled()["n"][:2] == ["3", ""]
    assert "secret" not in result.codebook.to_json()
    assert sum(step.what.endswith("type") for step in result.accountant.steps) == 4


def test_wild_cells_do_not_stretch_the_range():
    out = run({"x": [*range(10, 50)] * 50 + ["inf", "1e308", "-1e999", "987654321"]}).typed()["x"].to_numpy()
    assert (out.min(), out.max()) == (10, 49)


def test_small_ranges_get_a_code_for_each_value_and_bins_follow_the_budget():
    rng = np.random.default_rng(9)
    columns = {"kids": rng.integers(0, 6, 20_000), "weight": np.round(rng.normal(70, 12, 20_000), 1)}
    few, many = (run(columns, rho=rho).codebook for rho in (EPSILON_ONE / 10, EPSILON_ONE * 100))
    assert many["kids"].code_labels == tuple("012345")
    assert 6 <= few["weight"].size < 16 < many["weight"].size <= 34


def test_dates_in_several_spellings_are_all_read_and_written_in_the_commonest():
    out = run({"day": ["25/03/2020", "25/03/2020", "03/04/20", "1-Feb-2021", "2021-02-01"] * 200}).spelled()
    assert out["day"] == ["25/03/2020", "25/03/2020", "03/04/2020", "01/02/2021", "01/02/2021"] * 200


def test_a_mark_in_a_declared_integer_is_for_thousands(tmp_path):
    (tmp_path / "table.csv").write_text("x;tag\n" + "1.234;a\n" * 100)
    assert set(run(tmp_path / "table.csv", '[columns.x]\ntype = "integer"').spelled()["x"]) == {"1234"}


def test_far_too_wide_bounds_still_find_the_values():
    columns = {"x": np.random.default_rng(10).integers(100, 200, 10_000), "day": days(10_000, span=365)}
    toml = "[columns]\nx = {type = 'integer', min = 0, max = 1e9}\nday = {min = 0001-01-01, max = 9999-12-31}"
    out = run(columns, toml, EPSILON_ONE).drawn().to_pylist()
    assert np.mean([100 <= row["x"] <= 200 and row["day"].year == 2019 for row in out]) > 0.97


def test_a_short_scale_gains_no_values():
    scores = np.random.default_rng(11).choice([1, 2, 3], 20_000, p=[0.6, 0.38, 0.02])
    assert run({"score": scores}, rho=EPSILON_ONE / 10).codebook["score"].code_labels == ("1", "2", "3")


@pytest.mark.parametrize(("form", "kind"), [(Form.POINT, "number"), (Form.WHOLE, "category")])
def test_a_faint_sign_of_leading_zeros_makes_codes_of_whole_numbers_only(form, kind):
    counts = np.zeros(FINE_FORMS, np.int64)
    counts[[form, Form.CODE]] = 20_000, 200
    curator = Curator(text_table({"x": ["1"]}), Accountant(Budget(EPSILON_ONE)), PrivacyUnit(None))
    assert infer_kind(significant_votes(NoisyHistogram(counts, 50.0), curator)) == kind


@pytest.mark.parametrize("fraction", [Form.POINT, Form.UNSURE_POINT, Detail.ONE_PLACE])
@pytest.mark.parametrize(
    ("usual", "rows", "decimals"), [(OF_CLOCKS.start + 2, 180, 0), (OF_CLOCKS.start + 2, 400, 6), (Form.WHOLE, 180, 6)]
)
def test_a_faint_sign_of_a_fraction_gives_no_microseconds_to_clocks(fraction, usual, rows, decimals):
    counts = np.zeros(FINE_FORMS, np.int64)
    counts[[usual, fraction]] = 20_000, rows
    curator = Curator(text_table({"x": ["1"]}), Accountant(Budget(EPSILON_ONE)), PrivacyUnit(None))
    assert clock_spelling("duration", significant_votes(NoisyHistogram(counts, 50.0), curator))["decimals"] == decimals


@pytest.mark.parametrize("column", ["amount", "other"])
@pytest.mark.parametrize(
    ("unsure", "sure", "separator", "rows", "mark"),
    [
        (Form.UNSURE_COMMA, Form.COMMA, ",", 180, "."),
        (Form.UNSURE_COMMA, Form.COMMA, ",", 400, ","),
        (Form.UNSURE_POINT, Form.POINT, ";", 180, ","),
        (Form.UNSURE_POINT, Form.POINT, ";", 400, "."),
    ],
)
def test_a_faint_sign_of_a_decimal_mark_turns_no_thousands_into_fractions(column, unsure, sure, separator, rows, mark):
    counts = {name: np.zeros(FINE_FORMS, np.int64) for name in ("amount", "other")}
    counts["amount"][[Form.WHOLE, unsure]], counts["other"][Form.WHOLE], counts[column][sure] = 10_000, 20_000, rows
    curator = Curator(text_table({"x": ["1"]}), Accountant(Budget(EPSILON_ONE)), PrivacyUnit(None))
    votes = votes_of_table({name: NoisyHistogram(own, 50.0) for name, own in counts.items()}, curator)
    assert infer_decimal_mark(votes["amount"], separator, usual_mark(votes)) == mark


@pytest.mark.parametrize("ambiguous", ["1,234", "03/04/2020"])
def test_a_few_ambiguous_cells_do_not_cost_a_column_of_labels(ambiguous):
    labels = {"ward": ["east", "west"] * 500 + [ambiguous] * 40}
    assert run(labels).spelled() == labels
    assert "ward" in run({"ward": ["east", "west"] * 20 + [ambiguous] * 1000}).codebook.left_out


@pytest.mark.parametrize(
    ("form", "rows", "is_doubted"),
    [
        (Form.TEXT, 210, True),
        (Form.TRUTH, 210, True),
        (len(Form), 250, True),  # A date.
        (Form.TEXT, 100, False),
        (Form.TEXT, 400, False),
        (Form.TOKEN, 210, False),
    ],
)
def test_faint_text_among_numbers_is_voted_on_again_as_it_could_cost_the_column(form, rows, is_doubted):
    counts = np.zeros(FINE_FORMS, np.int64)
    counts[[Form.POINT, form]] = 2000, rows
    curator = Curator(text_table({"x": ["1"]}), Accountant(Budget(EPSILON_ONE)), PrivacyUnit(None))
    assert hangs_on_faint_form("x", NoisyHistogram(counts, 50.0), curator) == is_doubted
