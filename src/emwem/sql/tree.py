"""The nodes of a parsed condition.

Every value but a label is a number: a boolean is 0 or 1, a date is days since 1970, a datetime is seconds since 1970,
and a time or a duration is seconds. Arithmetic keeps the order in which it was written, so that it rounds as a
database's doubles do.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeAlias

SECONDS_PER_DAY = 86_400
UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

Operator: TypeAlias = Literal["<", "<=", "="]


@dataclass(frozen=True)
class Column:
    """A column's value. A category's label is read as a number, and is null if it is not one."""

    name: str
    kind: str


@dataclass(frozen=True)
class Constant:
    value: int | float


@dataclass(frozen=True)
class Scaled:
    term: "Term"
    factor: float
    divisor: float = 1.0


@dataclass(frozen=True)
class Sum:
    terms: tuple["Term", ...]


Term: TypeAlias = Column | Constant | Scaled | Sum


@dataclass(frozen=True)
class Compare:
    left: Term
    operator: Operator
    right: Term


@dataclass(frozen=True)
class HasLabel:
    column: Column
    labels: tuple[str, ...]


@dataclass(frozen=True)
class SameLabel:
    left: Column
    right: Column


@dataclass(frozen=True)
class IsBlank:
    column: Column


@dataclass(frozen=True)
class Undecided:
    """A comparison that involves a column of unknown kind. It may have any outcome."""

    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Not:
    part: "Node"


@dataclass(frozen=True)
class IsTrue:
    part: "Node"


@dataclass(frozen=True)
class And:
    """A conjunction, which is TRUE if it has no parts."""

    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Or:
    """A disjunction, which is FALSE if it has no parts."""

    parts: tuple["Node", ...]


Node: TypeAlias = Compare | HasLabel | SameLabel | IsBlank | Undecided | Not | IsTrue | And | Or


def walk(item: Node | Term) -> Iterator[Node | Term]:
    """`item` and everything under it."""
    yield item
    match item:
        case Compare(left, _, right) | SameLabel(left, right):
            yield from walk(left)
            yield from walk(right)
        case HasLabel(child, _) | IsBlank(child) | Not(child) | IsTrue(child) | Scaled(child):
            yield from walk(child)
        case Undecided(children) | And(children) | Or(children) | Sum(children):
            for each in children:
                yield from walk(each)


def columns_in(item: Node | Term) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(each for each in walk(item) if isinstance(each, Column)))


def number_in(label: object) -> float:
    """The finite number that a label stands for, or NaN."""
    text = str(label)
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) and "_" not in text else math.nan


def plain_number(value: Fraction) -> int | float:
    """An int if it is whole and fits 64 bits, else the nearest float."""
    return int(value) if value.denominator == 1 and abs(value) < 2**63 else float(value)
