"""The two sides of a comparison: names, constants and sums, with their types checked."""

import datetime
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Literal

import numpy as np
from sqlglot import exp

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.names import TRUTH_WORDS, clock_seconds, find_column, shortened, sql_label, sql_name
from emwem.sql.statement import Naming
from emwem.sql.syntax import CONDITION_FORMS, MAX_NESTING, TOO_DEEP

Sort = Literal["number", "moment", "duration", "unknown"]

_SORTS: dict[str, Sort] = {
    **dict.fromkeys(("date", "datetime", "time"), "moment"),
    "duration": "duration",
    "unknown": "unknown",
}
_CALENDARS, _CLOCKS = frozenset(("date", "datetime")), frozenset(("time", "duration"))
_PERIOD = re.compile(r"(\d{4})(?:[-/]?(0[1-9]|1[0-2])|[- ]?[Qq]([1-4]))", re.ASCII)
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": tree.SECONDS_PER_DAY, "week": 7 * tree.SECONDS_PER_DAY}
_TRUTHS = {word: truth for pair in TRUTH_WORDS for truth, word in enumerate(pair)}
_MAX_EXPONENT = 300
# One level of parentheses can hold an OR, an AND and a NOT.
_MAX_DEPTH = 4 * MAX_NESTING


def deeper(depth: int) -> int:
    if depth >= _MAX_DEPTH:
        raise RefusedError(TOO_DEEP)
    return depth + 1


def bare(node: exp.Expression) -> exp.Expression:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def shown(node: exp.Expression) -> str:
    """The node as SQL, for a message."""
    if isinstance(node, exp.Column):
        return ".".join(sql_name(part.name) for part in node.parts)
    try:
        return shortened(re.sub(r'"([^\W\d]\w*)"', r"\1", node.sql(normalize_functions="lower")))
    except RecursionError:
        raise RefusedError(TOO_DEEP) from None


@dataclass(frozen=True)
class Scope:
    kinds: Mapping[str, str]
    table: str = ""
    further: Callable[[exp.Expression, int], tree.Node | None] | None = None
    """Reads the conditions that only a query may have, and gives None for the others."""
    naming: Naming = field(default_factory=lambda: Naming({}, {}))

    def column(self, node: exp.Expression) -> tree.Column | None:
        """The column that `node` names, or None if it is anything but a name."""
        node = bare(node)
        if not isinstance(node, exp.Column):
            return None
        parts = [part.name for part in node.parts]
        if len(parts) > 1 and parts[0].casefold() == self.table.casefold() and ".".join(parts) not in self.kinds:
            del parts[0]
        synonyms = self.naming.synonyms
        name = find_column(".".join(parts), {**self.kinds, **synonyms} if synonyms else self.kinds)
        name = name if name in self.kinds else synonyms[name]
        if self.kinds[name] == "weight":
            raise RefusedError(
                f"Column {sql_name(name)} holds the weights, which every answer uses already. For the population, "
                "write count(*), and for a total, sum() of the column alone."
            )
        if self.kinds[name] == "computed":
            raise RefusedError(
                f"Column {sql_name(name)} is computed, so the model knows nothing of it. Use the columns that it is "
                "worked out from, or look at the synthetic rows."
            )
        return tree.Column(name, self.kinds[name])

    def columns_under(self, *nodes: exp.Expression) -> tuple[tree.Column, ...]:
        found = (self.column(each) for node in nodes for each in node.find_all(exp.Column, bfs=False))
        return tuple(dict.fromkeys(column for column in found if column))


@dataclass(frozen=True)
class _Operand:
    value: tree.Term | Fraction
    """A term, or a constant. Constants stay exact while they are folded, so that 0.1 + 0.2 is 0.3."""
    sort: Sort

    @property
    def term(self) -> tree.Term:
        return tree.Constant(tree.plain_number(self.value)) if isinstance(self.value, Fraction) else self.value

    def scaled(self, factor: Fraction | int, divisor: Fraction | int = 1) -> "_Operand":
        if isinstance(self.value, Fraction):
            return _Operand(_in_range(self.value * factor / divisor), self.sort)
        if factor == divisor:
            return self
        return _Operand(tree.Scaled(self.value, float(factor), float(divisor)), self.sort)


class Sides:
    """Reads one comparison. Its times are in seconds if a column has a clock, and otherwise in days."""

    def __init__(self, scope: Scope, left: exp.Expression, right: exp.Expression) -> None:
        self._scope, self._left, self._right = scope, left, right
        self.columns = scope.columns_under(left, right)
        self._kinds = {column.kind for column in self.columns}
        self._per_day = tree.SECONDS_PER_DAY if self._kinds & {"datetime", *_CLOCKS} else 1
        self._only_clocks = bool(self._kinds & _CLOCKS) and not self._kinds & _CALENDARS
        if "time" in self._kinds and not self._only_clocks:
            raise RefusedError(
                f"Cannot compare {shown(left)} with {shown(right)}: a time of day has no date. Test each by itself."
            )

    def terms(self, depth: int) -> tuple[tree.Term, tree.Term]:
        left, right = self._read(self._left, depth), self._read(self._right, depth)
        if "time" in self._kinds:  # By itself, '13:45' is a time of day beside one, and otherwise a span.
            left = replace(left, sort=right.sort) if bare(self._left).is_string else left
            right = replace(right, sort=left.sort) if bare(self._right).is_string else right
        if "unknown" not in self._kinds and (left.sort == "moment") != (right.sort == "moment"):
            if self._only_clocks:
                raise RefusedError(
                    f"Cannot compare {shown(self._left)} with {shown(self._right)}: only one of them is a time of day. "
                    "Write a time as '13:45', or subtract two times to get a span."
                )
            raise RefusedError(
                f"Cannot compare {shown(self._left)} with {shown(self._right)}: only one of them is a date. "
                "Write a date as '2020-01-31', or subtract two dates to get days."
            )
        return self._beside(left, right).term, self._beside(right, left).term

    def _beside(self, operand: _Operand, other: _Operand) -> _Operand:
        """`operand` in the units of `other`: a plain number counts days beside a date, and else seconds."""
        counts_days = operand.sort == "number" and other.sort != "number" and not self._only_clocks
        return operand.scaled(self._per_day) if counts_days else operand

    def _read(self, node: exp.Expression, depth: int) -> _Operand:
        node, depth = bare(node), deeper(depth)
        if column := self._scope.column(node):
            if column.kind == "id":
                raise RefusedError(f"Column {sql_name(column.name)} holds made-up IDs. Only IS NULL can test it.")
            operand = _Operand(column, _SORTS.get(column.kind, "number"))
            return operand.scaled(self._per_day) if column.kind == "date" else operand
        match node:
            case exp.Literal():
                return self._text(node.name) if node.is_string else _Operand(number(node.name), "number")
            case exp.Boolean():
                return _Operand(Fraction(node.this), "number")
            case exp.Cast() if node.this.is_string and "unknown" in self._kinds and node.is_type("time"):
                return _Operand(seconds_in(node.this.name), "unknown")
            case exp.Cast() if node.this.is_string:
                if node.is_type("time") != self._only_clocks:
                    raise RefusedError(f"`{shown(node)}` does not suit the columns beside it. Write just its 'text'.")
                if self._only_clocks:
                    return _Operand(seconds_in(node.this.name), "moment")
                days = days_since_1970(node.this.name)
                return _Operand((Fraction(days // 1) if node.is_type("date") else days) * self._per_day, "moment")
            case exp.Interval():
                return _Operand(days_in(node), "duration").scaled(self._per_day)
            case exp.Neg():
                return self._product(node, self._read(node.this, depth), _Operand(Fraction(-1), "number"))
            case exp.Mul() | exp.Div():
                return self._product(node, self._read(node.this, depth), self._read(node.expression, depth))
            case exp.Add() | exp.Sub():
                return self._sum(node, depth)
            case exp.Null():
                raise RefusedError("A comparison with NULL is never true. Write column IS NULL or column IS NOT NULL.")
        raise RefusedError(f"`{shown(node)}` is not supported as a value. {CONDITION_FORMS}")

    def _text(self, text: str) -> _Operand:
        """Quoted text as a constant of the type of the columns beside it."""
        if "unknown" in self._kinds:
            return _Operand(Fraction(1), "unknown")
        if self._only_clocks or ("duration" in self._kinds and clock_seconds(text) is not None):
            return _Operand(seconds_in(text), "duration")
        if self._kinds & _CALENDARS:
            return _Operand(days_since_1970(text) * self._per_day, "moment")
        if self._kinds == {"boolean"}:
            if (truth := _TRUTHS.get(text.strip().lower())) is None:
                name = sql_name(self.columns[0].name)
                raise RefusedError(
                    f"Column {name} is true or false, never {sql_label(text)}. Write {name} or NOT {name}."
                )
            return _Operand(Fraction(truth), "number")
        try:
            return _Operand(number(text), "number")
        except RefusedError:
            if not self.columns:
                raise RefusedError(
                    f'{sql_label(text)} is compared with no column. A column\'s name goes bare or in "double quotes".'
                ) from None
            name = sql_name(self.columns[0].name)
            if "category" in self._kinds:
                raise RefusedError(f"Labels have no order or sum. Write {name} IN ({sql_label(text)}, ...).") from None
            raise RefusedError(
                f"Column {name} holds numbers, and {sql_label(text)} is not one. Give a number."
            ) from None

    def _product(self, node: exp.Expression, left: _Operand, right: _Operand) -> _Operand:
        if isinstance(node, exp.Mul) and isinstance(left.value, Fraction) and left.sort == "number":
            left, right = (
                (right, left) if right.sort != "number" or isinstance(right.value, tree.Term) else (left, right)
            )
        if "moment" in (left.sort, right.sort):
            raise RefusedError(f"`{shown(node)}` scales a date. Subtract two dates first, which gives days.")
        if not isinstance(right.value, Fraction) or right.sort == "duration":
            raise RefusedError(
                f"`{shown(node)}` is not supported: multiply and divide by numbers only. "
                "For a / b <= 2 write a <= 2 * b."
            )
        if not isinstance(node, exp.Div):
            return left.scaled(right.value)
        if right.value == 0:
            raise RefusedError(f"`{shown(node)}` divides by zero. Change the divisor.")
        return left.scaled(1, right.value)

    def _sum(self, whole: exp.Expression, depth: int) -> _Operand:
        # A long sum is a deep tree in sqlglot, so follow its left edge in a loop.
        node, steps = whole, []
        while isinstance(node, exp.Add | exp.Sub):
            steps.append((-1 if isinstance(node, exp.Sub) else 1, self._read(node.expression, depth)))
            node = node.this
        steps = [(1, self._read(node, depth)), *reversed(steps)]
        sorts = {operand.sort for _, operand in steps}
        moments = sum(sign for sign, operand in steps if operand.sort == "moment")
        if moments not in (0, 1) and "unknown" not in self._kinds:
            raise RefusedError(f"`{shown(whole)}` is not a date or a span. Subtract two dates, or add days to one.")
        sort: Sort = "number" if sorts == {"number"} else "moment" if moments else "duration"
        total = _Operand(Fraction(0), "unknown" if "unknown" in sorts else sort)
        parts = [self._beside(operand, total).scaled(sign) for sign, operand in steps]
        constants = [part.value for part in parts if isinstance(part.value, Fraction)]
        if len(constants) == len(parts):
            return _Operand(_in_range(sum(constants, Fraction(0))), total.sort)
        return _Operand(tree.Sum(tuple(part.term for part in parts)), total.sort)


def days_in(node: exp.Interval) -> Fraction:
    seconds = SECONDS.get(node.text("unit").lower().removesuffix("s"))
    if seconds is None or not isinstance(node.this, exp.Literal):
        raise RefusedError("An INTERVAL counts weeks, days, hours, minutes or seconds, as in INTERVAL '30 days'.")
    return _in_range(number(node.this.name) * seconds / tree.SECONDS_PER_DAY)


def number(text: str) -> Fraction:
    try:
        value = Decimal(text)
    except InvalidOperation:
        value = Decimal("NaN")
    if not value.is_finite() or abs(value.adjusted()) > _MAX_EXPONENT or len(text) > _MAX_EXPONENT:
        raise RefusedError(f"Cannot use {shortened(text)} as a number. Write one like -12.5, below 1e{_MAX_EXPONENT}.")
    return Fraction(value)


def _in_range(value: Fraction) -> Fraction:
    if value and not 10.0**-_MAX_EXPONENT <= abs(value) < 10 ** (_MAX_EXPONENT + 1):
        raise RefusedError(f"Constants must stay between 1e-{_MAX_EXPONENT} and 1e{_MAX_EXPONENT} in size.")
    return value


def seconds_in(text: str) -> Fraction:
    if (seconds := clock_seconds(text)) is None:
        raise RefusedError(f"{sql_label(text)} is not a time or a duration. Write '13:45', '1:45 PM' or '0:50:49'.")
    return seconds


def period_in(node: exp.Expression, column: tree.Column) -> tuple[int, int] | None:
    """If `node` is a month or a quarter, as in '2023-06': its start and that of the next, in the column's units."""
    node = bare(node)
    if not isinstance(node, exp.Literal) or not (found := _PERIOD.fullmatch(node.name.strip())):
        return None
    year, month, quarter = found.groups()
    first, length = (int(month) - 1, 1) if month else (3 * int(quarter) - 3, 3)
    months = np.datetime64(year, "M") + np.array([first, first + length]).astype("timedelta64[M]")
    start, after = months.astype("datetime64[D]" if column.kind == "date" else "datetime64[s]").astype(int).tolist()
    return start, after


def days_since_1970(text: str) -> Fraction:
    try:
        moment = datetime.datetime.fromisoformat(text.strip())
    except ValueError:
        raise RefusedError(f"{sql_label(text)} is not a date. Write '2020-01-31' or '2020-01-31 14:30:00'.") from None
    since = moment - datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC if moment.tzinfo else None)
    return Fraction(since // datetime.timedelta(microseconds=1), tree.SECONDS_PER_DAY * 10**6)
