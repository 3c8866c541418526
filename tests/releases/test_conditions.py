import dataclasses
import io
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.command import emwem as command
from support.survey import SCHEMA, by_duckdb, released, survey

import emwem
from emwem.marginals import Domain, Forbidden
from emwem.model import Model, Terms
from emwem.model.model import conditioned
from emwem.releases.contents import Sample


def one(table, expression, condition="TRUE"):
    return by_duckdb(table, f"SELECT {expression} FROM t WHERE {condition}")[()]


def without_terms():
    contents = released()._contents
    model = Model.of_rows(contents.model.domain, contents.rows, contents.model.total, contents.model.forbidden)
    return emwem.Release(dataclasses.replace(contents, model=model))


@pytest.mark.parametrize("make", [released, without_terms])
@pytest.mark.parametrize(
    "condition",
    [
        "tier = 'gold'",
        "fee IS NULL",
        "tier = 'royal' AND town IS NULL",
        "fee = 123.45 AND age = 20",
        "fee < -49",
        "\"left\" = '2020-05-17'",
        '"left" - joined > 900',
        "fee + age < -48",
        "tier = 'gold' OR age = 99 AND member IS NOT NULL",
    ],
)
def test_every_row_matches_and_obeys_the_rules(make, condition):
    rows = make().sample(500, seed=1, where=condition)
    rules = " AND ".join(f"({rule}) IS NOT FALSE" for rule in SCHEMA["rules"]).replace("left", '"left"')
    assert rows.num_rows == one(rows, "count(DISTINCT member)", f"({condition}) AND {rules}") == 500


@pytest.mark.parametrize(
    "condition",
    [
        "FALSE",
        "age < 3 AND age > 5",
        "age = 17.5",
        "age IS NULL",
        "age > 99",
        "age < 9 AND tier = 'plus'",
        "left < joined",
    ],
)
def test_the_impossible_is_refused(condition):
    with pytest.raises(emwem.RefusedError, match="No row can satisfy"):
        released().sample(5, where=condition)


@pytest.fixture(scope="module")
def plenty():
    return released().sample(250_000, seed=0)


@pytest.mark.parametrize(
    "condition", ["fee IS NULL", "fee BETWEEN 61 AND 64", "age IN (18, 88)", "fee < 1.6 * age", "age = 6 OR fee > 195"]
)
def test_rows_are_distributed_as_those_of_a_large_sample_that_match(plenty, condition):
    rows = released().sample(10_000, seed=2, where=condition)
    for value in ("age", "coalesce(fee, 0)", "(tier = 'plus')::int", "(town IS NULL)::int"):
        error = one(plenty, f"stddev({value}) / sqrt(least(count(*), 3000))", condition)
        assert one(rows, f"avg({value})") == pytest.approx(
            one(plenty, f"avg({value})", condition), abs=5 * error + 1e-3
        )


def test_a_rare_group_keeps_its_own_traits():
    release = emwem.release(survey().select(["tier", "town"]), epsilon=100)
    assert one(release.sample(2000, seed=3, where="tier = 'gold'"), "count(*)", "town = 'Cc'") > 1500


def test_a_rare_group_gets_new_rows_and_not_copies():
    assert one(released().sample(2000, seed=3, where="tier = 'gold'"), "count(DISTINCT (age, joined))") > 1900


def test_a_region_that_no_pool_row_reaches_has_the_exact_distribution():
    """Its two parts are a million times rarer than the pool can show, and no sweep leads from one to the other."""
    domain, rng = Domain(("a", "b", "c"), (2, 2, 2)), np.random.default_rng(0)
    terms = Terms.of(domain, [(0, 2), (1, 2)])
    theta = terms.zeros()
    terms.table(theta, (0,))[1], terms.table(theta, (1,))[1], terms.table(theta, (0, 2))[1, 1] = -20, -19.5, 2
    pool = np.vstack([np.zeros((2, 20_000)), rng.integers(2, size=20_000)]).astype(np.uint16)
    neither = Forbidden((0, 1), np.array([[True, False], [False, False]]))
    model = conditioned(Model.of_pool(terms, theta, pool, 1000, ()), {}, [neither], None, rng)
    a, _, c = model.draw(20_000, rng)
    exact = np.array([np.exp(0.5), np.exp(0.5), 1, np.exp(2)])
    assert np.bincount(2 * a + c) / 20_000 == pytest.approx(exact / exact.sum(), abs=0.03)


def test_independent_columns_stay_independent():
    rng = np.random.default_rng(0)
    table = pa.table({name: rng.integers(2, size=20_000) for name in "guv"})
    release = emwem.release(table, epsilon=100)
    for where in (None, "g = 1"):
        rows = release.sample(20_000, seed=1, where=where)
        u, v = (pc.cast(rows[name], pa.int8()).to_numpy() for name in "uv")
        assert abs(np.corrcoef(u, v)[0, 1]) < 0.04
        assert abs(np.corrcoef(u[1:], u[:-1])[0, 1]) < 0.04


@pytest.mark.parametrize(("condition", "warned"), [("tier = 'gold'", True), ("tier = 'plus'", False)])
def test_a_group_below_the_noise_gets_a_warning(caplog, condition, warned):
    release = released(epsilon=1, seed=2)
    caplog.clear()
    release.sample(10, where=condition)
    assert ("say little about the real group" in caplog.text) == warned


@pytest.mark.parametrize("where", [None, "active"])
@pytest.mark.parametrize("size", [0, 1, 100_003])
def test_there_are_exactly_as_many_rows_as_were_asked_for(size, where):
    assert released().sample(size, seed=5, where=where).num_rows == size


def test_rows_are_streamed_in_chunks(monkeypatch):
    monkeypatch.setattr("emwem.releases.contents._MAX_ROWS_AT_ONCE", 400)
    released().write_sample(file := io.BytesIO(), 1001, seed=5, where="fee > 2 * age")
    lines = file.getvalue().decode().splitlines()[1:]
    assert [line.split(",")[0] for line in lines] == [f"syn-{number}" for number in range(1, 1002)]
    assert len({line.partition(",")[2] for line in lines}) == 1001


def test_chunks_made_side_by_side_and_moved_in_blocks_are_those_made_one_by_one(monkeypatch):
    monkeypatch.setattr("emwem.releases.contents._MAX_ROWS_AT_ONCE", 400)
    sample = Sample.fresh(released()._contents, 2001, seed=5)
    assert sample.mover is not None
    one_by_one = [sample.chunk(number) for number in range(sample.chunks)]
    monkeypatch.setattr("emwem.transport.mover._ROWS_AT_ONCE", 150)
    assert list(sample) == one_by_one


def test_a_seed_gives_the_same_rows_in_another_process_with_other_threads(tmp_path):
    released().save(tmp_path)
    for where in ([], ["--where", "tier = 'gold' AND fee > 2 * age"]):
        arguments = ["sample", str(tmp_path), "-n", "200", "--seed", "5", *where]
        environment = os.environ | {"NUMBA_NUM_THREADS": "3"}
        other = subprocess.run([sys.executable, "-m", "emwem", *arguments], capture_output=True, env=environment)
        assert other.stdout.decode() == command(*arguments).stdout
        assert other.stdout.count(b"\n") == 201
    refused = command("sample", tmp_path, "--where", "age > 99", "-o", tmp_path / "none.csv")
    assert refused.exit_code == 2
    assert not (tmp_path / "none.csv").exists()


def test_a_few_days_out_of_a_bin_keep_their_hours():
    rng = np.random.default_rng(0)
    seen = np.datetime64("2020-01-01T09:00:00") + rng.integers(0, 900, 5000) * 86400 + rng.integers(0, 3600, 5000)
    release = emwem.release(pa.table({"seen": seen}), epsilon=20)
    rows = release.sample(500, seed=1, where="seen >= '2021-02-03' AND seen < '2021-02-05'")
    assert pc.sum(pc.equal(pc.hour(rows["seen"]), 9)).as_py() > 450
