"""Columns made from declarations alone, to check cells and rules before anything is spent."""

from collections.abc import Mapping, Sequence
from typing import Any

from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Bins, Modelled, OrderedColumn
from emwem.coding.scale import decimals_for
from emwem.errors import RefusedError
from emwem.rules.cells import cuts_for, labels_in, tests_blank
from emwem.rules.decoding import group_rules
from emwem.schema.spec import ORDERED_KINDS, ColumnSpec
from emwem.sql import Condition, tree


def outline(name: str, spec: ColumnSpec, rules: Sequence[Condition] = (), **spelling: Any) -> Modelled | None:
    """A column that admits all that `spec` does, or None if its type is unknown or `id`.

    `spelling` stands in for undeclared fields of `Scale`, such as `format`.
    """
    common: dict[str, Any] = {"name": name, "declared": spec.declared, "missing": spec.has_blanks is not False}
    if spec.kind in ORDERED_KINDS:
        if spec.kind == "number" and spec.places is None:
            constants = (constant for rule in rules for constant in rule.constants(name))
            spelling.setdefault("decimals", decimals_for((*spec.points, *constants), spare=2))
        scale = spec.scale(**spelling)
        low, high = spec.bounds(scale)
        highs = (*(cut for cut in cuts_for(rules, name, scale) if low <= cut < high), high)
        lows = (low, *(cut + 1 for cut in highs[:-1]))
        bins = Bins(lows=lows, highs=highs, weights=(1.0,) * len(lows), starts=tuple(range(len(lows))))
        return OrderedColumn(scale=scale, low=low, high=high, bins=bins, **common)
    common["missing_values"] = spec.missing_values or ()
    if spec.kind == "boolean":
        return LabelColumn(kind="boolean", labels=spec.values or ("false", "true"), **common)
    if spec.kind == "category":
        labels = spec.values or tuple(labels_in(rules, name))
        return LabelColumn(
            kind="category", labels=labels, pooled=None if spec.values else pooled_label(labels), **common
        )
    return None


def pooled_label(labels: Sequence[str]) -> str:
    label, taken = "(other)", {label.casefold() for label in labels}
    while label in taken:
        label = f"({label})"
    return label


def check_rules(conditions: Sequence[Condition], specs: Mapping[str, ColumnSpec]) -> None:
    """Refuse rules that name an undeclared label, or that the declarations already make impossible."""
    labels = {name: spec.values for name, spec in specs.items() if spec.kind == "category" and spec.values}
    rules = [rule for condition in conditions for rule in condition.with_labels(labels).conjuncts()]
    columns: dict[str, Modelled] = {}
    for name in dict.fromkeys(name for rule in rules for name in rule.columns):
        if specs[name].kind == "id":
            raise RefusedError(f"A rule names {name!r}, which gets fresh IDs. Remove it from the rule")
        # Null passes any comparison, so blanks would hide a contradiction. They count only where a rule asks for them.
        missing = specs[name].has_blanks is not False and tests_blank(rules, name)
        if (column := outline(name, specs[name].model_copy(update={"missing": missing}), rules)) is not None:
            columns[name] = column

    def can_judge(rule: Condition) -> bool:
        pairs = [node for node in tree.walk(rule.root) if isinstance(node, tree.SameLabel)]
        return set(rule.columns) <= set(columns) and all({p.left.name, p.right.name} <= set(labels) for p in pairs)

    group_rules([rule for rule in rules if can_judge(rule)], columns)
