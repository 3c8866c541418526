"""The marginals that may be chosen in a round. They depend on earlier choices alone, never on true scores.

Candidates of four columns, and a bonus for triples whose pairs are also wrong, were measured and gained nothing.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray

from emwem.marginals import MAX_TRIPLES, Codes, Layout, Marginal, Workload, count_flat
from emwem.synthesis import tuning

MAX_CANDIDATE_CELLS = 100_000
"""The most cells in a marginal that the default method measures."""
_MAX_PAIRS = 5_000
_MAX_CELLS_AT_ONCE = 6_000_000


class Candidates:
    """Every marginal of up to three columns where that is affordable, else pairs and a changing sample of triples."""

    counts: NDArray[np.int32]
    """The pool's counts on every candidate."""

    def __init__(self, workload: Workload, rounds: int, rows: Codes, rng: np.random.Generator) -> None:
        self._workload, self._domain, self._rng = workload, workload.domain, rng
        self._cells_left, self._rounds_left = tuning.CELL_BUDGET + tuning.CELL_BUDGET_PER_ROUND * rounds, rounds
        self._partners: list[set[int]] = [set() for _ in self._domain.sizes]
        self._times_measured: Counter[Marginal] = Counter()
        self.layout = Layout.of(self._domain, [])
        self.weights: list[int] = []
        self.renew(rows)

    def renew(self, rows: Codes) -> None:
        """Draw the candidates afresh, and count `rows` on them."""
        columns = range(len(self._domain))
        marginals = self._always_offered() + self._affordable(combinations(columns, 2), _MAX_PAIRS)
        offered = (*marginals, *self._triples())
        if offered != self.layout.marginals:
            self.layout = Layout.of(self._domain, offered)
            self.weights = [self._weight(marginal) for marginal in offered]
        self.counts = count_flat(rows, self.layout)

    def record(self, measured: Marginal) -> None:
        """Take account of a round that measured this marginal."""
        if not self._times_measured[measured]:
            self._cells_left -= self._domain.cells(measured)
        self._rounds_left -= 1
        self._times_measured[measured] += 1
        self.weights[self.layout.marginals.index(measured)] = self._weight(measured)
        for column in measured:
            self._partners[column].update(other for other in measured if other != column)

    def in_place_of_repeat(self, chosen: Marginal) -> Marginal:
        """If it was measured before, the smallest candidate that holds it and was not, where there is one.

        Once every error is within chance, a light marginal has the least negative score, and would win every round.
        """
        new = (each for each in self.layout.marginals if not self._times_measured[each] and set(chosen) <= set(each))
        return min(new, key=lambda each: (len(each), self._domain.cells(each)), default=chosen)

    def recount_near(self, measured: Marginal, rows: Codes) -> None:
        """Bring up to date what a measurement changes most: the candidates that share two columns with it."""
        shared = (np.isin(self.layout.columns, measured) & (self.layout.strides > 0)).sum(axis=1)
        near = np.flatnonzero(shared >= min(2, len(measured))).tolist()
        layout = Layout.of(self._domain, [self.layout.marginals[k] for k in near])
        counts, starts = count_flat(rows, layout), self.layout.starts[near].tolist()
        for start, (first, last) in zip(starts, pairwise(layout.starts.tolist()), strict=True):
            self.counts[start : start + last - first] = counts[first:last]

    def _always_offered(self) -> list[Marginal]:
        return [(column,) for column in range(len(self._domain))]

    def _weight(self, marginal: Marginal) -> int:
        return self._workload.weight(marginal) * tuning.repeat_weight(self._times_measured[marginal])

    def _triples(self) -> list[Marginal]:
        columns = len(self._domain)
        if len(self._workload) <= MAX_TRIPLES:
            return self._affordable(combinations(range(columns), 3), MAX_TRIPLES)
        # Half join two measured pairs, where interactions are likeliest. The rest add any column to a measured pair.
        hubs = [(column, sorted(partners)) for column, partners in enumerate(self._partners) if partners]
        triples: set[Marginal] = set()
        degrees = np.array([len(partners) for _, partners in hubs])
        for k in self._rng.choice(len(hubs), 2 * MAX_TRIPLES, p=degrees / degrees.sum()) if hubs else ():
            hub, partners = hubs[k]
            near, other, any_column, coin = self._rng.integers([len(partners), len(partners), columns, 2]).tolist()
            if len(triple := {hub, partners[near], partners[other] if coin else any_column}) == 3:
                triples.add(tuple(sorted(triple)))
        return self._affordable(sorted(triples), MAX_TRIPLES)

    def _affordable(self, marginals: Iterable[Marginal], limit: int) -> list[Marginal]:
        """The marginals that are small enough to measure, or a random sample of them if they are too many."""
        share = max(self._cells_left // self._rounds_left, tuning.MIN_CELLS_PER_ROUND)
        max_cells = {width: min(MAX_CANDIDATE_CELLS, n * share) for width, n in tuning.SHARES_FOR_A_CANDIDATE.items()}
        sized = [(each, cells) for each in marginals if (cells := self._domain.cells(each)) <= max_cells[len(each)]]
        if len(sized) > limit or sum(cells for _, cells in sized) > _MAX_CELLS_AT_ONCE:
            order = self._rng.permutation(len(sized))[:limit]
            affordable = np.cumsum([sized[k][1] for k in order]) <= _MAX_CELLS_AT_ONCE
            sized = [sized[k] for k in np.sort(order[affordable])]
        return [marginal for marginal, _ in sized]
