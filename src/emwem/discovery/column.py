"""The discovery of one column: its budget, its requests and its result.

Each column is discovered by a generator that yields requests, is sent their answers, and returns the result. The
generators advance together, so each round costs one pass over the rows however many columns there are.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from emwem.coding.ordered import Modelled
from emwem.coding.requests import CellRequest, LabelRequest, Strays
from emwem.coding.text import Floats, Integers
from emwem.curator import Curator, HistogramRequest, LabelSearch
from emwem.discovery import pooling, thresholds
from emwem.discovery.histograms import rows_per_cell
from emwem.discovery.pooling import Offer, Request, SearchOffer
from emwem.marginals import Measurement
from emwem.rules.cells import tests_blank
from emwem.schema import ColumnSpec
from emwem.sql import Condition

T = TypeVar("T")
RequestGenerator = Generator[list[Request], list[Any], T]
"""Yields lists of requests to the curator, is sent their answers, and returns a `T`."""


class Doubt(Enum):
    """What noise may have hidden or made in a column. One note names all the columns that share a doubt."""

    RARE = auto()
    """Blanks or rare labels, which then count as the commonest value."""
    BLANKS = auto()
    """Whether its few blanks are real."""
    ENDS = auto()
    """Where the values stop."""


class Estimate(NamedTuple):
    """A noisy count."""

    rows: float
    variance: float

    @property
    def sigma(self) -> float:
        return float(self.variance**0.5)

    @property
    def upper_limit(self) -> float:
        return max(0.0, self.rows + thresholds.UPPER_LIMIT_SIGMAS * self.sigma)

    def combined(self, joint: "Estimate | None", masking: float = 0.0) -> "Estimate":
        """The average with a joint count of the same rows, which may lack as many as `masking` of them."""
        if joint is None or joint.variance == np.inf:
            return self
        # A shortfall that noise does not explain is put down to masking.
        shortfall = self.rows - joint.rows - thresholds.LIKELY_SIGMAS * (self.variance + joint.variance) ** 0.5
        variance = joint.variance + float(np.clip(shortfall, 0, masking)) ** 2
        weight = self.variance / (self.variance + variance)
        return Estimate(self.rows + weight * (joint.rows - self.rows), weight * variance)


@dataclass(eq=False)
class Reserve:
    """The budget that goes to whichever columns turn out to be in doubt. What they leave goes to the model."""

    rho: Fraction = Fraction(0)
    """For more counts, first come, first served."""
    search_rho: Fraction = Fraction(0)
    delta: Fraction = Fraction(0)
    """Both are for the joint search."""
    for_tails: Fraction = Fraction(0)
    """What the shared count of tails may take, out of what is then left of the others."""

    @property
    def left(self) -> Fraction:
        return self.rho + self.search_rho

    def take(self, wanted: Fraction) -> Fraction:
        """From both parts alike, as a column that has waited for another may yet need the rest."""
        left = self.left
        kept = max(1 - wanted / left, Fraction(0))
        self.rho, self.search_rho, self.delta = self.rho * kept, self.search_rho * kept, self.delta * bool(kept)
        return left * (1 - kept)

    def take_for_tails(self) -> Fraction:
        """The first caller gets it all, unless so little is left that it would add nothing."""
        wanted, self.for_tails = self.for_tails, Fraction(0)
        return self.take(wanted) if self.left > wanted / 2 else Fraction(0)


@dataclass(frozen=True, eq=False)
class DiscoveredColumn:
    """A column, with the noisy count of each of its codes."""

    column: Modelled
    counts: Floats
    variance: Floats
    notes: tuple[str, ...] = ()
    fitted: tuple[Floats, Floats] | None = None
    """Closer counts and their variances, where a fit of the tails gives them."""
    doubts: frozenset[Doubt] = frozenset()

    def all_doubts(self) -> frozenset[Doubt]:
        if (code := self.column.blank_code) is None or "missing" in self.column.declared:
            return self.doubts
        counts, variance = self.fitted or (self.counts, self.variance)
        # With fewer, it is a rule or a word that gave the column a code for blanks.
        least, sure = (each * variance[code] ** 0.5 for each in thresholds.UNSURE_BLANKS_SIGMAS)
        return self.doubts | {Doubt.BLANKS} if least < counts[code] < sure else self.doubts

    def measurement(self, position: int) -> Measurement:
        return Measurement((position,), self.counts, self.variance)

    def estimate(self, position: int) -> Measurement:
        return Measurement((position,), *(self.fitted or (self.counts, self.variance)))


@dataclass(frozen=True)
class LeftOut:
    reason: str


ColumnResult = DiscoveredColumn | LeftOut


def min_count(curator: Curator) -> float:
    """The least count that is evidence of anything, however small the noise: more than two people can supply."""
    return thresholds.MIN_PEOPLE * curator.unit.sensitivity() + 0.5


@dataclass(eq=False)
class ColumnDiscovery:
    """What is declared of one column, and the budget left to discover the rest."""

    name: str
    spec: ColumnSpec
    curator: Curator
    allowance: Fraction
    delta: Fraction
    rules: Sequence[Condition]
    sigma_in_all: float
    """The noise that the whole run's rho would buy."""
    spare: Fraction
    """The part of the allowance that is kept for the rest of the run, unless the column turns out to need it."""
    verbatim: bool
    """Whether a frame's labels keep their spelling, because the column is declared or found to be text."""
    reserve: Reserve
    rows: float | None
    """The table's noisy count, unless the schema leaves nothing to search for."""
    blanks: float = 0.0
    """The empty cells, if the vote on the type showed any."""
    known_labels: tuple[str, ...] = ()
    known_cuts: tuple[float, ...] = ()
    """An earlier release's labels, and the last value of each of its bins. They are public."""
    left: Fraction = field(init=False)

    def __post_init__(self) -> None:
        self.left = self.allowance - self.spare

    @property
    def min_count(self) -> float:
        return min_count(self.curator)

    @property
    def is_ruled(self) -> bool:
        return any(self.name in rule.columns for rule in self.rules)

    def use_spare(self) -> None:
        self.left, self.spare = self.left + self.spare, Fraction(0)

    def use_reserve(self, share: float) -> None:
        """Adds up to this share of the reserve's `rho` to what is left."""
        rho = self.reserve.rho * Fraction(share).limit_denominator(1000)
        self.left, self.reserve.rho = self.left + rho, self.reserve.rho - rho

    def use_reserve_for(self, other: Estimate | None) -> None:
        """Draws on it if a constant column's `other` value is hinted at, and not yet beyond doubt."""
        if other is None or other.rows > thresholds.SURE_VALUE_SIGMAS * other.sigma:
            return
        if other.rows > self.threshold(other.sigma, thresholds.HINT):
            self.use_reserve(thresholds.CONSTANT_RESERVE_SHARE)

    def take(self, share: float | None) -> Fraction:
        """Deducts and returns a share of the rho that is left, or all of it."""
        rho = self.left if share is None else self.left * Fraction(share).limit_denominator(1000)
        self.left -= rho
        return rho

    def histogram(self, what: str, cells: CellRequest, share: float | None = None) -> HistogramRequest:
        return HistogramRequest(f"{self.name}: {what}", cells, self.take(share))

    def search(self, what: str, labels: LabelRequest, share: float) -> LabelSearch:
        """A search for labels. It takes all of the column's delta, so there can be only one."""
        delta, self.delta = self.delta, Fraction(0)
        return LabelSearch(f"{self.name}: {what}", labels, self.take(share), delta)

    def may_hide(self, sigma: float, is_constant: bool) -> bool:
        """Whether this much noise could hide enough strays to pay for the joint count. Any matter in a constant."""
        hidden, rows = thresholds.sigmas(thresholds.INVENTION) * sigma, self.rows or 0.0
        return hidden > max(self.min_count, 0.0 if is_constant else thresholds.NEGLIGIBLE_SHARE * rows)

    def search_offer(self, strays: Strays, groups: Sequence[float], searched_to: float) -> SearchOffer:
        """Starts the joint search if it could name one of these `groups` of rows, and the column's own could not."""
        reserve, nothing = self.reserve, SearchOffer(strays, expected=sum(groups))
        if not reserve.delta or not groups:
            return nothing
        threshold = self.curator.unit.threshold(reserve.search_rho, reserve.delta)
        if not any(
            threshold < thresholds.SURE_TO_PASS * rows < thresholds.SURE_TO_PASS**2 * searched_to for rows in groups
        ):
            return nothing
        offer = SearchOffer(strays, reserve.search_rho, sum(groups), reserve.delta)
        reserve.search_rho = reserve.delta = Fraction(0)
        return offer

    def sigma(self, share: float = 1.0) -> float:
        """The noise that this share of the remaining rho would buy."""
        return self.curator.sigma(self.left * Fraction(share))

    def threshold(self, sigma: float, rate: float = thresholds.INVENTION, tests: int = 1) -> float:
        """The noisy count above which a cell is taken to hold rows. Some one of `tests` empty ones passes at `rate`."""
        # Counts are whole, so faint noise passes a threshold as if it were half a row lower.
        return max(self.curator.equivalent_sigmas(thresholds.sigmas(rate, tests)) * sigma + 0.5, self.min_count)

    def cell_rows(self, rows: float, share: float = 1.0) -> float:
        """How many rows a fine cell should hold: always too many to point at anyone, however small the noise."""
        return max(rows_per_cell(rows, self.sigma(share)), thresholds.MIN_CELL_COUNTS * self.min_count)

    def has_blanks(self, blanks: Estimate) -> bool:
        if self.spec.has_blanks is not None:
            return self.spec.has_blanks
        seen = blanks.rows > self.threshold(blanks.sigma, tests=thresholds.TYPICAL_COLUMNS)
        return bool(seen) or tests_blank(self.rules, self.name)

    def hidden(self, own: Estimate, joint: Estimate | None, masking: float) -> float:
        """An upper limit on the rows behind two counts that showed none. A person or two are left to the noise."""
        limit = min(own.upper_limit, own.combined(joint).upper_limit + masking)
        return float(f"{limit:.3g}") if limit > self.min_count else 0.0

    def doubts(self, hidden: float, rows: float) -> frozenset[Doubt]:
        return frozenset([Doubt.RARE] if hidden > thresholds.MIN_HIDDEN_SHARE * rows else [])


def constant_note(value: str, hidden: float, keys: str) -> str:
    others = f"up to about {hidden:,.0f} rows" if hidden else "a person or two"
    return (
        f"only the value {value!r} was found, so it is constant; noise could hide {others} with another; declare {keys}"
    )


def sum_by_code(codes: Integers, counts: Floats, variance: Floats | float, size: int) -> tuple[Floats, Floats]:
    """The counts and variances of codes, from those of the disjoint cells that make them up."""
    spread = np.broadcast_to(variance, codes.shape)
    return np.bincount(codes, counts, size).astype(float), np.bincount(codes, spread, size).astype(float)


def without_offers(discovery: ColumnDiscovery, steps: RequestGenerator[T]) -> RequestGenerator[T]:
    """The same steps, for a column that takes no part in the joint questions."""
    answers: Any = None
    while True:
        try:
            requests = steps.send(answers)
        except StopIteration as end:
            return cast(T, end.value)
        discovery.left += sum(each.rho for each in requests if isinstance(each, Offer))
        own = [each for each in requests if not isinstance(each, Offer)]
        replies = iter((yield [*own]) if own else ())
        answers = [None if isinstance(each, Offer) else next(replies) for each in requests]


def run_together(curator: Curator, generators: Mapping[str, RequestGenerator[T]], results: dict[str, T]) -> None:
    """Runs the generators to their ends. Each result enters `results` at once, as another may be waiting for it."""
    answers: dict[str, Any] = dict.fromkeys(generators)
    while answers:
        asked = {}
        for name, answer in answers.items():
            try:
                asked[name] = generators[name].send(answer)
            except StopIteration as end:
                results[name] = end.value
        replies = iter(pooling.ask(curator, [request for each in asked.values() for request in each]))
        answers = {name: [next(replies) for _ in each] for name, each in asked.items()}
