"""Each aggregate as counts, sums and means, and its limits from theirs."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emwem.coding.columns import Drawn
from emwem.coding.regions import Valued, code_grid
from emwem.coding.rowwise import point_box
from emwem.coding.text import Floats
from emwem.queries.limits import Limits
from emwem.queries.question import MAX_QUESTION_CELLS, Question, read_statement
from emwem.schema import Codebook
from emwem.sql import Formula, Query, Statement, tree
from emwem.sql.statement import Aggregate

LimitsOf = Callable[[Question, int], Limits]
"""Limits for each group of an answer, which fail at most once in 20 times this many."""

_MAX_BANDS, _SHARES = 64, 40


def questions_of(sql: str, codebook: Codebook) -> tuple[Question, ...]:
    """What to measure, so that a statement's answer has narrow limits."""
    return questions_in(read_statement(sql, codebook), codebook)


def questions_in(statement: Statement, codebook: Codebook) -> tuple[Question, ...]:
    aggregates = (each for output in statement.outputs for each in statement.aggregates(output.bounded_as).values())
    queries = dict.fromkeys(query for aggregate in aggregates for query in _queries(aggregate, codebook))
    return tuple(Question(query, codebook) for query in queries)


def _queries(aggregate: Aggregate, codebook: Codebook) -> list[Query]:
    function, value, groups, where = aggregate.function, aggregate.value, aggregate.groups, aggregate.condition
    if function in ("count", "sum", "avg"):
        return [Query(function, value, groups, where)]
    assert value is not None
    if function.startswith("quantile"):
        edges = Steps(value, codebook).edges.tolist()
        band = Formula.of(tree.Call("band", (value.root, *map(tree.Constant, edges))))
        return [Query("count", value, (*groups, band), where)]
    deviation = tree.Call("+", (value.root, tree.Constant(-_centre(value, codebook))))
    square = Formula.of(tree.Call("power", (deviation, tree.Constant(2))))
    return [Query("avg", value, groups, where), Query("avg", square, groups, where)]


def _centre(value: Formula, codebook: Codebook) -> float:
    """A public value near the mean, about which squares are small."""
    boxes = {}
    for name in (column.name for column in value.columns):
        units = 0
        if (column := codebook.ordered_columns.get(name)) and column.anchor is None and column.ordered:
            units = round(np.average(np.add(column.bins.lows, column.bins.highs) / 2, weights=column.bins.weights))
        boxes[name] = point_box(codebook.modelled[name], Drawn(np.array([units]), np.array([False])))
    centre = float(np.nan_to_num(tree.as_published(value).span(boxes).low).flat[0])
    return float(f"{centre:.6g}")


class Steps:
    """The thresholds at which codes show best how many values lie below."""

    def __init__(self, value: Formula, codebook: Codebook) -> None:
        valued = Valued(value, codebook.modelled)
        low = high = widest_low = widest_high = np.zeros(0)
        if math.prod(codebook.modelled[name].size for name in valued.names) <= MAX_QUESTION_CELLS:
            codes = code_grid(valued.names, codebook.modelled)
            (low, high, _), (widest_low, widest_high, _) = valued.span(codes), valued.span(codes, open_ended=True)
        filled = ~np.isnan(low)
        self._low, self._high = low[filled], high[filled]
        tops = np.unique(np.append(self._high, _inside_bins(value, codebook)))
        self.edges = (
            tops[np.unique(np.linspace(0, len(tops) - 2, _MAX_BANDS - 1).astype(int))] if len(tops) > 1 else tops[:0]
        )
        """Ascending. The top of the range is not among them."""
        self.edges = self.edges[np.isfinite(self.edges)]
        self.ends = self._low.min(initial=np.inf), self._high.max(initial=-np.inf)
        self.declared = (
            self.ends[0] <= np.nanmin(widest_low, initial=np.inf),
            self.ends[1] >= np.nanmax(widest_high, initial=-np.inf),
        )
        """For each end, whether no value can pass it."""

    def least_above(self, edge: float) -> float:
        return float(np.maximum(self._low, edge)[self._high > edge].min())


def _inside_bins(value: Formula, codebook: Codebook) -> Floats:
    """More thresholds for a plain column, with equal shares of the rows between them. They serve a named quantile."""
    column = codebook.ordered_columns.get(value.name or "")
    if column is None or column.anchor is not None or not column.ordered:
        return np.zeros(0)
    below, bins = np.cumsum(column.bins.weights), column.bins
    units = np.unique(np.array(bins.highs)[np.searchsorted(below, below[-1] * np.arange(1, _SHARES) / _SHARES)])
    return value.span({column.name: point_box(column, Drawn(units, np.zeros(len(units), bool)))}).low


def limits_of(aggregate: Aggregate, codebook: Codebook, limits: LimitsOf, parts: int) -> Limits:
    """Limits that fail at most once in 20 times `parts`."""
    first, *others = (Question(query, codebook) for query in _queries(aggregate, codebook))
    if aggregate.function.startswith("quantile"):
        return _of_quantile(aggregate, codebook, limits, parts)
    if not others:
        return limits(first, parts)
    assert aggregate.value is not None
    is_sample = aggregate.function == "var_samp"
    mean, square = (limits(each, parts * (2 + is_sample)) for each in (first, *others))
    centre = _centre(aggregate.value, codebook)
    nearest, farthest = (
        np.maximum(np.maximum(mean.low - centre, centre - mean.high), 0),
        np.maximum(centre - mean.low, mean.high - centre),
    )
    least, greatest = first.value_range
    low, high = (
        np.maximum(square.low - farthest**2, 0),
        np.clip(square.high - nearest**2, 0, (greatest - least) ** 2 / 4),
    )
    if is_sample:
        rows = np.fmax(limits(Question(replace(first.query, aggregate="count"), codebook), 3 * parts).low, 2)
        high = high * rows / (rows - 1)
    return Limits(low, high, square.margin, mean.measured & square.measured)


def _of_quantile(aggregate: Aggregate, codebook: Codebook, limits: LimitsOf, parts: int) -> Limits:
    """Inverts limits on the number of values up to each edge, less the quantile's share of all the values.

    Edges are ruled out from each end inwards, until the first that cannot be. So a limit fails only if that of one
    fixed edge does, the last before the true quantile, and the number of edges costs nothing.
    """
    value, share = aggregate.value, aggregate.share
    assert value is not None
    steps, excesses = Steps(value, codebook), []
    for edge in steps.edges.tolist() or [math.inf]:
        below = tree.Holds(value.root, "<=", tree.Constant(edge))
        excess = tree.Case(((below, tree.Constant(1 - share)), (tree.Not(below), tree.Constant(-share))))
        query = Query("sum", Formula.of(excess), aggregate.groups, aggregate.condition)
        excesses.append(limits(Question(query, codebook), parts))
        if np.isnan(excesses[0].low).all():
            return excesses[0]
    low, high, margin, measured = (np.array(each) for each in zip(*excesses, strict=True))
    edges = len(steps.edges)
    # With n values, the quantile lies between those whose ranks from 0 are on either side of share * (n - 1).
    too_low = np.cumprod((high[:edges] <= -share) & (share > 0), axis=0).sum(axis=0)
    high_enough = np.cumprod((low[:edges] >= 1 - share)[::-1] & (share < 1), axis=0).sum(axis=0)
    # Rows beyond a discovered bound are too few to move a median, but the extremes are among them.
    least, greatest = (
        end if known or 0 < share < 1 else np.nan for end, known in zip(steps.ends, steps.declared, strict=True)
    )
    lows = np.array([least, *map(steps.least_above, steps.edges.tolist())])[too_low]
    highs = np.array([greatest, *steps.edges[::-1]])[high_enough]
    unknown = np.isnan(low).any(axis=0)
    lows, highs = (np.where(unknown | np.isinf(each), np.nan, each) for each in (lows, highs))
    return Limits(lows, highs, margin.max(axis=0), np.asarray(measured.all(axis=0)))
