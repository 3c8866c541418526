"""`emwem.plan`."""

import functools
import math
from typing import Any

from emwem import certificate
from emwem._checks import whole_number
from emwem.curator import PrivacyUnit
from emwem.curator.bounds import BOUNDS_SHARE
from emwem.discovery.budget import ColumnForecast, forecast
from emwem.errors import RefusedError
from emwem.privacy import Budget, checked_delta, checked_epsilon
from emwem.schema import ColumnSpec, Schema, SchemaLike
from emwem.schema.declared import any_schema, is_linked
from emwem.schema.spec import ORDERED_KINDS
from emwem.synthesis.moments import rho_for_moments
from emwem.synthesis.schedule import Schedule

VERSION = 1

_MAX_ROWS = 10**15
_ASSUMED_CAP = 8
"""In place of the cap that a release would buy from the rows."""
VISIBLE_SIGMAS = 3
"""Standard deviations of noise, below which a group cannot be told from an empty one."""


def plan(
    schema: SchemaLike,
    *,
    epsilon: float,
    rows: int,
    delta: float = 1e-9,
    person: str | None = None,
    max_rows: int | None = None,
    order: str | None = None,
) -> dict[str, Any]:
    """Where the budget of a release would go, and the noise that it would buy. It reads no data and spends nothing.

    Args:
        rows: About how many rows the table has, after any cap per person. If they are linked, how many people.

    Returns:
        What `emwem plan --json` prints.
    """
    declared, rows = any_schema(schema), whole_number("The number of rows", rows, 1, _MAX_ROWS)
    if order is not None or is_linked(declared):
        from emwem.diagnostics.linked_planning import plan_linked

        return plan_linked(declared, epsilon, delta, rows, (person, order, max_rows))
    if not declared.columns:
        raise RefusedError("A plan needs a schema that lists the columns. `emwem init` drafts one from the header.")
    unit = PrivacyUnit.of(declared, person, max_rows)
    is_assumed = unit.lacks_cap
    unit = unit.with_cap(_ASSUMED_CAP) if is_assumed else unit
    people = [] if unit.column is None else [unit.column]
    fitted = declared.for_table([*dict.fromkeys([*declared.columns, *people])], None, *people)
    budget = gaussian_budget(fitted, epsilon, delta)

    sigma = functools.partial(unit.sigma, budget)
    count_rho, columns = forecast(fitted, budget, rows, unit)
    discovering = count_rho + sum(column.rho for column in columns.values())
    certifying = certificate.reserved(budget).rho
    kept = sum(fitted.columns[name].by is not None for name in columns)
    ordered = sum(fitted.columns[name].kind in ORDERED_KINDS for name in columns) - kept
    matching = rho_for_moments(budget, unit, ordered, len(columns), rows)
    discovering += budget.rho * BOUNDS_SHARE * is_assumed
    left = budget.rho - discovering - matching - certifying
    by_norm = unit.typical_norm() / unit.sensitivity() if is_assumed else 1
    sizes, variances = [each.codes for each in columns.values()], [each.variance for each in columns.values()]
    schedule = Schedule.of(sizes, variances, rows, left, by_norm * sigma(left), kept)
    for at, rho in schedule.top_ups.items():
        variances[at] = 1 / (1 / variances[at] + 1 / sigma(rho) ** 2)
    stages = {
        "discovering": discovering,
        "selecting": schedule.rounds * schedule.selecting,
        "measuring": left - schedule.rounds * schedule.selecting,
        **({"matching": matching} if matching else {}),
        "certifying": certifying,
    }
    noise = by_norm * sigma(schedule.measuring)
    return {
        "version": VERSION,
        "epsilon": float(epsilon),
        "delta": float(delta),
        "rho": float(budget.rho),
        "unit": "row" if unit.person is None else "person",
        "max_rows": unit.sensitivity(),
        **({"max_rows_assumed": True} if is_assumed else {}),
        "rows": rows,
        "steps": [{"what": what, "rho": float(rho), "share": float(rho / budget.rho)} for what, rho in stages.items()],
        "rounds": schedule.rounds,
        "noise_per_cell": noise,
        "smallest_group": math.ceil(VISIBLE_SIGMAS * noise),
        "columns": {
            name: column_facts(fitted.columns[name], column, variance)
            for (name, column), variance in zip(columns.items(), variances, strict=True)
        },
    }


def column_facts(spec: ColumnSpec, column: ColumnForecast, variance: float) -> dict[str, Any]:
    return {
        "type": spec.kind,
        "rho": float(column.rho),
        "most_rho": float(column.max_rho),
        "codes": column.codes if column.threshold is None else None,
        "noise": math.sqrt(variance),
        "label_threshold": column.threshold,
    }


def gaussian_budget(schema: Schema, epsilon: float, delta: float) -> Budget:
    """What the default method would have to spend."""
    return forecast_budget(epsilon, delta, not schema.is_complete)


def forecast_budget(epsilon: float, delta: float, thresholds: bool) -> Budget:
    exact_epsilon, exact_delta = checked_epsilon(epsilon), checked_delta(delta)
    if exact_delta == 0:
        raise RefusedError("This forecasts Gaussian noise, which needs a delta above 0. The default is 1e-9.")
    return Budget.within(exact_epsilon, exact_delta, thresholds=thresholds)
