"""Zero-sum games, solved by learning. The row player pays the payoff, and so minimises.

For any strategies p and y, min(A y) <= value <= max(p A). The gap between those two certifies a solution, however it
was found, so the solvers keep the best p and the best y that they have seen, whether played or averaged.
A small matrix is then solved exactly on their support, and that solution is held to the same certificate.
"""

import contextlib
import math
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from emwem._checks import whole_number
from emwem.errors import RefusedError
from emwem.online.adahedge import AdaHedge
from emwem.online.costs import Floats, Range, as_floats, as_matrix, checked_positive, checked_range
from emwem.online.learner import log_count
from emwem.online.simplex import exact_strategies
from emwem.online.weights import OptimisticWeights

Strategy = TypeVar("Strategy")
Move = TypeVar("Move", bound=Hashable)

_MAX_ROUNDS = 1_000_000
_DEFAULT_GAP_SHARE = 1e-4
_FIRST_RATE, _PROVEN_RATE = 256.0, 0.5

# Sides are a matrix's shorter one. Small games always end exactly; larger ones only where play proves slow.
_MAX_SMALL_SIDE, _MAX_EXACT_SIDE = 100, 300
_MIN_ROUNDS_BEFORE_EXACT = 64
# The time that a round takes apart from its two products, as a number of payoffs.
_ROUND_OVERHEAD = 100_000


@dataclass(frozen=True, eq=False)
class Solution(Generic[Strategy]):
    """The row strategy pays at most `high` against any column, and the column strategy wins at least `low`."""

    row_strategy: Floats
    column_strategy: Strategy
    low: float
    high: float
    target: float
    """The gap that was asked for."""
    gaps: Floats
    """The gap after each round."""

    @property
    def value(self) -> float:
        """Within half the gap of the game's value."""
        return (self.low + self.high) / 2

    @property
    def gap(self) -> float:
        return max(0.0, self.high - self.low)

    @property
    def rounds(self) -> int:
        return len(self.gaps)

    @property
    def converged(self) -> bool:
        return self.gap <= self.target


class _Certificate(Generic[Strategy]):
    """The best strategies so far, and the rule for stopping."""

    row_strategy: Floats
    column_strategy: Strategy

    def __init__(self, limits: Range, gap: float | None, max_rounds: int) -> None:
        self.target = _DEFAULT_GAP_SHARE * (limits[1] - limits[0]) if gap is None else checked_positive(gap, "gap")
        self._max_rounds = whole_number("max_rounds", max_rounds)
        self._gaps = array("d")
        self.low, self.high = -math.inf, math.inf

    def offer_row(self, pays: float, strategy: Floats) -> None:
        if pays < self.high:
            self.high, self.row_strategy = float(pays), strategy

    def offer_column(self, wins: float, strategy: Callable[[], Strategy]) -> None:
        if wins > self.low:
            self.low, self.column_strategy = float(wins), strategy()

    @property
    def gap(self) -> float:
        return max(0.0, self.high - self.low)

    def finish(self, rounds: Iterator[None]) -> Solution[Strategy]:
        for _ in rounds:
            self._gaps.append(self.gap)
            if self._gaps[-1] <= self.target or len(self._gaps) == self._max_rounds:
                break
        gaps = np.array(self._gaps)
        return Solution(self.row_strategy, self.column_strategy, self.low, self.high, self.target, gaps)


def solve_game(
    payoffs: Any,
    *,
    gap: float | None = None,
    method: Literal["optimistic", "best-response"] = "optimistic",
    max_rounds: int = _MAX_ROUNDS,
    payoff_range: Range | None = None,
    exact: bool = True,
) -> Solution[Floats]:
    """Play until the gap is at most `gap` (by default 1/10,000 of the payoffs' range), or for `max_rounds`.

    `payoffs` is a matrix. If `payoff_range` is given it may be any oracle with a `shape` that answers `payoffs @ y`
    and `p @ payoffs`, such as a SciPy sparse matrix or LinearOperator.

    A matrix with at most 100 rows or at most 100 columns is solved exactly once play has found the moves that matter,
    and so is one of up to 300 if play is slow. `exact=False` leaves it all to play.
    """
    if payoff_range is None:
        payoffs = as_matrix(payoffs, "Payoffs (unless payoff_range is given)")
        payoff_range = _range_of(payoffs)
    elif hasattr(payoffs, "__array__") or not hasattr(payoffs, "shape"):
        payoffs = as_matrix(payoffs, "Payoffs")
    limits = checked_range(payoff_range)
    if method not in ("optimistic", "best-response"):
        raise RefusedError(f"There is no method {method!r}. Choose optimistic or best-response.")
    best: _Certificate[Floats] = _Certificate(limits, gap, max_rounds)
    rounds = (_optimistic_rounds if method == "optimistic" else _best_column_rounds)(payoffs, limits, best)
    if exact and isinstance(payoffs, np.ndarray) and min(payoffs.shape) <= _MAX_EXACT_SIDE:
        rounds = _ending_exactly(rounds, payoffs, best)
    return best.finish(rounds)


def solve_with_oracle(
    best_response: Callable[[Floats], tuple[Move, ArrayLike]],
    rows: int,
    *,
    payoff_range: Range,
    gap: float | None = None,
    max_rounds: int = _MAX_ROUNDS,
) -> Solution[dict[Move, float]]:
    """Solve a game whose columns are too many to list, by multiplicative weights against best responses.

    `best_response(p)` returns the column that wins most against p, as any hashable name and its payoff for each row.
    `high` is proven only if those responses are truly the best; `low` always is.

    The solution's `column_strategy` maps those names to probabilities.
    """
    limits = checked_range(payoff_range)
    best: _Certificate[dict[Move, float]] = _Certificate(limits, gap, max_rounds)
    return best.finish(_best_response_rounds(best_response, rows, limits, best, lambda shares: shares))


def _ending_exactly(rounds: Iterator[None], payoffs: Floats, best: _Certificate[Floats]) -> Iterator[None]:
    """The same rounds, with one attempt at the exact solution. Should rounding spoil it, play goes on."""
    side = min(payoffs.shape)
    # The simplex method takes about side^3 steps. A larger game first plays for as long as that would take.
    patience = max(_MIN_ROUNDS_BEFORE_EXACT, 2 * side**3 // (payoffs.size + _ROUND_OVERHEAD))
    for played, _ in enumerate(rounds, 1):
        if side <= _MAX_SMALL_SIDE:
            due = played >= patience or best.gap <= best.target
        else:
            due = played >= patience and best.gap > 4 * best.target
        if due:
            break
        yield
    with contextlib.suppress(np.linalg.LinAlgError):
        p, y = exact_strategies(payoffs, best.row_strategy, best.column_strategy)
        best.offer_row((p @ payoffs).max(), p)
        best.offer_column((payoffs @ y).min(), y.copy)
    yield
    yield from rounds


def _best_column_rounds(payoffs: Any, limits: Range, best: _Certificate[Floats]) -> Iterator[None]:
    rows, columns = payoffs.shape

    def respond(row_strategy: Floats) -> tuple[int, Floats]:
        column = int(np.argmax(row_strategy @ payoffs))
        if isinstance(payoffs, np.ndarray):
            return column, payoffs[:, column]
        return column, payoffs @ np.eye(1, columns, column)[0]

    def as_array(shares: dict[int, float]) -> Floats:
        strategy = np.zeros(columns)
        strategy[list(shares)] = list(shares.values())
        return strategy

    return _best_response_rounds(respond, rows, limits, best, as_array)


def _best_response_rounds(
    best_response: Callable[[Floats], tuple[Move, ArrayLike]],
    rows: int,
    limits: Range,
    best: _Certificate[Strategy],
    as_strategy: Callable[[dict[Move, float]], Strategy],
) -> Iterator[None]:
    # The mean payoff is at least `high`, and the best row's mean is at most `low`. So the gap is at most the
    # learner's average regret (Freund and Schapire 1996), and AdaHedge bounds that without knowing when we stop.
    learner, totals = AdaHedge(rows, cost_range=limits), np.zeros(rows)
    moves: Counter[Move] = Counter()
    while True:
        strategy = learner.distribution()
        move, answer = best_response(strategy.copy())
        costs = as_floats(answer, "Payoffs")
        learner.update(_snapped(costs, limits))
        moves[move] += 1
        totals += costs
        best.offer_row(float(strategy @ costs), strategy)
        best.offer_column(
            totals.min() / learner.rounds, lambda: as_strategy({m: n / learner.rounds for m, n in moves.items()})
        )
        yield


def _optimistic_rounds(payoffs: Any, limits: Range, best: _Certificate[Floats]) -> Iterator[None]:
    """Optimistic weights on both sides, at the highest rate that proves stable on this game.

    On payoffs from 0 to 1 and at rates up to 1/2, the two players' regrets sum to at most (ln(rows * columns) + 1/2)
    / rate, and that sum is t times the gap of the averages after t rounds. Most games keep this promise at far higher
    rates, so start high, and start again at half the rate whenever it is broken. The abandoned runs together are
    shorter than the promise at 1/2, so the worst case only doubles.
    """
    (rows, columns), (low, high), rate = payoffs.shape, limits, _FIRST_RATE
    while True:
        row_player = OptimisticWeights(rows, rate / (high - low), cost_range=limits)
        column_player = OptimisticWeights(columns, rate / (high - low), cost_range=(-high, -low))
        promise = (high - low) * (log_count((rows, columns)) + 0.5) / rate if rate > _PROVEN_RATE else math.inf
        (row_sum, cost_sum), (column_sum, gain_sum) = np.zeros((2, rows)), np.zeros((2, columns))
        while gain_sum.max() - cost_sum.min() <= promise:
            p, y = row_player.distribution(), column_player.distribution()
            costs, gains = payoffs @ y, p @ payoffs
            row_player.update(_snapped(costs, limits))
            column_player.update(-_snapped(gains, limits))
            for total, term in ((row_sum, p), (column_sum, y), (cost_sum, costs), (gain_sum, gains)):
                total += term
            t = row_player.rounds
            best.offer_row(gains.max(), p)
            best.offer_row(gain_sum.max() / t, row_sum / t)
            best.offer_column(costs.min(), y.copy)
            best.offer_column(cost_sum.min() / t, (column_sum / t).copy)
            yield
        rate /= 2


def _snapped(payoffs: Floats, limits: Range) -> Floats:
    """Clip payoffs that rounding has carried just out of range. Any that are further out stay, to be refused."""
    inside = payoffs.clip(*limits)
    return inside if np.abs(inside - payoffs).max(initial=0) <= 1e-9 * max(-limits[0], limits[1]) else payoffs


def _range_of(matrix: Floats) -> Range:
    low, high = float(matrix.min()), float(matrix.max())
    if not math.isfinite(low) or not math.isfinite(high):
        row, column = np.argwhere(~np.isfinite(matrix))[0] + 1
        raise RefusedError(f"The payoff in row {row}, column {column} (counting from 1) is not finite. Give a number.")
    return (low, high) if low < high else (low, low + max(1.0, abs(low)))
