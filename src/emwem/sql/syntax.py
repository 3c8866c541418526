"""Parses text into sqlglot's tree.

Tokens are screened first, and sqlglot's parser sees only those of the SQL that we support. That keeps it from the
corners of its grammar where it backtracks for minutes or logs warnings, and lets a column be called `order` or `end`.
"""

import re
from collections.abc import Collection

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, TokenError

from emwem.errors import RefusedError
from emwem.sql.names import shortened

_MAX_CHARACTERS = 100_000
MAX_NESTING = 24

CONDITION_FORMS = "Use =, <>, <, <=, >, >=, IN, BETWEEN or IS NULL on columns and constants, joined by AND, OR and NOT."
QUERY_FORM = (
    "The supported form is SELECT [groups,] count(*) | count(column) | sum(column) | avg(column) "
    "FROM t [WHERE ...] [GROUP BY groups]."
)
_FUNCTIONS = (
    *("power", "sqrt", "exp", "ln", "log10", "abs", "round", "floor", "ceil"),
    *("least", "greatest", "coalesce", "nullif", "year", "month"),
)
FORMULA_FORMS = f"A formula has columns, numbers, + - * / %, CASE WHEN, and {', '.join(_FUNCTIONS)}."
TOO_DEEP = f"The SQL is nested too deeply (the limit is {MAX_NESTING} levels). Flatten it, or split it into several."

_SIGNS = {"(", ")", ",", ".", "+", "-", "*", "/", "=", "==", "<>", "!=", "<", "<=", ">", ">="}
_CONDITION_WORDS = {"AND", "OR", "NOT", "IN", "BETWEEN", "IS", "NULL", "TRUE", "FALSE"}
_QUERY_WORDS = _CONDITION_WORDS | {"SELECT", "FROM", "WHERE", "GROUP BY", "AS"}
_CASE_WORDS = {"CASE", "WHEN", "THEN", "ELSE", "END"}
_CALLED = {*map(str.upper, _FUNCTIONS), "POW", "CEILING", "LOG"}
_AGGREGATES = {"COUNT", "SUM", "AVG"}
_LITERALS = (TokenType.STRING, TokenType.NUMBER)
_REMEDIES = {
    word: remedy
    for words, remedy in {
        "LIKE|ILIKE|GLOB|REGEXP|SIMILAR TO": "List the labels: column IN ('a', 'b').",
        "ORDER BY|LIMIT|OFFSET|HAVING": "Leave it out, and sort or filter the answer's rows afterwards.",
        "DISTINCT": "GROUP BY the column with count(*) to see its values.",
        "JOIN|UNION|INTERSECT|EXCEPT|WITH|;": "Ask one query of the one table at a time.",
        "CASE|IF": "For 'if A then B' write NOT (A) OR (B).",
        "MIN|MAX|MEDIAN|STDDEV|VARIANCE": "GROUP BY the column with count(*) to see how it is spread.",
        "MEAN|AVERAGE": "Write avg(column).",
        "YEAR|MONTH|EXTRACT|DATE_TRUNC": "Give a range: column BETWEEN '2020-01-01' AND '2020-12-31'.",
        "DATEDIFF|DATE_DIFF": "Subtract the dates, which gives days: later - earlier <= 30.",
        "CAST|::": "Constants take the column's type by themselves: column >= '2020-01-31'.",
        "COALESCE|IFNULL|ISNULL": "Test for blanks with column IS NULL.",
        "LOWER|UPPER": "Labels match in any letter case: column = 'label'.",
        "ABS": "Write x BETWEEN -limit AND limit.",
        "&|&&": "Write AND.",
        "!|~": "Write NOT.",
        "`|[": 'Put an odd column name in "double quotes", and a list in parentheses.',
    }.items()
    for word in words.split("|")
}


def parse(text: str, columns: Collection[str], *, query: bool, formula: bool = False) -> exp.Expression:
    forms = QUERY_FORM if query else FORMULA_FORMS if formula else CONDITION_FORMS
    if not isinstance(text, str):
        raise RefusedError(f"SQL must be text, not {type(text).__name__}. {forms}")
    if len(text) > _MAX_CHARACTERS:
        raise RefusedError(f"The SQL has {len(text):,} characters, and the limit is {_MAX_CHARACTERS:,}. Shorten it.")
    dialect = Dialect()
    try:
        tokens = dialect.tokenize(text)
    except TokenError:
        raise RefusedError(f"A quote or comment is left open in: {shortened(text)}") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise RefusedError(f"The SQL is empty. {forms}")
    _screen(tokens, {name.upper() for name in columns}, query, formula, forms)
    try:
        parsed = dialect.parser().parse(tokens, text)[0]
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise RefusedError(TOO_DEEP) from None
        near = error.errors[0].get("highlight") if error.errors else None
        raise _unreadable(near or text, forms) from None
    except RecursionError:
        raise RefusedError(TOO_DEEP) from None
    if not isinstance(parsed, exp.Expression):
        raise _unreadable(text, forms)
    return parsed


def _unreadable(near: str, forms: str) -> RefusedError:
    return RefusedError(
        f"Cannot read the SQL near `{shortened(near)}`. {forms} "
        "Labels and dates go in 'single quotes', and odd column names in \"double quotes\"."
    )


def _screen(tokens: list[Token], columns: set[str], query: bool, formula: bool, forms: str) -> None:
    """Refuse what is unsupported, and turn every word that is not one of our keywords into a plain name."""
    keywords = _QUERY_WORDS if query else _CONDITION_WORDS
    if formula:  # Without a CASE, a column may be called `end`.
        has_case = any(token.token_type == TokenType.WHEN for token in tokens)
        keywords = keywords | {"%"} | (_CASE_WORDS if has_case else set())
    depth = 0
    kinds = [None, *(token.token_type for token in tokens), None]
    for token, before, after in zip(tokens, kinds, kinds[2:], strict=False):
        kind, word = token.token_type, token.text.upper()
        depth += (kind == TokenType.L_PAREN) - (kind == TokenType.R_PAREN)
        if depth > MAX_NESTING:
            raise RefusedError(TOO_DEEP)
        if _is_slip(before, kind, after):
            raise _unreadable(token.text, forms)
        if kind in _LITERALS or kind == TokenType.IDENTIFIER:
            continue
        if kind == TokenType.SELECT and before is not None:
            raise RefusedError(f"Subqueries are not supported. {forms}")
        if (
            word in _SIGNS
            or word in keywords
            or (word in ("DATE", "TIME", "TIMESTAMP") and after == TokenType.STRING)
            or (word == "INTERVAL" and after in _LITERALS)
            or (word == "ALL" and before == TokenType.GROUP_BY and word not in columns)
            or (word in _AGGREGATES and query and after == TokenType.L_PAREN and depth == 0)
            or (word in _CALLED and formula and after == TokenType.L_PAREN)
        ):
            continue
        is_name = word in columns or word not in _REMEDIES or before in (TokenType.ALIAS, TokenType.FROM)
        is_name |= word in ("MONTH", "YEAR") and before in _LITERALS  # An interval's unit, with a refusal of its own.
        if not is_name or after == TokenType.L_PAREN or not re.fullmatch(r"[^\x00-/:-@\[-^`{-\x7f]+", word):
            remedy = forms if formula else _REMEDIES.get(word, forms)
            raise RefusedError(f"`{shortened(token.text)}` is not supported. {remedy}")
        token.token_type = TokenType.IDENTIFIER


def _is_slip(before: TokenType | None, kind: TokenType, after: TokenType | None) -> bool:
    """Whether the token is a slip that sqlglot would mend by guessing, as in `IN (1,,2)` or `BETWEEN 1 2`."""
    ends = (None, TokenType.COMMA, TokenType.R_PAREN, TokenType.FROM)
    if kind in (TokenType.COMMA, TokenType.PLUS):
        return after in ends or (kind == TokenType.COMMA and before == TokenType.L_PAREN)
    if kind in (TokenType.GROUP_BY, TokenType.ALIAS):
        return after in ends
    if kind == TokenType.IDENTIFIER:
        return after == TokenType.L_PAREN
    return kind in _LITERALS and after in _LITERALS
