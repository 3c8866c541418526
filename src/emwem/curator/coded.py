"""The curator of a table whose rows have been turned into codes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from emwem.certificate import Bands, NoisyErrors
from emwem.coding.moments import INTERACTION_WIDTH, Whitening
from emwem.coding.sums import add_lines
from emwem.coding.text import strings
from emwem.curator.bounds import NORMS_SHARE, WORTHWHILE_NORM, Norms
from emwem.curator.certificate import exact_errors, noisy_errors, worst_excess
from emwem.curator.counts import PairedCounts, Recode, TrueCounts, count_occupied
from emwem.curator.live import LiveCurator
from emwem.curator.queries import QueryCurator
from emwem.curator.scores import UNITS_PER_ROW, excess_errors
from emwem.curator.unit import Mechanisms, PrivacyUnit
from emwem.marginals import Codes, Domain, Layout, Marginal, Measurement, Workload, count, counting, locate
from emwem.marginals.people import clipped_counts, norms
from emwem.marginals.queries import Queries
from emwem.privacy import Budget, Purpose
from emwem.privacy.samplers import widened
from emwem.privacy.shares import draw_epsilon, share_of
from emwem.privacy.stumps import WeakLearner
from emwem.readers import CodedTable
from emwem.readers.hashing import text_hashes


class CodedCurator:
    """Made by `Curator.encoded`. A row falls in one cell of a marginal, and so moves it by 1 in L1."""

    def __init__(
        self,
        table: CodedTable,
        domain: Domain,
        mechanisms: Mechanisms,
        recode: Recode,
        thinned: Callable[[], "CodedCurator"] | None = None,
    ) -> None:
        self.domain = domain
        self._table, self._recode, self._thinned = table, recode, thinned
        self._counts = TrueCounts(table, domain)
        self._mechanisms = mechanisms
        self._norms: Norms | None = None
        self._rows = 0.0
        self._whole: CodedTable | None = None

    def by_norm(self, rows: float) -> "CodedCurator":
        """The curator for a method's rounds. Unless the cap was bought, it is this one.

        Otherwise it holds the rows under any low cap, of which `rows` is a noisy count, and it buys norms to cut each
        person to. Laplace noise would gain nothing by them.
        """
        budget = self._mechanisms.budget
        if not self._mechanisms.unit.by_norm or budget.pure_epsilon is not None:
            return self
        made = copy.copy(self) if self._thinned is None else self._thinned()
        made._norms = Norms.bought(self._table, self.domain, self._mechanisms, budget.rho * NORMS_SHARE)  # noqa: SLF001
        made._rows, made._whole = max(rows, 1.0), None if self._thinned is None else self._table  # noqa: SLF001
        return made

    @property
    def is_thinned(self) -> bool:
        """Whether a low cap keeps some rows out, which `measure_rest` counts."""
        return self._whole is not None

    def measure_rest(self, marginal: Marginal, rho: Fraction) -> Measurement:
        """Noisy counts of the rows that the low cap leaves out, spread evenly over all of each person's rows."""
        assert self._whole is not None
        assert self._norms is not None
        low = self._mechanisms.unit.sensitivity()
        what = f"{measuring(self.domain, marginal) if marginal else 'count rows'}, past each person's first {low}"
        norm = self._norms.of_rest(marginal, low)
        return self._mechanisms.by_norm(what, self._whole, self.domain, marginal, rho, norm, less=low)

    @property
    def rho_left(self) -> Fraction:
        return self._mechanisms.accountant.rho_left

    def sigma(self, rho: Fraction) -> float:
        """The noise on each count that `rho` would buy. With norms, it is that of a typical marginal."""
        if self._norms is not None:
            norm = self._norms.typical(self._mechanisms.unit.sensitivity())
            return norm * PrivacyUnit().sigma(self._mechanisms.budget, rho)
        return self._mechanisms.unit.sigma(self._mechanisms.budget, rho)

    def draw_epsilon(self, rho: Fraction, multiples: Sequence[int], draws: int) -> Fraction:
        """The largest e for which `rho` pays for `draws` selections at each of these multiples of e."""
        return draw_epsilon(self._mechanisms.budget, rho, multiples, draws)

    def for_queries(self, queries: Queries) -> QueryCurator:
        if type(queries) is not Queries:
            raise TypeError("No caller's method may see the true counts.")
        return QueryCurator(self._table, queries, self._mechanisms)

    def weak_learner(self, classes: Sequence[int]) -> WeakLearner:
        """For predicting these codes of the last column from the others. Its module argues the sensitivity."""
        codes, positions = self._table.codes(), np.full(self.domain.sizes[-1], -1)
        positions[list(classes)] = np.arange(len(classes))
        accountant, unit = self._mechanisms.accountant, self._mechanisms.unit
        return WeakLearner(codes[:-1], positions[codes[-1]], len(classes), accountant, unit.sensitivity)

    def measure(self, marginal: Marginal, rho: Fraction) -> Measurement:
        """A marginal's counts with noise. Their L2 sensitivity is at most their L1 sensitivity."""
        what = measuring(self.domain, marginal)
        if self._norms is not None:
            norm = self._norms.of(marginal, cap := self._mechanisms.unit.sensitivity())
            if norm < WORTHWHILE_NORM * cap:
                return self._mechanisms.rescaled(what, self._table, self.domain, marginal, rho, norm, self._rows)
        noisy, step = self._mechanisms.add_noise(what, Purpose.MEASUREMENT, self._counts.of(marginal), rho)
        return Measurement(marginal, noisy.astype(np.float64), np.asarray(step.sigma**2))

    def measure_named(self, rhos: Mapping[Marginal, Fraction]) -> tuple[Measurement, ...]:
        """Marginals that the steward named, as `measure` gives them without norms, from one pass."""
        found = []
        for (marginal, rho), counts in zip(rhos.items(), self._table.count(list(rhos)) if rhos else (), strict=True):
            noisy, step = self._mechanisms.add_noise(measuring(self.domain, marginal), Purpose.ANALYSIS, counts, rho)
            found.append(Measurement(marginal, noisy.astype(np.float64), np.asarray(step.sigma**2)))
        return tuple(found)

    def errors(
        self, synthetic: Codes, total: float, marginals: Sequence[Marginal], share: Budget, bands: Bands | None = None
    ) -> NoisyErrors:
        """How far some public rows lie from the private ones. `curator.certificate` argues the sensitivity."""
        both = PairedCounts(self._table, self._counts, self._recode, self.domain, synthetic, bands)
        total *= self._mechanisms.unit.per_row
        exact, banded = exact_errors(both.cells(marginals), both.rows, synthetic.shape[1], total), []
        if bands is not None:
            mean, worst, *_ = exact_errors(both.banded_cells(marginals), both.rows, synthetic.shape[1], total)
            # Limits from a sample of the marginals need the worst of them.
            banded = [mean, worst] if len(marginals) < len(Workload(self.domain)) else [mean]
        return noisy_errors(exact, banded, self._mechanisms, share)

    def pair_error(
        self, synthetic: Codes, total: int, pairs: Sequence[Marginal], share: Budget
    ) -> tuple[float, float, int]:
        """The noisy `worst_excess` of some public rows, its sigma and its knee. Its module argues the sensitivity."""
        rho = share_of(self._mechanisms.budget, share)
        # Errors start to grow with counts of about the noise's size.
        knee = max(1, round(self._mechanisms.unit.sigma(self._mechanisms.budget, rho)))
        both = PairedCounts(self._table, self._counts, self._recode, self.domain, synthetic)
        units = self._mechanisms.unit.per_row
        exact = np.array([worst_excess(both.cells(pairs), units * total / synthetic.shape[1], units * knee)])
        noisy, step = self._mechanisms.add_noise(
            "certify the cells of pairs", Purpose.CERTIFICATE, exact, rho, UNITS_PER_ROW
        )
        return int(noisy[0]) / UNITS_PER_ROW, step.sigma / UNITS_PER_ROW, knee

    def live(self, rho: Fraction, alarms: int) -> LiveCurator:
        return LiveCurator(self._table.codes(), self._mechanisms, rho, alarms)

    def select(
        self,
        candidates: Layout,
        pool_counts: NDArray[np.int32],
        rows_per_count: float,
        weights: Sequence[int],
        allowance: float,
        rho: Fraction,
        given: int | None = None,
    ) -> Marginal:
        """A marginal that the model gets badly wrong, by the exponential mechanism.

        The model's estimates are `pool_counts` times `rows_per_count`, and a score is a weight times the marginal's
        `excess_errors`. A row moves one true count by UNITS_PER_ROW, and so that error by no more; or by
        twice as much, if the columns from `given` on are taken as given.
        """
        true_counts, starts = self._counts.flat(candidates)
        errors = excess_errors(true_counts, starts, pool_counts, candidates, rows_per_count, allowance, given)
        heaviest = max(1, *map(abs, weights))  # All may be 0, once a small table has measured each many times.
        scores = widened(errors, int(np.abs(errors).max()) * heaviest) * np.array(weights, np.int64)
        epsilon = draw_epsilon(self._mechanisms.budget, rho)
        per_row = UNITS_PER_ROW * heaviest * (1 if given is None else 2)
        [chosen] = self._mechanisms.select("select a marginal", scores, epsilon, per_row)
        return candidates.marginals[chosen]


def measuring(domain: Domain, marginal: Marginal) -> str:
    """What the receipt calls a measurement."""
    return "measure " + " × ".join(domain.names[column] for column in marginal)  # noqa: RUF001


def load_kernels() -> None:
    """Run each kernel that the curator needs after the debit once, on a made-up row."""
    codes, domain = np.zeros((1, 1), np.uint16), Domain(("a",), (1,))
    layout, [counts] = Layout.of(domain, [(0,)]), count(codes, domain, [(0,)])
    excess_errors(counts.astype(np.uint32), layout.starts[:1], counts.astype(np.int32), layout, 1.0, 0.0)
    exact_errors([(counts, counts)], 1, 1, 1.0)
    locate(codes, 0, layout.columns[0], layout.strides[0], 0, cells := np.zeros(1, np.uint32))
    count_occupied(cells, 1, np.zeros(1, np.uint32), np.zeros((2, 2), np.int64))
    clipped_counts(codes, np.zeros(1, np.int64), domain, (0,), 1)
    norms(codes, np.zeros(1, np.int64), domain, (0,))
    counting.load_kernels()
    add_lines(np.zeros(1, np.int64), np.ones((1, 1), np.int16), np.zeros((1, 1), np.int64))
    text_hashes(strings(["a"]))
    one = np.ones((1, 1), np.int64)
    Whitening(
        one[0],
        np.arange(2),
        one,
        one,
        one[0],
        0 * one[0],
        0 * one[0],
        one[0],
        np.zeros((0, INTERACTION_WIDTH), np.int64),
        1,
        1,
    ).sums(codes)
