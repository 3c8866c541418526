"""Makes synthetic rows give the counts and sums that were measured.

No value is changed. Whole rows give way to fresh ones from the model, so every rule holds, and a row's other columns
still go with those that were measured. A sample gets the same by keeping each row with a chance of its own.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.analyses.agreement import Draw, Sieve
from emwem.coding.sums import LEVELS, TallyOf, levels_of
from emwem.coding.text import Floats, Integers
from emwem.marginals import Measurement
from emwem.queries.tallies import Tally
from emwem.rules.decoding import DrawnRows, joined, size_of, taken
from emwem.schema import Codebook

_ERRORS = np.geomspace(0.25, 4096, 15)
"""The model's squared error in a cell, as a multiple of what sampling gives. In advance, each is as likely."""
_FITTED_ERRORS = np.append(0, _ERRORS / 16)
"""The same for a marginal that the model was fitted to."""
_SLACK_SIGMAS, _SLACK_ROWS = 0.1, 0.5
"""A gap that is left alone. Closing it would only stir the rows."""
_ROUNDS, _MIN_GAIN = 12, 0.02
"""Exchanges stop after a round that removes less than this share of the misfit."""
_MIN_FRESH, _MAX_ENTRIES = 20_000, 10_000_000
_MISSED_SIGMAS = 3
_REFERENCE_ROWS, _SWEEPS = 100_000, 6
_MIN_WEIGHT, _MAX_WEIGHT, _UNCAPPED = 0.01, 6.0, 0.998
"""A sample's time grows with the greatest weight, so the rarest are capped."""


class Table(NamedTuple):
    """Noisy rows in each cell. As in a `Tally`, a sum shares each row between the cell's two entries."""

    cells: TallyOf | tuple[int, ...]
    """A marginal's columns, if it is one."""
    rows: Floats
    sigma: float
    unlisted: float = 0.0
    """Rows in groups that the release does not have, such as values beyond a discovered bound."""

    @classmethod
    def of(cls, measured: Tally | Measurement, codebook: Codebook) -> "Table":
        if isinstance(measured, Measurement):
            return cls(measured.columns, measured.counts.reshape(-1, 1), math.sqrt(measured.variance.max()))
        query, window = measured.question(codebook).rowwise, measured.window
        assert query is not None
        cells, rows = TallyOf(query, window.ends if window else None), measured.rows()
        return cls(cells, rows[:-1], sigma := measured.sigma / measured.unit, max(rows[-1].sum() - sigma, 0))

    def placed(self, rows: DrawnRows, codes: NDArray[np.uint16] | None, codebook: Codebook) -> tuple[Integers, Floats]:
        """Each row's cell, where one past the last is for none, and the share of it in the second entry."""
        count = size_of(rows)
        if not isinstance(self.cells, TallyOf):
            assert codes is not None
            return np.ravel_multi_index(tuple(codes[list(self.cells)]), codebook.domain.shape(self.cells)), np.zeros(
                count
            )
        cells, values = self.cells.placed(rows, count)
        shares = np.zeros(count) if self.cells.ends is None else levels_of(values, *self.cells.ends) / LEVELS
        return np.where(cells < 0, len(self.rows), cells), shares

    def totals(self, cells: Integers, first: Floats, second: Floats) -> Floats:
        entries = [np.bincount(cells, each, len(self.rows) + 1)[:-1] for each in (first, second)[: self.rows.shape[1]]]
        return np.column_stack(entries).astype(np.float64)

    def aim(self, cells: Integers, shares: Floats, weight: float) -> Floats:
        """What rows that each stand for `weight` should come to: a blend of their own totals and the noisy ones."""
        own, sigma = self.totals(cells, 1 - shares, shares), self.sigma / weight
        gaps, sampling = (
            self.rows / weight - own,
            (self.totals(cells, (1 - shares) ** 2, shares**2) + 1) / min(weight, 1),
        )
        # The model has the unlisted rows somewhere. They are left there, or they would be spread over every cell.
        surplus = np.maximum(-gaps - sigma, 0) * (gaps < -_MISSED_SIGMAS * sigma)
        gaps += surplus * min(1, self.unlisted / weight / max(surplus.sum(), 1))
        errors = _ERRORS if isinstance(self.cells, TallyOf) else _FITTED_ERRORS
        misfits = np.array([(gaps**2 / (both := each * sampling + sigma**2) + np.log(both)).sum() for each in errors])
        chances = np.exp((misfits.min() - misfits) / 2)
        trust = sum(
            chance / (1 + sigma**2 / (each * sampling + 1e-300)) for chance, each in zip(chances, errors, strict=True)
        )
        # The model's error may lie in a few cells alone, which the blend would hardly mend.
        reach = sigma * math.sqrt(2 * math.log(1 + gaps.size))
        return np.asarray(np.maximum(own + np.clip(gaps * trust / chances.sum(), gaps - reach, gaps + reach), 0))


def exchanged(
    codebook: Codebook, tables: Sequence[Table], rows: DrawnRows, total: float, draw: Draw, rng: np.random.Generator
) -> tuple[DrawnRows, list[bool]]:
    """The rows, which stand for `total` real ones, with some replaced. Then whether they still miss each table."""
    size, limit = size_of(rows), _MAX_ENTRIES // len(tables)
    movable, weight = min(size, limit), total / size
    both = joined([rows, draw(min(max(size, _MIN_FRESH), limit), rng)])
    codes = None if all(isinstance(each.cells, TallyOf) for each in tables) else codebook.codes_of(both)
    used = np.append(np.arange(movable), np.arange(size, size_of(both)))
    starts = np.cumsum([0, *(2 * len(each.rows) + 2 for each in tables)])
    entries, shares = np.empty((len(tables), len(used)), np.int32), np.empty((len(tables), len(used)), np.float32)
    gaps, precisions, slacks = np.zeros((3, starts[-1]))
    for at, table in enumerate(tables):
        cells, own = table.placed(both, codes, codebook)
        entries[at], shares[at] = starts[at] + 2 * cells[used], own[used]
        cells, own, sigma = cells[:size], own[:size], table.sigma / weight
        gap = table.totals(cells, 1 - own, own) - table.aim(cells, own, weight)
        for whole, part in (
            (gaps, gap),
            (precisions, 1 / (sigma**2 + 1)),
            (slacks, _SLACK_SIGMAS * sigma + _SLACK_ROWS),
        ):
            whole[starts[at] : starts[at + 1] - 2].reshape(-1, 2)[:, : gap.shape[1]] = part
    entries, shares, held = entries.T.copy(), shares.T.copy(), np.arange(movable)
    for _ in range(_ROUNDS):
        excess, scores = gaps - np.clip(gaps, -slacks, slacks), np.zeros(len(used))
        add_scores(entries, shares, precisions * excess, scores)
        # As in raking, a row leaves or joins in proportion to how far it lies from the usual one.
        usual = scores[held].mean()
        leaving, joining = np.maximum(scores[held] - usual, 0), np.maximum(usual - scores[movable:], 0)
        if not (leaving.any() and joining.any()):
            break
        tries = min(movable, math.ceil(np.abs(excess).sum()) + 100)
        outs, ins = (rng.choice(len(each), tries, p=each / each.sum()) for each in (leaving, joining))
        if swap(entries, shares, gaps, precisions, slacks, held, outs, movable + ins) < _MIN_GAIN * (
            precisions @ excess**2
        ):
            break
    misses = np.maximum.reduceat((np.abs(gaps) - slacks) * np.sqrt(precisions), starts[:-1]) > _MISSED_SIGMAS
    return taken(both, np.append(used[held], np.arange(movable, size))), misses.tolist()


@kernel
def add_scores(entries: NDArray[np.int32], shares: NDArray[np.float32], slopes: Floats, scores: Floats) -> None:
    for row in range(len(scores)):
        for table in range(entries.shape[1]):
            at, share = entries[row, table], shares[row, table]
            scores[row] += slopes[at] * (1 - share) + slopes[at + 1] * share


@kernel
def _add_row(
    entries: NDArray[np.int32], shares: NDArray[np.float32], sign: int, gaps: Floats, precisions: Floats, slacks: Floats
) -> float:
    """Returns the rise in the misfit."""
    rise = 0.0
    for table in range(len(entries)):
        for second in range(2):
            at = entries[table] + second
            before = max(abs(gaps[at]) - slacks[at], 0.0)
            gaps[at] += sign * (shares[table] if second else 1 - shares[table])
            rise += precisions[at] * (max(abs(gaps[at]) - slacks[at], 0.0) ** 2 - before**2)
    return rise


@kernel
def swap(
    entries: NDArray[np.int32],
    shares: NDArray[np.float32],
    gaps: Floats,
    precisions: Floats,
    slacks: Floats,
    held: Integers,
    outs: Integers,
    ins: Integers,
) -> float:
    """Put each of `ins` in the place of `held` that `outs` gives, if that lowers the misfit. Returns the fall."""
    fall = 0.0
    for at in range(len(outs)):
        old, new = held[outs[at]], ins[at]
        rise = _add_row(entries[old], shares[old], -1, gaps, precisions, slacks)
        rise += _add_row(entries[new], shares[new], 1, gaps, precisions, slacks)
        if rise < -1e-12:
            held[outs[at]], fall = new, fall - rise
        else:
            _add_row(entries[new], shares[new], -1, gaps, precisions, slacks)
            _add_row(entries[old], shares[old], 1, gaps, precisions, slacks)
    return fall


def load_kernels() -> None:
    entries, shares, first = np.zeros((1, 1), np.int32), np.zeros((1, 1), np.float32), np.zeros(1, np.int64)
    add_scores(entries, shares, np.zeros(2), np.zeros(1))
    swap(entries, shares, np.zeros(2), np.zeros(2), np.zeros(2), first.copy(), first, first)


class _Weights(NamedTuple):
    tables: list[Table]
    logs: list[Floats]
    """For each table's cells, and then for none: the logarithm of a row's weight at each end of the window."""
    highest: float


@dataclass(frozen=True, eq=False)
class Tilt:
    """As a `Sieve`, for tallies. It follows that of any formulas."""

    codebook: Codebook
    tallies: tuple[Tally, ...]
    total: float
    draw: Draw
    after: Sieve | None

    @property
    def pass_rate(self) -> float:
        return (self.after.pass_rate if self.after else 1) / self._weights.highest

    def passing(self, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        rows = self.after.passing(rows, rng) if self.after else rows
        (tables, logs, highest), sums = self._weights, np.zeros(size_of(rows))
        for table, own in zip(tables, logs, strict=True):
            sums += _between(own, *table.placed(rows, None, self.codebook))
        return taken(rows, highest * rng.random(len(sums)) < _capped(sums, highest))

    @functools.cached_property
    def _weights(self) -> _Weights:
        """By raking: each table in turn takes a Newton step towards its aim."""
        tables, rng = [Table.of(each, self.codebook) for each in self.tallies], np.random.default_rng(0)
        rows = self.draw(min(_REFERENCE_ROWS, _MAX_ENTRIES // len(tables)), rng)
        rows = self.after.passing(rows, rng) if self.after else rows
        placed, weight = [each.placed(rows, None, self.codebook) for each in tables], self.total / max(1, size_of(rows))
        aims = [table.aim(*own, weight) for table, own in zip(tables, placed, strict=True)]
        logs, sums = [np.zeros((len(each.rows) + 1, 2)) for each in tables], np.zeros(size_of(rows))
        for _ in range(_SWEEPS):
            for table, (cells, shares), aim, own in zip(tables, placed, aims, logs, strict=True):
                step = _newton_step(table, cells, shares, _capped(sums, _MAX_WEIGHT), aim)
                sums += _between(step, cells, shares)
                # The rows in no cell make up the total.
                shift = np.log(_capped(sums, _MAX_WEIGHT).mean())
                own += step - shift
                sums -= shift
        return _Weights(tables, logs, max(1.0, float(np.quantile(_capped(sums, _MAX_WEIGHT), _UNCAPPED))))


def _between(logs: Floats, cells: Integers, shares: Floats) -> Floats:
    return np.asarray(logs[cells, 0] * (1 - shares) + logs[cells, 1] * shares)


def _capped(logs: Floats, highest: float) -> Floats:
    return np.exp(np.clip(logs, math.log(_MIN_WEIGHT), math.log(highest)))


def _newton_step(table: Table, cells: Integers, shares: Floats, weights: Floats, aim: Floats) -> Floats:
    """One row's worth of ridge keeps a nearly empty cell from a large step."""
    size, parts = len(aim), np.array([1 - shares, shares])[: aim.shape[1]]
    products = np.array([[np.bincount(cells, weights * a * b, size + 1)[:-1] for a in parts] for b in parts]).T
    gaps = aim - products.sum(axis=2)
    steps = np.linalg.solve(products + np.eye(len(parts)), gaps[:, :, None])[:, :, 0]
    steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)
    return np.pad(steps, ((0, 1), (0, 2 - len(parts))))
