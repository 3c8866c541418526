"""The model while it is being learned: theta, and a pool of rows drawn from it that stands in for the distribution."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from emwem.marginals import Codes, Domain, Forbidden, Layout, Marginal, Measurement, count, count_flat
from emwem.marginals.counting import count_weighted
from emwem.model import tuning
from emwem.model import weights as weighting
from emwem.model.chapters import Chapters, Levels
from emwem.model.denoise import denoised
from emwem.model.fit import LBFGS, Observations, Point, absorb
from emwem.model.gibbs import sweep, valid_rows
from emwem.model.model import Model
from emwem.model.prior import Prior, find_links, no_links
from emwem.model.rounding import round_to_targets
from emwem.model.terms import Flat, Terms
from emwem.model.trends import Trends
from emwem.model.weights import IndexedRows, Weights, effective_share, rake, rake_with_columns, resampled, stratified


class Pool:
    """A log-linear model that follows noisy measurements. It starts from one of each column, as independent columns."""

    def __init__(
        self,
        domain: Domain,
        one_way: Sequence[Measurement],
        size: int,
        rng: np.random.Generator,
        ordered: Sequence[int],
        forbidden: Sequence[Forbidden] = (),
        chapters: Mapping[int, Levels] | None = None,
    ) -> None:
        """`ordered` says how many of each column's leading codes lie in value order. `chapters` are of code lists."""
        self._chapters = Chapters(chapters or {}, forbidden)
        self._rng, self._ordered, self._forbidden = rng, ordered, tuple(forbidden)
        self._terms = Terms.of(domain, [measurement.columns for measurement in one_way])
        self._observations = Observations(self._terms, one_way)
        columns = [denoised(measurement.counts, measurement.variance, self.total) for measurement in one_way]
        self._counts: Flat = np.concatenate(columns).astype(np.float32)
        self._observations.counts = self._counts.copy()
        self._theta: Flat = np.log(self._counts + np.float32(1e-9))
        self._centre = self._theta.copy()
        self._information = self._counts**2 * self._observations.precision
        self._scales = np.ones(len(domain), np.float32)
        self._links = [no_links() for _ in domain.sizes]
        self._optimiser, self._trends = LBFGS(), Trends(ordered, columns)
        self._prior_strength = 1.0
        self._distinct_share = 1.0
        self.effective_share_since_fit = 1.0
        """The product of the effective shares that updates have left. The lower, the more they changed the pool."""
        self.rows: Codes = np.array([rng.choice(len(p), size, p=p / p.sum()) for p in columns], np.uint16)
        if self._forbidden:
            self.rows = valid_rows(self.rows, self._terms, self._theta, self._forbidden, rng)
            # Rules distort the columns' shares. Theta makes up for that before the prior takes it as its centre.
            for _ in range(tuning.RULE_REFRESHES):
                self.refresh()
            self._centre = self._theta.copy()

    @property
    def total(self) -> float:
        """The noisy number of private rows."""
        return self._observations.total

    @property
    def size(self) -> int:
        return int(self.rows.shape[1])

    @property
    def counts(self) -> Flat:
        """Of the terms, as of the last fit."""
        return self._counts

    def estimate(self, marginal: Marginal) -> NDArray[np.float64]:
        """A marginal's counts as the rows show them, scaled to `total`."""
        return count(self.rows, self._terms.domain, [marginal])[0].astype(np.float64) * (self.total / self.size)

    def fitted_counts(self, layout: Layout) -> Flat:
        """The model's counts as of the last fit: exact on its terms, and elsewhere as the rows show them."""
        counts = count_flat(self.rows, layout).astype(np.float32) * np.float32(self.total / self.size)
        for marginal, table in zip(layout.marginals, layout.split(counts), strict=True):
            if marginal in self._terms.position:
                table[...] = self._terms.table(self._counts, marginal)
        return counts

    def update(self, measurement: Measurement) -> None:
        """Add terms for a new measurement, take one large step towards it, and resample the rows to match."""
        marginal = measurement.columns
        terms = self._include(marginal)
        self._observations.add(terms, measurement)
        self._centre_on_chapters(measurement)
        [counts] = count(self.rows, terms.domain, [marginal])
        factors = absorb(measurement, counts, self.total, terms, self._theta, self._information, self._prior_strength)
        weights = factors.astype(np.float32)[tuple(self.rows[list(marginal)])]
        self._resample(weights)
        share = effective_share(weights)
        self._distinct_share *= share
        self.effective_share_since_fit *= share
        if self._distinct_share < tuning.MIN_DISTINCT_SHARE:
            self._sweep()

    def fit(self, steps: int, size: int | None = None, is_last: bool = False) -> None:
        """Move towards the theta that best explains all measurements together, and resample to `size` rows.

        No fit follows the last to push a flooded cell back down, so it raises no emptied one. It also resamples with
        more care, as rounding cannot mend columns that must change together.
        """
        steps = tuning.fit_steps(steps, len(self._terms.domain))
        centre = self._centre + self._terms.extended(self._trends.offsets)
        prior = Prior(self._terms, centre, self._links, self._scales * np.float32(self._prior_strength))
        rows = IndexedRows(self.rows, self._terms)
        point, self._information = self._optimiser.run(rows, self._theta, self._observations, prior, steps)
        depth, limit = (0, 0) if is_last else (tuning.EMPTIED_DEPTH, tuning.MAX_UNSEEN_RISE)
        excess = self._unseen_rise(point, depth, limit)
        self._theta, self._counts = point.theta - excess, point.counts
        self.effective_share_since_fit = 1.0
        self._rescale(point, centre)
        self._trends.refit(self._terms, point, self._information)
        if is_last:
            self.rows = stratified(self.rows, point.weights, self._terms.domain.sizes, size or self.size, self._rng)
        else:
            self._resample(point.weights, size)

    def refresh(self) -> None:
        """Make the rows distinct again by a Gibbs sweep, and rake them back to the marginals of the last fit."""
        self._sweep()
        # Sweeps alone drift, as strongly related columns mix slowly. Raking undoes that, but towards marginals that the
        # rows cannot reach it makes theta diverge. So its targets are this pool's fitted counts, never the noisy ones.
        weights, change = rake(self.rows, self._terms, self._counts, 1, tuning.POOL_SLACK_ROWS)
        # Very uneven weights show that even those are out of reach, so the step is halved until they even out.
        while effective_share(weights) < tuning.MIN_EFFECTIVE_SHARE:
            weights, change = np.sqrt(weights), change / np.float32(2)
        self._theta = self._theta + change
        if self._prior_strength > 1:
            # These changes only keep the pool where it is. A strong prior that undid them would let it drift.
            self._centre = self._centre + change
        self._resample(weights)

    def relink(self) -> None:
        """Find again, from the current rows, which codes the prior should expect to behave alike."""
        self._links = find_links(self.rows, self._terms, self._ordered)

    def take_as_prior(self, one_way: Sequence[Measurement]) -> None:
        """Make the current theta the centre of a strong prior, and replace all measurements by another table's."""
        self._centre, self._optimiser, self._prior_strength = self._theta.copy(), LBFGS(), tuning.PUBLIC_PRIOR_STRENGTH
        self._scales, self._trends = np.ones_like(self._scales), Trends((), ())
        self._observations = Observations(self._terms, one_way)

    def add_rows(self, rows: float, counts_of: Callable[[Marginal], NDArray[np.float64]]) -> None:
        """Make every measurement one of a table with so many more rows, which have these counts."""
        self._observations.add_rows(self._terms, rows, counts_of)
        self._optimiser = LBFGS()

    def tilt(self, logs: Mapping[Marginal, NDArray[np.float64]], total: float) -> None:
        """Add these tables to theta, and move every measurement by as much as that moves the model."""
        rows, domain, each = self.rows, self._terms.domain, self.total / self.size
        sums = sum((table[tuple(rows[list(marginal)])] for marginal, table in logs.items()), np.zeros(self.size))
        weights = np.exp(sums - sums.max())
        changes = weights * (total / weights.sum()) - each

        def moved(marginal: Marginal) -> NDArray[np.float64]:
            # Where the tables were fitted to the rows, they have made up for the rows' sampling error too.
            if any(set(marginal) <= set(wider) for wider in logs):
                return count_weighted(rows, domain, marginal, changes + each) - self._terms.table(
                    self._counts, marginal
                )
            return count_weighted(rows, domain, marginal, changes)

        self.add_rows(total - self.total, moved)
        for marginal, table in logs.items():
            self._include(marginal)
            tilted = count_weighted(rows, domain, marginal, changes + each)
            self._observations.add(self._terms, Measurement(marginal, tilted, np.ones(())))
            for flat in (self._theta, self._centre):
                self._terms.table(flat, marginal)[...] += table
        self._resample(weights.astype(np.float32))

    def subsample(self, size: int) -> Codes:
        """`size` of the rows, in random order."""
        return stratified(self.rows, np.ones(self.size, np.float32), self._terms.domain.sizes, size, self._rng)

    def model(self, size: int, counts: Flat | None = None) -> Model:
        """The model of the last fit, with `size` of the rows, raked to its counts or to these."""
        counts = self._counts if counts is None else counts
        weights, change = rake_with_columns(self.rows, self._terms, counts, 2, tuning.POOL_SLACK_ROWS)
        rows = stratified(self.rows, weights, self._terms.domain.sizes, size, self._rng)
        return Model(self._terms, self._theta + change, counts, rows, self.total, self._forbidden)

    def _include(self, marginal: Marginal) -> Terms:
        self._terms = terms = self._terms.including(marginal)
        self._theta, self._centre, self._information = map(
            terms.extended, (self._theta, self._centre, self._information)
        )
        self._scales = np.pad(self._scales, (0, len(terms.layout) - len(self._scales)), constant_values=1)
        return terms

    def _centre_on_chapters(self, measurement: Measurement) -> None:
        """Move the prior's centre for pairs with a list of codes. A term that has had no fit yet starts there."""
        one_way = [self._terms.table(self._counts, (column,)) for column in measurement.columns]
        for pair, centre, is_new in self._chapters.centres(measurement, one_way):
            self._terms.table(self._centre, pair)[...] = centre
            if is_new:
                self._terms.table(self._theta, pair)[...] += centre
                weights = np.exp(centre, dtype=np.float32)[tuple(self.rows[list(pair)])]
                self._resample(weights)
                self._distinct_share *= effective_share(weights)

    def _sweep(self) -> None:
        sweep(self.rows, self._terms, self._theta, self._forbidden, self._rng)
        self._distinct_share = 1.0

    def _resample(self, weights: Weights, size: int | None = None) -> None:
        self.rows = resampled(self.rows, weights, size or self.size, self._rng)

    def _unseen_rise(self, point: Point, depth: float, limit: float) -> Flat:
        """How far beyond the `limit` a fit has raised the cells that hold no row, and lay `depth` below the mean.

        The loss cannot see those cells, so the prior would lift them freely, and the next sweep would flood them.
        """
        terms = self._terms
        starts, cells = terms.layout.starts[:-1], np.diff(terms.layout.starts)

        def above_mean(flat: Flat) -> Flat:
            totals = terms.totalled(flat)
            totals -= np.repeat(np.add.reduceat(totals * point.counts, starts) / np.float32(self.total), cells)
            return totals

        emptied = (point.counts == 0) & (above_mean(self._theta - self._centre) < -depth)
        emptied &= np.repeat(np.isin(np.arange(len(starts)), terms.maximal_terms), cells)
        excess: Flat = np.maximum(above_mean(point.theta - self._theta) - np.float32(limit), 0) * emptied
        return excess

    def _rescale(self, point: Point, centre: Flat) -> None:
        """Adapt the prior's precision for each term of two or more columns.

        By MacKay's rule it is right when the term's squared distance from the centre, in units of the prior's width,
        equals the number of its cells that the measurements fix.
        """
        starts = self._terms.layout.starts[:-1]
        fixed = np.add.reduceat(self._information / (self._information + point.prior_curvature), starts)
        energy = np.maximum(np.add.reduceat(point.prior_gradient * (point.theta - centre), starts), 0)
        root = np.sqrt(self._scales)
        wanted = (fixed + tuning.SCALE_PSEUDOCELLS / root) / (energy + tuning.SCALE_PSEUDOCELLS * root)
        interactions = slice(len(self._terms.domain), None)
        scales = np.clip(self._scales * wanted**tuning.SCALE_DAMPING, *tuning.SCALE_RANGE)
        self._scales[interactions] = scales[interactions]


def load_kernels() -> None:
    """Run each of the model's kernels once, on a made-up table of a few rows."""
    domain, rng = Domain(("a", "b", "c"), (2, 2, 2)), np.random.default_rng(0)
    pool = Pool(domain, [Measurement((at,), np.ones(2), np.ones(())) for at in range(3)], 64, rng, (2, 2, 2))
    pool.update(Measurement((0, 1, 2), np.eye(2)[:, None].repeat(2, axis=1), np.ones(())))
    pool.relink()
    pool.fit(3)
    pool.refresh()
    weighting.load_kernels()
    layout = Layout.of(domain, [(0, 1, 2)])
    round_to_targets(pool.subsample(2), domain, layout, pool.fitted_counts(layout), [1.0], ())
