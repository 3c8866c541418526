"""The patterns of days that dates may keep to, such as working days or the ends of quarters."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from emwem.coding import dates
from emwem.coding.text import Flags, Floats, Integers

_PLACES = ("first", "15th", "last")
_PERIODS = {"month": 1, "quarter": 3, "half-year": 6, "year": 12}
DAY_CLASSES = 7 + 12 * len(_PLACES)


class _Days(NamedTuple):
    weekday: Integers
    """Monday is 0."""
    month: Integers
    """January is 0."""
    place: Integers
    """A position in `_PLACES`, or -1."""

    @classmethod
    def of(cls, days: Integers) -> "_Days":
        months = dates.months_of(days)
        number, is_last = days - dates.first_days(months) + 1, dates.months_of(days + 1) > months
        return cls((days + 3) % 7, months % 12, np.select([number == 1, number == 15, is_last], [0, 1, 2], -1))


def _weekly(weekdays: Sequence[int], days: _Days) -> Flags:
    return np.isin(days.weekday, weekdays)


def _monthly(place: int, months: int, first_month: int, days: _Days) -> Flags:
    return np.asarray((days.place == place) & (days.month % months == first_month))


_WEEKS = ("1234567", "12345", "123456", "12347", *"1234567")
PATTERNS: dict[str, Callable[[_Days], Flags]] = {
    **{f"weekdays {week}": functools.partial(_weekly, [int(day) - 1 for day in week]) for week in _WEEKS},
    **{
        f"{place} of month {first + 1} of each {period}": functools.partial(_monthly, at, months, first)
        for at, place in enumerate(_PLACES)
        for period, months in _PERIODS.items()
        for first in range(months)
    },
}
"""The first is every day. Weekdays have their ISO numbers. Model files store these names."""


def day_classes(days: Integers) -> Integers:
    """For each day since 1970: its place and month if it has a place, and otherwise its weekday."""
    weekday, month, place = _Days.of(days)
    return np.where(place < 0, weekday, 7 + 12 * place + month)


def day_weights(days: Integers, weights: Sequence[tuple[str, float]]) -> Floats:
    """For each day, the sum of the weights of the patterns that it belongs to."""
    described, total = _Days.of(days), np.zeros(len(days))
    for name, weight in weights:
        total[PATTERNS[name](described)] += weight
    return total


def class_counts(days: Integers) -> Floats:
    """How many of these days each pattern has in each class."""
    described, classes = _Days.of(days), day_classes(days)
    return np.array([np.bincount(classes[has(described)], minlength=DAY_CLASSES) for has in PATTERNS.values()], float)


def weights_below(first: Integers, last: Integers, weights: Sequence[tuple[str, float]]) -> tuple[int, Floats]:
    """A day no later than any of `first`, and the running total of weights from it. The total starts with 0."""
    origin = int(first.min())
    return origin, np.append(0, np.cumsum(day_weights(np.arange(origin, last.max() + 1), weights)))
