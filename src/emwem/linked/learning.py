"""Learns a child table's model: the default method's rounds, on context rows."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.curator.linked import ContextCurator
from emwem.linked import tuning
from emwem.linked.candidates import ContextCandidates, free_features
from emwem.linked.pool import Clipped, HistoryPool
from emwem.linked.view import View
from emwem.marginals import Marginal, Measurement
from emwem.synthesis import tuning as default_tuning
from emwem.synthesis.schedule import Schedule


class _Count(NamedTuple):
    """A marginal that is counted without being selected, in all rows or those at an edge."""

    marginal: Marginal
    edge: int | None
    rho: Fraction


def learn(
    curator: ContextCurator,
    pool: HistoryPool,
    view: View,
    rho: Fraction,
    rng: np.random.Generator,
    progress: Callable[[float], None],
) -> Iterator[tuple[Measurement, float]]:
    """Spend `rho` on the rounds, and fit. Yields each measurement, and the model's error on it just before."""
    curators = {None: curator} | {edge: curator.where(edge, 0) for edge in view.edges}

    def measured(marginal: Marginal, edge: int | None, share: Fraction) -> tuple[Measurement, float]:
        norm = pool.norm_for(marginal, curator.sigma(share), edge)
        noisy = curators[edge].measure(marginal, share, norm)
        if len(marginal) == 1 and view.features[marginal[0]].value == "match":
            noisy = _sharpened(noisy)
        return pool.add(Clipped(noisy, norm, edge))

    typical = pool.norm_for(tuple(range(min(2, view.own))), curator.sigma(rho))
    counts = _one_way(view, rho, pool.mean_length)
    schedule = schedule_of(view.own, pool.total / (typical * curator.sigma(rho)), rho - sum(c.rho for c in counts))
    for each in counts:
        yield measured(each.marginal, each.edge, each.rho)
    for _ in range(tuning.FIRST_FITS):
        _refit(pool, default_tuning.FIT_STEPS)
    pool.relink()

    sigma, edges = curator.sigma(schedule.measuring), _edges_by_round(view, schedule.rounds, pool.mean_length)
    caps = {edge: pool.counted_rows if edge is None else pool.counted_parents for edge in edges}
    choosers = {edge: curators[edge].capped(cap) for edge, cap in caps.items()}
    offers: dict[int | None, ContextCandidates] = {}
    fits, is_stale = 0, False
    for done, edge in enumerate(edges, 1):
        progress(0.8 * done / schedule.rounds)
        rows = pool.counted(edge)
        if edge not in offers:
            offers[edge] = ContextCandidates(view, edge, edges.count(edge), rows, rng)
        elif edge is None and is_stale:
            offers[edge].renew(rows)
        else:
            offers[edge].recount(rows)
        offer, norm = offers[edge], typical * rows.shape[1] / pool.size if edge is None else caps[edge] ** 0.5
        scale, allowance = pool.total / pool.size, schedule.allowance_sigmas * sigma * norm
        marginal = choosers[edge].select(
            offer.layout, offer.counts, scale, offer.weights, allowance, schedule.selecting, view.given
        )
        yield measured(marginal, edge, schedule.measuring)
        offer.record(marginal)
        is_stale &= edge is not None
        if schedule.refit_due(done, fits, pool.effective_share_since_fit):
            fits, is_stale = fits + 1, True
            if schedule.relink_due(fits):
                pool.relink()
            _refit(pool, default_tuning.FIT_STEPS)

    pool.relink()
    size = pool.wanted_rows
    for steps, growth in tuning.FINAL_FITS:
        pool.wanted_rows = round(growth * size)
        pool.refresh()
        pool.fit(steps)


def schedule_of(features: int, signal: float, rho: Fraction) -> Schedule:
    """For a table with so many own features. `signal` is its rows over the noise that its whole budget would buy."""
    rounds = tuning.rounds(signal, features)
    selecting = rho / rounds * tuning.SELECTION_SHARE
    measuring, per_fit = rho / rounds - selecting, -(-rounds // tuning.FITS)
    return Schedule({}, Fraction(0), Fraction(0), rounds, selecting, measuring, tuning.ALLOWANCE_SIGMAS, per_fit, 0)


def _sharpened(matches: Measurement) -> Measurement:
    """Columns that agree but for noise most likely always do. The fit would otherwise trade that away."""
    (others, matching), sigma = matches.counts, float(matches.variance) ** 0.5
    if not others < tuning.FAINT_SIGMAS * sigma < tuning.MAX_HIDDEN_MISMATCHES * matching:
        return matches
    return Measurement(matches.columns, np.array([0, matching]), matches.variance / tuning.SHARPENING**2)


def _refit(pool: HistoryPool, steps: int) -> None:
    pool.fit(steps)
    pool.refresh()


def _one_way(view: View, rho: Fraction, length: float) -> list[_Count]:
    """Discovery counted only a few rows of each person, which may be unlike the rest. So may a history's ends be.

    How each column changes is counted too, as that says most of a history in the fewest cells.
    Shares in proportion to size^(2/3) give the least total error.
    """
    own = {edge: [(at,) for at in free_features(view, edge) if at < view.own] for edge in (None, *view.edges)}
    matches = [(at,) for at, each in enumerate(view.features) if each.value == "match"]
    changes: list[Marginal] = [
        (at,) for at, each in enumerate(view.features) if each.value == "change" and each.row != "first"
    ]
    # A flag has no feature for its change, as its pair with the previous row's is small enough.
    flags = (at for at in view.coded if at < view.swept and view.features[at].size == 2)
    changes += [
        (at, copy.to)
        for at in flags
        for copy in view.siblings
        if copy.source == at and view.features[copy.to].row == "previous"
    ]
    groups: list[tuple[Sequence[Marginal], int | None, Fraction]] = [(own[None] + matches, None, tuning.ONE_WAY_SHARE)]
    if length > tuning.MIN_LENGTH_CHANGING:
        groups.append((changes, None, tuning.CHANGES_SHARE))
    if view.table.shape.order is not None and length > tuning.LONG_LENGTH:
        groups += [(own[edge], edge, tuning.EDGE_ONE_WAY_SHARE) for edge in view.edges]
    counts = []
    for marginals, edge, share in groups:
        weights = {each: round(10 * view.domain.cells(each) ** (2 / 3)) for each in sorted(marginals)}
        counts += [_Count(each, edge, rho * share * weight / sum(weights.values())) for each, weight in weights.items()]
    return counts


def _edges_by_round(view: View, rounds: int, length: float) -> list[int | None]:
    """Some rounds count only first rows or last ones, which are unlike the rest but few in a long history."""
    edges: list[int | None] = [None] * rounds
    shares = np.array([tuning.FIRST_SHARE, tuning.LAST_SHARE]) * max(0.0, 1 - tuning.SHORT_LENGTH / length)
    shares *= view.table.shape.order is not None
    late = [edge for edge, share in zip(view.edges, shares, strict=True) for _ in range(round(share * rounds))]
    for edge, at in zip(late, np.linspace(rounds // 3, rounds - 1, len(late)), strict=True):
        edges[round(at)] = edge
    return edges
