"""`emwem.plan` on linked tables. A release buys the lengths of histories from the rows, so here they are assumed."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import pyarrow as pa

from emwem import certificate
from emwem.curator import PrivacyUnit
from emwem.curator.linked import PEOPLE, ROWS
from emwem.diagnostics.planning import VERSION, VISIBLE_SIGMAS, column_facts, forecast_budget
from emwem.discovery.budget import discovery_share, forecast
from emwem.errors import RefusedError
from emwem.linked import tuning
from emwem.linked.describing import discovery_share_of
from emwem.linked.files import full_name
from emwem.linked.fitting import features_of, shares_of
from emwem.linked.learning import schedule_of
from emwem.linked.moments import for_child
from emwem.linked.opening import flat_columns
from emwem.linked.outline import Outline, flat_outlines
from emwem.linked.synthesis import Request
from emwem.privacy import Budget
from emwem.schema import Person, Schema
from emwem.schema.spec import ORDERED_KINDS
from emwem.synthesis.moments import rho_for_moments
from emwem.synthesis.schedule import Schedule

_ASSUMED_CHILDREN, _ASSUMED_KEYS = 4, 20
"""The rows of each parent, and of a public table."""


def plan_linked(
    declared: Schema, epsilon: float, delta: float, people: int, asked: tuple[str | None, str | None, int | None]
) -> dict[str, Any]:
    """The keys of a single table's plan, whose noise is that of the noisiest table, and `tables`."""
    outlines, is_flat = _outlines(declared, *asked), not declared.tables
    budget = forecast_budget(epsilon, delta, any(outline.needs_search for outline in outlines.values()))
    stages = dict.fromkeys(("selecting", "measuring", "matching"), 0.0)
    columns, tables = {}, dict[str, dict[str, Any]]()
    left = budget.rho - certificate.reserved(budget).rho - budget.rho * tuning.CONSTANTS_SHARE * is_flat
    lengths = dict[str | None, int]()
    for name, share in shares_of(outlines, left).items():
        outline, parent = outlines[name], outlines[name].spec.parent
        lengths[name] = length = 1 if parent is None else lengths[parent] * _ASSUMED_CHILDREN
        unit, rows = PrivacyUnit(Person(column="", max_rows=length)), people * length
        own = Budget(
            share * discovery_share_of(outline) / discovery_share(outline.schema), budget.delta / len(outlines)
        )
        counting, found = forecast(outline.schema, own, rows, unit) if outline.is_modelled else (Fraction(0), {})
        rho = share - counting - sum(each.rho for each in found.values())
        if parent is not None:
            rho -= share * (tuning.CAP_SHARE + tuning.SIZES_SHARE + tuning.GAPS_SHARE * bool(outline.spec.order))
        rho -= (matching := _for_moments(outline, Budget(share), length, rows, rho))
        stages["matching"] += float(matching)
        if parent is None:
            sizes = [each.codes for each in found.values()] or [1]
            variances = [each.variance for each in found.values()] or [math.inf]
            schedule = Schedule.of(sizes, variances, rows, rho, unit.sigma(budget, rho))
        else:
            signal = rows / (unit.typical_norm() * PrivacyUnit().sigma(budget, rho))
            schedule = schedule_of(features_of(name, outlines), signal, rho * (1 - tuning.ONE_WAY_SHARE))
        selecting = schedule.rounds * schedule.selecting
        stages["selecting"] += float(selecting)
        stages["measuring"] += float(rho - selecting)
        noise = unit.typical_norm() * PrivacyUnit().sigma(budget, schedule.measuring)
        tables[name] = {
            "rows": rows,
            "share": float(share / budget.rho),
            "rounds": schedule.rounds,
            "noise_per_cell": noise,
        }
        for column, each in found.items():
            columns[full_name(name, column, is_flat)] = column_facts(
                outline.schema.columns[column], each, each.variance
            )
    stages["certifying"] = float(certificate.reserved(budget).rho)
    steps = {"discovering": float(budget.rho) - sum(stages.values()), **stages}
    noise = max(table["noise_per_cell"] for table in tables.values())
    return {
        "version": VERSION,
        "epsilon": float(epsilon),
        "delta": float(delta),
        "rho": float(budget.rho),
        "unit": "person",
        "people": people,
        "children_assumed": _ASSUMED_CHILDREN,
        "rows": sum(table["rows"] for name, table in tables.items() if not is_flat or name == ROWS),
        "steps": [{"what": what, "rho": rho, "share": rho / float(budget.rho)} for what, rho in steps.items() if rho],
        "rounds": sum(table["rounds"] for table in tables.values()),
        "noise_per_cell": noise,
        "smallest_group": math.ceil(VISIBLE_SIGMAS * noise),
        "tables": tables,
        "columns": columns,
    }


def _for_moments(outline: Outline, budget: Budget, length: int, rows: int, at_hand: Fraction) -> Fraction:
    """As if the table were alone, and clipping by person just made up for its ancestors' columns."""
    specs = {name: spec for name, spec in outline.schema.columns.items() if spec.kind != "id"}
    own = sum(
        spec.kind in ORDERED_KINDS and spec.by is None and name != outline.spec.order for name, spec in specs.items()
    )
    unit = PrivacyUnit(Person(column="", max_rows=length))
    rho = rho_for_moments(budget, unit, own, max(2, len(specs)), rows, Fraction(1), at_hand)
    return rho if outline.spec.parent is None else for_child(rho, at_hand, 1 - 1 / length)[0]


def _outlines(declared: Schema, person: str | None, order: str | None, max_rows: int | None) -> Mapping[str, Outline]:
    """As a release would have them, but without rules, and with no column of a flat file found constant."""
    flat = flat_columns(declared, person, order, max_rows)
    if not (declared.columns or any(table.columns for table in declared.tables.values())):
        raise RefusedError("A plan needs a schema that lists the columns. `emwem init` drafts one from the headers.")
    if flat is not None:
        header = [*dict.fromkeys([*flat, *(name for name, spec in declared.columns.items() if not spec.computed)])]
        request = Request.of_flat(declared.model_copy(update={"rules": ()}), header, *flat, None)
        return flat_outlines(request.outlines[ROWS], (), PEOPLE, ())
    tables = {name: table.model_copy(update={"rules": ()}) for name, table in declared.tables.items()}
    headers, public = {}, {}
    for name, table in tables.items():
        listed = (column for column, spec in table.columns.items() if not spec.computed)
        headers[name] = [
            *dict.fromkeys([*table.key, *table.link, *filter(None, [table.order]), *table.lookups, *listed])
        ]
        if table.public:
            public[name] = pa.table({table.key[0]: [str(number) for number in range(_ASSUMED_KEYS)]})
    return Request.of_tree(declared.model_copy(update={"tables": tables}), headers, public).outlines
