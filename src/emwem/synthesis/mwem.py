"""Classic MWEM (Hardt, Ligett and McSherry 2012): select what the weights get wrong, measure it, update them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from emwem.curator import CodedCurator, PrivacyUnit
from emwem.marginals import Codes, Domain, Forbidden, Layout, Marginal, Measurement
from emwem.marginals.queries import WHOLE, LinearQuery, Queries
from emwem.model.weights import sequential
from emwem.online import MultiplicativeWeights
from emwem.privacy import Budget
from emwem.synthesis import tuning
from emwem.synthesis.classic import counted_marginals, outcome_of, queries_of, total_of
from emwem.synthesis.task import Outcome, Task, error_before

MAX_DENSE_CELLS = 10_000_000

Probabilities = NDArray[np.float64]
_POOL_ROWS = 100_000
_STEP = 4
"""The best step for queries from 0 to 1: see `averaged`."""
_RESOLUTION = 2**20
"""The curator takes the model's marginals as counts of this many rows."""


class DenseWeights:
    """A multiplicative weight for every possible row. Rows that a rule forbids get none.

    They start equal, or as the product of the `prior`: positive shares for each column's codes.
    """

    def __init__(
        self, domain: Domain, forbidden: Sequence[Forbidden] = (), prior: Sequence[Probabilities] = ()
    ) -> None:
        self._domain = domain
        self._learner = MultiplicativeWeights(domain.sizes, rate=0.5, cost_range=(-1, 1))
        allowed = np.ones((1,) * len(domain), np.bool_)
        for rule in forbidden:
            allowed = allowed & ~self._spread(rule.columns, rule.cells)
        self._allowed = allowed if allowed.any() and not allowed.all() else None
        for column, shares in enumerate(prior):
            self.tilt((column,), np.log(shares) - np.log(shares.max() * shares.min()) / 2)

    def distribution(self) -> Probabilities:
        weights = self._learner.distribution()
        if self._allowed is not None:
            weights *= self._allowed
            weights /= weights.sum()
        return weights

    def update(self, columns: Marginal, costs: Probabilities) -> None:
        """Multiply each row's weight by exp(-cost / 2), for costs from -1 to 1 on the cells of a marginal."""
        costs = self._spread(columns, np.clip(costs, -1, 1))
        # Forbidden rows pay the most, or they could draw so far ahead that all the other weights underflow.
        self._learner.update(costs if self._allowed is None else np.where(self._allowed, costs, 1.0))

    def tilt(self, columns: Marginal, exponents: Probabilities) -> None:
        """Multiply each row's weight by exp(exponent), in as many updates as keep the costs in their range."""
        parts = math.ceil(2 * np.abs(exponents).max())
        for _ in range(parts):
            self.update(columns, -2 * exponents / parts)

    def _spread(self, columns: Marginal, table: np.ndarray) -> np.ndarray:
        return table.reshape([size if column in columns else 1 for column, size in enumerate(self._domain.sizes)])


def marginals_of(table: Probabilities, marginals: Sequence[Marginal]) -> list[Probabilities]:
    """The marginals of a dense table.

    Columns are summed out from the left, so marginals that agree on their first columns share that work.
    """
    sizes, found = table.shape, {}

    def descend(partial: Probabilities, column: int, wanted: list[Marginal]) -> None:
        """`partial` has an axis for the columns kept so far, and one for all those from `column` on."""
        if all(marginal[-1] < column for marginal in wanted):
            found[wanted[0]] = partial.sum(axis=1).reshape([sizes[kept] for kept in wanted[0]])
            return
        split = partial.reshape(len(partial), sizes[column], -1)
        if keeping := [marginal for marginal in wanted if column in marginal]:
            descend(split.reshape(-1, split.shape[2]), column + 1, keeping)
        if dropping := [marginal for marginal in wanted if column not in marginal]:
            descend(split.sum(axis=1), column + 1, dropping)

    descend(table.reshape(1, -1), 0, list(marginals))
    return [found[marginal] for marginal in marginals]


def rows_of(table: Probabilities, count: int, rng: np.random.Generator) -> Codes:
    """`count` rows in random order, each possible row as often as its probability says, rounded up or down."""
    cells = sequential(table.ravel(), count, rng)
    return np.array(np.unravel_index(rng.permutation(cells), table.shape), np.uint16)


def averaged(curator: CodedCurator, task: Task) -> Outcome:
    """Run the form of MWEM that its accuracy theorem covers, starting from independent columns.

    The proof's potential is the relative entropy from the table to the weights, which starts at D = KL(table || prior).
    Say that a query, with values from 0 to 1, has error e and is measured with noise z. By Hoeffding's lemma, an update
    by s (e + z) lowers the potential by at least s (e + z) e - s^2 (e + z)^2 / 8, which for s = 4 is 2 (e^2 - z^2). So
    the mean of |e| over T rounds is at most sqrt(D / 2T) + max |z|, where the paper has 2 sqrt(ln |X| / T) + max |z|.
    """
    queries, total, first = queries_of(task), total_of(task), task.discovery.measurements
    # A column with more codes gets more of the budget, since each of them adds noise.
    parts = [round(math.sqrt(size) * 10) for size in curator.domain.sizes]
    counting = task.rho * tuning.MWEM_PRIOR_SHARE
    again = [curator.measure((column,), counting * part / sum(parts)) for column, part in enumerate(parts)]
    playing = replace(task, rho=task.rho - counting)

    def bound(rounds: int) -> float:
        """The theorem's two terms, regret and noise, with typical values in place of the worst."""
        noise = curator.sigma(playing.rho / (2 * rounds)) / total
        return math.sqrt(tuning.MWEM_DIVERGENCE / (2 * rounds)) + noise * math.log(2 * len(queries))

    rounds = min(range(1, tuning.mwem_affordable_rounds(math.prod(curator.domain.sizes)) + 1), key=bound)
    prior = [_shares(*both) for both in zip(first, again, strict=True)]
    errors = [error_before(later, earlier.counts, total) for earlier, later in zip(first, again, strict=True)]
    return _finished(task, average_weights(curator, playing, queries, rounds, prior, _STEP), again, errors)


def min_rows(codes: Sequence[int], budget: Budget, unit: PrivacyUnit) -> int:
    """About how many rows `averaged` needs to beat independent columns that have these numbers of codes."""
    for_rounds = unit.sigma(budget, budget.rho / (2 * tuning.MWEM_USEFUL_ROUNDS)) / tuning.MWEM_USEFUL_NOISE
    in_a_column = float(np.mean(codes)) * unit.sigma(budget, budget.rho * tuning.MWEM_PRIOR_SHARE / len(codes))
    return math.ceil(max(for_rounds, in_a_column / tuning.MWEM_USEFUL_PRIOR_NOISE))


def _shares(first: Measurement, second: Measurement) -> Probabilities:
    """A column's shares, from two measurements. Each code keeps a row at least, since no update can raise a zero."""
    pooled = (first.counts * second.variance + second.counts * first.variance) / (first.variance + second.variance)
    counts = np.maximum(pooled, 1)
    return np.asarray(counts / counts.sum())


def average_weights(
    curator: CodedCurator,
    task: Task,
    queries: Queries,
    rounds: int,
    prior: Sequence[Probabilities] = (),
    step: float = 0.5,
) -> Probabilities:
    """The mean of the distributions over `rounds` rounds, each of which measures one query and updates once.

    The default `step` is the paper's.
    """
    weights, total = DenseWeights(curator.domain, task.discovery.codebook.forbidden, prior), total_of(task)
    query_curator, share = curator.for_queries(queries), task.rho / (2 * rounds)
    average = np.zeros(curator.domain.sizes)
    for done in range(rounds):
        task.progress("Measuring", 0.1 + 0.8 * done / rounds)
        played = weights.distribution()
        average += played / rounds
        answers = queries.answers(marginals_of(played, queries.marginals)) / WHOLE
        chosen = query_curator.select(answers * total, share)
        measured = np.clip(query_curator.measure(chosen, share) / total, 0, 1)
        query = queries[chosen]
        weights.tilt(query.columns, step * query.values * (measured - answers[chosen]))
    return average


def practical(curator: CodedCurator, task: Task) -> Outcome:
    """Run the practical form of MWEM, which keeps the last weights.

    It applies every measurement many times over, which costs no privacy.
    """
    weights = DenseWeights(curator.domain, task.discovery.codebook.forbidden)
    fitter = _Fitter(weights, math.prod(curator.domain.sizes))
    measure = _measure_queries if task.queries else _measure_marginals
    fitter.constraints += [
        _marginal_constraint(measurement, total_of(task)) for measurement in task.discovery.measurements
    ]
    fitter.cycle(tuning.MWEM_FINAL_WORK, tuning.MWEM_FINAL_PASSES)
    measurements, errors = measure(curator, task, fitter)
    task.progress("Fitting", 0.8)
    fitter.cycle(tuning.MWEM_FINAL_WORK, tuning.MWEM_FINAL_PASSES)
    return _finished(task, weights.distribution(), tuple(measurements), tuple(errors))


@dataclass(frozen=True)
class _Constraint:
    """A measurement, in the form in which it updates the weights."""

    columns: Marginal
    costs: Callable[[Probabilities], Probabilities]
    """Gives each cell's cost, from the model's marginal on those columns."""


class _Fitter:
    """Dense weights, and the constraints so far, which are applied to them in rotation."""

    def __init__(self, weights: DenseWeights, cells: int) -> None:
        self.weights, self._cells = weights, cells
        self.constraints: list[_Constraint] = []
        self._turn = 0

    def add(self, constraint: _Constraint) -> None:
        self.constraints.append(constraint)
        for _ in range(tuning.MWEM_MIN_UPDATES):
            self._apply(constraint)
        self.cycle(tuning.MWEM_WORK_PER_ROUND, 1)

    def cycle(self, work: int, passes: int) -> None:
        """Apply every constraint `passes` times, or fewer if that would update more than `work` weights."""
        for _ in range(min(passes * len(self.constraints), max(tuning.MWEM_MIN_UPDATES * passes, work // self._cells))):
            self._apply(self.constraints[self._turn % len(self.constraints)])
            self._turn += 1

    def _apply(self, constraint: _Constraint) -> None:
        [current] = marginals_of(self.weights.distribution(), [constraint.columns])
        self.weights.update(constraint.columns, constraint.costs(current))


def _relative_error(current: Probabilities, measured: Probabilities, noise: Probabilities | float) -> Probabilities:
    """Each cell's error relative to its size, from -1 to 1.

    The textbook cost is the plain error, with which a rare cell needs thousands of updates.
    """
    measured = np.maximum(measured, 0)
    return np.asarray((current - measured) / (np.maximum(current, measured) + noise))


def _marginal_constraint(measurement: Measurement, total: float) -> _Constraint:
    shares, noise = measurement.counts / total, np.sqrt(measurement.variance) / total
    return _Constraint(measurement.columns, lambda current: _relative_error(current, shares, noise))


def _query_constraint(query: LinearQuery, share: float, noise: float) -> _Constraint:
    values, measured = query.values, np.array([share, 1 - share])

    def costs(current: Probabilities) -> Probabilities:
        answer = (values * current).sum()
        inside, outside = _relative_error(np.array([answer, 1 - answer]), measured, noise)
        return np.asarray(values * inside + (1 - values) * outside)

    return _Constraint(query.columns, costs)


def _measure_marginals(curator: CodedCurator, task: Task, fitter: _Fitter) -> tuple[list[Measurement], list[float]]:
    """Run rounds that each measure a whole marginal, which costs no more than one of its cells. Kept ones go first."""
    domain, total = curator.domain, total_of(task)
    layout = Layout.of(domain, counted_marginals(task))
    kept = [marginal for marginal in task.workload.keep if marginal in layout.marginals]
    favour = [task.workload.weight(marginal) for marginal in layout.marginals]
    typical = float(np.median(np.diff(layout.starts)))
    max_rounds = min(
        tuning.MWEM_MAX_ROUNDS_PER_COLUMN * len(domain), len(layout), tuning.MWEM_FINAL_WORK // math.prod(domain.sizes)
    )
    rounds = len(kept) + _rounds(curator, task, typical, len(domain), max_rounds)
    selecting = task.rho / rounds * tuning.MWEM_SELECTION_SHARE
    measuring = task.rho / rounds - selecting
    measurements, errors = [], []
    for done in range(rounds):
        task.progress("Measuring", 0.1 + 0.7 * done / rounds)
        tables = marginals_of(fitter.weights.distribution(), layout.marginals)
        if done < len(kept):
            marginal, share = kept[done], selecting + measuring
        else:
            counts = np.rint(np.concatenate([table.ravel() for table in tables]) * _RESOLUTION).astype(np.int32)
            allowance, share = tuning.MWEM_ALLOWANCE_SIGMAS * curator.sigma(measuring), measuring
            marginal = curator.select(layout, counts, total / _RESOLUTION, favour, allowance, selecting)
        measurements.append(curator.measure(marginal, share))
        errors.append(error_before(measurements[-1], tables[layout.marginals.index(marginal)] * total, total))
        fitter.add(_marginal_constraint(measurements[-1], total))
    return measurements, errors


def _measure_queries(curator: CodedCurator, task: Task, fitter: _Fitter) -> tuple[list[Measurement], list[float]]:
    """Run rounds that each measure one query. Its answer is no marginal, so no measurements are returned."""
    queries, total = queries_of(task), total_of(task)
    min_rounds = min(len(queries), tuning.MWEM_MIN_QUERY_ROUNDS)
    max_rounds = min(tuning.MWEM_MAX_ROUNDS_PER_QUERY * len(queries), tuning.MWEM_MAX_QUERY_ROUNDS)
    rounds = _rounds(curator, task, tuning.MWEM_CELLS_PER_QUERY, min_rounds, max_rounds)
    query_curator, share = curator.for_queries(queries), task.rho / (2 * rounds)
    for done in range(rounds):
        task.progress("Measuring", 0.1 + 0.7 * done / rounds)
        answers = queries.answers(marginals_of(fitter.weights.distribution(), queries.marginals)) / WHOLE
        chosen = query_curator.select(answers * total, share)
        measured = query_curator.measure(chosen, share) / total
        fitter.add(_query_constraint(queries[chosen], measured, curator.sigma(share) / total))
    return [], []


def _rounds(curator: CodedCurator, task: Task, cells: float, min_rounds: int, max_rounds: int) -> int:
    """The max_rounds rounds, within bounds, that keep the noise in `cells` counts to a small share of the rows."""
    tolerated = tuning.MWEM_NOISE_SHARE * total_of(task) / cells
    return max(
        (t for t in range(min_rounds, max_rounds + 1) if curator.sigma(task.rho / t) <= tolerated), default=min_rounds
    )


def _finished(
    task: Task, table: Probabilities, measurements: Sequence[Measurement] = (), errors: Sequence[float] = ()
) -> Outcome:
    pool, rows = (rows_of(table, count, task.rng) for count in (_POOL_ROWS, task.rows_to_keep(total_of(task))))
    return outcome_of(task, pool, rows, tuple(measurements), tuple(errors))
