import contextlib
import json
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from support.command import emwem as command
from support.noise import seeded_noise
from support.survey import by_duckdb, by_group, released, survey

import emwem
from emwem.cli import lines
from emwem.privacy import Budget, epsilon_for
from emwem.releases.receipt import Receipt
from emwem.sessions.constraints import _steps


def changed(**columns):
    """A table that the release gets wrong."""
    return pa.table(dict(zip(survey().column_names, survey().columns, strict=True)) | columns)


MOVED = changed(town=np.where(survey()["age"].to_numpy() < 18, "Aa", "Bb"))
WRONG = "SELECT town, count(*) FROM t WHERE age < 18 GROUP BY town"
MANY = {"questions": 2000}


def test_a_right_answer_is_checked_and_stays_as_it_was(caplog):
    release, sql = (
        released(epsilon=1),
        "SELECT count(*) FROM t WHERE age >= 18 AND active AND town <> 'Aa' AND fee IS NOT NULL",
    )
    with emwem.live(release, survey(), epsilon=1, **MANY) as session:
        updates, [row] = session.updates_left, session.ask(sql)
        assert (row["basis"], session.updates_left) == ("checked", updates)
    assert row["estimate"] == release.ask(sql)[0]["estimate"]
    assert row["low"] <= by_duckdb(survey(), sql)[()] <= row["high"]
    assert session.release().synthetic() == release.synthetic()
    assert session.release().receipt["accuracy"] == release.receipt["accuracy"]
    assert caplog.text.count("learned nothing") == 1
    with pytest.raises(emwem.RefusedError, match="over"):
        session.ask(sql)


@pytest.mark.parametrize(
    ("table", "sql", "close"),
    [
        (MOVED, WRONG, 200),
        (
            changed(tier=np.where(survey()["age"].to_numpy() < 18, "basic", "royal")),
            "SELECT count(*) FROM t WHERE tier = 'royal'",
            200,
        ),
        (changed(fee=np.full(20_000, 30.0)), "SELECT avg(fee) FROM t", 8),
        (
            MOVED,
            "SELECT count(*) FROM t WHERE town = 'Bb' AND active AND tier = 'plus' AND fee IS NOT NULL AND age >= 18",
            200,
        ),
    ],
    ids=["groups", "a label without rows", "a mean", "five columns"],
)
def test_a_wrong_answer_is_measured_once_and_the_saved_release_has_learned_it(tmp_path, table, sql, close):
    truths = by_duckdb(table, sql)

    def worst(answer):
        return max(abs(row["estimate"] - truths.get(group, 0)) for group, row in by_group(answer).items())

    assert worst(released().ask(sql)) > 5 * close
    with emwem.live(released(), table, epsilon=1, **({} if "royal" in sql or "GROUP" in sql else MANY)) as session:
        updates, answer = session.updates_left, session.ask(sql)
        assert session.ask(sql) == answer
        assert session.updates_left == updates - 1
    assert {row["basis"] for row in answer} == {"measured"}
    assert worst(answer) < close
    assert all(row["high"] - row["low"] < 20 * close for row in answer)
    session.release().save(tmp_path)
    better = emwem.load(tmp_path)
    assert worst(better.ask(sql)) < close
    sampled = by_duckdb(better.sample(seed=1), sql)
    assert all(abs(sampled[group] - truth) < 2 * close for group, truth in truths.items())
    assert better.receipt["accuracy"]["mean_tv"]["low"] > released().receipt["accuracy"]["mean_tv"]["high"]


@pytest.mark.parametrize(
    "sql", ["SELECT count(*) FROM t WHERE tier = 'gold' AND active", "SELECT avg(fee) FROM t WHERE tier = 'gold'"]
)
def test_a_check_that_says_little_is_not_called_one(sql):
    """Twenty rows are far too few to fail a check, whatever their fees."""
    table = changed(fee=np.where(survey()["tier"].to_numpy() == "gold", 450, survey()["fee"].to_numpy()))
    session = emwem.live(released(epsilon=1), table, epsilon=1, force=True, **MANY)
    [row] = session.ask(sql)
    assert session._passed and row["basis"] != "checked"


FEW = [
    "SELECT count(*) FROM t WHERE age > 41 AND active AND town = 'Aa' AND fee > 99.5",
    "SELECT town, avg(fee * age) FROM t WHERE joined > '2021-02-11' GROUP BY town",
    "SELECT month(joined), sum(fee) FROM t GROUP BY 1",
    "SELECT tier = 'plus', stddev(fee) FROM t WHERE age < 33 GROUP BY 1",
]


def width(entries):
    return np.median([np.inf if row["low"] is None else row["high"] - row["low"] for row in entries])


def test_few_questions_are_measured_and_the_saved_release_keeps_their_limits(tmp_path, caplog):
    release = released(epsilon=1)
    with emwem.live(release, survey(), epsilon=1) as session:
        answers = [session.ask(sql) for sql in FEW]
    session.release().save(tmp_path)
    saved, covered = emwem.load(tmp_path), []
    for sql, entries in zip(FEW, answers, strict=True):
        # The budget that was kept for more questions went on these in the end.
        assert width(saved.ask(sql)) < width(entries) < width(release.ask(sql)) / 2
        assert {row["basis"] for row in entries} == {"measured"}
        truths = by_duckdb(survey(), sql)
        for found in (entries, saved.ask(sql)):
            covered += [row["low"] <= truths[group] <= row["high"] for group, row in by_group(found).items()]
    assert np.mean(covered) >= 0.9
    assert "learned nothing" not in caplog.text


def test_values_that_the_release_never_saw_are_measured_too():
    """The rows cannot hold the long stays, and a window that went by the rows would clip most of them."""
    rng = np.random.default_rng(0)
    ward, stay = rng.choice(["a", "b"], 20_000, p=[0.9, 0.1]), rng.integers(1, 5, 20_000)
    with seeded_noise(0):
        release = emwem.release(pa.table({"ward": ward, "stay": stay}), epsilon=1)
    table = pa.table({"ward": ward, "stay": np.where(ward == "b", rng.integers(1, 12, 20_000), stay)})
    sqls = ["SELECT avg(stay) FROM t WHERE ward = 'b'", "SELECT count(*) FROM t WHERE stay > 8"]
    with emwem.live(release, table, epsilon=1, questions=2, force=True) as session:
        answers = [session.ask(sql) for sql in sqls]
    for sql, [live] in zip(sqls, answers, strict=True):
        truth = by_duckdb(table, sql)[()]
        for row in (live, *session.release().ask(sql)):
            assert abs(row["estimate"] - truth) < min(row["high"] - row["low"], truth / 5)


def test_a_lone_question_gets_the_whole_budget(caplog):
    with emwem.live(released(), survey(), epsilon=1, questions=1) as session:
        entries = session.ask(FEW[0])
        assert session.ask(FEW[0].lower()) == entries
        session.ask(FEW[1])
    [step] = (step for step in session._accountant.steps if step.cost.rho)
    assert step.cost.rho == pytest.approx(Budget.within(1, 1e-9, thresholds=False).rho * 15 / 16, rel=1e-3)
    assert "questions are used up" in caplog.text


def test_noise_alone_takes_no_step():
    misses, sigmas = np.array([900.0, -800, 700]), np.full(3, 500.0)
    assert not _steps(misses, sigmas, np.ones(3)).any()
    assert _steps(misses, sigmas, sigmas).all()


def test_a_noisy_session_leaves_the_rows_alone_and_says_so(tmp_path):
    released().save(out := tmp_path / "out")
    pyarrow.csv.write_csv(survey(), data := tmp_path / "t.csv")
    arguments = ["ask", out, "SELECT tier, count(*) FROM t GROUP BY 1", "--live", data, "--epsilon", 0.01]
    result = command(*arguments, "-o", tmp_path / "after")
    assert "learned nothing" in result.stderr and "improved" not in result.stderr
    assert (tmp_path / "after/synthetic.csv").read_bytes() == (out / "synthetic.csv").read_bytes()


@pytest.mark.parametrize("piped", ["", "SELECT avg(aeg) FROM t\n", "SELECT fee, joined, count(*) FROM t GROUP BY ALL"])
def test_input_without_a_question_to_measure_spends_nothing(tmp_path, piped):
    released().save(out := tmp_path / "out")
    pyarrow.csv.write_csv(survey(), data := tmp_path / "t.csv")
    result = command("ask", out, "--live", data, "--epsilon", 1, stdin=piped)
    assert result.exit_code == 2 and "Spent" not in result.stderr


@pytest.mark.parametrize("ends", [True, False])
def test_a_pipe_is_read_ahead_only_as_far_as_it_is_written(monkeypatch, ends):
    monkeypatch.setattr(lines, "_QUIET_SECONDS", 0.01)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        sink.write(b"one\r\n\ntwo\nthr")
        if ends:
            sink.close()
        typed = lines.Lines(source)
        if not ends:
            sink.write(b"ee\nfour")
            sink.close()
        found = typed.are_all_ahead, typed.ahead, list(typed.rest(contextlib.nullcontext))
    assert found == ((True, ["one", "two", "thr"], []) if ends else (False, ["one", "two"], ["three", "four"]))


def test_a_check_that_passes_wrongly_is_covered_by_its_limits():
    """The real table has more rows in one group than the model, by about the threshold."""
    sql, passed, missed = "SELECT count(*) FROM t WHERE tier = 'basic' AND active AND town = 'Aa' AND age >= 18", 0, 0
    like = survey().filter(survey()["active"]).slice(0, 1).to_pylist()[0] | {"tier": "basic", "town": "Aa", "age": 30}
    for extra in range(100, 900, 80):
        table = pa.concat_tables([survey(), pa.Table.from_pylist([like] * extra, survey().schema)])
        [row] = (session := emwem.live(released(), table, epsilon=1, **MANY)).ask(sql)
        passed += bool(session._passed)
        missed += not row["low"] <= by_duckdb(table, sql)[()] <= row["high"]
    assert 2 <= passed <= 8
    assert missed <= 1


def test_answers_go_on_from_the_model_when_the_budget_is_gone(caplog):
    doubled = pa.concat_tables([MOVED] * 3)
    session = emwem.live(released(), doubled, epsilon=0.3, **MANY)
    for age in range(5, 90):
        session.ask(f"SELECT town, count(*) FROM t WHERE age <= {age} AND joined > '2020-0{age % 9 + 1}-01' GROUP BY 1")
    assert session.updates_left == 0
    assert caplog.text.count("used up") == 1
    steps = len(session._accountant.steps)
    assert session.ask("SELECT count(*) FROM t WHERE active")[0]["basis"] != "checked"
    assert len(session._accountant.steps) == steps


def test_questions_from_several_threads_take_turns(monkeypatch):
    session = emwem.live(released(), MOVED, epsilon=1)
    examine, inside, most_inside = session._examine, [], []

    def slowly(*arguments):
        inside.append(None)
        time.sleep(0.02)
        most_inside.append(len(inside))
        inside.pop()
        return examine(*arguments)

    monkeypatch.setattr(session, "_examine", slowly)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(session.ask, [WRONG] * 4))
    assert most_inside == [1] * 4


def test_sessions_after_a_pure_release_compose_with_all_of_its_rho():
    receipt = Receipt.model_construct(
        epsilon=1.0, delta=0.0, threshold_delta=0.0, rho=0.01, rho_cap=0.5, steps=(), notes=(), note_details=()
    )
    session = Budget.within(0.5, 1e-9, thresholds=False)
    for _ in range(2):
        receipt = receipt.with_session(Fraction(1, 2), Fraction(1, 10**9), session, [])
    assert receipt.rho_cap == pytest.approx(0.5 + 2 * session.rho)
    assert receipt.epsilon == 2


def test_the_receipt_and_the_ledger_count_the_whole_session(tmp_path):
    command("budget", "init", ledger := tmp_path / "ledger", "--epsilon", 1, "--delta", 1e-6)
    release = released(epsilon=1)
    session = emwem.live(release, MOVED, epsilon=1, ledger=ledger)
    assert len(json.loads(command("budget", "show", ledger, "--json").stdout)["entries"]) == 1
    with pytest.raises(emwem.RefusedError):
        emwem.live(release, MOVED, epsilon=1, ledger=ledger)
    session.ask(WRONG)
    receipt = session.release().receipt
    assert receipt["rho"] == pytest.approx(release.receipt["rho"] + Budget.within(1, 1e-9, thresholds=False).rho)
    assert receipt["rho"] == pytest.approx(sum(step["rho"] for step in receipt["steps"]))
    assert receipt["delta"] == 2e-9
    spare = Fraction(2e-9) - Fraction(receipt["threshold_delta"])
    assert epsilon_for(Fraction(receipt["rho"]), spare) <= receipt["epsilon"] < 1.05 * math.sqrt(2)


def test_the_unit_of_privacy_is_the_releases():
    table = pa.table({"who": [str(row // 10) for row in range(4000)], "pet": ["cat", "dog"] * 2000})
    release = emwem.release(table, epsilon=100, person="who", max_rows=3)
    session = emwem.live(release, table, epsilon=100)
    assert session.ask("SELECT count(*) FROM t")[0]["estimate"] == pytest.approx(1200, abs=20)
    assert {step.sensitivity for step in session._accountant.steps} <= {3, 3 * 2**20}
    with pytest.raises(emwem.RefusedError, match="who"):
        emwem.live(release, table.drop_columns("who"), epsilon=1)


def test_another_table_is_refused_before_spending():
    with pytest.raises(emwem.RefusedError, match="'tier'"):
        emwem.live(released(), changed(tier=["tin"] * 20_000), epsilon=1)


def test_the_command_answers_each_line_and_outlives_a_typo(tmp_path):
    released().save(out := tmp_path / "out")
    pyarrow.csv.write_csv(MOVED, data := tmp_path / "t.csv")
    arguments = ["ask", out, "--live", data, "--epsilon", 1, "--json", "-o"]
    result = command(
        *arguments, tmp_path / "better", stdin=f"SELECT avg(aeg) FROM t\n\n{WRONG}\nSELECT count(*) FROM t\n"
    )
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert [{row["basis"] for row in answer} for answer in answers] == [set(), {"measured"}, {"measured"}]
    assert result.exit_code == 0
    assert "nearest is age" in result.stderr
    assert "Up to 2 answers" in result.stderr
    assert emwem.load(tmp_path / "better").receipt["sessions"][0]["checks"] == 0
    taken = command(*arguments, out, stdin=WRONG)
    assert (taken.exit_code, taken.stdout) == (2, "")
