"""The linear map of scores, and the handing out of each column's values by rank."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from emwem._kernels import blocks, in_parallel
from emwem.coding.derivations import Derivation
from emwem.coding.ordered import with_anchors
from emwem.coding.search import places_in
from emwem.coding.text import Flags, Floats, Integers
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.transport.close_columns import Fan, TailShift
from emwem.transport.interactions import Interactions, bent, suit_places
from emwem.transport.preparing import Alignment, Levels, Odds, Winsorizer, filled, jitter_of
from emwem.transport.relations import Follower, Tie, worked_out
from emwem.transport.rows import Indicators, Quantities, count_of, rebuilt
from emwem.transport.scores import Curves, Finite, Score, suit_scores

_REFERENCE_ROWS = 100_000
"""The fewest rows among which a fresh sample's scores are ranked."""
_ROWS_AT_ONCE = 2**14
"""The steps of the map make many copies, which so stay in cache."""
_DRAWS_INSIDE_BINS = 8
HELD_SHARE = 0.05
"""A value that is more common is a spike or a rating. Its count is known well, so no tilt changes it."""
_MAX_LOG_WEIGHT = 20


class Transport(Finite):
    """Scores are aligned, filled, winsorized and fanned. New ones are those times `mixing`, plus `shifts` by indicator.

    Then come the new scores' own `curves` and `interactions`, times `bends`. Last is each column's jitter, times its
    own entry in `mixing`.
    """

    scores: Annotated[tuple[Score, ...], Field(min_length=1)]
    alignment: Alignment
    indicators: dict[str, tuple[int, ...]]
    """For each category, the number of each code's indicator. Every row also has indicator 0."""
    flagged: tuple[int, ...] = ()
    """The places among the scores of the columns whose blanks have indicators too."""
    winsorizer: Winsorizer
    fans: tuple[Fan, ...] = ()
    mixing: tuple[tuple[float, ...], ...]
    shifts: tuple[tuple[float, ...], ...]
    tilts: tuple[tuple[float, float], ...]
    """For each column, the argument of `Spread.tilted`."""
    tail_shifts: tuple[TailShift, ...] = ()
    fill: tuple[tuple[float, ...], ...]
    """Gives a blank the score that the row's other scores, and then its indicators, lead one to expect."""
    curves: Curves = ()
    interactions: Interactions = ()
    bends: tuple[tuple[float, ...], ...] = ()
    odds: tuple[Odds, ...] = ()
    mixes_jitter: bool = True
    """Whether jitter is added before all else instead, as it is in files before version 6."""
    relations: tuple[Follower | Tie, ...] = ()
    """They are applied in order, once the values are handed out."""
    derivations: tuple[Derivation, ...] = ()
    """These come last, in order. Their columns have no scores."""

    def suits(self, codebook: Codebook) -> bool:
        names, d, count = [score.column for score in self.scores], len(self.scores), len(self.shifts)
        alignment, winsorizer = self.alignment, self.winsorizer
        heights = [(self.mixing, d), (self.shifts, count), (self.fill, d + count), (alignment.mixing, d)]
        heights += [(winsorizer.effects, count), (self.bends, len(self.curves) + len(self.interactions))]
        return (
            len(set(names) & set(codebook.ordered_columns)) == len(self.tilts) == d
            and all(list(map(len, matrix)) == [d] * height for matrix, height in heights)
            and all(
                list(map(len, table)) == [codebook.ordered_columns[name].ordered for name in names]
                for table in (alignment.means, alignment.deviations)
            )
            and all(each.suits(list(map(len, alignment.means))) for each in alignment.placings)
            and all(each.suits(d) for each in self.fans + self.tail_shifts)
            and count > 0
            and list(map(len, winsorizer.axes)) == [len(winsorizer.limits)] * d
            and all(0 <= each.place < d and (len(each.slopes), len(each.effects)) == (d, count) for each in self.odds)
            and all(each.suits(codebook, names) for each in self.relations)
            and all({each.column, *each.sources} <= codebook.ordered_columns.keys() for each in self.derivations)
            and suit_scores(self.curves, d)
            and suit_places(self.interactions, d + count)
            and all(
                name in codebook.modelled.keys() - codebook.ordered_columns.keys()
                and len(numbers) == codebook.modelled[name].size
                and 0 <= min(numbers) <= max(numbers) < count
                for name, numbers in self.indicators.items()
            )
            and all(0 <= at < d for at in self.flagged)
            and count == count_of(self.indicators) + 2 * len(self.flagged)
        )

    def underived(self) -> "Transport":
        return self.model_copy(update={"derivations": ()})

    def indicators_of(self, rows: DrawnRows, blank: Flags) -> Indicators:
        """`blank` has a column for each score."""
        return Indicators(self.indicators, rows, [blank[:, at] for at in self.flagged])


class Spread(NamedTuple):
    """One column's distinct values, ascending, as they are reweighted to correct its mean and variance."""

    scores: Floats
    counts: Integers
    groups: Integers
    """Each group keeps its count. A common value has one of its own, and all others share group 0."""

    @classmethod
    def of(cls, score: Score, ascending: Integers) -> "Spread":
        values, counts = np.unique(ascending, return_counts=True)
        is_held = counts > HELD_SHARE * len(ascending)
        return cls(score.of(values), counts, np.where(is_held, np.cumsum(is_held), 0))

    def tilted(self, tilt: Sequence[float] | Floats, tail_shift: TailShift | None) -> Integers:
        """The positions of a systematic sample in which a score s has the weight exp(tilt[0] s + tilt[1] s^2)."""
        scores, counts, groups = self
        weights = counts * np.exp(np.clip(tilt[0] * scores + tilt[1] * scores**2, -_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT))
        weights *= np.bincount(groups, counts)[groups] / np.bincount(groups, weights)[groups]
        taken = np.diff(np.rint(np.cumsum(weights)).astype(np.int64), prepend=0)
        positions = np.repeat(np.cumsum(counts) - 1, taken)
        return positions if tail_shift is None else positions[tail_shift.of(len(positions))]

    def response(self) -> Floats:
        """How the means of s and s^2 change with a small tilt."""
        scores, counts, groups = self
        sizes = np.bincount(groups, counts)[groups]
        inside = np.array([each - np.bincount(groups, counts * each)[groups] / sizes for each in (scores, scores**2)])
        return np.asarray((inside * counts) @ inside.T / max(1, counts.sum()))


def by_rank(scores: Floats, blank: Flags, values: Sequence[NDArray[Any]], out: NDArray[Any]) -> None:
    """In each column of `out`, give the rows that are not blank the sorted `values`, in the order of their scores."""

    def hand_out(at: int) -> None:
        rows = np.flatnonzero(~blank[:, at])
        out[rows[np.argsort(scores[rows, at])], at] = values[at]

    in_parallel(hand_out, range(len(values)))


@dataclass(frozen=True, eq=False)
class Mover:
    """Applies a transport to rows that were drawn from a model with this `pool`. Without one, it can only `shuffle`."""

    transport: Transport
    codebook: Codebook
    pool: Codes | None = None
    given: Sequence[str] = ()
    """Scored columns that stay as they are, and only move the others."""

    @functools.cached_property
    def names(self) -> list[str]:
        return [score.column for score in self.transport.scores]

    def score_of(self, name: str) -> Score:
        return self.transport.scores[self.names.index(name)]

    def touches(self, names: Iterable[str]) -> bool:
        """Whether any of these columns may change."""
        changed = {*self.names, *(each.column for each in self.transport.derivations)}
        return not changed.isdisjoint(with_anchors(names, self.codebook.modelled))

    def with_sources(self, names: Iterable[str]) -> set[str]:
        """These columns, and all that they are worked out from."""
        found = set(names)
        for each in reversed(self.transport.derivations):
            found.update(each.sources if each.column in found else ())
        return found

    def move(self, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        """Each row moves by itself, so there may be few of them, or they may have been chosen by a condition."""
        ranked, values, tilted = self._reference
        old = Quantities.of(self.codebook, self.names, rows)
        scores, units = self._new_scores(rows, old, values, rng), old.units.copy()
        for at, (ascending, among) in enumerate(zip(tilted, ranked, strict=True)):
            if len(ascending):
                units[:, at] = ascending[np.minimum(places_in(among, scores[:, at]), len(ascending) - 1)]
        return self._finished(rows, Quantities(units, old.blank), rng)

    def draw_inside_bins(self, codes: Codes, rng: np.random.Generator) -> DrawnRows:
        """Rows that keep these codes, except in derived columns.

        Of a few draws from its bin, a number takes the nearest to its moved value.
        """
        rows = self.codebook.draw(codes, rng)
        best = Quantities.of(self.codebook, self.names, rows)
        bins = np.column_stack(best.bins(self.codebook, self.names))
        wanted = Quantities.of(self.codebook, self.names, self.move(rows, rng)).units
        for _ in range(_DRAWS_INSIDE_BINS):
            other = Quantities.of(self.codebook, self.names, self.codebook.draw(codes, rng))
            in_bin = ~other.blank & (np.column_stack(other.bins(self.codebook, self.names)) == bins)
            nearer = in_bin & (np.abs(other.units - wanted) < np.abs(best.units - wanted))
            best = best._replace(units=np.where(nearer, other.units, best.units))
        return worked_out(self.transport.derivations, self.codebook, self._rebuilt(rows, best))

    def shuffle(
        self, rows: DrawnRows, rng: np.random.Generator, copied: Mapping[str, Integers] | None = None
    ) -> DrawnRows:
        """The rows trade their own values, which adds no sampling error to any column.

        For some columns, `copied` has the row whose new value each row then takes.
        """
        old = Quantities.of(self.codebook, self.names, rows)
        values, units = old.sorted(), old.units.copy()
        by_rank(self._new_scores(rows, old, values, rng), old.blank, self._tilted(values), units)
        for name, sources in (copied or {}).items():
            units[:, self.names.index(name)] = units[sources, self.names.index(name)]
        return self._finished(rows, Quantities(units, old.blank), rng)

    def related(self, relations: Iterable[Follower | Tie], rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        for each in relations:
            if isinstance(each, Tie):
                rows = each.applied(self.codebook, self.score_of(each.column), rows, rng)
            else:
                rows = each.applied(self.codebook, rows)
        return rows

    def _finished(self, before: DrawnRows, new: Quantities, rng: np.random.Generator) -> DrawnRows:
        rows = self.related(self.transport.relations, self._rebuilt(before, new), rng)
        return worked_out(self.transport.derivations, self.codebook, rows)

    @functools.cached_property
    def _reference(self) -> tuple[list[Floats], list[Integers], list[Integers]]:
        """For each column, the new scores, distinct old values and new values of many drawn rows, each sorted."""
        assert self.pool is not None
        rng = np.random.default_rng(0)
        rows = self.codebook.draw(np.tile(self.pool, -(-_REFERENCE_ROWS // self.pool.shape[1])), rng)
        old = Quantities.of(self.codebook, self.names, rows)
        scores = self._new_scores(rows, old, values := old.sorted(), rng)
        ranked = [np.sort(each[~blank]) for each, blank in zip(scores.T, old.blank.T, strict=True)]
        return ranked, [np.unique(each) for each in values], self._tilted(values)

    def _tilted(self, values: Sequence[Integers]) -> list[Integers]:
        transport, shifts = self.transport, {each.place: each for each in self.transport.tail_shifts}
        return [
            each[Spread.of(transport.scores[at], each).tilted(transport.tilts[at], shifts.get(at))]
            for at, each in enumerate(values)
        ]

    def _new_scores(
        self, rows: DrawnRows, old: Quantities, among: Sequence[Integers], rng: np.random.Generator
    ) -> Floats:
        levels, scores = list(map(Levels.of, self.transport.scores, among)), rng.random(old.units.shape[::-1]).T
        for start, stop in blocks(len(scores), _ROWS_AT_ONCE):
            part = slice(start, stop)
            own = Quantities(old.units[part], old.blank[part])
            scores[part] = self._mapped(taken(rows, part), own, levels, chances=scores[part])
        return scores

    def _mapped(self, rows: DrawnRows, old: Quantities, levels: Sequence[Levels], chances: Floats) -> Floats:
        transport, indicators = self.transport, self.transport.indicators_of(rows, old.blank)
        scores, mixing = old.scores(transport.scores), np.array(transport.mixing)
        jitter = jitter_of(levels, scores, old.blank, chances)
        if transport.mixes_jitter:
            scores, jitter = scores + jitter, 0 * jitter
        scores = transport.alignment.of(scores, old.bins(self.codebook, self.names), old)
        scores = filled(scores, old.blank, indicators, np.array(transport.fill))
        for each in transport.odds:
            jitter[:, each.place] = each.jitter(scores, indicators, chances[:, each.place])
        scores = transport.winsorizer.of(scores, indicators)
        for fan in transport.fans:
            scores = fan.of(scores)
        scores = scores @ mixing + indicators.times(np.array(transport.shifts))
        if transport.bends:
            features = bent(scores, old.blank, indicators, transport.curves, transport.interactions)
            scores += features @ np.array(transport.bends)
        return np.asarray(scores + jitter * np.diag(mixing))

    def _rebuilt(self, before: DrawnRows, new: Quantities) -> DrawnRows:
        return rebuilt(self.codebook, self.names, new, before, self.given)
