"""A public table as a starting point: measuring it without noise, and testing that it resembles the private one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from emwem.curator.scores import excess_errors
from emwem.marginals import Codes, Domain, Layout, Marginal, Measurement, count, count_flat
from emwem.model import Pool
from emwem.synthesis import tuning
from emwem.synthesis.candidates import MAX_CANDIDATE_CELLS

_MAX_PAIRS = 2_000
_PROBE_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class PublicOracle:
    """Takes the curator's place for a public table. It selects and counts exactly, and ignores every budget."""

    codes: Codes
    domain: Domain
    assumed_sigma: float
    """The noise that the counts are said to have, as the public table only resembles the private one."""
    _counted: dict[Layout, NDArray[np.uint32]] = field(default_factory=dict)

    def sigma(self, rho: Fraction) -> float:
        return self.assumed_sigma

    def measure(self, marginal: Marginal, rho: Fraction) -> Measurement:
        [counts] = count(self.codes, self.domain, [marginal])
        return Measurement(marginal, counts.astype(np.float64), np.asarray(self.assumed_sigma**2))

    def select(
        self,
        candidates: Layout,
        pool_counts: NDArray[np.int32],
        rows_per_count: float,
        weights: Sequence[int],
        allowance: float,
        rho: Fraction,
    ) -> Marginal:
        if candidates not in self._counted:
            self._counted.clear()
            self._counted[candidates] = count_flat(self.codes, candidates).view(np.uint32)
        counts, starts = self._counted[candidates], candidates.starts[:-1]
        errors = excess_errors(counts, starts, pool_counts, candidates, rows_per_count, allowance)
        return candidates.marginals[int(np.argmax(errors * np.array(weights, np.float64)))]


def probes(codes: Codes, domain: Domain, rounds: int) -> list[Marginal]:
    """The public table's most strongly related pairs, with no column twice. Measuring each costs a round."""
    pairs = [pair for pair in combinations(range(len(domain)), 2) if domain.cells(pair) <= MAX_CANDIDATE_CELLS]
    pairs = pairs[:_MAX_PAIRS]
    some = np.ascontiguousarray(codes[:, :: 1 + codes.shape[1] // _PROBE_ROWS])
    strengths = [np.square(_dependence(count(some, domain, [pair])[0])).sum() for pair in pairs]
    wanted = min(tuning.MAX_PROBES, rounds // tuning.ROUNDS_PER_PROBE)
    chosen: list[Marginal] = []
    for k in np.argsort(strengths, kind="stable")[::-1]:
        if len(chosen) < wanted and not any(set(pairs[k]) & set(pair) for pair in chosen):
            chosen.append(pairs[k])
    return chosen


def helps(codes: Codes, domain: Domain, measured: Sequence[Measurement], pool: Pool, is_trusted: bool = False) -> bool:
    """Whether the public table clearly explains most probes' departure from independence.

    Being nearer than independence is not enough: a table with no relationships is that by chance, half the time.

    It must explain at least half of the relationship in two thirds of them, and is then believed until private
    measurements disagree. One that `is_trusted`, as an earlier release is, need not explain a probe that shows nothing.
    """
    explained = []
    for probe in measured:
        expected = pool.total * _dependence(count(codes, domain, [probe.columns])[0])
        seen, variance = probe.counts - pool.estimate(probe.columns), float(probe.variance.mean())
        gain = np.square(seen).sum() - np.square(seen - expected).sum()
        by_noise = 2 * np.sqrt(variance * np.square(expected).sum())
        beyond_noise = np.square(seen).sum() - seen.size * variance
        # Sampling alone, in the table and in the pool, gives unrelated columns about their rows' worth each.
        faint = tuning.PROBE_SIGMAS**2 * (variance * np.sqrt(2 * seen.size) + pool.total)
        if is_trusted and max(beyond_noise, np.square(expected).sum()) < faint:
            continue
        explained.append(bool(gain > max(tuning.PROBE_SIGMAS * by_noise, beyond_noise / 2)))
    return sum(explained) >= tuning.MIN_PROBES_EXPLAINED * len(explained)


def _dependence(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """A pair's shares, less what independence would give."""
    shares = counts / counts.sum()
    return np.asarray(shares - np.outer(shares.sum(axis=1), shares.sum(axis=0)))
