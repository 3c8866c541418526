"""Parses text into sqlglot's tree.

Tokens are screened first, and sqlglot's parser sees only those of the SQL that we support. That keeps it from the
corners of its grammar where it backtracks for minutes or logs warnings, and lets a column be called `order` or `end`.
"""

import re
from collections.abc import Collection
from typing import Literal

from sqlglot import Token, TokenType, exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, TokenError

from emwem._checks import nearest
from emwem.errors import RefusedError
from emwem.sql.names import shortened

_MAX_CHARACTERS = 100_000
MAX_NESTING = 24

CONDITION_FORMS = "Use =, <>, <, <=, >, >=, IN, BETWEEN or IS NULL on columns and constants, joined by AND, OR and NOT."
QUERY_FORM = (
    "The supported form is SELECT [groups,] aggregates FROM t [WHERE ...] [GROUP BY groups] [HAVING ...] "
    "[ORDER BY ...] [LIMIT n], with count, sum, avg, median, quantile, stddev, variance, min and max."
)
_FUNCTIONS = (
    *("power", "sqrt", "exp", "ln", "log10", "abs", "round", "floor", "ceil"),
    *("least", "greatest", "coalesce", "nullif", "year", "month"),
)
FORMULA_FORMS = f"A formula has columns, numbers, + - * / %, CASE WHEN, and {', '.join(_FUNCTIONS)}."
DISTINCT_REMEDY = "GROUP BY the column with count(*) to see its values."
TOO_DEEP = f"The SQL is nested too deeply (the limit is {MAX_NESTING} levels). Flatten it, or split it into several."

_SIGNS = {"(", ")", ",", ".", "+", "-", "*", "/", "=", "==", "<>", "!=", "<", "<=", ">", ">="}
_CONDITION_WORDS = {"AND", "OR", "NOT", "IN", "BETWEEN", "IS", "NULL", "TRUE", "FALSE"}
_QUERY_WORDS = _CONDITION_WORDS | {"SELECT", "FROM", "WHERE", "GROUP BY", "ORDER BY", "AS", "%", "::"}
_CASE_WORDS = {"CASE", "WHEN", "THEN", "ELSE", "END"}
_ENDING_WORDS = {"ASC", "DESC", "END"}
_FOLLOWING_WORDS = {
    *("LIKE", "ILIKE", "ESCAPE", "HAVING", "LIMIT", "OFFSET", "FILTER", "OVER", "WITHIN", "NULLS", "ASC", "DESC"),
}
"""Keywords where they follow a value. Anywhere else they are names."""
_WORD_PAIRS = {("WITHIN", "GROUP"), ("NULLS", "FIRST"), ("NULLS", "LAST"), ("(", "PARTITION BY")}
_CASTS = ("CAST", "TRY_CAST")
_TYPES = {
    *("INT", "INTEGER", "BIGINT", "SMALLINT", "DOUBLE", "DOUBLE PRECISION", "FLOAT", "REAL", "DECIMAL", "NUMERIC"),
    *("DATE", "TIMESTAMP", "DATETIME", "TIME", "BOOLEAN", "BOOL", "TEXT", "VARCHAR"),
}
_CALLED = {*_FUNCTIONS, "pow", "ceiling", "log"}
AGGREGATES = (
    *("count", "count_distinct", "count_if", "countif", "sum", "avg", "mean", "min", "max", "median"),
    *("quantile", "quantile_cont", "quantile_disc", "percentile_cont", "percentile_disc", "approx_quantile"),
    *("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"),
)
TEXT_FUNCTIONS = ("lower", "upper", "trim", "left", "right", "substr", "substring")
TEXT_TESTS = ("starts_with", "ends_with", "contains")
DATE_PARTS = (
    *("year", "quarter", "month", "week", "day", "dayofmonth", "dayofweek", "weekday", "isodow", "dayofyear"),
    *("isoyear", "hour", "minute", "second", "epoch"),
)
DATE_FUNCTIONS = ("extract", "date_part", "datepart", "date_trunc", "datetrunc", "date_diff", "datediff", "date")
_CALLED_IN_QUERIES = {
    *(*_CALLED, *AGGREGATES, *TEXT_FUNCTIONS, *TEXT_TESTS, *DATE_PARTS, *DATE_FUNCTIONS),
    *("strftime", "dayname", "monthname", "if", "iif", "ifnull", "trunc", "mod", "log2"),
}
_LITERALS = (TokenType.STRING, TokenType.NUMBER)
_VALUE_ENDS = (*_LITERALS, TokenType.IDENTIFIER, TokenType.R_PAREN, TokenType.NULL, TokenType.TRUE, TokenType.FALSE)
_REMEDIES = {
    word: remedy
    for words, remedy in {
        "LIKE|ILIKE|GLOB|REGEXP|SIMILAR TO": "List the labels: column IN ('a', 'b').",
        "ORDER BY|LIMIT|OFFSET|HAVING": "Leave it out.",
        "DISTINCT": DISTINCT_REMEDY,
        "JOIN|UNION|INTERSECT|EXCEPT|WITH|;": "Ask one query of the one table at a time.",
        "CASE|IF": "For 'if A then B' write NOT (A) OR (B).",
        "MODE": "GROUP BY the column, with ORDER BY count(*) DESC LIMIT 1.",
        "AVERAGE": "Write avg(column).",
        "CORR|COVAR_POP|COVAR_SAMP|REGR_SLOPE": "For a slope and its limits, use emwem regress.",
        "^|**": "Write power(x, 2).",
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


def parse(
    text: str, columns: Collection[str], form: Literal["condition", "formula", "query"] = "condition"
) -> exp.Expression:
    """A function's call comes back as `exp.Anonymous`, with its name in lower case."""
    forms = {"condition": CONDITION_FORMS, "formula": FORMULA_FORMS, "query": QUERY_FORM}[form]
    check_length(text, forms)
    dialect = Dialect()
    dialect.NULL_ORDERING = "nulls_are_last"
    try:
        tokens = dialect.tokenize(text)
    except TokenError:
        raise RefusedError(f"A quote or comment is left open in: {shortened(text)}") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise RefusedError(f"The SQL is empty. {forms}")
    tokens = _respelled(tokens) if form == "query" else tokens
    _screen(tokens, {name.upper() for name in columns}, form, forms)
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
    for call in parsed.find_all(exp.Anonymous):
        call.set("this", call.name.removeprefix("_"))
    if isinstance(parsed, exp.Select):
        parsed.meta["typed"] = _selected_texts(tokens, text)
    return parsed


def check_length(text: str, forms: str = QUERY_FORM) -> None:
    if not isinstance(text, str):
        raise RefusedError(f"SQL must be text, not {type(text).__name__}. {forms}")
    if len(text) > _MAX_CHARACTERS:
        raise RefusedError(f"The SQL has {len(text):,} characters, and the limit is {_MAX_CHARACTERS:,}. Shorten it.")


def _respelled(tokens: list[Token]) -> list[Token]:
    """Tokens with // as one operator, and with extract(year FROM d) and count(DISTINCT x) as plain calls."""
    kept: list[Token] = []
    for token in tokens:
        if kept and token.token_type == kept[-1].token_type == TokenType.SLASH and token.start == kept[-1].end + 1:
            kept[-1].token_type, kept[-1].text = TokenType.DIV, "/"
            continue
        if token.token_type == TokenType.DISTINCT and [each.text.upper() for each in kept[-2:]] == ["COUNT", "("]:
            kept[-2].text = "count_distinct"
            continue
        if token.token_type == TokenType.FROM and [each.text.upper() for each in kept[-3:-1]] == ["EXTRACT", "("]:
            kept[-1].token_type, token.token_type, token.text = TokenType.STRING, TokenType.COMMA, ","
        kept.append(token)
    return kept


def _selected_texts(tokens: list[Token], text: str) -> list[str]:
    """The items of the SELECT list, as they were typed."""
    found, depth, first = [], 0, 1
    for at, token in enumerate(tokens):
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if depth == 0 and token.token_type in (TokenType.COMMA, TokenType.FROM):
            found.append(" ".join(text[tokens[first].start : tokens[at - 1].end + 1].split()))
            first = at + 1
            if token.token_type == TokenType.FROM:
                break
    return found


def _unreadable(near: str, forms: str) -> RefusedError:
    return RefusedError(
        f"Cannot read the SQL near `{shortened(near)}`. {forms} "
        "Labels and dates go in 'single quotes', and odd column names in \"double quotes\"."
    )


def _screen(tokens: list[Token], columns: set[str], form: str, forms: str) -> None:
    """Refuse what is unsupported, and turn every word that is not one of our keywords into a plain name."""
    query = form == "query"
    keywords = _QUERY_WORDS if query else _CONDITION_WORDS
    functions = _CALLED_IN_QUERIES if query else _CALLED if form == "formula" else set()
    if form != "condition":  # Without a CASE, a column may be called `end`.
        has_case = any(token.token_type == TokenType.WHEN for token in tokens)
        keywords = keywords | {"%"} | (_CASE_WORDS if has_case else set())
    opened: list[str] = []  # The word before each open parenthesis.
    last, follows_value = "", False
    kinds = [None, *(token.token_type for token in tokens), None]
    for token, before, after in zip(tokens, kinds, kinds[2:], strict=False):
        kind, word = token.token_type, token.text.upper()
        opened = [*opened, last] if kind == TokenType.L_PAREN else opened[:-1] if kind == TokenType.R_PAREN else opened
        if len(opened) > MAX_NESTING:
            raise RefusedError(TOO_DEEP)
        if _is_slip(before, kind, after):
            raise _unreadable(token.text, forms)
        if kind == TokenType.SELECT and before is not None:
            raise RefusedError(f"Subqueries are not supported. {forms}")
        is_type = word in _TYPES and (last == "::" or (last == "AS" and bool(opened) and opened[-1] in _CASTS))
        is_all = word == "ALL" and before == TokenType.GROUP_BY and word not in columns
        if kind in _LITERALS or kind == TokenType.IDENTIFIER:
            word = ""
        elif (
            word in _SIGNS
            or (word in keywords and (word != "END" or follows_value))
            or (word in ("DATE", "TIME", "TIMESTAMP") and after == TokenType.STRING)
            or (word == "INTERVAL" and after in _LITERALS)
            or is_all
            or (query and (is_type or (last, word) in _WORD_PAIRS or (word in _FOLLOWING_WORDS and follows_value)))
            or (query and word in _CASTS and after == TokenType.L_PAREN)
        ):
            pass
        elif word.lower() in functions and after == TokenType.L_PAREN:
            # Under a name that sqlglot does not know, it leaves the arguments as they are.
            token.token_type, token.text = TokenType.VAR, "_" + word.lower()
        else:
            is_name = word in columns or word not in _REMEDIES or before in (TokenType.ALIAS, TokenType.FROM)
            is_name |= word in ("MONTH", "YEAR") and before in _LITERALS  # An interval's unit has its own refusal.
            is_name |= query and word.lower() in functions  # An alias, or the name of a date's part.
            if not is_name or after == TokenType.L_PAREN or not re.fullmatch(r"[^\x00-/:-@\[-^`{-\x7f]+", word):
                meant = nearest(word.lower(), functions) if query and after == TokenType.L_PAREN else None
                remedy = (
                    forms if form == "formula" else _REMEDIES.get(word, f"The nearest is {meant}." if meant else forms)
                )
                raise RefusedError(f"`{shortened(token.text)}` is not supported. {remedy}")
            token.token_type, word = TokenType.IDENTIFIER, ""
        ends_value = token.token_type in _VALUE_ENDS or word in _ENDING_WORDS or is_type or is_all or last == "NULLS"
        last, follows_value = word, ends_value or (follows_value and word == "NOT")


def _is_slip(before: TokenType | None, kind: TokenType, after: TokenType | None) -> bool:
    """Whether the token is a slip that sqlglot would mend by guessing, as in `IN (1,,2)` or `BETWEEN 1 2`."""
    ends = (None, TokenType.COMMA, TokenType.R_PAREN, TokenType.FROM)
    if kind in (TokenType.COMMA, TokenType.PLUS):
        return after in ends or (kind == TokenType.COMMA and before == TokenType.L_PAREN)
    if kind in (TokenType.GROUP_BY, TokenType.ORDER_BY, TokenType.ALIAS):
        return after in ends
    if kind == TokenType.IDENTIFIER:
        return after == TokenType.L_PAREN
    return kind in _LITERALS and after in _LITERALS
