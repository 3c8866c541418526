"""Certifies the synthetic rows' sums, so that `ask` has useful limits on sums and means that nobody named."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.certificate import Certificate
from emwem.coding.ordered import Modelled, OrderedColumn, anchor_of
from emwem.coding.sums import Claims
from emwem.coding.text import Floats
from emwem.curator import Curator
from emwem.queries.sums import Allowance, ByLabel, CertifiedSums, request_for
from emwem.queries.typical import Typical
from emwem.queries.windows import Window, known_bounds
from emwem.schema import Codebook
from emwem.sql import Formula, tree
from emwem.synthesis import tuning
from emwem.synthesis.task import Outcome

_MAX_SUMMED, _MAX_CODES_BY, _MAX_ENTRIES = 64, 300, 100_000
"""These bound the time of the pass, and the size of the model file."""


def _summed(codebook: Codebook) -> list[Modelled]:
    columns = [each for each in codebook.modelled.values() if each.kind in ("integer", "number", "duration", "boolean")]
    return [each for each in columns if not isinstance(each, OrderedColumn) or each.low < each.high][:_MAX_SUMMED]


def _by(codebook: Codebook) -> tuple[str, ...]:
    """The columns that sums are taken by. Those with the fewest codes are the last to be left out."""
    columns = [each for each in codebook.modelled.values() if each.size <= _MAX_CODES_BY and anchor_of(each) is None]
    columns.sort(key=lambda column: column.size)
    entries = np.cumsum([column.size + 1 for column in columns]) * (1 + 2 * len(_summed(codebook)))
    return tuple(column.name for column, total in zip(columns, entries, strict=True) if total <= _MAX_ENTRIES)


def _pairs(codebook: Codebook, most: int) -> list[tuple[str, str]]:
    """The sums to measure by label: as many as are worth it, for the columns whose bins hide the most."""
    labels = [
        name for name in _by(codebook) if not codebook.modelled[name].ordered and codebook.modelled[name].size > 1
    ]
    hiding = {each.name: _inside_bins(each) for each in _summed(codebook) if isinstance(each, OrderedColumn)}
    names = sorted((name for name in hiding if hiding[name] > tuning.MIN_INSIDE_BINS), key=lambda name: -hiding[name])
    return [(name, by) for name in names[: most // max(1, len(labels))] for by in labels]


def _inside_bins(column: OrderedColumn) -> float:
    """The mean width of a value's bin, in deviations of the values."""
    bins, values = column.bins, column.scale.values
    if not column.ordered:
        return 0.0
    middles, (lows, highs) = values(np.array(bins.lows)) / 2 + values(np.array(bins.highs)) / 2, bins.ranges()
    width = np.average(values(highs) - values(lows), weights=np.add.reduceat(bins.weights, bins.starts))
    spread = np.average(np.abs(middles - np.average(middles, weights=bins.weights)), weights=bins.weights)
    return float(width / spread) if spread else 0.0


class SumsPlan(NamedTuple):
    rho: Fraction = Fraction(0)
    pairs: tuple[tuple[str, str], ...] = ()
    """The columns whose sums are measured, each with the category that they are taken by."""


def plan_sums(curator: Curator, codebook: Codebook, rows: float, at_hand: Fraction) -> SumsPlan:
    """Nothing is planned without numbers, or where noise would drown them."""
    rho, by_label = (
        min(curator.budget.rho * each, at_hand / 10) for each in (tuning.SUMS_SHARE, tuning.SUMS_SHARE_BY_LABEL)
    )
    if not (
        rho > 0 and codebook.ordered_columns and _summed(codebook)
    ) or rows < tuning.MIN_SUMS_SIGNAL * curator.sigma(rho):
        return SumsPlan()

    def is_clear(pairs: int) -> bool:
        return rows >= tuning.MIN_BY_LABEL_SIGNAL * curator.sigma(by_label * (1 - tuning.WORST_SUM_SHARE) / pairs)

    pairs = _pairs(codebook, sum(map(is_clear, range(1, tuning.MAX_SUMS_BY_LABEL + 1))))
    rho = by_label if pairs else rho
    return SumsPlan(rho / min(10, math.ceil((rows / curator.sigma(rho) / tuning.AMPLE_SUMS_SIGNAL) ** 2)), tuple(pairs))


def with_certified_sums(
    curator: Curator,
    codebook: Codebook,
    outcome: Outcome,
    accuracy: Certificate,
    plan: SumsPlan,
    rng: np.random.Generator,
) -> Outcome:
    """One pass. Nothing is spent if the synthetic rows are too few or too far off for it to be of use."""
    if (typical := Typical.of(accuracy, codebook, outcome.rows)) is None:
        return outcome
    rows = codebook.draw(outcome.rows, rng) if outcome.units is None else codebook.rows_of(outcome.rows, outcome.units)
    (rho, pairs), weight = plan, outcome.model.total / outcome.rows.shape[1]
    for_worst = rho * (tuning.WORST_SUM_SHARE if pairs else 1)
    sigma, windows, values = curator.sigma(for_worst), {}, list[Floats]()
    for column in _summed(codebook):
        units, blank = rows[column.name]
        own = np.where(blank, np.nan, column.scale.values(units) if isinstance(column, OrderedColumn) else units)
        is_measured = any(column.name == summed for summed, _ in pairs)
        noise = tuning.BY_LABEL_CLIPPING * curator.sigma((rho - for_worst) / len(pairs)) if is_measured else sigma
        bounds = known_bounds(Formula.of(tree.Column(column.name, column.kind)), codebook)
        if window := Window.of(own[~blank], weight, noise, bounds):
            windows[column.name] = window
            values.append(own)
    if not windows:
        return outcome
    by = _by(codebook)
    request = request_for(codebook, by, windows)
    table = request.of_values([outcome.rows[codebook.domain.names.index(name)].astype(np.int64) for name in by], values)
    for_labels, for_bins = (
        Allowance(of_sums=a * typical.scale, of_counts=b * typical.scale) for a, b in tuning.SUM_ALLOWANCES
    )
    stored = CertifiedSums(
        windows=windows,
        by=by,
        synthetic=table.ravel().tolist(),
        weight=weight,
        for_labels=for_labels,
        for_bins=for_bins,
        knee=tuning.SUM_KNEE_SIGMAS * sigma,
    )
    sums, by_label = curator.sums(request), []
    pairs = tuple(pair for pair in pairs if pair[0] in windows)
    # More labels mean smaller groups, whose means need more of the budget.
    weights = [min(codebook.modelled[other].size, tuning.MAX_LABELS_WEIGHED) for _, other in pairs]
    for (summed, other), part in zip(pairs, weights, strict=True):
        at, place = list(windows).index(summed), by.index(other)
        fills = stored.claims(request, table, place).centres[: request.by[place].size, at]
        noisy, own_sigma = sums.by_label(at, place, fills.tolist(), (rho - for_worst) * part / sum(weights))
        by_label.append(ByLabel(summed=summed, by=other, sums=noisy.tolist(), sigma=own_sigma))
    parts = (stored.claims(request, table, at) for at in (None, *range(len(by))))
    worst, sigma = sums.worst_error(Claims(*map(np.concatenate, zip(*parts, strict=True))), for_worst if pairs else rho)
    stored = stored.model_copy(update={"worst": worst, "sigma": sigma, "by_label": tuple(by_label)})
    return outcome.with_results(sums=stored)
