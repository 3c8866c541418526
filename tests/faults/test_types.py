"""Times, durations, short dates, codes and extreme numbers come back as what they were."""

import datetime as dt
import io
import pickle
import random
import re
from collections import Counter
from fractions import Fraction

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx
from support.discovery import EPSILON_ONE, run, schema_of
from support.files import LARGE_EPSILON, lines

import emwem
from emwem import RefusedError, Schema
from emwem.auditing.tape import Tape
from emwem.coding.scale import Scale
from emwem.coding.text import strings
from emwem.diagnostics.drafts import from_public
from emwem.readers import open_table
from emwem.readers.calendars import unpacked
from emwem.schema.storage import names_a_code, names_a_code_list


def column(make, count=3000):
    rng = random.Random(0)
    return [make(rng) for _ in range(count)]


def day(rng):
    return dt.date(2020, 1, 1) + dt.timedelta(rng.randrange(1400))


def office(rng):
    return dt.time(rng.randrange(7, 19), rng.randrange(60), rng.randrange(60))


def span(seconds):
    return f"{'-' * (seconds < 0)}{abs(seconds) // 3600}:{abs(seconds) // 60 % 60:02}:{abs(seconds) % 60:02}"


SPELLINGS = {
    ("time", "%H:%M"): lambda rng: f"{office(rng):%H:%M}",
    ("time", "%-H:%M:%S"): lambda rng: f"{office(rng):%H:%M:%S}".removeprefix("0"),
    ("time", "%-I:%M %p"): lambda rng: f"{office(rng):%I:%M %p}".removeprefix("0"),
    ("time", "%I:%M%P"): lambda rng: f"{office(rng):%I:%M%p}".lower(),
    ("duration", "%-H:%M:%S"): lambda rng: span(rng.randrange(3 * 3600)),
    ("duration", "%-H:%M"): lambda rng: span(rng.randrange(-20 * 3600, 90 * 3600))[:-3].replace("-0:00", "0:00"),
    ("duration", "%-M:%S.%f"): lambda rng: f"1:{rng.uniform(10, 50):.2f}",
    ("duration", "%-d days %H:%M:%S"): lambda rng: str(pd.Timedelta(seconds=rng.randrange(-(10**5), 10**6))),
    ("duration", "PT%-HH%MM%SS"): lambda rng: "PT{}H{}M{}S".format(*span(rng.randrange(9999)).split(":")),
    ("date", "%Y%m%d"): lambda rng: f"{day(rng):%Y%m%d}",
    ("date", "%m%d%Y"): lambda rng: f"{day(rng):%m%d%Y}",
    ("datetime", "%Y%m%d%H%M%S"): lambda rng: f"{day(rng):%Y%m%d}{office(rng):%H%M%S}",
    ("date", "%Y%m"): lambda rng: f"{rng.randrange(1960, 2000)}{rng.randrange(1, 13):02}",
    ("date", "%Y-%m"): lambda rng: f"{rng.randrange(2005, 2020)}-{rng.randrange(1, 13):02}",
    ("date", "%b %Y"): lambda rng: f"{day(rng):%b %Y}",
    ("date", "%YQ%q"): lambda rng: f"{rng.randrange(2000, 2024)}Q{rng.randrange(1, 5)}",
}


@pytest.mark.parametrize(("kind", "form"), SPELLINGS)
def test_a_spelling_is_found_at_epsilon_one_and_written_as_it_came(kind, form):
    cells = column(SPELLINGS[kind, form])
    result = run({"x": cells}, rho=EPSILON_ONE)
    scale = result.codebook["x"].scale
    assert (scale.kind, scale.format) == (kind, form)
    real = scale.read(strings(cells))[0]
    assert scale.format_units(scale.rounded(real).astype(np.int64)).to_pylist() == cells
    drawn = scale.read(result.codebook.format(result.drawn())["x"].combine_chunks())[0]
    assert np.mean((drawn >= real.min()) & (drawn <= real.max())) > 0.95
    assert np.nanmedian(drawn) == approx(np.median(real), abs=0.06 * np.ptp(real))  # Noise moves it by about 0.017.


@pytest.mark.parametrize(
    ("toml", "cells", "expected"),
    [
        ('type = "datetime"\nformat = "%H:%M"', ["07:05", "1:45 PM", "23:59:59"], ["07:05", "13:45", "23:59"]),
        ('format = "%H%M"', ["5", "930", "2400.0"], ["0005", "0930", "0000"]),
        ('min = "07:00"\nmax = 18:30:00', ["03:00", "12:00", "22:15"], ["07:00", "12:00", "18:30"]),
        ('format = "%M:%S"\nmin = "10:00"\nmax = "99:00"', ["05:00", "75:30", "1:00:00"], ["10:00", "75:30", "60:00"]),
        ('type = "duration"\nmax = "36:00:00"', ["90", "2 days, 0:00:00", "-60"], ["0:01:30", "36:00:00", "-0:01:00"]),
        ('format = "%d%m%Y"', ["1022023", "23062023.0"], ["01022023", "23062023"]),
        ('type = "duration"\nformat = "%H:%M"', ["PT90M", "-P1DT2H"], ["01:30", "-26:00"]),
        ('format = "%Y%m"\nmin = 2023-01-15\nmax = 2023-06-30', ["202212", "2023-04-30"], ["202302", "202304"]),
    ],
)
def test_declared_formats_and_bounds(toml, cells, expected):
    toml = f"[columns.x]\n{toml}"
    assert run({"x": cells * 100}, toml).spelled()["x"] == expected * 100
    assert schema_of(schema_of(toml).to_toml()) == schema_of(toml)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('type = "time"\nformat = "%Y %H"', "a time has hours"),
        ('type = "duration"\nformat = "%H:%S"', "adjoining parts"),
        ('type = "time"\nmax = "25:00"', 'type = "duration"'),
        ('type = "time"\nmin = 7', "must be times"),
        ('min = "18:00"\nmax = "07:00"', "`min` is above `max`"),
        ('type = "duration"\nformat = "%H:%M"\ndecimals = 1', "needs seconds"),
    ],
)
def test_refused_clocks(toml, message):
    with pytest.raises(RefusedError, match=message):
        schema_of(f"[columns.x]\n{toml}")


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.randrange(190_000, 210_000),
        lambda rng: rng.randrange(19_000_000, 21_000_000),
        lambda rng: f"{rng.randrange(2018, 2024)}{rng.randrange(1, 53):02}",
        lambda rng: 1000 * rng.randrange(1000, 13_000),
        lambda rng: min(200_001, rng.randrange(250_000)),
        lambda rng: rng.choice(["2008-09", "2009-10", "2010-11", "2011-12"]),
    ],
    ids=["six digits", "eight digits", "weeks", "thousands", "a top code", "seasons"],
)
def test_what_only_resembles_dates_is_none(make):
    assert run({"x": column(make)}, rho=EPSILON_ONE).codebook["x"].kind in ("integer", "category")


def test_times_on_both_sides_of_midnight():
    cells = column(lambda rng: f"{rng.choice([22, 23, 0, 1]):02}:{rng.randrange(60):02}")
    hours = Counter(each.hour for each in run({"x": cells}, rho=EPSILON_ONE).drawn()["x"].to_pylist())
    assert [hours[hour] / 5000 for hour in (22, 23, 0, 1)] == approx([0.25] * 4, abs=0.05)


def test_a_placeholder_among_digits_leaves_them_dates():
    out = run({"x": column(lambda rng: "0" if rng.random() < 0.2 else f"{day(rng):%Y%m%d}")}).spelled()["x"]
    assert all(dt.date.fromisoformat(cell).year in range(2020, 2025) for cell in out if cell != "0")
    assert out.count("0") == approx(600, abs=60)


def test_an_offset_leaves_the_local_clock_unless_the_format_writes_one():
    cells = ["2021-03-04T09:30:00+10:00", "2021-03-05T16:00:00-05:00"]
    assert run({"x": cells * 200}).spelled()["x"][:2] == [cell[:19] for cell in cells]
    marked = run({"x": cells * 200}, '[columns.x]\nformat = "%Y-%m-%dT%H:%M:%S%z"').spelled()["x"][:2]
    assert list(map(dt.datetime.fromisoformat, marked)) == list(map(dt.datetime.fromisoformat, cells))
    stored = Scale.model_validate_json('{"kind": "datetime", "format": "%Y-%m-%dT%H:%M:%S"}')
    assert stored.read(strings(cells))[0].tolist() == [dt.datetime.fromisoformat(cell).timestamp() for cell in cells]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("x", ["250.00", "250.0", "250", "428.0", "401.9", "V58.61", "038.9"]),
        ("x", ["1.1", "1.10", "1.2", "2.1"]),
        ("x", [*map(str, range(400, 440)), "V57", "E849"]),
        ("x", ["1", "2", "1,3", "2,3"]),
        ("x", ["1", "1,3", "3,1", "1,2,4"]),
        ("x", [*map(str, range(30)), "1;3"]),
        ("diag_1", ["250.83", "428", "414.01", "786"]),
        ("NAICS2017", ["111110", "541511", "722511"]),
    ],
)
def test_codes_are_labels_as_they_were_spelled(name, codes):
    result = run({name: codes * 100})
    assert result.codebook[name].kind == "category"
    assert result.spelled()[name] == codes * 100


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: f"{rng.uniform(1, 90):#.3g}",
        lambda rng: f"{rng.randrange(12) / 4:.2f}",
        lambda rng: f"{rng.uniform(0, 9):.1f}".replace(".", ","),
    ],
    ids=["three digits", "two places", "decimal commas"],
)
def test_quantities_with_trailing_zeros_stay_numbers(make):
    assert run({"x": column(make)}).codebook["x"].kind == "number"


def test_names_of_codes_and_of_quantities():
    assert all(map(names_a_code_list, ["ICD9", "dx2", "primary_diagnosis", "MS-DRG", "occ1990", "proc_cd", "ItemCode"]))
    assert all(map(names_a_code, ["patient_nbr", "PATNO", "hhid", "pt_id", "ClaimNumber"]))
    amounts = [
        "number_diagnoses",
        "age_at_diagnosis",
        "drg_weight",
        "dx_count",
        "occ_rate",
        "CD4",
        "visit_number",
        "pt",
    ]
    assert not any(names_a_code(name) or names_a_code_list(name) for name in amounts)


def test_declared_labels_match_loosely_unless_two_would():
    toml = '[columns.x]\nvalues = ["250.0", "250.00", "428.0"]\nmissing = true'
    assert run({"x": ["250.00", "250.0", "428", "250"] * 9}, toml).spelled()["x"][:4] == [
        "250.00",
        "250.0",
        "428.0",
        "",
    ]


@pytest.mark.parametrize(
    ("powers", "toml"),
    [
        ((-30, 0), ""),
        ((-30, 0), "[columns.x]\nmin = 0\nmax = 1"),
        ((-60, -40), "[columns.x]\nmin = 1e-60\nmax = 1e-40"),
        ((-200, -150), ""),
        ((12, 30), ""),
    ],
)
def test_numbers_of_any_size_are_kept(powers, toml):
    cells = column(lambda rng: f"{10 ** rng.uniform(*powers):.3e}")
    result = run({"x": cells}, toml, EPSILON_ONE)
    drawn = np.array(result.codebook.format(result.drawn())["x"].to_pylist(), float)
    assert drawn.min() > 0
    shares = [0.1, 0.5, 0.9]
    expected = np.quantile(np.log10(np.array(cells, float)), shares)
    assert np.quantile(np.log10(drawn), shares) == approx(expected, abs=0.05 * (powers[1] - powers[0]))


def test_huge_floats_of_a_frame_are_no_ids():
    drawn = run(pa.table({"x": column(lambda rng: 10 ** rng.uniform(14, 30))})).drawn()["x"].to_numpy()
    assert np.median(np.log10(drawn)) == approx(22, abs=0.5)


def test_a_draft_declares_clocks_and_leaves_tiny_numbers_open():
    cells = {"at": ["9:05 AM", "1:45 PM"], "for": ["0:00:01.5", "26:00:00.0"], "p": ["1e-40", "0.5"]}
    columns = schema_of(from_public(open_table(pa.table({name: each * 50 for name, each in cells.items()})))).columns
    assert (columns["at"].format, columns["at"].max) == ("%-I:%M %p", dt.time(13, 45))
    assert (columns["for"].kind, columns["for"].decimals, columns["for"].max) == ("duration", 1, dt.timedelta(hours=26))
    assert (columns["p"].kind, columns["p"].decimals) == ("number", None)


def test_record_and_replay():
    makers = [SPELLINGS["time", "%H:%M"], SPELLINGS["duration", "%-H:%M:%S"], SPELLINGS["date", "%Y%m"]]
    columns = {f"x{at}": column(make, 400) for at, make in enumerate([*makers, lambda rng: 10 ** -rng.uniform(0, 40)])}
    odd = ["1:00 PM", "-999:00:00.5", "202313", "1e300"]
    recorded = Tape()
    first = run(columns, rho=Fraction(4), tape=recorded)
    replayed = Tape(recorded.calls)
    larger = {name: [*cells, cell] for (name, cells), cell in zip(columns.items(), odd, strict=True)}
    second = run(larger, rho=Fraction(4), tape=replayed)
    assert first.codebook["x3"].scale.is_floating
    assert (second.codebook.to_json(), second.notes) == (first.codebook.to_json(), first.notes)
    inputs = [(a.private_input, b.private_input) for a, b in zip(recorded.calls, replayed.calls, strict=True)]
    assert max(np.abs(np.subtract(a, b)).sum() for a, b in inputs if not isinstance(a, dict)) == 1


@pytest.mark.parametrize("odd", ["25:00", "9:05", "13:45:00.5"])
def test_one_odd_time_that_keeps_a_column_as_text_stops_the_run(odd):
    assert "one person" in " ".join(emwem.check(pa.table({"at": ["13:45", "10:30"] * 20 + [odd]}))["stops"])


def test_clocks_in_rules_questions_samples_and_comparisons(desk):
    def visit(rng):
        start, wait = rng.randrange(7 * 60, 17 * 60), rng.randrange(3600)
        return f"{start // 60:02}:{start % 60:02},{start // 60 + 1:02}:{start % 60:02},{span(wait)},{day(rng):%Y%m}"

    schema = 'rules = ["left > arrived", "waited < \'1:00:00\'"]'
    out = desk.release(lines("arrived,left,waited,month", *column(visit, 600)), "--format", "parquet", schema=schema)
    rows, made = pq.read_table(out.folder / "synthetic.parquet").to_pylist(), emwem.load(out.folder)
    assert all(row["left"] > row["arrived"] and row["waited"] < dt.timedelta(hours=1) for row in rows)
    assert {row["month"].day for row in rows} == {1}

    def estimate(sql):
        return made.ask(sql)[0]["estimate"]

    assert estimate("SELECT count(*) FROM t WHERE arrived >= '12:00 PM'") == approx(300, abs=40)
    assert estimate("SELECT count(*) FROM t WHERE waited > INTERVAL '45 minutes'") == approx(150, abs=30)
    assert estimate("SELECT avg(waited) FROM t") == approx(1800, abs=150)
    in_quarter = sum(row["month"].year == 2021 and row["month"].month <= 3 for row in rows)
    assert estimate("SELECT count(*) FROM t WHERE month = '2021Q1'") == approx(in_quarter, abs=1)
    assert re.fullmatch(r"0:00:\d\d", made.ask("SELECT waited, count(*) FROM t GROUP BY 1")[0]["waited"])
    made.write_sample(text := io.BytesIO(), 30, where="arrived < TIME '08:00' AND waited >= 3000")
    assert len(re.findall(rb"\n07:\d\d,\d\d:\d\d,0:5\d:\d\d,202\d{3}", text.getvalue())) == 30
    for synthetic in (made, out.folder / "synthetic.parquet"):
        columns = emwem.compare(desk.folder / "table.csv", synthetic).summary["columns"]
        assert [columns[name]["type"] for name in ("arrived", "month")] == ["time", "date"]
        assert max(columns[name]["tv"] for name in ("arrived", "month")) < 0.15


def test_frames_get_back_their_own_types_and_spellings():
    frame = pd.DataFrame(
        {
            "at": [dt.time(8, 30), dt.time(17, 0, 5)],
            "said": ["8:30 AM", "5:00 PM"],
            "wait": pd.to_timedelta(["00:50:49", "-1 days"]),
            "lap": pd.to_timedelta([1.25, 90000], unit="s"),
            "day": [20230623, 20240229],
            "month": pd.PeriodIndex(["2023-06", "2024-01"], freq="M"),
        }
    )
    schema = {"columns": {name: {} for name in frame} | {"lap": {"type": "duration"}}}
    rows = emwem.release(pd.concat([frame] * 200), epsilon=LARGE_EPSILON, schema=schema).synthetic()
    assert rows.dtypes.equals(frame.dtypes)
    assert {name: set(rows[name]) for name in rows} == {name: set(frame[name]) for name in frame}


def test_duckdb_times_and_intervals_in_memory_and_in_parquet(tmp_path):
    values = "(TIME '00:30', INTERVAL '50 minutes 49 seconds'), (TIME '01:00', INTERVAL '2 days')"
    source = duckdb.sql(f"SELECT a, b FROM (VALUES {values}) AS t(a, b), range(200)")
    rows = emwem.release(source, epsilon=LARGE_EPSILON).synthetic()
    assert rows.types == source.types
    assert list(map(set, zip(*rows.fetchall(), strict=True))) == list(map(set, zip(*source.fetchall(), strict=True)))
    source.write_parquet(str(tmp_path / "t.parquet"))
    assert set(run(tmp_path / "t.parquet").spelled()["b"]) == {"0:50:49", "48:00:00"}


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y", "W", "W-TUE", "D", "s"])
def test_periods_in_parquet_read_as_pandas_prints_them(tmp_path, frequency):
    periods = pd.PeriodIndex(["1961-02-03", "2023-06-23 13:45:01", None], freq=frequency)
    pd.DataFrame({"x": periods}).to_parquet(tmp_path / "t.parquet")
    expected = [*map(str, periods[:2]), ""]
    assert next(open_table(tmp_path / "t.parquet").batches())["x"].to_pylist() == expected
    # As Arrow gives the column where pandas has not been imported.
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": f'{{"freq": "{periods.freqstr}"}}'}
    ordinals = pa.array([*periods.asi8[:2], None, 2**63 - 1], pa.int64())
    assert unpacked(pa.field("x", pa.int64(), metadata=metadata), ordinals).to_pylist() == [*expected, ""]


LEVELS = ["never", "rarely", "unused", "often", "always"]
USED = [level for level in LEVELS if level != "unused"]


def test_an_ordered_category_has_its_true_order_in_memory_only_or_none():
    rare = [f"rare {at}" for at in range(100)]
    ranked = pd.CategoricalDtype(LEVELS + rare, ordered=True)
    frame = pd.DataFrame({"kept": USED * 100, "pooled": USED * 75 + rare}, dtype=ranked)
    made = emwem.release(frame, epsilon=LARGE_EPSILON)
    rows = made.synthetic()
    assert rows["kept"].dtype == pd.CategoricalDtype(USED, ordered=True)
    assert Counter(rows["pooled"])["(other)"] > 0
    assert not rows["pooled"].dtype.ordered
    assert made.receipt["columns"]["kept"]["values"]["value"] == sorted(USED)
    assert b"unused" not in pickle.dumps(made)


def test_enums_keep_their_order():
    frame = pl.DataFrame({"x": USED * 50}, {"x": pl.Enum(LEVELS)})
    assert emwem.release(frame, epsilon=LARGE_EPSILON).synthetic().schema["x"] == pl.Enum(USED)
    relation = duckdb.from_arrow(pa.table({"x": USED * 50})).project(f"x::ENUM{tuple(LEVELS)} AS x")
    assert str(emwem.release(relation, epsilon=LARGE_EPSILON).synthetic().types[0]) == f"ENUM{tuple(USED)}"
    assert Schema.from_dtypes(pa.table({"x": [dt.time(1)], "y": [dt.timedelta(1)]})).columns["y"].kind == "duration"
