"""What `check` and `release` tell the steward beyond counts of cells, and what they leave unsaid."""

import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.discovery import text_table
from support.files import lines

import emwem
from emwem.curator import PrivacyUnit, recurrence
from emwem.curator.misreadings import Misreadings
from emwem.curator.preflight import Preflight
from emwem.curator.profile import profiles
from emwem.diagnostics.advice import Advice, add_structure
from emwem.diagnostics.checkup import checkup
from emwem.diagnostics.formulas import formulas
from emwem.diagnostics.planning import gaussian_budget
from emwem.notes import by_cause
from emwem.schema import Schema

RNG = np.random.default_rng(0)
ROWS = 4000
PERSON = RNG.integers(1500, size=ROWS)
SEX = RNG.choice(["F", "M"], ROWS)


def misread(columns):
    table = text_table(columns)
    return Misreadings.of(table, Preflight.of(table, Schema().for_table(table.names), find_people=True))


def checked(columns):
    table = text_table(columns)
    schema = Schema().for_table(table.names)
    return checkup(table, schema, PrivacyUnit(), gaussian_budget(schema, 1, 1e-9))


def suggested(columns, **kinds):
    table = text_table(columns)
    advice = Advice(Schema().for_table(table.names))
    add_structure(advice, profiles(table.first_rows(ROWS)), dict.fromkeys(columns, "category") | kinds, {})
    return tomllib.loads(advice.lines()).get("columns", {})


IDS = {
    "sparse": {"x": RNG.integers(10**6, 10**8, 1500)[PERSON], "sex": SEX},
    "multiples": {"x": 9 * RNG.integers(10**6, 10**8, 1500)[PERSON], "sex": SEX},
    "a panel, by wave": {"x": np.arange(ROWS) % 1000, "sex": SEX},
    "serial": {"x": RNG.permutation(np.repeat(np.arange(1, 1601), RNG.geometric(0.4, 1600)))[:ROWS]},
    "in runs": {"x": np.repeat(np.arange(1, 301), RNG.geometric(0.1, 300))},
    "with one sex each": {"x": PERSON, "sex": SEX[PERSON]},
    "few, with one sex each": {"x": PERSON % 80, "sex": SEX[PERSON % 80]},
    "text": {"x": [f"P{n:05}" for n in PERSON], "sex": SEX},
    "addresses": {"x": [f"user.{n}@example.org" for n in PERSON]},
    "as floats": {"x": RNG.integers(10**6, 10**8, 1500)[PERSON].astype(float)},
    "often unknown": {"x": np.where(SEX == "F", 0, RNG.integers(10**6, 10**8, 1500)[PERSON])},
}
QUANTITIES = {
    "even": RNG.integers(3000, size=ROWS),
    "skewed": RNG.lognormal(6, 1, ROWS).astype(int),
    "rounded": RNG.lognormal(5, 0.6, ROWS).astype(int) * RNG.choice([100, 500], ROWS),
    "prices": RNG.integers(1, 600, ROWS) * 10 - 1,
    "weights": RNG.lognormal(11, 0.6, 1500).astype(int)[PERSON],
    "fractions": RNG.normal(70, 9, ROWS).round(1),
    "dates": np.datetime64("2020-01-01") + PERSON,
    "unique": RNG.permutation(ROWS) + 10**6,
    "labels": [f"town {'abcdefghijklmnop'[n % 16]}{'abcdefgh'[n // 16 % 8]}" for n in PERSON],
    "months": 201001 + PERSON // 12 % 9 * 100 + PERSON % 12,
    "seconds": 1_700_000_000 + 86_400 * np.roll(PERSON, 1),
    "years": RNG.integers(1930, 2010, ROWS),
}


@pytest.mark.parametrize("kind", IDS)
def test_a_recurring_id_is_found_whatever_its_name(kind):
    found = misread(IDS[kind])
    assert ([each.column for each in found.people], found.serial_dates, found.codes) == (["x"], [], [])


def test_quantities_are_not_ids_dates_or_codes():
    assert (
        misread({name: cells for name, cells in QUANTITIES.items() if name != "weights"} | {"sex": SEX}).messages()
        == []
    )
    assert misread({"x": QUANTITIES["weights"], "sex": SEX}).messages() == []


def test_a_long_table_is_judged_by_a_sample_of_values_wherever_they_lie(monkeypatch):
    monkeypatch.setattr(recurrence, "_MAX_ROWS_COUNTED", 0)
    [found] = misread({"x": np.arange(60_000) % 30_000 + 10**6, "y": RNG.integers(50_000, size=60_000)}).people
    assert (found.column, found.usual_rows, found.people) == ("x", 2, pytest.approx(30_000, rel=0.3))


def test_serial_dates():
    days = RNG.integers(43_000, 45_000, ROWS)
    columns = {"a": days, "b": (days + RNG.random(ROWS)).round(4), "dob": RNG.integers(9_000, 38_000, ROWS)}
    others = {"pay": RNG.normal(44_000, 6_000, ROWS).astype(int), "start_pay": days // 100 * 100, "time": PERSON}
    assert misread(columns | others).serial_dates == ["a", "b", "dob"]


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ([["", "years", "kg"]], [1]),
        ([["text", "[a]", "-"]], [1]),
        ([["Your sex?", "Your age?", "Your weight?"], ["", "years", "kg"]], [1, 2]),
        ([["F", "refused", "refused"]], []),
        ([["", "40", "refused"]], []),
    ],
)
def test_a_row_of_units(first, expected):
    rows = first + [["FM"[n % 2], 20 + n % 50, 60 + n % 31] for n in range(200)]
    assert misread(dict(zip(["sex", "age", "weight"], zip(*rows, strict=True), strict=True))).unit_rows == expected


def test_numbers_that_are_codes():
    columns = {
        "a": RNG.choice(RNG.integers(100_000, 999_999, 40), ROWS),
        "b": [f"V{n % 20}" if n % 30 == 0 or n < 9 else f"{250 + n % 200}.{n % 3}" for n in PERSON],
        "grams": (RNG.integers(3, 20, ROWS) * 45.36).astype(int),
    }
    assert misread(columns).codes == ["a", "b"]


def test_short_codes_are_told_from_round_answers_even_steps_and_rare_values():
    rng, states = np.random.default_rng(0), [11, 12, 13, 14, 21, 22, 23, 31, 32, 41, 42, 43, 51, 93]
    values = {
        "state": states,
        "size": states,
        "rating": [0, 1, 2, 5, 10, 15, 20, 25, 30, 40, 50, 75],
        "term": range(6, 73, 6),
        "visits": [*np.repeat(range(12), 1000), 23, 31, 42, 57, 88],
    }
    assert misread({name: rng.choice(each, ROWS) for name, each in values.items()}).codes == ["state"]


def test_sentinels_and_steps():
    age, score = RNG.integers(18, 91, ROWS), RNG.integers(1, 6, ROWS)
    columns = {
        "age": np.select([PERSON < 40, PERSON < 60], [999, -9], age),
        "score": np.where(PERSON % 20, score, 9),
        "dose": np.where(PERSON % 50, RNG.integers(1, 60, ROWS) / 4, 99),
        "percent": RNG.integers(100, size=ROWS),
        "change": RNG.integers(-9, 10, ROWS),
        "children": np.minimum(RNG.poisson(1.5, ROWS), 7) + 2 * (np.arange(ROWS) < 3),
    }
    assert suggested(columns, **dict.fromkeys(columns, "integer") | {"dose": "number"}) == {
        "age": {"type": "integer", "spikes": [-9, 999]},
        "score": {"type": "integer", "spikes": [9]},
        "dose": {"spikes": [99], "step": 0.25},
    }


def test_hierarchies_and_ranges_by_label():
    town, test = PERSON % 40, RNG.integers(3, size=ROWS)
    columns = {
        "town": [f"town {n}" for n in town],
        "region": np.array(["N", "S"])[town // 20],
        'the "county"': [f"county {n // 5}" for n in town],
        "state": PERSON % 3,
        "school": [f"school {n % 33}" for n in PERSON],
        "sex": SEX,
        "mostly one": np.where(np.arange(ROWS) < 3, "rare", "usual"),
        "code": [f"{'ABCDE'[n % 5]}{n % 7}{n % 11}" for n in RNG.integers(385, size=ROWS)],
        "test": np.array(["pH", "glucose", "platelets"])[test],
        "value": (np.array([7, 100, 25_000])[test] * RNG.normal(1, 0.1, ROWS)).round(1),
        "lab": np.select([PERSON < 60, SEX == "F"], ["smoke", "hdl"], "dbp"),
        "result": np.where(PERSON < 60, RNG.integers(2, size=ROWS), RNG.integers(40, 140, ROWS)),
        "height": (RNG.normal(165, 6, ROWS) + 14 * (SEX == "M")).round(1),
    }
    assert suggested(columns, state="integer", value="number", result="number", height="number") == {
        "town": {"within": 'the "county"'},
        'the "county"': {"within": "region"},
        "school": {"within": "state"},
        "code": {"prefixes": [1, 2]},
        "value": {"by": "test"},
        "result": {"by": "lab"},
    }


def test_formulas():
    a, b, c, d = RNG.integers(1, 500, (4, ROWS)).astype(float)
    height, weight = RNG.normal(170, 9, ROWS).round(), RNG.normal(75, 12, ROWS).round(1)
    columns = {"total": a + b + c, "a": a, "b": b, "c": c, "d": d, "height": height, "the weight": weight}
    columns |= {"bmi": (weight / (height / 100) ** 2).round(1), "area": a * d, "fahrenheit": (1.8 * d + 32).round(1)}
    columns |= {"near": (b + d + RNG.normal(0, 2, ROWS)).round(), "blank": np.full(ROWS, np.nan), "one": np.ones(ROWS)}
    columns["total"][:5] = 0
    columns["c"][5:99] = np.nan
    assert formulas(columns, dict.fromkeys(columns, 0) | {"bmi": 1, "the weight": 1, "fahrenheit": 1}) == {
        "total": "a + b + c",
        "fahrenheit": "1.8 * d + 32",
        "bmi": '10000 * "the weight" / power(height, 2)',
        "area": "a * d",
    }


def test_the_suggested_formulas_hold_in_a_release_and_declared_ones_are_kept(desk):
    start, stay = np.datetime64("2020-01-01") + PERSON[:600], RNG.integers(1, 30, 600)
    fee = RNG.integers(100, 900, 600) / 10
    rows = zip(start, start + stay, stay, fee, (fee * stay).round(1), strict=True)
    table = lines('in,"out ""x""",stay,fee,bill', *(",".join(map(str, row)) for row in rows))
    declared = "[columns]\nin = {}\n'out \"x\"' = {}\nstay = {}\nfee = {}\nbill = {}\ntwice.computed = '2 * fee'"
    schema = desk.check(table, "--epsilon", 1000, schema=declared)["schema"]
    computed = {name for name, spec in tomllib.loads(schema)["columns"].items() if "computed" in spec}
    assert computed == {"stay", "bill", "twice"}
    assert "computed" not in desk.check(table, schema=schema)["schema_lines"]
    for row in desk.release(table, schema=schema, epsilon=30).rows:
        assert int(row["stay"]) == (np.datetime64(row['out "x"']) - np.datetime64(row["in"])).astype(int)
        assert float(row["bill"]) == pytest.approx(int(row["stay"]) * float(row["fee"]), abs=0.051)


HOSTILE = ['a"b', "a.b]\n[x", "\x1b[2J\u202e\x7f", "é\\ \U000e0001'", "@type"]


def test_the_lines_to_paste_are_toml_whatever_the_names_and_labels(desk):
    labels = np.array(["usual"] * 100 + HOSTILE)[np.arange(2100) % 105]
    path = desk.folder / "table.parquet"
    pytest.importorskip("pandas").DataFrame(
        {name.replace("\n", " "): RNG.permutation(labels) for name in HOSTILE}
    ).to_parquet(path)
    result = desk.run("check", path, "-o", desk.folder / "whole.toml")
    pasted = result.stdout[result.stdout.index("# Lines to paste") : result.stdout.index("A release would")]
    assert "becomes public" in pasted
    assert all(c.isprintable() or c == "\n" for c in result.stdout)
    schema = Schema.from_dict(tomllib.loads(pasted))
    assert schema == Schema.read(desk.folder / "whole.toml")
    assert [facts["unfit"] + facts["pooled"] for facts in emwem.check(path, schema=schema)["columns"].values()] == [
        0
    ] * 5
    assert "exists already" in desk.run("check", path, "-o", path).stderr


def test_a_label_of_one_person_is_not_offered_for_pasting():
    report = checked({"x": ["a"] * 2000 + ["b"] * 30 + ["kuru"], "y": ["a"] * 2000 + ["b"] * 31})
    assert tomllib.loads(report["schema"])["columns"] == {"x": {}, "y": {"values": ["a", "b"]}}


def test_a_wide_table_gets_a_line_for_each_cause_with_the_worst_first(desk):
    columns = {f"c{at}": ["a"] * (ROWS - at - 1) + [f"r{n}" for n in range(at + 1)] for at in range(16)}
    columns |= {"ref": IDS["sparse"]["x"], "seen": RNG.integers(43_000, 45_000, ROWS)}
    text = desk.run(
        "check", lines(",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True)))
    ).stdout
    assert len(text.splitlines()) < 30
    assert text.count("too rare") == 1
    places = [text.index(part) for part in ("ID that recurs", "count of days", "'c15' (", "'c14' (")]
    assert places == sorted(places)


def test_release_warns_before_spending_and_publishes_none_of_it(desk):
    table = lines("ref,seen,sex", ",day,", *(f"P{n % 100},{43_000 + n},{'FM'[n % 2]}" for n in range(300)))
    out = desk.release(table, epsilon=10)
    warnings = ("looks like an ID that recurs", "row of units", "count of days")
    before = [line for line in out.stderr.partition("Discovering")[0].splitlines() if line.startswith("Confidential")]
    assert [warning in line for warning, line in zip(warnings, before, strict=True)] == [True] * 3
    assert not any(warning.encode() in out.all_bytes() for warning in warnings)
    assert "recurs" not in str(desk.check(table, "--person", "ref", "--max-rows", 3))


CELLS = [
    "",
    "0",
    "-0",
    "1e308",
    "1e-320",
    "inf",
    "9" * 400,
    "999",
    "-9",
    "1,5",
    "1.0",
    "007",
    "V1",
    "x",
    "\0",
    "٣",
    "é",
]


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=6), min_size=2, max_size=2), st.booleans())
def test_no_cell_raises(odd, among_numbers):
    usual = [n // 2 + 1 for n in range(240)] if among_numbers else []
    columns = {f"c{at}": [*(cells * 60)[:60], *usual] for at, cells in enumerate(odd)}
    columns["c2"] = columns["c0"]
    assert all(isinstance(message, str) for message in misread(columns).messages())
    assert set(suggested(columns, c0="number", c2="integer")) <= set(columns)


def test_messages_are_grouped_by_cause():
    messages = [
        "In column 'a', 5 rows (0.5%) are pooled as 'other'.",
        'In column "b\'s 1", no values were found.',
        "In column 'c \\'\"', 1,200 rows (12.0%) are pooled as 'other'.",
        "In column 'd', no values were found.",
        "The table's rows: 3",
    ]
    assert by_cause(messages) == [
        messages[4],
        f"{messages[2]} Likewise 'a' (5, 0.5%).",
        f"{messages[1]} Likewise 'd'.",
    ]


def test_compare_groups_its_findings(desk):
    real = desk.file(
        "real.csv", lines("a,b,c,d,e", *(f"{n % 24},{n % 10},{'xy'[n % 2]},{n % 5 or ''},{n % 7}" for n in range(600)))
    )
    made = desk.file(
        "made.csv", lines("a,b,c,d,e", *(f"{n % 25},{n % 20},{'xxz'[n % 3]},{n % 4 + 1},{n % 7}" for n in range(600)))
    )
    found = {each["text"]: each["columns"] for each in emwem.compare(real, made).summary["findings"]}
    assert list(found["Synthetic values beyond all real ones."].items()) == [("b", "50.0%"), ("a", "4.0%")]
    assert found["Real rows whose label no synthetic row has."] == {"c": "50.0%"}
    assert found["Synthetic rows whose label no real row has."] == {"c": "33.3%"}
    assert found["The share of blanks differs."] == {"d": "0.0% for 20.0%"}
    assert found["The mean is off."]["b"] == "9.5 for 4.5"
    assert list(found)[-1] == "The share of blanks differs."
    assert not any("e" in columns for columns in found.values())
    assert "    'b' (50.0%), 'a' (4.0%)\n" in desk.run("compare", real, made).stdout
