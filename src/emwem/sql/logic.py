"""SQL's three-valued logic on boxes of values. A row is a box that holds one value."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emwem.sql import tree
from emwem.sql.functions import Span, applied

Flags = NDArray[np.bool_]
_YES, _NO = np.array(True), np.array(False)


class Box(NamedTuple):
    """One column's part of some cells. All the arrays of all columns must broadcast against each other.

    `low` and `high` are inclusive and may be infinite: 0 and 1 for booleans, and days (date) or seconds (datetime)
    since 1970, or else `datetime64`. For a category `low` holds the labels and `high` is not read. Where `blank` is
    set the cell holds only blanks, and the other two may hold anything of their type.
    """

    low: ArrayLike
    high: ArrayLike
    blank: ArrayLike = False


class Outcomes(NamedTuple):
    """What a condition can be in each cell. False rules an outcome out. For single values exactly one is True."""

    can_be_true: Flags
    can_be_false: Flags
    can_be_null: Flags


def outcomes_of(node: tree.Node, boxes: Mapping[str, Box]) -> Outcomes:
    match node:
        case tree.Compare():
            left_low, left_high, left_blank = range_of(node.left, boxes)
            right_low, right_high, right_blank = range_of(node.right, boxes)
            can_hold, can_fail = _compare(left_low, left_high, node.operator, right_low, right_high)
            return _unless_blank(can_hold, can_fail, left_blank | right_blank)
        case tree.Holds():
            a, b = span_of(node.left, boxes), span_of(node.right, boxes)
            can_hold, can_fail = _compare(a.low, a.high, node.operator, b.low, b.high)
            filled = ~np.isnan(a.low) & ~np.isnan(b.low)
            return Outcomes(can_hold & filled, can_fail & filled, a.may_be_blank | b.may_be_blank)
        case tree.IsNull(value):
            span = span_of(value, boxes)
            return Outcomes(span.may_be_blank, ~np.isnan(span.low), _NO)
        case tree.HasLabel(column, labels):
            low, _, blank = boxes[column.name]
            wanted = frozenset(labels)
            found = np.vectorize(wanted.__contains__, otypes=[bool])(np.asarray(low, dtype=object))
            return _unless_blank(found, ~found, np.asarray(blank, dtype=bool))
        case tree.SameLabel(left, right):
            (first, _, first_blank), (second, _, second_blank) = boxes[left.name], boxes[right.name]
            same = np.asarray(np.asarray(first, dtype=object) == np.asarray(second, dtype=object))
            return _unless_blank(same, ~same, np.logical_or(first_blank, second_blank))
        case tree.IsBlank(column):
            is_blank = np.asarray(boxes[column.name][2], dtype=bool)
            return Outcomes(is_blank, ~is_blank, _NO)
        case tree.Undecided():
            return Outcomes(_YES, _YES, _YES)
        case tree.Not(part):
            return _negate(outcomes_of(part, boxes))
        case tree.IsTrue(part):
            true, false, null = outcomes_of(part, boxes)
            return Outcomes(true, false | null, _NO)
        case tree.And(parts):
            return _all(outcomes_of(part, boxes) for part in parts)
        case tree.Or(parts):
            return _negate(_all(_negate(outcomes_of(part, boxes)) for part in parts))


def _negate(outcomes: Outcomes) -> Outcomes:
    return Outcomes(outcomes.can_be_false, outcomes.can_be_true, outcomes.can_be_null)


def _all(parts: Iterable[Outcomes]) -> Outcomes:
    def both(a: Outcomes, b: Outcomes) -> Outcomes:
        null = (a.can_be_null & (b.can_be_true | b.can_be_null)) | (a.can_be_true & b.can_be_null)
        return Outcomes(a.can_be_true & b.can_be_true, a.can_be_false | b.can_be_false, null)

    return functools.reduce(both, parts, Outcomes(_YES, _NO, _NO))


def _unless_blank(true: Flags, false: Flags, blank: Flags) -> Outcomes:
    return Outcomes(true & ~blank, false & ~blank, blank)


def _compare(left_low: Any, left_high: Any, operator: str, right_low: Any, right_high: Any) -> tuple[Flags, Flags]:
    """Whether the comparison can hold, and whether it can fail."""
    if operator == "<":
        always, never = left_high < right_low, left_low >= right_high
    elif operator == "<=":
        always, never = left_high <= right_low, left_low > right_high
    else:
        always = (left_high <= right_low) & (left_low >= right_high)
        never = (left_high < right_low) | (left_low > right_high)
    # A limit that is NaN (infinity less infinity) proves nothing, and so leaves both outcomes open.
    return ~never, ~always


def span_of(node: tree.Expression, boxes: Mapping[str, Box]) -> Span:
    match node:
        case tree.Call(name, arguments):
            return applied(name, [span_of(each, boxes) for each in arguments])
        case tree.Case(branches):
            low, high, blank, reached = np.array(np.nan), np.array(np.nan), _NO, _YES
            for test, value in branches:
                (true, false, null), span = outcomes_of(test, boxes), span_of(value, boxes)
                taken = reached & true
                low, high = (
                    np.where(taken, np.fmin(low, span.low), low),
                    np.where(taken, np.fmax(high, span.high), high),
                )
                blank, reached = blank | (taken & span.may_be_blank), reached & (false | null)
            return Span(low, high, blank | reached)
        case tree.Recoded(column, labels, values, doubtful):
            cells, _, is_blank = boxes[column.name]
            known = dict(zip(labels, values, strict=True)) | dict.fromkeys(doubtful, np.inf)
            found = np.vectorize(lambda label: known.get(label, np.nan), otypes=[float])(np.asarray(cells, object))
            found = np.where(is_blank, np.nan, found)
            return Span(np.where(np.isinf(found), -np.inf, found), found, np.isnan(found))
    lowest, highest, blank = range_of(node, boxes)
    per_day = tree.SECONDS_PER_DAY if isinstance(node, tree.Column) and node.kind == "datetime" else 1
    low = np.where(blank, np.nan, lowest / per_day)
    return Span(low, low if highest is lowest else np.where(blank, np.nan, highest / per_day), np.isnan(low))


def range_of(term: tree.Term, boxes: Mapping[str, Box]) -> tuple[NDArray[Any], NDArray[Any], Flags]:
    """Lowest value, highest value and blankness. Rounding is monotone, so it cannot carry a value past its limits."""
    match term:
        case tree.Constant(value):
            constant = np.asarray(value)
            return constant, constant, _NO
        case tree.Column(name, "category"):
            labels, _, is_blank = boxes[name]
            numbers = np.vectorize(functools.cache(tree.number_in), otypes=[float])(np.asarray(labels, dtype=object))
            return numbers, numbers, np.logical_or(is_blank, np.isnan(numbers))
        case tree.Column(name, kind):
            lowest, highest, is_blank = boxes[name]
            return as_numbers(lowest, kind), as_numbers(highest, kind), np.asarray(is_blank, dtype=bool)
        case tree.Scaled(inner, factor, divisor):
            low, high, blank = range_of(inner, boxes)
            low, high = low * factor / divisor, high * factor / divisor
            return (high, low, blank) if (factor < 0) != (divisor < 0) else (low, high, blank)
        case tree.Sum(terms):
            low, high, blank = np.zeros(()), np.zeros(()), _NO
            for each in terms:
                each_low, each_high, each_blank = range_of(each, boxes)
                low, high, blank = low + each_low, high + each_high, blank | each_blank
            return low, high, blank


def as_numbers(values: ArrayLike, kind: str) -> NDArray[Any]:
    """Integers stay integers, so that a plain comparison is exact beyond 2**53."""
    array = np.asarray(values)
    if array.dtype.kind == "M":
        unit = np.timedelta64(1, "D") if kind == "date" else np.timedelta64(1, "s")
        return np.asarray((array - np.datetime64(0, "D")) / unit)
    return array if array.dtype.kind in "iu" else array.astype(np.float64, copy=False)
