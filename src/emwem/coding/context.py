"""Context rows: each row of a linked table, with what its ancestors, its siblings and its children hold.

Private and synthetic people pass through the same code. Every lookup stays among the rows of one root row, so a
person's context rows depend on that person alone, and there is one for each of that person's rows in the table.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from emwem.coding.ordered import Modelled
from emwem.coding.text import Integers
from emwem.marginals import Codes, Domain

NO_TIME = np.iinfo(np.int64).max
"""The time of a row whose order cannot be read, which so comes last. In a feature it stands for any absent value."""
LOOK_BACK = 32
"""The earlier siblings among which a row looks for one with the same label."""


class Rows(NamedTuple):
    """One table's rows, grouped by parent and in order."""

    codes: Codes
    parents: Integers
    """Each row's position in the parent table, ascending. The root's rows have their own positions."""
    times: Integers | None = None
    """The order column's units, or its codes if it holds labels."""


Tree = Mapping[str, Rows]


@dataclass(frozen=True)
class Feature:
    """A column of context rows. Its last code also takes whatever is absent or out of range."""

    name: str
    size: int
    table: str
    """The table of the context rows, or one of its ancestors."""
    value: Literal["code", "change", "gap", "pace", "before", "after", "children", "start", "end", "repeat", "match"]
    """A column's code; that less the code in `row`; the time since the previous sibling; the mean gap that would lead
    from there to the last sibling's mark; the number of siblings before or after; the number of children; a column's
    code in the first or the last child; whether an earlier sibling has the same code; or whether the code's mark is the
    code of an ancestor's column."""
    column: int = 0
    child: str = ""
    cuts: tuple[int, ...] = ()
    """If given, a value's code is the number of these that lie below it."""
    groups: tuple[int, ...] = ()
    """If given, the code that stands for each code."""
    row: Literal["own", "previous", "first", "alike"] = "own"
    """Which earlier sibling holds the value, if there is one. It is `alike` if it is the last to share a label."""
    other: tuple[str, int] = ("", 0)
    """The table and the column of that label, or of the ancestor's code that is matched."""
    marks: tuple[int, ...] = ()
    """What stands for each code of the column: a time in a pace, and the ancestor's code in a match. A repeat
    counts only the codes that have a mark."""

    def coded(self, values: Integers) -> Integers:
        codes = np.searchsorted(np.array(self.cuts, np.int64), values) if self.cuts else values
        if self.groups:
            codes = np.array(self.groups).take(codes, mode="clip")
        return np.where(values == NO_TIME, self.size - 1, np.clip(codes, 0, self.size - 1))


@dataclass(frozen=True)
class Context:
    """The request for a table's context rows."""

    table: str
    parents: tuple[tuple[str, str], ...]
    """Each child table with its parent."""
    features: tuple[Feature, ...]

    @property
    def domain(self) -> Domain:
        return Domain(tuple(each.name for each in self.features), tuple(each.size for each in self.features))

    def rows(self, tree: Tree) -> Codes:
        ancestors = self.ancestors(tree)
        positions = {table: positions_among_siblings(tree[table].parents) for table in ancestors}
        codes = np.empty((len(self.features), len(tree[self.table].parents)), np.uint16)
        for row, feature in zip(codes, self.features, strict=True):
            before = positions[feature.table]
            if feature.value == "match":
                (above, column), marks = feature.other, np.array(feature.marks, np.int64)
                own = marks[tree[feature.table].codes[feature.column][ancestors[feature.table]]]
                row[...] = own == tree[above].codes[column][ancestors[above]]
                continue
            own = feature.coded(_values(feature, tree, before))
            if feature.row != "own" and feature.value != "change":
                back = _steps_back(feature, tree, before)
                own = np.where(back > 0, own[np.arange(len(back)) - back], feature.size - 1)
            row[...] = own[ancestors[feature.table]]
        return codes

    def people(self, tree: Tree) -> Integers:
        """Each row's position in the root table, ascending."""
        return list(self.ancestors(tree).values())[-1]

    def ancestors(self, tree: Tree) -> dict[str, Integers]:
        """Each row's position in its own table and in each one above it, up to the root."""
        parents, table = dict(self.parents), self.table
        found = {table: np.arange(len(tree[table].parents))}
        while table in parents and parents[table] not in found:
            found[parents[table]] = tree[table].parents[found[table]]
            table = parents[table]
        return found


@dataclass(frozen=True)
class WideColumn:
    """An ancestor's column, or the number of children that the row or an ancestor has."""

    name: str
    table: str
    column: str = ""
    child: str = ""


@dataclass(frozen=True)
class Wide:
    """The request for a table's rows as cells, with these columns `beside` their own."""

    table: str
    beside: tuple[WideColumn, ...]
    max_rows: int
    """Of each person, chosen by hash."""
    order: Modelled | None
    """The table's order column, which says which rows come first."""


def positions_among_siblings(parents: Integers) -> Integers:
    """How many rows with the same parent come before each row."""
    rows = np.arange(len(parents))
    return rows - np.maximum.accumulate(np.where(np.diff(parents, prepend=-1) != 0, rows, 0))


def pace(previous: Integers, mark: Integers, after: Integers) -> Integers:
    return np.where((previous == NO_TIME) | (mark == NO_TIME), NO_TIME, (mark - previous) // (after + 1))


def steps_to_same(codes: Codes, own: Codes, places: Integers, before: Integers) -> Integers:
    """How far before `places` the nearest sibling lies whose entry of `codes` is the row's `own`. 0 if none does."""
    steps, looking = np.zeros(len(own), np.int64), np.flatnonzero(before)
    for back in range(1, LOOK_BACK + 1):
        if not looking.size:
            break
        found = codes[places[looking] - back] == own[looking]
        steps[looking[found]] = back
        looking = looking[~found & (before[looking] > back)]
    return steps


def _steps_back(feature: Feature, tree: Tree, before: Integers) -> Integers:
    if feature.row == "alike":
        labels = tree[feature.table].codes[feature.other[1]]
        return steps_to_same(labels, labels, np.arange(len(before)), before)
    return before if feature.row == "first" else np.minimum(before, 1)


def _after(rows: Rows, before: Integers) -> Integers:
    return np.asarray(np.bincount(rows.parents)[rows.parents] - before - 1)


def _values(feature: Feature, tree: Tree, before: Integers) -> Integers:
    rows = tree[feature.table]
    if feature.value == "code":
        return np.asarray(rows.codes[feature.column], np.int64)
    if feature.value == "change":
        codes, back = rows.codes[feature.column].astype(np.int64), _steps_back(feature, tree, before)
        return np.where(back > 0, codes - codes[np.arange(len(back)) - back], NO_TIME)
    if feature.value == "repeat":
        labels = rows.codes[feature.column]
        repeats = np.minimum(steps_to_same(labels, labels, np.arange(len(before)), before), 1)
        return np.where((before > 0) & (labels < len(feature.marks)), repeats, NO_TIME)
    if feature.value == "before":
        return before
    if feature.value == "after":
        return _after(rows, before)
    if feature.value in ("gap", "pace"):
        times = np.full(len(before), NO_TIME) if rows.times is None else rows.times
        previous = np.where(before > 0, np.roll(times, 1), NO_TIME)
        if feature.value == "gap":
            return np.where((previous == NO_TIME) | (times == NO_TIME), NO_TIME, times - previous)
        after = _after(rows, before)
        last = rows.codes[feature.column, np.arange(len(after)) + after]
        return pace(previous, np.array(feature.marks, np.int64).take(last, mode="clip"), after)
    children = tree[feature.child]
    sizes = np.bincount(children.parents, minlength=len(before))
    if feature.value == "children":
        return sizes
    at = np.cumsum(sizes) - (sizes if feature.value == "start" else 1)
    values = np.full(len(sizes), NO_TIME)
    values[sizes > 0] = children.codes[feature.column, at[sizes > 0]]
    return values
