"""Changes to one column that make it follow from others, or equal one. Each row changes by itself."""

from collections.abc import Iterable, Sequence

import numpy as np

from emwem.coding.columns import Drawn, LabelColumn
from emwem.coding.derivations import Derivation
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.residuals import Cells, Predictor
from emwem.coding.text import Floats, Integers
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.transport.scores import Finite, Score

_LEAST_DISTANCE = 0.01
_VALUES_IN_A_BIN = 4_000

Table = tuple[tuple[float, ...], ...]


def values_of(column: OrderedColumn, rows: DrawnRows) -> Floats:
    units, blank = rows[column.name]
    return np.where(blank, np.nan, column.scale.values(np.where(blank, column.low, units)))


def cells_of(columns: Iterable[Modelled], rows: DrawnRows) -> Cells:
    return {
        each.name: values_of(each, rows) if isinstance(each, OrderedColumn) else each.codes_of(rows[each.name])
        for each in columns
    }


def through(knots: Floats, onto: Floats, bands: Integers, values: Floats) -> Floats:
    """Each value, mapped from its band's knots onto others."""
    mapped = np.empty(len(values))
    for band, (given, wanted) in enumerate(zip(knots, onto, strict=True)):
        mapped[bands == band] = np.interp(values[bands == band], given, wanted)
    return mapped


class Follower(Finite):
    """Makes a column its linear prediction plus a residual like the real ones, as near as it has such a value.

    In each band of predictions, residuals are mapped from the quantiles `before` to those `after`. They are then
    shifted, which mends the slopes, and mapped from the quantiles `between` to those `after` again. Last, the
    sums are corrected to keep the column's own distribution. Its far tails are less sure than the relation, and follow.
    """

    column: str
    held: tuple[float, ...]
    intercepts: tuple[float, float]
    weights: dict[str, Table]
    """These three are those of a `Predictor`, whose second output is the shift."""
    edges: tuple[float, ...]
    before: Table
    between: Table
    after: Table
    sums: tuple[float, ...]
    corrections: tuple[float, ...]

    def predictor(self, codebook: Codebook) -> Predictor:
        inputs = tuple(codebook.modelled[name] for name in self.weights)
        weights = tuple(map(np.array, self.weights.values()))
        return Predictor(codebook.ordered_columns[self.column], self.held, inputs, np.array(self.intercepts), weights)

    def applied(self, codebook: Codebook, rows: DrawnRows) -> DrawnRows:
        predictor, (units, blank) = self.predictor(codebook), rows[self.column]
        at, residuals, (predictions, shifts) = predictor.of(cells_of(predictor.modelled, rows))
        bands, after = np.searchsorted(self.edges, predictions), np.array(self.after)
        shifted = through(np.array(self.before), after, bands, residuals) + shifts
        wanted = predictions + through(np.array(self.between), after, bands, shifted)
        wanted += np.interp(wanted, self.sums, self.corrections)
        possible, units = self._possible(predictor.outcome), units.copy()
        if len(possible):
            values = predictor.outcome.scale.values(possible)
            units[at] = possible[np.searchsorted((values[:-1] + values[1:]) / 2, wanted)]
        followed = rows | {self.column: Drawn(units, blank)}
        codebook.undo_breaches(followed, rows)
        return followed

    def _possible(self, column: OrderedColumn) -> Integers:
        """Draws from the column's bins, so that its bounds, decimals and gaps hold."""
        bins = np.repeat(np.setdiff1d(np.arange(column.ordered), column.unplaced).astype(int), _VALUES_IN_A_BIN)
        units = np.unique(column.bins.draw(bins, len(bins), np.random.default_rng(0)))
        return units[~np.isin(column.scale.values(units), self.held)]

    def suits(self, codebook: Codebook, names: Sequence[str]) -> bool:
        if self.column not in names or not self.weights.keys() <= codebook.modelled.keys() - {self.column}:
            return False
        inputs, knots = (codebook.modelled[name] for name in self.weights), (self.before, self.between, self.after)
        widths = [[each.size if isinstance(each, LabelColumn) else 1] * 2 for each in inputs]
        lengths = {len(line) for table in knots for line in table}
        return (
            [list(map(len, table)) for table in self.weights.values()] == widths
            and set(map(len, knots)) == {len(self.edges) + 1}
            and len(lengths) == 1
            and 0 not in lengths
            and len(self.sums) == len(self.corrections) > 0
        )


def derived_units(derivation: Derivation, codebook: Codebook, rows: DrawnRows) -> Floats:
    """NaN where the formula gives no value, or the column stays blank."""
    columns = codebook.ordered_columns
    wanted = derivation.of({name: values_of(columns[name], rows) for name in derivation.sources})
    units = columns[derivation.column].scale.rounded(np.nan_to_num(wanted))
    return np.where(np.isnan(wanted) | (rows[derivation.column].blank & (not derivation.shares_blanks)), np.nan, units)


def worked_out(derivations: Iterable[Derivation], codebook: Codebook, rows: DrawnRows) -> DrawnRows:
    """Each in turn, as far as its column's bounds and rules allow."""
    for each in derivations:
        column, (own, blank), before = codebook.ordered_columns[each.column], rows[each.column], rows
        units = np.clip(derived_units(each, codebook, rows), column.low, column.high)
        blank = np.isnan(units) if each.shares_blanks and column.missing else blank
        rows = rows | {column.name: Drawn(np.where(np.isnan(units), own, np.nan_to_num(units).astype(np.int64)), blank)}
        codebook.undo_breaches(rows, before)
    return rows


class Tie(Finite):
    """In some rows, gives a column the value of its `source`. The nearer the two are, the likelier that is."""

    column: str
    source: str
    by: str | None
    reaches: tuple[tuple[float, float], ...]
    """For each code of `by`, or for all rows: the distance within which a lesser value is tied, and a greater."""

    def codes(self, codebook: Codebook, rows: DrawnRows) -> Integers:
        if self.by is None:
            return np.zeros(len(rows[self.column].units), np.int64)
        return np.asarray(codebook.modelled[self.by].codes_of(rows[self.by]), np.int64)

    def offers(
        self, codebook: Codebook, score: Score, rows: DrawnRows, rng: np.random.Generator
    ) -> tuple[Integers, Floats]:
        """The source in the column's units, and a partly random distance below 1. It is 1 if the column lacks them."""
        column, (own, blank) = codebook.ordered_columns[self.column], rows[self.column]
        values = values_of(codebook.ordered_columns[self.source], rows)
        units = np.clip(np.nan_to_num(column.scale.rounded(values)), column.low, column.high).astype(np.int64)
        bins = column.bins.find(units.astype(np.float64))
        possible = (column.scale.values(units) == values) & column.bins.allows(units, column.scale.units_per_day)
        # Beyond their ends all values score alike, and no distance may be 0.
        distances = (np.abs(score.of(own) - score.of(units)) + _LEAST_DISTANCE) * rng.exponential(size=len(own))
        return units, np.where(possible & ~blank & ~np.isin(bins, column.unplaced), distances / (1 + distances), 1)

    def applied(self, codebook: Codebook, score: Score, rows: DrawnRows, rng: np.random.Generator) -> DrawnRows:
        (own, blank), (units, distances) = rows[self.column], self.offers(codebook, score, rows, rng)
        reaches = np.array(self.reaches)[self.codes(codebook, rows), (own > units).astype(int)]
        tied = rows | {self.column: Drawn(np.where(distances < np.minimum(reaches, 1), units, own), blank)}
        codebook.undo_breaches(tied, rows)
        return tied

    def suits(self, codebook: Codebook, names: Sequence[str]) -> bool:
        lines = 1 if self.by is None else codebook.modelled[self.by].size if self.by in codebook.modelled else None
        return {self.column, self.source} <= set(names) and len(self.reaches) == lines
