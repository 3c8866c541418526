"""How discovery's budget is shared among the columns, and a forecast of what each share buys."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from emwem.curator import PrivacyUnit
from emwem.discovery import grouped, thresholds, within
from emwem.discovery.binning import bin_count
from emwem.discovery.column import Reserve
from emwem.discovery.histograms import rows_per_cell
from emwem.discovery.kept import Kept
from emwem.privacy import Budget
from emwem.schema import ColumnSpec, Schema
from emwem.schema.spec import ORDERED_KINDS


def budget_fraction(rows: float, sigma: float) -> Fraction:
    """The part of a searched column's allowance that is worth spending, where all of it would buy noise `sigma`."""
    fraction = float((thresholds.AMPLE_ROWS_SIGMAS * sigma / max(rows, 1.0)) ** 0.5)
    return Fraction(min(1.0, max(thresholds.MIN_BUDGET_FRACTION, fraction))).limit_denominator(100)


def discovery_share(schema: Schema, set_aside: Fraction = Fraction(0)) -> Fraction:
    """The most of a run's rho that discovery may spend, beside a share that is `set_aside` for named analyses.

    It leaves part unspent on a large table, or if not in doubt.
    """
    shares = _column_shares(schema.columns)
    share = sum(shares.values()) / len(shares) if shares else thresholds.SEARCHED_SHARE
    usual = Fraction(min(share, thresholds.MAX_DISCOVERY_SHARE)).limit_denominator(1000) / (1 - _reserved(schema))
    return min(usual, (1 - set_aside) * thresholds.MAX_SHARE_BESIDE_ANALYSES)


def _reserved(schema: Schema) -> Fraction:
    return Fraction(0) if schema.columns and schema.is_complete else thresholds.RESERVE_SHARE


def delta_share(schema: Schema, delta: Fraction) -> Fraction:
    """The delta of each search: one for each column that needs it, and the joint one."""
    return delta / (1 + sum(spec.needs_search for spec in schema.columns.values()))


def reserve_of(schema: Schema, rho: Fraction, delta: Fraction, for_tails: Fraction) -> Reserve:
    reserved = rho * _reserved(schema)
    searching = reserved * thresholds.JOINT_SEARCH_SHARE
    delta = delta_share(schema, delta) if reserved else Fraction(0)
    return Reserve(reserved - searching, searching, delta, min(reserved, for_tails))


def allowances_of(schema: Schema, rho: Fraction) -> tuple[Fraction, dict[str, Fraction]]:
    """Splits discovery's `rho` into that for counting the rows, and each column's allowance. The reserve is apart."""
    rho *= 1 - _reserved(schema)
    weights = {name: Fraction(round(share * 2**20) + 1) for name, share in _column_shares(schema.columns).items()}
    count_rho = Fraction(0) if schema.is_complete else rho * thresholds.ROW_COUNT_SHARE
    unit = (rho - count_rho) / sum(weights.values())
    return count_rho, {name: unit * weight for name, weight in weights.items()}


def vote_share(spec: ColumnSpec) -> Fraction:
    """The part of a column's allowance that settles its type, or only its spelling."""
    return thresholds.TYPE_VOTE_SHARE if spec.kind is None else thresholds.SPELLING_VOTE_SHARE


def _column_shares(specs: Mapping[str, ColumnSpec]) -> dict[str, float]:
    """Each modelled column's weight. Those with listed codes share theirs by size^(2/3), for the least L1 error."""
    sizes = {name: size ** (2 / 3) for name, spec in specs.items() if (size := _listed_size(spec))}
    shares = {name: thresholds.LISTED_SHARE * len(sizes) * size / sum(sizes.values()) for name, size in sizes.items()}
    linked = float(np.clip(thresholds.LINKED_PART * len(specs), thresholds.SEARCHED_SHARE, thresholds.MAX_LINKED_SHARE))
    shares |= {name: linked for name, spec in specs.items() if spec.prefixes or spec.parent is not None}
    return {
        name: shares.get(name, thresholds.SEARCHED_SHARE if spec.needs_search else thresholds.SHORT_RANGE_SHARE)
        for name, spec in specs.items()
        if spec.kind != "id"
    }


def _listed_size(spec: ColumnSpec) -> int | None:
    if spec.kind in ORDERED_KINDS:
        return spec.span if spec.span is not None and spec.span <= thresholds.CODE_PER_VALUE else None
    return len(spec.values) if spec.values else None


@dataclass(frozen=True)
class ColumnForecast:
    rho: Fraction
    max_rho: Fraction
    """What it spends if it turns out to have a long tail."""
    codes: int
    """How many codes it has. Where labels are to be discovered, the number of bins stands in."""
    variance: float
    """The noise variance of a code's count: exact for listed codes, and otherwise an estimate."""
    threshold: int | None
    """The noisy count that an undeclared label needs."""


def forecast(
    schema: Schema,
    budget: Budget,
    rows: int,
    unit: PrivacyUnit,
    set_aside: Fraction = Fraction(0),
    kept: Mapping[str, Kept] | None = None,
) -> tuple[Fraction, dict[str, ColumnForecast]]:
    """The rho of the questions that all columns share, and each column's forecast, for a text file.

    The `kept` columns of an earlier release are taken not to have changed.
    """
    sigma = functools.partial(unit.sigma, budget)
    count_rho, allowances = allowances_of(schema, budget.rho * discovery_share(schema, set_aside))
    bins = bin_count(rows, sigma(budget.rho))
    columns = {}
    for name, allowance in allowances.items():
        spec = schema.columns[name]
        if kept and name in kept:
            share = budget_fraction(rows, sigma(allowance)) * Fraction(thresholds.KEPT_COUNT_SHARE)
            rho = allowance * (share if spec.needs_search else 1)
            columns[name] = ColumnForecast(rho, allowance, kept[name].column.size, sigma(rho) ** 2, None)
            continue
        vote = allowance * vote_share(spec) if spec.needs_vote else Fraction(0)
        left = allowance - vote
        is_linked = bool(spec.prefixes) or spec.parent is not None
        left *= budget_fraction(rows, sigma(left)) if spec.needs_search and not is_linked else 1
        codes = _value_codes(spec, bins) + (spec.has_blanks is not False)
        variance, threshold = sigma(left) ** 2, None
        if is_linked:
            variance, threshold = grouped.forecast(spec, left, budget, unit, delta_share(schema, budget.delta))
        elif spec.kind in (None, "category") and spec.values is None:
            searching = left * Fraction(thresholds.LABEL_SEARCH_SHARE).limit_denominator(1000)
            threshold = unit.threshold(searching, delta_share(schema, budget.delta))
        elif spec.kind in ORDERED_KINDS and not _has_code_per_value(spec):
            fine = sigma(left * thresholds.FINE_HISTOGRAM_SHARE)
            variance = fine**2 * max(1, min(rows / rows_per_cell(rows, fine), spec.span or math.inf) / codes)
        open_ended = spec.kind in (None, *ORDERED_KINDS) and None in (spec.min, spec.max)
        max_rho = allowance if open_ended else vote + left
        joint = left * Fraction(_strays_share(spec, searches_labels=threshold is not None))
        count_rho += joint
        columns[name] = ColumnForecast(vote + left - joint, max_rho - joint, codes, variance, threshold)
    return count_rho, columns


def _strays_share(spec: ColumnSpec, searches_labels: bool) -> float:
    """About the part of a column's rho that it pays towards the joint count."""
    if not spec.needs_search or spec.prefixes or spec.by is not None:
        return 0.0
    if not searches_labels:
        return thresholds.ORDERED_STRAYS_FORECAST
    for_labels = 1.0 if spec.within is None else 1 - float(within.map_share(spec))
    return for_labels * (1 - thresholds.LABEL_SEARCH_SHARE) * thresholds.LABEL_STRAYS_SHARE


def label_thresholds(
    schema: Schema, budget: Budget, unit: PrivacyUnit, share: Fraction | None = None
) -> dict[str, int]:
    """The least that each column's label threshold can be, given discovery's `share` of the budget if unusual.

    Empty if some column is sure to be published, as its labels or bounds are declared.
    """
    if any(spec.is_spelled_out for spec in schema.columns.values() if spec.kind != "id"):
        return {}
    _, allowances = allowances_of(schema, budget.rho * (share or discovery_share(schema)))
    searching = Fraction(thresholds.LABEL_SEARCH_SHARE).limit_denominator(1000)
    return {
        name: unit.threshold(rho * searching, delta_share(schema, budget.delta)) for name, rho in allowances.items()
    }


def _has_code_per_value(spec: ColumnSpec) -> bool:
    return spec.kind in ORDERED_KINDS and spec.span is not None and spec.span <= thresholds.CODE_PER_VALUE


def _value_codes(spec: ColumnSpec, bins: int) -> int:
    if spec.values is not None:
        return len(spec.values)
    return 2 if spec.kind == "boolean" else (spec.span or 0) if _has_code_per_value(spec) else bins
