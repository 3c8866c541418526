"""All that is known about the published columns once discovery is done."""

import functools
import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, ValidationError

from emwem.coding.columns import Drawn, IdColumn, LabelColumn
from emwem.coding.limits import MAX_COLUMNS, MAX_RULES
from emwem.coding.ordered import Anchor, Modelled, OrderedColumn, with_anchors
from emwem.coding.regions import unit_ranges
from emwem.coding.requests import Encoding
from emwem.coding.scale import Frozen
from emwem.coding.text import Integers
from emwem.coding.weights import WeightColumn
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Forbidden
from emwem.rules.cells import forbidden_cells
from emwem.rules.decoding import DrawnRows, RuleGroup, draw_rows, group_rules
from emwem.rules.groups import for_model, generated_rules, group_facts, with_own_decimals
from emwem.schema.computed import ComputedColumn, Sources, formulas_of, worked_out
from emwem.sql import Condition, Formula, parse_condition

Column = LabelColumn | OrderedColumn | IdColumn | ComputedColumn | WeightColumn


class _Stored(Frozen):
    version: Literal[1, 2]
    """Version 2 only adds fields and kinds of column, and a field's default is what version 1 meant."""
    columns: Annotated[tuple[Annotated[Column, Field(discriminator="role")], ...], Field(max_length=MAX_COLUMNS)]
    rules: Annotated[tuple[str, ...], Field(max_length=MAX_RULES)]
    left_out: dict[str, str]


@dataclass(frozen=True)
class Codebook:
    """Turns cells into codes and codes into values. Its facts are declared or noisy, so it is publishable."""

    columns: tuple[Column, ...]
    rules: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Why each of the table's other columns is not published."""

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise RefusedError("A column is listed twice.")
        self._check_anchors()
        _ = self._rule_groups, self.forbidden, self._formulas

    def __getitem__(self, name: str) -> Column:
        return self.columns[self.names.index(name)]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def kinds(self) -> dict[str, str]:
        return {column.name: column.kind for column in self.columns}

    @functools.cached_property
    def modelled(self) -> dict[str, Modelled]:
        """The columns of `domain`, in its order."""
        return {column.name: column for column in self.columns if isinstance(column, LabelColumn | OrderedColumn)}

    @property
    def weight(self) -> WeightColumn | None:
        return next((column for column in self.columns if isinstance(column, WeightColumn)), None)

    @property
    def sources(self) -> tuple[str, ...]:
        """The input columns that `encode` needs."""
        return tuple(self.modelled)

    @functools.cached_property
    def encoding(self) -> Encoding:
        """The map from cells to codes, which is the only part of a codebook that the curator is given."""
        return Encoding(tuple(self.modelled.values()))

    @property
    def domain(self) -> Domain:
        return self.encoding.domain

    @property
    def ordered(self) -> tuple[int, ...]:
        """For each modelled column, how many leading codes lie in value order."""
        return tuple(column.ordered for column in self.modelled.values())

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """Each category's labels, with the pooled one."""
        columns = (column for column in self.columns if isinstance(column, LabelColumn))
        return {column.name: column.all_labels for column in columns if column.kind == "category"}

    @functools.cached_property
    def forbidden(self) -> tuple[Forbidden, ...]:
        return forbidden_cells([for_model(rule) for group in self._rule_groups for rule in group.rules], self.modelled)

    def extremes(self, name: str) -> tuple[pa.Array, pa.Array]:
        """For each code of a modelled column, its lowest and its highest value, typed. Null for the blank code."""
        column, anchors = self.modelled[name], with_anchors([name], self.modelled)[:-1]
        codes = np.arange(column.size)
        first_bins = {anchor: np.array(0) for anchor in anchors}
        last_bins = {anchor: np.array(self.modelled[anchor].ordered - 1) for anchor in anchors}
        low, _ = unit_ranges([name], first_bins | {name: codes}, self.modelled)[name]
        _, high = unit_ranges([name], last_bins | {name: codes}, self.modelled)[name]
        blank = column.is_null(codes)
        return column.typed(Drawn(low, blank)), column.typed(Drawn(high, blank))

    def encode(self, batch: pa.RecordBatch) -> Codes:
        return self.encoding.encode(batch)

    def decode(self, codes: Codes, rng: np.random.Generator, first_id: int = 1) -> pa.Table:
        """Typed rows that obey every rule, even where `codes` do not."""
        return self.typed(self.draw(codes, rng), codes.shape[1], first_id)

    def draw(self, codes: Codes, rng: np.random.Generator) -> DrawnRows:
        """A value for each code, mended until every rule holds."""
        by_name = {name: row.astype(np.int64) for name, row in zip(self.modelled, codes, strict=True)}
        rows = draw_rows(self.modelled, by_name, rng)
        for group in self._rule_groups:
            group.mend(rows, by_name, rng)
        return rows

    def undo_breaches(self, rows: DrawnRows, before: DrawnRows) -> None:
        """Where a row breaks a rule, give that rule's columns, and any linked to them, their values `before`."""
        for group in self._rule_groups:
            group.undo_breaches(rows, before)

    def typed(self, rows: DrawnRows, count: int, first_id: int = 1) -> pa.Table:
        values = {name: column.typed(rows[name]) for name, column in self.modelled.items()}
        values |= {each.name: each.serials(first_id, count) for each in self.columns if isinstance(each, IdColumn)}
        if weight := self.weight:
            values[weight.name] = weight.typed(np.full(count, weight.mean))
        values |= worked_out(self._formulas, self._valued, values, count)
        return pa.table([values[name] for name in self.names], names=list(self.names))

    @functools.cached_property
    def _valued(self) -> Sources:
        return {column.name: column for column in self.columns if not isinstance(column, IdColumn | WeightColumn)}

    @functools.cached_property
    def _formulas(self) -> dict[str, Formula]:
        return formulas_of(self._valued)

    def codes_of(self, rows: DrawnRows) -> Codes:
        codes = []
        for name, column in self.modelled.items():
            units, blank = rows[name]
            if isinstance(column, OrderedColumn) and column.anchor is not None:
                start, no_start = rows[column.anchor.name]
                codes.append(np.where(no_start & ~blank, column.ordered, column.codes_of(Drawn(units - start, blank))))
            else:
                codes.append(column.codes_of(rows[name]))
        return np.array(codes, np.uint16)

    @functools.cached_property
    def ordered_columns(self) -> dict[str, OrderedColumn]:
        return {name: column for name, column in self.modelled.items() if isinstance(column, OrderedColumn)}

    def units_of(self, rows: DrawnRows) -> Integers:
        """What codes leave out: a row of units for each of `ordered_columns`."""
        units = [rows[name].units for name in self.ordered_columns]
        return np.array(units, np.int64).reshape(len(units), len(next(iter(rows.values())).units))

    def rows_of(self, codes: Codes, units: Integers) -> DrawnRows:
        """The inverse of `codes_of` and `units_of`."""
        exact = dict(zip(self.ordered_columns, units, strict=True))
        return {
            name: column.drawn(row, exact[name])
            if isinstance(column, OrderedColumn)
            else Drawn(row, column.is_null(row))
            for (name, column), row in zip(self.modelled.items(), codes.astype(np.int64), strict=True)
        }

    def without_words(self, table: pa.Table) -> pa.Table:
        """Typed rows as conditions see them, with null for a word among numbers or dates."""
        for name, column in self.ordered_columns.items():
            table = table.set_column(self.names.index(name), name, column.without_words(table[name].combine_chunks()))
        return table

    def format(self, table: pa.Table) -> pa.Table:
        """Typed rows as the text of a CSV file. Text that a spreadsheet would run gets a leading apostrophe."""
        text = [self[name].format(table[name].combine_chunks()) for name in table.column_names]
        return with_own_decimals(self.modelled, table, pa.table(text, names=table.column_names))

    def facts(self) -> dict[str, dict[str, Any]]:
        linked = group_facts(self.modelled)
        facts = {column.name: column.facts() | linked.get(column.name, {}) for column in self.columns}
        return facts | {name: {"left_out": reason} for name, reason in self.left_out.items()}

    def to_json(self) -> str:
        return _Stored(
            version=2, columns=self.columns, rules=self.rules, left_out=dict(self.left_out)
        ).model_dump_json()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            stored = _Stored.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the start"
            raise RefusedError(f"The codebook is damaged, or from a newer emwem. At {place}: {first['msg']}.") from None
        return cls(stored.columns, stored.rules, stored.left_out)

    @functools.cached_property
    def _rule_groups(self) -> tuple[RuleGroup, ...]:
        return group_rules(self._conditions() + generated_rules(self.modelled), self.modelled)

    def _conditions(self) -> list[Condition]:
        """The rules' conjuncts, except those that name a column that is left out."""
        kinds = dict.fromkeys(self.left_out, "unknown") | self.kinds
        labels = {column.name: column.labels for column in self.columns if isinstance(column, LabelColumn)}
        parts = (part for rule in self.rules for part in parse_condition(rule, kinds).conjuncts())
        return [part.with_labels(labels) for part in parts if set(part.columns) <= set(self.modelled)]

    def _check_anchors(self) -> None:
        ordered = {name: column for name, column in self.modelled.items() if isinstance(column, OrderedColumn)}
        offered = [Anchor(name=name, scale=column.scale, missing=column.missing) for name, column in ordered.items()]
        anchors = {name: column.anchor for name, column in ordered.items() if column.anchor is not None}
        try:
            graphlib.TopologicalSorter({name: [anchor.name] for name, anchor in anchors.items()}).prepare()
        except graphlib.CycleError:
            offered = []
        if any(anchor not in offered for anchor in anchors.values()):
            raise RefusedError("The codebook is damaged: a column is a gap from one that does not match.")
