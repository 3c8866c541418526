"""What a round of moments asks of the curator, in fixed point. All of it follows from the synthetic rows.

A round whitens by those rows as they then stand. That spends the noise evenly on wide directions and on thin ones,
where regression coefficients live.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emwem.coding import moments as fixed_point
from emwem.coding.moments import Whitening
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.requests import Encoding
from emwem.coding.text import Flags, Floats, Integers
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows, size_of
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.synthesis.moment_target import CURVE_UNIT, WEIGHT_UNIT
from emwem.synthesis.scores import in_fixed_point
from emwem.transport import Curves, Indicators, Interactions, Quantities, Score, bent, count_of, places_of

_SCORE_STEPS = 2048
"""A private value's score is looked up in a table of at most this many steps."""


class Regressed(NamedTuple):
    """Scores, the indicators' effects on them, the residuals, and their covariance."""

    scores: Floats
    effects: Floats
    residuals: Floats
    covariance: Floats


class Lookup:
    """The tables by which the curator turns a row's codes into its scores and indicators."""

    def __init__(
        self, codebook: Codebook, scores: Sequence[Score], numbers: Mapping[str, Sequence[int]], flagged: Sequence[int]
    ) -> None:
        fine, tables = zip(*(_stepped(codebook.ordered_columns[each.column], each) for each in scores), strict=True)
        self.columns: tuple[OrderedColumn, ...] = fine
        self.encoding = Encoding((*fine, *(codebook.modelled[name] for name in numbers)))
        self._numbers, self._flagged = numbers, tuple(flagged)
        self._tables = [*tables, *(np.array(each, np.int64) for each in numbers.values())]
        self._tables += list(count_of(numbers) + np.arange(2 * len(flagged)).reshape(-1, 2))

    def blank_codes(self, rows: DrawnRows) -> Codes:
        """These rows' labels, with a blank for every number."""
        blanks = [np.full(size_of(rows), column.value_codes) for column in self.columns]
        return np.array([*blanks, *(rows[name].units for name in self._numbers)], np.uint16)

    def codes_of(self, rows: DrawnRows, quantities: Quantities) -> Codes:
        codes = self.blank_codes(rows)
        for own, column, units, blank in zip(codes, self.columns, quantities.units.T, quantities.blank.T, strict=False):
            own[~blank] = column.bins.find(units[~blank].astype(float))
        return codes

    def scores(self, codes: Codes) -> Floats:
        looked_up = np.column_stack([self._tables[at][codes[at]] for at in range(len(self.columns))])
        return np.asarray(looked_up / fixed_point.SCORE_UNIT)

    def scores_by_code(self, place: int) -> Floats:
        """NaN for a blank."""
        table = self._tables[place]
        return np.where(table == fixed_point.NO_SCORE, np.nan, table / fixed_point.SCORE_UNIT)

    def whitening(
        self,
        codes: Codes,
        blank: Flags,
        indicators: Indicators,
        regressed: Regressed,
        features: tuple[Curves, Interactions],
        unclipped: float,
    ) -> tuple[Whitening, Floats]:
        """The request that whitens these rows and leaves the share `unclipped` whole; and its factor as floats."""
        (scores, effects, residuals, covariance), (curves, interactions) = regressed, features
        factor = np.linalg.cholesky(covariance)
        lengths = np.linalg.norm(np.where(blank, 0, residuals @ np.linalg.inv(factor).T), axis=1)

        shares = indicators.means(np.ones((indicators.rows, 1)))[:, 0]
        weights = np.rint(WEIGHT_UNIT * tuning.indicator_weights(shares)).astype(np.int64)
        centres = np.append(0, np.rint(weights * shares)[1:]).astype(np.int64)
        own_squares = np.asarray((weights - centres) ** 2 - centres**2, np.float64)
        squares = indicators.times(own_squares[:, None])[:, 0] + centres @ centres
        places, tables = places_of(curves), self._curve_tables(curves)
        for table, own in zip(tables, codes[places], strict=True):
            squares += table[own] ** 2
        squares += ((CURVE_UNIT * bent(scores, blank, indicators, (), interactions)) ** 2).sum(axis=1)
        heights = np.sqrt(squares)
        radius, cross_radius = np.quantile(lengths, unclipped), np.quantile(lengths * heights, unclipped)
        # Where nearly all residuals are zero, the few that differ must still count.
        radius, cross_radius = max(radius, 1.0), max(cross_radius, float(heights.mean()))
        whitening = Whitening(
            np.concatenate(self._tables),
            np.cumsum([0, *map(len, self._tables)]),
            in_fixed_point(effects),
            in_fixed_point(factor),
            weights,
            centres,
            np.array(places, np.int64),
            np.concatenate([np.empty(0, np.int64), *tables]),
            _interaction_lines(interactions),
            min(round(radius * fixed_point.RESIDUAL_UNIT), fixed_point.MAX_RADIUS),
            min(round(cross_radius * fixed_point.RESIDUAL_UNIT), fixed_point.MAX_RADIUS * fixed_point.MAX_WEIGHT),
            self._flagged,
        )
        return whitening, np.asarray(factor, np.float64)

    def _curve_tables(self, curves: Curves) -> list[Integers]:
        """Each curve at each of its column's codes, in the units of the weights."""
        tables, limit = [], fixed_point.MAX_WEIGHT
        for curve, at in zip(curves, places_of(curves), strict=True):
            scores = self._tables[at]
            values = np.rint(CURVE_UNIT * curve.of(scores / fixed_point.SCORE_UNIT))
            tables.append(np.where(scores == fixed_point.NO_SCORE, 0, np.clip(values, -limit, limit)).astype(np.int64))
        return tables


def _stepped(column: OrderedColumn, score: Score) -> tuple[OrderedColumn, Integers]:
    """The column with a bin for each small step of its score, and each of its codes' scores in fixed point."""
    first, last = score.of(np.array([score.low, score.high])).tolist()
    edges = score.units_at(np.linspace(first, last, _SCORE_STEPS))
    highs = np.unique(np.rint(np.clip(edges, score.low, score.high)).astype(np.int64))
    lows = np.append(highs[0], highs[:-1] + 1)
    bins = Bins(lows=lows.tolist(), highs=highs.tolist(), weights=(1.0,) * len(highs), starts=tuple(range(len(highs))))
    anchor = column.anchor and column.anchor.model_copy(update={"missing": True})
    fine = column.model_copy(update={"bins": bins, "anchor": anchor, "missing": True, "fallback": 0})
    scores = in_fixed_point(score.of((lows + highs) / 2))
    return fine, np.append(scores, [fixed_point.NO_SCORE] * (fine.size - fine.ordered))


def _interaction_lines(interactions: Interactions) -> Integers:
    lines = [
        [*each.places, *in_fixed_point(np.array([*each.centres, each.mean, CURVE_UNIT * each.factor]))]
        for each in interactions
    ]
    return np.array(lines, np.int64).reshape(-1, fixed_point.INTERACTION_WIDTH)
