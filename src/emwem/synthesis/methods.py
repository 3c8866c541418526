"""The choice of `--method`: checking it, falling back to the default when the domain is too large, and running it."""

import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from emwem import certificate
from emwem.analyses.named import Named
from emwem.certificate import Certificate, certify_with_pairs
from emwem.curator import CodedCurator, Curator, PrivacyUnit
from emwem.curator.bounds import LOW_CAP_THRIFT
from emwem.curator.private_table import SizeAdvice
from emwem.curator.weighted import WeightedCurator
from emwem.discovery import Discovery, bin_count
from emwem.discovery.budget import forecast
from emwem.discovery.thresholds import CODE_PER_VALUE
from emwem.errors import RefusedError
from emwem.marginals.queries import LinearQuery
from emwem.model import Model
from emwem.notes import Note, NoteKind, log
from emwem.privacy import Budget
from emwem.rules.groups import blanked
from emwem.schema import Codebook, ColumnSpec, Schema
from emwem.synthesis import default, dualquery, mwem, tuning
from emwem.synthesis.classic import QueryFunction, QueryLike, checked_queries, tabulate
from emwem.synthesis.moments import rho_for_moments, smooth_part, with_moments
from emwem.synthesis.named import split, with_formulas
from emwem.synthesis.scores import scored_columns
from emwem.synthesis.sums import SumsPlan, plan_sums, with_certified_sums
from emwem.synthesis.tables import Tables
from emwem.synthesis.task import MAX_ROWS_KEPT, Outcome, Progress, Start, Steering, Task
from emwem.synthesis.totals import with_totals
from emwem.synthesis.weighting import rho_for_weights, weigh
from emwem.totals.matching import Matcher
from emwem.totals.tables import Totals

DEFAULT = "pool"
METHODS: dict[str, Callable[[CodedCurator, Task], Outcome]] = {
    DEFAULT: default.synthesize,
    "mwem": mwem.practical,
    "mwem-averaged": mwem.averaged,
    "dualquery": dualquery.synthesize,
}
_DENSE = ("mwem", "mwem-averaged")
_MIN_ROWS = {"mwem-averaged": mwem.min_rows, "dualquery": dualquery.min_rows}
_MANY_ROWS = 10**9


@dataclass(frozen=True)
class Settled:
    """The method that will run, given what discovery found, with notes on any change from the one asked for."""

    name: str
    queries: tuple[LinearQuery, ...]
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class Method:
    """The method that the steward asked for, with any queries of their own."""

    name: str
    queries: tuple[QueryFunction, ...]

    @staticmethod
    def check_name(name: str, delta: Fraction, queries: Sequence[QueryLike], options: Mapping[str, object]) -> None:
        """Refuse an unknown method, or one that does not go with the other options.

        `options` are those of the default method alone, by what it does with them. None stands for one not given.
        """
        if name not in METHODS:
            raise RefusedError(f"The method must be one of {', '.join(METHODS)}, not {name!r}.")
        if name == DEFAULT and delta == 0:
            raise RefusedError(
                "The default method needs a delta above 0, such as 1e-9. For pure epsilon, use --method mwem."
            )
        if name == DEFAULT and queries:
            raise RefusedError('Linear queries need the method "mwem", "mwem-averaged" or "dualquery".')
        if name != DEFAULT and (given := [what for what, value in options.items() if value is not None]):
            raise RefusedError(f"Only the default method, {DEFAULT}, {given[0]}. Leave out --method.")

    @classmethod
    def checked(cls, name: str, schema: Schema, delta: Fraction, queries: Sequence[QueryLike]) -> "Method":
        """The method, checked against the header and the schema alone, before anything is spent."""
        if delta == 0:
            schema.check_spelled_out()
        min_cells = math.prod(_min_codes(spec) for spec in schema.columns.values() if spec.kind != "id")
        if name in _DENSE and min_cells > mwem.MAX_DENSE_CELLS:
            raise RefusedError(
                f"{_too_large(f'at least {_rounded(min_cells)}')} Leave out --method to use the default, {DEFAULT}, "
                "which has no such limit, or list fewer columns in a schema."
            )
        return cls(name, checked_queries(queries, schema) if queries else ())

    @property
    def thrift(self) -> float | None:
        """For buying a cap on rows. Only the default method can put back what a low one cuts."""
        return None if self.name == DEFAULT else LOW_CAP_THRIFT

    def advise(self, schema: Schema, budget: Budget, unit: PrivacyUnit) -> SizeAdvice | None:
        """The rows that the method needs to beat independent columns, worked out from public facts alone.

        If no number would do, that is said at once. The steward's own queries are not judged by pairs of columns.
        """
        if self.name not in _MIN_ROWS or self.queries or sum(spec.kind != "id" for spec in schema.columns.values()) < 2:
            return None
        # A column whose codes are left to discovery is counted at the most bins that it can get.
        codes = [column.codes for column in forecast(schema, budget, _MANY_ROWS, unit)[1].values()]
        rows = _MIN_ROWS[self.name](codes, budget, unit)
        risk = f"{self.name} may do worse than independent columns"
        if rows is None:
            log.warning("With so many values in a column, %s. Declare fewer, or try --method mwem.", risk)
            return None
        rows = round(rows, 1 - int(math.log10(max(1, rows))))
        return SizeAdvice(rows, f"At this budget, with under about {rows:,} rows, {risk}. Try --method mwem.")

    def settled(self, codebook: Codebook) -> Settled:
        """The method to run. Discovery is paid for by this point, so too large a domain goes to the default method."""
        cells = math.prod(codebook.domain.sizes)
        if self.name in _DENSE and cells > mwem.MAX_DENSE_CELLS:
            instead = f"The default method, {DEFAULT}, ran in its place"
            if self.queries:
                instead += ", without the queries"
            return Settled(DEFAULT, (), (Note(NoteKind.METHOD, f"{_too_large(_rounded(cells))} {instead}."),))
        queries, notes = tabulate(self.queries, codebook)
        return Settled(self.name, queries, tuple(Note(NoteKind.METHOD, text) for text in notes))


def _min_codes(spec: ColumnSpec) -> int:
    """The fewest codes that a column can be expected to get.

    It is taken to vary, and a declared range to get the fewest bins that discovery ever aims for.
    """
    if spec.values is not None:
        codes = len(spec.values)
    elif spec.span is not None and spec.span <= CODE_PER_VALUE:
        codes = spec.span
    else:
        codes = 2 if spec.min is None or spec.max is None else bin_count(1, 1)
    return max(2, codes + bool(spec.has_blanks))


def _too_large(cells: str) -> str:
    return (
        f"MWEM keeps a weight for each possible row, up to {mwem.MAX_DENSE_CELLS:,}, and these columns allow {cells}."
    )


def _rounded(cells: int) -> str:
    return f"{cells:,}" if cells < 10**12 else f"10^{int(math.log10(cells))}"


def rows_to_make(curator: Curator, found: Discovery, asked: int | None) -> tuple[int | None, tuple[Note, ...]]:
    """How many synthetic rows to make, or None for the noisy count; and a note if that count may be all noise."""
    by_chance = curator.equivalent_sigmas(tuning.ROW_COUNT_SIGMAS) * found.rows_sigma
    if asked is not None or by_chance < max(found.rows, tuning.MAX_ROWS_UNDER_NOISE):
        # The model's own total, in rows of the mean weight, has the noise of that mean.
        return max(1, round(found.rows)) if asked is None and found.codebook.weight else asked, ()
    rows = min(max(1, round(found.rows)), tuning.MAX_ROWS_UNDER_NOISE)
    text = f"The count of rows is lost in noise of {found.rows_sigma:,.0f}, so only {rows:,} were made."
    return rows, (Note(NoteKind.ROWS, text),)


def synthesize(
    curator: Curator,
    found: Discovery,
    steering: Steering,
    named: Named,
    method: Settled,
    rows: int | None,
    public: Start | None,
    progress: Progress,
    weighted: WeightedCurator | None = None,
    totals: Totals | None = None,
) -> tuple[Discovery, Outcome, Certificate]:
    """Run the method. Returns what was `found`, with any bounds widened; the outcome; and its certificate.

    With weights, the rounds and moments learn the sample, which has far less noise. All else is about the population.
    """
    domain, reserve = found.codebook.domain, certificate.reserved(curator.budget)
    if not len(domain):
        log.warning("No column had anything publishable. Declare labels and bounds in a schema, or raise epsilon.")
        model = Model.of_rows(domain, np.zeros((0, 1), np.uint16), max(1.0, found.rows))
        return found, Outcome(model, model.pool[:, :0], (), ()), certificate.blank(model.total)
    # Seeded from noisy counts, so that all that is published is a function of the mechanisms' outputs.
    digest = hashlib.sha256(b"".join(measurement.counts.tobytes() for measurement in found.measurements)).digest()
    rng = np.random.default_rng(int.from_bytes(digest))
    coded = curator.encoded(found.codebook.encoding)
    for_rounds = coded.by_norm(found.rows)
    max_rows, is_plain = curator.unit.sensitivity(), method.name == DEFAULT and weighted is None
    ordered = len(scored_columns(found.codebook)) if method.name == DEFAULT else 0
    # A person who is cut to a norm counts for less in the model than in a named table.
    tables = Tables.of(named.queries, found.codebook, fits_marginals=for_rounds is coded)
    for_queries, for_formulas = split(replace(named, queries=tables.texts), curator.budget.rho * named.share)
    rho = curator.rho_beside(reserve) - for_queries - for_formulas
    # Named analyses take their share from the moments and the rounds alike.
    part = rho / curator.rho_beside(reserve) * smooth_part(found.codebook)
    part *= 1 if weighted is None else tuning.WEIGHTED_MOMENTS_PART
    for_moments = rho_for_moments(curator.budget, curator.unit, ordered, len(domain), found.rows, part, rho)
    sums = plan_sums(curator, found.codebook, found.rows, rho) if is_plain else SumsPlan()
    rho -= for_moments + sums.rho
    weighting, unweighted = None, curator
    if weighted is not None:
        curator, coded = weighted, weighted.encoded(found.codebook.encoding)
        for_weights = rho_for_weights(curator.budget, named.share, rho, for_moments)
        weighting = functools.partial(weigh, weighted, coded, found.codebook, for_weights, rng)
        rho -= for_weights
    workload = steering.keeping_ranges(found.codebook).workload(domain)
    task = Task(found, workload, rho, rows, rng, progress, method.queries, public, max_rows)
    fitted = tables.measure_marginals(curator, coded, found.codebook, for_queries)
    task = replace(task, given=fitted.measurements, weighting=weighting)
    if matcher := None if totals is None else Matcher(totals, found.codebook):
        task = replace(task, published=matcher.measurements(found.estimates, found.rows))
    outcome = METHODS[method.name](for_rounds, task)
    if for_moments:
        progress("Matching moments", 0.92)
        codebook, outcome = with_moments(unweighted, found.codebook, outcome, for_moments, rng)
        found = replace(found, codebook=codebook)
    elif is_plain and curator.unit.column is None and not found.codebook.ordered_columns:
        outcome = outcome.with_results(slope_error=_label_slope_error(outcome))
    if named:
        progress("Measuring the analyses", 0.93)
        outcome = tables.measure_others(curator, found.codebook, outcome, fitted, for_queries, rng)
        outcome = with_formulas(curator, found.codebook, named, outcome, for_formulas, rng)
        outcome = tables.agreeing(found.codebook, outcome, fitted, rng)
    if matcher:
        outcome = with_totals(matcher, outcome, rows, rng)
    outcome = replace(outcome, rows=blanked(found.codebook.modelled, outcome.rows))
    progress("Certifying", 0.95)
    columns = found.codebook.encoding.modelled
    certified = np.ascontiguousarray(outcome.rows[:, :MAX_ROWS_KEPT])
    accuracy = certify_with_pairs(coded, certified, outcome.model.total, reserve, rng, columns)
    if sums.rho:
        outcome = with_certified_sums(curator, found.codebook, outcome, accuracy, sums, rng)
    return found, outcome, accuracy


def _label_slope_error(outcome: Outcome) -> float | None:
    """For labels alone. Among numbers that got no moments, even large effects are often false."""
    variances = [each.variance.mean() for each in outcome.measurements if len(each.columns) > 1]
    return tuning.label_slope_error(math.sqrt(np.median(variances)), outcome.model.total) if variances else None
