import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import emwem as command
from support.noise import seeded_noise
from support.weighted import SCHEMA, survey

import emwem
from emwem.totals.joint import Margin, solved

REAL = survey(3_000)
REAL["band"] = pd.cut(REAL.age, [19, 24, 44, 59], labels=["under 25", "25-44", "45+"]).astype(str)
TABLE = REAL.drop(columns=["band", "w"])
RULED = SCHEMA | {"rules": ["age >= 25 OR income <= 90"]}


def counted(frame, *by, weight=None):
    groups = frame.groupby(list(by))
    return (groups.size() if weight is None else groups[weight].sum()).rename("count")


def totals(*by):
    return counted(REAL, *by).reset_index().rename(columns={"band": "age"})


def banded(rows):
    return rows.assign(band=pd.cut(rows.age, [19, 24, 44, 59], labels=["under 25", "25-44", "45+"]).astype(str))


CYCLE = [("region", "owner"), ("owner", "band"), ("region", "band")]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with seeded_noise(2):
        release = emwem.release(TABLE, epsilon=0.5, schema=RULED, totals=[totals(*by) for by in CYCLE])
    release.save(folder := tmp_path_factory.mktemp("totals") / "out")
    return folder


def test_the_rows_match_tables_that_overlap_in_a_cycle(made):
    rows = banded(pd.read_csv(made / "synthetic.csv"))
    for by in CYCLE:
        assert counted(rows, *by).equals(counted(REAL, *by))
    assert ((rows.age >= 25) | (rows.income <= 90)).all()


@pytest.mark.parametrize(
    ("sql", "truth"),
    [
        ("SELECT count(*) FROM t", [len(REAL)]),
        ("SELECT region, owner, count(*) FROM t GROUP BY 1, 2", counted(REAL, "region", "owner").tolist()),
        (
            "SELECT count(*) FROM t WHERE age >= 45 AND region <> 'east'",
            [len(REAL.query("age > 44 & region != 'east'"))],
        ),
        ("SELECT age < 25, count(*) FROM t GROUP BY 1", [(REAL.age >= 25).sum(), (REAL.age < 25).sum()]),
    ],
)
def test_ask_returns_them_exactly(made, sql, truth):
    answer = emwem.load(made).ask(sql)
    assert [(each["low"], each["estimate"], each["high"]) for each in answer] == [(n, n, n) for n in truth]
    assert {each["basis"] for each in answer} == {"published"}


@pytest.mark.parametrize(
    "where", ["age >= 26", "age = 25", "income > 50", "age >= 45 AND region = 'east' AND owner = 'no'"]
)
def test_what_they_do_not_fix_keeps_its_limits(made, where):
    [entry] = emwem.load(made).ask(f"SELECT count(*) FROM t WHERE {where}")
    assert entry["basis"] != "published"
    assert entry["low"] < entry["high"]


def test_the_receipt_and_the_report_mark_them_as_unprotected(made):
    receipt = json.loads((made / "receipt.json").read_text(encoding="utf-8"))
    assert receipt["totals"] == [["region", "owner"], ["owner", "age"], ["region", "age"]]
    assert any("no protection" in note for note in receipt["notes"])
    assert "Some totals are exact, and have no protection" in (made / "report.html").read_text(encoding="utf-8")


def test_a_file_declares_labels_that_noise_would_hide_or_that_no_row_has(tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "a.csv").write_text("Region;Count\nnorth;1.790\neast;600\nsouth;605\nisles;3\n;2\nTotal;3.000\n")
    ages = totals("age")
    ages.loc[0, "count"] -= 1
    pd.concat([ages, pd.DataFrame({"age": [97], "count": [1]})]).to_csv(tmp_path / "b.csv", index=False)
    options = "--totals", tmp_path / "a.csv", "--totals", tmp_path / "b.csv", "--epsilon", 1, "-o", tmp_path / "out"
    assert command("release", tmp_path / "t.csv", *options).exit_code == 0
    rows = pd.read_csv(tmp_path / "out" / "synthetic.csv").fillna({"region": ""})
    assert counted(rows, "region").to_dict() == {"": 2, "east": 600, "isles": 3, "north": 1790, "south": 605}
    assert counted(rows, "age").tolist() == [*ages["count"], 1]


def test_weights_add_up_to_them(tmp_path):
    tables = [counted(REAL, *by, weight="w").round().astype(int) for by in (("region", "owner"), ("band",))]
    tables[0]["isles", "no"] = 7
    tables[1]["45+"] += tables[0].sum() - tables[1].sum()
    schema = {"columns": SCHEMA["columns"] | {"region": {}}}
    frames = [each.reset_index().rename(columns={"band": "age"}) for each in tables]
    emwem.release(REAL, epsilon=1, schema=schema, weight="w", totals=frames, rows=900).save(tmp_path / "out")
    rows = banded(pd.read_csv(tmp_path / "out" / "synthetic.csv"))
    assert len(rows) == pytest.approx(900, abs=20)
    for table in tables:
        assert counted(rows, *table.index.names, weight="w").to_dict() == pytest.approx(table.to_dict(), abs=1e-3)
    answer = emwem.load(tmp_path / "out").ask("SELECT region, owner, count(*) FROM t GROUP BY 1, 2")
    assert {(e["region"], e["owner"]): (e["low"], e["high"]) for e in answer} == {
        k: (n, n) for k, n in tables[0].items()
    }


def frame(text):
    header, *lines = (line.split(",") for line in text.split())
    return pd.DataFrame(lines, columns=header)


PAIRS = "no,{},1500 yes,{},1500"


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["owner,count no,1500 yes,1500", "region,count north,2999"], {}, "gives 3,000 for all the rows, and .* 2,999"),
        (["owner,count no,1400 yes,1600", "region,owner,count east,no,1500 east,yes,1500"], {}, "for owner = 'no'"),
        (
            [
                "owner,region,count no,east,1500 yes,north,1500",
                "owner,age,count no,20-29,1500 yes,30-59,1500",
                "region,age,count north,20-29,1500 east,30-59,1500",
            ],
            {},
            "No table was found",
        ),
        (["age,count 20-29,1000 30-59,2000", "age,count 20-39,900 40-59,2100"], {}, "No table was found"),
        (["age,income,count 20-24,91-120,1 25+,0-120,2999"], {}, "overlaps"),
        (["age,income,count 20-24,91-120,1 25+,0-90,2999"], {"schema": RULED}, "breaks a rule"),
        (["owner,count no,1500 maybe,1500"], {}, "does not allow that owner"),
        (["age,count 10,1 20+,2999"], {}, "does not allow that age"),
        (["age,count young,3000"], {}, "Write a whole number"),
        (["owner,count no,1500 No,1500"], {}, "listed twice"),
        *((["owner,count no,3000 yes," + bad], {}, "Give a whole number") for bad in ("", "-1", "0.5", "x", "inf")),
        (["owner,count no,1500 yes,1500 Total,3001"], {}, "add up to 3,000"),
        (["owner,region,count no,east,1500 yes,east,1500 Total,,3001"], {}, "add up to 3,000"),
        (["owner,n no,3000"], {}, "a column `count`"),
        (["onwer,count no,3000"], {}, "The nearest is 'owner'"),
        (["owner,count no,0"], {}, "must add up to between 1"),
        (["owner,count no,15000 yes,15000"], {}, "the table has 3,000 rows"),
        (["owner,count no,3000"], {}, "lie where the totals have none"),
        (["owner,count no,1500 yes,1500"], {"rows": 10}, "Leave out --rows"),
        (["owner,count no,1500 yes,1500"], {"method": "mwem"}, "takes --totals"),
        (["owner,count no,9000000"], {}, "give --weight"),
    ],
)
def test_bad_totals_are_refused_before_spending(texts, options, message, tmp_path):
    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=3, delta=1e-6)
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.release(TABLE, epsilon=1, ledger=ledger, totals=[*map(frame, texts)], **{"schema": SCHEMA} | options)
    assert not ledger.statement()["entries"]


@settings(max_examples=40)
@given(st.lists(st.integers(2, 6), min_size=3, max_size=4), st.sampled_from([0.3, 3, 1e6]), st.integers(0, 999))
def test_the_margins_of_any_table_are_met_from_any_start(shape, mean, seed):
    rng = np.random.default_rng(seed)
    table = rng.poisson(mean * rng.exponential(size=shape)).ravel() + (np.arange(np.prod(shape)) == 0)
    axes = np.indices(shape).reshape(len(shape), -1)
    places = [axes[a] * shape[b] + axes[b] for a in range(len(shape)) for b in range(a)]
    counts = [np.bincount(each, table).astype(np.int64) for each in places]
    allowed = np.all([count[each] > 0 for each, count in zip(places, counts, strict=True)], axis=0)
    margins = [Margin(each[allowed], count) for each, count in zip(places, counts, strict=True)]
    found = solved(rng.exponential(size=allowed.sum()) + 0.01, margins, rng)
    assert found.min() >= 0
    assert not any(margin.misses(found).any() for margin in margins)
