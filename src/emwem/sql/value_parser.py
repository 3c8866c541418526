"""The values and conditions that only a query may have: functions of labels and dates, casts and patterns."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from emwem._checks import nearest
from emwem.errors import RefusedError
from emwem.sql import date_parts, tree
from emwem.sql.formula import Formula
from emwem.sql.formula_parser import Reader, Typed, branches_of, called, shared_sort
from emwem.sql.names import find_label, sql_label, sql_name
from emwem.sql.operands import Scope, bare, days_in, days_since_1970, deeper, number, seconds_in, shown
from emwem.sql.parser import label_in, negated
from emwem.sql.syntax import AGGREGATES, DATE_FUNCTIONS, DATE_PARTS, QUERY_FORM, TEXT_FUNCTIONS, TEXT_TESTS
from emwem.sql.tree import Call, Constant, Expression

Coder = Callable[[str, bool], int]
"""The number that a label is to give. The flag marks a pooled label, whose text means nothing."""

_ORDERS: dict[type, tuple[tree.Operator, bool]] = {
    **{exp.EQ: ("=", False), exp.LT: ("<", False), exp.LTE: ("<=", False)},
    **{exp.GT: ("<", True), exp.GTE: ("<=", True)},
}
"""Each comparison's operator, and whether its sides change places."""
_LINEAR = (exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Paren, exp.Neg, exp.Add, exp.Sub, exp.Null)
_MAX_NODES_READ = 30_000
_EVERY = 10**9
"""More characters than any label has."""


class ValueReader(Reader):
    forms = QUERY_FORM

    def __init__(
        self, scope: Scope, labels: Mapping[str, Collection[str]], pooled: Mapping[str, Mapping[str, str]]
    ) -> None:
        super().__init__(replace(scope, further=self._further), labels)
        self._pooled, self._budget = pooled, _MAX_NODES_READ
        self.unpublished: dict[str, None] = {}

    def formula(self, node: exp.Expression) -> Formula:
        """A value to group by, which may be a label."""
        self._charge(node := bare(node))
        if column := self.scope.column(node):
            return Formula.of(column, "category" if column.kind == "category" else self.read(node, 0).sort)
        if written := self._written(node, 0):
            return replace(Formula.of(written[0], "date"), format=written[1])
        if not self.is_text(node):
            return self.number(node)
        seen: dict[str, int] = {}
        self._text(node, lambda label, _: seen.setdefault(label, 0), 0)
        places = {label: at for at, label in enumerate(sorted(seen))}
        root = self._text(node, lambda label, _: places[label], 0)
        return replace(Formula.of(root, "category"), labels=tuple(places))

    def number(self, node: exp.Expression) -> Formula:
        value, sort = self.read(node, 0)
        if sort == "category":
            raise RefusedError(f"`{shown(node)}` gives labels, where numbers or dates are needed.")
        return Formula.of(value, "number" if sort == "null" else sort)

    def read(self, node: exp.Expression, depth: int) -> Typed:
        node = _as_case(bare(node))
        (name, arguments), column = called(node), self.scope.column(node)
        if column and column.kind == "id":
            raise RefusedError(f"Column {sql_name(column.name)} holds made-up IDs. Only count and IS NULL can use it.")
        if column and column.kind == "boolean":
            return Typed(column, "boolean")
        if name in AGGREGATES or isinstance(node, exp.Window | exp.Filter | exp.WithinGroup):
            raise RefusedError(f"`{shown(node)}` is not supported here. Aggregates go in SELECT, HAVING or ORDER BY.")
        if name in TEXT_TESTS or isinstance(node, exp.Escape):
            return Typed(tree.truth_of(self.test(node, depth)), "boolean")
        if name in (*TEXT_FUNCTIONS, "strftime", "dayname", "monthname"):
            raise RefusedError(
                f"`{shown(node)}` gives text, which is not supported here. Group by it, or test it with =."
            )
        if name in (*DATE_PARTS, *DATE_FUNCTIONS):
            return date_parts.call(node, name, arguments, lambda each: self._beside(each, "date", deeper(depth)))
        match node:
            case exp.IntDiv():
                quotient = exp.Div(this=node.this.copy(), expression=node.expression.copy())
                return Typed(Call("trunc", (self.read(quotient, depth).value,)), "number")
            case exp.Interval():
                return Typed(Constant(float(days_in(node))), "number")
            case exp.Cast():
                return self._cast(node, deeper(depth))
        found = super().read(node, depth)
        if isinstance(node, exp.Add | exp.Sub):
            kinds = {column.kind for column in self.scope.columns_under(node)}
            in_days = found.sort == "date" or node.find(exp.Interval)
            if in_days and kinds & {"time", "duration"}:
                raise RefusedError(
                    f"`{shown(node)}` mixes days and seconds. Beside a time or a duration, give seconds."
                )
        return found

    def _charge(self, *nodes: exp.Expression) -> None:
        """BETWEEN, IN and CASE read a value several times, so nested ones would otherwise multiply without end."""
        self._budget -= sum(1 for node in nodes for _ in node.walk())
        if self._budget < 0:
            raise RefusedError("The query is too involved. Shorten its lists, or split it into several.")

    def _cast(self, node: exp.Cast, depth: int) -> Typed:
        to = node.to
        wanted = "date" if to.is_type("date", "timestamp", "datetime") else "time" if to.is_type("time") else "number"
        value, sort = self._beside(node.this, wanted, depth)
        if to.is_type("boolean") and sort in ("boolean", "number", "unknown"):
            return Typed(tree.truth_of(tree.Not(tree.Holds(value, "=", Constant(0)))), "boolean")
        if to.is_type("boolean", "text", "varchar") or {"boolean": "number"}.get(sort, sort) not in (
            wanted,
            "unknown",
            "null",
        ):
            raise RefusedError(f"`{shown(node)}` is not supported. Cast among numbers, or a datetime to a date.")
        if to.is_type("date"):
            value = Call("start of day", (value,))
        elif to.is_type("int", "bigint", "smallint") and sort != "boolean":
            value = Call("nearest even", (value,))
        elif to.is_type("decimal") and len(to.expressions) == 2:
            value = Call("round", (value, Constant(float(number(to.expressions[1].name)))))
        return Typed(value, wanted)

    def _beside(self, node: exp.Expression, sort: str, depth: int) -> Typed:
        """The value, with quoted text read as a constant of this sort."""
        if not (node := bare(node)).is_string:
            return self.read(node, depth)
        if sort == "unknown":
            return Typed(Constant(0), sort)
        is_clock = sort == "time" or ":" in node.name
        read = days_since_1970 if sort == "date" else seconds_in if is_clock else number
        return Typed(Constant(float(read(node.name))), sort)

    def _alike(self, nodes: list[exp.Expression], depth: int) -> list[Typed]:
        found = {at: self.read(node, depth) for at, node in enumerate(nodes) if not bare(node).is_string}
        sorts = {part.sort for part in found.values()}
        if sort := next((each for each in ("unknown", "date", "time") if each in sorts), None):
            return [found.get(at) or self._beside(node, sort, depth) for at, node in enumerate(nodes)]
        parts = [found.get(at) or self.read(node, depth) for at, node in enumerate(nodes)]
        return [
            part._replace(sort="number") if part.sort == "boolean" and "number" in sorts else part for part in parts
        ]

    def _written(self, node: exp.Expression, depth: int) -> tuple[Expression, str] | None:
        return date_parts.written(bare(node), lambda each: self._beside(each, "date", deeper(depth)))

    def is_text(self, node: exp.Expression, depth: int = 0) -> bool:
        node, depth = _as_case(bare(node)), deeper(depth)
        name, arguments = called(node)
        if column := self.scope.column(node):
            return column.kind == "category"
        if name not in ("coalesce", "nullif") and not isinstance(node, exp.Case):
            return node.is_string or name in TEXT_FUNCTIONS or _is_cast_to_text(node)
        results = [bare(each) for each in (branches_of(node)[1] if isinstance(node, exp.Case) else arguments)]
        known = [each for each in results if not isinstance(each, exp.Null) and not self._is_unknown(each)]
        return bool(known) and all(self.is_text(each, depth) for each in known)

    def _is_unknown(self, node: exp.Expression) -> bool:
        return (column := self.scope.column(node)) is not None and column.kind == "unknown"

    def _text(self, node: exp.Expression, code: Coder, depth: int, read: int = 0) -> Expression:
        """A value that is a label, with `code` applied to each label that it can be.

        `code` looks at the first `read` characters, which a pooled label may hide. At 0 it takes labels whole.
        """
        node, depth = _as_case(bare(node)), deeper(depth)
        (name, arguments), column = called(node), self.scope.column(node)
        if column and column.kind in ("category", "unknown"):
            labels, pooled = tuple(self._labels.get(column.name, ())), self._pooled.get(column.name, {})
            known = {label: prefix for label, prefix in pooled.items() if 0 < read <= len(prefix)}
            values = tuple(code(known.get(label, label), label in pooled and label not in known) for label in labels)
            doubtful = (label for label in pooled if read and label not in known)
            return tree.Recoded(column, labels, values, (*doubtful, tree.UNKNOWN_LABEL))
        if node.is_string:
            return Constant(code(node.name, False))
        if isinstance(node, exp.Null):
            return tree.NULL
        if _is_cast_to_text(node):
            return self._text(node.this, code, depth, read)
        if isinstance(node, exp.Case):
            tests, results = branches_of(node)
            checked = [*(self.test(test, depth) for test in tests), tree.ALWAYS]
            return tree.Case(tuple(zip(checked, (self._text(e, code, depth, read) for e in results), strict=True)))
        if name == "coalesce" and arguments:
            return Call(name, tuple(self._text(each, code, depth, read) for each in arguments))
        if name == "nullif" and len(arguments) == 2:
            same = self.test(exp.EQ(this=arguments[0].copy(), expression=arguments[1].copy()), depth)
            return tree.Case(((same, tree.NULL), (tree.ALWAYS, self._text(arguments[0], code, depth, read))))
        if name in TEXT_FUNCTIONS and arguments:
            change, reach = _text_function(node, name, arguments[1:])
            inner = arguments[0]
            return self._text(
                inner, lambda label, pool: code(label if pool else change(label), pool), depth, reach or read
            )
        raise RefusedError(f"`{shown(node)}` is not a label. Patterns and text functions are for categories.")

    def _further(self, node: exp.Expression, depth: int) -> tree.Node | None:
        name, arguments = called(node)
        match node:
            case exp.Like() | exp.ILike() | exp.Escape():
                like, escape = (node.this, node.expression.name) if isinstance(node, exp.Escape) else (node, "")
                found = self._like(like.this, _pattern(like.expression, escape), isinstance(like, exp.ILike), depth)
                return negated(found) if like.args.get("negate") else found
            case exp.Anonymous() if name in TEXT_TESTS and len(arguments) == 2 and arguments[1].is_string:
                literal = re.sub(r"([%_\\])", r"\\\1", arguments[1].name)
                pattern = "%" * (name != "starts_with") + literal + "%" * (name != "ends_with")
                return self._like(arguments[0], pattern, False, depth)
            case exp.Is() if isinstance(node.expression, exp.Null) and not self.scope.column(node.this):
                blank = tree.is_null(self.formula(node.this).root)
                return negated(blank) if node.args.get("negate") else blank
            case exp.NEQ():
                equal = self._compared(node.this, "=", node.expression, depth)
                return equal and negated(equal)
            case exp.EQ() | exp.LT() | exp.LTE() | exp.GT() | exp.GTE():
                operator, swapped = _ORDERS[type(node)]
                left, right = (node.expression, node.this) if swapped else (node.this, node.expression)
                return self._compared(left, operator, right, depth)
            case exp.Between() if not all(map(_is_linear, node.iter_expressions())):
                above = exp.LTE(this=node.args["low"].copy(), expression=node.this.copy())
                below = exp.LTE(this=node.this.copy(), expression=node.args["high"].copy())
                return tree.And((self.test(above, depth), self.test(below, depth)))
            case exp.In() if not _is_linear(node.this) or any(self._is_pooled(node.this, e) for e in node.expressions):
                if not node.expressions:
                    return None
                tests = (exp.EQ(this=node.this.copy(), expression=each.copy()) for each in node.expressions)
                return tree.Or(tuple(self.test(test, depth) for test in tests))
            case exp.Anonymous() | exp.Case() | exp.Cast():
                value, sort = self.read(node, depth)
                if sort not in ("boolean", "unknown"):
                    raise RefusedError(f"`{shown(node)}` is not true or false by itself. Compare it with a value.")
                return tree.Holds(value, "=", Constant(1))
        return None

    def _compared(
        self, left: exp.Expression, operator: tree.Operator, right: exp.Expression, depth: int
    ) -> tree.Node | None:
        pairs = ((bare(left), bare(right)), (bare(right), bare(left)))
        is_pooled = operator == "=" and any(self._is_pooled(*pair) for pair in pairs)
        if _is_linear(left) and _is_linear(right) and not is_pooled:
            return None
        self._charge(left, right)
        for at, (value, other) in enumerate(pairs):
            if other.is_string and (written := self._written(value, depth)):
                sides = (written[0], date_parts.parsed(other.name, written[1]))
                return tree.Holds(sides[at], operator, sides[1 - at])
            if operator == "=" and (label := label_in(other)) is not None and self.is_text(value):
                return self._equal(value, label, depth)
        first, second = self._alike([left, right], depth)
        for at, (side, _) in enumerate(pairs):
            if side.is_string and (sort := (first, second)[1 - at].sort) in ("number", "boolean"):
                constant = self._beside(side, sort, depth)
                first, second = (first, constant) if at else (constant, second)
        if shared_sort(exp.EQ(this=left.copy(), expression=right.copy()), [first, second]) == "category":
            raise RefusedError(f"Labels have no order. Test `{shown(left)}` with =, IN or LIKE.")
        return tree.Holds(first.value, operator, second.value)

    def _is_pooled(self, node: exp.Expression, other: exp.Expression) -> bool:
        """Whether a column with pooled labels is compared with a label that it does not publish."""
        column, label = self.scope.column(node), label_in(other)
        if column is None or not label or not self._pooled.get(column.name):
            return False
        try:
            find_label(label, self._labels[column.name], column.name)
        except RefusedError:
            return not any(label.casefold() == each.casefold() for each in self._labels[column.name])
        return False

    def _like(self, node: exp.Expression, pattern: str, any_case: bool, depth: int) -> tree.Node:
        def code(label: str, _: bool) -> int:
            return int(pc.match_like(pa.scalar(label), pattern, ignore_case=any_case).as_py())

        start = re.split(r"[%_\\]", pattern)[0]
        root = self._text(node, code, depth, max(len(start), 1) if pattern == start + "%" else _EVERY)
        return self._doubting(node, root, start, f"may match {sql_label(pattern)}.")

    def _equal(self, node: exp.Expression, label: str, depth: int) -> tree.Node:
        root = self._text(node, lambda each, _: int(each == label), depth)
        parts = list(tree.walk(root))
        recoded = [part for part in parts if isinstance(part, tree.Recoded)]
        if isinstance(root, tree.Case) or any(1 in part.values for part in recoded) or Constant(1) in parts:
            return self._doubting(node, root, label, f"may give {sql_label(label)}.")
        meant = nearest(label, [each for part in recoded for each in part.labels])
        hint = f" The nearest published label is {sql_label(meant)}." if meant else ""
        root = self._text(node, lambda *_: 0, depth, _EVERY)
        return self._doubting(node, root, label, f"{sql_label(label)} is among them if it occurs.{hint}")

    def _doubting(self, node: exp.Expression, root: Expression, start: str, doubt: str) -> tree.Node:
        """The test that `root` is 1, which needs a label with this `start`. Pooled labels that may pass are noted."""
        if (column := self.scope.column(node)) and isinstance(root, tree.Recoded):
            prefixes, start = self._pooled.get(column.name, {}), start.casefold()
            starts = ((label, prefixes.get(label, "").casefold()) for label in root.doubtful)
            root = replace(
                root, doubtful=tuple(label for label, own in starts if own[: len(start)] == start[: len(own)])
            )
        for part in tree.walk(root):
            if isinstance(part, tree.Recoded) and len(part.doubtful) > 1:
                name, pool = sql_name(part.column.name), sql_label(part.doubtful[0])
                message = (
                    f"Rare labels of {name} were pooled as {pool}, and {doubt} Only the limits allow for their rows."
                )
                self.unpublished[message] = None
        return tree.Holds(root, "=", Constant(1))


def _is_linear(node: exp.Expression) -> bool:
    """Whether a rule could have this value."""

    def is_whole(each: object) -> bool:
        return isinstance(each, exp.Interval) or (isinstance(each, exp.Cast) and each.this.is_string)

    for each in node.walk(prune=is_whole):
        if isinstance(each, exp.Mul | exp.Div):
            if each.expression.find(exp.Column) and (isinstance(each, exp.Div) or each.this.find(exp.Column)):
                return False
        elif not isinstance(each, _LINEAR) and not is_whole(each):
            return False
    return True


def _is_cast_to_text(node: exp.Expression) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type("text", "varchar")


def _as_case(node: exp.Expression) -> exp.Expression:
    name, arguments = called(node)
    if name not in ("if", "iif") or len(arguments) != 3:
        return node
    test, then, otherwise = (each.copy() for each in arguments)
    return exp.Case(ifs=[exp.If(this=test, true=then)], default=otherwise)


def _pattern(node: exp.Expression, escape: str) -> str:
    """The pattern with a backslash as its escape."""
    if not node.is_string or len(escape) > 1:
        raise RefusedError("LIKE takes a pattern in 'single quotes', such as 'A%', and ESCAPE takes one character.")
    escaped = rf"{re.escape(escape)}(.)|" if escape else "(?!)()|"
    return re.sub(escaped + r"\\", lambda found: "\\" + (found[1] or "\\"), node.name)


def _text_function(
    node: exp.Expression, name: str, arguments: list[exp.Expression]
) -> tuple[Callable[[str], str], int]:
    """The function, and how many leading characters it reads. That is 0 if it only respells a label."""
    whole = [
        int(each.name) for each in arguments if isinstance(each, exp.Literal) and re.fullmatch(r"\d{1,8}", each.name)
    ]
    match name if len(whole) == len(arguments) else "", whole:
        case "lower" | "upper" | "trim", []:
            return {"lower": str.lower, "upper": str.upper, "trim": lambda text: text.strip(" ")}[name], 0
        case "left", [length]:
            return lambda text: text[:length], length
        case "right", [length]:
            return lambda text: text[max(len(text) - length, 0) :], _EVERY
        case "substr" | "substring", [first, *length] if len(length) < 2:
            end = max(first - 1 + length[0], 0) if length else _EVERY
            return lambda text: text[max(first - 1, 0) : end], end
    raise RefusedError(
        f"`{shown(node)}` is not supported. Positions and lengths are whole numbers, as in left(code, 3)."
    )
