"""The algebra of a `Persistence`, as if scores were Gaussian and nothing were clipped or handed out by rank."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.text import Flags, Floats, Integers
from emwem.linked import tuning
from emwem.linked.persistence import Persistence, Split, freedom_of, parts_of
from emwem.synthesis.scores import matrix_power, movement_beside
from emwem.transport import Transport, count_of

_CELLS_LOOKED_AT = 2_000_000
_RIDGE, _SHARES = 1e-4, np.linspace(0, 1, 21)


@dataclass(frozen=True, eq=False)
class Maps:
    """A matrix for each band, from the features' deviations to their new ones; and all that follows from those."""

    fixed: Flags
    """For each feature, whether it stays."""
    indicators: int
    """The first so many features."""
    measured: Integers
    unmeasured: Integers
    """The features that change within a person. The last of the `measured` move."""
    centre: Floats
    between: Floats
    """The mean and the covariance of the people's means, weighted by their freedom."""
    boost: float
    """On a change of the means, as their freedom damps it."""
    products: Floats
    """Of all the bands side by side, before any map."""
    matrices: Floats

    @classmethod
    def unchanged(cls, transport: Transport, split: Split, moved: Collection[str]) -> "Maps":
        count, bands = split.indicators.count, len(split.parts) - 1
        fixed = np.array([True] * count + [each.column not in moved for each in transport.scores])
        head, identity = slice(_CELLS_LOOKED_AT // len(fixed)), np.eye(len(fixed))
        flags = (split.indicators.column(number, head) for number in range(count))
        means, *parts = parts_of(np.column_stack([*flags, split.scores[head]]), split.people[head], bands)
        freedom, both = freedom_of(split.people[head]) + 1e-9, np.hstack(parts)
        centre, boost = freedom @ means / freedom.sum(), float(freedom.sum() / (freedom @ freedom))
        between = boost / len(means) * ((means - centre).T * freedom) @ (means - centre) + _RIDGE * identity
        varying, products = _varying(transport, fixed, np.sum(parts, axis=0).var(axis=0)), both.T @ both / len(both)
        return cls(fixed, count, *varying, centre, between, boost, products, np.array([identity] * bands))

    def stepped(self, have: Floats, want: Floats) -> "Maps":
        """So that each band of the `measured` features gets this covariance."""
        steps, fixed = np.array([np.eye(len(self.fixed))] * len(have)), self.fixed[self.measured]
        for step, now, then in zip(steps, have, want, strict=True):
            aim = floored(now, then, fixed, tuning.LEAST_STEP)
            step[np.ix_(self.measured, self.measured)] = movement_beside(now, aim, fixed)[0]
        return replace(self, matrices=self.matrices @ steps)

    def persistence(self) -> Persistence:
        bands = self._with_unmeasured_effects()
        changes = (np.array([self._of_means(bands), *bands]) - np.eye(len(self.fixed)))[:, :, ~self.fixed]
        changes[0] *= self.boost
        changes[0, 0] -= self.centre @ changes[0]  # Every row has indicator 0.
        return Persistence(moved=np.flatnonzero(~self.fixed[self.indicators :]).tolist(), changes=changes.tolist())

    def _within(self, matrices: Floats) -> Floats:
        """The covariance that the deviations would have."""
        stacked = matrices.reshape(-1, len(self.fixed))
        return np.asarray(stacked.T @ self.products @ stacked)

    @functools.cached_property
    def _usual(self) -> Floats:
        return self._within(np.array([np.eye(len(self.fixed))] * len(self.matrices)))

    def _with_unmeasured_effects(self) -> Floats:
        """Those stay as they were, but on a column that proves far steadier than it was, where they must be false."""
        usual, moved, matrices = self._usual, np.flatnonzero(~self.fixed), self.matrices.copy()
        given = np.append(self.unmeasured, self.measured[: -len(moved)])
        ridged = usual[np.ix_(given, given)] + _RIDGE * np.eye(len(given))
        effects = np.linalg.solve(ridged, usual[np.ix_(given, moved)])[: len(self.unmeasured)]
        thinning = np.diag(self._within(matrices))[moved] / (np.diag(usual)[moved] + _RIDGE)
        kept = np.diag(np.interp(thinning, tuning.FALSE_EFFECTS_BETWEEN, (0, 1)))
        for each in matrices:
            each[np.ix_(self.unmeasured, moved)] = effects @ (kept - each[np.ix_(moved, moved)])
        return matrices

    def _of_means(self, matrices: Floats) -> Floats:
        """The means make up what the deviations lose, unless they hardly vary, as the mean year in a balanced panel.

        A slope on such a column is all within people, so its new value is the better one.
        """
        fixed, between, lost = self.fixed, self.between, self._usual - self._within(matrices)
        given, across = np.ix_(fixed, fixed), np.ix_(fixed, ~fixed)
        more = np.linalg.solve(between[given] + tuning.BETWEEN_RIDGE * self._usual[given], lost[across])
        # Slopes that explained more than a column's variance would weaken all its other relationships.
        slopes = np.linalg.solve(between[given], between[across]) + _SHARES[:, None, None] * more
        explained = (slopes * (between[given] @ slopes)).sum(axis=1)
        room = np.diag(between + lost)[~fixed] - tuning.LEAST_STEP * (np.diag(between)[~fixed] - explained[0])
        lost[across] = lost.T[across] = between[given] @ more * (_SHARES[:, None] * (explained <= room)).max(axis=0)
        return movement_beside(between, floored(between, between + lost, fixed, tuning.LEAST_STEP), fixed)[0]


def _varying(transport: Transport, fixed: Flags, variances: Floats) -> tuple[Integers, Integers]:
    """The measured features and the unmeasured, by their `variances` within people. There is room for few labels."""
    varying = np.flatnonzero(fixed & (variances > tuning.LEAST_WITHIN_VARIANCE))
    varying = np.setdiff1d(varying, [*map(min, transport.indicators.values())]).astype(int)  # The others imply these.
    labels = varying[varying < count_of(transport.indicators)]
    labels = np.sort(labels[np.argsort(-variances[labels], kind="stable")][: tuning.MAX_VARYING_LABELS])
    measured = np.concatenate([labels, varying[varying >= len(transport.shifts)], np.flatnonzero(~fixed)])
    return measured, np.setdiff1d(varying, measured)


def floored(have: Floats, want: Floats, fixed: Flags, least: float) -> Floats:
    """`want`, with at least this share of the variance that the `fixed` columns leave in `have`, in every direction."""
    given, across, own = np.ix_(fixed, fixed), np.ix_(fixed, ~fixed), np.ix_(~fixed, ~fixed)
    had, wanted = (each[own] - each[across].T @ np.linalg.solve(each[given], each[across]) for each in (have, want))
    root, inverse_root, floored = matrix_power(had, 0.5), matrix_power(had, -0.5), want.copy()
    values, vectors = np.linalg.eigh(inverse_root @ wanted @ inverse_root)
    floored[own] += root @ (vectors * np.maximum(least - values, 0)) @ vectors.T @ root
    return floored
