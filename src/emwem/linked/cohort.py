"""Some synthetic people, made from the root down. Each table's rows are drawn, and then their numbers are moved."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emwem.coding.columns import Drawn
from emwem.coding.text import Flags
from emwem.linked.population import Losses, Made, Population
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows, taken
from emwem.transport.relations import worked_out


class Cohort:
    def __init__(self, population: Population, roots: Codes, rng: np.random.Generator, losses: Losses) -> None:
        self._population, self._rng, self.losses = population, rng, losses
        self.made: dict[str, Made] = {}
        self._failed = np.zeros(roots.shape[1], np.bool_)
        self._add(population.roots(roots, rng))

    def __len__(self) -> int:
        return len(self._failed)

    def draw(self, name: str) -> None:
        """A child table's rows, once its parent's are moved."""
        parent = self.made[str(self._population.tables[name].shape.parent)]
        children, failed = self._population.children(name, parent, self._rng, self.losses)
        self._failed[parent.people[failed]] = True
        self._add(children)

    def wide_rows(self, name: str) -> DrawnRows:
        made = self.made[name]
        rows = dict(made.values)
        for each in self._population.widened(name).beside:
            above, at = made.above(each.table, np.arange(len(made)))
            if each.child:
                rows[each.name] = Drawn(above.sizes[each.child][at], np.zeros(len(made), np.bool_))
            else:
                rows |= taken({each.name: above.values[each.column]}, at)
        return rows

    def move(self, name: str) -> None:
        """The rows also get the codes that their children will see."""
        population, before = self._population, self.made[name]
        if name not in population.moves or not len(before):
            return
        view, codebook = population.views[name], population.widened(name).codebook
        move, made = population.moves[name], replace(before, table=view.table)
        wide = move.applied(codebook, self.wide_rows(name), before.parents, before.people, self._rng)
        made = self._within_rules(made, wide)
        if derivations := move.transport.derivations:  # After the rules, which may have put their sources back.
            made = self._within_rules(made, worked_out(derivations, codebook, wide | made.values))
        old, new = (view.table.codebook.codes_of(each.values) for each in (before, made))
        made.rows[view.coded] = np.where(old == new, made.rows[view.coded], new)
        self.made[name] = made

    def finished(self) -> dict[str, Made]:
        """Every table, without the people who could not obey the rules."""
        root = self.made[self._population.root_name]
        dropped = self._failed | ~self._population.obey(root, np.arange(len(root)))
        self.losses.people += int(dropped.sum())
        return only(self.made, ~dropped)

    def _add(self, made: Made) -> None:
        children = [name for name, table in self._population.tables.items() if table.shape.parent == made.table.name]
        sizes = {name: self._population.sizes(name, made, np.arange(len(made)), self._rng) for name in children}
        self.made[made.table.name] = replace(made, sizes=sizes)

    def _within_rules(self, made: Made, wide: DrawnRows) -> Made:
        """With these values, but the cells that a broken rule names go back. That may break others, so it repeats."""
        before, made = made.values, replace(made, values={each: wide[each] for each in made.values})
        rules = [each for each in self._population.rules[made.table.name] if not each.counts]
        every, is_changing = np.arange(len(made)), True
        while is_changing:
            is_changing = False
            for rule in rules:
                broken = np.flatnonzero(~made.obeys(rule, every))
                for to in (each for each in rule.references.values() if each.table == made.table.name):
                    at = broken[broken > 0] - 1 if to.is_previous else broken
                    for now, old in zip(made.values[to.column], before[to.column], strict=True):
                        is_changing |= not np.array_equal(now[at], old[at])
                        now[at] = old[at]
            if is_changing:
                made.table.codebook.undo_breaches(made.values, before)
        return made


def cohort_of(population: Population, roots: Codes, rng: np.random.Generator, losses: Losses) -> Cohort:
    """With all the tables."""
    cohort = Cohort(population, roots, rng, losses)
    for name in population.tables:
        if name != population.root_name:
            cohort.draw(name)
        cohort.move(name)
    return cohort


def only(made: Mapping[str, Made], people: Flags) -> dict[str, Made]:
    """The rows of the people who are flagged."""
    if people.all():
        return dict(made)
    kept: dict[str, Made] = {}
    for name, each in made.items():
        part = each.taken(np.flatnonzero(people[each.people]))
        above = each if each.parent is None else each.parent
        parents = (np.cumsum(people[above.people]) - 1)[part.parents]
        kept[name] = Made(each.table, part.rows, part.values, parents, kept.get(above.table.name))
    return kept
