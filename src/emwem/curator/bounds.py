"""Buys the bounds on a person from the real rows, where the steward declared none.

- The *cap* is a number of rows that few people pass. It is the bound for whatever is proved for one row.
- The *low cap* is one that many pass. Discovery and selection, whose bounds are in L1, need it to keep their noise low.
  `synthesis.restoring` makes up for the rows between the two.
- The *norm* of a marginal bounds its counts in L2. It is what a person at a cap would usually reach, given how often
  the rows of one person agree in each column.

The constants bear on accuracy alone.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from emwem.curator.unit import MAX_CAP, Mechanisms
from emwem.marginals import Codes, Domain, Marginal
from emwem.marginals.people import ROW, People, first_rows, squared_norms
from emwem.privacy import Purpose
from emwem.privacy.shares import draw_epsilon
from emwem.readers import CodedTable, Table
from emwem.schema.spec import Clipping

Counts = NDArray[np.int64]

CAP_SHARE = Fraction(3, 100)
NORMS_SHARE = Fraction(1, 100)
BOUNDS_SHARE = CAP_SHARE + NORMS_SHARE
"""Of a run's rho."""
LOW_CAP_THRIFT = 16.0
"""For a method that has one cap for everything, and whose noise grows in proportion to it."""
WORTHWHILE_NORM = 0.9
"""A norm nearer to the cap than this share of it saves too little noise to cut anybody for."""

_STEPS = np.unique(np.rint(np.geomspace(1, MAX_CAP, 54)).astype(np.int64))
"""The caps on offer: four to a doubling."""
_PEOPLE_A_DOUBLING = 30.0
"""Doubling the cap doubles the noise, so it must spare this many people, over the root of the run's rho."""
_MOST_A_DOUBLING = 1 / 12
"""Of all the people. Where everyone has many rows, a low cap saves no noise in proportion."""
_LEAST_A_DOUBLING = 2.0
"""In units of the selection's noise, which would otherwise carry the cap far past everybody."""
_PEOPLE_THINNED, _MOST_THINNED = 800.0, 1 / 4
"""How many people may pass the low cap: so many over the root of the run's rho, and this share at most."""
_COUNTED_CAPS = 2
"""A person's dropped rows are counted up to this many times the cap."""
_SHARED_AGREEMENT = 0.75
"""Columns that are related agree together more often than the product of their chances says."""
_REST_REACH = 0.65
"""Few people come near the cap, so the rest are cut to the norm of this share of it."""
_TYPICAL_OF = 500


def bought_cap(
    table: Table, mechanisms: Mechanisms, rho: Fraction, thrift: float | None, thinning: float = 1.0
) -> tuple[int, Clipping]:
    """A cap for a table that is capped at MAX_CAP, and what it cuts.

    More `thrift` gives a lower cap. With none the cap is generous, and a low one is bought as well, which
    `thinning` times the usual number of people pass.

    `mechanisms` are per person. A person adds 1 to the count of people, at most 1 to the count of those above any
    cap, and at most _COUNTED_CAPS caps to the count of dropped rows.
    """
    coded = table.encode((), lambda batch: np.zeros((0, batch.num_rows), np.uint16), Domain((), ()))
    by_size = coded.total_by_person(_people_by_size, MAX_CAP + 1)
    above = by_size.sum() - np.cumsum(by_size)

    def noisy(what: str, count: int, share: Fraction, bound: int = 1) -> tuple[int, float]:
        [value], step = mechanisms.add_noise(what, Purpose.DISCOVERY, np.array([count], np.int64), rho * share, bound)
        return int(value), step.sigma

    people, _ = noisy("count people", by_size.sum(), Fraction(1, 20))
    scale, low = 1 / math.sqrt(mechanisms.budget.rho), None
    price = min((thrift or 1) * _PEOPLE_A_DOUBLING * scale, _MOST_A_DOUBLING * people)
    choosing = rho * Fraction(15 if thrift else 10, 20)
    cap = int(_STEPS[cheapest("choose the cap on rows", _STEPS, above[_STEPS], price, mechanisms, choosing)])
    if not thrift and cap > 1:
        steps, wanted = _STEPS[cap >= _STEPS], round(thinning * min(_PEOPLE_THINNED * scale, _MOST_THINNED * people))
        # How many people would have to come or go, to make each step the lowest that so few pass.
        misses = np.maximum(above[steps] - wanted, np.append(0, wanted - above[steps[:-1]]))
        low = int(steps[cheapest("choose the low cap", steps, np.maximum(misses, 0), 0, mechanisms, rho * 5 / 20)])
    over, over_sigma = noisy("count people above the cap", above[cap], Fraction(2, 20))
    most = _COUNTED_CAPS * cap
    dropped, sigma = noisy("count rows above the cap", above[cap : cap + most].sum(), Fraction(2, 20), most)
    return cap, Clipping(
        people=people,
        people_over=over,
        people_sigma=round(over_sigma, 1),
        rows_dropped=dropped,
        rows_sigma=round(sigma, 1),
        counted_to=most,
        low_cap=None if low == cap else low,
    )


def cheapest(
    what: str, bounds: NDArray[np.number], above: Counts, price: float, mechanisms: Mechanisms, rho: Fraction
) -> int:
    """The position of a bound that few people are `above`, where each doubling counts as `price` of them.

    The price is public, and a person moves each count by 1 at most.
    """
    epsilon = draw_epsilon(mechanisms.budget, rho)
    price = min(max(price, _LEAST_A_DOUBLING * 2 / float(epsilon)), 2.0**40)
    costs = np.rint(ROW * price * np.log2(bounds)).astype(np.int64)
    return mechanisms.select(what, -ROW * above - costs, epsilon, ROW)[0]


def _people_by_size(codes: Codes, people: People) -> Counts:
    return np.bincount(np.diff(first_rows(people), append=len(people)), minlength=MAX_CAP + 1)


@dataclass(frozen=True)
class Norms:
    """The norm of each marginal. Publishable."""

    cap: int
    agreement: tuple[float, ...]
    """For each column, the chance that two rows of one person have the same code."""

    @classmethod
    def bought(cls, table: CodedTable, domain: Domain, mechanisms: Mechanisms, rho: Fraction) -> "Norms":
        """A person adds at most ROW to each of the sums, and so ROW times the root of their number in L2."""
        cap, size = mechanisms.unit.sensitivity(), len(domain) + 1
        sums = table.total_by_person(functools.partial(_agreements, domain, cap), size)
        bound = math.isqrt(size * ROW**2) + 1
        noisy, step = mechanisms.per_person.gaussian("compare each person's rows", Purpose.DISCOVERY, sums, rho, bound)
        # Doubt raises the norm, at most to the cap.
        chances = (np.maximum(noisy[1:], 0) + step.sigma) / max(noisy[0], step.sigma)
        return cls(cap, tuple(np.minimum(chances, 1).tolist()))

    def of(self, marginal: Marginal, rows: int) -> float:
        """The root mean square norm of a person with so many rows."""
        least, *others = sorted(self.agreement[column] for column in marginal) or [1.0]
        return math.sqrt(rows * (1 + (rows - 1) * least * math.prod(others) ** _SHARED_AGREEMENT))

    def of_rest(self, marginal: Marginal, low: int) -> float:
        """For the rows past a `low` cap. Their number is counted in full. Their shares bear a harder cut."""
        return self.of(marginal, math.ceil((self.cap - low) * (_REST_REACH if marginal else 1)))

    def typical(self, rows: int) -> float:
        """Of a marginal that the rounds measure."""
        pairs = combinations(range(len(self.agreement)), min(2, len(self.agreement)))
        return float(np.median([self.of(pair, rows) for pair in islice(pairs, _TYPICAL_OF)]))


def _agreements(domain: Domain, cap: int, codes: Codes, people: People) -> Counts:
    """The people's weights, and for each column their weights times the share of their pairs of rows that agree.

    Those with many rows weigh most, as it is they who are clipped.
    """
    sizes = np.diff(first_rows(people), append=len(people))
    weights, pairs = np.minimum(ROW, 2 * ROW * (sizes - 1) // cap), np.maximum(sizes * (sizes - 1), 1)
    agreeing = (squared_norms(codes, people, domain, (column,)) - sizes for column in range(len(domain)))
    return np.array([weights.sum(), *((weights * each // pairs).sum() for each in agreeing)], np.int64)
