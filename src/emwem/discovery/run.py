"""Discovery from end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from emwem.coding.columns import IdColumn
from emwem.coding.forms import Form
from emwem.coding.requests import AnyRow, FormOf
from emwem.coding.scale import Scale
from emwem.coding.text import strings
from emwem.curator import Curator, HistogramRequest, NoisyHistogram
from emwem.discovery import categories, thresholds, type_inference
from emwem.discovery.budget import allowances_of, budget_fraction, delta_share, discovery_share, reserve_of, vote_share
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    Doubt,
    LeftOut,
    RequestGenerator,
    run_together,
)
from emwem.discovery.grouped import grouped
from emwem.discovery.kept import Kept, as_before
from emwem.discovery.ordered import ordered, without_anchor
from emwem.discovery.ranges import AnchorCandidate
from emwem.discovery.type_inference import InferredType
from emwem.errors import RefusedError
from emwem.marginals import Measurement
from emwem.notes import Note, NoteKind
from emwem.schema import Codebook, Column, Schema
from emwem.schema.computed import settled
from emwem.schema.declared import computed_in
from emwem.schema.spec import ORDERED_KINDS
from emwem.sql import Condition, parse_condition

_DOUBTS = {
    Doubt.RARE: f"Noise could hide blanks or rare labels in over {thresholds.MIN_HIDDEN_SHARE:.0%} of rows in {{}}. "
    "They would count as the commonest value, and limits allow for that; declare `missing` and `values` to settle it.",
    Doubt.BLANKS: "The few blanks of {} barely stand out from noise, so their number is unsure and may be none; "
    "declare `missing` to settle it.",
    Doubt.ENDS: "Noise blurs where the values of {} stop, so the outermost ones may lie past the real ends, and "
    "a rare outlying value is clamped; declare `min`, `max` and `spikes` to settle it.",
}


@dataclass(frozen=True, eq=False)
class Discovery:
    """The result of discovery. All of it is publishable."""

    codebook: Codebook
    measurements: tuple[Measurement, ...]
    """The noisy counts of each modelled column, in order."""
    estimates: tuple[Measurement, ...]
    """The same, with the bins of fitted tails corrected. Closer, but with no exact law, so no limits rest on them."""
    rows: float
    """A noisy count, which on a tiny table may be negative."""
    rows_sigma: float
    """The standard deviation of its noise."""
    notes: tuple[Note, ...]


def discover_all(
    curator: Curator, schema: Schema, set_aside: Fraction = Fraction(0), earlier: Mapping[str, Kept] | None = None
) -> Discovery:
    """Complete the whole of `schema`, with discovery's share of the curator's budget."""
    budget = curator.budget
    return discover(
        curator.thinned,
        schema,
        budget.rho * discovery_share(schema, set_aside),
        budget.delta,
        rho_in_all=budget.rho,
        earlier=earlier,
        for_tails=budget.rho * thresholds.SHARED_TAILS_SHARE * (1 - set_aside) * (budget.pure_epsilon is None),
    )


def discover(
    curator: Curator,
    schema: Schema,
    rho: Fraction,
    delta: Fraction,
    *,
    rho_in_all: Fraction,
    earlier: Mapping[str, Kept] | None = None,
    for_tails: Fraction = Fraction(0),
) -> Discovery:
    """Complete `schema`, which `for_table` has fitted to the table, for at most `rho` and `delta`.

    The `earlier` columns keep their codes, as far as the counts allow. Tails in doubt may share `for_tails` of `rho`.
    """
    earlier = earlier or {}
    if not schema.columns:
        schema = schema.for_table(curator.names)
    if not delta:
        schema.check_spelled_out()
    count_rho, allowances = allowances_of(schema, rho)

    count, types, worded, blanks = _infer_types(curator, schema, allowances, count_rho, earlier)
    rows = None if count is None else float(count.counts[0])
    rules = _rules(schema, types)
    outcomes: dict[str, ColumnResult] = {name: each for name, each in types.items() if isinstance(each, LeftOut)}
    typed = {name: inferred for name, inferred in types.items() if isinstance(inferred, InferredType)}
    scales = {
        name: schema.columns[name].scale(kind=inferred.kind, **inferred.spelling)
        for name, inferred in typed.items()
        if inferred.kind in ORDERED_KINDS
    }
    reserve = reserve_of(schema, rho, delta, for_tails)
    anchors = {name: each for name, each in _anchor_candidates(rules, scales).items() if not schema.columns[name].edges}

    generators = {}
    for name, inferred in typed.items():
        spec, allowance = schema.columns[name], allowances[name]
        used = budget_fraction(rows, curator.sigma(allowance)) if spec.needs_search and rows is not None else 1
        share = delta_share(schema, delta) if spec.needs_search else Fraction(0)
        verbatim = spec.kind == "category" or name in worded
        discovery = ColumnDiscovery(
            name,
            spec,
            curator,
            allowance,
            share,
            rules,
            curator.sigma(rho_in_all),
            allowance * (1 - used),
            verbatim,
            reserve,
            rows,
            blanks.get(name, 0.0),
        )
        plain = _discover_column(discovery, inferred, scales.get(name), rows, anchors.get(name, {}), outcomes)
        generators[name] = grouped(discovery, plain, scales.get(name), typed, outcomes)
        if name in earlier:
            generators[name] = as_before(discovery, earlier, generators[name], outcomes)
    run_together(curator, generators, outcomes)
    return _assemble(curator, schema, outcomes, count)


def _infer_types(
    curator: Curator, schema: Schema, allowances: dict[str, Fraction], count_rho: Fraction, earlier: Mapping[str, Kept]
) -> tuple[NoisyHistogram | None, dict[str, InferredType | LeftOut], set[str], dict[str, float]]:
    """The row count, each column's type, the columns with words, and the blanks seen. `allowances` pay for votes."""
    requests = {}
    for name in allowances:
        if (spec := schema.columns[name]).needs_vote and name not in earlier:
            what = "type" if spec.kind is None else "spelling"
            forms = FormOf(name, spec.missing_values or ())
            requests[name] = HistogramRequest(f"{name}: {what}", forms, allowances[name] * vote_share(spec))
            allowances[name] -= requests[name].rho
    counting = [HistogramRequest("rows", AnyRow(next(iter(allowances))), count_rho)] if count_rho else []
    asked = [*requests.values(), *counting]
    answers = [answer for answer in (curator.ask(asked) if asked else []) if isinstance(answer, NoisyHistogram)]
    noisy = dict(zip(requests, answers, strict=False))
    undeclared = [name for name in noisy if schema.columns[name].kind is None]
    if doubted := [name for name in undeclared if type_inference.hangs_on_faint_form(name, noisy[name], curator)]:
        for name, again in zip(doubted, curator.ask([requests[name] for name in doubted]), strict=True):
            mean = (noisy[name].counts + again.counts) // 2
            noisy[name] = NoisyHistogram(mean, thresholds.TWO_VOTES_NOISE * again.sigma)
            allowances[name] -= requests[name].rho
    votes = type_inference.votes_of_table(noisy, curator)
    mark = type_inference.usual_mark(votes)
    types = {
        name: type_inference.infer_type(name, schema.columns[name], votes[name], curator.separator, mark)
        if name in votes
        else earlier[name].inferred
        if name in earlier
        else type_inference.without_vote(schema.columns[name])
        for name in allowances
    }
    worded = {name for name, vote in noisy.items() if type_inference.has_words(vote, curator)}
    return answers[-1] if counting else None, types, worded, {name: vote[Form.BLANK] for name, vote in votes.items()}


def _rules(schema: Schema, types: dict[str, InferredType | LeftOut]) -> list[Condition]:
    """The rules' conjuncts. An undeclared column whose type does not suit a rule becomes `LeftOut` in `types`."""

    def parsed(text: str) -> Condition:
        kinds = {name: "unknown" if isinstance(each, LeftOut) else each.kind for name, each in types.items()}
        return parse_condition(text, kinds)

    for condition in schema.conditions():
        try:
            parsed(condition.text)
        except RefusedError:
            reason = f"the type found for it does not suit the rule `{condition.text}`; declare its `type`"
            types |= {name: LeftOut(reason) for name in condition.columns if schema.columns[name].kind is None}
    return [part for text in schema.rules for part in parsed(text).conjuncts()]


def _anchor_candidates(
    rules: Sequence[Condition], scales: Mapping[str, Scale]
) -> dict[str, dict[str, AnchorCandidate]]:
    """For each date column, those that the rules put before it, short of any that would close a cycle."""
    anchors: dict[str, dict[str, AnchorCandidate]] = {}
    before: dict[str, set[str]] = {name: {name} for name in scales}
    for earlier, later, strict in (order for rule in rules if (order := rule.order)):
        first, second = scales.get(earlier), scales.get(later)
        if first is None or second is None or not first.is_calendar or later in before[earlier]:
            continue
        if (first.kind, first.tick) == (second.kind, second.tick):
            anchors.setdefault(later, {})[earlier] = AnchorCandidate(scales[earlier], strict)
            for names in before.values():
                if later in names:
                    names |= before[earlier]
    return anchors


def _discover_column(
    discovery: ColumnDiscovery,
    inferred: InferredType,
    scale: Scale | None,
    rows: float | None,
    anchors: Mapping[str, AnchorCandidate],
    outcomes: Mapping[str, ColumnResult],
) -> RequestGenerator[ColumnResult]:
    """Discovers one column, by the steps that suit its type. Only an ordered column has a `scale`."""
    if scale is None:
        if inferred.kind == "boolean" or discovery.spec.values is not None:
            return (yield from categories.listed(discovery, inferred.kind))
        return (yield from categories.unlisted(discovery))
    if not (inferred.text or inferred.may_be_codes) or discovery.is_ruled:
        return (yield from ordered(discovery, scale, rows, anchors, outcomes, inferred.tokens, inferred.text))

    # Values among text: either labels, some of which look like values, or values with words for blanks.
    search = yield from categories.search_labels(discovery, thresholds.MIXED_SEARCH_SHARE)
    is_value = ~np.isnan(scale.read(strings(search.labels))[0])
    stray = inferred.text - search.counts[~is_value].sum()
    # One dominant value, such as zero in an amount, is no sign of labels.
    found, top = search.counts[is_value].sum(), search.counts[is_value].max(initial=0)
    values_are_common = (
        found - top > thresholds.VALUE_LABELS_SHARE * (inferred.values - top) - thresholds.SOLID_SIGMAS * search.sigma
    )
    values_are_common &= found > thresholds.VALUE_LABELS_SHARE * inferred.values
    few_values = values_are_common and is_value.sum() <= thresholds.MAX_VALUE_LABELS
    # A false alarm in the vote, or a little junk among labels, must not turn all the labels into blanks.
    mere_trace = inferred.values < min(inferred.text, thresholds.TRACE_SIGMAS * search.sigma) or (
        inferred.values < inferred.text / thresholds.TRACE_FACTOR and (~is_value).sum() > 1
    )
    max_stray = thresholds.MAX_STRAY_TEXT_SHARE * inferred.values + thresholds.STRAY_TEXT_SIGMAS * search.sigma
    if few_values or mere_trace or stray > max_stray:
        return (yield from categories.unlisted(discovery, search))
    return (yield from ordered(discovery, scale, rows, anchors, outcomes, text=inferred.text, searched=search))


def _assemble(
    curator: Curator, schema: Schema, outcomes: dict[str, ColumnResult], count: NoisyHistogram | None
) -> Discovery:
    totals = [
        (each.counts.sum(), each.variance.sum()) for each in outcomes.values() if isinstance(each, DiscoveredColumn)
    ]
    totals += [] if count is None else [(count.counts[0], count.sigma**2)]
    rows = float(np.average([n for n, _ in totals], weights=[1 / v for _, v in totals])) if totals else 0.0
    rows_sigma = float(sum(1 / v for _, v in totals) ** -0.5) if totals else 0.0

    codebook = _codebook(curator, schema, outcomes)
    columns = {name: each for name in codebook.modelled if isinstance(each := outcomes[name], DiscoveredColumn)}
    notes = [
        Note(NoteKind.LEFT_OUT, f"Column {name!r} is left out: {why}.", name)
        for name, why in codebook.left_out.items()
        if name in outcomes or name in computed_in(schema)
    ]
    notes += [
        Note(NoteKind.COLUMN, f"In column {name!r}, {note}.", name)
        for name, each in columns.items()
        for note in each.notes
    ]
    for doubt, text in _DOUBTS.items():
        if names := [repr(name) for name, each in columns.items() if doubt in each.all_doubts()]:
            notes.append(Note(NoteKind.COLUMN, text.format(", ".join(names))))
    measurements = tuple(each.measurement(at) for at, each in enumerate(columns.values()))
    estimates = tuple(each.estimate(at) for at, each in enumerate(columns.values()))
    return Discovery(codebook, measurements, estimates, rows, rows_sigma, tuple(notes))


def _codebook(curator: Curator, schema: Schema, outcomes: dict[str, ColumnResult]) -> Codebook:
    """Builds the codebook, and marks in `outcomes` the columns that a rule forces out.

    The budget is spent by now, so a rule that cannot hold costs its columns rather than the whole release.
    """

    def build(rules: Sequence[str]) -> Codebook:
        for name, each in outcomes.items():
            anchors = each.column.sources[1:] if isinstance(each, DiscoveredColumn) else ()
            if any(isinstance(outcomes[anchor], LeftOut) for anchor in anchors):
                outcomes[name] = without_anchor(anchors[0])
                return build(rules)
        columns: list[Column] = []
        left_out = {}
        found = {name: each.column for name, each in outcomes.items() if isinstance(each, DiscoveredColumn)}
        computed = settled(computed_in(schema), found, schema.columns)
        for name in dict.fromkeys([*curator.names, *computed]):
            outcome = outcomes.get(name)
            if isinstance(made := computed.get(name), str):
                left_out[name] = made
            elif made is not None:
                columns.append(made)
            elif isinstance(outcome, DiscoveredColumn):
                columns.append(outcome.column)
            elif outcome is None and name in schema.columns:
                columns.append(IdColumn(name=name, declared=("type",)))
            elif outcome is not None:
                left_out[name] = outcome.reason
            else:
                left_out[name] = (
                    "it tells people apart" if name == curator.unit.column else "the schema does not list it"
                )
        return Codebook(tuple(columns), tuple(rules), left_out)

    try:
        return build(schema.rules)
    except RefusedError:
        for at, condition in enumerate(schema.conditions()):
            try:
                build(schema.rules[: at + 1])
            except RefusedError:
                reason = f"what was found of it does not suit the rule `{condition.text}`; declare its labels or bounds"
                searched = [name for name in condition.columns if schema.columns[name].needs_search]
                outcomes |= dict.fromkeys(searched or condition.columns, LeftOut(reason))
        return build(schema.rules)
