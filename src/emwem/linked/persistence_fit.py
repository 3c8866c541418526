"""Measures the moments within a person, and fits a `Persistence` to them.

As with a row's moments, each round whitens by the synthetic people as they then stand. So the second sees sharply what
the first has made thin.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.deviations import Deviations
from emwem.coding.moments import NO_SCORE
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator import MomentsCurator
from emwem.linked import tuning
from emwem.linked.moves import Move
from emwem.linked.persistence import Features, Persistence, Split
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.synthesis.gauges import WithinPerson
from emwem.synthesis.moment_request import Lookup
from emwem.synthesis.scores import in_fixed_point, matrix_power, movement_beside, shrunk
from emwem.transport import Quantities, Transport

_ROWS_LOOKED_AT = 20_000
_RIDGE = 1e-4

_Labels = Mapping[str, Sequence[int]]
"""Some categories, with the number of each code's indicator."""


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
    return move.model_copy(update={"persistence": fit.persistence()})


@dataclass(frozen=True, eq=False)
class _Maps:
    """A matrix for each band, from all the features' deviations to their new ones; and what follows for the means."""

    fixed: Flags
    """The features that do not move."""
    between: Floats
    """The covariance of the people's means, weighted by their freedom."""
    products: Floats
    """Of all the bands side by side, before any map."""
    matrices: Floats

    def within(self, matrices: Floats) -> Floats:
        """The covariance that the deviations would have."""
        stacked = matrices.reshape(-1, len(self.fixed))
        return np.asarray(stacked.T @ self.products @ stacked)

    @functools.cached_property
    def usual(self) -> Floats:
        return self.within(np.broadcast_to(np.eye(len(self.fixed)), self.matrices.shape))

    def stepped(self, measured: Flags, have: Floats, want: Floats) -> "_Maps":
        """So that each band of the `measured` features would get this covariance, were there no cuts and no ranks."""
        steps, fixed = np.tile(np.eye(len(measured)), (len(have), 1, 1)), self.fixed[measured]
        for step, now, then in zip(steps, have, want, strict=True):
            floored = _floored(now, then, fixed, tuning.LEAST_STEP)
            step[np.ix_(measured, measured)] = movement_beside(now, floored, fixed)[0]
        return replace(self, matrices=self.matrices @ steps)

    def of_means(self) -> Floats:
        """The means make up what the deviations lose, unless they hardly vary, as the mean year in a balanced panel.

        A slope on such a column is all within people, so its new value is the better one.
        """
        fixed, lost = self.fixed, self.usual - self.within(self.matrices)
        between, given, across = self.between, np.ix_(fixed, fixed), np.ix_(fixed, ~fixed)
        ridged = between[given] + tuning.BETWEEN_RIDGE * self.usual[given]
        lost[across] = lost.T[across] = between[given] @ np.linalg.solve(ridged, lost[across])
        return movement_beside(between, _floored(between, between + lost, fixed, tuning.LEAST_STEP), fixed)[0]


class _Fit:
    """Synthetic people under the maps that are being fitted. Only `measure_and_match` meets the curator."""

    def __init__(self, move: Move, moved: Sequence[str], people: People, bands: int, rng: np.random.Generator) -> None:
        self._move, self._people, self._rng, transport = move, people, rng, move.transport
        head = taken(people.rows, slice(_ROWS_LOOKED_AT))
        labels = _varying_labels(transport.indicators, head, people.owners[:_ROWS_LOOKED_AT])
        features = Features(
            indicators=[number for own in labels.values() for number in sorted(set(own))[1:]],
            given=[each.column for each in transport.scores if each.column not in moved],
            moved=moved,
        )
        self._features = features = _with_effects(features, labels, transport, people.codebook, head)
        self._split = features.split(transport, people.codebook, people.rows, people.owners, bands, rng)
        self._centre, self._maps = _unchanged(self._split, len(moved))
        # What is constant within a person has no deviations to measure.
        self._measured = ~self._maps.fixed | (np.diag(self._maps.usual) > tuning.LEAST_WITHIN_VARIANCE)
        self._measured[: len(features.indicators)] = True
        names, scores = features.given + features.moved, {each.column: each for each in transport.scores}
        self._names = [name for name, each in zip(names, self._measured[-len(names) :], strict=True) if each]
        self._lookup = Lookup(people.codebook, [scores[name] for name in self._names], labels, ())
        self._summed = _deviations(self._lookup, labels, features, bands)
        self._codes = self._coded(self._maps)

    def persistence(self, maps: _Maps | None = None) -> Persistence:
        maps, freedom = maps or self._maps, self._split.freedom
        changes = np.array([maps.of_means(), *maps.matrices]) - np.eye(len(maps.fixed))
        changes[0] *= freedom.sum() / (freedom @ freedom)
        changes = changes[:, :, ~maps.fixed]
        return Persistence(features=self._features, centre=self._centre.tolist(), changes=changes.tolist())

    def measure_and_match(self, curator: MomentsCurator, rho: Fraction) -> None:
        """Newton's steps. One that does harm is halved."""
        people, fixed = self._people, self._maps.fixed[self._measured]
        gauge = WithinPerson(self._summed, self._codes, people.owners[people.kept], tuning.UNCLIPPED_PEOPLE)
        seen, sigmas = gauge.measured(curator, self._lookup.encoding, people.scale, rho)
        now = gauge.means(self._codes)
        gaps, identity, rate = gauge.matrices(shrunk(seen - now, sigmas)), np.eye(len(fixed)), 1.0
        for own, sigma in zip(gaps, sigmas[:, -1], strict=True):
            # No variance goes below the noise, where it may be that of any thinner direction.
            least = min(max(sigma * len(self._features.moved) ** 0.5, tuning.LEAST_THINNING), 1)
            own[...] = _floored(identity, identity + own, fixed, least) - identity
        target = now + gauge.entries(gaps)
        for _ in range(tuning.PERSISTENCE_STEPS):
            have = gauge.covariances(self._codes)
            want = have + rate * gauge.factors @ gauge.matrices(target - now) @ gauge.factors.mT
            then = gauge.means(codes := self._coded(maps := self._maps.stepped(self._measured, have, want)))
            if np.linalg.norm((target - then) / sigmas) < np.linalg.norm((target - now) / sigmas):
                self._maps, self._codes, now = maps, codes, then
            else:
                rate /= 2

    def _coded(self, maps: _Maps) -> Codes:
        """The rows that the cap would leave, as the curator would look them up."""
        codebook = self._people.codebook
        rows = self._move.related(codebook, self.persistence(maps).applied(codebook, self._split), self._rng)
        rows = taken(rows, self._people.kept)
        return self._lookup.codes_of(rows, Quantities.of(codebook, self._names, rows))


def _varying_labels(numbers: _Labels, rows: DrawnRows, owners: Integers) -> _Labels:
    """The categories that most often change within a person, as far as there is room for their indicators."""
    same, room, found = np.diff(owners, prepend=-1) == 0, tuning.MAX_VARYING_LABELS, {}
    changing = {
        name: np.mean(same & (np.diff(np.take(own, rows[name].units), prepend=0) != 0)) for name, own in numbers.items()
    }
    for name in sorted(numbers, key=lambda name: -changing[name] / len(set(numbers[name]))):
        if changing[name] > tuning.LEAST_WITHIN_VARIANCE and (size := len(set(numbers[name])) - 1) <= room:
            found[name], room = numbers[name], room - size
    return found


def _with_effects(
    features: Features, labels: _Labels, transport: Transport, codebook: Codebook, rows: DrawnRows
) -> Features:
    """Those of all but these `labels`, whose own are measured."""
    values, indicators = features.of(transport, codebook, rows)
    others = ~np.isin(np.arange(indicators.count), [number for own in labels.values() for number in own])
    inverse = np.linalg.pinv(indicators.gram() * np.outer(others, others), rcond=1e-9, hermitian=True)
    return Features(**dict(features) | {"effects": (inverse @ indicators.means(np.nan_to_num(values))).tolist()})


def _unchanged(split: Split, moved: int) -> tuple[Floats, _Maps]:
    """The centre of the people's means, and maps that change nothing."""
    (means, *bands), freedom = split.parts, split.freedom
    centre, identity, both = freedom @ means / freedom.sum(), np.eye(means.shape[1]), np.hstack(bands)
    between = freedom.mean() / (freedom @ freedom) * ((means - centre).T * freedom) @ (means - centre)
    fixed, matrices = np.arange(len(identity)) < len(identity) - moved, np.array([identity] * len(bands))
    return centre, _Maps(fixed, between + _RIDGE * identity, both.T @ both / len(both), matrices)


def _deviations(lookup: Lookup, labels: _Labels, features: Features, bands: int) -> Deviations:
    """Of the indicators, and then of the lookup's scores. They are not yet whitened."""
    d = len(lookup.columns)
    tables = [
        (d + at, np.equal(own, number) * 1.0)
        for at, own in enumerate(labels.values())
        for number in features.indicators
        if number in own
    ]
    columns, scores = zip(*tables, *enumerate(map(lookup.scores_by_code, range(d))), strict=True)
    fixed_point = tuple(np.where(np.isnan(each), NO_SCORE, in_fixed_point(np.nan_to_num(each))) for each in scores)
    whiteners = np.zeros((bands, len(columns), len(columns)), np.int64)
    return Deviations(columns, fixed_point, len(columns) - len(features.moved), whiteners)


def _floored(have: Floats, want: Floats, fixed: Flags, least: float) -> Floats:
    """`want`, with at least this share of the variance that the `fixed` columns leave in `have`, in every direction."""
    given, across, own = np.ix_(fixed, fixed), np.ix_(fixed, ~fixed), np.ix_(~fixed, ~fixed)
    had, wanted = (each[own] - each[across].T @ np.linalg.solve(each[given], each[across]) for each in (have, want))
    root, inverse_root, floored = matrix_power(had, 0.5), matrix_power(had, -0.5), want.copy()
    values, vectors = np.linalg.eigh(inverse_root @ wanted @ inverse_root)
    floored[own] += root @ (vectors * np.maximum(least - values, 0)) @ vectors.T @ root
    return floored
