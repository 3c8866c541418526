"""DualQuery (Gaboardi, Gallego Arias, Hsu, Roth and Wu 2014): weights on queries, against best-responding records.

After t records, multiplicative weights at rate eta gives a query f the weight exp(eta t (f(data) - f(records))).
Drawing from those weights is an exponential mechanism with epsilon 2 eta t / n, so the weights themselves are never
formed: the curator draws, exactly. The records read no data, so a heuristic search for them cannot hurt privacy.

So T rounds of s draws cost epsilon = eta s T (T - 1) / n, or rho = s eta^2 (T - 1) T (2T - 1) / 12 n^2.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from emwem.curator import CodedCurator, PrivacyUnit
from emwem.marginals import Codes, Marginal, count
from emwem.marginals.queries import WHOLE, Queries
from emwem.model.weights import resampled
from emwem.privacy import Budget
from emwem.synthesis import tuning
from emwem.synthesis.classic import outcome_of, queries_of, total_of
from emwem.synthesis.task import Outcome, Task

Payoffs = dict[Marginal, NDArray[np.float64]]


def synthesize(curator: CodedCurator, task: Task) -> Outcome:
    """Run DualQuery with as many rounds as the budget supports, and repeat its records to make the rows."""
    total = total_of(task)
    people = total / task.max_rows

    def step(rounds: int) -> Fraction:
        return curator.draw_epsilon(task.rho, range(rounds), tuning.DUALQUERY_DRAWS)

    # T records are a coarse table, with errors near 1 / sqrt(T). But more rounds mean a lower rate, and the last draws
    # tell apart only errors above 1 / (eta T). Balance the two.
    affordable = (
        t for t in tuning.DUALQUERY_ROUNDS if step(t) * people / 2 * t >= tuning.DUALQUERY_MIN_RESOLUTION * math.sqrt(t)
    )
    rounds = max(affordable, default=tuning.DUALQUERY_ROUNDS[0])
    found = play(curator, task, queries_of(task), rounds, tuning.DUALQUERY_DRAWS, step(rounds))
    rows = resampled(found, np.ones(rounds, np.float32), task.rows_to_keep(total), task.rng)
    return outcome_of(task, found, np.take(rows, task.rng.permutation(rows.shape[1]), axis=1))


def min_rows(codes: Sequence[int], budget: Budget, unit: PrivacyUnit) -> int | None:
    """About how many rows it needs to beat independent columns with these numbers of codes. None if no number does."""
    cells = (sum(codes) ** 2 - sum(size**2 for size in codes)) / (len(codes) * (len(codes) - 1))  # In the mean pair.
    if cells > tuning.DUALQUERY_MAX_PAIR_CELLS:
        return None
    resolution = tuning.DUALQUERY_USEFUL_RESOLUTION * math.sqrt(cells)
    rounds = min(tuning.DUALQUERY_ROUNDS[-1], math.ceil((resolution / tuning.DUALQUERY_MIN_RESOLUTION) ** 2))
    step = unit.draw_epsilon(budget, budget.rho, range(rounds), tuning.DUALQUERY_DRAWS)
    return math.ceil(2 * resolution / (step * rounds))


def play(curator: CodedCurator, task: Task, queries: Queries, rounds: int, draws: int, step: Fraction) -> Codes:
    """The records, one from each round. `step` is 2 eta / n: each draw after t records has t times that epsilon."""
    query_curator, total = curator.for_queries(queries), total_of(task)
    records = np.zeros((len(curator.domain), rounds), np.uint16)
    sums = np.zeros(len(queries))
    for done in range(rounds):
        task.progress("Measuring", 0.1 + 0.8 * done / rounds)
        if done:
            drawn = query_curator.sample(sums * total / done, done * step, draws)
        else:
            drawn = task.rng.integers(2 * len(queries), size=draws).tolist()
        records[:, done] = _best_response(task, _payoffs(task, queries, drawn))
        sums += queries.answers(count(records[:, done : done + 1], curator.domain, queries.marginals)) / WHOLE
    return records


def _payoffs(task: Task, queries: Queries, drawn: Sequence[int]) -> Payoffs:
    """The sum of the drawn queries, up to a constant. Breaking a rule loses more than all of them can gain."""
    payoffs: Payoffs = {}
    for position in drawn:
        negated, position = divmod(position, len(queries))
        query = queries[position]
        payoffs[query.columns] = payoffs.get(query.columns, 0.0) + (-query.values if negated else query.values)
    for rule in task.discovery.codebook.forbidden:
        payoffs[rule.columns] = payoffs.get(rule.columns, 0.0) - rule.cells * (len(drawn) + 1.0)
    return payoffs


def _best_response(task: Task, payoffs: Payoffs) -> NDArray[np.int64]:
    """A record with a high payoff, found by improving one column at a time from several starting rows.

    Those are drawn from the noisy one-way counts, so a column that no query mentions still follows its counts.
    """
    shares = [np.maximum(measurement.counts, 0) + 1e-9 for measurement in task.discovery.measurements]
    rows = np.array([task.rng.choice(len(share), tuning.DUALQUERY_STARTS, p=share / share.sum()) for share in shares])
    touching: dict[int, list[Marginal]] = {}
    for marginal in payoffs:
        for column in marginal:
            touching.setdefault(column, []).append(marginal)

    for _ in range(tuning.DUALQUERY_MAX_SWEEPS):
        before = rows.copy()
        for column in task.rng.permutation(list(touching)).tolist():
            codes = np.arange(len(shares[column]))
            gains = np.zeros((tuning.DUALQUERY_STARTS, len(codes)))
            for marginal in touching[column]:
                gains += payoffs[marginal][tuple(codes if c == column else rows[c, :, None] for c in marginal)]
            better = gains.max(axis=1) > gains[np.arange(tuning.DUALQUERY_STARTS), rows[column]]
            rows[column, better] = (gains + 1e-9 * task.rng.random(gains.shape)).argmax(axis=1)[better]
        if (rows == before).all():
            break
    totals = sum(table[tuple(rows[list(marginal)])] for marginal, table in payoffs.items())
    return rows[:, np.argmax(totals)]
