"""How the default method divides its budget and its work. Only public and noisy quantities go in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from emwem.marginals import MAX_TRIPLES
from emwem.synthesis import tuning


@dataclass(frozen=True)
class Schedule:
    """The budget of each measurement, the number of rounds, and when to fit."""

    top_ups: dict[int, Fraction]
    """The rho with which to count a column again, where discovery's counts are too rough for so small a table."""
    keeping: Fraction
    """The rho of each kept marginal."""
    measure_all: Fraction
    """The rho for measuring the whole workload, shared evenly. Zero unless the noise would be negligible."""
    rounds: int
    selecting: Fraction
    """The rho of each round's selection."""
    measuring: Fraction
    """The rho of each round's measurement."""
    allowance_sigmas: float
    """The error in a cell that selection ignores, as a multiple of that measurement's noise."""
    rounds_per_fit: int
    pool_size: int

    @classmethod
    def of(
        cls,
        sizes: Sequence[int],
        variances: Sequence[float],
        rows: float,
        rho: Fraction,
        sigma: float,
        kept: int = 0,
        may_measure_all: bool = True,
    ) -> "Schedule":
        """The schedule for spending `rho` on columns with `sizes` codes, and on `kept` kept marginals.

        `variances` are those of discovery's counts. `sigma` is the noise that all of `rho` would put on one count.
        """
        rows, columns = max(rows, 1.0), len(sizes)
        signal = rows / sigma
        top_ups = {column: rho * share for column, share in _top_ups(sizes, variances, signal, sigma).items()}
        keeping = rho * tuning.KEEP_SHARE / max(2, kept)
        measure_all = rho * _measure_all_share(columns, signal) * may_measure_all
        rounds = min(tuning.MAX_ROUNDS, round(tuning.rounds_per_column(signal) * columns), max_useful_rounds(columns))
        per_round = (rho - sum(top_ups.values()) - kept * keeping - measure_all) / rounds
        return cls(
            top_ups=top_ups,
            keeping=keeping,
            measure_all=measure_all,
            rounds=rounds,
            selecting=per_round * tuning.selection_share(signal),
            measuring=per_round * (1 - tuning.selection_share(signal)),
            allowance_sigmas=tuning.allowance_sigmas(signal),
            rounds_per_fit=math.ceil(rounds / tuning.SCHEDULED_FITS),
            pool_size=tuning.pool_size(sum(sizes), rows),
        )

    def refit_due(self, done: int, fits: int, effective_share: float) -> bool:
        """Whether to fit after `done` rounds and `fits` fits, with this effective share of the pool left since."""
        if done == self.rounds:
            return False  # The final fits follow.
        if done % self.rounds_per_fit == 0:
            return True
        # A large change spreads to other marginals, whose stale errors would waste the next rounds.
        max_fits = tuning.MAX_FITS_FACTOR * self.rounds / self.rounds_per_fit
        return effective_share < tuning.REFIT_BELOW_SHARE and fits < max_fits

    def relink_due(self, fit: int) -> bool:
        """Whether to look for similar codes before this fit, counting from 1."""
        return fit % tuning.FITS_PER_RELINK == tuning.FIRST_RELINK


def max_useful_rounds(columns: int) -> int:
    """A cap on the rounds for a table of so few columns that it has hardly any marginals."""
    return int(3**columns // 2)


def _measure_all_share(columns: int, signal: float) -> Fraction:
    """The share for measuring every triple: none, unless the rounds cannot reach them all and noise hardly matters."""
    triples = math.comb(columns, 3)
    if not tuning.MAX_ROUNDS_PER_COLUMN * columns < triples <= MAX_TRIPLES:
        return Fraction(0)
    needed = tuning.MEASURE_ALL_SIGNAL * math.sqrt(triples / tuning.MEASURE_ALL_SHARE)
    return tuning.MEASURE_ALL_SHARE if signal > needed else Fraction(0)


def _top_ups(sizes: Sequence[int], variances: Sequence[float], signal: float, sigma: float) -> dict[int, Fraction]:
    """The share of the budget with which to count each column again, if discovery gave it under half its due.

    Shares in proportion to size^(2/3) give the least total error.
    """
    total = tuning.one_way_share(signal)
    weights = [size ** (2 / 3) for size in sizes]
    wanted = [total * weight / sum(weights) for weight in weights]
    lacking = [share - sigma**2 / variance for share, variance in zip(wanted, variances, strict=True)]
    return {
        column: Fraction(round(share * 2**24) + 1, 2**24)
        for column, share in enumerate(lacking)
        if share > wanted[column] / 2
    }
