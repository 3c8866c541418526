"""`emwem.plan`."""

import functools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from emwem import certificate
from emwem._checks import whole_number
from emwem.analyses.named import Analyses, Named
from emwem.analyses.tables import check_query
from emwem.curator import PrivacyUnit
from emwem.curator.bounds import BOUNDS_SHARE
from emwem.curator.preflight import without_weight
from emwem.discovery.budget import ColumnForecast, forecast
from emwem.discovery.kept import Kept
from emwem.errors import RefusedError
from emwem.privacy import Budget, checked_delta, checked_epsilon
from emwem.queries.limits import GAUSSIAN_95
from emwem.schema import ColumnSpec, Schema, SchemaLike
from emwem.schema.declared import any_schema, is_linked
from emwem.schema.spec import ORDERED_KINDS
from emwem.sql import Formula, Statement
from emwem.synthesis import tuning
from emwem.synthesis.like import Earlier
from emwem.synthesis.moments import rho_for_moments
from emwem.synthesis.named import split
from emwem.synthesis.schedule import Schedule
from emwem.synthesis.task import Steering
from emwem.synthesis.weighting import rho_for_weights, weights_share
from emwem.totals.tables import Totals
from emwem.unprotected import read_totals

VERSION = 1

_MAX_ROWS = 10**15
_ASSUMED_CAP = 8
"""In place of the cap that a release would buy from the rows."""
_ASSUMED_WEIGHT_RATIO = 5.0
"""Of the cap on weights to their mean."""
VISIBLE_SIGMAS = 3
"""Standard deviations of noise, below which a group cannot be told from an empty one."""
_LEAST_EPSILON, _GREATEST_EPSILON, _HALVINGS = 1e-3, 1e3, 14
_DERIVED_GROUPS, _QUANTILE_BANDS = 8, 40
"""Guesses at the groups that an expression makes, and at the bands of a quantile."""


def plan(
    schema: SchemaLike,
    *,
    rows: int,
    epsilon: float | None = None,
    within: float | None = None,
    delta: float = 1e-9,
    person: str | None = None,
    max_rows: int | None = None,
    order: str | None = None,
    weight: str | None = None,
    max_weight: float | None = None,
    mean_weight: float | None = None,
    keep: Sequence[Sequence[str] | str] = (),
    target: str | None = None,
    analyses: Analyses = (),
    analysis_share: float | None = None,
    family: str | None = None,
    totals: Any = (),
    like: Any = None,
) -> dict[str, Any]:
    """Where the budget of a release would go, and the noise that it would buy. It reads no private data.

    Args:
        rows: About how many rows the table has, after any cap per person. If they are linked, how many people.
        within: In place of `epsilon`, find the least one that gives 95% limits of so many rows each way: on the named
            counts and kept groups or, without any, on every column's counts and every measured group's.
        mean_weight: About the mean of the survey weights. The other options are those of `release`.

    Returns:
        What `emwem plan --json` prints.
    """
    if (epsilon is None) == (within is None):
        raise RefusedError("Give either --epsilon, to see what it buys, or --within, to see what that costs.")
    declared, rows = any_schema(schema), whole_number("The number of rows", rows, 1, _MAX_ROWS)
    named, texts = Named.read(analyses, analysis_share, family), [] if totals is None else read_totals(totals)

    def answer(at: Callable[[float], dict[str, Any]]) -> dict[str, Any]:
        return _least(at, _positive("--within", within)) if epsilon is None else at(epsilon)

    if order is not None or is_linked(declared):
        options = {"--keep": keep, "--target": target, "--analysis": named, "--totals": texts, "--like": like}
        for option, value in (options | {"--weight": weight or max_weight or mean_weight}).items():
            if value:
                raise RefusedError(f"{option} does not work on linked tables or histories. Leave it out.")
        return answer(lambda each: _linked(declared, each, delta, rows, (person, order, max_rows)))
    unit = PrivacyUnit.of(declared, person, max_rows).with_weight(declared, weight, max_weight)
    earlier = None if like is None else Earlier.open(like, unit)
    declared = earlier.schema(declared, earlier.names, unit) if earlier else declared
    if not declared.columns:
        raise RefusedError("A plan needs a schema that lists the columns. `emwem init` drafts one from the header.")
    declared = declared if weight is None else without_weight(declared, weight, [*declared.columns, weight])
    people = [] if unit.column is None else [unit.column]
    fitted = declared.for_table([*dict.fromkeys([*declared.columns, *people])], None, *people)
    if texts:
        fitted = Totals.checked(texts, fitted).schema
    named.check(fitted, weight)
    kept = earlier.kept(fitted) if earlier else {}
    steering = Steering.checked(fitted, keep, target)
    request = _Request(fitted, rows, delta, unit, _weight_ratio(unit, mean_weight), steering, named, kept)
    return answer(request.at)


def _linked(
    declared: Schema, epsilon: float, delta: float, people: int, whose: tuple[str | None, str | None, int | None]
) -> dict[str, Any]:
    from emwem.diagnostics.linked_planning import plan_linked

    found = plan_linked(declared, epsilon, delta, people, whose)
    margin = GAUSSIAN_95 * found["noise_per_cell"]
    return found | {"limits": [{"what": "a measured group", "within": margin}], "margin": margin}


def _positive(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise RefusedError(f"{option} must be a number above 0, not {value!r}.")
    return float(value)


def _weight_ratio(unit: PrivacyUnit, mean: float | None) -> float | None:
    """The cap on weights over their mean, if both are known."""
    if mean is None:
        return None
    if unit.weight is None or unit.weight.cap is None:
        raise RefusedError("--mean-weight needs --weight and --max-weight.")
    if _positive("--mean-weight", mean) > unit.weight.cap:
        raise RefusedError("--mean-weight is above --max-weight.")
    return unit.weight.cap / mean


def _least(at: Callable[[float], dict[str, Any]], within: float) -> dict[str, Any]:
    """The plan at the least epsilon, to two digits, whose limits are narrow enough."""
    low, high = _LEAST_EPSILON, _GREATEST_EPSILON
    if (best := at(high)["margin"]) > within:
        raise RefusedError(
            f"Even epsilon {high:g}, which protects nobody, gives limits of {best:.2g} rows. Allow more."
        )
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if at(middle)["margin"] > within else (low, middle)
    # Noise falls in steps, and not always, as rounds are added.
    step = 10 ** (math.floor(math.log10(high)) - 1)
    candidates = (at(float(f"{count * step:.3g}")) for count in range(math.floor(high / step), 1_000))
    return next(each for each in candidates if each["margin"] <= within) | {"within": within}


@dataclass(frozen=True)
class _Request:
    schema: Schema
    rows: int
    delta: float
    unit: PrivacyUnit
    weight_ratio: float | None
    steering: Steering
    named: Named
    kept: Mapping[str, Kept]

    def at(self, epsilon: float) -> dict[str, Any]:
        """Follows `api.publishing.release` and `synthesis.methods.synthesize`, with forecasts in place of rows."""
        fitted, rows, is_assumed, is_weighted = self.schema, self.rows, self.unit.lacks_cap, bool(self.unit.weight)
        unit = self.unit.with_cap(_ASSUMED_CAP) if is_assumed else self.unit
        budget = gaussian_budget(fitted, epsilon, self.delta)
        sigma = functools.partial(unit.sigma, budget)
        share = self.named.share * (1 - BOUNDS_SHARE * is_assumed)
        set_aside = share + weights_share(share) * is_weighted + BOUNDS_SHARE * (is_assumed and bool(self.named))
        count_rho, columns = forecast(fitted, budget, rows, unit, set_aside, self.kept)
        discovering = count_rho + sum(column.rho for column in columns.values())
        discovering += budget.rho * (BOUNDS_SHARE * is_assumed + tuning.WEIGHT_BOUNDS_SHARE * (1 - share) * is_weighted)
        certifying = certificate.reserved(budget).rho
        for_queries, for_formulas = split(self.named, budget.rho * share)
        at_hand = budget.rho - discovering - certifying
        left = at_hand - for_queries - for_formulas

        by = sum(fitted.columns[name].by is not None for name in columns)
        kinds = {
            name: self.kept[name].column.kind if name in self.kept else fitted.columns[name].kind for name in columns
        }
        ordered = sum(kind in ORDERED_KINDS for kind in kinds.values()) - by
        part = left / at_hand * (tuning.WEIGHTED_MOMENTS_PART if is_weighted else 1)
        matching = rho_for_moments(budget, unit, ordered, len(columns), rows, part, left)
        for_sums = min(budget.rho * tuning.SUMS_SHARE, left / 10) * bool(ordered and not is_weighted)
        weighting = rho_for_weights(budget, share, left - matching, matching) * is_weighted
        left -= matching + for_sums + weighting
        by_norm = unit.typical_norm() / unit.sensitivity() if is_assumed else 1
        sizes, variances = [each.codes for each in columns.values()], [each.variance for each in columns.values()]
        groups = list(dict.fromkeys(tuple(sorted(group)) for group in self.steering.keep))
        schedule = Schedule.of(sizes, variances, rows, left, by_norm * sigma(left), by + len(groups), not is_weighted)
        for at, rho in schedule.top_ups.items():
            variances[at] = 1 / (1 / variances[at] + 1 / sigma(rho) ** 2)
        stages = {
            "discovering": discovering,
            "selecting": schedule.rounds * schedule.selecting,
            "measuring": left - schedule.rounds * schedule.selecting,
            "weighting": weighting,
            "matching": matching,
            "analysing": for_queries + for_formulas,
            "certifying": certifying + for_sums,
        }
        noise, ratio = by_norm * sigma(schedule.measuring), (self.weight_ratio or _ASSUMED_WEIGHT_RATIO) ** is_weighted
        named = self._of_queries({name: each.codes for name, each in columns.items()}, for_queries)
        named = {text: ratio * sigma(Fraction(rho)) for text, rho in named.items()}
        if is_weighted:
            # Which groups get weighted counts is not known in advance, and kept ones are measured on the sample.
            usual = {"any column": ratio * sigma(weighting * tuning.EACH_COLUMN_SHARE / len(columns))}
        else:
            # The other columns give the total, which takes one code's worth off the noise.
            own = [each * (1 - (len(sizes) > 1) / max(2, size)) for size, each in zip(sizes, variances, strict=True)]
            usual = {
                "any column": math.sqrt(max(own)),
                **({"a measured group": noise} if len(columns) > 1 else {}),
            }
            named |= {", ".join(group): by_norm * sigma(schedule.keeping) for group in groups}
        return {
            "version": VERSION,
            "epsilon": float(epsilon),
            "delta": float(self.delta),
            "rho": float(budget.rho),
            "unit": "row" if unit.person is None else "person",
            "max_rows": unit.sensitivity(),
            **({"max_rows_assumed": True} if is_assumed else {}),
            **({"weight_ratio": ratio, "weight_ratio_assumed": self.weight_ratio is None} if is_weighted else {}),
            "rows": rows,
            "steps": [
                {"what": what, "rho": float(rho), "share": float(rho / budget.rho)}
                for what, rho in stages.items()
                if rho
            ],
            "rounds": schedule.rounds,
            "noise_per_cell": noise,
            "smallest_group": math.ceil(VISIBLE_SIGMAS * noise),
            "limits": [{"what": what, "within": GAUSSIAN_95 * each} for what, each in (*usual.items(), *named.items())],
            "margin": GAUSSIAN_95 * max((named or usual).values()),
            "columns": {
                name: column_facts(fitted.columns[name], column, variance) | {"type": kinds[name]}
                for (name, column), variance in zip(columns.items(), variances, strict=True)
            },
        }

    def _of_queries(self, codes: Mapping[str, int], rho: Fraction) -> dict[str, float]:
        """For each named query that has counts, the least rho of any, as `synthesis.tables` would share it out."""

        def size(group: Formula) -> int:
            return codes[group.name] if group.name is not None else 2 if group.sort == "boolean" else _DERIVED_GROUPS

        weights: dict[object, Fraction] = {}
        counted: dict[str, list[Fraction]] = {}
        for text, statement in self._statements.items():
            for output in statement.outputs:
                for each in statement.aggregates(output.bounded_as).values():
                    is_quantile, is_count = each.function.startswith("quantile"), each.function == "count"
                    cells = math.prod(map(size, each.groups)) * (_QUANTILE_BANDS if is_quantile else 1)
                    weight = tuning.table_weight(cells, is_count or is_quantile)
                    kind = "sum" if each.function == "avg" else each.function.partition("_")[0]
                    weights[kind, each.value, frozenset(each.groups), each.condition] = weight * (
                        2 if kind == "var" else 1
                    )
                    if is_count:
                        counted.setdefault(text, []).append(weight)
        return {text: float(rho * min(own) / sum(weights.values())) for text, own in counted.items()}

    @functools.cached_property
    def _statements(self) -> dict[str, Statement]:
        return {text: check_query(text, self.schema) for text in self.named.queries}


def column_facts(spec: ColumnSpec, column: ColumnForecast, variance: float) -> dict[str, Any]:
    return {
        "type": spec.kind,
        "rho": float(column.rho),
        "most_rho": float(column.max_rho),
        "codes": column.codes if column.threshold is None else None,
        "noise": math.sqrt(variance),
        "label_threshold": column.threshold,
    }


def gaussian_budget(schema: Schema, epsilon: float, delta: float) -> Budget:
    """What the default method would have to spend."""
    return forecast_budget(epsilon, delta, not schema.is_complete)


def forecast_budget(epsilon: float, delta: float, thresholds: bool) -> Budget:
    exact_epsilon, exact_delta = checked_epsilon(epsilon), checked_delta(delta)
    if exact_delta == 0:
        raise RefusedError("This forecasts Gaussian noise, which needs a delta above 0. The default is 1e-9.")
    return Budget.within(exact_epsilon, exact_delta, thresholds=thresholds)
