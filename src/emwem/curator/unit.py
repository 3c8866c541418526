"""What one person may contribute, the sensitivity that follows, and the mechanisms that pay for it.

Every bound in the curator is proved for one row. `PrivacyUnit` alone caps a person's rows, and it alone turns a row's
bound into a person's, so the two cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from emwem._checks import whole_number
from emwem.errors import RefusedError
from emwem.privacy import Accountant, Budget, Purpose, Step, gaussian_variance, label_threshold
from emwem.privacy.accountant import Counts
from emwem.privacy.samplers import Integers
from emwem.privacy.shares import add_noise, draw_epsilon, noise_sigma
from emwem.privacy.sparse_vector import SparseVector
from emwem.readers import Table
from emwem.schema import Person, Schema

_MAX_ROWS_PER_PERSON = 1_000_000
_TYPICAL_POWER = 0.6


@dataclass(frozen=True)
class PrivacyUnit:
    """Neighbouring tables differ by one of these: a person with all their rows or, without a `person`, one row."""

    person: Person | None = None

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
            raise RefusedError("Say how many rows one person may bring, with --max-rows. Noise grows in proportion.")
        return cls(Person(column=column, max_rows=whole_number("--max-rows", max_rows, 1, _MAX_ROWS_PER_PERSON)))

    @property
    def column(self) -> str | None:
        return None if self.person is None else self.person.column

    def bounded(self, table: Table) -> Table:
        """The rows that count. Adding a person adds at most `sensitivity()` of them, and removes none."""
        return table if self.person is None else table.capped(self.person.column, self.person.max_rows)

    def sensitivity(self, per_row: int = 1) -> int:
        """The most that one person moves something, in any norm in which one row moves it by `per_row`."""
        return per_row if self.person is None else per_row * self.person.max_rows

    def typical_norm(self, per_row: float = 1.0) -> float:
        """A radius to clip a person's sum to, if `per_row` suits one row. No guarantee rests on it.

        Rows that are unrelated add up to the root of their number, and rows that are alike to the number itself.
        """
        return float(per_row * self.sensitivity() ** _TYPICAL_POWER)

    def sigma(self, budget: Budget, rho: Fraction) -> float:
        """The noise on each count that `rho` of this budget would buy."""
        return noise_sigma(budget, self.sensitivity(), rho)

    def draw_epsilon(self, budget: Budget, rho: Fraction, multiples: Sequence[int], draws: int) -> Fraction:
        """What `rho` would buy for each row in `draws` selections at each of these multiples."""
        return draw_epsilon(budget, rho, multiples, draws) / self.sensitivity()

    def threshold(self, rho: Fraction, delta: Fraction) -> int:
        """The noisy count that a label would need."""
        return label_threshold(self.sensitivity(), gaussian_variance(self.sensitivity(), rho), delta)


@dataclass(frozen=True)
class Mechanisms:
    """The accountant's mechanisms, for inputs that one row moves by at most `per_row`."""

    accountant: Accountant
    unit: PrivacyUnit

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
        return add_noise(self.accountant, what, counts, self.unit.sensitivity(per_row), rho, purpose)

    def gaussian(self, what: str, purpose: Purpose, sums: Counts, rho: Fraction, per_row: int) -> tuple[Counts, Step]:
        """`per_row` is in L2 alone, so this is not for a pure budget."""
        return self.accountant.gaussian(what, sums, self.unit.sensitivity(per_row), rho, purpose)

    def select(self, what: str, scores: Integers, epsilon: Fraction, per_row: int, draws: int = 1) -> list[int]:
        """`per_row` bounds the change in each score."""
        return self.accountant.select(what, scores, self.unit.sensitivity(per_row), epsilon, draws)

    def labels(
        self, what: str, labels: Sequence[str], counts: Counts, rho: Fraction, delta: Fraction
    ) -> tuple[dict[str, int], Step]:
        """A row has one label at most."""
        return self.accountant.labels(what, labels, counts, self.unit.sensitivity(), rho, delta)

    def sparse_vector(self, what: str, rho: Fraction, alarms: int, per_row: int) -> SparseVector:
        """`per_row` bounds the change in each score that will be compared."""
        return SparseVector(self.accountant, what, self.unit.sensitivity(per_row), rho, alarms)
