"""A column that an earlier release has described. It is only counted, unless the counts show that it has changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Modelled, OrderedColumn, anchor_of
from emwem.coding.requests import CodeOf, FitOf
from emwem.discovery import thresholds
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    Estimate,
    RequestGenerator,
    sum_by_code,
)
from emwem.discovery.type_inference import InferredType
from emwem.schema.outline import pooled_label

_POOLED_GROWTH = 1.5
"""A list of codes is searched again if its pooled share has grown so far."""


class Kept(NamedTuple):
    column: Modelled
    pooled_share: float = 0.0
    """In the earlier release."""

    @property
    def inferred(self) -> InferredType:
        """In place of a vote on the type."""
        if isinstance(column := self.column, LabelColumn):
            return InferredType(column.kind)
        spelling = {key: getattr(column.scale, key) for key in ("format", "other_formats", "decimal_marks")}
        return InferredType(column.kind, spelling, tokens=bool(column.words or column.missing_values))


def as_before(
    discovery: ColumnDiscovery,
    earlier: Mapping[str, Kept],
    afresh: RequestGenerator[ColumnResult],
    outcomes: Mapping[str, ColumnResult],
) -> RequestGenerator[ColumnResult]:
    """`afresh` discovers the column from the same `discovery`, if it must."""
    kept = earlier[discovery.name]
    column, found = kept.column, None
    parent = column.within if isinstance(column, LabelColumn) else column.by or anchor_of(column)
    while parent is not None and parent not in outcomes:
        yield []
    if parent is not None and not (parent in earlier and _has_same_codes(outcomes[parent], earlier[parent].column)):
        why = f"{parent!r} has changed"
    elif isinstance(column, LabelColumn):
        found, why = (yield from _labels(discovery, column, kept.pooled_share)), "it has labels that are new"
    else:
        found, why = (yield from _bins(discovery, column)), "its values have left the earlier range"
    if found is not None:
        return found
    discovery.use_spare()
    if isinstance(column, LabelColumn):
        discovery.known_labels = column.labels
    elif column.anchor is None and column.ordered:
        discovery.known_cuts = tuple(column.scale.values(np.append(column.low - 1, column.bins.ranges()[1])).tolist())
    if not isinstance(result := (yield from afresh), DiscoveredColumn):
        return result
    note = f"the codes differ from the earlier release's, as {why}"
    if isinstance(result.column, LabelColumn) and set(discovery.known_labels) <= set(result.column.labels):
        new = [label for label in result.column.labels if label not in discovery.known_labels]
        note = f"labels that the earlier release lacks were found: {', '.join(map(repr, new))}" if new else ""
    return replace(result, notes=(*result.notes, note)) if note else result


def _has_same_codes(found: ColumnResult, before: Modelled) -> bool:
    return isinstance(found, DiscoveredColumn) and found.column.code_labels == before.code_labels


def _labels(discovery: ColumnDiscovery, column: LabelColumn, share: float) -> RequestGenerator[DiscoveredColumn | None]:
    """None if there are enough other labels to search for."""
    is_open = column.kind == "category" and discovery.spec.values is None
    pooled = (column.pooled or pooled_label(column.labels)) if is_open else None
    draft = column.model_copy(update={"pooled": pooled, "missing": True})
    if not is_open and not column.missing and discovery.spec.has_blanks is False:
        draft = column
    (answer,) = yield [discovery.histogram("counts", CodeOf(column.name, draft), _share(discovery))]
    counts, sigma, rare = answer.counts.astype(float), answer.sigma, len(column.labels)
    is_linked = bool(column.prefixes) or column.within is not None
    expected = _POOLED_GROWTH * share * counts.sum() * is_linked
    if is_open and discovery.delta and counts[rare] > expected + discovery.threshold(sigma):
        return None
    shows = is_open and (column.pooled is not None or bool(counts[rare] > discovery.threshold(sigma, thresholds.MARK)))
    missing = column.missing or (draft.missing and discovery.has_blanks(Estimate(counts[-1], sigma**2)))
    unseen = [rare] * (is_open and not shows) + [draft.size - 1] * (draft.missing and not missing)
    hidden = max((discovery.hidden(Estimate(counts[code], sigma**2), None, 0.0) for code in unseen), default=0.0)
    made = column.model_copy(update={"pooled": pooled if shows else None, "missing": missing, "hidden": hidden})
    codes = np.arange(draft.size)
    codes[rare:] = [rare if shows else made.unfit_code] * is_open + [made.unfit_code] * draft.missing
    notes = [f"labels too rare to publish are pooled as {pooled!r}; declare `values` to keep them"] * shows
    doubts = discovery.doubts(0.0 if shows or missing else hidden, counts.sum())
    return DiscoveredColumn(made, *sum_by_code(codes, counts, sigma**2, made.size), tuple(notes), doubts=doubts)


def _bins(discovery: ColumnDiscovery, column: OrderedColumn) -> RequestGenerator[DiscoveredColumn | None]:
    """None if many values lie beyond a bound that is not declared now."""
    (answer,) = yield [discovery.histogram("counts", FitOf(column), _share(discovery))]
    counts, sigma, spec = answer.counts.astype(float), answer.sigma, discovery.spec
    below, above, unread = counts[column.size :]
    beyond = max(below * (spec.min is None), above * (spec.max is None))
    if beyond > discovery.threshold(sigma, tests=2 * thresholds.TYPICAL_COLUMNS):
        return None
    missing = column.missing or discovery.has_blanks(Estimate(unread, sigma**2))
    hidden = 0.0 if missing or spec.has_blanks is False else discovery.hidden(Estimate(unread, sigma**2), None, 0.0)
    made = column.model_copy(update={"missing": missing, "hidden": hidden})
    codes = np.append(np.arange(column.size), [0, max(0, column.ordered - 1), made.unfit_code])
    kept = slice(-1 if column.missing else None)
    summed = sum_by_code(codes[kept], counts[kept], sigma**2, made.size)
    return DiscoveredColumn(made, *summed, doubts=discovery.doubts(hidden, counts.sum()))


def _share(discovery: ColumnDiscovery) -> float | None:
    """The rest pays for a search if one is needed, and otherwise goes to the rounds."""
    return thresholds.KEPT_COUNT_SHARE if discovery.spec.needs_search else None
