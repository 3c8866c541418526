"""Draws whole synthetic people from the tables' models, such that every rule holds.

A row that breaks a rule is drawn again, and a history ends where no row will do. A family that breaks a count is drawn
again, and a person is dropped if no family will do.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from emwem.coding.columns import Drawn
from emwem.coding.context import NO_TIME, steps_to_same
from emwem.coding.ordered import OrderedColumn, with_anchors
from emwem.coding.text import Flags, Integers
from emwem.linked import tuning
from emwem.linked.histories import ChildModel, Histories
from emwem.linked.moves import Move, Widened
from emwem.linked.rules import Reference, Rule, forbidden_by, looked_up_box, rules_of
from emwem.linked.table import Table
from emwem.linked.view import View, views_of
from emwem.marginals import Codes
from emwem.model import Model
from emwem.rules.cells import permits
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.sql import Box


@dataclass(frozen=True, eq=False)
class Made:
    """Synthetic rows of one table, grouped by parent and in order."""

    table: Table
    rows: Codes
    """Context rows."""
    values: DrawnRows
    parents: Integers
    parent: "Made | None" = None
    sizes: Mapping[str, Integers] = field(default_factory=dict)
    """For each child table, how many rows each of these is to have."""

    def __len__(self) -> int:
        return len(self.parents)

    @functools.cached_property
    def people(self) -> Integers:
        return self.parents if self.parent is None else self.parent.people[self.parents]

    def taken(self, at: Integers) -> "Made":
        return Made(self.table, self.rows.take(at, axis=1), taken(self.values, at), self.parents[at], self.parent)

    def above(self, table: str, at: Integers) -> tuple["Made", Integers]:
        """That table's rows, and the position there of each of these rows, or of its ancestor."""
        made = self
        while made.table.name != table and made.parent is not None:
            made, at = made.parent, made.parents[at]
        return made, at

    def boxes(self, rule: Rule, at: Integers) -> dict[str, Box]:
        """What the rule's names stand for in these rows."""
        return {name: self._box(reference, at) for name, reference in rule.references.items()}

    def obeys(self, rule: Rule, at: Integers) -> Flags:
        return np.broadcast_to(permits(rule.condition, self.boxes(rule, at)), at.shape)

    def _box(self, reference: Reference, at: Integers) -> Box:
        absent = np.zeros(len(at), np.bool_)
        if reference.is_previous:
            absent = (at == 0) | (self.parents[at - 1] != self.parents[at])
            at = np.where(absent, at, at - 1)
        made, at = self.above(reference.table, at)
        drawn = made.values[reference.column]
        units, blank = drawn.units[at], drawn.blank[at]
        if reference.public:
            return looked_up_box(made.table, reference, units)
        return made.table.codebook.modelled[reference.column].box(units, units, blank | absent)


@dataclass(eq=False)
class Losses:
    """What rules cost a draw."""

    people: int = 0
    rows: dict[str, int] = field(default_factory=dict)
    """For each table, those by which histories ended early."""


@dataclass(eq=False)
class Population:
    """The tables, the root first and each after its parent, with their models. All of it is publishable."""

    tables: dict[str, Table]
    root: Model | None = None
    models: dict[str, ChildModel] = field(default_factory=dict)
    moves: dict[str, Move] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._widened: dict[str, Widened] = {}
        self.views, self.rules = views_of(self.tables), rules_of(self.tables)
        for name, view in self.views.items():
            view.forbidden += [each for rule in self.rules[name] for each in forbidden_by(rule, view, self.tables)]

    @property
    def root_name(self) -> str:
        return next(iter(self.tables))

    @functools.cached_property
    def rows_a_person(self) -> float:
        """In all the tables."""
        return sum(self.mean_rows.values())

    @property
    def people_at_once(self) -> int:
        """As many as leave their context rows a modest size."""
        cells = self.rows_a_person * max(1, *(len(view.features) for view in self.views.values()))
        return max(1, round(tuning.CELLS_AT_ONCE / cells))

    @functools.cached_property
    def mean_rows(self) -> dict[str | None, float]:
        """Of a person in each table, going by the noisy sizes of families."""
        rows: dict[str | None, float] = {}
        for name, table in self.tables.items():
            sizes = table.shape.sizes
            mean = 1 if sizes is None else np.average(np.add(sizes.lows, sizes.highs) / 2, weights=sizes.weights)
            rows[name] = rows.get(table.shape.parent, 1.0) * float(mean)
        return rows

    def widened(self, name: str) -> Widened:
        return self._widened.setdefault(name, Widened(self.tables, name))

    def widen_bounds(self, name: str, wider: Codebook) -> None:
        """Give the table's columns the bounds that they have in this wide codebook."""
        table = self.tables[name]
        codebook = replace(table.codebook, columns=wider.columns[: len(table.codebook.columns)])
        self.tables[name] = self.views[name].table = replace(table, codebook=codebook)
        self._widened.clear()

    def roots(self, rows: Codes, rng: np.random.Generator) -> Made:
        view = self.views[self.root_name]
        return Made(view.table, rows, _decoded(view, rows, None, rng), np.arange(rows.shape[1]))

    def sizes(self, name: str, parent: Made, at: Integers, rng: np.random.Generator) -> Integers:
        """A number of children for each of these parents, from the bin that it holds."""
        bins, feature = self.tables[name].shape.sizes, self.views[parent.table.name].find("children", child=name)
        assert bins is not None
        return bins.draw(parent.rows[feature, at].astype(np.int64), len(at), rng)

    def children(self, name: str, parent: Made, rng: np.random.Generator, losses: Losses) -> tuple[Made, Integers]:
        """The children of every parent, and the parents for whom none would do."""
        histories = Histories(self.views[name], self.models[name])
        counting = [rule for rule in self.rules[parent.table.name] if rule.child == name]
        waiting, parts = np.arange(len(parent)), []
        for attempt in range(tuning.FAMILY_ATTEMPTS):
            sizes = self.sizes(name, parent, waiting, rng) if attempt else parent.sizes[name]
            made = self._families(histories, self.views[name], parent, waiting, sizes, rng)
            fits = np.ones(len(parent), np.bool_)
            for rule in counting:
                counts = {key: _counted(made, count.where, len(parent))[waiting] for key, count in rule.counts.items()}
                boxes = parent.boxes(rule, waiting) | {key: Box(each, each) for key, each in counts.items()}
                fits[waiting] &= permits(rule.condition, boxes)
            parts.append(made if fits.all() else made.taken(np.flatnonzero(fits[made.parents])))
            losses.rows[name] = losses.rows.get(name, 0) + int(sizes[fits[waiting]].sum()) - len(parts[-1])
            if not (waiting := waiting[~fits[waiting]]).size:
                break
        return _together(parts), waiting

    def _families(
        self, histories: Histories, view: View, parent: Made, at: Integers, sizes: Integers, rng: np.random.Generator
    ) -> Made:
        table, contexts = view.table, parent.rows.take(at, axis=1)
        carried = self.models[table.name].carried
        if not carried and table.shape.distinct is None and all(rule.counts for rule in self.rules[table.name]):
            children = histories.draw(contexts, sizes, rng)
            return Made(
                table, children.rows, _decoded(view, children.rows, children.times, rng), at[children.parents], parent
            )

        owners = np.repeat(at, sizes)
        values = {name: Drawn(np.zeros_like(owners), np.zeros(len(owners), np.bool_)) for name in view.columns}
        draft = Made(table, np.zeros((view.swept if carried else 0, len(owners)), np.uint16), values, owners, parent)

        def check(rows: Codes, times: Integers, places: Integers, position: int) -> Flags:
            drawn = _decoded(view, rows, times, rng)
            draft.rows[:, places] = rows[: len(draft.rows)]
            if carried and position:
                drawn = _carried_on(drawn, draft, view, carried, places, position, rng)
            for name, (units, blank) in drawn.items():
                values[name].units[places], values[name].blank[places] = units, blank
            return self.obey(draft, places) & _is_distinct(draft, places, position)

        children = histories.draw(contexts, sizes, rng, check)
        return Made(table, children.rows, draft.taken(children.places).values, at[children.parents], parent)

    def obey(self, made: Made, at: Integers) -> Flags:
        """Whether these rows keep their table's rules, but for those that count children."""
        fits = np.ones(len(at), np.bool_)
        for rule in self.rules[made.table.name]:
            if not rule.counts:
                fits &= made.obeys(rule, at)
        return fits


def _counted(made: Made, where: Rule | None, parents: int) -> Integers:
    at = np.arange(len(made))
    counts = True if where is None else where.condition.outcomes(made.boxes(where, at))[0]
    return np.bincount(made.parents[np.broadcast_to(counts, at.shape)], minlength=parents)


def _carried_on(
    drawn: DrawnRows,
    draft: Made,
    view: View,
    chances: Mapping[int, float],
    places: Integers,
    position: int,
    rng: np.random.Generator,
) -> DrawnRows:
    """Some rows take the value of the last sibling in the same bin, unless that breaks a rule of their own."""
    values = dict(drawn)
    for name, at in ((name, at) for name, at in view.columns.items() if at in chances):
        codes = draft.rows[at]
        back = steps_to_same(codes, codes[places], places, np.full(len(places), position))
        takes = (back > 0) & (rng.random(len(places)) < chances[at]) & ~drawn[name].blank
        takes &= ~draft.values[name].blank[places - back]
        values[name] = Drawn(
            np.where(takes, draft.values[name].units[places - back], drawn[name].units), drawn[name].blank
        )
    view.table.codebook.undo_breaches(values, drawn)
    return values


def _is_distinct(made: Made, places: Integers, position: int) -> Flags:
    """Whether each row differs from all its earlier siblings in the columns of its key."""
    if made.table.shape.distinct is None:
        return np.ones(len(places), np.bool_)
    earlier, same = places[:, None] - np.arange(1, position + 1), np.ones((len(places), position), np.bool_)
    for units, blank in (made.values[name] for name in made.table.shape.distinct):
        same &= np.where(blank[places, None], blank[earlier], ~blank[earlier] & (units[earlier] == units[places, None]))
    return np.asarray(~same.any(axis=1))


def _together(parts: Sequence[Made]) -> Made:
    if len(parts) == 1:
        return parts[0]
    first, parents = parts[0], np.concatenate([part.parents for part in parts])
    values = {
        name: Drawn(*map(np.concatenate, zip(*(part.values[name] for part in parts), strict=True)))
        for name in first.values
    }
    whole = Made(first.table, np.hstack([part.rows for part in parts]), values, parents, first.parent)
    return whole.taken(np.argsort(parents, kind="stable"))


def _decoded(view: View, rows: Codes, times: Integers | None, rng: np.random.Generator) -> DrawnRows:
    """Values for the rows' own columns. The order column takes `times`, and gaps from it move with it."""
    codebook, order = view.table.codebook, view.table.order
    values = codebook.draw(rows[view.coded], rng)
    if order is None or times is None:
        return values
    codes, before = rows[view.swept].astype(np.int64), values[order.name]
    if not isinstance(order, OrderedColumn):
        return values | {order.name: order.draw(codes, rng)}
    values[order.name] = now = order.drawn(codes, np.where(times == NO_TIME, before.units, times))
    shift = np.where(before.blank | now.blank, 0, now.units - before.units)
    for name, column in codebook.ordered_columns.items():
        if order.name in with_anchors([name], codebook.modelled)[:-1]:
            units, blank = values[name]
            values[name] = Drawn(np.where(blank, units, column.from_gap(units, shift)), blank)
    return values
