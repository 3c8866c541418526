"""Moves a table's numbers once its rows are drawn, so that they depend on the rest of the row, and on its ancestors.

The [transport](emwem.transport) sees *wide rows*: a row's own columns, its ancestors', and the sizes of families. Only
its own numbers move. The rest are *given*, as other rows rest on them. A stored move names the wide columns, so their
names here are part of its format.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.context import WideColumn
from emwem.coding.ordered import Modelled, OrderedColumn, with_anchors
from emwem.coding.scale import Frozen, Scale
from emwem.coding.text import Flags, Integers
from emwem.linked.persistence import Persistence, Split
from emwem.linked.rules import Rule
from emwem.linked.table import Table
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis.scores import scored_columns
from emwem.transport import Mover, Quantities, Transport


class Move(Frozen):
    transport: Transport
    given: tuple[str, ...]
    """The scored columns that stay as they are."""
    steady: tuple[str, ...] = ()
    """In these, a value that repeats the previous sibling's still does."""
    persistence: Persistence | None = None

    def suits(self, codebook: Codebook, movable: Collection[str]) -> bool:
        """Whether it fits these wide columns and changes only the `movable`, as one from a file may not."""
        transport = self.transport
        moved = {each.column for each in transport.scores} - set(self.given)
        changed = moved | {each.column for each in (*transport.relations, *transport.derivations)}
        is_sound = self.persistence is None or self.persistence.suits(transport, moved)
        return transport.suits(codebook) and changed <= set(movable) and moved >= set(self.steady) and is_sound

    def applied(
        self, codebook: Codebook, rows: DrawnRows, parents: Integers, people: Integers, rng: np.random.Generator
    ) -> DrawnRows:
        """`rows` are wide, and grouped by their `parents` and `people`. Derived columns are not yet worked out."""
        rows = self.traded(codebook, rows, parents, rng)
        if (persistence := self.persistence) is not None:
            split = Split.of(self.transport, codebook, rows, people, persistence.bands)
            rows = persistence.applied(self.transport, codebook, split, rng)
        return self.related(codebook, rows, rng)

    def traded(self, codebook: Codebook, rows: DrawnRows, parents: Integers, rng: np.random.Generator) -> DrawnRows:
        firsts, linear = {}, self.transport.underived().model_copy(update={"relations": ()})
        for name in self.steady:
            is_new = ~repeats(codebook, name, rows, parents)[1]
            firsts[name] = np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
        return Mover(linear, codebook, given=self.given).shuffle(rows, rng, firsts)

    def related(self, codebook: Codebook, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        return Mover(self.transport, codebook).related(self.transport.relations, rows, rng)


@dataclass(frozen=True, eq=False)
class Widened:
    """The columns of one table's wide rows."""

    tables: Mapping[str, Table]
    name: str

    @functools.cached_property
    def beside(self) -> dict[WideColumn, Modelled]:
        """All but the table's own, with the nearest first."""
        own, found = self.tables[self.name].codebook, dict[WideColumn, Modelled]()
        taken = {*own.names, *own.left_out}

        def unique(name: str, table: str) -> str:
            while name in taken:
                name = f"{table}.{name}"
            taken.add(name)
            return name

        for table, child in self._families():
            sizes = self.tables[child].shape.sizes
            assert sizes is not None
            name, ends = unique(f"number of {child}", table), {"low": sizes.lows[0], "high": sizes.highs[-1]}
            column = OrderedColumn(name=name, missing=False, scale=Scale(kind="integer"), bins=sizes, **ends)
            found[WideColumn(name, table, child=child)] = column
        for table in self._ancestors():
            modelled = self.tables[table].codebook.modelled
            names = {name: unique(name, table) for name in modelled if _stands_alone(name, modelled)}
            found |= {WideColumn(names[name], table, name): _renamed(modelled[name], names) for name in names}
        return found

    @functools.cached_property
    def codebook(self) -> Codebook:
        own = self.tables[self.name].codebook
        return replace(own, columns=(*own.columns, *self.beside.values()))

    def _ancestors(self) -> Iterator[str]:
        table = self.tables[self.name]
        while table.shape.parent is not None:
            yield (table := self.tables[table.shape.parent]).name

    def _families(self) -> Iterator[tuple[str, str]]:
        """The row's own family, and those of which it is the parent."""
        for name, table in self.tables.items():
            if table.shape.parent is not None and self.name in (name, table.shape.parent):
                yield table.shape.parent, name


def movable(table: Table, rules: Mapping[str, list[Rule]]) -> list[str]:
    """Its numbers and dates, but for those that order its rows or tell them apart, and some that rules name.

    Those are the ones that another table's rule names, or that a rule sets beside their own previous value.
    """
    held = [*filter(None, [table.shape.order]), *(table.shape.distinct or ())]
    for name, rule in ((name, rule) for name, own in rules.items() for rule in own):
        named = {(to.column, to.is_previous) for to in rule.all_references if to.table == table.name}
        is_foreign = name != table.name or rule.counts
        held += [column for column, is_previous in named if is_foreign or (column, not is_previous) in named]
    held = with_anchors(held, table.codebook.modelled)
    return [name for name in scored_columns(table.codebook) if name not in held]


def repeats(codebook: Codebook, name: str, rows: DrawnRows, parents: Integers) -> tuple[Flags, Flags]:
    """Whether each row and its previous sibling both have a value, and whether that is the same."""
    units, blank = (each[:, 0] for each in Quantities.of(codebook, [name], rows))
    both = (np.diff(parents, prepend=-1) == 0) & ~blank & ~np.roll(blank, 1)
    return both, both & (units == np.roll(units, 1))


def _stands_alone(name: str, modelled: Mapping[str, Modelled]) -> bool:
    """A number that is `by` a label has no one scale."""
    return all(getattr(modelled[each], "by", None) is None for each in with_anchors([name], modelled))


def _renamed(column: Modelled, names: Mapping[str, str]) -> Modelled:
    changes: dict[str, object] = {"name": names[column.name]}
    if not isinstance(column, OrderedColumn):
        changes["within"] = None
    elif column.anchor is not None:
        changes["anchor"] = column.anchor.model_copy(update={"name": names[column.anchor.name]})
    return column.model_copy(update=changes)
