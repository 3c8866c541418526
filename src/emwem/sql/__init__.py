"""The SQL of rules, conditions and queries, parsed into a small immutable tree. The text is never executed.

`kinds` maps each column to "category", "boolean", "integer", "number", "date", "datetime", "time", "duration", "id",
"computed" or "unknown". Of a comparison with an unknown column only the syntax and the names are checked: parse it
again once the kind is known.
"""

from collections.abc import Collection, Mapping

from emwem.sql.condition import Condition, Order
from emwem.sql.formula import Formula
from emwem.sql.logic import Box, Outcomes
from emwem.sql.names import TRUTH_WORDS
from emwem.sql.statement import Naming, Query, Statement

__all__ = [
    "TRUTH_WORDS",
    "Box",
    "Condition",
    "Formula",
    "Order",
    "Outcomes",
    "Query",
    "Statement",
    "parse_condition",
    "parse_formula",
    "parse_statement",
]


def parse_condition(text: str, kinds: Mapping[str, str]) -> Condition:
    """Parse what may follow WHERE. Unsupported SQL, a type mismatch or an unknown column raises RefusedError."""
    from emwem.sql.parser import read_condition

    return read_condition(text, kinds)


def parse_formula(text: str, kinds: Mapping[str, str], labels: Mapping[str, Collection[str]]) -> Formula:
    """Parse a computed column's formula. A label that a column in `labels` lacks is refused."""
    from emwem.sql.formula_parser import read_formula

    return read_formula(text, kinds, labels)


def parse_statement(
    text: str,
    kinds: Mapping[str, str],
    labels: Mapping[str, Collection[str]] | None = None,
    pooled: Mapping[str, Mapping[str, str]] | None = None,
    naming: Naming | None = None,
) -> Statement:
    """Parse a SELECT. `labels` holds those of each category that are known.

    `pooled` holds those of them that stand for unpublished labels, each with the prefix that these share.
    """
    from emwem.sql.select_parser import read_statement

    return read_statement(text, kinds, labels or {}, pooled or {}, naming or Naming({}, {}))
