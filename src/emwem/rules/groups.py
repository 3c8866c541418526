"""Columns that depend on another's label: `within`, whose labels each have a parent, and `by`, with a range for each.

Both keep one space of codes, so real rows are counted wherever they fall, and limits owe nothing to what follows. What
was discovered of them becomes a rule, which forbids cells to the model and is obeyed wherever rows are made.

A `by` column holds a whole column for each label, with its own decimals, cells and round values. That one's bins are
cut to match the shared ones, so a value is drawn from the label's own cells inside the bin that the model chose.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.columns import Drawn, LabelColumn
from emwem.coding.ordered import Columns, Modelled, OrderedColumn
from emwem.coding.text import Flags, Floats, Integers, positions, scalar, strings, to_arrow, to_numpy
from emwem.errors import RefusedError
from emwem.marginals import Codes
from emwem.sql import Box, Condition, tree
from emwem.sql.logic import Outcomes


def parent_of(column: Modelled, columns: Columns) -> LabelColumn | None:
    """The column that this one is `within` or `by`. The link lapses if that one is left out."""
    parent = columns.get((column.within if isinstance(column, LabelColumn) else column.by) or "")
    return parent if isinstance(parent, LabelColumn) else None


def _links(columns: Columns) -> Iterator[tuple[Modelled, LabelColumn]]:
    return ((column, parent) for column in columns.values() if (parent := parent_of(column, columns)) is not None)


@dataclass(frozen=True)
class GroupRule(Condition):
    """A column agrees with its parent's label. It is looked up in their tables, which SQL would take long to do."""

    child: Modelled = field(compare=False)
    parent: LabelColumn = field(compare=False)
    frees_unknown: bool = False
    """Whether a label with no known range may have any value, though it is drawn blank."""

    def outcomes(self, boxes: Mapping[str, Box]) -> Outcomes:
        shape = np.broadcast_shapes(*{np.shape(array) for box in boxes.values() for array in box})
        child, parents = self.child, _codes(self.parent, boxes[self.parent.name])
        if isinstance(child, LabelColumn):
            holds = _belongs(child, self.parent, _codes(child, boxes[child.name]), parents)
        else:
            holds = self._in_range(child, *np.broadcast_arrays(parents, *boxes[child.name]))
        # A box of several values may also hold some that fail, which no rule needs to know.
        return Outcomes(*(np.broadcast_to(flags, shape) for flags in (holds, ~holds, False)))

    def _in_range(self, column: OrderedColumn, parents: Integers, low: Floats, high: Floats, blank: Flags) -> Flags:
        holds = np.zeros(parents.size, bool)
        low, high, blank = low.ravel(), high.ravel(), blank.ravel()
        for code, rows in _rows_by_code(parents.ravel()):
            if (own := column.ranges[code]) is None:
                holds[rows] = blank[rows] | self.frees_unknown
            else:
                holds[rows] = np.where(blank[rows], own.missing, _meets(own, low[rows], high[rows]))
        return holds.reshape(parents.shape)


def generated_rules(columns: Columns) -> list[Condition]:
    """A rule for each column with a parent. Refuses tables that do not suit the two columns."""
    rules: list[Condition] = []
    for child, parent in _links(columns):
        if not _suits(child, parent) or _depth(child, columns) > len(columns):
            raise RefusedError(f"The codebook is damaged: column {child.name!r} does not match {parent.name!r}.")
        root = tree.Undecided((tree.Column(child.name, child.kind), tree.Column(parent.name, parent.kind)))
        text = f"{child.name} {'within' if isinstance(child, LabelColumn) else 'by'} {parent.name}"
        rules.append(GroupRule(root, text, child, parent))
    return rules


def for_model(rule: Condition) -> Condition:
    """The rule as the model obeys it.

    The real rows of a label with no known range are counted in bins. A model that could put them only in the blank code
    would explain the counts by making the label rarer.
    """
    return replace(rule, frees_unknown=True) if isinstance(rule, GroupRule) else rule


def obey_parents(
    columns: Columns, codes: Mapping[str, Integers], rows: dict[str, Drawn], rng: np.random.Generator
) -> None:
    """Give each label in `rows` its own parent, and draw each `by` column from its label's own cells."""
    links = [(child, parent) for child, parent in _links(columns) if child.name in rows and parent.name in rows]
    # Towns settle their counties before those settle their states. All labels are settled before any value is drawn.
    links.sort(key=lambda link: (isinstance(link[0], OrderedColumn), -_depth(link[0], columns)))
    for child, parent in links:
        units, parents = rows[child.name].units, rows[parent.name].units
        if isinstance(child, OrderedColumn):
            rows[child.name] = _drawn_by(child, codes[child.name], rows[child.name], parents, rng)
        elif (wrong := np.flatnonzero(~_belongs(child, parent, units, parents))).size:
            right = np.array(child.parents)[units[wrong]]
            parents[wrong] = np.where(right < 0, parents[wrong], right)
            rows[parent.name] = Drawn(parents, parents == parent.value_codes)


def blanked(columns: Columns, codes: Codes) -> Codes:
    """A copy of a coded table, with the blank code for the values that are drawn blank for want of a range."""
    codes, names = codes.copy(), list(columns)
    for child, parent in _links(columns):
        if isinstance(child, OrderedColumn):
            unknown = np.array([own is None for own in child.ranges])[codes[names.index(parent.name)]]
            own_codes = codes[names.index(child.name)]
            own_codes[unknown & (own_codes < child.ordered)] = child.value_codes
    return codes


def with_own_decimals(columns: Columns, typed: pa.Table, text: pa.Table) -> pa.Table:
    """The `text` of `typed` rows, with each value of a `by` column written to the decimals of its label."""
    for child, parent in _links(columns):
        if not isinstance(child, OrderedColumn) or not {child.name, parent.name} <= set(typed.column_names):
            continue
        labels, written = typed[parent.name].combine_chunks(), text[child.name].combine_chunks()
        if parent.kind == "boolean":
            parents = to_numpy(labels.cast(pa.int64()).fill_null(scalar(-1)))
        else:
            parents = positions(labels.cast(pa.string()), strings(parent.all_labels))
        values = child.without_words(typed[child.name].combine_chunks())
        places = np.array([-1 if own is None else own.scale.decimals for own in child.ranges])[parents]
        for decimals in np.setdiff1d(places, [-1, child.scale.decimals]).tolist():
            chosen = to_arrow((places == decimals) & to_numpy(values.is_valid()))
            scale = child.scale.model_copy(update={"decimals": decimals})
            shorter = child.model_copy(update={"scale": scale, "words": ()})
            written = pc.replace_with_mask(written, chosen, shorter.format(values.filter(chosen)))
        text = text.set_column(text.column_names.index(child.name), child.name, written)
    return text


def group_facts(columns: Columns) -> dict[str, dict[str, Any]]:
    """What the receipt says of each column with a parent."""
    facts = {}
    for child, parent in _links(columns):
        labels = parent.code_labels
        if isinstance(child, LabelColumn):
            parents = zip(child.labels, child.parents, strict=True)
            own = {"within": parent.name, "parents": {label: None if at < 0 else labels[at] for label, at in parents}}
        else:
            ranges = {label: _range_facts(each) for label, each in zip(labels, child.ranges, strict=True)}
            own = {"by": parent.name, "ranges": ranges}
        # The link itself may be declared. What each label is linked to never is.
        facts[child.name] = {
            name: {"value": value, "source": "declared" if name in child.declared else "discovered"}
            for name, value in own.items()
        }
    return facts


def _range_facts(own: OrderedColumn | None) -> dict[str, Any] | None:
    if own is None:
        return None
    return {name: each["value"] for name, each in own.facts().items() if name in ("min", "max", "decimals", "missing")}


def _suits(child: Modelled, parent: LabelColumn) -> bool:
    if isinstance(child, LabelColumn):
        return len(child.parents) == len(child.labels) and all(-1 <= at < parent.value_codes for at in child.parents)
    return (
        len(child.ranges) == parent.size
        and child.anchor is None
        and all(
            child.missing
            if own is None
            else own.ordered > 0 and own.kind == child.kind and own.missing <= child.missing
            for own in child.ranges
        )
    )


def _depth(column: Modelled, columns: Columns) -> int:
    """How many ancestors it has, or more than there are columns if they run in a circle."""
    depth, parent = 0, parent_of(column, columns)
    while parent is not None and depth <= len(columns):
        depth, parent = depth + 1, parent_of(parent, columns)
    return depth


def _codes(column: LabelColumn, box: Box) -> Integers:
    """The codes of a box of labels."""
    codes = np.asarray(box.low)
    if column.kind != "boolean":
        code_of = dict(zip(column.all_labels, itertools.count()))
        codes = np.fromiter(map(code_of.get, codes.flat, itertools.repeat(0)), np.int64).reshape(codes.shape)
    return np.where(box.blank, column.value_codes, codes)


def _belongs(child: LabelColumn, parent: LabelColumn, codes: Integers, parents: Integers) -> Flags:
    """The pooled label goes with any parent, and blanks pass."""
    own = np.array([*child.parents, -1])[np.minimum(codes, len(child.labels))]
    return np.asarray((codes >= len(child.labels)) | (parents == parent.value_codes) | (own == parents))


def _rows_by_code(codes: Integers) -> Iterator[tuple[int, Integers]]:
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    counts = np.bincount(codes)
    return ((code, rows) for code, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])) if rows.size)


def _meets(own: OrderedColumn, low: Floats, high: Floats) -> Flags:
    """Whether a value that the column draws lies between each `low` and `high`."""
    first, last = own.scale.rounded(low), own.scale.rounded(high)
    first, last = first + (own.scale.values(first) < low), last - (own.scale.values(last) > high)
    lows, highs = np.array(own.bins.lows), np.array(own.bins.highs)
    at = np.searchsorted(highs, first)
    return np.asarray((first <= last) & (at < len(lows)) & (lows[np.minimum(at, len(lows) - 1)] <= last))


def _drawn_by(
    column: OrderedColumn, codes: Integers, plain: Drawn, parents: Integers, rng: np.random.Generator
) -> Drawn:
    """The `plain` values drawn again. A row whose bin holds nothing of its label's takes any value of that label."""
    units, blank = plain
    for code, rows in _rows_by_code(parents):
        if (own := column.ranges[code]) is None:
            blank[rows] = True
            continue
        rows = rows[codes[rows] < column.ordered] if own.missing else rows
        own_bins = np.full(column.size, own.ordered)
        own_bins[column.bins.find(column.scale.rounded(own.scale.values(own.bins.ranges()[1])))] = range(own.ordered)
        drawn = own.draw(own_bins[codes[rows]], rng).units
        units[rows], blank[rows] = column.scale.rounded(own.scale.values(drawn)), False
    return Drawn(units, blank)
