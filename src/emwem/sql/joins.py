"""Reads the FROM clause of a query on linked tables, and leaves a query of one table."""

import re
from itertools import pairwise
from typing import NamedTuple

from sqlglot import Token, TokenType
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import TokenError

from emwem.errors import RefusedError
from emwem.sql.names import shortened

_FORM = "Write FROM visits JOIN patients ON visits.patient = patients.id, or JOIN patients USING (id)."
_ENDS = {"WHERE", "GROUP BY", "HAVING", "ORDER BY", "LIMIT", "OFFSET", ";"}
_WORDS = {"JOIN", "INNER", "ON", "USING", "AS", "AND", "=", ".", ",", "(", ")"}
_OTHER_JOINS = {"LEFT", "RIGHT", "FULL", "OUTER", "CROSS", "NATURAL", "SEMI", "ANTI", "ASOF"}
# The clause is matched as a string with one character for each token, where n is any name.
_LETTERS = {"JOIN": "J", "INNER": "I", "ON": "O", "USING": "U", "AS": "A", "AND": "&"}
_TABLE = r"(?:n\.)?(?P<table>n)(?:A?(?P<alias>n))?"
_EQUAL = r"\(?((?:n\.)?n)=((?:n\.)?n)\)?"
_FIRST = re.compile(_TABLE)
_JOIN = re.compile(rf"I?J{_TABLE}(?:O(?P<on>\(?{_EQUAL}(?:&{_EQUAL})*\)?)|U\((?P<using>n(?:,n)*)\))")

Name = tuple[str, ...]
"""A column, perhaps after its table's alias."""


class Source(NamedTuple):
    table: str
    alias: str
    on: tuple[tuple[Name, Name], ...] = ()
    """The columns that are equal. One of USING stands for this table's, and for an earlier one's."""


def split_joins(text: str) -> tuple[str, list[Source]]:
    """The query with one table's name after FROM, and the tables that it named. None, if it has no FROM."""
    try:
        tokens = Dialect().tokenize(text)
    except TokenError:
        return text, []
    depth, start, stop = 0, 0, len(tokens)
    for at, token in enumerate(tokens):
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if not depth and not start and token.token_type == TokenType.FROM:
            start = at + 1
        elif not depth and start and _word(token) in _ENDS and _word(tokens[at - 1]) != ".":
            stop = at
            break
    if not 0 < start < stop:
        return text, []
    first, last = tokens[start].start, tokens[stop - 1].end + 1
    return f'{text[:first]}"#"{text[last:]}', _sources(tokens[start:stop], text[first:last])


def _word(token: Token) -> str:
    return "" if token.token_type in (TokenType.IDENTIFIER, TokenType.STRING) else token.text.upper()


def _sources(tokens: list[Token], typed: str) -> list[Source]:
    words = [_word(token) for token in tokens]
    for word, following in pairwise(words):
        if word in _OTHER_JOINS and following in ("JOIN", "OUTER"):
            raise RefusedError(f"{word} JOIN is not supported. For parents without children, ask two queries.")
    letters = "".join(_LETTERS.get(word, word) if word in _WORDS else "n" for word in words)

    def names(start: int, stop: int) -> Name:
        return tuple(tokens[at].text for at in range(start, stop) if letters[at] == "n")

    sources, at = list[Source](), 0
    while at < len(letters):
        if (found := (_JOIN if sources else _FIRST).match(letters, at)) is None:
            raise RefusedError(f"Cannot read the tables in `{shortened(typed)}`. {_FORM}")
        (table,), on, at = names(*found.span("table")), list[tuple[Name, Name]](), found.end()
        alias = (*names(*found.span("alias")), table)[0]
        if sources and found["on"]:
            equals = re.compile(_EQUAL).finditer(letters, *found.span("on"))
            on = [(names(*each.span(1)), names(*each.span(2))) for each in equals]
        elif sources:
            on = [((alias, column), (column,)) for column in names(*found.span("using"))]
        sources.append(Source(table, alias, tuple(on)))
    return sources
