"""Measures the named analyses, and makes the synthetic rows agree with them."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from emwem.analyses.design import Design
from emwem.analyses.life_tables import measure_life_table, worth_curves
from emwem.analyses.named import Named
from emwem.analyses.regression import measure_regression
from emwem.analyses.results import Regression
from emwem.analyses.tuning import MAX_PILOT_ROWS
from emwem.curator import Curator
from emwem.errors import RefusedError
from emwem.notes import Note, NoteKind
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis.agreeing import agreeing, evidence_of
from emwem.synthesis.task import Outcome

_QUERIES_PER_FORMULA = 4
"""A formula takes several rounds of measurement, and its coefficients live in thin directions."""
_CURVES_SHARE = Fraction(1, 2)
"""Of a survival formula that has groups. Its hazard ratios get the rest."""


def split(named: Named, rho: Fraction) -> tuple[Fraction, Fraction]:
    """The parts of `rho` for all the queries, and for all the formulas."""
    weight = _QUERIES_PER_FORMULA * len(named.formulas)
    for_formulas = rho * Fraction(weight, max(1, weight + len(named.queries)))
    return (rho - for_formulas) * bool(named.queries), for_formulas


def with_formulas(
    curator: Curator, codebook: Codebook, named: Named, outcome: Outcome, rho: Fraction, rng: np.random.Generator
) -> Outcome:
    designs: dict[object, Design] = {}
    found: list[Regression] = []
    for formula in named.formulas:
        try:
            design = Design.of(formula, codebook)
            designs.setdefault(design.key, design)
        except RefusedError as error:  # Discovery is paid for by now, so the release goes on.
            found.append(Regression(formula=formula.text, family=formula.family, reason=str(error)))
    measured, life_tables = [], []
    if designs:
        drawn = _pilot_rows(codebook, outcome, rng)
        for design in designs.values():
            own, total = rho / len(designs), outcome.model.total
            for_curves = own * _CURVES_SHARE if design.terms else own
            groups = worth_curves(design, codebook, total, curator.sigma(for_curves))
            if groups and (table := measure_life_table(curator, groups, drawn, total, for_curves)):
                life_tables.append(table)
                own -= for_curves
            if own:
                found.append(measure_regression(curator, design, design.of_drawn(drawn), total, own, rng))
                measured.append((design, found[-1]))
    outcome = outcome.with_results(regressions=tuple(found), life_tables=tuple(life_tables))
    outcome = replace(outcome, notes=(*outcome.notes, *filter(None, map(_note_on, found))))
    return agreeing(codebook, outcome, [(design, *evidence_of(each)) for design, each in measured if each.terms], rng)


def _pilot_rows(codebook: Codebook, outcome: Outcome, rng: np.random.Generator) -> DrawnRows:
    """A table that was asked to be short is a poor sample of the model."""
    if outcome.rows.shape[1] < min(outcome.model.total, outcome.model.pool.shape[1]) / 2:
        return codebook.draw(outcome.model.pool, rng)
    codes = outcome.rows[:, :MAX_PILOT_ROWS]
    return (
        codebook.draw(codes, rng)
        if outcome.units is None
        else codebook.rows_of(codes, outcome.units[:, :MAX_PILOT_ROWS])
    )


def _note_on(found: Regression) -> Note | None:
    if found.reason is not None:
        return Note(NoteKind.ANALYSIS, f"The formula {found.formula!r} was not measured. {found.reason}")
    if lacking := found.limits.count(None):
        text = f"In {found.formula!r}, {lacking} of {len(found.terms)} terms have no limits. `emwem regress` says why."
        return Note(NoteKind.ANALYSIS, text)
    return None
