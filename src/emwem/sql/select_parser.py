"""Turns sqlglot's tree of a SELECT into a `Statement`. Whatever is not recognised here is refused."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from emwem.errors import RefusedError
from emwem.sql import tree
from emwem.sql.condition import Condition
from emwem.sql.formula import Formula
from emwem.sql.formula_parser import called
from emwem.sql.names import shortened, sql_name
from emwem.sql.operands import Scope, bare, deeper, number, shown
from emwem.sql.statement import Aggregate, Function, Key, Naming, Output, Statement
from emwem.sql.syntax import AGGREGATES, DISTINCT_REMEDY, QUERY_FORM, parse
from emwem.sql.value_parser import ValueReader

_FUNCTIONS: dict[str, Function] = {
    **{"count": "count", "sum": "sum", "avg": "avg", "mean": "avg", "var_pop": "var_pop", "stddev_pop": "var_pop"},
    **dict.fromkeys(("variance", "var_samp", "stddev", "stddev_samp"), "var_samp"),
    **dict.fromkeys(("median", "quantile_cont", "percentile_cont"), "quantile_cont"),
    **dict.fromkeys(("min", "max", "quantile", "quantile_disc", "percentile_disc", "approx_quantile"), "quantile_disc"),
}
_SHARES = {"min": 0.0, "median": 0.5, "max": 1.0}
_CLAUSES = {"expressions", "from", "where", "group", "having", "order", "limit", "offset"}
_WRAPPED = (exp.Window, exp.Filter, exp.WithinGroup)
_MAX_PARTS = 100
_MAX_NODES = 100_000


def read_statement(
    text: str,
    kinds: Mapping[str, str],
    labels: Mapping[str, Collection[str]],
    pooled: Mapping[str, Mapping[str, str]],
    naming: Naming,
) -> Statement:
    select = parse(text, kinds, "query")
    if not isinstance(select, exp.Select):
        raise RefusedError(f"A query starts with SELECT. {QUERY_FORM}")
    scope = Scope(kinds, _table_name(select), naming=naming)
    return _Select(select, ValueReader(scope, labels, pooled), labels, text).statement()


def _table_name(select: exp.Select) -> str:
    # Later versions of sqlglot name the FROM clause's key `from_`.
    clauses = {key.rstrip("_"): value for key, value in select.args.items() if value}
    table = clauses["from"].this if "from" in clauses else exp.Table()
    if clauses.keys() - _CLAUSES or "from" not in clauses or not isinstance(table, exp.Table):
        raise RefusedError(f"A query reads the one table. {QUERY_FORM}")
    if any(value for key, value in table.args.items() if key not in ("this", "db", "catalog", "alias")):
        raise RefusedError(f"`{shown(table)}` is not a table's name. {QUERY_FORM}")
    return str(table.alias_or_name)


def _is_aggregate(node: object) -> bool:
    return isinstance(node, _WRAPPED) or (isinstance(node, exp.Anonymous) and node.name in AGGREGATES)


def _aggregates(node: exp.Expression) -> bool:
    return any(map(_is_aggregate, node.walk()))


class _Select:
    def __init__(self, select: exp.Select, rows: ValueReader, labels: Mapping[str, Collection[str]], text: str) -> None:
        self._select, self._rows, self._labels, self._text = select, rows, dict(labels), text
        self._columns = {name.casefold() for name in rows.scope.kinds}
        self._aliases: dict[str, exp.Expression] = {}
        self._items: list[tuple[str, exp.Expression]] = []
        if len(select.meta["typed"]) != len(select.expressions) or len(select.expressions) > _MAX_PARTS:
            raise RefusedError(f"A query selects from 1 to {_MAX_PARTS} values. {QUERY_FORM}")
        for item, typed in zip(select.expressions, select.meta["typed"], strict=True):
            node = self._expanded(item.unalias())
            column = rows.scope.column(node)
            self._items.append((item.alias or (column.name if column else typed), node))
            self._aliases |= {item.alias.casefold(): node} if item.alias else {}
        where = select.args.get("where")
        self._where = self._condition(self._expanded(where.this)) if where else None
        self._groups: dict[str, Formula] = {}
        self._parts: dict[Formula | Aggregate, tree.Column] = {}
        self._kinds: dict[str, str] = {}
        self._results = ValueReader(Scope(self._kinds), self._labels, {})

    def statement(self) -> Statement:
        if not any(_aggregates(node) for _, node in self._items):
            raise RefusedError(f"A query needs an aggregate, such as count(*). {QUERY_FORM}")
        self._read_groups()
        outputs = []
        for name, node in self._items:
            if _aggregates(node):
                formula = self._results.formula(self._by_group(node))
                root = tree.rewritten(formula.root, self._as_mean)
                outputs.append(Output(name, formula, replace(formula, root=root, columns=tree.columns_in(root))))
        having = None
        if clause := self._select.args.get("having"):
            if self._select.find(exp.Window):
                raise RefusedError("HAVING is not supported together with OVER. Leave out one of them.")
            having = Condition(self._results.test(self._by_group(self._expanded(clause.this, first=True)), 0), "")
        order, limit, offset = self._order(), self._count("limit"), self._count("offset")
        parts = {column.name: part for part, column in self._parts.items()}
        return Statement(
            self._groups,
            self._where,
            parts,
            tuple(outputs),
            having,
            order,
            offset or 0,
            limit,
            tuple(self._rows.unpublished),
        )

    def _expanded(self, node: exp.Expression, first: bool = False) -> exp.Expression:
        """The node with aliases replaced by what they name. A column wins, unless aliases come `first`."""
        size = 0

        def expand(each: exp.Expression) -> exp.Expression:
            nonlocal size
            name = each.name.casefold()
            if not isinstance(each, exp.Column) or each.table or name not in self._aliases:
                return each
            call = each.find_ancestor(exp.Anonymous)
            if name in self._columns and not (first and _aggregates(self._aliases[name]) and call is None):
                return each
            if (size := size + sum(1 for _ in self._aliases[name].walk())) > _MAX_NODES:
                raise RefusedError("The query's aliases stand for too much. Split it into several.")
            return exp.Paren(this=self._aliases[name].copy())

        return node.transform(expand) if self._aliases else node

    def _condition(self, node: exp.Expression) -> Condition:
        return Condition(tree.with_ids_filled(self._rows.test(node, 0)), self._text)

    def _selected(self, node: exp.Expression, clause: str) -> exp.Expression:
        positions = {str(position): item for position, (_, item) in enumerate(self._items, 1)}
        found = positions.get(shown(node))
        if found is None or (clause == "GROUP BY" and _aggregates(found)):
            raise RefusedError(f"{clause} {shown(node)} is not the position of a selected column. Give its name.")
        return found

    def _group(self, node: exp.Expression) -> Formula:
        formula: Formula = tree.with_ids_filled(self._rows.formula(node))
        return replace(formula, columns=tree.columns_in(formula.root))

    def _read_groups(self) -> None:
        """Groups in the order of the SELECT list, then any that only GROUP BY names."""
        clause = self._select.args.get("group") or exp.Group()
        listed = [(name, node) for name, node in self._items if not _aggregates(node)]
        nodes = [
            self._selected(each, "GROUP BY") if each.is_number else self._expanded(each) for each in clause.expressions
        ]
        nodes += [node for _, node in listed] if clause.args.get("all") else []
        grouped = {self._group(node): shown(node) for node in nodes}
        self._groups = {formula.name or name: formula for formula, name in grouped.items()}
        for _, node in listed:
            self._by_group(node)  # Refuses what the groups do not settle.
        shown_groups = {name: self._group(node) for name, node in listed}
        unlisted = {name: each for name, each in self._groups.items() if each not in shown_groups.values()}
        self._groups = shown_groups | {f"t.{n}" if n in shown_groups else n: each for n, each in unlisted.items()}

    def _by_group(self, whole: exp.Expression) -> exp.Expression:
        """The node with each aggregate and each group as a column of the table that has a row for each group."""
        holder = exp.Paren(this=whole.copy())
        pending = [(holder.this, 0)]
        while pending:
            node, depth = pending.pop()
            if _is_aggregate(node):
                node.replace(self._aggregate_column(node))
            elif not isinstance(node, exp.Paren) and (group := self._as_group(node)):
                node.replace(self._column(group))
            elif isinstance(node, exp.Column) and not _is_unit(node):
                self._rows.scope.column(node)
                names = [shortened(name) for name, item in self._items if not _aggregates(item)]
                wanted = ", ".join(map(sql_name, dict.fromkeys([*self._groups, *names] or [node.name])))
                raise RefusedError(
                    f"{shown(node)} must be grouped, or be inside an aggregate. Write GROUP BY {wanted}."
                )
            else:
                pending += [(child, deeper(depth)) for child in node.iter_expressions()]
        return bare(holder)

    def _as_group(self, node: exp.Expression) -> Formula | None:
        if node.find(exp.Column) and not _aggregates(node) and not _is_unit(node):
            with contextlib.suppress(RefusedError):
                return formula if (formula := self._group(node)) in self._groups.values() else None
        return None

    def _column(self, part: Formula | Aggregate) -> exp.Column:
        if part not in self._parts:
            if len(self._parts) >= 3 * _MAX_PARTS:
                raise RefusedError("The query has too many aggregates. Split it into several.")
            name, value = f"#{len(self._parts) + 1}", part if isinstance(part, Formula) else part.value
            kind = "number" if value is None else value.kind
            if isinstance(part, Aggregate) and not part.function.startswith("quantile"):
                kind = kind if part.function == "avg" and kind != "boolean" else "number"
            elif isinstance(part, Formula) and (labels := part.labels or self._labels.get(part.name or "")):
                self._labels[name] = labels
            self._parts[part], self._kinds[name] = tree.Column(name, kind), kind
        return exp.column(self._parts[part].name, quoted=True)

    def _aggregate_column(self, whole: exp.Expression) -> exp.Expression:
        node, groups = whole, tuple(dict.fromkeys(self._groups.values()))
        if isinstance(node, exp.Window):
            node, groups = self._window(node)
        tests = []
        if isinstance(node, exp.Filter):
            tests.append(self._condition(node.expression.this).root)
            node = node.this
        name, arguments = called(node.this if isinstance(node, exp.WithinGroup) else node)
        if isinstance(node, exp.WithinGroup):
            keys = node.expression.expressions if isinstance(node.expression, exp.Order) else []
            is_plain = name.startswith("percentile") and not any(key.args.get("desc") for key in keys)
            name, arguments = name if is_plain else "", [*(key.this for key in keys), *arguments]
        if name in ("count_if", "countif") and len(arguments) == 1:
            tests.append(self._condition(arguments[0]).root)
            name, arguments = "count", []
        if name == "count_distinct":
            return self._column(Aggregate("count", None, groups, self._where, tuple(tests), 0.0, self._key(arguments)))
        function, share = _FUNCTIONS.get(name), _SHARES.get(name, 0.0)
        if function and function.startswith("quantile") and name not in _SHARES:
            share = float(number(arguments[1].name)) if len(arguments) == 2 and arguments[1].is_number else -1
            if not 0 <= share <= 1 or isinstance(arguments[1], exp.Neg):
                raise RefusedError(
                    f"`{shown(whole)}` needs a value and a share from 0 to 1, as in quantile_cont(x, 0.9)."
                )
            arguments = arguments[:1]
        if function is None or len(arguments) > 1 or not (arguments or function == "count"):
            raise RefusedError(f"`{shown(whole)}` is not supported. Give an aggregate one column or value.")
        value = self._value(name, function, arguments[0]) if arguments else None
        column = self._column(Aggregate(function, value, groups, self._where, tuple(tests), share))
        return exp.Anonymous(this="sqrt", expressions=[column]) if name.startswith("stddev") else column

    def _key(self, arguments: Sequence[exp.Expression]) -> str | None:
        """The column whose distinct IDs are counted. None if each row has its own."""
        column, keys = self._rows.scope.column(arguments[0]) if arguments else None, self._rows.scope.naming.keys
        if column is None or column.name not in keys or len(arguments) > 1:
            but = " but on a key or a link" if keys else ""
            raise RefusedError(f"`DISTINCT` is not supported{but}. {DISTINCT_REMEDY}")
        return column.name if keys[column.name] else None

    def _value(self, name: str, function: Function, node: exp.Expression) -> Formula | None:
        column = self._rows.scope.column(node)
        if function == "count":
            is_filled = isinstance(node, exp.Star | exp.Literal) or (column and column.kind == "id")
            return None if is_filled else self._group(node)
        try:
            formula: Formula = tree.with_ids_filled(self._rows.number(node))
        except RefusedError:
            if column is None or column.kind != "category":
                raise
        else:
            if formula.sort not in ("date", "time") or function.startswith(("quantile", "avg")):
                return replace(formula, columns=tree.columns_in(formula.root))
        raise RefusedError(
            f"{name} needs numbers, and {shown(node)} is of type {column.kind if column else 'date'}. "
            f"Try SELECT {shown(node)}, count(*) FROM t GROUP BY {shown(node)}."
        )

    def _window(self, node: exp.Window) -> tuple[exp.Expression, tuple[Formula, ...]]:
        """A total of counts or sums over several groups is the same aggregate with fewer groups."""
        name, arguments = called(node.this)
        inner = bare(arguments[0]) if name == "sum" and len(arguments) == 1 else node
        groups = [self._as_group(self._expanded(each)) for each in node.args.get("partition_by") or ()]
        adds_up = called(inner.this if isinstance(inner, exp.Filter) else inner)[0] in ("count", "count_if", "sum")
        if not adds_up or None in groups or any(node.args.get(key) for key in ("order", "spec", "alias")):
            raise RefusedError("OVER is supported only for totals, as in sum(count(*)) OVER (PARTITION BY a_group).")
        return inner, tuple(dict.fromkeys(filter(None, groups)))

    def _as_mean(self, item: object) -> tree.Expression | None:
        """A count or a sum, perhaps times a constant, over count(*), as a mean. None for any other item."""
        if not isinstance(item, tree.Call) or item.name != "/":
            return None
        parts: dict[Any, Formula | Aggregate] = {column: part for part, column in self._parts.items()}
        top, bottom = item.arguments
        match bottom:
            case tree.Call("nullif", (inner, tree.Constant(0))):
                bottom = inner
        factors: tuple[tree.Expression, ...] = ()
        match top:
            case tree.Call("*", (tree.Constant() as factor, inner) | (inner, tree.Constant() as factor)):
                top, factors = inner, (factor,)
        some, every = parts.get(top), parts.get(bottom)
        if not isinstance(some, Aggregate) or some.function not in ("count", "sum") or some.distinct:
            return None
        if every != Aggregate("count", None, some.groups, self._where):
            return None
        tests = some.filters
        if some.value:
            tests = (*tests, tree.Not(tree.is_null(some.value.root)))
        value = some.value.root if some.value and some.function == "sum" else tree.Constant(1)
        filled = tree.Case(((tree.And(tests), value), (tree.ALWAYS, tree.Constant(0))))
        mean = Aggregate("avg", Formula.of(filled), some.groups, self._where)
        self._column(mean)
        return tree.Call("*", (*factors, self._parts[mean])) if factors else self._parts[mean]

    def _order(self) -> tuple[Key, ...]:
        return tuple(
            Key(self._results.formula(self._by_group(node)), bool(key.args.get("desc")), bool(key.args["nulls_first"]))
            for key in (self._select.args.get("order") or exp.Order()).expressions
            for node in self._ordered_by(key.this)
        )

    def _ordered_by(self, node: exp.Expression) -> list[exp.Expression]:
        name = node.name.casefold() if isinstance(node, exp.Column) and not node.table else None
        if name in self._aliases:
            return [self._aliases[name]]
        if name == "all" and name not in self._columns:
            return [item for _, item in self._items]
        return [self._selected(node, "ORDER BY") if node.is_number else self._expanded(node)]

    def _count(self, clause: str) -> int | None:
        if (found := self._select.args.get(clause)) is None:
            return None
        count = found.args.get("expression")
        others = any(value for key, value in found.args.items() if key != "expression")
        if others or not isinstance(count, exp.Literal) or not count.name.isdecimal() or len(count.name) > 18:
            raise RefusedError(f"{clause.upper()} takes a whole number, as in {clause.upper()} 10.")
        return int(count.name)


def _is_unit(node: exp.Expression) -> bool:
    """Whether a bare word names a part of a date, as in date_diff(day, a, b)."""
    call = node.parent
    return isinstance(call, exp.Anonymous) and call.name.startswith("date") and call.name != "date" and node.index == 0
