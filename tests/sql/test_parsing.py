import contextlib
import logging
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emwem.errors import RefusedError
from emwem.sql import Box, parse_condition, parse_statement

KINDS = {
    "age": "integer",
    "income": "number",
    "capital-gain": "number",
    "sex": "category",
    "ill": "boolean",
    "born": "date",
    "visit": "id",
    "later": "unknown",
}


def summary(statement):
    [output] = statement.outputs
    [aggregate] = statement.aggregates(output.formula).values()
    return aggregate.function, aggregate.value and aggregate.value.name, output.name, tuple(statement.groups)


@pytest.mark.parametrize(
    "name", ["order", "end", "count", "date", "group", "all", "year", "like", "limit", "desc", "filter", "größe", "a.b"]
)
def test_any_word_can_name_a_column(name):
    query = parse_statement(
        f"SELECT {name}, sum({name}) FROM table WHERE {name} > 1 GROUP BY {name}", {name: "integer"}
    )
    assert summary(query)[:2] == ("sum", name)
    assert (*query.groups, *query.where.columns) == (name, name)


@pytest.mark.parametrize("name", ["0", "a,b", "größe €", "<b>x</b>", 'say "no"', "select", "("])
def test_odd_names_go_in_double_quotes(name):
    assert parse_condition('"{}" > 1'.format(name.replace('"', '""')), {name: "number"}).columns == (name,)


def test_letter_case_matters_only_where_it_tells_columns_apart():
    kinds = {"Age": "integer", "AGE": "integer", "Sex": "category"}
    assert parse_condition("AGE > 1 AND sex = 1", kinds).columns == ("AGE", "Sex")
    with pytest.raises(RefusedError, match="could be Age or AGE"):
        parse_condition("age > 1", kinds)


def test_a_column_of_unknown_kind_may_be_anything():
    condition = parse_condition("later OR later > 'x' OR later - born < 3 OR later + 1 < '2020-01-01'", KINDS)
    assert condition.columns == ("later", "born")
    assert tuple(condition.outcomes({"later": Box(0, 0), "born": Box(0, 0)})) == (True, True, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (None, "must be text"),
        ("incme > 3", "nearest is income"),
        ("later > incme", "nearest is income"),
        ("capital-gain > 0", 'nearest is "capital-gain"'),
        ('sex = "F"', "single quotes"),
        ("sex = 'F", "left open"),
        ("sex LIKE 'F%'", "IN"),
        ("sex > 'F'", "no order"),
        ("sex", "not true or false"),
        ("ill = 'perhaps'", "NOT ill"),
        ("age = 'old'", "holds numbers"),
        ("'age' > 3", "no column"),
        ("age = NULL", "IS NULL"),
        ("age IN (1, NULL)", "IS NULL"),
        ("age IN ()", "not a supported"),
        ("age IN (1,, 2)", "Cannot read"),
        ("age IN (SELECT 1)", "not supported"),
        ("age BETWEEN 1 2", "Cannot read"),
        ("18 < age < 65", "BETWEEN"),
        ("age > 10k", "not a supported"),
        ("age > 1e999999999", "as a number"),
        ("age > 1e200 * 1e200", "must stay between"),
        ("age / 0 > 1", "zero"),
        ("income / age > 1", "a <= 2 \\* b"),
        ("later * later > 1", "numbers only"),
        ("born > 2020-01-01", "'2020-01-31'"),
        ("born > '31.01.2020'", "not a date"),
        ("born + born > born", "Subtract two dates"),
        ("2 * born > born", "scales a date"),
        ("born + INTERVAL 1 MONTH > born", "days"),
        ("year(born) = 2020", "BETWEEN"),
        ("visit = 3", "made-up IDs"),
        ("ill; DROP TABLE t", "one query"),
        ("__import__('os')", "not supported"),
        ("(" * 25 + "ill" + ")" * 25, "too deeply"),
        ("NOT " * 5000 + "ill", "too deeply"),
        ("- " * 5000 + "age > 1", "too deeply"),
        ("age" + " * 1" * 5000 + " > 1", "too deeply"),
        ("age" + " = 1" * 5000, "too deeply|not supported"),
        ("ill" + " IS TRUE" * 5000, "too deeply"),
        ("ill OR " * 20_000 + "ill", "limit is 100,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_conditions_that_are_refused(text, message):
    with pytest.raises(RefusedError, match=message):
        parse_condition(text, KINDS)


@pytest.mark.parametrize(
    "text",
    [
        "ill OR age > 1 AND NOT (" * 24 + "age > 1" + ")" * 24,
        " OR ".join(f"age = {value}" for value in range(3000)),
        " + ".join(["age"] * 3000) + " > 0",
    ],
    ids=["deep", "long chain", "long sum"],
)
def test_large_conditions_within_the_limits_work(text):
    assert parse_condition(text, KINDS).outcomes({"ill": Box(1, 1), "age": Box(5, 5)}).can_be_true


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("select count(*) from t", ("count", None, "count(*)", ())),
        ("SELECT count(1) n FROM visits.csv;", ("count", None, "n", ())),
        ('SELECT avg(v.INCOME) AS "a b", sex FROM t v GROUP BY 2', ("avg", "income", "a b", ("sex",))),
        ("SELECT ill, sum(age) FROM t GROUP BY sex, ill", ("sum", "age", "sum(age)", ("ill", "sex"))),
        ("SELECT count(visit) FROM t GROUP BY ALL -- why", ("count", None, "count(visit)", ())),
    ],
)
def test_queries(text, expected):
    assert summary(parse_statement(text, KINDS)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age > 3", "starts with SELECT"),
        ("SELECT * FROM t", "supported form"),
        ("SELECT sex FROM t", "needs an aggregate"),
        ("SELECT count(*) + age FROM t", "must be grouped"),
        ("SELECT sex, count(*) FROM t", "GROUP BY sex"),
        ("SELECT sex, count(*) FROM t GROUP BY 2", "position"),
        ("SELECT count(*) FROM t GROUP BY", "Cannot read"),
        ("SELECT age, count(*) FROM t GROUP BY age // 10", "must be grouped"),
        ("SELECT count(*) FROM t GROUP BY visit", "made-up IDs"),
        ("SELECT count(DISTINCT sex) FROM t", "GROUP BY the column"),
        ("SELECT count(age, sex) FROM t", "one column"),
        ("SELECT count(u.*) FROM t", "no column"),
        ("SELECT sum(avg(age)) FROM t", "Aggregates go in"),
        ("SELECT avg(sex) FROM t", "GROUP BY sex"),
        ("SELECT medain(age) FROM t", "nearest is median"),
        ("SELECT quantile(age, 90) FROM t", "from 0 to 1"),
        ("SELECT sum(born) FROM t", "needs numbers"),
        ("SELECT count(*) FROM t WHERE age LIKE '1%'", "not a label"),
        ("SELECT count(*) FROM t GROUP BY year(age)", "not a date"),
        ("SELECT count(*) FROM t GROUP BY strftime(born, '%j')", "format"),
        ("SELECT count(*) FROM t WHERE count(*) > 1", "not a supported|not supported"),
        ("SELECT count(*) FROM t, u", "one table"),
        ("SELECT count(*) FROM t JOIN u", "one table"),
        ("SELECT count(*) FROM (SELECT 1)", "Subqueries"),
        ("SELECT count(*) FROM t LIMIT age", "whole number"),
        ("SELECT avg(age) OVER () FROM t", "only for totals"),
        ("SELECT count(*) FROM t WHERE " + "(" * 23 + "abs(age)" + " BETWEEN 1 AND 2)" * 23, "too involved"),
    ],
)
def test_queries_that_are_refused(text, message):
    with pytest.raises(RefusedError, match=message):
        parse_statement(text, KINDS, {"sex": ["F", "M"]})


WORDS = (
    "( ) , . + - * / = < >= AND OR NOT IN BETWEEN IS NULL TRUE SELECT FROM WHERE AS ALL DATE TIMESTAMP INTERVAL day "
    "count( sum( show 1 0 2.5 'a' '2020-01-01' \"sex\" age sex ill born later GROUP\tBY "
    "ORDER\tBY LIMIT HAVING LIKE CASE WHEN THEN END :: INT CAST( FILTER( OVER( // median( year( left( DESC NULLS FIRST"
)
soup = st.lists(st.sampled_from(WORDS.split(" ")) | st.text(max_size=2), max_size=8).map(" ".join)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(soup)
def test_any_text_is_parsed_or_refused_in_silence(text):
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("sqlglot").addHandler(handler)
    for template in ("{}", "age {}", "age > {}", "SELECT {} FROM t", "SELECT sum({})", "SELECT count(*) FROM {}"):
        with contextlib.suppress(RefusedError):
            (parse_statement if "SELECT" in template else parse_condition)(template.format(text), KINDS)
    logging.getLogger("sqlglot").removeHandler(handler)
    assert not records


def test_importing_does_not_load_sqlglot():
    script = "import sys, emwem.sql; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(("word", "truth"), [("ja", "TRUE"), (" Nein ", "FALSE"), ("VRAI", "TRUE"), ("n", "FALSE")])
def test_truth_words_are_those_of_cells(word, truth):
    kinds = {"flag": "boolean"}
    assert parse_condition(f"flag = '{word}'", kinds) == parse_condition(f"flag = {truth}", kinds)
