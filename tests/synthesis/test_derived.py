"""Columns that are worked out from others, wherever the rows come from."""

import functools
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.noise import seeded_noise

import emwem
from emwem.coding.derivations import FORMS, Derivation, term
from emwem.sql import parse_formula
from emwem.synthesis import tuning
from emwem.synthesis.derived import _is_usable, _suggested

ROWS, SEEDS = 6_000, range(6)


@functools.cache
def workers():
    """Pay rises with age and then falls."""
    rng = np.random.default_rng(0)
    age, school = np.clip(np.rint(rng.normal(42, 11, ROWS)), 16, 80), rng.integers(6, 19, ROWS)
    wage = np.round(np.exp(0.07 * school + 0.08 * age - 0.0008 * age**2 + 0.4 * rng.normal(size=ROWS)), 2)
    bonus = np.round(rng.gamma(3, 4, ROWS), 2)
    columns = {"age": age, "age sq": age**2, "school": school, "wage": wage, "log_wage": np.round(np.log(wage), 4)}
    return pd.DataFrame(columns | {"bonus": bonus, "pay": np.round(wage + bonus, 2)})


def released(table, seed=0, **options):
    with seeded_noise(seed):
        return emwem.release(table, epsilon=2, **options)


@functools.cache
def release(seed):
    return released(workers(), seed)


def found(made):
    return {each.column: (each.form, *sorted(each.sources)) for each in made._contents.transport.derivations}


def obeying(rows):
    misses = rows["age sq"] - rows.age**2, rows.log_wage - np.log(rows.wage), rows.pay - rows.wage - rows.bonus
    return [(each.abs() < 1e-4).mean() for each in misses]


def bend(rows):
    design = np.column_stack([np.ones(len(rows)), rows[["school", "age", "age sq"]]])
    return np.linalg.lstsq(design, rows.log_wage)[0][-1]


@pytest.mark.parametrize("source", ["published", "fresh", "where"])
def test_formulas_hold_and_keep_the_curve(tmp_path, source):
    """A release keeps about 86% of the curve, with a deviation of 9%, so the limit is on the mean of several."""
    where, bends = "log_wage > 1.5" if source == "where" else None, []
    for seed in SEEDS:
        release(seed).save(folder := tmp_path / str(seed))
        loaded = emwem.load(folder)
        rows = (loaded.synthetic() if source == "published" else loaded.sample(ROWS, seed=1, where=where)).to_pandas()
        assert min(obeying(rows)) > 0.998
        assert rows.log_wage.min() > 1.5 or not where
        bends.append(bend(rows))
    assert np.mean(bends) == pytest.approx(bend(workers().query(where) if where else workers()), rel=0.2)


def test_without_the_search_they_do_not(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_FOR_DERIVED", 0)
    tables = [released(workers(), seed).synthetic() for seed in SEEDS]
    assert max(obeying(tables[0])) < 0.5
    assert np.mean([*map(bend, tables)]) != pytest.approx(bend(workers()), rel=0.2)


def test_each_formula_is_noted_and_they_cost_little():
    receipt = release(0).receipt
    assert re.search(
        r"'age sq' is worked out as `power\(age, 2\)`[^;]+; probably under [1-4]% of real", " ".join(receipt["notes"])
    )
    assert 0 < sum(step["rho"] for step in receipt["steps"] if "formula" in step["what"]) < 0.03 * receipt["rho"]


def test_a_formula_with_exceptions_or_a_near_one_is_not_imposed():
    table = workers()[["age", "age sq", "wage", "log_wage"]].copy()
    table.loc[::8, "age sq"] += 40
    table["log_wage"] += np.round(np.random.default_rng(1).normal(0, 0.002, ROWS), 4)
    assert found(released(table)) == {}


def test_a_multiple_a_shift_an_index_and_a_chain():
    rng = np.random.default_rng(2)
    height, minutes = np.rint(rng.normal(170, 9, ROWS)), np.round(rng.gamma(9, 20, ROWS), 1)
    weight, year = np.round(height**2 * rng.lognormal(3.2, 0.17, ROWS) / 1e4, 1), rng.integers(1950, 2000, ROWS)
    columns = {"height": height, "weight": weight, "bmi": np.round(1e4 * weight / height**2, 1)}
    columns |= {"minutes": minutes, "charge": np.round(0.17 * minutes, 2), "born": year, "age": 2020 - year}
    rows = released(pd.DataFrame(columns | {"age_sq": (2020 - year) ** 2 / 100})).synthetic()
    assert ((rows.bmi - 1e4 * rows.weight / rows.height**2).abs() < 0.051).all()
    assert ((rows.charge - 0.17 * rows.minutes).abs() < 0.0051).all()
    assert (rows.born + rows.age == 2020).mean() > 0.98
    assert np.isclose(rows.age_sq, rows.age**2 / 100).all()


def test_blanks_bounds_and_rules_still_hold():
    table = workers()[["age", "age sq", "school"]].copy()
    table.loc[::5, ["age", "age sq"]] = np.nan
    columns = {"age": {}, "age sq": {"type": "integer", "min": 625, "max": 3600}, "school": {}}
    made = released(table, schema={"columns": columns, "rules": ['"age sq" <> 1600']}, force=True)
    rows = made.synthetic()
    assert found(made) == {"age sq": ("square", "age")}
    assert rows["age sq"].isna().mean() == pytest.approx(0.2, abs=0.03)
    assert rows["age sq"].dropna().between(625, 3600).all() and not (rows["age sq"] == 1600).any()


def test_a_derived_column_is_blank_just_where_its_formula_gives_nothing():
    table = workers()[["wage", "log_wage", "school"]].copy()
    table.loc[::9, "wage"], table.loc[1::9, "wage"] = np.nan, 0
    made = released(table.assign(log_wage=table.log_wage.where(table.wage > 0)))
    for rows in (made.synthetic(), made.sample(ROWS, seed=0)):
        assert (rows.log_wage.notna() == (rows.wage > 0)).all()
        assert rows.log_wage.isna().mean() == pytest.approx(2 / 9, abs=0.03)
    assert "Its blanks" not in " ".join(made.receipt["notes"])


@pytest.mark.parametrize("blanked", ["wage", "log_wage"])
def test_blanks_on_one_side_alone_are_kept_and_noted(blanked):
    table = workers()[["wage", "log_wage", "school"]].copy()
    table.loc[::8, blanked] = np.nan
    made = released(table)
    assert made.synthetic().isna().mean().tolist() == pytest.approx(table.isna().mean().tolist(), abs=0.03)
    assert "Its blanks do not follow from the formula" in " ".join(made.receipt["notes"])


def test_so_is_a_column_that_is_never_blank_beside_a_source_that_seldom_is():
    table = workers()[["wage", "log_wage", "school"]].copy()
    table.loc[:4, "wage"] = np.nan
    made = released(
        table, schema={"columns": {"wage": {"missing": True}, "log_wage": {"missing": False}, "school": {}}}
    )
    assert found(made) == {"log_wage": ("ln", "wage")}
    assert "Its blanks do not follow from the formula" in " ".join(made.receipt["notes"])


@pytest.mark.parametrize(("where", "kept"), [("bonus = 1.23", [0, 1, 2]), ("log_wage = 2.1234", [0, 2])])
def test_a_condition_too_narrow_to_move_rows_keeps_each_formula_or_names_it(caplog, where, kept):
    made = release(0)
    caplog.clear()
    rows = made.sample(5_000, seed=0, where=where + " AND wage BETWEEN 8.2 AND 8.5")
    assert "too narrow" in caplog.text and np.flatnonzero(np.greater(obeying(rows), 0.99)).tolist() == kept
    assert ("'log_wage' will not follow its formula" in caplog.text) == (1 not in kept)


@pytest.mark.parametrize("old", ["age BETWEEN 69 AND 71", '"age sq" BETWEEN 4700 AND 5100'])
def test_rows_that_a_live_session_adds_obey_the_formulas(old):
    """The table has gained old people with little schooling, of whom the release has next to none."""
    added = workers()[:600].assign(age=70.0, school=6, **{"age sq": 4900.0})
    with seeded_noise(0), emwem.live(release(0), pd.concat([workers(), added]), epsilon=10, force=True) as session:
        session.ask(f"SELECT count(*) FROM t WHERE school = 6 AND {old}")
    assert session._model.codes.shape[1] > release(0).receipt["rows"]
    rows = session.release().synthetic()
    assert min(obeying(rows)) > 0.998
    assert (rows.age.between(69, 71) & (rows.school == 6)).mean() == pytest.approx(600 / (ROWS + 600), abs=0.015)


def test_a_formula_whose_source_is_mostly_blank_is_left_to_the_moments():
    table = workers()[["wage", "log_wage"]].copy()
    table.loc[table.index % 5 < 3, "wage"] = np.nan
    assert found(released(table)) == {}


def test_columns_of_far_different_sizes_overflow_nothing():
    sizes = np.random.default_rng(0).lognormal(size=500)
    with warnings.catch_warnings(action="error"):
        offered = _suggested({"tiny": sizes * 1e-45, "huge": sizes * 2e45}, 1_000)
        assert Derivation(column="huge", form="plain", sources=("tiny",), factor=2e90) in offered
        assert not _is_usable(np.array([-1e308, 1e308])) and not _is_usable(np.array([1e-300, 2e-300]))


def test_a_table_of_just_such_a_pair():
    rows = released(workers()[["wage", "log_wage"]]).synthetic()
    assert np.allclose(rows.log_wage, np.log(rows.wage), atol=1e-4)


def test_named_analyses_keep_the_formulas():
    made = released(workers(), analyses=["log_wage ~ school + age", "SELECT school, avg(pay) FROM t GROUP BY school"])
    assert min(obeying(made.synthetic())) > 0.99


@given(st.floats(min_value=5e-324, allow_infinity=False))
def test_the_series_gives_the_logarithm(value):
    assert term("ln", np.array([value]))[0] == pytest.approx(np.log(value), rel=1e-14, abs=1e-14)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (0.01, 0), (1, -7), (-1, 2020)])
def test_the_noted_sql_gives_what_the_rows_get(form, factor, shift):
    values = {"a b": np.array([-2, 0, 0.5, 7, np.nan]), "c": np.array([3, 1, 0, 2.5, 1])}
    each = Derivation(column="y", form=form, sources=tuple(values)[: FORMS[form].sources], factor=factor, shift=shift)
    formula = parse_formula(each.sql, dict.fromkeys(values, "number"), {})
    typed = {name: pa.array(own, from_pandas=True) for name, own in values.items()}
    assert formula.evaluate(typed, 5) == pytest.approx(each.of(values), nan_ok=True)
