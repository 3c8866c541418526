"""Draws the children of given parents: each position in turn, for all the parents at once.

A row's features are drawn one after another, the time first. Each is a softmax of the terms in which it is the last to
be drawn. Gibbs sweeps would mix too slowly, as a row's features are often all but fixed by each other and its context.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emwem.coding.context import NO_TIME, pace, positions_among_siblings, steps_to_same
from emwem.coding.text import Flags, Floats, Integers
from emwem.linked import tuning
from emwem.linked.timeline import AIM_STEPS, Timeline
from emwem.linked.view import View, repeat_of
from emwem.marginals import Codes, Marginal
from emwem.model import Terms
from emwem.model.gibbs import IMPOSSIBLE, Sweeper
from emwem.model.terms import Flat, subsets

Tables = list[tuple[Marginal, Flat]]

Check = Callable[[Codes, Integers, Integers, int], Flags]
"""Takes context rows, their times, their places among all the children, and their position. Says which may stay."""


class Children(NamedTuple):
    """Grouped by parent, and in order."""

    rows: Codes
    """Context rows."""
    parents: Integers
    times: Integers
    places: Integers
    """Where each row would be, had no history ended early."""


@dataclass(frozen=True, eq=False)
class ChildModel:
    """All of it is publishable."""

    terms: Terms
    theta: Flat
    repeats: Mapping[int, float] = field(default_factory=dict)
    """For some features of labels, the chance that a row may stay if an earlier sibling has its label."""
    carried: Mapping[int, float] = field(default_factory=dict)
    """For some features of numbers, the chance that a row takes the exact value of an earlier sibling in its bin."""

    @classmethod
    def independent(cls, view: View, counts: Sequence[Floats]) -> "ChildModel":
        """Own features with these positive `counts`, whatever their context."""
        terms, shares = (
            Terms.of(view.domain, [(at,) for at in range(len(view.features))]),
            [c / c.sum() for c in counts],
        )
        theta = terms.zeros()
        for at, own in enumerate(shares):
            terms.table(theta, (at,))[...] = np.log(own)
        if view.own > view.swept:  # The timeline follows the order column's own weights already.
            terms.table(theta, (view.swept,))[: len(view.table.clock)] = 0
        if (gaps := view.table.shape.gaps) is not None and view.table.shape.has_end:  # So does its bridge.
            is_apart = np.append(gaps.ranges()[1] > 0, False)
            terms.table(theta, (view.swept + 1,))[is_apart] = np.log(shares[-1][is_apart].sum() + 1e-9)
        return cls(terms, theta)


def by_step(view: View, terms: Terms) -> dict[int, list[Marginal]]:
    """The terms of each step, from 0 up."""
    steps: dict[int, list[Marginal]] = {step: [] for step in range(view.swept + 2)}
    for term in terms.layout.marginals:
        steps[view.step(term)].append(term)
    return steps


def random_ranks(people: Integers, rng: np.random.Generator) -> Integers:
    """Each row's place in a random order of its person's rows."""
    ranks = np.empty(len(people), np.int64)
    ranks[np.argsort(people + rng.random(len(people)) / 2)] = positions_among_siblings(people)
    return ranks


def widest(terms: Sequence[Marginal]) -> list[Marginal]:
    inside = {inner for term in terms for inner in subsets(term)[:-1]}
    return [term for term in terms if term not in inside]


class _Batch(NamedTuple):
    """The rows at one position of some histories."""

    block: Codes
    previous: Integers
    """The time of each one's previous row."""
    limits: Integers
    places: Integers
    position: int
    earlier: Codes
    """All the children, as far as they are drawn."""

    def only(self, at: Integers) -> "_Batch":
        block, limits = self.block.take(at, axis=1), self.limits.take(at, axis=1)
        return self._replace(block=block, previous=self.previous[at], limits=limits, places=self.places[at])

    def steps_to_same(self, feature: int, at: Integers | slice) -> Integers:
        places = self.places[at]
        return steps_to_same(
            self.earlier[feature], self.block[feature, at], places, np.full(len(places), self.position)
        )


class Histories:
    def __init__(self, view: View, model: ChildModel) -> None:
        self._view, self._timeline = view, Timeline(view) if view.own > view.swept else None
        self._places = [at for at, feature in enumerate(view.features) if feature.value in ("before", "after")]
        self._pace = view.find("pace")
        self._start, self._end = (view.find(end, view.table.shape.parent, view.table.name) for end in ("start", "end"))
        tables = [list(_tables(view, model, terms, step)) for step, terms in by_step(view, model.terms).items() if step]
        self._weights = None if self._timeline is None else self._timeline.weights(tables[0])
        # Labels come first, as they say which sibling is alike.
        split, self._repeats = max(view.labels.values(), default=-1) + 1, model.repeats
        self._labeller = Sweeper(view.domain, tables[1 : split + 1]) if split else None
        self._sweeper = Sweeper(view.domain, [[]] * split + tables[split + 1 :]) if view.swept else None

    def draw(self, parents: Codes, sizes: Integers, rng: np.random.Generator, check: Check | None = None) -> Children:
        """`sizes` children for these context rows of parents. A history ends early where no row can follow."""
        view, places = self._view, np.cumsum(sizes) - sizes
        rows = np.zeros((len(view.features), int(sizes.sum())), np.uint16)
        times, made = np.full(rows.shape[1], NO_TIME), np.zeros(rows.shape[1], np.bool_)
        active = np.flatnonzero(sizes)
        block, previous = np.zeros((len(rows), len(active)), np.uint16), np.full(len(active), NO_TIME)
        for to, source, codes in view.inherited:
            block[to] = codes[parents[source, active]]
        for to, _, _ in view.siblings:
            block[to] = view.features[to].size - 1
        aims = rng.integers(AIM_STEPS, size=len(sizes))
        for position in range(int(sizes.max(initial=0))):
            after, at = sizes[active] - position - 1, places[active] + position
            self._place(block, previous, position, after)
            limits = self._limits(block, position, after, aims[active], times[places[active]])
            drawn, fits = self._rows(_Batch(block, previous, limits, at, position, rows), rng, check)
            rows[:, at], times[at], made[at] = block, drawn, fits
            going = np.flatnonzero(fits & (after > 0))
            block, previous, active = block.take(going, axis=1), drawn[going], active[going]
            if not going.size:
                break
            for to, source, codes in view.siblings:
                if view.features[to].row == "previous" or (position == 0 and view.features[to].row == "first"):
                    block[to] = codes[block[source]]
        kept, owners = np.flatnonzero(made), np.repeat(np.arange(len(sizes)), sizes)
        return Children(rows if made.all() else rows.take(kept, axis=1), owners[kept], times[kept], kept)

    def _place(self, block: Codes, previous: Integers, position: int, after: Integers) -> None:
        features = self._view.features
        for at in self._places:
            block[at] = features[at].coded(after if features[at].value == "after" else np.array([position]))
        if self._pace is not None and self._end is not None:
            marks = np.array(features[self._pace].marks).take(self._codes_in(block[self._end])[0], mode="clip")
            block[self._pace] = features[self._pace].coded(pace(previous, marks, after))

    def _codes_in(self, groups: np.ndarray) -> tuple[Integers, Integers]:
        """The lowest and the highest code of the order column in each group."""
        assert self._start is not None
        of_codes = np.array(self._view.features[self._start].groups)
        every = np.minimum(np.arange(of_codes[-1] + 2), of_codes[-1])
        return np.searchsorted(of_codes, every)[groups], (np.searchsorted(of_codes, every, side="right") - 1)[groups]

    def _limits(self, block: Codes, position: int, after: Integers, aims: Integers, first: Integers) -> Integers:
        """A history starts and ends in the groups of times that its parent holds."""
        limits = np.zeros((7, len(after)), np.int64)
        limits[2], limits[3], limits[5], limits[6] = position, after, aims, first
        if self._start is not None:
            limits[1] = self._view.features[self._view.swept].size - 1
            if position == 0:
                limits[:2] = self._codes_in(block[self._start])
            elif self._end is not None:
                limits[:2] = self._codes_in(block[self._end])
                limits[4] = limits[0]
                limits[0, after > 0] = 0
        return limits

    def _rows(self, batch: _Batch, rng: np.random.Generator, check: Check | None) -> tuple[Integers, Flags]:
        """Draw the rows until they pass `check`. Returns their times, and which of them did."""
        block, places, position = batch.block, batch.places, batch.position
        times, fits = self._attempt(batch, rng)

        def redraw(trying: Integers) -> None:
            times[trying], fits[trying] = self._attempt(again := batch.only(trying), rng)
            block[:, trying] = again.block

        trying = np.flatnonzero(fits)
        for _ in range(tuning.REPEAT_ATTEMPTS if position and self._repeats else 0):
            if not (trying := trying[rng.random(len(trying)) > self._chances(batch, trying)]).size:
                break
            redraw(trying)
        if check is None:
            return times, fits
        trying = np.flatnonzero(fits)
        for attempt in range(tuning.ROW_ATTEMPTS):
            fits[trying] &= check(block.take(trying, axis=1), times[trying], places[trying], position)
            if not (trying := trying[~fits[trying]]).size or attempt + 1 == tuning.ROW_ATTEMPTS:
                break
            if attempt == tuning.ROW_ATTEMPTS // 2 and self._timeline is not None:
                batch.limits[0], batch.limits[1] = 0, self._view.features[self._view.swept].size - 1
            redraw(trying)
        return times, fits

    def _chances(self, batch: _Batch, trying: Integers) -> Floats:
        chances = np.ones(len(trying))
        for at, chance in self._repeats.items():
            is_label = batch.block[at, trying] < len(repeat_of(self._view, at).marks)
            chances[is_label & (batch.steps_to_same(at, trying) > 0)] *= chance
        return chances

    def _attempt(self, batch: _Batch, rng: np.random.Generator) -> tuple[Integers, Flags]:
        view, block, stretches = self._view, batch.block, np.zeros((2, len(batch.places)), np.int64)
        if self._timeline is not None and self._weights is not None:
            stretches = self._timeline.choose(block, batch.previous, batch.limits, self._weights, rng)
        if self._labeller is not None:
            self._labeller(block, rng)
            steps = {at: batch.steps_to_same(at, slice(None)) for at in set(view.labels.values())}
            for to, source, codes in (copy for copy in view.siblings if copy.to in view.alike):
                back, absent = steps[view.labels[source]], view.features[to].size - 1
                block[to] = np.where(back > 0, codes[batch.earlier[source, batch.places - back]], absent)
        if self._sweeper is not None:
            self._sweeper(block, rng)
        for at, (sources, codes) in view.derived.items():
            block[at] = codes[tuple(block[source] for source in sources)]
        times = stretches[0] if self._timeline is None else self._timeline.draw(stretches, rng)
        return times, stretches[0] <= stretches[1]


def _tables(view: View, model: ChildModel, own: Sequence[Marginal], step: int) -> Iterator[tuple[Marginal, Flat]]:
    """One step's log weights, in terms of the features that are drawn or given."""
    waiting = set(own)
    for term in widest(own):
        table = np.zeros(view.domain.shape(term), np.float32)
        for inner in (each for each in subsets(term) if each in waiting):
            waiting.remove(inner)
            table += np.expand_dims(model.terms.table(model.theta, inner), _other_axes(term, inner))
        if (sources := view.sources(term)) != term:
            grids = dict(zip(sources, np.indices(view.domain.shape(sources), sparse=True), strict=True))
            for at in view.derived.keys() & term:
                grids[at] = view.derived[at].codes[tuple(grids[source] for source in view.derived[at].sources)]
            table = table[tuple(grids[at] for at in term)]
        if step == 1 or step - 2 in sources:  # A term of what is alike may not hold the step's own feature.
            yield sources, table
    for rule in view.forbidden:
        steps = [view.step((at,)) for at in rule.columns]
        if step in steps:  # A code is ruled out if no later features could make up for it.
            known = tuple(at for at, when in zip(rule.columns, steps, strict=True) if when <= step)
            yield known, np.asarray(rule.cells.all(_other_axes(rule.columns, known)) * IMPOSSIBLE, np.float32)


def _other_axes(term: Marginal, inner: Marginal) -> tuple[int, ...]:
    return tuple(axis for axis, at in enumerate(term) if at not in inner)
