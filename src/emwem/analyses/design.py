"""A formula bound to published columns: its family, and its coefficients, named and coded as statsmodels has them.

A column is what pandas would make of it in `synthetic.csv`. So labels that are all numbers are numbers, unless they
stand in `C()`. The reference is the first label in sorted order, but never the pooled one, which comes last.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from emwem._checks import nearest, nearest_hint
from emwem.analyses.formula import COMPARISONS, Factor, Family, Formula, Term, quoted, quoted_text
from emwem.coding.columns import Drawn, LabelColumn, find_labels, truth_of
from emwem.coding.design import (
    DesignMatrix,
    Product,
    Rows,
    Value,
    Variable,
    evaluate,
    in_days,
    label_numbers,
    leaves_of,
)
from emwem.coding.ordered import Columns, Modelled, OrderedColumn
from emwem.coding.text import Floats, strings, to_numpy
from emwem.errors import RefusedError
from emwem.schema import Codebook, Schema
from emwem.schema.declared import computed_in
from emwem.schema.outline import outline
from emwem.sql import tree
from emwem.sql.tree import Call

MAX_COEFFICIENTS = 100
"""Noise on each grows with their number. Past this, a measurement says little."""
INTERCEPT = "Intercept"


class _Bound(NamedTuple):
    variable: Variable
    labels: tuple[str, ...] = ()
    """The names of its levels."""
    reference: int = 0


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    family: Family
    terms: tuple[str, ...]
    """The name of each coefficient. Hazard ratios have no intercept, so `Surv(t, e) ~ 1` has none at all."""
    matrix: DesignMatrix
    event: str | None
    """The value whose odds or hazard is explained."""
    levels: tuple[tuple[str, ...], ...]
    """For each of the formula's factors and the matrix's variables, the names of its levels. A number has none."""

    @classmethod
    def of(cls, formula: Formula, codebook: Codebook) -> Self:
        """Raises RefusedError if the formula does not suit the columns as they were found."""
        reasons = {name: f"was left out of the release ({why.rstrip('.')})" for name, why in codebook.left_out.items()}
        reasons |= {name: _UNUSABLE[kind] for name, kind in codebook.kinds.items() if kind in _UNUSABLE}
        _check_names(formula, codebook.modelled, reasons)
        return cls._bound(formula, codebook.modelled)

    @classmethod
    def _bound(cls, formula: Formula, columns: Columns) -> Self:
        family, outcome, event = _outcome(formula, columns)
        time = Call("at_least_0", (_number(formula.time.value, columns),)) if formula.time else None
        bound = {factor: _bind(factor, columns) for factor in formula.factors}
        coded = list(itertools.islice(_coefficients(formula, bound), MAX_COEFFICIENTS + 1))
        if len(coded) > MAX_COEFFICIENTS:
            raise RefusedError(f"The formula has over {MAX_COEFFICIENTS} coefficients. Use fewer terms or labels.")
        coded = coded[1:] if family == "cox" else coded
        matrix = DesignMatrix(
            tuple(columns[name] for name in formula.columns),
            outcome,
            time,
            tuple(each.variable for each in bound.values()),
            tuple(product for _, product in coded),
        )
        levels = tuple(each.labels for each in bound.values())
        return cls(formula, family, tuple(name for name, _ in coded), matrix, event, levels)

    @property
    def key(self) -> object:
        """Equal for designs that are the same regression."""
        return self.formula.key, self.family

    def of_drawn(self, rows: Mapping[str, Drawn]) -> Rows:
        return self.matrix.of_values(self.matrix.values_of_drawn(rows))

    def of_table(self, table: pa.Table) -> Rows:
        """From typed rows, such as `Codebook.decode` gives."""
        return self.of_drawn(self.untyped(table))

    def untyped(self, table: pa.Table) -> dict[str, Drawn]:
        return {each.name: untyped(each, table[each.name]) for each in self.matrix.modelled}


_UNUSABLE = {
    "id": "holds made-up IDs",
    "weight": "holds the weights. The fit uses them already",
    "computed": "is computed. Write its arithmetic in I()",
}


def check_formula(formula: Formula, schema: Schema, weight: str | None = None) -> None:
    """Refuse what the header and the declarations already rule out. The schema is one from `Schema.for_table`."""
    reasons = {name: _UNUSABLE["id"] for name, spec in schema.columns.items() if spec.kind == "id"}
    reasons |= dict.fromkeys(computed_in(schema), _UNUSABLE["computed"])
    reasons |= {weight: _UNUSABLE["weight"]} if weight else {}
    _check_names(formula, [name for name in schema.columns if name not in reasons], reasons)
    specs = {name: schema.columns[name] for name in formula.columns}
    listed = {name: spec for name, spec in specs.items() if spec.values or spec.span}
    known = {name: column for name, spec in listed.items() if (column := outline(name, spec))}
    if len(known) == len(specs):
        Design._bound(formula, known)  # noqa: SLF001
    if set(formula.outcome.columns) <= set(known):
        _outcome(formula, known)
    if formula.time and set(formula.time.columns) <= set(known):
        _number(formula.time.value, known)
    for factor in formula.factors:
        if set(factor.columns) <= set(known):
            _bind(factor, known)


def untyped(column: Modelled, values: pa.ChunkedArray) -> Drawn:
    cells = values.combine_chunks()
    if isinstance(column, OrderedColumn):
        return column.untyped(cells)
    text, blank = cells.cast(pa.string()).fill_null(strings([""])[0]), to_numpy(cells.is_null())
    codes = truth_of(text) if column.kind == "boolean" else find_labels(text, column.all_labels)
    return Drawn(np.where(blank, column.value_codes, codes), blank)


def _check_names(formula: Formula, usable: Collection[str], reasons: Mapping[str, str]) -> None:
    for name in formula.columns:
        if name in reasons:
            raise RefusedError(f"The formula names column {name!r}, which {reasons[name]}.")
        if name not in usable:
            hint = f" The nearest is {quoted(meant)}." if (meant := nearest(name, usable)) else ""
            raise RefusedError(f"The formula names {name!r}, and no such column is published.{hint}")
    if not all(factor.columns for factor in (formula.outcome, *filter(None, [formula.time]), *formula.factors)):
        raise RefusedError("Each term of a formula needs a column, and so does its outcome.")


def _are_numbers(column: LabelColumn) -> bool:
    return bool(column.labels) and not np.isnan(label_numbers(column)[: len(column.labels)]).any()


def _number(value: Any, columns: Columns) -> Value:
    """The value as the curator works it out, with codes for the labels that it compares."""
    match value:
        case Call(sign, (tree.Column(name), tree.Column(label, "label"))):
            column = columns[name]
            if not isinstance(column, LabelColumn):
                raise RefusedError(f"Column {name!r} holds no labels. Compare it with a number, without quotes.")
            if (code := int(find_labels(strings([label]), column.all_labels)[0])) < 0:
                raise RefusedError(f"Column {name!r} has no label {label!r}.{nearest_hint(label, column.all_labels)}")
            return Call(sign, (tree.Column(name, "code"), tree.Constant(code)))
        case Call(name, arguments):
            return Call(name, tuple(_number(each, columns) for each in arguments))
        case tree.Column(name) if isinstance(column := columns[name], LabelColumn) and not _are_numbers(column):
            example = f"I({quoted(name)} == {quoted_text((*column.all_labels, '')[0])})"
            raise RefusedError(f"Column {name!r} holds labels where a number is needed. Write a test, as in {example}.")
    return value  # type: ignore[no-any-return]


def few_values(column: Modelled) -> Floats | None:
    """All the numbers that the column holds, ascending, if they are few enough to be levels."""
    if isinstance(column, LabelColumn):
        return np.unique(label_numbers(column)[: len(column.labels)])
    cells = [each for each in zip(column.bins.lows, column.bins.highs, column.bins.weights, strict=True) if each[2]]
    if column.anchor is not None or not 0 < sum(high - low + 1 for low, high, _ in cells) <= MAX_COEFFICIENTS:
        return None
    return in_days(column, column.scale.values(np.concatenate([np.arange(low, high + 1) for low, high, _ in cells])))


def _levels(value: Value, columns: Columns) -> tuple[float, ...] | None:
    """The values that a number can take, if they are known and few."""
    if isinstance(value, Call) and value.name in COMPARISONS:
        return 0.0, 1.0
    leaves = set(leaves_of(value))
    if len(leaves) != 1 or (leaf := leaves.pop()).kind == "code" or (few := few_values(columns[leaf.name])) is None:
        return None
    found = evaluate(value, {leaf: few})
    return tuple(np.unique(found[~np.isnan(found)]).tolist()) or None


def _spelled(levels: Sequence[float]) -> tuple[str, ...]:
    return tuple(str(int(each) if all(map(float.is_integer, levels)) else each) for each in levels)


def _bind(factor: Factor, columns: Columns) -> _Bound:
    column = columns[factor.value.name] if isinstance(factor.value, tree.Column) else None
    if isinstance(column, LabelColumn) and np.isnan(read := _as_read(column)).any():
        order = sorted(range(len(read)), key=column.labels.__getitem__) + [len(read)] * (column.pooled is not None)
        labels = tuple(column.all_labels[code] for code in order)
        if sorted(label.lower() for label in labels) == ["false", "true"]:
            labels = tuple(label.title() for label in labels)
        bound = _Bound(Variable(tree.Column(column.name, "code"), tuple(map(float, order))), labels)
    elif isinstance(value := _number(factor.value, columns), Call) and value.name in COMPARISONS:
        bound = _Bound(Variable(value, (0.0, 1.0)), ("False", "True"))
    elif not factor.categorical:
        return _Bound(Variable(value))
    elif levels := _levels(value, columns):
        bound = _Bound(Variable(value, levels), _spelled(levels))
    else:
        raise RefusedError(f"{factor.name} may have over {MAX_COEFFICIENTS} values: too many groups. Try I(x > 10).")
    if factor.reference is None:
        return bound
    if (at := int(find_labels(strings([factor.reference]), bound.labels)[0])) < 0:
        hint = nearest_hint(factor.reference, bound.labels)
        raise RefusedError(f"{factor.name} names a reference that is not one of its labels.{hint}")
    return bound._replace(reference=at)


def _as_read(column: LabelColumn) -> Floats:
    """The labels as numbers, where they are spelled as such. A column with only the pooled label holds none."""
    if not column.labels:
        raise RefusedError(f"No label of column {column.name!r} was common enough to publish.")
    return label_numbers(column.model_copy(update={"kind": "category"}))[: len(column.labels)]


def _outcome(formula: Formula, columns: Columns) -> tuple[Family, Value, str | None]:
    """The family, the outcome, and any event. Of two values that is the true one, or else the later in sorted order."""
    factor, family = replace(formula.outcome, categorical=False, reference=None), formula.family
    bound = _bind(factor, columns)
    value, levels, labels = bound.variable.value, bound.variable.levels, bound.labels
    if isinstance(value, tree.Column) and value.kind == "code":
        count = len(columns[value.name].labels)  # type: ignore[union-attr]
        truths = truth_of(strings(labels[:count])).tolist()
        if count != 2 or (family == "cox" and sorted(truths) != [0, 1]):
            example = f"{factor.name} == {quoted_text(labels[count - 1])}"
            example = f"Surv(time, {example})" if family == "cox" else f"I({example})"
            raise RefusedError(f"Say which label of {factor.name} is the event, as in {example}.")
        no, yes = (1, 0) if truths == [1, 0] else (0, 1)
        either = Call("either", (value, tree.Constant(levels[no]), tree.Constant(levels[yes])))
        return family or "logistic", either, labels[yes]
    levels = _levels(value, columns) or ()
    family = family or ("logistic" if len(levels) == 2 else "least_squares")
    if family in ("least_squares", "poisson"):
        return family, Call("at_least_0", (value,)) if family == "poisson" else value, None
    if family == "cox" and levels == (1.0,):
        levels = (0.0, 1.0)
    if len(levels) != 2:
        raise RefusedError(f"{factor.name} must have two values here. Write a test, as in I({factor.name} > 0).")
    return family, Call("either", (value, *map(tree.Constant, levels))), (labels or _spelled(levels))[1]


def _coefficients(formula: Formula, bound: Mapping[Factor, _Bound]) -> Iterator[tuple[str, Product]]:
    """Each coefficient's name and product. Terms with the same numbers stand together, and the simpler first."""
    groups: dict[frozenset[Factor], list[Term]] = {frozenset(): [()] if formula.intercept else []}
    for term in formula.terms:
        groups.setdefault(frozenset(each for each in term if not bound[each].labels), []).append(term)
    positions = {factor: at for at, factor in enumerate(bound)}
    for terms in groups.values():
        spanned: set[frozenset[Factor]] = set()
        for term in sorted(terms, key=len):
            for coding in _codings([each for each in term if bound[each].labels], spanned):
                shown = [each for each in term if each in coding or not bound[each].labels]
                choices = [_parts(each, bound[each], coding.get(each, False)) for each in shown]
                for backwards in itertools.product(*reversed(choices)):  # The first factor changes fastest.
                    names, levels = ([part[at] for part in reversed(backwards)] for at in range(2))
                    product = tuple(zip((positions[each] for each in shown), map(int, levels), strict=True))
                    yield ":".join(map(str, names)) or INTERCEPT, product


def _parts(factor: Factor, bound: _Bound, in_full: bool) -> list[tuple[str, int]]:
    if not bound.labels:
        return [(factor.name, -1)]
    labels = (each for each in enumerate(bound.labels) if in_full or each[0] != bound.reference)
    return [(f"{factor.name}[{'' if in_full else 'T.'}{label}]", at) for at, label in labels]


def _codings(factors: Sequence[Factor], spanned: set[frozenset[Factor]]) -> list[dict[Factor, bool]]:
    """Blocks of coefficients that span the factors' cells, less what is `spanned` already. It adds to that.

    Each subset of the factors is a block of contrasts. A block with one more factor absorbs it by coding that in full.
    """
    subsets = (each for size in range(len(factors) + 1) for each in itertools.combinations(factors, size))
    blocks = [dict.fromkeys(subset, False) for subset in subsets if frozenset(subset) not in spanned]
    spanned.update(map(frozenset, blocks))
    while True:
        for (at, small), (there, large) in itertools.combinations(enumerate(blocks), 2):
            if len(large) == len(small) + 1 and small.items() <= large.items():
                blocks[there] = {factor: small.get(factor, True) for factor in large}
                del blocks[at]
                break
        else:
            return blocks
