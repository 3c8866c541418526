"""Conditions and values on codes: what is sure of a row, and what may be, wherever in its bins it lies."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from emwem.coding.limits import MAX_UNITS
from emwem.coding.ordered import Columns, Modelled, OrderedColumn, anchor_of, with_anchors
from emwem.coding.scale import Scale
from emwem.coding.text import Flags, Integers
from emwem.sql import Box, Condition, Formula, tree
from emwem.sql.condition import is_shift_invariant
from emwem.sql.functions import Span

CodesByName = Mapping[str, Integers]
UnitRange = tuple[Integers, Integers]

_MAX_CELLS_LISTED = 50_000
_FAR = 2**60
_GAP = "\0gap"
_UNMERGED = (tree.IsBlank, tree.IsTrue, tree.Holds, tree.IsNull)


def bound_to(condition: Condition, labels: Mapping[str, Collection[str]]) -> Condition:
    """The condition with labels spelled as in their columns, and with `id IS NULL` false, as IDs are made up."""
    return Condition(tree.with_ids_filled(condition.root), condition.text).with_labels(labels)


def reach(column: Modelled, open_ended: bool = False) -> UnitRange:
    """The least and greatest unit that is read as each code, which is more than the code is decoded to.

    Values are clamped to the column's bounds, or with `open_ended` only to those that the schema declared.
    """
    low, high = (end.copy() for end in column.unit_ranges())
    if isinstance(column, OrderedColumn) and (bins := column.ordered):
        low[1:bins] = high[: bins - 1] + 1
        if column.anchor is None:
            low[0], high[bins - 1] = column.low, column.high
        if open_ended and (column.anchor is not None or "min" not in column.declared):
            low[0] = -_FAR
        if open_ended and (column.anchor is not None or "max" not in column.declared):
            high[bins - 1] = _FAR
    return low, high


def code_grid(names: list[str], columns: Columns) -> dict[str, Integers]:
    """Every combination of these columns' codes, with an axis for each."""
    return dict(zip(names, np.ix_(*(np.arange(columns[name].size) for name in names)), strict=True))


def unit_ranges(
    names: Iterable[str],
    codes: CodesByName,
    columns: Columns,
    ends: Callable[[Modelled], UnitRange] = lambda column: column.unit_ranges(),
) -> dict[str, UnitRange]:
    """The least and greatest unit of these columns' `codes`, and of their anchors', which `codes` must hold too.

    `ends` gives the range of each code of one column. A gap's range is added to that of its anchor.
    """
    ranges: dict[str, UnitRange] = {}
    for name in with_anchors(names, columns):
        column = columns[name]
        low, high = (end[codes[name]] for end in ends(column))
        if isinstance(column, OrderedColumn) and column.anchor is not None:
            first, last = ranges[column.anchor.name]
            low, high = column.from_gap(first, low), column.from_gap(last, high)
        ranges[name] = low, high
    return ranges


def boxes_of(ranges: Mapping[str, UnitRange], codes: CodesByName, columns: Columns) -> dict[str, Box]:
    """The `unit_ranges` of `codes` as boxes of values, on which a condition can be evaluated."""
    return {name: columns[name].box(*ends, columns[name].is_null(codes[name])) for name, ends in ranges.items()}


class Region:
    """A condition, judged on codes. A row's verdict depends on its own codes alone, and no codes make it raise."""

    def __init__(self, condition: Condition | None, columns: Columns) -> None:
        root = tree.rewritten(condition.root, functools.partial(_on_gaps, columns)) if condition else tree.And(())
        self._parts = [_Part(part, columns) for part in Condition(_with_ranges(root, columns), "").conjuncts()]
        self.names = list(dict.fromkeys(name for part in self._parts for name in part.names))

    @property
    def cuts_bins(self) -> bool:
        """Whether the condition may hold for only a part of some bin, so that codes do not settle it."""
        return any(part.cuts_bins for part in self._parts)

    def verdicts(self, codes: CodesByName) -> tuple[Flags, Flags]:
        """Which codes surely satisfy the condition, and which may. Both broadcast against the codes."""
        sure = maybe = np.array(True)
        for part in self._parts:
            part_sure, part_maybe = part.verdicts(codes)
            sure, maybe = sure & part_sure, maybe & part_maybe
        return sure, maybe


class _OnCodes:
    def __init__(self, read: Collection[str], columns: Columns) -> None:
        self._columns = columns
        self._values = with_anchors((name for name in read if name in columns), columns)
        self._gaps = [name for name in columns if name + _GAP in read]
        self.names = list(dict.fromkeys(self._values + self._gaps))

    def _boxes(self, codes: CodesByName, open_ended: bool) -> dict[str, Box]:
        def ends(column: Modelled) -> UnitRange:
            low, high = reach(column, open_ended)
            if anchor_of(column) is not None:  # A row without a gap may have any value within the column's bounds.
                low[column.ordered :], high[column.ordered :] = -_FAR, _FAR
            return low, high

        boxes = boxes_of(unit_ranges(self._values, codes, self._columns, ends), codes, self._columns)
        for name in self._gaps:
            column, mine = self._columns[name], codes[name]
            low, high = (end[mine] for end in reach(column, open_ended))
            boxes[name + _GAP] = column.box(low, high, mine >= column.ordered)
        return boxes


class Valued(_OnCodes):
    """A formula, judged on codes."""

    def __init__(self, formula: Formula, columns: Columns) -> None:
        def merged(item: object) -> tree.Node | None:
            return _with_ranges(item, columns) if isinstance(item, tree.And | tree.Or) else None

        root = tree.rewritten(tree.rewritten(formula.root, functools.partial(_on_gaps, columns)), merged)
        self._formula = replace(formula, root=root)
        super().__init__([column.name for column in tree.columns_in(root)], columns)

    def span(self, codes: CodesByName, open_ended: bool = False) -> Span:
        return self._formula.span(self._boxes(codes, open_ended))


class _Part(_OnCodes):
    """One conjunct of a region's condition."""

    def __init__(self, condition: Condition, columns: Columns) -> None:
        super().__init__(condition.columns, columns)
        self._condition = condition

    @functools.cached_property
    def _listed(self) -> tuple[Flags, Flags] | None:
        """The verdicts on every combination of codes, unless there are too many."""
        shape = [self._columns[name].size for name in self.names]
        if math.prod(shape) > _MAX_CELLS_LISTED:
            return None
        sure, maybe = self._judged(code_grid(self.names, self._columns))
        return np.broadcast_to(sure, shape), np.broadcast_to(maybe, shape)

    @property
    def cuts_bins(self) -> bool:
        if self._listed is None:
            return any(isinstance(self._columns[name], OrderedColumn) for name in self.names)
        return not np.array_equal(*self._listed)

    def verdicts(self, codes: CodesByName) -> tuple[Flags, Flags]:
        if self._listed is None:
            return self._judged(codes)
        cells = tuple(codes[name] for name in self.names)
        return self._listed[0][cells], self._listed[1][cells]

    def _judged(self, codes: CodesByName) -> tuple[Flags, Flags]:
        true, false, null = self._condition.outcomes(self._boxes(codes, open_ended=False))
        return true & ~false & ~null, self._condition.outcomes(self._boxes(codes, open_ended=True)).can_be_true


def _on_gaps(columns: Columns, item: object) -> tree.Item | None:
    """A comparison of a date with its anchor, or their difference, rewritten by their gap. None for any other item.

    Then `discharged - admitted <= 3` is settled by the gap's code, however wide the bins of `admitted` are.
    """
    match item:
        case tree.Call("+", (tree.Column(name, kind), tree.Call("-", (tree.Column(start),)))):
            return tree.Column(name + _GAP, kind) if anchor_of(columns[name]) == start else None
    if not isinstance(item, tree.Compare) or len(pair := tree.columns_in(item)) != 2:
        return None
    for later, earlier in (pair, pair[::-1]):
        if anchor_of(columns[later.name]) == earlier.name and is_shift_invariant(item):
            gap = tree.Column(later.name + _GAP, later.kind)
            compared: tree.Node = tree.rewritten(item, {later: gap, earlier: tree.Constant(0)}.get)
            return compared
    return None


def _with_ranges(node: tree.Node, columns: Columns) -> tree.Node:
    """The condition with the comparisons of each ordered column merged into ranges, which settle more bins.

    Neither half of `age = 18 OR age = 19` is sure in a bin of both ages, but `age BETWEEN 18 AND 19` is.
    """
    if isinstance(node, tree.Not | tree.IsTrue):
        return type(node)(_with_ranges(node.part, columns))
    if not isinstance(node, tree.And | tree.Or):
        return node
    parts, by_column = [], defaultdict(list)
    for part in _flattened(node):
        tested = tree.columns_in(part)
        if len(tested) == 1 and not any(isinstance(each, _UNMERGED) for each in tree.walk(part)):
            by_column[tested[0]].append(part)
        else:
            parts.append(_with_ranges(part, columns))
    for tested_column, tests in by_column.items():
        column = columns.get(tested_column.name.removesuffix(_GAP))
        joined = type(node)(tuple(tests))
        parts.append(_as_ranges(joined, tested_column, column.scale) if isinstance(column, OrderedColumn) else joined)
    return type(node)(tuple(parts))


def _flattened(node: tree.And | tree.Or) -> list[tree.Node]:
    return [each for part in node.parts for each in (_flattened(part) if isinstance(part, type(node)) else [part])]


def _as_ranges(node: tree.Node, column: tree.Column, scale: Scale) -> tree.Node:
    """Comparisons of one column as the runs of units in which they hold. They can change only next to a constant."""
    condition = Condition(node, "")
    turns = scale.rounded(condition.constants(column.name))
    if len(turns) < 2 or np.abs(turns).max() >= MAX_UNITS:
        return node
    values = scale.values(np.unique(np.add.outer(turns, [-1, 0, 1])))
    holds = condition.outcomes({column.name: Box(values, values)}).can_be_true
    lows, highs = [-math.inf, *values[1:].tolist()], [*values[:-1].tolist(), math.inf]
    changes = np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2)
    runs = [(tree.Constant(lows[first]), tree.Constant(highs[after - 1])) for first, after in changes]
    ranges = (tree.And((tree.Compare(low, "<=", column), tree.Compare(column, "<=", high))) for low, high in runs)
    # A condition that holds between two units only may still be true of real values, which can be finer.
    return tree.Or(tuple(ranges)) if runs else node
