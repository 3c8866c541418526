"""The scale on which a column's relationships are nearly linear, and its curve."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from emwem.coding.text import Flags, Floats, Integers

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

    @property
    def is_bent(self) -> bool:
        return self.width < self.high - self.low

    def of(self, units: Integers | Floats) -> Floats:
        bent = np.arcsinh((np.clip(units, self.low, self.high) - self.origin) / self.width)
        return np.asarray((bent - self.mean) / self.deviation)

    def units_at(self, scores: Floats) -> Floats:
        return np.asarray(self.origin + self.width * np.sinh(self.mean + self.deviation * scores))


class Curve(Finite):
    """A score's square, less the part that is linear in the score, and standardised."""

    slope: float = 0.0
    intercept: float = 0.0
    factor: float = 0.0

    @classmethod
    def fitted(cls, scores: Floats) -> "Curve":
        """It is zero throughout for a column of so few values that a line goes through them."""
        scores = np.clip(scores, -_MAX_CURVED_SCORE, _MAX_CURVED_SCORE)
        if len(scores) == 0 or np.ptp(scores) == 0:
            return cls()
        slope, intercept = np.polyfit(scores, scores**2, 1)
        deviation = np.std(scores**2 - slope * scores)
        return cls(slope=slope, intercept=intercept, factor=1 / deviation) if deviation > 0.1 else cls()

    def of(self, scores: Floats) -> Floats:
        scores = np.clip(scores, -_MAX_CURVED_SCORE, _MAX_CURVED_SCORE)
        return np.asarray(self.factor * (scores * (scores - self.slope) - self.intercept))


def curved(scores: Floats, blank: Flags, curves: Sequence[Curve]) -> Floats:
    return np.where(blank, 0, np.column_stack([curve.of(each) for curve, each in zip(curves, scores.T, strict=True)]))
