"""How one round takes its moments of the private rows, and in just the same way of the synthetic ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.deviations import Deviations
from emwem.coding.moments import DIAGONAL, MAX_VALUE, RESIDUAL_UNIT, SCORE_UNIT, pairs_of
from emwem.coding.person_moments import BOUND_BITS, PersonCut, Summed, free_rows
from emwem.coding.requests import Encoding, Moments, MomentsByPerson
from emwem.coding.text import Floats, Integers
from emwem.curator import MomentsCurator
from emwem.marginals import Codes
from emwem.marginals.people import edges_of
from emwem.synthesis.moment_target import Means

_RIDGE = 1e-4


class Seen(NamedTuple):
    """Noisy sums over the real rows, without offsets; and the sigma of each."""

    sums: Floats
    sigmas: Floats


class ByRow:
    """Each row is clipped by itself."""

    unseen = 0
    """The first so many columns have no moments measured but those with the others."""

    def __init__(self, request: Moments) -> None:
        self.request, self.whitening = request, request.whitening

    def means(self, codes: Codes) -> Means:
        return Means.of(self.whitening.sums(codes), self.whitening, codes.shape[1])

    def measured(self, curator: MomentsCurator, total: float, for_products: Fraction, for_crosses: Fraction) -> Seen:
        products, crosses = curator.moments(self.request, for_products, for_crosses)
        sums = np.append(products.values, crosses.values) + np.rint(total * self.whitening.offsets)
        return Seen(sums, self._by_part(products.sigma, crosses.sigma))

    def _by_part(self, of_products: float, of_crosses: float) -> Floats:
        return np.where(np.arange(self.whitening.size) < self.whitening.products, of_products, of_crosses)


class ByPerson(ByRow):
    """Each person's sums are clipped too, about the mean of the synthetic rows as they now stand."""

    def __init__(self, request: Moments, codes: Codes, people: Integers, given: int, unclipped: float) -> None:
        """The first so many columns are `given`. The share `unclipped` of the `people` stay whole."""
        super().__init__(request)
        self._people, self.unseen, whitening, d = people, given, request.whitening, len(request.whitening.factor)
        kept = (np.append(pairs_of(d)[1], np.tile(np.arange(d), whitening.features)) >= given).astype(np.int64)
        centres = np.rint(whitening.sums(codes) / len(people) + whitening.offsets).astype(np.int64)
        most = whitening.products_bound, whitening.cross_radius
        self._cut, self._scales = _cut_for(whitening, codes, people, kept, centres, most, unclipped)

    def means(self, codes: Codes) -> Means:
        sums, rows = self._cut.sums(self.whitening, codes, self._people)[0], codes.shape[1]
        return Means.scaled(self._scales * sums + rows * self._cut.centres, self.whitening, rows)

    def measured(self, curator: MomentsCurator, total: float, for_products: Fraction, for_crosses: Fraction) -> Seen:
        request = MomentsByPerson(self.request.encoding, self.whitening, self._cut)
        products, crosses = curator.moments_by_person(request, for_products, for_crosses)
        sums = self._scales * self._cut.kept * np.append(products.values, crosses.values) + total * self._cut.centres
        return Seen(sums, self._scales * self._by_part(products.sigma, crosses.sigma))


class WithinPerson:
    """Each person's deviations are whitened, and their sums clipped, by the synthetic people as they now stand.

    Means have a line for each band, and are the gaps from those people's.
    """

    def __init__(self, summed: Deviations, codes: Codes, people: Integers, unclipped: float) -> None:
        self._people, edges, count = people, edges_of(people), len(summed.tables)
        bands, free = np.array(summed.bands(codes, edges)) / SCORE_UNIT, free_rows(summed, edges).sum()
        covariances = bands @ bands.mT / free
        self.factors = np.linalg.cholesky(covariances + _RIDGE * np.eye(count))
        whiteners = np.rint(RESIDUAL_UNIT * np.linalg.inv(self.factors)).astype(np.int64)
        self._summed, weights = replace(summed, whiteners=whiteners.clip(-MAX_VALUE, MAX_VALUE)), summed.pairs[2]
        usual = weights * self.entries(whiteners @ covariances @ whiteners.mT)
        centres, most = np.rint(usual).astype(np.int64).ravel(), [DIAGONAL * count * RESIDUAL_UNIT**2] * len(usual)
        self._cut, scales = _cut_for(self._summed, codes, people, np.ones_like(centres), centres, most, unclipped)
        self._scales = scales.reshape(usual.shape) / (weights * RESIDUAL_UNIT**2 * free)

    def means(self, codes: Codes) -> Floats:
        sums = self._cut.sums(self._summed, codes, self._people)[0]
        return np.asarray(self._scales * sums.reshape(self._scales.shape))

    def measured(
        self, curator: MomentsCurator, encoding: Encoding, scale: float, rho: Fraction
    ) -> tuple[Floats, Floats]:
        """The real people's means, and the sigma of each. There are `scale` times as many of them."""
        request, bands = MomentsByPerson(encoding, self._summed, self._cut), len(self.factors)
        values, sigmas = zip(*curator.moments_by_person(request, *[rho / bands] * bands), strict=True)
        return self._scales / scale * values, self._scales / scale * np.array(sigmas)[:, None]

    def matrices(self, means: Floats) -> Floats:
        (first, second, _), matrices = self._summed.pairs, np.zeros_like(self.factors)
        matrices[:, first, second] = matrices[:, second, first] = means
        return matrices

    def entries(self, matrices: Floats) -> Floats:
        return matrices[:, *self._summed.pairs[:2]]


def _cut_for(
    whitening: Summed,
    codes: Codes,
    people: Integers,
    kept: Integers,
    centres: Integers,
    most: Sequence[float],
    unclipped: float,
) -> tuple[PersonCut, Floats]:
    """The cut that leaves the share `unclipped` of these people whole, and the factor that undoes it on each sum.

    A row adds about this `most` to the length of each part.
    """
    rows = free_rows(whitening, edges_of(people))
    # A first look, in units so coarse that hardly any sum is cut, finds the usual lengths.
    shifts = _shifts(np.array(most) * np.quantile(rows[rows > 0], unclipped) / 4)
    lengths = PersonCut(kept, centres, shifts, (1,) * len(most)).sums(whitening, codes, people)[1] * np.exp2(shifts)
    lengths, rows = lengths[rows > 0], rows[rows > 0]
    bounds = np.maximum(np.quantile(lengths, unclipped, axis=0), np.maximum(lengths.mean(axis=0) / 2, 1))
    shifts = _shifts(bounds)
    cut = PersonCut(kept, centres, shifts, tuple(np.ceil(bounds / np.exp2(shifts)).astype(int).tolist()))
    # A change in the rows shows in the sums only as far as their people are not cut.
    scales = np.exp2(shifts) * rows.sum() / (rows @ (bounds / np.maximum(lengths, bounds)))
    return cut, np.repeat(scales, [*whitening.parts.values()])


def _shifts(lengths: Floats) -> tuple[int, ...]:
    """Those that bring the lengths within the limit on a bound."""
    return tuple(max(0, math.ceil(math.log2(each)) - BOUND_BITS) for each in lengths)
