"""The parent of each label of a `within` column, from noisy counts of the two columns' pairs."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from emwem.coding.columns import LabelColumn, find_labels
from emwem.coding.requests import ByLabel, CodeOf
from emwem.coding.text import Flags, strings
from emwem.discovery.column import ColumnDiscovery, DiscoveredColumn, RequestGenerator, sum_by_code
from emwem.rules.cells import MAX_RULE_CELLS, labels_in
from emwem.schema import ColumnSpec
from emwem.schema.outline import pooled_label


def map_share(spec: ColumnSpec) -> Fraction:
    """The part of a column's allowance that finds the parents. Declared labels need only be counted."""
    return Fraction(4, 5) if spec.values and not spec.prefixes else Fraction(2, 5)


def with_parents(
    discovery: ColumnDiscovery, found: DiscoveredColumn, of_parent: DiscoveredColumn
) -> RequestGenerator[DiscoveredColumn]:
    """Gives each label the parent that holds most of its rows. One whose parent noise hides is pooled."""
    parent, name = of_parent.column, discovery.name
    assert isinstance(found.column, LabelColumn) and isinstance(parent, LabelColumn)
    ruled = find_labels(strings(labels_in(discovery.rules, name)), found.column.labels)
    # A rule's labels are kept however rare. Of the others, the model has room to hold only so many to their parents.
    is_ruled = np.isin(np.arange(len(found.column.labels)), ruled)
    ranks = np.argsort(np.argsort(-found.counts[: len(is_ruled)], kind="stable"))
    has_room = is_ruled | (ranks < MAX_RULE_CELLS // parent.size - 2 - len(ruled))
    offered = _pooled(found, has_room)
    column, is_ruled = offered.column, is_ruled[has_room]
    assert isinstance(column, LabelColumn)

    pairs = ByLabel(name, parent, (CodeOf(name, column),) * parent.size)
    (answer,) = yield [discovery.histogram(f"parents in {parent.name}", pairs)]
    counts = answer.counts.reshape(parent.size, column.size)[:, : len(column.labels)]
    threshold = discovery.threshold(answer.sigma, tests=counts.size)
    clear = counts > threshold
    parents = np.where(clear[: parent.value_codes].any(axis=0), counts[: parent.value_codes].argmax(axis=0), -1)
    kept = clear.any(axis=0) | is_ruled
    if parent.within is not None:
        # A pooled county goes with any state, and would take its towns there.
        kept &= (parents != parent.pooled_code) | is_ruled
        parents = np.where(parents == parent.pooled_code, -1, parents)

    result = _pooled(offered, kept)
    notes = []
    if lost := len(found.column.labels) - int(kept.sum()):
        assert isinstance(result.column, LabelColumn)
        notes.append(
            f"{lost:,} of its labels are pooled as {result.column.pooled!r}, as it takes about {threshold:,.0f} rows "
            f"to show which label of {parent.name!r} one belongs to"
        )
    if (shared := np.flatnonzero(kept & (clear[: parent.value_codes].sum(axis=0) > 1))).size:
        notes.append(
            f"{shared.size:,} of its labels, such as {column.labels[shared[0]]!r}, occur with several of "
            f"{parent.name!r}, and keep only the commonest; make them distinct, or remove `within`"
        )
    linked = result.column.model_copy(update={"within": parent.name, "parents": tuple(parents[kept].tolist())})
    return replace(result, column=linked, notes=(*found.notes, *notes))


def _pooled(found: DiscoveredColumn, kept: Flags) -> DiscoveredColumn:
    """The column with only these of its labels. The others join the pooled one."""
    old = found.column
    assert isinstance(old, LabelColumn)
    if kept.all():
        return found
    labels = tuple(label for label, keep in zip(old.labels, kept, strict=True) if keep)
    # A dropped code of a hierarchy is read as its prefix, if that has a label.
    column = old.model_copy(update={"labels": labels, "pooled": old.pooled or pooled_label(old.labels), "fallback": 0})
    codes = np.append(column.read(strings(old.all_labels)).codes, [column.value_codes] * old.missing).astype(np.int64)
    column = column.model_copy(update={"fallback": int(codes[old.fallback])})
    counts, variance = sum_by_code(codes, found.counts, found.variance, column.size)
    return replace(found, column=column, counts=counts, variance=variance, fitted=None)
