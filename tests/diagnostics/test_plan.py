import json

import numpy as np
import pyarrow as pa
import pytest
from support.command import emwem as command
from support.weighted import SCHEMA, survey

import emwem

ROWS = 6000
COLUMNS = {
    "colour": {"values": ["red", "green", "blue"], "missing": False},
    "kids": {"type": "integer", "min": 0, "max": 5},
    "age": {"type": "integer", "min": 0, "max": 99},
    "fee": {"type": "number"},
    "town": {},
}


def test_the_plan_foretells_a_real_receipt():
    rng = np.random.default_rng(0)
    cells = {
        "who": np.arange(ROWS) // 2,
        "colour": rng.choice(["red", "green", "blue"], ROWS),
        "kids": rng.integers(6, size=ROWS),
        "age": rng.integers(100, size=ROWS),
        "fee": rng.lognormal(3, 1, ROWS).round(2),
        "town": rng.choice(["Ayr", "Ely"], ROWS),
    }
    table = pa.table({name: values.astype(str) for name, values in cells.items()})
    options = {"schema": {"columns": COLUMNS}, "epsilon": 4, "person": "who", "max_rows": 2}
    plan, receipt = emwem.plan(rows=ROWS, **options), emwem.release(table, **options).receipt

    def steps(prefix):
        return [step for step in receipt["steps"] if step["what"].startswith(prefix)]

    assert plan["rho"] == pytest.approx(receipt["rho"], rel=1e-3)
    assert sum(step["share"] for step in plan["steps"]) == pytest.approx(1)
    for name, facts in plan["columns"].items():
        foretold = facts["most_rho" if name == "fee" else "rho"]  # Its tail is long.
        assert foretold == pytest.approx(sum(step["rho"] for step in steps(f"{name}:")), rel=0.03)
    assert plan["columns"]["town"]["label_threshold"] == pytest.approx(steps("town: labels")[0]["threshold"], rel=0.02)
    [matching] = [step["rho"] for step in plan["steps"] if step["what"] == "matching"]
    chosen = [at for at, step in enumerate(receipt["steps"]) if step["what"] == "select a marginal"]
    later = [step for step in receipt["steps"][chosen[-1] + 1 :] if step["purpose"] in ("moments", "selection")]
    assert matching == pytest.approx(sum(step["rho"] for step in later), rel=1e-3)
    assert plan["rounds"] == pytest.approx(len(chosen), abs=1)
    for name in ("colour", "kids"):
        counts = [
            step for step in receipt["steps"][: chosen[0]] if step["what"] in (f"{name}: counts", f"measure {name}")
        ]
        precision = sum(1 / step["variance"] for step in counts)
        assert plan["columns"][name]["noise"] == pytest.approx(precision**-0.5, rel=0.02)
    noise = np.median([receipt["steps"][at + 1]["variance"] ** 0.5 for at in chosen])
    assert plan["noise_per_cell"] == pytest.approx(noise, rel=0.1)


def test_the_command(desk):
    schema = desk.file("s.toml", '[columns.a]\nvalues = ["x", "y"]\n[columns.b]')

    def plan(*options):
        return command("plan", "--schema", schema, "--epsilon", 1, "--rows", 50_000, *options)

    single = json.loads(plan("--json").stdout)
    triple = json.loads(plan("--json", "--person", "who", "--max-rows", 3).stdout)
    assert single == emwem.plan(schema, epsilon=1, rows=50_000)
    assert triple["columns"]["a"]["noise"] == pytest.approx(3 * single["columns"]["a"]["noise"])
    assert f"fewer than about {single['smallest_group']} rows" in plan().stdout
    assert [plan(*bad).exit_code for bad in (["--rows", 0], ["--epsilon", 0], ["--delta", 0])] == [2, 2, 2]
    with pytest.raises(emwem.RefusedError, match="emwem init"):
        emwem.plan(None, epsilon=1, rows=100)


COUNTS = "SELECT region, owner, count(*) FROM t GROUP BY region, owner"
STEERINGS = {
    "named": {"analyses": [COUNTS, "SELECT owner, avg(income) FROM t GROUP BY owner", "income ~ age"]},
    "kept": {"keep": ["region,owner"]},
    "weighted": {"analyses": [COUNTS], "weight": "w", "max_weight": 110},
}


@pytest.mark.parametrize("name", STEERINGS)
def test_a_release_at_the_epsilon_found_has_those_limits(name):
    real, options = survey(), STEERINGS[name]
    mean = real.w.mean() if "weight" in options else None
    found = emwem.plan(SCHEMA, rows=len(real), within=40, mean_weight=mean, **options)
    less = emwem.plan(SCHEMA, rows=len(real), epsilon=0.88 * found["epsilon"], mean_weight=mean, **options)
    assert found["margin"] <= 40 < less["margin"]
    assert sum(step["share"] for step in found["steps"]) == pytest.approx(1)
    answer = emwem.release(real, epsilon=found["epsilon"], schema=SCHEMA, **options).ask(COUNTS)
    # Other measurements of the same columns narrow the limits a little more.
    assert 20 < np.median([(each["high"] - each["low"]) / 2 / (mean or 1) for each in answer]) <= 41


def test_within_from_the_command(desk):
    schema = desk.file("s.toml", '[columns.a]\nvalues = ["x", "y"]\n[columns.b]')

    def plan(*options):
        return command("plan", "--schema", schema, "--rows", 50_000, *options)

    loose, tight = (json.loads(plan("--within", rows, "--json").stdout) for rows in (50, 25))
    assert 1.7 < tight["epsilon"] / loose["epsilon"] < 2.6
    assert f"Limits of 50 rows each way need epsilon {loose['epsilon']:g}." in plan("--within", 50).stdout
    assert json.loads(plan("--within", 50, "--weight", "w", "--json").stdout)["epsilon"] > 5 * loose["epsilon"]
    bad = [[], ["--within", 50, "--epsilon", 1], *(["--within", each] for each in (0, "nan", 1e-9))]
    bad += [["--within", 50, "--mean-weight", 3], ["--within", 50, "--keep", "a,c"]]
    assert {plan(*each).exit_code for each in bad} == {2}
