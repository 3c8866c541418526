"""Turns a query's date functions into those of `sql.functions`."""

import datetime as dt
import re
from collections.abc import Callable

from sqlglot import exp

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.formula_parser import Typed, called
from emwem.sql.functions import CYCLES, FUNCTIONS
from emwem.sql.names import sql_label
from emwem.sql.operands import SECONDS, shown
from emwem.sql.tree import Call, Constant, Expression

Read = Callable[[exp.Expression], Typed]

EPOCH = dt.datetime(1970, 1, 1)
_SYNONYMS = {"dow": "dayofweek", "weekday": "dayofweek", "doy": "dayofyear", "dayofmonth": "day", "epoch": "seconds"}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_FIELDS = {"Y": "year", **dict.fromkeys("mbB", "month"), "d": "day", "H": "hour", "M": "minute"}
_FIELDS |= dict.fromkeys("waA", "dayofweek")
_NESTED = ["year", "month", "day", "hour", "minute"]
_DAYS_OF = {"month": (31, -31), "day": (1, -1), "dayofweek": (1, 3), "hour": (1 / 24, 1e-6)}
"""A slope and an intercept that turn a part into a moment of 1970 which has that part."""


def call(node: exp.Expression, name: str, arguments: list[exp.Expression], read: Read) -> Typed:
    if name in ("extract", "date_part", "datepart") and len(arguments) == 2:
        name, arguments = _unit(arguments[0]), arguments[1:]
    name = _SYNONYMS.get(name, name)
    match name, arguments:
        case "date", [date]:
            return Typed(Call("start of day", (_days(date, read),)), "date")
        case "date_trunc" | "datetrunc", [unit, date] if f"start of {_unit(unit)}" in FUNCTIONS:
            return Typed(Call(f"start of {_unit(unit)}", (_days(date, read),)), "date")
        case "date_diff" | "datediff", [unit, start, end] if _unit(unit) in (*_MONTHS, *SECONDS):
            return Typed(_difference(_unit(unit), _days(start, read), _days(end, read)), "number")
        case "hour" | "minute" | "second", [time] if (found := read(time)).sort == "time":
            return Typed(Call(name, (_over(found.value, tree.SECONDS_PER_DAY),)), "number")
        case _, [date] if name in (*CYCLES, "year", "isoyear", "seconds"):
            return Typed(Call(name, (_days(date, read),)), "number")
    raise RefusedError(
        f"`{shown(node)}` is not supported. Write year(d), extract(month FROM d), date_trunc('week', d) or "
        "date_diff('day', earlier, later)."
    )


def _unit(node: exp.Expression) -> str:
    return node.name.lower().removesuffix("s")


def _days(node: exp.Expression, read: Read) -> Expression:
    value, sort = read(node)
    if sort not in ("date", "unknown"):
        raise RefusedError(f"`{shown(node)}` is not a date, so it has no parts.")
    return value


def _over(value: Expression, divisor: int) -> Expression:
    return Call("/", (value, Constant(divisor)))


def _difference(unit: str, start: Expression, end: Expression) -> Expression:
    """The number of the unit's boundaries between two dates. Weeks are whole runs of seven days."""

    def count(date: Expression) -> Expression:
        if unit in ("day", "week"):
            return date if isinstance(date, tree.Column) and date.kind == "date" else Call("floor", (date,))
        name, length = ("months", _MONTHS[unit]) if unit in _MONTHS else ("seconds", SECONDS[unit])
        return Call("floor", (_over(Call(name, (date,)), length),))

    difference = Call("+", (count(end), Call("-", (count(start),))))
    return Call("trunc", (_over(difference, 7),)) if unit == "week" else difference


def written(node: exp.Expression, read: Read) -> tuple[Expression, str] | None:
    """For a date as text: one moment for each text, which is written as that text, and the format. Else None."""
    match called(node):
        case "dayname" | "monthname" as name, [date]:
            form = "%A" if name == "dayname" else "%B"
        case "strftime", [first, second] if first.is_string != second.is_string:
            date, form = (second, first.name) if first.is_string else (first, second.name)
        case _:
            return None
    parts = {_FIELDS.get(letter, "") for letter in re.findall(r"%(.?)", form, re.DOTALL)}
    if parts and parts == set(_NESTED[: len(parts)]) and form.isprintable():
        return Call(f"start of {_NESTED[len(parts) - 1]}", (_days(date, read),)), form
    if len(parts) == 1 and (part := parts.pop()) in _DAYS_OF and form.isprintable():
        slope, intercept = map(Constant, _DAYS_OF[part])
        return Call("+", (Call("*", (Call(part, (_days(date, read),)), slope)), intercept)), form
    raise RefusedError(f"The format {sql_label(form)} is not supported. Write '%Y-%m', or one of %Y %m %B %d %A %w %H.")


def parsed(text: str, form: str) -> Constant:
    """The moment that `written` gives for this text."""
    parts = {_FIELDS[letter] for letter in re.findall(r"%(.)", form)}
    try:
        if "year" in parts:
            return Constant((dt.datetime.strptime(text, form) - EPOCH) / dt.timedelta(days=1))
        (slope, intercept), cycle = _DAYS_OF[part := parts.pop()], CYCLES[part]
        days = [value * slope + intercept for value in range(cycle.first, cycle.last + 1)]
        return Constant(days[[(EPOCH + dt.timedelta(day)).strftime(form) for day in days].index(text)])
    except (ValueError, re.error):
        raise RefusedError(f"No date is written {sql_label(text)} in the format {sql_label(form)}.") from None
