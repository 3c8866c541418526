"""Puts estimates and their limits together."""

import functools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from emwem.certificate import Certificate
from emwem.coding.sums import MAX_END
from emwem.coding.text import Flags, Floats
from emwem.marginals import Codes
from emwem.notes import log
from emwem.queries.aggregates import limits_of
from emwem.queries.estimates import Groups, SyntheticRows
from emwem.queries.limits import GAUSSIAN_95, Bound, Limits, Measured, certified, limits_from
from emwem.queries.question import Question, read_statement
from emwem.queries.results import Results, as_shown
from emwem.queries.sums import CertifiedSums, SumLimits
from emwem.queries.tallies import Tally, TallyLimits
from emwem.queries.totals import PublishedTotal
from emwem.queries.typical import Typical
from emwem.sql import Condition, Query, Statement, tree
from emwem.sql.statement import Aggregate, Output

Answer = list[dict[str, Any]]
LimitsFor = Callable[[Question, Groups, Floats, int], Limits]
"""As `Answerer.limits`."""
TypicalFor = Callable[[Aggregate, Groups], Floats]

_FIELDS = ("aggregate", "estimate", "low", "high", "typical", "basis", "pooled")
_NEARLY_SURE_PARTS, _REFUTING_PARTS = 50, 10
_PUBLISHED = -1.0
"""The margin of a count that public totals fix: less than any noise gives."""
_MAX_SLICES = 500
"""Each combination of groups that are not plain columns takes a few milliseconds to bound."""


class Answerer:
    def __init__(
        self,
        rows: SyntheticRows,
        codes: Codes,
        total: int,
        measured: Measured,
        certificate: Certificate,
        certified_codes: Codes,
        sums: CertifiedSums | None = None,
        tallies: Sequence[Tally] = (),
        totals: Sequence[PublishedTotal] = (),
    ) -> None:
        """Estimates come from `rows`, whose `codes` these are, scaled to `total`. The rest gives the limits."""
        self.rows, self.codes, self.weights = rows, codes, np.full(codes.shape[1], total / codes.shape[1])
        self._measured, self._certificate, self._certified_codes = measured, certificate, certified_codes
        self._total, self._sums = total, sums and SumLimits(sums, rows.codebook, measured)
        self.tallies = TallyLimits(tallies, rows.codebook, measured.laplace)
        self._totals = totals

    def ask(self, sql: str) -> Answer:
        return self.answer(read_statement(sql, self.rows.codebook))

    def answer(self, statement: Statement, limits: LimitsFor | None = None) -> Answer:
        return answer(statement, self.rows, self.weights, limits or self.limits, self.typical, self._corrected)

    def _corrected(self, aggregate: Aggregate, groups: Groups, estimates: Floats) -> Floats:
        """The rows' estimates, but the middle of a tally's limits where it refutes them.

        Rows cannot follow a measurement of values that discovery never saw.
        """
        if aggregate.function not in ("count", "sum", "avg") or not self.tallies or not len(groups):
            return estimates
        query = Query(aggregate.function, aggregate.value, aggregate.groups, aggregate.condition)
        asked = Question(query, self.rows.codebook), groups, self.weights, estimates
        sure = None if self._is_published(asked[0], groups) else self.tallies.limits(*asked, _REFUTING_PARTS)
        if sure is None or not (refuted := (estimates < sure.low) | (estimates > sure.high)).any():
            return estimates
        usual = self.tallies.limits(*asked, 1) or sure
        return np.where(refuted, (usual.low + usual.high) / 2, estimates)

    def limits(self, question: Question, groups: Groups, estimates: Floats, parts: int = 1) -> Limits:
        """The narrowest limits for each of `groups`, or NaN. Each fails at most once in 20 times `parts`."""
        if self._is_published(question, groups):
            return Limits(estimates, estimates, np.full(len(groups), _PUBLISHED), np.ones(len(groups), bool))
        sizes = np.abs(np.append(estimates, question.value_range))
        if (np.isfinite(sizes) & (sizes > MAX_END / 4)).any():  # Their squares would overflow.
            return unlimited(len(groups))
        found, weights = self._unnamed(question, groups, estimates, parts), self.weights
        named = self.tallies.limits(question, groups, weights, estimates, parts, self._pooled_rows(question))
        if named is None:
            return found
        # A live session measures later than the release did, and the table may have changed since.
        agree = (found.low <= named.high) & (named.low <= found.high) | np.isnan(named.low)
        return named.or_far_narrower(found._replace(low=np.where(agree, found.low, np.nan)))

    def _is_published(self, question: Question, groups: Groups) -> bool:
        if not self._totals or question.query.aggregate != "count":
            return False
        values = np.array([*map(groups.values, question.derived), np.zeros(len(groups))])
        firsts = np.unique(np.fmin(values, np.inf), True, axis=1)[1].tolist()
        plain = (question.where_groups_are(values[:-1, first].tolist()) for first in firsts)
        return len(firsts) <= _MAX_SLICES and all(any(total.fixes(each) for total in self._totals) for each in plain)

    def _pooled_rows(self, question: Question) -> float:
        """An upper limit, which hardly ever fails, on the rows whose unpublished labels might change the answer."""
        query, doubts = question.query, dict[tuple[tree.Column, tuple[str, ...]], None]()
        for item in filter(None, (query.where, query.value, *query.groups)):
            doubts |= {
                (each.column, each.doubtful): None for each in tree.walk(item.root) if type(each) is tree.Recoded
            }
        rows = 0.0
        for column, labels in doubts:
            if labels[:-1]:
                pooled = Query("count", None, (), Condition(tree.HasLabel(column, labels[:-1]), ""))
                limits = self._on_codes(Question(pooled, question.codebook), np.zeros(1), _NEARLY_SURE_PARTS)
                rows += self._total if limits is None else float(limits.high[0])
            elif (own := question.codebook.modelled[column.name]).pooled_code is None:
                rows += own.hidden
        return rows

    def typical(self, aggregate: Aggregate, groups: Groups) -> Floats:
        """For each group, the error that 95% of like answers stay within, or NaN."""
        if self._typical is None:
            return np.full(len(groups), np.nan)
        return self._typical.of_aggregate(aggregate, groups, self.weights)

    @functools.cached_property
    def _typical(self) -> Typical | None:
        return Typical.of(self._certificate, self.rows.codebook, self._certified_codes)

    def _unnamed(self, question: Question, groups: Groups, estimates: Floats, parts: int) -> Limits:
        found, places = unlimited(len(groups)), groups.places(question)
        window = self._sums and self._sums.window(question)
        hidden = window.hidden(groups.rows_of(question, self.weights)) if window else {}
        values = np.array([*map(groups.values, question.derived), 0.0 * places])
        _, firsts, slices = np.unique(np.fmin(values, np.inf), True, True, axis=1)
        for at, first in enumerate(firsts.tolist() if len(firsts) <= _MAX_SLICES else ()):
            plain, mine = question.where_groups_are(values[:-1, first].tolist()), np.flatnonzero(slices.ravel() == at)
            means = means_of(plain, places[mine], estimates[mine])
            on_codes = self._on_codes(plain, means, parts)
            limits = Limits._make(each[places[mine]] for each in on_codes) if on_codes else unlimited(len(mine))
            if self._sums and window:
                own = {side: each[mine] for side, each in hidden.items()}
                # Limits on codes know nothing of values beyond the discovered bounds, so these come first.
                if on_values := self._sums.limits(plain, places[mine], means[places[mine]], own, parts):
                    limits = on_values.or_far_narrower(limits)
            for whole, part in zip(found, limits, strict=True):
                whole[mine] = part
        return found

    def _on_codes(self, question: Question, means: Floats, parts: int) -> Limits | None:
        """For each combination of the groups' codes. None if neither the measurements nor the certificate cover it."""
        grid, columns = question.marginal(), question.columns
        if grid is None or not self._measured.covers(()) or question.sums_a_guess:
            return None
        bounds = [(bound, True) for bound in self._measured.bounds(columns, grid)]
        if bound := certified(self._certificate, self._certified_codes, columns, grid, self._measured.total()):
            bounds.append((self._measured.narrowed(bound, columns, grid), False))
        if not bounds:
            return None
        factor = widening(parts, self._measured.laplace)
        candidates = (limits_from(widened(each, factor), question, grid, means, measured=own) for each, own in bounds)
        best = functools.reduce(Limits.or_narrower, candidates)
        if question.query.aggregate != "count":
            return best
        return best._replace(
            high=np.minimum(best.high, self._measured.ceiling(columns, grid) + question.hidden(None)[1])
        )


def unlimited(size: int) -> Limits:
    return Limits(np.full(size, np.nan), np.full(size, np.nan), np.full(size, np.inf), np.zeros(size, bool))


def widening(parts: int, laplace: bool = False) -> float:
    """What turns a margin that fails once in 20 times into one that fails once in 20 times `parts`."""
    return math.log(20 * parts, 20) if laplace else NormalDist().inv_cdf(1 - 0.025 / parts) / GAUSSIAN_95


def widened(bound: Bound, factor: float) -> Bound:
    def wider(weights: Floats) -> tuple[Floats, Floats]:
        centre, margin = bound(weights)
        return centre, factor * margin

    return wider


def means_of(question: Question, places: Any, estimates: Floats) -> Floats:
    """For each combination of the group columns' codes, a value near its mean. `places` are those of the estimates."""
    middle = sum(question.value_range) / 2
    means = np.full(math.prod(question.group_shape), middle)
    if question.query.aggregate == "avg":
        means[places] = np.where(np.isnan(estimates), middle, estimates)
    return means


def answer(
    statement: Statement,
    rows: SyntheticRows,
    weights: Floats,
    limits: LimitsFor,
    typical: TypicalFor | None = None,
    corrected: Callable[[Aggregate, Groups, Floats], Floats] = lambda _, groups, estimates: estimates,
) -> Answer:
    """An entry for each group and output: the group's values, the estimate, its limits and their basis."""
    for message in statement.unpublished:
        log.warning("%s", message)
    groups = rows.grouped(statement.where, tuple(statement.groups.values()))
    aggregates = {name: part for name, part in statement.parts.items() if isinstance(part, Aggregate)}
    values = {name: corrected(each, groups, groups.aggregate(each, weights)) for name, each in aggregates.items()}
    # With survey weights, the rows and their limits are counted in rows of the mean weight.
    mean = 1.0 if rows.codebook.weight is None else rows.codebook.weight.mean
    scales = {name: mean if each.function in ("count", "sum") else 1.0 for name, each in aggregates.items()}
    results = Results(statement, groups, {name: each * scales[name] for name, each in values.items()}).kept()
    groups = results.groups
    if not len(groups):
        return []

    @functools.cache
    def of_aggregate(name: str, parts: int) -> Limits:
        def of_question(question: Question, parts: int) -> Limits:
            return limits(question, groups, groups.estimate(question, weights), parts)

        found = limits_of(aggregates[name], rows.codebook, of_question, parts)
        return found._replace(low=found.low * scales[name], high=found.high * scales[name])

    def scaled(aggregate: Aggregate, groups: Groups) -> Floats:
        assert typical is not None
        return typical(aggregate, groups) * (mean if aggregate.function in ("count", "sum") else 1.0)

    keys = {_key(name, statement): results.shown(group) for name, group in statement.groups.items()}
    columns = [_entries(statement, output, results, of_aggregate, typical and scaled) for output in statement.outputs]
    return [
        {key: shown[at] for key, shown in keys.items()}
        | ({"aggregate": output.name} if len(columns) > 1 else {})
        | {field: shown[at] for field, shown in entries.items()}
        | ({"pooled": True} if is_pooled or statement.unpublished else {})
        for at, is_pooled in enumerate(results.pooled().tolist())
        for output, entries in zip(statement.outputs, columns, strict=True)
    ]


def _entries(
    statement: Statement,
    output: Output,
    results: Results,
    of_aggregate: Callable[[str, int], Limits],
    typical: TypicalFor | None,
) -> dict[str, list[Any]]:
    """The output's fields, for each group. Its aggregates share out the chance that a limit fails."""
    names = statement.aggregates(output.bounded_as)
    limits = {name: of_aggregate(name, len(names)) for name in names}
    ends = {n: (np.fmax(e.low, -np.inf), np.fmin(e.high, np.inf)) for n, e in limits.items()}
    values, (low, high) = results.span(output.formula)[0], results.span(output.bounded_as, ends)
    unknown: Flags = np.any([np.isnan(each.low) & np.isnan(each.high) for each in limits.values()], axis=0)
    alone = names.get(output.formula.name or "")
    # Weights that are scaled to add up to 1, say, give counts that are fractions.
    weight = results.groups.rows.codebook.weight
    if whole := alone is not None and alone.function == "count" and (weight is None or weight.mean > 0.1):
        values = np.rint(values)
    # The estimate and the limits have different sources. Widening to include it can only add to the coverage.
    low, high = (np.where(unknown, np.nan, end) for end in (np.fmin(low, values), np.fmax(high, values)))
    if whole or output.formula.kind == "date":
        low, high = np.floor(low), np.ceil(high)
    if whole and statement.unpublished:
        values = np.where(values > 0, values, np.nan)
    measured = np.all([each.measured for each in limits.values()], axis=0)
    published = np.all([each.margin == _PUBLISHED for each in limits.values()] or [0 * measured], axis=0)
    low, high = np.where(published, values, [low, high])
    shown = {"estimate": values, "low": low, "high": high}
    # Measured limits that are nearer are themselves an error that 95% of like answers stay within.
    reach = np.maximum(high - values, values - low)
    errors = _typical_errors(statement, output, results, typical)
    errors = np.where(measured | ~np.isnan(errors), np.fmin(errors, reach), np.nan)
    return {field: as_shown(each, output.formula, whole) for field, each in shown.items()} | {
        "typical": [_rounded_up(each, whole) for each in np.where(np.isnan(values), np.nan, errors).tolist()],
        "basis": np.select([published, measured], ["published", "measured"], "model").tolist(),
    }


def _typical_errors(statement: Statement, output: Output, results: Results, typical: TypicalFor | None) -> Floats:
    """How far the output moves while each of its aggregates stays within its own typical error."""
    if typical is None or output.formula.sort not in ("number", "date", "time"):
        return np.full(len(results.groups), np.nan)
    errors = {name: typical(each, results.groups) for name, each in statement.aggregates(output.bounded_as).items()}
    ends = {name: (results.values[name] - each, results.values[name] + each) for name, each in errors.items()}
    values, (low, high) = results.span(output.formula)[0], results.span(output.bounded_as, ends)
    return np.where(np.isnan([*errors.values()]).any(axis=0), np.nan, np.maximum(high - values, values - low))


def _rounded_up(error: float, whole: bool) -> float | None:
    """To two digits, as it is only a guide."""
    if not math.isfinite(error):
        return None
    unit = 10.0 ** (math.floor(math.log10(error)) - 1) if error > 1e-300 else 1.0
    rounded = float(f"{math.ceil(error / unit - 1e-9) * unit:.2g}")
    return math.ceil(rounded) if whole else rounded


def _key(name: str, statement: Statement) -> str:
    """A group's key in the answer. One that is called `low` gets a prefix, so the limit cannot overwrite it."""
    key = name
    while key in _FIELDS or (key != name and key in statement.groups):
        key = "t." + key
    return key
