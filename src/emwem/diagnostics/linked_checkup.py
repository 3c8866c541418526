"""`emwem.check` on linked tables: each table's own checkup, and what became of its keys and links."""

import dataclasses
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from emwem.curator import PrivacyUnit
from emwem.curator.linked import ROWS
from emwem.curator.preflight import header_messages
from emwem.curator.private_tree import PrivateTree, members_of
from emwem.curator.unit import MAX_CAP
from emwem.diagnostics.advice import Level, toml_key
from emwem.diagnostics.checkup import VERSION, checkup
from emwem.diagnostics.planning import forecast_budget
from emwem.linked.describing import Described
from emwem.linked.files import full_name
from emwem.linked.synthesis import Request, discovered
from emwem.privacy import Accountant
from emwem.schema import Codebook, Person, Schema


def check_linked(
    private: PrivateTree, request: Request, declared: Schema, epsilon: float, delta: float
) -> dict[str, Any]:
    """The keys of a single table's report, with columns named as the receipt names them, and `tables`."""
    budget, found = forecast_budget(epsilon, delta, request.needs_thresholds), private.report(request.schemas)
    # Seeded, so that a check repeats. The result protects nobody, and is never published.
    described = discovered(private.curator(Accountant(budget, np.random.default_rng(0).bytes)), request)
    reports = {}
    for name, outline in request.outlines.items():
        unit = PrivacyUnit(Person(column=(outline.spec.link or outline.spec.key)[0], max_rows=MAX_CAP))
        reports[name] = checkup(
            members_of(private, name), outline.schema, unit, budget, _codebook(described, name, private)
        )

    def named(table: str, entries: Mapping[str, Any]) -> dict[str, Any]:
        return {full_name(table, column, private.is_flat): each for column, each in entries.items()}

    def placed(table: str, text: str) -> str:
        return text if private.is_flat else f"In table {table!r}: {text}"

    stops, advice = found.stops + found.tipping.stops, []
    for level, texts in (("stop", found.link_stops), ("loss", found.link_warnings)):
        advice += [{"level": level, "text": text, "columns": {}} for text in texts]
    for name, report in reports.items():
        for cause in report["advice"]:
            text = cause["text"] if cause["columns"] else placed(name, cause["text"])
            advice.append(cause | {"text": text, "columns": named(name, cause["columns"])})
    keys = {name: {*outline.spec.key, *outline.spec.link} for name, outline in request.outlines.items()}
    return {
        "version": VERSION,
        "ok": not stops,
        "stops": stops,
        "rows": sum(report["rows"] for report in reports.values()),
        "header": [placed(name, line) for name in reports for line in header_messages(members_of(private, name))],
        "tables": {
            name: dataclasses.asdict(each) | {"reader": reports[name]["reader"]} for name, each in found.links.items()
        },
        "findings": found.warnings + found.tipping.warnings,
        "unlisted": [
            full_name(name, column, private.is_flat)
            for name, report in reports.items()
            for column in report["unlisted"]
            if column not in keys[name]
        ],
        "columns": {
            key: each for name, report in reports.items() for key, each in named(name, report["columns"]).items()
        },
        "rules": {rule: count for report in reports.values() for rule, count in report["rules"].items()},
        "advice": sorted(advice, key=lambda cause: get_args(Level).index(cause["level"])),
        "schema_lines": "".join(
            _lines(name, report["schema_lines"], private.is_flat) for name, report in reports.items()
        ),
        "schema": _suggested(declared, private, reports).to_toml(),
        "epsilon": float(epsilon),
    }


def _codebook(described: Described, name: str, private: PrivateTree) -> Codebook:
    if not private.is_flat:
        return described.tables[name].codebook
    people, rows = (table.codebook for table in described.tables.values())
    return replace(rows, columns=people.columns + rows.columns, left_out={**people.left_out, **rows.left_out})


def _lines(table: str, lines: str, is_flat: bool) -> str:
    return lines if is_flat else f"\n{lines}".replace("\n[columns.", f"\n[tables.{toml_key(table)}.columns.")[1:]


def _suggested(declared: Schema, private: PrivateTree, reports: Mapping[str, Mapping[str, Any]]) -> Schema:
    whole = tomllib.loads(declared.to_toml())
    for name, report in reports.items():
        spec, columns = private.specs[name], tomllib.loads(report["schema"]).get("columns", {})
        own = {column: facts for column, facts in columns.items() if column not in spec.lookups}
        (whole if private.is_flat else whole["tables"][name])["columns"] = own
    if private.is_flat:
        spec, most = private.specs[ROWS], {"max_rows": private.max_rows} if private.max_rows else {}
        whole["person"] = {"column": spec.link[0], "order": spec.order, **most}
    return Schema.from_dict(whole)
