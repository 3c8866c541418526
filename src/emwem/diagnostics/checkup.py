"""`emwem.check`: the pass that a release starts with, and then a rehearsal of its discovery. It spends nothing."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emwem._places import selected
from emwem.coding.ordered import OrderedColumn
from emwem.coding.scale import Scale
from emwem.curator import PrivacyUnit, diagnosis
from emwem.curator.diagnosis import ColumnReport
from emwem.curator.misreadings import Misreadings
from emwem.curator.preflight import (
    Preflight,
    clamping,
    header_messages,
    likely_cause,
    misfits,
    open_fitted,
    refuse_unbounded,
    share,
    too_few_rows,
    unlisted,
)
from emwem.curator.profile import Profile
from emwem.curator.tipping import Tipping
from emwem.diagnostics.advice import MIN_SHARE, Advice, Level, add_misreadings, add_structure, declare_labels
from emwem.diagnostics.planning import gaussian_budget
from emwem.diagnostics.rehearsal import breaches, exact_types, rehearse, rehearsed_unit
from emwem.diagnostics.structure import decimals_of, round_bounds, sample_of
from emwem.discovery import label_thresholds
from emwem.discovery.column import LeftOut
from emwem.notes import by_cause
from emwem.privacy import Budget
from emwem.readers import CountedLabels, Irregularities, LabelCount, Table
from emwem.schema import Codebook, ColumnSpec, Schema, SchemaLike
from emwem.schema.declared import any_schema, is_linked

VERSION = 1

_EXAMPLES = 3
_EXAMPLE_LENGTH = 40
_RARE = "labels too rare to discover; declare `values` to keep them."


def check(
    data: Any,
    *,
    table: str | None = None,
    query: str | None = None,
    schema: SchemaLike = None,
    person: str | None = None,
    max_rows: int | None = None,
    order: str | None = None,
    epsilon: float = 1.0,
    delta: float = 1e-9,
    spark: str | None = None,
) -> dict[str, Any]:
    """What a release would misread, clamp, pool, cap or leave out. It spends nothing, and its result is confidential.

    The arguments are those of `release`. `epsilon` and `delta` say which budget to rehearse discovery with.

    Returns:
        What `emwem check --json` prints. `ok` is false if `release` would stop.
    """
    declared = any_schema(schema)
    if order is not None or is_linked(declared):
        from emwem.diagnostics.linked_checkup import check_linked
        from emwem.linked import opening

        private, request, _ = opening.opened(data, declared, person, order, max_rows, spark)
        return check_linked(private, request, declared, epsilon, delta)
    gaussian_budget(declared, epsilon, delta)
    unit = PrivacyUnit.of(declared, person, max_rows)
    opened, fitted = open_fitted(selected(data, table, query), declared, unit, spark)
    report = checkup(opened, fitted, unit, gaussian_budget(fitted, epsilon, delta))
    return report | {"epsilon": float(epsilon)}


def checkup(
    table: Table, schema: Schema, unit: PrivacyUnit, budget: Budget, rehearsed: Codebook | None = None
) -> dict[str, Any]:
    """`schema` is fitted to the table. One of several linked tables comes with its discovery `rehearsed`."""
    declared, unit = unit, rehearsed_unit(table, unit, budget)
    kept = unit.bounded(table)
    before = Preflight.of(kept, schema, find_people=unit.person is None)
    found = before.found
    refuse_unbounded(found)
    columns, rules = _rehearsed(kept, before, rehearsed or rehearse(table, schema, unit, budget).codebook)
    misread = Misreadings.of(kept, before)
    tipping = Tipping.by_schema(table, schema, unit.column)
    needed = {} if rehearsed else label_thresholds(schema, budget, declared)
    other_stops = tipping.stops + too_few_rows(declared.bounded(table), schema, needed)
    stops = before.stops() + other_stops

    advice = Advice(schema.model_copy(update={"person": declared.person}))
    for message in by_cause(before.table_stops() + other_stops):
        advice.add("stop", message)
    # What else is found of these columns follows from their being misread.
    explained = add_misreadings(advice, misread, {name: column.kind for name, column in columns.items()})
    for message in by_cause(before.of_totals() + tipping.warnings):
        advice.add("meaning", message)
    for message in found.messages():
        advice.add("loss", message)
    if declared.lacks_cap and found.capped_rows:
        advice.add("loss", f"A release would choose a cap of about {unit.sensitivity():,} rows per person.")
    for rule, rows in rules.items():
        if rows:
            text = f"Real rows that break the rule `{rule}`, as no synthetic row will: {rows:,}"
            advice.add("loss", text, share=rows / found.rows)
    others = {name: column for name, column in columns.items() if column.stops or name not in explained}
    kinds = {name: column.kind for name, column in others.items() if column.kind and not column.left_out}
    kinds |= {name: "category" for name in misread.codes if name in explained}
    sample = sample_of(kept, list(kinds))
    dates = {name: column.scale for name, column in others.items() if column.scale and kinds.get(name) == "date"}
    add_structure(advice, sample, kinds, dates)
    for name, column in others.items():
        column.advise(advice, name, found, sample.get(name))
    rare = [name for name, column in others.items() if column.fit.pooled > MIN_SHARE * found.rows]
    declare_labels(advice, kept, {name: schema.columns[name] for name in rare})
    return {
        "version": VERSION,
        "ok": not stops,
        "stops": stops,
        "rows": found.rows,
        "header": header_messages(table),
        "reader": {kind: count for kind, count in vars(found).items() if kind != "rows"},
        "findings": before.of_table() + tipping.warnings + misread.messages(),
        "unlisted": unlisted(table, schema, unit),
        "columns": {name: column.summary(found) for name, column in columns.items()},
        "rules": rules,
        "advice": advice.causes(),
        "schema_lines": advice.lines(),
        "schema": advice.whole_schema(),
    }


@dataclass(frozen=True)
class _Column:
    spec: ColumnSpec
    kind: str | None
    left_out: str | None
    """The reason."""
    stops: bool
    fit: ColumnReport
    examples: list[str]
    scale: Scale | None

    def summary(self, found: Irregularities) -> dict[str, Any]:
        fit = self.fit
        findings = [f"It would be left out: {self.left_out}."] if self.left_out else []
        if fit.unfit:
            findings.append(misfits(fit, found))
        if fit.clamped:
            findings.append(clamping(fit, self.spec, found.rows))
        if fit.pooled:
            findings.append(f"{share(fit.pooled, found.rows, 'cells')} hold {_RARE}")
        return {
            "type": self.kind,
            "left_out": self.left_out is not None,
            "stops": self.stops,
            **{status: getattr(fit, status) for status in ("blank", "clamped", "unfit", "pooled")},
            "examples": self.examples,
            "findings": findings,
        }

    def advise(self, advice: Advice, name: str, found: Irregularities, sample: Profile | None) -> None:
        def add(level: Level, text: str, cells: int, more: str = "") -> None:
            if cells:
                few = f"{cells:,} cell{'s' if cells > 1 else ''}"
                amount = f"{cells / found.rows:.1%}" if cells >= found.rows / 1000 else few
                advice.add(level, text, name, amount + more, cells / found.rows)

        fit = self.fit
        if self.left_out:
            advice.add("loss", f"Left out: {self.left_out}.", name)
        if fit.unfit:
            examples = f", such as {', '.join(map(repr, self.examples))}" if self.examples else ""
            add("stop" if self.stops else "loss", f"Cells do not fit. {likely_cause(fit, found)}", fit.unfit, examples)
        remedy = diagnosis.clamping_remedy(self.spec)
        add("loss", f"Cells lie beyond the bounds, and are clamped; {remedy}.", fit.clamped)
        add("loss", f"Cells hold {_RARE}", fit.pooled)
        if sample and self.kind in ("integer", "number") and fit.clamped > MIN_SHARE * found.rows:
            kind = self.spec.kind or ("number" if decimals_of(sample.numbers) else "integer")
            if bounds := round_bounds(sample):
                advice.declare(name, type=kind, **bounds)


def _rehearsed(kept: Table, before: Preflight, codebook: Codebook) -> tuple[dict[str, _Column], dict[str, int]]:
    """What would become of each column's cells, and the number of rows that break each rule."""
    schema = before.schema
    types = exact_types(kept, schema.columns)
    reasons = dict(codebook.left_out) | {name: why.reason for name, why in types.items() if isinstance(why, LeftOut)}

    # What a schema declares in full was judged already. The rest is judged by what the rehearsal found.
    tallies = {
        name: diagnosis.as_discovered(codebook.modelled[name], schema.columns[name])
        if name in codebook.modelled and schema.columns[name].needs_search and not before.stops_at(name)
        else diagnosis.as_declared(name, schema.columns[name])
        for name in before.fits
    }
    rules = breaches(codebook)
    unfit = [LabelCount(name, functools.partial(_unfit_cells, tally.cell_of)) for name, tally in tallies.items()]
    counts, examples = kept.tally([*tallies.values(), *rules.values()], unfit)

    columns = {}
    for name, counted, shown in zip(tallies, counts, examples, strict=False):
        spec = schema.columns[name]
        kind = codebook.kinds.get(name, spec.kind)
        fit = ColumnReport.of(counted, spec, kind)
        modelled = codebook.modelled.get(name)
        scale = modelled.scale if isinstance(modelled, OrderedColumn) else None
        columns[name] = _Column(spec, kind, reasons.get(name), before.stops_at(name), fit, _commonest(shown), scale)
    return columns, {text: int(count[0]) for text, count in zip(rules, counts[len(tallies) :], strict=True)}


def _unfit_cells(status_of: Callable[..., NDArray[np.integer]], cells: pa.Array) -> pa.Array:
    return pc.if_else(
        status_of(cells) >= diagnosis.CellStatus.OTHER_MARK, pc.utf8_slice_codeunits(cells, 0, _EXAMPLE_LENGTH), None
    )


def _commonest(found: CountedLabels) -> list[str]:
    order = pc.sort_indices(
        pa.table({"n": -found.counts, "label": found.labels}), [("n", "ascending"), ("label", "ascending")]
    )
    return list(found.labels.take(order[:_EXAMPLES]).to_pylist())
