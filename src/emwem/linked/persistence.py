"""Changes how a person's rows differ from each other, and leaves the table's rows as a whole much as they were.

The model sees only a row's previous and first sibling, in bins. So a person's numbers wander too freely, and an age
does not keep step with the year. Here each score is split into the person's mean and the `coding.deviations` from it.
Linear maps give the deviations their measured covariance, and have the means make up the difference. Each column's
values are then handed back out by rank. `linked.persistence_fit` fits the maps.
"""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from emwem.coding.deviations import split_up
from emwem.coding.moments import NO_SCORE, SCORE_UNIT
from emwem.coding.text import Floats, Integers
from emwem.marginals.people import edges_of
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis.scores import in_fixed_point
from emwem.transport import Indicators, Quantities, Transport, by_rank, rebuilt
from emwem.transport.relations import Table
from emwem.transport.scores import Finite

_JITTER = 0.01
"""It only breaks ties."""


class Split(NamedTuple):
    """Rows as the maps see them. The people are ascending, and each has their rows in order."""

    rows: DrawnRows
    people: Integers
    indicators: Indicators
    scores: Floats
    """All the transport's, with NaN for a blank."""
    parts: list[Floats]
    """Of those scores."""

    @classmethod
    def of(cls, transport: Transport, codebook: Codebook, rows: DrawnRows, people: Integers, bands: int) -> "Split":
        old = Quantities.of(codebook, [each.column for each in transport.scores], rows)
        scores = np.where(old.blank, np.nan, old.scores(transport.scores))
        return cls(rows, people, transport.indicators_of(rows, old.blank), scores, parts_of(scores, people, bands))


def parts_of(values: Floats, people: Integers, bands: int) -> list[Floats]:
    """The people's means, and then each band. `values` have a column for each feature, and NaN for a blank."""
    edges = edges_of(people)
    return [each.T / SCORE_UNIT for each in split_up(np.ascontiguousarray(as_scores(values).T), edges, bands)]


def as_scores(values: Floats) -> Integers:
    """In fixed point, where NaN is a blank."""
    return np.where(np.isnan(values), NO_SCORE, in_fixed_point(np.nan_to_num(values)))


def freedom_of(people: Integers) -> Floats:
    """For each row, the share of its person's rows that their mean leaves free. With one row there is none."""
    return np.asarray(1 - 1 / np.bincount(people)[people])


class Persistence(Finite):
    moved: Annotated[tuple[int, ...], Field(min_length=1)]
    """Places among a transport's scores."""
    changes: Annotated[tuple[Table, ...], Field(min_length=2, max_length=3)]
    """What the means, times their freedom, and then each band add to those. Each has a line for each *feature*: the
    transport's indicators, and then its scores."""

    @property
    def bands(self) -> int:
        return len(self.changes) - 1

    def suits(self, transport: Transport, movable: Collection[str]) -> bool:
        places = {at for at, each in enumerate(transport.scores) if each.column in movable}
        shape = [len(places & set(self.moved))] * (len(transport.shifts) + len(transport.scores))
        return shape[0] == len(self.moved) and all(list(map(len, each)) == shape for each in self.changes)

    def applied(self, transport: Transport, codebook: Codebook, split: Split, rng: np.random.Generator) -> DrawnRows:
        (rows, people, indicators, scores, parts), names = split, [transport.scores[at].column for at in self.moved]
        scores = scores[:, self.moved] + _JITTER * rng.random((len(people), len(names)))
        for at, (part, change) in enumerate(zip(parts, self.changes, strict=True)):
            of_labels, of_scores = np.split(np.array(change), [indicators.count])
            shifts = part @ of_scores + parts_of(indicators.times(of_labels), people, self.bands if at else 1)[at]
            scores += shifts if at else shifts * freedom_of(people)[:, None]
        new = Quantities.of(codebook, names, rows)
        by_rank(scores, new.blank, new.sorted(), new.units)
        return rebuilt(codebook, names, new, rows)
