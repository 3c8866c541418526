"""Measures the named analyses, and makes the synthetic rows agree with them."""

from fractions import Fraction

import numpy as np

from emwem.analyses.named import Named
from emwem.curator import Curator
from emwem.schema import Codebook
from emwem.synthesis.task import Outcome

_QUERIES_PER_FORMULA = 4
"""A formula takes several rounds of measurement, and its coefficients live in thin directions."""


def split(named: Named, rho: Fraction) -> tuple[Fraction, Fraction]:
    """The parts of `rho` for all the queries, and for all the formulas."""
    weight = _QUERIES_PER_FORMULA * len(named.formulas)
    for_formulas = rho * Fraction(weight, max(1, weight + len(named.queries)))
    return rho - for_formulas, for_formulas


def with_queries(
    curator: Curator, codebook: Codebook, named: Named, outcome: Outcome, rho: Fraction, rng: np.random.Generator
) -> Outcome:
    return outcome


def with_formulas(
    curator: Curator, codebook: Codebook, named: Named, outcome: Outcome, rho: Fraction, rng: np.random.Generator
) -> Outcome:
    return outcome
