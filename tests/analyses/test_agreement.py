"""Synthetic rows and samples give the coefficients that were measured, and stay rows that could have occurred."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from support.survey import SCHEMA, by_duckdb, released

import emwem
from emwem.analyses.design import Design
from emwem.analyses.fitting import fit
from emwem.analyses.formula import Formula
from emwem.analyses.results import Results, Target
from emwem.errors import RefusedError
from emwem.synthesis.agreeing import agreeing, blend
from emwem.synthesis.task import Outcome

FORMULAS = ("fee ~ age * town", "active ~ age + town", "poisson: age ~ town", "Surv(left - joined, active) ~ age")
SHIFT = 6
"""In standard errors: how far each made-up measurement lies from what the model gives."""


def fitted(text, table):
    design = Design.of(Formula.parse(text), released()._contents.codebook)
    return design, fit(design.family, design.of_table(table))


@functools.cache
def agreed(texts, shift=SHIFT):
    contents, measured = released()._contents, []
    for text in texts:
        design, own = fitted(text, released().synthetic())
        move = shift * own.covariance[-1] / own.standard_errors[-1]
        measured.append((design, own.solution + move, 1e-4 * own.covariance))
    before = Outcome(contents.model, contents.rows, (), (), (), contents.transport, contents.units)
    after = agreeing(contents.codebook, before, measured, np.random.default_rng(0))
    release = emwem.Release(replace(contents, rows=after.rows, units=after.units, analyses=after.analyses))
    return release, [estimate for _, estimate, _ in measured], after.notes


def error(text, table, wanted):
    """The worst, in standard errors of a table as long as the release's."""
    errors = fitted(text, released().synthetic())[1].standard_errors
    return np.max(np.abs(fitted(text, table)[1].coefficients - wanted) / errors)


def test_the_rows_give_every_family_its_coefficients_at_once():
    release, wanted, notes = agreed(FORMULAS)
    assert not notes
    for text, estimate in zip(FORMULAS, wanted, strict=True):
        assert error(text, release.synthetic(), estimate) < 0.5 < 5 < error(text, released().synthetic(), estimate)


def test_the_rows_keep_their_rules_and_their_counts():
    before, after = released().synthetic(), agreed(FORMULAS)[0].synthetic()
    for rule in SCHEMA["rules"]:
        assert by_duckdb(after, f"SELECT count(*) FROM t WHERE NOT ({rule.replace('left', 't.left')})") == {(): 0}
    for column in ("town", "active", "age // 20", "fee IS NULL"):
        old, new = (by_duckdb(each, f"SELECT {column}, count(*) FROM t GROUP BY 1") for each in (before, after))
        assert sum(abs(new.get(key, 0) - count) for key, count in old.items()) < 0.01 * len(before)
    assert len(after) == len(before)


@pytest.mark.parametrize("where", [None, "age > 20"])
def test_samples_of_a_reloaded_release_follow_too(tmp_path, where):
    text = "active ~ age"
    release, [wanted], _ = agreed((text,), 12)
    release.save(tmp_path / "out")
    loaded = emwem.load(tmp_path / "out")
    assert loaded.synthetic() == release.synthetic()
    sample = loaded.sample(40_000, seed=1, where=where)
    assert len(sample) == 40_000
    assert error(text, sample, wanted) < 3.5 < 8 < error(text, released().sample(20_000, seed=1, where=where), wanted)


def test_a_target_out_of_reach_is_noted():
    [note] = agreed(("fee ~ age",), 3000)[2]
    assert "could not be made to agree with 'fee ~ age'" in note.text


def test_the_blend_follows_the_better_evidence():
    design, own = fitted("fee ~ age * town", table := released().synthetic())
    gap = np.linalg.cholesky(own.covariance) @ np.resize([1.0, -1.0], len(design.terms))

    def followed(distance, noise):
        target = blend(
            design, design.of_table(table), len(table), own.solution + distance * gap, noise**2 * own.covariance
        )
        return np.median((target - own.solution) / (distance * gap))

    assert followed(20, 2) > 0.95
    assert followed(10, 20) < 0.3


def test_a_target_that_does_not_suit_its_formula_is_damage(tmp_path):
    damaged = Results(targets=(Target(formula="fee ~ age", values=(1.0,)),))
    emwem.Release(replace(released()._contents, analyses=damaged)).save(tmp_path / "out")
    with pytest.raises(RefusedError, match="damaged"):
        emwem.load(tmp_path / "out")
