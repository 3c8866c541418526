"""Measures how numbers vary together and with labels, and fits the transport that makes the synthetic rows agree.

Each round whitens by the synthetic rows as they then stand. That spends the noise evenly on wide directions and on thin
ones, where regression coefficients live. The same clipped sums are then taken of the private and the synthetic rows, so
clipping biases neither against the other. Their difference is shrunk to what noise cannot explain, and the transport
is changed until it is gone. The next round sees thinner directions.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem.coding import moments as fixed_point
from emwem.coding.columns import Drawn
from emwem.coding.moments import Whitening
from emwem.coding.requests import Encoding, Moments
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator import Curator, PrivacyUnit
from emwem.marginals import Measurement, count
from emwem.privacy import Budget
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.synthesis.scores import (
    alignment_for,
    fill_for,
    in_fixed_point,
    indicator_numbers,
    matrix_power,
    score_for,
    stepped,
    winsorizer_for,
)
from emwem.synthesis.task import Outcome
from emwem.transport import (
    Indicators,
    Mover,
    Quantities,
    Spread,
    Transport,
    by_rank,
    filled,
)

_MAX_ROWS_FITTED = 200_000
_MAX_CELLS_FITTED = 4_000_000
_MAX_MARGINALS_JUDGED = 200
_MAX_TEMPERED_SINGLY = 16
_WEIGHT_UNIT = 16


def rho_for_moments(budget: Budget, unit: PrivacyUnit, ordered: int, columns: int, rows: float) -> Fraction:
    """What to keep for moments, if so many of the columns are ordered. It is zero where noise would drown them."""
    scored = min(ordered, fixed_point.MAX_SCORED)
    if not scored or columns < 2 or budget.pure_epsilon is not None:
        return Fraction(0)
    rho = budget.rho * Fraction(tuning.moments_share(scored / columns)).limit_denominator(100)
    return rho if rho and _noise(scored, rows, unit.sigma(budget, rho)) <= tuning.MAX_MOMENT_NOISE else Fraction(0)


def _noise(scored: int, rows: float, sigma: float) -> float:
    """A forecast of the noise on a correlation, from a budget that would put `sigma` on a count."""
    return tuning.TYPICAL_SQUARED_RADIUS * scored * sigma / max(1.0, rows)


def scored_columns(codebook: Codebook) -> list[str]:
    """The ordered columns that can vary, as far as there is room, with the most finely binned first."""
    columns = codebook.ordered_columns
    names = [name for name, column in columns.items() if column.ordered and column.bins.lows[0] < column.bins.highs[-1]]
    names = [name for name in names if columns[name].by is None]  # Its values have no common scale.
    return sorted(names, key=lambda name: -columns[name].ordered)[: fixed_point.MAX_SCORED]


def with_moments(
    curator: Curator, codebook: Codebook, outcome: Outcome, rho: Fraction, rng: np.random.Generator
) -> Outcome:
    """Spend `rho` on moments. Returns the outcome with a transport, and with its rows moved by it."""
    model, size = outcome.model, outcome.rows.shape[1]
    rows = codebook.draw(outcome.rows, rng)
    # Fitting the very rows that are published removes their sampling error too, but a short table would mislead.
    limit = min(_MAX_ROWS_FITTED, _MAX_CELLS_FITTED // len(codebook.domain))
    if size >= min(model.total / 2, limit) and size >= tuning.MIN_ROWS_FITTED:
        fitted = {name: Drawn(units[:limit], blank[:limit]) for name, (units, blank) in rows.items()}
    else:
        fitted = codebook.draw(model.draw(min(limit, max(tuning.MIN_ROWS_FITTED, round(model.total))), rng), rng)
    noise = _noise(len(scored_columns(codebook)), model.total, curator.sigma(rho))
    fit = _Fit(codebook, fitted, tuning.unclipped_share(noise), rng)
    for share in tuning.moment_rounds(noise):
        fit.measure_and_match(curator, model.total, rho * share)
    fit.temper(_Marginals(codebook, fitted, outcome.measurements, model.total))
    transport = fit.transport()
    moved = Mover(transport, codebook, model.pool).shuffle(rows, rng)
    return replace(outcome, rows=codebook.codes_of(moved), units=codebook.units_of(moved), transport=transport)


class _Means(NamedTuple):
    """Over the rows, of the whitened residuals' clipped products with each other and with the indicators."""

    products: Floats
    crosses: Floats

    @classmethod
    def of(cls, sums: NDArray[Any], whitening: Whitening, rows: float) -> "_Means":
        d = len(whitening.factor)
        upper = np.zeros((d, d))
        upper[np.triu_indices(d)] = sums[: whitening.products] / (rows * _product_units(d))
        crosses = sums[whitening.products :].reshape(-1, d) / (rows * _cross_units(whitening))
        return cls(upper + np.triu(upper, 1).T, crosses)


def _product_units(d: int) -> Floats:
    first, second = np.triu_indices(d)
    return np.where(first == second, fixed_point.DIAGONAL, fixed_point.OFF_DIAGONAL) * float(
        fixed_point.RESIDUAL_UNIT**2
    )


def _cross_units(whitening: Whitening) -> Floats:
    return whitening.weights[:, None].astype(np.float64) * fixed_point.RESIDUAL_UNIT


class _Marginals:
    """The noisy marginals, as a judge of rows whose numbers have been moved."""

    def __init__(self, codebook: Codebook, rows: DrawnRows, measured: Sequence[Measurement], total: float) -> None:
        self._codebook, self._domain, self._codes = codebook, codebook.domain, codebook.codes_of(rows)
        moved = {self._domain.names.index(name) for name in scored_columns(codebook)}
        measured = [each for each in measured if len(each.columns) > 1 and not moved.isdisjoint(each.columns)]
        self._stride = 1 + len(measured) // _MAX_MARGINALS_JUDGED
        self._measured, self._scale = measured[:: self._stride], total / self._codes.shape[1]

    def chi_square(self, names: Sequence[str], units: Integers, blank: Flags) -> float:
        codes = self._codes.copy()
        for name, bins, known in zip(
            names, Quantities(units, blank).bins(self._codebook, names), ~blank.T, strict=True
        ):
            codes[self._domain.names.index(name), known] = bins[known]
        counted = count(codes, self._domain, [each.columns for each in self._measured]) if self._measured else []
        total = 0.0
        for each, counts in zip(self._measured, counted, strict=True):
            # A table of many rows is fitted on a sample, whose own error adds to the noise.
            variance = each.variance + max(0.0, self._scale - 1) * np.maximum(each.counts, self._scale)
            total += float(((self._scale * counts - each.counts) ** 2 / variance).sum())
        return self._stride * total


class _Fit:
    """Synthetic rows under a transport that is being fitted. Only `measure_and_match` meets the curator."""

    def __init__(self, codebook: Codebook, rows: DrawnRows, unclipped: float, rng: np.random.Generator) -> None:
        self._unclipped = unclipped
        # A blank takes the score that the columns before it predict, so those with most blanks come last.
        names = sorted(scored_columns(codebook), key=lambda name: Quantities.of(codebook, [name], rows).blank.mean())
        old = Quantities.of(codebook, names, rows)
        values, d = old.sorted(), len(names)
        self._scores = tuple(map(score_for, (codebook.ordered_columns[name] for name in names), values))
        self._numbers = indicator_numbers(codebook, rows)
        self._indicators, self._blank = Indicators(self._numbers, rows), old.blank
        gram = self._indicators.gram()
        self._shares, self._inverse = np.diag(gram), np.linalg.pinv(gram, rcond=1e-9, hermitian=True)

        fine, tables = zip(
            *(stepped(codebook.ordered_columns[each.column], each) for each in self._scores), strict=True
        )
        self._encoding = Encoding((*fine, *(codebook.modelled[name] for name in self._numbers)))
        self._tables = [*tables, *(np.array(each, np.int64) for each in self._numbers.values())]
        self._values = values
        self._sorted_codes = [column.bins.find(each.astype(float)) for column, each in zip(fine, values, strict=True)]
        self._spreads, self._tilts = list(map(Spread.of, self._scores, values)), np.zeros((d, 2))
        self._tilting = np.linalg.inv([each.response() + tuning.TILT_RIDGE * np.eye(2) for each in self._spreads])
        blanks = [np.full(self._indicators.rows, column.value_codes) for column in fine]
        self._codes = np.array([*blanks, *(rows[name].units for name in self._numbers)], np.uint16)

        spread = old.spread_scores(self._scores, values, rng)
        bins = old.bins(codebook, names)
        self._alignment = alignment_for(
            spread, old.blank, bins, [codebook.ordered_columns[name].ordered for name in names]
        )
        spread = self._alignment.of(spread, bins, old.blank)
        self._fill = fill_for(spread, old.blank, self._indicators, gram)
        start = filled(spread, old.blank, self._indicators, self._fill)
        effects, _, covariance = self._regressed(start)
        self._winsorizer = winsorizer_for(effects, covariance)
        self._start = self._winsorizer.of(start, self._indicators)
        self._mixing, self._shifts = np.eye(d), np.zeros((self._indicators.count, d))
        self._latent = self._start
        by_rank(self._latent, self._blank, self._sorted_codes, self._codes.T)

    def transport(self) -> Transport:
        return Transport(
            scores=self._scores,
            alignment=self._alignment,
            indicators=self._numbers,
            winsorizer=self._winsorizer,
            mixing=self._mixing.tolist(),
            shifts=self._shifts.tolist(),
            tilts=self._tilts.tolist(),
            fill=self._fill.tolist(),
        )

    def measure_and_match(self, curator: Curator, total: float, rho: Fraction) -> None:
        whitening, factor = self._whitening()
        for_crosses = rho * (tuning.CROSSES_SHARE if self._numbers else tuning.MEANS_SHARE)
        products, crosses = curator.moments(Moments(self._encoding, whitening), rho - for_crosses, for_crosses)
        now = _Means.of(whitening.sums(self._codes), whitening, self._indicators.rows)
        seen = _Means.of(np.append(products.values, crosses.values), whitening, total)
        # Noise is the same along any axes. Along those nearest the columns' own, most true gaps are near zero.
        left, _, right = np.linalg.svd(factor)
        turn, d = left @ right, len(factor)
        gaps, upper = turn @ (seen.products - now.products) @ turn.T, np.triu_indices(d)
        gaps[upper] = _shrunk(gaps[upper], products.sigma / (total * _product_units(d)))
        gaps = np.triu(gaps) + np.triu(gaps, 1).T
        by_label = _shrunk((seen.crosses - now.crosses) @ turn.T, crosses.sigma / (total * _cross_units(whitening)))
        target = _Means(now.products + turn.T @ gaps @ turn, now.crosses + by_label @ turn)
        # A variance below the noise may be that of any thinner direction, and the next round will look again.
        least = max(tuning.MIN_VARIANCE_RATIO, products.sigma / (total * _product_units(1)[0]))
        values, vectors = np.linalg.eigh(target.products)
        floors = np.minimum(least, np.einsum("ji,jk,ki->i", vectors, now.products, vectors))
        target = target._replace(products=(vectors * np.maximum(values, floors)) @ vectors.T)
        self._match(target, now, whitening, factor)
        sigmas = _Means.of(
            np.repeat([products.sigma, crosses.sigma], [whitening.products, whitening.effects.size]), whitening, total
        )
        self._last = whitening, target, sigmas

    def temper(self, marginals: _Marginals) -> None:
        """Drop the move of each column whose marginals lose more by it than the moments gain, in chi-square.

        A linear map suits few relationships exactly. Where the bins hold a sharp one, as a child's age and schooling, a
        move that mends a mean would blur it.
        """
        (whitening, target, sigmas), d = self._last, len(self._scores)
        names, rows = [score.column for score in self._scores], self._indicators.rows

        def cost(shares: Floats) -> float:
            latent = self._start + shares * (self._latent - self._start)
            chosen = list(map(Spread.tilted, self._spreads, shares[:, None] * self._tilts))
            ranks = np.zeros(latent.shape, np.int64)
            by_rank(latent, self._blank, chosen, ranks)
            codes, units = self._codes.copy(), np.zeros(latent.shape, np.int64)
            for at, known in enumerate(~self._blank.T):
                codes[at, known] = self._sorted_codes[at][ranks[known, at]]
                units[known, at] = self._values[at][ranks[known, at]]
            means = _Means.of(whitening.sums(codes), whitening, rows)
            products, crosses = ((a - b) / sigma for a, b, sigma in zip(means, target, sigmas, strict=True))
            of_moments = (np.triu(products) ** 2).sum() + (crosses**2).sum()
            return float(of_moments + tuning.MARGINALS_WEIGHT * marginals.chi_square(names, units, self._blank))

        # A column moves fully or not at all. Part of a move would leave part of the bias in every slope.
        least, share = min((cost(np.full(d, each)), each) for each in (0.0, 1.0))
        best = np.full(d, share)
        for at in range(d if d <= _MAX_TEMPERED_SINGLY else 0):
            tried = np.where(np.arange(d) == at, 1 - best, best)
            if (lower := cost(tried)) < least:
                least, best = lower, tried
        self._mixing = np.eye(d) + best * (self._mixing - np.eye(d))
        self._shifts, self._tilts = best * self._shifts, best[:, None] * self._tilts

    def _whitening(self) -> tuple[Whitening, Floats]:
        """The request that whitens the rows as they stand, and its factor as floats."""
        d, unit = len(self._scores), fixed_point.SCORE_UNIT
        looked_up = np.column_stack([table[codes] for table, codes in zip(self._tables[:d], self._codes, strict=False)])
        scores = np.where(self._blank, self._latent, looked_up / unit)
        effects, residuals, covariance = self._regressed(scores)
        factor = np.linalg.cholesky(covariance)
        lengths = np.linalg.norm(np.where(self._blank, 0, residuals @ np.linalg.inv(factor).T), axis=1)

        weights = np.rint(_WEIGHT_UNIT * tuning.indicator_weights(self._shares)).astype(np.int64)
        heights = np.sqrt(self._indicators.times(np.square(weights[:, None], dtype=np.float64)))[:, 0]
        radius = np.quantile(lengths, self._unclipped)
        cross_radius = np.quantile(lengths * heights, self._unclipped)
        # Where nearly all residuals are zero, the few that differ must still count.
        radius, cross_radius = max(radius, 1.0), max(cross_radius, float(heights.mean()))
        whitening = Whitening(
            np.concatenate(self._tables),
            np.cumsum([0, *map(len, self._tables)]),
            in_fixed_point(effects),
            in_fixed_point(factor),
            weights,
            min(round(radius * fixed_point.RESIDUAL_UNIT), fixed_point.MAX_RADIUS),
            min(round(cross_radius * fixed_point.RESIDUAL_UNIT), fixed_point.MAX_RADIUS * fixed_point.MAX_WEIGHT),
        )
        return whitening, np.asarray(factor, np.float64)

    def _match(self, target: _Means, now: _Means, whitening: Whitening, factor: Floats) -> None:
        """Newton's steps, as if scores were Gaussian and nothing were clipped. One that does harm is halved."""

        def misfit(means: _Means) -> float:
            crosses = means.crosses - target.crosses
            return float(
                ((means.products - target.products) ** 2).sum() + 2 * (crosses * (self._inverse @ crosses)).sum()
            )

        rate, identity = 1.0, np.eye(len(factor))
        for _ in range(tuning.MATCHING_STEPS):
            have, want = (
                factor @ (each.products + tuning.MATCHING_RIDGE * identity) @ factor.T for each in (now, target)
            )
            stretch = rate * (_least_movement(have, want) - identity)
            effects = self._inverse @ self._indicators.means(self._latent)
            mixing = self._mixing + self._mixing @ stretch
            shifts = self._shifts + (self._shifts - effects) @ stretch
            shifts += rate * self._inverse @ (target.crosses - now.crosses) @ factor.T
            latent = self._start @ mixing + self._indicators.times(shifts)
            # Ranks ignore a column's centre and scale, so the tilts take over those changes.
            scale = self._start.std(axis=0) / np.maximum(latent.std(axis=0), 1e-12)
            centre = latent.mean(axis=0)
            shifts[0] -= centre
            wanted = [(latent**power - self._latent**power).mean(axis=0) for power in (1, 2)]
            tilts = self._tilts + np.einsum("jab,bj->ja", self._tilting, wanted)
            chosen = map(Spread.tilted, self._spreads, tilts)
            codes = self._codes.copy()
            by_rank(
                latent, self._blank, [each[at] for each, at in zip(self._sorted_codes, chosen, strict=True)], codes.T
            )
            then = _Means.of(whitening.sums(codes), whitening, self._indicators.rows)
            if misfit(then) >= misfit(now):
                rate /= 2
                continue
            self._mixing, self._shifts, self._latent = mixing * scale, shifts * scale, (latent - centre) * scale
            self._codes, self._tilts, now = codes, tilts, then

    def _regressed(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        """The indicators' effects, the residuals, and their covariance."""
        effects = self._inverse @ self._indicators.means(scores)
        residuals = scores - self._indicators.times(effects)
        ridge = tuning.MIN_DEVIATION**2 * np.eye(scores.shape[1])
        return effects, residuals, residuals.T @ residuals / len(residuals) + ridge


def _least_movement(have: Floats, want: Floats) -> Floats:
    """The symmetric matrix that takes one covariance to another with the least mean squared movement."""
    root, inverse_root = matrix_power(have, 0.5), matrix_power(have, -0.5)
    return inverse_root @ matrix_power(root @ want @ root, 0.5) @ inverse_root


def _shrunk(gaps: Floats, sigmas: Floats) -> Floats:
    """Each gap's posterior mean, by empirical Bayes: the true gaps are a mixture of centred normals, fitted by EM."""
    variances = np.array(tuning.GAP_SCALES) ** 2
    exponents = -((gaps / sigmas).reshape(-1, 1) ** 2) / (2 * (1 + variances)) - np.log1p(variances) / 2
    likelihoods = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    shares = np.ones(len(variances))
    for _ in range(30):
        posterior = likelihoods * shares / (likelihoods @ shares)[:, None]
        shares = posterior.sum(axis=0) + 0.1
    return np.asarray(gaps * (posterior @ (variances / (1 + variances))).reshape(gaps.shape))
