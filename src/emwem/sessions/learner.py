"""Multiplicative weights on synthetic rows (Hardt and Rothblum 2010).

Each measured question is a constraint, and the rows are raked: for each recent constraint in turn, a row's weight is
multiplied by target / count in its cell, and by an exponential in its value that mends the cell's mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from emwem.coding.ordered import with_anchors
from emwem.coding.regions import code_grid
from emwem.coding.text import Floats, Integers
from emwem.marginals import Codes, Marginal
from emwem.model import Model, Terms
from emwem.model.gibbs import allowed
from emwem.model.weights import sequential
from emwem.queries.estimates import SyntheticRows
from emwem.queries.question import MAX_QUESTION_CELLS
from emwem.rules.decoding import draw_rows
from emwem.schema import Codebook
from emwem.sessions.constraints import Constraint
from emwem.transport import Mover

# These values are empirical, not derived. Each comment says what its value trades off.
_RAKING_PASSES, _MAX_RAKED = 3, 40
"""Each update rakes this many times over this many latest constraints. More keep old answers better, and cost time."""
_MIN_FACTOR = 1e-3
"""No cell is scaled to zero, from which no later update could raise it."""
_MAX_FACTOR = 20
"""A cell that would have to grow by more gets new rows, lest a few rows carry all its weight."""
_TILTS, _MAX_TILT, _MAX_SLOPE = 8, 4.0, 200.0
"""Newton's steps towards a new mean, and the most that one, and all, may change a log weight across the window."""
_PROPOSED_ROWS, _MAX_NEW_ROWS = 30_000, 500
"""How many rows are tried for such cells, and how many each may keep. More reach rarer cells, and cost time."""
_MAX_TERM_COLUMNS = 4
_WEAK_LOG_FACTOR = 0.1
"""A constraint on more columns is left out of the model if it changes no weight by more, so the terms are kept."""
_DRAWN_VALUES = 20_000
"""About so many values are drawn from a term's bins, to find each cell's mean factor."""


@dataclass(eq=False)
class _Raked:
    """A constraint, the rows' places in it, and what it has added so far to their log weights."""

    constraint: Constraint
    cells: Integers
    levels: Floats
    intercepts: Floats
    slopes: Floats


class WeightedRows:
    """A session's model: the rows of a release, reweighted to meet constraints."""

    def __init__(
        self, codes: Codes, rows: SyntheticRows, total: float, mover: Mover | None, rng: np.random.Generator
    ) -> None:
        self.codes, self.rows, self.weights = codes, rows, np.full(codes.shape[1], total / codes.shape[1])
        self.raked: list[_Raked] = []
        self._recent: dict[object, _Raked] = {}
        self._mover, self._rng = mover, rng

    @property
    def constraints(self) -> list[Constraint]:
        return [each.constraint for each in self.raked]

    def update(self, constraint: Constraint) -> None:
        """Rake to the new constraint, and then to all recent ones, which it has disturbed."""
        new = _Raked(constraint, *constraint.placed(self.rows), *np.zeros((2, len(constraint.counts) + 1)))
        self.raked.append(new)
        self._recent.pop(constraint.question.query, None)
        self._recent[constraint.question.query] = new
        if len(self._recent) > _MAX_RAKED:
            oldest = self._recent.pop(next(iter(self._recent)))
            oldest.cells, oldest.levels = oldest.cells[:0].copy(), oldest.levels[:0].copy()
        if constraint.moves:
            total = float(self.weights.sum())
            self._add_rows(new)
            self._rake(new, total, _TILTS)
            # Where noise has made constraints disagree the last wins, and those of few cells have the least noise.
            in_turn = sorted(self._recent.values(), key=lambda each: -np.count_nonzero(each.constraint.counts))
            for _ in range(_RAKING_PASSES):
                for each in in_turn:
                    self._rake(each, float(self.weights.sum()), 1)

    def _rake(self, raked: _Raked, total: float, tilts: int) -> None:
        cells, levels, constraint = raked.cells, raked.levels, raked.constraint

        def sums(amounts: Floats | float) -> Floats:
            return np.bincount(cells, self.weights * amounts, len(raked.slopes)).astype(np.float64)

        for _ in range(tilts if constraint.ends else 0):
            counts = np.maximum(sums(1.0), 1e-100)
            means = sums(levels) / counts
            spreads = np.maximum(sums((levels - means[cells]) ** 2) / counts, 1e-12)
            steps = np.clip(
                np.nan_to_num((np.append(constraint.levels, np.nan) - means) / spreads), -_MAX_TILT, _MAX_TILT
            )
            steps = np.clip(raked.slopes + steps, -_MAX_SLOPE, _MAX_SLOPE) - raked.slopes
            self.weights = self.weights * np.exp(steps[cells] * (levels - means[cells]))
            raked.slopes, raked.intercepts = raked.slopes + steps, raked.intercepts - steps * means
        counts = sums(1.0)
        # The other rows make up the total, unless the measured ones show that it is wrong too.
        rest = total - constraint.counts[counts[:-1] > 0].sum()
        targets = np.append(constraint.counts, rest if rest > 0 else counts[-1])
        factors = np.where(counts > 0, np.maximum(targets / np.maximum(counts, 1e-100), _MIN_FACTOR), 1)
        self.weights = np.maximum(self.weights * factors[cells], 1e-30)
        raked.intercepts = raked.intercepts + np.log(factors)

    def _add_rows(self, raked: _Raked) -> None:
        """Add rows to the cells that hold too few for any weights to fill them, or too few on a side of their mean."""
        constraint, codebook = raked.constraint, self.rows.codebook
        targets, wanted = np.append(constraint.counts, 0), np.append(constraint.levels, np.nan)

        def sides(cells: Integers, levels: Floats) -> Integers:
            return np.asarray(2 * cells + (levels > wanted[cells]))

        held = np.bincount(sides(raked.cells, raked.levels), self.weights, 2 * len(targets)).reshape(-1, 2)
        # A mean needs at least these shares of the rows on either side, as no level passes 0 or 1.
        means = np.bincount(raked.cells, self.weights * raked.levels, len(targets)) / np.maximum(held.sum(1), 1e-100)
        gaps = np.nan_to_num(wanted - means)
        needed = targets[:, None] * np.maximum(np.column_stack([-gaps, gaps]), 0)
        needed += np.where(targets > _MAX_FACTOR * held.sum(axis=1) + 0.5, targets / 2, 0)[:, None]
        needed[np.isnan(wanted), 1] = 0
        if not (short := (needed > _MAX_FACTOR * held + 0.25).ravel()).any():
            return
        codes, proposed = self._proposed(constraint)
        places = sides(*constraint.placed(proposed))
        useful = np.flatnonzero(short[places])
        useful = useful[np.argsort(places[useful], kind="stable")]
        rank = np.arange(len(useful)) - np.searchsorted(places[useful], places[useful])
        if not (useful := useful[rank < np.minimum(2 * needed.ravel(), _MAX_NEW_ROWS)[places[useful]]]).size:
            return
        added, places = SyntheticRows(codebook, proposed.table.take(useful)), places[useful]
        self.codes = np.hstack([self.codes, codes[:, useful]])
        self.rows = SyntheticRows(codebook, pa.concat_tables([self.rows.table, added.table]))
        self.weights = np.append(self.weights, needed.ravel()[places] / np.bincount(places)[places])
        for each in self._recent.values():
            cells, levels = each.constraint.placed(added)
            each.cells, each.levels = np.append(each.cells, cells), np.append(each.levels, levels)

    def _proposed(self, constraint: Constraint) -> tuple[Codes, SyntheticRows]:
        """Old rows with other codes in the question's columns, and in those that they are worked out from."""
        codebook, mover, columns = self.rows.codebook, self._mover, _columns_of(constraint)
        if mover is not None:
            names = codebook.domain.names
            columns = tuple(sorted(map(names.index, mover.with_sources(names[column] for column in columns))))
        codes = self.codes[:, self._rng.integers(self.codes.shape[1], size=_PROPOSED_ROWS)]
        for column in columns:
            uniform = self._rng.integers(codebook.domain.sizes[column], size=_PROPOSED_ROWS)
            codes[column] = np.where(self._rng.random(_PROPOSED_ROWS) < 0.5, codes[column], uniform)
        codes = codes[:, allowed(codes, codebook.forbidden)]
        # The codes were chosen, so the transport may only place the rows inside their bins.
        rows = codebook.draw(codes, self._rng) if mover is None else mover.draw_inside_bins(codes, self._rng)
        return codebook.codes_of(rows), SyntheticRows(codebook, codebook.typed(rows, codes.shape[1]))

    def drawn(self, size: int) -> Integers:
        """The positions of rows of equal weight, in random order."""
        # Sorted, so that the draw gets the constraints' cells and means right.
        recent = self._recent.values()
        order = np.lexsort([*(each.levels for each in recent), *(each.cells for each in recent)])
        chosen = order[sequential(self.weights[order].astype(np.float32), size, self._rng)]
        return np.asarray(chosen[self._rng.permutation(size)], np.int64)


def _columns_of(constraint: Constraint) -> Marginal:
    question = constraint.question
    return tuple(
        sorted(map(question.codebook.domain.names.index, with_anchors(question.read, question.codebook.modelled)))
    )


def constrained(model: Model, codebook: Codebook, constraints: Sequence[Constraint], rng: np.random.Generator) -> Model:
    """`model` with a term for each constraint. If terms cannot express them all, it is its reweighted pool alone."""
    size = model.pool.shape[1]
    values = SyntheticRows(codebook, codebook.decode(model.pool, rng))
    rows = WeightedRows(model.pool, values, model.total, None, rng)
    for constraint in constraints:
        rows.update(constraint)
    pool, total = np.take(rows.codes, rows.drawn(size), axis=1), max(1.0, float(rows.weights.sum()))
    marginals = {raked: _columns_of(raked.constraint) for raked in rows.raked}
    fitting = {
        raked: marginal
        for raked, marginal in marginals.items()
        if len(marginal) <= _MAX_TERM_COLUMNS and model.domain.cells(marginal) <= MAX_QUESTION_CELLS
    }
    if not model.has_terms or rows.codes.shape[1] > size or any(_is_strong(e) for e in marginals if e not in fitting):
        return Model.of_rows(model.domain, pool, total, model.forbidden)
    terms = Terms.of(model.domain, [*model.terms.layout.marginals, *fitting.values()])
    theta = terms.extended(model.theta)
    for raked, marginal in fitting.items():
        if marginal:
            table = terms.table(theta, marginal)
            table += _log_factors(raked, marginal, rng).reshape(table.shape).astype(np.float32)
    return Model.of_pool(terms, theta, pool, total, model.forbidden)


def _is_strong(raked: _Raked) -> bool:
    """Whether leaving a constraint out of the model would cost more than the model's fresh rows are worth."""
    return bool(np.abs([raked.intercepts, raked.intercepts + raked.slopes]).max() > _WEAK_LOG_FACTOR)


def _log_factors(raked: _Raked, marginal: Marginal, rng: np.random.Generator) -> Floats:
    """For each cell of the marginal, the logarithm of the mean factor of values drawn from its bins."""
    question = raked.constraint.question
    assert question.rowwise is not None
    columns, domain = question.codebook.modelled, question.codebook.domain
    grid, cells = code_grid([domain.names[column] for column in marginal], columns), domain.cells(marginal)
    times = max(1, _DRAWN_VALUES // cells)
    codes = {
        name: np.tile(each.ravel(), times) for name, each in zip(grid, np.broadcast_arrays(*grid.values()), strict=True)
    }
    places, levels = raked.constraint.leveled(*question.rowwise.of_rows(draw_rows(columns, codes, rng), cells * times))
    logs = (raked.intercepts[places] + raked.slopes[places] * levels).reshape(times, cells)
    return np.asarray(np.logaddexp.reduce(logs, axis=0) - np.log(times))
