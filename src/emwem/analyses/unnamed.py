"""Limits for a formula that was not named, as far as the release's moments and marginals support them.

To first order, the real coefficient less the synthetic one is the real rows' mean influence. On the synthetic rows,
each term's influence is regressed on the things that were measured. The part that they explain is known, up to noise.
Of the rest only the model speaks, so the limits allow for a generous error in it, and there are none if it is large.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from emwem.analyses.design import Design, few_values, untyped
from emwem.analyses.fitting import fit, likelihood
from emwem.analyses.formula import COMPARISONS
from emwem.analyses.results import MomentSums
from emwem.coding import moments as fixed_point
from emwem.coding.design import Rows, evaluate, in_days, leaves_of
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.text import Floats
from emwem.marginals import Marginal, Measurement
from emwem.model.calibration import Features
from emwem.queries.limits import GAUSSIAN_95
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.sql.tree import Call
from emwem.transport import Quantities, Transport, bent

MAX_SUMS, _MAX_CELLS, _MAX_VALUES = 1_000, 800, 50_000_000
"""Of moments, besides interactions; of the marginals' cells; and of those times the rows that are used."""
_MODEL_ERROR = 0.25
"""The deviation allowed for the model's error in a mean that nothing measured, in deviations of one row."""
_MAX_UNEXPLAINED = 0.35
"""Of the deviation of a term's influence."""
_MAX_REACH, _MAX_LEAVES = 6, 2
"""How many deviations from its mean the bounds may let a variable lie, and how many columns it may be made of.

One row in 200 is too few to be found, yet at age 999 it flattens the slope on age. Only declared bounds rule that out.
"""
_MAX_INFLATION = 20
"""Of variance. Where numbers nearly fix each other, a row can be far out while inside all their bounds."""
_NOISE_MARGIN = 1.2
"""For the error of the first order, as the rows' curvature is the model's too."""

UNNAMED = "This formula was not named in the release. The steward can measure it with --live."
_NO_FIT = "The synthetic rows give no estimate of some term. " + UNNAMED
_NO_BOUNDS = "No bounds were declared for {}, so a few wild values that noise hides may decide the fit. " + UNNAMED
_WIDE_BOUNDS = "The bounds of {} leave room for a few wild values, which noise would hide. " + UNNAMED
_CLOSE = "Some of its numbers nearly fix each other, so a few odd rows may decide the fit. " + UNNAMED
_UNEXPLAINED = "The release's moments and marginals say too little about it. " + UNNAMED


class Evidence(NamedTuple):
    """Some things that were summed over the real rows."""

    features: Features
    """Each one's value in each synthetic row."""
    sums: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Support:
    """What a release by the default method has measured of single rows."""

    codebook: Codebook
    transport: Transport | None
    moments: MomentSums | None
    measurements: Sequence[Measurement]
    total: float

    def limits(self, design: Design, synthetic: pa.Table) -> list[tuple[float, float] | str]:
        """For each term, 95% limits for the population's coefficient, or the reason for none."""
        if design.family == "cox":
            return [UNNAMED] * len(design.terms)
        table = synthetic.slice(0, _MAX_VALUES // (_MAX_CELLS + (len(self.moments.values) if self.moments else 0)))
        rows = {name: untyped(column, table[name]) for name, column in self.codebook.modelled.items()}
        found = fit(design.family, own := design.of_drawn(rows))
        if not np.isfinite([found.coefficients, found.standard_errors]).all():
            return [_NO_FIT] * len(design.terms)
        if reason := _obstacle(design, rows, own):
            return [reason] * len(design.terms)
        evidence = list(_of_marginals(design, self.measurements, self.codebook, rows))
        if self.moments and self.transport:
            evidence.append(of_moments(self.moments, self.transport, self.codebook, rows))
        if not evidence:
            return [_UNEXPLAINED] * len(design.terms)
        spreads = (influences := _influences(design, own, found.solution)).std(axis=0)
        shifts, noise, unexplained = _explained(influences / spreads, evidence, self.total)
        bias = _MODEL_ERROR * unexplained
        margins = GAUSSIAN_95 * spreads * np.sqrt(bias**2 + (_NOISE_MARGIN * noise) ** 2 + 1 / self.total)
        centres = found.solution + spreads * shifts
        return [
            (float(centre - margin), float(centre + margin)) if rest <= _MAX_UNEXPLAINED else _UNEXPLAINED
            for centre, margin, rest in zip(centres, margins, unexplained, strict=True)
        ]


def _possible(column: Modelled) -> Floats | None:
    """Numbers that span all that a real cell is read as. None if noise may have hidden some, far away."""
    if isinstance(column, OrderedColumn) and {"min", "max"} <= set(column.declared):
        # Next to a bound of 0 lies the least logarithm.
        units = np.clip([column.low, column.low + 1, 1, column.high], column.low, column.high)
        return in_days(column, column.scale.values(units))
    few = few_values(column)
    return few if few is not None and (len(few) == 2 or "values" in column.declared) else None


def _obstacle(design: Design, rows: DrawnRows, own: Rows) -> str | None:
    """Why a few far rows, which clipping hides, may decide the coefficients."""
    matrix, numbers = design.matrix, {design.formula.outcome.columns: own.y}
    values, columns = matrix.values_of_drawn(rows), dict(zip(matrix.columns, matrix.modelled, strict=True))
    pairs = zip(design.formula.factors, matrix.variables, strict=True)
    amounts = [(factor, variable.value) for factor, variable in pairs if not variable.levels]
    for factor, value in [(design.formula.outcome, matrix.outcome)] * (design.event is None) + amounts:
        seen = evaluate(value, values)[own.kept]
        numbers.setdefault(factor.columns, seen)  # A column's square is bound to go with it.
        if isinstance(value, Call) and value.name in (*COMPARISONS, "either"):
            continue
        leaves = list(dict.fromkeys(leaves_of(value)))
        spans = [
            np.arange(columns[each.name].size) if each.kind == "code" else _possible(columns[each.name])
            for each in leaves
        ]
        if len(leaves) > _MAX_LEAVES or any(span is None for span in spans):
            return _NO_BOUNDS.format(factor.name)
        ends = evaluate(value, dict(zip(leaves, np.meshgrid(*spans), strict=True)))
        if (np.abs(ends - seen.mean()) > _MAX_REACH * seen.std()).any() and len(np.unique(ends)) > 2:
            return _WIDE_BOUNDS.format(factor.name)
    correlations = np.atleast_2d(np.corrcoef(list(numbers.values())))
    return _CLOSE if np.diag(np.linalg.inv(correlations + 1e-9 * np.eye(len(numbers)))).max() > _MAX_INFLATION else None


def _influences(design: Design, rows: Rows, coefficients: Floats) -> Floats:
    """For each row and term. Their mean over other rows is how far those move the coefficients."""
    at = likelihood(design.family, rows, coefficients)
    scales, influences = np.sqrt(np.diag(at.information)), np.zeros((len(rows.kept), len(coefficients)))
    inverse = np.linalg.pinv(at.information / np.outer(scales, scales), hermitian=True) / np.outer(scales, scales)
    influences[rows.kept] = at.row_scores() @ inverse * len(rows.kept)
    return influences


def _explained(influences: Floats, evidence: Sequence[Evidence], total: float) -> tuple[Floats, Floats, Floats]:
    """The real mean of the influences' explained part, the noise on that, and the deviation of the rest.

    The ridge trades noise against the model's error.
    """
    features, sums, variances = map(np.concatenate, zip(*evidence, strict=True))
    count, sigmas, means = len(influences), np.sqrt(variances) / total, features.mean(axis=1, dtype=float)
    features -= means[:, None].astype(np.float32)
    features /= sigmas[:, None].astype(np.float32)
    gram = (features @ features.T).astype(float) / count
    inverse = np.linalg.inv(gram + np.diag(_MODEL_ERROR**-2 + 1e-5 * np.diag(gram)))
    slopes = inverse @ (features @ influences.astype(np.float32)) / count
    # Many features fit few rows by chance.
    freedom = max(1e-3, 1 - np.sum(inverse * gram) / count)
    unexplained = (influences - features.T @ slopes.astype(np.float32)).std(axis=0) / freedom
    return ((sums / total - means) / sigmas) @ slopes, np.linalg.norm(slopes, axis=0), unexplained


def of_moments(sums: MomentSums, transport: Transport, codebook: Codebook, rows: DrawnRows) -> Evidence:
    """What `coding.moments` adds for each row, in floats and before its offsets."""
    own = Quantities.of(codebook, [score.column for score in transport.scores], rows)
    scores = np.column_stack([score.of(units) for score, units in zip(transport.scores, own.units.T, strict=True)])
    indicators, factor = transport.indicators_of(rows, own.blank), np.array(sums.factor)
    residuals = scores * fixed_point.SCORE_UNIT - indicators.times(np.array(sums.effects))
    whitened = np.zeros(scores.shape)
    for at, row in enumerate(factor):
        whitened[:, at] = np.where(own.blank[:, at], 0, (residuals[:, at] - whitened[:, :at] @ row[:at]) / row[at])
    whitened *= fixed_point.RESIDUAL_UNIT
    labels = indicators.times(np.diag(sums.weights)) - sums.centres
    if sums.curves:
        others = np.rint(sums.curve_weight * bent(scores, own.blank, indicators, sums.curves, sums.interactions))
        labels = np.hstack([labels, np.clip(others, -fixed_point.MAX_WEIGHT, fixed_point.MAX_WEIGHT)])
    lengths, heights = np.linalg.norm(whitened, axis=1), np.ceil(np.linalg.norm(labels, axis=1))
    u = (whitened.T * sums.radius / np.maximum(lengths, sums.radius)).astype(np.float32)
    v = (whitened.T * sums.cross_radius / np.maximum(lengths * heights, sums.cross_radius)).astype(np.float32)
    first, second, units = fixed_point.pairs_of(len(factor))
    crosses = (labels.T.astype(np.float32)[:, None] * v).reshape(-1, len(scores))
    features = np.vstack([units[:, None].astype(np.float32) * u[first] * u[second], crosses])
    return Evidence(features, np.array(sums.values), np.repeat(np.square(sums.sigmas), [len(units), len(crosses)]))


def _of_marginals(
    design: Design, measured: Sequence[Measurement], codebook: Codebook, rows: DrawnRows
) -> Iterator[Evidence]:
    """The noisy counts, summed over the columns that the formula lacks. Those of its outcome come first."""
    names, codes = codebook.domain.names, codebook.codes_of(rows).astype(np.int64)
    found: dict[Marginal, Floats] = {}
    for each in measured:
        others = tuple(at for at, column in enumerate(each.columns) if names[column] not in design.matrix.columns)
        if kept := tuple(column for column in each.columns if names[column] in design.matrix.columns):
            precisions = 1 / (np.broadcast_to(each.variance, each.counts.shape).sum(axis=others) + 1e-9)
            found[kept] = found.get(kept, 0) + np.array([precisions * each.counts.sum(axis=others), precisions])
    outcome, room = set(map(names.index, design.formula.outcome.columns)), _MAX_CELLS
    for columns in sorted(found, key=lambda each: (outcome.isdisjoint(each), found[each].size)):
        weighted, precisions = found[columns].reshape(2, -1)
        if len(weighted) <= room:
            room -= len(weighted)
            cells = np.ravel_multi_index(codes[list(columns)], found[columns].shape[1:])
            inside = (cells == np.arange(len(weighted))[:, None]).astype(np.float32)
            yield Evidence(inside, weighted / precisions, 1 / precisions)
