"""Measures survival curves on the private table."""

from collections.abc import Mapping
from fractions import Fraction

from emwem.analyses.curves import Groups, pieces_for
from emwem.analyses.design import Design
from emwem.analyses.results import LifeTable
from emwem.coding.columns import Drawn
from emwem.curator import Curator, HistogramRequest
from emwem.errors import RefusedError
from emwem.privacy import Purpose
from emwem.schema import Codebook
from emwem.sql.names import shortened

_MIN_GROUP_SIGMAS = 20
"""Several variables are more likely there to adjust for, so they get curves only if the mean group is this large."""


def worth_curves(design: Design, codebook: Codebook, total: float, sigma: float) -> Groups | None:
    """The groups of a named formula, if it gets curves beside its hazard ratios."""
    try:
        groups = Groups.of(design.formula, codebook)
    except RefusedError:
        return None
    return groups if len(groups.names) < 2 or total >= _MIN_GROUP_SIGMAS * sigma * groups.count else None


def measure_life_table(
    curator: Curator, groups: Groups, rows: Mapping[str, Drawn], total: float, rho: Fraction
) -> LifeTable | None:
    """The synthetic `rows` choose the pieces of time. If they cannot, nothing is spent."""
    if not (cuts := groups.cuts(rows, pieces_for(groups, total, curator.sigma(rho)))):
        return None
    text = groups.design.formula.text
    what = f"measure the curves of {shortened(' '.join(text.split()))}"
    [found] = curator.ask([HistogramRequest(what, groups.fates(cuts), rho, Purpose.ANALYSIS)])
    return LifeTable(
        formula=text,
        cuts=cuts,
        exposures=groups.exposures(rows, cuts),
        counts=tuple(found.counts.tolist()),
        sigma=found.sigma,
        max_rows=curator.unit.most_rows,
    )
