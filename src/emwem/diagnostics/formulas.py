"""Finds columns that are worked out from others: sums of multiples, and products of powers.

A sum is a linear relation among the values, and a product is one among their logarithms. Least squares proposes each,
and a formula is kept only if its rounded constants give the column back to its last decimal.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from emwem.coding.text import Floats
from emwem.sql.names import sql_name

_MAX_COLUMNS, _MAX_ROWS, _MIN_ROWS = 80, 1_000, 30
_MAX_TERMS = 12
_MIN_VALUES = 5
_MAX_RESIDUAL, _MIN_PART = 0.15, 0.01
"""As shares of a column's spread: what a relation may leave unexplained, and what a term must explain."""
_MIN_FIT = 0.99


@dataclass(frozen=True)
class Formula:
    column: str
    sql: str
    subtractions: int
    is_whole: bool
    """Whether its weights or powers are whole numbers."""


def formulas(numbers: Mapping[str, Floats], decimals: Mapping[str, int]) -> dict[str, str]:
    """SQL for each column that follows from others, with no cycles. NaN is a blank.

    A column without `decimals` holds dates, as days. Only the difference of two may enter a formula.
    """
    found: dict[str, str] = {}
    needed: set[str] = set()
    for is_product in (False, True):
        usable = _complete(
            {name: each for name, each in numbers.items() if name in decimals or not is_product},
            is_product,
        )
        earlier: list[str] = []
        for name in usable:
            weights = _relation(usable, earlier, name)
            options = [each for each in _solved(weights, numbers, decimals, is_product) if each.column not in needed]
            if not (weights and name in found):  # A multiple of another column would make the terms collinear.
                earlier.append(name)
            if options:
                # A total is a better formula than a remainder, and computed columns tend to come last.
                best = min(reversed(options), key=lambda each: (not each.is_whole, each.subtractions))
                found[best.column] = best.sql
                needed |= set(weights)
                earlier = [each for each in earlier if each != best.column]
    return found


def _complete(numbers: Mapping[str, Floats], is_product: bool) -> dict[str, Floats]:
    """The fullest columns that vary, on the rows where all of them have values. For products, their logarithms."""
    if is_product:
        numbers = {name: np.log(np.where(each > 0, each, np.nan)) for name, each in numbers.items()}
    rows = np.ones(max(map(len, numbers.values()), default=0), np.bool_)
    chosen: set[str] = set()
    for name in sorted(numbers, key=lambda name: np.isnan(numbers[name]).sum())[:_MAX_COLUMNS]:
        if (filled := rows & ~np.isnan(numbers[name])).sum() >= _MIN_ROWS + len(chosen):
            rows = filled
            chosen.add(name)
    every = 1 + int(rows.sum()) // _MAX_ROWS
    columns = {name: each[rows][::every] for name, each in numbers.items() if name in chosen}
    return {name: each for name, each in columns.items() if np.ptp(each) > 0}


def _relation(columns: Mapping[str, Floats], earlier: list[str], name: str) -> dict[str, float]:
    """Weights that make `name` and a few earlier columns add up to a constant. Empty if there are none."""
    target, terms = columns[name], earlier
    while terms:
        values = np.column_stack([columns[term] for term in terms])
        spreads = values.std(axis=0)
        scores, goal = (values - values.mean(axis=0)) / spreads, (target - target.mean()) / target.std()
        parts = np.linalg.lstsq(scores, goal)[0]
        # A few mistyped rows must not bend the fit.
        errors = np.abs(goal - scores @ parts)
        usual = errors <= np.quantile(errors, _MIN_FIT)
        design = np.column_stack([scores, np.ones(len(goal))])[usual]
        solution = np.linalg.lstsq(design, goal[usual])[0]
        residual = np.std(goal[usual] - design @ solution)
        if residual > _MAX_RESIDUAL:
            break
        parts = solution[:-1]
        matters = np.abs(parts) > max(min(_MIN_PART, 3 * residual), residual / 3, 1e-9)
        if matters.all():
            weights = dict(zip(terms, (parts / spreads * target.std()).tolist(), strict=True))
            return weights | {name: -1.0} if len(terms) <= _MAX_TERMS else {}
        terms = [term for term, kept in zip(terms, matters, strict=True) if kept]
    return {}


def _solved(
    weights: Mapping[str, float], numbers: Mapping[str, Floats], decimals: Mapping[str, int], is_product: bool
) -> Iterator[Formula]:
    """The relation solved for each of its columns, where that gives the column back."""
    if not weights:
        return
    rows = ~np.isnan([numbers[name] for name in weights]).any(axis=0)
    for column, own in weights.items():
        target = numbers[column][rows]
        terms = {name: -weight / own for name, weight in weights.items() if name != column}
        if column not in decimals or len(np.unique(target)) < _MIN_VALUES:
            continue
        for rounded, constant, values in _roundings(terms, {n: numbers[n][rows] for n in terms}, target, is_product):
            fits = np.abs(values - target) <= 0.5001 * 10.0 ** -decimals[column] + 1e-9 * np.abs(target)
            of_dates = sorted(weight for name, weight in rounded.items() if name not in decimals)
            # Rows of zeros fit any formula.
            if of_dates in ([], [-1, 1]) and fits[target != np.median(target)].mean() >= _MIN_FIT:
                sql = _product(rounded, constant) if is_product else _sum(rounded, constant)
                is_whole = all(weight == round(weight) for weight in rounded.values())
                yield Formula(column, sql, sum(weight < 0 for weight in rounded.values()), is_whole)
                break


def _roundings(
    terms: Mapping[str, float], numbers: Mapping[str, Floats], target: Floats, is_product: bool
) -> Iterator[tuple[dict[str, float], float, Floats]]:
    """Weights, a constant and the values that they give, from the roundest to the most exact."""
    for digits in (1,) if is_product else range(1, 8):
        rounded = {name: round(weight) if is_product else _short(weight, digits) for name, weight in terms.items()}
        if not all(rounded.values()):
            return
        with np.errstate(all="ignore"):
            if is_product:
                values = np.prod([numbers[name] ** float(power) for name, power in rounded.items()], axis=0)
                constants = (target / values)[np.isfinite(target / values)]
            else:
                values = np.sum([numbers[name] * weight for name, weight in rounded.items()], axis=0)
                constants = target - values
            exact = float(np.median(constants)) if len(constants) else 0.0
            for constant in dict.fromkeys([float(is_product), *(_short(exact, each) for each in range(1, 8))]):
                yield rounded, constant, values * constant if is_product else values + constant


def _short(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _number(number: float) -> str:
    return np.format_float_positional(number, trim="-")


def _sum(weights: Mapping[str, float], constant: float) -> str:
    terms = [(weight, sql_name(name)) for name, weight in weights.items()]
    terms = [(weight, name if abs(weight) == 1 else f"{_number(abs(weight))} * {name}") for weight, name in terms]
    terms += [(constant, _number(abs(constant)))] if constant else []
    signed = (f"{'-' if weight < 0 else '+'} {text}" for weight, text in sorted(terms, key=lambda term: term[0] < 0))
    return " ".join(signed).removeprefix("+ ")


def _product(powers: Mapping[str, float], constant: float) -> str:
    factors = {
        name: sql_name(name) if abs(power) == 1 else f"power({sql_name(name)}, {abs(power):g})"
        for name, power in powers.items()
    }
    above = [factors[name] for name in powers if powers[name] > 0]
    above = above if above and constant == 1 else [_number(constant), *above]
    return " / ".join([" * ".join(above), *(factors[name] for name in powers if powers[name] < 0)])
