"""The linear map of scores, and the handing out of each column's values by rank."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from emwem._kernels import blocks
from emwem.coding.columns import Drawn
from emwem.coding.ordered import with_anchors
from emwem.coding.text import Flags, Floats, Integers
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows, size_of, taken
from emwem.schema import Codebook
from emwem.transport.relations import Follower, Tie
from emwem.transport.scores import Curves, Finite, Score, curved, suit_scores

_REFERENCE_ROWS = 100_000
"""The fewest rows among which a fresh sample's scores are ranked."""
_ROWS_AT_ONCE = 2**14
"""The steps of the map make many copies, which so stay in cache."""
_LONG_ARRAY = 1000
_DRAWS_INSIDE_BINS = 8
_SLACK = 0.1
"""Beyond a winsorizer's limit, distances grow as a logarithm on this scale, so that rows keep their order."""
HELD_SHARE = 0.05
"""A value that is more common is a spike or a rating. Its count is known well, so no tilt changes it."""
_MAX_LOG_WEIGHT = 20
_MAX_PLACE = 4
"""In deviations. A fresh row may lie far from the few on which its bin was fitted."""


class Winsorizer(Finite):
    """Draws in a row that lies far out along any principal axis of the scores' residuals.

    Wide end bins and noisy cells make such rows. Clipped moments barely see them, and least squares sees little else.
    """

    effects: tuple[tuple[float, ...], ...]
    """The centre, as a sum over the row's indicators."""
    axes: tuple[tuple[float, ...], ...]
    """Orthonormal columns."""
    limits: tuple[Annotated[float, Field(gt=0)], ...]

    def of(self, scores: Floats, indicators: "Indicators") -> Floats:
        axes, limits = np.array(self.axes), np.array(self.limits)
        places = (scores - indicators.times(np.array(self.effects))) @ axes
        excess = np.maximum(np.abs(places) / limits - 1, 0)
        kept = _SLACK * np.log1p(excess / _SLACK)
        return np.asarray(scores - (np.sign(places) * limits * (excess - kept)) @ axes.T)


class Alignment(Finite):
    """Mixes a row's standardised places inside its bins, which the model draws independently.

    End bins are wide. Without this, a row at the far end of one would be ordinary in every column that follows it.
    """

    means: tuple[tuple[float, ...], ...]
    deviations: tuple[tuple[Annotated[float, Field(gt=0)], ...], ...]
    """Both are of the scores in each bin of each column."""
    mixing: tuple[tuple[float, ...], ...]

    def of(self, scores: Floats, bins: Sequence[Integers], blank: Flags) -> Floats:
        means, deviations = (
            np.column_stack([np.array(each)[at] for each, at in zip(table, bins, strict=True)])
            for table in (self.means, self.deviations)
        )
        places = np.where(blank, 0, np.clip((scores - means) / deviations, -_MAX_PLACE, _MAX_PLACE))
        return np.where(blank, 0, scores + deviations * (places @ np.array(self.mixing) - places))


class Transport(Finite):
    """Scores are aligned, filled and winsorized. New ones are those times `mixing`, plus the indicators' `shifts`.

    Last, the new scores' own `curves` times `bends` are added to them.
    """

    scores: Annotated[tuple[Score, ...], Field(min_length=1)]
    alignment: Alignment
    indicators: dict[str, tuple[int, ...]]
    """For each category, the number of each code's indicator. Every row also has indicator 0."""
    winsorizer: Winsorizer
    mixing: tuple[tuple[float, ...], ...]
    shifts: tuple[tuple[float, ...], ...]
    tilts: tuple[tuple[float, float], ...]
    """For each column, the argument of `Spread.tilted`."""
    fill: tuple[tuple[float, ...], ...]
    """Gives a blank the score that the row's other scores, and then its indicators, lead one to expect."""
    curves: Curves = ()
    bends: tuple[tuple[float, ...], ...] = ()
    relations: tuple[Follower | Tie, ...] = ()
    """They are applied in order, once the values are handed out."""

    def suits(self, codebook: Codebook) -> bool:
        names, d, count = [score.column for score in self.scores], len(self.scores), len(self.shifts)
        alignment, winsorizer = self.alignment, self.winsorizer
        heights = [(self.mixing, d), (self.shifts, count), (self.fill, d + count), (alignment.mixing, d)]
        heights += [(winsorizer.axes, d), (winsorizer.effects, count), ((winsorizer.limits,), 1)]
        heights += [(self.bends, len(self.curves))]
        return (
            len(set(names) & set(codebook.ordered_columns)) == len(self.tilts) == d
            and all(list(map(len, matrix)) == [d] * height for matrix, height in heights)
            and all(
                list(map(len, table)) == [codebook.ordered_columns[name].ordered for name in names]
                for table in (alignment.means, alignment.deviations)
            )
            and count > 0
            and all(each.suits(codebook, names) for each in self.relations)
            and suit_scores(self.curves, d)
            and all(
                name in codebook.modelled.keys() - codebook.ordered_columns.keys()
                and len(numbers) == codebook.modelled[name].size
                and 0 <= min(numbers) <= max(numbers) < count
                for name, numbers in self.indicators.items()
            )
        )


class Indicators:
    """A matrix of 0s and 1s, with a row for each row of a table, held as the places of its 1s."""

    def __init__(self, numbers: Mapping[str, Sequence[int]], rows: DrawnRows) -> None:
        self.rows = size_of(rows)
        self.count = 1 + max((max(each) for each in numbers.values()), default=0)
        self.places = [
            np.zeros(self.rows, np.int64),
            *(np.array(each)[rows[name].units] for name, each in numbers.items()),
        ]

    def times(self, effects: Floats) -> Floats:
        return sum((effects.take(places, axis=0) for places in self.places), np.zeros((self.rows, effects.shape[1])))

    def means(self, values: Floats) -> Floats:
        """For each indicator and each column of `values`, the mean of their product."""
        sums = [sum(np.bincount(places, column, self.count) for places in self.places) for column in values.T]
        return np.asarray(np.array(sums).T / self.rows)

    def gram(self) -> Floats:
        """For each pair of indicators, the share of rows that have both."""
        pairs = np.zeros(self.count**2)
        for first, second in itertools.product(self.places, repeat=2):
            pairs += np.bincount(first * self.count + second, minlength=self.count**2)
        return pairs.reshape(self.count, self.count) / self.rows


class Quantities(NamedTuple):
    """What is moved, for each row and each of some ordered columns: its units, or its gap from its anchor."""

    units: Integers
    blank: Flags

    @classmethod
    def of(cls, codebook: Codebook, names: Sequence[str], rows: DrawnRows) -> "Quantities":
        columns = []
        for name in names:
            (units, blank), anchor = rows[name], codebook.ordered_columns[name].anchor
            if anchor is not None:
                units, blank = units - rows[anchor.name].units, blank | rows[anchor.name].blank
            columns.append((units, blank))
        return cls(*map(np.column_stack, zip(*columns, strict=True)))

    def sorted(self) -> list[Integers]:
        return [np.sort(units[~blank]) for units, blank in zip(self.units.T, self.blank.T, strict=True)]

    def bins(self, codebook: Codebook, names: Sequence[str]) -> list[Integers]:
        columns = (codebook.ordered_columns[name] for name in names)
        return [each.bins.find(units.astype(np.float64)) for each, units in zip(columns, self.units.T, strict=True)]

    def spread_scores(self, scores: Sequence[Score], among: Sequence[Integers], rng: np.random.Generator) -> Floats:
        """Scores, with 0 for a blank. Each is spread half way to its neighbours `among` sorted values.

        Without that, rows that share a value could not pass one by one to the next.
        """
        spread = np.zeros(self.units.shape)
        for at, (score, values) in enumerate(zip(scores, among, strict=True)):
            own, levels = score.of(self.units[:, at]), np.unique(score.of(values))
            gaps = np.pad(np.diff(levels), 1, mode="edge") if len(levels) > 1 else np.zeros(2)
            nearest = np.minimum(_places(levels, own), len(gaps) - 2)
            spread[:, at] = own - gaps[nearest] / 2 + (gaps[nearest] + gaps[nearest + 1]) / 2 * rng.random(len(own))
        return np.where(self.blank, 0, spread)


def _places(ascending: Floats, values: Floats) -> Integers:
    """As `np.searchsorted`, which in a long array is several times as quick on values that are in order."""
    if len(ascending) < _LONG_ARRAY:
        return np.searchsorted(ascending, values)
    order, places = np.argsort(values), np.empty(len(values), np.int64)
    places[order] = np.searchsorted(ascending, values[order])
    return places


def filled(scores: Floats, blank: Flags, indicators: Indicators, fill: Floats) -> Floats:
    if not blank.any():
        return scores
    return np.where(blank, scores @ fill[: scores.shape[1]] + indicators.times(fill[scores.shape[1] :]), scores)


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

    def tilted(self, tilt: Sequence[float] | Floats) -> Integers:
        """The positions of a systematic sample in which a score s has the weight exp(tilt[0] s + tilt[1] s^2)."""
        scores, counts, groups = self
        weights = counts * np.exp(np.clip(tilt[0] * scores + tilt[1] * scores**2, -_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT))
        weights *= np.bincount(groups, counts)[groups] / np.bincount(groups, weights)[groups]
        taken = np.diff(np.rint(np.cumsum(weights)).astype(np.int64), prepend=0)
        return np.repeat(np.cumsum(counts) - 1, taken)

    def response(self) -> Floats:
        """How the means of s and s^2 change with a small tilt."""
        scores, counts, groups = self
        sizes = np.bincount(groups, counts)[groups]
        inside = np.array([each - np.bincount(groups, counts * each)[groups] / sizes for each in (scores, scores**2)])
        return np.asarray((inside * counts) @ inside.T / max(1, counts.sum()))


def by_rank(scores: Floats, blank: Flags, values: Sequence[NDArray[Any]], out: NDArray[Any]) -> None:
    """In each column of `out`, give the rows that are not blank the sorted `values`, in the order of their scores."""
    for at, ascending in enumerate(values):
        rows = np.flatnonzero(~blank[:, at])
        out[rows[np.argsort(scores[rows, at])], at] = ascending


@dataclass(frozen=True, eq=False)
class Mover:
    """Applies a transport to rows that were drawn from a model with this `pool`."""

    transport: Transport
    codebook: Codebook
    pool: Codes

    @functools.cached_property
    def names(self) -> list[str]:
        return [score.column for score in self.transport.scores]

    def score_of(self, name: str) -> Score:
        return self.transport.scores[self.names.index(name)]

    def touches(self, names: Iterable[str]) -> bool:
        """Whether any of these columns may change."""
        return not set(self.names).isdisjoint(with_anchors(names, self.codebook.modelled))

    def move(self, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        """Each row moves by itself, so there may be few of them, or they may have been chosen by a condition."""
        ranked, values, tilted = self._reference
        old = Quantities.of(self.codebook, self.names, rows)
        scores, units = self._new_scores(rows, old, values, rng), old.units.copy()
        for at, (ascending, among) in enumerate(zip(tilted, ranked, strict=True)):
            if len(ascending):
                units[:, at] = ascending[np.minimum(_places(among, scores[:, at]), len(ascending) - 1)]
        return self.related(self.transport.relations, self._rebuilt(rows, Quantities(units, old.blank)), rng)

    def draw_inside_bins(self, codes: Codes, rng: np.random.Generator) -> DrawnRows:
        """Rows that keep these codes. Of a few draws from its bin, a number takes the nearest to its moved value."""
        rows = self.codebook.draw(codes, rng)
        best = Quantities.of(self.codebook, self.names, rows)
        bins = np.column_stack(best.bins(self.codebook, self.names))
        wanted = Quantities.of(self.codebook, self.names, self.move(rows, rng)).units
        for _ in range(_DRAWS_INSIDE_BINS):
            other = Quantities.of(self.codebook, self.names, self.codebook.draw(codes, rng))
            in_bin = ~other.blank & (np.column_stack(other.bins(self.codebook, self.names)) == bins)
            nearer = in_bin & (np.abs(other.units - wanted) < np.abs(best.units - wanted))
            best = best._replace(units=np.where(nearer, other.units, best.units))
        return self._rebuilt(rows, best)

    def shuffle(self, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        """The rows trade their own values, which adds no sampling error to any column."""
        old = Quantities.of(self.codebook, self.names, rows)
        values, units = old.sorted(), old.units.copy()
        by_rank(self._new_scores(rows, old, values, rng), old.blank, self._tilted(values), units)
        return self.related(self.transport.relations, self._rebuilt(rows, Quantities(units, old.blank)), rng)

    def related(self, relations: Iterable[Follower | Tie], rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        for each in relations:
            if isinstance(each, Tie):
                rows = each.applied(self.codebook, self.score_of(each.column), rows, rng)
            else:
                rows = each.applied(self.codebook, rows)
        return rows

    @functools.cached_property
    def _reference(self) -> tuple[list[Floats], list[Integers], list[Integers]]:
        """For each column, the new scores, distinct old values and new values of many drawn rows, each sorted."""
        rng = np.random.default_rng(0)
        rows = self.codebook.draw(np.tile(self.pool, -(-_REFERENCE_ROWS // self.pool.shape[1])), rng)
        old = Quantities.of(self.codebook, self.names, rows)
        scores = self._new_scores(rows, old, values := old.sorted(), rng)
        ranked = [np.sort(each[~blank]) for each, blank in zip(scores.T, old.blank.T, strict=True)]
        return ranked, [np.unique(each) for each in values], self._tilted(values)

    def _tilted(self, values: Sequence[Integers]) -> list[Integers]:
        return [
            each[Spread.of(score, each).tilted(tilt)]
            for each, score, tilt in zip(values, self.transport.scores, self.transport.tilts, strict=True)
        ]

    def _new_scores(
        self, rows: DrawnRows, old: Quantities, among: Sequence[Integers], rng: np.random.Generator
    ) -> Floats:
        scores = old.spread_scores(self.transport.scores, among, rng)
        for start, stop in blocks(len(scores), _ROWS_AT_ONCE):
            part = taken(rows, slice(start, stop))
            own = Quantities(old.units[start:stop], old.blank[start:stop])
            scores[start:stop] = self._mapped(part, own, scores[start:stop])
        return scores

    def _mapped(self, rows: DrawnRows, old: Quantities, scores: Floats) -> Floats:
        transport, indicators = self.transport, Indicators(self.transport.indicators, rows)
        scores = transport.alignment.of(scores, old.bins(self.codebook, self.names), old.blank)
        scores = transport.winsorizer.of(filled(scores, old.blank, indicators, np.array(transport.fill)), indicators)
        scores = scores @ np.array(transport.mixing) + indicators.times(np.array(transport.shifts))
        if transport.curves:
            scores += curved(scores, old.blank, transport.curves) @ np.array(transport.bends)
        return np.asarray(scores)

    def _rebuilt(self, before: DrawnRows, new: Quantities) -> DrawnRows:
        rows, columns = dict(before), self.codebook.ordered_columns
        for name in with_anchors(columns, self.codebook.modelled):
            column = columns[name]
            if name in self.names:
                source, at = new, self.names.index(name)
            else:
                source, at = Quantities.of(self.codebook, [name], before), 0
            units, stays = source.units[:, at], source.blank[:, at]
            if column.anchor is not None:
                units = column.from_gap(rows[column.anchor.name].units, units)
            rows[name] = Drawn(np.where(stays, before[name].units, units), before[name].blank)
        self.codebook.undo_breaches(rows, before)
        return rows
