"""What every method of synthesis takes and returns, and how the steward steers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emwem._checks import nearest_hint
from emwem.analyses.results import Results
from emwem.discovery import Discovery
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Measurement, Workload
from emwem.marginals.queries import LinearQuery
from emwem.model import Model, Pool
from emwem.notes import Note
from emwem.schema import Codebook, Schema
from emwem.transport import Transport

Progress = Callable[[str, float], None]
"""A callback that takes the stage's name, and how much of the whole run is done, from 0 to 1."""

MAX_ROWS_KEPT = 1_000_000
"""A release stores and certifies this many of its synthetic rows. Any more are drawn from its model."""
_MAX_KEPT = 200
_MAX_COLUMNS_KEPT = 6


class Start(NamedTuple):
    """Public rows, for the default method to start from."""

    codes: Codes
    is_synthetic: bool = False
    """Whether they are an earlier release's."""


@dataclass(frozen=True, eq=False)
class Task:
    """What a method is asked to do. Nothing in it is private."""

    discovery: Discovery
    workload: Workload
    rho: Fraction
    """The budget that the method may spend."""
    rows: int | None
    """How many synthetic rows are wanted, if not the noisy count."""
    rng: np.random.Generator
    """The generator for post-processing. It is seeded from noisy outputs, and never draws privacy noise."""
    progress: Progress
    queries: tuple[LinearQuery, ...] = ()
    """The steward's own queries, which the classic methods answer in place of the workload's marginals."""
    public: Start | None = None
    max_rows: int = 1
    """The most rows that one person brings."""
    given: tuple[Measurement, ...] = ()
    """Named tables, measured already, which the default method fits before its rounds."""
    published: tuple[Measurement, ...] = ()
    """Public totals, which it fits likewise. They need not be true of the table, so no limits rest on them."""
    weighting: Callable[[Pool], tuple[Measurement, ...]] | None = None
    """Turns a model of the sample into one of the population, and gives what it measured of that."""

    def rows_to_keep(self, total: float) -> int:
        return min(MAX_ROWS_KEPT, round(total) if self.rows is None else self.rows)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a method returns. All of it is publishable."""

    model: Model
    rows: Codes
    """The synthetic table, up to MAX_ROWS_KEPT rows of it."""
    measurements: tuple[Measurement, ...]
    """The method's measurements, in order. Discovery's are not repeated here."""
    errors: tuple[float, ...]
    """For each measurement, its total variation distance from the model just before it, less what noise explains."""
    notes: tuple[Note, ...] = ()
    transport: Transport | None = None
    units: NDArray[np.int64] | None = None
    """The numbers and dates of `rows`, if those have been moved or chosen by their values."""
    discovered: tuple[Measurement, ...] | None = None
    """In place of discovery's measurements, if those were of fewer rows than the model is."""
    analyses: Results = field(default_factory=Results)
    weights: NDArray[np.float64] | None = None
    """Those of `rows`, if they were raked to totals."""
    weighted: tuple[Measurement, ...] | None = None
    """Of the population. Limits rest on these alone, as all the others are of the sample."""
    sample: Model | None = None
    """With weights, the model as it was before them."""

    def with_results(self, **results: object) -> "Outcome":
        return replace(self, analyses=self.analyses.model_copy(update=results))

    def evidence(self, found: Discovery) -> tuple[Measurement, ...]:
        """One measurement for each column, and then the rest."""
        return self.weighted or (self.discovered or found.measurements) + self.measurements


def error_before(measurement: Measurement, estimates: NDArray[np.float64], total: float) -> float:
    """The model's error on a new measurement, as in `Outcome.errors`.

    Cells that lie within two standard errors of the estimate count as right.
    """
    misses = np.abs(measurement.counts - estimates)
    excess = np.where(misses > 2 * np.sqrt(measurement.variance), misses, 0)
    # The mean of |Z| over |Z| > 2, times its probability, for a standard normal Z.
    by_chance = 0.108 * np.sqrt(measurement.variance)
    return float(np.clip((excess - by_chance).sum() / (2 * total), 0, 1))


@dataclass(frozen=True)
class Steering:
    """The steward's `--keep` and `--target`, by column name."""

    keep: tuple[tuple[str, ...], ...]
    target: str | None

    @classmethod
    def checked(cls, schema: Schema, keep: Sequence[Sequence[str] | str], target: str | None) -> "Steering":
        """The options, checked against the schema. A group is a list of names, or one text with commas between them."""
        names = [name for name, spec in schema.columns.items() if spec.kind != "id"]

        def known(name: str, option: str) -> str:
            if name in names or (name := str(name).strip()) in names:
                return name
            raise RefusedError(f"{option} names {name!r}, which is not a modelled column.{nearest_hint(name, names)}")

        groups = []
        for group in [keep] if isinstance(keep, str) else keep:
            listed = ([group] if group in names else group.split(",")) if isinstance(group, str) else group
            groups.append(tuple(dict.fromkeys(known(name, "--keep") for name in listed)))
            if not 1 <= len(groups[-1]) <= _MAX_COLUMNS_KEPT:
                raise RefusedError(f"A group in --keep has 1 to {_MAX_COLUMNS_KEPT} columns. Split it into several.")
        if len(groups) > _MAX_KEPT:
            raise RefusedError(f"The limit for --keep is {_MAX_KEPT} groups. Name those that matter most.")
        return cls(tuple(groups), None if target is None else known(target, "--target"))

    def keeping_ranges(self, codebook: Codebook) -> "Steering":
        """Also keeps each `by` column with its labels, as only their pair says how a label's rows fill its bins."""
        pairs = ((name, column.by) for name, column in codebook.ordered_columns.items() if column.by is not None)
        return Steering((*self.keep, *pairs), self.target)

    def workload(self, domain: Domain) -> Workload:
        """The workload that the options ask for, without any columns that discovery left out."""
        position = {name: k for k, name in enumerate(domain.names)}
        kept = (tuple(sorted(position[name] for name in group if name in position)) for group in self.keep)
        return Workload(domain, tuple(dict.fromkeys(filter(None, kept))), position.get(self.target or ""))
