"""Words among the values of a `by` column, such as "<0.1" or "positive". One search serves all its labels."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from emwem.coding.limits import MAX_SPIKES
from emwem.coding.ordered import OrderedColumn
from emwem.coding.requests import TOKEN, CodeOf, ValueLabel
from emwem.coding.scale import Scale
from emwem.coding.text import fold, looks_blank, strings
from emwem.discovery.by_label import COUNTS_SHARE, with_own_ranges
from emwem.discovery.column import ColumnDiscovery, ColumnResult, DiscoveredColumn, RequestGenerator

_SEARCH_SHARE = 0.25


def with_ranges_and_words(
    discovery: ColumnDiscovery, scale: Scale, parent: DiscoveredColumn, has_text: bool
) -> RequestGenerator[ColumnResult]:
    """As `with_own_ranges`. A word is null to rules, so it may go to the labels that have cells without a value."""
    if not has_text or not discovery.delta:
        return (yield from with_own_ranges(discovery, scale, parent))
    (search,) = yield [discovery.search("words", ValueLabel(discovery.name, scale), _SEARCH_SHARE)]
    ranked = (search.labels[at] for at in np.argsort(-search.counts, kind="stable"))
    texts = [label.removeprefix(TOKEN) for label in ranked if label.startswith(TOKEN) and label != TOKEN]
    taken = set(fold(strings(scale.missing_values)).to_pylist())
    words: dict[str, str] = {}
    for text, key, is_blank in zip(texts, fold(strings(texts)).to_pylist(), looks_blank(strings(texts)), strict=True):
        if not is_blank and key not in taken and len(words) < MAX_SPIKES:
            words.setdefault(key, text)

    set_aside = discovery.left * COUNTS_SHARE if words else Fraction(0)
    discovery.left -= set_aside
    found = yield from with_own_ranges(discovery, scale, parent)
    discovery.left += set_aside
    if not isinstance(found, DiscoveredColumn) or not isinstance(column := found.column, OrderedColumn):
        return found
    notes = (*found.notes, f"text that fewer than about {search.threshold:,} cells share counts as blank")
    if not words:
        return replace(found, notes=notes) if column.missing else found
    # If no label showed such cells, the model alone must find whose the words are.
    ranges = column.ranges
    if all(own is not None and not own.missing for own in ranges):
        ranges = tuple(own and own.model_copy(update={"missing": True}) for own in ranges)
    column = column.model_copy(update={"missing": True, "words": tuple(words.values()), "ranges": ranges})
    (answer,) = yield [discovery.histogram("counts with words", CodeOf(discovery.name, column))]
    variance = np.full(column.size, answer.sigma**2)
    return replace(found, column=column, counts=answer.counts.astype(float), variance=variance, notes=notes)
