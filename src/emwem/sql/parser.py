"""Turns sqlglot's tree of a condition into ours. Whatever is not recognised here is refused."""

import re
from collections.abc import Mapping

from sqlglot import exp

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.condition import Condition
from emwem.sql.names import sql_name
from emwem.sql.operands import Scope, Sides, bare, deeper, period_in, shown
from emwem.sql.syntax import CONDITION_FORMS, parse


def read_condition(text: str, kinds: Mapping[str, str]) -> Condition:
    return Condition(predicate(parse(text, kinds), Scope(kinds)), text)


def predicate(node: exp.Expression, scope: Scope, depth: int = 0) -> tree.Node:
    node, depth = bare(node), deeper(depth)
    if scope.further and (found := scope.further(node, depth)):
        return found
    if column := scope.column(node):
        if column.kind not in ("boolean", "unknown"):
            name = sql_name(column.name)
            raise RefusedError(f"Column {name} is not true or false by itself. Compare it, as in {name} = ...")
        return _compare(node, "=", exp.true(), scope, depth)
    match node:
        case exp.And() | exp.Or():
            parts = tuple(predicate(part, scope, depth) for part in _chain(node))
            return tree.And(parts) if isinstance(node, exp.And) else tree.Or(parts)
        case exp.Not():
            return negated(predicate(node.this, scope, depth))
        case exp.Boolean():
            return tree.And(()) if node.this else tree.Or(())
        case exp.EQ():
            return _compare(node.this, "=", node.expression, scope, depth)
        case exp.NEQ():
            return negated(_compare(node.this, "=", node.expression, scope, depth))
        case exp.LT() | exp.LTE():
            return _compare(node.this, "<" if isinstance(node, exp.LT) else "<=", node.expression, scope, depth)
        case exp.GT() | exp.GTE():
            return _compare(node.expression, "<" if isinstance(node, exp.GT) else "<=", node.this, scope, depth)
        case exp.Between():
            above = _compare(node.args["low"], "<=", node.this, scope, depth)
            return tree.And((above, _compare(node.this, "<=", node.args["high"], scope, depth)))
        case exp.In() if node.expressions:
            return _among(node, scope, depth)
        case exp.Is():
            test = _is(node, scope, depth)
            return negated(test) if node.args.get("negate") else test
    raise RefusedError(f"`{shown(node)}` is not a supported condition. {CONDITION_FORMS}")


def _chain(whole: exp.Expression) -> list[exp.Expression]:
    """The parts of `a AND b AND c`, which sqlglot nests as deep as it is long."""
    node, parts = whole, []
    while type(node) is type(whole):
        parts.append(node.expression)
        node = node.this
    return [node, *reversed(parts)]


def negated(node: tree.Node) -> tree.Node:
    """The node's negation, with NOT moved inwards where that uncovers an order or a conjunction."""
    match node:
        case tree.Not(part):
            return part
        case tree.Compare(left, "<" | "<=" as operator, right):
            return tree.Compare(right, "<=" if operator == "<" else "<", left)
        case tree.Or(parts):
            return tree.And(tuple(map(negated, parts)))
    return tree.Not(node)


def _is(node: exp.Is, scope: Scope, depth: int) -> tree.Node:
    if isinstance(node.expression, exp.Boolean):
        part = predicate(node.this, scope, depth)
        return tree.IsTrue(part if node.expression.this else negated(part))
    if isinstance(node.expression, exp.Null) and (column := scope.column(node.this)):
        return tree.IsBlank(column)
    raise RefusedError(f"`{shown(node)}` is not supported. Write column IS NULL, or compare with =.")


def _among(node: exp.In, scope: Scope, depth: int) -> tree.Node:
    if not isinstance(bare(node.this), exp.Column) and len(node.expressions) * len(list(node.this.walk())) > 10_000:
        raise RefusedError("This IN compares a long sum with a long list. Use BETWEEN, or shorten either.")
    parts = [_compare(node.this, "=", choice, scope, depth) for choice in node.expressions]
    tests = [part for part in parts if isinstance(part, tree.HasLabel)]
    if len(tests) == len(parts) and len({test.column for test in tests}) == 1:
        return tree.HasLabel(tests[0].column, tuple(label for test in tests for label in test.labels))
    return tree.Or(tuple(parts))


def _compare(
    left: exp.Expression, operator: tree.Operator, right: exp.Expression, scope: Scope, depth: int
) -> tree.Node:
    first, second = scope.column(left), scope.column(right)
    if operator == "=":
        if first and second and first.kind == second.kind == "category":
            return tree.SameLabel(first, second)
        for column, other in ((first, right), (second, left)):
            if column and column.kind == "category" and (label := label_in(other)) is not None:
                return tree.HasLabel(column, (label,))
    for column, other in ((first, right), (second, left)):
        if column and column.kind in ("date", "datetime") and (period := period_in(other, column)):
            return _in_period(column, operator, period, column_first=other is right)
    sides = Sides(scope, left, right)
    left_term, right_term = sides.terms(depth)
    if any(column.kind == "unknown" for column in sides.columns):
        return tree.Undecided(sides.columns)
    return tree.Compare(left_term, operator, right_term)


def _in_period(column: tree.Column, operator: tree.Operator, period: tuple[int, int], column_first: bool) -> tree.Node:
    """A comparison with a whole month or quarter, which `period` gives by its start and by that of the next."""
    start, after = map(tree.Constant, period)
    if operator == "=":
        return tree.And((tree.Compare(start, "<=", column), tree.Compare(column, "<", after)))
    if column_first:
        return tree.Compare(column, "<", start if operator == "<" else after)
    return tree.Compare(after if operator == "<" else start, "<=", column)


def label_in(node: exp.Expression) -> str | None:
    """The label that a constant stands for. A number keeps its leading zeros, and 3.0 is 3."""
    node = bare(node)
    if isinstance(node, exp.Boolean):
        return str(node.this).lower()
    sign, node = ("-", node.this) if isinstance(node, exp.Neg) else ("", node)
    if not isinstance(node, exp.Literal) or (sign and node.is_string):
        return None
    return node.name if node.is_string else sign + re.sub(r"\.0*$", "", node.name)
