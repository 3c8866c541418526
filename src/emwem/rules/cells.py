"""Rules on codes: which cells they forbid, and where bins must be cut for them."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from emwem.coding.ordered import Columns, OrderedColumn, with_anchors
from emwem.coding.regions import boxes_of, code_grid, unit_ranges
from emwem.coding.scale import Scale
from emwem.coding.text import Flags, Integers
from emwem.marginals import Forbidden
from emwem.sql import Box, Condition, tree

MAX_RULE_CELLS = 1_000_000
"""A rule that spans more cells is enforced by decoding alone."""


def permits(rule: Condition, boxes: Mapping[str, Box]) -> Flags:
    """Which boxes hold values that may pass the rule. Null passes, as in SQL's CHECK."""
    true, _, null = rule.outcomes(boxes)
    return true | null


def cuts_for(rules: Sequence[Condition], name: str, scale: Scale) -> list[int]:
    """The units after which a rule's test of this column changes its answer."""
    cuts: set[int] = set()
    for node in (node for rule in rules if name in rule.columns for node in tree.walk(rule.root)):
        if isinstance(node, tree.Compare) and (test := Condition(node, "")).columns == (name,):
            for constant in test.constants(name):
                near = int(scale.rounded(constant)) + np.arange(-1, 2)
                answers = permits(test, {name: Box(scale.values(near), scale.values(near))})
                cuts.update(near[:-1][answers[1:] != answers[:-1]].tolist())
    return sorted(cuts)


def labels_in(rules: Sequence[Condition], name: str) -> list[str]:
    """The labels that the rules compare this column with."""
    return sorted({label for rule in rules for label in rule.constants(name) if isinstance(label, str) and label})


def tests_blank(rules: Sequence[Condition], name: str) -> bool:
    """Whether a rule asks if this column is blank."""
    return any(isinstance(n, tree.IsBlank) and n.column.name == name for rule in rules for n in tree.walk(rule.root))


def forbidden_cells(rules: Sequence[Condition], columns: Columns) -> tuple[Forbidden, ...]:
    """Cells in which no values can satisfy some rule, and those in which a gap and its anchor disagree."""
    order = list(columns)
    forbidden: dict[tuple[str, ...], Flags] = {}

    def axes(names: Iterable[str]) -> dict[str, Integers]:
        return code_grid(sorted(names, key=order.index), columns)

    def forbid(codes: Mapping[str, Integers], cells: Flags) -> None:
        forbidden[tuple(codes)] = cells | forbidden.get(tuple(codes), False)

    for rule in rules:
        names = with_anchors(rule.columns, columns)
        if math.prod(columns[name].size for name in names) <= MAX_RULE_CELLS:
            codes = axes(names)
            forbid(codes, ~permits(rule, boxes_of(unit_ranges(names, codes, columns), codes, columns)))
    for name, column in columns.items():
        if isinstance(column, OrderedColumn) and column.anchor is not None and column.anchor.missing:
            codes = axes(column.sources)
            no_start = codes[column.anchor.name] == columns[column.anchor.name].value_codes
            forbid(codes, np.where(no_start, codes[name] < column.ordered, codes[name] == column.unanchored_code))
    return tuple(Forbidden(tuple(map(order.index, names)), cells) for names, cells in forbidden.items() if cells.any())
