"""Chooses the steps for a column with `prefixes`, `within` or `by`, and for one that may need `by`."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from emwem.coding.columns import LabelColumn
from emwem.coding.scale import Scale
from emwem.curator import PrivacyUnit
from emwem.discovery import by_label, long_tables, prefixes, thresholds, within
from emwem.discovery.by_words import with_ranges_and_words
from emwem.discovery.column import ColumnDiscovery, ColumnResult, DiscoveredColumn, RequestGenerator
from emwem.discovery.type_inference import InferredType
from emwem.privacy import Budget
from emwem.schema import ColumnSpec


def grouped(
    discovery: ColumnDiscovery,
    plain: RequestGenerator[ColumnResult],
    scale: Scale | None,
    types: Mapping[str, InferredType],
    outcomes: Mapping[str, ColumnResult],
) -> RequestGenerator[ColumnResult]:
    """Discovers a column. `plain` does so as if it had none of these keys, from the same `discovery`."""
    spec = discovery.spec
    if spec.prefixes or spec.parent is not None:
        discovery.use_spare()
    if scale is None:
        steps = plain
        if spec.prefixes:
            steps = prefixes.rolled_up(discovery)
        elif spec.has_blanks is False and prefixes.is_code_list(spec.values or ()):
            steps = prefixes.listed_without_blanks(discovery)
        if spec.within is None:
            return (yield from steps)
        set_aside = discovery.left * within.map_share(spec)
        discovery.left -= set_aside
        outcome = yield from steps
        discovery.left += set_aside
        if not isinstance(outcome, DiscoveredColumn):
            return outcome
        if (parent := (yield from _labels_of(spec.within, outcomes))) is None:
            return _without_parent(outcome, spec.within)
        return (yield from within.with_parents(discovery, outcome, parent))

    if spec.by is not None:
        if (parent := (yield from _labels_of(spec.by, outcomes))) is None:
            return _without_parent((yield from plain), spec.by)
        return (yield from with_ranges_and_words(discovery, scale, parent, types[discovery.name].tokens))
    suspects = []
    for name in long_tables.suspects(discovery, types):
        suspects.append((yield from _labels_of(name, outcomes)))
    if (parent := (yield from long_tables.find_parent(discovery, scale, list(filter(None, suspects))))) is None:
        return (yield from plain)
    discovery.use_spare()
    return (yield from with_ranges_and_words(discovery, scale, parent, types[discovery.name].tokens))


def forecast(
    spec: ColumnSpec, rho: Fraction, budget: Budget, unit: PrivacyUnit, delta: Fraction
) -> tuple[float, int | None]:
    """For a column with one of these keys: the variance of a code's count, and the count that a label needs."""
    if spec.by is not None:
        return unit.sigma(budget, rho * by_label.COUNTS_SHARE) ** 2, None
    rho *= 1 if spec.within is None else 1 - within.map_share(spec)
    shares = prefixes.search_shares(spec) if spec.prefixes else [thresholds.LABEL_SEARCH_SHARE]
    variance = unit.sigma(budget, rho) ** 2 / (prefixes.final_share(spec) if spec.prefixes else 1)
    if spec.values is not None:
        return variance, None
    searching = rho * Fraction(shares[0]).limit_denominator(1000)
    return variance, unit.threshold(searching, delta / len(shares))


def _labels_of(name: str, outcomes: Mapping[str, ColumnResult]) -> RequestGenerator[DiscoveredColumn | None]:
    """Waits for another column's result. None if it has no labels."""
    while name not in outcomes:
        yield []
    found = outcomes[name]
    return found if isinstance(found, DiscoveredColumn) and isinstance(found.column, LabelColumn) else None


def _without_parent(outcome: ColumnResult, parent: str) -> ColumnResult:
    if not isinstance(outcome, DiscoveredColumn):
        return outcome
    return replace(outcome, notes=(*outcome.notes, f"the link to {parent!r} lapses, as that column is left out"))
