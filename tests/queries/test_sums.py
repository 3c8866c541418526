"""Limits on sums and means, from measured and from certified sums, and the typical error beside them."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.noise import seeded_noise
from support.survey import by_duckdb, by_group
from support.wages import MEANS, released, wages

import emwem
from emwem.coding.sums import LEVELS, add_lines, levels_of
from emwem.curator import PrivacyUnit, PrivateTable
from emwem.privacy import Accountant, Budget
from emwem.queries.ratios import mean_limits
from emwem.queries.tallies import TallyLimits
from emwem.schema import Schema
from emwem.synthesis.sums import SumsPlan, with_certified_sums
from emwem.synthesis.task import Outcome

SHARES = "SELECT region, avg((age > 41)::INTEGER) FROM t GROUP BY region"


def misses(answer, truth):
    return [not row["low"] <= truth[group] <= row["high"] for group, row in by_group(answer).items()]


def median_width(answer):
    return np.median([(row["high"] - row["low"]) / row["estimate"] for row in answer])


@pytest.mark.parametrize(("noise", "least", "most"), [(1, 0, 0.08), (2, 0.15, 1)], ids=["as stated", "planted"])
def test_a_measured_shares_limits_fail_as_seldom_as_they_say(noise, least, most):
    """The exact sums get fresh noise each time. With twice the stated noise, the test must see it."""
    release, rng, missed = emwem.Release(released(SHARES)._contents), np.random.default_rng(0), []
    [tally], codebook = release._contents.analyses.tallies, release._contents.codebook
    question, truth = tally.question(codebook), by_duckdb(wages(), SHARES)
    labels, old = wages()["region"].to_numpy(), wages()["age"].to_numpy() > 41
    exact = np.zeros((question.rowwise.size + 1, 2))
    for at, label in enumerate(codebook.modelled["region"].labels):
        exact[at] = LEVELS * np.bincount(old[labels == label])
    assert (tally.window.low, tally.window.high) == (0, 1)
    for _ in range(60):
        sums = np.rint(exact.ravel() + noise * rng.normal(0, tally.sigma, exact.size)).astype(int).tolist()
        limits = TallyLimits([tally.model_copy(update={"sums": tuple(sums)})], codebook, laplace=False)
        groups = release._answerer.rows.grouped(None, question.query.groups)
        found = limits.limits(question, groups, release._answerer.weights, np.full(4, 0.5), 1)
        real = np.array([truth[label,] for label in codebook.modelled["region"].labels])[groups.cells(question)]
        missed += ((real < found.low) | (real > found.high)).tolist()
    assert least <= np.mean(missed) <= most


def test_an_unnamed_mean_has_useful_limits_that_bins_could_not_give():
    contents = released()._contents
    on_bins = emwem.Release(replace(contents, analyses=contents.analyses.model_copy(update={"sums": None})))
    assert median_width(released().ask(MEANS)) < 0.15 < median_width(on_bins.ask(MEANS))


def test_those_limits_hold_19_times_in_20_and_reject_a_wrong_mean():
    with seeded_noise(0):
        releases = [released(), *(emwem.release(wages(), epsilon=2) for _ in range(4))]
    truth = by_duckdb(wages(), MEANS)
    rows = [row for each in releases for row in each.ask(MEANS) if (row["region"],) in truth]
    missed = [sum(not row["low"] <= by * truth[row["region"],] <= row["high"] for row in rows) for by in (1, 1.15)]
    assert len(rows) == 20 and missed[0] <= 1 and missed[1] > 15


def test_certified_sums_cover_the_truth_where_the_rows_are_wrong():
    """The real wages of older people are a fifth higher than the rows were made to be."""
    contents, real = released()._contents, wages()
    raised = (real["wage"].to_numpy() * np.where(real["age"].to_numpy() > 45, 1.2, 1)).round(2)
    real = real.set_column(real.column_names.index("wage"), "wage", [raised])
    accountant = Accountant(Budget(Fraction(1, 100)), np.random.default_rng(0).bytes)
    curator = PrivateTable.open(real, Schema.from_dict({}), PrivacyUnit(None)).curator(accountant)
    outcome = Outcome(contents.model, contents.rows, (), (), (), contents.transport, contents.units)
    plan, rng = SumsPlan(accountant.budget.rho), np.random.default_rng(0)
    outcome = with_certified_sums(curator, contents.codebook, outcome, contents.receipt.accuracy, plan, rng)
    sql = "SELECT avg(wage) FROM t WHERE age > 45"
    assert misses(emwem.Release(replace(contents, analyses=outcome.analyses)).ask(sql), by_duckdb(real, sql)) == [False]
    assert misses(released().ask(sql), by_duckdb(real, sql)) == [True]


def test_a_measured_sum_is_not_used_for_a_group_that_may_be_empty():
    """Here every measured sum is far too high. Only the groups that surely have rows follow it."""
    table = wages().to_pandas()
    table.loc[:19, "region"] = "isle"
    schema = {"columns": {"region": {"values": sorted(set(table.region))}, "wage": {"min": 0, "max": 5000}}}
    made = emwem.release(table[["region", "wage"]], epsilon=1, schema=schema)
    contents = made._contents
    sums = contents.analyses.sums
    high = [each.model_copy(update={"sums": np.add(each.sums, round(20 * each.sigma))}) for each in sums.by_label]
    answers = []
    for by_label in (), high:
        analyses = contents.analyses.model_copy(update={"sums": sums.model_copy(update={"by_label": by_label})})
        answer = by_group(emwem.Release(replace(contents, analyses=analyses)).ask(MEANS))
        answers.append({group: (row["low"], row["high"]) for group, row in answer.items()})
    assert answers[0]["isle",] == answers[1]["isle",] and answers[0]["north",] != answers[1]["north",]


def test_most_errors_are_within_the_typical_one_and_not_within_a_third_of_it():
    ratios, reaches = [], []
    for pair in itertools.combinations(["region", "sex", "quit", "age // 10", "months // 12"], 2):
        for aggregate in ("count(*)", "avg(wage)"):
            sql = f"SELECT {', '.join(pair)}, {aggregate} FROM t GROUP BY 1, 2"
            truth = by_duckdb(wages(), sql)
            for group, row in by_group(released().ask(sql)).items():
                ratios.append(abs(row["estimate"] - truth.get(group, 0)) / row["typical"])
                reaches += [] if row["low"] is None else [(row["high"] - row["low"]) / 2 / row["typical"]]
    assert np.mean(np.array(ratios) <= 1 / 3) < 0.9 <= np.mean(np.array(ratios) <= 1)
    assert np.median(reaches) > 1.5


@given(st.floats(-1e3, 1e3), st.floats(1, 1e4), st.floats(0.01, 50), st.floats(-100, 100))
def test_a_means_limits_are_where_its_one_sum_may_be_zero(mean, rows, margin, off):
    def excess(centres, side):
        return side * rows * (mean - centres) + margin

    [low], [high] = mean_limits(excess, np.array([mean + off]), -1e4, 1e4)
    slack = 0.02 * (margin / rows + abs(off)) + 1e-6
    assert -slack <= low - (mean - margin / rows) <= 1e-6
    assert -1e-6 <= high - (mean + margin / rows) <= slack


@given(st.lists(st.floats(), min_size=1), st.floats(-1e100, 0), st.floats(1e-100, 1e100))
def test_any_value_has_a_level_and_the_kernel_adds_them(values, low, high):
    levels = levels_of(np.array(values), low, high)
    assert ((levels >= 0) & (levels <= LEVELS)).all()
    table, codes = np.zeros((3, 1), np.int64), np.arange(len(values)) % 3
    add_lines(codes, levels[:, None].astype(np.int16), table)
    assert table.ravel().tolist() == np.bincount(codes, levels, 3).tolist()
