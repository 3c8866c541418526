"""`check`, `plan`, `compare` and the certificate, on a tree."""

import json
import tomllib
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from support.command import emwem as command
from support.hospital import SCHEMA

import emwem
from emwem.curator.private_tree import PrivateTree
from emwem.linked.certifying import certified
from emwem.linked.published import Published
from emwem.privacy import Accountant, Budget


def test_check_finds_orphans_repeated_keys_and_unfit_cells(real):
    visits = real["visits"].assign(state=real["visits"].state.mask(real["visits"].visit < 9, "dead"))
    untidy = real | {
        "patients": pd.concat([real["patients"], real["patients"][:7]]),
        "visits": pd.concat([visits, visits[:5].assign(visit=range(-5, 0), patient=-1)]),
    }
    report = emwem.check(untidy, schema=SCHEMA, epsilon=8)
    assert report["ok"]
    assert (report["tables"]["patients"]["repeated_keys"], report["tables"]["visits"]["orphans"]) == (7, 5)
    assert report["columns"]["visits.state"]["unfit"] == 9
    assert (report["columns"]["tests.result"]["type"], report["unlisted"]) == ("category", [])
    assert any("link to no row of 'patients'" in cause["text"] for cause in report["advice"])
    assert emwem.Schema.from_dict(tomllib.loads(report["schema"])).tables["visits"].rules[0].startswith("admitted")
    json.dumps(report)


def test_check_stops_where_a_release_would(real, tmp_path):
    for name, table in (real | {"tests": real["tests"].assign(visit=-1)}).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (schema := tmp_path / "schema.toml").write_text(emwem.Schema.from_dict(SCHEMA).to_toml(), encoding="utf-8")
    for words in (["check"], ["release", "--epsilon", 1, "-o", tmp_path / "out"]):
        result = command(*words, tmp_path, "--schema", schema)
        assert result.exit_code == 2
        assert "link to no row of 'visits'" in " ".join(result.stderr.split())
    assert "relatives" in command("plan", "--schema", schema, "--epsilon", 1, "--rows", 3000).stdout


def test_check_and_plan_take_a_file_of_histories(real):
    options = {"person": "patient", "order": "admitted", "epsilon": 8}
    report = emwem.check(real["visits"].drop(columns="visit"), **options)
    assert (report["ok"], report["rows"]) == (True, len(real["visits"]))
    assert [each["type"] for each in report["columns"].values()][2:] == ["category", "category"]
    suggested = tomllib.loads(report["schema"])
    assert suggested["person"] == {"column": "patient", "order": "admitted"}
    assert list(emwem.plan(suggested, epsilon=1, rows=3000)["tables"]) == ["people", "rows"]


def test_the_plan_foresees_the_release(release):
    plan, receipt = emwem.plan(SCHEMA, epsilon=8, rows=3000), release.receipt
    shares = {step["what"]: step["share"] for step in plan["steps"]}
    assert sum(shares.values()) == pytest.approx(1)
    assert plan["rho"] == pytest.approx(receipt["rho_cap"])
    for what, purpose in [("selecting", "selection"), ("certifying", "certificate")]:
        spent = sum(step["rho"] for step in receipt["steps"] if step["purpose"] == purpose)
        assert shares[what] == pytest.approx(spent / receipt["rho_cap"], rel=0.25)
    assert emwem.plan(SCHEMA, epsilon=1, rows=3000)["noise_per_cell"] > 3 * plan["noise_per_cell"]


def test_compare_shows_a_broken_link(real, release, folder, tmp_path):
    made = release.synthetic()
    same = emwem.compare(made, release).summary
    assert (same["mean_tv"], same["tables"]["visits"]["rows"]["real"]) == (0, len(made["visits"]))
    unlinked = made["visits"].assign(state=made["visits"].state.sample(frac=1, random_state=0).to_numpy())
    visits = emwem.compare(made | {"visits": unlinked}, release).summary["tables"]["visits"]
    assert visits["errors"]["columns"] == 0
    assert visits["worst_pairs"][0] == {"columns": ["state", "previous state"], "tv": pytest.approx(0.5, abs=0.1)}
    assert 0 < emwem.compare(real, folder).summary["mean_tv"] < 0.15
    assert "With the parent" in command("compare", folder / "synthetic", folder, "-o", tmp_path / "page.html").stdout
    assert "CONFIDENTIAL" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_certificate_shows_a_broken_link(release, folder):
    published, receipt = release._published, release.receipt
    errors = {name: table["accuracy"]["banded_tv"] for name, table in receipt["tables"].items()}
    assert receipt["accuracy"]["banded_tv"]["estimate"] == max(each["estimate"] for each in errors.values()) < 0.2
    assert f"{errors['visits']['high']:.1%}" in (folder / "report.html").read_text(encoding="utf-8")

    def error(tables):
        """Of these rows, against the published ones as if they were real."""
        curator = PrivateTree.open(release.synthetic(), emwem.Schema.from_dict(SCHEMA)).curator(accountant)
        coded = curator.encoded({name: each.codebook.encoding for name, each in published.population.tables.items()})
        rows = Published(published.population, published.files, tables)
        return certified(coded, rows, accountant.budget.rho / 2, np.random.default_rng(0))["tests"].headline

    accountant, tests = Accountant(Budget(Fraction(100)), np.random.default_rng(0).bytes), published.tables["tests"]
    shuffled = tests.set_column(1, "result", tests["result"].take(np.random.default_rng(0).permutation(len(tests))))
    assert error(published.tables).high < 0.04 < 0.06 < error(published.tables | {"tests": shuffled}).low
