"""A row's residual from a public linear prediction of one column, on the plain scale.

Each row is worked out by itself. Sums of products are taken one term at a time, since a matrix product may round one
row differently according to the rows around it. A row counts only if all that it gives is finite.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.rowwise import read_codes, read_values
from emwem.coding.search import are_edges
from emwem.coding.text import Floats, Integers

UNITS = 2**12
"""The most that a row adds to a loss, and the greatest length of what it adds to the pulls."""

Cells = Mapping[str, Floats | Integers]
"""For each column: its values, with NaN for a blank, or a category's codes."""


class Predicted(NamedTuple):
    """Of the rows that count."""

    at: Integers
    residuals: Floats
    outputs: Floats
    """The prediction, and then a row for each further output."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """Linear functions of some columns, of which the first predicts the `outcome`."""

    outcome: OrderedColumn
    held: tuple[float, ...]
    """The outcome's spikes. Their rows do not count."""
    inputs: tuple[Modelled, ...]
    intercepts: Floats
    weights: tuple[Floats, ...]
    """For each input, a row for each output: a number's slope, or the effect of each of a category's codes."""

    def __post_init__(self) -> None:
        # Checked here, as a missing code would otherwise raise only if some row had it.
        widths = [each.size if isinstance(each, LabelColumn) else 1 for each in self.inputs]
        by_name = {each.name: each for each in self.modelled}
        if (
            self.intercepts.ndim != 1
            or not self.intercepts.size
            or [each.shape for each in self.weights] != [(len(self.intercepts), width) for width in widths]
            or len(by_name) != len(self.modelled)
        ):
            raise ValueError("The weights do not suit these columns.")

    @property
    def modelled(self) -> tuple[Modelled, ...]:
        return (self.outcome, *self.inputs)

    def of(self, cells: Cells) -> Predicted:
        own = cells[self.outcome.name]
        outputs = np.repeat(self.intercepts[:, None].astype(float), len(own), axis=1)
        with np.errstate(all="ignore"):
            for column, weights in zip(self.inputs, self.weights, strict=True):
                given = cells[column.name]
                outputs += weights[:, given.astype(np.int64)] if isinstance(column, LabelColumn) else weights * given
            residuals = own - outputs[0]
        at = np.flatnonzero(np.isfinite(residuals) & np.isfinite(outputs).all(axis=0) & ~np.isin(own, self.held))
        return Predicted(at, residuals[at], outputs[:, at])


def _read(columns: Iterable[Modelled], batch: pa.RecordBatch, respell: bool) -> Cells:
    """Values are clamped as the synthetic ones are."""
    cells: dict[str, Floats | Integers] = {}
    for column in columns:
        if isinstance(column, OrderedColumn):
            ends = column.scale.values([column.low, column.high])
            cells[column.name] = np.clip(read_values(column, batch, respell), *ends)
        else:
            cells[column.name] = read_codes(column, batch, respell)
    return cells


@dataclass(frozen=True, eq=False)
class Losses:
    """For each predictor, the rows that count and their loss: a squared residual, which is UNITS from the reach on."""

    predictors: tuple[Predictor, ...]
    reaches: tuple[float, ...]

    def __post_init__(self) -> None:
        is_alike = all(self._read[column.name] == column for each in self.predictors for column in each.modelled)
        if not is_alike or len(self.reaches) != len(self.predictors) or not all(0 < r < np.inf for r in self.reaches):
            raise ValueError("Each predictor needs a reach, and all must read a column alike.")

    @property
    def _read(self) -> dict[str, Modelled]:
        return {column.name: column for each in self.predictors for column in each.modelled}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._read)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.predictors), 2

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        return self.of_cells(_read(self._read.values(), batch, respell)).ravel()

    def of_cells(self, cells: Cells) -> Integers:
        sums = np.zeros(self.shape, np.int64)
        for own, predictor, reach in zip(sums, self.predictors, self.reaches, strict=True):
            shares = np.minimum(np.abs(predictor.of(cells).residuals), reach) / reach
            own[:] = len(shares), (UNITS * shares * shares).astype(np.int64).sum()
        return sums


@dataclass(frozen=True, eq=False)
class _InBands:
    predictor: Predictor
    edges: Floats
    """They cut the predictions into bands."""
    lines: Floats
    """A row for each band."""

    def __post_init__(self) -> None:
        if (
            not are_edges(self.edges)
            or self.lines.shape[:-1] != (len(self.edges) + 1,)
            or not np.isfinite(self.lines).all()
        ):
            raise ValueError("The edges must be in order, and each band needs a line.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.predictor.modelled)

    def bands(self, rows: Predicted) -> Integers:
        return np.asarray(np.searchsorted(self.edges, rows.outputs[0]))

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        return self.of_rows(self.predictor.of(_read(self.predictor.modelled, batch, respell))).ravel()

    def of_rows(self, rows: Predicted) -> Integers:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Spreads(_InBands):
    """A histogram of each band's residuals, whose line holds the edges. A row adds 1 to one count at most."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lines), self.lines.shape[1] + 1

    def of_rows(self, rows: Predicted) -> Integers:
        bands = self.bands(rows)
        cells = bands * self.shape[1] + sum(rows.residuals > edges[bands] for edges in self.lines.T)
        return np.asarray(np.bincount(cells, minlength=self.shape[0] * self.shape[1]).reshape(self.shape))


@dataclass(frozen=True, eq=False)
class Pulls(_InBands):
    """The equations of a robust regression. A band's line holds a centre and a reach for its residuals.

    A row adds its further outputs, cut to a length of 1, times its residual from the centre, in reaches and cut to 1.
    That is rounded towards zero in UNITS, and checked in integers. So it moves the sums by at most UNITS in L2.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lines.shape[1] != 2 or (self.lines[:, 1] <= 0).any():
            raise ValueError("Each band needs a centre and a reach.")

    @property
    def shape(self) -> tuple[int]:
        return (len(self.predictor.intercepts) - 1,)

    def parts(self, rows: Predicted) -> tuple[Floats, Floats]:
        """The residuals and the outputs, as they are cut."""
        (centres, reaches), features = self.lines[self.bands(rows)].T, rows.outputs[1:]
        with np.errstate(over="ignore"):
            lengths = np.sqrt(sum(features * features, np.zeros(len(centres))))
            return np.clip((rows.residuals - centres) / reaches, -1, 1), features / np.maximum(lengths, 1)

    def of_rows(self, rows: Predicted) -> Integers:
        pulls, features = self.parts(rows)
        added = (UNITS * pulls * features).astype(np.int64)
        return np.asarray(added[:, (added * added).sum(axis=0) <= UNITS**2].sum(axis=1))
