"""Formulas against patsy, and plain fits against statsmodels and lifelines."""

import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter

from emwem import Schema
from emwem.analyses.design import Design, check_formula
from emwem.analyses.fitting import fit
from emwem.analyses.formula import Formula
from emwem.coding.columns import LabelColumn
from emwem.coding.design import Rows
from emwem.errors import RefusedError
from emwem.schema import Codebook
from emwem.schema.outline import outline

SCHEMA = Schema(
    columns={
        "y": {"min": -50, "max": 50, "decimals": 3},
        "x": {"min": -50, "max": 50, "decimals": 3},
        "net pay": {"type": "integer", "min": 0, "max": 1000},
        "kids": {"type": "integer", "min": 0, "max": 3},
        "cut": {"values": ["good", "Fair", "ideal"]},
        "sex": {"values": ["m", "f"]},
        "code": {"values": [10, 2, 1]},
        "dead": {"type": "boolean", "values": ["0", "1"]},
        "flag": {"type": "boolean"},
        "day": {"type": "date"},
    }
)
CODEBOOK = Codebook(tuple(outline(name, spec) for name, spec in SCHEMA.columns.items()))


def table(count=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(2, 1.5, count).round(3),
            "net pay": rng.integers(1, 30, count),
            "kids": rng.integers(0, 4, count),
            "cut": rng.choice(["good", "Fair", "ideal"], count),
            "sex": rng.choice(["m", "f"], count),
            "code": rng.choice([10, 2, 1], count),
            "flag": rng.random(count) < 0.4,
        }
    )
    frame["y"] = (frame.x * rng.normal(1, 0.5, count) + (frame.cut == "good")).round(3)
    frame["dead"] = (rng.logistic(size=count) < frame.x - 2).astype(int)
    frame.loc[::17, "y"], frame.loc[::23, "cut"] = np.nan, None
    return frame


def as_batch(frame):
    return pa.record_batch({name: ["" if pd.isna(each) else str(each) for each in frame[name]] for name in frame})


def rows_of(text, frame):
    design = Design.of(Formula.parse(text), CODEBOOK)
    return design, design.matrix.of_batch(as_batch(frame))


def check_against_patsy(text):
    frame = table()
    design, rows = rows_of(text, frame)
    with np.errstate(invalid="ignore"):
        y, x = patsy.dmatrices(text, frame, patsy.EvalEnvironment([{"log": np.log, "sqrt": np.sqrt, "np": np}]))
    assert list(design.terms) == x.design_info.column_names
    np.testing.assert_allclose(rows.x, x)
    np.testing.assert_allclose(rows.y, y[:, -1])


@pytest.mark.parametrize(
    "text",
    [
        "y ~ log(x) + cut + I(x**2) + sex",
        "np.log(x) ~ sqrt( kids )+Q('net pay') + code + flag + dead",
        "y ~ C(code) + C(kids) + C(dead) + C(sex)",
        'y ~ C(cut, Treatment("good")) * x + C(code,Treatment(reference=2))',
        "y ~ 0 + cut + sex",
        "y ~ x * cut * sex - x:cut:sex - 1",
        "y ~ (x + kids):(cut + sex)",
        "y ~ I(-x/(1+kids)-2*x**2) + I(kids>=2) + I(sex == 'm'):x",
        "I(kids > 1) ~ 1",
        "sex ~ x",
    ],
)
def test_terms_are_named_and_coded_as_by_patsy(text):
    check_against_patsy(text)


TERMS = st.lists(st.sampled_from(["x", "kids", "cut", "sex", "C(code)", "flag"]), min_size=1, max_size=3).map(":".join)


@settings(max_examples=50)
@given(st.lists(TERMS, min_size=1, max_size=4), st.sampled_from(["", " - 1"]))
def test_any_interactions_are_coded_as_by_patsy(terms, intercept):
    check_against_patsy("y ~ " + " + ".join(terms) + intercept)


def test_spelling_and_order_do_not_matter():
    key = Formula.parse("log(y) ~ a*b + I(x ** 2) + `net pay`").key
    assert Formula.parse("np.log( y )~I(x^2)+Q('net pay')+b:a+b+a+1").key == key
    for other in ("y ~ a*b + I(x**2) + `net pay`", "log(y) ~ a*C(b) + I(x**2) + `net pay`", "log(y) ~ a*b + I(x**2)"):
        assert Formula.parse(other).key != key


@pytest.mark.parametrize(
    ("text", "family", "event"),
    [
        ("y ~ x", "least_squares", None),
        ("kids ~ x", "least_squares", None),
        ("poisson: kids ~ x", "poisson", None),
        ("ols: dead ~ x", "least_squares", None),
        ("dead ~ x", "logistic", "1"),
        ("flag ~ x", "logistic", "True"),
        ("sex ~ x", "logistic", "m"),
        ("I(cut != 'good') ~ x", "logistic", "True"),
        ("Surv(y, dead) ~ x", "cox", "1"),
        ("Surv(day - 5, cut == 'good') ~ 1", "cox", "True"),
    ],
)
def test_the_family_follows_the_outcome(text, family, event):
    design = Design.of(Formula.parse(text), CODEBOOK)
    assert (design.family, design.event) == (family, event)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ kid", "nearest is kids"),
        ("y ~ net", r'nearest is Q\("net pay"\)'),
        ("y ~ lgo(x)", "nearest is 'log'"),
        ("y ~ x ** 2", r"arithmetic in I\(\)"),
        ("y ~ __import__('os').system('true')", "The functions are"),
        ("y ~ log(cut)", "holds labels"),
        ("cut ~ x", "which label of cut is the event"),
        ("Surv(y, sex) ~ x", "which label of sex is the event"),
        ("Surv(y, kids) ~ x", "two values"),
        ("y ~ I(cut == 'god')", "nearest is 'good'"),
        ("y ~ C(cut, Treatment('idea'))", "nearest is 'ideal'"),
        ("y ~ C(x)", "over 100 values"),
        ("y ~ C(kids) * cut * C(code) * I(x > 0) + sex:cut:C(code):C(kids)", "over 100 coefficients"),
        ("y ~ y + x", "also one of its terms"),
        ("y ~ 0", "no terms"),
        ("y ~ C(1)", "needs a column"),
        ("poison: y ~ x", "nearest is 'poisson'"),
        ("cox: y ~ x", "goes with Surv"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "steps deep"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwxz"), "100 terms"),
    ],
)
def test_a_bad_formula_is_refused_from_declarations_alone(text, message):
    with pytest.raises(RefusedError, match=message):
        check_formula(Formula.parse(text), SCHEMA)


WORDS = [*"~+-*:()/,^01", "y", "x", "cut", "dead", "I(", "C(", "log(", "Surv(", "Q(", "==", "'good'", "`", "1e999"]


@given(st.sampled_from(["y ~", "Surv(y,", ""]), st.lists(st.sampled_from(WORDS), max_size=9), st.text(max_size=2))
def test_any_text_is_a_design_or_is_refused(start, words, junk):
    for text in (start + " ".join(words), start + " ".join(words) + junk):
        try:
            design = Design.of(formula := Formula.parse(text), CODEBOOK)
        except RefusedError:
            continue
        assert Formula.parse(str(formula)) == formula
        assert len(set(design.terms)) == len(design.matrix.products)


CELLS = st.sampled_from(["", "0", "1", "-3", "2.50", "1e308", "inf", "NA", "good", "GOOD", "m", "é", "2020-01-31"])


@settings(max_examples=25)
@given(st.lists(st.tuples(*[CELLS] * 5), min_size=2, max_size=6), st.booleans())
def test_a_row_is_read_by_itself(cells, respell):
    batch = as_batch(pd.DataFrame(cells, columns=["y", "dead", "x", "cut", "code"]))
    matrix = Design.of(Formula.parse("Surv(y, dead) ~ exp(x ** 9):cut + I(1 / code)"), CODEBOOK).matrix
    whole, parts = (
        matrix.of_batch(batch, respell),
        [matrix.of_batch(batch[at:][:1], respell) for at in range(len(cells))],
    )
    for together, apart in zip(whole, zip(*parts, strict=True), strict=True):
        np.testing.assert_array_equal(together, np.concatenate(apart))
        assert np.isfinite(together).all()


def test_the_pooled_label_comes_last_and_rare_numbers_count():
    labels = {"kind": "category", "missing": True, "pooled": "(other)"}
    codebook = Codebook(
        (
            CODEBOOK["y"],
            LabelColumn(name="g", labels=("b", "a"), **labels),
            LabelColumn(name="n", labels=("1",), **labels),
        )
    )
    design = Design.of(Formula.parse("y ~ g + n"), codebook)
    assert design.terms == ("Intercept", "g[T.b]", "g[T.(other)]", "n")
    rows = design.matrix.of_batch(pa.record_batch({"y": ["1", "99", "1"], "g": ["a", "z", ""], "n": ["1", "7", "1"]}))
    assert (rows.x.tolist(), rows.y.tolist()) == ([[1, 0, 0, 1], [1, 0, 1, 7]], [1, 50])


def test_synthetic_rows_read_as_their_text_does():
    rng = np.random.default_rng(0)
    codes = np.array([rng.integers(0, size, 500) for size in CODEBOOK.domain.sizes], np.uint16)
    typed = CODEBOOK.typed(drawn := CODEBOOK.draw(codes, rng), 500)
    design = Design.of(Formula.parse("dead ~ x + cut + code + flag + day"), CODEBOOK)
    expected = design.matrix.of_batch(CODEBOOK.format(typed).to_batches()[0])
    assert expected.kept.any()
    for rows in (design.of_table(typed), design.of_drawn(drawn)):
        np.testing.assert_array_equal(rows.x, expected.x)
        np.testing.assert_array_equal(rows.y, expected.y)


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("y ~ I(x + 1e4) + cut", sm.families.Gaussian()),
        ("y ~ 0 + x + cut", sm.families.Gaussian()),
        ("dead ~ x * sex", sm.families.Binomial()),
        ("poisson: `net pay` ~ x + cut", sm.families.Poisson()),
    ],
)
def test_fits_match_statsmodels(text, family):
    design, rows = rows_of(text, table())
    weights = np.random.default_rng(0).uniform(0.5, 2, len(rows.y))
    ours, theirs = fit(design.family, rows, weights), sm.GLM(rows.y, rows.x, family, var_weights=weights)
    theirs, (count, terms) = theirs.fit(cov_type="HC0"), rows.x.shape
    np.testing.assert_allclose(ours.coefficients, theirs.params, rtol=1e-5)
    np.testing.assert_allclose(ours.standard_errors, theirs.bse * np.sqrt(count / (count - terms)), rtol=1e-3)


@pytest.mark.filterwarnings("ignore:Starting with pandas")
def test_hazard_ratios_match_lifelines_with_ties():
    design, rows = rows_of("Surv(`net pay`, dead) ~ x + cut", table())
    frame = pd.DataFrame(rows.x, columns=design.terms).assign(time=rows.time, event=rows.y)
    ours, theirs = fit("cox", rows), CoxPHFitter().fit(frame, "time", "event", robust=True)
    np.testing.assert_allclose(ours.coefficients, theirs.params_, rtol=1e-4)
    np.testing.assert_allclose(ours.standard_errors, theirs.standard_errors_, rtol=0.1)


def test_what_the_rows_cannot_tell_has_no_estimate():
    frame = table()
    without_reference = fit("least_squares", rows_of("y ~ cut + x", frame[frame.cut != "Fair"])[1])
    assert np.isnan(without_reference.coefficients).tolist() == [True, True, True, False]
    frame.loc[frame.cut == "ideal", "dead"] = 0
    separated = fit("logistic", rows_of("dead ~ cut + x", frame)[1])
    assert np.isnan(separated.coefficients).tolist() == [False, False, True, False]
    for family in ("least_squares", "logistic", "poisson", "cox"):
        for count in (0, 1, 5):
            rows = Rows(np.ones((count, 2)), np.zeros(count), np.ones(count), np.ones(count, bool))
            assert np.isnan(fit(family, rows).coefficients).all()
