"""Combines forecasts of a number, with weights that are learned from the outcomes."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emwem.errors import RefusedError
from emwem.online.costs import Floats
from emwem.online.fixed_share import FixedShare

Forecasts = Mapping[Any, float | None] | Sequence[float | None] | ArrayLike

_MAX_MAGNITUDE = 1e100

# If a learner's prediction errs by e, and a forecast lies d above it, the forecast's squared error is e^2 + 2ed + d^2.
# Each learner charges 2ed + curvature d^2. At 0 that is the gradient, which finds the best mixture, even of forecasts
# that are all biased. At 1 it is the squared error, which finds the best single forecaster sooner. The one between
# finds a mixture, but drops a forecaster that is far off, whose gradients would drown the others'.
_CURVATURES = (0.0, 0.1, 1.0)
_ALL_LEARNERS = np.arange(len(_CURVATURES) + 1)


@dataclass(frozen=True)
class _Round:
    """Values are held as offsets from one forecast, so that equal forecasts differ by exactly 0."""

    awake: NDArray[np.intp]
    origin: float
    forecasts: Floats
    predictions: Floats
    """One for each learner."""


class _Leader:
    """Follows the forecaster with the least total squared error.

    Fixed share forgets, and discounts wild rounds. This does neither, and wins where a few rounds decide the total.
    """

    def __init__(self) -> None:
        self._totals = np.zeros(0)

    def add_experts(self, count: int) -> None:
        """Each starts level with the leader."""
        self._totals = np.append(self._totals, np.zeros(count))

    def distribution(self, awake: NDArray[np.intp]) -> Floats:
        leading = self._totals[awake] == self._totals[awake].min()
        return np.where(leading, 1 / np.count_nonzero(leading), 0.0)

    def update(self, awake: NDArray[np.intp], awake_costs: Floats) -> None:
        # Totals are counted from what this learner paid, so a sleeper neither gains nor loses against it.
        self._totals[awake] += awake_costs - self.distribution(awake) @ awake_costs
        self._totals -= self._totals.min()


class Combiner:
    """Predicts a weighted mean of forecasts, and learns the weights that make its squared error small.

    Each round, call `predict(forecasts)` and then `update(outcome)`. There is no range or rate to set. Three
    fixed-share learners and one that follows the leader each weigh the forecasters. A judge, which is fixed share too,
    weighs those four by their squared errors.

    Learning on gradients lets it compete with mixtures, and fixed share lets it follow a best forecaster that changes.
    """

    def __init__(self) -> None:
        self._learners = [FixedShare() for _ in _CURVATURES]
        self._leader = _Leader()
        self._judge = FixedShare(len(_ALL_LEARNERS))
        self._places: dict[Hashable, int] = {}
        self._named = False
        self._round: _Round | None = None
        self._used = np.zeros(0)

    def predict(self, forecasts: Forecasts) -> float:
        """The combined forecast, or NaN if there is none to combine.

        Give a sequence, as long in every round, or a mapping from names, in which new names may appear at any time.
        None, NaN or an absent name means that a forecaster has nothing to say. Asking again replaces the question.
        """
        values = self._placed(forecasts)
        awake = np.flatnonzero(~np.isnan(values))
        self._used = np.zeros(len(values))
        if len(awake) == 0:
            self._round = _Round(awake, math.nan, np.zeros(0), np.zeros(0))
            return math.nan
        origin = float(values[awake][np.abs(values[awake]).argmin()])
        offsets = values[awake] - origin
        mixtures = self._mixtures(awake)
        self._round = _Round(awake, origin, offsets, (mixtures * offsets).sum(axis=1))
        self._used[awake] = self._judge.weights @ mixtures
        return origin + float(self._used[awake] @ offsets)

    def update(self, outcome: float | None) -> None:
        """Learn from the outcome of the last prediction. None or NaN ends the round with nothing learned."""
        if self._round is None:
            raise RefusedError("There is no prediction to learn from. Call predict(forecasts) before each update.")
        value = float(_checked(outcome, "The outcome", "a number", dimensions=0))
        asked, self._round = self._round, None
        if math.isnan(value) or len(asked.awake) == 0:
            return
        errors = asked.predictions - (value - asked.origin)
        for learner, curvature, prediction, error in zip(
            self._learners, _CURVATURES, asked.predictions[:-1], errors[:-1], strict=True
        ):
            distances = asked.forecasts - prediction
            learner.update(asked.awake, 2 * error * distances + curvature * distances**2)
        self._leader.update(asked.awake, (asked.forecasts - (value - asked.origin)) ** 2)
        self._judge.update(_ALL_LEARNERS, errors**2)

    @property
    def weights(self) -> Floats | dict[Any, float]:
        """The next round's weights if every forecaster speaks: a dict if they came by name, or else an array."""
        if not self._places:
            return np.zeros(0)
        weights: Floats = self._judge.weights @ self._mixtures(np.arange(len(self._places)))
        return dict(zip(self._places, weights.tolist(), strict=True)) if self._named else weights

    @property
    def bound(self) -> float:
        """A proven limit on how far its total squared error exceeds any fixed mixture's, over any stretch of rounds.

        The forecasters in the mixture must have spoken throughout the stretch. Others may come and go.
        """
        # The judge trails the gradient learner by at most its own bound. Squared error is convex, so that learner
        # trails a mixture by at most its regret on gradients.
        return self._judge.bound + self._learners[0].bound

    def _mixtures(self, awake: NDArray[np.intp]) -> Floats:
        return np.array(
            [*(learner.distribution(awake) for learner in self._learners), self._leader.distribution(awake)]
        )

    def _placed(self, forecasts: Any) -> Floats:
        """A value for each forecaster so far. Forecasts that are refused change nothing."""
        named = hasattr(forecasts, "keys")
        given = list(dict(forecasts).values()) if named else forecasts
        values = _checked(given, "Forecasts", "a sequence or a mapping of numbers", dimensions=1)
        if self._places and named != self._named:
            raise RefusedError(f"Earlier forecasts came {'by name' if self._named else 'in order'}. Give these so too.")
        if not named and (len(values) == 0 or len(self._places) not in (0, len(values))):
            raise RefusedError(
                f"There are {len(values)} forecasts. Give {len(self._places) or 'at least 1'}, "
                "with None for any that is missing."
            )
        known, self._named = len(self._places), named
        names = dict(forecasts) if named else range(len(values))
        places = [self._places.setdefault(name, len(self._places)) for name in names]
        if len(self._places) > known:
            for learner in self._learners:
                learner.add_experts(len(self._places) - known)
            self._leader.add_experts(len(self._places) - known)
        placed = np.full(len(self._places), math.nan)
        placed[places] = values
        return placed


def _checked(given: Any, name: str, form: str, dimensions: int) -> Floats:
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        values = None
    if values is None or values.ndim != dimensions:
        raise RefusedError(f"{name} must be {form}. None or NaN stands for one that is missing.")
    if (np.abs(values) > _MAX_MAGNITUDE).any():
        raise RefusedError(f"{name} must lie within ±{_MAX_MAGNITUDE:g}. None or NaN stands for one that is missing.")
    return values


@dataclass(frozen=True, eq=False)
class Combination:
    """A `Combiner`'s run over a table. NaN marks what is missing."""

    names: tuple[str, ...]
    order: range
    """The rows, from the oldest to the newest."""
    forecasts: Floats
    outcomes: Floats
    predictions: Floats
    used_weights: Floats
    """The weights behind each row's prediction."""
    next_weights: dict[str, float]

    def pending_rows(self) -> list[int]:
        """The rows after the last known outcome."""
        known = np.flatnonzero(~np.isnan(self.outcomes[self.order]))
        return list(self.order[known.max(initial=-1) + 1 :])

    def rmse(self, predictions: Floats) -> float | None:
        errors = predictions - self.outcomes
        errors = errors[~np.isnan(errors)]
        return float(np.sqrt(np.mean(errors**2))) if len(errors) else None

    def as_json(self) -> dict[str, Any]:
        """Each forecaster's error is over the rows in which it spoke."""
        present = np.count_nonzero(~np.isnan(self.forecasts), axis=1)
        plain_mean = np.nansum(self.forecasts, axis=1) / np.where(present, present, math.nan)
        return {
            "rmse": self.rmse(self.predictions),
            "mean_rmse": self.rmse(plain_mean),
            "forecaster_rmse": dict(zip(self.names, map(self.rmse, self.forecasts.T), strict=True)),
            "rounds": int(np.count_nonzero(~np.isnan(self.predictions - self.outcomes))),
            "weights": self.next_weights,
            "predictions": [None if math.isnan(value) else value for value in self.predictions.tolist()],
        }


def combine_rows(
    names: Sequence[str], forecasts: Floats, outcomes: Floats, *, newest_first: bool = False
) -> Combination:
    """Predict each row from the outcomes of earlier rows alone. The results keep the order of the table."""
    combiner, predictions, used = Combiner(), np.empty(len(outcomes)), np.empty(forecasts.shape)
    order = range(len(outcomes) - 1, -1, -1) if newest_first else range(len(outcomes))
    for row in order:
        predictions[row] = combiner.predict(forecasts[row])
        used[row] = combiner._used
        combiner.update(outcomes[row])
    next_weights = dict(zip(names, map(float, combiner.weights), strict=True))
    return Combination(tuple(names), order, forecasts, outcomes, predictions, used, next_weights)
