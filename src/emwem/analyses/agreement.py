"""Makes synthetic rows give the coefficients and the survival curves that were measured.

Coefficients are right when the rows' scores at them sum to zero, in any family. So whole rows are made a little more or
less likely, by the least change that brings this about, while the formulas' columns nearly keep their distributions. No
value is changed. So every rule, bound and spike holds, and a row's other columns still go with its outcome.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emwem.analyses.curves import Groups, cells_of
from emwem.analyses.design import Design
from emwem.analyses.fitting import likelihood, mean_of
from emwem.analyses.formula import Formula
from emwem.analyses.results import Target
from emwem.coding.design import Rows
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.requests import FateOf
from emwem.coding.text import Floats, Integers
from emwem.marginals import Codes
from emwem.model.calibration import Calibration, Features
from emwem.rules.decoding import DrawnRows, joined, size_of, taken
from emwem.schema import Codebook
from emwem.transport import Mover

_HELD_SLACK = 0.1
"""A column's counts give way this much as readily as if they were not held. A close fit's slope rests on them."""
_COUNT_SLACK = 1e-4
_SLACKS = (0.001, 0.01, 0.1)
_MAX_STRAIN, _FREE_STRAIN = 6, 0.02
"""Formulas that share columns can contradict each other through noise. They get more slack if meeting them together
would cost so many times more than singly, and more than this chi-square for each row."""
_MAX_HELD_GROUPS, _MAX_HELD = 20, 200
_HIGHEST_WEIGHTS = (1.5, 2, 3, 5, 9)
_CAPPED_SHARE = 0.03
"""The most of the wanted change that a cap on weights may cut off. Time grows with the cap."""
_MIN_WEIGHT = 0.01
"""In a sample, so that any condition that the model can meet is still met."""
_REFERENCE_ROWS, _MIN_ROWS, _MAX_CELLS = 200_000, 20_000, 16_000_000
_MAX_FEATURE = 1e6
_MIN_CELL_ROWS = 3
_MIN_DRAWN = 5_000
_COX_PASSES, _MAX_CAPS_TRIED = 3, 3
_MET_SHARE, _MET_ERROR = 0.02, 0.5
"""What may be left of a gap: this share of it, and so many sampling errors."""

Draw = Callable[[int, np.random.Generator], DrawnRows]
"""Makes so many fresh rows from the model."""


def fresh_rows(codebook: Codebook, pool: Codes, mover: Mover | None, count: int, rng: np.random.Generator) -> DrawnRows:
    """The pool's codes with new values, which is far quicker than `Model.draw`."""
    rows = codebook.draw(pool[:, np.resize(rng.permutation(pool.shape[1]), max(count, _MIN_DRAWN))], rng)
    return taken(rows if mover is None else mover.shuffle(rows, rng), slice(count))


def bound(target: Target, codebook: Codebook) -> Design | FateOf:
    formula = Formula.parse(target.formula)
    found = Groups.of(formula, codebook).fates(target.cuts) if target.cuts else Design.of(formula, codebook)
    if not 0 < len(target.values) == (found.size if isinstance(found, FateOf) else len(found.terms)):
        raise ValueError("The values do not suit their formula.")
    return found


class _Scores:
    """One regression's scores at its target, whitened by some rows."""

    def __init__(self, design: Design, target: Floats, rows: DrawnRows) -> None:
        self._design, self.matrix, self._target = design, design.matrix, target
        own = design.of_drawn(rows)
        if design.family == "cox":
            self._baseline = _baseline(own, target)
        scores = self._raw(own)
        sizes = np.sqrt((scores**2).sum(axis=0))
        scores /= (sizes := np.where(sizes > 0, sizes, 1))
        variances, axes = np.linalg.eigh(scores.T @ scores)
        kept = variances > 1e-10
        self._whitening = (axes[:, kept] * np.sqrt(len(own.kept) / variances[kept])).T / sizes

    def _raw(self, rows: Rows) -> Floats:
        if rows.time is None:
            return rows.x * (rows.y - mean_of(self._design.family, rows.x @ self._target))[:, None]
        times, level, centres, hazards, centre_hazards = self._baseline
        at, risks = np.searchsorted(times, rows.time, side="right"), mean_of("cox", rows.x @ self._target - level)
        return rows.y[:, None] * (rows.x - centres[at]) - risks[:, None] * (rows.x * hazards[at] - centre_hazards[at])

    def of(self, rows: DrawnRows) -> Features:
        own = self._design.of_drawn(rows)
        features = np.zeros((len(self._whitening), len(own.kept)), np.float32)
        whitened = np.clip(self._whitening @ self._raw(own).T, -_MAX_FEATURE, _MAX_FEATURE)
        features[:, slice(None) if own.kept.all() else own.kept] = whitened
        return features

    def total(self, rows: DrawnRows, weights: Floats) -> Floats:
        """Cox's score is only roughly a sum over rows, so it is worked out afresh."""
        own = self._design.of_drawn(taken(rows, weights > 0))
        if not len(own.y):
            return np.zeros(len(self._whitening))
        score = likelihood(self._design.family, own, self._target, weights[weights > 0][own.kept]).score
        return np.asarray(self._whitening @ score)


def _baseline(rows: Rows, coefficients: Floats) -> tuple[Floats, float, Floats, Floats, Floats]:
    """Breslow's estimates: the events' times, and the level from which hazards count. Then, before the first event and
    after each: the mean terms of those at risk, the cumulative hazard, and the cumulative product of the two."""
    assert rows.time is not None
    order, linear = np.argsort(rows.time), rows.x @ coefficients
    level = float(linear.mean()) if len(linear) else 0.0
    times, counts = np.unique(rows.time[rows.y > 0], return_counts=True)
    both = (np.column_stack([np.ones(len(order)), rows.x]) * mean_of("cox", linear - level)[:, None])[order]
    at_risk = np.cumsum(both[::-1], axis=0)[::-1][np.searchsorted(rows.time[order], times)] + 1e-300
    centres, steps = at_risk[:, 1:] / at_risk[:, :1], counts[:, None] / at_risk[:, :1]
    hazards, products = (np.pad(np.cumsum(each, axis=0), ((1, 0), (0, 0))) for each in (steps, steps * centres))
    return times, level, np.pad(centres, ((1, 0), (0, 0)), "edge" if len(times) else "constant"), hazards, products


class _Cells:
    """A life table's cells, as far as some rows fill them. A row's score is its indicator, less the wanted share."""

    def __init__(self, fates: FateOf, shares: Floats, rows: DrawnRows) -> None:
        self._fates, self.matrix = fates, fates.matrix
        counts = np.bincount(cells_of(fates, rows) + 1, minlength=fates.size + 1)[1:]
        self._cells = np.flatnonzero(counts >= _MIN_CELL_ROWS)
        counts, shares = counts[self._cells], shares[self._cells]
        self._shares = shares * counts.sum() / size_of(rows) / max(shares.sum(), 1e-300)
        self._heights = np.sqrt(size_of(rows) / counts)

    def of(self, rows: DrawnRows) -> Features:
        inside = cells_of(self._fates, rows) == self._cells[:, None]
        shares, heights = (each[:, None].astype(np.float32) for each in (self._shares, self._heights))
        return np.asarray((inside - shares) * heights)

    def total(self, rows: DrawnRows, weights: Floats) -> Floats:
        counts = np.bincount(cells_of(self._fates, rows) + 1, weights, self._fates.size + 1)[1:]
        return np.asarray((counts[self._cells] - self._shares * weights.sum()) * self._heights)


class _Held:
    """Indicators of one column's labels, or of bands of its values, each scaled to a mean square of 1."""

    def __init__(self, column: Modelled, rows: DrawnRows, groups: int) -> None:
        self._name, (units, blank) = column.name, rows[column.name]
        values, counts = np.unique(units[~blank], return_counts=True)
        if isinstance(column, OrderedColumn):
            # The outer bands are narrower, as tails have the most leverage.
            shares = (1 - np.cos(np.linspace(0, np.pi, groups + 1)[1:-1])) / 2
            places = np.searchsorted(np.cumsum(counts), shares * counts.sum())
            self._edges = np.unique(values[places[places < len(values)]])
        else:
            self._edges = np.arange(column.size)
        counts = np.bincount(self._groups(rows), minlength=len(self._edges) + 2)
        self._held = np.argsort(-counts)[: min(groups, np.count_nonzero(counts))]
        self._heights = np.sqrt(len(units) / counts[self._held]).astype(np.float32)

    def _groups(self, rows: DrawnRows) -> Integers:
        units, blank = rows[self._name]
        return np.where(blank, len(self._edges) + 1, np.searchsorted(self._edges, units))

    def of(self, rows: DrawnRows) -> Features:
        return np.asarray((self._groups(rows) == self._held[:, None]) * self._heights[:, None])


class _Equations:
    """What some rows must come to: zero scores, as many rows as before, and about the same counts."""

    def __init__(self, codebook: Codebook, targets: Sequence[Target], rows: DrawnRows) -> None:
        self._scores = [
            (_Cells(own, values, rows) if isinstance(own, FateOf) else _Scores(own, values, rows))
            for own, values in ((bound(each, codebook), np.array(each.values)) for each in targets)
        ]
        names = dict.fromkeys(name for each in self._scores for name in each.matrix.columns)
        groups = max(2, min(_MAX_HELD_GROUPS, _MAX_HELD // len(names)))
        self._held = [_Held(codebook.modelled[name], rows, groups) for name in names]
        self.features, count = self.of(rows), size_of(rows)
        gram, self.change = (self.features @ self.features.T).astype(float), self.gaps(rows, np.ones(count))
        scores = len(self._totals(taken(rows, slice(0)), np.ones(0)))
        own, gaps = gram[:scores, :scores] / count, self.change[:scores] / count
        for slack in _SLACKS:
            multipliers = np.linalg.solve(own + slack * np.eye(scores), gaps)
            if multipliers @ own @ multipliers <= _MAX_STRAIN * (gaps @ gaps) + _FREE_STRAIN:
                break
        self._count, self._score_count, self._is_strained = count, scores, slack > _SLACKS[0]
        self.slack = count * np.repeat([slack, _HELD_SLACK, _COUNT_SLACK], [scores, len(gram) - scores - 1, 1])
        self.inverse = np.linalg.inv(gram + np.diag(self.slack))
        pushes = (self.inverse @ self.change).astype(np.float32) @ self.features
        rises = np.maximum(pushes, 0)
        fits = (
            each
            for each in _HIGHEST_WEIGHTS
            if rises @ np.maximum(rises - (each - 1), 0) <= _CAPPED_SHARE * (pushes @ pushes)
        )
        self.highest = next(fits, _HIGHEST_WEIGHTS[-1])

    def of(self, rows: DrawnRows) -> Features:
        parts = [each.of(rows) for each in self._scores] + [each.of(rows) for each in self._held]
        return np.vstack([*parts, np.ones(size_of(rows), np.float32)])

    def _totals(self, rows: DrawnRows, weights: Floats) -> Floats:
        return np.concatenate([each.total(rows, weights) for each in self._scores])

    def gaps(self, rows: DrawnRows, weights: Floats) -> Floats:
        """How much the scores' sums must change. That of any other feature is 0."""
        totals = self._totals(rows, weights)
        return np.pad(-totals, (0, len(self.features) - len(totals)))

    def solved(
        self, calibration: Calibration, start: Features, rows: DrawnRows, unit: float = 1.0
    ) -> tuple[Floats, bool]:
        """The multipliers, for `rows` that count as `unit` times their chance; and whether those close the gaps."""
        change, scores = self.change / unit, self._score_count
        multipliers = calibration.solve(start, change)
        for _ in range(_COX_PASSES * any(each.matrix.time is not None for each in self._scores)):
            chances = calibration.chances(start, multipliers)
            change = self.gaps(rows, unit * chances.astype(float)) / unit
            change[:scores] += calibration.features[:scores] @ (chances - start)
            multipliers = calibration.solve(start, change)
        short = unit * (change - calibration.features @ (calibration.chances(start, multipliers) - start))[:scores]
        is_met = short @ short <= _MET_ERROR**2 * self._count + _MET_SHARE**2 * (self.change @ self.change)
        return multipliers, bool(is_met or self._is_strained)


def _rows_at_once(targets: Sequence[Target]) -> int:
    features = sum(len(each.values) for each in targets)
    return max(_MIN_ROWS, min(_REFERENCE_ROWS, _MAX_CELLS // (features + min(_MAX_HELD, 5 * features))))


def exchanged(
    codebook: Codebook, targets: Sequence[Target], rows: DrawnRows, draw: Draw, rng: np.random.Generator
) -> DrawnRows:
    """The rows, with as few as may be replaced by fresh ones. Each part of a long table is made to agree by itself."""
    return joined([_exchanged(codebook, targets, taken(rows, part), draw, rng) for part in parts_of(targets, rows)])


def parts_of(targets: Sequence[Target], rows: DrawnRows) -> list[slice]:
    ends = np.linspace(0, size_of(rows), 2 + max(0, size_of(rows) - 1) // _rows_at_once(targets)).astype(int)
    return list(itertools.starmap(slice, itertools.pairwise(ends.tolist())))


def _exchanged(
    codebook: Codebook,
    targets: Sequence[Target],
    rows: DrawnRows,
    draw: Draw,
    rng: np.random.Generator,
) -> DrawnRows:
    equations, count = _Equations(codebook, targets, rows), size_of(rows)
    fresh = draw(spare := int(np.ceil(count * (equations.highest - 1))), rng)
    # An old row goes with the chance by which its weight is under 1. Fresh ones make up for weights above 1.
    start, rates = (np.repeat(np.array(each, np.float32), [count, spare]) for each in ([1, 0], [1, count / spare]))
    calibration = Calibration(
        np.hstack([equations.features, equations.of(fresh)]), rates, equations.slack, equations.inverse
    )
    both = joined([rows, fresh])
    multipliers, _ = equations.solved(calibration, start, both)
    chosen = calibration.rounded(calibration.chances(start, multipliers), count, rng)
    order = np.arange(count)
    order[~chosen[:count]] = count + np.flatnonzero(chosen[count:])
    return taken(both, order)


class _Weights(NamedTuple):
    equations: _Equations
    multipliers: Floats


@dataclass(frozen=True, eq=False)
class Sieve:
    """Keeps each fresh row by a chance of its own, so that any sample, with any condition, follows the targets."""

    codebook: Codebook
    targets: tuple[Target, ...]
    draw: Draw

    @property
    def pass_rate(self) -> float:
        return 1 / self._weights.equations.highest

    def passing(self, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        (equations, multipliers), step = self._weights, _rows_at_once(self.targets)
        parts = (taken(rows, slice(first, first + step)) for first in range(0, size_of(rows), step))
        weights = 1 + np.concatenate([np.empty(0), *(multipliers @ equations.of(part) for part in parts)])
        return taken(rows, rng.random(len(weights)) < self.pass_rate * np.maximum(weights, _MIN_WEIGHT))

    @functools.cached_property
    def _weights(self) -> _Weights:
        rows = self.draw(count := _rows_at_once(self.targets), np.random.default_rng(0))
        equations = _Equations(self.codebook, self.targets, rows)
        for unit in _HIGHEST_WEIGHTS[_HIGHEST_WEIGHTS.index(equations.highest) :][:_MAX_CAPS_TRIED]:
            start, equations.highest = np.full(count, 1 / unit, np.float32), unit
            calibration = Calibration(equations.features, start, equations.slack / unit, equations.inverse * unit)
            multipliers, is_met = equations.solved(calibration, start, rows, unit)
            if is_met:
                break
        equations.features = equations.features[:, :0].copy()  # They are large, and a sample may be sent to Spark.
        return _Weights(equations, multipliers)
