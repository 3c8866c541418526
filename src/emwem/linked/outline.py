"""What each table is to publish, from the schema and the headers alone. All refusals come before any spending."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from emwem.coding.limits import MAX_LABELS
from emwem.discovery.long_tables import named_by
from emwem.errors import RefusedError
from emwem.linked.rules import Names, Rule, parse_rule
from emwem.notes import log
from emwem.schema import ColumnSpec, Schema
from emwem.schema.declared import computed_in
from emwem.schema.tables import TableSpec, private_tables
from emwem.sql import parse_condition

MAX_COLUMNS_OF_CHILD = 100
"""A child's context has up to seven features for each of its columns, and all its ancestors'."""


@dataclass(frozen=True)
class Outline:
    """One private table."""

    name: str
    spec: TableSpec
    schema: Schema
    """Fitted to the table. It lists no column if there are only keys, and has the rules that a codebook can keep."""
    rules: tuple[str, ...] = ()
    """Those that are checked as histories are drawn."""
    public: Mapping[str, pa.Table] = field(default_factory=dict)
    """For each column in `spec.lookups`, its public table, with the key first."""

    @classmethod
    def of(
        cls, name: str, spec: TableSpec, columns: Mapping[str, ColumnSpec], header: Sequence[str], keys: Collection[str]
    ) -> Self:
        """`keys` get fresh IDs. The order and the columns that are looked up are published even if not listed."""
        header = [column for column in header if column not in keys]
        listed = {column: each for column, each in columns.items() if column not in keys}
        if not columns:
            listed = dict.fromkeys(header, ColumnSpec())
        elif spec.order is not None:
            listed.setdefault(spec.order, ColumnSpec())
        if unlisted := [repr(column) for column in header if column not in listed]:
            log.warning("The schema leaves out these columns of %r: %s.", name, ", ".join(unlisted))
        if spec.order is None and all(each.kind == "id" for each in listed.values()):
            return cls(name, spec, Schema(columns=listed))
        for column, label in named_by(listed).items() if spec.parent is not None else ():
            # One range for all the tests of a history would give each the others' values.
            if listed[column].by is None and spec.order not in (column, label):
                listed[column] = listed[column].model_copy(update={"by": label})
        schema = Schema(columns=listed).for_table(header)
        if spec.parent is not None and len(schema.columns) > MAX_COLUMNS_OF_CHILD:
            raise RefusedError(f"The limit for a table with a parent is {MAX_COLUMNS_OF_CHILD} columns. List fewer.")
        if (order := schema.columns.get(spec.order or "", computed_in(schema).get(spec.order or ""))) is not None and (
            order.kind == "id"
            or order.computed
            or order.parent
            or any(each.within == spec.order for each in schema.columns.values())
        ):
            raise RefusedError(f"The order {spec.order!r} cannot be an ID, computed, or joined by `within` or `by`.")
        return cls(name, spec, schema)

    @property
    def is_modelled(self) -> bool:
        return any(spec.kind != "id" for spec in self.schema.columns.values())

    @property
    def needs_search(self) -> bool:
        return self.is_modelled and not self.schema.is_complete

    @property
    def names(self) -> Names:
        specs = self.schema.columns | computed_in(self.schema)
        kinds = {name: "computed" if spec.computed else spec.kind or "unknown" for name, spec in specs.items()}
        labels = {name: spec.values for name, spec in specs.items() if spec.kind == "category" and spec.values}
        looked_up = [
            (self.spec.lookups[key], column, key) for key, table in self.public.items() for column in table.column_names
        ]
        return Names(self.spec.parent, kinds, labels, looked_up)


def tree_outlines(
    schema: Schema, headers: Mapping[str, Sequence[str]], public: Mapping[str, pa.Table]
) -> dict[str, Outline]:
    """The root first, and each table after its parent."""
    outlines = {}
    for name in private_tables(schema.tables):
        spec = schema.tables[name]
        try:
            looked_up = {key: _keyed(public[other], schema.tables[other].key[0]) for key, other in spec.lookups.items()}
            outlines[name] = replace(_outline(name, spec, headers[name], looked_up), public=looked_up)
        except RefusedError as error:
            raise RefusedError(f"In table {name!r}: {error}") from None
    return with_rules(outlines, {name: outline.spec.rules for name, outline in outlines.items()})


def _outline(name: str, spec: TableSpec, header: Sequence[str], looked_up: Mapping[str, pa.Table]) -> Outline:
    kept = {column for column, each in spec.columns.items() if each.kind != "id"} | {spec.order, *spec.lookups}
    keys = {*spec.link, *(column for column in spec.key if spec.parent is None or column not in kept)}
    if not keys.isdisjoint(spec.lookups):
        raise RefusedError("The key of the root gets fresh IDs, so it cannot be looked up.")
    columns = spec.columns or dict.fromkeys(header, ColumnSpec())
    labels = Schema(columns={column: {"values": table.column(0).to_pylist()} for column, table in looked_up.items()})
    return Outline.of(name, spec, columns | labels.columns, header, keys)


def _keyed(table: pa.Table, key: str) -> pa.Table:
    keys = table[key].to_pylist()
    if not 0 < len(keys) <= MAX_LABELS:
        raise RefusedError(f"A public table that is looked up has 1 to {MAX_LABELS:,} rows, not {len(keys):,}.")
    if len(set(keys)) < len(keys) or not all(each and each.strip() for each in keys):
        raise RefusedError(f"The key {key!r} of its public table is blank or repeated in some rows.")
    return table.select([key, *(name for name in table.column_names if name != key)])


def flat_outlines(whole: Outline, rules: Sequence[str], root: str, constant: Collection[str]) -> dict[str, Outline]:
    """One file as two tables: the columns that are `constant` within a person, and the rest."""

    def part(name: str, spec: TableSpec, is_root: bool) -> Outline:
        columns = {column: each for column, each in whole.schema.columns.items() if (column in constant) == is_root}
        for column, each in columns.items():
            if each.parent is not None and each.parent not in columns:
                columns[column] = each.model_copy(update={"type": each.kind, "within": None, "by": None})
        return Outline(name, spec, Schema(columns=columns))

    outlines = {root: part(root, TableSpec(key=whole.spec.link), True), whole.name: part(whole.name, whole.spec, False)}
    names = {name: outline.names for name, outline in outlines.items()}

    def is_of_people(text: str) -> bool:
        references = parse_rule(text, whole.name, names).references.values()
        return all(each.table == root and not each.is_previous for each in references)

    of_people = [text for text in rules if "(select" in "".join(text.lower().split()) or is_of_people(text)]
    return with_rules(outlines, {root: of_people, whole.name: [text for text in rules if text not in of_people]})


def with_rules(outlines: Mapping[str, Outline], texts: Mapping[str, Sequence[str]]) -> dict[str, Outline]:
    """Gives each rule to the table's codebook, to the drawing of histories, or to both."""
    names, ruled = {name: outline.names for name, outline in outlines.items()}, {}
    for name, outline in outlines.items():
        rules = [_parsed(text, name, names) for text in texts[name]]
        local = [rule for rule in rules if _is_local(rule, outline)]
        order = outline.spec.order
        # The order column's values are drawn apart from the codebook, which may undo what it has mended.
        is_timed = any(order in rule.references for rule in local)
        schema = outline.schema
        if own := [rule.text for rule in local if not _makes_a_gap_of(order, rule.text, outline)]:
            columns = schema.columns | computed_in(schema)
            schema = Schema(columns=columns, rules=own).for_table(list(schema.columns))
        checked = tuple(rule.text for rule in rules if is_timed or rule not in local)
        ruled[name] = replace(outline, schema=schema, rules=checked)
    return ruled


def _parsed(text: str, table: str, names: Mapping[str, Names]) -> Rule:
    try:
        rule = parse_rule(text, table, names)
        for where in (count.where for count in rule.counts.values() if count.where is not None):
            for to in where.references.values():
                # Were a label not discovered, no family could obey.
                own = names[to.table]
                if own.kinds[to.column] in ("unknown", "category") and to.column not in own.labels:
                    raise RefusedError(f"It counts by {to.column!r}, so declare that column's `values` or its `type`.")
    except RefusedError as error:
        raise RefusedError(f"In the rule `{text}`: {error}") from None
    return rule


def _is_local(rule: Rule, outline: Outline) -> bool:
    is_bare = (name == to.column and to.table == outline.name for name, to in rule.references.items())
    return not rule.counts and all(is_bare)


def _makes_a_gap_of(order: str | None, text: str, outline: Outline) -> bool:
    """Whether discovery might model the order column as a gap from another, which the timeline cannot use."""
    kinds = outline.names.kinds
    parts = parse_condition(text, kinds).conjuncts()
    return any(
        order in part.columns and len(part.columns) > 1 and (part.order is None or part.order.later == order)
        for part in parts
    )
