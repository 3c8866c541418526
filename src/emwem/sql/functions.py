"""The functions of formulas: their values, and their ranges when each argument is only known to lie in a range.

A value is a double, with NaN for a blank: days since 1970 for a date or a datetime, and seconds for a time or a
duration. Every function works element by element, and whatever is undefined or infinite is blank.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.sql.tree import SECONDS_PER_DAY

Floats = NDArray[np.float64]


class Span(NamedTuple):
    """Inclusive limits on a value, which are NaN where it is surely blank."""

    low: Floats
    high: Floats
    may_be_blank: NDArray[np.bool_]

    @classmethod
    def exactly(cls, values: Any) -> "Span":
        finite = np.where(np.isfinite(values), values, np.nan)
        return cls(finite, finite, np.isnan(finite))


def rounded(values: Any, decimals: Any = 0) -> Floats:
    """Halves go away from zero, as in SQL, even where the double of 1.005 falls just short of one."""
    with np.errstate(all="ignore"):
        up, down = 10.0 ** np.maximum(decimals, 0), 10.0 ** np.maximum(-decimals, 0)
        scaled = np.abs(values) * up / down
        near = np.sign(values) * np.floor(scaled * (1 + 4e-16) + 0.5) * down / up
        return np.asarray(np.where(scaled < 1e15, near, values) + 0.0)


def _recounted(values: Floats, unit: str, new_unit: str) -> Floats:
    whole = np.floor(np.clip(np.nan_to_num(values), -1e9, 1e9)).astype(np.int64)
    return np.where(np.isnan(values), np.nan, whole.astype(f"M8[{unit}]").astype(f"M8[{new_unit}]").astype(np.int64))


def _months(days: Floats) -> Floats:
    return _recounted(days, "D", "M")


def _ticks(days: Floats, seconds: int) -> Floats:
    return np.floor(rounded(days * SECONDS_PER_DAY, 3) / seconds)


def _first_day(days: Floats, months: int) -> Floats:
    return _recounted(_months(days) // months * months, "M", "D")


def _thursday(days: Floats) -> Floats:
    """That of the same week, which decides the year that an ISO week belongs to."""
    return np.floor((days + 3) / 7) * 7


def _of_all(pairwise: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(pairwise, values)


_RISING: dict[str, Callable[..., Any]] = {
    "+": _of_all(np.add),
    "exp": np.exp,
    # 0.3 / 0.1 falls just short of 3.
    "floor": lambda value: np.floor(rounded(value, 10)),
    "ceil": lambda value: np.ceil(rounded(value, 10)),
    "trunc": lambda value: np.trunc(rounded(value, 10)) + 0.0,
    "nearest even": np.rint,
    "year": lambda days: _months(days) // 12 + 1970,
    "isoyear": lambda days: _months(_thursday(days)) // 12 + 1970,
    "months": _months,
    "seconds": lambda days: _ticks(days, 1),
    "start of year": lambda days: _first_day(days, 12),
    "start of quarter": lambda days: _first_day(days, 3),
    "start of month": lambda days: _first_day(days, 1),
    "start of week": lambda days: _thursday(days) - 3,
    "start of day": np.floor,
    "start of hour": lambda days: _ticks(days, 3600) * 3600 / SECONDS_PER_DAY,
    "start of minute": lambda days: _ticks(days, 60) * 60 / SECONDS_PER_DAY,
    "band": lambda value, *edges: np.where(np.isnan(value), np.nan, np.searchsorted(np.array(edges), value)),
}
"""These never fall as an argument rises. A band's edges are ascending constants, each the last value of its band."""


class Cycle(NamedTuple):
    """A part of a date, which rises from `first` to at most `last` while `period` stays the same."""

    part: Callable[[Floats], Floats]
    period: Callable[[Floats], Floats]
    first: int
    last: int


CYCLES = {
    "quarter": Cycle(lambda days: _months(days) % 12 // 3 + 1, _RISING["year"], 1, 4),
    "month": Cycle(lambda days: _months(days) % 12 + 1, _RISING["year"], 1, 12),
    "week": Cycle(lambda days: (_thursday(days) - _first_day(_thursday(days), 12)) // 7 + 1, _RISING["isoyear"], 1, 53),
    "day": Cycle(lambda days: np.floor(days) - _first_day(days, 1) + 1, _months, 1, 31),
    "dayofyear": Cycle(lambda days: np.floor(days) - _first_day(days, 12) + 1, _RISING["year"], 1, 366),
    "dayofweek": Cycle(lambda days: np.floor(days + 4) % 7, lambda days: (days + 4) // 7, 0, 6),
    "isodow": Cycle(lambda days: np.floor(days + 3) % 7 + 1, _thursday, 1, 7),
    "hour": Cycle(lambda days: _ticks(days, 3600) % 24, np.floor, 0, 23),
    "minute": Cycle(lambda days: _ticks(days, 60) % 60, lambda days: _ticks(days, 3600), 0, 59),
    "second": Cycle(lambda days: _ticks(days, 1) % 60, lambda days: _ticks(days, 60), 0, 59),
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_RISING,
    **{name: cycle.part for name, cycle in CYCLES.items()},
    "-": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "power": lambda base, power: np.where(np.isnan(base + power), np.nan, np.power(base, power)),
    "sqrt": np.sqrt,
    "ln": np.log,
    "log": lambda base, value: np.log10(value) / np.log10(base),
    "abs": np.abs,
    "round": rounded,
    "least": _of_all(np.fmin),
    "greatest": _of_all(np.fmax),
    "coalesce": _of_all(lambda first, second: np.where(np.isnan(first), second, first)),
    "nullif": lambda value, other: np.where(value == other, np.nan, value),
}


def applied(name: str, arguments: Sequence[Span]) -> Span:
    """The function's range. It is exact wherever each argument has one value."""
    exact = Span.exactly(FUNCTIONS[name](*(each.low for each in arguments)))
    if all(each.low is each.high for each in arguments):
        return exact
    points = (np.isnan(each.low) | ((each.low == each.high) & ~each.may_be_blank) for each in arguments)
    is_point = functools.reduce(np.logical_and, points)
    ranged = _skipping_blanks(name, arguments) if name in _SKIP_BLANKS else _blank_with_any(name, arguments)
    return Span(*(np.where(is_point, one, many) for one, many in zip(exact, ranged, strict=True)))


_SKIP_BLANKS = ("least", "greatest", "coalesce", "nullif")


def _skipping_blanks(name: str, arguments: Sequence[Span]) -> Span:
    def both(a: Span, b: Span) -> Span:
        if name == "nullif":
            return Span(a.low, a.high, a.may_be_blank | ((a.low <= b.high) & (b.low <= a.high)))
        pick = FUNCTIONS[name]
        low, high = pick(a.low, b.low), pick(a.high, b.high)
        for absent, other in ((a, b), (b, a)):
            low = np.where(absent.may_be_blank, np.fmin(low, other.low), low)
            high = np.where(absent.may_be_blank, np.fmax(high, other.high), high)
        return Span(low, high, a.may_be_blank & b.may_be_blank)

    return functools.reduce(both, arguments)


def _blank_with_any(name: str, arguments: Sequence[Span]) -> Span:
    low, high = _ends(name, *arguments)
    # An end that is NaN, such as infinity less infinity, proves nothing.
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    surely = functools.reduce(np.logical_or, (np.isnan(each.low) for each in arguments))
    maybe = functools.reduce(np.logical_or, (each.may_be_blank for each in arguments), ~np.isfinite(high - low))
    if name == "sqrt":
        maybe = maybe | (arguments[0].low < 0)
    if name == "%":
        maybe = maybe | _holds_zero(arguments[1])
    return Span(np.where(surely, np.nan, low), np.where(surely, np.nan, high), maybe)


def _ends(name: str, *arguments: Span) -> tuple[Any, Any]:
    function, (a, *others) = FUNCTIONS[name], arguments
    if name in _RISING or (name == "round" and not others):
        return function(*(each.low for each in arguments)), function(*(each.high for each in arguments))
    if name in CYCLES:
        part, period, first, last = CYCLES[name]
        within = period(a.low) == period(a.high)
        return np.where(within, part(a.low), first), np.where(within, part(a.high), last)
    if name == "-":
        return -a.high, -a.low
    if name == "abs":
        return np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high)
    if not others:  # sqrt and ln
        return function(np.maximum(a.low, 0)), function(a.high)
    [b] = others
    corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high, is_fixed = functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners), b.low == b.high
    # Where the function is monotone in each argument, its ends are at the corners.
    if name == "%":
        monotone = is_fixed & (np.trunc(a.low / b.low) == np.trunc(a.high / b.low)) & (corners[0] <= corners[2])
        size = np.maximum(-b.low, b.high)
        return np.where(monotone, low, -size * (a.low < 0)), np.where(monotone, high, size * (a.high > 0))
    if name == "power":
        is_whole = is_fixed & (b.low % 1 == 0)
        low = np.where(is_whole & (b.low > 0) & _holds_zero(a), np.minimum(low, 0), low)
        monotone = (a.low > 0) | ((a.low == 0) & (b.low > 0)) | (is_whole & ((b.low >= 0) | (a.high < 0)))
    elif name == "log":
        monotone = (a.low > 1) & (b.low >= 0)
    else:
        monotone = {"*": np.True_, "/": ~_holds_zero(b), "round": is_fixed}[name]
    return np.where(monotone, low, -np.inf), np.where(monotone, high, np.inf)


def _holds_zero(span: Span) -> NDArray[np.bool_]:
    return (span.low <= 0) & (span.high >= 0)
