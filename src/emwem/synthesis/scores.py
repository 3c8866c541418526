"""The parts of a transport that follow from the synthetic rows alone, and the algebra for fitting the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem.analyses.fitting import mean_of
from emwem.coding import moments as fixed_point
from emwem.coding.text import Flags, Floats, Integers
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.transport import (
    Alignment,
    Indicators,
    Levels,
    Odds,
    Wave,
    Winsorizer,
)

_MAX_INDICATORS = 400
_WAVE_KNOTS = 65
_MAX_ROWS_LOOKED_AT = 20_000
_MAX_ODDS_FEATURES, _ODDS_STEPS = 24, 8
"""Rough odds serve, as a row keeps its value under any, until it is moved."""


def scored_columns(codebook: Codebook) -> list[str]:
    """The ordered columns that can vary, as far as there is room, with the most finely binned first."""
    columns = codebook.ordered_columns
    names = [name for name, column in columns.items() if column.ordered and column.bins.lows[0] < column.bins.highs[-1]]
    names = [name for name in names if columns[name].by is None]  # Its values have no common scale.
    return sorted(names, key=lambda name: -columns[name].ordered)[: fixed_point.MAX_SCORED]


def in_fixed_point(values: NDArray[Any]) -> Integers:
    limit = fixed_point.MAX_VALUE
    return np.asarray(np.clip(np.rint(values * fixed_point.SCORE_UNIT), -limit, limit), np.int64)


def indicator_numbers(codebook: Codebook, rows: DrawnRows) -> dict[str, tuple[int, ...]]:
    """An indicator for each common label of each category, and one for all its others, as far as there is room."""
    labelled = [name for name in codebook.modelled if name not in codebook.ordered_columns]
    each_at_most = max(2, _MAX_INDICATORS // max(1, len(labelled)))
    numbers, count = {}, 1
    for name in labelled:
        counts = np.bincount(rows[name].units, minlength=codebook.modelled[name].size)
        least = max(tuning.MIN_LABEL_ROWS, tuning.MIN_LABEL_SHARE * counts.sum())
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        last = min(int(np.count_nonzero(counts >= least)), each_at_most - 1)
        if counts[ranks >= last].sum() < least:
            last = max(0, last - 1)
        ranks = np.minimum(ranks, last)
        if ranks.any() and count + ranks.max() <= _MAX_INDICATORS:
            numbers[name] = tuple((count + ranks).tolist())
            count += 1 + int(ranks.max())
    return numbers


def flagged_places(blank: Flags) -> tuple[int, ...]:
    """The columns whose blanks get indicators, as people who skip a question differ from those who answer it.

    Of columns that are blank together, one serves for all.
    """
    shares, found = blank.mean(axis=0), list[int]()
    for at in np.argsort(np.abs(shares - 0.5), kind="stable").tolist():
        if min(shares[at], 1 - shares[at]) < tuning.MIN_FLAGGED_SHARE or len(found) == tuning.MAX_FLAGGED:
            break
        likeness = np.atleast_2d(np.corrcoef(blank.T[[at, *found]]))[0, 1:]
        if (np.abs(likeness) < tuning.MAX_FLAGS_CORRELATION).all():
            found.append(at)
    return tuple(found)


def band_edges(values: Floats, tails: Sequence[float], least: float) -> Floats:
    """They cut off each share in `tails` at either end, as far as it holds `least` values. No band is empty."""
    shares = np.array([each for each in tails if each * len(values) >= least])
    edges = np.unique(np.quantile(values, np.append(shares, 1 - shares), method="lower"))
    return np.asarray(edges[edges < values.max()])


def matrix_power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 1e-18) ** exponent) @ vectors.T)


def alignment_for(
    scores: Floats, blank: Flags, bins: Sequence[Integers], sizes: Sequence[int], given: Flags
) -> Alignment:
    """Places inside bins get the correlations of the columns themselves. Those of `given` columns stay."""
    means, deviations = [], []
    for column, known, codes, size in zip(scores.T, ~blank.T, bins, sizes, strict=True):
        counts, sums, squares = (np.bincount(codes[known], column[known] ** power, size) for power in range(3))
        mean = sums / np.maximum(1, counts)
        variance = squares / np.maximum(1, counts) - mean**2
        means.append(mean.tolist())
        deviations.append(np.sqrt(np.maximum(variance, 1e-12)).tolist())
    products = scores.T @ scores + 1e-9 * np.eye(len(bins))
    correlations = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
    mixing = movement_beside(np.eye(len(bins)), correlations, given)[0]
    return Alignment(means=means, deviations=deviations, mixing=mixing.tolist())


def fill_for(scores: Floats, blank: Flags, indicators: Indicators, gram: Floats) -> Floats:
    """For each column with blanks, its regression on the other scores and the indicators."""
    crosses = indicators.means(scores)
    moments = np.block([[scores.T @ scores / len(scores), crosses.T], [crosses, gram]])
    fill = np.zeros((len(moments), scores.shape[1]))
    for at in np.flatnonzero(blank.any(axis=0)):
        others = np.arange(len(moments)) != at
        ridge = moments[np.ix_(others, others)] + tuning.MIN_DEVIATION * np.eye(len(moments) - 1)
        fill[others, at] = np.linalg.solve(ridge, moments[others, at])
    return fill


def odds_for(
    levels: Sequence[Levels], scores: Floats, blank: Flags, indicators: Indicators, gram: Floats
) -> tuple[Odds, ...]:
    """For each column of two values, on the scores and indicators that go with it most."""
    flags, d = [at for at, each in enumerate(levels) if len(each.scores) == 2], scores.shape[1]
    if not flags:
        return ()
    shares, centred = np.diag(gram), scores - scores.mean(axis=0)
    deviations = np.sqrt(np.append(centred.var(axis=0), shares * (1 - shares)) + 1e-9)
    strengths = np.abs(np.vstack([centred.T @ centred / len(scores), indicators.means(centred)])) / deviations[:, None]
    strengths[d], found = np.inf, []  # The intercept.
    for at in flags:
        chosen = np.argsort(-strengths[:, at], kind="stable")
        chosen = np.sort(chosen[chosen != at][:_MAX_ODDS_FEATURES])
        rows = np.flatnonzero(~blank[:, at])[:_MAX_ROWS_LOOKED_AT]
        design = np.column_stack([scores[rows, k] if k < d else indicators.column(k - d, rows) for k in chosen])
        (low, high), weights = levels[at].scores, np.zeros(len(deviations))
        weights[chosen], rise = _logistic(design, scores[rows, at] > (low + high) / 2)
        slopes, effects, scale = weights[:d].tolist(), weights[d:].tolist(), (high - low) * rise
        found.append(Odds(place=at, cut=(low + high) / 2, slopes=slopes, effects=effects, scale=scale))
    return tuple(found)


def _logistic(design: Floats, outcomes: Flags) -> tuple[Floats, float]:
    """The coefficients, under a ridge as outcomes are often separated; and the rise in the chance per unit of log odds.

    That is the mean variance which they leave, or the outcomes' slope on the log odds. The two agree unless the rest of
    the row nearly fixes the outcome. The first is then so small that any move would dwarf the odds, and reverse them.
    """
    weights, ridge = np.zeros(design.shape[1]), np.eye(design.shape[1])
    for _ in range(_ODDS_STEPS):
        shares = mean_of("logistic", design @ weights)
        variances = shares * (1 - shares)
        weights += np.linalg.solve((design.T * variances) @ design + ridge, design.T @ (outcomes - shares) - weights)
    logs = design @ weights
    slope = np.mean((logs - logs.mean()) * outcomes) / max(logs.var(), 1e-9)
    return weights, float(max(variances.mean(), slope))


def waves_for(scores: Floats, blank: Flags, residuals: Floats, covariance: Floats, noise: float) -> tuple[Wave, ...]:
    """The waves with which some other column already goes, given all the rest, by well over the `noise`.

    Noisy counts show such a pattern faintly and in the wrong detail, but they say along which column to look.
    """
    head = slice(_MAX_ROWS_LOOKED_AT)
    scores, blank, residuals = scores[head], blank[head], residuals[head]
    precision = np.linalg.inv(covariance)
    partial = np.where(blank, 0, residuals @ precision / np.sqrt(np.diag(precision)))
    found = []
    for at, (column, known) in enumerate(zip(scores.T, ~blank.T, strict=True)):
        own, others = column[known], np.delete(partial[known], at, axis=1)
        if len(np.unique(own)) > tuning.MAX_PLAIN_VALUES and others.size:
            found += [(np.abs(each.of(own) @ others).max() / len(scores), each) for each in _waves(at, own)]
    found.sort(key=lambda each: -each[0])
    least = max(tuning.MIN_WAVE_CORRELATION, tuning.MIN_WAVE_SIGMAS * noise)
    return tuple(each for strength, each in found[: tuning.MAX_WAVES] if strength > least)


def _waves(place: int, scores: Floats) -> list[Wave]:
    """Cosines of a row's rank, each standardised and less the part that the score, its square and slower ones hold."""
    shares = np.linspace(0, 1, _WAVE_KNOTS)
    knots = np.quantile(scores, shares)
    ties = np.unique(knots, return_inverse=True)[1]
    ranks = (np.bincount(ties, shares) / np.bincount(ties))[ties]
    basis = np.vander(knots, 3)
    found = []
    for turns in tuning.WAVE_TURNS:
        heights = np.cos(np.pi * turns * ranks)
        heights -= basis @ np.linalg.lstsq(basis, heights)[0]
        if heights.std() > tuning.MIN_NEW_IN_WAVE:
            basis = np.column_stack([basis, heights / heights.std()])
            found.append(Wave(place=place, knots=knots.tolist(), heights=basis[:, -1].tolist()))
    return found


def winsorizer_for(
    effects: Floats, residuals: Floats, covariance: Floats, unplaced: Floats, have: Floats, want: Floats, noise: float
) -> Winsorizer:
    """For the thin axes whose far rows are probably the model's own. Real ones, as of people who lost their pay, stay.

    They are its own if the real clipped covariance, `want`, is clearly less than the synthetic one, or if they are few
    enough for noise to have made them. `noise` is that on a count, as a share of the rows. Placing narrows the body but
    leaves the far rows, so both tests allow for the width that the residuals had while `unplaced`.
    """
    variances, axes = np.linalg.eigh(covariance)
    distances = np.abs(residuals[:_MAX_ROWS_LOOKED_AT] @ axes)
    width, placed = np.median(np.abs(unplaced[:_MAX_ROWS_LOOKED_AT] @ axes), axis=0), np.median(distances, axis=0)
    had = np.diag(axes.T @ have @ axes) * ((width + 1e-9) / (placed + 1e-9)) ** 2
    is_narrower = np.diag(axes.T @ want @ axes) < tuning.MAX_WINSORIZED_RATIO * had
    far = (distances > tuning.FAR_MEDIANS * width).mean(axis=0)
    chosen = (variances < tuning.THIN_VARIANCE) & (is_narrower | (far < tuning.stray_share(noise)))
    reached = np.quantile(distances[:, chosen], 1 - tuning.winsorized_share(noise), axis=0)
    limits = np.maximum(tuning.winsor_limits(variances[chosen]), reached)
    return Winsorizer(effects=effects.tolist(), axes=axes[:, chosen].tolist(), limits=limits.tolist())


def least_movement(have: Floats, want: Floats) -> Floats:
    """The symmetric matrix that takes one covariance to another with the least mean squared movement."""
    root, inverse_root = matrix_power(have, 0.5), matrix_power(have, -0.5)
    return inverse_root @ matrix_power(root @ want @ root, 0.5) @ inverse_root


def movement_beside(have: Floats, want: Floats, fixed: Flags) -> tuple[Floats, Floats]:
    """As `least_movement`, but the `fixed` columns stay. The others get the wanted slopes on them, and residuals.

    The second matrix turns a wanted shift of all columns into that of those residuals alone.
    """
    free, matrix, passing = ~fixed, np.eye(len(fixed)), np.diag(~fixed).astype(float)
    if free.any():
        given, across, own = np.ix_(fixed, fixed), np.ix_(fixed, free), np.ix_(free, free)
        slopes = [np.linalg.solve(each[given], each[across]) for each in (have, want)]
        left = [each[own] - each[across].T @ slope for each, slope in zip((have, want), slopes, strict=True)]
        matrix[own] = least_movement(*left)
        matrix[across], passing[across] = slopes[1] - slopes[0] @ matrix[own], -slopes[1]
    return matrix, passing


def shrunk(gaps: Floats, sigmas: Floats) -> Floats:
    """Each gap's posterior mean, by empirical Bayes: the true gaps are a mixture of centred normals, fitted by EM."""
    variances = np.array(tuning.GAP_SCALES) ** 2
    exponents = -((gaps / sigmas).reshape(-1, 1) ** 2) / (2 * (1 + variances)) - np.log1p(variances) / 2
    likelihoods = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    shares = np.ones(len(variances))
    for _ in range(30):
        posterior = likelihoods * shares / (likelihoods @ shares)[:, None]
        shares = posterior.sum(axis=0) + 0.1
    return np.asarray(gaps * (posterior @ (variances / (1 + variances))).reshape(gaps.shape))
