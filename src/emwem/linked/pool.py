"""A child table's model while it is being learned: a pool of context rows, which is drawn again as whole histories.

The pool's contexts come from synthetic parents and siblings, so no budget goes on how context features relate to each
other. The curator scales down the counts of people with many rows. The same is done to the synthetic people, and only
the difference between the two is fitted, or the scaling would be taken for a fact about the table.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emwem._kernels import in_parallel
from emwem.coding.context import positions_among_siblings
from emwem.coding.text import Floats, Integers
from emwem.linked import tuning
from emwem.linked.histories import ChildModel, Children, Histories, by_step, random_ranks, widest
from emwem.linked.repeats import Repeats
from emwem.linked.view import View
from emwem.marginals import Codes, Domain, Layout, Marginal, Measurement, count_flat
from emwem.marginals.people import cells_of, clipped_counts, first_rows, norms
from emwem.model import Pool, Terms
from emwem.model.chapters import Chapters, Levels
from emwem.model.fit import Observations
from emwem.model.weights import IndexedRows, rake, systematic
from emwem.synthesis.task import error_before

_UNSEEN_VARIANCE = 1e24


class Parents(NamedTuple):
    """Synthetic parents, which stand for `scale` real ones each."""

    rows: Codes
    people: Integers
    sizes: Integers
    scale: float


class Clipped(NamedTuple):
    measurement: Measurement
    norm: float
    edge: int | None
    """The feature whose code 0 marks the rows that were counted, if not all were."""


class _Observations(Observations):
    """The number of rows is that of the synthetic parents' children, whatever the measurements add up to."""

    def __init__(self, terms: Terms, measurements: Sequence[Measurement], total: float) -> None:
        super().__init__(terms, measurements)
        self._rows = total

    @property
    def total(self) -> float:
        return self._rows


class HistoryPool(Pool):
    """Its rows are context rows, with one more column that says whether selection would count the row."""

    def __init__(
        self,
        view: View,
        parents: Parents,
        one_way: Sequence[Measurement],
        chapters: Mapping[int, Levels],
        repeats: Mapping[int, Repeats],
        rng: np.random.Generator,
    ) -> None:
        """`one_way` has rough counts of each own feature."""
        self._view, self._parents, self._rough, self._repeats = view, parents, one_way, repeats
        self._measured: list[Clipped] = []
        self._total = max(1.0, parents.scale * float(parents.sizes.sum()))
        self._domain = Domain((*view.domain.names, "counted"), (*view.domain.sizes, 2))
        flat = [
            Measurement((at,), np.full(size, self._total / size), np.asarray(self._total**2))
            for at, size in enumerate(self._domain.sizes)
        ]
        super().__init__(self._domain, [*one_way, *flat[view.own :]], 1, rng, [*view.ordered, 0], (), chapters)
        self._chapters = Chapters(chapters, view.forbidden)
        counts = [self._terms.table(self._counts, (at,)).astype(np.float64) for at in range(view.own)]
        self._theta = self._terms.extended(ChildModel.independent(view, counts).theta)
        self._centre, self._steps, self._followed = self._theta.copy(), self._theta.copy(), self._theta.copy()
        """The prior's centre; the weights by which rows are drawn; and the theta that those stand for."""
        self._drawn: dict[int | None, tuple[Codes, Integers]] = {}
        lengths = np.bincount(parents.people, parents.sizes)
        self.counted_rows = max(1, round(np.quantile(lengths[lengths > 0], tuning.COUNTED_QUANTILE)))
        """The rows of each person that selection counts."""
        families = np.bincount(parents.people[parents.sizes > 0])
        self.counted_parents = round(np.quantile(families[families > 0], tuning.COUNTED_QUANTILE))
        self.mean_length = float(parents.sizes[parents.sizes > 0].mean())
        self.wanted_rows = tuning.pool_size(self._total, float(lengths[lengths > 0].mean()))
        self._sweep()

    @property
    def total(self) -> float:
        return self._total

    def counted(self, edge: int | None) -> Codes:
        """The rows that selection would count."""
        return np.compress(self.rows[-1] if edge is None else self.rows[edge] == 0, self.rows[:-1], axis=1)

    @property
    def scaled_away(self) -> float:
        """The share of the synthetic people's counts that the average measurement's norm takes away."""
        both = (self._whole_and_clipped(each) for each in self._measured if each.edge is None)
        return max(0.0, 1 - float(np.mean([clipped.sum() / whole.sum() for whole, clipped in both])))

    def child_model(self) -> ChildModel:
        self._follow()
        marginals = self._terms.layout.marginals
        terms = Terms.of(self._view.domain, [term for term in marginals if term != (len(self._domain) - 1,)])
        theta = np.concatenate([self._terms.table(self._steps, term).ravel() for term in terms.layout.marginals])
        return ChildModel(terms, theta, {at: each.chance for at, each in self._repeats.items() if each.chance < 1})

    def _follow(self) -> None:
        """Change the weights of each step so that drawing does what the change of theta does to the drawn rows.

        A step takes its own terms' change as it is. Raking adds what later steps' terms imply for it.
        """
        terms = self._terms
        change, self._steps = self._theta - terms.extended(self._followed), terms.extended(self._steps)
        if change.any():
            rows, weights = IndexedRows(drawn := self._drawn[None][0], terms), np.ones(drawn.shape[1], np.float32)
            _, targets = rows.reweighted(change, self._total)
            for own in filter(None, by_step(self._view, terms).values()):
                for term in own:
                    terms.table(self._steps, term)[...] += (table := terms.table(change, term))
                    weights *= np.exp(table).take(cells_of(drawn, self._domain, term))
                chosen = np.array([terms.position[term] for term in widest(own)])
                _, raked = rake(drawn, terms, targets, tuning.RAKING_PASSES, tuning.SLACK_ROWS, (chosen, weights))
                self._steps += raked
        for term in terms.layout.marginals:
            if term[0] >= self._view.given:  # Drawing cannot change the context.
                terms.table(self._theta, term)[...] = 0
        self._followed = self._theta.copy()

    def norm_for(self, marginal: Marginal, sigma: float, edge: int | None = None) -> float:
        """The norm that best trades noise against the share of the counts that is scaled away."""
        drawn, people = self._drawn[edge]
        each, rows = norms(drawn, people, self._domain, marginal), np.diff(first_rows(people), append=len(people))
        if not len(each):
            return 1.0
        choices = np.unique(np.quantile(each, tuning.NORM_QUANTILES))
        kept = np.array([np.average(np.minimum(1, norm / each), weights=rows) for norm in choices])
        noise = sigma * choices / kept * self._domain.cells(marginal) ** 0.5 / (self._scale * len(people))
        return float(choices[np.argmin(noise + tuning.CLIPPING_COST * (1 - kept))])

    def add(self, clipped: Clipped) -> tuple[Measurement, float]:
        """Follow a new measurement. Returns it without its scaling, and the model's error on it beforehand."""
        self._measured.append(clipped)
        unclipped = self._unclipped(clipped)
        estimate = self.estimate(unclipped.columns)
        if clipped.edge is None:
            error = error_before(unclipped, estimate, self._total)
            self.update(unclipped)
        else:
            seen = Measurement(unclipped.columns, unclipped.counts[..., 0], unclipped.variance[..., 0])
            error = error_before(seen, estimate[..., 0], max(1.0, estimate[..., 0].sum()))
            estimate[..., 0] = seen.counts  # The first step holds the other rows still.
            self.update(Measurement(unclipped.columns, estimate, np.asarray(seen.variance.mean())))
            self._observe()
        return unclipped, error

    def refresh(self) -> None:
        self._sweep()

    def _sweep(self) -> None:
        """Draw the histories afresh, for other parents."""
        children, people = self._histories()
        for repeats in self._repeats.values():
            repeats.follow(children.rows[self._view.coded], children, people)
        counted = (random_ranks(people, self._rng) < self.counted_rows).astype(np.uint16)
        self.rows, self._distinct_share = np.vstack([children.rows, counted]), 1.0
        self._scale, self._drawn = self._total / self.size, {None: (self.rows, people)}
        for edge in self._view.edges:
            self._drawn[edge] = np.compress(kept := self.rows[edge] == 0, self.rows, axis=1), people[kept]
        self._observe()

    def _observe(self) -> None:
        measurements = [*self._rough, *in_parallel(self._unclipped, self._measured)]
        # Reweighting could also change how common each context is, which drawing cannot. So that is held still.
        held: dict[Marginal, float] = {}
        for each in measurements:
            if context := tuple(at for at in each.columns if at >= self._view.given):
                variance = float(each.variance[each.variance < _UNSEEN_VARIANCE].mean())
                held[context] = min(held.get(context, variance), variance)
        # So is each feature that nothing has measured, in which the optimiser would take wild steps.
        loose = float(np.median([each.variance.min() for each in measurements]))
        free = {at for each in self._measured for at in each.measurement.columns if at < self._view.given}
        free -= set(range(self._view.swept, self._view.own))  # Times act on later rows, so they move in short steps.
        held = {(at,): loose for at in range(len(self._domain)) if at not in free} | held
        layout = Layout.of(self._domain, list(held))
        counts = layout.split(count_flat(self._drawn[None][0], layout).astype(np.float64) * self._scale)
        measurements += map(Measurement, held, counts, map(np.asarray, held.values()))
        self._observations = _Observations(self._terms, measurements, self._total)

    def _histories(self) -> tuple[Children, Integers]:
        rows, people, sizes, _ = self._parents
        lengths = np.bincount(people, sizes).astype(np.int64)
        # People are taken evenly by their number of rows, and more than once if there are too few.
        order = np.lexsort((self._rng.random(len(lengths)), lengths))[np.count_nonzero(lengths == 0) :]
        wanted = max(1, round(len(order) * self.wanted_rows / lengths.sum()))
        chosen = order[systematic(np.ones(len(order)), wanted, self._rng)]
        starts, stops = np.searchsorted(people, chosen), np.searchsorted(people, chosen, side="right")
        owners = np.repeat(np.arange(len(chosen)), stops - starts)
        at = starts[owners] + positions_among_siblings(owners)
        children = Histories(self._view, self.child_model()).draw(rows.take(at, axis=1), sizes[at], self._rng)
        return children, owners[children.parents]

    def _whole_and_clipped(self, clipped: Clipped) -> tuple[Floats, Floats]:
        (drawn, people), marginal = self._drawn[clipped.edge], clipped.measurement.columns
        whole = count_flat(drawn, Layout.of(self._domain, [marginal])).reshape(self._domain.shape(marginal))
        cut = clipped_counts(drawn, people, self._domain, marginal, clipped.norm)
        return self._scale * whole.astype(np.float64), self._scale * cut

    def _unclipped(self, clipped: Clipped) -> Measurement:
        """What a measurement would have been without scaling, judging by the synthetic people."""
        columns, noisy, variance = clipped.measurement.columns, clipped.measurement.counts, clipped.measurement.variance
        whole, ours = self._whole_and_clipped(clipped)
        kept, few = (ours.sum() + 1) / (whole.sum() + 1), tuning.FEW_ROWS * self._scale
        # Real people may repeat themselves more than synthetic ones, and so lose more.
        doubt = ((tuning.TOTAL_DOUBT + tuning.KEPT_DOUBT * (1 - kept)) * ours.sum()) ** 2
        ratio = 1 + (noisy.sum() / (ours.sum() + 1) - 1) * doubt / (doubt + float(variance.mean()) * noisy.size)
        # Nor are there just as many real rows in each context as synthetic ones, which is no fault of this model.
        own, ratio = tuple(axis for axis, at in enumerate(columns) if at < self._view.given), max(ratio, 0.25)
        if len(own) < len(columns):
            doubt, expected = variance / tuning.CONTEXT_DOUBT**2, ratio * ours
            products, squares = ((expected * each).sum(own, keepdims=True) + doubt for each in (noisy, expected))
            ratio = ratio * np.clip(products / squares, 0.5, 2)
        shares = (ours + few * kept) / (whole + few)
        counts, variances = whole + (noisy / ratio - ours) / shares, variance / (ratio * shares) ** 2
        if clipped.edge is None:
            return Measurement(columns, counts, variances)
        unseen = np.full(counts.shape, _UNSEEN_VARIANCE)
        return Measurement(
            (*columns, clipped.edge), np.stack([counts, 0 * counts], -1), np.stack([variances, unseen], -1)
        )
