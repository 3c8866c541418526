"""The same regression on each table: which column it explains, its terms, and where its conclusions differ."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emwem.analyses.fitting import fit
from emwem.coding.columns import BLANK_LABEL, truth_of
from emwem.coding.design import Rows
from emwem.coding.text import Flags, Floats, Integers, strings
from emwem.diagnostics.comparing.numbers import finite, moments, scaled
from emwem.diagnostics.comparing.paired import Both, Paired, PairedColumn, format_days

_REAL, _SYNTHETIC = 0, 1
_SIGNIFICANT = 1.959964
"""Standard errors from zero, for a two-sided test at 5%."""
_MIN_ROWS = 10
"""Of a label, for it to have a coefficient; and of a table for each term."""
_MAX_LABELS = 20
_MAX_TERMS = 200
_MAX_CELLS = 25_000_000
_MAX_PRODUCTS = 2_000_000_000
"""Rows are sampled to keep rows times terms, and rows times terms squared, within these two."""

_MAX_CANDIDATES = 10
_TRIAL_ROWS = 5000
_WORTH_EXPLAINING = (0.05, 0.999)
"""Of R squared. A column below this is unrelated to the others, as an ID is, and one above it is their sum or copy."""


@dataclass(frozen=True, eq=False)
class _Term:
    column: PairedColumn
    label: str | None = None
    """The label that it indicates, or None for the column's own value."""
    against: str | None = None
    codes: tuple[int, ...] = ()
    fill: float = 0.0
    """Stands in for a blank number, which has a term of its own."""
    reported: bool = True

    def values(self, side: int, rows: Integers) -> Floats:
        if self.column.values is None:
            indicated = np.zeros(len(self.column.labels))
            indicated[list(self.codes)] = 1
            return indicated[self.column.codes[side][rows]]
        values = self.column.values[side][rows]
        return np.where(np.isnan(values), self.fill, values) if self.label is None else np.isnan(values).astype(float)


class _Outcome(NamedTuple):
    values: Both[Floats]
    """NaN for a row that is not used."""
    event: str | None
    """For a logistic regression, the value whose odds it explains."""


class _Fit(NamedTuple):
    """Each array has one entry for each term, which is NaN where it is undefined."""

    coefficients: Floats
    standard_errors: Floats
    used: Flags
    explained: float
    """Adjusted R squared, for least squares."""

    def of(self, term: int) -> tuple[float, float]:
        return float(self.coefficients[term]), float(self.standard_errors[term])


def regression(
    paired: Paired, target: PairedColumn | None, rng: np.random.Generator, among: Collection[str] | None = None
) -> dict[str, Any] | None:
    """The regression of `target` on the other columns. None if there are none, or no column is fit to be explained.

    Without a target, one is chosen, from `among` these if they are given.
    """
    unmoved = {column: column.unmoved() for column in paired.columns}
    paired = replace(paired, columns=tuple(unmoved.values()))
    if len(unmoved) < 2 or (target := unmoved[target] if target else _chosen(paired, among, rng)) is None:
        return None
    outcome = _outcome(target)
    rows = Both(*(np.flatnonzero(~np.isnan(side)) for side in outcome.values))
    terms, left_out = _terms(paired, target, rows.real)
    limit = min(_MAX_CELLS // (1 + len(terms)), _MAX_PRODUCTS // (1 + len(terms)) ** 2)
    rows = Both(*(_sample(side, limit, rng) for side in rows))

    real = _fit(terms, outcome, _REAL, rows.real, paired.people)
    # A term that the real rows cannot tell from the others must go from both, or those would mean different things.
    shared = [at for at, term in enumerate(terms) if real.used[at] or not term.reported]
    synthetic = _fit([terms[at] for at in shared], outcome, _SYNTHETIC, rows.synthetic, paired.people)
    coefficients = [
        _compared(terms[at], real.of(at), synthetic.of(there)) for there, at in enumerate(shared) if terms[at].reported
    ]
    errors = [abs(each["error"]) for each in coefficients if each["error"] is not None]
    collinear = [term for term, used in zip(terms, real.used, strict=True) if term.reported and not used]
    undefined = None
    if not real.used.any():
        undefined = "the real target is constant, or no other column varies where it is filled"
    elif np.isnan(real.standard_errors).all():
        undefined = "the other columns give the real target exactly"
    elif not errors:
        undefined = "the synthetic rows give no estimate"
    return {
        "target": target.name,
        "model": "least_squares" if outcome.event is None else "logistic",
        "event": outcome.event,
        "rows": Both(*map(len, rows))._asdict(),
        "mean_error": finite(sum(errors) / len(errors)) if errors else None,
        "coefficients": coefficients,
        "collinear": [{"column": term.column.name, "label": term.label} for term in collinear if real.used.any()],
        "left_out": left_out,
        "undefined": undefined,
    }


def _compared(term: _Term, in_real: tuple[float, float], in_synthetic: tuple[float, float]) -> dict[str, Any]:
    (real, real_error), (synthetic, synthetic_error) = in_real, in_synthetic
    significant = Both(abs(real) > _SIGNIFICANT * real_error, abs(synthetic) > _SIGNIFICANT * synthetic_error)
    if math.isfinite(synthetic) and math.isnan(synthetic_error):  # The synthetic fit is exact.
        significant = Both(significant.real, abs(synthetic) > _SIGNIFICANT * real_error)
    flag = None
    if significant.real and real * synthetic < 0:
        flag = "flipped"
    elif significant.real != significant.synthetic and math.isfinite(real_error):
        flag = "only_real" if significant.real else "only_synthetic"
    return {
        "column": term.column.name,
        "label": term.label,
        "against": term.against,
        "real": finite(real),
        "synthetic": finite(synthetic),
        "standard_error": {"real": finite(real_error), "synthetic": finite(synthetic_error)},
        "error": finite((synthetic - real) / real_error) if real_error > 0 else None,
        "flag": flag,
    }


def _sample(rows: Integers, limit: int, rng: np.random.Generator) -> Integers:
    return rows if len(rows) <= limit else np.sort(rng.choice(rows, limit, replace=False))


def _fit(
    terms: Sequence[_Term], outcome: _Outcome, side: int, rows: Integers, people: Both[Integers] | None = None
) -> _Fit:
    """With an intercept. Where terms are collinear, the later goes and the earlier stands for both."""
    matrix, units = np.ones((1 + len(terms), len(rows))), np.ones(len(terms))
    y, unit = scaled(outcome.values[side][rows])
    if len(rows) < 2 or not np.ptp(y):
        return _Fit(units * np.nan, units * np.nan, units == 0, math.nan)
    for at, term in enumerate(terms):
        matrix[1 + at], units[at] = scaled(term.values(side, rows))
    owners = None if people is None else people[side][rows]
    found = fit(
        "least_squares" if outcome.event is None else "logistic", Rows(matrix.T, y, None, rows >= 0), None, owners
    )
    freedom = len(rows) - found.used.sum()
    with np.errstate(all="ignore"):
        factors = np.where((found.used & found.bounded)[1:] & (freedom > 0), unit / units, np.nan)
        explained = 1 - np.sum((y - found.solution @ matrix) ** 2) / freedom / y.var()
        errors = np.sqrt(np.diag(found.covariance))[1:] * factors
        return _Fit(
            found.solution[1:] * factors, errors, found.used[1:], explained if outcome.event is None else math.nan
        )


def _chosen(paired: Paired, among: Collection[str] | None, rng: np.random.Generator) -> PairedColumn | None:
    """The column of numbers with the most distinct values that the others explain in part.

    Amounts and measurements, which are what people explain, have more values than ages, counts and codes. Failing
    numbers, it is the last column with two values.
    """
    trials, offered = {}, [each for each in paired.columns if among is None or each.name in among]
    for column in offered:
        if column.values is not None and not column.is_calendar:
            rows = _sample(np.flatnonzero(~np.isnan(column.values.real)), _TRIAL_ROWS, rng)
            trials[column] = len(np.unique(column.values.real[rows])), rows
    # Of equals the last comes first, as outcomes tend to stand last.
    numbers = sorted((each for each in reversed(trials) if trials[each][0] > 2), key=lambda each: -trials[each][0])
    for column in numbers[:_MAX_CANDIDATES]:
        rows = trials[column][1]
        explained = _fit(_terms(paired, column, rows)[0], _outcome(column), _REAL, rows).explained
        if _WORTH_EXPLAINING[0] < explained < _WORTH_EXPLAINING[1]:
            return column
    if numbers:
        return numbers[0]
    return next((each for each in reversed(offered) if len(_by_frequency(each, blank=False)) == 2), None)


def _outcome(target: PairedColumn) -> _Outcome:
    """A number is explained as it is, unless it has two values.

    The event is then the higher one. Of two labels it is the true or the rarer one, and of more, the commonest.
    """
    if target.values is not None:
        distinct = np.unique(target.values.real[~np.isnan(target.values.real)])
        if len(distinct) != 2:
            return _Outcome(target.values, None)
        middle = distinct[0] / 2 + distinct[1] / 2  # Another tool's values may lie between the two.
        events = Both(*(np.where(np.isnan(side), np.nan, side > middle) for side in target.values))
        return _Outcome(events, format_days(distinct)[1] if target.is_calendar else f"{distinct[1]:.10g}")
    codes = _by_frequency(target, blank=False) or [0]
    event = codes[0]
    if len(codes) == 2 and truth_of(strings([target.labels[event]]))[0] != 1:
        event = codes[1]
    events = Both(*(np.where(side == target.blank_code, np.nan, side == event) for side in target.codes))
    return _Outcome(events, target.labels[event])


def _by_frequency(column: PairedColumn, blank: bool, rows: Integers | None = None, min_rows: int = 1) -> list[int]:
    """The codes that at least `min_rows` of these real rows have, commonest first."""
    counts = np.bincount(column.codes.real if rows is None else column.codes.real[rows])
    common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_rows)].tolist()
    return [code for code in common if blank or code != column.blank_code]


def _terms(paired: Paired, target: PairedColumn, rows: Integers) -> tuple[list[_Term], list[str]]:
    """The terms, and the names of the columns for which there is no room. Rarer labels give way before columns do."""
    room = min(_MAX_TERMS, max(1, len(rows) // _MIN_ROWS))
    others = [column for column in paired.columns if column is not target]
    common = {each: _by_frequency(each, True, rows, _MIN_ROWS) for each in others if each.values is None}
    groups = {each: _number_terms(each, rows) for each in others if each.values is not None}
    for labels in range(_MAX_LABELS, 1, -1):
        groups |= {column: _label_terms(column, codes[:labels]) for column, codes in common.items()}
        if sum(map(len, groups.values())) <= room:
            break
    terms: list[_Term] = []
    left_out = []
    for column in others:
        if not terms or len(terms) + len(groups[column]) <= room:
            terms += groups[column]
        elif groups[column]:
            left_out.append(column.name)
    # Of collinear terms the later goes, so those that are not reported stand last.
    return sorted(terms, key=lambda term: not term.reported), left_out


def _number_terms(column: PairedColumn, rows: Integers) -> list[_Term]:
    """The value, and whether it is blank. Dropping the rows with any blank would leave few of a wide table."""
    assert column.values is not None
    real = column.values.real[rows]
    terms = [_Term(column, fill=moments(real)[0] or 0.0)]
    if (blanks := np.isnan(real).sum()) or np.isnan(column.values.synthetic).any():
        terms.append(_Term(column, BLANK_LABEL, "the mean", reported=bool(blanks >= _MIN_ROWS)))
    return terms


def _label_terms(column: PairedColumn, common: list[int]) -> list[_Term]:
    """An indicator for each common label but the first, and one for all the rest, which is not reported."""
    if not common:
        return []
    terms = [_Term(column, column.labels[code], column.labels[common[0]], (code,)) for code in common[1:]]
    if rest := tuple(np.setdiff1d(np.arange(len(column.labels)), common).tolist()):
        terms.append(_Term(column, codes=rest, reported=False))
    return terms
