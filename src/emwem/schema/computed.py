"""Columns that are worked out from each synthetic row. They are never read or modelled, so they cost no privacy."""

import graphlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from emwem.coding import dates
from emwem.coding.columns import LabelColumn, Published
from emwem.coding.limits import MAX_DECIMALS, MAX_UNITS
from emwem.coding.ordered import OrderedColumn
from emwem.coding.scale import Scale
from emwem.coding.text import Floats, defused, scalar, strings, to_arrow
from emwem.errors import RefusedError
from emwem.schema.spec import ColumnSpec
from emwem.sql import Formula, parse_formula
from emwem.sql.functions import rounded

_TYPES_OF = {
    "number": ("number", "integer", "duration"),
    "date": ("date", "datetime"),
    **{sort: (sort,) for sort in ("time", "category", "boolean")},
}
"""The types that a formula of each sort may be declared to have."""


class ComputedColumn(Published):
    role: Literal["computed"] = "computed"
    formula: str
    result: Literal["category", "boolean", "integer", "number", "date", "datetime", "time", "duration"]
    scale: Scale | None = None
    """None for labels, and for a number that keeps all its digits."""

    @property
    def kind(self) -> str:
        """What rules and queries see, and refuse."""
        return "computed"

    def typed(self, values: Floats, labels: Sequence[str]) -> pa.Array:
        """The formula's values in the column's type."""
        blank, scale = np.isnan(values), self.scale
        values = np.nan_to_num(values)
        if self.result == "boolean":
            return to_arrow(values == 1, blank)
        if self.result == "category":
            return strings(labels).take(to_arrow(values.astype(np.int64), blank))
        if scale is None or self.result == "number":
            return to_arrow(values + 0.0 if scale is None else rounded(values, scale.decimals), blank)
        if self.result == "datetime":
            values = np.clip(values, -MAX_UNITS, MAX_UNITS) * dates.DAY
        units = scale.rounded(np.floor(values) if self.result == "date" else rounded(values, scale.decimals))
        least, greatest = scale.limits
        units = units % (greatest + 1) if self.result == "time" else units
        blank |= (units < least) | (units > greatest)
        return scale.typed(np.where(blank, least, units).astype(np.int64), blank)

    def format(self, values: pa.Array) -> pa.Array:
        text = values.cast(pa.string()) if self.scale is None or self.result == "number" else None
        if self.scale is not None:
            units = self.scale.untyped(values)
            fixed = self.scale.format_units(units)
            text = fixed if text is None else pc.if_else(to_arrow(np.abs(units) <= MAX_UNITS), fixed, text)
        return pc.if_else(values.is_null(), scalar(""), defused(text) if self.result == "category" else text)

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"type": self.result, "computed": self.formula}
        if self.scale is not None and self.result != "integer":
            facts |= {"format": self.scale.format} if self.scale.has_format else {"decimals": self.scale.decimals}
        return self._marked(facts)


def _parsed(name: str, text: str, kinds: Mapping[str, str], labels: Mapping[str, Collection[str]]) -> Formula:
    try:
        return parse_formula(text, kinds, labels)
    except RefusedError as error:
        raise RefusedError(f"In the formula of {name!r}: {error}") from None


def in_order(formulas: Mapping[str, str], names: Collection[str]) -> list[str]:
    """The computed columns, each after those that it is worked out from. `names` are all that a formula may use."""
    kinds = dict.fromkeys([*names, *formulas], "unknown")
    needs = {name: [each.name for each in _parsed(name, text, kinds, {}).columns] for name, text in formulas.items()}
    try:
        return [name for name in graphlib.TopologicalSorter(needs).static_order() if name in formulas]
    except graphlib.CycleError as error:
        cycle = " from ".join(map(repr, reversed(error.args[1])))
        raise RefusedError(f"A column is worked out from itself: {cycle}. Remove `computed` from one.") from None


def _result(name: str, spec: ColumnSpec, formula: Formula) -> str:
    if formula.sort == "unknown":
        return spec.type or "unknown"
    if spec.type not in (None, *_TYPES_OF[formula.sort]):
        raise RefusedError(f'The formula of {name!r} gives a {formula.sort}, not a "{spec.type}". Change its `type`.')
    has_clock = any(column.kind == "datetime" for column in formula.columns)
    result = spec.type or ("datetime" if formula.sort == "date" and has_clock else formula.sort)
    try:
        ColumnSpec.model_validate({"type": result, "format": spec.format, "decimals": spec.decimals})
    except ValidationError:
        message = f"The formula of {name!r} gives a {result}, which its `decimals` or `format` does not suit."
        raise RefusedError(message) from None
    return result


def check_formulas(specs: Mapping[str, ColumnSpec]) -> None:
    """Refuse formulas that cannot be read, that name no listed column, or that the declared types rule out."""
    formulas = {name: spec.computed for name, spec in specs.items() if spec.computed is not None}
    if len(formulas) == len(specs) > 0:
        raise RefusedError("Only listed columns are published. List those that the computed ones are worked out from.")
    if parents := [spec.parent for spec in specs.values() if spec.parent in formulas]:
        raise RefusedError(f"Column {parents[0]!r} is computed, so `by` and `within` cannot name it.")
    kinds: dict[str, str] = {name: spec.kind or "unknown" for name, spec in specs.items()}
    labels = {name: spec.values for name, spec in specs.items() if spec.kind == "category" and spec.values}
    for name in in_order(formulas, specs) if formulas else ():
        kinds[name] = _result(name, specs[name], _parsed(name, formulas[name], kinds, labels))


Sources = Mapping[str, LabelColumn | OrderedColumn | ComputedColumn]


def _formula(name: str, text: str, sources: Sources, others: Collection[str]) -> Formula:
    kinds = {name: each.result if isinstance(each, ComputedColumn) else each.kind for name, each in sources.items()}
    categories = {name: each for name, each in sources.items() if isinstance(each, LabelColumn)}
    labels = {name: each.labels for name, each in categories.items() if each.kind == "category"}
    return _parsed(name, text, dict.fromkeys(others, "unknown") | kinds, labels)


def settled(specs: Mapping[str, ColumnSpec], found: Sources, names: Collection[str]) -> dict[str, ComputedColumn | str]:
    """Each computed column, or why it is left out. `found` are the modelled ones, among all the listed `names`."""
    sources, results = dict(found), dict[str, ComputedColumn | str]()
    formulas = {name: spec.computed or "" for name, spec in specs.items()}
    for name in in_order(formulas, names) if specs else ():
        try:
            formula = _formula(name, formulas[name], sources, [*names, *specs])
            if lost := [column.name for column in formula.columns if column.name not in sources]:
                results[name] = f"it is worked out from {lost[0]!r}, which is left out"
            else:
                results[name] = sources[name] = _column(name, specs[name], formula, sources)
        except RefusedError as error:
            results[name] = f"its formula does not suit what was found; declare the columns that it uses. {error}"[:-1]
    return {name: results[name] for name in specs}


def _column(name: str, spec: ColumnSpec, formula: Formula, sources: Sources) -> ComputedColumn:
    result, scale = _result(name, spec, formula), None
    used = {column.name: sources[column.name] for column in formula.columns}
    scales = {name: None if isinstance(each, LabelColumn) else each.scale for name, each in used.items()}
    if result in ("integer", "number"):
        exact = formula.decimals({name: _decimals_of(each, scales[name]) for name, each in used.items()})
        decimals = 0 if result == "integer" else exact if spec.decimals is None else spec.decimals
        result = "integer" if decimals == 0 and spec.type is None else result
        if decimals is not None and decimals <= MAX_DECIMALS:
            scale = Scale.model_validate({"kind": result, "decimals": decimals})
    elif result not in ("category", "boolean"):
        like = [each.format for each in scales.values() if each and each.kind == result and not each.months]
        own = ColumnSpec.model_validate({"type": result, "format": spec.format, "decimals": spec.decimals})
        scale = own.scale(**({"format": like[0]} if like else {}))
    facts = {"name": name, "declared": spec.declared, "formula": spec.computed, "result": result, "scale": scale}
    return ComputedColumn.model_validate(facts)


def _decimals_of(column: LabelColumn | OrderedColumn | ComputedColumn, scale: Scale | None) -> int | None:
    if scale is None:
        return 0 if (column.result if isinstance(column, ComputedColumn) else column.kind) == "boolean" else None
    return None if scale.is_floating or scale.kind == "datetime" else scale.decimals


def formulas_of(columns: Sources) -> dict[str, Formula]:
    """The parsed formulas of a codebook's columns, in an order in which they can be worked out."""
    texts = {name: column.formula for name, column in columns.items() if isinstance(column, ComputedColumn)}
    return {name: _formula(name, texts[name], columns, ()) for name in (in_order(texts, columns) if texts else ())}


def worked_out(
    formulas: Mapping[str, Formula], columns: Sources, typed: Mapping[str, pa.Array], count: int
) -> dict[str, pa.Array]:
    """The computed columns of `count` rows. A formula sees other columns as they are published, rounding included."""
    needed = {column.name for formula in formulas.values() for column in formula.columns} - set(formulas)
    values = {name: _seen(columns[name], typed[name]) for name in needed}
    for name, formula in formulas.items():
        column = columns[name]
        assert isinstance(column, ComputedColumn)
        values[name] = column.typed(formula.evaluate(values, count), formula.labels)
    return {name: values[name] for name in formulas}


def _seen(column: Published, values: pa.Array) -> pa.Array:
    """To a formula, a word among numbers is a blank."""
    return column.without_words(values) if isinstance(column, OrderedColumn) else values
