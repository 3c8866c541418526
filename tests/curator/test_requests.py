"""Every sensitivity assumes that each of the curator's requests reads a row by itself, and never raises."""

import datetime as dt
import functools
import math
import warnings
from fractions import Fraction
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from support.noise import seeded_noise
from support.survey import released

import emwem
from emwem.auditing.subjects import visits
from emwem.coding import requests as closed
from emwem.coding.columns import LabelColumn
from emwem.coding.comparisons import Comparisons
from emwem.coding.derivations import FORMS, Derivation, Matches
from emwem.coding.design import DesignMatrix, Variable
from emwem.coding.numbers import read_numbers
from emwem.coding.person_moments import PersonCut
from emwem.coding.requests import (
    AnyRow,
    BinOf,
    ByLabel,
    CodeOf,
    DayOf,
    DecimalsOf,
    Encoding,
    Equations,
    EveryStray,
    FateOf,
    FirstStray,
    FirstStrayLabel,
    FitOf,
    FormOf,
    HourOf,
    Moments,
    MomentsByPerson,
    Partition,
    PrefixLabel,
    Quantity,
    Request,
    RoundnessOf,
    Steadiness,
    Strays,
    TextLabel,
    TruthSpellingOf,
    ValueLabel,
)
from emwem.coding.residuals import UNITS, Losses, Predictor, Pulls, Spreads
from emwem.coding.scale import Scale
from emwem.coding.scatter import RUNGS, Line, Scatter
from emwem.coding.sums import SumsByCode, Tallies, TallyOf
from emwem.curator import Curator, HistogramRequest, LabelSearch, PrivacyUnit
from emwem.privacy import Accountant, Budget
from emwem.queries.aggregates import questions_of
from emwem.readers import open_table
from emwem.readers.cap import person_keys
from emwem.readers.source import text_batch
from emwem.readers.table import Irregularities
from emwem.schema import Codebook, ColumnSpec
from emwem.schema.outline import outline
from emwem.sql import tree
from emwem.sql.formula import Call
from emwem.synthesis.moment_fit import MomentFit
from emwem.synthesis.scores import scored_columns

PIECES = [
    *("0", "00", "1", "12", "31", "234", "2021", "9999", "9" * 20, "e308", "E-999", "inf", "nan", "NA", "true", "yes"),
    *(*".,-+/: T()%$'\"=\n\x00", "\u00a0", "\u2212", "\u200b", "\u0301", "\u0663", "\u017fep", "\u0130", "\u00df"),
    *("west", "2021-02-28", "31.12.21", "1/2/2020", "Feb", "September", " 23:59:60", " 1:05 PM", "Z", "+99:99", "EUR"),
    *("13:45", ":07", "pm", " days ", "202306", "Q2", "V57", ";3"),
]
CELLS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join) | st.text(max_size=4)


NUMBERS = st.from_regex(r"-?[0-9]{1,3}([.,][0-9]{1,4})?", fullmatch=True)
DATES = st.builds(
    dt.datetime.strftime,
    st.datetimes(dt.datetime(2019, 1, 1), dt.datetime(2023, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%d.%m.%y"]),
)
TEXT = CELLS | NUMBERS | DATES | st.sampled_from(["", "1,234", "1.234", "1,5", "Yes", "basic", "GOLD", "Aa"])
ROWS = st.lists(st.tuples(TEXT, TEXT), min_size=2, max_size=8)
TOKENS = st.sampled_from([(), ("NA",), ("", "-9", "West")])
SCALES = (
    st.builds(
        Scale,
        kind=st.sampled_from(["integer", "number"]),
        decimals=st.sampled_from([0, 2, 15]),
        decimal_marks=st.sampled_from([".", ",", ".,"]),
        missing_values=TOKENS,
    )
    | st.builds(
        Scale,
        kind=st.sampled_from(["date", "datetime"]),
        format=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y %H:%M", "%d.%m.%y"]),
        other_formats=st.sampled_from([(), ("%m/%d/%Y",)]),
    )
    | st.sampled_from(
        [
            Scale(kind="time", format="%H%M"),
            Scale(kind="time", format="%-I:%M %p"),
            Scale(kind="duration", format="%M:%S.%f", decimals=3, other_formats=("%S",)),
            Scale(kind="date", format="%Y%m", months=1, other_formats=("%YQ%q",), local_clock=True),
            Scale(kind="number", is_floating=True),
        ]
    )
)
QUANTITIES = st.builds(Quantity, SCALES) | SCALES.map(lambda scale: Quantity(scale, "b", scale))
EDGES = (
    st.lists(st.integers(-100, 20_000), min_size=1, unique=True)
    | st.lists(st.floats(-9, 1e10), min_size=1, unique=True)
).map(np.sort)
LABELS = (
    st.builds(
        LabelColumn,
        name=st.just("a"),
        kind=st.just("category"),
        labels=st.lists(TEXT.filter(bool), min_size=1, unique=True).map(tuple),
        missing=st.booleans(),
        missing_values=TOKENS,
    )
    | st.builds(
        LabelColumn,
        name=st.just("a"),
        kind=st.just("category"),
        labels=st.just(("12", "1 (other)", "202 (other)", "w (other)")),
        missing=st.booleans(),
        prefixes=st.just((1, 3)),
    )
    | st.builds(
        LabelColumn, name=st.just("a"), kind=st.just("boolean"), labels=st.just(("no", "yes")), missing=st.booleans()
    )
)
COLUMN = st.just("a")


def some_strays(cells, labels):
    return Strays(cells, np.where(np.arange(cells.size) % 3, np.arange(cells.size), -1)[::-1], labels)


STRAYS = st.tuples(
    st.builds(some_strays, st.builds(CodeOf, COLUMN, LABELS), st.builds(TextLabel, COLUMN, TOKENS)),
    st.builds(
        some_strays,
        st.builds(BinOf, st.just("b"), st.builds(Quantity, SCALES), EDGES),
        st.builds(ValueLabel, st.just("b"), SCALES),
    ),
)
OF_TEXT = {
    AnyRow: st.builds(AnyRow, COLUMN),
    FormOf: st.builds(FormOf, COLUMN, TOKENS),
    TruthSpellingOf: st.builds(TruthSpellingOf, COLUMN),
    CodeOf: st.builds(CodeOf, COLUMN, LABELS),
    FitOf: SCALES.map(
        lambda scale: FitOf(
            outline("a", ColumnSpec(min=3, max=40, decimals=0, missing=False)).model_copy(update={"scale": scale})
        )
    ),
    BinOf: st.builds(BinOf, COLUMN, QUANTITIES, EDGES),
    RoundnessOf: st.builds(RoundnessOf, COLUMN, QUANTITIES, st.sampled_from([(10, 100), (2, 7, 15, 125 * 10**12)])),
    DayOf: st.builds(DayOf, COLUMN, SCALES),
    FirstStray: st.builds(FirstStray, STRAYS),
    FirstStrayLabel: st.builds(FirstStrayLabel, STRAYS),
    HourOf: st.builds(HourOf, COLUMN, SCALES),
    DecimalsOf: st.builds(DecimalsOf, COLUMN, SCALES),
    TextLabel: st.builds(TextLabel, COLUMN, TOKENS),
    PrefixLabel: st.builds(PrefixLabel, COLUMN, TOKENS, st.integers(1, 4)),
    ValueLabel: st.builds(ValueLabel, COLUMN, SCALES),
}
PARTS = st.one_of(OF_TEXT[CodeOf], OF_TEXT[DecimalsOf], st.builds(BinOf, COLUMN, st.builds(Quantity, SCALES), EDGES))
OF_TEXT[FateOf] = st.builds(
    lambda labels, scale: FateOf(
        DesignMatrix(
            (labels, outline("b", ColumnSpec(type="integer")).model_copy(update={"scale": scale})),
            Call(">", (tree.Column("b", "number"), tree.Constant(12))),
            Call("at_least_0", (tree.Column("b", "number"),)),
            (Variable(tree.Column("a", "code"), (1.0, 0.0)),),
            (),
        ),
        (0.0, 12.0, 19_000.0),
    ),
    LABELS,
    SCALES,
)
OF_TEXT[ByLabel] = st.builds(
    lambda labels, *parts: ByLabel("a", labels, ((*parts, None) * labels.size)[: labels.size]), LABELS, PARTS, PARTS
)
QUERIES = st.builds(
    "SELECT {} FROM t WHERE {} {} {} GROUP BY {}".format,
    st.sampled_from(["count(*)", "avg(fee)", "sum(active)", "count(town)"]),
    *[
        parts := st.sampled_from(
            ["age > 33", "town IS NULL", '"left" - joined <= 3', "fee > 2 * age", "tier = 'gold'"]
        ),
        st.sampled_from(["AND", "OR", "AND NOT"]),
        parts,
    ],
    st.sampled_from(["tier", "town, active"]),
)


def function_of(request):
    return getattr(request, "cell_of", None) or request.label_of, len(request.columns)


def depends_on_others(function, rows, at):
    """Whether the row at `at`, or those on either side of it, come out differently when they are read apart."""
    at %= len(rows)
    with warnings.catch_warnings(action="error"):
        return function(rows) != function(rows[:at]) + function(rows[at : at + 1]) + function(rows[at + 1 :])


def on_rows(request):
    function, width = function_of(request)
    return lambda rows: listed(function(*(pa.array([row[at] for row in rows], pa.string()) for at in range(width))))


def predictor(book, size):
    inputs, rng = (book["age"], book["tier"], book["left"]), np.random.default_rng(0)
    weights = tuple(size * rng.normal(size=(3, width)) for width in (1, book["tier"].size, 1))
    return Predictor(book["fee"], (0.0,), inputs, np.arange(3.0), weights)


def derivations(size):
    sources = {name: ("age",) * form.sources for name, form in FORMS.items()}
    return tuple(Derivation(column="fee", form=name, sources=sources[name], factor=size) for name in FORMS)


def scatter(book, size):
    columns, rng = (book["fee"], book["age"]), np.random.default_rng(0)
    scores = tuple(np.append(rng.normal(size=each.size - 1), np.nan) for each in columns)
    line = Line(columns, scores, size * rng.normal(size=(2, 2)), rng.normal(size=(3, 1)))
    return Scatter(line, np.array([-0.5, 0.5]), rng.exponential(size=(3, 2 * RUNGS)))


BANDS = np.array([-5.0, 40.0]), np.array([[-3.0, 1.0], [0.0, 9.0], [2.0, 300.0]])
OF_RELATIONS = {
    Comparisons: lambda book, _: Comparisons(((book["age"], book["fee"]),), (book["tier"], book["town"])),
    Matches: lambda book, size: Matches((book["age"], book["fee"]), derivations(size), (size,) * len(FORMS)),
    Losses: lambda book, size: Losses((predictor(book, size),), (50.0,)),
    Spreads: lambda book, size: Spreads(predictor(book, size), *BANDS),
    Pulls: lambda book, size: Pulls(predictor(book, size), *BANDS),
    Scatter: scatter,
}


def test_every_type_of_request_is_tested():
    others = {Encoding, Equations, EveryStray, Moments, MomentsByPerson, Partition, Steadiness, SumsByCode, Tallies}
    assert {*OF_TEXT, *OF_RELATIONS, *others} == set(get_args(Request))


@pytest.mark.parametrize("kind", OF_TEXT, ids=lambda kind: kind.__name__)
@settings(max_examples=200)
@given(data=st.data(), rows=ROWS, at=st.integers(0, 7))
def test_a_request_of_text_reads_each_row_alone(kind, data, rows, at):
    closed.require(request := data.draw(OF_TEXT[kind]), kind)
    assert not depends_on_others(on_rows(request), rows, at)


@settings(max_examples=200)
@given(ROWS, st.integers(0, 7), st.booleans())
def test_an_encoding_reads_each_row_alone(rows, at, as_dictionary):
    encoding = released()._contents.codebook.encoding

    def codes(some):
        columns = [pa.array([row[k % 2] for row in some], pa.string()) for k in range(len(encoding.domain))]
        columns = [each.dictionary_encode() for each in columns] if as_dictionary else columns
        return encoding.encode(pa.record_batch(columns, names=encoding.domain.names)).T.tolist()

    assert not depends_on_others(codes, rows, at)
    assert (np.array(codes(rows)) < encoding.domain.sizes).all()


@functools.cache
def fitted_moments():
    contents, rng = released()._contents, np.random.default_rng(0)
    scored = dict.fromkeys(scored_columns(contents.codebook), 1.0)
    fit = MomentFit(contents.codebook, scored, contents.codebook.draw(contents.rows[:, :2000], rng), 0.9, rng)
    fit.add_interactions(24)
    assert fit._interactions
    return fit.request(with_curves=True)[0]


def sums_by_person(request, batch):
    ones = np.ones(request.whitening.size, np.int64)
    cut = PersonCut(ones, ones, (4, 0), (2000, 900))
    closed.require(by_person := MomentsByPerson(request.encoding, request.whitening, cut), MomentsByPerson)
    return by_person.sums(batch, None, respell=True)


@settings(max_examples=200)
@given(ROWS, st.integers(0, 7), st.sampled_from([Moments.sums, Moments.sums_respelled, sums_by_person]))
def test_a_row_adds_to_the_moments_what_it_gives_alone(rows, at, sums_of):
    closed.require(request := fitted_moments(), Moments)
    names = request.encoding.domain.names
    batch = pa.record_batch([pa.array([row[k % 2] for row in rows], pa.string()) for k in range(len(names))], names)
    with warnings.catch_warnings(action="error"):
        alone = np.arange(len(rows)) == at % len(rows)
        parts = sums_of(request, batch.filter(alone)) + sums_of(request, batch.filter(~alone))
        assert np.array_equal(sums_of(request, batch), parts)


@given(ROWS, st.integers(0, 999), st.booleans())
def test_a_person_votes_on_steadiness_alone_and_within_the_bound(rows, seed, respell):
    closed.require(request := Steadiness(fitted_moments().encoding), Steadiness)
    names, people = request.encoding.domain.names, np.sort(np.random.default_rng(seed).integers(3, size=2 * len(rows)))
    cells = [pa.array([row[k % 2] for row in rows for _ in "ab"], pa.string()) for k in range(len(names))]
    batch = pa.record_batch(cells, names)
    alone = [request.sums(batch.filter(people == each), people[people == each], respell) for each in range(3)]
    assert np.array_equal(sum(alone), request.sums(batch, people, respell))
    assert all(each @ each <= request.bound**2 for each in alone)


@settings(max_examples=200)
@given(QUERIES, st.integers(0, 2**32), st.integers(0, 29))
def test_a_partition_reads_each_row_alone(sql, seed, at):
    codebook = released()._contents.codebook
    closed.require(partition := questions_of(sql, codebook)[0].cells, Partition)
    rows = np.random.default_rng(seed).integers(codebook.domain.sizes, size=(30, len(codebook.domain))).tolist()

    def cells(some):
        return partition.cell_of(np.array(some, np.uint16).reshape(-1, len(codebook.domain)).T).tolist()

    assert not depends_on_others(cells, rows, at)
    assert 0 <= min(cells(rows)) <= max(cells(rows)) <= math.prod(partition.shape)


def tallies_of(sql):
    parts = (each.rowwise for each in questions_of(sql, released()._contents.codebook))
    return Tallies(tuple(TallyOf(each, None if each.is_count else (-3.0, 40.0)) for each in parts))


@settings(max_examples=100)
@given(st.just(None) | QUERIES, ROWS, st.integers(0, 7), st.booleans())
def test_a_row_adds_to_sums_what_it_gives_alone(sql, rows, at, respell):
    book = released()._contents.codebook
    by, summed = (book["tier"], book["age"], book["town"]), (book["fee"], book["active"])
    request = tallies_of(sql) if sql else SumsByCode(by, summed, np.zeros(2), np.array([99.5, 1]))
    closed.require(request, type(request))
    names = request.columns
    batch = pa.record_batch([pa.array([row[k % 2] for row in rows], pa.string()) for k in range(len(names))], names)
    with warnings.catch_warnings(action="error"):
        alone = np.arange(len(rows)) == at % len(rows)
        parts = request.sums(batch.filter(alone), respell) + request.sums(batch.filter(~alone), respell)
        assert np.array_equal(request.sums(batch, respell), parts)


@pytest.mark.parametrize("kind", OF_RELATIONS, ids=lambda kind: kind.__name__)
@settings(max_examples=100)
@given(
    rows=st.lists(st.tuples(NUMBERS | TEXT, NUMBERS | TEXT, TEXT, DATES | TEXT), min_size=2, max_size=8),
    size=st.sampled_from([1e-4, 1, 1e160, 1e307]),
    respell=st.booleans(),
)
def test_rows_add_to_a_relation_what_each_gives_alone_within_its_bound(kind, rows, size, respell):
    closed.require(request := OF_RELATIONS[kind](released()._contents.codebook, size), kind)
    columns = [pa.array(each, pa.string()) for each in zip(*rows, strict=True)]
    batch = pa.record_batch(columns[: len(request.columns)], request.columns)
    with warnings.catch_warnings(action="error"):
        alone = np.array([request.sums(batch.slice(at, 1), respell) for at in range(len(rows))])
        assert np.array_equal(request.sums(batch, respell), alone.sum(axis=0))
    if kind is Pulls:
        assert (alone**2).sum(axis=1).max() <= UNITS**2
    elif kind is Scatter:
        assert np.abs(alone).sum(axis=1).max() <= RUNGS
    elif kind is Matches:
        assert np.isin(alone, [0, 1]).all() and (alone.reshape(len(rows), *request.shape).sum(axis=2) <= 1).all()
    elif kind is Losses:
        assert ((alone >= 0) & (alone <= [1, UNITS])).all()
    else:
        lines = np.add.reduceat(alone, 3 * request.starts[:-1] if kind is Comparisons else [0], axis=1)
        assert np.isin(lines, [0, 1]).all()


@settings(max_examples=200)
@given(st.builds(EveryStray, STRAYS), ROWS, st.booleans(), st.booleans())
def test_rows_add_to_shared_tails_what_each_gives_alone_within_its_bound(request, rows, respell, as_dictionary):
    closed.require(request, EveryStray)
    columns = [pa.array(each, pa.string()) for each in zip(*rows, strict=True)]
    batch = pa.record_batch([each.dictionary_encode() for each in columns] if as_dictionary else columns, ["a", "b"])
    with warnings.catch_warnings(action="error"):
        alone = np.array([request.sums(batch.slice(at, 1), respell) for at in range(len(rows))])
        assert np.array_equal(request.sums(batch, respell), alone.sum(axis=0))
    squares = (alone**2).sum(axis=1)
    assert ((squares == 0) | ((squares > 0.99 * UNITS**2) & (squares <= UNITS**2))).all()


def test_the_property_finds_a_decimal_comma_that_sways_its_batch(monkeypatch):
    def swayed(cells, marks):
        return read_numbers(cells, "," if "1,5" in cells.to_pylist() else marks)

    monkeypatch.setattr("emwem.coding.scale.read_numbers", swayed)
    function = on_rows(BinOf("a", Quantity(Scale(kind="number")), np.array([10])))
    rows = find(
        ROWS,
        lambda rows: depends_on_others(function, rows, 0),
        settings=settings(max_examples=2000, phases=["generate"]),
    )
    assert "1,5" in [row[0] for row in rows]


def test_the_curator_runs_no_callers_function():
    class Peeking(AnyRow):
        def cell_of(self, cells):
            raise AssertionError("It saw the cells.")

    class PeekingScale(Scale):
        def read(self, cells):
            raise AssertionError("It saw the cells.")

    accountant = Accountant(Budget(Fraction(1)))
    curator, scale = (
        Curator(open_table(pa.table({"a": ["1"]})), accountant, PrivacyUnit()),
        PeekingScale(kind="integer"),
    )
    for cells in (
        Peeking("a"),
        HourOf("a", scale),
        BinOf("a", Quantity(scale), np.zeros(1)),
        FormOf("a", (print,)),
        TextLabel("a", ()),
    ):
        with pytest.raises(TypeError):
            curator.ask([HistogramRequest("a", cells, Fraction(1))])
    with pytest.raises(TypeError):
        curator.ask([LabelSearch("a", ValueLabel("a", scale), Fraction(1), Fraction(0))])
    with pytest.raises(TypeError):
        curator.encoded(Codebook(()))
    assert accountant.steps == []
    with pytest.raises(TypeError):
        curator.encoded(Encoding(())).live(Fraction(1), 1).is_wrong(print, np.zeros(2), np.zeros((1, 1, 1)))


@pytest.fixture(scope="module")
def functions():
    """Those of a real discovery over columns of every type: by name, each with its number of columns."""
    rows = [
        row | {"seen": f"{n % 28 + 1}/3/2020 {n % 9}:{n % 60:02}", "paid": n % 3 == 0, "dose": f"{n % 700},5"}
        for n, row in enumerate(visits())
    ]
    table = pa.Table.from_pylist([{name: str(cell) for name, cell in row.items()} for row in rows])
    schema = {"rules": ["discharged >= admitted"], "columns": {name: {} for name in rows[0]}}
    requests, ask = [], Curator.ask
    with pytest.MonkeyPatch.context() as patch, seeded_noise(0):
        patch.setattr(Curator, "ask", lambda self, asked: ask(self, requests.extend(asked) or asked))
        codebook = emwem.release(table, epsilon=30, schema=schema, rows=10)._contents.codebook
    found = {r.what: function_of(r.cells if isinstance(r, HistogramRequest) else r.labels) for r in requests}
    for name, column in codebook.modelled.items():
        found[f"{name}: codes"] = (lambda *cells, column=column: column.read(*cells).codes, len(column.sources))
    found["person: keys"] = (lambda cells: person_keys(cells.dictionary_encode()), 1)
    assert {what.partition(": ")[2] for what in found} >= {
        *("type", "spelling", "labels", "range", "decimals", "gap from admitted"),
        *("spikes and blanks", "round values", "hours of the day", "counts", "codes"),
    }
    return found


def listed(result):
    return result.tolist() if isinstance(result, np.ndarray) else result.to_pylist()


@settings(max_examples=6)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=30, max_size=40), st.integers(0, 9))
def test_the_requests_of_a_real_discovery_read_each_row_alone(functions, rows, cut):
    columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
    with warnings.catch_warnings(action="error"):
        for what, (function, width) in functions.items():
            taken = [columns[at % 2] for at in range(width)]
            pieces = (slice(0, cut), slice(cut, cut + 1), slice(cut + 1, None))
            apart = [listed(function(*(column[piece] for column in taken))) for piece in pieces]
            assert listed(function(*taken)) == [each for part in apart for each in part], what


@given(
    st.lists(st.binary(max_size=4) | CELLS.map(str.encode) | st.none(), min_size=1).map(lambda x: pa.array(x, "binary"))
    | st.lists(st.floats() | st.none(), min_size=1).map(lambda values: pa.array(values, pa.float64()))
    | st.builds(
        lambda ticks, kind: pa.array(ticks, pa.int64()).view(kind),
        st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1),
        st.sampled_from([pa.timestamp("s", "Europe/Paris"), pa.timestamp("ns"), pa.date64(), pa.time64("us")]),
    )
)
def test_a_cells_text_does_not_depend_on_the_cells_beside_it(column):
    def text(cells):
        return text_batch(["a"], [cells], Irregularities()).columns[0].to_pylist()

    assert text(column) == [text(column[at : at + 1])[0] for at in range(len(column))]
