"""Rules that reach beyond one row: to the previous row, an ancestor, a public table, or a count of children.

    admitted >= previous.discharged
    admitted >= patients.born
    (SELECT count(*) FROM persons WHERE relation = 'Head') = 1

As in any rule, null passes. So a rule on the previous row holds in the first.
"""

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emwem._checks import nearest_hint
from emwem.coding.ordered import anchor_of
from emwem.coding.text import Integers
from emwem.errors import RefusedError
from emwem.linked.table import Lookup, Table
from emwem.linked.view import View, in_order
from emwem.marginals import Forbidden
from emwem.rules.cells import MAX_RULE_CELLS, permits
from emwem.schema.tables import PREVIOUS
from emwem.sql import Box, Condition, parse_condition

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\(\s*SELECT\b|[()]""", re.IGNORECASE)
_COUNT = re.compile(
    r"""\(\s*SELECT\s+count\s*\(\s*\*\s*\)\s+FROM\s+(?:"(?P<quoted>[^"]+)"|(?P<name>\w+))\s*(?:WHERE\b(?P<where>.*))?\)""",
    re.IGNORECASE | re.DOTALL,
)


class Names(NamedTuple):
    """What rules may name in one private table."""

    parent: str | None
    kinds: Mapping[str, str]
    labels: Mapping[str, Collection[str]]
    looked_up: Sequence[tuple[str, str, str]]
    """Public tables' columns: the table, the column, and the column here that holds the key."""


class Reference(NamedTuple):
    table: str
    column: str
    is_previous: bool = False
    public: tuple[str, str] | None = None
    """The table and the column that `column` looks up."""


class Count(NamedTuple):
    child: str
    where: "Rule | None"


@dataclass(frozen=True, eq=False)
class Rule:
    text: str
    condition: Condition
    references: dict[str, Reference]
    counts: dict[str, Count]

    @property
    def child(self) -> str | None:
        """The table whose rows it counts."""
        return next((count.child for count in self.counts.values()), None)

    @property
    def all_references(self) -> list[Reference]:
        inner = (count.where.references.values() for count in self.counts.values() if count.where)
        return [*self.references.values(), *(each for references in inner for each in references)]


def parse_rule(text: str, table: str, tables: Mapping[str, Names], strict: bool = True) -> Rule:
    """Unless `strict`, a rule may name a label that its column lacks."""
    rest, counts = text, dict[str, Count]()
    for subquery in _subqueries(text):
        if (found := _COUNT.fullmatch(subquery)) is None:
            raise RefusedError("A rule may count children, as in (SELECT count(*) FROM persons WHERE age < 18).")
        children = [name for name, names in tables.items() if names.parent == table]
        if (child := found["quoted"] or found["name"]) not in children:
            raise RefusedError(f"Table {child!r} is no child of {table!r}.{nearest_hint(child, children)}")
        where = None if found["where"] is None else parse_rule(found["where"], child, tables, strict)
        if where is not None and where.counts:
            raise RefusedError("A count cannot stand inside another.")
        counts[name := f"count {len(counts) + 1} of {child}"] = Count(child, where)
        rest = rest.replace(subquery, f'"{name}"', 1)
    if len({count.child for count in counts.values()}) > 1:
        raise RefusedError("A rule may count the rows of only one table.")
    scope = dict(_scope(table, tables))
    kinds = {name: "category" if to.public else tables[to.table].kinds[to.column] for name, to in scope.items()}
    condition = parse_condition(rest, kinds | dict.fromkeys(counts, "integer"))
    references = {name: scope[name] for name in condition.columns if name not in counts}
    if ids := [name for name in references if kinds[name] == "id"]:
        raise RefusedError(f"It names {ids[0]!r}, which gets fresh IDs.")
    labels = {name: tables[to.table].labels.get(to.column) for name, to in references.items() if not to.public}
    with contextlib.suppress(*(() if strict else (RefusedError,))):
        condition = condition.with_labels({name: known for name, known in labels.items() if known})
    return Rule(text, condition, references, counts)


def _subqueries(text: str) -> Iterator[str]:
    start = depth = 0
    for token in _TOKEN.finditer(text):
        if token[0].startswith("(") and (depth or len(token[0]) > 1):
            start, depth = start if depth else token.start(), depth + 1
        elif token[0] == ")" and depth and not (depth := depth - 1):
            yield text[start : token.end()]


def _scope(table: str, tables: Mapping[str, Names]) -> Iterator[tuple[str, Reference]]:
    """Each name that a rule may use. A later one hides an earlier one, so a bare name means the nearest table's."""
    line = [table]
    while (parent := tables[line[-1]].parent) is not None:
        line.append(parent)
    for owner in reversed(line):
        for public, column, key in tables[owner].looked_up:
            yield from ((f"{name}.{column}", Reference(owner, key, public=(public, column))) for name in (public, key))
        for column in tables[owner].kinds:
            yield from ((name, Reference(owner, column)) for name in (f"{owner}.{column}", column))
            if len(line) > 1:
                yield f"{PREVIOUS}.{column}", Reference(owner, column, is_previous=True)


def names_in(table: Table) -> Names:
    codebook = table.codebook
    kinds = dict.fromkeys(codebook.left_out, "unknown") | codebook.kinds
    looked_up = [(each.table, each.column, each.key) for each in table.shape.lookups]
    return Names(table.shape.parent, kinds, codebook.labels, looked_up)


def rules_of(tables: Mapping[str, Table]) -> dict[str, list[Rule]]:
    names = {name: names_in(table) for name, table in tables.items()}
    return {
        name: [parse_rule(text, name, names, strict=False) for text in table.shape.rules]
        for name, table in tables.items()
    }


def looked_up_box(table: Table, reference: Reference, codes: Integers) -> Box:
    lookup: Lookup = next(
        each
        for each in table.shape.lookups
        if (each.key, (each.table, each.column)) == (reference.column, reference.public)
    )
    cells = np.array(lookup.cells, object)[codes]
    return Box(cells, cells, cells == "")


def forbidden_by(rule: Rule, view: View, tables: Mapping[str, Table]) -> Iterator[Forbidden]:
    """The cells in which no values can obey the rule, as far as the features show. Other rows are drawn again."""
    for part in rule.condition.conjuncts():
        sides = {name: _side(rule, name, view, tables) for name in part.columns}
        known = {name: side for name, side in sides.items() if side is not None}
        positions = sorted({at for at, _ in known.values()})
        shape = view.domain.shape(tuple(positions))
        if len(known) == len(sides) > 0 and positions[0] < view.own and math.prod(shape) <= MAX_RULE_CELLS:
            grids = dict(zip(positions, np.indices(shape, sparse=True), strict=True))
            cells = ~permits(part, {name: boxes(grids[at]) for name, (at, boxes) in known.items()})
            if cells.any() and not cells.all():
                yield in_order(positions, cells)


def _side(
    rule: Rule, name: str, view: View, tables: Mapping[str, Table]
) -> tuple[int, Callable[[Integers], Box]] | None:
    """The feature that holds what `name` stands for, and the values in each of its codes."""
    if (count := rule.counts.get(name)) is not None:
        at, sizes = view.find("children", child=count.child), tables[count.child].shape.sizes
        assert at is not None
        assert sizes is not None
        least, most = sizes.ranges()
        return at, lambda codes: Box(least[codes] if count.where is None else 0 * codes, most[codes])
    to = rule.references[name]
    table, row = tables[to.table], "previous" if to.is_previous else "own"
    column = table.codebook.modelled[to.column]
    wanted = (f"{PREVIOUS} " * to.is_previous + f"{to.table}.{to.column}", "code", row)
    at = next((at for at, each in enumerate(view.features) if (each.name, each.value, each.row) == wanted), None)
    if at is None or anchor_of(column) is not None:
        return None
    if to.public:
        return at, lambda codes: looked_up_box(table, to, codes)
    groups, every = np.array(view.features[at].groups or range(column.size)), np.arange(view.features[at].size)
    first = np.searchsorted(groups, every)
    blank = (first == column.size) | column.is_null(first)
    lows, highs = column.unit_ranges()
    low, high = lows.take(first, mode="clip"), highs[np.searchsorted(groups, every, side="right") - 1]
    return at, lambda codes: column.box(low[codes], high[codes], blank[codes])
