"""Which cells of a measured question make up each group of another: its margins, or itself in other words.

Text is not compared. Both questions are put to made-up rows that hold every value of a column, or a fine grid of them
with those next to each constant. Columns that no expression ties together are tried apart, so the rows stay few.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.coding.columns import Drawn, LabelColumn
from emwem.coding.ordered import Modelled
from emwem.coding.rowwise import UNKNOWN, RowQuery
from emwem.coding.text import Flags, Floats, Integers
from emwem.queries.question import Question
from emwem.sql import Condition, Formula, tree

_MAX_VALUES, _MAX_ROWS = 20_000, 100_000


class Margin(NamedTuple):
    cells: Integers
    """Of the measured question."""
    targets: Integers
    """The cell of the asked question that each lies in."""
    least: Floats
    greatest: Floats
    """The asked value's range in each."""
    covered: Flags
    """For each asked cell, whether all its rows were measured, and apart from all others."""
    unlisted: Flags
    """Whether it may also hold rows whose measured groups were not listed."""


def margin_of(asked: Question, measured: Question, value: Formula | None) -> Margin | None:
    """None if the questions are unrelated. `value` is one of the asked question that the cells are to show."""
    wanted, known = asked.rowwise, measured.rowwise
    if wanted is None or known is None:
        return None
    if not set(wanted.columns) <= set(known.columns) and (asked.query.groups or asked.condition):
        return None
    own, theirs = (_conjuncts(each) for each in (asked, measured))
    if own == theirs and value is None and set(asked.query.groups) <= set(measured.query.groups):
        return _summed_over(wanted, known, measured)
    # A condition that both have can be left out, and must be if it would tie columns together.
    shared = {part for part in own & theirs if len(part.columns) > 1}
    own, theirs = own - shared, theirs - shared
    cells, targets = np.zeros((2, 1), np.int64)
    least, greatest = np.ones((2, 1))
    covered, unlisted = np.ones(wanted.shape, bool), np.zeros(wanted.shape, bool)
    items: list[Formula | Condition] = [*asked.query.groups, *measured.query.groups, *own, *theirs]
    items += [value] if value else []
    for names in _blocks(items):
        mine = [item for item in items if _is_in(item, names)]
        rows, count = _made_up([asked.codebook.modelled[name] for name in sorted(names)], mine)
        passes, sources, _ = _placed(known, theirs, names, rows, count)
        belongs, places, axes = _placed(wanted, own, names, rows, count)
        places = np.where(belongs, places, -1)
        distinct, of_rows = np.unique(sources[seen := passes & (sources >= 0)], return_inverse=True)
        first, last = _ranges(of_rows, places[seen], len(distinct))
        lost = np.append(places[~passes], places[seen][(first != last)[of_rows]])
        covered &= ~np.isin(axes, lost)
        unlisted |= np.isin(axes, places[passes & (sources < 0)])
        kept, ends = (first == last) & (first >= 0), np.ones((2, len(distinct)))
        if value is not None and _is_in(value, names):
            values = replace(wanted, where=None, groups=()).of_rows(rows, count)[1]
            ends = np.array(_ranges(of_rows, values[seen], len(distinct)))
        cells, targets = np.add.outer(cells, distinct[kept]), np.add.outer(targets, first[kept])
        least, greatest = np.multiply.outer(least, ends[0, kept]), np.multiply.outer(greatest, ends[1, kept])
        cells, targets, least, greatest = (each.ravel() for each in (cells, targets, least, greatest))
    return Margin(cells, targets, least, greatest, covered.ravel(), unlisted.ravel())


def _summed_over(wanted: RowQuery, known: RowQuery, measured: Question) -> Margin:
    """The usual case, which needs no trial."""
    axes, places = [each.formula for each in known.groups], np.indices(known.shape).reshape(-1, known.size)
    kept = [axes.index(each.formula) for each in wanted.groups]
    targets = np.ravel_multi_index(tuple(places[kept]), wanted.shape) if kept else np.zeros(known.size, np.int64)
    dropped = _names(each for at, each in enumerate(axes) if at not in kept)
    is_open = any(_is_open(measured.codebook.modelled[name]) for name in dropped)
    ones, covered = np.ones(known.size), np.ones(wanted.size, bool)
    return Margin(np.arange(known.size), targets, ones, ones, covered, covered & is_open)


def _is_open(column: Modelled) -> bool:
    """Whether the column may hold values that it does not list."""
    if isinstance(column, LabelColumn):
        return column.pooled is None and column.hidden > 0
    return not {"min", "max"} <= set(column.declared)


def _conjuncts(question: Question) -> set[Condition]:
    return set(tree.as_published(question.condition).conjuncts() if question.condition else ())


def _names(items: Iterable[Formula | Condition]) -> list[str]:
    return [column.name for item in items for column in tree.columns_in(item.root)]


def _is_in(item: Formula | Condition, names: frozenset[str]) -> bool:
    """What names no column is in the block of none."""
    return not names.isdisjoint(own) if (own := _names([item])) else not names


def _blocks(items: Sequence[Formula | Condition]) -> list[frozenset[str]]:
    blocks: list[frozenset[str]] = []
    for names in (frozenset(_names([item])) for item in items):
        tied = [block for block in blocks if block & names or block == names]
        blocks = [*(block for block in blocks if block not in tied), names.union(*tied)]
    return sorted(blocks, key=sorted)


def _placed(
    query: RowQuery, parts: set[Condition], names: frozenset[str], rows: dict[str, Drawn], count: int
) -> tuple[Flags, Integers, Integers]:
    """Whether each row passes the block's conditions, and what its groups add to its cell's number, or -1.

    Last, the same amount for every cell of the query.
    """
    axes = [_is_in(group.formula, names) for group in query.groups]
    where = Condition(tree.And(tuple(part.root for part in parts if _is_in(part, names))), "")
    passes = replace(query, where=where, groups=(), value=None).of_rows(rows, count)[0] >= 0
    own = replace(query, groups=tuple(group for group, is_in in zip(query.groups, axes, strict=True) if is_in))
    amounts = np.arange(query.size).reshape(query.shape)[tuple(slice(None if is_in else 1) for is_in in axes)]
    return passes, np.append(amounts, -1)[own.cells_of(rows, count)], amounts


def _ranges(groups: Integers, values: NDArray[Any], size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    least, greatest = np.full(size, values.max(initial=0)), np.full(size, values.min(initial=0))
    np.minimum.at(least, groups, values)
    np.maximum.at(greatest, groups, values)
    return least, greatest


def _made_up(columns: list[Modelled], items: list[Formula | Condition]) -> tuple[dict[str, Drawn], int]:
    """Every combination of the columns' values, or a sample if those are too many."""
    nodes = (node for item in items for node in tree.walk(item.root))
    constants = np.array([node.value for node in nodes if isinstance(node, tree.Constant)], np.float64)
    values = [_values(column, constants[np.isfinite(constants)]) for column in columns]
    sizes = [len(each.units) for each in values]
    if (count := math.prod(sizes)) <= _MAX_ROWS:
        picks = list(np.indices(sizes).reshape(len(sizes), count))
    else:
        count, rng = _MAX_ROWS, np.random.default_rng(0)
        picks = [rng.permutation(count) % size for size in sizes]
    return {c.name: Drawn(v.units[at], v.blank[at]) for c, v, at in zip(columns, values, picks, strict=True)}, count


def _values(column: Modelled, constants: Floats) -> Drawn:
    """With a blank, and with what discovery may have missed."""
    if isinstance(column, LabelColumn):
        units = np.array([*range(column.value_codes + 1), *[UNKNOWN] * _is_open(column)])
        return Drawn(units, units == column.value_codes)
    (least, greatest), span = column.scale.limits, column.high - column.low + 1
    low = column.low if "min" in column.declared else max(least, column.low - span)
    high = column.high if "max" in column.declared else min(greatest, column.high + span)
    turns = column.scale.rounded(np.append(constants, np.clip(constants, -1e9, 1e9) * tree.SECONDS_PER_DAY))
    near = np.add.outer(np.append(turns, [column.low, column.high]), [-1, 0, 1]).ravel()
    grid = np.linspace(column.low, column.high, min(span, _MAX_VALUES)).round()
    units = np.unique(np.clip(np.concatenate([grid, near, [low, high]]), low, high)).astype(np.int64)
    nulls = column.value_codes + np.arange(1 + len(column.words))
    return column.drawn(np.append(np.full(len(units), -1), nulls), np.append(units, 0 * nulls))
