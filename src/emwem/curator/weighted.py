"""The curator of a table with survey weights, whose answers are about the population.

A row's weight is cut to the cap and rounded towards zero, to a whole number of units. It then counts as that many
copies of the row. `PrivacyUnit.units` gives the number, and `PrivacyUnit.sensitivity` allows for the most that it can
be, so every bound that is proved for a row holds as it does for a person with many. A regression clips each person's
whole sum, however it was weighted.

A person's weight is taken to be their own, like any other cell. The constants bear on accuracy alone.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa

from emwem.certificate import Bands
from emwem.coding.requests import CellRequest, Encoding, Equations, require
from emwem.coding.sums import Tallies
from emwem.coding.text import Floats, Integers
from emwem.coding.weights import MAX_CAP, MIN_CAP, Weight
from emwem.curator.bounds import cheapest
from emwem.curator.coded import CodedCurator, measuring
from emwem.curator.counts import Banding, Counts
from emwem.curator.curator import Curator, HistogramRequest, LabelSearch, NoisyHistogram, NoisyLabels
from emwem.curator.unit import Mechanisms, Portion, PrivacyUnit
from emwem.curator.weight_checks import WeightCheck
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal, Measurement
from emwem.marginals.counting import count_weighted
from emwem.notes import log
from emwem.privacy import Budget, Purpose
from emwem.privacy.shares import draw_epsilon
from emwem.readers import CodedTable

_STEPS_A_DOUBLING = 4
_GRID = np.array([float(f"{each:.2g}") for each in 2 ** np.arange(-29.75, 39.8, 1 / _STEPS_A_DOUBLING)])
"""The caps on offer."""
_MAX_DOUBLINGS = 12
"""From the median to the cap."""
_ROWS_A_DOUBLING, _MOST_A_DOUBLING = 30.0, 1 / 50
"""Doubling the cap must spare this many rows over the root of the run's rho, or this share of them."""
_MEDIAN_ODDS = 12
"""Their logarithm, against each step that is far from all the weights."""
_PARTS = {"median": Fraction(2, 12), "cap": Fraction(5, 12), "mean": Fraction(3, 12), "knee": Fraction(2, 12)}


class WeightedCurator(Curator):
    """Its counts are in rows of the mean weight, so that they are about as large as the sample's."""

    knee: int
    """A number of units that few rows pass."""

    @classmethod
    def of(cls, curator: Curator, rows: float, rho: Fraction, past_knee: float) -> Self:
        """Buys any cap that is lacking, the mean weight, and a knee that about `past_knee` rows pass."""
        table, plain, respell = curator._table, curator._mechanisms, curator._is_frame  # noqa: SLF001
        weight, rows = plain.unit.weight, max(rows, 1.0)
        assert weight is not None
        by_step = table.total([weight.column], functools.partial(_by_step, weight, respell), len(_GRID) + 1)
        above = (by_step.sum() - np.cumsum(by_step))[:-1]
        if weight.cap is None:
            weight = replace(weight, cap=_bought_cap(above, int(by_step.sum()), rows, plain, rho))
            for message in WeightCheck.of(table, weight).trimming():
                log.warning("Confidential: %s", message)
        assert weight.cap is not None
        unit = replace(plain.unit, weight=weight, portion=(portion := Portion.up_to(weight.cap)))
        total = table.total([weight.column], functools.partial(_total, unit, respell), 1)
        mechanisms = Mechanisms(plain.accountant, unit)
        [noisy], step = mechanisms.add_noise("add up the weights", Purpose.DISCOVERY, total, rho * _PARTS["mean"])
        mean = min(max(int(noisy), step.sigma) / rows, portion.last)
        made = cls(table, plain.accountant, replace(unit, portion=replace(portion, per_row=max(1.0, mean))))
        steps = np.flatnonzero((mean * portion.quantum <= _GRID) & (weight.cap >= _GRID))
        made.knee = portion.last
        if len(steps):
            misses = np.abs(above[steps] - round(past_knee))
            knee = _GRID[steps[_select("choose the knee of the weights", -misses, plain, rho * _PARTS["knee"])]]
            made.knee = min(max(1, int(knee / portion.quantum)), portion.last)
        return made

    def ask(self, requests: Sequence[HistogramRequest | LabelSearch]) -> list[NoisyHistogram | NoisyLabels]:
        answers: list[NoisyHistogram | NoisyLabels] = []
        for request in requests:
            assert isinstance(request, HistogramRequest)
            require(cells := request.cells, CellRequest)
            sums = functools.partial(
                _histogram, self._reader(cells, cells.cell_of), cells.columns, cells.size, self._units
            )
            answers.append(self._histogram(request, self._table.total(self._read(cells.columns), sums, cells.size)))
        return answers

    def encoded(self, encoding: Encoding) -> "WeightedCoded":
        require(encoding, Encoding)
        names, units, unit = self._read(encoding.domain.names), self._units, self.unit
        encode = encoding.encode_respelled if self._is_frame else encoding.encode
        assert unit.portion is not None
        size = unit.portion.last + 1

        def recode(derive: Callable[[Codes], Codes], domain: Domain) -> WeightedCodes:
            def with_units(batch: pa.RecordBatch) -> Codes:
                return np.vstack([derive(encode(batch)), units(batch).astype(np.uint16)])

            wider = Domain((*domain.names, ""), (*domain.sizes, size))
            return WeightedCodes(self._table.encode(names, with_units, wider), domain, unit)

        return WeightedCoded(recode(lambda codes: codes, encoding.domain), encoding.domain, self._mechanisms, recode)

    def _equation_sums(self, request: Equations) -> Counts:
        units, respell, per_row = self._units, self._is_frame, self.unit.per_row

        def sums(batch: pa.RecordBatch, people: Integers | None) -> Counts:
            return request.sums(batch, people, respell, units(batch) / per_row)

        return self._table.total_of_people(self._read(request.matrix.columns), sums, sum(request.probe.sizes))

    def _tally_sums(self, request: Tallies) -> Counts:
        units, respell, size = self._units, self._is_frame, sum(part.size for part in request.parts)
        return self._table.total(
            self._read(request.columns), lambda batch: request.sums(batch, respell, units(batch)), size
        )

    @property
    def _units(self) -> Callable[[pa.RecordBatch], Integers]:
        return functools.partial(self.unit.units, respell=self._is_frame)

    def _read(self, names: tuple[str, ...]) -> tuple[str, ...]:
        assert self.unit.weight is not None
        return (*self._published(names), self.unit.weight.column)


class WeightedCodes:
    """A `CodedTable` in which each row counts as its units. Those are the last column of `table`."""

    def __init__(self, table: CodedTable, domain: Domain, unit: PrivacyUnit, banding: Banding | None = None) -> None:
        self._table, self._domain, self._unit, self._banding = table, domain, unit, banding

    def within(self, unit: PrivacyUnit, banding: Banding) -> "WeightedCodes":
        return WeightedCodes(self._table, banding.domain, unit, banding)

    def count(self, marginals: Sequence[Marginal]) -> list[Counts]:
        domain, banding, portion = self._domain, self._banding, self._unit.portion
        assert portion is not None

        def of_rows(codes: Codes, _: Integers) -> Counts:
            own, units = codes[:-1] if banding is None else banding.of(codes[:-1]), portion.of(codes[-1]).astype(float)
            # Doubles add whole numbers exactly, up to far more rows than memory holds.
            counts = [count_weighted(own, domain, each, units).ravel() for each in marginals]
            return np.concatenate(counts).astype(np.int64)

        ends = np.cumsum([domain.cells(each) for each in marginals])
        flat = self._table.total_by_person(of_rows, int(ends[-1]))
        return [part.reshape(domain.shape(each)) for each, part in zip(marginals, np.split(flat, ends), strict=False)]

    def codes(self) -> Codes:
        raise RefusedError("Codes alone would lose their weights.")

    def total_by_person(self, of_people: object, size: int) -> Counts:
        raise RefusedError("Weights are not cut to a norm.")


class WeightedCoded(CodedCurator):
    _table: WeightedCodes

    def measure_part(self, marginal: Marginal, bands: Bands, first: int, last: int, rho: Fraction) -> Measurement:
        """A marginal of bands, with only the part of each row's weight that lies between these numbers of units."""
        unit = self._mechanisms.unit.between(first, last)
        [counts] = self._table.within(unit, Banding(bands, self.domain)).count([marginal])
        what = f"{measuring(self.domain, marginal) if marginal else 'count'}, by weight {'past' if first else 'up to'}"
        mechanisms = Mechanisms(self._mechanisms.accountant, unit)
        noisy, step = mechanisms.add_noise(f"{what} the knee", Purpose.MEASUREMENT, counts, rho)
        return Measurement(marginal, noisy.astype(np.float64), np.asarray(step.sigma**2))

    def select_weighted(
        self,
        marginals: Sequence[Marginal],
        bands: Bands,
        last: int,
        estimates: Sequence[Floats],
        allowances: Sequence[float],
        rho: Fraction,
    ) -> int:
        """The position of a marginal of bands whose errors add up to far more than its allowance.

        Weights count up to `last` units. Estimates and allowances are public, and are rounded to units. A unit moves
        one cell's error by 1 at most.
        """
        unit, scores = self._mechanisms.unit.between(0, last), []
        counted = self._table.within(unit, Banding(bands, self.domain)).count(marginals)
        for counts, estimate, allowance in zip(counted, estimates, allowances, strict=True):
            expected = np.rint(np.clip(np.array(estimate, np.float64) * unit.per_row, 0, 2.0**42)).astype(np.int64)
            scores.append(int(np.abs(counts - expected).sum()) - round(min(allowance * unit.per_row, 2.0**60)))
        mechanisms = Mechanisms(self._mechanisms.accountant, unit)
        return _select("select a marginal to weight", np.array(scores, np.int64), mechanisms, rho)


def _select(what: str, scores: Counts, mechanisms: Mechanisms, rho: Fraction) -> int:
    """For scores that a row moves by 1 at most."""
    return mechanisms.select(what, scores, draw_epsilon(mechanisms.budget, rho), 1)[0]


def rows_for_a_cap(unit: PrivacyUnit, budget: Budget, rho: Fraction) -> int:
    """With fewer weights above 0, the median that `rho` buys may be nowhere near them."""
    return math.ceil(2 * _MEDIAN_ODDS * unit.sensitivity() / draw_epsilon(budget, rho * _PARTS["median"]))


def _bought_cap(above: Counts, positive: int, rows: float, mechanisms: Mechanisms, rho: Fraction) -> float:
    """Near the median first, since weights may be on any scale. A row adds 1 at most to each count of rows above."""
    # How many rows would have to come or go, to make each step the first that half of them do not pass.
    misses = np.maximum(2 * above - positive, positive - 2 * np.append(positive, above[:-1]))
    median = _select("choose the median weight", -np.maximum(misses, 0), mechanisms, rho * _PARTS["median"])
    steps = slice(median, median + _MAX_DOUBLINGS * _STEPS_A_DOUBLING)
    price = min(_ROWS_A_DOUBLING / math.sqrt(mechanisms.budget.rho), _MOST_A_DOUBLING * rows)
    price = max(price, 4 * mechanisms.unit.sensitivity() / float(draw_epsilon(mechanisms.budget, rho * _PARTS["cap"])))
    caps = _GRID[steps]
    chosen = cheapest("choose the cap on weights", caps / caps[0], above[steps], price, mechanisms, rho * _PARTS["cap"])
    return float(np.clip(caps[chosen], MIN_CAP, MAX_CAP))


def _by_step(weight: Weight, respell: bool, batch: pa.RecordBatch) -> Counts:
    values = weight.read(batch.column(weight.column), respell)
    return np.bincount(np.searchsorted(_GRID, values[values > 0]), minlength=len(_GRID) + 1)


def _total(unit: PrivacyUnit, respell: bool, batch: pa.RecordBatch) -> Counts:
    return np.array([unit.units(batch, respell).sum()])


def _histogram(
    cell_of: Callable[..., Integers],
    names: tuple[str, ...],
    size: int,
    units: Callable[[pa.RecordBatch], Integers],
    batch: pa.RecordBatch,
) -> Counts:
    cells = cell_of(*(batch.column(name).cast(pa.string()) for name in names))
    inside = (cells >= 0) & (cells < size)
    return np.bincount(cells[inside], units(batch)[inside], size).astype(np.int64)
