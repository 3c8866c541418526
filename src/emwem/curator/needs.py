"""Reasons to stop where a named formula plainly does not suit an undeclared column's cells. Confidential.

The first rows may be unlike the rest, so only what they hold counts against a formula, and never what they lack.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from emwem._checks import nearest_hint
from emwem.coding.columns import find_labels, truth_of
from emwem.coding.requests import TextLabel
from emwem.coding.text import strings, take
from emwem.curator.profile import Profile, profiles
from emwem.readers import LabelCount, Table

_FIRST_ROWS = 20_000
_MIN_FILLED = 200
_COMMON = 0.02
"""A rarer value may be pooled, or lost in the noise."""


class Need(NamedTuple):
    column: str
    kind: Literal["numbers", "outcome", "two values", "event", "few values", "label"]
    detail: str | int = 0
    """The label, or the most values."""


def unmet(table: Table, needs: Sequence[Need]) -> list[str]:
    first = profiles(table.first_rows(_FIRST_ROWS)) if needs else {}
    judged = (need for need in needs if need.column in first and first[need.column].counts.sum() >= _MIN_FILLED)
    faults = ((need.column, fault) for need in judged for fault in _faults(table, first[need.column], need))
    return list(dict.fromkeys(f"A formula cannot use column {name!r} as it does: {fault}" for name, fault in faults))


def _faults(table: Table, column: Profile, need: Need) -> Iterator[str]:
    common = take(column.cells, column.counts >= _COMMON * column.counts.sum())
    # Spellings that differ only in case or in zeros are one value.
    values = len({str(each).casefold().removesuffix(".0") for each in common.to_pylist()})
    is_words = column.share(column.is_value | (truth_of(column.cells) >= 0)) < 0.5
    is_many = values > 2 or column.share(column.counts >= _COMMON * column.counts.sum()) < 0.5
    test = (
        f'Write a test, as in I(x == "{common[0]}").' if is_words and len(common) else "Write a test, as in I(x > 0)."
    )
    if need.kind == "numbers" and is_words:
        yield f"it holds labels, not numbers. {test}"
    elif is_many and (need.kind in ("two values", "event") or (need.kind == "outcome" and is_words)):
        yield f"it has more than two values. {test}"
    elif need.kind == "event" and is_words:
        yield f"its labels do not say which is the event. {test}"
    elif need.kind == "few values" and not is_words and column.distinct > 2 * int(need.detail):
        yield f"it has over {need.detail} values. Leave out C()."
    elif need.kind == "label" and (find_labels(column.cells, (label := str(need.detail),)) < 0).all():
        _, [found] = table.tally([], [LabelCount(need.column, TextLabel(need.column, ()).label_of)])
        if (find_labels(found.labels.cast(strings([]).type), (label,)) < 0).all():
            yield f"no cell is {label!r}.{nearest_hint(label, common.to_pylist())}"
