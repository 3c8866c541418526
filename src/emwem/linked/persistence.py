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
from emwem.marginals.people import first_rows
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis.scores import in_fixed_point
from emwem.transport import Indicators, Quantities, Transport, by_rank, rebuilt
from emwem.transport.relations import Table
from emwem.transport.scores import Finite

_JITTER = 0.01
"""It only breaks ties."""


class Split(NamedTuple):
    """Rows as the maps see them."""

    rows: DrawnRows
    old: Quantities
    scores: Floats
    """Both are of the moved columns."""
    parts: list[Floats]
    """Of the features, less their `effects`: the people's means, and then each band."""
    freedom: Floats
    """The share of the person's rows that their mean leaves free. With one row it is 0, and the scores stay."""


class Features(Finite):
    """Some of a transport's indicators and scores, in this order."""

    indicators: tuple[int, ...]
    given: tuple[str, ...]
    moved: Annotated[tuple[str, ...], Field(min_length=1)]
    effects: Table = ()
    """On each, of all the transport's indicators. They are set aside, and so kept."""

    def of(self, transport: Transport, codebook: Codebook, rows: DrawnRows) -> tuple[Floats, Indicators]:
        """With NaN for a blank. Also all the indicators."""
        names = [each.column for each in transport.scores]
        old, places = Quantities.of(codebook, names, rows), list(map(names.index, self.given + self.moved))
        indicators, scores = transport.indicators_of(rows, old.blank), old.scores(transport.scores)
        flags = (indicators.column(number, slice(None)) for number in self.indicators)
        return np.column_stack([*flags, np.where(old.blank, np.nan, scores)[:, places]]), indicators

    def split(
        self,
        transport: Transport,
        codebook: Codebook,
        rows: DrawnRows,
        people: Integers,
        bands: int,
        rng: np.random.Generator,
    ) -> Split:
        """The `people` are ascending, and each has their rows in order."""
        (values, indicators), edges = self.of(transport, codebook, rows), np.append(first_rows(people), len(people))
        left = np.nan_to_num(values) - indicators.times(np.array(self.effects))
        fixed_point = np.ascontiguousarray(np.where(np.isnan(values), NO_SCORE, in_fixed_point(left)).T)
        parts = [each.T / SCORE_UNIT for each in split_up(fixed_point, edges, bands)]
        old = Quantities.of(codebook, self.moved, rows)
        scores = values[:, -len(self.moved) :] + _JITTER * rng.random(old.units.shape)
        return Split(rows, old, scores, parts, 1 - 1 / np.bincount(people)[people])


class Persistence(Finite):
    features: Features
    centre: tuple[float, ...]
    """Of the people's means."""
    changes: Annotated[tuple[Table, ...], Field(min_length=2, max_length=3)]
    """What the means, and then each band, add to the moved scores."""

    @property
    def bands(self) -> int:
        return len(self.changes) - 1

    def suits(self, transport: Transport, movable: Collection[str]) -> bool:
        features, count = self.features, len(transport.shifts)
        size = len(features.indicators) + len(names := features.given + features.moved)
        return (
            sorted(names) == sorted(each.column for each in transport.scores)
            and set(features.moved) <= set(movable)
            and all(0 < number < count for number in features.indicators)
            and list(map(len, (self.centre, *features.effects))) == [size] * (1 + count)
            and all(list(map(len, each)) == [len(features.moved)] * size for each in self.changes)
        )

    def applied(self, codebook: Codebook, split: Split) -> DrawnRows:
        (rows, old, scores, (means, *bands), freedom), (of_means, *of_bands) = split, map(np.array, self.changes)
        scores = scores + freedom[:, None] * (means @ of_means - np.array(self.centre) @ of_means)
        scores += sum(band @ change for band, change in zip(bands, of_bands, strict=True))
        new = old._replace(units=old.units.copy())
        by_rank(scores, old.blank, old.sorted(), new.units)
        return rebuilt(codebook, self.features.moved, new, rows)
