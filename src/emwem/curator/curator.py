"""The curator of a table whose columns have no codes yet."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import compress
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.coding.equations import BOUNDS, Parts
from emwem.coding.requests import (
    CellRequest,
    Encoding,
    Equations,
    EveryStray,
    FirstStray,
    FirstStrayLabel,
    LabelRequest,
    require,
    respellings,
)
from emwem.coding.residuals import UNITS
from emwem.coding.respelling import on_respelled
from emwem.coding.sums import LEVELS, SumsByCode, Tallies
from emwem.coding.text import positions, strings
from emwem.curator.bounds import CAP_SHARE, bought_cap
from emwem.curator.coded import CodedCurator
from emwem.curator.moments import MomentsCurator, NoisySums
from emwem.curator.sums import SumsCurator
from emwem.curator.unit import Mechanisms, PrivacyUnit
from emwem.marginals import Codes, Domain
from emwem.privacy import MIN_LABEL_COUNT, Accountant, Budget, Purpose
from emwem.privacy.shares import equivalent_sigmas, share_of
from emwem.readers import CellCount, CodedTable, CountedLabels, LabelCount, Table


@dataclass(frozen=True)
class HistogramRequest:
    """Noisy counts over public cells."""

    what: str
    """Names the step in the receipt."""
    cells: CellRequest
    rho: Fraction
    purpose: Purpose = Purpose.DISCOVERY


@dataclass(frozen=True)
class LabelSearch:
    """The labels whose noisy count passes a threshold."""

    what: str
    labels: LabelRequest
    rho: Fraction
    delta: Fraction


@dataclass(frozen=True, eq=False)
class NoisyHistogram:
    counts: NDArray[np.int64]
    sigma: float


@dataclass(frozen=True, eq=False)
class NoisyLabels:
    labels: tuple[str, ...]
    """Sorted."""
    counts: NDArray[np.int64]
    sigma: float
    threshold: int
    """The least noisy count that passes."""


class _Labels:
    """Arrow strings, converted only when one is asked for: most of an ID column's never are."""

    def __init__(self, labels: pa.Array) -> None:
        self._labels = labels

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, position: int) -> str:
        return str(self._labels[int(position)].as_py())


class Curator(MomentsCurator):
    """Holds the private rows, bounded by `unit`. What it returns is public, or has been through a mechanism."""

    def __init__(
        self,
        table: Table,
        accountant: Accountant,
        unit: PrivacyUnit,
        thrift: float | None = None,
        rho: Fraction | None = None,
    ) -> None:
        """If the unit lacks a cap, one is bought now with `rho`: see `bounds.bought_cap`."""
        if unit.lacks_cap:
            rho = accountant.budget.rho * CAP_SHARE if rho is None else rho
            unit = unit.with_cap(*bought_cap(unit.bounded(table), Mechanisms(accountant, PrivacyUnit()), rho, thrift))
        self._table, self.names, self.separator = unit.bounded(table), table.names, table.separator
        super().__init__(self._table, table.inference is not None, Mechanisms(accountant, unit))
        self._thinned = None if (low := unit.thinned()) == unit else Curator(table, accountant, low)

    @property
    def thinned(self) -> "Curator":
        """The same budget, and the rows under the low cap if one was bought. They are some of this curator's."""
        return self._thinned or self

    def rho_beside(self, reserve: Budget) -> Fraction:
        """What may be offered to other steps, if `reserve` is to be left."""
        return self.rho_left - share_of(self.budget, reserve)

    def equivalent_sigmas(self, deviations: float) -> float:
        """How many sigmas this curator's noise passes as seldom as Gaussian noise passes `deviations`."""
        return equivalent_sigmas(self.budget, deviations)

    def ask(self, requests: Sequence[HistogramRequest | LabelSearch]) -> list[NoisyHistogram | NoisyLabels]:
        """Answers `requests` in order, from one pass over the rows. A row adds 1 to at most one count of each."""
        histograms, searches = [], []
        for request in requests:
            if isinstance(request, HistogramRequest):
                require(cells := request.cells, CellRequest)
                names, cell_of = self._published(cells.columns), self._reader(cells, cells.cell_of)
                histograms.append(CellCount(names, cell_of, cells.size, isinstance(cells, FirstStray)))
            else:
                require(labels := request.labels, LabelRequest)
                names, label_of = self._published(labels.columns), self._reader(labels, labels.label_of)
                is_joint = isinstance(labels, FirstStrayLabel)
                searches.append(LabelCount(names[0], label_of, MIN_LABEL_COUNT, names[1:], is_joint))
        wanted = [request for request in requests if isinstance(request, LabelSearch)]
        if self.unit.by_norm and searches:
            cell_counts, next_labels = self._counted_with_shared_labels(histograms, searches, wanted)
        else:
            cell_counts, label_counts = self._table.tally(histograms, searches)
            next_labels = map(self._search, wanted, label_counts)
        next_cells = iter(cell_counts)
        return [
            self._histogram(request, next(next_cells)) if isinstance(request, HistogramRequest) else next(next_labels)
            for request in requests
        ]

    def strays(self, what: str, request: EveryStray, rho: Fraction) -> tuple[NDArray[np.float64], float]:
        """Noisy weights in rows, and their sigma, from one pass. `EveryStray` argues the sensitivity."""
        require(request, EveryStray)
        values, step = self._mechanisms.gaussian(what, Purpose.DISCOVERY, self._totalled(request), rho, UNITS)
        return values / UNITS, step.sigma / UNITS

    def encoded(self, encoding: Encoding) -> CodedCurator:
        """The same rows and the same budget, with each row turned into codes by itself."""
        require(encoding, Encoding)
        names = self._published(encoding.domain.names)
        encode = encoding.encode_respelled if self._is_frame else encoding.encode

        def recode(derive: Callable[[Codes], Codes], domain: Domain) -> CodedTable:
            return self._table.encode(names, lambda batch: derive(encode(batch)), domain)

        table = self._table.encode(names, encode, encoding.domain)
        thinned = None if self._thinned is None else functools.partial(self._thinned.encoded, encoding)
        return CodedCurator(table, encoding.domain, self._mechanisms, recode, thinned)

    def equations(self, what: str, request: Equations, rhos: Parts[Fraction]) -> Parts[NoisySums | None]:
        """The sums of `coding.equations`, which bounds each person's, from one pass. Those with no rho are withheld."""
        require(request, Equations)
        sizes, sums = request.probe.sizes, self._equation_sums(request)

        def noisy(name: str, part: NDArray[np.int64], rho: Fraction, bound: int) -> NoisySums | None:
            if not rho:
                return None
            step_name = f"measure the {name.replace('_', ' ')} of {what}"
            values, step = self._mechanisms.per_person.gaussian(step_name, Purpose.ANALYSIS, part, rho, bound)
            return NoisySums(values, step.sigma)

        return Parts(*map(noisy, Parts._fields, np.split(sums, np.cumsum(sizes)[:-1]), rhos, BOUNDS))

    def sums(self, request: SumsByCode) -> SumsCurator:
        """Clipped sums by each column's codes, from one pass. `curator.sums` adds the noise."""
        require(request, SumsByCode)
        return SumsCurator(request, self._totalled(request), self._mechanisms)

    def tally(
        self, request: Tallies, names: Sequence[str], rhos: Sequence[tuple[Fraction, Fraction]]
    ) -> list[tuple[NoisySums, NoisySums | None]]:
        """Each part's sums and, for a second rho above 0, its clipped rows. `TallyOf` argues their sensitivity."""
        require(request, Tallies)
        totals = np.split(self._tally_sums(request), np.cumsum([part.size for part in request.parts]))

        def noisy(what: str, exact: NDArray[np.int64], rho: Fraction, per_row: int) -> NoisySums:
            values, step = self._mechanisms.add_noise(what, Purpose.ANALYSIS, exact, rho, per_row)
            return NoisySums(values, step.sigma)

        found = []
        for part, exact, name, (rho, for_beyond) in zip(request.parts, totals[:-1], names, rhos, strict=True):
            sums, beyond = (exact, exact[:0]) if part.ends is None else np.split(exact, 2)
            first = noisy(f"measure {name}", sums, rho, 1 if part.ends is None else LEVELS)
            found.append((first, noisy(f"count the far rows of {name}", beyond, for_beyond, 1) if for_beyond else None))
        return found

    def _equation_sums(self, request: Equations) -> NDArray[np.int64]:
        sums_of = functools.partial(request.sums, respell=self._is_frame)
        return self._table.total_of_people(self._published(request.matrix.columns), sums_of, sum(request.probe.sizes))

    def _tally_sums(self, request: Tallies) -> NDArray[np.int64]:
        sums_of, size = functools.partial(request.sums, respell=self._is_frame), sum(p.size for p in request.parts)
        return self._table.total(self._published(request.columns), sums_of, size)

    def _reader(self, request: CellRequest | LabelRequest, read: Callable[..., Any]) -> Callable[..., Any]:
        """A frame's cells are respelled first, so that no answer shows which type its column was given."""
        return functools.partial(on_respelled, read, respellings(request)) if self._is_frame else read

    def _histogram(self, request: HistogramRequest, counts: NDArray[np.int64]) -> NoisyHistogram:
        noisy, step = self._mechanisms.add_noise(request.what, request.purpose, counts, request.rho)
        return NoisyHistogram(noisy, step.sigma)

    def _search(self, request: LabelSearch, found: CountedLabels) -> NoisyLabels:
        labels = cast(Sequence[str], _Labels(found.labels))
        passed, step = self._mechanisms.labels(request.what, labels, found.counts, request.rho, request.delta)
        return NoisyLabels(tuple(passed), np.array(list(passed.values()), np.int64), step.sigma, step.threshold or 0)

    def _counted_with_shared_labels(
        self, histograms: list[CellCount], searches: list[LabelCount], requests: list[LabelSearch]
    ) -> tuple[list[NDArray[np.int64]], Iterator[NoisyLabels]]:
        """Finds labels by how many people share them, each person cut to a norm, and then counts their rows.

        Once found they are public cells. Their counts are of the same rows as any histogram's, so the two compare.
        """
        units, share = self.unit.label_units, self.unit.finding_share
        floors = [replace(search, at_least=units + MIN_LABEL_COUNT) for search in searches]
        found = []
        for request, each in zip(requests, self._table.tally_people(floors, units), strict=True):
            labels = cast(Sequence[str], _Labels(each.labels))
            found.append(
                self._mechanisms.shared_labels(request.what, labels, each.counts, request.rho * share, request.delta)
            )
        among = [
            CellCount(each.columns, functools.partial(_among, each.label_of, labels), len(labels), each.as_dictionaries)
            for each, labels in zip(searches, found, strict=True)
        ]
        counts, _ = self._table.tally([*histograms, *among])

        def counted(request: LabelSearch, labels: tuple[str, ...], rows: NDArray[np.int64]) -> NoisyLabels:
            what, rho = f"{request.what}, counted", request.rho * (1 - share)
            noisy, step = self._mechanisms.add_noise(what, Purpose.DISCOVERY, rows, rho)
            kept = noisy >= (threshold := self.unit.threshold(request.rho, request.delta))
            return NoisyLabels(tuple(compress(labels, kept)), noisy[kept], step.sigma, threshold)

        return counts[: len(histograms)], map(counted, requests, found, counts[len(histograms) :])


def _among(label_of: Callable[..., pa.Array], labels: tuple[str, ...], *cells: pa.Array) -> NDArray[np.int64]:
    return positions(label_of(*cells).cast(pa.string()), strings(labels))
