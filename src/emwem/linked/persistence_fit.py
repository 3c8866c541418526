"""Measures the moments within a person, and fits a `Persistence` to them.

As with a row's moments, each round whitens by the synthetic people as they then stand. So the second sees sharply what
the first has made thin.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.deviations import Deviations
from emwem.coding.text import Floats, Integers
from emwem.curator import MomentsCurator
from emwem.linked import tuning
from emwem.linked.moves import Move
from emwem.linked.persistence import Split, as_scores
from emwem.linked.persistence_maps import Maps, floored
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.synthesis.gauges import WithinPerson
from emwem.synthesis.moment_request import Lookup
from emwem.synthesis.scores import shrunk
from emwem.transport import Quantities


class People(NamedTuple):
    """Synthetic people who stand for `scale` real ones each, as wide rows in order."""

    codebook: Codebook
    rows: DrawnRows
    owners: Integers
    """Each row's person, ascending."""
    kept: Integers
    """The rows that the curator's cap would leave."""
    scale: float


def with_persistence(
    curator: MomentsCurator,
    move: Move,
    moved: Sequence[str],
    people: People,
    bands: int,
    rho: Fraction,
    rng: np.random.Generator,
) -> Move:
    """Spend `rho` on the `moved` columns. The `move` has traded the people's values already."""
    if len(people.kept) == len(np.unique(people.owners)):  # There may be only a few.
        return move
    fit = _Fit(move, moved, people, bands, rng)
    for _ in range(tuning.PERSISTENCE_ROUNDS):
        fit.measure_and_match(curator, rho / tuning.PERSISTENCE_ROUNDS)
    return move.model_copy(update={"persistence": fit.maps.persistence()})


class _Fit:
    """Synthetic people under the maps that are being fitted. Only `measure_and_match` meets the curator."""

    def __init__(self, move: Move, moved: Sequence[str], people: People, bands: int, rng: np.random.Generator) -> None:
        self._move, self._people, self._rng, transport = move, people, rng, move.transport
        self._split = Split.of(transport, people.codebook, people.rows, people.owners, bands)
        self.maps = Maps.unchanged(transport, self._split, moved)
        measured, count = self.maps.measured, self._split.indicators.count
        numbers, scores = measured[measured < count], [transport.scores[at - count] for at in measured if at >= count]
        labels = {name: own for name, own in transport.indicators.items() if np.isin(own, numbers).any()}
        self._lookup = Lookup(people.codebook, scores, labels, ())
        self._summed = _deviations(self._lookup, [*labels.values()], numbers, len(moved), bands)
        self._codes = self._coded(self.maps)

    def measure_and_match(self, curator: MomentsCurator, rho: Fraction) -> None:
        """Newton's steps, by the clipped covariance, as a few wild people may hold most of the other."""
        people, fixed = self._people, self.maps.fixed[self.maps.measured]
        gauge = WithinPerson(self._summed, self._codes, people.owners[people.kept], tuning.UNCLIPPED_PEOPLE)
        seen, sigmas = gauge.measured(curator, self._lookup.encoding, people.scale, rho)
        now, identity, rate = gauge.means(self._codes), np.eye(len(fixed)), 1.0
        # No variance goes below the noise, where it may be that of any thinner direction.
        floors = np.clip(sigmas[:, -1] * np.sqrt(np.count_nonzero(~fixed)), tuning.LEAST_THINNING, 1)

        def whitened(means: Floats) -> Floats:
            both = zip(identity + gauge.matrices(means), floors, strict=True)
            return np.array([floored(identity, each, fixed, least) for each, least in both])

        target = gauge.entries(whitened(now + shrunk(seen - now, sigmas)) - identity)
        for _ in range(tuning.PERSISTENCE_STEPS):
            both = (gauge.factors @ whitened(now + part * (target - now)) @ gauge.factors.mT for part in (0, rate))
            then = gauge.means(codes := self._coded(maps := self.maps.stepped(*both)))
            if np.linalg.norm((target - then) / sigmas) < np.linalg.norm((target - now) / sigmas):
                self.maps, self._codes, now = maps, codes, then
            else:
                rate /= 2

    def _coded(self, maps: Maps) -> Codes:
        """The rows that the cap would leave, as the curator would look them up."""
        move, codebook, lookup = self._move, self._people.codebook, self._lookup
        rows = maps.persistence().applied(move.transport, codebook, self._split, self._rng)
        rows = taken(move.related(codebook, rows, self._rng), self._people.kept)
        return lookup.codes_of(rows, Quantities.of(codebook, [each.name for each in lookup.columns], rows))


def _deviations(
    lookup: Lookup, labels: Sequence[Sequence[int]], numbers: Integers, moved: int, bands: int
) -> Deviations:
    """Of the indicators with these `numbers`, and then of the lookup's scores. They are not yet whitened."""
    d = len(lookup.columns)
    flags = [(at, np.equal(own, each) * 1.0) for each in numbers for at, own in enumerate(labels, d) if each in own]
    columns, scores = zip(*flags, *enumerate(map(lookup.scores_by_code, range(d))), strict=True)
    whiteners = np.zeros((bands, len(columns), len(columns)), np.int64)
    return Deviations(columns, tuple(map(as_scores, scores)), len(columns) - moved, whiteners)
