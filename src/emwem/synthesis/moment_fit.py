"""One round of moments, and the fit of the transport to it.

The clipped sums that `moment_request` asks for are taken of both the private and the synthetic rows, so clipping biases
neither against the other. `moment_target` takes the noise out of their difference, and the transport is changed until
the rest is gone.
"""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem.analyses.results import MomentSums
from emwem.analyses.unnamed import MAX_SUMS
from emwem.coding.moments import Whitening
from emwem.coding.requests import Moments
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator import MomentsCurator
from emwem.marginals import Codes
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.synthesis.blur import Marginals
from emwem.synthesis.close_columns import placings_for, tail_shifts
from emwem.synthesis.fans import close_groups, wanted_scatter
from emwem.synthesis.gauges import ByPerson, ByRow
from emwem.synthesis.interactions import interactions_for
from emwem.synthesis.moment_request import Lookup, Regressed
from emwem.synthesis.moment_target import CURVE_UNIT, Effects, Means, denoised, floored
from emwem.synthesis.scales import scores_for
from emwem.synthesis.scores import (
    alignment_for,
    fill_for,
    flagged_places,
    indicator_numbers,
    movement_beside,
    odds_for,
    waves_for,
    winsorizer_for,
)
from emwem.transport import (
    Curve,
    Curves,
    Fan,
    Indicators,
    Interactions,
    Levels,
    Quantities,
    Score,
    Spread,
    TailShift,
    Transport,
    Winsorizer,
    bent,
    by_rank,
    filled,
    jitter_of,
)

_MAX_TEMPERED_SINGLY = 16
"""Each trial is a pass over the rows, so only the columns that blur most get one."""


class MomentFit:
    """Synthetic rows under a transport that is being fitted. Only its `measure_` methods meet the curator."""

    def __init__(
        self,
        codebook: Codebook,
        scored: Mapping[str, float],
        rows: DrawnRows,
        unclipped: float,
        rng: np.random.Generator,
        given: Collection[str] = (),
        people: Integers | None = None,
    ) -> None:
        """`scored` has each column with its curve's weight. A heavier one is seen through less noise.

        All of them move but those that are `given`. With each row's person, ascending, people are clipped as wholes.
        """
        self._unclipped, self._people = unclipped, people
        # A blank takes the score that the columns before it predict, so those with most blanks come last. Given
        # columns come first, so that what is amiss among them is not in the others' residuals.
        names = sorted(scored, key=lambda name: (name not in given, Quantities.of(codebook, [name], rows).blank.mean()))
        self._given = np.array([name in given for name in names])
        old = Quantities.of(codebook, names, rows)
        values, d = old.sorted(), len(names)
        self._scores = scores_for([codebook.ordered_columns[name] for name in names], old, values)
        self._numbers, self._flagged = indicator_numbers(codebook, rows), flagged_places(old.blank)
        self._indicators, self._blank = Indicators(self._numbers, rows, list(old.blank.T[[*self._flagged]])), old.blank
        known = (~old.blank).astype(np.float32)
        self._known = np.maximum((known.T @ known).astype(float) / len(known), tuning.LEAST_KNOWN_SHARE)
        gram = self._indicators.gram()
        self._gram, self._inverse = gram, np.asarray(np.linalg.pinv(gram, rcond=1e-9, hermitian=True), np.float64)

        self._lookup = Lookup(codebook, self._scores, self._numbers, self._flagged)
        self._old, self._values = old, values
        weights = [scored[name] for name in names]
        self._curves: Curves = tuple(map(Curve.fitted, map(Score.of, self._scores, values), weights))
        self._latent_curves, self._squared_weights = self._curves, sum(weight**2 for weight in weights)
        self._interactions: Interactions = ()
        self._sorted_codes = [self._lookup.columns[at].bins.find(each.astype(float)) for at, each in enumerate(values)]
        self._tail_shifts: dict[int, TailShift] = {}
        self._spreads, self._tilts = list(map(Spread.of, self._scores, values)), np.zeros((d, 2))
        self._tilting = np.linalg.inv([each.response() + tuning.TILT_RIDGE * np.eye(2) for each in self._spreads])
        self._codes = self._lookup.blank_codes(rows)
        self._regression: tuple[Codes, Regressed] | None = None

        plain, bins = old.scores(self._scores), old.bins(codebook, names)
        sizes = [codebook.ordered_columns[name].ordered for name in names]
        alignment = alignment_for(plain, old.blank, bins, sizes, self._given)
        unplaced = alignment.of(plain, bins, old)
        placings, aligned = placings_for(plain, unplaced, bins, sizes, old, self._given)
        self._alignment, self._placed_by = alignment.model_copy(update={"placings": placings}), aligned - unplaced
        self._fill = fill_for(aligned, old.blank, self._indicators, gram)
        self._start = filled(aligned, old.blank, self._indicators, self._fill)
        levels, chances = list(map(Levels.of, self._scores, values)), rng.random(plain.shape[::-1]).T
        self._odds = odds_for(levels, self._start, old.blank, self._indicators, gram)
        self._jitter = jitter_of(levels, plain, old.blank, chances)
        for each in self._odds:
            self._jitter[:, each.place] = each.jitter(self._start, self._indicators, chances[:, each.place])
        self._winsorizer = Winsorizer(effects=np.zeros((len(gram), d)).tolist(), axes=[()] * d, limits=())
        self._fans: list[Fan] = []
        self._is_measured = False
        self._mixing, self._shifts = np.eye(d), np.zeros((self._indicators.count, d))
        self._bends, self._latent, self._fixed = np.zeros((d, d)), self._start, self._given
        self._recode()

    def transport(self) -> Transport:
        return Transport(
            scores=self._scores,
            alignment=self._alignment,
            indicators=self._numbers,
            flagged=self._flagged,
            winsorizer=self._winsorizer,
            fans=tuple(self._fans),
            mixing=self._mixing.tolist(),
            shifts=self._shifts.tolist(),
            tilts=self._tilts.tolist(),
            tail_shifts=tuple(self._tail_shifts.values()),
            fill=self._fill.tolist(),
            curves=self._latent_curves if self._bends.any() else (),
            interactions=self._interactions if self._bends.any() else (),
            bends=self._bends.tolist() if self._bends.any() else (),
            odds=self._odds,
            mixes_jitter=False,
        )

    def last_sums(self) -> MomentSums | None:
        """For the limits of formulas that are not named, unless they are too many to work with."""
        whitening, (values, sigmas) = self._last[0].whitening, self._sums
        if self._people is not None or whitening.size - len(self._interactions) * len(self._scores) > MAX_SUMS:
            return None
        return MomentSums(
            **{name: getattr(whitening, name).tolist() for name in ("effects", "factor", "weights", "centres")},
            curves=self._curves if len(whitening.curves) else (),
            interactions=self._interactions,
            curve_weight=CURVE_UNIT,
            radius=whitening.radius,
            cross_radius=whitening.cross_radius,
            values=values.tolist(),
            sigmas=(sigmas[0], sigmas[-1]),
        )

    def add_waves(self, noise: float) -> None:
        """A wave follows a column's ranks, so it has other knots among the new scores than among those of values."""
        scores, _, residuals, covariance = self._as_they_stand()
        waves = waves_for(scores, self._blank, residuals, covariance, noise)
        self._curves, self._squared_weights = self._curves + waves, self._squared_weights + len(waves)
        for each in waves:
            self._latent_curves += (each.along(self._latent[~self._blank[:, each.place], each.place]),)
        self._bends = np.pad(self._bends, [(0, len(waves)), (0, 0)])

    def close_groups(self, with_given: bool = False) -> list[list[int]]:
        """Each has a column that is not given."""
        groups = close_groups(self._lookup, self._as_they_stand().scores, self._values, self._given & (not with_given))
        return [each for each in groups if not self._given[each].all()]

    def measure_and_fan(self, curator: MomentsCurator, total: float, each: Fraction, most: Fraction) -> None:
        """After a round without curves has found the close relationships. Spends `each` on a group, up to `most`."""
        groups = self.close_groups()[: tuning.MAX_FANS]
        for places in groups:
            rho = min(each, most / len(groups))
            if (wanted := wanted_scatter(curator, self._lookup, places, self._codes, total, rho)) is None:
                continue
            start, logs = self._start, np.zeros(len(wanted.sizes))
            for _ in range(tuning.FAN_STEPS):
                fan = wanted.fan(start, logs + wanted.gaps(self._codes))
                self._start, logs = fan.of(start), np.log(fan.factors)
                self._latent = self._start @ self._mixing + self._indicators.times(self._shifts)
                self._recode()
            self._fans.append(fan)

    def shift_tails(self, doubt: float) -> None:
        """After a round has found the close relationships. Noise may have misplaced this share of a column's values."""
        scores, _, residuals, _ = self._as_they_stand()
        self._tail_shifts = {
            each.place: each for each in tail_shifts(scores, residuals, self._blank, doubt, self._given)
        }
        if self._tail_shifts:
            self._recode()

    def add_interactions(self, count: int) -> None:
        """These come after any waves."""
        if count:
            self._interactions = interactions_for(self._as_they_stand().scores, self._blank, self._indicators, count)
        self._squared_weights += len(self._interactions)
        self._bends = np.pad(self._bends, [(0, len(self._interactions)), (0, 0)])

    def request(self, with_curves: bool) -> tuple[Moments, Floats]:
        """For the rows as they stand. Also the factor that whitens them, as floats."""
        features = self._curves if with_curves else (), self._interactions
        whitening, factor = self._lookup.whitening(
            self._codes, self._blank, self._indicators, self._as_they_stand(), features, self._unclipped
        )
        return Moments(self._lookup.encoding, whitening), factor

    def measure_and_match(
        self, curator: MomentsCurator, total: float, rho: Fraction, steps: int, with_curves: bool
    ) -> float:
        """Returns the least share of its variance that the round has left to any direction."""
        request, factor = self.request(with_curves)
        whitening, contrasts = request.whitening, self._indicators.count - len(self._indicators.places)
        for_crosses = rho * tuning.crosses_share(len(factor), contrasts, with_curves * self._squared_weights)
        gauge = ByRow(request)
        if self._people is not None:
            gauge = ByPerson(request, self._codes, self._people, int(self._given.sum()), self._unclipped)
        self._sums, now = gauge.measured(curator, total, rho - for_crosses, for_crosses), gauge.means(self._codes)
        seen, sigmas = (Means.scaled(each, whitening, total) for each in self._sums)
        target, thinning = floored(denoised(seen, now, sigmas, whitening, factor, gauge.unseen), now, sigmas)
        effects = Effects(whitening, factor, self._gram, self._inverse)
        target = floored(effects.sparser(target, now, sigmas, self._known, gauge.unseen), now, sigmas)[0]
        if not self._is_measured:
            have, want = (factor @ each.products @ factor.T for each in (now, target))
            self._winsorize(have, want, curator.sigma(curator.budget.rho) / total)
            now, self._is_measured = gauge.means(self._codes), True
        self._match(target, now, gauge, factor, steps)
        self._last = gauge, factor, target, sigmas
        return thinning

    def temper(self, marginals: Marginals, weight: float) -> None:
        """Drop the move of each column whose marginals lose more by it than the moments gain, in chi-square.

        A linear map suits few relationships exactly. Where the bins hold a sharp one, as a child's age and schooling, a
        move that mends a mean would blur it.
        """
        (gauge, factor, target, sigmas), d = self._last, len(self._scores)
        ranks = (
            self._ranks(self._start, np.eye(d), np.zeros((d, 2)), {}),
            self._ranks(self._latent, self._mixing, self._tilts, self._tail_shifts),
        )
        unmoved, moved = map(self._coded, ranks)
        versions = [Quantities(self._at(each, self._values, self._old.units.T).T, self._blank) for each in ranks]
        chi_square = marginals.judge([score.column for score in self._scores], versions)

        def cost(moves: Flags) -> float:
            codes = unmoved.copy()
            codes[:d][moves] = moved[:d][moves]
            means = gauge.means(codes)
            products, crosses = ((a - b) / sigma for a, b, sigma in zip(means, target, sigmas, strict=True))
            of_moments = (np.triu(products) ** 2).sum() + (crosses**2).sum()
            return float(of_moments + weight * chi_square(moves.astype(int).tolist()))

        # A column moves fully or not at all. Part of a move would leave part of the bias in every slope.
        # The moves were fitted together, so the search starts from all. Alone, a good one may look harmful.
        best = ~self._given
        least = cost(best)
        by_harm = np.argsort([chi_square(each.tolist()) for each in 1 - np.eye(d, dtype=int)], kind="stable")
        for at in [*by_harm[best[by_harm]][:_MAX_TEMPERED_SINGLY], slice(None)]:
            tried = best.copy()
            tried[at] = False
            if (lower := cost(tried)) < least:
                least, best = lower, tried
        self._mixing = np.where(best, self._mixing, np.eye(d))
        self._shifts, self._bends = np.where(best, self._shifts, 0), np.where(best, self._bends, 0)
        self._tilts, self._fixed = np.where(best[:, None], self._tilts, 0), ~best
        self._tail_shifts = {at: each for at, each in self._tail_shifts.items() if best[at]}
        if best.any() and not (best | self._given).all():
            # The others' moves were fitted beside those that are now dropped.
            self._latent = np.where(best, self._latent, self._start)
            self._recode()
            self._match(target, gauge.means(self._codes), gauge, factor, tuning.MATCHING_STEPS)

    def _winsorize(self, have: Floats, want: Floats, noise: float) -> None:
        _, effects, residuals, covariance = self._regressed(self._start)
        unplaced = residuals - self._placed_by
        self._winsorizer = winsorizer_for(effects, residuals, covariance, unplaced, have, want, noise)
        self._start = self._latent = self._winsorizer.of(self._start, self._indicators)
        self._recode()

    def _recode(self) -> None:
        self._codes = self._coded(self._ranks(self._latent, self._mixing, self._tilts, self._tail_shifts))

    def _ranks(self, latent: Floats, mixing: Floats, tilts: Floats, tail_shifts: Mapping[int, TailShift]) -> Integers:
        """For each column and row, the position among the column's sorted values of the one that the row gets."""
        ranks, jittered = np.zeros(latent.shape[::-1], np.int64), latent + self._jitter * np.diag(mixing)
        positions = [each.tilted(tilts[at], tail_shifts.get(at)) for at, each in enumerate(self._spreads)]
        jittered[:, self._given] = self._old.units[:, self._given]
        by_rank(jittered, self._blank, positions, ranks.T)
        return ranks

    def _at(self, ranks: Integers, ascending: Sequence[Integers], others: NDArray[Any]) -> NDArray[Any]:
        """A copy of `others`, with the ordered columns' cells that are not blank taken from `ascending`."""
        cells = others.copy()
        for at, values in enumerate(ascending):
            if len(values):
                cells[at] = np.where(self._blank[:, at], cells[at], values[ranks[at]])
        return cells

    def _coded(self, ranks: Integers) -> Codes:
        return self._at(ranks, self._sorted_codes, self._codes)

    def _as_they_stand(self) -> Regressed:
        """The rows' scores as the curator would look them up. A blank has its latent score."""
        if self._regression is None or self._regression[0] is not self._codes:
            scores = np.where(self._blank, self._latent, self._lookup.scores(self._codes))
            self._regression = self._codes, self._regressed(scores)
        return self._regression[1]

    def _match(self, target: Means, now: Means, gauge: ByRow, factor: Floats, steps: int) -> None:
        """Newton's steps, as if scores were Gaussian and nothing were clipped. One that does harm is halved."""
        whitening, labels, identity = gauge.whitening, self._indicators.count, np.eye(len(factor))
        with_curves = whitening.features > labels
        inverse = self._inverse_with_curves() if with_curves else self._inverse
        onto_own = _onto_own_columns(whitening, factor)

        def cross_gaps(means: Means) -> Floats:
            """With the indicators no longer centred, and without the gaps in a feature's own columns."""
            gaps = target.crosses - means.crosses
            gaps[:labels] += np.outer(whitening.shares, gaps[0])
            if with_curves:
                gaps[labels:] -= np.einsum("kij,kj->ki", onto_own, gaps[labels:])
            return gaps

        def misfit(means: Means) -> float:
            gaps = cross_gaps(means)
            return float(((means.products - target.products) ** 2).sum() + 2 * (gaps * (inverse @ gaps)).sum())

        rate, deviations = 1.0, np.maximum(self._start.std(axis=0), 1e-12)  # A column may be blank in every row.
        for _ in range(steps):
            # Only the rows that have both numbers can mend a product, so they must move farther.
            present = now.products / np.where(identity, self._known, 1) + tuning.MATCHING_RIDGE * identity
            gaps = (target.products - now.products) / self._known, cross_gaps(now) / np.diag(self._known)
            have, want = (factor @ each @ factor.T for each in (present, present + gaps[0]))
            matrix, passing = movement_beside(have, want, self._fixed)
            stretch, pushes = rate * (matrix - identity), rate * inverse @ gaps[1] @ factor.T @ passing
            effects = self._inverse @ self._indicators.means(self._latent)
            mixing = self._mixing + self._mixing @ stretch
            shifts = self._shifts + (self._shifts - effects) @ stretch + pushes[:labels]
            bends = self._bends + self._bends @ stretch + (pushes[labels:] if with_curves else 0)
            linear = self._start @ mixing + self._indicators.times(shifts)
            # Ranks ignore a column's centre and scale, so the tilts take over those changes.
            centre, scale = linear.mean(axis=0), deviations / np.maximum(linear.std(axis=0), 1e-12)
            shifts[0] -= centre
            latent = (linear - centre) * scale
            if with_curves:
                latent += self._bent(latent) @ (bends * scale)
            means, variances = latent.mean(axis=0) / scale + centre, latent.var(axis=0) / scale**2
            wanted = [means - self._latent.mean(axis=0), variances + means**2 - (self._latent**2).mean(axis=0)]
            tilts = self._tilts + np.einsum("jab,bj->ja", self._tilting, wanted) * ~self._fixed[:, None]
            codes = self._coded(self._ranks(latent, mixing * scale, tilts, self._tail_shifts))
            then = gauge.means(codes)
            if misfit(then) >= misfit(now):
                rate /= 2
                continue
            self._mixing, self._shifts, self._bends = mixing * scale, shifts * scale, bends * scale
            self._latent, self._codes, self._tilts, now = latent, codes, tilts, then

    def _bent(self, latent: Floats) -> Floats:
        return bent(latent, self._blank, self._indicators, self._latent_curves, self._interactions)

    def _inverse_with_curves(self) -> Floats:
        """The pseudo-inverse of the mean products of the indicators, the curves and the interactions."""
        curves = self._bent(self._latent)
        crosses = self._indicators.means(curves)
        own = curves.T @ curves / len(curves) + tuning.CURVE_RIDGE * np.eye(curves.shape[1])
        return np.linalg.pinv(np.block([[self._gram, crosses], [crosses.T, own]]), rcond=1e-9, hermitian=True)

    def _regressed(self, scores: Floats) -> Regressed:
        effects = self._inverse @ self._indicators.means(scores)
        residuals = scores - self._indicators.times(effects)
        ridge = tuning.MIN_DEVIATION**2 * np.eye(scores.shape[1])
        return Regressed(scores, effects, residuals, residuals.T @ residuals / len(residuals) + ridge)


def _onto_own_columns(whitening: Whitening, factor: Floats) -> Floats:
    """For each curve and interaction, the projection onto the gaps that it must leave alone.

    Ranks undo a curve's push on its own column. The gap of x y in x is that of x's curve in y, which that curve mends.
    But a score times a label may push that score, as only so can its spread differ by label.
    """
    d = len(factor)
    columns = [[at] for at in whitening.curved]
    columns += [list(pair) if max(pair) < d else [] for pair in whitening.interactions[:, :2]]
    return np.reshape([np.linalg.pinv(factor[each]) @ factor[each] for each in columns], (-1, d, d))
