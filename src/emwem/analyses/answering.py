"""The answer of `regress`: a named formula's measurement, or else what the synthetic rows give."""

import math
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from emwem.analyses.design import Design
from emwem.analyses.fitting import fit
from emwem.analyses.formula import Formula
from emwem.analyses.results import Regression
from emwem.analyses.unnamed import UNNAMED, Support
from emwem.errors import RefusedError
from emwem.schema import Codebook

Coefficients = list[dict[str, Any]]


def design_of(text: str, family: str | None, codebook: Codebook, measured: Iterable[Regression]) -> Design:
    """Without a family, a formula has the one that it was named with."""
    design = Design.of(formula := Formula.parse(text, family), codebook)
    if not design.terms:
        raise RefusedError("The formula has no terms, and so no hazard ratios. For its curve, use `emwem survival`.")
    families = [each.family for each in measured if each.parsed.key == formula.key]
    if formula.family is None and families and design.family not in families:
        return Design.of(Formula.parse(text, families[0]), codebook)
    return design


def coefficients(
    design: Design, measured: Iterable[Regression], synthetic: pa.Table, support: Support | None
) -> Coefficients:
    """A dict for each term. One that has no limits says why, and has the synthetic rows' estimate."""
    found = next((each for each in measured if (each.parsed.key, each.family) == design.key), None)
    if found is None:
        supported = support.limits(design, synthetic) if support else [UNNAMED] * len(design.terms)
        entries = [
            _entry(term, None, None, each)
            if isinstance(each, str)
            else _entry(term, None, each, None) | {"basis": "moments"}
            for term, each in zip(design.terms, supported, strict=True)
        ]
    elif not found.terms:
        entries = [_entry(term, None, None, found.reason) for term in design.terms]
    else:
        entries = _in_order(list(map(_entry, found.terms, found.estimates, found.limits, found.reasons)), design)
    if any(entry["estimate"] is None for entry in entries):
        guesses = dict(zip(design.terms, fit(design.family, design.of_table(synthetic)).coefficients, strict=True))
        for entry in entries:
            if entry["estimate"] is None and math.isfinite(guess := guesses.get(entry["term"], math.nan)):
                entry["estimate"] = guess = float(guess)
                if entry["low"] is not None:
                    entry.update(low=min(entry["low"], guess), high=max(entry["high"], guess))
    return entries


def _entry(term: str, estimate: float | None, limits: tuple[float, float] | None, reason: str | None) -> dict[str, Any]:
    low, high = limits or (None, None)
    basis = "model" if limits is None else "measured"
    return {"term": term, "estimate": estimate, "low": low, "high": high, "basis": basis, "reason": reason}


def _in_order(entries: Coefficients, design: Design) -> Coefficients:
    """As the formula was asked, where b:a is a:b. If another order codes its labels otherwise, as it was measured."""
    by_parts = {tuple(sorted(entry["term"].split(":"))): entry for entry in entries}
    wanted = [tuple(sorted(term.split(":"))) for term in design.terms]
    if set(wanted) != set(by_parts) or len(by_parts) < len(entries):
        return entries
    return [by_parts[parts] | {"term": term} for parts, term in zip(wanted, design.terms, strict=True)]
