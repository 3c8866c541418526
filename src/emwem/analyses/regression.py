"""Measures a formula on the private table."""

import math
from fractions import Fraction

import numpy as np

from emwem.analyses import tuning
from emwem.analyses.design import Design
from emwem.analyses.intervals import Intervals, intervals
from emwem.analyses.newton import Measure, Newton
from emwem.analyses.pilot import Pilot
from emwem.analyses.results import Regression
from emwem.coding.design import Rows
from emwem.coding.equations import Parts, Probe
from emwem.coding.requests import Equations
from emwem.curator import Curator
from emwem.curator.moments import NoisySums
from emwem.sql.names import shortened

_SHARE_UNITS = 10**6
_EXTREME = "The numbers are too extreme to work with. Rescale them, or take their logs."


def obstacle(design: Design, rows: Rows) -> str | None:
    """Why a measurement cannot start from these synthetic rows, if so."""
    if not design.terms:
        return "The formula has no terms, and so no coefficients."
    if len(rows.y) < tuning.MIN_PILOT_ROWS:
        return "Almost no synthetic row has all the formula's values, so there is nothing to start from."
    if not (rows.y.any() if design.family == "cox" else np.ptp(rows.y)):
        return "The outcome never varies in the synthetic rows. Any events are too rare to be seen at this budget."
    return None


def is_hopeless(design: Design, rows: Rows, total: float, rho: float) -> bool:
    """Whether so small a budget is all but sure to give no limits, judging by the synthetic rows."""
    count = total * len(rows.y) / len(rows.kept)
    return count * math.sqrt(2 * rho) < max(tuning.MIN_PEOPLE, tuning.MIN_PEOPLE_PER_TERM * len(design.terms))


def measure_regression(
    curator: Curator, design: Design, rows: Rows, total: float, rho: Fraction, rng: np.random.Generator
) -> Regression:
    """Spends up to `rho`. `rows` are synthetic ones to start from, and `total` is the noisy count of real rows."""
    if reason := obstacle(design, rows):
        return Regression(formula=design.formula.text, family=design.family, reason=reason)

    def measure(probe: Probe, shares: Parts[float]) -> Parts[NoisySums | None]:
        # Just short of each share, so that errors of rounding cannot add up to more than the whole.
        rhos = Parts(*(rho * Fraction(max(0, int(share * _SHARE_UNITS) - 1), _SHARE_UNITS) for share in shares))
        return curator.equations(
            shortened(" ".join(design.formula.text.split())), Equations(design.matrix, probe), rhos
        )

    found = solved(design.family, rows, total, measure, 1 / math.sqrt(2 * rho), curator.unit.most_rows, rng)
    if found is None:
        return Regression(formula=design.formula.text, family=design.family, reason=_EXTREME)
    has_limits = [not reason for reason in found.reasons]
    limits = zip(found.estimates - found.margins, found.estimates + found.margins, strict=True)
    return Regression(
        formula=design.formula.text,
        family=design.family,
        event=design.event,
        terms=design.terms,
        estimates=tuple(each if ok else None for each, ok in zip(found.estimates, has_limits, strict=True)),
        limits=tuple(each if ok else None for each, ok in zip(limits, has_limits, strict=True)),
        reasons=tuple(reason or None for reason in found.reasons),
        noise=found.noise.tolist(),
        sampling=found.sampling.tolist(),
    )


def solved(
    family: str, rows: Rows, total: float, measure: Measure, sigma: float, max_rows: int, rng: np.random.Generator
) -> Intervals | None:
    """None if the arithmetic fails. That depends on noisy answers alone, and must not cost the steward the release."""
    try:
        with np.errstate(all="ignore"):
            newton = Newton(Pilot.of(family, rows, max(total, 1), sigma, rng), measure, sigma, max_rows)
            newton.run()
            found = intervals(newton)
    except (ArithmeticError, np.linalg.LinAlgError):
        return None
    numbers = (found.estimates, found.margins, found.noise, found.sampling)
    return found if all((np.abs(each) < 1e300).all() for each in numbers) else None
