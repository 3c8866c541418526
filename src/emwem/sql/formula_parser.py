"""Turns sqlglot's tree of a formula into ours, and checks its types. Whatever is not recognised here is refused."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlglot import exp

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.condition import Condition
from emwem.sql.formula import Call, Case, Expression, Formula
from emwem.sql.names import sql_name
from emwem.sql.operands import Scope, bare, days_since_1970, deeper, number, shown
from emwem.sql.parser import predicate
from emwem.sql.syntax import FORMULA_FORMS, parse

_SORTS = {"date": "date", "datetime": "date", "time": "time", "unknown": "unknown"}
_OF_NUMBERS: dict[type, tuple[str, tuple[int, ...]]] = {
    exp.Neg: ("-", (1,)),
    exp.Mul: ("*", (2,)),
    exp.Div: ("/", (2,)),
    exp.Mod: ("%", (2,)),
    exp.Pow: ("power", (2,)),
    exp.Sqrt: ("sqrt", (1,)),
    exp.Exp: ("exp", (1,)),
    exp.Ln: ("ln", (1,)),
    exp.Log: ("log", (2,)),
    exp.Abs: ("abs", (1,)),
    exp.Round: ("round", (1, 2)),
    exp.Floor: ("floor", (1,)),
    exp.Ceil: ("ceil", (1,)),
}
"""Each function's name, and how many arguments it may have."""
_OF_LIKE_VALUES: dict[type, str] = {
    exp.Least: "least",
    exp.Greatest: "greatest",
    exp.Coalesce: "coalesce",
    exp.Nullif: "nullif",
}
_OF_DATES: dict[type, str] = {exp.Year: "year", exp.Month: "month"}
_ALWAYS = tree.And(())


class _Typed(NamedTuple):
    value: Expression
    sort: str
    """As `Formula.sort`, or "null"."""


def read_formula(text: str, kinds: Mapping[str, str], labels: Mapping[str, Collection[str]]) -> Formula:
    node, reader = parse(text, kinds, query=False, formula=True), _Reader(Scope(kinds), labels)
    columns = reader.scope.columns_under(node)
    if ids := [column.name for column in columns if column.kind == "id"]:
        raise RefusedError(f"Column {sql_name(ids[0])} holds made-up IDs, so nothing can be worked out from it.")
    used = {column.kind for column in columns}
    if used & {"date", "datetime"} and used & {"time", "duration"}:
        raise RefusedError("Dates count days, and times and durations count seconds. Use only one sort in a formula.")
    value, sort = reader.read(node, 0)
    return Formula(value, "number" if sort == "null" else sort, columns, tuple(reader.found))


class _Reader:
    def __init__(self, scope: Scope, labels: Mapping[str, Collection[str]]) -> None:
        self.scope, self._labels = scope, labels
        self.found: dict[str, int] = {}
        """The labels that the formula can give."""

    def read(self, node: exp.Expression, depth: int) -> _Typed:
        node, depth = bare(node), deeper(depth)
        if column := self.scope.column(node):
            self._checked(tree.Compare(column, "=", column))  # Refuses labels that are no numbers.
            return _Typed(column, _SORTS.get(column.kind, "number"))
        match node:
            case exp.Literal() if node.is_string:
                return _Typed(tree.Constant(self.found.setdefault(node.name, len(self.found))), "category")
            case exp.Literal():
                return _Typed(tree.Constant(float(number(node.name))), "number")
            case exp.Cast() if node.this.is_string and not node.is_type("time"):
                return _Typed(tree.Constant(float(days_since_1970(node.this.name))), "date")
            case exp.Null():
                return _Typed(tree.Constant(math.nan), "null")
            case exp.Add() | exp.Sub():
                return self._sum(node, depth)
            case exp.Case():
                return self._case(node, depth)
            case exp.Predicate() | exp.And() | exp.Or() | exp.Not() | exp.Boolean():
                test = self._checked(predicate(node, self.scope, depth))
                return _Typed(Case(((test, tree.Constant(1)), (tree.Not(test), tree.Constant(0)))), "boolean")
        return self._call(node, depth)

    def _checked(self, test: tree.Node) -> tree.Node:
        return Condition(test, "").with_labels(self._labels).root

    def _call(self, node: exp.Expression, depth: int) -> _Typed:
        if type(node) not in (*_OF_NUMBERS, *_OF_LIKE_VALUES, *_OF_DATES):
            raise RefusedError(f"`{shown(node)}` is not supported. {FORMULA_FORMS}")
        parts = [self.read(each, depth) for each in node.iter_expressions()]
        values, sorts = tuple(part.value for part in parts), {part.sort for part in parts} - {"unknown", "null"}
        if type(node) in _OF_LIKE_VALUES and parts and "category" not in sorts:
            return _Typed(Call(_OF_LIKE_VALUES[type(node)], values), _shared_sort(node, parts))
        if type(node) in _OF_DATES and len(parts) == 1 and sorts <= {"date"}:
            return _Typed(Call(_OF_DATES[type(node)], values), "number")
        name, counts = _OF_NUMBERS.get(type(node), ("", ()))
        if name == "log" and len(parts) == 1:
            raise RefusedError(f"`{shown(node)}` has no base. Write ln or log10.")
        if len(parts) not in counts or not sorts <= {"number", "boolean"}:
            raise RefusedError(f"`{shown(node)}` has the wrong number or type of values. Subtract dates to get days.")
        return _Typed(Call(name, values), "number")

    def _sum(self, whole: exp.Expression, depth: int) -> _Typed:
        # A long sum is a deep tree in sqlglot, so follow its left edge in a loop.
        node, steps = whole, []
        while isinstance(node, exp.Add | exp.Sub):
            steps.append((-1 if isinstance(node, exp.Sub) else 1, self.read(node.expression, depth)))
            node = node.this
        steps = [(1, self.read(node, depth)), *reversed(steps)]
        total = Call("+", tuple(part.value if sign > 0 else Call("-", (part.value,)) for sign, part in steps))
        sorts = {part.sort for _, part in steps}
        moments = sum(sign for sign, part in steps if part.sort in ("date", "time"))
        if "category" in sorts or (moments not in (0, 1) and "unknown" not in sorts):
            raise RefusedError(
                f"`{shown(whole)}` is no number or date. Add numbers, or subtract one date from another."
            )
        if "unknown" in sorts:
            return _Typed(total, "unknown")
        return _Typed(total, "number" if not moments else "date" if "date" in sorts else "time")

    def _case(self, node: exp.Case, depth: int) -> _Typed:
        tests, parts = [], []
        for branch in node.args["ifs"]:
            test = branch.this if node.this is None else exp.EQ(this=node.this.copy(), expression=branch.this.copy())
            if branch.args.get("true") is None:
                raise RefusedError("Each WHEN needs a THEN and a value.")
            tests.append(self._checked(predicate(test, self.scope, depth)))
            parts.append(self.read(branch.args["true"], depth))
        parts.append(self.read(node.args.get("default") or exp.Null(), depth))
        branches = zip([*tests, _ALWAYS], (part.value for part in parts), strict=True)
        return _Typed(Case(tuple(branches)), _shared_sort(node, parts))


def _shared_sort(node: exp.Expression, parts: list[_Typed]) -> str:
    sorts = {part.sort for part in parts} - {"null"}
    if len(sorts - {"unknown"}) > 1:
        raise RefusedError(f"The values of `{shown(node)}` differ in type. Make them all numbers, dates or labels.")
    return "unknown" if "unknown" in sorts else next(iter(sorts), "null")
