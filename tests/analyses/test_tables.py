"""Named queries: their limits, the rows' agreement with them, their files and their part of the report."""

import csv
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import emwem as command
from support.pages import Page
from support.survey import by_duckdb, by_group
from support.wages import COUNTS, CURVES, FORMULA, LOSSES, MEANS, NASTY, QUERIES, named, released, wages

import emwem
from emwem.analyses.exchange import swap
from emwem.analyses.named import lines_of
from emwem.releases.report import report_html
from emwem.releases.report.findings import Findings


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    named().save(folder := tmp_path_factory.mktemp("named") / "out")
    return folder


def lines(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def width(release, sql):
    return np.mean([row["high"] - row["low"] for row in release.ask(sql)])


@pytest.mark.parametrize("sql", QUERIES)
def test_limits_are_measured_narrower_and_true_and_the_rows_agree(sql):
    answer, truth, own = by_group(named().ask(sql)), by_duckdb(wages(), sql), by_duckdb(named().synthetic(), sql)
    assert set(answer) == set(truth)
    assert {row["basis"] for row in answer.values()} == {"measured"}
    assert sum(not row["low"] <= truth[group] <= row["high"] for group, row in answer.items()) <= len(answer) // 8
    assert {group: row["estimate"] for group, row in answer.items()} == pytest.approx(own)
    assert width(named(), sql) < width(released(), sql)


def test_the_analyses_get_their_share_and_the_receipt_names_them():
    receipt = named().receipt
    spent = sum(step["rho"] for step in receipt["steps"] if step["purpose"] == "analysis")
    assert spent / receipt["rho_cap"] == pytest.approx(0.8, abs=0.005)
    assert receipt["analyses"] == [*QUERIES, FORMULA, CURVES]


def test_tables_are_written_with_their_margins(saved):
    assert [(row["file"], row["query"]) for row in lines(saved / "tables/index.csv")] == [
        (f"{number}.csv", sql) for number, sql in enumerate(QUERIES, 1)
    ]
    counts = {(row["region"], row["sex"]): row for row in lines(saved / "tables/1.csv")}
    assert len(counts) == (4 + 1) * (2 + 1)
    for row in named().ask(COUNTS):
        written = counts["'" * (row["region"] == NASTY) + row["region"], row["sex"]]
        assert [int(written[key]) for key in ("estimate", "low", "high")] == [row["estimate"], row["low"], row["high"]]
    women = sum(int(row["estimate"]) for (region, sex), row in counts.items() if sex == "f" and region != "(all)")
    assert int(counts["(all)", "f"]["estimate"]) == women
    assert int(counts["(all)", "(all)"]["low"]) <= len(wages()) <= int(counts["(all)", "(all)"]["high"])
    # A minus sign starts a number here, and not a spreadsheet's formula.
    assert [float(row["estimate"]) for row in lines(saved / "tables/3.csv")][:2] == [
        row["estimate"] for row in named().ask(LOSSES)
    ]


def test_a_reloaded_release_answers_and_saves_the_same(saved, tmp_path):
    loaded = emwem.load(saved)
    assert [loaded.ask(sql) for sql in QUERIES] == [named().ask(sql) for sql in QUERIES]
    loaded.save(tmp_path / "again")
    for path in filter(lambda each: each.is_file(), saved.rglob("*")):
        assert (tmp_path / "again" / path.relative_to(saved)).read_bytes() == path.read_bytes(), path.name


def test_samples_follow_a_measurement_that_the_model_lacks():
    contents = released(MEANS)._contents
    [tally] = contents.analyses.tallies
    sums = np.reshape(tally.sums, (-1, 2))
    moved = sums + np.outer(sums[:, 1] // 8, [-1, 1])
    analyses = contents.analyses.model_copy(update={"tallies": (tally.model_copy(update={"sums": (*moved.flat,)}),)})
    before, after = (
        by_duckdb(emwem.Release(each).sample(40_000, seed=1), MEANS)
        for each in (contents, replace(contents, analyses=analyses))
    )
    assert all(1.05 < after[group] / before[group] < 1.16 for group in before)


def test_the_report_shows_each_analysis_with_its_limits(saved):
    text = Page((saved / "report.html").read_text(encoding="utf-8")).text
    assert [each for each in (*QUERIES, FORMULA, f"Survival for {CURVES}", "tables/2.csv") if each not in text] == []
    assert f"{NASTY} f" in text
    assert all(f"{row['estimate']:,} {row['low']:,} to {row['high']:,}" in text for row in named().ask(COUNTS))
    terms = named().regress(FORMULA) + named().regress(CURVES)
    verdicts = ["Above zero" if row["low"] > 0 else "Below zero" if row["high"] < 0 else "Cannot tell" for row in terms]
    assert re.findall("Above zero|Below zero|Cannot tell", text) == verdicts
    assert "✗" not in text
    assert "The steward named none." in Page(report_html(released()._contents)).text


def test_the_report_marks_a_coefficient_that_the_rows_miss():
    contents, rows = named()._contents, named().synthetic()
    doubled = rows.set_column(rows.column_names.index("age"), "age", [rows["age"].to_numpy() * 2])
    findings = Findings.of(
        replace(contents, analyses=contents.analyses.model_copy(update={"queries": ()})), doubled, []
    )
    assert [term.name for term in findings.formulas[0].terms if term.strays] == ["age"]
    assert "✗" in Page(report_html(contents, findings)).text


@pytest.mark.parametrize(
    ("analysis", "words"),
    [
        ("SELECT regoin, count(*) FROM t GROUP BY 1", "region"),
        ("SELECT region FROM t GROUP BY region", "count"),
        ("SELECT count(*) FROM t JOIN u USING (name)", "JOIN"),
        ("wgae ~ age", "The nearest is wage"),
        ("log(region) ~ age", "holds labels"),
        ("mean wage by region", "neither a query"),
    ],
)
def test_a_bad_analysis_is_refused_before_spending(tmp_path, analysis, words):
    ledger = emwem.Ledger.create(tmp_path / "ledger", epsilon=3)
    before = ledger.statement()
    with pytest.raises(emwem.RefusedError, match=f"(?i){words}"):
        emwem.release(wages(2000), epsilon=1, analyses=[MEANS, analysis], ledger=ledger)
    assert ledger.statement() == before


def test_a_query_that_discovery_rules_out_leaves_a_note_and_the_others(tmp_path):
    table, listed = tmp_path / "t.csv", tmp_path / "tables.txt"
    table.write_text("name,sex\n" + "".join(f"Person {k},{'fm'[k % 2]}\n" for k in range(1500)))
    listed.write_text("SELECT name, count(*) FROM t GROUP BY 1\nSELECT sex, count(*) FROM t GROUP BY 1\n")
    result = command(
        "release", table, "--epsilon", 1, "--analyses", listed, "--analysis-share", 0.8, "-o", tmp_path / "o"
    )
    assert result.exit_code == 0
    assert any(
        "was not measured. Column 'name' was left out" in note for note in emwem.load(tmp_path / "o").receipt["notes"]
    )
    assert [row["sex"] for row in lines(tmp_path / "o/tables/1.csv")] == ["f", "m", "(all)"]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_list_of_analyses_reads_as_editors_save_it(tmp_path, encoding, end):
    text = end.join(["# Tables", "", f"  {MEANS} ", "-- Models", "größe ~ age", ""])
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert lines_of(tmp_path / "list.txt") == [MEANS, "größe ~ age"]


def test_a_tally_that_does_not_suit_its_query_is_damage():
    contents = released(MEANS)._contents
    short = contents.analyses.tallies[0].model_copy(update={"sums": (1, 2)})
    damaged = replace(contents, analyses=contents.analyses.model_copy(update={"tallies": (short,)}))
    with pytest.raises(emwem.RefusedError, match="damaged"):
        emwem.Release(damaged).ask(MEANS)


@given(st.integers(0, 2**32), st.integers(1, 3))
def test_swaps_keep_count_of_the_gaps_and_never_raise_the_misfit(seed, tables):
    rng = np.random.default_rng(seed)
    entries = (2 * (rng.integers(4, size=(40, tables)) + 4 * np.arange(tables))).astype(np.int32)
    shares = rng.random((40, tables), np.float32)
    aims, precisions, slacks = rng.random((3, 8 * tables)) * [[6], [1], [0.5]]

    def gaps_of(rows):
        parts = ((entries[rows] + second, part[rows]) for second, part in enumerate((1 - shares, shares)))
        return sum(np.bincount(at.ravel(), part.ravel(), len(aims)) for at, part in parts) - aims

    def misfit(rows):
        return precisions @ np.maximum(np.abs(gaps_of(rows)) - slacks, 0) ** 2

    held, before = np.arange(20), misfit(np.arange(20))
    gaps = gaps_of(held)
    fall = swap(entries, shares, gaps, precisions, slacks, held, rng.integers(20, size=60), rng.integers(20, 40, 60))
    assert gaps == pytest.approx(gaps_of(held), abs=1e-4)
    assert 0 <= fall == pytest.approx(before - misfit(held), abs=1e-3)
