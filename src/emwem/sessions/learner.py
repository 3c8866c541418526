"""Private multiplicative weights (Hardt and Rothblum 2010): check each question, and learn from those that fail.

A failed question becomes a constraint, and the rows are raked: for each recent constraint in turn, a row's weight is
multiplied by target / count in its cell.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emwem.coding.regions import code_grid
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator.live import CHECK_UNITS_PER_ROW, LiveCurator
from emwem.marginals import Codes, Marginal
from emwem.model import Model, Terms
from emwem.model.gibbs import allowed
from emwem.model.weights import systematic
from emwem.queries.question import MAX_QUESTION_CELLS, Bracket, Question

# These values are empirical, not derived. Each comment says what its value trades off.
_MIN_UPDATES, _MAX_UPDATES = 3, 200
_UPDATES_DIVISOR = 5
"""A larger one gives a session fewer updates, and so tighter checks."""
_RAKING_PASSES, _MAX_RAKED = 3, 40
"""Each update rakes this many times over this many latest constraints. More keep old answers better, and cost time."""
_MIN_FACTOR = 1e-3
"""No cell is scaled to zero, from which no later update could raise it."""
_MAX_FACTOR = 20
"""A cell that would have to grow by more gets new rows, lest a few rows carry all its weight."""
_PROPOSED_ROWS, _MAX_NEW_ROWS = 100_000, 500
"""How many rows are tried for such cells, and how many each may keep. More reach rarer cells, and cost time."""
_WRONG_TOTAL_SIGMAS = 4
"""How far a measurement must contradict the model's total to replace it. Less lets noise move the total."""
_MAX_TERM_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class Constraint:
    """The counts that the model should give for a question that it got wrong."""

    question: Question
    targets: Floats
    """One count for each cell that `question.cells.cell_of` gives."""


class WeightedRows:
    """A session's model: the rows of a release's pool, reweighted to meet constraints."""

    def __init__(self, codes: Codes, total: float, rng: np.random.Generator) -> None:
        self.codes, self.weights = codes, np.full(codes.shape[1], total / codes.shape[1])
        self.log_factors: list[Floats] = []
        """For each constraint, the logarithm of the factor by which each of its cells has been scaled so far."""
        self._cells: dict[int, Integers] = {}
        self._rng = rng

    def counts(self, question: Question) -> Floats:
        assert question.partition is not None
        cells = math.prod(question.partition.shape) + 1
        return np.bincount(question.cells.cell_of(self.codes), self.weights, cells).astype(np.float64)

    def update(self, constraints: Sequence[Constraint]) -> None:
        """Rake to the last constraint, which is the new one, and then to all recent ones, which it has disturbed."""
        self._add_rows(constraints)
        newest = len(constraints) - 1
        self._cells[newest] = constraints[newest].question.cells.cell_of(self.codes)
        self._cells.pop(newest - _MAX_RAKED, None)
        self.log_factors.append(np.zeros(len(constraints[-1].targets)))
        self._rake(newest, constraints[newest].targets)
        for _ in range(_RAKING_PASSES):
            for at in self._cells:
                self._rake(at, constraints[at].targets)

    def _rake(self, at: int, targets: Floats) -> None:
        cells = self._cells[at]
        counts = np.bincount(cells, self.weights, len(targets))
        factors = np.where(counts > 0, np.maximum(targets / np.maximum(counts, 1e-100), _MIN_FACTOR), 1)
        self.weights = self.weights * factors[cells]
        self.log_factors[at] += np.log(factors)

    def _add_rows(self, constraints: Sequence[Constraint]) -> None:
        """Add rows to the last constraint's cells that hold too few for any weights to fill them.

        A new row is an old one with other codes in the question's columns.
        """
        question, targets = constraints[-1].question, constraints[-1].targets
        short = targets > _MAX_FACTOR * self.counts(question) + 0.5
        if not short.any():
            return
        rows = self.codes[:, self._rng.integers(self.codes.shape[1], size=_PROPOSED_ROWS)]
        for column in question.columns:
            uniform = self._rng.integers(question.codebook.domain.sizes[column], size=_PROPOSED_ROWS)
            rows[column] = np.where(self._rng.random(_PROPOSED_ROWS) < 0.5, rows[column], uniform)
        cells = question.cells.cell_of(rows)
        useful = np.flatnonzero(short[cells] & allowed(rows, question.codebook.forbidden))
        useful = useful[np.argsort(cells[useful], kind="stable")]
        rank = np.arange(len(useful)) - np.searchsorted(cells[useful], cells[useful])
        useful = useful[rank < np.minimum(targets, _MAX_NEW_ROWS)[cells[useful]]]
        rows, cells = np.take(rows, useful, axis=1), cells[useful]
        self.codes = np.hstack([self.codes, rows])
        self.weights = np.append(self.weights, targets[cells] / np.bincount(cells)[cells])
        self._cells = {
            at: np.append(old, constraints[at].question.cells.cell_of(rows)) for at, old in self._cells.items()
        }

    def drawn(self, size: int) -> Integers:
        """The positions of rows of equal weight, in random order."""
        # Sorted, so that a systematic draw gets the constraints' cells right.
        order = np.lexsort(list(self._cells.values()))
        chosen = order[systematic(self.weights[order].astype(np.float32), size, self._rng)]
        return np.asarray(chosen[self._rng.permutation(size)], np.int64)


def update_limit(rows: float, sigma: float) -> int:
    """How many updates a session's budget is divided among. `sigma` is the noise that all of it would put on a count.

    The checks' tolerance grows as the root of that number. So a larger table gets both more updates and, relative to
    its rows, tighter checks.
    """
    return min(max(round(math.sqrt(rows / sigma) / _UPDATES_DIVISOR), _MIN_UPDATES), _MAX_UPDATES)


@dataclass(frozen=True, eq=False)
class Finding:
    """Counts for the cells of a question's partition. Publishable."""

    counts: Floats
    sigma: float | None
    """The noise on the counts if they were measured. None if they are the model's own, which passed their check."""


class LiveLearner:
    """Has the curator check the model's answer to each question, and updates the model when it is wrong."""

    def __init__(self, curator: LiveCurator, rows: WeightedRows) -> None:
        self.curator, self.rows = curator, rows
        self.constraints: list[Constraint] = []
        self._findings: dict[object, Finding] = {}

    @property
    def tolerance(self) -> float:
        """The error, in rows, that a check lets pass, with an allowance for the rounding of its weights."""
        return self.curator.tolerance + float(self.rows.weights.sum()) / CHECK_UNITS_PER_ROW

    def examine(self, what: str, question: Question, brackets: list[Bracket]) -> Finding | None:
        """The checked or measured counts for a question, or None once the budget is gone. A repeat costs nothing."""
        grid = question.partition
        assert grid is not None
        if question.query in self._findings or not self.curator.updates_left:
            return self._findings.get(question.query)
        weights = np.array([grid.by_group(side) for bracket in brackets for side in bracket])
        largest = np.abs(weights).max(axis=2, keepdims=True)
        model = self.rows.counts(question)
        scaled = weights / np.where(largest == 0, 1, largest)
        measured = self.curator.measure_if_wrong(what, question.cells, model, scaled)
        if measured is None:
            finding = Finding(model[:-1].reshape(grid.shape), None)
        else:
            noisy, sigma = measured
            self.constraints.append(Constraint(question, _shrunk(noisy, sigma, model, np.asarray(weights.any(axis=0)))))
            self.rows.update(self.constraints)
            # Earlier checks vouched for the model before this update, so only measured findings stay valid.
            self._findings = {query: each for query, each in self._findings.items() if each.sigma is not None}
            finding = Finding(noisy[:-1].reshape(grid.shape), sigma)
        self._findings[question.query] = finding
        return finding


def _shrunk(noisy: Floats, sigma: float, model: Floats, used: Flags) -> Floats:
    """Move each group from the model towards its measurement, by the share of their distance that is not noise.

    This is the James-Stein rule, with a threshold that noise rarely reaches in any group (Laurent and Massart 2000), so
    neither a false alarm nor the many groups that were right already make the model worse.
    """
    misses = (noisy - model)[:-1].reshape(used.shape) * used
    cells, log_groups = used.sum(axis=1), math.log(len(used))
    by_chance = sigma**2 * (cells + 2 * np.sqrt(cells * log_groups) + 2 * log_groups)
    shares = np.maximum(0, 1 - by_chance / np.maximum((misses**2).sum(axis=1), 1e-30))
    targets = np.maximum(model[:-1] + (misses * shares[:, None]).ravel(), 0)
    # The rows that are left out make up the total, unless they show that the total is wrong too.
    rest = model.sum() - targets.sum()
    return np.append(targets, max(0, rest if abs(noisy[-1] - rest) < _WRONG_TOTAL_SIGMAS * sigma else noisy[-1]))


def constrained(model: Model, constraints: Sequence[Constraint], rng: np.random.Generator) -> Model:
    """`model` with a term for each constraint. If terms cannot express them all, it is its reweighted pool alone."""
    rows = WeightedRows(model.pool, model.total, rng)
    for count in range(len(constraints)):
        rows.update(constraints[: count + 1])
    pool, total = np.take(rows.codes, rows.drawn(model.pool.shape[1]), axis=1), max(1.0, float(rows.weights.sum()))
    marginals: list[Marginal] = [tuple(sorted(constraint.question.columns)) for constraint in constraints]
    small = all(len(each) <= _MAX_TERM_COLUMNS and model.domain.cells(each) <= MAX_QUESTION_CELLS for each in marginals)
    if not (small and model.has_terms) or rows.codes.shape != model.pool.shape:
        return Model.of_rows(model.domain, pool, total, model.forbidden)
    terms = Terms.of(model.domain, [*model.terms.layout.marginals, *marginals])
    theta = terms.extended(model.theta)
    for constraint, marginal, log_factors in zip(constraints, marginals, rows.log_factors, strict=True):
        if marginal:
            table = terms.table(theta, marginal)
            grid = code_grid([model.domain.names[column] for column in marginal], constraint.question.codebook.modelled)
            every = np.zeros((len(model.domain), table.size), np.uint16)
            every[list(marginal)] = [codes.ravel() for codes in np.broadcast_arrays(*grid.values())]
            table += log_factors[constraint.question.cells.cell_of(every)].reshape(table.shape).astype(np.float32)
    return Model.of_pool(terms, theta, pool, total, model.forbidden)
