"""The one pass over the rows that decides whether a release may start.

The decision looks at true counts, so it is outside the guarantee. It is for the steward's eyes, and changes nothing in
a release that goes ahead.
"""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from emwem._checks import nearest_hint
from emwem.coding.canonical import NESTED
from emwem.coding.columns import LabelColumn, Verdict
from emwem.coding.fine_forms import FINE_FORMS, Detail
from emwem.coding.forms import Form
from emwem.coding.ordered import Modelled
from emwem.coding.requests import FormOf, TextLabel
from emwem.coding.text import Integers
from emwem.curator.diagnosis import ColumnReport, as_declared, clamping_remedy, rows_of_totals
from emwem.curator.recurrence import sampled_ids
from emwem.curator.unit import PrivacyUnit
from emwem.errors import RefusedError
from emwem.notes import by_cause, log
from emwem.readers import CellCount, CountedLabels, Irregularities, LabelCount, Table, open_table
from emwem.readers.delimited import MAX_JOINED_LINES
from emwem.schema import ColumnSpec, Schema
from emwem.schema.declared import computed_in, for_header
from emwem.schema.spec import ORDERED_KINDS
from emwem.schema.storage import names_a_code

MAX_UNFIT = 0.05

_MAX_SHOWN = 10
_MAX_ROWS_SEARCHED = 1_000_000
"""A longer table is not searched for a column that can be found, as each look takes a pass."""
_NEARLY = 0.8
"""A count below this share of its threshold is over a standard deviation short."""
_BYTES_A_CELL = 4
"""Of a short value and its comma, and its code in the model file."""
_SHIFTED = "a separator or a decimal comma is not quoted, which shifts the cells after it; quote such cells"


@dataclass(frozen=True)
class Preflight:
    schema: Schema
    found: Irregularities
    fits: dict[str, ColumnReport]
    totals: int
    sampled: list[CountedLabels]
    """What `sampled_ids` counted, if it was asked for."""

    @classmethod
    def of(cls, table: Table, schema: Schema, find_people: bool = False) -> "Preflight":
        """`table` is capped already, and `schema` is fitted to it."""
        specs = {name: spec for name, spec in schema.columns.items() if spec.kind != "id"}
        tallies = [as_declared(name, spec) for name, spec in specs.items()]
        ids = sampled_ids(table) if find_people else []
        (totals, *counts), sampled = table.tally([rows_of_totals(table.names[0]), *tallies], ids)
        fits = {
            name: ColumnReport.of(statuses, specs[name], specs[name].kind)
            for name, statuses in zip(specs, counts, strict=True)
        }
        return cls(schema, table.irregularities(), fits, int(totals[0]), sampled)

    def stops_at(self, name: str) -> bool:
        return self.fits[name].unfit > MAX_UNFIT * self.found.rows

    def stops(self) -> list[str]:
        """The reasons not to spend budget on this table as it is."""
        return self.table_stops() + [self._misfits(name) for name in self.fits if self.stops_at(name)]

    def table_stops(self) -> list[str]:
        found, stops = self.found, []
        rows = found.rows + found.blank_person_rows + found.capped_rows
        if not rows:
            stops.append("The table has no rows.")
        if 2 * found.blank_person_rows > rows:
            stops.append(
                f"{share(found.blank_person_rows, rows, 'rows')} name no person, and would be dropped. "
                "Likely cause: the person column is the wrong one, or is filled in each person's first row only."
            )
        if found.long_rows > MAX_UNFIT * rows:
            stops.append(
                f"{share(found.long_rows, rows, 'rows')} have more cells than the header. Likely cause: {_SHIFTED}."
            )
        return stops + quote_stops(found)

    def of_table(self) -> list[str]:
        return self.found.messages() + self.of_totals()

    def of_totals(self) -> list[str]:
        # Everybody has a part in such a row, so each person would move more counts than the noise allows for.
        remedy = "delete them: the guarantee assumes that no row depends on others"
        return [f"Rows that look like totals, read as people ({remedy}): {self.totals:,}"] if self.totals else []

    def warnings(self) -> list[str]:
        """What is mended by a fixed rule, and is no reason to stop."""
        lines = self.of_table()
        for name, fit in self.fits.items():
            if fit.unfit and not self.stops_at(name):
                lines.append(self._misfits(name))
            spec = self.schema.columns[name]
            if fit.clamped and spec.min is None and spec.max is None and spec.places is None and spec.kind != "integer":
                huge = share(fit.clamped, self.found.rows, "cells")
                lines.append(f"Column {name!r}: {huge} are infinite or huge. Infinite and rare ones are clamped.")
            elif fit.clamped:
                lines.append(f"Column {name!r}: {clamping(fit, spec, self.found.rows)}")
        return lines

    def _misfits(self, name: str) -> str:
        return f"Column {name!r}: {misfits(self.fits[name], self.found)}"


def quote_stops(found: Irregularities) -> list[str]:
    """One person's quote can pair with another's, and hide the rows between them."""
    remedy = (
        "Remove the stray quotes, or export the table with a CSV writer. If the cells are real, save it as Parquet or "
        f".xlsx: --force reads them as several rows if they pass {MAX_JOINED_LINES} lines or their row is ragged."
    )
    if found.joined_rows:
        return [f"Quoted cells that span lines which look like whole rows: {found.joined_rows:,}. {remedy}"]
    # In one column any line looks like a row, so only their being usual shows that such cells are real.
    are_usual = found.wrapped_rows > max(2, MAX_UNFIT * found.rows) and not found.stray_quotes
    if found.wrapped_rows and not are_usual:
        return [
            f"Quoted cells that span lines, perhaps rows between two stray quotes: {found.wrapped_rows:,}. {remedy}"
        ]
    return []


def refuse_unbounded(found: Irregularities) -> None:
    """Refuses, even if forced, a table in which one person's row decides how many other rows there are."""
    if found.last_blanks:
        raise RefusedError(
            "Confidential: this sheet has one column, and blank rows just above its last row. A sheet ends at its last "
            "cell, so that one person decides whether they count. Write NA in the blank cells, or add a second column."
        )


def too_few_rows(table: Table, schema: Schema, thresholds: Mapping[str, int]) -> list[str]:
    """A reason to stop, if discovery is unlikely to find any of the columns that have these label `thresholds`."""
    rows = table.irregularities().rows
    if not rows or not thresholds:
        return []
    if rows > max(_MAX_ROWS_SEARCHED, 50 * max(thresholds.values())):
        return []
    for name, threshold in thresholds.items():
        spec, blanks = schema.columns[name], schema.columns[name].missing_values or ()
        shapes = CellCount((name,), FormOf(name, blanks).cell_of, FINE_FORMS)
        [forms], [labels] = table.tally([shapes], [LabelCount(name, TextLabel(name, blanks).label_of, 2)])
        # Numbers and dates are found by their range, which takes about as many rows as a label does.
        may_be_ordered = spec.kind in ORDERED_KINDS or (spec.kind is None and not names_a_code(name))
        codes = forms[[Detail.LETTERED, Detail.LIST, Detail.LONG]].sum()
        values = forms[Form.WHOLE :].sum() - codes if may_be_ordered else 0
        if max(labels.counts.max(initial=0), values) >= _NEARLY * threshold:
            return []
    which = f"Column {name!r} is unlikely" if len(thresholds) == 1 else "No column is likely"
    return [
        f"{which} to be found in the noise: a label needs about {min(thresholds.values()):,} of the {rows:,} rows. "
        "Declare labels and bounds in a schema, lower any --max-rows, or raise epsilon."
    ]


def too_little_room(rows: int, schema: Schema, free_bytes: int | None) -> list[str]:
    needed = rows * len(schema.columns) * _BYTES_A_CELL
    if free_bytes is None or needed <= free_bytes:
        return []
    return [
        f"The release needs about {needed / 1e6:,.1f} MB, and its disk has {free_bytes / 1e6:,.1f} MB free. "
        "Make room, or choose another place."
    ]


def open_fitted(
    data: object, schema: Schema, unit: PrivacyUnit, spark: str | None, likely: Sequence[str] = ()
) -> tuple[Table, Schema]:
    """The table, and the schema checked against its header."""
    listed = [name for name, spec in schema.columns.items() if spec.computed is None]
    weight = unit.weight.column if unit.weight else None
    expected = list(dict.fromkeys([*listed, *filter(None, [unit.column, weight])])) if listed else list(likely) or None
    table = open_table(data, encoding=schema.encoding, expected_columns=expected, spark_master=spark)
    schema = for_header(schema, table.names)
    return table, fitted_to(table, schema, unit)


def fitted_to(table: Table, schema: Schema, unit: PrivacyUnit) -> Schema:
    if (weight := unit.weight.column if unit.weight else None) is not None:
        schema = without_weight(schema, weight, table.names)
    fitted = schema.for_table([name for name in table.names if name != weight], person_column=unit.column)
    read = [
        name
        for name in table.names
        if name in (unit.column, weight) or (name in fitted.columns and fitted.columns[name].kind != "id")
    ]
    # To leave such a column out unasked would publish its type, which one person's list or key can decide.
    if nested := [repr(name) for name in read if table.storage.get(name) == NESTED]:
        raise RefusedError(
            f"Columns of structs, lists or maps cannot be read: {', '.join(nested)}. Flatten them into fields that "
            "you name in advance, drop them, or list the other columns in a schema."
        )
    return fitted


def without_weight(schema: Schema, weight: str, names: Sequence[str]) -> Schema:
    if weight not in names:
        raise RefusedError(f"--weight names {weight!r}, and the table has no such column.{nearest_hint(weight, names)}")
    others = {name: spec for name, spec in schema.columns.items() if name != weight}
    if len(names) == 1 or (schema.columns and not others):
        raise RefusedError("There is nothing to publish but the weights. List another column.")
    try:
        return Schema(**(dict(schema) | {"columns": others})) if weight in schema.columns else schema
    except RefusedError:
        raise RefusedError(f"{weight!r} holds the weights, so no rule or other column may name it.") from None


def check_fits(table: Table, columns: Sequence[Modelled]) -> list[str]:
    """The reasons not to take this table for the one that a release with these columns was made from."""
    # A pooled label is there to take the cells that fit no other.
    columns = [each for each in columns if not (isinstance(each, LabelColumn) and each.pooled is not None)]
    verdicts, _ = table.tally([CellCount(c.sources, functools.partial(_verdicts, c), len(Verdict)) for c in columns])
    if not table.irregularities().rows:
        return ["the table has no rows"]
    return [
        f"in column {column.name!r}, {share(counts[Verdict.UNFIT], counts.sum(), 'cells')} do not fit the release"
        for column, counts in zip(columns, verdicts, strict=True)
        if counts[Verdict.UNFIT] > MAX_UNFIT * counts.sum()
    ]


def _verdicts(column: Modelled, *cells: pa.Array) -> Integers:
    return column.read(*cells).verdicts


def refusal(stops: list[str]) -> str:
    stops = by_cause(stops)
    more = [f"There are {len(stops) - _MAX_SHOWN:,} more."] if len(stops) > _MAX_SHOWN else []
    advice = "Mend the table or the schema (`emwem check` shows more, for free), or go on with --force."
    return "\n".join(
        ["Confidential: the budget would be wasted, so nothing was spent.", *stops[:_MAX_SHOWN], *more, advice]
    )


def header_messages(table: Table) -> list[str]:
    return table.header_place.messages(table.names) if table.header_place else []


def show_header(table: Table) -> None:
    messages = header_messages(table)
    for message in messages:
        log.log(logging.WARNING if len(messages) > 1 else logging.INFO, "%s", message)


def unlisted(table: Table, schema: Schema, unit: PrivacyUnit) -> list[str]:
    """The columns that a schema leaves out. They come from the header, so they are public."""
    used = (*schema.columns, *computed_in(schema), unit.column, unit.weight and unit.weight.column)
    return [name for name in table.names if name not in used]


def misfits(fit: ColumnReport, found: Irregularities) -> str:
    return f"{share(fit.unfit, found.rows, 'cells')} do not fit. {likely_cause(fit, found)}"


def likely_cause(fit: ColumnReport, found: Irregularities) -> str:
    commonest = next(iter(fit.causes.values()))
    causes = [cause for cause, cells in fit.causes.items() if 4 * cells >= commonest][:2]
    # A shifted row spoils one cell of each later column, so like counts point to it.
    if fit.unfit / 2 <= found.long_rows <= 4 * fit.unfit:
        causes = [_SHIFTED, causes[0]]
    return f"Likely cause: {'. Or else '.join(causes)}."


def clamping(fit: ColumnReport, spec: ColumnSpec, rows: int) -> str:
    return f"{share(fit.clamped, rows, 'cells')} lie beyond the bounds, and are clamped; {clamping_remedy(spec)}."


def share(part: int, whole: int, things: str) -> str:
    percent = f"{part / whole:.1%}" if 2000 * part >= whole else "under 0.1%"
    return f"{part:,} of {whole:,} {things} ({percent})"
