"""The tails and correlations of columns of numbers and dates, from their values as read, without bins or bounds."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.coding.text import Flags, Floats
from emwem.diagnostics.comparing.distances import OfWidth
from emwem.diagnostics.comparing.paired import Both, PairedColumn, format_days
from emwem.marginals import Domain, Marginal

_PERCENTILES = {"min": 0, "p1": 1, "p50": 50, "p99": 99, "max": 100}
_MAX_PAIRS = 5000
_MIN_PAIRS = 200
_MAX_CELLS_MULTIPLIED = 3_000_000_000
_MAX_CELLS_RANKED = 150_000_000
"""The work allowed, in rows times pairs. It is less where there are blanks, as each pair then has its own ranks."""


def scaled(values: Floats) -> tuple[Floats, float]:
    """The values divided by a power of two, and that power. Their squares cannot overflow, as that of 1e308 does."""
    scale = 2.0 ** (math.frexp(np.fmax.reduce(np.abs(values), axis=None, initial=0))[1] - 1)
    return values / scale, scale


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def moments(values: Floats) -> tuple[float | None, float | None]:
    """The mean and standard deviation, without blanks."""
    known, scale = scaled(values[~np.isnan(values)])
    if not known.size:
        return None, None
    return float(known.mean()) * scale, float(known.std()) * scale if np.ptp(known) else 0.0


def tails(column: PairedColumn) -> dict[str, dict[str, float | str | None]]:
    """The mean, total, extremes and percentiles in each table. Dates are in ISO form, and have no total."""
    assert column.values is not None
    found = Both(*map(_tails, column.values))
    with_time = column.is_calendar and any((side % 1 > 0).any() for side in column.values)

    def shown(name: str, value: float) -> float | str | None:
        if not column.is_calendar:
            return finite(value)
        return None if name == "total" or math.isnan(value) else format_days([value], with_time)[0]

    return {name: Both(*(shown(name, side[name]) for side in found))._asdict() for name in found.real}


def _tails(values: Floats) -> dict[str, float]:
    known = values[~np.isnan(values)]
    if not known.size:
        return dict.fromkeys(("mean", "total", *_PERCENTILES), math.nan)
    small, scale = scaled(known)
    # Halved, so that the distance between two values cannot overflow.
    percentiles = 2 * np.percentile(known / 2, list(_PERCENTILES.values()))
    sums = {"mean": float(small.mean()) * scale, "total": float(small.sum()) * scale}
    return sums | dict(zip(_PERCENTILES, percentiles.tolist(), strict=True))


def correlations(columns: Sequence[PairedColumn], rng: np.random.Generator, beside: int = 0) -> dict[str, Any]:
    """Pearson's and Spearman's correlations, each on the rows where both columns are filled. The worst come first.

    The last so many columns stand `beside` the others, and are not paired with each other.
    """
    tables = Both(*([column.values[side] for column in columns if column.values] for side in range(2)))
    pairs: list[Marginal] = []
    if len(columns) > 1:
        blanks = any(np.isnan(values).any() for table in tables for values in table)
        room = (_MAX_CELLS_RANKED if blanks else _MAX_CELLS_MULTIPLIED) // sum(len(table[0]) for table in tables)
        domain = Domain(tuple(column.name for column in columns), (1,) * len(columns))
        pairs = OfWidth(domain, columns=2).marginals(min(_MAX_PAIRS, max(_MIN_PAIRS, room)), rng)
        pairs = [pair for pair in pairs if min(pair) < len(columns) - beside]
    listed: list[dict[str, Any]] = [{"columns": [columns[at].name for at in pair]} for pair in pairs]
    mean_error = {}
    for name, measure in (("pearson", _PEARSON), ("spearman", _SPEARMAN)):
        found = Both(*(_correlated(table, pairs, measure) for table in tables))
        for each, real, synthetic in zip(listed, *found, strict=True):
            each[name] = {"real": finite(real), "synthetic": finite(synthetic)}
        errors = np.abs(found.real - np.nan_to_num(found.synthetic))[~np.isnan(found.real)]
        mean_error[name] = float(errors.mean()) if errors.size else None
    listed.sort(key=correlation_error, reverse=True)
    return {
        "pairs_in_all": math.comb(len(columns), 2) - math.comb(beside, 2),
        "mean_error": mean_error,
        "pairs": listed,
    }


def correlation_error(pair: dict[str, Any]) -> float:
    """The larger of a pair's two errors. A synthetic column that is constant shows no correlation, and counts as 0."""
    both = (pair["pearson"], pair["spearman"])
    return max((abs(each["real"] - (each["synthetic"] or 0)) for each in both if each["real"] is not None), default=0)


class _Measure(NamedTuple):
    """A correlation is the Pearson correlation of some scores."""

    prepared: Callable[[Floats], NDArray[Any]]
    """What is worked out once for a whole column."""
    scores: Callable[[NDArray[Any]], Floats]
    """The scores of some of its filled rows, among themselves."""


def _levels(values: Floats) -> NDArray[np.int32]:
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def _ranks(levels: NDArray[np.int32]) -> Floats:
    """Ties share their mean rank."""
    counts = np.bincount(levels)
    return np.asarray((np.cumsum(counts) - counts / 2)[levels])


_PEARSON = _Measure(lambda values: values, lambda values: scaled(values)[0])
_SPEARMAN = _Measure(_levels, _ranks)


def _correlated(table: Sequence[Floats], pairs: Sequence[Marginal], measure: _Measure) -> Floats:
    """Each pair's correlation, or NaN where either column is constant on the rows that both fill."""
    used = {at for pair in pairs for at in pair}
    filled: dict[int, Flags] = {at: ~np.isnan(table[at]) for at in used}
    prepared = {at: measure.prepared(table[at]) for at in used}
    whole = {at: _unit_length(measure.scores(prepared[at])) for at in used if filled[at].all()}
    found = np.full(len(pairs), np.nan)
    for k, (a, b) in enumerate(pairs):
        if a in whole and b in whole:
            first, second = whole[a], whole[b]
        else:
            shared = np.flatnonzero(filled[a] & filled[b])
            first, second = (_unit_length(measure.scores(prepared[at][shared])) for at in (a, b))
        if first is not None and second is not None:
            found[k] = np.einsum("i,i", first, second)  # BLAS would start threads, which on a busy machine is slower.
    return np.asarray(np.clip(found, -1, 1))


def _unit_length(scores: Floats) -> Floats | None:
    if not scores.size or not np.ptp(scores):
        return None
    centred = scores - scores.mean()
    return np.asarray(centred / math.sqrt(np.einsum("i,i", centred, centred)))
