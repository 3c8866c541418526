"""One release of a tree of tables, from many sides."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.command import emwem as command
from support.files import with_manifest
from support.hospital import SCHEMA, WARDS

import emwem
from emwem.coding.context import NO_TIME, Rows
from emwem.linked.cohort import cohort_of
from emwem.linked.population import Losses


def breaches(tables):
    """The keys, links and rules that do not hold."""
    patients, visits, tests, relatives = (tables[name] for name in ("patients", "visits", "tests", "relatives"))
    joined = visits.merge(patients, left_on="patient", right_on="id").merge(WARDS, on="ward")
    joined = joined.sort_values(["patient", "admitted"], kind="stable")
    kin = relatives[relatives.role == "next of kin"]["id"]
    checks = {
        "keys": patients["id"].is_unique and visits.visit.is_unique,
        "links": len(joined) == len(visits) and tests.visit.isin(visits.visit).all(),
        "stay": (joined.discharged >= joined.admitted).all(),
        "parent": (joined.admitted >= joined.joined).all(),
        "previous": not (joined.admitted < joined.groupby("patient").discharged.shift()).any(),
        "lookup": (joined.site_x == joined.site_y).all(),
        "count": sorted(kin) == sorted(patients["id"]) and relatives["id"].isin(patients["id"]).all(),
    }
    return [name for name, holds in checks.items() if not holds]


def test_keys_links_and_rules_hold(release, real):
    tables = release.synthetic()
    assert {name: list(table) for name, table in tables.items()} == {name: list(each) for name, each in real.items()}
    assert breaches(tables) == []
    assert tables["patients"]["id"].str.startswith("syn-").all()
    assert tables["wards"] is WARDS
    shuffled = tables | {"visits": tables["visits"].assign(patient=tables["visits"].patient.to_numpy()[::-1])}
    assert breaches(shuffled) == ["parent", "previous", "lookup"]


def statistics(tables):
    visits = tables["visits"].sort_values(["patient", "admitted"], kind="stable")
    before, smokers = visits.groupby("patient").shift(), tables["patients"].query("smoker == 'yes'")["id"]
    tests = tables["tests"].merge(visits, on="visit")
    return np.array(
        [
            len(visits) / 10_000,
            len(tests) / 10_000,
            visits.patient.isin(smokers).mean(),
            (visits.state == before.state)[before.state.notna()].mean(),
            (visits.admitted - before.admitted).dt.days.mean() / 200,
            (tests.state == "well").mean(),
            (tests[tests.state == "frail"].result == "high").mean(),
        ]
    )


def test_relationships_across_rows_and_tables_are_kept(release, real):
    truth, tables = statistics(real), release.synthetic()
    assert statistics(tables) == pytest.approx(truth, abs=0.07)
    unlinked = tables["visits"].assign(state=tables["visits"].state.sample(frac=1, random_state=0).to_numpy())
    assert (np.abs(statistics(tables | {"visits": unlinked}) - truth) > 0.14).sum() == 3


def test_drawn_contexts_are_those_that_the_curator_would_build(release):
    population, rng = release._published.population, np.random.default_rng(0)
    made = cohort_of(population, population.root.draw(300, rng), rng, losses := Losses()).finished()
    tree = {}
    for name, each in made.items():
        view, order = population.views[name], each.table.shape.order
        codes = each.rows[[view.columns[column] for column in each.table.codebook.modelled]]
        assert np.array_equal(codes, each.table.codebook.codes_of(each.values))
        times = order and np.where(each.values[order].blank, NO_TIME, each.values[order].units)
        tree[name] = Rows(codes, each.parents, times)
    assert losses.rows["tests"] == losses.rows["relatives"] == 0
    for name, each in made.items():
        agree = (population.views[name].context.rows(tree) == each.rows).mean(axis=1)
        for feature, share in zip(population.views[name].features, agree, strict=True):
            if feature.row != "own" and feature.name.endswith("discharged"):
                continue  # Siblings were drawn beside its value before the move. Children see the moved one.
            # Rules end a few histories of visits early, or move their ends.
            is_foreseen = feature.value in ("children", "start", "end", "after", "pace")
            assert share > 0.8 if is_foreseen else share == 1, feature.name
    assert len(made["visits"]) > 500


def test_the_files(folder, release):
    assert {path.name for path in folder.iterdir()} == {"synthetic", "receipt.json", "model.emwem", "report.html"}
    tables = {path.stem: pd.read_csv(path) for path in (folder / "synthetic").iterdir()}
    assert breaches(tables) == []
    assert set(tables["wards"].note) == {"'=beds"}
    receipt = json.loads((folder / "receipt.json").read_text(encoding="utf-8"))
    assert receipt == release.receipt
    assert (receipt["unit"], receipt["person"]["column"], receipt["public_tables"]) == ("person", "id", ["wards"])
    assert {name: each["rows"] for name, each in receipt["tables"].items()} | {"wards": 8} == {
        name: len(table) for name, table in tables.items()
    }
    assert 0.97 * receipt["rho_cap"] < sum(step["rho"] for step in receipt["steps"]) <= receipt["rho_cap"] * (1 + 1e-9)
    assert receipt["columns"]["tests.result"]["values"] == {"value": ["high", "low"], "source": "discovered"}
    assert "admitted &gt;= previous.discharged" in (folder / "report.html").read_text(encoding="utf-8")
    with pytest.raises(emwem.RefusedError, match="already holds a release"):
        release.save(folder)


def test_a_loaded_release_saves_and_samples_the_same(folder, release, tmp_path):
    loaded = emwem.load(folder)
    loaded.save(tmp_path / "again")
    for path in folder.rglob("*.*"):
        assert path.read_bytes() == (tmp_path / "again" / path.relative_to(folder)).read_bytes(), path.name
    assert all(isinstance(table, pa.Table) for table in loaded.synthetic().values())
    sample = release.sample(200, seed=3)
    assert len(sample["patients"]) == 200
    assert breaches(sample) == []
    assert loaded.sample(200, seed=3)["visits"]["state"].to_pylist() == list(sample["visits"].state)
    assert [len(table) for table in loaded.sample(0).values()] == [0, 0, 0, 0, 8]


def test_the_first_version_of_the_model_still_loads(tmp_path):
    loaded = emwem.load(Path(__file__).parent / "fixtures" / "version-1.emwem")
    for tables in (loaded.synthetic(), loaded.sample(400, seed=0)):
        assert breaches(frames := {name: table.to_pandas(date_as_object=False) for name, table in tables.items()}) == []
    # Terms are positions among features, so a change in their order would lose what the model knows.
    assert statistics(frames)[[2, 3, 6]] == pytest.approx([0.73, 0.87, 0.8], abs=0.12)
    assert loaded.ask("SELECT count(*) FROM patients")[0]["low"] > 2500
    loaded.save(tmp_path)


def test_the_commands_on_a_release(folder, tmp_path):
    assert command("sample", folder, "-n", 20, "-o", tmp_path / "more").exit_code == 0
    assert len(pd.read_csv(tmp_path / "more" / "patients.csv")) == 20
    for words, message in [
        (["sample", folder], "Name a folder"),
        (["sample", folder, "-o", folder / "synthetic"], "no empty folder"),
        (["sample", folder, "-o", tmp_path / "few", "--where", "smoker = 'no'"], "--where` does not yet work"),
        (["regress", folder, "state ~ ward"], "`regress`"),
        (["compare", folder / "synthetic", folder, "--target", "state"], "--target does not yet work"),
    ]:
        result = command(*words)
        assert result.exit_code == 2
        assert message in " ".join(result.stderr.split())
    with pytest.raises(emwem.RefusedError, match="live sessions do not yet work"):
        emwem.live(emwem.load(folder), folder / "synthetic" / "tests.csv", epsilon=1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda manifest: manifest.update(version=4), "newer than this emwem"),
        (lambda manifest: manifest["terms"][1].append([999]), "damaged"),
        (lambda manifest: manifest["shapes"][1].update(order="nothing"), "damaged"),
        (lambda manifest: manifest["shapes"][1]["lookups"][1].update(groups=[0]), "damaged"),
        (lambda manifest: manifest["shapes"][1].update(parent="tests"), "damaged"),
        (lambda manifest: manifest.update(public=["../wards"]), "damaged"),
    ],
)
def test_a_damaged_model_is_refused(folder, tmp_path, damage, message):
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.load(with_manifest(folder, tmp_path, damage))


def with_rule(table, rule):
    return {"tables": SCHEMA["tables"] | {table: SCHEMA["tables"][table] | {"rules": [rule]}}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["site,smoker"]}, "--keep does not yet work"),
        ({"target": "smoker"}, "--target does not"),
        ({"analyses": ["smoker ~ site"]}, "--analysis does not"),
        ({"method": "mwem", "delta": 0}, "--method does not"),
        ({"public": WARDS}, "--public does not"),
        ({"weight": "smoker"}, "--weight does not"),
        ({"person": "id"}, "Leave out --person"),
        ({"schema": with_rule("visits", "admitted > patients.jioned")}, 'nearest is "patients.joined"'),
        ({"schema": with_rule("visits", "previous.state <> 'dead'")}, "no label 'dead'"),
        ({"schema": with_rule("patients", "joined > previous.joined")}, "no column"),
        ({"schema": with_rule("patients", "(SELECT count(*) FROM tests) > 0")}, "no child of 'patients'"),
        ({"schema": with_rule("patients", "(SELECT max(admitted) FROM visits) > joined")}, "may count children"),
        ({"schema": with_rule("visits", "(SELECT count(*) FROM tests WHERE result = 'low') < 2")}, "declare"),
        ({"data": {"wards": WARDS.iloc[[0, 0]]}}, "blank or repeated"),
    ],
)
def test_refusals_cost_nothing(real, tmp_path, options, message):
    ledger, options = emwem.Ledger.create(tmp_path / "ledger", epsilon=2, delta=1e-6), dict(options)
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.release(real | options.pop("data", {}), **{"schema": SCHEMA, "epsilon": 1, "ledger": ledger} | options)
    assert ledger.statement()["entries"] == []
