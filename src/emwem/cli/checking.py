"""The commands that prepare a schema, and spend nothing: init and check."""

import itertools
import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

import emwem
from emwem._places import selected
from emwem.cli import options
from emwem.cli.terminal import causes_lines, listed, say, show
from emwem.notes import by_cause

_LEVELS = {
    "stop": "What would stop a release",
    "meaning": "What changes the meaning of a release",
    "loss": "What would be lost",
    "hint": "What else a schema could keep",
}
_ABOUT_SCHEMA_LINES = (
    "# Lines to paste into a schema. They come from the real rows, and what a schema says becomes public, with",
    "# no protection. Keep only what a codebook or common knowledge confirms.",
    "# A schema publishes only the columns that it lists: -o FILE writes one with all of them.",
)


def init(
    data: options.Data,
    table: options.TableName = None,
    query: options.Query = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="SCHEMA", help="A .toml file. By default, stdout.")
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="The table is public: copy its types, labels and bounds.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Draft a schema from a header, or from a public table."""
    from emwem.diagnostics.drafts import draft_schema

    text = draft_schema(selected(data, table, query), public=public, out=out, overwrite=force)
    if public:
        say("This schema quotes the table's labels and extremes. Use it only if that table really is public.")
    if out is None:
        print(text, end="")
    else:
        say(f"Wrote {out}. Edit it, then run `emwem check` with --schema {out}.")


def check(
    data: options.Data,
    table: options.TableName = None,
    query: options.Query = None,
    schema: options.SchemaFile = None,
    person: options.PersonColumn = None,
    max_rows: options.MaxRows = None,
    order: options.OrderColumn = None,
    epsilon: Annotated[float, typer.Option(help="The budget to rehearse discovery with. None is spent.")] = 1.0,
    delta: options.Delta = 1e-9,
    spark: options.SparkMaster = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="SCHEMA", help="Write the schema with the suggested lines.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what a release would misread. Free and confidential."""
    from emwem.diagnostics.drafts import check_new, write_suggested

    if out is not None:
        check_new(out)
    report = emwem.check(
        selected(data, table, query),
        schema=schema,
        person=person,
        max_rows=max_rows,
        order=order,
        epsilon=epsilon,
        delta=delta,
        spark=spark,
    )
    if as_json:
        print(json.dumps(report))
    else:
        show(_check_lines(report))
    if out is not None:
        write_suggested(out, report["schema"])
        say(f"Wrote {out}. It holds facts from the real rows: delete those that are not public before you use it.")
    if not report["ok"]:
        stops = by_cause(report["stops"])
        raise emwem.RefusedError("\n".join(["Confidential: a release would stop before spending.", *stops]))


def _check_lines(report: dict[str, Any]) -> list[str]:
    lines = ["Confidential: this describes the real rows. Do not publish it.", ""]
    lines += [*report["header"], f"{report['rows']:,} rows would be read."]
    by_type = defaultdict(list)
    for name, facts in report["columns"].items():
        by_type["left out" if facts["left_out"] else facts["type"]].append(repr(name))
    for kind, names in by_type.items():
        lines += listed(names, f"  {kind}: ")
    lines += listed(map(repr, report["unlisted"]), "  not in the schema, so left out: ")
    for level, causes in itertools.groupby(report["advice"], key=lambda cause: cause["level"]):
        lines += ["", _LEVELS[level], *causes_lines(causes)]
    if report["schema_lines"]:
        lines += ["", *_ABOUT_SCHEMA_LINES, *report["schema_lines"].splitlines()]
    verdict = "A release would go ahead." if report["ok"] else "A release would stop."
    return [*lines, "", f"{verdict} What is not declared comes from one rehearsal at epsilon {report['epsilon']:g}."]
