"""A synthetic value could have occurred, or is plainly marked. What noise hides is noted, and limits allow for it."""

import datetime as dt
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.discovery import EPSILON_ONE, run, schema_of
from support.noise import seeded_noise

import emwem
from emwem.auditing.tape import Tape
from emwem.discovery import thresholds
from emwem.discovery.column import Estimate
from emwem.discovery.histograms import Histogram
from emwem.discovery.outliers import Island, Outliers, Outskirts
from emwem.discovery.ranges import CoarseHistogram, tail_notes
from emwem.discovery.support import Support

ROWS = 5000
FIRST_DAY = np.datetime64("2020-01-01")


def padded(columns, others=7):
    """With more columns, which take their share of the budget."""
    rng, rows = np.random.default_rng(0), len(next(iter(columns.values())))
    return columns | {f"z{at}": rng.choice(["a", "b"], rows) for at in range(others)}


def mixed(rng, values, share, other):
    return np.where(rng.random(len(values)) < share, other, values)


def published(result, name="x"):
    """The column's text, as a model that kept the discovered counts would write it."""
    column, rng = result.codebook[name], np.random.default_rng(1)
    weights = np.maximum(result.discovery.estimates[result.codebook.names.index(name)].counts, 1e-9)
    drawn = column.draw(rng.choice(len(weights), 10_000, p=weights / weights.sum()), rng)
    return np.array(column.format(column.typed(drawn)).to_pylist())


def own_notes(result, name="x"):
    return " ".join(note.text for note in result.discovery.notes if note.column == name)


def released(columns, seed=0, **options):
    with seeded_noise(seed):
        return emwem.release(
            pa.table({name: np.asarray(cells).astype(str) for name, cells in columns.items()}), **options
        )


# ---- Shapes. Each gives a column, and a test of whether a value is in or near its support.


def flag(rng):
    return (rng.random(ROWS) < rng.choice([0.002, 0.02, 0.3])).astype(int), lambda x: np.isin(x, (0, 1))


def sentinel(rng):
    top, code = rng.choice([5, 10, 89, 400]), rng.choice([-9, -1, 999, 9999, 7310, -4321, 123456])
    return mixed(
        rng, rng.integers(1, top + 1, ROWS), 0.05, code
    ), lambda x: (x == code) | ((x >= 0) & (x <= 1.25 * top))


def codes(rng):
    values = rng.choice(np.arange(101, 9999), 8, replace=False)
    return rng.choice(values, ROWS), lambda x: np.isin(x, values)


def mixture(rng):
    centres = np.array([rng.uniform(20, 60), rng.uniform(150, 900)])
    values = rng.choice(centres, ROWS) * rng.normal(1, rng.choice([0.002, 0.03]), ROWS)
    return values.round(2), lambda x: (np.abs(x[:, None] / centres - 1) < 0.2).any(axis=1)


def lattice(rng):
    step = rng.choice([0.25, 0.5, 2, 5, 15, 25, 50, 1000])
    return np.rint(rng.gamma(6, 8, ROWS)) * step, lambda x: x % step == 0


def top_code(rng):
    top = int(rng.integers(70, 95))
    return np.clip(rng.normal(60, 18, ROWS), 18, top).astype(int), lambda x: (x >= 10) & (x <= top + 10)


def calendar(rng):
    days = FIRST_DAY + np.arange(3000)
    ends = (days + 1).astype("M8[M]") > days.astype("M8[M]")
    quarter_ends = ends & (days.astype("M8[M]").astype(int) % 3 == 2)
    patterns = [np.is_busday(days), np.is_busday(days, "Mon"), ends, np.roll(ends, 1), quarter_ends]
    days = days[patterns[rng.integers(len(patterns))]]
    # A period or two may be added at either end.
    return (
        rng.choice(days, ROWS),
        lambda x: (
            np.isin(x, days) | (np.abs(x - days[[0, -1], None]).min(axis=0) < 200) & ((x < days[0]) | (x > days[-1]))
        ),
    )


SHAPES = [flag, sentinel, codes, mixture, lattice, top_code, calendar]


def invented(text, like, is_possible):
    """The share of values that look real, and lie far from the support."""
    plain = text[(text != "") & ~np.char.startswith(text, "(")]
    return np.sum(~is_possible(plain.astype(like.dtype if like.dtype.kind == "M" else float))) / len(text)


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=8, derandomize=True)
@given(seed=st.integers(0, 2**32), rho=st.sampled_from([EPSILON_ONE / 6, EPSILON_ONE, EPSILON_ONE * 10]))
def test_no_value_lies_far_outside_the_support_without_a_note(shape, seed, rho):
    values, is_possible = shape(np.random.default_rng(seed))
    result = run({"x": values}, rho=rho, seed=seed)
    share = invented(published(result), values, is_possible)
    # With a sixth of the budget a note will do, but that on vague ends speaks only of a few percent.
    is_noted = own_notes(result) or (share < 0.05 and "where the values of 'x' stop" in result.notes)
    assert share < 0.02 or (rho < EPSILON_ONE and is_noted)


@pytest.mark.parametrize("shape", SHAPES)
def test_that_test_rejects_values_that_are_drawn_evenly_from_the_range(shape):
    rng = np.random.default_rng(4)
    values, is_possible = shape(rng)
    wide = values.min() + (rng.random(ROWS) * (np.ptp(values).astype(float) + 2) * 1.3).astype(int)
    assert invented(wide.astype(str), values, is_possible) > 0.02


# ---- Outliers


def test_sentinels_in_many_columns_are_kept_exactly_and_gaps_stay_empty():
    rng = np.random.default_rng(0)
    columns = {
        "age": mixed(rng, rng.integers(18, 90, 6000), 0.04, 999),
        "answer": mixed(rng, rng.integers(1, 6, 6000), 0.04, 99),
        "income": mixed(rng, rng.lognormal(10, 0.6, 6000).astype(int), 0.04, -9),
        "dose": mixed(rng, rng.integers(18, 90, 6000), 0.04, 6431),
    }
    result = run(padded(columns, 4), rho=EPSILON_ONE)
    age, answer, income, dose = (published(result, name).astype(int) for name in columns)
    assert (set(age[age > 110]), set(answer[answer > 5]), set(income[income < 0])) == ({999}, {99}, {-9})
    assert set(dose[dose > 110]) == {6431}
    assert np.mean(age == 999) == pytest.approx(0.04, abs=0.02)


def scattered(seed=0):
    rng = np.random.default_rng(seed)
    return mixed(rng, rng.integers(18, 90, 6000), 0.028, rng.integers(6000, 6500, 6000))


def test_rows_that_cannot_be_placed_are_blank_with_a_note():
    result = run(padded({"x": scattered()}), rho=EPSILON_ONE)
    text = published(result)
    assert text[text != ""].astype(int).max() <= 110
    assert np.mean(text == "") == pytest.approx(0.028, abs=0.02)
    assert "too few to place, so they are left blank" in own_notes(result)


@pytest.mark.parametrize("share", [0.04, 0.06, 0.08])
@pytest.mark.parametrize("seed", range(3))
def test_a_cluster_apart_is_in_its_place_or_noted(share, seed):
    rng = np.random.default_rng(seed)
    values = mixed(rng, rng.integers(18, 90, 6000), share, rng.integers(6000, 6500, 6000))
    result = run(padded({"x": values}), rho=EPSILON_ONE, seed=seed)
    text = published(result)
    placed = np.sum(np.abs(text[text != ""].astype(int) - 6250) < 500) / len(text)
    assert placed > share / 2 or "lie apart from the rest" in own_notes(result)


@pytest.mark.parametrize(("rows", "is_kept"), [(0, False), (250, True)])
def test_a_far_cell_needs_more_than_the_count_that_drew_attention_to_it(rows, is_kept):
    """The far cell's coarse count is 4.2 deviations high, which noise reaches somewhere in one grid of 500."""
    highs = 10 ** np.arange(1, 13)
    coarse = Histogram(0, highs, np.array([3000, 4000, 300, *[0] * 8, 250.0]))
    fine = Histogram(0, highs[[0, 1, 2, 10, 11]], np.array([3000, 4000, 300, 0, 250.0]))
    counts = np.array([3000, 4000, 300, 0, rows + 70.0])
    found = CoarseHistogram.of(coarse, np.full(12, 60.0**2), is_amount=True).support(fine, counts, 55, 2)
    assert found[0].tolist() == [True, True, True, False, is_kept]


@pytest.mark.parametrize(("value", "rows", "is_kept"), [(999, 150, True), (7777, 150, False), (7777, 190, True)])
def test_an_unusual_sentinel_needs_more_proof_than_nines(value, rows, is_kept):
    """Two counts of 150 rows are together 4.7 deviations high."""
    seen = Estimate(rows, 45.0**2)
    discovery = SimpleNamespace(threshold=lambda sigma, rate, tests: sigma * thresholds.sigmas(rate, tests))
    outliers = Outliers(None, likely={value: seen}, unusual=frozenset({7777}))
    assert (outliers.confirmed(discovery, value, seen, rows) > 0) == is_kept


def test_a_false_alarm_on_one_value_gets_no_note(monkeypatch):
    def with_false_alarm(self, answer):
        found, alarm = counted(self, answer), Estimate(100.0, 22.0**2)
        return replace(found, islands=(Island(0, 0, alarm, is_lone=True),), likely={0: alarm})

    counted = Outskirts.counted
    monkeypatch.setattr(Outskirts, "counted", with_false_alarm)
    values = np.random.default_rng(0).normal(size=ROWS).round(3)
    assert "lie apart" not in run({"x": values}, rho=EPSILON_ONE).notes
    monkeypatch.setattr(Outliers, "refuted", lambda *_: [])
    assert "from 0.000 to 0.000" in run({"x": values}, rho=EPSILON_ONE).notes


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_false_alarm_between_the_negative_and_the_positive_values_gives_no_blanks(monkeypatch, is_mended):
    def with_false_alarm(self, counts, real=Outskirts._islands):
        counts[np.searchsorted(self.estimate.coarse.cells.highs, 4)] = Estimate(35.0, 7.0**2)
        return real(self, counts)

    monkeypatch.setattr(Outskirts, "_islands", with_false_alarm)
    if not is_mended:
        monkeypatch.setattr(thresholds, "ENCLOSED_GAP", 0)
    result = run({"x": np.random.default_rng(0).normal(size=ROWS).round(3)}, rho=EPSILON_ONE)
    assert (published(result) == "").any() == ("lie apart" in result.notes) != is_mended


@pytest.mark.parametrize("kind", [float, str])
def test_blanks_that_barely_pass_the_noise_are_noted_unless_declared(kind):
    def outcome(blanks, seed, toml=""):
        values = np.random.default_rng(0).normal(size=ROWS).round(2) if kind is float else np.tile([*"ab"], ROWS // 2)
        result = run({"x": np.where(np.arange(ROWS) < blanks, "", values.astype(str))}, toml, EPSILON_ONE, seed)
        return result.codebook["x"].missing, "The few blanks of 'x'" in result.notes

    seen = [outcome(blanks, seed) for seed, blanks in enumerate([*range(0, 140, 7), 400])]
    assert sorted(set(seen)) == [(False, False), (True, False), (True, True)] and seen[-1] == (True, False)
    at = seen.index((True, True))
    assert outcome(7 * at, at, "[columns.x]\nmissing = true") == (True, False)


@pytest.mark.parametrize(("first", "last"), [(0, 23), (1, 31), (2011, 2023)])
def test_nothing_lies_beyond_a_hard_edge(first, last):
    values = np.random.default_rng(0).integers(first, last + 1, ROWS)
    out = published(run(padded({"x": values}), rho=EPSILON_ONE * 10)).astype(int)
    assert (out.min(), out.max()) == (first, last)


def test_an_end_that_noise_blurs_is_noted_and_a_declared_or_clear_one_is_not():
    columns = padded({"x": np.random.default_rng(0).uniform(230, 640, 1500).round(1)})
    assert "where the values of 'x' stop" in run(columns, rho=EPSILON_ONE).notes
    assert "stop" not in run(columns, rho=EPSILON_ONE * 300).notes
    assert "stop" not in run(columns, "[columns.x]\nmin = 230\nmax = 640", EPSILON_ONE).notes


def test_tight_clusters_stay_tight():
    rng, cities = np.random.default_rng(0), np.array([-73.98, -118.25, -87.63])
    values = (rng.choice(cities, 3000) + rng.normal(0, 0.05, 3000)).round(5)
    out = published(run(padded({"x": values}, 2), rho=EPSILON_ONE)).astype(float)
    assert np.mean(np.abs(out[:, None] - cities).min(axis=1) < 0.25) > 0.9


def test_a_negative_count_of_rows_gets_no_note_on_tails():
    assert tail_notes(np.array([25.0]), np.empty(0), -40.0, 10.0, 2.5, 0.0) == ()
    assert "perhaps 25" in tail_notes(np.array([25.0]), np.empty(0), 40.0, 10.0, 2.5, 0.0)[0]


def test_a_column_that_looks_constant_is_told_of_values_that_may_lie_beyond():
    varied = Histogram(0, np.array([0]), np.array([5000.0])).varied_rows()
    assert "perhaps 25" in tail_notes(np.empty(0), np.array([25.0]), varied, 10.0, 2.5, 0.0)[0]


# ---- Codes and words


def test_numbers_that_are_codes_become_labels_and_prices_do_not():
    rng, weights = np.random.default_rng(0), 1 / np.arange(1, 13)
    values = [428, 414, 786, 486, 427, 491, 715, 682, 434, 996, 276, 584]
    result = run({"x": rng.choice(values, ROWS, p=weights / weights.sum())}, rho=EPSILON_ONE / 4)
    assert set(published(result)) <= {*map(str, values), "(other)"}
    assert 'for a quantity, declare type = "integer"' in own_notes(result)
    assert run({"school_size": rng.choice(values, ROWS)}, rho=EPSILON_ONE / 4).codebook["school_size"].kind == "integer"
    prices = rng.choice([199, 249, 499, 750, 999], ROWS)
    assert run({"x": prices}, rho=EPSILON_ONE / 4).codebook["x"].kind == "integer"


def weeks(rng):
    return np.where(rng.random(ROWS) < 0.6, rng.choice([12, 26, 52, 98, 104], ROWS), rng.integers(0, 105, ROWS))


GATHERED = {
    "weeks": weeks,
    "squares": lambda rng: rng.integers(22, 36, ROWS) ** 2,
    "squared schooling": lambda rng: rng.choice([11, 12, 14, 16, 18], ROWS) ** 2,
    "survey years": lambda rng: rng.choice([1972, 1981, 1983, 1996, 2002, 2004, 2021], ROWS),
    "quarter pounds in grams": lambda rng: np.rint(np.rint(rng.normal(30, 4, ROWS)) * 113.4).astype(int),
    "distances": lambda rng: rng.choice([184, 187, 529, 733, 762, 1096, 1389, 2454, 2475, 2586], ROWS),
}


@pytest.mark.parametrize("what", GATHERED)
def test_quantities_that_gather_on_scattered_values_stay_numbers(monkeypatch, what):
    values = GATHERED[what](np.random.default_rng(0))
    result = run({"x": values}, rho=EPSILON_ONE / 4)
    assert result.codebook["x"].kind == "integer"
    assert published(result).astype(int).mean() == pytest.approx(values.mean(), abs=0.1 * values.std())
    monkeypatch.setattr(Support, "holds_codes", lambda self: self.odd_spikes() > thresholds.MIN_CODES_SHARE)
    assert run({"x": values}, rho=EPSILON_ONE / 4).codebook["x"].kind == "category"


def ages():
    rng = np.random.default_rng(0)
    kind = rng.random(6000)
    age = np.select([kind < 0.08, kind < 0.2, kind < 0.25], ["<18", "90+", ""], rng.integers(18, 90, 6000).astype(str))
    return {"age": age, "pupil": np.where(kind < 0.08, "yes", "no")}


def test_each_word_among_numbers_stays_itself(tmp_path):
    released(ages(), epsilon=10).save(tmp_path / "out")
    release = emwem.load(tmp_path / "out")
    for rows in (release.synthetic(), release.sample(6000, seed=0)):
        pairs = Counter(zip(*rows.to_pydict().values(), strict=True))
        assert [pairs["<18", "yes"], pairs["90+", "no"], pairs[None, "no"]] == pytest.approx([480, 720, 300], rel=0.2)
        assert pairs["90+", "yes"] < 20
    assert "\n<18,yes" in (tmp_path / "out" / "synthetic.csv").read_text()
    [young] = [row for row in release.ask("SELECT age, count(*) FROM t GROUP BY age") if row["age"] == "<18"]
    assert young["low"] <= np.sum(ages()["age"] == "<18") <= young["high"] < 600
    [mean] = release.ask("SELECT avg(age) FROM t")
    assert mean["estimate"] == pytest.approx(53.5, abs=1)
    assert all(int(age) > 80 for age in release.sample(50, where="age > 80")["age"].to_pylist())


def test_a_rare_word_does_not_become_the_common_one():
    cells = ["Refused"] * 900 + [f"see note {at}" for at in range(150)] + [*range(20, 80)] * 80
    out = Counter(run({"x": cells}).spelled()["x"])
    assert (out["Refused"], out[""]) == (900, 150)


# ---- Rare things


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), ("No", "Yes")])
def test_a_flag_keeps_both_values_and_a_constant_gains_none_but_is_noted(usual, rare):
    def values(count, seed):
        result = run(padded({"x": [rare] * count + [usual] * (9000 - count)}, 8), rho=EPSILON_ONE, seed=seed)
        assert (result.codebook["x"].size == 1) == ("so it is constant" in own_notes(result))
        return result.codebook["x"].code_labels

    assert sum(values(70, seed)[-1] in (str(rare), "(other)") for seed in range(6)) >= 5
    assert not any(str(rare) in values(0, seed) for seed in range(6))


def test_rare_labels_and_blanks_are_kept_or_noted():
    race = ["white"] * 1150 + ["black"] * 275 + ["asian"] * 25 + ["hispanic"] * 35 + ["other"] * 15
    columns, kept = {"race": race, "weight": [""] * 35 + [*range(50, 100)] * 29 + [60] * 15, "sex": ["f", "m"] * 750}, 0
    for seed in range(8):
        result = run(columns, rho=EPSILON_ONE, seed=seed)
        [hidden] = [note.text for note in result.discovery.notes if "could hide blanks" in note.text] or [""]
        assert "pooled" in own_notes(result, "race") or "'race'" in hidden
        assert result.codebook["weight"].missing or "'weight'" in hidden
        kept += result.codebook["race"].pooled is not None
    assert kept >= 5


def test_blanks_in_two_percent_are_found_in_a_wide_table():
    rng = np.random.default_rng(0)
    columns = {f"q{at}": mixed(rng, rng.choice(["a", "b"], 8000), 0.02 * (at < 5), "") for at in range(30)}
    codebook = run(columns, rho=EPSILON_ONE).codebook
    assert [codebook[name].missing for name in columns] == [True] * 5 + [False] * 25


def test_limits_allow_for_hidden_rows(monkeypatch):
    monkeypatch.setattr(thresholds, "MARK", 1e-9)  # So that the rare labels stay hidden.
    race = ["white"] * 1150 + ["black"] * 250 + [f"rare {at % 10}" for at in range(100)]
    release = released({"race": race, "flag": [1] * 10 + [0] * 1490}, epsilon=1)
    assert release.receipt["columns"]["race"]["values"]["value"] == ["black", "white"]
    for where, truth in (("race = 'white'", 1150), ("race NOT IN ('white', 'black')", 100), ("race = 'black'", 250)):
        [answer] = release.ask(f"SELECT count(*) FROM t WHERE {where}")
        assert answer["low"] <= truth <= answer["high"]
    assert answer["high"] - answer["low"] < 100
    assert release.ask("SELECT sum(flag) FROM t")[0]["high"] is None


# ---- Grain


def test_heaping_is_kept_in_proportion():
    rng = np.random.default_rng(0)
    values = rng.integers(100, 2000, 20_000)
    values = mixed(rng, values, 0.5, values // 5 * 5)
    assert np.mean(published(run({"x": values}, rho=EPSILON_ONE)).astype(int) % 5 == 0) == pytest.approx(0.6, abs=0.05)


def test_quiet_weekends_stay_quiet_and_times_keep_their_days():
    rng = np.random.default_rng(0)
    days = FIRST_DAY + rng.integers(700, size=9000)
    days = days[np.is_busday(days) | (rng.random(9000) < 0.3)]
    out = published(run({"x": days.astype("M8[s]") + rng.integers(9, 17, len(days)) * 3600}, rho=EPSILON_ONE)).astype(
        "M8[s]"
    )
    assert np.mean(np.is_busday(out.astype("M8[D]"))) == pytest.approx(np.mean(np.is_busday(days)), abs=0.04)


def test_a_declared_step_holds_even_where_a_rule_moves_values():
    rng = np.random.default_rng(0)
    columns = {"x": rng.uniform(0, 40, 2000).round(2), "y": rng.uniform(0, 40, 2000).round(2)}
    rows = run(columns, 'rules = ["x > y + 0.1"]\n[columns]\nx = {step = 0.25}\ny = {}', EPSILON_ONE).drawn()
    assert (rows["x"].to_numpy() % 0.25 == 0).all() and (rows["x"].to_numpy() > rows["y"].to_numpy() + 0.1).all()
    assert set(run({"x": [14, 15, 31] * 99}, '[columns.x]\ntype = "integer"\nstep = 15').spelled()["x"]) == {"15", "30"}


def test_answers_at_declared_edges_are_sharp():
    age = np.random.default_rng(0).integers(0, 100, 3000)
    schema = {"columns": {"age": {"type": "integer", "edges": [17, 63], "missing": False}}}
    release = released({"age": age}, epsilon=10, schema=schema)
    for where, truth in (("age < 17", age < 17), ("age >= 63", age >= 63), ("age > 63", age > 63)):
        [answer] = release.ask(f"SELECT count(*) FROM t WHERE {where}")
        assert answer["estimate"] == pytest.approx(truth.sum(), abs=15)
        assert answer["high"] - answer["low"] < 30  # A bin holds over 100 rows.
    days = run({"x": FIRST_DAY + np.arange(3000) % 900}, "[columns.x]\nedges = [2021-03-17]").codebook["x"]
    assert days.scale.units_of(dt.date(2021, 3, 17)) in days.bins.ranges()[0]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("step = 0", "above 0"),
        ("step = 0.25\ndecimals = 1", "more decimals"),
        ('type = "integer"\nstep = 0.5', "more decimals"),
        ('type = "date"\nstep = 7', "does not apply"),
        ("step = 5\nspikes = [7]", "multiples of `step`"),
        ("step = 10\nmin = 1\nmax = 9", "no value lies between"),
        ("max = 9\nedges = [18]", "`edges` must lie between"),
    ],
)
def test_a_bad_step_or_edge_is_refused(keys, reason):
    with pytest.raises(emwem.RefusedError, match=reason):
        schema_of(f"[columns.x]\n{keys}")


# ---- Privacy


@pytest.mark.parametrize(
    "added",
    [
        {"dose": 6431, "lon": "-73.98001", "day": "2020-01-04", "ok": "Yes"},
        {"dose": "", "lon": "", "day": "", "ok": ""},
        {"dose": "one person's word", "lon": "1e308", "day": "9999-12-31", "ok": "Perhaps"},
    ],
)
def test_record_and_replay_reaches_each_question_about_the_support(added):
    rng = np.random.default_rng(0)
    columns = {
        "dose": mixed(rng, rng.integers(18, 90, ROWS), 0.04, 6431),
        "lon": (rng.choice([-73.98, -118.25], ROWS) + rng.normal(0, 0.05, ROWS)).round(5),
        "day": np.busday_offset(FIRST_DAY, rng.integers(500, size=ROWS)),
        "ok": ["No"] * ROWS,
    }
    columns, recorded = padded(columns, 4), Tape()
    first = run(columns, rho=EPSILON_ONE, tape=recorded)
    asked = Counter(step.what for step in first.accountant.steps)
    assert {
        "all columns: blanks and strays",
        "all columns: stray values",
        "day: usual days",
        "lon: round values",
    } <= set(asked)
    assert asked["lon: closer range"] > 1
    replayed = Tape(recorded.calls)
    second = run(
        {name: [*cells, added.get(name, "c")] for name, cells in columns.items()}, rho=EPSILON_ONE, tape=replayed
    )
    assert (second.accountant.steps, second.codebook, second.notes) == (
        first.accountant.steps,
        first.codebook,
        first.notes,
    )
    for calls in zip(recorded.calls, replayed.calls, strict=True):
        inputs = (call.private_input for call in calls)
        before, after = (each if isinstance(each, dict) else dict(enumerate(each)) for each in inputs)
        assert sum(abs(after.get(key, 1) - before.get(key, 1)) for key in {*before, *after}) <= 1


@pytest.mark.parametrize("seed", range(5, 8))
def test_the_stretch_between_two_near_clusters_stays_empty_and_in_no_bin(seed):
    rng = np.random.default_rng(0)
    values = rng.normal(rng.choice([34.05, 40.75, 41.88], 3000), 0.05).round(5)
    result = run(padded({"x": values}, others=2), rho=EPSILON_ONE, seed=seed)
    assert np.mean(np.abs(published(result).astype(float) - 41.3) < 0.3) < 0.005
    lows, highs = result.codebook["x"].bins.ranges()
    assert not ((lows < 4_080_000) & (highs > 4_183_000)).any()
    assert result.codebook["x"].bins.has_gaps()
