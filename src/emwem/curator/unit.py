"""What one person may contribute, the sensitivity that follows, and the mechanisms that pay for it.

Most bounds in the curator are proved for one row. `PrivacyUnit` alone caps a person's rows, and it alone turns a row's
bound into a person's, so the two cannot disagree. Where a person is clipped to a norm, one method of `Mechanisms` both
clips and adds the noise.
"""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem._checks import whole_number
from emwem.coding import weights
from emwem.coding.weights import Weight
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal, Measurement
from emwem.marginals.people import ROW, People, clipped_units, limit_of
from emwem.notes import Note, NoteKind
from emwem.privacy import Accountant, Budget, Purpose, Step, gaussian_variance, label_threshold
from emwem.privacy.accountant import Counts
from emwem.privacy.samplers import Integers
from emwem.privacy.shares import add_noise, draw_epsilon, noise_sigma
from emwem.privacy.sparse_vector import SparseVector
from emwem.readers import CodedTable, Table
from emwem.schema import Person, Schema
from emwem.schema.spec import Clipping, ColumnSpec

_MAX_ROWS_PER_PERSON = 1_000_000
MAX_CAP = 10_000
"""The most rows of one person that are looked at, unless the steward gives a cap."""
_TYPICAL_POWER = 0.6
_FOUND_SIGMAS = 3
"""A label that many people share is kept if its count stands this far above the noise."""
_FINDING_SIGMAS = 7
"""About the threshold of a search, at a usual delta."""
_MIN_LABEL_UNITS = 32
_LOSS_PART = 5
"""The cell for what a cut took has this fraction of the norm, and so adds 2% to the noise."""
_WEIGHT_BITS = 15


@dataclass(frozen=True)
class Portion:
    """The part of a row's weight that counts: its whole units past the `first`, up to the `last`."""

    quantum: float
    """The weight of a unit. It is a power of two, so that whole weights are held exactly, up to a cap of 32,768."""
    first: int
    last: int
    per_row: float = 1.0
    """The units that noisy answers call one row."""

    @classmethod
    def up_to(cls, cap: float) -> Self:
        quantum = 2.0 ** (math.ceil(math.log2(cap)) - _WEIGHT_BITS)
        return cls(quantum, 0, int(cap / quantum))

    def of(self, units: NDArray[np.number]) -> Counts:
        return np.asarray(np.clip(units, self.first, self.last).astype(np.int64) - self.first)


@dataclass(frozen=True)
class PrivacyUnit:
    """Neighbouring tables differ by one of these: a person with all their rows or, without a `person`, one row."""

    person: Person | None = None
    """Without `max_rows`, the curator buys the cap. Until then, forecasts are those of one row each."""
    clipping: Clipping | None = None
    """What the cap cuts, if it was bought. Counts and label searches are then bounded by norm as well."""
    weight: Weight | None = None
    portion: Portion | None = None
    """With it, a row counts as many times as it has `units`. Without it, the weights play no part."""

    @classmethod
    def of(cls, schema: Schema, column: str | None, max_rows: int | None) -> Self:
        """Arguments win over the schema."""
        if schema.person is not None:
            column = schema.person.column if column is None else column
            max_rows = schema.person.max_rows if max_rows is None else max_rows
        if column is None and max_rows is None:
            return cls()
        if column is None:
            raise RefusedError("A cap on rows needs the column that tells people apart. Give --person too.")
        if max_rows is None:
            return cls(Person(column=column))
        return cls(Person(column=column, max_rows=whole_number("--max-rows", max_rows, 1, _MAX_ROWS_PER_PERSON)))

    def with_weight(self, schema: Schema, column: str | None, cap: float | None) -> Self:
        """If the schema lists the column, its `max` stands in for the cap, and it says how cells are written."""
        if column is None:
            if cap is not None:
                raise RefusedError("--max-weight needs the column of weights. Give --weight too.")
            return self
        if not isinstance(column, str) or column == self.column:
            raise RefusedError(f"--weight must name a column other than the person's, not {column!r}.")
        if self.lacks_cap:
            raise RefusedError("With --weight, --person needs --max-rows too.")
        spec = schema.columns.get(column, ColumnSpec())
        most = spec.max if cap is None else cap
        is_number = isinstance(most, numbers.Real) and not isinstance(most, bool)
        if most is not None and not (is_number and weights.MIN_CAP <= most <= weights.MAX_CAP):  # type: ignore[operator]
            allowed = f"from {weights.MIN_CAP:g} to {weights.MAX_CAP:g}"
            raise RefusedError(f"--max-weight must be a number {allowed}, not {most!r}.")
        cap = None if most is None else float(most)  # type: ignore[arg-type]
        return replace(self, weight=Weight(column, cap, spec.decimal_mark or ".", spec.missing_values or ()))

    def between(self, first: int, last: int) -> Self:
        """With only this part of each weight."""
        assert self.portion is not None
        if not self.portion.first <= first < last <= self.portion.last:
            raise ValueError("A part of a weight lies within the whole.")
        return replace(self, portion=replace(self.portion, first=first, last=last))

    def units(self, rows: pa.RecordBatch, respell: bool) -> Counts:
        """Each row's weight, cut to the portion and rounded towards zero. A cell that holds no weight has none."""
        assert self.weight is not None
        assert self.portion is not None
        values = np.nan_to_num(self.weight.read(rows.column(self.weight.column), respell))
        return self.portion.of(np.minimum(values, weights.MAX_CAP) / self.portion.quantum)

    @property
    def per_row(self) -> float:
        """What true counts are divided by once they have their noise."""
        return 1 if self.portion is None else self.portion.per_row

    @property
    def most_rows(self) -> int:
        """The most that one person adds to a noisy count."""
        return math.ceil(self.sensitivity() / self.per_row)

    @property
    def column(self) -> str | None:
        return None if self.person is None else self.person.column

    @property
    def lacks_cap(self) -> bool:
        return self.person is not None and self.person.max_rows is None

    @property
    def by_norm(self) -> bool:
        return self.clipping is not None and self.sensitivity() > 1

    def with_cap(self, max_rows: int, clipping: Clipping | None = None) -> "PrivacyUnit":
        assert self.person is not None
        return PrivacyUnit(self.person.model_copy(update={"max_rows": max_rows}), clipping)

    def thinned(self) -> "PrivacyUnit":
        """With the low cap, if one was bought."""
        low = None if self.clipping is None else self.clipping.low_cap
        return self if low is None else self.with_cap(low, self.clipping)

    def notes(self) -> tuple[Note, ...]:
        return () if self.clipping is None else (Note(NoteKind.PEOPLE, self.clipping.sentence(self.sensitivity())),)

    def bounded(self, table: Table) -> Table:
        """The rows that count. Once there is a cap, a person adds at most `sensitivity()` of them, and removes none."""
        return table if self.person is None else table.capped(self.person.column, self.person.max_rows or MAX_CAP)

    def sensitivity(self, per_row: int = 1) -> int:
        """The most that one person moves something, in any norm in which one row moves it by `per_row`."""
        per_row *= 1 if self.portion is None else self.portion.last - self.portion.first
        return per_row if self.person is None else per_row * (self.person.max_rows or 1)

    def typical_norm(self, per_row: float = 1.0) -> float:
        """A radius to clip a person's sum to, if `per_row` suits one row. No guarantee rests on it.

        Rows that are unrelated add up to the root of their number, and rows that are alike to the number itself.
        """
        return float(per_row * self.sensitivity() ** _TYPICAL_POWER)

    def sigma(self, budget: Budget, rho: Fraction) -> float:
        """The noise on each count that `rho` of this budget would buy."""
        return noise_sigma(budget, self.sensitivity(), rho) / self.per_row

    def draw_epsilon(self, budget: Budget, rho: Fraction, multiples: Sequence[int], draws: int) -> Fraction:
        """What `rho` would buy for each row in `draws` selections at each of these multiples."""
        return draw_epsilon(budget, rho, multiples, draws) / self.sensitivity()

    def threshold(self, rho: Fraction, delta: Fraction) -> int:
        """The noisy count that a label would need."""
        if self.by_norm:
            variance = gaussian_variance(self.sensitivity(), rho * (1 - self.finding_share))
            return self.sensitivity() + math.ceil(_FOUND_SIGMAS * math.sqrt(variance))
        return label_threshold(self.sensitivity(), gaussian_variance(self.sensitivity(), rho), delta)

    @property
    def finding_share(self) -> Fraction:
        """Of a search by norm, the part that finds labels. The rest counts them, and the two thresholds about meet."""
        # A unit of norm stands for about the cube root of the cap in rows.
        finding, counting = _FINDING_SIGMAS * self.sensitivity() ** (1 / 3), _FOUND_SIGMAS * self.sensitivity()
        return Fraction(math.ceil(100 * finding**2 / (finding**2 + counting**2)), 100)

    @property
    def label_units(self) -> int:
        """The L2 norm of one person in a search by norm. It is no less than the labels that one person has."""
        return max(_MIN_LABEL_UNITS, self.sensitivity())


@dataclass(frozen=True)
class Mechanisms:
    """The accountant's mechanisms, for inputs that one row moves by at most `per_row`."""

    accountant: Accountant
    unit: PrivacyUnit

    def __post_init__(self) -> None:
        if self.unit.lacks_cap:
            raise ValueError("No noise can be drawn for a person who has no cap.")

    @property
    def budget(self) -> Budget:
        return self.accountant.budget

    @property
    def per_person(self) -> "Mechanisms":
        """The same, for totals over people of something that was clipped for each. `per_row` is then a person's."""
        return Mechanisms(self.accountant, PrivacyUnit())

    def add_noise(
        self, what: str, purpose: Purpose, counts: Counts, rho: Fraction, per_row: int = 1
    ) -> tuple[Counts, Step]:
        """`per_row` is in L1, and so bounds the change in L2."""
        noisy, step = add_noise(self.accountant, what, counts, self.unit.sensitivity(per_row), rho, purpose)
        if (units := self.unit.per_row) == 1:
            return noisy, step
        # Weights need Gaussian noise. Rounding to whole rows adds a variance of a twelfth.
        variance = Fraction(float(step.scale) / units**2 + 1 / 12)
        return np.rint(noisy / units).astype(np.int64), replace(step, scale=variance)

    def gaussian(self, what: str, purpose: Purpose, sums: Counts, rho: Fraction, per_row: int) -> tuple[Counts, Step]:
        """`per_row` is in L2 alone, so this is not for a pure budget."""
        return self.accountant.gaussian(what, sums, self.unit.sensitivity(per_row), rho, purpose)

    def by_norm(
        self,
        what: str,
        table: CodedTable,
        domain: Domain,
        marginal: Marginal,
        rho: Fraction,
        norm: float,
        less: int = 0,
    ) -> Measurement:
        """A marginal's noisy counts, with each person's cut to `norm`. `marginals.people` argues the sensitivity."""
        limit, shape = limit_of(norm), domain.shape(marginal)
        units = _clipped(table, domain, marginal, limit, less)[:-1]
        noisy, step = self.accountant.gaussian(what, units, limit, rho, Purpose.MEASUREMENT)
        return Measurement(marginal, (noisy / ROW).reshape(shape), np.asarray((step.sigma / ROW) ** 2))

    def rescaled(
        self, what: str, table: CodedTable, domain: Domain, marginal: Marginal, rho: Fraction, norm: float, rows: float
    ) -> Measurement:
        """As `by_norm`, and scaled up again by what the cut took from about so many `rows`.

        That loss is one more cell. A person who is cut has n rows that each keep over limit / n - 1 units, and so
        loses less than `most`. Divided by `coarse` and rounded down, the loss moves by at most `extra`.
        """
        limit, shape = limit_of(norm), domain.shape(marginal)
        most, extra = max(1, self.unit.sensitivity(ROW + 1) - limit), limit // _LOSS_PART
        coarse, sums = -(-most // extra), _clipped(table, domain, marginal, limit, 0)
        sums[-1] = (ROW * sums[-1] - sums[:-1].sum()) // coarse
        bound = math.isqrt(limit**2 + extra**2) + 1
        noisy, step = self.accountant.gaussian(what, sums, bound, rho, Purpose.MEASUREMENT)
        scale = 1 / (1 - min(max(int(noisy[-1]) * coarse / ROW / rows, 0), 0.5)) / ROW
        return Measurement(
            marginal, np.asarray(scale * noisy[:-1], np.float64).reshape(shape), np.asarray((scale * step.sigma) ** 2)
        )

    def select(self, what: str, scores: Integers, epsilon: Fraction, per_row: int, draws: int = 1) -> list[int]:
        """`per_row` bounds the change in each score."""
        return self.accountant.select(what, scores, self.unit.sensitivity(per_row), epsilon, draws)

    def labels(
        self, what: str, labels: Sequence[str], counts: Counts, rho: Fraction, delta: Fraction
    ) -> tuple[dict[str, int], Step]:
        """A row has one label at most."""
        return self.accountant.labels(what, labels, counts, self.unit.sensitivity(), rho, delta)

    def shared_labels(
        self, what: str, labels: Sequence[str], units: Counts, rho: Fraction, delta: Fraction
    ) -> tuple[str, ...]:
        """The labels that many people share, from `Table.tally_people` with the unit's `label_units`, u.

        A person has at most u labels, and adds at most u to them in L2, which is all that `labels` asks. Taking u off
        each count moves none further, and spares drawing noise for labels that one person has alone.
        """
        limit = self.unit.label_units
        return tuple(self.accountant.labels(what, labels, np.maximum(units - limit, 0), limit, rho, delta)[0])

    def sparse_vector(self, what: str, rho: Fraction, alarms: int, per_row: int) -> SparseVector:
        """`per_row` bounds the change in each score that will be compared."""
        return SparseVector(self.accountant, what, self.unit.sensitivity(per_row), rho, alarms)


def _clipped(table: CodedTable, domain: Domain, marginal: Marginal, limit: int, less: int) -> Counts:
    """The cells of `clipped_units`, and then the number of rows."""

    def of_people(codes: Codes, people: People) -> Counts:
        return np.append(clipped_units(codes, people, domain, marginal, limit, less), len(people))

    return table.total_by_person(of_people, domain.cells(marginal) + 1)
