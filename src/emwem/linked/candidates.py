"""The marginals of context rows that a round may choose. They never depend on true scores."""

import functools
from collections.abc import Iterable

import numpy as np

from emwem.linked import tuning
from emwem.linked.view import View
from emwem.marginals import Codes, Marginal, Workload, count_flat
from emwem.synthesis import tuning as default_tuning
from emwem.synthesis.candidates import Candidates


def free_features(view: View, edge: int | None = None) -> set[int]:
    """Those that the table's model can change, among all its rows or those at an `edge`."""
    is_set = _is_steady(view) and edge != view.edges[0]
    return set(range(view.given)) - _hidden(view, edge) - ({view.swept} if is_set else set())


def _is_steady(view: View) -> bool:
    """With one bin of gaps, a gap says only whether a row is the first, and a time follows from the one before."""
    return view.table.shape.gaps is not None and len(view.table.shape.gaps) == 1


def _hidden(view: View, edge: int | None) -> set[int]:
    """The features that tell nothing of these rows."""
    values = {"gap"} if _is_steady(view) else set()
    values |= set() if edge is None else {view.features[edge].value}
    if is_first := edge == view.edges[0]:
        values |= {"gap", "pace"}
    return {
        *view.hidden,
        *(() if edge is None else view.edges),
        *(
            at
            for at, each in enumerate(view.features)
            if each.size == 1
            or (each.value in values and each.table == view.table.name)
            or (is_first and each.row != "own")
        ),
    }


class ContextCandidates(Candidates):
    """Marginals with a feature that the table's model can change."""

    def __init__(self, view: View, edge: int | None, rounds: int, rows: Codes, rng: np.random.Generator) -> None:
        self._view, self._edge = view, edge
        self._free, self._hidden = free_features(view, edge), _hidden(view, edge)
        self._copied = {copy.to: copy.source for copy in view.siblings}
        self._changes = {at for at, feature in enumerate(view.features) if feature.value == "change"}
        self._is_useful = functools.cache(self._could_help)
        super().__init__(Workload(view.domain), rounds, rows, rng)

    def recount(self, rows: Codes) -> None:
        self.counts = count_flat(rows, self.layout)

    def _always_offered(self) -> list[Marginal]:
        # Where nothing is free, any marginal will do to spend on.
        return [(at,) for at in sorted(self._free)] or [(0,)]

    def _affordable(self, marginals: Iterable[Marginal], limit: int) -> list[Marginal]:
        return super()._affordable(filter(self._is_useful, marginals), limit)

    def _triples(self) -> list[Marginal]:
        """Each has a measured pair. Half join another such pair, where interactions are likeliest."""
        pairs = np.array([(hub, each) for hub, partners in enumerate(self._partners) for each in sorted(partners)])
        if self._edge is not None or not len(pairs):
            return []
        hubs, near = pairs[self._rng.integers(len(pairs), size=2 * tuning.TRIPLES)].T
        starts, stops = np.searchsorted(pairs[:, 0], hubs), np.searchsorted(pairs[:, 0], hubs, side="right")
        joined = pairs[self._rng.integers(starts, stops), 1]
        shown = self._rng.choice(sorted(set(range(len(self._domain))) - self._hidden), len(hubs))
        triples = np.sort([hubs, near, np.where(self._rng.random(len(hubs)) < 0.5, joined, shown)], axis=0).T
        triples = np.unique(triples[(np.diff(triples) > 0).all(axis=1)], axis=0)
        return self._affordable(map(tuple, triples.tolist()), tuning.TRIPLES)

    def _could_help(self, marginal: Marginal) -> bool:
        view = self._view
        if self._free.isdisjoint(marginal) or not self._hidden.isdisjoint(marginal):
            return False
        if any(view.alike[at] not in view.sources(marginal) for at in marginal if at in view.alike):
            return False
        is_plain = view.derived.keys().isdisjoint(marginal)
        return is_plain or self._domain.cells(view.sources(marginal)) <= tuning.MAX_DERIVED_CELLS

    def _weight(self, marginal: Marginal) -> int:
        is_lagged = any(self._copied.get(at) in marginal or at in self._changes for at in marginal)
        base = tuning.WIDTH_WEIGHTS[len(marginal) - 1] * (tuning.LAG_WEIGHT if is_lagged else tuning.PLAIN_WEIGHT)
        return base * default_tuning.repeat_weight(self._times_measured[marginal])
