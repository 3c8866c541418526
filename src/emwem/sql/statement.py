"""A parsed SELECT, and the simple queries that its limits rest on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from emwem.sql import tree
from emwem.sql.condition import Condition
from emwem.sql.formula import Formula

Function = Literal["count", "sum", "avg", "var_samp", "var_pop", "quantile_cont", "quantile_disc"]


@dataclass(frozen=True)
class Query:
    """One count, sum or mean of a value that each row has by itself. Rows whose value is blank are skipped."""

    aggregate: Literal["count", "sum", "avg"]
    value: Formula | None
    """None for count(*)."""
    groups: tuple[Formula, ...]
    where: Condition | None


@dataclass(frozen=True)
class Aggregate:
    function: Function
    value: Formula | None
    groups: tuple[Formula, ...]
    """The statement's, or some of them for a total OVER several groups."""
    where: Condition | None
    filters: tuple[tree.Node, ...] = ()
    """Its own conditions, beside the statement's `where`."""
    share: float = 0.0
    """Of a quantile. The least value is that at 0, and the greatest that at 1."""
    distinct: str | None = None
    """Of a count, the column of IDs whose distinct values are counted in place of the rows."""

    @property
    def condition(self) -> Condition | None:
        if not self.filters:
            return self.where
        return Condition(tree.And((self.where.root, *self.filters) if self.where else self.filters), "")


class Naming(NamedTuple):
    """What a query on linked tables may name beside their columns."""

    synonyms: Mapping[str, str]
    """For each TABLE.COLUMN, the column."""
    keys: Mapping[str, bool]
    """The columns of IDs that count(DISTINCT ...) takes, and whether each repeats."""


class Output(NamedTuple):
    name: str
    """The name after AS, or else the text as typed."""
    formula: Formula
    bounded_as: Formula
    """The same value, with each share of count(*) as one mean, which has narrower limits than its two parts give."""


class Key(NamedTuple):
    """Of ORDER BY."""

    formula: Formula
    descending: bool
    blanks_first: bool


@dataclass(frozen=True, eq=False)
class Statement:
    """`outputs`, `having` and `order` have a row for each group, whose columns are the keys of `parts`."""

    groups: dict[str, Formula]
    """By their names in the answer."""
    where: Condition | None
    parts: dict[str, Formula | Aggregate]
    outputs: tuple[Output, ...]
    having: Condition | None
    order: tuple[Key, ...]
    offset: int
    limit: int | None
    unpublished: tuple[str, ...]
    """A message for each label or pattern that may match rows whose labels were pooled."""

    def aggregates(self, formula: Formula) -> dict[str, Aggregate]:
        parts = {column.name: self.parts[column.name] for column in tree.columns_in(formula.root)}
        return {name: part for name, part in parts.items() if isinstance(part, Aggregate)}
