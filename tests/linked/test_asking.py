"""Queries on linked tables, against DuckDB on the synthetic rows."""

import duckdb
import pytest
from support.command import emwem as command

import emwem

QUERIES = [
    "SELECT state, count(*) FROM visits GROUP BY state",
    "SELECT count(DISTINCT patient) FROM Visits WHERE state = 'frail'",
    "SELECT p.smoker, count(*) / count(DISTINCT v.patient) "
    "FROM visits v JOIN patients p ON v.patient = p.id GROUP BY 1",
    "SELECT smoker, avg(admitted - joined) FROM patients INNER JOIN visits AS v ON (id = v.patient) "
    "GROUP BY patients.smoker",
    "SELECT w.site, p.site, count(DISTINCT id) FILTER (WHERE result = 'high') FROM tests JOIN visits USING (visit) "
    "JOIN patients p ON p.id = patient JOIN wards w ON w.ward = visits.ward GROUP BY w.site, p.site",
    "SELECT ward, sum(beds) FROM wards JOIN visits USING (ward) WHERE beds > 12 GROUP BY ward ORDER BY ward LIMIT 3",
    "SELECT role, count(DISTINCT relatives.id) FROM relatives JOIN patients USING (id) GROUP BY role",
]


@pytest.mark.parametrize("sql", QUERIES)
def test_joins_mean_what_they_do_in_sql(release, sql):
    with duckdb.connect() as database:
        for name, frame in release.synthetic().items():
            database.register(name, frame)
        rows = database.sql(sql.replace("admitted - joined", "admitted::DATE - joined::DATE")).fetchall()
    answer = release.ask(sql)
    groups = [tuple(entry.values())[: len(rows[0]) - 1] for entry in answer]
    assert dict(zip(groups, (entry["estimate"] for entry in answer), strict=True)) == pytest.approx(
        {row[:-1]: row[-1] for row in rows}
    )
    assert {(entry["low"], entry["high"], entry["basis"]) for entry in answer} == {(None, None, "model")}


def test_the_root_alone_has_limits(release, real, folder):
    sql = "SELECT p.site, smoker, count(DISTINCT id) FROM patients p GROUP BY 1, 2"
    truth, answer = real["patients"].groupby(["site", "smoker"]).size(), release.ask(sql)
    assert len(answer) == 4
    for entry in answer:
        assert entry["low"] <= truth[entry["site"], entry["smoker"]] <= entry["high"] < 1.5 * entry["low"]
    assert emwem.load(folder).ask(sql) == answer
    assert "frail" in command("ask", folder, QUERIES[0]).stdout


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("FROM t", "no table 't'.*patients, visits"),
        ("FROM wards", "private one that looks it up"),
        ("FROM visits JOIN patients ON visit = id", r"ON visits\.patient = patients\.id"),
        ("FROM visits JOIN patients ON x.patient = id", "no table 'x'"),
        ("FROM tests JOIN patients ON visit = id", "between them"),
        ("FROM visits JOIN patients ON patient = id AND admitted = joined", "declared link"),
        ("FROM visits a JOIN visits b ON a.visit = b.visit", "each table once"),
        ("FROM patients JOIN relatives USING (id) JOIN visits ON patient = patients.id", "pair each row"),
        ("FROM patients LEFT JOIN visits ON patient = id", "LEFT JOIN"),
        ("FROM patients, visits", "Cannot read the tables"),
        ("FROM (SELECT * FROM visits)", "Cannot read the tables"),
        ("FROM visits JOIN patients ON patient = id JOIN wards USING (ward) WHERE site = 'north'", "no column site"),
        (", count(DISTINCT state) FROM visits", "but on a key or a link"),
        ("", "reads the one table"),
    ],
)
def test_refusals(release, sql, message):
    with pytest.raises(emwem.RefusedError, match=message):
        release.ask(f"SELECT count(*) {sql}")
