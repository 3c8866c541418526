"""Turns sqlglot's tree of a formula into ours, and checks its types. Whatever is not recognised here is refused."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlglot import exp

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.condition import Condition
from emwem.sql.formula import Formula
from emwem.sql.names import sql_name
from emwem.sql.operands import Scope, bare, days_since_1970, deeper, number, shown
from emwem.sql.parser import predicate
from emwem.sql.syntax import FORMULA_FORMS, parse
from emwem.sql.tree import Call, Case, Expression

_SORTS = {"date": "date", "datetime": "date", "time": "time", "unknown": "unknown"}
_OPERATORS: dict[type, str] = {exp.Neg: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_SYNONYMS = {"pow": "power", "ceiling": "ceil", "ifnull": "coalesce", "mod": "%"}
_OF_NUMBERS = {
    **dict.fromkeys(("-", "sqrt", "exp", "ln", "log10", "log2", "abs", "floor", "ceil", "trunc"), (1,)),
    **dict.fromkeys(("*", "/", "%", "power", "log"), (2,)),
    "round": (1, 2),
}
"""How many arguments each may have."""
_OF_LIKE_VALUES = ("least", "greatest", "coalesce", "nullif")


def called(node: exp.Expression) -> tuple[str, list[exp.Expression]]:
    """The name of a function or an operator and its arguments. The name is empty for anything else."""
    if isinstance(node, exp.Anonymous):
        return _SYNONYMS.get(node.name, node.name), node.expressions
    return _OPERATORS.get(type(node), ""), list(node.iter_expressions())


class Typed(NamedTuple):
    value: Expression
    sort: str
    """As `Formula.sort`, or "null"."""


def read_formula(text: str, kinds: Mapping[str, str], labels: Mapping[str, Collection[str]]) -> Formula:
    node, reader = parse(text, kinds, "formula"), Reader(Scope(kinds), labels)
    columns = reader.scope.columns_under(node)
    if ids := [column.name for column in columns if column.kind == "id"]:
        raise RefusedError(f"Column {sql_name(ids[0])} holds made-up IDs, so nothing can be worked out from it.")
    used = {column.kind for column in columns}
    if used & {"date", "datetime"} and used & {"time", "duration"}:
        raise RefusedError("Dates count days, and times and durations count seconds. Use only one sort in a formula.")
    value, sort = reader.read(node, 0)
    return Formula(value, "number" if sort == "null" else sort, columns, tuple(reader.found))


class Reader:
    forms = FORMULA_FORMS

    def __init__(self, scope: Scope, labels: Mapping[str, Collection[str]]) -> None:
        self.scope, self._labels = scope, labels
        self.found: dict[str, int] = {}
        """The labels that the formula can give."""

    def read(self, node: exp.Expression, depth: int) -> Typed:
        node, depth = bare(node), deeper(depth)
        if column := self.scope.column(node):
            self._checked(tree.Compare(column, "=", column))  # Refuses labels that are no numbers.
            return Typed(column, _SORTS.get(column.kind, "number"))
        match node:
            case exp.Literal() if node.is_string:
                return Typed(tree.Constant(self.found.setdefault(node.name, len(self.found))), "category")
            case exp.Literal():
                return Typed(tree.Constant(float(number(node.name))), "number")
            case exp.Cast() if node.this.is_string and not node.is_type("time"):
                return Typed(tree.Constant(float(days_since_1970(node.this.name))), "date")
            case exp.Null():
                return Typed(tree.NULL, "null")
            case exp.Add() | exp.Sub():
                return self._sum(node, depth)
            case exp.Case():
                return self._case(node, depth)
            case exp.Predicate() | exp.And() | exp.Or() | exp.Not() | exp.Boolean():
                return Typed(tree.truth_of(self.test(node, depth)), "boolean")
        return self._call(node, depth)

    def test(self, node: exp.Expression, depth: int) -> tree.Node:
        return self._checked(predicate(node, self.scope, depth))

    def _checked(self, test: tree.Node) -> tree.Node:
        return Condition(test, "").with_labels(self._labels).root

    def _call(self, node: exp.Expression, depth: int) -> Typed:
        name, arguments = called(node)
        if name not in (*_OF_NUMBERS, *_OF_LIKE_VALUES, "year", "month"):
            raise RefusedError(f"`{shown(node)}` is not supported. {self.forms}")
        parts = self._alike(arguments, depth) if name in _OF_LIKE_VALUES else [self.read(a, depth) for a in arguments]
        values, sorts = tuple(part.value for part in parts), {part.sort for part in parts} - {"unknown", "null"}
        if name in _OF_LIKE_VALUES and parts and "category" not in sorts and (name != "nullif" or len(parts) == 2):
            return Typed(Call(name, values), shared_sort(node, parts))
        if name in ("year", "month") and len(parts) == 1 and sorts <= {"date"}:
            return Typed(Call(name, values), "number")
        if name == "log" and len(parts) == 1:
            raise RefusedError(f"`{shown(node)}` has no base. Write ln or log10.")
        if len(parts) not in _OF_NUMBERS.get(name, ()) or not sorts <= {"number", "boolean"}:
            raise RefusedError(f"`{shown(node)}` has the wrong number or type of values. Subtract dates to get days.")
        if name in ("log10", "log2"):
            name, values = "log", (tree.Constant(float(name[3:])), *values)
        return Typed(Call(name, values), "number")

    def _alike(self, nodes: list[exp.Expression], depth: int) -> list[Typed]:
        """Values that should have one type."""
        return [self.read(node, depth) for node in nodes]

    def _sum(self, whole: exp.Expression, depth: int) -> Typed:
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
            return Typed(total, "unknown")
        return Typed(total, "number" if not moments else "date" if "date" in sorts else "time")

    def _case(self, node: exp.Case, depth: int) -> Typed:
        tests, results = branches_of(node)
        parts = self._alike(results, depth)
        branches = zip([*(self.test(test, depth) for test in tests), tree.ALWAYS], parts, strict=True)
        return Typed(Case(tuple((test, part.value) for test, part in branches)), shared_sort(node, parts))


def branches_of(node: exp.Case) -> tuple[list[exp.Expression], list[exp.Expression]]:
    """The tests, and the results with that of ELSE last."""
    ifs = node.args["ifs"]
    if not ifs or any(each.this is None or each.args.get("true") is None for each in ifs):
        raise RefusedError("Each WHEN needs a THEN and a value.")
    tests = [
        each.this if node.this is None else exp.EQ(this=node.this.copy(), expression=each.this.copy()) for each in ifs
    ]
    return tests, [*(each.args["true"] for each in ifs), node.args.get("default") or exp.Null()]


def shared_sort(node: exp.Expression, parts: list[Typed]) -> str:
    sorts = {part.sort for part in parts} - {"null"}
    if len(sorts - {"unknown"}) > 1:
        raise RefusedError(f"The values of `{shown(node)}` differ in type. Make them all numbers, dates or labels.")
    return "unknown" if "unknown" in sorts else next(iter(sorts), "null")
