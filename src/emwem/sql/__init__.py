"""The SQL of rules, conditions and queries, parsed into a small immutable tree. The text is never executed.

`kinds` maps each column to "category", "boolean", "integer", "number", "date", "datetime", "time", "duration", "id",
"computed" or "unknown". Of a comparison with an unknown column only the syntax and the names are checked: parse it
again once the kind is known.
"""

from collections.abc import Collection, Mapping

from emwem.sql.condition import Condition, Order, Query
from emwem.sql.formula import Formula
from emwem.sql.logic import Box, Outcomes
from emwem.sql.names import TRUTH_WORDS

__all__ = [
    "TRUTH_WORDS",
    "Box",
    "Condition",
    "Formula",
    "Order",
    "Outcomes",
    "Query",
    "parse_condition",
    "parse_formula",
    "parse_query",
]


def parse_condition(text: str, kinds: Mapping[str, str]) -> Condition:
    """Parse what may follow WHERE. Unsupported SQL, a type mismatch or an unknown column raises RefusedError."""
    from emwem.sql.parser import read_condition

    return read_condition(text, kinds)


def parse_formula(text: str, kinds: Mapping[str, str], labels: Mapping[str, Collection[str]]) -> Formula:
    """Parse a computed column's formula. A label that a column in `labels` lacks is refused."""
    from emwem.sql.formula_parser import read_formula

    return read_formula(text, kinds, labels)


def parse_query(text: str, kinds: Mapping[str, str]) -> Query:
    """Parse `SELECT [groups,] count(*) | count(c) | sum(c) | avg(c) [AS name] FROM t [WHERE ...] [GROUP BY ...]`."""
    from emwem.sql.parser import read_query

    return read_query(text, kinds)
