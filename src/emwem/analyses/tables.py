"""Named queries: their checks before spending, and their answers as tables with margins."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from emwem.errors import RefusedError
from emwem.queries import Answer, Answerer
from emwem.queries.question import read_statement
from emwem.schema import Codebook, Schema
from emwem.sql import Statement, parse_statement, tree
from emwem.sql.names import shortened
from emwem.sql.statement import Aggregate

Table = tuple[list[str], list[list[Any]]]
"""A header, and rows of JSON values."""

_MAX_CUBE = 3
"""With more groups, the margins are those that leave out one group, or keep one at most."""
_MARGIN = "(all)"


def check_query(text: str, schema: Schema, weight: str | None = None) -> Statement:
    """Refuse what the header and the declarations already rule out. The schema is one from `Schema.for_table`."""
    kinds = {name: "computed" if spec.computed else spec.kind or "unknown" for name, spec in schema.columns.items()}
    labels = {name: spec.values for name, spec in schema.columns.items() if spec.kind == "category" and spec.values}
    try:
        statement = parse_statement(text, kinds | ({weight: "weight"} if weight else {}), labels)
    except RefusedError as error:
        raise RefusedError(f"In the analysis {shortened(text)!r}: {error}") from None
    if not any(statement.aggregates(output.formula) for output in statement.outputs):
        raise RefusedError(f"The analysis {shortened(text)!r} has nothing to measure. Add count(*), or a mean.")
    return statement


def check_left_out(text: str, codebook: Codebook) -> None:
    """Refuse a query for the first column that it names and discovery left out."""
    kinds = dict.fromkeys((*codebook.left_out, *codebook.names), "unknown")
    for name, reason in codebook.left_out.items():
        try:
            parse_statement(text, {other: kind for other, kind in kinds.items() if other != name})
        except RefusedError:
            parse_statement(text, kinds)
            raise RefusedError(f"Column {name!r} was left out of the release: {reason}") from None


def tables_of(texts: Sequence[str], answerer: Answerer) -> Iterator[Table]:
    """Each query's answer, and after it those of its margins, in which a group that is summed over reads "(all)"."""
    known: dict[object, Answer] = {}
    for text in texts:
        statement = read_statement(text, answerer.rows.codebook)
        answers = [answerer.answer(statement)]
        for margin in _margins(statement):
            # Official tables share most of their margins.
            key = frozenset(margin.groups.items()), margin.where, tuple(margin.parts.items()), margin.outputs
            answers.append(known[key] if key in known else known.setdefault(key, answerer.answer(margin)))
        entries = [entry for answer in answers for entry in answer]
        header = list(dict.fromkeys(key for entry in entries for key in entry)) or [*statement.groups, "estimate"]
        groups, mark = header[: len(statement.groups)], _MARGIN
        while any(entry.get(name) == mark for entry in answers[0] for name in groups):
            mark = f"({mark})"
        yield header, [[entry.get(key, mark if key in groups else None) for key in header] for entry in entries]


def _margins(statement: Statement) -> Iterator[Statement]:
    """None where the answer's own rows are chosen, or its values rest on each other or on their groups."""
    names, groups = list(statement.groups), tuple(statement.groups.values())
    used = {column.name for output in statement.outputs for each in output[1:] for column in tree.columns_in(each.root)}
    parts = {name: part for name, part in statement.parts.items() if name in used and isinstance(part, Aggregate)}
    is_whole = statement.having is None and statement.limit is None and not statement.offset
    if not is_whole or len(parts) < len(used) or any(set(part.groups) != set(groups) for part in parts.values()):
        return
    for size in reversed(range(len(names))):
        for kept in (
            itertools.combinations(names, size) if len(names) <= _MAX_CUBE or size in (0, 1, len(names) - 1) else ()
        ):
            own = {name: statement.groups[name] for name in kept}
            narrowed = {name: replace(part, groups=tuple(own.values())) for name, part in parts.items()}
            yield replace(statement, groups=own, parts=dict(narrowed), order=())
