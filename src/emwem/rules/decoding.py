"""Codes to values, such that every rule holds in every row.

A row that breaks a rule is mended by the gentlest means that works: drawing again inside its bins, moving one value
to the nearest that fits, changing codes, and last of all copying a row that is known to be valid.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emwem.coding.columns import Drawn
from emwem.coding.ordered import Columns, Modelled, OrderedColumn, with_anchors
from emwem.coding.text import Flags, Integers
from emwem.errors import RefusedError
from emwem.rules.cells import forbidden_cells, permits
from emwem.rules.groups import obey_parents
from emwem.sql import Box, Condition

DrawnRows = dict[str, Drawn]

# Limits on the effort of each means of mending. More takes longer, and leaves fewer rows to the next, harsher one.
_REDRAWS = 24
_NUDGES = 4
_SWEEPS = 16
_RULES_PER_SWEEP = 8

# Limits on the search for one valid row: the random rows that it starts from, and the boxes that its bisection keeps.
_START_ROWS = 256
_MAX_BOXES = 512
_VIABILITY_PASSES = 3


def draw_rows(columns: Columns, codes: Mapping[str, Integers], rng: np.random.Generator) -> DrawnRows:
    """Values for the columns in `codes`, each drawn on its own."""
    rows: DrawnRows = {}
    for name in with_anchors(codes, columns):
        column = columns[name]
        units, blank = column.draw(codes[name], rng)
        if isinstance(column, OrderedColumn) and column.anchor is not None:
            units = column.from_gap(rows[column.anchor.name].units, units)
        rows[name] = Drawn(units, blank)
    obey_parents(columns, codes, rows, rng)
    return rows


def size_of(rows: DrawnRows) -> int:
    return len(next(iter(rows.values())).units)


def taken(rows: DrawnRows, at: Integers | Flags | slice) -> DrawnRows:
    return {name: Drawn(units[at], blank[at]) for name, (units, blank) in rows.items()}


def joined(parts: Sequence[DrawnRows]) -> DrawnRows:
    return {name: Drawn(*map(np.concatenate, zip(*(part[name] for part in parts), strict=True))) for name in parts[0]}


def _put(rows: DrawnRows, at: Integers | Flags, values: DrawnRows) -> None:
    for name, (units, blank) in values.items():
        rows[name].units[at], rows[name].blank[at] = units, blank


@dataclass(frozen=True, eq=False)
class RuleGroup:
    """Rules that share columns, and so must be satisfied together."""

    rules: tuple[Condition, ...]
    columns: Columns

    def mend(self, rows: DrawnRows, codes: Mapping[str, Integers], rng: np.random.Generator) -> None:
        """Change `rows` in place until none breaks a rule."""
        mine = {name: rows[name] for name in self.columns}
        bad = np.flatnonzero(self._broken(mine))
        has_ranges = any(isinstance(column, OrderedColumn) for column in self.columns.values())
        for attempt in range(_REDRAWS + _NUDGES if has_ranges else 0):
            if not bad.size:
                return
            their_codes = {name: codes[name][bad] for name in self.columns}
            again = draw_rows(self.columns, their_codes, rng)
            if attempt >= _REDRAWS:
                self.nudge(again, their_codes)
                if attempt > _REDRAWS:
                    self.nudge(again)
            _put(mine, bad, again)
            bad = bad[self._broken(again) > 0]
        if bad.size:
            walked = self._walk(taken(mine, bad), rng)
            _put(walked, self._broken(walked) > 0, self.valid_row)
            _put(mine, bad, walked)

    def undo_breaches(self, rows: DrawnRows, before: DrawnRows) -> None:
        bad = np.flatnonzero(self._broken(rows))
        _put(rows, bad, taken({name: before[name] for name in self.columns}, bad))

    @functools.cached_property
    def valid_row(self) -> DrawnRows:
        """One row that breaks no rule. The search is the same every time, so a codebook that was accepted stays so."""
        rng = np.random.default_rng(0)
        if all(codes.size for codes in self._viable.values()):
            rows = self._walk(self._random_rows(_START_ROWS, rng), rng, enough=1)
            if (valid := np.flatnonzero(self._broken(rows) == 0)).size:
                return taken(rows, valid[:1])
            if row := find_valid_row(self.rules, self.columns, self._viable):
                return row
        texts = ", ".join(f"`{text}`" for text in dict.fromkeys(rule.text for rule in self.rules))
        raise RefusedError(f"No row was found that satisfies {texts} within the columns' labels and bounds. Relax one.")

    @functools.cached_property
    def _viable(self) -> dict[str, Integers]:
        """Each column's codes that no rule excludes outright."""
        viable = [np.ones(column.size, bool) for column in self.columns.values()]
        tables = forbidden_cells(self.rules, self.columns)
        # A code that one rule excludes may be all that another allowed: without its state, a town goes too.
        for forbidden in tables * min(len(tables), _VIABILITY_PASSES):
            allowed = ~forbidden.cells
            for flags in np.meshgrid(*(viable[column] for column in forbidden.columns), indexing="ij", sparse=True):
                allowed &= flags
            for axis, column in enumerate(forbidden.columns):
                viable[column] &= allowed.any(axis=tuple(other for other in range(allowed.ndim) if other != axis))
        return {name: np.flatnonzero(flags) for name, flags in zip(self.columns, viable, strict=True)}

    def _random_rows(self, count: int, rng: np.random.Generator) -> DrawnRows:
        return draw_rows(self.columns, {name: rng.choice(codes, count) for name, codes in self._viable.items()}, rng)

    def _boxes(self, rows: DrawnRows) -> dict[str, Box]:
        return {name: column.box(rows[name].units, *rows[name]) for name, column in self.columns.items()}

    def _broken(self, rows: DrawnRows, rules: Sequence[Condition] | None = None) -> Integers:
        """How many rules each row breaks."""
        boxes = self._boxes(rows)
        broken = np.zeros(size_of(rows), np.int64)
        for rule in self.rules if rules is None else rules:
            broken += ~permits(rule, boxes)
        return broken

    def _rules_on(self, name: str) -> list[Condition]:
        return [rule for rule in self.rules if name in rule.columns]

    def _walk(self, rows: DrawnRows, rng: np.random.Generator, enough: int | None = None) -> DrawnRows:
        """Give a column of a broken rule a random value, unless that breaks more rules; repeat."""
        for _ in range(_SWEEPS):
            offers = self._random_rows(size_of(rows), rng)
            for name in self.columns:
                before = self._broken(rows, self._rules_on(name))
                after = self._broken(rows | {name: offers[name]}, self._rules_on(name))
                chosen = (before > 0) & (after <= before)
                _put(rows, chosen, taken({name: offers[name]}, chosen))
            if (self._broken(rows) == 0).sum() >= (enough or size_of(rows)):
                break
            # Serving one rule at a time lets a bound travel along a chain such as a < b < c.
            for at in rng.permutation(len(self.rules))[:_RULES_PER_SWEEP]:
                names = rng.permutation(self.rules[at].columns).tolist()
                RuleGroup(self.rules[at : at + 1], {name: self.columns[name] for name in names}).nudge(rows)
            self.nudge(rows)
        return rows

    def nudge(self, rows: DrawnRows, codes: Mapping[str, Integers] | None = None) -> None:
        """Move single values to the nearest that satisfies all their rules; with `codes`, only inside their bins."""
        for name, column in reversed(list(self.columns.items())):
            if not isinstance(column, OrderedColumn):
                continue
            at = np.flatnonzero(self._broken(rows, self._rules_on(name)))
            if not at.size:
                continue
            ends = [np.full(at.size, column.low), np.full(at.size, column.high)]
            if codes is not None and column.anchor is None:
                ends = [end[codes[name][at]] for end in column.unit_ranges()]
            some = taken(rows, at)
            now, blank = some[name]
            targets = [self._first_fit(some, name, end) for end in ends]
            fits = [self._broken(some | {name: Drawn(to, blank)}, self._rules_on(name)) == 0 for to in targets]
            down = fits[0] & (~fits[1] | (now - targets[0] < targets[1] - now))
            rows[name].units[at] = np.select([down, fits[1]], targets, now)

    def _first_fit(self, rows: DrawnRows, name: str, end: Integers) -> Integers:
        """The nearest unit towards `end` such that some value up to it may satisfy the column's rules."""
        boxes, rules, (start, blank) = self._boxes(rows), self._rules_on(name), rows[name]
        near, far = start, end
        while (np.abs(far - near) > 1).any():
            middle = (near + far) // 2
            boxes[name] = self.columns[name].box(np.minimum(start, middle), np.maximum(start, middle), blank)
            reached = np.logical_and.reduce([permits(rule, boxes) for rule in rules])
            near, far = np.where(reached, near, middle), np.where(reached, middle, far)
        return far


def group_rules(rules: Sequence[Condition], columns: Columns) -> tuple[RuleGroup, ...]:
    """The rules in independent groups. Refuses rules that cannot all hold."""
    groups: list[tuple[set[str], list[Condition]]] = []
    for rule in rules:
        if not rule.columns:
            if not permits(rule, {}):
                raise RefusedError(f"The rule `{rule.text}` is never true. Remove it.")
            continue
        names = set(with_anchors(rule.columns, columns))
        touched = [group for group in groups if group[0] & names]
        groups = [group for group in groups if not group[0] & names]
        groups.append((names.union(*(group[0] for group in touched)), [r for g in touched for r in g[1]] + [rule]))
    linked = tuple(RuleGroup(tuple(own), {n: c for n, c in columns.items() if n in names}) for names, own in groups)
    for group in linked:
        _ = group.valid_row  # Raises if there is none.
    return linked


def find_valid_row(
    rules: Sequence[Condition], columns: Columns, viable: Mapping[str, Integers]
) -> dict[str, Drawn] | None:
    """Searches by bisection for one row that breaks no rule. Labels are taken from the `viable` codes."""
    names, rng = list(columns), np.random.default_rng(0)

    def pruned(boxes: NDArray[np.int64]) -> NDArray[np.int64]:
        """A sample of the boxes that no rule excludes, by the rules whose columns all have a box so far.

        The axes are (box, column, low | high | blank).
        """
        known = {
            name: columns[name].box(boxes[:, at, 0], boxes[:, at, 1], boxes[:, at, 2] > 0)
            for at, name in enumerate(names[: boxes.shape[1]])
        }
        alive = np.ones(len(boxes), bool)
        for rule in rules:
            if set(rule.columns) <= set(known):
                alive &= permits(rule, known)
        return np.asarray(boxes[rng.permutation(np.flatnonzero(alive))[:_MAX_BOXES]])

    boxes = np.zeros((1, 0, 3), np.int64)
    for name in names:
        starts = _initial_boxes(columns[name], viable[name])
        boxes = pruned(np.hstack([np.repeat(boxes, len(starts), axis=0), np.tile(starts, (len(boxes), 1))[:, None]]))
    while (widths := boxes[:, :, 1] - boxes[:, :, 0]).any():
        each, widest = np.arange(len(boxes)), widths.argmax(axis=1)
        middle = boxes[each, widest, 0] + widths[each, widest] // 2
        lower, upper = boxes.copy(), boxes.copy()
        lower[each, widest, 1], upper[each, widest, 0] = middle, middle + 1
        boxes = pruned(np.vstack([lower, upper[widths.any(axis=1)]]))
    if not len(boxes):
        return None
    return {name: Drawn(boxes[:1, at, 0], boxes[:1, at, 2] > 0) for at, name in enumerate(names)}


def _initial_boxes(column: Modelled, viable: Integers) -> NDArray[np.int64]:
    """A column's boxes before any bisection, as rows of (low, high, blank)."""
    if not isinstance(column, OrderedColumn):
        codes = viable[:_MAX_BOXES]
        return np.column_stack([codes, codes, codes == column.value_codes])
    filled, blank = (column.low, column.high, 0), (column.low, column.low, 1)
    boxes = [filled] if column.value_codes else []
    if column.missing:
        boxes.append(blank)
    return np.array(boxes, np.int64)
