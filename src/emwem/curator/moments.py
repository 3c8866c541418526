"""The part of a curator that measures how numbers go together. It needs nothing of the rows but totals."""

import functools
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.coding.comparisons import Comparisons
from emwem.coding.derivations import Matches
from emwem.coding.requests import Moments, MomentsByPerson, Steadiness, Totalled, require
from emwem.coding.residuals import UNITS, Losses, Pulls, Spreads
from emwem.coding.scatter import RUNGS, Scatter
from emwem.coding.text import Integers
from emwem.curator.comparisons import ComparisonsCurator, MatchesCurator
from emwem.curator.unit import Mechanisms
from emwem.privacy import Budget, Purpose
from emwem.privacy.shares import draw_epsilon
from emwem.readers.table import OfFamilies


class Totalling(Protocol):
    """These two are as in `Table`."""

    def total(self, columns: Sequence[str], sums: Callable[[pa.RecordBatch], Integers], size: int) -> Integers: ...

    def total_of_people(self, columns: Sequence[str], sums: OfFamilies, size: int) -> Integers: ...


class NoisySums(NamedTuple):
    values: NDArray[np.int64]
    sigma: float


class MomentsCurator:
    """Holds `rows` that the mechanisms' unit has bounded."""

    def __init__(self, rows: Totalling, is_frame: bool, mechanisms: Mechanisms, budget: Budget | None = None) -> None:
        """Steps are sized by `budget`, if these rows have only a part of the accountant's."""
        self._rows, self._is_frame, self._mechanisms = rows, is_frame, mechanisms
        self.unit, self.budget = mechanisms.unit, budget or mechanisms.budget

    @property
    def rho_left(self) -> Fraction:
        return self._mechanisms.accountant.rho_left

    def sigma(self, rho: Fraction) -> float:
        """The noise on each count that `rho` would buy."""
        return self.unit.sigma(self.budget, rho)

    def moments(self, request: Moments, for_products: Fraction, for_crosses: Fraction) -> list[NoisySums]:
        """The products and the crosses of `coding.moments`, which argues their sensitivity, from one pass."""
        require(request, Moments)
        whitening, sums_of = request.whitening, request.sums_respelled if self._is_frame else request.sums
        sums = self._rows.total(self._published(request.encoding.domain.names), sums_of, whitening.size)
        bounds = whitening.products_bound, whitening.cross_radius
        return _noisy_parts(self._mechanisms, sums, whitening.parts, (for_products, for_crosses), bounds)

    def moments_by_person(self, request: MomentsByPerson, *rhos: Fraction) -> list[NoisySums]:
        """Each part of the sums, for its own rho, from one pass. `coding.person_moments` bounds each person's."""
        require(request, MomentsByPerson)
        whitening, sums_of = request.whitening, functools.partial(request.sums, respell=self._is_frame)
        sums = self._rows.total_of_people(self._published(request.encoding.domain.names), sums_of, whitening.size)
        return _noisy_parts(self._mechanisms.per_person, sums, whitening.parts, rhos, request.cut.bounds)

    def steadiness(self, request: Steadiness, rho: Fraction) -> NoisySums:
        """The people's votes on each column, from one pass. The request argues their sensitivity."""
        require(request, Steadiness)
        names, what = self._published(request.encoding.domain.names), "find the numbers that repeat within a person"
        votes = self._rows.total_of_people(names, functools.partial(request.sums, respell=self._is_frame), len(names))
        values, step = self._mechanisms.per_person.gaussian(what, Purpose.MOMENTS, votes, rho, request.bound)
        return NoisySums(values, step.sigma)

    def comparisons(self, request: Comparisons) -> ComparisonsCurator:
        """How pairs of numbers compare, from one pass. `curator.comparisons` selects, and adds the noise."""
        require(request, Comparisons)
        return ComparisonsCurator(request, self._totalled(request), self._mechanisms)

    def matches(self, request: Matches) -> MatchesCurator:
        """How many rows obey each formula, from one pass. `curator.comparisons` selects, and adds the noise."""
        require(request, Matches)
        return MatchesCurator(request, self._totalled(request), self._mechanisms)

    def select_closer(self, request: Losses, usual: Sequence[float], margin: float, rho: Fraction) -> int | None:
        """A predictor whose loss is below its `usual` share of UNITS, by over `margin` rows' worth in all; or None.

        A row adds that share less its own loss. Both lie from 0 to UNITS, so it moves a score by at most UNITS.
        """
        require(request, Losses)
        shares = np.rint(UNITS * np.clip(np.nan_to_num(np.array(usual, np.float64)), 0, 1)).astype(np.int64)
        rows, losses = self._totalled(request).reshape(request.shape).T
        scores = np.append(shares * rows - losses, round(UNITS * min(max(float(margin), 0), 2**40)))
        what, epsilon = "select a number that follows from others", draw_epsilon(self.budget, rho)
        return [*range(len(rows)), None][self._mechanisms.select(what, scores, epsilon, UNITS)[0]]

    def residuals(self, request: Spreads | Pulls, rho: Fraction) -> NoisySums:
        """From one pass. `coding.residuals` argues the sensitivity of each."""
        require(request, Spreads | Pulls)
        what, per_row = ("count the residuals", 1) if isinstance(request, Spreads) else ("measure the slopes", UNITS)
        what += f" of {request.predictor.outcome.name}"
        values, step = self._mechanisms.gaussian(what, Purpose.MOMENTS, self._totalled(request), rho, per_row)
        return NoisySums(values.reshape(request.shape), step.sigma)

    def scatter(self, request: Scatter, rho: Fraction) -> NoisySums:
        """From one pass. `coding.scatter` argues the sensitivity."""
        require(request, Scatter)
        what = f"measure the scatter among {', '.join(request.columns)}"
        values, step = self._mechanisms.gaussian(what, Purpose.MOMENTS, self._totalled(request), rho, RUNGS)
        return NoisySums(values, step.sigma)

    def _totalled(self, request: Totalled) -> NDArray[np.int64]:
        sums_of = functools.partial(request.sums, respell=self._is_frame)
        return self._rows.total(self._published(request.columns), sums_of, int(np.prod(request.shape)))

    def _published(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if self.unit.column in names:
            raise ValueError("The person column is never discovered or modelled.")
        return names


def _noisy_parts(
    mechanisms: Mechanisms, sums: Integers, sizes: Mapping[str, int], rhos: Sequence[Fraction], bounds: Sequence[int]
) -> list[NoisySums]:
    found, parts = [], np.split(sums, np.cumsum([*sizes.values()])[:-1])
    for what, part, rho, bound in zip(sizes, parts, rhos, bounds, strict=True):
        values, step = mechanisms.gaussian(f"measure {what}", Purpose.MOMENTS, part, rho, bound)
        found.append(NoisySums(values, step.sigma))
    return found
