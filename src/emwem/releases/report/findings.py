"""What `findings.jinja` shows: each named analysis, with its limits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from emwem.analyses import curves
from emwem.analyses.design import Design
from emwem.analyses.fitting import fit
from emwem.analyses.results import LifeTable, Regression
from emwem.analyses.tables import Table
from emwem.releases.contents import Contents
from emwem.releases.report.charts import Chart, survival_chart
from emwem.releases.report.page import number
from emwem.releases.writers import table_names

_MAX_ENTRIES = 40
_MAX_CURVES = 12
_FAMILIES = {
    "least_squares": ("Least squares", None),
    "logistic": ("Logistic regression", "Odds ratio"),
    "poisson": ("Poisson regression", "Rate ratio"),
    "cox": ("Proportional hazards", "Hazard ratio"),
}
_LARGEST_EXPONENT = 700


class _Term(NamedTuple):
    name: str
    estimate: str
    limits: str
    ratio: str
    synthetic: str
    verdict: str
    """What the limits say of the sign, or why there are none."""
    is_clear: bool
    strays: bool
    """Whether the synthetic rows give a value outside the limits."""


class _Formula(NamedTuple):
    text: str
    method: str
    event: str | None
    ratio: str | None
    terms: list[_Term]
    reason: str | None


class _Query(NamedTuple):
    text: str
    file: str
    groups: list[str]
    entries: list[tuple[list[str], str, str]]
    """The groups' values, the estimate and its limits."""
    more: int


class _Curves(NamedTuple):
    text: str
    charts: list[tuple[str, str, Chart]]
    more: int


class Findings(NamedTuple):
    formulas: Sequence[_Formula] = ()
    curves: Sequence[_Curves] = ()
    queries: Sequence[_Query] = ()

    @classmethod
    def of(cls, contents: Contents, synthetic: pa.Table, tables: Sequence[Table]) -> "Findings":
        """`tables` answer the named queries."""
        results = contents.analyses
        return cls(
            [_formula(each, contents, synthetic) for each in results.regressions],
            [_curves(each, contents, synthetic) for each in results.life_tables],
            list(map(_query, results.queries, table_names(len(tables)), tables)),
        )


def _formula(measured: Regression, contents: Contents, synthetic: pa.Table) -> _Formula:
    method, ratio = _FAMILIES.get(measured.family or "", ("", None))
    terms = []
    if measured.terms:
        design = Design.of(measured.parsed, contents.codebook)
        own = fit(design.family, design.of_table(synthetic)).coefficients.tolist()
        terms = list(map(_term, measured.rows(), measured.reasons, own))
    return _Formula(measured.formula, method, measured.event, ratio, terms, measured.reason)


def _term(row: tuple[str, float | None, float | None, float | None], reason: str | None, own: float) -> _Term:
    name, estimate, low, high = row
    synthetic = number(own if math.isfinite(own) else None)
    if estimate is None or low is None or high is None:
        return _Term(name, "—", "none", "—", synthetic, reason or "", is_clear=False, strays=False)
    verdict = "Above zero" if low > 0 else "Below zero" if high < 0 else "Cannot tell"
    ratio = number(math.exp(estimate)) if estimate < _LARGEST_EXPONENT and name != "Intercept" else "—"
    limits, is_clear = _between(low, high), not low <= 0 <= high
    return _Term(name, number(estimate), limits, ratio, synthetic, verdict, is_clear, strays=not low <= own <= high)


def _curves(table: LifeTable, contents: Contents, synthetic: pa.Table) -> _Curves:
    groups = list(curves.by_group(curves.points(table.formula, contents.codebook, [table], synthetic)))
    charts = [(name, "", survival_chart(name, numbers)) for name, numbers in groups[:_MAX_CURVES]]
    return _Curves(table.formula, charts, len(groups) - len(charts))


def _query(text: str, file: str, table: Table) -> _Query:
    header, rows = table
    at = header.index("estimate")
    entries = [
        (
            ["(blank)" if value is None else str(value) for value in row[:at]],
            _shown(row[at]),
            _between(*row[at + 1 : at + 3]),
        )
        for row in rows[:_MAX_ENTRIES]
    ]
    return _Query(text, file, header[:at], entries, len(rows) - len(entries))


def _shown(value: Any) -> str:
    """The least or the middle of some dates is a text."""
    return value if isinstance(value, str) else number(value)


def _between(low: Any, high: Any) -> str:
    if low is None or high is None:
        return f"at least {_shown(low)}" if low is not None else "none" if high is None else f"at most {_shown(high)}"
    return f"{_shown(low)} to {_shown(high)}"
