"""The text of a file of totals as labels and counts, and what those declare about their columns."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from emwem._checks import nearest_hint
from emwem.coding.canonical import name_key
from emwem.coding.columns import truth_of
from emwem.coding.limits import MAX_SPIKES
from emwem.coding.numbers import read_numbers
from emwem.coding.text import Flags, Integers, fold, is_blank, strings, tidy
from emwem.errors import RefusedError
from emwem.schema import ColumnSpec, Schema
from emwem.schema.outline import check_rules

MAX_TOTAL = 10**11
_MARGINS = ("total", "totals", "grand total", "all", "(all)")
_NUMBER = r"(-?\d{1,15})(?:[.,]0+)?"
_BANDS = {
    rf"{_NUMBER}": lambda value: (value, value),
    rf"{_NUMBER} ?(?:-|\u2013|to) ?{_NUMBER}": lambda low, high: (low, high),
    rf"{_NUMBER} ?(?:\+|and over|or more)": lambda low: (low, None),
    rf"(?:<|under) ?{_NUMBER}": lambda end: (None, end - 1),
}
Band = tuple[int | None, int | None]


@dataclass(frozen=True, eq=False)
class Listed:
    """One table of totals, as it was written."""

    source: str
    labels: dict[str, pa.Array]
    """With "" for a blank."""
    counts: Integers

    @classmethod
    def of(cls, source: str, text: pa.Table, schema: Schema) -> Self:
        def refusal(message: str) -> RefusedError:
            return RefusedError(f"In {source}: {message}")

        known = {name_key(name): name for name in schema.columns}
        counted = [name for name in text.column_names if name_key(name) == "count"]
        others = [name for name in text.column_names if name not in counted]
        if len(counted) != 1 or not others:
            raise refusal("there must be a column `count`, and one or more of the table's columns.")
        labels = {}
        for given in others:
            name = given if given in schema.columns else known.get(name_key(given))
            if name is None or name in labels:
                raise refusal(
                    f"{given!r} is not a published column.{nearest_hint(given, schema.columns)} Rename or remove it."
                )
            cells = tidy(text[given].combine_chunks())
            blanks = is_blank(cells, schema.columns[name].missing_values or ())
            labels[name] = strings(
                ["" if blank else each for each, blank in zip(cells.to_pylist(), blanks, strict=True)]
            )
        # A count is whole, so a mark before its last three digits sets off thousands.
        counts = read_numbers(cells := text[counted[0]].combine_chunks(), "")
        if (bad := np.flatnonzero(~((counts >= 0) & (counts <= MAX_TOTAL) & (counts == np.rint(counts))))).size:
            row = describe({name: each[bad[0]].as_py() for name, each in labels.items()})
            raise refusal(f"the count for {row} is {cells[bad[0]].as_py()[:40]!r}. Give a whole number, 0 or more.")
        whole = cls(source, labels, counts.astype(np.int64)).without_margins(schema)
        if not 0 < whole.counts.sum() <= MAX_TOTAL:
            raise refusal(f"the counts must add up to between 1 and {MAX_TOTAL:,}.")
        return whole

    def without_margins(self, schema: Schema) -> Self:
        """Lines such as "Total" must be the sums of the others, and then say nothing more."""
        marks: dict[str, Flags] = {}
        for name, cells in self.labels.items():
            words = set(_MARGINS) - {label.casefold() for label in schema.columns[name].values or ()}
            marks[name] = np.array([each in words for each in fold(cells).to_pylist()], bool)
        inner = ~np.any(list(marks.values()), axis=0)
        texts = {name: np.array(cells.to_pylist(), object) for name, cells in self.labels.items()}
        for name, each in texts.items():
            # Spreadsheets write "Total" once, and leave the line's other cells empty.
            marks[name] |= (each == "") & ("" not in each[inner])
        sums: dict[tuple[str, ...], dict[tuple[str, ...], int]] = {}
        for at in np.flatnonzero(~inner):
            if (kept := tuple(name for name in texts if not marks[name][at])) not in sums:
                sums[kept] = {}
                for row in np.flatnonzero(inner):
                    key = tuple(texts[name][row] for name in kept)
                    sums[kept][key] = sums[kept].get(key, 0) + int(self.counts[row])
            if (added := sums[kept].get(tuple(texts[name][at] for name in kept), 0)) != self.counts[at]:
                raise RefusedError(
                    f"In {self.source}: {describe({name: each[at] for name, each in texts.items()})} has the count "
                    f"{self.counts[at]:,}, but the lines that it sums add up to {added:,}. Mend it or, if it is a "
                    "label like any other, list it among the column's `values`."
                )
        labels = {name: strings(each[inner].tolist()) for name, each in texts.items()}
        return type(self)(self.source, labels, self.counts[inner])


def describe(cell: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {label[:60]!r}" if label else f"a blank {name}" for name, label in cell.items())


def band_of(label: str) -> Band | None:
    """The least and greatest whole number of a label such as 7, 18-24, 65+ or under 5."""
    for pattern, ends in _BANDS.items():
        if found := re.fullmatch(pattern, label, re.IGNORECASE | re.ASCII):
            return ends(*map(int, found.groups()))  # type: ignore[no-any-return, operator]
    return None


def declared_by(tables: Sequence[Listed], schema: Schema) -> Schema:
    """The schema with what the totals make public: their columns' labels, or bounds and edges."""
    specs = dict(schema.columns)
    for name in dict.fromkeys(name for table in tables for name in table.labels):
        labels = [label for table in tables if name in table.labels for label in table.labels[name].to_pylist()]
        spec, filled = specs[name], [label for label in dict.fromkeys(labels) if label]
        if spec.kind not in (None, "category", "boolean", "integer") or spec.parent or spec.prefixes or spec.step:
            raise RefusedError(
                f'--totals cannot name {name!r}. It takes columns of labels or of type "integer", without `by`, '
                "`within`, `prefixes` or `step`."
            )
        if not filled:
            raise RefusedError(f"In the totals, the column {name!r} is empty. Fill it, or remove it.")
        facts = {"missing": "" in labels if spec.has_blanks is None else spec.has_blanks} | _facts(name, spec, filled)
        try:
            specs[name] = ColumnSpec.model_validate(spec.model_dump(exclude_defaults=True) | facts)
        except ValueError:
            raise RefusedError(f"The totals for {name!r} do not suit the schema, or pass its limits.") from None
    fitted = schema.model_copy(update={"columns": specs})
    check_rules(fitted.conditions(), specs)
    return fitted


def _facts(name: str, spec: ColumnSpec, labels: list[str]) -> dict[str, Any]:
    numbers = [int(label) for label in labels if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label)]
    is_count = len(numbers) == len(labels) and max(numbers) - min(numbers) <= MAX_SPIKES
    if spec.kind == "integer" or (spec.kind is None and is_count):
        return _bounds(name, spec, labels)
    if spec.kind is None and sorted(truths := truth_of(strings(labels)).tolist()) == [0, 1]:
        return {"type": "boolean", "values": labels if truths[0] == 0 else labels[::-1]}
    if spec.kind == "boolean" or spec.values is not None:
        return {}
    # Two tables may differ in letter case.
    distinct = dict(zip(fold(strings(labels[::-1])).to_pylist(), labels[::-1], strict=True))
    return {"type": "category", "values": sorted(distinct.values())}


def _bounds(name: str, spec: ColumnSpec, labels: list[str]) -> dict[str, Any]:
    bands = []
    for label in labels:
        if (band := band_of(label)) is None or (None not in band and band[0] > band[1]):  # type: ignore[operator]
            raise RefusedError(f"The totals give {name!r} the value {label!r}. Write a whole number, or as in 18-24.")
        bands.append(band)
    ends: dict[str, Any] = {}
    for key, given, own, pick in zip(
        ("min", "max"), (spec.min, spec.max), zip(*bands, strict=True), (min, max), strict=False
    ):
        if given is None and None in own:
            raise RefusedError(f"The totals for {name!r} have an open band. Declare its `{key}` in the schema.")
        ends[key] = pick(own) if given is None else given
    starts = itertools.chain.from_iterable((low, None if high is None else high + 1) for low, high in bands)
    edges = {*spec.edges, *(each for each in starts if each is not None and ends["min"] < each <= ends["max"])}
    if len(edges) > MAX_SPIKES:
        raise RefusedError(f"The totals cut {name!r} in over {MAX_SPIKES} places. Join some values into bands.")
    return {"type": "integer", "edges": sorted(edges), **ends}
