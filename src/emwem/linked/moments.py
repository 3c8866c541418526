"""Spends a part of a table's budget on moments, as one table does, and fits its move.

The curator takes at most so many rows of each person, chosen at random, and the same is done to the synthetic people.
So the cut biases neither against the other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.context import Wide
from emwem.coding.moments import MAX_SCORED
from emwem.coding.requests import Steadiness
from emwem.coding.text import Integers
from emwem.curator import MomentsCurator, PrivacyUnit
from emwem.curator.linked import TreeCurator
from emwem.linked import tuning
from emwem.linked.cohort import Cohort
from emwem.linked.histories import random_ranks
from emwem.linked.moves import Move, movable, repeats
from emwem.linked.persistence_fit import People, with_persistence
from emwem.linked.population import Made, Population
from emwem.marginals import Codes, Measurement, count
from emwem.notes import Note, NoteKind
from emwem.privacy import Budget
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.synthesis import tuning as default_tuning
from emwem.synthesis.derived import with_room
from emwem.synthesis.moment_request import Lookup
from emwem.synthesis.moments import Sample, affordable, correlation_noise, matched, rows_fitted, smooth_part
from emwem.synthesis.scales import scores_for
from emwem.synthesis.scores import scored_columns
from emwem.transport import Mover, Quantities


class Allowance(NamedTuple):
    """What a table's moments will measure, and spend."""

    own: list[str]
    given: list[str]
    max_rows: int = 1
    rho: Fraction = Fraction(0)
    thrift: float = 1.0
    within: Fraction = Fraction(0)
    """The part of `rho` that is for moments within a person."""


@dataclass(frozen=True, eq=False)
class TableMoments:
    curator: TreeCurator
    population: Population
    name: str
    budget: Budget
    """The table's part of the whole."""

    def allowance(self, people: Integers, scale: float, at_hand: Fraction) -> Allowance:
        """`people` is the number of rows of each of some synthetic people, who stand for `scale` real ones each."""
        table, wide = self.population.tables[self.name], self.population.widened(self.name).codebook
        own, scored = movable(table, self.population.rules), set(scored_columns(wide))
        given = [name for name in wide.modelled if name in scored and name not in own]
        given = given[: min(tuning.MAX_GIVEN, MAX_SCORED - len(own))]
        if not own or len(wide.modelled) < 2 or not people.any():
            return Allowance([], [])
        part = smooth_part(table.codebook) * default_tuning.moments_share(len(own) / len(table.codebook.modelled))
        if not (usual := self.budget.rho * Fraction(part).limit_denominator(100)):
            return Allowance([], [])
        sigma, d = PrivacyUnit().sigma(self.budget, usual), len(own) + len(given)
        cap = _cap(people, scale, correlation_noise(d, 1, sigma))
        kept = np.minimum(people[people > 0], cap)
        thrift = 1.0 if table.shape.parent is None else tuning.thrift(kept, cap, len(own), len(given))
        rho = affordable(usual, d, scale * kept.sum(), thrift * cap * sigma, at_hand)
        if table.shape.parent is None:
            return Allowance(own, given, cap, rho)
        rho, within = for_child(rho, at_hand, 1 - len(kept) / kept.sum())
        return Allowance(own, given, cap, rho, thrift, within)

    def fit(
        self,
        allowance: Allowance,
        cohort: Cohort,
        scale: float,
        measured: Sequence[Measurement],
        rng: np.random.Generator,
    ) -> list[Note]:
        """Give the population the table's move. The `measured` marginals are of its own columns, in all its rows."""
        population, made = self.population, cohort.made[self.name]
        own, given, max_rows, rho, thrift, within = allowance
        if not rho or not len(made):
            return self._note_on_unmoved([])
        widened, every, book = population.widened(self.name), cohort.wide_rows(self.name), made.table.codebook
        chosen = np.flatnonzero(random_ranks(made.people, rng) < max_rows)
        # The first people will do, as they are in random order.
        fitted = chosen[made.people[chosen] <= made.people[chosen[: rows_fitted(widened.codebook)][-1]]]
        rows, people = taken(every, fitted), None if made.parent is None else made.people[fitted]
        total = scale * len(chosen)
        judges = list(_of_some_rows(measured, book, book.codes_of(made.values), scale, book.codes_of(rows), total))
        curator = self.curator.wide(Wide(self.name, tuple(widened.beside), max_rows, made.table.order), self.budget)
        sample = Sample(widened.codebook, rows, total, judges, people, thrift)
        left = curator.rho_left
        steady, changing = self._steady_and_changing(curator, allowance, made)
        rho, within = rho - (left - curator.rho_left), within * bool(changing)
        transport, notes, _, _ = matched(curator, sample, [*own, *given], given, rho - within, rng)
        if transport.derivations:
            moved = Mover(transport.underived(), widened.codebook, given=given).shuffle(every, rng)
            population.widen_bounds(self.name, with_room(widened.codebook, transport.derivations, moved)[0])
        scored = [each.column for each in transport.scores]
        move = Move(transport=transport, given=given, steady=[name for name in scored if name in steady])
        if changing := [name for name in scored if name in changing]:
            stop = np.searchsorted(made.people, made.people[: tuning.PERSISTENCE_ROWS][-1], "right")
            traded = move.traded(widened.codebook, taken(every, slice(stop)), made.parents[:stop], rng)
            kept = chosen[chosen < stop]
            some = People(widened.codebook, traded, made.people[:stop], kept, total / len(kept))
            bands = 2 if self._has_people_for_parents and made.table.order is not None else 1
            move = with_persistence(curator, move, changing, some, bands, within, rng)
        population.moves[self.name] = move
        return notes + self._note_on_unmoved(own)

    @property
    def _has_people_for_parents(self) -> bool:
        """Farther down, a person's rows have several parents, and no one order."""
        return self.population.tables[self.name].shape.parent == self.population.root_name

    def _steady_and_changing(
        self, curator: MomentsCurator, allowance: Allowance, made: Made
    ) -> tuple[list[str], list[str]]:
        """The own columns that keep their repeats, and those that get moments within a person."""
        book, steady = made.table.codebook, [name for name in allowance.own if self._is_steady(name, made)]
        fine = [name for name in allowance.own if allowance.within and _has_many_values(book, name, made.values)]
        if self._has_people_for_parents and (doubted := [name for name in fine if name in steady]):
            drifting = _seldom_repeating(curator, book, doubted, made.values, allowance.within * tuning.STEADINESS_PART)
            steady = [name for name in steady if name not in drifting]
        return steady, [name for name in fine if name not in steady]

    def _note_on_unmoved(self, moved: Sequence[str]) -> list[Note]:
        table = self.population.tables[self.name]
        columns = (each for each in table.codebook.ordered_columns.values() if each.ordered > 1)
        names = [repr(each.name) for each in columns if each.name not in (*moved, table.shape.order)]
        if not names or len(self.population.widened(self.name).codebook.modelled) < 2:
            return []
        text = f"The slopes of {', '.join(names)} on other columns rest on bins alone, so regressions can be far off."
        return [Note(NoteKind.METHOD, text)]

    def _is_steady(self, name: str, made: Made) -> bool:
        both, same = repeats(made.table.codebook, name, made.values, made.parents)
        if not both.any():
            return False
        if self.population.views[self.name].columns[name] in self.population.models[self.name].carried:
            return True
        units = Quantities.of(made.table.codebook, [name], made.values).units[both]
        by_chance = ((np.unique(units, return_counts=True)[1] / len(units)) ** 2).sum()
        return bool(same[both].mean() > by_chance + tuning.LEAST_STEADY * (1 - by_chance))


def for_child(rho: Fraction, at_hand: Fraction, free_share: float) -> tuple[Fraction, Fraction]:
    """What a child table's moments get in place of this `rho`, and the part of that for moments within a person."""
    extra = tuning.PERSISTENCE_PART if free_share > tuning.LEAST_FREE_SHARE else Fraction(0)
    rho = min(rho * (1 + extra), at_hand * tuning.MOST_FOR_MOMENTS)
    return rho, rho * extra / (1 + extra)


def _has_many_values(codebook: Codebook, name: str, rows: DrawnRows) -> bool:
    return len(np.unique(Quantities.of(codebook, [name], rows).sorted()[0])) > tuning.FEW_VALUES


def _seldom_repeating(
    curator: MomentsCurator, codebook: Codebook, names: Sequence[str], rows: DrawnRows, rho: Fraction
) -> list[str]:
    """An age stays in its bin as a dose does, and only the real values can tell the two apart."""
    old = Quantities.of(codebook, names, rows)
    scores = scores_for([codebook.ordered_columns[name] for name in names], old, old.sorted())
    votes, sigma = curator.steadiness(Steadiness(Lookup(codebook, scores, {}, ()).encoding), rho)
    return [name for name, each in zip(names, votes, strict=True) if each < -tuning.DRIFT_SIGMAS * sigma]


def _cap(people: Integers, scale: float, noise: float) -> int:
    """The most rows that each person may keep before too much of the cap is empty, for the steps that pay for all.

    `noise` is that on a correlation, times the rows, at a cap of 1. More rows stay if it is below their sampling error.
    """
    caps = np.arange(1, people.max() + 1)
    rows = scale * np.cumsum(len(people) - np.cumsum(np.bincount(people))[:-1])
    return int(caps[(caps * rows[0] <= tuning.CAP_OVER_MEAN * rows) | (caps * noise < np.sqrt(rows))].max())


def _of_some_rows(
    measured: Sequence[Measurement], codebook: Codebook, every: Codes, scale: float, some: Codes, total: float
) -> Iterator[Measurement]:
    """Marginals of all the rows, as they would be of those that the cap keeps, going by the synthetic ones."""
    if not (measured := [each for each in measured if len(each.columns) > 1]):
        return
    marginals, share = [each.columns for each in measured], total / (scale * every.shape[1])
    whole, part = (count(codes, codebook.domain, marginals) for codes in (every, some))
    for each, all_rows, kept in zip(measured, whole, part, strict=True):
        counts = total / some.shape[1] * kept + share * (each.counts - scale * all_rows)
        yield Measurement(each.columns, counts, np.asarray(share**2 * each.variance))
