"""The features through which a table is modelled: its own columns, and the context in which each row is drawn.

A row's own features are its columns and, for each child table, the number of its children and the times of the first
and the last. The context is its ancestors' own features, its place among its siblings, and the previous and the first
sibling's own features. A stored model holds only its terms, so the order and the codes here are part of its format.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from emwem.coding.columns import LabelColumn
from emwem.coding.context import NO_TIME, Context, Feature
from emwem.coding.ordered import Bins
from emwem.coding.text import Integers
from emwem.linked.table import Groups, Table
from emwem.marginals import Domain, Forbidden, Marginal

_BEFORE, _AFTER = (0, 1, 2, 4, 8, 16), (0, 1, 2, 5, 14)
_EDGES: tuple[tuple[str, Literal["before", "after"]], ...] = (("first", "before"), ("last", "after"))
_CHANGES = (-4, -2, -1, 0, 1, 3)
_FAR_SHARE = 0.8
"""Of a column's bins. Hardly any row changes by more."""
_MAX_CODES_COMPARED = 500


class Copy(NamedTuple):
    """A feature that repeats another row's."""

    to: int
    source: int
    codes: Integers
    """For each code of the source."""


class Derived(NamedTuple):
    """A feature that follows from others in its own row."""

    sources: Marginal
    codes: Integers
    """With an axis for each source."""


@dataclass(eq=False)
class View:
    """Made by `views_of`. Features are named by their positions. Those that sweeps draw come first."""

    table: Table
    parents: tuple[tuple[str, str], ...]
    features: list[Feature] = field(default_factory=list)
    ordered: list[int] = field(default_factory=list)
    """For each feature, how many leading codes lie in value order."""
    columns: dict[str, int] = field(default_factory=dict)
    """The feature of each modelled column."""
    swept: int = 0
    own: int = 0
    """The features before this one are drawn: by sweeps, and then the time and the gap together."""
    given: int = 0
    """The features from this one on are context. Those between `own` and it are `derived`."""
    edges: tuple[int, ...] = ()
    """The last features. Their code 0 marks a first row, and a last one."""
    alike: dict[int, int] = field(default_factory=dict)
    """Context from the last sibling with the same label, each with the feature of the `by` column that it repeats."""
    labels: dict[int, int] = field(default_factory=dict)
    """For each `by` column's feature, that of its label, which is drawn earlier."""
    hidden: set[int] = field(default_factory=set)
    """Context that is there only for features to be derived from."""
    derived: dict[int, Derived] = field(default_factory=dict)
    inherited: list[Copy] = field(default_factory=list)
    """From the parent's context row."""
    siblings: list[Copy] = field(default_factory=list)
    forbidden: list[Forbidden] = field(default_factory=list)

    @property
    def context(self) -> Context:
        return Context(self.table.name, self.parents, tuple(self.features))

    @property
    def domain(self) -> Domain:
        return self.context.domain

    @property
    def coded(self) -> list[int]:
        """The feature of each column of the codebook's domain."""
        return [self.columns[name] for name in self.table.codebook.modelled]

    def find(self, value: str, table: str | None = None, child: str = "") -> int | None:
        wanted = (value, table or self.table.name, child, "own")
        return next((at for at, f in enumerate(self.features) if (f.value, f.table, f.child, f.row) == wanted), None)

    def sources(self, marginal: Marginal) -> Marginal:
        """The marginal, with each derived feature replaced by those that it follows from."""
        parts = (self.derived[at].sources if at in self.derived else (at,) for at in marginal)
        return tuple(sorted({at for part in parts for at in part}))

    def step(self, marginal: Marginal) -> int:
        """When the last of these features is drawn: 0 if all are given, 1 for the time, and then one feature a step."""
        drawn = (self.alike.get(at, at) for at in self.sources(marginal))
        return max((at + 2 if at < self.swept else 1 for at in drawn if at < self.own), default=0)

    def add(self, feature: Feature, ordered: int) -> int:
        self.features.append(feature)
        self.ordered.append(ordered)
        return len(self.features) - 1


def views_of(tables: Mapping[str, Table]) -> dict[str, View]:
    """`tables` has the root first, and each table after its parent."""
    parents = tuple((name, table.shape.parent) for name, table in tables.items() if table.shape.parent is not None)
    views: dict[str, View] = {}
    for name, table in tables.items():
        views[name] = view = View(table, parents)
        _add_own(view, [tables[child] for child, parent in parents if parent == name])
        if table.shape.parent is not None:
            _add_lookups(view)
            matches, changes = _add_matches(view, tables), _add_changes(view)
            view.given = len(view.features)
            _add_ancestors(view, views[table.shape.parent], matches)
            _add_place(view)
            _add_siblings(view, changes)
            view.edges = tuple(
                view.add(Feature(f"{edge} of {name}", 2, name, count, cuts=(0,)), 0) for edge, count in _EDGES
            )
    return views


def repeat_of(view: View, at: int) -> Feature:
    """Whether an earlier sibling has a row's label. Its last code is for first rows, blanks and pooled labels."""
    own = view.features[at]
    column = list(view.table.codebook.modelled.values())[own.column]
    labels = len(column.labels) if isinstance(column, LabelColumn) else 0
    return replace(own, name=f"repeat of {own.name}", size=3, value="repeat", marks=(0,) * labels)


def cuts_of(bins: Bins) -> tuple[int, ...]:
    """Values beyond the ends count in the end bins."""
    return (*bins.ranges()[1][:-1].tolist(), NO_TIME - 1)


def _add_own(view: View, children: list[Table]) -> None:
    table, modelled = view.table, view.table.codebook.modelled

    def add_column(name: str) -> None:
        feature = Feature(f"{table.name}.{name}", modelled[name].size, table.name, "code", list(modelled).index(name))
        view.columns[name] = view.add(feature, modelled[name].ordered)

    by = {name: each.by for name, each in table.codebook.ordered_columns.items() if each.by is not None}
    for name in sorted(modelled, key=lambda name: name not in by.values()):
        if name != table.shape.order:
            add_column(name)
    view.labels = {view.columns[name]: view.columns[label] for name, label in by.items()}
    for child in children:
        _add_family(view, child)
    view.swept = len(view.features)
    if table.shape.order is not None and (gaps := table.shape.gaps) is not None:
        add_column(table.shape.order)
        view.add(Feature(f"gap in {table.name}", len(gaps) + 1, table.name, "gap", cuts=cuts_of(gaps)), len(gaps))
    view.own = len(view.features)
    positions = view.coded
    view.forbidden += [
        in_order([positions[at] for at in rule.columns], rule.cells) for rule in table.codebook.forbidden
    ]


def _add_family(view: View, child: Table) -> None:
    name, (sizes, order) = view.table.name, (child.shape.sizes, child.shape.order)
    assert sizes is not None
    number = Feature(f"number of {child.name}", len(sizes), name, "children", child=child.name, cuts=cuts_of(sizes))
    size = view.add(number, len(sizes))
    if order is None:
        return
    groups, column = child.groups(order), list(child.codebook.modelled).index(order)
    none, timed = max(groups) + 1, groups[len(child.clock) - 1] + 1
    first = Feature(f"start of {child.name}", none + 1, name, "start", column, child.name, groups=groups)
    start = view.add(first, timed)
    most, codes = sizes.ranges()[1][:, None], np.arange(none + 1)
    is_unseen = ~np.isin(codes, (*child.shape.starts, none)) & bool(child.shape.starts)
    view.forbidden.append(Forbidden((size, start), ((most == 0) != (codes == none)) | is_unseen))
    if child.shape.has_end:
        end = view.add(replace(first, name=f"end of {child.name}", value="end"), timed)
        starts = codes[:, None]
        backwards = (starts > codes) | ((starts == none) != (codes == none))
        view.forbidden.append(Forbidden((size, start, end), backwards | ((most == 1)[..., None] & (starts != codes))))


def _add_lookups(view: View) -> None:
    for lookup in (each for each in view.table.shape.lookups if each.groups):
        key, name = view.columns[lookup.key], f"{lookup.column} of {view.table.name}.{lookup.key}"
        feature = replace(view.features[key], name=name, size=max(lookup.groups) + 1, groups=lookup.groups)
        view.derived[view.add(feature, lookup.ordered)] = Derived((key,), np.array(lookup.groups))


def _add_matches(view: View, tables: Mapping[str, Table]) -> list[int]:
    """A column with an ancestor's name and labels mostly agrees with it. One count shows that, better than many.

    Returns the positions of the features that say whether it does.
    """
    table, matches = view.table, []
    own = {name: (name, table.codebook.labels[name]) for name in table.codebook.labels}
    own |= {each.column: (each.key, each.cells) for each in table.shape.lookups}
    above = table.shape.parent
    while above is not None:
        theirs = tables[above].codebook
        for name in (name for name in own if name in theirs.labels):
            (column, cells), codes = own[name], {label: code for code, label in enumerate(theirs.labels[name])}
            source = view.features[view.columns[column]]
            marks = (*(codes.get(cell, -1) for cell in cells), *[-1] * (source.size - len(cells)))
            if max(marks) >= 0 and source.size * len(codes) <= _MAX_CODES_COMPARED**2:
                other, called = (above, list(theirs.modelled).index(name)), f"{table.name} match {above}.{name}"
                matches.append(
                    view.add(replace(source, name=called, size=2, value="match", other=other, marks=marks), 0)
                )
        above = tables[above].shape.parent
    return matches


def _coarse(view: View, at: int) -> tuple[Feature, int, Integers]:
    """A feature as other rows see it, how many of its codes are in order, and the code for each of the original's."""
    feature, ordered = view.features[at], view.ordered[at]
    names = [name for name, position in view.columns.items() if position == at]
    groups: Groups | None = view.table.shape.coarse.get(names[0]) if names else None
    if groups is None:
        return feature, ordered, np.arange(feature.size)
    return replace(feature, size=max(groups) + 1, groups=groups), ordered and groups[ordered - 1] + 1, np.array(groups)


def _add_ancestors(view: View, parent: View, matches: list[int]) -> None:
    inherited = [copy.to for copy in parent.inherited]
    looked_up = [at for at in parent.derived if parent.features[at].value == "code"]
    for source in (*range(parent.own), *looked_up, *inherited):
        feature, ordered, codes = _coarse(parent, source)
        view.inherited.append(Copy(view.add(feature, ordered), source, codes))
    columns = {(each.table, each.column): at for at, each in enumerate(view.features) if _is_column(each)}
    for at in matches:
        match = view.features[at]
        sources = columns[match.table, match.column], columns[match.other]
        theirs = np.arange(view.features[sources[1]].size)
        view.derived[at] = Derived(sources, (np.array(match.marks)[:, None] == theirs).astype(np.int64))


def _is_column(feature: Feature) -> bool:
    return feature.value == "code" and not feature.groups


def _add_place(view: View) -> None:
    table = view.table
    view.add(Feature(f"earlier {table.name}", len(_BEFORE) + 1, table.name, "before", cuts=_BEFORE), len(_BEFORE) + 1)
    view.add(Feature(f"later {table.name}", len(_AFTER) + 1, table.name, "after", cuts=_AFTER), len(_AFTER) + 1)
    if table.shape.has_end:
        time, gap = view.features[view.swept : view.own]
        cuts = (-1, *gap.cuts)
        pace = Feature(f"pace of {table.name}", len(cuts) + 1, table.name, "pace", time.column, cuts=cuts)
        view.add(replace(pace, marks=tuple(_marks(table))), len(cuts))


def _in_siblings(view: View, source: int) -> Iterator[Feature]:
    """A feature, as each earlier sibling that a row sees holds it."""
    own = view.features[source]
    yield replace(own, name=f"previous {own.name}", row="previous")
    if source in view.labels:  # In a long table, the first row may be about anything.
        label = view.features[view.labels[source]]
        yield replace(own, name=f"last like {own.name}", row="alike", other=(label.table, label.column))
    elif source < view.swept and own.value == "code":
        yield replace(own, name=f"first {own.name}", row="first")


def _add_changes(view: View) -> dict[tuple[int, str], int]:
    """Columns mostly stay as they were. A few counts of changes show that, where pairs of codes would need many.

    Returns the position of the change in each feature from each sibling.
    """
    changes: dict[tuple[int, str], int] = {}
    for source, own in enumerate(view.features[: view.swept]):
        for seen in _in_siblings(view, source) if own.value == "code" and 2 < own.size <= _MAX_CODES_COMPARED else ():
            change = replace(seen, name=f"change from {seen.name}", value="change")
            if view.ordered[source] > len(_CHANGES):
                far = [each for each in view.table.shape.far_changes if each < _FAR_SHARE * view.ordered[source]]
                cuts = tuple(sorted((*_CHANGES, *(-each for each in far), *(each - 1 for each in far))))
                change = replace(change, size=len(cuts) + 2, cuts=cuts)
            else:
                change = replace(change, size=3, cuts=(-1, 0), groups=(1, 0, 1))
            changes[source, seen.row] = view.add(change, 0)
    return changes


def _add_siblings(view: View, changes: Mapping[tuple[int, str], int]) -> None:
    for source, own in enumerate(view.features[: view.given]):
        if own.value in ("start", "end", "change", "match"):
            continue
        for seen in _in_siblings(view, source):
            (coarse, ordered, codes), row = _coarse(view, source), seen.row
            feature = replace(seen, size=coarse.size + (own.value != "gap"), groups=coarse.groups)
            view.siblings.append(Copy(exact := view.add(feature, ordered), source, codes))
            if (change := changes.get((source, row))) is None:
                continue
            codes = np.arange(own.size)
            if feature.groups:
                exact = view.add(replace(feature, name=f"exact {feature.name}", size=own.size + 1, groups=()), 0)
                view.siblings.append(Copy(exact, source, codes))
                view.hidden.add(exact)
            differences = np.column_stack([codes[:, None] - codes, np.full(own.size, NO_TIME)])
            view.derived[change] = Derived((source, exact), view.features[change].coded(differences))
    view.alike = {copy.to: copy.source for copy in view.siblings if view.features[copy.to].row == "alike"}


def _marks(table: Table) -> Iterator[int]:
    """For each code of the order column, the middle of its group."""
    assert table.shape.order is not None
    groups, clock = np.array(table.groups(table.shape.order)), table.clock
    edges = (*clock.starts, len(clock.lows))
    for code, group in enumerate(groups):
        if code >= len(clock):
            yield NO_TIME
            continue
        bins = np.flatnonzero(groups[: len(clock)] == group)
        weights = np.cumsum(clock.weights[edges[bins[0]] : edges[bins[-1] + 1]])
        cell = edges[bins[0]] + int(np.searchsorted(weights, weights[-1] / 2))
        yield (clock.lows[cell] + clock.highs[cell]) // 2


def in_order(positions: list[int], cells: np.ndarray) -> Forbidden:
    """Forbidden cells whose axes are these features, in any order."""
    return Forbidden(tuple(sorted(positions)), np.ascontiguousarray(cells.transpose(np.argsort(positions))))
