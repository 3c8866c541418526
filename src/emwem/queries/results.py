"""The table that has a row for each group of a statement, and its entries as they are shown."""

import datetime as dt
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from emwem.coding.scale import as_json
from emwem.coding.text import Flags, Floats, Integers
from emwem.queries.estimates import Groups
from emwem.queries.question import pooled_labels
from emwem.sql import Box, Formula, Statement, tree
from emwem.sql.statement import Aggregate

_EPOCH = dt.datetime(1970, 1, 1)
_CALENDAR = (-719162, 2932896)
"""The first and last day that Python's dates hold."""


class Results:
    def __init__(self, statement: Statement, groups: Groups, values: Mapping[str, Floats]) -> None:
        """`values` holds each group's estimate of each of the statement's aggregates."""
        self._statement, self.groups, self.values = statement, groups, values

    def kept(self) -> "Results":
        """The groups that pass HAVING and LIMIT, in the order of ORDER BY."""
        statement, size = self._statement, len(self.groups)
        keys: list[Any] = [np.arange(size)]
        for formula, descending, blanks_first in reversed(statement.order):
            values = self._sortable(formula)
            keys += [np.nan_to_num(-values if descending else values), np.isnan(values) != blanks_first]
        order = np.lexsort(keys)
        if statement.having is not None:
            passes = statement.having.outcomes(self._boxes(tree.columns_in(statement.having.root), {})).can_be_true
            order = order[np.broadcast_to(passes, size)[order]]
        kept: Integers = order[statement.offset :][: statement.limit]
        return Results(statement, self.groups.only(kept), {name: each[kept] for name, each in self.values.items()})

    def span(self, formula: Formula, ends: Mapping[str, tuple[Floats, Floats]] | None = None) -> tuple[Floats, Floats]:
        """The formula's range in each group, with aggregates between `ends` or at their estimates."""
        low, high, _ = formula.span(self._boxes(formula.columns, ends or {}))
        return np.broadcast_to(low, len(self.groups)), np.broadcast_to(high, len(self.groups))

    def shown(self, group: Formula) -> list[Any]:
        """Each group's value, ready for JSON."""
        if group.name is not None:
            column = self.groups.rows.codebook.modelled[group.name]
            return list(map(as_json, column.typed(self.groups.drawn(group.name)).to_pylist()))
        return as_shown(self.groups.values(group), group, whole=None)

    def pooled(self) -> Flags:
        """Which groups hold several rare labels as one."""
        found, modelled = np.zeros(len(self.groups), bool), self.groups.rows.codebook.modelled
        for group in self._statement.groups.values():
            if group.sort == "category":
                pools = {label for column in group.columns for label in pooled_labels(modelled[column.name])}
                found |= np.array([label in pools for label in self.shown(group)], bool)
        return found

    def _sortable(self, formula: Formula) -> Floats:
        part = self._statement.parts.get(formula.name or "")
        if not isinstance(part, Formula) or part.kind != "category":
            return self.span(formula)[0]
        labels = self.shown(part)
        ranks = {label: rank for rank, label in enumerate(sorted(set(labels) - {None}))}
        return np.array([ranks.get(label, np.nan) for label in labels], np.float64)

    def _boxes(self, columns: tuple[tree.Column, ...], ends: Mapping[str, tuple[Floats, Floats]]) -> dict[str, Box]:
        boxes = {}
        for name, kind in ((column.name, column.kind) for column in columns):
            part = self._statement.parts[name]
            if isinstance(part, Formula) and kind == "category":
                labels = np.array(self.shown(part), object)
                boxes[name] = Box(labels, labels, np.equal(labels, np.array(None)))
                continue
            values = self.values[name] if isinstance(part, Aggregate) else self.groups.values(part)
            low, high = ends.get(name, (values, values))
            if kind == "datetime":
                low, high = (np.round(end * tree.SECONDS_PER_DAY, 3) for end in (low, high))
            boxes[name] = Box(low, high, np.isnan(low))
        return boxes


def as_shown(values: Floats, formula: Formula, whole: bool | None) -> list[Any]:
    """JSON values. Numbers are integers if `whole`, or with None if they happen to be."""

    def shown(value: float) -> Any:
        if formula.sort == "date":
            day = min(max(value, _CALENDAR[0]), _CALENDAR[1])
            moment = _EPOCH + dt.timedelta(seconds=round(day * tree.SECONDS_PER_DAY))
            return (
                moment.strftime(formula.format)
                if formula.format
                else as_json(moment.date() if formula.kind == "date" else moment)
            )
        if formula.sort == "time":
            return as_json((_EPOCH + dt.timedelta(seconds=round(value) % tree.SECONDS_PER_DAY)).time())
        if formula.sort in ("category", "boolean"):
            return formula.labels[int(value)] if formula.labels else bool(value)
        # Twelve digits hide the rounding of weighted sums, so that a constant's mean is that constant.
        return int(value) if whole or (whole is None and value.is_integer()) else float(f"{value + 0.0:.12g}")

    return [shown(value) if math.isfinite(value) else None for value in values.tolist()]
