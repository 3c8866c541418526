"""What named formulas ask of the columns that the schema leaves to discovery, for the stop before spending."""

from collections.abc import Iterable, Iterator
from typing import Any

from emwem.analyses.design import MAX_COEFFICIENTS
from emwem.analyses.formula import Formula
from emwem.curator.needs import Need
from emwem.schema import Schema
from emwem.sql import tree
from emwem.sql.tree import Call


def needs_of(formulas: Iterable[Formula], schema: Schema) -> list[Need]:
    needs = dict.fromkeys(need for formula in formulas for need in _needs(formula))
    specs = schema.columns
    return [
        need
        for need in needs
        # A column that is declared to hold dates or amounts is numbers, however they are written.
        if specs[need.column].kind in (None, "category", "integer", "number") and not specs[need.column].values
    ]


def _needs(formula: Formula) -> Iterator[Need]:
    if formula.time:
        yield from _of_number(formula.time.value)
    if isinstance(outcome := formula.outcome.value, tree.Column):
        yield Need(
            outcome.name, "event" if formula.time else "two values" if formula.family == "logistic" else "outcome"
        )
    else:
        yield from _of_number(outcome)
    for factor in formula.factors:
        if not isinstance(factor.value, tree.Column):
            yield from _of_number(factor.value)
        elif factor.categorical:
            yield Need(factor.value.name, "few values", MAX_COEFFICIENTS)
            if factor.reference is not None and factor.reference not in ("False", "True"):
                yield Need(factor.value.name, "label", factor.reference)


def _of_number(value: Any) -> Iterator[Need]:
    match value:
        case Call(_, (tree.Column(name), tree.Column(label, "label"))):
            yield Need(name, "label", label)
        case Call(_, arguments):
            for argument in arguments:
                yield from _of_number(argument)
        case tree.Column(name):
            yield Need(name, "numbers")
