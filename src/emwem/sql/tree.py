"""The nodes of a parsed condition or formula.

Every value but a label is a number: a boolean is 0 or 1, a date is days since 1970, a datetime is seconds since 1970,
and a time or a duration is seconds. Arithmetic keeps the order in which it was written, so that it rounds as a
database's doubles do.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeAlias

SECONDS_PER_DAY = 86_400
UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

Operator: TypeAlias = Literal["<", "<=", "="]
UNKNOWN_LABEL = "\0"
"""Stands for a label that noise hid."""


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
class Call:
    name: str
    """A key of `functions.FUNCTIONS`."""
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Case:
    branches: tuple[tuple["Node", "Expression"], ...]
    """The first whose condition is true gives the value. With none, it is blank."""


@dataclass(frozen=True)
class Recoded:
    """A number for each of a category's labels. Any other label gives a blank."""

    column: Column
    labels: tuple[str, ...]
    values: tuple[int, ...]
    doubtful: tuple[str, ...]
    """Labels that stand for unpublished ones, whose rows may truly have any value. UNKNOWN_LABEL is last."""


Expression: TypeAlias = Column | Constant | Call | Case | Recoded
"""Unlike a term, it need not be linear, and it counts a datetime in days."""


@dataclass(frozen=True)
class Holds:
    """A comparison of expressions. Only queries have these."""

    left: Expression
    operator: Operator
    right: Expression


@dataclass(frozen=True)
class IsNull:
    value: Expression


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


Node: TypeAlias = Compare | Holds | HasLabel | SameLabel | IsBlank | IsNull | Undecided | Not | IsTrue | And | Or
Item: TypeAlias = Node | Term | Expression

ALWAYS, NULL = And(()), Case(())


def walk(item: Item) -> Iterator[Item]:
    """`item` and everything under it."""
    yield item
    match item:
        case Compare(left, _, right) | Holds(left, _, right) | SameLabel(left, right):
            yield from walk(left)
            yield from walk(right)
        case (
            HasLabel(child)
            | IsBlank(child)
            | IsNull(child)
            | Not(child)
            | IsTrue(child)
            | Scaled(child)
            | Recoded(child)
        ):
            yield from walk(child)
        case Undecided(children) | And(children) | Or(children) | Sum(children) | Call(_, children):
            for each in children:
                yield from walk(each)
        case Case(branches):
            for test, value in branches:
                yield from walk(test)
                yield from walk(value)


def columns_in(item: Item) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(each for each in walk(item) if isinstance(each, Column)))


def rewritten(item: Any, replacement: Callable[[Any], object]) -> Any:
    """A tree in which each outermost item that has a `replacement` is replaced."""
    if isinstance(item, tuple):
        return tuple(rewritten(each, replacement) for each in item)
    if not dataclasses.is_dataclass(item) or isinstance(item, type):
        return item
    return replacement(item) or type(item)(*(rewritten(each, replacement) for each in vars(item).values()))


def as_published(item: Any) -> Any:
    """The tree with pooled labels taken at their word, so that each row has one outcome."""
    return rewritten(item, lambda each: isinstance(each, Recoded) and dataclasses.replace(each, doubtful=()))


def with_ids_filled(item: Any) -> Any:
    return rewritten(item, lambda each: isinstance(each, IsBlank) and each.column.kind == "id" and Or(()))


def is_null(value: Expression) -> Node:
    return IsBlank(value) if isinstance(value, Column) else IsNull(value)


def truth_of(test: Node) -> Case:
    return Case(((test, Constant(1)), (Not(test), Constant(0))))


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
