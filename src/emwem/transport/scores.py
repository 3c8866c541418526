"""The scale on which a column's relationships are nearly linear, and the curves that bend them."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from emwem.coding.text import Floats, Integers

_MAX_CURVED_SCORE = 2.5
"""A curve is flat beyond this, or a few far rows would be most of it."""


class Finite(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Score(Finite):
    """A rising function of a column's units, or of its gap from an anchor: asinh((x - origin) / width), standardised.

    It is linear where x is near the origin by the measure of `width`, and logarithmic beyond.
    """

    column: str
    origin: float
    width: Annotated[float, Field(gt=0)]
    low: float
    high: float
    """Values beyond these two score as they do."""
    mean: float = 0.0
    deviation: Annotated[float, Field(gt=0)] = 1.0

    def of(self, units: Integers | Floats) -> Floats:
        bent = np.arcsinh((np.clip(units, self.low, self.high) - self.origin) / self.width)
        return np.asarray((bent - self.mean) / self.deviation)

    def units_at(self, scores: Floats) -> Floats:
        return np.asarray(self.origin + self.width * np.sinh(self.mean + self.deviation * scores))


class Curve(Finite):
    """A score's square, less the part that is linear in the score, standardised and weighted."""

    slope: float = 0.0
    intercept: float = 0.0
    factor: float = 0.0

    @classmethod
    def fitted(cls, scores: Floats, weight: float = 1.0) -> "Curve":
        """It is zero throughout for a column of so few values that a line goes through them."""
        scores = np.clip(scores, -_MAX_CURVED_SCORE, _MAX_CURVED_SCORE)
        if len(scores) == 0 or np.ptp(scores) == 0:
            return cls()
        slope, intercept = np.polyfit(scores, scores**2, 1)
        deviation = np.std(scores**2 - slope * scores)
        return cls(slope=slope, intercept=intercept, factor=weight / deviation) if deviation > 0.1 else cls()

    def of(self, scores: Floats) -> Floats:
        scores = np.clip(scores, -_MAX_CURVED_SCORE, _MAX_CURVED_SCORE)
        return np.asarray(self.factor * (scores * (scores - self.slope) - self.intercept))


class Wave(Finite):
    """A curve that rises and falls several times along a score, as prices do along a coast."""

    place: int
    """Of its column among the scores."""
    knots: Annotated[tuple[float, ...], Field(min_length=2)]
    heights: tuple[float, ...]

    def suits(self, d: int) -> bool:
        return 0 <= self.place < d and len(self.knots) == len(self.heights) and sorted(self.knots) == list(self.knots)

    def along(self, scores: Floats) -> "Wave":
        """With its knots at evenly spaced quantiles of these scores."""
        knots = np.quantile(scores, np.linspace(0, 1, len(self.heights)))
        return self.model_copy(update={"knots": tuple(knots.tolist())})

    def of(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self.knots, self.heights))


Curves = tuple[Curve | Wave, ...]
"""None, or a `Curve` for each score and then any waves."""


def places_of(curves: Curves) -> list[int]:
    return [each.place if isinstance(each, Wave) else at for at, each in enumerate(curves)]


def suit_scores(curves: Curves, d: int) -> bool:
    return not curves or (
        [type(each) for each in curves[:d]] == [Curve] * d
        and all(isinstance(each, Wave) and each.suits(d) for each in curves[d:])
    )
