"""What the real weights look like, for the steward's terminal alone."""

import functools
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from emwem.coding.text import Integers
from emwem.coding.weights import MAX_CAP, Weight
from emwem.curator.preflight import MAX_UNFIT, share
from emwem.readers import Table

_UNITS = 2**16
"""To the cap, or to a weight of 1 if there is none."""
_MAX_UNITS = 2**38
_MAX_TRIMMED = 0.25
_MIN_MEAN = 1 / 200
"""Of a declared cap. Below it, the noise is that of a table so many times smaller."""


class WeightCheck(NamedTuple):
    weight: Weight
    rows: int
    unusable: int
    positive: int
    over: int
    kept: float
    trimmed: float
    """These two are sums of weights, up to the cap and past it."""

    @classmethod
    def of(cls, table: Table, weight: Weight) -> Self:
        sums = functools.partial(_sums, weight, table.inference is not None)
        *counts, kept, trimmed = table.total([weight.column], sums, 6).tolist()
        unit = (weight.cap or 1) / _UNITS
        return cls(weight, *counts, kept * unit, trimmed * unit)  # type: ignore[call-arg]

    def stops(self, rows_for_a_cap: int = 0) -> list[str]:
        name, cap = self.weight.column, self.weight.cap
        if self.unusable > MAX_UNFIT * self.rows:
            return self._unusable()
        if self.rows and not self.positive:
            return [f"No weight in {name!r} is above 0."]
        if cap is None and self.positive < rows_for_a_cap:
            return [
                f"Choosing a cap on {name!r} takes about {rows_for_a_cap:,} rows at this budget. Give --max-weight."
            ]
        if self.trimmed > _MAX_TRIMMED * (self.kept + self.trimmed):
            return [f"{self.trimming()[0]} Raise --max-weight."]
        if cap and self.kept < _MIN_MEAN * cap * self.positive:
            return [f"The mean of {name!r} is far below --max-weight, and noise grows with their ratio. Lower it."]
        return []

    def warnings(self) -> list[str]:
        return [] if self.stops() else self._unusable() + self.trimming()

    def trimming(self) -> list[str]:
        if not self.over:
            return []
        return [
            f"In {self.weight.column!r}, {share(self.over, self.rows, 'weights')} pass the cap of {self.weight.cap:g}, "
            f"which takes {self.trimmed / (self.kept + self.trimmed):.1%} off the population."
        ]

    def _unusable(self) -> list[str]:
        cells = share(self.unusable, max(1, self.rows), "cells")
        text = f"In {self.weight.column!r}, {cells} are blank, negative, infinite or no number, and count as 0."
        return [text] if self.unusable else []


def _sums(weight: Weight, respell: bool, batch: pa.RecordBatch) -> Integers:
    values, cap = weight.read(batch.column(weight.column), respell), weight.cap or np.inf
    known = np.minimum(values[values > 0], MAX_CAP)
    parts = np.minimum(known, cap), np.maximum(known - cap, 0)
    sums = (np.minimum(np.rint(part * _UNITS / (weight.cap or 1)), _MAX_UNITS).sum() for part in parts)
    return np.array([len(values), np.isnan(values).sum(), len(known), (known > cap).sum(), *sums], np.int64)
