"""How one round takes its moments of the private rows, and in just the same way of the synthetic ones."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.moments import pairs_of
from emwem.coding.person_moments import BOUND_BITS, PersonCut
from emwem.coding.requests import Moments, MomentsByPerson
from emwem.coding.text import Floats, Integers
from emwem.curator import MomentsCurator
from emwem.marginals import Codes
from emwem.marginals.people import first_rows
from emwem.synthesis.moment_target import Means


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
        rows = np.diff(first_rows(people), append=len(people))
        # A first look, in units so coarse that hardly any sum is cut, finds the usual lengths.
        most = whitening.products_bound, whitening.cross_radius
        shifts = _shifts(np.array(most) * np.quantile(rows, unclipped) / 4)
        lengths = PersonCut(kept, centres, shifts, (1, 1)).sums(whitening, codes, people)[1] * np.exp2(shifts)
        bounds = np.maximum(np.quantile(lengths, unclipped, axis=0), np.maximum(lengths.mean(axis=0) / 2, 1))
        shifts = _shifts(bounds)
        first, second = np.ceil(bounds / np.exp2(shifts)).astype(int).tolist()
        self._cut = PersonCut(kept, centres, shifts, (first, second))
        # A change in the rows shows in the sums only as far as their people are not cut.
        self._scales = self._by_part(*np.exp2(shifts) * rows.sum() / (rows @ (bounds / np.maximum(lengths, bounds))))

    def means(self, codes: Codes) -> Means:
        sums, rows = self._cut.sums(self.whitening, codes, self._people)[0], codes.shape[1]
        return Means.scaled(self._scales * sums + rows * self._cut.centres, self.whitening, rows)

    def measured(self, curator: MomentsCurator, total: float, for_products: Fraction, for_crosses: Fraction) -> Seen:
        request = MomentsByPerson(self.request.encoding, self.whitening, self._cut)
        products, crosses = curator.moments_by_person(request, for_products, for_crosses)
        sums = self._scales * self._cut.kept * np.append(products.values, crosses.values) + total * self._cut.centres
        return Seen(sums, self._scales * self._by_part(products.sigma, crosses.sigma))


def _shifts(lengths: Floats) -> tuple[int, int]:
    """Those that bring the two lengths within the limit on a bound."""
    first, second = (max(0, math.ceil(math.log2(each)) - BOUND_BITS) for each in lengths)
    return first, second
