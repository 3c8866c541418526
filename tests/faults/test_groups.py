"""Columns whose values depend on a group: codes in chapters, labels within labels, and a range for each test."""

import csv
import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx
from support.discovery import EPSILON_ONE, run, text_batch
from support.files import lines
from support.noise import seeded_noise

import emwem
from emwem.coding.requests import AnyRow, BinOf, ByLabel, Quantity
from emwem.coding.scale import Scale
from emwem.discovery import type_inference
from emwem.discovery.ordered import ordered
from emwem.discovery.type_inference import InferredType
from emwem.errors import RefusedError
from emwem.schema import Codebook

TOWNS = {f"town {n}": f"county {n % 6}" for n in range(18)}
COUNTIES = {f"county {n}": "north" if n < 2 else "south" for n in range(6)}
TESTS = ["smoke", "sodium", "ph", "rare"]
LINKED = {
    "columns": {
        "value": {"by": "test", "min": 0, "max": 5000},
        "test": {"values": TESTS},
        "town": {"within": "county"},
        "county": {"within": "region"},
        "region": {},
        "code": {"prefixes": [1, 3]},
    }
}


def results(count, seed=0, shares=(0.1, 0.6, 0.298, 0.002)):
    rng = np.random.default_rng(seed)
    tests = rng.choice(4, count, p=shares)
    values = [
        (rng.random(count) < 0.4).astype(int).astype(str),
        rng.integers(130, 150, count).astype(str),
        np.char.mod("%.2f", rng.uniform(7.2, 7.6, count)),
        rng.integers(3000, 4000, count).astype(str),
    ]
    return {"test": np.array(TESTS)[tests].tolist(), "value": np.choose(tests, values).tolist()}


def patients(count=12_000):
    rng = np.random.default_rng(1)
    towns = rng.choice(list(TOWNS), count).tolist()
    rare = [
        f"{stem}.{n}" for stem, n in zip(rng.choice(["250", "401"], count), rng.integers(900, size=count), strict=True)
    ]
    codes = np.where(rng.random(count) < 0.5, "428.0", rare).tolist()
    places = {"town": towns, "county": [TOWNS[t] for t in towns], "region": [COUNTIES[TOWNS[t]] for t in towns]}
    table = results(count) | places | {"code": codes}
    # Slips of the pen, too thinly spread to widen the test's range.
    table["value"][:40], table["test"][:40] = [f"{1.23**n + 1:.0f}" for n in range(40)], ["smoke"] * 40
    return table


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    table = patients()
    (folder / "in.csv").write_text(lines(",".join(table), *map(",".join, zip(*table.values(), strict=True))))
    with seeded_noise(0):
        release = emwem.release(folder / "in.csv", epsilon=2, schema=LINKED)
    release.save(folder / "out")
    return release, folder / "out", table


def assert_could_occur(rows):
    assert rows
    for row in rows:
        assert (TOWNS[row["town"]], COUNTIES[row["county"]]) == (row["county"], row["region"])
        assert row["code"] in ("428.0", "250 (other)", "401 (other)", "(other)")
        value = None if row["value"] in ("", None) else float(row["value"])
        match row["test"]:
            case "sodium":
                assert value in range(125, 156)
            case "ph":
                assert 7.1 <= value <= 7.7
            case "rare":
                assert value is None
    smoke = [float(row["value"]) for row in rows if row["test"] == "smoke"]
    assert set(smoke) <= {0, 1}


def test_the_links_hold_wherever_rows_come_from(made):
    release, folder, _ = made
    with (folder / "synthetic.csv").open(newline="") as file:
        published = list(csv.DictReader(file))
    assert_could_occur(published)
    assert {row["value"] for row in published if row["test"] == "smoke"} == {"0", "1"}
    assert {len(row["value"]) for row in published if row["test"] == "ph"} == {4}
    assert Counter(row["region"] for row in published)["north"] == approx(4000, rel=0.05)

    loaded = emwem.load(folder)
    assert_could_occur(release.sample(2000, seed=1).to_pylist())
    loaded.write_sample(written := io.BytesIO(), 2000, seed=2)
    assert_could_occur(list(csv.DictReader(io.StringIO(written.getvalue().decode()))))
    for where, tests in [("value < 5 AND town = 'town 3'", {"smoke"}), ("value > 7.505 AND value < 7.52", {"ph"})]:
        rows = loaded.sample(200, seed=3, where=where).to_pylist()
        assert_could_occur(rows)
        assert {row["test"] for row in rows} == tests


@pytest.mark.parametrize(
    "where",
    [
        "town = 'town 3' AND region = 'north'",
        "test = 'smoke' AND value > 0 AND value < 1",
        "test = 'rare' AND value > 0",
    ],
)
def test_a_condition_against_a_link_is_refused(made, where):
    with pytest.raises(RefusedError, match="No row can satisfy"):
        made[0].sample(10, where=where)


def test_limits_allow_for_real_rows_that_no_synthetic_row_is_like(made):
    release, _, table = made
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    truths = {
        "test = 'smoke' AND value > 100": sum(r["test"] == "smoke" and float(r["value"]) > 100 for r in rows),
        "test = 'rare' AND value IS NOT NULL": table["test"].count("rare"),
        "code = '250 (other)'": sum(code.startswith("250") for code in table["code"]),
    }
    for where, truth in truths.items():
        [answer] = release.ask(f"SELECT count(*) FROM t WHERE {where}")
        assert answer["low"] <= truth <= answer["high"] < truth + 400, where
    [rare] = release.ask("SELECT count(*) FROM t WHERE code = '250.1'")
    assert (rare["estimate"], rare["pooled"]) == (None, True)
    assert rare["low"] <= table["code"].count("250.1") <= rare["high"]


def test_the_receipt_and_the_plan_show_the_links(made):
    receipt = made[0].receipt
    facts = receipt["columns"]
    assert facts["code"]["prefixes"] == {"value": [1, 3], "source": "declared"}
    assert facts["town"]["within"] == {"value": "county", "source": "declared"}
    assert facts["town"]["parents"] == {"value": TOWNS, "source": "discovered"}
    assert facts["value"]["ranges"]["value"]["smoke"] == {"min": 0, "max": 1, "decimals": 0, "missing": False}
    assert any("blank where 'test' is 'rare'" in note for note in receipt["notes"])

    plan = emwem.plan(LINKED, epsilon=2, rows=12_000)
    assert sum(step["share"] for step in plan["steps"]) == approx(1)
    for name in ("value", "town", "code"):
        spent = sum(step["rho"] for step in receipt["steps"] if step["what"].startswith(f"{name}: "))
        assert plan["columns"][name]["rho"] == approx(spent, rel=0.05)


def test_a_damaged_link_is_refused(made):
    stored = made[0]._contents.codebook.to_json()
    for old, new in [('"within":"region"', '"within":"town"'), ('"by":"test"', '"by":"town"')]:
        assert old in stored
        with pytest.raises(RefusedError, match="damaged"):
            Codebook.from_json(stored.replace(old, new))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ('[columns.a]\nwithin = "bb"\n[columns.b]', "`within` of 'a' names 'bb', which is not among"),
        ('[columns.a]\nby = "b"', "List it too"),
        ('[columns.a]\nby = "a"', "names 'a' itself"),
        ('[columns.a]\nby = "b"\n[columns.b]\ntype = "integer"', 'type "integer" has no labels'),
        ('[columns.a]\nwithin = "b"\n[columns.b]\ntype = "id"', 'type "id" has no labels'),
        ('[columns.a]\nwithin = "b"\n[columns.b]\nwithin = "a"', "runs in a circle"),
        ('[person]\ncolumn = "b"\nmax_rows = 1\n[columns.a]\nwithin = "b"\n[columns.b]', "not among the published"),
        ('[columns.a]\nvalues = ["x"]\nby = "b"\n[columns.b]', '`by` does not apply to type "category"'),
        ('[columns.a]\ntype = "integer"\nwithin = "b"\n[columns.b]', '`within` does not apply to type "integer"'),
        ('[columns.a]\ntype = "date"\nprefixes = [1]', '`prefixes` does not apply to type "date"'),
        ("[columns.a]\nprefixes = [0]", "numbers of characters"),
        ("[columns.a]\nprefixes = 3", "give a list"),
    ],
)
def test_a_misdeclared_link_is_refused_before_spending(desk, schema, message):
    assert message in " ".join(desk.refusal(lines("a,b", "1,2", times=50), schema=schema).split())


@pytest.mark.parametrize("names", [("test", "value"), ("what", "how much")])
def test_a_long_table_is_found_without_a_schema(names):
    table = dict(zip(names, results(20_000).values(), strict=True))
    result = run(table, rho=EPSILON_ONE)
    assert f'declare by = "{names[0]}"' in result.notes
    rows = result.drawn().to_pydict()  # Its columns are drawn independently, so decoding alone must mend them.
    assert {value for test, value in zip(*rows.values(), strict=True) if test == "smoke"} == {0, 1}


def test_it_is_found_too_if_noise_gives_the_labels_a_few_votes_as_numbers(monkeypatch):
    def infer_type(name, *arguments, infer_type=type_inference.infer_type):
        return InferredType("integer", values=90, text=20_000) if name == "test" else infer_type(name, *arguments)

    monkeypatch.setattr(type_inference, "infer_type", infer_type)
    assert run(results(20_000), rho=EPSILON_ONE).codebook["value"].by == "test"


@pytest.mark.parametrize(("rows", "is_kept"), [(60, False), (400, True)])
def test_a_faint_cell_far_from_a_tests_range_is_taken_for_noise(monkeypatch, rows, is_kept):
    def with_far_cell(*arguments):
        found = yield from ordered(*arguments)
        bins = found.column.bins
        far = {"lows": (*bins.lows, 10**6), "highs": (*bins.highs, 2 * 10**6), "weights": (*bins.weights, rows)}
        return replace(found, column=found.column.model_copy(update={"bins": bins.model_copy(update=far)}))

    monkeypatch.setattr("emwem.discovery.by_label.ordered", with_far_cell)
    table = results(10_000, shares=(0.3, 0.4, 0.3, 0))
    result = run(table, '[columns]\ntest = {}\nvalue = { by = "test" }', rho=EPSILON_ONE)
    assert (result.codebook.facts()["value"]["max"]["value"] > 1000) == is_kept
    assert ("far from the rest" in result.notes) != is_kept


def test_words_stay_with_their_tests(desk):
    table = results(6000, shares=(0.3, 0.4, 0.3, 0))
    rows = [
        f"{test},{'<7' if test == 'ph' and n % 3 == 0 else value}"
        for n, (test, value) in enumerate(zip(*table.values(), strict=True))
    ]
    out = desk.release(lines("test,value", *rows, *["culture,negative"] * 600), epsilon=3)
    shares = out.shares("test", "value")
    assert (shares["ph", "<7"], shares["culture", "negative"]) == approx((1 / 11, 1 / 11), abs=0.01)
    assert {value for test, value in shares if test == "smoke"} == {"0", "1"}
    assert all(value.isdigit() for test, value in shares if test == "sodium")


def test_an_amount_that_merely_depends_on_a_label_keeps_one_range():
    rng = np.random.default_rng(0)
    jobs = rng.integers(3, size=20_000)
    income = np.where(jobs == 0, 0, rng.lognormal(10 + 0.4 * jobs, 0.4)).astype(int)
    result = run({"job": np.array(["none", "clerk", "judge"])[jobs], "income": income}, rho=EPSILON_ONE)
    assert result.codebook["income"].by is None


def test_declared_facts_and_rules_hold_for_every_label():
    schema = """rules = ["test <> 'ph' OR value >= 7.4"]
        [columns]
        test = {}
        value = { by = "test", decimals = 1, max = 140 }"""
    drawn = run(results(4000, shares=(0.3, 0.4, 0.3, 0)), schema).typed().to_pydict()
    values = {name: {v for test, v in zip(*drawn.values(), strict=True) if test == name} for name in TESTS[:3]}
    assert values == {"smoke": {0, 1}, "sodium": set(range(130, 141)), "ph": {7.4, 7.5, 7.6}}


def test_dates_by_labels_that_look_like_numbers():
    waves = np.arange(3000) % 3
    days = np.datetime64("2020-01-01") + 400 * waves + np.arange(3000) % 29
    drawn = run({"wave": waves, "day": days}, '[columns]\nwave = {}\nday = { type = "date", by = "wave" }').drawn()
    assert {(row["wave"], row["day"].year) for row in drawn.to_pylist()} == {("0", 2020), ("1", 2021), ("2", 2022)}


def test_a_label_whose_parent_noise_hides_is_pooled_and_never_misplaced():
    towns = [f"town {n}" for n in range(40) for _ in range(500 if n < 10 else 3)]
    states = [f"state {int(town[5:]) % 5}" for town in towns]
    states[:200] = ["state 4"] * 200
    schema = f'[columns]\ntown = {{ within = "state", values = {[f"town {n}" for n in range(60)]} }}\nstate = {{}}'
    result = run({"town": towns, "state": states}, schema, rho=EPSILON_ONE)
    pairs = {tuple(row.values()) for row in result.drawn().to_pylist() if row["town"] not in ("(other)", None)}
    assert pairs == {(f"town {n}", f"state {n % 5}") for n in range(10)}
    assert "50 of its labels are pooled" in result.notes and "such as 'town 0', occur with several" in result.notes


def test_a_link_to_a_column_that_is_left_out_lapses():
    table = {"name": [f"n{n}" for n in range(500)], "ward": ["a", "b"] * 250, "dose": [1, 2] * 250}
    result = run(table, '[columns]\nname = {}\nward = { within = "name" }\ndose = { by = "name" }')
    assert result.codebook.names == ("ward", "dose") and "link to 'name' lapses" in result.notes


@pytest.mark.parametrize("declared", [False, True])
def test_a_rare_code_rolls_up_to_its_longest_common_prefix(declared):
    rows = {"E11.9": 3000, "E11": 2000, "Z99": 1} | {f"E11.{n}": 4 for n in range(100, 300)}
    rows |= {f"K{n}.{m}": 2 for n in range(10, 99) for m in range(5)}
    values = f"values = {[*rows, 'Q00.0']}" if declared else ""
    result = run({"code": list(Counter(rows).elements())}, f"[columns.code]\nprefixes = [3, 1]\n{values}", EPSILON_ONE)
    rolled = {"E11.9": 3000, "E11": 2000, "E11 (other)": 800, "K (other)": 890, "(other)": 1}
    assert Counter(result.spelled()["code"]) == rolled
    assert "roll up to a prefix" in result.notes
    published = text_batch(result.spelled())
    assert np.array_equal(result.codebook.encode(published), result.codes())


def test_cells_that_a_long_list_lacks_swell_none_of_its_codes():
    codes = [f"c{n:03}" for n in range(300)]
    cells = ["c000", *["c150"] * 5000, *(f"x{n}" for n in range(240))]
    result = run({"code": cells}, f"[columns.code]\nvalues = {codes}\nmissing = false", rho=4 * EPSILON_ONE)
    assert Counter(result.spelled()["code"]) == {"c000": 1, "c150": 5000, "(other)": 240}


def test_rare_codes_stay_rare_and_behave_like_their_chapter(monkeypatch):
    """Chapter O has only rare codes, all of them young women's. The list is declared in no order."""
    rng = np.random.default_rng(0)
    codes = np.array([f"{chapter}{n:02}" for chapter in "ABCDEO" for n in range(60)])
    weights = np.where(np.char.startswith(codes, "O"), 1, np.tile([200, 100, *[0.05] * 58], 6))
    code = rng.choice(codes, 20_000, p=weights / weights.sum())
    is_o = np.char.startswith(code, "O")
    sex, age = (np.where(is_o, each[0], rng.choice(each, len(code))) for each in (["f", "m"], ["young", "mid", "old"]))
    listed = {"code": rng.permutation(codes), "sex": ["f", "m"], "age": ["young", "mid", "old"]}
    schema = {"columns": {name: {"values": list(map(str, each)), "missing": False} for name, each in listed.items()}}

    def published():
        table = pa.table({"code": code, "sex": sex, "age": age})
        rows = emwem.release(table, epsilon=1, schema=schema, keep=["code,sex", "code,age"]).synthetic().to_pylist()
        own = [row for row in rows if row["code"].startswith("O")]
        return rows, np.mean([row["sex"] == "m" for row in own]), np.mean([row["age"] != "young" for row in own])

    rows, men, older = published()
    assert men < 0.1 and older < 0.2
    counts = Counter(row["code"] for row in rows)
    assert max(counts[each] for each in codes[weights < 1]) < 40
    monkeypatch.setattr("emwem.synthesis.default.chapters_of", lambda codebook: {})
    _, men, older = published()
    assert men > 0.1 and older > 0.2


def test_a_part_that_reads_another_column_is_refused_before_any_row_is_read(made):
    labels, scale = made[0]._contents.codebook["region"], Scale(kind="integer")
    for part in (AnyRow("b"), BinOf("a", Quantity(scale, "b", scale), np.zeros(1))):
        with pytest.raises(ValueError, match="this column alone"):
            ByLabel("a", labels, (part,) * labels.size)
